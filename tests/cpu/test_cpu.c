/* The CPU routines, on every instruction set that this processor has: random groups against an
 * evaluation by elements, and the vector functions against libm in float64. The tests of the
 * public API reach only the fastest set. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <float.h>
#include <stdlib.h>

#include "cpu/byte_matmul.h"
#include "cpu_trials.h"

static ingot_type pick_float_type(sketch *s)
{
    return pick(s, 0, 2) ? INGOT_FLOAT32 : pick(s, 0, 2) ? INGOT_FLOAT16 : INGOT_BFLOAT16;
}

/* ---- Element-wise operations ---- */

/* Every pair of some awkward values, the first operand along the lanes. */
static int add_awkward_operand(sketch *s, ingot_type type, int64_t place)
{
    static const double reals[] = {0,    -0.0, 1,       -1,      0.5,     -0.5,     1.5,       2.5,
                                   -2.5, 3,    1e-20,   44,      88.5,    89,       -110,      1000,
                                   1e10, 1e38, -3.4e38, 65520.0, -0x1p31, INFINITY, -INFINITY, NAN};
    static const int64_t integers[IG_COUNT(reals)] = {
        0,      1,     -1,        2,         -2,         3,         7,        31,
        32,     63,    64,        127,       128,        -128,      255,      32767,
        -32768, 65535, INT32_MAX, INT32_MIN, UINT32_MAX, INT64_MAX, INT64_MIN};
    const int64_t count = IG_COUNT(reals);
    int load = add_load(s, type, digit(s, IG_VAR_M, place, count));
    for (int64_t i = 0; i < s->tensors[s->exprs[load].tensor].count; i++)
        ig_scalar_store(type, s->data[s->exprs[load].tensor], i,
                        ig_type_is_float(type) ? (ig_scalar){.real = reals[i]}
                                               : (ig_scalar){.integer = integers[i]});
    return load;
}

enum { AWKWARD = 24, TYPES = IG_TYPE_COUNT - 1 };

static double draw_operation(sketch *s, const ig_isa *isa, int seed)
{
    (void)isa;
    ig_op op = (ig_op)(seed / TYPES);
    ingot_type type = (ingot_type)(1 + seed % TYPES);
    if (op == IG_OP_CAST || !ig_op_accepts(op, type))
        op = IG_OP_WHERE;
    start_group(s, IG_GROUP_ROWS, (ig_extents){.m = (int64_t)AWKWARD * AWKWARD});
    int x = add_awkward_operand(s, type, 1), y = add_awkward_operand(s, type, AWKWARD);
    int result = op == IG_OP_WHERE
                     ? add_map(s, op, add_load(s, INGOT_BOOL, variable(s, IG_VAR_M)), x, y)
                     : add_map(s, op, x, y, 0);
    add_store(s, result, ig_op_gives_bool(op) ? INGOT_BOOL : type, variable(s, IG_VAR_M));
    return op >= IG_OP_EXP && op <= IG_OP_ERF ? 4 * FLT_EPSILON : 0;
}

static int add_cast(sketch *s, int x, ingot_type to)
{
    return add_expr(s, (ig_expr){IG_EXPR_MAP, ig_compute_type(to), .op = IG_OP_CAST, .target = to,
                                 .arg_count = 1, .args = {x}});
}

static double draw_cast(sketch *s, const ig_isa *isa, int seed)
{
    (void)isa;
    ingot_type to = (ingot_type)(1 + seed / TYPES);
    start_group(s, IG_GROUP_ROWS, (ig_extents){.m = AWKWARD});
    int x = add_awkward_operand(s, (ingot_type)(1 + seed % TYPES), 1);
    int cast = add_cast(s, x, to);
    add_store(s, cast, ig_compute_type(to), variable(s, IG_VAR_M));
    add_store(s, cast, to, variable(s, IG_VAR_M));
    return 0;
}

static double draw_clamped_sum(sketch *s, const ig_isa *isa, int seed)
{
    (void)isa, (void)seed;
    static const double bounds[] = {0, -0.0, 1, -2.5, 6, INFINITY, -INFINITY, NAN};
    start_group(s, IG_GROUP_ROWS, (ig_extents){.m = (int64_t)AWKWARD * AWKWARD});
    int x = add_awkward_operand(s, INGOT_FLOAT32, 1);
    x = add_map(s, IG_OP_ADD, x, add_awkward_operand(s, INGOT_FLOAT32, AWKWARD), 0);
    for (int64_t left = pick(s, 1, 3); left > 0; left--) {
        int bound = add_literal(s, bounds[pick(s, 0, IG_COUNT(bounds) - 1)]);
        x = add_map(s, pick(s, 0, 1) ? IG_OP_MIN : IG_OP_MAX, x, bound, 0);
    }
    add_store(s, x, INGOT_FLOAT32, variable(s, IG_VAR_M));
    return 0;
}

