/* Gathers, slices, repeats and padding, all lowered to views. */
#include "ops/indexing.h"

static int64_t wrapped_index(ig_graph *g, const ig_value *indices, int64_t i, int64_t extent)
{
    int64_t index = ig_value_element(g, indices, i).integer;
    return index < 0 && ig_type_is_signed(indices->type) ? index + extent : index;
}

/* Constant indices in even steps select a slice, which needs no index tensor. Null for others. */
static const ig_tensor *take_as_slice(ig_graph *g, const ig_tensor *x, const ig_tensor *indices,
                                      int axis)
{
    if (ig_is_empty(indices) || !indices->value->is_constant || indices->dynamic_axes ||
        x->sizes[axis].formula)
        return NULL;
    const ig_value *values = ig_flatten(g, indices, NULL);
    if (!ig_value_is_known(values))
        return NULL;
    int64_t extent = ig_extent(x, axis), start = wrapped_index(g, values, 0, extent), step = 1;
    /* A literal may have billions of elements, but two are enough to tell its step. */
    int64_t checked_count = values->kind == IG_LITERAL ? ig_min(values->count, 2) : values->count;
    for (int64_t i = 0; i < checked_count; i++) {
        int64_t index = wrapped_index(g, values, i, extent);
        if (index < 0 || index >= extent)
            return NULL;
        step = i == 1 ? index - start : step;
        if (index != start + i * step)
            return NULL;
    }
    const ig_tensor *slice = ig_slice(g, x, axis, start, step, ig_count(indices));
    return ig_replace_axes(g, slice, axis, axis + 1, indices->rank, indices->sizes);
}

ig_mapping ig_taking(ig_graph *g, const ig_tensor *x, const ig_tensor *indices, int axis)
{
    ig_expect_integer(g, indices, "the indices");
    ig_mapping m = {.g = g, .wraps = true};
    ig_mapping_keep(&m, x, 0, axis);
    for (int i = 0; i < indices->rank; i++)
        ig_mapping_axis(&m, indices->sizes[i]);
    ig_mapping_keep(&m, x, axis + 1, x->rank);
    m.from[axis].gathered = ig_align(g, indices, axis, m.rank);
    return m;
}

const ig_tensor *ig_take(ig_graph *g, const ig_tensor *x, const ig_tensor *indices, int axis)
{
    ig_mapping m = ig_taking(g, x, indices, axis);
    const ig_tensor *slice = take_as_slice(g, x, indices, axis);
    return slice ? slice : ig_mapping_apply(&m, x);
}

ig_mapping ig_taking_along(ig_graph *g, const ig_tensor *x, const ig_tensor *indices, int axis)
{
    ig_expect_rank(g, indices, "the index tensor", x->rank, x->rank);
    for (int i = 0; i < x->rank; i++) {
        if (i != axis && ig_size_less(x->sizes[i], indices->sizes[i]))
            ig_invalid(g, "indices of shape %s are larger than data of shape %s on axis %d",
                       ig_shape_text(g, indices), ig_shape_text(g, x), i);
    }
    ig_mapping m = {.g = g, .wraps = true};
    ig_mapping_keep(&m, indices, 0, indices->rank);
    m.from[axis] = (ig_coordinate){.gathered = indices};
    return m;
}

const ig_tensor *ig_take_along(ig_graph *g, const ig_tensor *x, const ig_tensor *indices, int axis)
{
    ig_mapping m = ig_taking_along(g, x, indices, axis);
    return ig_mapping_apply(&m, x);
}

