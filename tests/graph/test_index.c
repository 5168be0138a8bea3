/* The simplifier against brute force: each random formula is kept as a table of its values. */
#include <setjmp.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdlib.h>

#include <cmocka.h>

#include "base/checked.h"
#include "graph/tensor.h"

enum { VARS = 3, POINTS = 16 * 6 * 5, ROUNDS = 4000 };
static const int64_t extents[VARS] = {16, 6, 5};

typedef struct formula {
    const ig_index *index;
    int64_t values[POINTS];
    bool is_defined[POINTS]; /* every WITHIN keeps its promise there */
} formula;

typedef struct bench {
    ig_arena arena;
    ig_graph *g;
    uint64_t seed;
} bench;

static int64_t draw(bench *b, int64_t low, int64_t high)
{
    b->seed = b->seed * 6364136223846793005U + 1442695040888963407U;
    return low + (int64_t)((b->seed >> 33) % (uint64_t)(high - low + 1));
}

static int64_t draw_size(bench *b)
{
    static const int64_t sizes[] = {1, 2, 2, 3, 4, 4, 5, 6, 8, 8, 12, 16, 24, 30, 32, 48};
    return sizes[draw(b, 0, IG_COUNT(sizes) - 1)];
}

static void find_point(int point, int64_t *vars)
{
    for (int var = 0; var < VARS; point /= (int)extents[var++])
        vars[var] = point % extents[var];
}

static void draw_formula(bench *b, formula *f, int depth)
{
    enum { VARIABLE, SUM, DIV, MOD, WITHIN, DIGITS };
    ig_index_pool *pool = b->g->indices;
    int kind = depth == 0 ? VARIABLE : (int)draw(b, VARIABLE, DIGITS), var = (int)draw(b, 0, 2);
    int64_t n = draw_size(b), scale = draw_size(b) * (draw(b, 0, 5) ? 1 : -1);
    int64_t offset = draw(b, 0, 1) * draw(b, -9, 9), vars[VARS];
    formula *other = malloc(sizeof *other);
    if (kind != VARIABLE)
        draw_formula(b, f, depth - 1);
    if (kind == SUM)
        draw_formula(b, other, depth - 1);
    for (int p = 0; p < POINTS; p++) {
        find_point(p, vars);
        int64_t x = kind == VARIABLE ? vars[var] : f->values[p];
        f->is_defined[p] = (kind == VARIABLE || f->is_defined[p]) &&
                           (kind != SUM || other->is_defined[p]) &&
                           (kind != WITHIN || (x >= 0 && x < n));
        f->values[p] = kind == SUM   ? x * scale + other->values[p] + offset
                       : kind == DIV ? ig_floor_div(x, n)
                       : kind == MOD ? ig_floor_mod(x, n)
                       : kind == DIGITS
                           ? ig_floor_mod(ig_floor_div(x, n), var + 2) * n + ig_floor_mod(x, n)
                           : x;
    }
    const ig_index *a = f->index;
    if (kind == VARIABLE)
        f->index = ig_index_var(pool, var, extents[var]);
    else if (kind == SUM)
        f->index = ig_index_mad(pool, a, scale, ig_index_affine(pool, other->index, 1, offset));
    else if (kind == DIGITS)
        f->index = ig_index_mad(pool, ig_index_mod(pool, ig_index_div(pool, a, n), var + 2), n,
                                ig_index_mod(pool, a, n));
    else
        f->index = (kind == DIV   ? ig_index_div
                    : kind == MOD ? ig_index_mod
                                  : ig_index_within)(pool, a, n);
    free(other);
}

static void for_random_formulas(bench *b, void (*check)(bench *, const formula *))
{
    formula f;
    for (int round = 0; round < ROUNDS; round++) {
        draw_formula(b, &f, 1 + round % 5);
        check(b, &f);
    }
}

