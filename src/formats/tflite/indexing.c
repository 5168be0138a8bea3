/* Operators that slice, gather and scatter.
 *
 * Slice reads its bounds on the host. So a position that is computed, such as a loop's counter,
 * goes through Gather wherever the size of the result does not depend on it. */
#include <float.h>

#include "formats/tflite/reader.h"

/* The number of axes that an input has one element for. */
static int listed_axes(ig_tfl_reader *r, size_t index)
{
    int64_t count = ig_tfl_extent(ig_tfl_input(r, index), 0);
    count = count < 0 ? ig_tfl_input(r, 0)->rank : count;
    if (count > 2 * INGOT_MAX_RANK)
        ig_tfl_invalid(r, "input %zu has an element for each of %" PRId64 " axes", index, count);
    return (int)count;
}

/* `count` elements along an axis. Both numbers are int64 [1]. */
static ig_id take_window(ig_tfl_reader *r, ig_id x, int axis, ig_id start, ig_id count)
{
    return ig_tfl_emit(r, "Gather<axis=%d>(%u, Add(%u, Range(0, %u, 1)))", axis, x, start, count);
}

/* A size of -1 stands for all the rest. */
static ig_id slice(ig_tfl_reader *r)
{
    size_t count = 0;
    bool is_placed = ig_tfl_known_ints(r, 1, &count);
    const int64_t *sizes = ig_tfl_known_ints(r, 2, &count);
    if (is_placed || !sizes || count > INGOT_MAX_RANK)
        return ig_tfl_emit(r, "Slice($0, #1, Where(Equal(#2, -1), %d, Add(#1, #2)))", INT32_MAX);
    ig_id x = ig_tfl_stored(r, 0);
    for (int axis = 0; axis < (int)count; axis++) {
        if (sizes[axis] == ig_tfl_extent(ig_tfl_input(r, 0), axis) && sizes[axis] >= 0) {
            /* It can only start at 0. The extent is a hint, and this fails if that is wrong. */
            x = ig_tfl_emit(r, "Split<axis=%d>(%u, [%d])", axis, x, (int)sizes[axis]);
            continue;
        }
        ig_id start = ig_tfl_element(r, 1, axis);
        x = sizes[axis] < 0 ? ig_tfl_emit(r, "Slice(%u, %u, [%d], [%d])", x, start, INT32_MAX, axis)
                            : take_window(r, x, axis, start, ig_tfl_list(r, sizes + axis, 1));
    }
    return x;
}

enum { BEGIN_MASK, END_MASK, ELLIPSIS_MASK, NEW_AXIS_MASK, SHRINK_MASK, END_IS_OFFSET };

static bool is_masked(const ig_tfl_reader *r, int mask, int entry)
{
    return (unsigned)ig_tfl_int_option(r, mask) >> entry & 1;
}

/* One entry of x[...], as Python writes it. */
static ig_id apply_entry(ig_tfl_reader *r, ig_id x, int entry, int axis)
{
    if (is_masked(r, NEW_AXIS_MASK, entry))
        return ig_tfl_emit(r, "Unsqueeze(%u, [%d])", x, axis);
    bool from_edge = is_masked(r, BEGIN_MASK, entry), to_edge = is_masked(r, END_MASK, entry);
    if (is_masked(r, SHRINK_MASK, entry) && from_edge)
        return ig_tfl_emit(r, "Gather<axis=%d>(%u, 0)", axis, x);
    if (is_masked(r, SHRINK_MASK, entry))
        return ig_tfl_emit(r, "Gather<axis=%d>(%u, Reshape(%u, []))", axis, x,
                           ig_tfl_element(r, 1, entry));
    size_t count;
    const int64_t *steps = ig_tfl_known_ints(r, 3, &count);
    if (from_edge && to_edge && steps && (size_t)entry < count && steps[entry] == 1)
        return x;
    ig_id step = ig_tfl_element(r, 3, entry), start, end;
    start =
        from_edge ? ig_tfl_emit(r, "Where(Less(%u, 0), -1, 0)", step) : ig_tfl_element(r, 1, entry);
    end = to_edge ? ig_tfl_emit(r, "Mul(Sign(%u), %d)", step, INT32_MAX)
                  : ig_tfl_element(r, 2, entry);
    if (!to_edge && ig_tfl_byte_option(r, END_IS_OFFSET))
        end = ig_tfl_emit(r, "Add(%u, Where(Less(%u, 0), Add(%u, %u), %u))", end, start, start,
                          ig_tfl_extent_of(r, x, axis), start);
    return ig_tfl_emit(r, "Slice(%u, %u, %u, [%d], %u)", x, start, end, axis, step);
}

