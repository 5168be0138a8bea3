/* StableHLO's general gather, scatter and pooling, which litert-torch leaves in a model where no
 * operator of TFLite's own will do. */
#include "formats/tflite/reader.h"

typedef struct axes {
    ig_id id; /* of the constant */
    const int64_t *items;
    int count;
} axes;

static axes list_at(ig_tfl_reader *r, int slot)
{
    ig_id id = ig_tfl_list_option(r, slot, 8);
    const ig_weights *w = r->model->values.items[id].weights;
    return (axes){id, w->data, (int)w->count};
}

static int position_in(axes list, int axis)
{
    for (int i = 0; i < list.count; i++) {
        if (list.items[i] == axis)
            return i;
    }
    return -1;
}

/* A scatter or a window combines elements with a subgraph of one operator, or of none. */
typedef struct combination {
    uint8_t codes[2];
    char reduction[5], binary[4], reducer[11];
} combination;

static const combination *combination_of(ig_tfl_reader *r, int slot)
{
    static const combination all[] = {
        {{TFL_ADD, TFL_STABLEHLO_ADD}, "add", "Add", "ReduceSum"},
        {{TFL_MUL, TFL_STABLEHLO_MULTIPLY}, "mul", "Mul", "ReduceProd"},
        {{TFL_MAXIMUM, TFL_STABLEHLO_MAXIMUM}, "max", "Max", "ReduceMax"},
        {{TFL_MINIMUM, TFL_STABLEHLO_MINIMUM}, "min", "Min", "ReduceMin"}};
    const ig_tfl_frame *body = ig_tfl_new_frame(r, ig_flat_uint(r->op.options, slot, 4));
    ig_flat_vector operators = ig_flat_list(body->table, SUBGRAPH_OPERATORS, 4);
    if (operators.count == 0 && r->op.row->code == TFL_STABLEHLO_SCATTER)
        return NULL;
    int64_t code = operators.count == 1 ? ig_tfl_code(r, ig_flat_child_at(operators, 0), NULL) : -1;
    for (size_t i = 0; i < IG_COUNT(all); i++) {
        if (code == all[i].codes[0] || code == all[i].codes[1])
            return &all[i];
    }
    ig_tfl_unsupported(r, "its subgraph is supported only as one sum, product, maximum or minimum");
}

/* The position in the flattened input 0 of each element of the windows that input 1 starts. Both
 * operators' options have the same four fields, from `first` on. A gather moves a window until it
 * fits, and gives its `sizes`. A scatter gives -1 for an element outside. */
static ig_id positions(ig_tfl_reader *r, int first, ig_id sizes, int rank)
{
    const axes window = list_at(r, first), dropped = list_at(r, first + 1);
    const axes started = list_at(r, first + 2);
    int64_t vector_axis = ig_flat_int(r->op.options, first + 3, 8);
    bool is_gather = sizes != IG_NO_VALUE;
    ig_id starts = ig_tfl_emit(r, "#1"), flat = ig_tfl_emit(r, "0"),
          fits = ig_tfl_emit(r, "Less(0, 1)");
    if (vector_axis >= ig_tfl_input(r, 1)->rank || vector_axis < 0) {
        starts = ig_tfl_emit(r, "Unsqueeze(%u, [-1])", starts);
        vector_axis = -1;
    }
    for (int axis = 0, next = 0; axis < ig_tfl_input(r, 0)->rank; axis++) {
        ig_id extent =
            ig_tfl_emit(r, "Squeeze(%u)", ig_tfl_extent_of(r, ig_tfl_stored(r, 0), axis));
        ig_id at = ig_tfl_emit(r, "0");
        if (position_in(started, axis) >= 0)
            at = ig_tfl_emit(r, "Unsqueeze(Gather<axis=%d>(%u, %d), %u)", (int)vector_axis, starts,
                             position_in(started, axis), window.id);
        ig_id size = is_gather ? ig_tfl_emit(r, "Gather(%u, %d)", sizes, axis) : IG_NO_VALUE;
        if (is_gather)
            at = ig_tfl_emit(r, "Min(Max(%u, 0), Sub(%u, %u))", at, extent, size);
        if (position_in(dropped, axis) < 0) {
            if (next == window.count || window.items[next] < 0 || window.items[next] >= rank)
                ig_tfl_invalid(r, "its window has no axis for axis %d of its input", axis);
            int along = (int)window.items[next++];
            size = is_gather ? size : ig_tfl_extent_of(r, ig_tfl_stored(r, 2), along);
            at = ig_tfl_emit(r, "Add(%u, Reshape(Range(0, %u, 1), Pad([-1], [0, %d], 1)))", at,
                             size, rank - 1 - along);
        }
        flat = ig_tfl_emit(r, "Add(Mul(%u, %u), %u)", flat, extent, at);
        if (!is_gather)
            fits = ig_tfl_emit(r, "And(%u, And(Less(-1, %u), Less(%u, %u)))", fits, at, at, extent);
    }
    return is_gather ? flat : ig_tfl_emit(r, "Where(%u, %u, -1)", fits, flat);
}