static void check_values(bench *b, const formula *f)
{
    const ig_index *unwrapped = ig_index_unwrap(b->g->indices, f->index);
    int64_t vars[VARS], limit = draw_size(b);
    ig_guard guard = ig_guard_make(b->g->indices, f->index, limit);
    for (int p = 0; p < POINTS; p++) {
        if (!f->is_defined[p])
            continue;
        find_point(p, vars);
        assert_int_equal(ig_index_eval(f->index, vars), f->values[p]);
        assert_int_equal(ig_index_eval(unwrapped, vars), f->values[p]);
        assert_true(f->index->min <= f->values[p] && f->values[p] <= f->index->max);
        assert_int_equal(ig_guard_holds(guard, vars), f->values[p] >= 0 && f->values[p] < limit);
    }
}

static void check_substitution(bench *b, const formula *f)
{
    formula inner;
    draw_formula(b, &inner, 2);
    const ig_index *first = ig_index_mod(b->g->indices, inner.index, extents[0]);
    const ig_index *composed = ig_index_at(b->g->indices, f->index, first);
    int64_t vars[VARS];
    for (int p = 0; p < POINTS; p++) {
        find_point(p, vars);
        int64_t moved = p - vars[0] + ig_floor_mod(inner.values[p], extents[0]);
        if (inner.is_defined[p] && f->is_defined[moved])
            assert_int_equal(ig_index_eval(composed, vars), f->values[moved]);
    }
}

static void check_lanes(bench *b, const formula *f)
{
    int64_t width = (int64_t)1 << draw(b, 1, 3), limit = draw_size(b);
    ig_vector_pattern lanes = ig_index_vector_pattern(f->index, 0, width);
    bool is_uniform = ig_guard_is_uniform((ig_guard){f->index, limit}, 0, width);
    for (int p = 0; p < POINTS && lanes.is_linear; p++) {
        int64_t lane = p % width, first = f->values[p - lane], own = f->values[p];
        if (!f->is_defined[p] || !f->is_defined[p - lane])
            continue;
        assert_int_equal(own, first + lane * lanes.stride);
        assert_int_equal(lanes.modulus ? ig_floor_mod(first, lanes.modulus) : first, lanes.residue);
        if (is_uniform)
            assert_int_equal(own >= 0 && own < limit, first >= 0 && first < limit);
    }
}

static void values_and_bounds(void *b)
{
    for_random_formulas(b, check_values);
}

static void substitution(void *b)
{
    for_random_formulas(b, check_substitution);
}

static void lanes(void *b)
{
    for_random_formulas(b, check_lanes);
}

/* Fusion compares pointers, so a transpose and its inverse must cancel completely. */
static void transposes_cancel(void *context)
{
    bench *b = context;
    for (int round = 0; round < ROUNDS; round++) {
        int rank = (int)draw(b, 1, 6), permutation[6] = {0};
        int64_t shape[6];
        for (int axis = 0; axis < rank; axis++) {
            int other = (int)draw(b, 0, axis);
            permutation[axis] = permutation[other];
            permutation[other] = axis;
            shape[axis] = draw(b, 1, 7);
        }
        ig_value *x = ig_value_input(b->g, INGOT_FLOAT32, ig_shape_count(b->g, rank, shape), 0);
        const ig_tensor *moved =
            ig_transpose(b->g, ig_wrap(b->g, x, rank, shape, NULL), permutation);
        ig_value *flat = ig_flatten(b->g, moved, NULL);
        if (flat == x)
            continue;
        const ig_index *inverse = ig_index_inverse(b->g->indices, flat->view.index, x->count);
        assert_non_null(inverse);
        assert_ptr_equal(ig_value_reindex(b->g, flat, x->count, inverse), x);
    }
}

static void start(void *context)
{
    bench *b = context;
    b->g = ig_graph_create(&b->arena, NULL);
}

static void run(void **state)
{
    void (*const *body)(void *) = *state;
    bench b = {.seed = 1};
    assert_int_equal(ig_protect(&b.arena, start, &b, NULL), INGOT_OK);
    assert_int_equal(ig_protect(&b.arena, *body, &b, NULL), INGOT_OK);
    ig_arena_free(&b.arena);
}

#define TEST(body)                                       \
    {                                                    \
#body, run, .initial_state = &(void (*)(void *)) \
        {                                                \
            body                                         \
        }                                                \
    }

int main(void)
{
    const struct CMUnitTest tests[] = {TEST(values_and_bounds), TEST(substitution), TEST(lanes),
                                       TEST(transposes_cancel)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