/* Operations that share a pass must round as they would alone. */
static double draw_pair(sketch *s, const ig_isa *isa, int seed)
{
    (void)isa;
    static const ig_op ops[] = {IG_OP_ADD, IG_OP_SUB, IG_OP_MUL};
    start_group(s, IG_GROUP_ROWS, (ig_extents){.m = (int64_t)AWKWARD * AWKWARD});
    int x = add_awkward_operand(s, INGOT_FLOAT32, 1);
    int y = add_awkward_operand(s, INGOT_FLOAT32, AWKWARD);
    int z = add_load(s, INGOT_FLOAT32, variable(s, IG_VAR_M));
    int first = add_map(s, ops[seed % 3], x, seed / 9 == 1 ? z : y, 0);
    int result = add_map(s, ops[seed / 3 % 3], seed / 9 ? first : z, seed / 9 == 1 ? y : first, 0);
    if (seed / 9 == 3)
        result = add_map(s, IG_OP_WHERE, add_map(s, IG_OP_LT, x, add_literal(s, 0), 0), first, x);
    add_store(s, result, INGOT_FLOAT32, variable(s, IG_VAR_M));
    return 0;
}

static void test_operations(void **pool)
{
    run_trials(*pool, draw_pair, 36);
    run_trials(*pool, draw_operation, IG_OP_COUNT * TYPES);
    run_trials(*pool, draw_cast, TYPES * TYPES);
    run_trials(*pool, draw_clamped_sum, 300);
}

/* The largest error in units in the last place, over floats of every exponent. */
static double worst_error(const ig_isa *isa, ig_op op, uint32_t stride)
{
    enum { COUNT = 1021 };
    double worst = 0;
    for (uint64_t first = 0; first <= UINT32_MAX; first += (uint64_t)COUNT * stride) {
        float x[COUNT], y[COUNT];
        for (uint32_t i = 0; i < COUNT; i++)
            x[i] = ig_bits_float((uint32_t)first + i * stride);
        isa->floats[op](&(ig_tile){(char *)y, .step = 4}, &(ig_tile){(char *)x, .step = 4},
                        (ig_area){1, COUNT});
        for (int i = 0; i < COUNT; i++) {
            double exact = ig_scalar_apply(op, INGOT_FLOAT64, &(ig_scalar){.real = x[i]}).real;
            bool is_flushed = fabs(exact) < 1.001 * FLT_MIN && fabsf(y[i]) < 1.001 * FLT_MIN;
            if (y[i] == (float)exact || (isnan(y[i]) && isnan(exact)) || is_flushed)
                continue;
            if (!isfinite(y[i]) || !isfinite(exact) || exact == 0)
                return INFINITY;
            worst = fmax(worst, fabs(y[i] - exact) / ldexp(FLT_EPSILON, ilogb(exact)));
        }
    }
    return worst;
}

static void test_function_accuracy(void **pool)
{
    (void)pool;
    const ig_isa *isas[IG_MAX_ISAS];
    size_t count = ig_isa_list(isas);
    for (size_t i = 0; i < count; i++) {
        for (ig_op op = IG_OP_NEG; op <= IG_OP_ERF; op++) {
            double error = isas[i]->floats[op] ? worst_error(isas[i], op, 16411) : 0;
            if (error > (op < IG_OP_EXP ? 0 : 3))
                fail_msg("%s: %s is off by %g units", isas[i]->name, ig_op_name(op), error);
        }
    }
}

/* ---- Addresses and reductions ---- */

/* Permutes [0, count) by transposing it as a matrix of a random shape. */
static const ig_index *shuffle(sketch *s, const ig_index *position, int64_t count)
{
    int64_t width = ig_gcd(count, pick(s, 1, 60));
    return mad(s, ig_index_mod(&s->pool, position, width), count / width,
               ig_index_div(&s->pool, position, width));
}

