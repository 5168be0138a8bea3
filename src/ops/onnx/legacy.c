/* Forms from before opset 7, each rewritten as a later one, and the experimental operators that
 * the specification dropped in opset 10 but old exports still hold. */
#include "formats/onnx/onnx.h"
#include "ops/indexing.h"
#include "ops/onnx/table.h"

enum { FIRST_MODERN_OPSET = 7 };

static const ig_tensor *as_modern(const ig_call *call, size_t count, const ig_tensor *const *inputs)
{
    return ig_onnx_as(call, call->op->name, FIRST_MODERN_OPSET, count, inputs)[0];
}

/* A required list of integers, as the input that it later became. */
static const ig_tensor *list_attribute(const ig_call *call, const char *name)
{
    const ig_attribute *list = ig_need_attribute(call, name, IG_ATTRIBUTE_INTS);
    return ig_constant(call->g, INGOT_INT64, IG_SHAPE((int64_t)list->count), list->ints);
}

/* Only the second operand broadcasts, and only on request. Its axes line up from `axis` on. */
static const ig_tensor *lower_binary(ig_call *call)
{
    ig_graph *g = call->g;
    const ig_tensor *a = call->inputs[0], *b = call->inputs[1];
    if (!ig_flag_attribute(call, "broadcast", false)) {
        ig_expect_shape(g, b, "without 'broadcast', the second operand", a->rank, a->sizes);
    } else if (ig_is_single(b)) {
        b = ig_as_scalar(g, b, "the second operand");
    } else {
        int64_t axis = ig_int_attribute(call, "axis", a->rank - b->rank);
        if (axis < 0 || axis > a->rank - b->rank)
            ig_invalid(g, "shape %s does not fit into shape %s at axis %" PRId64,
                       ig_shape_text(g, b), ig_shape_text(g, a), axis);
        b = ig_broadcast(g, ig_align(g, b, (int)axis, a->rank), a->rank, a->sizes);
    }
    return as_modern(call, IG_INPUTS(a, b));
}

/* A list of slopes has one for each channel. */
static const ig_tensor *lower_prelu(ig_call *call)
{
    const ig_tensor *x = call->inputs[0], *slope = call->inputs[1];
    if (slope->rank == 1 && x->rank > 2)
        slope = ig_align(call->g, slope, 1, x->rank);
    return as_modern(call, IG_INPUTS(x, slope));
}

static const ig_tensor *lower_gemm(ig_call *call)
{
    return as_modern(call, 3, call->inputs);
}

static const ig_tensor *lower_cast(ig_call *call)
{
    static const char by_number[] =
        "UNDEFINED FLOAT UINT8 INT8 UINT16 INT16 INT32 INT64 STRING BOOL "
        "FLOAT16 DOUBLE UINT32 UINT64";
    ig_need_attribute(call, "to", IG_ATTRIBUTE_STRING);
    int code = ig_choice_attribute(call, "to", by_number, 0);
    return ig_cast(call->g, call->inputs[0], ig_onnx_type(call->g->arena, code, "attribute", "to"));
}

static const ig_tensor *lower_reshape(ig_call *call)
{
    const ig_tensor *shape = list_attribute(call, "shape");
    return as_modern(call, IG_INPUTS(call->inputs[0], shape));
}

static const ig_tensor *lower_pad(ig_call *call)
{
    const ig_tensor *pads = list_attribute(call, "paddings");
    return as_modern(call, IG_INPUTS(call->inputs[0], pads));
}

/* The sizes, like Tile's two numbers, have the type of the data. */
static const ig_tensor *lower_split(ig_call *call)
{
    const ig_tensor *sizes =
        call->inputs[1] ? ig_cast(call->g, call->inputs[1], INGOT_INT64) : NULL;
    const ig_tensor *const *pieces = ig_onnx_as(call, "Split", FIRST_MODERN_OPSET, sizes ? 2 : 1,
                                                (const ig_tensor *[]){call->inputs[0], sizes});
    for (size_t i = 0; i < call->node->outputs.count; i++)
        call->outputs[i] = pieces[i];
    return pieces[0];
}

