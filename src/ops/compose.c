/* Shorthands for arithmetic, shapes and views, and the checks that give operators their
 * messages. */
#include "ops/compose.h"

const ig_tensor *ig_add(ig_graph *g, const ig_tensor *a, const ig_tensor *b)
{
    return ig_binary(g, IG_OP_ADD, a, b);
}

const ig_tensor *ig_sub(ig_graph *g, const ig_tensor *a, const ig_tensor *b)
{
    return ig_binary(g, IG_OP_SUB, a, b);
}

const ig_tensor *ig_mul(ig_graph *g, const ig_tensor *a, const ig_tensor *b)
{
    return ig_binary(g, IG_OP_MUL, a, b);
}

const ig_tensor *ig_div(ig_graph *g, const ig_tensor *a, const ig_tensor *b)
{
    return ig_binary(g, IG_OP_DIV, a, b);
}

const ig_tensor *ig_plus(ig_graph *g, const ig_tensor *a, double b)
{
    return ig_binary_number(g, IG_OP_ADD, a, b);
}

const ig_tensor *ig_times(ig_graph *g, const ig_tensor *a, double b)
{
    return ig_binary_number(g, IG_OP_MUL, a, b);
}

const ig_tensor *ig_binary_size(ig_graph *g, ig_op op, const ig_tensor *a, ig_size b)
{
    return ig_binary(g, op, a, ig_size_number(g, a->type, b));
}

const ig_tensor *ig_number_binary(ig_graph *g, ig_op op, double a, const ig_tensor *b)
{
    return ig_binary(g, op, ig_number(g, b->type, a), b);
}

const ig_tensor *ig_between(ig_graph *g, const ig_tensor *x, double low, double high)
{
    return ig_binary_number(g, IG_OP_MIN, ig_binary_number(g, IG_OP_MAX, x, low), high);
}

const ig_tensor *ig_number_where(ig_graph *g, const ig_tensor *condition, double a,
                                 const ig_tensor *b)
{
    return ig_where(g, condition, ig_number(g, b->type, a), b);
}

const ig_tensor *ig_where_number(ig_graph *g, const ig_tensor *condition, const ig_tensor *a,
                                 double b)
{
    return ig_where(g, condition, a, ig_number(g, a->type, b));
}

const ig_tensor *ig_identity(ig_graph *g, ig_op op, ingot_type type)
{
    return ig_literal(g, type, ig_scalar_identity(op, type));
}

const ig_tensor *ig_widen(ig_graph *g, const ig_tensor *t)
{
    return ig_cast(g, t, ig_compute_type(t->type));
}

/* ---- Axes and checks ---- */

int ig_axis(ig_graph *g, int64_t axis, int rank)
{
    if (axis < -rank || axis >= rank)
        ig_invalid(g, "axis %" PRId64 " does not fit rank %d", axis, rank);
    return (int)(axis < 0 ? axis + rank : axis);
}

uint64_t ig_axes(ig_graph *g, ig_ints axes, int rank, int *resolved)
{
    uint64_t mask = 0;
    for (size_t i = 0; i < axes.count; i++) {
        int axis = ig_axis(g, axes.items[i], rank);
        if (mask & IG_BIT(axis))
            ig_invalid(g, "the axes %s name axis %d twice", ig_ints_text(g, axes), axis);
        mask |= IG_BIT(axis);
        if (resolved)
            resolved[i] = axis;
    }
    return mask;
}

uint64_t ig_axis_range(int first, int end)
{
    return IG_BIT(end) - IG_BIT(first);
}

ig_size ig_size_over(const ig_tensor *t, uint64_t axes)
{
    ig_size count = ig_fixed_size(1);
    for (int axis = 0; axis < t->rank; axis++)
        count = axes & IG_BIT(axis) ? ig_size_mul(count, t->sizes[axis]) : count;
    return count;
}

int64_t ig_count_over(const ig_tensor *t, uint64_t axes)
{
    return ig_size_pin(ig_size_over(t, axes));
}

const char *ig_shape_text(ig_graph *g, const ig_tensor *t)
{
    return ig_sizes_text(g, t->rank, t->sizes);
}

/* As they are in this run. */
static ig_ints current_values(ig_graph *g, ig_size_list list)
{
    int64_t *numbers = IG_NEW(g->arena, int64_t, list.count);
    for (size_t i = 0; i < list.count; i++)
        numbers[i] = ig_size_now(list.items[i]);
    return (ig_ints){numbers, list.count};
}

