/* The reductions of a rows group: each thread's own totals, and then its thread group's. */
#include <math.h>

#include "kernels/low_bit_weights.h"
#include "kernels/rows_walk.h"
#include "kernels/sums.h"

static const ig_expr *as_map(const ig_group *group, int expr, ig_op op)
{
    const ig_expr *e = &group->exprs[expr];
    return e->kind == IG_EXPR_MAP && e->op == op && e->type == INGOT_FLOAT32 ? e : NULL;
}

static ig_reg identity_of(kir_builder *b, const ig_expr *e)
{
    return ig_gen_literal(b, e->type, ig_scalar_identity(e->op, e->type));
}

/* `total` with one more element. A sum of products uses FMA. */
static ig_reg add_element(ig_point *p, const ig_expr *e, int element, ig_reg total)
{
    kir_builder *b = p->gen->b;
    const ig_expr *term = &p->gen->group->exprs[e->args[0]];
    if (e->type == INGOT_INT32 && e->op == IG_OP_ADD && term->kind == IG_EXPR_MAP &&
        term->op == IG_OP_MUL) {
        const ig_reg *x = ig_point_eval(p, term->args[0]), *y = ig_point_eval(p, term->args[1]);
        kir_val sum = total.low.id ? total.low : kir_word(b, 0);
        return (ig_reg){.low = ig_add_integer_product(p->gen, x, y, p->width, element, sum)};
    }
    term = as_map(p->gen->group, e->args[0], IG_OP_MUL);
    if (total.low.id && e->op == IG_OP_ADD && term)
        return (ig_reg){.low = kir_op3(b, KIR_FMA, ig_point_eval(p, term->args[0])[element].low,
                                       ig_point_eval(p, term->args[1])[element].low, total.low)};
    ig_reg x = ig_point_eval(p, e->args[0])[element];
    return total.low.id ? ig_gen_op(b, e->op, e->type, (ig_reg[]){total, x}) : x;
}

enum { NIBBLE_BITS = 4, NIBBLES_IN_WORD = 8 };

/* The product, if the reduction sums x times 4-bit weights and the point has whole words of them.
 */
static const ig_expr *match_nibbles(const ig_point *p, const ig_expr *e,
                                    ig_low_bit_weights *weights)
{
    const ig_expr *term = e->op == IG_OP_ADD ? as_map(p->gen->group, e->args[0], IG_OP_MUL) : NULL;
    bool matches =
        term && p->vector_var == IG_VAR_K && !p->aligned && p->width % NIBBLES_IN_WORD == 0 &&
        ig_match_low_bit_weights(p->gen, term->args[1], weights) && weights->bits == NIBBLE_BITS;
    return matches ? term : NULL;
}

/* Makes floats of those weights two at a time, and applies their offset and scale once for the
 * vector. False for any other reduction. */
static bool add_nibbles(ig_point *p, const ig_expr *e, ig_reg *total)
{
    kir_builder *b = p->gen->b;
    ig_low_bit_weights weights;
    const ig_expr *term = match_nibbles(p, e, &weights);
    if (!term)
        return false;
    const ig_reg *x = ig_point_eval(p, term->args[0]), *words = ig_point_eval(p, weights.load);
    kir_val sum_of_x = x[0].low;
    for (int element = 1; element < p->width; element++)
        sum_of_x = kir_op2(b, KIR_FADD, sum_of_x, x[element].low);
    ig_dequantization d = ig_eval_dequantization(&weights, p);
    kir_val sum = kir_op2(b, KIR_FMUL, sum_of_x,
                          kir_opf(b, KIR_FSUB, d.offset, ig_low_bit_bias(NIBBLE_BITS)));
    for (int element = 0; element < p->width; element++) {
        kir_val pair =
            ig_expand_pair(b, words[element].low, NIBBLE_BITS, element % (NIBBLES_IN_WORD / 2));
        bool is_low = element % NIBBLES_IN_WORD < NIBBLES_IN_WORD / 2;
        kir_val weight = kir_op1(b, is_low ? KIR_LOW_HALF : KIR_HIGH_HALF, pair);
        sum = kir_op3(b, KIR_FMA, x[element].low, weight, sum);
    }
    kir_val before = total->low.id ? total->low : kir_float(b, 0);
    total->low = kir_select(b, p->active, kir_op3(b, KIR_FMA, sum, d.scale, before), before);
    return true;
}

