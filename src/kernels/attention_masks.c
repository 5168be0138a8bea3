#include "kernels/attention_masks.h"

enum {
    LANES = 32,
    ROW_THREADS = 4,
    MIN_KEYS = 512 /* with fewer, most blocks lie on a causal mask's diagonal */
};

ig_score_masks ig_choose_score_masks(const ig_gen *gen)
{
    ig_score_masks runs = ig_find_score_masks(gen->group);
    ig_score_masks separable = ig_find_separable_masks(gen->group);
    return gen->nominal[IG_VAR_KEY] >= MIN_KEYS && separable.count > runs.count ? separable : runs;
}

static bool needs_both(const ig_expr *e)
{
    return e->vars & IG_BIT(IG_VAR_M) && e->vars & IG_BIT(IG_VAR_KEY);
}

static bool is_logical(const ig_expr *e)
{
    return e->op == IG_OP_NOT || e->op == IG_OP_AND || e->op == IG_OP_OR;
}

/* Which operand of a comparison depends on the query. */
static int query_side(const ig_group *group, const ig_expr *e)
{
    return group->exprs[e->args[0]].vars & IG_BIT(IG_VAR_KEY) ? 1 : 0;
}

static void find_extremes(ig_block_test *test, int expr)
{
    ig_gen *gen = test->queries[0]->gen;
    const ig_expr *e = &gen->group->exprs[expr];
    if (!needs_both(e))
        return;
    for (int i = 0; is_logical(e) && i < e->arg_count; i++)
        find_extremes(test, e->args[i]);
    for (int end = 0; !is_logical(e) && end < 2; end++) {
        int operand = e->args[query_side(gen->group, e)];
        ingot_type type = gen->group->exprs[operand].type;
        ig_op op = end ? IG_OP_MAX : IG_OP_MIN;
        ig_reg *extreme = &test->extremes[expr][end];
        *extreme = *ig_point_eval(test->queries[0], operand);
        for (int row = 1; row < test->query_count; row++)
            *extreme = ig_gen_op(gen->b, op, type,
                                 (ig_reg[]){*extreme, *ig_point_eval(test->queries[row], operand)});
        ig_gen_combine(gen, (ig_thread_group){ROW_THREADS, LANES / ROW_THREADS}, op, type, extreme,
                       1);
    }
}

ig_block_test ig_block_test_start(const ig_score_masks *masks, ig_point *const *queries, int count)
{
    const ig_gen *gen = queries[0]->gen;
    ig_block_test test = {.masks = masks, .queries = queries, .query_count = count};
    test.extremes = ig_alloc(gen->arena, (size_t)gen->group->expr_count, sizeof *test.extremes);
    for (int i = 0; i < masks->count; i++)
        find_extremes(&test, masks->conditions[i]);
    return test;
}

static kir_val is_as_wanted(kir_builder *b, ig_reg x, bool wanted)
{
    return wanted ? x.low : kir_op1(b, KIR_NOT, x.low);
}

/* Whether a bool is `wanted` at this lane's key, for the queries that this thread answers for. */
static kir_val holds(const ig_block_test *test, ig_point *key, int expr, bool wanted)
{
    kir_builder *b = key->gen->b;
    const ig_group *group = key->gen->group;
    const ig_expr *e = &group->exprs[expr];
    kir_val all = kir_bool(b, true);
    if (!(e->vars & IG_BIT(IG_VAR_KEY))) {
        for (int row = 0; row < test->query_count; row++)
            all =
                kir_and(b, all, is_as_wanted(b, *ig_point_eval(test->queries[row], expr), wanted));
    } else if (!needs_both(e)) {
        all = is_as_wanted(b, *ig_point_eval(key, expr), wanted);
    } else if (is_logical(e)) {
        for (int i = 0; i < e->arg_count; i++)
            all = kir_and(b, all, holds(test, key, e->args[i], wanted != (e->op == IG_OP_NOT)));
    } else {
        int side = query_side(group, e);
        ig_reg args[2];
        args[!side] = *ig_point_eval(key, e->args[!side]);
        for (int end = 0; end < 2; end++) {
            args[side] = test->extremes[expr][end];
            ig_reg result = ig_gen_op(b, e->op, group->exprs[e->args[0]].type, args);
            all = kir_and(b, all, is_as_wanted(b, result, wanted));
        }
    }
    return all;
}

kir_val ig_block_is_visible(const ig_block_test *test, kir_val first, int count)
{
    ig_gen *gen = test->queries[0]->gen;
    kir_builder *b = gen->b;
    kir_val lane = kir_opk(b, KIR_UMOD, kir_thread_index(b), LANES), all = kir_bool(b, true);
    kir_val last = kir_opk(b, KIR_SUB, ig_gen_extent(gen, IG_VAR_KEY), 1);
    for (uint32_t done = 0; done < (uint32_t)count; done += LANES) {
        kir_val own = kir_opk(b, KIR_UMIN, kir_opk(b, KIR_ADD, lane, done), (uint32_t)count - 1);
        ig_point *key =
            ig_point_within(test->queries[0], IG_VAR_KEY, 1,
                            kir_op2(b, KIR_UMIN, kir_add(b, first, own), last), kir_bool(b, true));
        for (int i = 0; i < test->masks->count; i++)
            all = kir_and(b, all,
                          holds(test, key, test->masks->conditions[i], test->masks->wanted[i]));
    }
    ig_reg vote = {.low = kir_select(b, all, kir_word(b, 1), kir_word(b, 0))};
    ig_gen_combine(gen, (ig_thread_group){1, LANES}, IG_OP_MIN, INGOT_INT32, &vote, 1);
    return kir_opk(b, KIR_EQ, vote.low, 1);
}
