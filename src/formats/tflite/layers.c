/* Convolution, pooling, resizing and matmuls.
 *
 * TFLite's images have their channels last, and ONNX's have them first. The transposes that say so
 * move no data, since lowering keeps a convolution's channels innermost. */
#include "formats/tflite/reader.h"

/* Every window's options begin with the padding. The strides follow, and the dilations if any. */
enum { PADDING, STRIDES };
enum { SAME, VALID };

static const char *padding(const ig_tfl_reader *r)
{
    int mode = ig_tfl_byte_option(r, PADDING);
    if (mode > VALID)
        ig_tfl_invalid(r, "the padding %d is unknown", mode);
    return mode == SAME ? "SAME_UPPER" : "VALID";
}

/* Options give the depth, if there is one, then the width, and then the height. */
static ig_id per_axis(ig_tfl_reader *r, int slot, int axes, int fallback)
{
    int64_t items[3];
    for (int i = 0; i < axes; i++) {
        int at = slot + (i < axes - 2 ? i : 2 * axes - 3 - i);
        items[i] = ig_flat_has(r->op.options, at) ? ig_tfl_int_option(r, at) : fallback;
    }
    return ig_tfl_list(r, items, (size_t)axes);
}

static ig_id channels_first(ig_tfl_reader *r, size_t index, int axes)
{
    ig_id order = axes == 2 ? ig_tfl_emit(r, "[0, 3, 1, 2]") : ig_tfl_emit(r, "[0, 4, 1, 2, 3]");
    return ig_tfl_transposed(r, index, order, false);
}

static ig_id set_channels_last(ig_tfl_reader *r, ig_id y, int axes)
{
    ig_tfl_tensor *output = ig_tfl_output(r, 0);
    ig_id order = axes == 2 ? ig_tfl_emit(r, "[0, 2, 3, 1]") : ig_tfl_emit(r, "[0, 2, 3, 4, 1]");
    if (output->is_quantized && r->model->values.items[output->quantization->scale].weights->rank)
        ig_tfl_unsupported(r, "its result has more than one scale");
    ig_tfl_store(r, output,
                 ig_tfl_emit(r, "Transpose<perm=%u>(%u)", order, ig_tfl_finish(r, 0, y)));
    return IG_NO_VALUE;
}

/* ---- Convolution ---- */

/* No option is a reliable count of the groups, so it comes from the input's channels. */
static int groups(ig_tfl_reader *r)
{
    enum { DEPTH_MULTIPLIER = 3 };
    int64_t channels = ig_tfl_extent(ig_tfl_input(r, 0), 3),
            each = ig_tfl_extent(ig_tfl_input(r, 1), 3);
    if (r->op.row->code == TFL_CONV_2D)
        return channels > 0 && each > 0 ? (int)ig_max(channels / each, 1) : 1;
    if (r->op.row->code == TFL_DEPTHWISE_CONV_2D)
        return (int)(channels > 0 ? channels
                                  : each / ig_max(ig_tfl_int_option(r, DEPTH_MULTIPLIER), 1));
    return 1;
}

/* The row's text is the order of the weights' axes, and its variant the number of spatial ones. The
 * dilations follow the activation. */
static ig_id convolve(ig_tfl_reader *r)
{
    const ig_tfl_row *row = r->op.row;
    int axes = row->variant;
    ig_id x = channels_first(r, 0, axes);
    ig_id weights = ig_tfl_transposed(r, 1, ig_tfl_emit(r, row->text, 0), true);
    ig_id bias = ig_tfl_bias(r, 2, 0, 1), strides = per_axis(r, STRIDES, axes, 0);
    ig_id dilations = per_axis(r, row->flags / IG_TFL_ACTIVATION, axes, 1);
    ig_id y = ig_tfl_emit(r, "Conv<auto_pad=%s, strides=%u, dilations=%u, group=%d>(%u, %u, %u)",
                          padding(r), strides, dilations, groups(r), x, weights, bias);
    return set_channels_last(r, y, axes);
}

