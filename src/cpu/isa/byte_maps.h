/* Fills in the ig_byte_maps table named MAPS. The file of an instruction set includes this, and
 * defines the primitives that are declared first here. */
#ifndef IG_CPU_ISA_BYTE_MAPS_H
#define IG_CPU_ISA_BYTE_MAPS_H

#include "cpu/isa/byte_routines.h"
#include "graph/quantizing.h"

/* Adds to each lane the dot product of its two int16 of `a` and of `b`. */
INLINE vuint add_pairs(vuint sums, vuint a, vuint b);
/* Pairs each int16 of `a` with that of `b`, in an order that store_zipped undoes. */
INLINE void zip(vuint a, vuint b, vuint pairs[2]);
INLINE void store_zipped(char *to, const vuint pairs[2]);
INLINE vuint larger_shorts(vuint a, vuint b);
/* For a NaN, any number. */
INLINE vfloat clamp(vfloat x, vfloat low, vfloat high);
INLINE vuint load_bytes(const char *from);
INLINE void store_low_bytes(char *to, vuint x);

/* ---- Quantising ---- */

typedef struct vector_rounding {
    vfloat low, high;
    vuint shift;
} vector_rounding;

INLINE vector_rounding spread_rounding(ig_rounding r)
{
    return (vector_rounding){(vfloat){0} + (float)(r.low - r.zero),
                             (vfloat){0} + (float)(r.high - r.zero),
                             (vuint){0} + ((uint32_t)r.zero - ig_float_bits(IG_ROUNDING_FLOAT))};
}

INLINE vuint round_steps(vfloat x, vector_rounding r)
{
    return (vuint)(clamp(x, r.low, r.high) + IG_ROUNDING_FLOAT) + r.shift;
}

INLINE vfloat to_floats(vuint x)
{
    return __builtin_convertvector((vint)x, vfloat);
}

INLINE vuint load_parameter(const ig_tile *tile, int64_t lane)
{
    return tile->step ? load_words(tile->data + lane * tile->step) : repeat_word(tile->data);
}

/* It goes down one column of vectors at a time, with the zero points and the scales in registers.
 * The last column may overlap the one before. */
INLINE void quantize_columns(const ig_quantizer *q, ig_quantizer_kind kind, ig_tile out,
                             const ig_tile *args, ig_area area)
{
    const ig_residual r = q->residual;
    const vector_rounding common = spread_rounding(q->first), last = spread_rounding(r.rounding);
    const uint32_t sign = r.is_signed ? 0x80 : 0, excess = r.excess + sign * r.multipliers[1];
    const ig_tile from = args[0], other = args[kind == IG_QUANTIZE_RESIDUAL ? 3 : 0];
    for (int64_t next = 0; next < area.lanes; next += LANES) {
        const int64_t lane = ig_min(next, area.lanes - LANES);
        const vuint zeros = load_parameter(&args[1], lane);
        const vfloat scales = (vfloat)load_parameter(&args[2], lane);
        vector_rounding first = common;
        if (kind == IG_QUANTIZE_FLOATS)
            first = (vector_rounding){first.low - to_floats(zeros), first.high - to_floats(zeros),
                                      first.shift + zeros};
        const char *x = from.data + lane * from.step, *y = other.data + lane;
        char *to = out.data + lane;
        for (int64_t line = 0; line < area.lines; line++) {
            vuint steps = load_words(x + line * from.pitch);
            vfloat real =
                (kind == IG_QUANTIZE_FLOATS ? (vfloat)steps : to_floats(steps - zeros)) * scales;
            steps = round_steps(real, first);
            if (kind == IG_QUANTIZE_FLOATS)
                steps &= (vuint)(real == real); /* NOLINT(misc-redundant-expression) */
            if (kind == IG_QUANTIZE_RESIDUAL) {
                vuint term = (load_bytes(y + line * other.pitch) ^ sign) * r.multipliers[1];
                steps = round_steps(to_floats(steps * r.multipliers[0] + term - excess) * r.scale,
                                    last);
            }
            store_low_bytes(to + line * out.pitch, steps);
        }
    }
}