/* For a sum of x * (integer * scale), where one scale serves a whole vector: adds the vector with
 * one multiplication by it. False for any other reduction. */
static bool add_scaled_vector(ig_point *p, const ig_expr *e, ig_reg *total)
{
    kir_builder *b = p->gen->b;
    const ig_group *group = p->gen->group;
    const ig_expr *term = e->op == IG_OP_ADD ? as_map(group, e->args[0], IG_OP_MUL) : NULL;
    const ig_expr *weight = term ? as_map(group, term->args[1], IG_OP_MUL) : NULL;
    const ig_expr *cast = weight ? &group->exprs[weight->args[0]] : NULL;
    if (!cast || cast->kind != IG_EXPR_MAP || cast->op != IG_OP_CAST || p->vector_var != IG_VAR_K ||
        group->exprs[cast->args[0]].type != INGOT_INT32)
        return false;
    const ig_reg *x = ig_point_eval(p, term->args[0]),
                 *integers = ig_point_eval(p, weight->args[0]);
    const ig_reg *scales = ig_point_eval(p, weight->args[1]);
    kir_val sum = kir_op2(b, KIR_FMUL, x[0].low, integers[0].low);
    for (int element = 1; element < p->width; element++) {
        if (scales[element].low.id != scales[0].low.id ||
            ig_point_element_exists(p, element).id != p->active.id)
            return false;
        sum = kir_op3(b, KIR_FMA, x[element].low, integers[element].low, sum);
    }
    kir_val before = total->low.id ? total->low : kir_float(b, 0);
    total->low = kir_select(b, p->active, kir_op3(b, KIR_FMA, sum, scales[0].low, before), before);
    return true;
}

/* The least or greatest of a vector of floats takes one test for NaN, not one in each comparison.
 * False for any other reduction. */
static bool add_extreme_vector(ig_point *p, const ig_expr *e, ig_reg *total)
{
    kir_builder *b = p->gen->b;
    if (e->type != INGOT_FLOAT32 || (e->op != IG_OP_MAX && e->op != IG_OP_MIN) ||
        p->vector_var != IG_VAR_K || p->width == 1 ||
        ig_point_element_exists(p, p->width - 1).id != p->active.id)
        return false;
    const ig_reg *x = ig_point_eval(p, e->args[0]);
    kir_val best = x[0].low, has_nan = kir_op1(b, KIR_IS_NAN, best);
    for (int element = 1; element < p->width; element++) {
        best = kir_op2(b, e->op == IG_OP_MAX ? KIR_FMAX : KIR_FMIN, best, x[element].low);
        has_nan = kir_op2(b, KIR_OR, has_nan, kir_op1(b, KIR_IS_NAN, x[element].low));
    }
    best = kir_select(b, has_nan, kir_float(b, NAN), best);
    ig_reg part = {.low = kir_select(b, p->active, best, identity_of(b, e).low)};
    *total = total->low.id ? ig_gen_op(b, e->op, e->type, (ig_reg[]){*total, part}) : part;
    return true;
}