/* The padding is what the first input, the result's shape, leaves over. */
static ig_id convolve_transposed(ig_tfl_reader *r)
{
    enum { SHAPE, WEIGHTS, X, BIAS, DILATIONS_3D = 5 };
    int axes = r->op.row->variant;
    ig_id x = channels_first(r, X, axes);
    ig_id weights = ig_tfl_transposed(r, WEIGHTS, ig_tfl_emit(r, r->op.row->text, 0), true);
    ig_id bias = ig_tfl_bias(r, BIAS, X, WEIGHTS), strides = per_axis(r, STRIDES, axes, 0);
    ig_id dilations = axes == 3 ? per_axis(r, DILATIONS_3D, axes, 1) : ig_tfl_emit(r, "[1, 1]");
    size_t count;
    const int64_t *shape = ig_tfl_known_ints(r, SHAPE, &count);
    if (shape && count == (size_t)axes + 2) {
        ig_id y = ig_tfl_emit(r,
                              "ConvTranspose<auto_pad=SAME_UPPER, output_shape=%u, strides=%u, "
                              "dilations=%u>(%u, %u, %u)",
                              ig_tfl_list(r, shape + 1, (size_t)axes), strides, dilations, x,
                              weights, bias);
        return set_channels_last(r, y, axes);
    }
    ig_id y = ig_tfl_emit(r, "ConvTranspose<strides=%u, dilations=%u>(%u, %u)", strides, dilations,
                          x, weights);
    ig_id excess = ig_tfl_emit(r, "Sub(Shape<start=2>(%u), Slice(#0, [1], [-1]))", y);
    ig_id before = ig_tfl_emit(r, "Div(Max(%u, 0), 2)", excess);
    y = ig_tfl_emit(r, "Pad(%u, Concat<axis=0>([0, 0], Neg(%u), [0, 0], Sub(%u, %u)))", y, before,
                    before, excess);
    for (int i = 0; bias != IG_NO_VALUE && i < axes; i++)
        bias = ig_tfl_emit(r, "Unsqueeze(%u, [-1])", bias);
    return set_channels_last(r, bias == IG_NO_VALUE ? y : ig_tfl_emit(r, "Add(%u, %u)", y, bias),
                             axes);
}

/* MediaPipe's. Its options are the int32 fields of a C struct, where the paddings count from 1. */
static ig_id convolve_transposed_with_bias(ig_tfl_reader *r)
{
    ig_bytes options = ig_bytes_within(r->arena, ig_tfl_custom_options(r), 0, 12, "its options");
    int32_t fields[3];
    for (int i = 0; i < 3; i++)
        fields[i] = (int32_t)ig_little_endian(options.data + 4 * i, 4);
    ig_id x = channels_first(r, 0, 2);
    ig_id weights = ig_tfl_transposed(r, 1, ig_tfl_emit(r, "[3, 0, 1, 2]"), true);
    ig_id y = ig_tfl_emit(r, "ConvTranspose<auto_pad=%s, strides=[%d, %d]>(%u, %u, $2)",
                          fields[PADDING] == 1 + SAME ? "SAME_UPPER" : "VALID", fields[STRIDES + 1],
                          fields[STRIDES], x, weights);
    return set_channels_last(r, y, 2);
}

/* ---- Pooling and resizing ---- */

static ig_id pool(ig_tfl_reader *r)
{
    enum { SIZES = 3 };
    bool is_l2 = r->op.row->code == TFL_L2_POOL_2D;
    ig_id x = channels_first(r, 0, 2);
    x = is_l2 ? ig_tfl_emit(r, "Mul(%u, %u)", x, x) : x;
    ig_id strides = per_axis(r, STRIDES, 2, 0), sizes = per_axis(r, SIZES, 2, 0);
    ig_id y = ig_tfl_emit(r, "%s<auto_pad=%s, strides=%u, kernel_shape=%u>(%u)", r->op.row->text,
                          padding(r), strides, sizes, x);
    return set_channels_last(r, is_l2 ? ig_tfl_emit(r, "Sqrt(%u)", y) : y, 2);
}

/* LRN divides alpha by the size of its window, and TFLite does not. */
static ig_id normalize_locally(ig_tfl_reader *r)
{
    enum { RADIUS, BIAS, ALPHA, BETA };
    int size = 2 * (int)ig_clamp(ig_tfl_int_option(r, RADIUS), -1, INT32_MAX / 4) + 1;
    ig_id y = ig_tfl_emit(r, "LRN<size=%d, bias=%g, alpha=%g, beta=%g>(%u)", size,
                          ig_tfl_float_option(r, BIAS), ig_tfl_float_option(r, ALPHA) * size,
                          ig_tfl_float_option(r, BETA), channels_first(r, 0, 2));
    return set_channels_last(r, y, 2);
}

/* The variant is the slot of the first of its two flags. */
static ig_id resize(ig_tfl_reader *r)
{
    bool is_nearest = r->op.row->code == TFL_RESIZE_NEAREST_NEIGHBOR;
    bool aligns_corners = ig_tfl_byte_option(r, r->op.row->variant);
    bool is_centred = ig_tfl_byte_option(r, r->op.row->variant + 1);
    if (aligns_corners && is_centred)
        ig_tfl_unsupported(r, "it sets both align_corners and half_pixel_centers");
    const char *centred = is_nearest ? "tf_half_pixel_for_nn" : "half_pixel";
    return ig_tfl_emit(r,
                       "Resize<axes=[1, 2], mode=%s, coordinate_transformation_mode=%s, "
                       "nearest_mode=%s>($0, _, _, $1)",
                       is_nearest ? "nearest" : "linear",
                       aligns_corners ? "align_corners"
                       : is_centred   ? centred
                                      : "asymmetric",
                       aligns_corners ? "round_prefer_ceil" : "floor");
}