const char *ig_size_list_text(ig_graph *g, ig_size_list list)
{
    return ig_ints_text(g, current_values(g, list));
}

ig_size_list ig_fixed_size_list(ig_graph *g, ig_ints ints)
{
    return (ig_size_list){ints.items ? ig_fixed_sizes(g, (int)ints.count, ints.items) : NULL,
                          ints.count};
}

const char *ig_ints_text(ig_graph *g, ig_ints ints)
{
    if (ints.count > IG_MAX_AXES)
        return ig_format(g->arena, "[%" PRId64 " and %zu more]", ints.items[0], ints.count - 1);
    return ig_format_shape(g->arena, (int)ints.count, ints.items);
}

void ig_expect_rank(ig_graph *g, const ig_tensor *t, const char *what, int least, int most)
{
    if (t->rank >= least && t->rank <= most)
        return;
    const char *bound = t->rank < least ? "at least " : "at most ";
    ig_invalid(g, "%s has shape %s, but its rank must be %s%d", what, ig_shape_text(g, t),
               least == most ? "" : bound, t->rank < least ? least : most);
}

void(ig_expect_shape)(ig_graph *g, const ig_tensor *t, const char *what, int rank,
                      const ig_size *sizes)
{
    ig_expect_rank(g, t, what, rank, rank);
    ig_size expected[IG_MAX_AXES];
    bool fits = true;
    for (int axis = 0; axis < rank; axis++) {
        expected[axis] = ig_size_less(sizes[axis], 0) ? t->sizes[axis] : sizes[axis];
        fits &= ig_size_equal(expected[axis], t->sizes[axis]);
    }
    if (!fits)
        ig_invalid(g, "%s has shape %s, but must have %s", what, ig_shape_text(g, t),
                   ig_sizes_text(g, rank, expected));
}

void ig_expect_count(ig_graph *g, const char *what, size_t count, size_t expected)
{
    if (count != expected)
        ig_invalid(g, "%s has %zu values, but must have %zu", what, count, expected);
}

void ig_expect_float(ig_graph *g, const ig_tensor *t, const char *what)
{
    if (!ig_type_is_float(t->type))
        ig_invalid(g, "%s must hold floats, not %s", what, ingot_type_name(t->type));
}

void ig_expect_integer(ig_graph *g, const ig_tensor *t, const char *what)
{
    if (!ig_type_is_integer(t->type))
        ig_invalid(g, "%s must hold integers, not %s", what, ingot_type_name(t->type));
}

/* The rank is within the limit. */
static int64_t capped_count(size_t rank, const ig_size *sizes)
{
    int64_t bounds[INGOT_MAX_RANK];
    for (size_t axis = 0; axis < rank; axis++)
        bounds[axis] = ig_max(sizes[axis].bound, ig_size_now(sizes[axis]));
    return ig_capped_count(rank, bounds);
}

void(ig_expect_within_limits)(ig_graph *g, size_t rank, const ig_size *sizes)
{
    if (rank > INGOT_MAX_RANK)
        ig_raise(g->arena, INGOT_LIMIT_EXCEEDED, "a tensor of rank %zu is past the limit of %d",
                 rank, INGOT_MAX_RANK);
    if (capped_count(rank, sizes) > IG_MAX_ELEMENTS)
        ig_raise(g->arena, INGOT_LIMIT_EXCEEDED,
                 "a tensor of shape %s is past the limit of %" PRId64 " elements",
                 ig_sizes_text(g, (int)rank, sizes), IG_MAX_ELEMENTS);
}

void ig_expect_scores_within_limits(ig_graph *g, size_t rank, const ig_size *sizes)
{
    enum { MAX_TOKENS = 1 << 20, MAX_MATRICES = 1 << 12 };
    bool are_scores = rank >= 2 && rank <= INGOT_MAX_RANK && sizes[rank - 1].bound <= MAX_TOKENS &&
                      sizes[rank - 2].bound <= MAX_TOKENS &&
                      capped_count(rank - 2, sizes) <= MAX_MATRICES;
    if (!are_scores)
        ig_expect_within_limits(g, rank, sizes);
}

