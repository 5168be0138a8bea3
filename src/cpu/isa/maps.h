/* Element-wise routines, conversions and folds over tiles. */
#ifndef IG_CPU_ISA_MAPS_H
#define IG_CPU_ISA_MAPS_H

#include "cpu/isa/functions.h"
#include "graph/fault.h"

/* Evenly spaced vectors: along a line, or down the lines of a tile. A repeated lane is broadcast
 * into one vector, which is read again and again, so that one loop serves every mixture of
 * operands. */
typedef struct stream {
    char *at;
    ptrdiff_t advance;
} stream;

enum { MAX_STREAMS = 4 }; /* the result and its operands */

/* Computes `count` whole vectors, at least one. */
typedef void (*vectors_fn)(const stream *streams, int64_t count);

typedef struct map_form {
    int arity;
    int words;       /* lanes that an element takes */
    bool has_bounds; /* the third operand's stream points straight at args[2] */
} map_form;

enum { BROADCAST_LINES = 32 };

typedef struct map_walk {
    const ig_tile *tiles[MAX_STREAMS];
    stream streams[MAX_STREAMS];
    vfloat buffers[MAX_STREAMS][BROADCAST_LINES];
} map_walk;

/* Points the streams at the start of a line. With several lines, they go down those. */
INLINE void start_streams(map_walk *w, map_form form, int64_t line, int64_t lines)
{
    for (int i = 0; i <= form.arity; i++) {
        const ptrdiff_t pitch = w->tiles[i]->pitch;
        char *first = w->tiles[i]->data + line * pitch;
        if (i == 0 || w->tiles[i]->step != 0) {
            w->streams[i] = (stream){first, lines > 1 ? pitch : VECTOR_BYTES};
            continue;
        }
        for (int64_t k = 0; k < (pitch ? lines : 1); k++, first += pitch)
            w->buffers[i][k] = form.words == 1 ? load_splat(first) : load_wide_splat(first);
        w->streams[i] = (stream){(char *)w->buffers[i], lines > 1 && pitch ? VECTOR_BYTES : 0};
    }
}

INLINE void move_streams_along(map_walk *w, map_form form, ptrdiff_t bytes)
{
    for (int i = 0; i <= form.arity; i++)
        w->streams[i].at += i == 0 || w->tiles[i]->step != 0 ? bytes : 0;
}

/* Computes the first lanes of the vector that the streams point at. */
INLINE void map_part(map_walk *w, map_form form, vectors_fn compute, int64_t lanes)
{
    char *to = w->streams[0].at;
    for (int i = 0; i <= form.arity; i++) {
        if (i > 0 && w->tiles[i]->step != 0)
            w->buffers[i][0] = load_part(w->streams[i].at, lanes);
        w->streams[i].at = (char *)w->buffers[i];
    }
    compute(w->streams, 1);
    if (lanes == 1)
        memcpy(to, w->buffers[0], sizeof(float));
    else
        store_part(to, w->buffers[0][0], lanes);
}

/* A tile of many short lines is taken a column of vectors at a time. Partial vectors are slow to
 * store, so the last one overlaps its neighbour instead, unless the map works in place. */
SHARED void map_lines(const ig_tile *out, const ig_tile *args, ig_area area, vectors_fn compute,
                      map_form form)
{
    enum { LONGEST_SHORT_LINE = 8 };
    const int64_t count = area.lanes * form.words, rest = count % LANES, vectors = count / LANES;
    int64_t most = vectors <= LONGEST_SHORT_LINE && vectors < area.lines ? area.lines : 1;
    bool overlaps = vectors > 0;
    map_walk w;
    w.tiles[0] = out;
    w.streams[3] = (stream){form.has_bounds ? args[2].data : NULL, 0};
    for (int i = 0; i < form.arity; i++) {
        w.tiles[1 + i] = &args[i];
        overlaps &= args[i].data != out->data;
        most = args[i].step == 0 && args[i].pitch != 0 ? ig_min(most, BROADCAST_LINES) : most;
    }
    for (int64_t line = 0; vectors > 0 && line < area.lines; line += most) {
        const int64_t lines = ig_min(most, area.lines - line);
        start_streams(&w, form, line, lines);
        compute(w.streams, lines > 1 ? lines : vectors);
        for (int64_t v = 1; lines > 1 && v < vectors; v++) {
            move_streams_along(&w, form, VECTOR_BYTES);
            compute(w.streams, lines);
        }
        if (rest > 0 && overlaps) {
            move_streams_along(&w, form, 4 * (lines > 1 ? rest : count - LANES));
            compute(w.streams, lines);
        }
    }
    for (int64_t line = 0; rest > 0 && !overlaps && line < area.lines; line++) {
        start_streams(&w, form, line, 1);
        move_streams_along(&w, form, vectors * VECTOR_BYTES);
        map_part(&w, form, compute, rest);
    }
}

