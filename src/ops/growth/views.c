/* The rules for operators that move elements along an axis that grows. */
#include "ops/growth/rules.h"
#include "ops/indexing.h"
#include "ops/scatter.h"

/* `t`, which was made from `source` by a change along one axis. */
static const ig_tensor *mark_along(ig_growth *growth, const ig_tensor *t, const ig_tensor *source,
                                   int axis, int64_t slope)
{
    ig_facts facts = *ig_growth_facts(growth, source);
    facts.padding = facts.slopes[axis] || slope ? IG_PADDING_ANY : facts.padding;
    facts.slopes[axis] = slope;
    facts.state_buffer = NULL;
    facts.elements = NULL;
    return ig_growth_mark(growth, t, facts);
}

/* x[start + i] for each i below `count`, with places outside `x` moved to its nearest end. */
static const ig_tensor *take_from(ig_growth *growth, const ig_tensor *x, int axis, ig_affine start,
                                  int64_t count)
{
    ig_graph *g = growth->g;
    const ig_tensor *first = ig_growth_scalar(growth, start);
    const ig_tensor *places = ig_add(g, ig_iota(g, INGOT_INT32, count), first);
    return ig_take(g, x, ig_between(g, places, 0, (double)ig_extent(x, axis) - 1), axis);
}

/* ---- Reshape ---- */

/* Whether the true elements of `x` keep their places when it is simply reshaped to `y`. They do if
 * as many rows come before each growing axis; a lone one may also split or merge with those after.
 */
static bool keeps_places(const ig_growth *growth, const ig_tensor *x, const ig_tensor *y)
{
    uint64_t from = ig_growth_facts(growth, x)->axes, to = ig_growth_facts(growth, y)->axes;
    bool is_lone = !(from & (from - 1));
    for (; from && to; from &= from - 1, to &= to - 1) {
        int a = __builtin_ctzll(from), b = __builtin_ctzll(to);
        ig_affine gap =
            ig_affine_sub(ig_growth_extent(growth, x, a), ig_growth_extent(growth, y, b));
        if (ig_count_over(x, ig_axis_range(0, a)) != ig_count_over(y, ig_axis_range(0, b)) ||
            (!is_lone && (gap.last || gap.slope)))
            return false;
    }
    return !from && !to;
}

/* The elements in each of the rows that come before the one growing axis. */
static ig_affine row_length(const ig_growth *growth, const ig_tensor *t)
{
    uint64_t axes = ig_growth_facts(growth, t)->axes;
    if (__builtin_popcountll(axes) != 1 || ig_count(t) == 0)
        ig_growth_refuse(growth, "it mixes axes that grow with the cache");
    int axis = __builtin_ctzll(axes);
    int64_t inner = ig_count_over(t, ig_axis_range(axis + 1, t->rank));
    return (ig_affine){ig_extent(t, axis) * inner, ig_growth_extent(growth, t, axis).slope * inner};
}

/* From positions in rows of `from` elements to the same ones in rows of `to`. */
static const ig_tensor *change_rows(const ig_growth *growth, const ig_tensor *positions,
                                    ig_affine from, ig_affine to)
{
    ig_graph *g = growth->g;
    const ig_tensor *row = ig_div(g, positions, ig_growth_scalar(growth, from));
    return ig_add(g, positions, ig_mul(g, row, ig_growth_scalar(growth, ig_affine_sub(to, from))));
}