/* The entries after an ellipsis count their axes from the end, so the rank need not be known. */
static ig_id strided_slice(ig_tfl_reader *r)
{
    int count = listed_axes(r, 1), ellipsis = 0;
    ig_id x = ig_tfl_stored(r, 0);
    while (ellipsis < count && !is_masked(r, ELLIPSIS_MASK, ellipsis))
        ellipsis++;
    for (int i = 0, kept = 0; i < count; i++) {
        if (i == ellipsis) {
            kept = 0;
            continue;
        }
        int entry = i < ellipsis ? i : count - (i - ellipsis);
        x = apply_entry(r, x, entry, i < ellipsis ? kept : -1 - kept);
        kept += is_masked(r, NEW_AXIS_MASK, entry) || !is_masked(r, SHRINK_MASK, entry);
    }
    return x;
}

/* Writes the update into `x`, along this axis and those after it. Its start is moved back until it
 * fits. TensorScatter writes a KV cache in place, and wants an axis for the batch. */
static ig_id update_from(ig_tfl_reader *r, ig_id x, int axis)
{
    const ig_tfl_tensor *whole = ig_tfl_input(r, 0), *part = ig_tfl_input(r, 1);
    ig_id update = ig_tfl_stored(r, 1);
    if (axis == listed_axes(r, 2))
        return update;
    if (ig_tfl_extent(part, axis) == ig_tfl_extent(whole, axis) && ig_tfl_extent(part, axis) >= 0)
        return update_from(r, x, axis + 1);
    ig_id count = ig_tfl_extent_of(r, update, axis), extent = ig_tfl_extent_of(r, x, axis);
    ig_id start =
        ig_tfl_emit(r, "Min(Max(%u, 0), Sub(%u, %u))", ig_tfl_element(r, 2, axis), extent, count);
    ig_id window = update_from(r, take_window(r, x, axis, start, count), axis + 1);
    return ig_tfl_emit(
        r, "Squeeze(TensorScatter<axis=%d>(Unsqueeze(%u, [0]), Unsqueeze(%u, [0]), %u), [0])",
        axis + 1, x, window, start);
}

static ig_id update_slice(ig_tfl_reader *r)
{
    /* The extents are hints, and this fails if they wrongly said that the update is the whole. */
    return ig_tfl_emit(r, "Reshape<allowzero=1>(%u, Shape($0))",
                       update_from(r, ig_tfl_stored(r, 0), 0));
}

static ig_id reverse(ig_tfl_reader *r)
{
    ig_id back = ig_tfl_emit(r, "Expand(-1, Shape(Reshape($1, [-1])))");
    return ig_tfl_emit(r, "Slice($0, %u, Mul(%u, %d), $1, %u)", back, back, INT32_MAX, back);
}

/* ---- Gathering ---- */

/* Moves `count` axes from `from` to `to`, which is before it. */
static ig_id move_axes(ig_tfl_reader *r, ig_id x, int rank, int from, int count, int to)
{
    int64_t *order = IG_NEW(r->arena, int64_t, rank);
    for (int axis = 0; axis < rank; axis++) {
        bool stays = axis < to || axis >= from + count;
        order[axis] = stays ? axis : axis < to + count ? axis - to + from : axis - count;
    }
    return ig_tfl_emit(r, "Transpose<perm=%u>(%u)", ig_tfl_list(r, order, (size_t)rank), x);
}