ig_mapping ig_taking_points(ig_graph *g, const ig_tensor *x, const ig_tensor *indices,
                            int batch_axes)
{
    int last = indices->rank - 1;
    bool fits = batch_axes <= last && batch_axes + ig_extent(indices, last) <= x->rank;
    for (int axis = 0; fits && axis < batch_axes; axis++)
        fits = ig_size_equal(indices->sizes[axis], x->sizes[axis]);
    if (!fits)
        ig_invalid(g, "indices of shape %s do not fit data of shape %s with %d batch axes",
                   ig_shape_text(g, indices), ig_shape_text(g, x), batch_axes);
    int width = (int)ig_extent(indices, last);
    ig_mapping m = {.g = g, .wraps = true};
    ig_mapping_keep(&m, x, 0, batch_axes);
    for (int axis = batch_axes; axis < last; axis++)
        ig_mapping_axis(&m, indices->sizes[axis]);
    ig_mapping_keep(&m, x, batch_axes + width, x->rank);
    for (int i = 0; i < width; i++)
        m.from[batch_axes + i].gathered = ig_align(g, ig_select(g, indices, last, i), 0, m.rank);
    return m;
}

const ig_tensor *ig_take_points(ig_graph *g, const ig_tensor *x, const ig_tensor *indices,
                                int batch_axes)
{
    ig_mapping m = ig_taking_points(g, x, indices, batch_axes);
    return ig_mapping_apply(&m, x);
}

const ig_tensor *(ig_checked_positions)(ig_graph *g, const ig_tensor *positions, ig_size limit)
{
    ig_mapping m = {.g = g};
    ig_mapping_keep(&m, positions, 0, positions->rank);
    m.from[0] = (ig_coordinate){.gathered = positions};
    return ig_mapping_apply(&m, ig_iota(g, INGOT_INT32, limit));
}

const ig_tensor *ig_reverse_prefixes(ig_graph *g, const ig_tensor *x, const ig_tensor *lengths,
                                     int batch_axis, int time_axis)
{
    ig_expect_shape(g, lengths, "the list of lengths", 1, x->sizes + batch_axis);
    lengths = ig_checked_positions(g, lengths, ig_size_add(x->sizes[time_axis], 1));
    const ig_tensor *last = ig_align(g, ig_plus(g, lengths, -1), batch_axis, x->rank);
    const ig_tensor *times = ig_positions(g, x, IG_BIT(time_axis));
    const ig_tensor *mirrored = ig_sub(g, last, times);
    times = ig_where(g, ig_binary_number(g, IG_OP_LT, mirrored, 0), times, mirrored);
    return ig_take_along(g, x, ig_broadcast(g, times, x->rank, x->sizes), time_axis);
}

/* An end of a range, counted from the start and kept between the limits. Deciding by guards leaves
 * the result a simpler formula than a minimum and a maximum would. */
static ig_size resolve_end(ig_size end, ig_size extent, int64_t lowest, ig_size highest)
{
    if (ig_size_less(end, 0))
        end = ig_size_less(end, ig_size_sub(lowest, extent)) ? ig_fixed_size(lowest)
                                                             : ig_size_add(end, extent);
    /* Where they are equal, the choice that holds for more sizes is taken. */
    bool is_within = end.formula ? !ig_size_less(highest, end) : ig_size_less(end, highest);
    return is_within ? end : highest;
}

ig_steps ig_resolve_range(ig_graph *g, const ig_tensor *x, int axis, ig_size start, ig_size end,
                          int64_t step)
{
    if (step == 0)
        ig_invalid(g, "the step along axis %d is 0", axis);
    int64_t lowest = step > 0 ? 0 : -1;
    ig_size extent = x->sizes[axis], highest = ig_size_add(extent, lowest);
    start = resolve_end(start, extent, 0, highest);
    end = resolve_end(end, extent, lowest, highest);
    step = ig_clamp(step, -extent.bound - 1, extent.bound + 1);
    ig_size count = step > 0 ? ig_size_ceil_div(ig_size_sub(end, start), step)
                             : ig_size_ceil_div(ig_size_sub(start, end), -step);
    return (ig_steps){
        .start = start, .count = ig_size_less(count, 1) ? ig_fixed_size(0) : count, .step = step};
}