static int add_gather(sketch *s, ingot_type type, const ig_index *position, int64_t count)
{
    int64_t width = pick(s, 0, 1) ? 1 : ig_gcd(count, 24), extent = pick(s, 98, 102);
    int index = add_load(s, pick(s, 0, 1) ? INGOT_INT64 : INGOT_INT8,
                         ig_index_div(&s->pool, position, width));
    s->group.checks[IG_VAR_GATHERED] = add_expr(
        s, (ig_expr){IG_EXPR_CHECK, INGOT_UINT32, .arg_count = 1, .args = {index},
                     .var = IG_VAR_GATHERED, .extent = extent, .wraps = true, .origin = 6});
    return add_load(s, type,
                    mad(s, ig_index_var(&s->pool, IG_VAR_GATHERED, extent), width,
                        ig_index_mod(&s->pool, position, width)));
}

/* A load of `count` elements that are shuffled, gathered or partly guarded out. */
static int add_tangled_load(sketch *s, ingot_type type, const ig_index *position, int64_t count)
{
    for (int64_t left = pick(s, 0, 2); left > 0; left--)
        position = shuffle(s, position, count);
    if (pick(s, 0, 3) == 0)
        return add_gather(s, type, position, count);
    int64_t direction = pick(s, 0, 3) ? 1 : -1, limit = pick(s, 1, count);
    const ig_index *shifted = ig_index_affine(&s->pool, position, direction,
                                              (direction < 0) * count - pick(s, 0, count - limit));
    if (pick(s, 0, 1))
        return add_load(s, type, position);
    return add_guarded_load(s, add_tensor(s, type, limit), shifted, &(ig_guard){shifted, limit}, 1);
}

static double draw_rows(sketch *s, const ig_isa *isa, int seed)
{
    (void)isa;
    static const ig_op ops[] = {IG_OP_ADD, IG_OP_ADD, IG_OP_MAX, IG_OP_MIN};
    ingot_type type = pick(s, 0, 1) ? INGOT_FLOAT32 : (ingot_type)pick(s, 1, TYPES);
    int64_t depth = seed % 3 == 0 ? 1 : pick(s, 1, 12) * pick(s, 1, seed % 10 == 1 ? 600 : 12);
    int64_t rows = pick(s, 1, 12) * pick(s, 1, ig_max(3000 / depth, 1)), count = rows * depth;
    start_group(s, IG_GROUP_ROWS, (ig_extents){.m = rows, .k = depth});
    const ig_index *position = dense(s, IG_VAR_M, IG_VAR_K);
    int x = add_tangled_load(s, type, position, count);
    for (int64_t left = depth > 1 ? pick(s, 1, 2) : 0; left > 0; left--) {
        int total = add_reduce(s, ops[pick(s, type == INGOT_BOOL ? 2 : 0, 3)], x);
        add_store(s, total, s->exprs[total].type, shuffle(s, variable(s, IG_VAR_M), rows));
        x = add_map(s, IG_OP_MIN, x, total, 0);
    }
    if (depth == 1 || pick(s, 0, 1))
        add_store(s, x, type, shuffle(s, position, count));
    return depth == 1 ? 0 : 1e-6;
}

/* Every line takes the same columns, which mostly lie close together. */
static double draw_shared_gather(sketch *s, const ig_isa *isa, int seed)
{
    (void)isa;
    const int64_t width = pick(s, 3, 70), lines = pick(s, 1, 150), extent = 200;
    start_group(s, IG_GROUP_ROWS, (ig_extents){.m = lines * width});
    int index = add_load(s, INGOT_INT32, digit(s, IG_VAR_M, 1, width));
    for (int64_t i = 0; i < width; i++) {
        int64_t column =
            pick(s, 0, 30) ? extent - 1 - i * (1 + seed % 3) / 2 : pick(s, 0, extent - 1);
        ig_scalar_store(INGOT_INT32, s->data[0], i, (ig_scalar){.integer = column});
    }
    s->group.checks[IG_VAR_GATHERED] =
        add_expr(s, (ig_expr){IG_EXPR_CHECK, INGOT_UINT32, .arg_count = 1, .args = {index},
                              .var = IG_VAR_GATHERED, .extent = extent});
    const ig_index *column = ig_index_var(&s->pool, IG_VAR_GATHERED, extent);
    int x = add_load(s, INGOT_FLOAT32, mad(s, digit(s, IG_VAR_M, width, lines), extent, column));
    add_store(s, x, INGOT_FLOAT32, variable(s, IG_VAR_M));
    return 0;
}

