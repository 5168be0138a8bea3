/* Routines that combine or search many elements of a tile. */
#ifndef IG_CPU_ISA_FOLDS_H
#define IG_CPU_ISA_FOLDS_H

#include "cpu/isa/conversions.h"
#include "cpu/isa/transpose.h"
#include "graph/fault.h"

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

INLINE vint lanes_below(int64_t count)
{
    static const float numbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return load(numbers) < (float)count;
}

/* Folds each of up to LANES vectors to a float of `out`. Many take fewer steps transposed, in the
 * same order as one alone. */
INLINE void fold_vectors(bool is_max, char *out, ptrdiff_t pitch, const vfloat *vectors,
                         int64_t count)
{
    float totals[LANES];
    if (count == LANES) {
        vfloat x[LANES];
        transpose((const ig_tile[]){{(char *)x, VECTOR_BYTES, 4}},
                  (const ig_tile[]){{(char *)vectors, 4, VECTOR_BYTES}}, (ig_area){LANES, LANES});
        UNROLL
        for (int distance = LANES / 2; distance > 0; distance /= 2) {
            UNROLL
            for (int i = 0; i < distance; i++)
                x[i] = combine(is_max, x[i], x[i + distance]);
        }
        store(totals, x[0]);
    }
    for (int64_t i = 0; i < count; i++) {
        const float total = count == LANES ? totals[i] : fold_lanes(is_max, vectors[i]);
        memcpy(out + i * pitch, &total, sizeof total);
    }
}

SHARED void add_vectors(char *out, ptrdiff_t pitch, const vfloat *vectors, int64_t count)
{
    fold_vectors(false, out, pitch, vectors, count);
}

typedef enum fold_kind { FOLD_SUM, FOLD_MAX, FOLD_SQUARES } fold_kind;

/* `number` is the centre of squares, or the sign that a maximum gives each element. */
INLINE vfloat fold_in(fold_kind kind, vfloat total, vfloat x, vfloat number)
{
    if (kind == FOLD_MAX)
        return raise_to(total, (vfloat)((vint)x ^ (vint)number));
    return kind == FOLD_SQUARES ? mad(x - number, x - number, total) : total + x;
}

INLINE void fold_lines(fold_kind kind, const ig_tile *out, const ig_tile *args, ig_area area,
                       float sign)
{
    enum { CHAINS = 4 }; /* independent, to hide the latency of each step */
    const bool is_max = kind == FOLD_MAX;
    const vfloat identity = splat(is_max ? -INFINITY : 0);
    vfloat totals[LANES];
    for (int64_t line = 0; line < area.lines; line++) {
        const char *from = args->data + line * args->pitch;
        const vfloat number =
            kind == FOLD_SQUARES ? load_splat(args[1].data + line * args[1].pitch) : splat(sign);
        vfloat parts[CHAINS] = {identity, identity, identity, identity};
        int64_t left = area.lanes;
        for (; left >= (int64_t)CHAINS * LANES; left -= (int64_t)CHAINS * LANES) {
            UNROLL
            for (int i = 0; i < CHAINS; i++, from += VECTOR_BYTES)
                parts[i] = fold_in(kind, parts[i], load(from), number);
        }
        for (; left >= LANES; left -= LANES, from += VECTOR_BYTES)
            parts[0] = fold_in(kind, parts[0], load(from), number);
        if (left > 0)
            parts[1] = choose(lanes_below(left),
                              fold_in(kind, parts[1], load_part(from, left), number), parts[1]);
        const int64_t before = line & (LANES - 1);
        totals[before] = combine(is_max, combine(is_max, parts[0], parts[1]),
                                 combine(is_max, parts[2], parts[3]));
        if (before + 1 < LANES && line + 1 < area.lines)
            continue;
        char *to = out->data + (line - before) * out->pitch;
        if (is_max)
            fold_vectors(true, to, out->pitch, totals, before + 1);
        else
            add_vectors(to, out->pitch, totals, before + 1);
    }
}

ROUTINE void fold_sum(const ig_tile *out, const ig_tile *args, ig_area area)
{
    fold_lines(FOLD_SUM, out, args, area, 0);
}

ROUTINE void fold_squares(const ig_tile *out, const ig_tile *args, ig_area area)
{
    fold_lines(FOLD_SQUARES, out, args, area, 0);
}

SHARED void fold_signed_max(const ig_tile *out, const ig_tile *args, ig_area area, float sign)
{
    fold_lines(FOLD_MAX, out, args, area, sign);
}

