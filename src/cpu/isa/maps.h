/* Element-wise routines over tiles. */
#ifndef IG_CPU_ISA_MAPS_H
#define IG_CPU_ISA_MAPS_H

#include "cpu/isa/functions.h"

/* Lines of evenly spaced vectors. A repeated lane is broadcast into one vector, which is read again
 * and again, so that one loop serves every mixture of operands. */
typedef struct stream {
    char *at;
    ptrdiff_t advance, pitch;
} stream;

enum { MAX_STREAMS = 1 + IG_MAX_MAP_ARGS }; /* the result and its operands */

/* Computes `count` whole vectors of each line. Both numbers are at least 1. */
typedef void (*vectors_fn)(const stream *streams, int64_t lines, int64_t count);

/* In one word, so that each routine passes it in a register. */
typedef struct map_form {
    int arity : 16;
    int words : 8;           /* lanes that an element takes */
    unsigned has_bounds : 8; /* one more stream points straight at the argument after those */
} map_form;

enum { BUFFERED_LINES = 32 };

typedef struct map_walk {
    const ig_tile *tiles[MAX_STREAMS];
    stream streams[MAX_STREAMS];
    vfloat buffers[MAX_STREAMS][BUFFERED_LINES];
} map_walk;

INLINE void start_streams(map_walk *w, map_form form, int64_t line, int64_t lines)
{
    for (int i = 0; i <= form.arity; i++) {
        const ptrdiff_t pitch = w->tiles[i]->pitch;
        char *first = w->tiles[i]->data + line * pitch;
        if (i == 0 || w->tiles[i]->step != 0) {
            w->streams[i] = (stream){first, VECTOR_BYTES, pitch};
            continue;
        }
        for (int64_t k = 0; k < (pitch ? lines : 1); k++, first += pitch)
            w->buffers[i][k] = form.words == 1 ? load_splat(first) : load_wide_splat(first);
        w->streams[i] = (stream){(char *)w->buffers[i], 0, pitch ? VECTOR_BYTES : 0};
    }
}

INLINE void move_streams_along(map_walk *w, map_form form, ptrdiff_t bytes)
{
    for (int i = 0; i <= form.arity; i++)
        w->streams[i].at += w->streams[i].advance ? bytes : 0;
}

/* Computes the first lanes of each line's next vector. */
INLINE void map_parts(map_walk *w, map_form form, vectors_fn compute, ig_area area)
{
    const stream to = w->streams[0];
    for (int i = 0; i <= form.arity; i++) {
        const stream from = w->streams[i];
        for (int64_t k = 0; i > 0 && from.advance && k < area.lines; k++)
            w->buffers[i][k] = load_part(from.at + k * from.pitch, area.lanes);
        if (from.advance)
            w->streams[i] = (stream){(char *)w->buffers[i], 0, VECTOR_BYTES};
    }
    compute(w->streams, area.lines, 1);
    for (int64_t k = 0; k < area.lines; k++) {
        if (area.lanes == 1)
            memcpy(to.at + k * to.pitch, &w->buffers[0][k], sizeof(float));
        else
            store_part(to.at + k * to.pitch, w->buffers[0][k], area.lanes);
    }
}

/* Partial vectors are slow to store, so a line's last one overlaps its neighbour instead, unless
 * the map works in place. */
SHARED void map_lines(const ig_tile *out, const ig_tile *args, ig_area area, vectors_fn compute,
                      map_form form)
{
    const int64_t count = area.lanes * form.words, rest = count % LANES, vectors = count / LANES;
    int64_t most = rest == 0 ? area.lines : out->pitch == 0 ? 1 : BUFFERED_LINES;
    bool overlaps = vectors > 0;
    map_walk w;
    w.tiles[0] = out;
    if (form.has_bounds)
        w.streams[1 + form.arity] = (stream){.at = args[form.arity].data};
    for (int i = 0; i < form.arity; i++) {
        w.tiles[1 + i] = &args[i];
        overlaps &= args[i].data != out->data;
        most = args[i].step == 0 && args[i].pitch != 0 ? ig_min(most, BUFFERED_LINES) : most;
    }
    for (int64_t line = 0; line < area.lines; line += most) {
        const int64_t lines = ig_min(most, area.lines - line);
        start_streams(&w, form, line, lines);
        if (vectors > 0)
            compute(w.streams, lines, vectors);
        if (rest == 0)
            continue;
        move_streams_along(&w, form, 4 * (count - (overlaps ? LANES : rest)));
        if (overlaps)
            compute(w.streams, lines, 1);
        else
            map_parts(&w, form, compute, (ig_area){lines, rest});
    }
}

