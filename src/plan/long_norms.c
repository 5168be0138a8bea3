/* Splits a norm that has a few long rows, such as a group norm, so that it fills the device and
 * reads its input in the order of memory.
 *
 * One kernel finds the sum and the squared deviations of each short part of each row. A second
 * combines them, as in Chan's parallel variance. The maps that follow run in the input's own order,
 * so a channels-last image stays that way even if the model reshapes it for the norm. */
#include "graph/tensor_order.h"
#include "ops/reduction.h"
#include "plan/passes.h"

enum {
    MIN_ELEMENTS = 1 << 16,
    MIN_CPU_ELEMENTS = 1 << 12, /* it has no launches to pay for */
    /* Rows whose elements are adjacent are split only if they are very long. */
    MIN_ADJACENT_K = 1 << 15,
    ADJACENT_PART = 4096,
    MIN_INTERLEAVED_K = 1024,
    INTERLEAVED_PART = 128,
    INTERLEAVED_ROWS_PER_CORE = 16, /* that keep it busy */
    MAX_DIGITS = INGOT_MAX_RANK
};

/* The elements of a value, as a permutation of another's. */
typedef struct arrangement {
    const ig_value *source;
    const ig_index *index;
} arrangement;

typedef struct norm {
    const ig_value *sum, *mean, *input;
    /* The input's axes in memory, and how far each steps in the norm's rows of K. */
    int rank, cut_axis;
    int64_t shape[MAX_DIGITS + 1], places[MAX_DIGITS + 1];
    int64_t part;
} norm;

typedef struct value_state {
    const norm *norm; /* of one of its two reductions */
    bool is_statistic;
    /* If set, the value is `in_memory` permuted by this. */
    const ig_index *permutation;
    ig_value *in_memory;
} value_state;

/* ---- Finding the norms ---- */

static bool is_permutation(ig_index_pool *pool, const ig_value *v)
{
    return ig_value_is_reindex(v) && !(v->flags & IG_VALUE_STORED) &&
           v->count == v->args[IG_VIEW_SOURCE]->count &&
           ig_index_inverse(pool, v->view.index, v->count);
}

static bool is_widening(const ig_value *v)
{
    return ig_is_map(v, IG_OP_CAST) && !(v->flags & IG_VALUE_STORED) &&
           v->type == ig_compute_type(v->args[0]->type);
}

static arrangement trace(ig_index_pool *pool, const ig_value *v, const ig_index *index)
{
    for (; is_widening(v) || is_permutation(pool, v); v = v->args[0]) {
        if (v->kind == IG_VIEW)
            index = ig_index_at(pool, v->view.index, index);
    }
    return (arrangement){v, index};
}

static bool add_axis(norm *n, int64_t extent, int64_t place)
{
    if (n->rank == MAX_DIGITS)
        return false;
    n->shape[n->rank] = extent;
    n->places[n->rank++] = place;
    return true;
}

/* Each digit of the permutation is an axis, or two if the end of a row falls inside it. */
static bool find_axes(ig_index_pool *pool, norm *n, const ig_index *permutation)
{
    const ig_index *inverse = ig_index_inverse(pool, permutation, n->input->count);
    int64_t k = n->sum->extents.k;
    for (int i = 0; inverse && i < permutation->count; i++) {
        int64_t extent = permutation->terms[i].atom->max + 1;
        int64_t place = ig_index_eval(inverse, &permutation->terms[i].scale);
        if (place < k && k < place * extent) {
            if (k % place != 0 || place * extent % k != 0 || !add_axis(n, place * extent / k, k))
                return false;
            extent = k / place;
        }
        if (!add_axis(n, extent, place))
            return false;
        if (place < k && (n->cut_axis < 0 || extent > n->shape[n->cut_axis]))
            n->cut_axis = n->rank - 1;
    }
    return n->cut_axis >= 0;
}

/* The length of the parts, or 0 if one kernel does well enough. */
static int64_t choose_part(const ig_plan_options *options, const norm *n)
{
    ig_extents e = n->sum->extents;
    int64_t cores = ig_cores_to_fill(options), extent = n->shape[n->cut_axis];
    /* Unsplit, a CPU would transpose the image in each pass, and leave it channels-first. */
    bool saves_transposes = options->limits->is_cpu && cores > 0 && n->places[n->cut_axis] > 1;
    if (n->cut_axis == n->rank - 1)
        return saves_transposes || (e.k >= MIN_ADJACENT_K && e.m < cores)
                   ? ig_min(extent, ADJACENT_PART)
                   : 0;
    bool has_adjacent_rows = n->places[n->rank - 1] >= e.k;
    if (cores == 0 || e.k < MIN_INTERLEAVED_K ||
        (has_adjacent_rows && e.m >= INTERLEAVED_ROWS_PER_CORE * cores))
        return 0;
    return ig_ceil_div(extent, ig_ceil_div(extent, INTERLEAVED_PART));
}

