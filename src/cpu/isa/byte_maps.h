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

INLINE vector_rounding spread_rounding(ig_byte_rounding r)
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

/* What a column of vectors keeps in registers. */
typedef struct column {
    vuint zeros;
    vfloat scales;
    vector_rounding rounding;
    const char *from, *other;
    char *to;
} column;

INLINE column start_column(const ig_quantizer *q, ig_quantizer_kind kind, const ig_tile *out,
                           const ig_tile *args, int64_t line, int64_t lane)
{
    column c = {load_parameter(&args[1], lane), (vfloat)load_parameter(&args[2], lane),
                spread_rounding(q->first), .from = args[0].data + line * args[0].pitch + 4 * lane,
                .to = out->data + line * out->pitch + lane};
    if (kind == IG_QUANTIZE_RESIDUAL)
        c.other = args[3].data + line * args[3].pitch + lane;
    if (ig_quantizes_floats(kind))
        c.rounding =
            (vector_rounding){c.rounding.low - to_floats(c.zeros),
                              c.rounding.high - to_floats(c.zeros), c.rounding.shift + c.zeros};
    return c;
}

/* It goes down two columns of vectors at a time, so that it visits each cache line less often. The
 * second may overlap the first. A last column on its own is taken as two halves. */
INLINE void quantize_columns(const ig_quantizer *q, ig_quantizer_kind kind, const ig_tile *out,
                             const ig_tile *args, ig_area area)
{
    const ig_residual r = q->residual;
    const vector_rounding last = spread_rounding(r.rounding);
    const uint32_t sign = r.is_signed ? 0x80 : 0, excess = r.excess + sign * r.multipliers[1];
    const ptrdiff_t pitch = args[0].pitch, other_pitch = args[3].pitch, out_pitch = out->pitch;
    const int64_t last_lane = area.lanes - LANES;
    for (int64_t next = 0; next < area.lanes; next += 2 * (int64_t)LANES) {
        const int64_t skipped = next >= last_lane ? area.lines / 2 : 0;
        const column columns[] = {
            start_column(q, kind, out, args, 0, ig_min(next, last_lane)),
            start_column(q, kind, out, args, skipped, ig_min(next + LANES, last_lane))};
        for (int64_t line = 0; line < area.lines - skipped; line++) {
            UNROLL
            for (int i = 0; i < 2; i++) {
                const column *c = &columns[i];
                vuint steps = load_words(c->from + line * pitch);
                vfloat real =
                    ig_quantizes_floats(kind) ? (vfloat)steps : to_floats(steps - c->zeros);
                real = kind == IG_QUANTIZE_QUOTIENTS ? real / c->scales : real * c->scales;
                steps = round_steps(real, c->rounding);
                if (ig_quantizes_floats(kind))
                    steps &= (vuint)(real == real); /* NOLINT(misc-redundant-expression) */
                if (kind == IG_QUANTIZE_RESIDUAL) {
                    vuint term =
                        (load_bytes(c->other + line * other_pitch) ^ sign) * r.multipliers[1];
                    steps = round_steps(
                        to_floats(steps * r.multipliers[0] + term - excess) * r.scale, last);
                }
                store_low_bytes(c->to + line * out_pitch, steps);
            }
        }
    }
}

ROUTINE void quantize(const ig_quantizer *q, const ig_tile *out, const ig_tile *args, ig_area area)
{
    if (q->kind == IG_QUANTIZE_SUMS)
        quantize_columns(q, IG_QUANTIZE_SUMS, out, args, area);
    else if (q->kind == IG_QUANTIZE_RESIDUAL)
        quantize_columns(q, IG_QUANTIZE_RESIDUAL, out, args, area);
    else if (q->kind == IG_QUANTIZE_QUOTIENTS)
        quantize_columns(q, IG_QUANTIZE_QUOTIENTS, out, args, area);
    else
        quantize_columns(q, IG_QUANTIZE_FLOATS, out, args, area);
}

/* ---- Sliding windows ---- */

enum { WINDOW_LANES = 2 * LANES, WINDOW_LINES = 3, SMALL_WINDOW = 9 };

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

