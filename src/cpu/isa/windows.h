/* The micro-kernels of sliding windows, which keep their totals in registers. */
#ifndef IG_CPU_ISA_WINDOWS_H
#define IG_CPU_ISA_WINDOWS_H

#include "cpu/isa/matmul.h"

enum { WINDOW_LINES = 4, WINDOW_VECTORS = 4, ROLLING_LINES = LANES == 16 ? 8 : 6 };

typedef struct window_form {
    ig_stencil_kind kind;
    bool is_half;
} window_form;

INLINE vfloat add_tap(ig_stencil_kind kind, vfloat total, vfloat x, vfloat weight)
{
    if (kind == IG_STENCIL_MAX)
        return raise_to(total, x);
    return kind == IG_STENCIL_SUM ? total + x : mad(x, weight, total);
}

INLINE bool is_biased(window_form form, const ig_window_job *job)
{
    return form.kind == IG_STENCIL_WEIGHTED_SUM && !form.is_half && job->bias;
}

INLINE vfloat first_total(window_form form, const ig_window_job *job, int64_t lane, int64_t count)
{
    return is_biased(form, job) ? load_some(job->bias + 4 * lane, count)
                                : splat(form.kind == IG_STENCIL_MAX ? -INFINITY : 0);
}

INLINE vfloat weight_of_tap(window_form form, const ig_tap *tap, int64_t lane, int64_t count)
{
    if (form.kind == IG_STENCIL_WEIGHTED_SUM)
        return load_floats(form.is_half, tap->weights, lane, count);
    return form.kind == IG_STENCIL_SCALED_SUM ? factor_at(tap->weights) : (vfloat){0};
}

INLINE vfloat bounded(const ig_window_job *job, vfloat total)
{
    return less_or_second(factor_at(job->bounds + 4),
                          greater_or_second(factor_at(job->bounds), total));
}

/* One vector of several lines, which pass each load on to the line above for the next tap. */
INLINE void roll(window_form form, ig_window_job job, int64_t line, int64_t lane)
{
    vfloat totals[ROLLING_LINES], x[ROLLING_LINES];
    const ptrdiff_t pitch = job.taps->pitch;
    UNROLL
    for (int i = 0; i < ROLLING_LINES; i++)
        totals[i] = first_total(form, &job, lane, LANES);
    for (const ig_tap *tap = job.taps; tap != job.taps + job.tap_count;) {
        const char *source = tap->source + line * pitch + 4 * lane;
        UNROLL
        for (int i = 1; i < ROLLING_LINES; i++, source += pitch)
            x[i] = load(source);
        for (const ig_tap *end = tap + job.run; tap != end; tap++, source += pitch) {
            const vfloat weight = weight_of_tap(form, tap, lane, LANES);
            UNROLL
            for (int i = 0; i < ROLLING_LINES; i++) {
                x[i] = i + 1 < ROLLING_LINES ? x[i + 1] : load(source);
                totals[i] = add_tap(form.kind, totals[i], x[i], weight);
            }
        }
    }
    UNROLL
    for (int i = 0; i < ROLLING_LINES; i++)
        store(job.out.data + (line + i) * job.out.pitch + 4 * lane,
              is_biased(form, &job) ? bounded(&job, totals[i]) : totals[i]);
}

/* Computes `vectors` vectors of each of `lines` lines, each of `count` lanes. */
INLINE void slide(window_form form, ig_window_job job, int64_t line, int64_t lane, int lines,
                  int vectors, int64_t count)
{
    vfloat totals[WINDOW_LINES][WINDOW_VECTORS];
    UNROLL
    for (int64_t v = 0; v < vectors; v++) {
        const vfloat start = first_total(form, &job, lane + v * LANES, count);
        UNROLL
        for (int i = 0; i < lines; i++)
            totals[i][v] = start;
    }
    for (const ig_tap *tap = job.taps; tap != job.taps + job.tap_count; tap++) {
        const ptrdiff_t pitch = tap->pitch;
        const char *source = tap->source + line * pitch;
        UNROLL
        for (int64_t v = 0; v < vectors; v++) {
            const vfloat weight = weight_of_tap(form, tap, lane + v * LANES, count);
            UNROLL
            for (int i = 0; i < lines; i++) {
                vfloat x = load_floats(form.is_half, source + i * pitch, lane + v * LANES, count);
                totals[i][v] = add_tap(form.kind, totals[i][v], x, weight);
            }
        }
    }
    if (is_biased(form, &job)) {
        UNROLL
        for (int i = 0; i < lines * vectors; i++)
            totals[i / vectors][i % vectors] = bounded(&job, totals[i / vectors][i % vectors]);
    }
    UNROLL
    for (int i = 0; i < lines * vectors; i++)
        store_some(job.out.data + (line + i / vectors) * job.out.pitch +
                       4 * (lane + i % vectors * LANES),
                   totals[i / vectors][i % vectors], count);
}

