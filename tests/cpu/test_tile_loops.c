/* The forms of a rows group that the CPU merges, or gives a routine of their own. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "cpu_trials.h"

/* ---- Chains of operations ---- */

/* An operand of a matrix: whole, a part of a wider one, a row, a column or a number. */
static int add_operand(sketch *s, ingot_type type, int64_t width)
{
    const ig_index *column = digit(s, IG_VAR_M, 1, width);
    const ig_index *row = ig_index_div(&s->pool, variable(s, IG_VAR_M), width);
    const ig_index *indices[] = {variable(s, IG_VAR_M), mad(s, row, width + 3, column), column, row,
                                 ig_index_const(&s->pool, 0)};
    return add_load(s, type, indices[pick(s, 0, s->group.expr_count ? 4 : 1)]);
}

/* Each letter takes the value so far, and a new operand if it needs one. */
static double draw_chain(sketch *s, const ig_isa *isa, int seed)
{
    (void)isa;
    static const char *const chains[] = {"*+c", "+**", "*e+**", "-**+", "if", "if*+", "*p", "**p"};
    const char *chain = chains[seed % IG_COUNT(chains)];
    const int64_t width = pick(s, 1, 70);
    start_group(s, IG_GROUP_ROWS, (ig_extents){.m = width * pick(s, 1, 80)});
    int x = add_operand(s, *chain == 'i' ? INGOT_INT32 : INGOT_FLOAT32, width);
    for (const char *step = chain; *step; step++) {
        if (*step == 'c') {
            x = add_map(s, IG_OP_MAX, x, add_literal(s, 0), 0);
        } else if (*step == 'e') {
            x = add_map(s, IG_OP_ERF, x, 0, 0);
        } else if (*step == 'f') {
            x = add_expr(s, (ig_expr){IG_EXPR_MAP, INGOT_FLOAT32, .op = IG_OP_CAST,
                                      .target = INGOT_FLOAT32, .arg_count = 1, .args = {x}});
        } else if (*step == 'p') {
            int y = add_load(s, INGOT_FLOAT32, variable(s, IG_VAR_M));
            y = add_map(s, IG_OP_MUL, y, add_operand(s, INGOT_FLOAT32, width), 0);
            x = add_map(s, IG_OP_ADD, y, x, 0);
        } else {
            const ig_op op = *step == '*' ? IG_OP_MUL : *step == '+' ? IG_OP_ADD : IG_OP_SUB;
            const int y = add_operand(s, s->exprs[x].type, width);
            x = op != IG_OP_SUB && pick(s, 0, 1) ? add_map(s, op, y, x, 0)
                                                 : add_map(s, op, x, y, 0);
        }
    }
    add_store(s, x, INGOT_FLOAT32, variable(s, IG_VAR_M));
    return strchr(chain, 'e') ? 2e-6 : 0;
}

static double draw_squares(sketch *s, const ig_isa *isa, int seed)
{
    (void)isa;
    start_group(s, IG_GROUP_ROWS,
                (ig_extents){.m = pick(s, 1, 40), .k = pick(s, 2, seed % 5 ? 90 : 9000)});
    int x = add_load(s, INGOT_FLOAT32, dense(s, IG_VAR_M, IG_VAR_K));
    if (seed % 2)
        x = add_map(s, IG_OP_SUB, x, add_reduce(s, IG_OP_MAX, x), 0);
    x = add_reduce(s, IG_OP_ADD, add_map(s, IG_OP_MUL, x, x, 0));
    add_store(s, x, INGOT_FLOAT32, variable(s, IG_VAR_M));
    return 2e-6;
}

static void test_chains(void **pool)
{
    run_trials(*pool, draw_chain, 240);
    run_trials(*pool, draw_squares, 20);
}

/* ---- Masks ---- */

static int add_position(sketch *s, const ig_index *index)
{
    return add_expr(s, (ig_expr){IG_EXPR_INDEX, INGOT_INT32, .index = index});
}

static double draw_triangle(sketch *s, const ig_isa *isa, int seed)
{
    (void)isa;
    const int64_t width = pick(s, 500, 600), height = pick(s, 2, 30);
    start_group(s, IG_GROUP_ROWS, (ig_extents){.m = width * height});
    const ig_index *row = digit(s, IG_VAR_M, width, height);
    int gap = add_position(s, digit(s, IG_VAR_M, 1, width));
    gap =
        add_map(s, IG_OP_SUB, gap, add_position(s, ig_index_affine(&s->pool, row, seed + 1, 0)), 0);
    const int edge =
        add_expr(s, (ig_expr){IG_EXPR_LITERAL, INGOT_INT32, .literal.integer = pick(s, -20, 520)});
    const ig_op op = seed % 2 ? IG_OP_LT : IG_OP_LE;
    const int holds = seed / 2 % 2 ? add_map(s, op, edge, gap, 0) : add_map(s, op, gap, edge, 0);
    const int x = add_load(s, INGOT_FLOAT32, variable(s, IG_VAR_M));
    add_store(s, add_map(s, IG_OP_WHERE, holds, x, add_literal(s, -7)), INGOT_FLOAT32,
              variable(s, IG_VAR_M));
    return 0;
}