/* With 32 registers, the weights of a 3x3 window stay in them for all the lines. */
INLINE void weigh_small_windows(const ig_window_job *job, int64_t lane)
{
    enum { PAIRS = (SMALL_WINDOW + 1) / 2 };
    const ig_tap *taps = job->taps;
    vuint weights[PAIRS][2], pairs[2];
    const char *at[PAIRS][2];
    UNROLL
    for (ptrdiff_t i = 0; i < PAIRS; i++) {
        const ig_tap *tap = &taps[2 * i], *next = i + 1 < PAIRS ? tap + 1 : tap;
        zip(load_words(tap->weights + 2 * lane),
            next != tap ? load_words(next->weights + 2 * lane) : (vuint){0}, weights[i]);
        at[i][0] = tap->source + lane;
        at[i][1] = next->source + lane;
    }
    char *to = job->out.data + 4 * lane;
    for (int64_t left = job->area.lines; left > 0; left--, to += job->out.pitch) {
        vuint totals[2] = {0};
        UNROLL
        for (ptrdiff_t i = 0; i < PAIRS; i++) {
            vuint x = load_shorts(at[i][0], false);
            zip(x, i + 1 < PAIRS ? load_shorts(at[i][1], false) : x, pairs);
            totals[0] = add_pairs(totals[0], pairs[0], weights[i][0]);
            totals[1] = add_pairs(totals[1], pairs[1], weights[i][1]);
            at[i][0] += taps[2 * i].pitch;
            at[i][1] += i + 1 < PAIRS ? taps[2 * i + 1].pitch : 0;
        }
        store_zipped(to, totals);
    }
}

/* Whether it is a 3x3 window whose columns are the lines. */
INLINE bool slides_by_one(const ig_window_job *job)
{
    bool does = job->tap_count == SMALL_WINDOW && job->area.lines > 2;
    for (const ig_tap *tap = job->taps; does && tap < job->taps + SMALL_WINDOW; tap += 3) {
        does = tap[1].source == tap->source + tap->pitch &&
               tap[2].source == tap[1].source + tap->pitch && tap[1].pitch == tap->pitch &&
               tap[2].pitch == tap->pitch;
    }
    return does;
}

/* Each line then brings one new column. The upper two rows are paired with each other, and the
 * lowest with its neighbour. */
INLINE void weigh_sliding_windows(const ig_window_job *job, int64_t lane)
{
    enum { COLUMNS = 3, PAIRS = 5 };
    const ig_tap *taps = job->taps, rows[] = {taps[0], taps[3], taps[6]};
    vuint w[SMALL_WINDOW], weights[PAIRS][2], pairs[PAIRS][2];
    UNROLL
    for (int i = 0; i < SMALL_WINDOW - 1; i++)
        w[i] = load_words(taps[i].weights + 2 * lane);
    UNROLL
    for (int i = 0; i < COLUMNS; i++)
        zip(w[i], w[COLUMNS + i], weights[i]);
    zip(w[6], w[7], weights[3]);
    zip((vuint){0}, load_words(taps[8].weights + 2 * lane), weights[4]);
    UNROLL
    for (int i = 1; i < COLUMNS; i++)
        zip(load_shorts(taps[i - 1].source + lane, false),
            load_shorts(taps[i + 2].source + lane, false), pairs[i]);
    vuint last = load_shorts(taps[7].source + lane, false);
    zip(load_shorts(taps[6].source + lane, false), last, pairs[4]);
    const ig_tile out = job->out;
    for (int64_t line = 0, lines = job->area.lines; line < lines; line++) {
        vuint x[COLUMNS], totals[2] = {0};
        UNROLL
        for (int i = 0; i < COLUMNS; i++)
            x[i] = load_shorts(rows[i].source + (line + 2) * rows[i].pitch + lane, false);
        UNROLL
        for (int half = 0; half < 2; half++) {
            pairs[0][half] = pairs[1][half];
            pairs[1][half] = pairs[2][half];
            pairs[3][half] = pairs[4][half];
        }
        zip(x[0], x[1], pairs[2]);
        zip(last, x[2], pairs[4]);
        last = x[2];
        UNROLL
        for (int i = 0; i < PAIRS; i++) {
            totals[0] = add_pairs(totals[0], pairs[i][0], weights[i][0]);
            totals[1] = add_pairs(totals[1], pairs[i][1], weights[i][1]);
        }
        store_zipped(out.data + line * out.pitch + 4 * lane, totals);
    }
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
    if (kind == IG_STENCIL_WEIGHTED_SUM && slides_by_one(job)) {
        for (int64_t next = 0; next < area.lanes; next += WINDOW_LANES)
            weigh_sliding_windows(job, ig_min(next, area.lanes - WINDOW_LANES));
        return;
    }
    if (VECTOR_BYTES == 64 && kind == IG_STENCIL_WEIGHTED_SUM && count == SMALL_WINDOW) {
        for (int64_t next = 0; next < area.lanes; next += WINDOW_LANES)
            weigh_small_windows(job, ig_min(next, area.lanes - WINDOW_LANES));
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