/* Added one by one in float32, these would be off by a part in a thousand. */
static double draw_long_sum(sketch *s, const ig_isa *isa, int seed)
{
    (void)isa;
    start_group(s, IG_GROUP_ROWS, (ig_extents){.m = 4, .k = 100000});
    int x = add_load(s, INGOT_FLOAT32, seed ? variable(s, IG_VAR_M) : dense(s, IG_VAR_M, IG_VAR_K));
    int term = add_map(s, IG_OP_ADD, x, add_literal(s, 3.1F), 0);
    add_store(s, add_reduce(s, IG_OP_ADD, term), INGOT_FLOAT32, variable(s, IG_VAR_M));
    return 128 * FLT_EPSILON; /* the bound for the 256 terms that are ever added in float32 */
}

static double draw_softmax(sketch *s, const ig_isa *isa, int seed)
{
    (void)isa;
    start_group(s, IG_GROUP_ROWS, (ig_extents){.m = pick(s, 1, 200), .k = pick(s, 2, 300)});
    const ig_index *position =
        seed % 2 ? dense(s, IG_VAR_M, IG_VAR_K) : dense(s, IG_VAR_K, IG_VAR_M);
    int x = add_load(s, pick_float_type(s), position);
    x = add_map(s, IG_OP_EXP, add_map(s, IG_OP_SUB, x, add_reduce(s, IG_OP_MAX, x), 0), 0, 0);
    add_store(s, add_map(s, IG_OP_DIV, x, add_reduce(s, IG_OP_ADD, x), 0), INGOT_FLOAT32, position);
    return 1e-6;
}

static void test_rows(void **pool)
{
    run_trials(*pool, draw_softmax, 10);
    run_trials(*pool, draw_long_sum, 2);
    run_trials(*pool, draw_shared_gather, 12);
    run_trials(*pool, draw_rows, 200);
}

/* ---- Windows and products ---- */

typedef struct window_shape {
    int64_t size, stride, pad, input, output, channels;
} window_shape;

static window_shape pick_window(sketch *s, int64_t most_channels)
{
    window_shape w = {pick(s, 1, 4), pick(s, 1, 2), pick(s, 0, 2), .input = pick(s, 4, 11)};
    w.output = (w.input + 2 * w.pad - w.size) / w.stride + 1;
    w.channels = pick(s, 1, most_channels);
    return w;
}

/* A pixel of a square image, for ROW = (y, x, ...) and DEPTH = (..., ky, kx, ...). */
static int add_window_load(sketch *s, ingot_type type, window_shape w, int64_t tap_place,
                           const ig_index *channel)
{
    int64_t pixel_place = s->group.extents[IG_VAR_M] / (w.output * w.output);
    ig_guard guards[2];
    for (int i = 0; i < 2; i++) {
        const ig_index *out = digit(s, IG_VAR_M, pixel_place * (i ? 1 : w.output), w.output);
        const ig_index *tap = digit(s, IG_VAR_K, tap_place * (i ? 1 : w.size), w.size);
        guards[i] =
            (ig_guard){ig_index_affine(&s->pool, mad(s, out, w.stride, tap), 1, -w.pad), w.input};
    }
    const ig_index *pixel = mad(s, guards[0].index, w.input, guards[1].index);
    const ig_index *index = pick(s, 0, 3) ? mad(s, pixel, w.channels, channel)
                                          : mad(s, channel, w.input * w.input, pixel);
    return add_guarded_load(s, add_tensor(s, type, w.input * w.input * w.channels), index, guards,
                            2);
}

static double draw_window(sketch *s, const ig_isa *isa, int seed)
{
    (void)isa;
    window_shape w = pick_window(s, seed % 10 == 0 ? 700 : 90);
    ingot_type type = pick_float_type(s);
    start_group(s, IG_GROUP_ROWS,
                (ig_extents){.m = w.output * w.output * w.channels, .k = w.size * w.size});
    const ig_index *channel = digit(s, IG_VAR_M, 1, w.channels);
    int term = add_window_load(s, type, w, 1, channel);
    if (seed % 3 == 0) {
        int weight = add_load(s, type, mad(s, variable(s, IG_VAR_K), w.channels, channel));
        term = add_map(s, IG_OP_MUL, term, weight, 0);
    } else if (seed % 3 == 1) {
        int inside = add_expr(s, (ig_expr){IG_EXPR_INSIDE, INGOT_BOOL,
                                           .guards = s->exprs[term].guards, .guard_count = 2});
        term = add_map(s, IG_OP_WHERE, inside, term, add_literal(s, -INFINITY));
    }
    int total = add_reduce(s, seed % 3 == 1 ? IG_OP_MAX : IG_OP_ADD, term);
    if (seed % 6 == 0)
        total = add_map(s, IG_OP_ADD, total, add_load(s, INGOT_FLOAT32, channel), 0);
    if (seed % 12 == 0)
        total = add_map(s, IG_OP_MIN, total, add_literal(s, 0.5), 0);
    add_store(s, total, type, variable(s, IG_VAR_M));
    return 1e-5;
}