ROUTINE void fold_max(const ig_tile *out, const ig_tile *args, ig_area area)
{
    fold_signed_max(out, args, area, 0);
}

ROUTINE void fold_min(const ig_tile *out, const ig_tile *args, ig_area area)
{
    fold_signed_max(out, args, area, -0.0F);
    for (int64_t line = 0; line < area.lines; line++) {
        char *own = out->data + line * out->pitch;
        memcpy(own, &(float){-load_splat(own)[0]}, sizeof(float));
    }
}

ROUTINE void scan_down(const ig_tile *out, const ig_tile *terms, double *totals, ig_area area)
{
    enum { HALF = LANES / 2 };
    for (int64_t line = 0; line < area.lines; line++) {
        const char *from = terms->data + line * terms->pitch;
        char *to = out->data + line * out->pitch;
        int64_t lane = 0;
        for (; lane + HALF <= area.lanes; lane += HALF) {
            vdouble sum = (vdouble)load(totals + lane) + load_as_doubles(from + 4 * lane);
            store(totals + lane, (vfloat)sum);
            store_as_floats(to + 4 * lane, sum);
        }
        for (; lane < area.lanes; lane++) {
            totals[lane] += load_splat(from + 4 * lane)[0];
            memcpy(to + 4 * lane, &(float){(float)totals[lane]}, sizeof(float));
        }
    }
}

ROUTINE int64_t find_above(const char *x, int64_t count, float sign, float bound)
{
    int64_t at = 0;
    for (; at + LANES <= count; at += LANES) {
        const int lane = first_lane(~(load(x + 4 * at) * sign <= bound));
        if (lane < LANES)
            return at + lane;
    }
    return at;
}

ROUTINE bool are_below(const int64_t *x, int64_t count, int64_t limit)
{
    const uint64_t last = (uint64_t)limit - 1;
    vulong signs = {0};
    for (; count >= LANES / 2; count -= LANES / 2, x += LANES / 2)
        signs |= (vulong)load(x) | (last - (vulong)load(x));
    for (; count > 0; count--, x++)
        signs |= (uint64_t)*x | (last - (uint64_t)*x);
    return first_lane((vint)((vlong)signs >> 63)) == LANES;
}

ROUTINE bool overlaps_any(const ig_tile *boxes, int64_t count, const float box[4], float limit)
{
    const float own_area = (box[2] - box[0]) * (box[3] - box[1]);
    for (const char *at = boxes->data; count > 0; count -= LANES, at += VECTOR_BYTES) {
        vfloat sides[2], area = splat(1);
        UNROLL
        for (int axis = 0; axis < 2; axis++) {
            vfloat low = load(at + axis * boxes->pitch),
                   high = load(at + (2 + axis) * boxes->pitch);
            sides[axis] = less_or_second(high, splat(box[2 + axis])) -
                          greater_or_second(low, splat(box[axis]));
            area *= high - low;
        }
        const vfloat shared = sides[0] * sides[1];
        if (first_lane((less_or_second(sides[0], sides[1]) > 0) &
                       (shared / (area + own_area - shared) > limit)) < LANES)
            return true;
    }
    return false;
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
    return first_lane(found) < LANES;
}

/* The product is rounded as `top` was: a fused one could pass it. */
INLINE vfloat weight_of(vfloat x, vfloat scale, vfloat top)
{
    const vfloat scaled = x * scale;
    return exp_of_negative(scaled - top);
}

ROUTINE void fold_exponentials(const ig_tile *out, const ig_tile *args, ig_area area)
{
    const vfloat scale = load_splat(args[3].data);
    vfloat totals[LANES];
    for (int64_t line = 0; line < area.lines; line++) {
        const char *from = args[0].data + line * args[0].pitch;
        char *to = args[2].data + line * args[2].pitch;
        const vfloat top = load_splat(args[1].data + line * args[1].pitch);
        vfloat total = {0};
        int64_t left = area.lanes;
        for (; left >= LANES; left -= LANES, from += VECTOR_BYTES, to += VECTOR_BYTES) {
            vfloat weights = weight_of(load(from), scale, top);
            store(to, weights);
            total += weights;
        }
        if (left > 0) {
            vfloat weights = weight_of(load_part(from, left), scale, top);
            store_part(to, weights, left);
            total += choose(lanes_below(left), weights, splat(0));
        }
        const int64_t before = line & (LANES - 1);
        totals[before] = total;
        if (before + 1 == LANES || line + 1 == area.lines)
            add_vectors(out->data + (line - before) * out->pitch, out->pitch, totals, before + 1);
    }
}

#endif
