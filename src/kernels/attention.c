/* The range of keys, the online softmax and the epilogue of flash attention, and the choice among
 * its four forms. */
#include "kernels/attention.h"

#include <math.h>

ig_key ig_heads_key(const ig_heads *heads)
{
    ig_key key = ig_key_join(ig_operand_key(&heads->q), ig_operand_key(&heads->k));
    return ig_key_join(key, ig_operand_key(&heads->v));
}

/* ---- The keys of a workgroup ---- */

static kir_val from_last_query(ig_gen *gen, int rows, kir_val first)
{
    kir_builder *b = gen->b;
    kir_val last =
        kir_opk(b, KIR_UDIV, kir_opk(b, KIR_SUB, ig_gen_extent(gen, IG_VAR_M), 1), (uint32_t)rows);
    kir_val tile = kir_op2(b, KIR_SUB, last, kir_opk(b, KIR_UDIV, first, (uint32_t)rows));
    /* The minimum changes nothing, but with a known bound the addresses simplify. */
    return kir_opk(b, KIR_MUL, kir_op2(b, KIR_UMIN, tile, last), (uint32_t)rows);
}

/* Under a causal mask the last queries have the most keys. They start first, so that short
 * workgroups fill the gaps at the end. That takes the heads side by side, if the cache holds them.
 */
void ig_gen_attention_grid(ig_gen *gen, int rows, kir_val *firsts)
{
    enum { MAX_CACHED_ELEMENTS = 16 << 20 };
    const int64_t *sizes = gen->nominal;
    bool is_uneven = ig_has_uneven_keys(gen->group);
    int64_t head = sizes[IG_VAR_KEY] * (sizes[IG_VAR_K] + sizes[IG_VAR_N]);
    if (is_uneven && !gen->is_parametric && sizes[IG_VAR_BATCH] <= MAX_CACHED_ELEMENTS / head)
        ig_gen_grid(gen, 2, (int[]){IG_VAR_BATCH, IG_VAR_M}, (int64_t[]){1, rows}, firsts);
    else
        ig_gen_grid(gen, 2, (int[]){IG_VAR_M, IG_VAR_BATCH}, (int64_t[]){rows, 1}, firsts);
    if (is_uneven)
        firsts[IG_VAR_M] = from_last_query(gen, rows, firsts[IG_VAR_M]);
    ig_gen_skip_padding(gen, 2, (int[]){IG_VAR_M, IG_VAR_BATCH}, (int64_t[]){rows, 1}, firsts);
}

/* Whether an int32 never falls from one query to the next. */
static bool is_monotonic(const ig_group *group, int expr)
{
    const ig_expr *e = &group->exprs[expr];
    if (!(e->vars & IG_BIT(IG_VAR_M)))
        return true;
    if (e->kind == IG_EXPR_MAP && (e->op == IG_OP_MIN || e->op == IG_OP_MAX))
        return is_monotonic(group, e->args[0]) && is_monotonic(group, e->args[1]);
    bool rises = e->kind == IG_EXPR_INDEX;
    for (int i = 0; rises && i < e->index->count; i++) {
        ig_term term = e->index->terms[i];
        rises = !(term.atom->vars & IG_BIT(IG_VAR_M)) ||
                (term.atom->kind == IG_ATOM_VAR && term.scale > 0);
    }
    return rises && e->vars >> IG_VAR_GATHERED == 0;
}

static kir_val bound_of_row(ig_gen *gen, int expr, const kir_val *firsts, int rows, kir_val row)
{
    ig_point *query = ig_point_create(gen, IG_VAR_M, 1, IG_VAR_KEY);
    query->vars[IG_VAR_BATCH] = firsts[IG_VAR_BATCH];
    ig_point_clamp(query, IG_VAR_M, kir_add(gen->b, firsts[IG_VAR_M], row), rows);
    return ig_point_eval(query, expr)->low;
}

/* Thread 0's word. A loop with barriers needs ends that are plainly the same in all threads. */
static kir_val broadcast(kir_builder *b, kir_shared scratch, kir_val word)
{
    kir_val zero = kir_word(b, 0);
    KIR_IF (b, kir_op2(b, KIR_EQ, kir_thread_index(b), zero))
        kir_shared_store(b, scratch, zero, kir_vector(b, (kir_val[]){word, word, word, word}, 4));
    kir_barrier(b);
    word = kir_shared_load_word(b, scratch, zero);
    kir_barrier(b);
    return word;
}