ROUTINE void quantize(const ig_quantizer *q, const ig_tile *out, const ig_tile *args, ig_area area)
{
    if (q->kind == IG_QUANTIZE_SUMS)
        quantize_columns(q, IG_QUANTIZE_SUMS, *out, args, area);
    else if (q->kind == IG_QUANTIZE_RESIDUAL)
        quantize_columns(q, IG_QUANTIZE_RESIDUAL, *out, args, area);
    else
        quantize_columns(q, IG_QUANTIZE_FLOATS, *out, args, area);
}

/* ---- Sliding windows ---- */

enum { WINDOW_LANES = 2 * LANES, WINDOW_LINES = 3 };

/* Two taps share each multiplication, and the lines share the weights. */
INLINE void weigh_lines(const ig_tile *out, const ig_tap *taps, int count, int64_t line,
                        int64_t lane, int lines)
{
    vuint totals[WINDOW_LINES][2] = {0}, weights[2], pairs[2];
    for (const ig_tap *tap = taps, *end = taps + count; tap < end; tap += 2) {
        const ig_tap *next = tap + 1 < end ? tap + 1 : tap;
        zip(load_words(tap->weights + 2 * lane),
            next != tap ? load_words(next->weights + 2 * lane) : (vuint){0}, weights);
        const char *x = tap->source + line * tap->pitch + lane;
        const char *y = next->source + line * next->pitch + lane;
        UNROLL
        for (int i = 0; i < lines; i++) {
            zip(load_shorts(x + i * tap->pitch, false), load_shorts(y + i * next->pitch, false),
                pairs);
            totals[i][0] = add_pairs(totals[i][0], pairs[0], weights[0]);
            totals[i][1] = add_pairs(totals[i][1], pairs[1], weights[1]);
        }
    }
    UNROLL
    for (int i = 0; i < lines; i++)
        store_zipped(out->data + (line + i) * out->pitch + 4 * lane, totals[i]);
}

/* A window has too few taps for a sum of bytes to pass 16 bits. */
INLINE void pool_line(ig_stencil_kind kind, const ig_tile *out, const ig_tap *taps, int count,
                      int64_t line, int64_t lane)
{
    vuint total = {0}, pairs[2];
    for (const ig_tap *tap = taps; tap != taps + count; tap++) {
        vuint x = load_shorts(tap->source + line * tap->pitch + lane, false);
        total = kind == IG_STENCIL_MAX ? larger_shorts(total, x) : total + x;
    }
    zip(total, (vuint){0}, pairs);
    store_zipped(out->data + line * out->pitch + 4 * lane, pairs);
}

/* The last vectors of a line may overlap those before. */
INLINE void slide(ig_stencil_kind kind, const ig_window_job *job)
{
    const ig_tile *out = &job->out;
    const ig_tap *taps = job->taps;
    const int count = job->tap_count;
    const ig_area area = job->area;
    if (area.lanes < WINDOW_LANES) {
        if (VECTOR_BYTES == 16)
            ig_slide_over_few_lanes(kind, out, taps, count, area);
        else
            ig_byte_maps_baseline.stencils[kind](job);
        return;
    }
    for (int64_t line = 0, lines; line < area.lines; line += lines) {
        lines =
            kind == IG_STENCIL_WEIGHTED_SUM && line + WINDOW_LINES <= area.lines ? WINDOW_LINES : 1;
        for (int64_t next = 0; next < area.lanes; next += WINDOW_LANES) {
            int64_t lane = ig_min(next, area.lanes - WINDOW_LANES);
            if (kind != IG_STENCIL_WEIGHTED_SUM)
                pool_line(kind, out, taps, count, line, lane);
            else if (lines == 1)
                weigh_lines(out, taps, count, line, lane, 1);
            else
                weigh_lines(out, taps, count, line, lane, WINDOW_LINES);
        }
    }
}

#define DEFINE_WINDOW(name, kind)               \
    ROUTINE void name(const ig_window_job *job) \
    {                                           \
        slide(kind, job);                       \
    }

DEFINE_WINDOW(weigh_bytes, IG_STENCIL_WEIGHTED_SUM)
DEFINE_WINDOW(sum_bytes, IG_STENCIL_SUM)
DEFINE_WINDOW(max_bytes, IG_STENCIL_MAX)

const ig_byte_maps MAPS = {LANES, quantize, {weigh_bytes, sum_bytes, max_bytes}};

#endif