INLINE vfloat read_next(stream *s)
{
    s->at += s->advance;
    return load(s->at - s->advance);
}

INLINE stream at_line(const stream *s, int64_t line)
{
    return (stream){.at = s->at + line * s->pitch, .advance = s->advance};
}

/* Defines a routine whose result is `formula` of the vectors x, y, z, u and v. */
#define DEFINE_MAP_WITH(name, arity, words, has_bounds, formula)                          \
    ROUTINE void name##_vectors(const stream *streams, int64_t lines, int64_t count)      \
    {                                                                                     \
        int64_t line = 0;                                                                 \
        do {                                                                              \
            stream s[IG_MAX_MAP_ARGS] = {0};                                              \
            UNROLL                                                                        \
            for (int i = 0; i < (arity) + (has_bounds); i++)                              \
                s[i] = at_line(&streams[1 + i], line);                                    \
            char *to = at_line(streams, line).at, *end = to + count * VECTOR_BYTES;       \
            do {                                                                          \
                vfloat x = read_next(&s[0]),                                              \
                       y __attribute__((unused)) = (arity) > 1 ? read_next(&s[1]) : x,    \
                       z __attribute__((unused)) = (arity) > 2 ? read_next(&s[2]) : x,    \
                       u __attribute__((unused)) = (arity) > 3 ? read_next(&s[3]) : x,    \
                       v __attribute__((unused)) = (arity) > 4 ? read_next(&s[4]) : x;    \
                store(to, (vfloat)(formula));                                             \
            } while ((to += VECTOR_BYTES) != end);                                        \
        } while (++line < lines);                                                         \
    }                                                                                     \
    ROUTINE void name(const ig_tile *out, const ig_tile *args, ig_area area)              \
    {                                                                                     \
        map_lines(out, args, area, name##_vectors, (map_form){arity, words, has_bounds}); \
    }
#define DEFINE_MAP(name, arity, formula) DEFINE_MAP_WITH(name, arity, 1, false, formula)
#define DEFINE_WIDE_MAP(name, formula) DEFINE_MAP_WITH(name, 2, 2, false, formula)

INLINE vfloat clamp(vfloat x, const char *bounds)
{
    const vfloat low = load_splat(bounds);
    return less_or_second(load_splat(bounds + 4), choose(x <= low, low, x));
}

DEFINE_MAP(map_neg, 1, -x)
DEFINE_MAP(map_abs, 1, magnitude(x))
DEFINE_MAP(map_floor, 1, round_down(x))
DEFINE_MAP(map_ceil, 1, -round_down(-x))
DEFINE_MAP(map_round, 1, round_to_even(x))
DEFINE_MAP(map_sqrt, 1, square_root(x))
DEFINE_MAP(map_exp, 1, exponential(x))
DEFINE_MAP(map_expm1, 1, exponential_minus_one(x))
DEFINE_MAP(map_log, 1, logarithm(x))
DEFINE_MAP(map_log1p, 1, logarithm_of_one_plus(x))
DEFINE_MAP(map_sin, 1, sine(x, false))
DEFINE_MAP(map_cos, 1, sine(x, true))
DEFINE_MAP(map_tanh, 1, hyperbolic_tangent(x))
DEFINE_MAP(map_sigmoid, 1, sigmoid(x))
DEFINE_MAP(map_erf, 1, error_function(x))
DEFINE_MAP(map_is_nan, 1, is_nan(x) & 1)
DEFINE_MAP(map_add, 2, x + y)
DEFINE_MAP(map_sub, 2, x - y)
DEFINE_MAP(map_mul, 2, (x * y))
DEFINE_MAP(map_div, 2, x / y)
DEFINE_MAP(map_pow, 2, power(x, y))
DEFINE_MAP(map_min, 2, minimum(x, y))
DEFINE_MAP(map_max, 2, maximum(x, y))
DEFINE_MAP(map_eq, 2, (x == y) & 1)
DEFINE_MAP(map_lt, 2, (x < y) & 1)
DEFINE_MAP(map_le, 2, (x <= y) & 1)
DEFINE_MAP(map_where, 3, choose((vint)x == 0, z, y))
DEFINE_MAP_WITH(map_add_and_clamp, 2, 1, true, clamp(x + y, s[2].at))

INLINE vfloat leak(vfloat x, vfloat slope)
{
    return choose(x < 0, x * slope, x);
}

/* In two statements, since Clang would fuse one expression. */
INLINE vfloat multiply_then_add(vfloat x, vfloat y, vfloat z)
{
    vfloat product = x * y;
    return product + z;
}

INLINE vfloat difference_as_float(vfloat x, vfloat y)
{
    return __builtin_convertvector((vint)((vuint)x - (vuint)y), vfloat);
}

DEFINE_MAP(map_mul_add, 3, multiply_then_add(x, y, z))
DEFINE_MAP(map_add_mul, 3, (x + y) * z)
DEFINE_MAP(map_sub_mul, 3, (x - y) * z)
DEFINE_MAP(map_mul_mul, 3, (x * y * z))
DEFINE_MAP(map_sub_square, 2, (x - y) * (x - y))
DEFINE_MAP(map_sub_exp, 2, exponential(x - y))
DEFINE_MAP(map_mul_erf, 2, error_function((x * y)))
DEFINE_MAP(map_sigmoid_mul, 2, sigmoid(x) * y)
DEFINE_MAP_WITH(map_mul_add_and_clamp, 3, 1, true, clamp(multiply_then_add(x, y, z), s[3].at))
DEFINE_MAP(map_add_mul_mul, 4, (x + y) * z * u)
DEFINE_MAP(map_gelu, 5, (error_function((x * y)) + z) * u * v)
DEFINE_MAP(map_normalise, 5, multiply_then_add((x - y) * z, u, v))
DEFINE_MAP(map_sub_float, 2, difference_as_float(x, y))
DEFINE_MAP(map_dequantize, 4, multiply_then_add(difference_as_float(x, y), z, u))
DEFINE_MAP(map_two_products, 4, multiply_then_add(x, y, (z * u)))
DEFINE_MAP(map_two_products_scaled, 5, multiply_then_add(x, y, (z * u * v)))
DEFINE_MAP(map_exp_below, 2, exp_of_negative(x - y))
DEFINE_MAP(map_leak, 2, leak(x, y))

/* Copies are common enough to have a loop of their own. The C library can write long runs without
 * first reading them into the cache. */
ROUTINE void map_copy(const ig_tile *out, const ig_tile *args, ig_area area)
{
    enum { LONG_RUN = 2048 };
    const ptrdiff_t last = 4 * area.lanes - VECTOR_BYTES, pitch = args->pitch,
                    to_pitch = out->pitch;
    const bool repeats = args->step == 0;
    const char *from = args->data;
    char *to = out->data;
    for (int64_t line = 0; line < area.lines; line++, from += pitch, to += to_pitch) {
        if (last < 0) {
            store_part(to, repeats ? load_splat(from) : load_part(from, area.lanes), area.lanes);
        } else if (repeats) {
            vfloat x = load_splat(from);
            for (ptrdiff_t at = 0; at < last; at += VECTOR_BYTES)
                store(to + at, x);
            store(to + last, x);
        } else if (last > LONG_RUN) {
            memmove(to, from, 4 * (size_t)area.lanes);
        } else {
            for (ptrdiff_t at = 0; at < last; at += VECTOR_BYTES)
                store(to + at, load(from + at));
            store(to + last, load(from + last));
        }
    }
}

/* Float64 holds the quotient of two int32 closely enough to truncate it. Dividing by zero gives 0.
 * Both conversions take expressions, as GCC 12 at -O0 crashes on that of an AVX-512 variable. */
SHARED vuint quotient(vint x, vint y)
{
    const vint is_special = (y == 0) | (y == -1);
    const vuint factor = (vuint)((y & is_special) - ~is_special);
    vdoubles exact = __builtin_convertvector((vint)((vuint)x * factor), vdoubles) /
                     __builtin_convertvector((y & ~is_special) - is_special, vdoubles);
    return (vuint) __builtin_convertvector(exact, vint);
}

DEFINE_MAP(map_int_div, 2, quotient((vint)x, (vint)y))
DEFINE_MAP(map_int_rem, 2,
           ((vuint)x - quotient((vint)x, (vint)y) * (vuint)y) & (vuint)((vint)y != 0))
DEFINE_MAP(map_int_add, 2, (vuint)x + (vuint)y)
DEFINE_MAP(map_int_sub, 2, (vuint)x - (vuint)y)
DEFINE_MAP(map_int_mul, 2, ((vuint)x * (vuint)y))
DEFINE_MAP(map_int_min, 2, choose((vint)x < (vint)y, x, y))
DEFINE_MAP(map_int_max, 2, choose((vint)x < (vint)y, y, x))
DEFINE_MAP(map_int_eq, 2, ((vint)x == (vint)y) & 1)
DEFINE_MAP(map_int_lt, 2, ((vint)x < (vint)y) & 1)
DEFINE_MAP(map_int_le, 2, ((vint)x <= (vint)y) & 1)
DEFINE_MAP(map_int_and, 2, ((vint)x & (vint)y))
DEFINE_MAP(map_int_or, 2, (vint)x | (vint)y)
DEFINE_MAP(map_int_xor, 2, (vint)x ^ (vint)y)
DEFINE_MAP(map_int_shl, 2, (vuint)x << ((vuint)y & 31) & (vuint)((vuint)y < 32))
DEFINE_MAP(map_uint_shr, 2, (vuint)x >> ((vuint)y & 31) & (vuint)((vuint)y < 32))
DEFINE_MAP(map_int_shr, 2, (vint)x >> (((vint)y | ((vuint)y > 31)) & 31))

DEFINE_WIDE_MAP(map_double_add, (vdouble)x + (vdouble)y)
DEFINE_WIDE_MAP(map_double_sub, (vdouble)x - (vdouble)y)
DEFINE_WIDE_MAP(map_double_mul, ((vdouble)x * (vdouble)y))
DEFINE_WIDE_MAP(map_double_div, (vdouble)x / (vdouble)y)
DEFINE_WIDE_MAP(map_long_add, (vulong)x + (vulong)y)
DEFINE_WIDE_MAP(map_long_sub, (vulong)x - (vulong)y)
DEFINE_WIDE_MAP(map_long_mul, ((vulong)x * (vulong)y))

/* ---- Casts ---- */

/* The result is in the low half of each lane. */
INLINE vuint to_bfloat(vfloat x)
{
    vuint bits = (vuint)x, rounded = bits + 0x7fff + (bits >> 16 & 1);
    return (vuint)choose(is_nan(x), (vfloat)(bits | 0x400000), (vfloat)rounded) >> 16;
}

INLINE vint wrap_to_int8(vint x)
{
    return (vint)((vuint)x << 24) >> 24;
}

DEFINE_MAP(float_to_half, 1, from_half(to_half(x)))
DEFINE_MAP(float_to_bfloat, 1, to_bfloat(x) << 16)
DEFINE_MAP(float_to_bool, 1, (x != 0) & 1)
DEFINE_MAP(float_to_int, 1, truncate_saturating(x))
DEFINE_MAP(float_to_uint, 1, truncate_unsigned(x))
DEFINE_MAP(float_to_int8, 1, wrap_to_int8(truncate_saturating(x)))
DEFINE_MAP(float_to_uint8, 1, truncate_unsigned(x) & 0xff)
DEFINE_MAP(int_to_float, 1, __builtin_convertvector((vint)x, vfloat))
DEFINE_MAP(uint_to_float, 1, __builtin_convertvector((vuint)x, vfloat))
DEFINE_MAP(int_to_bool, 1, ((vint)x != 0) & 1)
DEFINE_MAP(int_to_int8, 1, wrap_to_int8((vint)x))
DEFINE_MAP(int_to_uint8, 1, (vint)x & 0xff)

#endif