/* Adds a point's elements to its row's total, or to those of its rows. A total may be empty. */
static void add_point(ig_point *p, const ig_expr *e, ig_reg *totals)
{
    kir_builder *b = p->gen->b;
    if (add_nibbles(p, e, totals) || add_scaled_vector(p, e, totals) ||
        add_extreme_vector(p, e, totals))
        return;
    bool is_along = p->vector_var == IG_VAR_K;
    for (int element = 0; element < p->width; element++) {
        ig_reg exists = {.low = ig_point_element_exists(p, is_along ? element : 0)};
        ig_reg *total = &totals[is_along ? 0 : element];
        ig_reg choices[] = {exists, add_element(p, e, element, *total),
                            total->low.id ? *total : identity_of(b, e)};
        *total = ig_gen_op(b, IG_OP_WHERE, e->type, choices);
    }
}

static void add_iteration(ig_row_walk *w, const ig_expr *e, ig_reg *totals)
{
    for (int v = 0; v < w->s.vectors; v++) {
        for (int r = 0; r < w->s.rows; r++)
            ig_point_eval(w->rows[r].vectors[v], e->args[0]);
    }
    for (int v = 0; v < w->s.vectors; v++) {
        for (int r = 0; r < w->s.rows; r++)
            add_point(w->rows[r].vectors[v], e, &totals[r]);
    }
}

/* Each iteration is summed by itself first, which keeps long sums accurate. */
static void add_iterations(ig_row_walk *w, const ig_expr *e, ig_reg *totals)
{
    kir_builder *b = w->gen->b;
    ig_reg identity = identity_of(b, e);
    int count = w->s.rows * ig_walk_row_width(w);
    kir_var low[IG_MAX_VECTOR_WIDTH] = {{0}}, high[IG_MAX_VECTOR_WIDTH] = {{0}};
    for (int element = 0; element < count; element++) {
        low[element] = kir_local(b, identity.low);
        high[element] = kir_local(b, identity.high.id ? identity.high : kir_word(b, 0));
    }
    ig_walk_begin_iterations(w);
    add_iteration(w, e, totals);
    for (int element = 0; element < count; element++) {
        ig_reg before = {kir_get(b, low[element]),
                         identity.high.id ? kir_get(b, high[element]) : identity.high};
        ig_reg after = ig_gen_op(b, e->op, e->type, (ig_reg[]){before, totals[element]});
        kir_set(b, low[element], after.low);
        if (after.high.id)
            kir_set(b, high[element], after.high);
    }
    ig_walk_end_iterations(w);
    for (int element = 0; element < count; element++)
        totals[element] = (ig_reg){kir_get(b, low[element]),
                                   identity.high.id ? kir_get(b, high[element]) : identity.high};
}

/* From each thread's totals over its vectors to the reduction's result. */
static void finish(ig_row_walk *w, int expr, ig_reg *totals)
{
    const ig_expr *e = &w->gen->group->exprs[expr];
    if (w->edge)
        add_point(w->edge, e, totals);
    ig_gen_combine(w->gen, ig_rows_thread_group(w->s), e->op, e->type, totals,
                   w->s.rows * ig_walk_row_width(w));
    for (int r = 0; r < w->s.rows; r++) {
        ig_low_bit_weights weights;
        const ig_expr *term = match_nibbles(w->rows[r].vectors[0], e, &weights);
        if (term)
            totals[r].low =
                ig_redo_unless_finite(w->rows[r].point, term->args[0], weights.expr, totals[r].low);
        ig_point_set(w->rows[r].point, expr, totals + r);
    }
}

static void reduce(ig_row_walk *w, int expr)
{
    const ig_expr *e = &w->gen->group->exprs[expr];
    ig_reg totals[IG_MAX_VECTOR_WIDTH] = {0};
    for (int r = 0; r < w->s.rows; r++)
        ig_point_hoist(w->rows[r].point, e->args[0]);
    (w->s.loops ? add_iterations : add_iteration)(w, e, totals);
    finish(w, expr, totals);
}

/* ---- A softmax's two reductions in one pass ---- */

