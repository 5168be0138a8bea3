/* The generator for FFTs, by Stockham's algorithm. In each pass a thread holds a few butterflies in
 * registers. The first reads the operands and the last stores the results, and between them the
 * rows pass through shared memory. */
#include "graph/fft.h"

#include <math.h>
#include <stdlib.h>

#include "kernels/float_shorthand.h"
#include "kernels/thread_layout.h"

enum {
    MAX_RADIX = 16,
    THREADS = 128,
    MAX_THREADS = 512,
    ADJACENT_ROWS = 8, /* in a workgroup, where memory has its rows side by side */
    BANKS = 32
};

typedef struct number {
    kir_val parts[2];
} number;

/* ---- Butterflies ---- */

static number combine(kir_builder *b, kir_op op, number x, number y)
{
    return (number){
        {kir_op2(b, op, x.parts[0], y.parts[0]), kir_op2(b, op, x.parts[1], y.parts[1])}};
}

/* x * scale + y */
static number scale_and_add(kir_builder *b, number x, double scale, number y)
{
    for (int i = 0; i < 2; i++)
        y.parts[i] = y.parts[i].id
                         ? kir_op3(b, KIR_FMA, x.parts[i], kir_float(b, (float)scale), y.parts[i])
                         : kir_opf(b, KIR_FMUL, x.parts[i], (float)scale);
    return y;
}

/* x * -i */
static number quarter_turn(kir_builder *b, number x)
{
    return (number){{x.parts[1], kir_op1(b, KIR_FNEG, x.parts[0])}};
}

static number product(kir_builder *b, number x, number y)
{
    kir_val crossed = kir_op1(b, KIR_FNEG, times(b, x.parts[1], y.parts[1]));
    return (number){
        {kir_op3(b, KIR_FMA, x.parts[0], y.parts[0], crossed),
         kir_op3(b, KIR_FMA, x.parts[0], y.parts[1], times(b, x.parts[1], y.parts[0]))}};
}

/* x * exp(-2 pi i step / period) */
static number turn(kir_builder *b, number x, int step, int period)
{
    double angle = 2 * M_PI * step / period;
    if (step == 0 || 4 * step == period)
        return step == 0 ? x : quarter_turn(b, x);
    return scale_and_add(b, quarter_turn(b, x), sin(angle),
                         scale_and_add(b, x, cos(angle), (number){0}));
}

/* Of an odd length. Opposite elements share their cosines, and so do opposite results. */
static void transform_odd(kir_builder *b, const number *x, int stride, int length, number *results)
{
    results[0] = x[0];
    for (int bin = 1; 2 * bin < length; bin++) {
        number even = x[0], odd = {0};
        for (int i = 1; 2 * i < length; i++) {
            number near = x[(ptrdiff_t)i * stride], far = x[(ptrdiff_t)(length - i) * stride];
            number sum = combine(b, KIR_FADD, near, far);
            double angle = 2 * M_PI * (i * bin % length) / length;
            even = scale_and_add(b, sum, cos(angle), even);
            odd = scale_and_add(b, combine(b, KIR_FSUB, near, far), sin(angle), odd);
            results[0] = i == bin ? combine(b, KIR_FADD, results[0], sum) : results[0];
        }
        results[bin] = combine(b, KIR_FADD, even, quarter_turn(b, odd));
        results[length - bin] = combine(b, KIR_FSUB, even, quarter_turn(b, odd));
    }
}

static void transform(kir_builder *b, const number *x, int stride, int length, number *results)
{
    if (length % 2) {
        transform_odd(b, x, stride, length, results);
        return;
    }
    int half = length / 2;
    transform(b, x, 2 * stride, half, results);
    transform(b, x + stride, 2 * stride, half, results + half);
    for (int i = 0; i < half; i++) {
        number even = results[i], odd = turn(b, results[half + i], i, length);
        results[i] = combine(b, KIR_FADD, even, odd);
        results[half + i] = combine(b, KIR_FSUB, even, odd);
    }
}