/* Windows of any size, over an expression, with the channels first or last. */
static double draw_patched_window(sketch *s, const ig_isa *isa, int seed)
{
    (void)isa;
    const int64_t size = pick(s, 2, seed % 4 ? 5 : 13), stride = pick(s, 1, 3);
    const int64_t dilation = stride > 1 ? 1 : pick(s, 1, 3), pad = pick(s, 0, size / 2);
    const int64_t lines = pick(s, 1, seed % 4 == 1 ? 19 : 7), width = pick(s, 3, 37),
                  channels = pick(s, 1, seed % 4 ? 20 : 2);
    const bool is_last = pick(s, 0, 1);
    start_group(s, IG_GROUP_ROWS, (ig_extents){.m = lines * width * channels, .k = 2 * size});
    const int64_t pixel = is_last ? channels : 1,
                  reach = (width - 1) * stride + (size - 1) * dilation;
    const ig_index *channel = digit(s, IG_VAR_M, is_last ? 1 : lines * width, channels);
    const ig_index *x = ig_index_affine(&s->pool, digit(s, IG_VAR_K, 1, size), dilation, -pad);
    const ig_guard guard = {mad(s, digit(s, IG_VAR_M, pixel, width), stride, x),
                            reach + 1 - 2 * pad};
    const ig_index *y =
        mad(s, digit(s, IG_VAR_M, pixel * width, lines), 1, digit(s, IG_VAR_K, size, 2));
    const int64_t area = (lines + 1) * guard.limit;
    const ig_index *at = mad(s, y, guard.limit, guard.index);
    at = is_last ? mad(s, at, channels, channel) : mad(s, channel, area, at);
    int term =
        add_guarded_load(s, add_tensor(s, pick_float_type(s), area * channels), at, &guard, 1);
    term = add_map(s, IG_OP_SUB, term, add_load(s, INGOT_FLOAT32, channel), 0);
    if (seed % 3 == 0)
        term = add_map(s, IG_OP_MUL, term,
                       add_load(s, INGOT_FLOAT32, mad(s, variable(s, IG_VAR_K), channels, channel)),
                       0);
    add_store(s, add_reduce(s, seed % 3 == 1 ? IG_OP_MAX : IG_OP_ADD, term), INGOT_FLOAT32,
              variable(s, IG_VAR_M));
    return 1e-6;
}

static void add_weights(sketch *s, const ig_isa *isa, bool is_packed, ingot_type type)
{
    ig_group *g = &s->group;
    const int64_t columns = g->extents[IG_VAR_N], width = isa->panel_n;
    const ig_index *index =
        pick(s, 0, 1) ? dense(s, IG_VAR_N, IG_VAR_K) : dense(s, IG_VAR_K, IG_VAR_N);
    int64_t count = index->max + 1;
    g->b_is_packed = is_packed;
    if (g->b_is_packed) {
        int64_t panels = ig_ceil_div(columns, width), depth = g->extents[IG_VAR_K];
        index = mad(s, variable(s, IG_VAR_BATCH), panels, digit(s, IG_VAR_N, width, panels));
        index = mad(s, mad(s, index, depth, variable(s, IG_VAR_K)), width,
                    digit(s, IG_VAR_N, 1, width));
        count = g->extents[IG_VAR_BATCH] * panels * depth * width;
    }
    g->b = add_guarded_load(s, add_tensor(s, type, count), index, NULL, 0);
}

static void add_epilogue(sketch *s)
{
    int result = add_expr(s, (ig_expr){IG_EXPR_RESULT, .type = INGOT_FLOAT32});
    int bias = add_load(s, INGOT_FLOAT32, variable(s, IG_VAR_N));
    int biased = add_map(s, IG_OP_ADD, result, bias, 0);
    if (pick(s, 0, 1))
        biased = add_map(s, IG_OP_ADD, add_load(s, INGOT_FLOAT32, dense(s, IG_VAR_M, IG_VAR_N)),
                         biased, 0);
    int zero = add_literal(s, 0), active = add_map(s, IG_OP_MAX, biased, zero, 0);
    if (pick(s, 0, 1)) {
        int leak =
            add_map(s, IG_OP_MUL, biased, add_load(s, INGOT_FLOAT32, variable(s, IG_VAR_N)), 0);
        active = add_map(s, IG_OP_WHERE, add_map(s, IG_OP_LT, biased, zero, 0), leak, biased);
    }
    add_store(s, active, pick_float_type(s), dense(s, IG_VAR_M, IG_VAR_N));
    if (pick(s, 0, 2) == 0)
        add_store(s, biased, INGOT_FLOAT32, dense(s, IG_VAR_N, IG_VAR_M));
}

