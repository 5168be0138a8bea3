/* Moves arithmetic on quantised tensors from floats to integers. A matmul of dequantised bytes
 * becomes one of the bytes themselves, with the zero points and the scales applied to its sums. So
 * does a depthwise convolution or a pool. */
#include "base/checked.h"
#include "graph/tensor.h"
#include "plan/affine.h"
#include "plan/demand.h"
#include "plan/masks.h"
#include "plan/requantize.h"

/* In a float operator's place, sums must not wrap. This leaves room for a bias. */
enum { MAX_SUM = 1 << 30 };

static bool is_zero(ig_parameter p)
{
    double x;
    return ig_is_number_parameter(p, &x) && x == 0;
}

/* Changes a parameter of [lines, k] to one of the results, each of which is made from line `line`.
 * False if it varies along K. */
static bool move_past_sum(ig_graph *g, ig_parameter *p, int64_t lines, int64_t k,
                          const ig_index *line)
{
    ig_index_pool *pool = g->indices;
    const ig_index *index =
        ig_index_at(pool, p->index,
                    ig_index_mad(pool, ig_index_var(pool, 0, lines), k, ig_index_var(pool, 1, k)));
    p->index = ig_index_at(pool, index, line);
    return !(index->vars & IG_BIT(1));
}

/* Of an operand of [lines, k]. The steps are null unless it can be summed as integers. */
static ig_affine find_operand(ig_graph *g, ig_value *v, ingot_type type, int64_t k,
                              const ig_index *line)
{
    ig_affine a = ig_find_affine(g, v, type);
    bool fits = a.steps && move_past_sum(g, &a.zero, v->count / k, k, line) &&
                move_past_sum(g, &a.scale, v->count / k, k, line);
    return fits ? a : (ig_affine){0};
}

static ig_value *sum_lines(ig_graph *g, ig_value *steps, int64_t k)
{
    ig_value *wide = ig_value_cast(g, steps, INGOT_INT32);
    if (!wide->is_constant)
        ig_unstored(wide);
    return ig_value_reduce(g, IG_OP_ADD, wide, steps->count / k, k);
}

static ig_parameter multiply(ig_graph *g, ig_parameter p, ig_parameter q, const ig_value *result)
{
    return ig_combine_parameters(g, IG_OP_MUL, p, q, result->count);
}

/* (sums - zero) * scale, in place of `v`. */
static ig_value *dequantize(ig_graph *g, const ig_value *v, ig_affine a)
{
    g->padding = v->padding;
    ig_value *y = ig_subtract_zero(g, a.steps, a.zero);
    if (v->type != INGOT_INT32) {
        y = ig_value_cast(g, y, INGOT_FLOAT32);
        y = ig_value_map(g, IG_OP_MUL, y->type, y, ig_spread_parameter(g, a.scale, y->count), NULL);
        y = ig_value_cast(g, y, v->type);
    }
    g->padding = NULL;
    return y;
}

/* ---- Matmuls ---- */

/* Weights of 4 bits would take twice the memory as bytes. */
static bool has_nibbles(const ig_value *v)
{
    bool has = v->flags & IG_VALUE_NIBBLES;
    return has || (v->is_constant && v->arg_count > 0 && has_nibbles(v->args[0]));
}

/* The sum of (a - za) * (b - zb) is that of a * b, less za * sum(b), less zb * sum(a - za). */
static ig_value *multiply_bytes(ig_rewrite *rewrite, const ig_value *v)
{
    ig_graph *g = rewrite->g;
    ig_index_pool *pool = g->indices;
    const ig_extents e = v->extents;
    const ig_index *at = ig_index_var(pool, 0, v->count), *row = ig_index_div(pool, at, e.n);
    const ig_index *column =
        ig_index_mad(pool, ig_index_div(pool, row, e.m), e.n, ig_index_mod(pool, at, e.n));
    ig_affine a = find_operand(g, rewrite->moved[v->args[0]->id],
                               ig_left_byte_type(rewrite->old->options->limits), e.k, row);
    ig_affine b =
        a.steps ? find_operand(g, rewrite->moved[v->args[1]->id], INGOT_INT8, e.k, column) : a;
    if (!b.steps || ig_block_is_set(v->block) ||
        (v->type != INGOT_INT32 &&
         (ig_affine_reach(a) * ig_affine_reach(b) * (double)e.k > MAX_SUM || has_nibbles(a.steps) ||
          has_nibbles(b.steps))))
        return NULL;
    ig_affine sums = {.zero = a.zero, .scale = multiply(g, a.scale, b.scale, v)};
    if (!is_zero(a.zero))
        sums.zero = multiply(g, a.zero, (ig_parameter){sum_lines(g, b.steps, e.k), column}, v);
    if (!is_zero(b.zero)) {
        ig_parameter of_a = {sum_lines(g, a.steps, e.k), row};
        ig_parameter excess =
            multiply(g, a.zero, ig_number_parameter(g, INGOT_INT32, (double)e.k), v);
        of_a = multiply(g, ig_combine_parameters(g, IG_OP_SUB, of_a, excess, v->count), b.zero, v);
        sums.zero = ig_combine_parameters(g, IG_OP_ADD, sums.zero, of_a, v->count);
    }
    g->padding = v->padding;
    sums.steps = ig_value_matmul(g, ig_take_steps(a), ig_take_steps(b), e, v->block);
    return dequantize(g, v, sums);
}