/* exp(-i angle), by Taylor's series, for an angle of up to a quarter turn. */
static number phase(kir_builder *b, kir_val angle)
{
    enum { LAST_POWER = 13 };
    kir_val square = times(b, angle, angle), sums[2] = {{0}};
    for (int power = LAST_POWER; power >= 0; power--) {
        kir_val term = kir_float(b, (float)(((power + 1) / 2 % 2 ? -1 : 1) / tgamma(power + 1)));
        kir_val *sum = &sums[power % 2];
        *sum = sum->id ? kir_op3(b, KIR_FMA, *sum, square, term) : term;
    }
    return (number){{sums[0], times(b, sums[1], angle)}};
}

/* Multiplies element i by exp(-2 pi i step / period), where step is below period / radix. */
static void apply_twiddles(kir_builder *b, number *x, int radix, kir_val step, int64_t period)
{
    int halves = radix < 4 ? 2 : 1;
    number powers[MAX_RADIX];
    powers[1] = phase(b, kir_opf(b, KIR_FMUL, kir_op1(b, KIR_UINT_TO_FLOAT, step),
                                 (float)(2 * M_PI / (double)(period * halves))));
    powers[1] = halves == 2 ? product(b, powers[1], powers[1]) : powers[1];
    for (int i = 1; i < radix; i++) {
        powers[i] = i > 1 ? product(b, powers[i / 2], powers[i - i / 2]) : powers[1];
        x[i] = product(b, x[i], powers[i]);
    }
}

/* ---- Passes ---- */

typedef struct kernel {
    ig_gen *gen;
    uint32_t length, rows, thread_group, threads;
    uint32_t pitch; /* of a row in shared memory */
    bool is_skewed; /* a word is skipped after each BANKS, so that strided accesses do not conflict
                     */
    int planes;     /* the real and imaginary parts take turns if there is room for only one */
    kir_shared arrays[2];
    kir_val first_row;
} kernel;

/* One thread's butterflies. Butterfly j reads the elements j + i * count. */
typedef struct pass {
    uint32_t radix, count, done; /* the transforms that it combines have the length `done` */
    uint32_t butterflies;
    kir_val row, member;
    number *values;
} pass;

static pass start_pass(const kernel *k, int radix, uint32_t done, bool is_across)
{
    kir_builder *b = k->gen->b;
    kir_val thread = kir_thread_index(b);
    pass p = {.radix = (uint32_t)radix, .count = k->length / (uint32_t)radix, .done = done};
    p.butterflies = (uint32_t)ig_ceil_div(p.count, k->thread_group);
    p.row = is_across ? kir_opk(b, KIR_UMOD, thread, k->rows)
                      : kir_opk(b, KIR_UDIV, thread, k->thread_group);
    p.member = is_across ? kir_opk(b, KIR_UDIV, thread, k->rows)
                         : kir_opk(b, KIR_UMOD, thread, k->thread_group);
    p.values = IG_NEW(k->gen->arena, number, (size_t)p.butterflies * p.radix);
    return p;
}

static kir_val is_real(const kernel *k, const pass *p, uint32_t own)
{
    kir_builder *b = k->gen->b;
    return (own + 1) * k->thread_group <= p->count
               ? kir_bool(b, true)
               : kir_opk(b, KIR_ULT, p->member, p->count - own * k->thread_group);
}

/* A thread with no such butterfly repeats the last. */
static kir_val butterfly(const kernel *k, const pass *p, uint32_t own)
{
    kir_builder *b = k->gen->b;
    return kir_select(b, is_real(k, p, own), kir_opk(b, KIR_ADD, p->member, own * k->thread_group),
                      kir_word(b, p->count - 1));
}

static kir_val source_of(const kernel *k, const pass *p, uint32_t value)
{
    return kir_opk(k->gen->b, KIR_ADD, butterfly(k, p, value / p->radix),
                   value % p->radix * p->count);
}

static kir_val target_of(const kernel *k, const pass *p, uint32_t value)
{
    kir_builder *b = k->gen->b;
    kir_val j = butterfly(k, p, value / p->radix);
    kir_val first = kir_mad(b, kir_opk(b, KIR_UDIV, j, p->done), p->done * p->radix,
                            kir_opk(b, KIR_UMOD, j, p->done));
    return kir_opk(b, KIR_ADD, first, value % p->radix * p->done);
}

static kir_val slot_of(const kernel *k, const pass *p, kir_val position)
{
    kir_builder *b = k->gen->b;
    return kir_mad(b, p->row, k->pitch,
                   k->is_skewed ? kir_add(b, position, kir_opk(b, KIR_UDIV, position, BANKS))
                                : position);
}