/* The least or the greatest of a bound, over the workgroup's queries. */
static kir_val bound_of_tile(ig_gen *gen, int expr, ig_op op, const kir_val *firsts, int rows,
                             kir_shared scratch)
{
    kir_builder *b = gen->b;
    kir_val outer = bound_of_row(gen, expr, firsts, rows,
                                 kir_word(b, op == IG_OP_MIN ? 0 : (uint32_t)rows - 1));
    if (rows == 1 || is_monotonic(gen->group, expr))
        return outer;
    uint32_t lanes = (uint32_t)ig_max(gen->config.subgroup_size, 1);
    kir_var found = kir_local(b, outer);
    KIR_FOR (b, row, kir_opk(b, KIR_UMOD, kir_thread_index(b), lanes), kir_word(b, (uint32_t)rows),
             kir_word(b, lanes)) {
        kir_val own = bound_of_row(gen, expr, firsts, rows, row);
        kir_set(b, found,
                kir_op2(b, op == IG_OP_MIN ? KIR_SMIN : KIR_SMAX, kir_get(b, found), own));
    }
    ig_reg bound = {.low = kir_get(b, found)};
    ig_gen_combine(gen, (ig_thread_group){1, (int)lanes}, op, INGOT_INT32, &bound, 1);
    return lanes == 1 ? bound.low : broadcast(b, scratch, bound.low);
}

ig_key_range ig_gen_key_range(ig_gen *gen, const kir_val *firsts, int rows, int keys,
                              kir_shared scratch)
{
    kir_builder *b = gen->b;
    const ig_group *group = gen->group;
    kir_val extent = ig_gen_extent(gen, IG_VAR_KEY);
    /* A single query's threads can skip keys even within one block. */
    bool is_one_block = rows > 1 && !gen->is_parametric && group->extents[IG_VAR_KEY] <= keys;
    if (!group->has_key_range || is_one_block)
        return (ig_key_range){kir_word(b, 0), extent};
    kir_val first = bound_of_tile(gen, group->first_key, IG_OP_MIN, firsts, rows, scratch);
    kir_val end = bound_of_tile(gen, group->end_key, IG_OP_MAX, firsts, rows, scratch);
    first = kir_op2(b, KIR_UMIN, kir_opk(b, KIR_SMAX, first, 0), kir_opk(b, KIR_SUB, extent, 1));
    first = kir_opk(b, KIR_MUL, kir_opk(b, KIR_UDIV, first, (uint32_t)keys), (uint32_t)keys);
    return (ig_key_range){first, kir_op2(b, KIR_UMIN, kir_opk(b, KIR_SMAX, end, 0), extent)};
}

/* ---- The softmax and the epilogue ---- */

/* Only its absolute error matters, so the driver's built-in serves. */
kir_val ig_scaled_softmax_weight(kir_builder *b, kir_val x, kir_val maximum, float scale)
{
    kir_val shift =
        kir_select(b, kir_opf(b, KIR_FEQ, maximum, -INFINITY), kir_float(b, 0), maximum);
    kir_val difference = kir_op2(b, KIR_FSUB, x, shift);
    return kir_op1(b, KIR_EXP2, kir_opf(b, KIR_FMUL, difference, (float)(scale / log(2))));
}

kir_val ig_softmax_weight(kir_builder *b, kir_val x, kir_val maximum)
{
    return ig_scaled_softmax_weight(b, x, maximum, 1);
}

kir_val ig_gen_maximum(ig_gen *gen, ig_thread_group thread_group, kir_val first,
                       const kir_val *others, int count)
{
    ig_reg maximum = {.low = first};
    for (int i = 0; i < count; i++)
        maximum.low = kir_op2(gen->b, KIR_FMAX, maximum.low, others[i]);
    ig_gen_combine(gen, thread_group, IG_OP_MAX, INGOT_FLOAT32, &maximum, 1);
    return maximum.low;
}

void ig_gen_scores(ig_point *point, const kir_val *dots, kir_val *scores)
{
    kir_builder *b = point->gen->b;
    ig_point_set_floats(point, IG_EXPR_DOT, dots);
    const ig_reg *values = ig_point_eval(point, point->gen->group->score);
    for (int element = 0; element < point->width; element++)
        scores[element] = kir_select(b, ig_point_element_exists(point, element),
                                     values[element].low, kir_float(b, -INFINITY));
}

static bool needs_dot(const ig_gen *gen, int expr)
{
    const bool *needed = ig_needed_exprs(gen, expr);
    for (int i = 0; i <= expr; i++) {
        if (needed[i] && gen->group->exprs[i].kind == IG_EXPR_DOT)
            return true;
    }
    return false;
}