void ig_grow_reshape(ig_growth *growth, ig_call *call, uint64_t shaping)
{
    ig_graph *g = call->g;
    const ig_tensor *x = call->inputs[0];
    const ig_tensor *shape = call->node->inputs.count > 1 ? call->inputs[1] : NULL;
    const ig_affine *wanted = ig_growth_facts(growth, shape)->elements;
    for (int64_t i = 0; shape && wanted && i < ig_count(shape); i++) {
        if (wanted[i].slope && !ig_growth_decide(growth, ig_affine_plus(wanted[i], -1)))
            ig_growth_refuse(growth, "an extent that follows the cache's length is not positive");
    }
    ig_growth_lower(growth, call, shaping);
    const ig_tensor *y = call->outputs[0];
    if (keeps_places(growth, x, y)) {
        call->outputs[0] = ig_growth_inherit(growth, y, x);
        return;
    }
    ig_affine from = row_length(growth, x), to = row_length(growth, y);
    const ig_tensor *places = ig_iota(g, INGOT_INT32, ig_count(y));
    places = change_rows(growth, places, (ig_affine){to.last, 0}, to);
    places = change_rows(growth, places, from, (ig_affine){from.last, 0});
    places = ig_between(g, places, 0, (double)ig_count(x) - 1);
    const ig_tensor *moved = ig_take(g, ig_reshape(g, x, IG_SHAPE(ig_count(x))), places, 0);
    call->outputs[0] = ig_growth_mark(growth, ig_reshape(g, moved, y->rank, ig_shape(y)),
                                      *ig_growth_facts(growth, y));
}

/* ---- Slice ---- */

static ig_affine resolve_bound(ig_growth *growth, ig_affine bound, ig_affine extent)
{
    if (ig_growth_decide(growth, bound))
        return ig_growth_decide(growth, ig_affine_sub(extent, bound)) ? bound : extent;
    bound = (ig_affine){bound.last + extent.last, bound.slope + extent.slope};
    return ig_growth_decide(growth, bound) ? bound : (ig_affine){0};
}

static const ig_tensor *slice_axis(ig_growth *growth, const ig_tensor *x, int axis, ig_affine start,
                                   ig_affine end, int64_t step)
{
    ig_graph *g = growth->g;
    ig_affine extent = ig_growth_extent(growth, x, axis);
    if (!extent.slope && !start.slope && !end.slope)
        return mark_along(growth, ig_slice_range(g, x, axis, start.last, end.last, step), x, axis,
                          0);
    if (step != 1)
        ig_growth_refuse(growth, "a slice that follows the cache's length must have a step of 1");
    start = resolve_bound(growth, start, extent);
    ig_affine count = ig_affine_sub(resolve_bound(growth, end, extent), start);
    if (!ig_growth_decide(growth, ig_affine_plus(count, -1)))
        start = count = (ig_affine){0};
    if (count.last == extent.last && count.slope == extent.slope)
        return x;
    const ig_tensor *y = start.slope ? take_from(growth, x, axis, start, count.last)
                                     : ig_slice(g, x, axis, start.last, 1, count.last);
    return mark_along(growth, y, x, axis, count.slope);
}

void ig_grow_slice(ig_growth *growth, ig_call *call, uint64_t shaping)
{
    const ig_tensor *x = call->inputs[0];
    ig_call checked = ig_growth_copy_call(call);
    for (size_t i = 0; i < call->node->inputs.count; i++)
        checked.inputs[i] =
            shaping & IG_BIT(i) ? ig_growth_freeze(growth, call->inputs[i], 0) : call->inputs[i];
    ig_call_run(&checked);
    size_t count = ig_attribute_or_input(&checked, "starts", 1).count;
    const ig_affine *starts = ig_growth_read(growth, call, "starts", 1);
    const ig_affine *ends = ig_growth_read(growth, call, "ends", 2);
    ig_ints axes = ig_attribute_or_input(call, "axes", 3);
    ig_ints steps = ig_attribute_or_input(call, "steps", 4);
    for (size_t i = 0; i < count; i++)
        x = slice_axis(growth, x,
                       ig_axis(call->g, axes.items ? axes.items[i] : (int64_t)i, x->rank),
                       starts[i], ends[i], steps.items ? steps.items[i] : 1);
    call->outputs[0] = x;
}

/* ---- Concat ---- */