static void load_operands(const kernel *k, const pass *p)
{
    ig_gen *gen = k->gen;
    for (uint32_t i = 0; i < p->butterflies * p->radix; i++) {
        ig_point *point = ig_point_create(gen, IG_VAR_K, 1, IG_VAR_K);
        ig_point_clamp(point, IG_VAR_M, kir_add(gen->b, k->first_row, p->row), k->rows);
        point->vars[IG_VAR_K] = source_of(k, p, i);
        p->values[i].parts[0] = ig_point_eval(point, gen->group->a)->low;
        p->values[i].parts[1] = ig_point_eval(point, gen->group->b)->low;
    }
}

static void run_butterflies(const kernel *k, const pass *p)
{
    kir_builder *b = k->gen->b;
    for (uint32_t own = 0; own < p->butterflies; own++) {
        number *values = p->values + (size_t)own * p->radix, inputs[MAX_RADIX] = {0};
        for (uint32_t i = 0; i < p->radix; i++)
            inputs[i] = values[i];
        if (p->done > 1)
            apply_twiddles(b, inputs, (int)p->radix,
                           kir_opk(b, KIR_UMOD, butterfly(k, p, own), p->done),
                           (int64_t)p->done * p->radix);
        transform(b, inputs, 1, (int)p->radix, values);
    }
}

static void exchange(const kernel *k, const pass *from, const pass *to)
{
    kir_builder *b = k->gen->b;
    for (int first = 0; first < 2; first += k->planes) {
        if (from->done > 1 || first > 0)
            kir_barrier(b);
        for (uint32_t own = 0; own < from->butterflies; own++) {
            KIR_IF (b, is_real(k, from, own)) {
                for (uint32_t i = own * from->radix; i < (own + 1) * from->radix; i++) {
                    for (int plane = 0; plane < k->planes; plane++)
                        kir_shared_store(b, k->arrays[plane],
                                         slot_of(k, from, target_of(k, from, i)),
                                         ig_gen_to_word(b, from->values[i].parts[first + plane]));
                }
            }
        }
        kir_barrier(b);
        for (uint32_t i = 0; i < to->butterflies * to->radix; i++) {
            for (int plane = 0; plane < k->planes; plane++)
                to->values[i].parts[first + plane] = kir_op1(
                    b, KIR_BITS_TO_FLOAT,
                    kir_shared_load(b, k->arrays[plane], slot_of(k, to, source_of(k, to, i))));
        }
    }
}

/* A NaN may have reached only one part, since no butterfly multiplies by 0. */
static void share_nan(kir_builder *b, number x, ig_reg *parts)
{
    kir_val is_nan = kir_op1(b, KIR_IS_NAN, x.parts[0]);
    is_nan = kir_op2(b, KIR_OR, is_nan, kir_op1(b, KIR_IS_NAN, x.parts[1]));
    for (int i = 0; i < 2; i++)
        parts[i] = (ig_reg){.low = kir_select(b, is_nan, kir_float(b, NAN), x.parts[i])};
}

/* The last pass leaves each value at the position that it came from. */
static void store_results(const kernel *k, const pass *p)
{
    ig_gen *gen = k->gen;
    kir_builder *b = gen->b;
    uint32_t bins = (uint32_t)gen->group->extents[IG_VAR_N] / 2;
    for (uint32_t i = 0; i < p->butterflies * p->radix; i++) {
        uint32_t least = i % p->radix * p->count;
        if (least >= bins)
            continue;
        kir_val bin = source_of(k, p, i);
        ig_point *point = ig_point_create(gen, IG_VAR_N, 2, IG_VAR_N);
        point->vars[IG_VAR_N] = kir_opk(b, KIR_MUL, bin, 2);
        point->active = ig_point_clamp(point, IG_VAR_M, kir_add(b, k->first_row, p->row), k->rows);
        point->active = kir_and(b, point->active, is_real(k, p, i / p->radix));
        if (least + p->count > bins)
            point->active = kir_and(b, point->active, kir_opk(b, KIR_ULT, bin, bins));
        ig_reg parts[2];
        share_nan(b, p->values[i], parts);
        ig_point_store_results(point, parts);
    }
}

