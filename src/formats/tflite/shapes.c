/* Operators that rearrange, join, split or pad tensors, and those that make one from a shape. */
#include "formats/tflite/reader.h"

static ig_id reshape(ig_tfl_reader *r)
{
    if (ig_tfl_has_input(r, 1) && ig_tfl_input(r, 1)->rank == 1)
        return ig_tfl_emit(r, "Reshape<allowzero=1>($0, $1)");
    ig_id shape = ig_tfl_list_option(r, 0, 4);
    const ig_weights *extents = r->model->values.items[shape].weights;
    /* Old converters write a scalar's shape as [0]. */
    if (extents->count == 1 && *(const int64_t *)extents->data == 0)
        return ig_tfl_emit(r, "Reshape($0, [])");
    return ig_tfl_emit(r, "Reshape<allowzero=1>($0, %u)", shape);
}

static ig_id squeeze(ig_tfl_reader *r)
{
    return ig_tfl_emit(r, "Squeeze($0, %u)", ig_tfl_list_option(r, 0, 4));
}

static ig_id transpose(ig_tfl_reader *r)
{
    size_t count;
    const int64_t *order = ig_tfl_known_ints(r, 1, &count);
    if (!order)
        ig_tfl_unsupported(r, "the order of the axes is supported only as a constant");
    return ig_tfl_emit(r, "Transpose<perm=%u>($0)", ig_tfl_list(r, order, count));
}

/* ---- Joining and splitting ---- */

static ig_id concatenate(ig_tfl_reader *r)
{
    ig_id_list parts = ig_tfl_values(r);
    return ig_tfl_emit(r, "Concat<axis=%d>(%p)", ig_tfl_int_option(r, 0), (void *)&parts);
}

/* PACK and UNPACK have a count, and then this. */
enum { PACKED_AXIS = 1 };

static ig_id pack(ig_tfl_reader *r)
{
    int axis = ig_tfl_int_option(r, PACKED_AXIS);
    ig_id_list parts = ig_tfl_values(r);
    for (size_t i = 0; i < parts.count; i++)
        parts.items[i] = ig_tfl_emit(r, "Unsqueeze(%u, [%d])", parts.items[i], axis);
    return ig_tfl_emit(r, "Concat<axis=%d>(%p)", axis, (void *)&parts);
}

/* Without `sizes`, the pieces are equal. */
static ig_id set_pieces(ig_tfl_reader *r, int input, int axis, ig_id sizes)
{
    size_t count = r->op.outputs.count;
    const ig_id *pieces = ig_tfl_emit_many(r, count, "Split<axis=%d>($%d, %u)", axis, input, sizes);
    bool unpacks = r->op.row->code == TFL_UNPACK;
    for (size_t i = 0; i < count; i++)
        ig_tfl_set_output(
            r, i, unpacks ? ig_tfl_emit(r, "Squeeze(%u, [%d])", pieces[i], axis) : pieces[i]);
    return IG_NO_VALUE;
}

static ig_id unpack(ig_tfl_reader *r)
{
    return set_pieces(r, 0, ig_tfl_int_option(r, PACKED_AXIS), IG_NO_VALUE);
}

static ig_id split(ig_tfl_reader *r)
{
    return set_pieces(r, 1, ig_tfl_known_int(r, 0, "the axis"), IG_NO_VALUE);
}

/* A size of -1 stands for what the others leave. */
static ig_id split_by_sizes(ig_tfl_reader *r)
{
    int axis = ig_tfl_known_int(r, 2, "the axis");
    size_t count = 0;
    const int64_t *known = ig_tfl_known_ints(r, 1, &count);
    while (count > 0 && known[count - 1] >= 0)
        count--;
    if (known && count == 0)
        return set_pieces(r, 0, axis, ig_tfl_stored(r, 1));
    ig_id rest = ig_tfl_emit(r, "Sub(%u, ReduceSum(Max(#1, 0)))",
                             ig_tfl_extent_of(r, ig_tfl_stored(r, 0), axis));
    return set_pieces(r, 0, axis, ig_tfl_emit(r, "Where(Equal(#1, -1), %u, #1)", rest));
}

/* ---- Padding. The amounts are [axes, 2], and Pad takes all the first ones first. ---- */

#define AMOUNTS(input) "Reshape(Transpose(#" #input "), [-1])"

static ig_id pad(ig_tfl_reader *r)
{
    ig_id fill = ig_tfl_has_input(r, 2) ? ig_tfl_value(r, 2) : IG_NO_VALUE;
    return ig_tfl_emit(r, "Pad($0, " AMOUNTS(1) ", %u)", fill);
}