ig_score_scale ig_find_score_scale(const ig_gen *gen)
{
    const ig_expr *exprs = gen->group->exprs, *e = &exprs[gen->group->score];
    while (e->kind == IG_EXPR_MAP && e->op == IG_OP_WHERE && !needs_dot(gen, e->args[0]) &&
           exprs[e->args[2]].kind == IG_EXPR_LITERAL && exprs[e->args[2]].literal.real == -INFINITY)
        e = &exprs[e->args[1]];
    if (e->kind == IG_EXPR_MAP && e->op == IG_OP_MUL && exprs[e->args[0]].kind == IG_EXPR_DOT &&
        exprs[e->args[1]].kind == IG_EXPR_LITERAL) {
        double factor = exprs[e->args[1]].literal.real;
        if (factor >= 0x1p-20 && factor <= 1)
            return (ig_score_scale){(int)(e - exprs), (float)factor};
    }
    return (ig_score_scale){-1, 1};
}

void ig_set_unscaled_dots(ig_point *point, ig_score_scale scale, const kir_val *dots)
{
    ig_reg unscaled[IG_MAX_VECTOR_WIDTH] = {0};
    for (int element = 0; element < point->width; element++)
        unscaled[element].low = dots[element];
    ig_point_set_floats(point, IG_EXPR_DOT, dots);
    if (scale.expr >= 0)
        ig_point_set(point, scale.expr, unscaled);
}

/* Divides by the softmax's total. A total of zero means that every score was -inf: the result is
 * then NaN, or the undivided sum if the group gives such rows weights of zero. */
static kir_val normalise(const ig_gen *gen, kir_val sum, kir_val total)
{
    kir_builder *b = gen->b;
    kir_val zero = kir_float(b, 0), otherwise = kir_float(b, NAN);
    if (gen->group->zero_nan_rows || gen->group->zero_hidden_rows)
        otherwise = kir_select(b, kir_op2(b, KIR_FEQ, total, zero), sum,
                               gen->group->zero_nan_rows ? zero : otherwise);
    kir_val mean = kir_op2(b, KIR_FMUL, sum, kir_op2(b, KIR_FDIV, kir_float(b, 1), total));
    return kir_select(b, kir_op2(b, KIR_FLT, zero, total), mean, otherwise);
}

void ig_finish_attention(const ig_point *query, kir_val column, int width, const kir_val *sums,
                         ig_softmax_state softmax, kir_val is_real)
{
    ig_point *p = ig_point_create(query->gen, IG_VAR_N, width, IG_VAR_N);
    p->vars[IG_VAR_BATCH] = query->vars[IG_VAR_BATCH];
    p->vars[IG_VAR_M] = query->vars[IG_VAR_M];
    p->vars[IG_VAR_N] = column;
    kir_val elements[IG_MAX_VECTOR_WIDTH] = {{0}};
    for (int element = 0; element < width; element++)
        elements[element] = p->gen->group->is_partial
                                ? sums[element]
                                : normalise(p->gen, sums[element], softmax.total);
    if (p->gen->group->is_partial) {
        kir_builder *b = p->gen->b;
        kir_val is_tail = kir_op2(b, KIR_EQ, kir_opk(b, KIR_ADD, column, IG_PARTIAL_COLUMNS),
                                  ig_gen_extent(p->gen, IG_VAR_N));
        elements[0] = kir_select(b, is_tail, softmax.maximum, elements[0]);
        elements[1] = kir_select(b, is_tail, softmax.total, elements[1]);
    }
    kir_val has_column = kir_op2(p->gen->b, KIR_ULT, column, ig_gen_extent(p->gen, IG_VAR_N));
    ig_point_finish(p, elements, kir_and(p->gen->b, is_real, has_column));
}

void ig_gen_attention(ig_gen *gen)
{
    const ig_group *group = gen->group;
    ig_mma_atom atom = ig_choose_mma_atom(gen);
    ig_heads heads = {.q = ig_operand_describe(gen, atom, group->a, IG_VAR_M, IG_VAR_K),
                      .k = ig_operand_describe(gen, atom, group->b, IG_VAR_KEY, IG_VAR_K),
                      .v = ig_operand_describe(gen, atom, group->values, IG_VAR_N, IG_VAR_KEY)};
    if (ig_gen_attention_by_rows(gen, &heads))
        return;
#if IG_WITH_CUDA
    if (ig_gen_attention_in_fragments(gen, &heads))
        return;
#endif
    if (!ig_gen_attention_in_matrices(gen, &heads))
        ig_gen_attention_in_tiles(gen, &heads);
}
