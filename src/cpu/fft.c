/* FFTs, by Stockham's algorithm. Each lane of a vector has a row of its own. A real row of even
 * length is transformed as a complex one of half the length. */
#include "graph/fft.h"

#include <math.h>

#include "cpu/block.h"

enum { LANES = 4, TASK_ELEMENTS = 4 << 10 };

typedef float lanes __attribute__((vector_size(LANES * sizeof(float))));

typedef struct number {
    lanes real, imaginary;
} number;

typedef struct phase {
    float real, imaginary;
} phase;

typedef struct fft_plan {
    const ig_group *group;
    ig_block parts[2], results;
    bool is_halved;
    int64_t length; /* of the complex transform */
    ig_fft_passes passes;
    const phase *phases; /* exp(-2 pi i j / K) */
    size_t buffers;
} fft_plan;

static inline number add(number x, number y)
{
    return (number){x.real + y.real, x.imaginary + y.imaginary};
}

static inline number subtract(number x, number y)
{
    return (number){x.real - y.real, x.imaginary - y.imaginary};
}

static inline number scale(number x, float factor)
{
    return (number){x.real * factor, x.imaginary * factor};
}

/* x * -i */
static inline number quarter_turn(number x)
{
    return (number){x.imaginary, -x.real};
}

static inline number turn(number x, phase by)
{
    return subtract(scale(x, by.real), scale(quarter_turn(x), by.imaginary));
}

/* Inlined for each radix, so that the loops unroll. `roots` steps through the radix's own phases.
 */
static inline __attribute__((always_inline)) void butterfly(const number *x, int radix,
                                                            const phase *roots, int64_t root_step,
                                                            number *out, int64_t step)
{
    if (radix == 2) {
        out[0] = add(x[0], x[1]);
        out[step] = subtract(x[0], x[1]);
    } else if (radix == 4) {
        number sums[] = {add(x[0], x[2]), add(x[1], x[3])};
        number differences[] = {subtract(x[0], x[2]), quarter_turn(subtract(x[1], x[3]))};
        out[0] = add(sums[0], sums[1]);
        out[step] = add(differences[0], differences[1]);
        out[2 * step] = subtract(sums[0], sums[1]);
        out[3 * step] = subtract(differences[0], differences[1]);
    } else {
        /* Opposite elements share their cosines, and so do opposite results. */
        number total = x[0];
        for (int bin = 1; 2 * bin < radix; bin++) {
            number even = x[0], odd = {0};
            for (int i = 1, angle = bin; 2 * i < radix;
                 i++, angle += bin - (angle + bin >= radix ? radix : 0)) {
                phase root = roots[angle * root_step];
                even = add(even, scale(add(x[i], x[radix - i]), root.real));
                odd = add(odd, scale(subtract(x[i], x[radix - i]), root.imaginary));
            }
            total = add(total, add(x[bin], x[radix - bin]));
            out[bin * step] = subtract(even, quarter_turn(odd));
            out[(radix - bin) * step] = add(even, quarter_turn(odd));
        }
        out[0] = total;
    }
}

/* Combines transforms of the length `done`. */
static inline __attribute__((always_inline)) void
run_pass(const fft_plan *plan, int radix, int64_t done, const number *from, number *to)
{
    const int64_t count = plan->length / radix, period = plan->group->extents[IG_VAR_K];
    const int64_t root_step = period / radix, twiddle_step = root_step / done;
    for (int64_t first = 0; first < count; first += done) {
        for (int64_t j = 0; j < done; j++) {
            number x[IG_MAX_FFT_PRIME];
            x[0] = from[first + j];
            for (int i = 1; i < radix; i++) {
                x[i] = from[first + j + i * count];
                x[i] = j ? turn(x[i], plan->phases[i * j * twiddle_step]) : x[i];
            }
            butterfly(x, radix, plan->phases, root_step, to + first * radix + j, done);
        }
    }
}

/* Gives whichever of the two buffers has the result. */
static const number *transform(const fft_plan *plan, number *from, number *to)
{
    int64_t done = 1;
    for (const int *radix = plan->passes.radices; done < plan->length; done *= *radix++) {
        if (*radix == 4)
            run_pass(plan, 4, done, from, to);
        else if (*radix == 2)
            run_pass(plan, 2, done, from, to);
        else if (*radix == 5)
            run_pass(plan, 5, done, from, to);
        else
            run_pass(plan, *radix, done, from, to);
        number *next = from;
        from = to;
        to = next;
    }
    return from;
}

/* From the transform of the even samples plus i times the odd ones. */
static inline number untangle(const fft_plan *plan, const number *z, int64_t bin)
{
    int64_t own = bin < plan->length ? bin : bin - plan->length;
    number mirrored = z[own ? plan->length - own : 0];
    mirrored.imaginary = -mirrored.imaginary;
    number odd = turn(quarter_turn(subtract(z[own], mirrored)), plan->phases[bin]);
    return scale(add(add(z[own], mirrored), odd), 0.5F);
}

