/* Element-wise routines, conversions and folds over tiles. */
#ifndef IG_CPU_ISA_MAPS_H
#define IG_CPU_ISA_MAPS_H

#include "cpu/isa/functions.h"
#include "graph/fault.h"

/* Reads along a line. A repeated lane is broadcast into one vector, which is read again and again,
 * so that one loop serves every mixture of operands. */
typedef struct reader {
    const char *at;
    ptrdiff_t advance;
} reader;

INLINE reader start_reading(const ig_tile *tile, int64_t line, int words, vfloat *broadcast)
{
    const char *first = tile->data + line * tile->pitch;
    if (tile->step != 0)
        return (reader){first, VECTOR_BYTES};
    *broadcast = words == 1 ? load_splat(first) : load_wide_splat(first);
    return (reader){(const char *)broadcast, 0};
}

INLINE vfloat read_next(reader *r)
{
    r->at += r->advance;
    return load(r->at - r->advance);
}

/* Computes whole vectors, up to `end`. */
typedef void (*vectors_fn)(char *to, const char *end, reader xs, reader ys, reader zs);

typedef struct map_form {
    int arity;
    int words;       /* lanes that an element takes */
    bool has_bounds; /* `zs` points straight at args[2] */
} map_form;

INLINE reader read_rest(reader r, int64_t vectors, int64_t rest, vfloat *buffer)
{
    *buffer = load_part(r.at + vectors * r.advance, rest);
    return (reader){(const char *)buffer, 0};
}

INLINE void map_lines(const ig_tile *out, const ig_tile *args, ig_area area, vectors_fn compute,
                      map_form form)
{
    const int arity = form.arity, words = form.words;
    const ig_tile target = *out, first = args[0], second = args[arity > 1], third = args[arity - 1];
    const reader bounds = {form.has_bounds ? args[2].data : NULL, 0};
    int64_t count = area.lanes * words, rest = count & (LANES - 1), vectors = count / LANES;
    for (int64_t line = 0; line < area.lines; line++) {
        vfloat broadcast[3], last[4];
        reader xs = start_reading(&first, line, words, &broadcast[0]);
        reader ys = arity > 1 ? start_reading(&second, line, words, &broadcast[1]) : xs;
        reader zs = arity > 2 ? start_reading(&third, line, words, &broadcast[2]) : bounds;
        char *to = target.data + line * target.pitch, *end = to + vectors * VECTOR_BYTES;
        compute(to, end, xs, ys, zs);
        if (rest == 0)
            continue;
        xs = read_rest(xs, vectors, rest, &last[0]);
        ys = arity > 1 ? read_rest(ys, vectors, rest, &last[1]) : xs;
        zs = arity > 2 ? read_rest(zs, vectors, rest, &last[2]) : zs;
        compute((char *)&last[3], (char *)(&last[3] + 1), xs, ys, zs);
        store_part(end, last[3], rest);
    }
}

SHARED void map_lines_by_call(const ig_tile *out, const ig_tile *args, ig_area area,
                              vectors_fn compute, map_form form)
{
    map_lines(out, args, area, compute, form);
}

/* Defines a routine whose result is `formula` of the vectors x, y and z. */
#define DEFINE_MAP_WITH(name, walk, arity, words, has_bounds, formula)                        \
    static inline TARGET void name##_vectors(char *to, const char *end, reader xs, reader ys, \
                                             reader zs)                                       \
    {                                                                                         \
        for (; to != end; to += VECTOR_BYTES) {                                               \
            vfloat x = read_next(&xs),                                                        \
                   y __attribute__((unused)) = (arity) > 1 ? read_next(&ys) : x,              \
                   z __attribute__((unused)) = (arity) > 2 ? read_next(&zs) : x;              \
            store(to, (vfloat)(formula));                                                     \
        }                                                                                     \
    }                                                                                         \
    ROUTINE void name(const ig_tile *out, const ig_tile *args, ig_area area)                  \
    {                                                                                         \
        walk(out, args, area, name##_vectors, (map_form){arity, words, has_bounds});          \
    }
/* Most routines share one loop over the lines, which makes them a third of the size. The commonest
 * inline their own, since a call for each short line would be measurable. */
#define DEFINE_MAP(name, arity, formula) \
    DEFINE_MAP_WITH(name, map_lines_by_call, arity, 1, false, formula)
#define DEFINE_COMMON_MAP(name, arity, formula) \
    DEFINE_MAP_WITH(name, map_lines, arity, 1, false, formula)
#define DEFINE_WIDE_MAP(name, formula) \
    DEFINE_MAP_WITH(name, map_lines_by_call, 2, 2, false, formula)

INLINE vfloat clamp(vfloat x, vfloat low, vfloat high)
{
    return less_or_second(high, choose(x <= low, low, x));
}

DEFINE_COMMON_MAP(map_copy, 1, x)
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
DEFINE_COMMON_MAP(map_add, 2, x + y)
DEFINE_COMMON_MAP(map_sub, 2, x - y)
DEFINE_COMMON_MAP(map_mul, 2, (x * y))
DEFINE_MAP(map_div, 2, x / y)
DEFINE_MAP(map_min, 2, minimum(x, y))
DEFINE_COMMON_MAP(map_max, 2, maximum(x, y))
DEFINE_MAP(map_eq, 2, (x == y) & 1)
DEFINE_MAP(map_lt, 2, (x < y) & 1)
DEFINE_MAP(map_le, 2, (x <= y) & 1)
DEFINE_MAP(map_where, 3, choose((vint)x == 0, z, y))
DEFINE_MAP_WITH(map_add_and_clamp, map_lines, 2, 1, true,
                clamp(x + y, load_splat(zs.at), load_splat(zs.at + 4)))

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
DEFINE_CONVERSION(widen_float, vfloat, vdoubles, __builtin_convertvector(x, vdoubles))
DEFINE_CONVERSION(narrow_double, vdoubles, vfloat, __builtin_convertvector(x, vfloat))

/* ---- Reductions ---- */

ROUTINE void add_to_doubles(const ig_tile *out, const ig_tile *args, ig_area area)
{
    const ig_tile terms = args[1];
    for (int64_t line = 0; line < area.lines; line++) {
        const char *from = terms.data + line * terms.pitch;
        double *sums = (double *)(out->data + line * out->pitch);
        int64_t lane = 0;
        for (; terms.step != 0 && lane + LANES <= area.lanes; lane += LANES) {
            union {
                vdoubles both;
                vdouble halves[2];
            } x = {__builtin_convertvector(load(from + 4 * lane), vdoubles)};
            double *low = sums + lane, *high = low + LANES / 2;
            store(low, (vfloat)((vdouble)load(low) + x.halves[0]));
            store(high, (vfloat)((vdouble)load(high) + x.halves[1]));
        }
        for (; lane < area.lanes; lane++)
            sums[lane] += load_splat(from + lane * terms.step)[0];
    }
}

INLINE vfloat combine(bool is_max, vfloat a, vfloat b)
{
    return is_max ? maximum(b, a) : a + b;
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

ROUTINE float exponentiate(float *x, int64_t count, float top)
{
    vfloat sums = splat(0);
    for (; count >= LANES; count -= LANES, x += LANES) {
        vfloat weights = exp_of_negative(load(x) - top);
        store(x, weights);
        sums += weights;
    }
    if (count > 0) {
        vfloat weights = exp_of_negative(load_filled(x, count, splat(-INFINITY)) - top);
        store_part(x, weights, count);
        sums += weights;
    }
    return fold_lanes(false, sums);
}

#endif