static bool is_sum(const ig_value *v)
{
    return v->kind == IG_REDUCE && v->op == IG_OP_ADD && !v->is_constant;
}

/* If `v` sums the squares of x - mean(x) over rows that are worth splitting, gives that x. */
static const ig_value *match_norm(const ig_region *region, const ig_value *v, norm *n)
{
    ig_index_pool *pool = region->g->indices;
    const int64_t least = region->options->limits->is_cpu ? MIN_CPU_ELEMENTS : MIN_ELEMENTS;
    if (!is_sum(v) || v->padding || v->args[0]->count < least || v->extents.k < MIN_INTERLEAVED_K)
        return NULL;
    const ig_index *each = ig_index_var(pool, 0, v->args[0]->count);
    arrangement squares = trace(pool, v->args[0], each);
    if (!ig_is_map(squares.source, IG_OP_MUL) || !ig_is_repeated_arg(squares.source, 1) ||
        !ig_is_map(squares.source->args[0], IG_OP_SUB))
        return NULL;
    const ig_value *x = squares.source->args[0]->args[0],
                   *centre = squares.source->args[0]->args[1];
    if (!ig_value_is_reindex(centre) || ig_index_at(pool, centre->view.index, squares.index) !=
                                            ig_index_div(pool, each, v->extents.k))
        return NULL;
    *n = (norm){.mean = centre->args[IG_VIEW_SOURCE], .cut_axis = -1};
    if (!ig_is_map(n->mean, IG_OP_DIV) || !is_sum(n->mean->args[0]))
        return NULL;
    n->sum = n->mean->args[0];
    if (n->sum->extents.m != v->extents.m || n->sum->extents.k != v->extents.k)
        return NULL;
    arrangement rows = trace(pool, x, squares.index), summed = trace(pool, n->sum->args[0], each);
    n->input = rows.source;
    if (rows.source != summed.source || rows.index != summed.index ||
        !find_axes(pool, n, rows.index))
        return NULL;
    n->part = choose_part(region->options, n);
    return n->part ? x : NULL;
}

/* ---- The two reductions ---- */

/* op(t, the length of each part). Only the last part can be shorter. */
static const ig_tensor *by_length(ig_graph *g, const norm *n, ig_op op, const ig_tensor *t)
{
    int64_t extent = n->shape[n->cut_axis], whole_parts = extent / n->part;
    const ig_tensor *usual = ig_binary_number(g, op, t, (double)n->part);
    if (extent % n->part == 0)
        return usual;
    const ig_tensor *last = ig_binary_number(g, op, t, (double)(extent % n->part));
    const ig_tensor *number = ig_positions(g, t, IG_BIT(n->cut_axis));
    return ig_where(g, ig_binary_number(g, IG_OP_LT, number, (double)whole_parts), usual, last);
}

/* `t`, with a value for each part, reduced to one for each row. */
static ig_value *add_parts(ig_graph *g, const norm *n, const ig_tensor *t, const uint8_t *order)
{
    uint64_t axes = 0;
    for (int axis = 0; axis < n->rank; axis++)
        axes |= n->places[axis] < n->sum->extents.k ? IG_BIT(axis) : 0;
    return ig_flatten(g, ig_inner_sum(g, t, axes, true), order);
}