/* ---- Windows ---- */

/* Constant weights that are repeated along a reduction's rows. */
typedef struct window_weights {
    ig_value *differences; /* from their zero point, as int8 or int16 */
    const ig_index *index; /* by the position among the reduction's terms */
    ig_parameter scale;    /* by the row */
    double reach;          /* of the differences */
} window_weights;

static bool find_weights(ig_rewrite *rewrite, const ig_value *v, ig_value *spread,
                         window_weights *w)
{
    ig_graph *g = rewrite->g;
    if (!spread->is_constant || !ig_value_is_reindex(spread))
        return false;
    ig_affine a = ig_find_affine(g, spread->args[IG_VIEW_SOURCE], INGOT_INT8);
    if (!a.steps || ig_affine_reach(a) > INT16_MAX)
        return false;
    w->reach = ig_affine_reach(a);
    /* The CPU multiplies pairs of int16. */
    bool keeps_bytes = is_zero(a.zero) && !rewrite->old->options->limits->is_cpu;
    w->differences = ig_mark_stored(
        keeps_bytes ? a.steps
                    : ig_value_cast(g, ig_subtract_zero(g, a.steps, a.zero), INGOT_INT16));
    w->index = spread->view.index;
    w->scale = (ig_parameter){a.scale.v, ig_index_at(g->indices, a.scale.index, w->index)};
    return move_past_sum(g, &w->scale, v->count, v->extents.k,
                         ig_index_var(g->indices, 0, v->count));
}

/* Each row's sum of weights, from a table with one for each place where a row's can start. */
static ig_parameter sum_weights(ig_graph *g, const ig_value *v, const window_weights *w)
{
    ig_index_pool *pool = g->indices;
    const int64_t k = v->extents.k;
    const ig_index *row = ig_index_affine(pool, ig_index_var(pool, 0, v->count), k, 0);
    const ig_index *first = ig_index_at(pool, w->index, row);
    const ig_index *any =
        ig_index_at(pool, w->index, ig_index_mad(pool, ig_index_var(pool, 1, k), 1, row));
    const ig_index *tap = ig_index_mad(pool, first, -1, any);
    if (tap->vars & IG_BIT(0) || tap->min < 0)
        return (ig_parameter){0};
    const ig_index *at = ig_index_var(pool, 0, (first->max + 1) * k);
    tap = ig_index_substitute(pool, tap, (const ig_index *[]){NULL, ig_index_mod(pool, at, k)}, 2);
    const ig_index *index = ig_index_mad(pool, ig_index_div(pool, at, k), 1, tap);
    if (index->max >= w->differences->count)
        return (ig_parameter){0};
    ig_value *table = ig_value_reindex(g, w->differences, (first->max + 1) * k, index);
    return (ig_parameter){sum_lines(g, table, k), first};
}

/* An operand of `product`, in the order of `terms`, which is that product or a plain view of it. */
static ig_value *factor_of(ig_graph *g, const ig_value *terms, const ig_value *product, int side)
{
    return terms == product
               ? product->args[side]
               : ig_value_reindex(g, product->args[side], terms->count, terms->view.index);
}

static ig_value *sum_bytes(ig_rewrite *rewrite, const ig_value *v)
{
    ig_graph *g = rewrite->g;
    const int64_t k = v->extents.k;
    ig_value *terms = rewrite->moved[v->args[0]->id];
    const ig_value *product = ig_value_is_reindex(terms) ? terms->args[IG_VIEW_SOURCE] : terms;
    const ig_index *row = ig_index_var(g->indices, 0, v->count);
    ig_affine a = find_operand(g, terms, INGOT_UINT8, k, row);
    window_weights w = {.reach = 1};
    ig_parameter total = ig_number_parameter(g, INGOT_INT32, (double)k);
    if (!a.steps && ig_is_map(product, IG_OP_MUL)) {
        int side = product->args[0]->is_constant;
        a = find_operand(g, factor_of(g, terms, product, side), INGOT_UINT8, k, row);
        if (!a.steps || !find_weights(rewrite, v, factor_of(g, terms, product, !side), &w))
            return NULL;
        total = is_zero(a.zero) ? a.zero : sum_weights(g, v, &w);
        a.scale = multiply(g, a.scale, w.scale, v);
    }
    if (!a.steps || !total.v || (!w.differences && !a.steps->last_anchor) ||
        ig_affine_reach(a) * w.reach * (double)k > MAX_SUM)
        return NULL;
    a.zero = multiply(g, a.zero, total, v);
    terms = ig_unstored(ig_value_cast(g, ig_take_steps(a), INGOT_INT32));
    if (w.differences) {
        ig_value *wide = ig_unstored(ig_value_cast(g, w.differences, INGOT_INT32));
        terms = ig_value_map(g, IG_OP_MUL, INGOT_INT32, terms,
                             ig_value_reindex(g, wide, terms->count, w.index), NULL);
    }
    g->padding = v->padding;
    a.steps = ig_value_reduce(g, IG_OP_ADD, terms, v->count, k);
    return dequantize(g, v, a);
}