/* If `top` is the greatest of some x, the sum of exp(x - top); else -1. */
static int find_exponential_sum(const ig_group *group, int top)
{
    const ig_expr *greatest = &group->exprs[top];
    for (int i = top + 1; i < group->expr_count && greatest->op == IG_OP_MAX; i++) {
        const ig_expr *e = &group->exprs[i];
        bool is_sum = e->kind == IG_EXPR_REDUCE && e->op == IG_OP_ADD;
        const ig_expr *power = is_sum ? as_map(group, e->args[0], IG_OP_EXP) : NULL;
        const ig_expr *shifted = power ? as_map(group, power->args[0], IG_OP_SUB) : NULL;
        if (shifted && shifted->args[0] == greatest->args[0] && shifted->args[1] == top)
            return shifted->vars & IG_BIT(IG_VAR_K) ? i : -1;
    }
    return -1;
}

/* A sum of exp(x - from), as a sum of exp(x - to). */
static kir_val rebase(kir_builder *b, kir_val sum, kir_val from, ig_reg to)
{
    ig_reg gap = ig_gen_op(b, IG_OP_SUB, INGOT_FLOAT32, (ig_reg[]){{.low = from}, to});
    return kir_op2(b, KIR_FMUL, sum, ig_gen_op(b, IG_OP_EXP, INGOT_FLOAT32, &gap).low);
}

/* The online softmax: a thread's sum is relative to the greatest element that it has met so far. */
static void reduce_softmax(ig_row_walk *w, int top, int sum)
{
    kir_builder *b = w->gen->b;
    const ig_expr *exprs = w->gen->group->exprs;
    ig_point *row = w->rows[0].point;
    ig_point_hoist(row, exprs[top].args[0]);
    kir_val lowest = kir_float(b, -INFINITY), zero = kir_float(b, 0);
    kir_var own_top = kir_local(b, lowest), own_sum = kir_local(b, zero);

    ig_walk_begin_iterations(w);
    kir_val before = kir_get(b, own_top);
    ig_reg greatest = {.low = before}, part = {0};
    add_iteration(w, &exprs[top], &greatest);
    /* Masked (-inf) elements must add nothing, even while the maximum is still -inf. */
    ig_reg base = {
        .low = kir_select(b, kir_op2(b, KIR_FEQ, greatest.low, lowest), zero, greatest.low)};
    ig_point_set(row, top, &base);
    add_iteration(w, &exprs[sum], &part);
    kir_val earlier = rebase(b, kir_get(b, own_sum), before, base);
    kir_set(b, own_sum, kir_op2(b, KIR_FADD, earlier, part.low));
    kir_set(b, own_top, greatest.low);
    ig_walk_end_iterations(w);

    greatest.low = kir_get(b, own_top);
    finish(w, top, &greatest);
    part.low = rebase(b, kir_get(b, own_sum), kir_get(b, own_top), greatest);
    finish(w, sum, &part);
}

/* ---- A norm's two reductions in one pass ---- */

/* If `sum` adds some x, and the next reduction adds (x - mean)^2 for one mean in each row, gives
 * that reduction and sets `*mean`; else -1. */
static int find_squared_deviations(const ig_group *group, int sum, int *mean)
{
    const ig_expr *exprs = group->exprs;
    int next = sum + 1;
    while (next < group->expr_count && exprs[next].kind != IG_EXPR_REDUCE)
        next++;
    bool are_sums =
        next < group->expr_count && exprs[sum].op == IG_OP_ADD && exprs[next].op == IG_OP_ADD;
    const ig_expr *square = are_sums ? as_map(group, exprs[next].args[0], IG_OP_MUL) : NULL;
    const ig_expr *gap = square && square->args[0] == square->args[1]
                             ? as_map(group, square->args[0], IG_OP_SUB)
                             : NULL;
    if (!gap || gap->args[0] != exprs[sum].args[0] || gap->args[1] < sum ||
        !(gap->vars & IG_BIT(IG_VAR_K)) || exprs[gap->args[1]].vars & IG_BIT(IG_VAR_K))
        return -1;
    *mean = gap->args[1];
    return next;
}