/* The symmetric mode repeats the edge, which no mode of Pad does. */
static ig_id mirror_pad(ig_tfl_reader *r)
{
    if (!ig_tfl_byte_option(r, 0))
        return ig_tfl_emit(r, "Pad<mode=reflect>($0, " AMOUNTS(1) ")");
    ig_id x = ig_tfl_stored(r, 0);
    int64_t rank = ig_tfl_extent(ig_tfl_input(r, 1), 0);
    if (rank < 0 || rank > INGOT_MAX_RANK)
        ig_tfl_invalid(r, "it has amounts for %" PRId64 " axes", rank);
    for (int axis = 0; axis < rank; axis++) {
        ig_id before = ig_tfl_element(r, 1, 2 * axis), after = ig_tfl_element(r, 1, 2 * axis + 1);
        ig_id flipped = ig_tfl_emit(r, "Slice(%u, [-1], [%d], [%d], [-1])", x, INT32_MIN, axis);
        ig_id extent = ig_tfl_extent_of(r, x, axis);
        x = ig_tfl_emit(
            r, "Concat<axis=%d>(Slice(%u, Sub(%u, %u), %u, [%d]), %u, Slice(%u, [0], %u, [%d]))",
            axis, flipped, extent, before, extent, axis, x, flipped, after, axis);
    }
    return x;
}

ig_id ig_tfl_spread(ig_tfl_reader *r, ig_id x, int axis, ig_id gap, ig_id fill)
{
    ig_id spaced = ig_tfl_emit(r, "Pad(Unsqueeze(%u, [%d]), Concat<axis=0>([0], %u), %u, [%d])", x,
                               axis + 1, gap, fill, axis + 1);
    ig_id length = ig_tfl_emit(r, "Mul(%u, Add(%u, 1))", ig_tfl_extent_of(r, x, axis), gap);
    return ig_tfl_emit(r,
                       "Slice(Reshape<allowzero=1>(%u, Concat<axis=0>(Shape<end=%d>(%u), %u, "
                       "Shape<start=%d>(%u))), [0], Sub(%u, %u), [%d])",
                       spaced, axis, x, length, axis + 1, x, length, gap, axis);
}

static ig_id dilate(ig_tfl_reader *r)
{
    ig_id x = ig_tfl_value(r, 0), fill = ig_tfl_value(r, 2);
    for (int axis = 0; axis < ig_tfl_input(r, 0)->rank; axis++)
        x = ig_tfl_spread(r, x, axis, ig_tfl_emit(r, "Sub(%u, 1)", ig_tfl_element(r, 1, axis)),
                          fill);
    return x;
}

/* ---- Blocks of an image ---- */

static ig_id move_blocks(ig_tfl_reader *r)
{
    return ig_tfl_emit(
        r, "Transpose<perm=[0, 2, 3, 1]>(%s<blocksize=%d>(Transpose<perm=[0, 3, 1, 2]>($0)))",
        r->op.row->text, ig_tfl_int_option(r, 0));
}

/* Between an image and a batch of its phases, as converters write a dilated convolution. A signal
 * is taken as an image one pixel wide. */
static ig_id move_phases(ig_tfl_reader *r)
{
    bool is_signal = ig_tfl_extent(ig_tfl_input(r, 1), 0) == 1;
    ig_id x = ig_tfl_value(r, 0), amounts = ig_tfl_emit(r, AMOUNTS(2));
    ig_id axes = is_signal ? ig_tfl_emit(r, "[1]") : ig_tfl_emit(r, "[1, 2]");
    ig_id block = is_signal ? ig_tfl_emit(r, "Concat<axis=0>(#1, [1])") : ig_tfl_emit(r, "#1");
    x = is_signal ? ig_tfl_emit(r, "Unsqueeze(%u, [2])", x) : x;
    bool gathers = r->op.row->code == TFL_BATCH_TO_SPACE_ND;
    x = gathers ? x : ig_tfl_emit(r, "Pad(%u, %u, _, %u)", x, amounts, axes);
    ig_id sides =
        ig_tfl_emit(r, "%s(Shape<start=1, end=3>(%u), %u)", gathers ? "Mul" : "Div", x, block);
    ig_id channels = ig_tfl_emit(r, "Shape<start=3>(%u)", x), y;
    if (gathers)
        y = ig_tfl_emit(r,
                        "Transpose<perm=[2, 3, 0, 4, 1, 5]>(Reshape(%u, Concat<axis=0>(%u, [-1], "
                        "Shape<start=1>(%u))))",
                        x, block, x);
    else
        y = ig_tfl_emit(r,
                        "Transpose<perm=[2, 4, 0, 1, 3, 5]>(Reshape(%u, Concat<axis=0>([0], "
                        "Gather(Concat<axis=0>(%u, %u), [0, 2, 1, 3]), %u)))",
                        x, sides, block, channels);
    y = ig_tfl_emit(r, "Reshape(%u, Concat<axis=0>([-1], %u, %u))", y, sides, channels);
    y = gathers ? ig_tfl_emit(r, "Pad(%u, Neg(%u), _, %u)", y, amounts, axes) : y;
    return is_signal ? ig_tfl_emit(r, "Squeeze(%u, [2])", y) : y;
}