static ig_value *split_reduction(ig_rewrite *rewrite, const ig_value *v, const norm *n)
{
    ig_graph *g = rewrite->g;
    int positions[MAX_DIGITS] = {0}, cut = n->cut_axis;
    int64_t row_shape[MAX_DIGITS];
    for (int axis = 0; axis < n->rank; axis++) {
        row_shape[axis] = n->places[axis] < v->extents.k ? 1 : n->shape[axis];
        for (int other = 0; other < n->rank; other++)
            positions[axis] += n->places[other] > n->places[axis];
    }
    uint8_t row_order[MAX_DIGITS];
    ig_order_sort(n->rank, positions, row_order);

    const ig_tensor *x = ig_wrap(g, rewrite->moved[n->input->id], n->rank, n->shape, NULL);
    const ig_tensor *parts = ig_cut_axis(g, ig_cast(g, x, v->type), cut, n->part, NULL);
    const ig_tensor *sums = ig_inner_sum(g, parts, IG_BIT(cut + 1), false);
    const ig_tensor *means = ig_full_precision(by_length(g, n, IG_OP_DIV, sums));
    const ig_tensor *deviations = ig_sub(g, parts, ig_insert_axis(g, means, cut + 1));
    if (n->shape[cut] % n->part != 0) {
        const ig_tensor *is_real = ig_filled(g, INGOT_BOOL, 1, n->rank, n->shape);
        deviations = ig_where_number(g, ig_cut_axis(g, is_real, cut, n->part, NULL), deviations, 0);
    }
    /* Both reductions build this, so that it is in the first kernel before the second starts. */
    const ig_tensor *within =
        ig_inner_sum(g, ig_inner_squares(g, deviations), IG_BIT(cut + 1), false);
    if (v == n->sum)
        return add_parts(g, n, sums, row_order);
    const ig_tensor *mean = ig_wrap(g, rewrite->moved[n->mean->id], n->rank, row_shape, row_order);
    const ig_tensor *between =
        by_length(g, n, IG_OP_MUL, ig_inner_squares(g, ig_sub(g, means, mean)));
    return add_parts(g, n, ig_add(g, within, between), row_order);
}

/* ---- The maps ---- */

/* Computes a map in the order of memory of its operand `leader`. */
static ig_value *map_in_memory_order(ig_rewrite *rewrite, const ig_value *v, int leader)
{
    ig_graph *g = rewrite->g;
    value_state *states = rewrite->context, *own = &states[v->id];
    own->permutation = states[v->args[leader]->id].permutation;
    const ig_index *inverse = ig_index_inverse(g->indices, own->permutation, v->count);
    ig_value *args[3];
    for (int i = 0; i < v->arg_count; i++) {
        size_t id = v->args[i]->id;
        args[i] = states[id].permutation == own->permutation
                      ? states[id].in_memory
                      : ig_value_reindex(g, rewrite->moved[id], v->count, inverse);
    }
    ig_value permuted = *v;
    permuted.padding = NULL;
    own->in_memory = ig_value_like(g, &permuted, args);
    return ig_value_reindex(g, own->in_memory, v->count, own->permutation);
}

static ig_value *rewrite_value(ig_rewrite *rewrite, const ig_value *v)
{
    value_state *states = rewrite->context, *own = &states[v->id];
    if (own->norm)
        return split_reduction(rewrite, v, own->norm);
    if (v->kind == IG_VIEW) {
        ig_value *source = rewrite->moved[v->args[IG_VIEW_SOURCE]->id];
        own->in_memory = source;
        bool composes = states[v->args[IG_VIEW_SOURCE]->id].permutation && ig_value_is_reindex(v) &&
                        !(v->flags & IG_VALUE_STORED);
        return composes ? ig_value_reindex(rewrite->g, source, v->count, v->view.index) : NULL;
    }
    for (int i = 0; v->kind == IG_MAP && !(v->flags & IG_VALUE_STORED) && i < v->arg_count; i++) {
        if (states[v->args[i]->id].permutation)
            return map_in_memory_order(rewrite, v, i);
    }
    return NULL;
}

/* The means and deviations now pass through memory, where float16 would spoil them. */
static void keep_statistics_exact(const ig_region *region, value_state *states)
{
    for (size_t id = 0; id < region->g->values.count; id++) {
        ig_value *v = region->g->values.items[id];
        states[id].is_statistic = states[id].norm != NULL;
        for (int i = 0; v->kind == IG_MAP && i < v->arg_count; i++)
            states[id].is_statistic |= states[v->args[i]->id].is_statistic;
        v->flags |= states[id].is_statistic ? IG_VALUE_FULL_PRECISION : 0;
    }
}

void ig_split_long_norms(ig_region *region)
{
    ig_value_list values = region->g->values;
    value_state *states = NULL;
    for (size_t id = 0; id < values.count; id++) {
        norm found;
        const ig_value *x = region->users[id] ? match_norm(region, values.items[id], &found) : NULL;
        if (!x)
            continue;
        states = states ? states : IG_NEW(region->arena, value_state, values.count);
        states[id].norm = states[found.sum->id].norm = IG_COPY(region->arena, norm, &found, 1);
        while (is_widening(x))
            x = x->args[0];
        if (is_permutation(region->g->indices, x))
            states[x->id].permutation = x->view.index;
    }
    if (!states)
        return;
    keep_statistics_exact(region, states);
    ig_region_rewrite(region, rewrite_value, states);
}