static void finish_matmul(sketch *s, const ig_isa *isa)
{
    bool is_packed = pick(s, 0, 1);
    add_weights(s, isa, is_packed, pick_float_type(s));
    add_epilogue(s);
}

/* Large enough for Winograd's algorithm. An infinity or a NaN must reach only its own windows. */
static double draw_winograd(sketch *s, const ig_isa *isa, int seed)
{
    window_shape w = {3, 1, pick(s, 0, 1), .input = pick(s, 9, 10),
                      .channels = seed ? 16 + seed : 67};
    w.output = w.input + 2 * w.pad - 2;
    start_group(
        s, IG_GROUP_MATMUL,
        (ig_extents){.m = w.output * w.output, .n = seed == 1 ? 37 : 16, .k = 9 * w.channels});
    bool is_last = seed % 3 < 2;
    s->group.a = add_window_load(s, INGOT_FLOAT32, w, is_last ? w.channels : 1,
                                 digit(s, IG_VAR_K, is_last ? 1 : 9, w.channels));
    if (seed > 3)
        ig_scalar_store(INGOT_FLOAT32, s->data[0], 500,
                        (ig_scalar){.real = seed % 2 ? NAN : INFINITY});
    add_weights(s, isa, true, INGOT_FLOAT32);
    add_store(s, add_expr(s, (ig_expr){IG_EXPR_RESULT, .type = INGOT_FLOAT32}), INGOT_FLOAT32,
              dense(s, IG_VAR_M, IG_VAR_N));
    return 1e-5 * sqrt(9.0 * (double)w.channels); /* of a typical result */
}

static double draw_convolution(sketch *s, const ig_isa *isa, int seed)
{
    window_shape w = pick_window(s, seed % 8 == 0 ? 70 : 9);
    int64_t taps = w.size * w.size;
    start_group(s, IG_GROUP_MATMUL,
                (ig_extents){.m = w.output * w.output,
                             .n = pick(s, 1, seed % 8 == 0 ? 9 : 40),
                             .k = taps * w.channels});
    bool is_last = pick(s, 0, 1);
    s->group.a = add_window_load(s, pick_float_type(s), w, is_last ? w.channels : 1,
                                 digit(s, IG_VAR_K, is_last ? 1 : taps, w.channels));
    finish_matmul(s, isa);
    return 1e-6;
}

static double draw_matmul(sketch *s, const ig_isa *isa, int seed)
{
    static const int64_t most[][4] = {{2, 20, 70, 20},  {1, 2, 40, 2500}, {300, 4, 4, 5},
                                      {30, 14, 40, 12}, {1, 600, 300, 2}, {1, 12, 20, 900}};
    const int64_t *limit = most[seed % (int)IG_COUNT(most)];
    int64_t e[4];
    for (int i = 0; i < 4; i++)
        e[i] = pick(s, 1, limit[i]);
    start_group(s, IG_GROUP_MATMUL, (ig_extents){e[0], e[1], e[2], .k = e[3]});
    s->group.a =
        add_tangled_load(s, pick_float_type(s), dense(s, IG_VAR_M, IG_VAR_K), e[0] * e[1] * e[3]);
    finish_matmul(s, isa);
    return 1e-6;
}

static void add_byte_weights(sketch *s, const ig_isa *isa)
{
    ig_group *g = &s->group;
    const ig_byte_isa *bytes = ig_byte_matmul_isa(&(ig_cpu_routine){.group = g, .isa = isa});
    const ig_index *index =
        pick(s, 0, 1) ? dense(s, IG_VAR_N, IG_VAR_K) : dense(s, IG_VAR_K, IG_VAR_N);
    const int64_t width = bytes->panel_n, step = bytes->word_k, k = g->extents[IG_VAR_K];
    const int64_t panels = ig_ceil_div(g->extents[IG_VAR_N], width), words = ig_ceil_div(k, step);
    g->b_is_packed = k % step == 0 && pick(s, 0, 2);
    if (g->b_is_packed) {
        index = mad(s, variable(s, IG_VAR_BATCH), panels, digit(s, IG_VAR_N, width, panels));
        index = mad(s, index, words, digit(s, IG_VAR_K, step, words));
        index = mad(s, mad(s, index, width, digit(s, IG_VAR_N, 1, width)), step,
                    digit(s, IG_VAR_K, 1, step));
    }
    int tensor =
        add_tensor(s, INGOT_INT8, g->extents[IG_VAR_BATCH] * panels * width * words * step);
    g->b = add_guarded_load(s, tensor, index, NULL, 0);
}