INLINE vfloat read_next(stream *s)
{
    s->at += s->advance;
    return load(s->at - s->advance);
}

/* Defines a routine whose result is `formula` of the vectors x, y and z. */
#define DEFINE_MAP_WITH(name, arity, words, has_bounds, formula)                          \
    ROUTINE void name##_vectors(const stream *streams, int64_t count)                     \
    {                                                                                     \
        stream to = streams[0], xs = streams[1], ys = streams[1 + ((arity) > 1)];         \
        stream zs = streams[(has_bounds) ? 3 : (arity)];                                  \
        for (; count > 0; count--, to.at += to.advance) {                                 \
            vfloat x = read_next(&xs),                                                    \
                   y __attribute__((unused)) = (arity) > 1 ? read_next(&ys) : x,          \
                   z __attribute__((unused)) = (arity) > 2 ? read_next(&zs) : x;          \
            store(to.at, (vfloat)(formula));                                              \
        }                                                                                 \
    }                                                                                     \
    ROUTINE void name(const ig_tile *out, const ig_tile *args, ig_area area)              \
    {                                                                                     \
        map_lines(out, args, area, name##_vectors, (map_form){arity, words, has_bounds}); \
    }
#define DEFINE_MAP(name, arity, formula) DEFINE_MAP_WITH(name, arity, 1, false, formula)
#define DEFINE_WIDE_MAP(name, formula) DEFINE_MAP_WITH(name, 2, 2, false, formula)

INLINE vfloat clamp(vfloat x, vfloat low, vfloat high)
{
    return less_or_second(high, choose(x <= low, low, x));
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
DEFINE_MAP_WITH(map_add_and_clamp, 2, 1, true,
                clamp(x + y, load_splat(zs.at), load_splat(zs.at + 4)))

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

DEFINE_MAP(map_mul_add, 3, multiply_then_add(x, y, z))
DEFINE_MAP(map_add_mul, 3, (x + y) * z)
DEFINE_MAP(map_sub_mul, 3, (x - y) * z)
DEFINE_MAP(map_mul_mul, 3, (x * y * z))
DEFINE_MAP(map_sub_square, 2, (x - y) * (x - y))
DEFINE_MAP(map_sub_exp, 2, exponential(x - y))
DEFINE_MAP(map_mul_erf, 2, error_function((x * y)))
DEFINE_MAP(map_sigmoid_mul, 2, sigmoid(x) * y)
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

/* ---- Narrow types in memory ---- */

typedef float vfloat_half __attribute__((vector_size(VECTOR_BYTES / 2)));

INLINE vdouble load_as_doubles(const char *from)
{
    vfloat_half x;
    memcpy(&x, from, sizeof x);
    vdouble wide;
    UNROLL
    for (int lane = 0; lane < LANES / 2; lane++)
        wide[lane] = x[lane];
    return wide;
}

typedef void (*conversion_fn)(char *to, const char *from, int64_t vectors);

SHARED void convert_lines(const ig_tile *out, const ig_tile *source, ig_area area,
                          conversion_fn convert, int to_size, int from_size)
{
    int64_t rest = area.lanes & (LANES - 1), whole = area.lanes - rest;
    vdoubles given = {0}, converted;
    for (int64_t line = 0; line < area.lines; line++) {
        const char *from = source->data + line * source->pitch;
        char *to = out->data + line * out->pitch;
        convert(to, from, whole / LANES);
        if (rest == 0)
            continue;
        memcpy(&given, from + whole * from_size, (size_t)(rest * from_size));
        convert((char *)&converted, (char *)&given, 1);
        memcpy(to + whole * to_size, &converted, (size_t)(rest * to_size));
    }
}

/* Defines a routine that turns each vector x of one type into `formula`, of another. */
#define DEFINE_CONVERSION(name, from_type, to_type, formula)                               \
    ROUTINE void name##_vectors(char *to, const char *from, int64_t vectors)               \
    {                                                                                      \
        for (; vectors > 0; vectors--, from += sizeof(from_type), to += sizeof(to_type)) { \
            from_type x;                                                                   \
            memcpy(&x, from, sizeof x);                                                    \
            to_type y = formula;                                                           \
            memcpy(to, &y, sizeof y);                                                      \
        }                                                                                  \
    }                                                                                      \
    ROUTINE void name(const ig_tile *out, const ig_tile *args, ig_area area)               \
    {                                                                                      \
        convert_lines(out, args, area, name##_vectors, sizeof(to_type) / LANES,            \
                      sizeof(from_type) / LANES);                                          \
    }

DEFINE_CONVERSION(widen_half, vushort, vfloat, from_half(x))
DEFINE_CONVERSION(widen_bfloat, vushort, vuint, __builtin_convertvector(x, vuint) << 16)
DEFINE_CONVERSION(widen_int8, vubyte, vint, wrap_to_int8(from_bytes(x)))
DEFINE_CONVERSION(widen_uint8, vubyte, vint, from_bytes(x))
DEFINE_CONVERSION(widen_bool, vubyte, vint, (from_bytes(x) != 0) & 1)
DEFINE_CONVERSION(narrow_half, vfloat, vushort, to_half(x))
DEFINE_CONVERSION(narrow_bfloat, vfloat, vushort, __builtin_convertvector(to_bfloat(x), vushort))
DEFINE_CONVERSION(narrow_byte, vuint, vubyte, to_bytes(x))

/* These two go by halves, since GCC passes a vector of two registers through memory. */
ROUTINE void widen_float_vectors(char *to, const char *from, int64_t vectors)
{
    for (int64_t i = 0; i < 2 * vectors; i++)
        store(to + i * VECTOR_BYTES, (vfloat)load_as_doubles(from + i * VECTOR_BYTES / 2));
}

ROUTINE void narrow_double_vectors(char *to, const char *from, int64_t vectors)
{
    for (int64_t i = 0; i < 2 * vectors; i++) {
        vfloat_half x =
            __builtin_convertvector((vdouble)load(from + i * VECTOR_BYTES), vfloat_half);
        memcpy(to + i * VECTOR_BYTES / 2, &x, sizeof x);
    }
}

ROUTINE void widen_float(const ig_tile *out, const ig_tile *args, ig_area area)
{
    convert_lines(out, args, area, widen_float_vectors, sizeof(double), sizeof(float));
}

ROUTINE void narrow_double(const ig_tile *out, const ig_tile *args, ig_area area)
{
    convert_lines(out, args, area, narrow_double_vectors, sizeof(float), sizeof(double));
}

/* ---- Reductions ---- */

/* Lines that go to the same sums are first added up in float32, a few at a time. */
ROUTINE void add_to_doubles(const ig_tile *out, const ig_tile *args, ig_area area)
{
    enum { LINES_AT_ONCE = 16 };
    const ig_tile terms = args[1];
    for (int64_t line = 0, count; line < area.lines; line += count) {
        count = out->pitch == 0 ? ig_min(area.lines - line, LINES_AT_ONCE) : 1;
        const char *from = terms.data + line * terms.pitch;
        double *sums = (double *)(out->data + line * out->pitch);
        int64_t lane = 0;
        for (; terms.step != 0 && lane + LANES <= area.lanes; lane += LANES) {
            vfloat sum = load(from + 4 * lane);
            for (int64_t i = 1; i < count; i++)
                sum += load(from + 4 * lane + i * terms.pitch);
            union {
                vdoubles both;
                vdouble halves[2];
            } x = {__builtin_convertvector(sum, vdoubles)};
            double *low = sums + lane, *high = low + LANES / 2;
            store(low, (vfloat)((vdouble)load(low) + x.halves[0]));
            store(high, (vfloat)((vdouble)load(high) + x.halves[1]));
        }
        for (; lane < area.lanes; lane++) {
            for (int64_t i = 0; i < count; i++)
                sums[lane] += load_splat(from + lane * terms.step + i * terms.pitch)[0];
        }
    }
}

/* The greater of the two, and NaN if either is. Bits that are all set make a NaN. */
INLINE vfloat raise_to(vfloat total, vfloat x)
{
#if LANES == 16
    return _mm512_mask_max_ps(x, _mm512_cmp_ps_mask(x, x, _CMP_ORD_Q), x, total);
#else
    return (vfloat)((vint)greater_or_second(x, total) | is_nan(x));
#endif
}

INLINE vfloat combine(bool is_max, vfloat a, vfloat b)
{
    return is_max ? raise_to(a, b) : a + b;
}

INLINE float fold_lanes(bool is_max, vfloat x)
{
    UNROLL
    for (int distance = LANES / 2; distance > 0; distance /= 2) {
        vfloat others = x;
        UNROLL
        for (int lane = 0; lane < distance; lane++)
            others[lane] = x[lane + distance];
        x = combine(is_max, x, others);
    }
    return x[0];
}

/* Lanes from `count` on are taken from `filler`. */
INLINE vfloat load_filled(const void *from, int64_t count, vfloat filler)
{
    static const float numbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return choose(load(numbers) < (float)count, load_part(from, count), filler);
}

INLINE void fold_lines(bool is_max, const ig_tile *out, const ig_tile *source, ig_area area)
{
    enum { CHAINS = 4 }; /* independent, to hide the latency of each step */
    const vfloat identity = splat(is_max ? -INFINITY : 0);
    for (int64_t line = 0; line < area.lines; line++) {
        const char *from = source->data + line * source->pitch;
        vfloat parts[CHAINS] = {identity, identity, identity, identity};
        int64_t left = area.lanes;
        for (; left >= (int64_t)CHAINS * LANES; left -= (int64_t)CHAINS * LANES) {
            UNROLL
            for (int i = 0; i < CHAINS; i++, from += VECTOR_BYTES)
                parts[i] = combine(is_max, parts[i], load(from));
        }
        for (; left >= LANES; left -= LANES, from += VECTOR_BYTES)
            parts[0] = combine(is_max, parts[0], load(from));
        if (left > 0)
            parts[1] = combine(is_max, parts[1], load_filled(from, left, identity));
        float total = fold_lanes(is_max, combine(is_max, combine(is_max, parts[0], parts[1]),
                                                 combine(is_max, parts[2], parts[3])));
        memcpy(out->data + line * out->pitch, &total, sizeof total);
    }
}

ROUTINE void fold_sum(const ig_tile *out, const ig_tile *args, ig_area area)
{
    fold_lines(false, out, args, area);
}

ROUTINE void fold_max(const ig_tile *out, const ig_tile *args, ig_area area)
{
    fold_lines(true, out, args, area);
}

ROUTINE void add_to_lines(float *tensor, const int32_t *addresses, const uint32_t *mask,
                          const ig_tile *terms, ig_area area)
{
    for (int64_t line = 0; line < area.lines; line++) {
        if (!mask[line])
            continue;
        const char *from = terms->data + line * terms->pitch;
        float *to = tensor + addresses[line];
        int64_t left = area.lanes;
        for (; left >= LANES; left -= LANES, from += VECTOR_BYTES, to += LANES)
            store(to, load(to) + load(from));
        if (left > 0)
            store_part(to, load_part(to, left) + load_part(from, left), left);
    }
}

ROUTINE void count_lanes(char *to, int32_t first, int32_t step, int64_t count)
{
    static const uint32_t numbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    vuint x = (vuint)load(numbers) * (uint32_t)step + (uint32_t)first;
    for (; count >= LANES; count -= LANES, to += VECTOR_BYTES, x += (uint32_t)step * LANES)
        store(to, (vfloat)x);
    for (int64_t lane = 0; lane < count; lane++)
        memcpy(to + 4 * lane, &(uint32_t){x[0] + (uint32_t)step * (uint32_t)lane}, 4);
}

INLINE vint is_overflow(vfloat x)
{
    return 2 * (vuint)x - IG_OVERFLOW_START < IG_OVERFLOW_SPAN;
}

ROUTINE bool overflows_half(const ig_tile *tile, ig_area area)
{
    int64_t lanes = tile->step ? area.lanes : 1, rest = lanes & (LANES - 1);
    vint found = {0};
    for (int64_t line = 0; line < (tile->pitch ? area.lines : 1); line++) {
        const char *from = tile->data + line * tile->pitch;
        for (const char *end = from + 4 * (lanes - rest); from != end; from += VECTOR_BYTES)
            found |= is_overflow(load(from));
        if (rest > 0)
            found |= is_overflow(load_part(from, rest));
    }
    return fold_lanes(false, __builtin_convertvector(found, vfloat)) != 0;
}

/* The product is rounded as `top` was: a fused one could pass it. */
INLINE vfloat weight_of(vfloat x, float scale, float top)
{
    const vfloat scaled = x * scale;
    return exp_of_negative(scaled - top);
}

ROUTINE float exponentiate(float *x, int64_t count, float scale, float top)
{
    vfloat sums = splat(0);
    for (; count >= LANES; count -= LANES, x += LANES) {
        vfloat weights = weight_of(load(x), scale, top);
        store(x, weights);
        sums += weights;
    }
    if (count > 0) {
        vfloat weights = weight_of(load_filled(x, count, splat(-INFINITY)), scale, top);
        store_part(x, weights, count);
        sums += weights;
    }
    return fold_lanes(false, sums);
}

#endif