static const ig_tensor *lower_tile(ig_call *call)
{
    ig_graph *g = call->g;
    const ig_tensor *x = call->inputs[0];
    int64_t repeats[INGOT_MAX_RANK], given[2];
    for (int i = 0; i < 2; i++)
        given[i] = ig_read_scalar(call, ig_cast(g, call->inputs[1 + i], INGOT_INT64),
                                  i ? "the axis" : "the count")
                       .integer;
    int tiled = ig_axis(g, given[1], x->rank);
    for (int axis = 0; axis < x->rank; axis++)
        repeats[axis] = axis == tiled ? given[0] : 1;
    return ig_repeat_whole(g, x, ig_fixed_sizes(g, x->rank, repeats));
}

static const ig_tensor *lower_scale(ig_call *call)
{
    ig_graph *g = call->g;
    const ig_tensor *x = ig_times(g, call->inputs[0], ig_float_attribute(call, "scale", 1));
    const ig_attribute *bias = ig_find_attribute(call, "bias", IG_ATTRIBUTE_FLOATS);
    if (!bias)
        return x;
    ig_expect_rank(g, x, "the input", 4, 4);
    return ig_add_channel_bias(
        g, x, ig_table_tensor(g, x->type, IG_SHAPE((int64_t)bias->count), bias->floats));
}

/* The border is left, top, right and bottom. A scale gives the height and the width instead. */
static const ig_tensor *lower_crop(ig_call *call)
{
    ig_graph *g = call->g;
    const ig_tensor *x = call->inputs[0];
    ig_expect_rank(g, x, "the input", 4, 4);
    ig_ints border = ig_ints_attribute(call, "border"), size = ig_ints_attribute(call, "scale");
    ig_expect_count(g, "border", border.count, 4);
    if (size.count > 0)
        ig_expect_count(g, "scale", size.count, 2);
    for (int i = 0; i < 2; i++) {
        int64_t extent = ig_extent(x, 2 + i), start = border.items[1 - i],
                margin = border.items[3 - i];
        bool fits = start >= 0 && start <= extent && margin >= 0 && margin <= extent;
        int64_t count = !fits ? -1 : size.count ? size.items[i] : extent - start - margin;
        if (count < 0 || count > extent - start)
            ig_invalid(g, "the border %s does not fit shape %s", ig_ints_text(g, border),
                       ig_shape_text(g, call->inputs[0]));
        x = ig_slice(g, x, 2 + i, start, 1, count);
    }
    return x;
}

static const ig_tensor *lower_parametric_softplus(ig_call *call)
{
    const ig_tensor *x = ig_times(call->g, call->inputs[0], ig_float_attribute(call, "beta", 1));
    x = ig_activate(call->g, x, ig_onnx_default_activation(IG_FN_SOFTPLUS));
    return ig_times(call->g, x, ig_float_attribute(call, "alpha", 1));
}

/* clang-format off */
#define BINARY(name) {name, 1, lower_binary, {2, 2}, .attributes = "axis broadcast"}

const ig_operator ig_onnx_legacy[] = {
    BINARY("Add"), BINARY("And"), BINARY("Div"), BINARY("Equal"), BINARY("Greater"),
    BINARY("Less"), BINARY("Mul"), BINARY("Or"), BINARY("Pow"), BINARY("Sub"), BINARY("Xor"),
    {"Cast", 1, lower_cast, {1, 1}, .attributes = "to"},
    {"Gemm", 1, lower_gemm, {3, 3}, .attributes = "alpha beta broadcast transA transB"},
    {"Pad", 1, lower_pad, {1, 1}, .attributes = "mode paddings value"},
    {"PRelu", 1, lower_prelu, .inputs = {2, 2}},
    {"Reshape", 1, lower_reshape, {1, 1}, .attributes = "shape"},
    {"Split", 1, lower_split, {1, 2}, IG_MANY, .attributes = "axis split"},
    {"Tile", 1, lower_tile, .inputs = {3, 3}},

    {"Crop", 1, lower_crop, {1, 1}, .attributes = "border scale"},
    {"ImageScaler", 1, lower_scale, {1, 1}, .attributes = "bias scale", .takes = IG_TAKES_FLOATS},
    {"ParametricSoftplus", 1, lower_parametric_softplus, {1, 1}, .attributes = "alpha beta",
     .takes = IG_TAKES_FLOATS},
    {"Scale", 1, lower_scale, {1, 1}, .attributes = "scale", .takes = IG_TAKES_FLOATS},
    {0}
};
/* clang-format on */