const ig_tensor *(ig_slice_range)(ig_graph *g, const ig_tensor *x, int axis, ig_size start,
                                  ig_size end, int64_t step)
{
    ig_steps steps = ig_resolve_range(g, x, axis, start, end, step);
    return ig_slice(g, x, axis, steps.start, steps.step, steps.count);
}

ig_size_list(ig_piece_sizes)(ig_graph *g, ig_size extent, ig_size each, int64_t count)
{
    ig_size *sizes = IG_NEW(g->arena, ig_size, count);
    for (int64_t i = 0; i < count; i++) {
        sizes[i] = ig_size_less(extent, each) ? extent : each;
        extent = ig_size_sub(extent, sizes[i]);
    }
    return (ig_size_list){sizes, (size_t)count};
}

void ig_split(ig_graph *g, const ig_tensor *x, int axis, ig_size_list sizes,
              const ig_tensor **pieces)
{
    ig_size extent = x->sizes[axis], start = ig_fixed_size(0);
    size_t done = 0;
    for (; done < sizes.count; done++) {
        ig_size size = sizes.items[done];
        if (ig_size_less(size, 0) || ig_size_less(ig_size_sub(extent, start), size))
            break;
        pieces[done] = ig_slice(g, x, axis, start, 1, size);
        start = ig_size_add(start, size);
    }
    if (done < sizes.count || !ig_size_equal(start, extent))
        ig_invalid(g, "axis %d of shape %s cannot be split into the sizes %s", axis,
                   ig_shape_text(g, x), ig_size_list_text(g, sizes));
}

static ig_size times(ig_graph *g, ig_size size, ig_size count)
{
    ig_checked_mul(g->arena, size.bound, count.bound);
    return ig_size_mul(size, count);
}

const ig_tensor *ig_repeat_whole(ig_graph *g, const ig_tensor *x, const ig_size *repeats)
{
    ig_mapping m = {.g = g};
    for (int axis = 0; axis < x->rank; axis++) {
        if (ig_size_less(repeats[axis], 0))
            ig_invalid(g, "axis %d cannot be repeated %" PRId64 " times", axis,
                       ig_size_now(repeats[axis]));
        ig_size size = x->sizes[axis];
        const ig_index *position = ig_mapping_axis(&m, times(g, size, repeats[axis]));
        if (!size.formula) {
            m.from[axis].index = ig_index_mod(g->indices, position, ig_max(size.bound, 1));
        } else if (ig_size_equal(repeats[axis], 1)) {
            m.from[axis].index = position;
        } else {
            const ig_tensor *positions = ig_iota(g, INGOT_INT32, m.sizes[axis]);
            positions = ig_align(g, ig_binary_size(g, IG_OP_REM, positions, size), axis, x->rank);
            m.from[axis] = (ig_coordinate){.gathered = positions, .is_inside = true};
        }
    }
    return ig_mapping_apply(&m, x);
}

const ig_tensor *ig_repeat_each(ig_graph *g, const ig_tensor *x, int axis, int64_t count)
{
    if (count == 1)
        return x;
    ig_mapping m = {.g = g};
    ig_mapping_keep(&m, x, 0, axis);
    const ig_index *position = ig_mapping_axis(&m, times(g, x->sizes[axis], IG_SIZE(count)));
    m.from[axis].index = ig_index_div(g->indices, position, ig_max(count, 1));
    ig_mapping_keep(&m, x, axis + 1, x->rank);
    return ig_mapping_apply(&m, x);
}