/* The last vector of a line may overlap the one before. */
INLINE void slide_along(window_form form, ig_window_job job, int64_t line, int64_t lanes, int lines,
                        int64_t vectors)
{
    int64_t lane = 0;
    for (; vectors > 1 && lane + vectors * LANES <= lanes; lane += vectors * LANES)
        slide(form, job, line, lane, lines, (int)vectors, LANES);
    for (; lane < lanes; lane += LANES)
        slide(form, job, line, ig_min(lane, lanes - LANES), lines, 1, LANES);
}

/* Lines that are taken together share the loads of their weights. */
INLINE void slide_lines(window_form form, ig_window_job job)
{
    const ig_area area = job.area;
    int64_t line = 0;
    for (; area.lanes < LANES && line < area.lines; line++)
        slide(form, job, line, 0, 1, 1, area.lanes & (LANES - 1));
    const bool rolls = !form.is_half && job.run > 1 && area.lines >= ROLLING_LINES;
    for (; rolls && line + ROLLING_LINES / 4 < area.lines; line += ROLLING_LINES) {
        for (int64_t lane = 0; lane < area.lanes; lane += LANES)
            roll(form, job, ig_min(line, area.lines - ROLLING_LINES),
                 ig_min(lane, area.lanes - LANES));
    }
    for (; !form.is_half && area.lines >= WINDOW_LINES && line + 1 < area.lines;
         line += WINDOW_LINES)
        slide_along(form, job, ig_min(line, area.lines - WINDOW_LINES), area.lanes, WINDOW_LINES,
                    2);
    for (; line < area.lines; line++)
        slide_along(form, job, line, area.lanes, 1, form.is_half ? 1 : WINDOW_VECTORS);
}

#define DEFINE_WINDOW(name, kind, is_half)               \
    ROUTINE void name(const ig_window_job *job)          \
    {                                                    \
        slide_lines((window_form){kind, is_half}, *job); \
    }

DEFINE_WINDOW(weigh_floats, IG_STENCIL_WEIGHTED_SUM, false)
DEFINE_WINDOW(scale_floats, IG_STENCIL_SCALED_SUM, false)
DEFINE_WINDOW(sum_floats, IG_STENCIL_SUM, false)
DEFINE_WINDOW(max_floats, IG_STENCIL_MAX, false)
DEFINE_WINDOW(weigh_halves, IG_STENCIL_WEIGHTED_SUM, true)
DEFINE_WINDOW(sum_halves, IG_STENCIL_SUM, true)
DEFINE_WINDOW(max_halves, IG_STENCIL_MAX, true)

/* The last vectors of a line may overlap those before. */
ROUTINE void sum_gathered(const ig_tile *out, const ig_gathered_taps *taps, ig_area area)
{
    const ig_gathered_taps own = *taps;
    for (int64_t line = 0; line < area.lines; line++) {
        for (int64_t lane = 0; lane < area.lanes; lane += (int64_t)WINDOW_VECTORS * LANES) {
            vfloat totals[WINDOW_VECTORS] = {0};
            ptrdiff_t at[WINDOW_VECTORS];
            UNROLL
            for (int64_t v = 0; v < WINDOW_VECTORS; v++)
                at[v] = 4 * ig_min(lane + v * LANES, area.lanes - LANES);
            for (int64_t tap = line; tap < own.count * own.pitch; tap += own.pitch) {
                if (own.addresses[tap] < 0)
                    continue;
                const char *from = own.tensor + 4 * (ptrdiff_t)own.addresses[tap];
                UNROLL
                for (int v = 0; v < WINDOW_VECTORS; v++)
                    totals[v] = mad(load(from + at[v]), splat(own.weights[tap]), totals[v]);
            }
            UNROLL
            for (int v = 0; v < WINDOW_VECTORS; v++)
                store(out->data + line * out->pitch + at[v], totals[v]);
        }
    }
}

#endif