/* A max pool of bytes reads them in the type that they are stored in. */
static ig_value *pool_bytes(ig_rewrite *rewrite, const ig_value *v)
{
    ig_graph *g = rewrite->g;
    ig_affine a = ig_find_affine(g, rewrite->moved[v->args[0]->id], 0);
    if (a.steps->type == v->type)
        return NULL;
    g->padding = v->padding;
    ig_value *pooled = ig_value_reduce(g, v->op, a.steps, v->count, v->extents.k);
    g->padding = NULL;
    return ig_flip_bytes(g, pooled);
}

/* ---- The pass ---- */

static bool widens_bytes(const ig_value *v)
{
    return ig_is_map(v, IG_OP_CAST) && ig_is_byte(v->args[0]->type) && !ig_is_byte(v->type) &&
           !v->is_constant;
}

/* For each value, the type of bytes that the matmul or the output after it takes, or 0. */
static const ingot_type *find_wanted_types(const ig_region *region)
{
    ig_value_list values = region->g->values;
    ingot_type *types = IG_NEW(region->arena, ingot_type, values.count);
    for (size_t id = values.count; id-- > 0;) {
        const ig_value *v = values.items[id];
        if (region->is_root[id] && ig_is_byte(v->type))
            types[id] = v->type;
        bool passes_on = v->kind == IG_VIEW || (v->kind == IG_MAP && v->op != IG_OP_ROUND) ||
                         (v->kind == IG_REDUCE && v->op == IG_OP_MAX);
        for (int i = 0; i < v->arg_count && region->users[id]; i++) {
            ingot_type left = ig_left_byte_type(region->options->limits);
            ingot_type type = v->kind == IG_MATMUL ? (i == 0 ? left : INGOT_INT8)
                              : passes_on          ? types[id]
                                                   : 0;
            types[v->args[i]->id] = type ? type : types[v->args[i]->id];
        }
    }
    return types;
}

static ig_value *use_integers(ig_rewrite *rewrite, const ig_value *v)
{
    if (v->kind == IG_MATMUL) {
        ig_value *y = multiply_bytes(rewrite, v);
        return y || v->type != INGOT_INT32
                   ? y
                   : ig_matmul_as_reduction(rewrite->g, rewrite->moved[v->args[0]->id],
                                            rewrite->moved[v->args[1]->id], v->extents);
    }
    if (v->kind == IG_REDUCE && ig_is_byte(v->type))
        return v->op == IG_OP_MAX ? pool_bytes(rewrite, v) : NULL;
    if (v->kind == IG_REDUCE)
        return v->op == IG_OP_ADD ? sum_bytes(rewrite, v) : NULL;
    if (!ig_is_map(v, IG_OP_CAST) || !ig_is_byte(v->type))
        return NULL;
    /* After a ReLU, the zero point of unsigned bytes is 0, which makes padding cost nothing. */
    ingot_type wanted = ((const ingot_type *)rewrite->context)[v->id];
    return ig_requantize(rewrite->g, v, rewrite->moved[v->args[0]->id],
                         wanted ? wanted : INGOT_UINT8);
}

/* The kernel that makes bytes would also dequantise them, and store floats. Their readers do it
 * instead, except for a float matmul, which would do so for every tile. */
static void dequantize_late(const ig_region *region)
{
    ig_value_list values = region->g->values;
    const ig_demand *demands = ig_find_demands(region);
    bool *dequantizes = IG_NEW(region->arena, bool, values.count);
    for (size_t id = 0; id < values.count; id++) {
        ig_value *v = values.items[id];
        bool has_parameter = (ig_is_map(v, IG_OP_SUB) || ig_is_map(v, IG_OP_MUL)) &&
                             ig_beneath_views(v->args[1])->count < v->count;
        bool has_literal = v->kind == IG_MAP && v->arg_count == 2 && v->args[1]->kind == IG_LITERAL;
        bool continues = has_parameter || ig_is_map(v, IG_OP_CAST) ||
                         (has_literal && (v->op == IG_OP_SUB || v->op == IG_OP_MUL));
        dequantizes[id] = v->last_anchor && !ig_is_byte(v->type) &&
                          (widens_bytes(v) || (continues && dequantizes[v->args[0]->id]));
        if (dequantizes[id] && !demands[id].feeds_matmul)
            ig_unstored(v);
    }
}

void ig_use_integers(ig_region *region)
{
    ig_value_list values = region->g->values;
    bool has_integers = false;
    for (size_t id = 0; id < values.count; id++) {
        const ig_value *v = values.items[id];
        has_integers |= widens_bytes(v) || (v->kind == IG_MATMUL && v->type == INGOT_INT32);
    }
    if (!has_integers)
        return;
    ig_region_rewrite(region, use_integers, (void *)find_wanted_types(region));
    dequantize_late(region);
}