static ig_id gather(ig_tfl_reader *r)
{
    int axis = ig_tfl_int_option(r, 0), batch = ig_tfl_int_option(r, 1);
    int rank = ig_tfl_input(r, 0)->rank, index_rank = ig_tfl_input(r, 1)->rank;
    batch += batch < 0 ? index_rank : 0;
    if (batch == 0)
        return ig_tfl_emit(r, "Gather<axis=%d>($0, $1)", axis);
    axis += axis < 0 ? rank : 0;
    if (batch < 0 || batch > axis || batch > index_rank || axis >= rank)
        ig_tfl_invalid(r, "axis %d and %d batch axes do not fit the ranks %d and %d", axis, batch,
                       rank, index_rank);
    ig_id y = ig_tfl_emit(r, "GatherND<batch_dims=%d>(%u, Unsqueeze($1, [-1]))", batch,
                          move_axes(r, ig_tfl_stored(r, 0), rank, axis, 1, batch));
    return move_axes(r, y, rank - 1 + index_rank - batch, index_rank, axis - batch, batch);
}

/* The rows are chosen first, so that the table stays quantised. */
static ig_id embedding(ig_tfl_reader *r)
{
    ig_tfl_tensor table = ig_tfl_as_weights(r, 1);
    ig_id rows = ig_tfl_emit(r, "Gather(%u, $0)", table.stored[0]);
    if (!table.is_quantized)
        return ig_tfl_decode(r, &table, rows);
    ig_tfl_quantization q = *table.quantization;
    if (r->model->values.items[q.scale].weights->rank > 0 && (q.block || q.axis == 0)) {
        q.scale = ig_tfl_emit(r, "Gather(%u, $0)", q.scale);
        q.zero_point = q.has_offset ? ig_tfl_emit(r, "Gather(%u, $0)", q.zero_point) : IG_NO_VALUE;
    }
    return ig_tfl_dequantize(r, rows, &q);
}

/* OneHot would count a negative index from the end. */
static ig_id one_hot(ig_tfl_reader *r)
{
    return ig_tfl_emit(r,
                       "OneHot<axis=%d>(Where(Less(#0, 0), #1, #0), $1, "
                       "Concat<axis=0>(Reshape($3, [1]), Reshape($2, [1])))",
                       ig_tfl_int_option(r, 0));
}

static ig_id reverse_sequence(ig_tfl_reader *r)
{
    int time = ig_tfl_int_option(r, 0), batch = ig_tfl_int_option(r, 1);
    int rank = ig_tfl_input(r, 0)->rank;
    if (time < 0 || batch < 0 || time >= rank || batch >= rank || time == batch)
        ig_tfl_invalid(r, "the axes %d and %d do not fit rank %d", time, batch, rank);
    /* ReverseSequence wants them to be the first two. */
    int64_t order[INGOT_MAX_RANK] = {time, batch}, back[INGOT_MAX_RANK];
    for (int axis = 0, next = 2; axis < rank; axis++) {
        back[axis] = axis == time ? 0 : axis == batch ? 1 : next++;
        order[back[axis]] = axis;
    }
    ig_id x = ig_tfl_emit(r, "Transpose<perm=%u>($0)", ig_tfl_list(r, order, (size_t)rank));
    return ig_tfl_emit(r, "Transpose<perm=%u>(ReverseSequence(%u, #1))",
                       ig_tfl_list(r, back, (size_t)rank), x);
}

static ig_id set_values_and_indices(ig_tfl_reader *r, ig_id values, ig_id indices)
{
    ig_tfl_set_output(r, 1, ig_tfl_cast(r, indices, ig_tfl_output(r, 1)->type));
    return values;
}