static double draw_byte_matmul(sketch *s, const ig_isa *isa, int seed)
{
    static const int64_t most[][4] = {{2, 70, 70, 9}, {1, 70, 40, 400}, {3, 9, 9, 9}};
    const int64_t *limit = most[seed % 3], m = pick(s, 1, limit[1]), n = pick(s, 1, limit[2]);
    const int64_t batch = pick(s, 1, limit[0]), k = 4 * pick(s, 1, limit[3]) - seed % 2;
    start_group(s, IG_GROUP_MATMUL, (ig_extents){batch, m, n, .k = k});
    ingot_type type = s->group.left_type = pick(s, 0, 2) ? INGOT_UINT8 : INGOT_INT8;
    s->group.a = add_tangled_load(s, type, dense(s, IG_VAR_M, IG_VAR_K), batch * m * k);
    add_byte_weights(s, isa);
    int x = add_expr(s, (ig_expr){IG_EXPR_RESULT, .type = INGOT_INT32});
    if (pick(s, 0, 2) == 0)
        add_store(s, x, INGOT_INT32, dense(s, IG_VAR_M, IG_VAR_N));
    x = add_map(s, IG_OP_SUB, x, add_load(s, INGOT_INT32, variable(s, IG_VAR_N)), 0);
    x = add_map(s, IG_OP_MUL, add_cast(s, x, INGOT_FLOAT32), add_literal(s, 0x1p-9), 0);
    x = add_map(s, IG_OP_ADD, add_map(s, IG_OP_ROUND, x, 0, 0), add_literal(s, 101), 0);
    x = add_map(s, IG_OP_MAX, x, add_literal(s, 0), 0);
    x = add_cast(s, add_map(s, IG_OP_MIN, x, add_literal(s, 127), 0), type);
    add_store(s, x, type,
              pick(s, 0, 3) ? dense(s, IG_VAR_M, IG_VAR_N) : dense(s, IG_VAR_N, IG_VAR_M));
    return 0;
}

/* Early rows see no key, and the others only late ones, so whole blocks are masked out. */
static int add_masked_score(sketch *s, int dot)
{
    int64_t keys = s->group.extents[IG_VAR_KEY];
    const ig_index *reach = mad(s, variable(s, IG_VAR_M), pick(s, 1, 40), variable(s, IG_VAR_KEY));
    int index = add_expr(s, (ig_expr){IG_EXPR_INDEX, INGOT_INT32, .index = reach});
    int least = add_expr(s, (ig_expr){IG_EXPR_LITERAL, INGOT_INT32, .literal.integer = keys});
    int is_seen = add_map(s, IG_OP_LE, least, index, 0);
    int scaled = add_map(s, IG_OP_MUL, dot, add_literal(s, 2), 0);
    return add_map(s, IG_OP_WHERE, is_seen, scaled, add_literal(s, -INFINITY));
}

static double draw_attention(sketch *s, const ig_isa *isa, int seed)
{
    ig_extents e = {pick(s, 1, 2), pick(s, 1, seed % 4 ? 12 : 140), pick(s, 1, 35), pick(s, 1, 9),
                    pick(s, 1, seed % 4 == 1 ? 700 : 30)};
    if (seed == 0) /* whole tiles of six rows then pass a task's usual 128 */
        e.m = 509;
    if (seed % 3 == 2) { /* as a decoder's step, which reads its cache in place */
        e.m = pick(s, 1, 8);
        e.n = pick(s, 1, 2) * isa->panel_n;
        e.k = pick(s, 1, 2) * isa->panel_n;
    }
    start_group(s, IG_GROUP_ATTENTION, e);
    ig_group *g = &s->group;
    g->a = add_load(s, pick_float_type(s), dense(s, IG_VAR_M, IG_VAR_K));
    g->b = add_load(s, pick_float_type(s), dense(s, IG_VAR_KEY, IG_VAR_K));
    g->values = add_load(s, pick_float_type(s), dense(s, IG_VAR_KEY, IG_VAR_N));
    g->score = add_expr(s, (ig_expr){IG_EXPR_DOT, .type = INGOT_FLOAT32});
    if (pick(s, 0, 2))
        g->score = add_masked_score(s, g->score);
    g->zero_nan_rows = pick(s, 0, 1);
    add_store(s, add_expr(s, (ig_expr){IG_EXPR_RESULT, .type = INGOT_FLOAT32}), INGOT_FLOAT32,
              dense(s, IG_VAR_M, IG_VAR_N));
    return 1e-5;
}