/* ---- The schedule ---- */

/* Whether the next row is nearer in memory than the next sample or bin, `step` along `var`. */
static bool lies_across(const ig_index *index, int var, int64_t step)
{
    int64_t first[IG_MAX_VARS] = {0}, next[IG_MAX_VARS] = {0},
            next_row[IG_MAX_VARS] = {[IG_VAR_M] = 1};
    next[var] = step;
    int64_t start = ig_index_eval(index, first),
            across = llabs(ig_index_eval(index, next_row) - start);
    return across > 0 && across < llabs(ig_index_eval(index, next) - start);
}

static bool loads_across(const ig_gen *gen)
{
    const ig_expr *e = gen->group->exprs;
    while (e < gen->group->exprs + gen->group->a && e->kind != IG_EXPR_LOAD)
        e++;
    return e->kind == IG_EXPR_LOAD && lies_across(e->index, IG_VAR_K, 1);
}

static kernel lay_out(ig_gen *gen, ig_fft_passes passes, bool wants_rows)
{
    const ig_limits *limits = gen->limits;
    kernel k = {.gen = gen, .length = (uint32_t)gen->group->extents[IG_VAR_K]};
    int64_t widest = 2, most_threads = ig_min(limits->max_invocations, MAX_THREADS),
            words = limits->max_shared_bytes / 4;
    for (int i = 0; i < passes.count; i++)
        widest = ig_max(widest, passes.radices[i]);
    int64_t butterflies = k.length / widest;
    k.thread_group = (uint32_t)ig_ceil_div(butterflies, ig_ceil_div(butterflies, most_threads));
    k.pitch = (k.length + k.length / BANKS) | 1;
    k.is_skewed = k.pitch <= words;
    k.pitch = k.is_skewed ? k.pitch : k.length;
    k.planes = 2 * (int64_t)k.pitch <= words ? 2 : 1;
    int64_t rows = ig_max(THREADS / k.thread_group, wants_rows ? ADJACENT_ROWS : 1);
    rows = ig_min(rows, ig_ceil_div(gen->nominal[IG_VAR_M], limits->cores));
    k.rows =
        (uint32_t)ig_min(rows, ig_min(most_threads / k.thread_group, words / k.planes / k.pitch));
    k.threads = k.rows * k.thread_group;
    return k;
}

void ig_gen_fft(ig_gen *gen)
{
    /* Smaller butterflies give a row more threads, and take fewer registers. */
    bool is_narrow = gen->nominal[IG_VAR_M] < gen->limits->cores || gen->limits->compiles_slowly ||
                     ig_has_few_registers(gen);
    ig_fft_passes passes =
        ig_plan_fft(gen->group->extents[IG_VAR_K], MAX_RADIX / (is_narrow ? 2 : 1));
    bool reads_across = loads_across(gen),
         writes_across = lies_across(gen->group->stores[0].index, IG_VAR_N, 2);
    kernel k = lay_out(gen, passes, reads_across || writes_across);
    ig_gen_start(gen, (kir_config){.threads = k.threads});
    gen->launch->schedule = ig_format(gen->arena, "%u threads, %u per row, %d passes", k.threads,
                                      k.thread_group, passes.count);
    for (int plane = 0; plane < k.planes; plane++)
        k.arrays[plane] = kir_shared_array(gen->b, 1, k.rows * k.pitch);
    kir_val firsts[IG_VAR_GATHERED];
    ig_gen_grid(gen, 1, (int[]){IG_VAR_M}, (int64_t[]){k.rows}, firsts);
    ig_gen_skip_padding(gen, 1, (int[]){IG_VAR_M}, (int64_t[]){k.rows}, firsts);
    k.first_row = firsts[IG_VAR_M];
    pass p = start_pass(&k, passes.radices[0], 1, reads_across);
    load_operands(&k, &p);
    run_butterflies(&k, &p);
    for (int i = 1; i < passes.count; i++) {
        pass next = start_pass(&k, passes.radices[i], p.done * p.radix,
                               i == passes.count - 1 && writes_across);
        exchange(&k, &p, &next);
        p = next;
        run_butterflies(&k, &p);
    }
    store_results(&k, &p);
    ig_gen_finish(gen);
}