/* Channels that are shuffled in two groups, and then others. */
static double draw_shuffled_concatenation(sketch *s, const ig_isa *isa, int seed)
{
    (void)isa, (void)seed;
    const int64_t half = pick(s, 2, 60), pixels = pick(s, 1, 50),
                  width = 2 * half + 2 * pick(s, 1, 30);
    start_group(s, IG_GROUP_ROWS, (ig_extents){.m = pixels * width});
    const ig_index *pixel = digit(s, IG_VAR_M, width, pixels),
                   *channel = digit(s, IG_VAR_M, 1, width);
    const ig_index *shuffled =
        mad(s, ig_index_mod(&s->pool, channel, 2), half, ig_index_div(&s->pool, channel, 2));
    const ig_guard guard = {channel, 2 * half};
    const int first = add_guarded_load(s, add_tensor(s, INGOT_FLOAT32, pixels * 2 * half),
                                       mad(s, pixel, 2 * half, shuffled), &guard, 1);
    const int inside = add_expr(s, (ig_expr){IG_EXPR_INSIDE, INGOT_BOOL,
                                             .guards = s->exprs[first].guards, .guard_count = 1});
    const int second = add_load(s, INGOT_FLOAT32, variable(s, IG_VAR_M));
    add_store(s, add_map(s, IG_OP_WHERE, inside, first, second), INGOT_FLOAT32,
              variable(s, IG_VAR_M));
    return 0;
}

static void test_masks(void **pool)
{
    run_trials(*pool, draw_triangle, 24);
    run_trials(*pool, draw_shuffled_concatenation, 20);
}

/* ---- Weighted sums of gathers ---- */

enum { PIXELS = 100 };

/* The taps are a reduction's, or written out. A pixel that is masked holds a NaN, and some indices
 * are out of range. */
static double draw_gathered_sum(sketch *s, const ig_isa *isa, int seed)
{
    (void)isa;
    const int64_t channels = pick(s, 1, seed % 7 ? 70 : 300),
                  rows = pick(s, 1, seed % 5 ? 40 : 700);
    const int64_t k = seed % 2 ? pick(s, 2, 9) : 1, terms = k > 1 ? pick(s, 1, 2) : 4;
    const bool is_last = seed / 2 % 2;
    start_group(s, IG_GROUP_ROWS, (ig_extents){.m = rows * channels, .k = k});
    const ig_index *channel = digit(s, IG_VAR_M, is_last ? 1 : rows, channels);
    const ig_index *row = digit(s, IG_VAR_M, is_last ? channels : 1, rows);
    const int64_t taps = rows * k * terms;
    const int image = add_tensor(s, INGOT_FLOAT32, PIXELS * channels);
    const int indices = add_tensor(s, INGOT_INT32, taps),
              weights = add_tensor(s, INGOT_FLOAT32, taps);
    const int masks = add_tensor(s, INGOT_BOOL, taps), keeps = seed % 3 == 0;
    for (int64_t c = 0; c < channels; c++)
        ig_scalar_store(INGOT_FLOAT32, s->data[image], is_last ? channels + c : c * PIXELS + 1,
                        (ig_scalar){.real = NAN});
    for (int64_t i = 0; i < taps; i++) {
        const bool is_kept = ig_scalar_load(INGOT_BOOL, s->data[masks], i).integer == keeps;
        const int64_t pixel = is_kept ? pick(s, 2, PIXELS - 1 + (seed % 11 == 0)) : 1;
        ig_scalar_store(INGOT_INT32, s->data[indices], i, (ig_scalar){.integer = pixel});
    }
    const int zero = add_literal(s, 0);
    int sum = -1;
    for (int term = 0; term < terms; term++) {
        const ig_index *tap =
            ig_index_affine(&s->pool, mad(s, row, k, variable(s, IG_VAR_K)), terms, term);
        const int var = IG_VAR_GATHERED + term, index = add_guarded_load(s, indices, tap, NULL, 0);
        s->group.checks[var] =
            add_expr(s, (ig_expr){IG_EXPR_CHECK, INGOT_UINT32, .arg_count = 1, .args = {index},
                                  .var = var, .extent = PIXELS, .origin = 3});
        const ig_index *pixel = ig_index_var(&s->pool, var, PIXELS);
        int x = add_guarded_load(
            s, image, is_last ? mad(s, pixel, channels, channel) : mad(s, channel, PIXELS, pixel),
            NULL, 0);
        s->exprs[x].vars |= tap->vars;
        x = add_map(s, IG_OP_MUL, x, add_guarded_load(s, weights, tap, NULL, 0), 0);
        x = add_map(s, IG_OP_WHERE, add_guarded_load(s, masks, tap, NULL, 0), keeps ? x : zero,
                    keeps ? zero : x);
        sum = sum < 0 ? x : add_map(s, IG_OP_ADD, sum, x, 0);
    }
    sum = k > 1 ? add_reduce(s, IG_OP_ADD, sum) : sum;
    sum = add_map(s, IG_OP_SUB, sum, add_load(s, INGOT_FLOAT32, channel), 0);
    add_store(s, sum, INGOT_FLOAT32, variable(s, IG_VAR_M));
    return 1e-6;
}

static void test_gathered_sums(void **pool)
{
    run_trials(*pool, draw_gathered_sum, 70);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(test_chains), cmocka_unit_test(test_masks),
                                       cmocka_unit_test(test_gathered_sums)};
    return cmocka_run_group_tests(tests, create_pool, destroy_pool);
}