const ig_tensor *ig_extend(ig_graph *g, const ig_tensor *x, int axis, int64_t before, int64_t after,
                           ig_border border)
{
    x = ig_pad_axis(g, x, axis, ig_min(before, 0), ig_min(after, 0), NULL);
    before = ig_max(before, 0);
    after = ig_max(after, 0);
    if (before == 0 && after == 0)
        return x;
    ig_size extent = x->sizes[axis], last = ig_size_sub(extent, 1);
    ig_size padded = ig_size_add(ig_size_add(extent, before), after);
    ig_expect_within_limits(g, 1, &padded);
    if (extent.bound == 0)
        ig_invalid(g, "axis %d is empty, so it has no elements to pad with", axis);
    const ig_tensor *positions = ig_plus(g, ig_iota(g, INGOT_INT32, padded), (double)-before);
    if (border == IG_BORDER_WRAP) /* ig_take wraps the negative remainders */
        return ig_take(g, x, ig_binary_size(g, IG_OP_REM, positions, extent), axis);
    if (border == IG_BORDER_EDGE || extent.bound == 1) {
        positions = ig_binary_number(g, IG_OP_MAX, positions, 0);
        return ig_take(g, x, ig_binary_size(g, IG_OP_MIN, positions, last), axis);
    }
    const ig_tensor *phase =
        ig_binary_size(g, IG_OP_REM, ig_unary(g, IG_OP_ABS, positions), ig_size_mul(last, 2));
    const ig_tensor *from_end = ig_unary(g, IG_OP_ABS, ig_binary_size(g, IG_OP_SUB, phase, last));
    return ig_take(g, x, ig_sub(g, ig_size_number(g, INGOT_INT32, last), from_end), axis);
}

const ig_tensor *(ig_diagonals)(ig_graph *g, ig_size rows, ig_size columns)
{
    const ig_tensor *row = ig_align(g, ig_iota(g, INGOT_INT32, rows), 0, 2);
    return ig_sub(g, ig_iota(g, INGOT_INT32, columns), row);
}

const ig_tensor *ig_triangle(ig_graph *g, const ig_tensor *x, const ig_tensor *diagonal,
                             bool is_upper)
{
    ig_expect_rank(g, x, "the input", 2, INGOT_MAX_RANK);
    const ig_tensor *own = ig_diagonals(g, x->sizes[x->rank - 2], x->sizes[x->rank - 1]);
    const ig_tensor *is_kept =
        is_upper ? ig_binary(g, IG_OP_LE, diagonal, own) : ig_binary(g, IG_OP_LE, own, diagonal);
    return ig_where_number(g, is_kept, x, 0);
}

const ig_tensor *ig_depth_to_space(ig_graph *g, const ig_tensor *x, int64_t block,
                                   bool channels_outermost)
{
    ig_expect_rank(g, x, "the input", 4, 4);
    int64_t channels = ig_split_evenly(g, ig_extent(x, 1), block * block, "channels");
    const ig_tensor *blocks =
        channels_outermost
            ? IG_PERMUTE(g, ig_replace_axes(g, x, 1, 2, IG_SHAPE(channels, block, block)), 0, 1, 4,
                         2, 5, 3)
            : IG_PERMUTE(g, ig_replace_axes(g, x, 1, 2, IG_SHAPE(block, block, channels)), 0, 3, 4,
                         1, 5, 2);
    return ig_replace_axes(
        g, blocks, 2, 6,
        IG_SIZE_LIST(ig_size_mul(x->sizes[2], block), ig_size_mul(x->sizes[3], block)));
}

const ig_tensor *ig_space_to_depth(ig_graph *g, const ig_tensor *x, int64_t block,
                                   bool channels_outermost)
{
    ig_expect_rank(g, x, "the input", 4, 4);
    ig_size height = ig_split_size(g, x->sizes[2], block, "rows");
    ig_size width = ig_split_size(g, x->sizes[3], block, "columns");
    const ig_tensor *blocks =
        ig_replace_axes(g, x, 2, 4, IG_SIZE_LIST(height, block, width, block));
    int64_t channels = ig_checked_mul(g->arena, ig_extent(x, 1), block * block);
    blocks = channels_outermost ? IG_PERMUTE(g, blocks, 0, 1, 3, 5, 2, 4)
                                : IG_PERMUTE(g, blocks, 0, 3, 5, 1, 2, 4);
    return ig_replace_axes(g, blocks, 1, 4, IG_SHAPE(channels));
}