/* ---- Diagonals ---- */

static ig_id diagonal_matrix(ig_tfl_reader *r)
{
    ig_id at = ig_tfl_emit(r, "Range(0, Shape<start=-1>($0), 1)");
    return ig_tfl_emit(r, "Where(Equal(Unsqueeze(%u, [1]), %u), Unsqueeze($0, [-1]), 0.0)", at, at);
}

static ig_id set_diagonal(ig_tfl_reader *r)
{
    return ig_tfl_emit(
        r,
        "Where(EyeLike<dtype=%d>(ConstantOfShape(Shape<start=-2>($0))), Unsqueeze("
        "Pad($1, Concat<axis=0>([0], Sub(Shape<start=-1>($0), Shape<start=-1>($1))), "
        "_, [-1]), [-2]), $0)",
        ig_tfl_onnx_type(INGOT_BOOL));
}

/* clang-format off */
const ig_tfl_row ig_tfl_shapes[] = {
    {TFL_BROADCAST_TO, IG_TFL_MOVES, .text = "Expand($0, $1)"},
    {TFL_DEPTH_TO_SPACE, IG_TFL_MOVES, .translate = move_blocks, "DepthToSpace"},
    {TFL_EXPAND_DIMS, IG_TFL_MOVES, .text = "Unsqueeze($0, Reshape($1, [1]))"},
    {TFL_MIRROR_PAD, IG_TFL_MOVES, .translate = mirror_pad},
    {TFL_RESHAPE, IG_TFL_MOVES, .translate = reshape},
    {TFL_SPACE_TO_DEPTH, IG_TFL_MOVES, .translate = move_blocks, "SpaceToDepth"},
    {TFL_SPLIT, IG_TFL_MOVES, .translate = split},
    {TFL_SPLIT_V, IG_TFL_MOVES, .translate = split_by_sizes},
    {TFL_SQUEEZE, IG_TFL_MOVES, .translate = squeeze},
    {TFL_TILE, IG_TFL_MOVES, .text = "Tile($0, $1)"},
    {TFL_TRANSPOSE, IG_TFL_MOVES, .translate = transpose},
    {TFL_UNPACK, IG_TFL_MOVES, .translate = unpack},

    /* These add zeros or join tensors, so they need the values that integers stand for. */
    {TFL_BATCH_TO_SPACE_ND, .translate = move_phases},
    {TFL_CONCATENATION, IG_TFL_ACTIVATES(1), .translate = concatenate},
    {TFL_DILATE, .translate = dilate},
    {TFL_MATRIX_DIAG, .translate = diagonal_matrix},
    {TFL_MATRIX_SET_DIAG, .translate = set_diagonal},
    {TFL_PACK, .translate = pack},
    {TFL_PAD, .translate = pad},
    {TFL_PADV2, .translate = pad},
    {TFL_SPACE_TO_BATCH_ND, .translate = move_phases},

    {TFL_BROADCAST_ARGS, IG_TFL_CASTS, .text = "Shape(Expand(ConstantOfShape($0), $1))"},
    {TFL_FILL, IG_TFL_MOVES, .text = "Expand($1, $0)"},
    {TFL_RANGE, .text = "Range($0, $1, $2)"},
    {TFL_RANK, IG_TFL_MOVES | IG_TFL_CASTS, .text = "Size(Shape($0))"},
    {TFL_SHAPE, IG_TFL_MOVES | IG_TFL_CASTS, .text = "Shape($0)"},
    {TFL_ZEROS_LIKE, .text = "Expand(0.0, Shape($0))"},
    {0}
};
/* clang-format on */