/* The thread's elements in this iteration, as a float. */
static kir_val count_elements(const ig_row_walk *w)
{
    kir_builder *b = w->gen->b;
    kir_val count = kir_word(b, 0);
    for (int i = 0; i < w->s.vectors * w->s.width; i++) {
        kir_val exists =
            ig_point_element_exists(w->rows[0].vectors[i / w->s.width], i % w->s.width);
        count = kir_add(b, count, ig_gen_to_word(b, exists));
    }
    return kir_op1(b, KIR_UINT_TO_FLOAT, count);
}

static kir_val mean_of(kir_builder *b, kir_val sum, kir_val count)
{
    return kir_op2(b, KIR_FDIV, sum, kir_opf(b, KIR_FMAX, count, 1));
}

/* A sum of `count` squared deviations from their own mean, as one of those from another. */
static kir_val recentre(kir_builder *b, kir_val squares, kir_val count, kir_val own, kir_val other)
{
    kir_val gap = kir_op2(b, KIR_FSUB, own, other);
    return kir_op3(b, KIR_FMA, kir_op2(b, KIR_FMUL, gap, count), gap, squares);
}

/* Chan's variance: a thread's squares are relative to the mean of what it has met so far. */
static void reduce_norm(ig_row_walk *w, int sum, int mean, int squares)
{
    kir_builder *b = w->gen->b;
    const ig_expr *exprs = w->gen->group->exprs;
    ig_point *row = w->rows[0].point;
    ig_point_hoist(row, exprs[sum].args[0]);
    kir_val zero = kir_float(b, 0);
    kir_var own_count = kir_local(b, zero), own_sum = kir_local(b, zero);
    kir_var own_mean = kir_local(b, zero), own_squares = kir_local(b, zero);

    ig_walk_begin_iterations(w);
    ig_reg part = {0}, spread = {0};
    add_iteration(w, &exprs[sum], &part);
    kir_val count = count_elements(w), before = kir_get(b, own_count);
    kir_set(b, own_count, kir_op2(b, KIR_FADD, before, count));
    kir_set(b, own_sum, kir_op2(b, KIR_FADD, kir_get(b, own_sum), part.low));
    ig_reg centre = {.low = mean_of(b, kir_get(b, own_sum), kir_get(b, own_count))};
    ig_point_set(row, mean, &centre);
    add_iteration(w, &exprs[squares], &spread);
    kir_val earlier =
        recentre(b, kir_get(b, own_squares), before, kir_get(b, own_mean), centre.low);
    kir_set(b, own_squares, kir_op2(b, KIR_FADD, earlier, spread.low));
    kir_set(b, own_mean, centre.low);
    ig_walk_end_iterations(w);

    row->values[mean] = NULL;
    part.low = kir_get(b, own_sum);
    finish(w, sum, &part);
    spread.low = recentre(b, kir_get(b, own_squares), kir_get(b, own_count), kir_get(b, own_mean),
                          ig_point_eval(row, mean)->low);
    finish(w, squares, &spread);
}

void ig_walk_reduce(ig_row_walk *w)
{
    const ig_group *group = w->gen->group;
    bool rereads_row = w->s.loops && w->s.vector_var == IG_VAR_K && w->s.rows == 1;
    for (int i = 0; i < group->expr_count; i++) {
        if (group->exprs[i].kind != IG_EXPR_REDUCE || w->rows[0].point->values[i])
            continue;
        int sum = rereads_row ? find_exponential_sum(group, i) : -1;
        int mean, squares = rereads_row ? find_squared_deviations(group, i, &mean) : -1;
        if (sum >= 0)
            reduce_softmax(w, i, sum);
        else if (squares >= 0)
            reduce_norm(w, i, mean, squares);
        else
            reduce(w, i);
    }
}