/* The address stays the same along an axis on which the guard changes. */
static double draw_diagonal_window(sketch *s, const ig_isa *isa, int seed)
{
    (void)isa;
    int64_t size = 4 + seed;
    start_group(s, IG_GROUP_ROWS, (ig_extents){.m = size * size, .k = size});
    const ig_index *depth = variable(s, IG_VAR_K);
    ig_guard guard = {mad(s, depth, -1, digit(s, IG_VAR_M, 1, size)), 1};
    int term = add_guarded_load(s, add_tensor(s, INGOT_FLOAT32, size * size),
                                mad(s, depth, size, digit(s, IG_VAR_M, size, size)), &guard, 1);
    add_store(s, add_reduce(s, IG_OP_ADD, term), INGOT_FLOAT32, variable(s, IG_VAR_M));
    return 1e-6;
}

static void test_windows(void **pool)
{
    run_trials(*pool, draw_diagonal_window, 8);
    run_trials(*pool, draw_window, 60);
    run_trials(*pool, draw_patched_window, 48);
}

static void test_matmuls(void **pool)
{
    run_trials(*pool, draw_convolution, 40);
    run_trials(*pool, draw_winograd, 6);
    run_trials(*pool, draw_matmul, 50);
    run_trials(*pool, draw_byte_matmul, 60);
    run_trials(*pool, draw_attention, 45);
}

enum { MOST_ROWS = 6, MOST_COLUMNS = 32, BLOCKS = 3, BLOCK = 16, STEPS = BLOCKS * BLOCK - 8 };

/* The numbers are small and whole, so the sums are exact. */
static void check_quantized_rows(const ig_isa *isa, int bits, int rows)
{
    const int width = isa->panel_n, each = 32 / bits;
    float a[MOST_ROWS][STEPS], c[MOST_ROWS + 1][MOST_COLUMNS] = {0};
    float zeros[BLOCKS][MOST_COLUMNS], scales[BLOCKS][MOST_COLUMNS];
    uint32_t words[STEPS * MOST_COLUMNS];
    for (int i = 0; i < STEPS * MOST_COLUMNS; i++) {
        words[i] = (uint32_t)(i + 1) * 2654435761U;
        a[i % MOST_ROWS][i / MOST_ROWS % STEPS] = (float)(words[i] >> 28) - 8;
        zeros[i % BLOCKS][i % MOST_COLUMNS] = (float)(i % 11);
        scales[i % BLOCKS][i % MOST_COLUMNS] = (float)(i % 7 - 3);
    }
    const ig_integer_panel b = {.words = (char *)words,
                                .bits = bits,
                                .zeros = {(char *)zeros, sizeof *zeros, 4},
                                .scales = {(char *)scales, sizeof *scales, 4},
                                .block = BLOCK};
    isa->multiply_integers(&(ig_panel_matmul){.a = {(char *)a, sizeof *a, 4},
                                              .c = {(char *)c, sizeof *c, 4},
                                              .m = rows,
                                              .n = width,
                                              .k = STEPS,
                                              .upcoming = b.words},
                           &b);
    for (int row = 0; row <= rows; row++) {
        for (int n = 0; n < width; n++) {
            float sum = 0;
            for (int k = 0; k < STEPS && row < rows; k++) {
                uint32_t field =
                    words[k / each * width + n] >> k % each * bits & (IG_BIT(bits) - 1);
                sum += a[row][k] * ((float)field - zeros[k / BLOCK][n]) * scales[k / BLOCK][n];
            }
            assert_true(c[row][n] == sum);
        }
    }
}

static void test_quantized_rows(void **pool)
{
    (void)pool;
    const ig_isa *isas[IG_MAX_ISAS];
    for (size_t i = ig_isa_list(isas); i-- > 0;) {
        for (int rows = 1; rows <= MOST_ROWS; rows++) {
            check_quantized_rows(isas[i], 4, rows);
            check_quantized_rows(isas[i], 8, rows);
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_operations), cmocka_unit_test(test_function_accuracy),
        cmocka_unit_test(test_rows),       cmocka_unit_test(test_windows),
        cmocka_unit_test(test_matmuls),    cmocka_unit_test(test_quantized_rows),
    };
    return cmocka_run_group_tests(tests, create_pool, destroy_pool);
}