const ig_tensor *ig_as_scalar(ig_graph *g, const ig_tensor *t, const char *what)
{
    if (!ig_is_single(t))
        ig_invalid(g, "%s must be a single value, but has shape %s", what, ig_shape_text(g, t));
    return t->rank ? ig_reshape(g, t, 0, NULL) : t;
}

ig_size ig_split_size(ig_graph *g, ig_size size, int64_t parts, const char *what)
{
    if (parts <= 0 || !ig_size_equal(ig_size_mul(ig_size_div(size, parts), parts), size))
        ig_invalid(g, "%" PRId64 " %s cannot be divided into %" PRId64 " equal parts",
                   ig_size_now(size), what, parts);
    return ig_size_div(size, parts);
}

int64_t ig_split_evenly(ig_graph *g, int64_t extent, int64_t parts, const char *what)
{
    return ig_split_size(g, ig_fixed_size(extent), parts, what).bound;
}

/* ---- Shapes ---- */

const ig_tensor *(ig_replace_axes)(ig_graph *g, const ig_tensor *t, int first, int end, int count,
                                   const ig_size *sizes)
{
    ig_size all[2 * IG_MAX_AXES];
    int rank = 0;
    for (int axis = 0; axis < first; axis++)
        all[rank++] = t->sizes[axis];
    for (int i = 0; i < count; i++)
        all[rank++] = sizes[i];
    for (int axis = end; axis < t->rank; axis++)
        all[rank++] = t->sizes[axis];
    return ig_reshape(g, t, rank, all);
}

const ig_tensor *ig_ravel(ig_graph *g, const ig_tensor *t)
{
    return ig_reshape(g, t, IG_SIZE_LIST(ig_size_over(t, UINT64_MAX)));
}

const ig_tensor *ig_insert_axis(ig_graph *g, const ig_tensor *t, int axis)
{
    return ig_replace_axes(g, t, axis, axis, IG_SIZE_LIST(1));
}

const ig_tensor *ig_align(ig_graph *g, const ig_tensor *t, int axis, int rank)
{
    ig_size sizes[IG_MAX_AXES];
    for (int i = 0; i < rank; i++)
        sizes[i] = i >= axis && i < axis + t->rank ? t->sizes[i - axis] : ig_fixed_size(1);
    return ig_reshape(g, t, rank, sizes);
}

const ig_tensor *ig_move_axis(ig_graph *g, const ig_tensor *t, int from, int to)
{
    int permutation[IG_MAX_AXES];
    for (int axis = 0, next = 0; axis < t->rank; axis++) {
        next += next == from;
        permutation[axis] = axis == to ? from : next++;
    }
    return ig_transpose(g, t, permutation);
}

const ig_tensor *(ig_select)(ig_graph *g, const ig_tensor *t, int axis, ig_size index)
{
    return ig_replace_axes(g, ig_slice(g, t, axis, index, 1, 1), axis, axis + 1, 0, NULL);
}

const ig_tensor *ig_flip(ig_graph *g, const ig_tensor *t, int axis)
{
    return ig_slice(g, t, axis, ig_size_sub(t->sizes[axis], 1), -1, t->sizes[axis]);
}

const ig_tensor *ig_stack(ig_graph *g, const ig_tensor *const *parts, size_t count, int axis)
{
    const ig_tensor **slices = IG_NEW(g->arena, const ig_tensor *, count);
    for (size_t i = 0; i < count; i++) {
        ig_expect_shape(g, parts[i], "one of the stacked tensors", parts[0]->rank, parts[0]->sizes);
        slices[i] = ig_insert_axis(g, parts[i], axis);
    }
    return ig_concat(g, slices, count, axis);
}

const ig_tensor *ig_join(ig_graph *g, const ig_tensor *a, const ig_tensor *b, int axis)
{
    return ig_concat(g, (const ig_tensor *[]){a, b}, 2, axis);
}

const ig_tensor *(ig_pad_axis)(ig_graph *g, const ig_tensor *t, int axis, ig_size before,
                               ig_size after, const ig_tensor *fill)
{
    ig_size befores[IG_MAX_AXES] = {0}, afters[IG_MAX_AXES] = {0};
    befores[axis] = before;
    afters[axis] = after;
    bool adds_nothing = ig_size_is_same(before, IG_SIZE(0)) && ig_size_is_same(after, IG_SIZE(0));
    return adds_nothing ? t : ig_pad(g, t, befores, afters, fill);
}