/* ---- Matmuls ---- */

static ig_id fully_connected(ig_tfl_reader *r)
{
    enum { WEIGHTS_FORMAT = 1, KEEPS_AXES, QUANTIZATION_SPEC = 5 };
    if (ig_tfl_byte_option(r, WEIGHTS_FORMAT) || ig_flat_has(r->op.options, QUANTIZATION_SPEC))
        ig_tfl_unsupported(r,
                           "its weights are shuffled or have a quant_spec, which is not supported");
    ig_id bias = ig_tfl_bias(r, 2, 0, 1);
    if (ig_tfl_byte_option(r, KEEPS_AXES)) {
        ig_id weights = ig_tfl_transposed(r, 1, ig_tfl_emit(r, "[1, 0]"), true);
        ig_id y = ig_tfl_emit(r, "MatMul($0, %u)", weights);
        return bias == IG_NO_VALUE ? y : ig_tfl_emit(r, "Add(%u, %u)", y, bias);
    }
    /* The input is cut into rows of the weights' length, whatever its own last axis is. */
    ig_id weights = ig_tfl_weights(r, 1);
    ig_id rows = ig_tfl_emit(r, "Reshape(%u, Concat<axis=0>([-1], Shape<start=1>(%u)))",
                             ig_tfl_stored(r, 0), weights);
    return ig_tfl_emit(r, "Gemm<transB=1>(%u, %u, %u)", ig_tfl_decode(r, ig_tfl_input(r, 0), rows),
                       weights, bias);
}

static ig_id matmul_operand(ig_tfl_reader *r, int index)
{
    int rank = ig_tfl_input(r, (size_t)index)->rank;
    if (!ig_tfl_byte_option(r, index))
        return ig_tfl_value(r, (size_t)index);
    if (rank < 2)
        return ig_tfl_emit(r, "Einsum<equation=%s>($%d)", "...ij->...ji", index);
    int64_t order[INGOT_MAX_RANK];
    for (int axis = 0; axis < rank; axis++)
        order[axis] = axis < rank - 2 ? axis : 2 * rank - 3 - axis;
    return ig_tfl_transposed(r, (size_t)index, ig_tfl_list(r, order, (size_t)rank), false);
}

static ig_id matmul(ig_tfl_reader *r)
{
    ig_id a = matmul_operand(r, 0);
    return ig_tfl_emit(r, "MatMul(%u, %u)", a, matmul_operand(r, 1));
}

/* clang-format off */
const ig_tfl_row ig_tfl_layers[] = {
    {TFL_CONV_2D, IG_TFL_ACTIVATES(3), 2, convolve, "[0, 3, 1, 2]"},
    {TFL_CONV_3D, IG_TFL_ACTIVATES(4), 3, convolve, "[4, 3, 0, 1, 2]"},
    {TFL_CONV_3D_TRANSPOSE, IG_TFL_ACTIVATES(4), 3, convolve_transposed, "[4, 3, 0, 1, 2]"},
    {TFL_CUSTOM, .translate = convolve_transposed_with_bias, "Convolution2DTransposeBias"},
    {TFL_DEPTHWISE_CONV_2D, IG_TFL_ACTIVATES(4), 2, convolve, "[3, 0, 1, 2]"},
    {TFL_TRANSPOSE_CONV, IG_TFL_ACTIVATES(3), 2, convolve_transposed, "[3, 0, 1, 2]"},

    {TFL_AVERAGE_POOL_2D, IG_TFL_ACTIVATES(5), .translate = pool, "AveragePool"},
    {TFL_L2_POOL_2D, IG_TFL_ACTIVATES(5), .translate = pool, "AveragePool"},
    {TFL_LOCAL_RESPONSE_NORMALIZATION, .translate = normalize_locally},
    {TFL_MAX_POOL_2D, IG_TFL_ACTIVATES(5), .translate = pool, "MaxPool"},
    {TFL_RESIZE_BILINEAR, 0, 2, .translate = resize},
    {TFL_RESIZE_NEAREST_NEIGHBOR, IG_TFL_MOVES, 0, .translate = resize},

    {TFL_BATCH_MATMUL, .translate = matmul},
    {TFL_FULLY_CONNECTED, IG_TFL_ACTIVATES(0), .translate = fully_connected},
    {0}
};
/* clang-format on */