const ig_tensor *ig_growth_write(const ig_call *call, const ig_tensor *past,
                                 const ig_tensor *starts, const ig_tensor *rows, int axis,
                                 int64_t extent)
{
    ig_growth *growth = call->context->growth;
    ig_facts facts = *ig_growth_facts(growth, past);
    bool fits = facts.state_buffer && ig_count(past) > 0 && !(facts.axes & ~IG_BIT(axis)) &&
                !ig_growth_facts(growth, rows)->axes;
    for (int i = 0; fits && i < past->rank; i++)
        fits = i == axis ? extent <= ig_extent(facts.state_buffer, i)
                         : ig_extent(past, i) == ig_extent(facts.state_buffer, i);
    if (!fits)
        return NULL;
    facts.state_buffer = ig_put_from(call->g, facts.state_buffer, starts, rows, axis, false);
    return ig_growth_mark(growth, ig_slice(call->g, facts.state_buffer, axis, 0, 1, extent), facts);
}

static const ig_tensor *join(const ig_call *call, const ig_tensor *a, const ig_tensor *b, int axis)
{
    ig_graph *g = call->g;
    ig_growth *growth = call->context->growth;
    const ig_tensor *y = ig_join(g, a, b, axis);
    ig_affine length = ig_growth_extent(growth, a, axis);
    if (ig_extent(b, axis) == 0)
        return a;
    /* Rows at a constant place would be joined by a view of the whole home, and not written. */
    const ig_tensor *start =
        ig_growth_scalar(growth, (ig_affine){length.last, growth->most_padding ? length.slope : 1});
    const ig_tensor *in_place = ig_growth_write(call, a, start, b, axis, ig_extent(y, axis));
    if (in_place)
        return in_place;
    if (length.slope) {
        const ig_tensor *moved =
            take_from(growth, b, axis, ig_affine_sub((ig_affine){0}, length), ig_extent(y, axis));
        const ig_tensor *places = ig_positions(g, y, IG_BIT(axis));
        y = ig_where(g, ig_binary(g, IG_OP_LT, places, start), y, moved);
    }
    ig_facts facts = {0};
    for (int i = 0; i < a->rank; i++)
        facts.slopes[i] = ig_growth_extent(growth, a, i).slope;
    facts.slopes[axis] += ig_growth_extent(growth, b, axis).slope;
    return ig_growth_mark(growth, y, facts);
}

const ig_tensor *ig_growth_append(const ig_call *call, const ig_tensor *past, const ig_tensor *rows,
                                  int axis)
{
    ig_growth *growth = call->context->growth;
    if (!growth)
        return ig_join(call->g, past, rows, axis);
    if (ig_growth_facts(growth, past)->axes & ~IG_BIT(axis))
        ig_growth_refuse(growth, "its past grows along another axis than that of the places");
    return ig_growth_zero(growth, join(call, past, rows, axis), UINT64_MAX);
}

void ig_grow_concat(ig_growth *growth, ig_call *call, uint64_t shaping)
{
    ig_growth_lower(growth, call, shaping);
    const ig_tensor *y = call->inputs[0];
    int axis = ig_axis_attribute(call, 0, y->rank);
    size_t count = call->node->inputs.count;
    bool moves = ig_growth_facts(growth, y)->state_buffer;
    for (size_t i = 0; i + 1 < count; i++)
        moves |= ig_growth_extent(growth, call->inputs[i], axis).slope != 0;
    for (size_t i = 1; moves && i < count; i++)
        y = join(call, y, call->inputs[i], axis);
    call->outputs[0] = moves ? y : call->outputs[0];
}

/* ---- Gathers and scatters ---- */

/* Indices for `width` axes of `x` from `first` on, which are their last axis if there are several.
 * They count back from the true extents, and those outside them stay out of range. */