static ig_id top_k(ig_tfl_reader *r)
{
    const ig_id *top = ig_tfl_emit_many(r, 2, "TopK($0, $1)");
    return set_values_and_indices(r, top[0], top[1]);
}

static ig_id unique(ig_tfl_reader *r)
{
    const ig_id *distinct = ig_tfl_emit_many(r, 3, "Unique<sorted=0>($0)");
    return set_values_and_indices(r, distinct[0], distinct[2]);
}

/* ---- Scattering ---- */

static ig_id sparse_to_dense(ig_tfl_reader *r)
{
    ig_id points = ig_tfl_emit(r, "Reshape($0, Concat<axis=0>([-1], Shape($1)))");
    return ig_tfl_emit(r, "ScatterND(Expand($3, $1), %u, Expand($2, Shape<end=1>(%u)))", points,
                       points);
}

/* The variant is what an empty segment holds: 0, 1, or an end of the type's range. */
enum { LOWEST = -1, HIGHEST = 2 };

/* A negative id drops its row, into a spare segment at the end. */
static ig_id segments(ig_tfl_reader *r)
{
    int variant = r->op.row->variant;
    double largest = ig_type_is_float(r->op.type) ? FLT_MAX : 0x1p31;
    double empty = variant == LOWEST ? -largest : variant == HIGHEST ? largest : variant;
    ig_id count = r->op.row->code == TFL_SEGMENT_SUM
                      ? ig_tfl_emit(r, "Add(Max(ReduceMax(#1), -1), 1)")
                      : ig_tfl_emit(r, "Reshape(#2, [1])");
    ig_id all = ig_tfl_emit(r, "Expand(%g, Concat<axis=0>(Add(%u, 1), Shape<start=%d>($0)))", empty,
                            count, ig_tfl_input(r, 1)->rank);
    return ig_tfl_emit(
        r, "Slice(ScatterND<reduction=%s>(%u, Unsqueeze(Max(#1, -1), [-1]), $0), [0], [-1])",
        r->op.row->text, all);
}

/* clang-format off */
const ig_tfl_row ig_tfl_indexing[] = {
    {TFL_DYNAMIC_UPDATE_SLICE, IG_TFL_MOVES, .translate = update_slice},
    {TFL_EMBEDDING_LOOKUP, .translate = embedding},
    {TFL_GATHER, IG_TFL_MOVES, .translate = gather},
    {TFL_GATHER_ND, IG_TFL_MOVES, .text = "GatherND($0, $1)"},
    {TFL_ONE_HOT, IG_TFL_MOVES, .translate = one_hot},
    {TFL_REVERSE_SEQUENCE, IG_TFL_MOVES, .translate = reverse_sequence},
    {TFL_REVERSE_V2, IG_TFL_MOVES, .translate = reverse},
    {TFL_SCATTER_ND, .text = "ScatterND<reduction=add>(Expand(0.0, $2), $0, $1)"},
    {TFL_SEGMENT_SUM, 0, 0, segments, "add"},
    {TFL_SLICE, IG_TFL_MOVES, .translate = slice},
    {TFL_SPARSE_TO_DENSE, IG_TFL_MOVES, .translate = sparse_to_dense},
    {TFL_STRIDED_SLICE, IG_TFL_MOVES, .translate = strided_slice},
    {TFL_TOPK_V2, IG_TFL_MOVES, .translate = top_k},
    {TFL_UNIQUE, IG_TFL_MOVES, .translate = unique},
    {TFL_UNSORTED_SEGMENT_MAX, 0, LOWEST, segments, "max"},
    {TFL_UNSORTED_SEGMENT_MIN, 0, HIGHEST, segments, "min"},
    {TFL_UNSORTED_SEGMENT_PROD, 0, 1, segments, "mul"},
    {TFL_UNSORTED_SEGMENT_SUM, 0, 0, segments, "add"},
    {TFL_WHERE, IG_TFL_MOVES | IG_TFL_CASTS, .text = "Transpose(NonZero($0))"},
    {0}
};
/* clang-format on */