static ig_id gather(ig_tfl_reader *r)
{
    enum { WINDOW_AXES, SIZES = 4 };
    ig_id at = positions(r, WINDOW_AXES, list_at(r, SIZES).id, ig_tfl_output(r, 0)->rank);
    return ig_tfl_emit(r, "Gather(Reshape($0, [-1]), %u)", at);
}

/* Updates that fall outside go to a spare element at the end. */
static ig_id scatter(ig_tfl_reader *r)
{
    enum { WINDOW_AXES = 1, BODY = 6 };
    const combination *c = combination_of(r, BODY);
    ig_id at = positions(r, WINDOW_AXES, IG_NO_VALUE, ig_tfl_input(r, 2)->rank);
    return ig_tfl_emit(
        r,
        "Reshape<allowzero=1>(Slice(ScatterND<reduction=%s>(Pad(Reshape($0, [-1]), [0, 1]), "
        "Unsqueeze(Expand(%u, Shape($2)), [-1]), $2), [0], [-1]), Shape($0))",
        c ? c->reduction : "none", at);
}

/* Each combination can be done one axis at a time. */
static ig_id reduce_window(ig_tfl_reader *r)
{
    enum { SIZES, STRIDES, BASE_DILATIONS, DILATIONS, PADDING, BODY };
    const combination *c = combination_of(r, BODY);
    ig_flat_vector padding = ig_flat_list(r->op.options, PADDING, 8);
    ig_id x = ig_tfl_value(r, 0), start = ig_tfl_emit(r, "Reshape($1, [])");
    for (int axis = 0, rank = list_at(r, SIZES).count; axis < rank; axis++) {
        int n[PADDING + 2];
        for (int i = 0; i < PADDING + 2; i++) {
            ig_flat_vector list = i < PADDING ? ig_flat_list(r->op.options, i, 8) : padding;
            uint64_t index = (uint64_t)(i < PADDING ? axis : 2 * axis + i - PADDING);
            int64_t number = list.count ? ig_flat_int_at(list, index) : i < PADDING;
            if (number < (i < PADDING ? 1 : INT32_MIN) || number > INT32_MAX)
                ig_tfl_invalid(r, "its window has the number %" PRId64 " for axis %d", number,
                               axis);
            n[i] = (int)number;
        }
        if (n[BASE_DILATIONS] > 1)
            x = ig_tfl_spread(r, x, axis, ig_tfl_emit(r, "[%d]", n[BASE_DILATIONS] - 1), start);
        x = ig_tfl_emit(r, "Pad(%u, [%d, %d], %u, [%d])", x, n[PADDING], n[PADDING + 1], start,
                        axis);
        if (n[SIZES] == 1 && n[STRIDES] == 1)
            continue;
        ig_id firsts =
            ig_tfl_emit(r, "Range(0, Sub(%u, Mul(%d, %d)), %d)", ig_tfl_extent_of(r, x, axis),
                        n[SIZES] - 1, n[DILATIONS], n[STRIDES]);
        x = ig_tfl_emit(r,
                        "%s<keepdims=0>(Gather<axis=%d>(%u, Add(Unsqueeze(%u, [1]), "
                        "Mul(Range(0, %d, 1), %d))), [%d])",
                        c->reducer, axis, x, firsts, n[SIZES], n[DILATIONS], axis + 1);
    }
    return ig_tfl_emit(r, "%s(%u, %u)", c->binary, x, start);
}

static ig_id pad(ig_tfl_reader *r)
{
    enum { LOW, HIGH, INTERIOR };
    ig_id x = ig_tfl_value(r, 0), fill = ig_tfl_value(r, 1);
    const axes gaps = list_at(r, INTERIOR);
    for (int axis = 0; axis < gaps.count; axis++) {
        if (gaps.items[axis] != 0)
            x = ig_tfl_spread(r, x, axis, ig_tfl_list(r, gaps.items + axis, 1), fill);
    }
    ig_id low = list_at(r, LOW).id;
    return ig_tfl_emit(r, "Pad(%u, Concat<axis=0>(%u, %u), %u)", x, low, list_at(r, HIGH).id, fill);
}

/* clang-format off */
const ig_tfl_row ig_tfl_stablehlo[] = {
    {TFL_STABLEHLO_GATHER, IG_TFL_MOVES, .translate = gather},
    {TFL_STABLEHLO_PAD, .translate = pad},
    {TFL_STABLEHLO_REDUCE_WINDOW, .translate = reduce_window},
    {TFL_STABLEHLO_SCATTER, .translate = scatter},
    {0}
};
/* clang-format on */