static const ig_tensor *resolve_indices(ig_growth *growth, const ig_tensor *x,
                                        const ig_tensor *indices, int first, int64_t width)
{
    ig_graph *g = growth->g;
    ig_facts facts = *ig_growth_facts(growth, indices);
    ig_affine extents[INGOT_MAX_RANK];
    for (int i = 0; i < width; i++)
        extents[i] = ig_growth_extent(growth, x, first + i);
    indices = indices->type == INGOT_INT32 ? indices : ig_cast(g, indices, INGOT_INT64);
    const ig_tensor *ends = ig_growth_evaluate(growth, indices->type, width > 1, &width, extents);
    const ig_tensor *is_negative = ig_binary_number(g, IG_OP_LT, indices, 0);
    indices = ig_where(g, is_negative, ig_add(g, indices, ends), indices);
    const ig_tensor *is_below = ig_binary(g, IG_OP_LT, indices, ends);
    const ig_tensor *is_inside =
        ig_binary(g, IG_OP_AND, is_below, ig_number_binary(g, IG_OP_LE, 0, indices));
    facts.elements = NULL;
    facts.padding = IG_PADDING_ANY;
    return ig_growth_mark(growth, ig_where_number(g, is_inside, indices, INT32_MAX), facts);
}

static void gather(ig_growth *growth, ig_call *call, int first, int64_t width)
{
    const ig_tensor *x = call->inputs[0], *indices = call->inputs[1];
    if (ig_growth_facts(growth, x)->axes & ig_axis_range(first, first + (int)width))
        indices = resolve_indices(growth, x, indices, first, width);
    call->inputs[1] = ig_growth_zero(growth, indices, UINT64_MAX);
    ig_growth_lower(growth, call, 0);
}

void ig_grow_gather(ig_growth *growth, ig_call *call, uint64_t shaping)
{
    (void)shaping;
    ig_expect_integer(call->g, call->inputs[1], "the indices");
    gather(growth, call, ig_axis_attribute(call, 0, call->inputs[0]->rank), 1);
}

/* How many coordinates a point has. */
static int64_t point_width(ig_growth *growth, const ig_call *call, int64_t batch_axes)
{
    const ig_tensor *points = call->inputs[1];
    ig_expect_integer(call->g, points, "the indices");
    ig_expect_rank(call->g, points, "the index tensor", 1, INGOT_MAX_RANK);
    ig_affine width = ig_growth_extent(growth, points, points->rank - 1);
    if (width.slope || width.last < 1 || batch_axes < 0 ||
        batch_axes > call->inputs[0]->rank - width.last)
        ig_growth_refuse(growth, "its indices do not fit its data");
    return width.last;
}

void ig_grow_gather_points(ig_growth *growth, ig_call *call, uint64_t shaping)
{
    (void)shaping;
    int64_t batch_axes = ig_int_attribute(call, "batch_dims", 0);
    int64_t width = point_width(growth, call, batch_axes);
    gather(growth, call, (int)batch_axes, width);
}

/* The updates in the padding go to a spare place along the first axis, which is then cut off. */
void ig_grow_scatter_points(ig_growth *growth, ig_call *call, uint64_t shaping)
{
    ig_graph *g = call->g;
    const ig_tensor *x = call->inputs[0];
    int64_t width = point_width(growth, call, 0);
    const ig_tensor *points = resolve_indices(growth, x, call->inputs[1], 0, width);
    ig_affine spare[INGOT_MAX_RANK] = {{ig_extent(x, 0), 0}};
    const ig_tensor *nowhere = ig_growth_evaluate(growth, points->type, 1, &width, spare);
    call->inputs[1] = ig_growth_fill(growth, points, UINT64_MAX, nowhere);
    int64_t slope = ig_growth_extent(growth, x, 0).slope;
    call->inputs[0] = mark_along(growth, ig_pad_axis(g, x, 0, 0, 1, NULL), x, 0, slope);
    ig_growth_lower(growth, call, shaping);
    const ig_tensor *y = call->outputs[0];
    call->outputs[0] = mark_along(growth, ig_slice(g, y, 0, 0, 1, ig_extent(x, 0)), y, 0, slope);
}