const ig_tensor *ig_cut_axis(ig_graph *g, const ig_tensor *t, int axis, int64_t length,
                             const ig_tensor *fill)
{
    ig_size parts = ig_size_ceil_div(t->sizes[axis], length);
    t = ig_pad_axis(g, t, axis, 0, ig_size_sub(ig_size_mul(parts, length), t->sizes[axis]), fill);
    return ig_replace_axes(g, t, axis, axis + 1, IG_SIZE_LIST(parts, length));
}

const ig_tensor *(ig_filled)(ig_graph *g, ingot_type type, double x, int rank, const ig_size *sizes)
{
    return ig_broadcast(g, ig_number(g, type, x), rank, sizes);
}

const ig_tensor *ig_row_major(ig_graph *g, const ig_tensor *t)
{
    return ig_wrap(g, ig_lay_out(g, t, t->rank, t->sizes, NULL), t->rank, t->sizes, NULL);
}

const ig_tensor *ig_positions(ig_graph *g, const ig_tensor *t, uint64_t axes)
{
    ig_size sizes[IG_MAX_AXES];
    for (int axis = 0; axis < t->rank; axis++)
        sizes[axis] = axes & IG_BIT(axis) ? t->sizes[axis] : ig_fixed_size(1);
    return ig_reshape(g, ig_iota(g, INGOT_INT32, ig_size_over(t, axes)), t->rank, sizes);
}

/* ---- Host tables ---- */

double *ig_host_table(ig_graph *g, int rank, const int64_t *shape)
{
    enum { MAX_ENTRIES = 1 << 26 };
    int64_t count = ig_shape_count(g, rank, shape);
    if (count > MAX_ENTRIES)
        ig_raise(g->arena, INGOT_LIMIT_EXCEEDED,
                 "it needs a table of shape %s, past the limit of %d entries",
                 ig_format_shape(g->arena, rank, shape), MAX_ENTRIES);
    return IG_NEW(g->arena, double, count);
}

const ig_tensor *ig_table_tensor(ig_graph *g, ingot_type type, int rank, const int64_t *shape,
                                 const double *entries)
{
    int64_t count = ig_shape_count(g, rank, shape);
    void *data = ig_alloc(g->arena, (size_t)count, ingot_type_size(type));
    for (int64_t i = 0; i < count; i++)
        ig_scalar_store(type, data, i,
                        ig_scalar_cast(INGOT_FLOAT64, type, (ig_scalar){.real = entries[i]}));
    return ig_constant(g, type, rank, shape, data);
}

/* ---- General views ---- */

const ig_index *(ig_mapping_axis)(ig_mapping *m, ig_size size)
{
    if (m->rank == IG_MAX_AXES)
        ig_raise(m->g->arena, INGOT_LIMIT_EXCEEDED, "a tensor's rank is past the limit of %d",
                 INGOT_MAX_RANK);
    size = m->sizes[m->rank] = ig_size_fit(size);
    return ig_index_var(m->g->indices, m->rank++, size.bound);
}

void ig_mapping_keep(ig_mapping *m, const ig_tensor *source, int first, int end)
{
    for (int axis = first; axis < end; axis++)
        m->from[axis].index = ig_mapping_axis(m, source->sizes[axis]);
}

const ig_index *ig_mapping_exact_div(ig_mapping *m, const ig_index *index, int64_t divisor)
{
    m->guards[m->guard_count++] = (ig_guard){ig_index_mod(m->g->indices, index, divisor), 1};
    return ig_index_div(m->g->indices, index, divisor);
}

const ig_tensor *ig_mapping_apply(const ig_mapping *m, const ig_tensor *source)
{
    ig_reindexing how = {.rank = m->rank,
                         .sizes = m->sizes,
                         .coordinates = m->from,
                         .guards = m->guards,
                         .guard_count = m->guard_count,
                         .fill = m->fill,
                         .wraps = m->wraps};
    return ig_reindex(m->g, source, &how);
}

const ig_tensor *ig_mapping_put(const ig_mapping *m, const ig_tensor *target, ig_updates updates)
{
    ig_reindexing how = {
        .rank = m->rank, .sizes = m->sizes, .coordinates = m->from, .wraps = m->wraps};
    return ig_scatter(m->g, target, &how, updates);
}