/* A NaN may have reached only one part, since no butterfly multiplies by 0. */
static inline number share_nan(number x)
{
    typedef int32_t bits __attribute__((vector_size(sizeof(lanes))));
    bits real = (bits)x.real, imaginary = (bits)x.imaginary;
    bits is_nan = ((real & INT32_MAX) > 0x7f800000) | ((imaginary & INT32_MAX) > 0x7f800000);
    return (number){(lanes)(real | is_nan), (lanes)(imaginary | is_nan)};
}

/* Spare lanes repeat the last row. */
static void transform_rows(const fft_plan *plan, number *buffers, const float *const *parts,
                           float *results, int64_t rows)
{
    const int64_t *extents = plan->group->extents, step = plan->is_halved ? 2 : 1;
    int64_t in[LANES], out[LANES];
    for (int lane = 0; lane < LANES; lane++) {
        in[lane] = ig_min(lane, rows - 1) * extents[IG_VAR_K];
        out[lane] = ig_min(lane, rows - 1) * extents[IG_VAR_N];
    }
    for (int64_t i = 0; i < plan->length; i++) {
        const float *x = parts[0] + i * step, *y = parts[1] + i * step;
        buffers[i] = (number){{x[in[0]], x[in[1]], x[in[2]], x[in[3]]},
                              {y[in[0]], y[in[1]], y[in[2]], y[in[3]]}};
    }
    const number *z = transform(plan, buffers, buffers + plan->length);
    for (int64_t bin = 0; 2 * bin < extents[IG_VAR_N]; bin++) {
        number x = share_nan(plan->is_halved ? untangle(plan, z, bin) : z[bin]);
        for (int lane = 0; lane < LANES; lane++) {
            results[out[lane] + 2 * bin] = x.real[lane];
            results[out[lane] + 2 * bin + 1] = x.imaginary[lane];
        }
    }
}

static void run_task(const void *context, ig_frame *frame, int64_t task)
{
    const fft_plan *plan = context;
    const int64_t *extents = plan->group->extents;
    ig_range ranges[IG_VAR_GATHERED];
    ig_task_ranges(plan->group, plan->results.spans, IG_BIT(IG_VAR_M), task, ranges);
    const float *real = ig_block_run(&plan->parts[0], frame, ranges);
    const float *imaginary =
        plan->is_halved ? real + 1 : ig_block_run(&plan->parts[1], frame, ranges);
    float *results = (float *)(frame->locals + plan->results.offset);
    for (int64_t row = 0; row < ranges[IG_VAR_M].count; row += LANES) {
        const float *parts[] = {real + row * extents[IG_VAR_K],
                                imaginary + row * extents[IG_VAR_K]};
        transform_rows(plan, (number *)(frame->locals + plan->buffers), parts,
                       results + row * extents[IG_VAR_N], ranges[IG_VAR_M].count - row);
    }
    ig_block_run(&plan->results, frame, ranges);
}

void ig_prepare_fft(ig_cpu_routine *routine)
{
    const ig_group *group = routine->group;
    const ig_expr *imaginary = &group->exprs[group->b];
    int64_t period = group->extents[IG_VAR_K];
    fft_plan *plan = IG_NEW(routine->arena, fft_plan, 1);
    plan->group = group;
    plan->is_halved =
        imaginary->kind == IG_EXPR_LITERAL && imaginary->literal.real == 0 && period % 2 == 0;
    plan->length = plan->is_halved ? period / 2 : period;
    plan->passes = ig_plan_fft(plan->length, 4);
    phase *phases = IG_NEW(routine->arena, phase, period);
    for (int64_t j = 0; j < period; j++) {
        double angle = -2 * M_PI * (double)j / (double)period;
        phases[j] = (phase){(float)cos(angle), 2 * j == period ? 0 : (float)sin(angle)};
    }
    plan->phases = phases;
    int64_t rows =
        ig_min(ig_round_up(ig_ceil_div(TASK_ELEMENTS, period), LANES), group->extents[IG_VAR_M]);
    for (int i = 0; i < 2 - plan->is_halved; i++)
        plan->parts[i] =
            ig_block_make(routine, i ? group->b : group->a, INGOT_FLOAT32,
                          (int64_t[IG_VAR_GATHERED]){[IG_VAR_M] = rows, [IG_VAR_K] = period});
    plan->results = ig_block_make(
        routine, IG_EPILOGUE, INGOT_FLOAT32,
        (int64_t[IG_VAR_GATHERED]){[IG_VAR_M] = rows, [IG_VAR_N] = group->extents[IG_VAR_N]});
    plan->buffers = ig_reserve_local(routine, 2 * plan->length * (int64_t)sizeof(number));
    routine->task_count = ig_count_tasks(group, plan->results.spans, IG_BIT(IG_VAR_M));
    routine->run_task = run_task;
    routine->plan = plan;
}
