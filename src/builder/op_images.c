/* Convolution, pooling and resizing. NHWC is NCHW between transposes, which move no memory. */
#include "builder/draft.h"

typedef struct image {
    ig_id id;
    int64_t channels, extents[2];
    bool is_nhwc, is_dynamic;
} image;

static image read_image(ig_draft *d, ingot_layout layout)
{
    bool is_nhwc = ig_draft_is_nhwc(d, layout);
    ig_id x = ig_draft_ranked(d, 0, "the input", 4, 4);
    const int64_t *shape = ig_draft_info(d, x)->shape;
    bool is_dynamic = ig_draft_is_dynamic(d, x);
    if (!is_nhwc)
        return (image){.id = x,
                       .channels = shape[1],
                       .extents = {shape[2], shape[3]},
                       .is_dynamic = is_dynamic};
    return (image){.id = ig_draft_move_axis(d, x, 4, 3, 1),
                   .channels = shape[3],
                   .extents = {shape[1], shape[2]},
                   .is_nhwc = true,
                   .is_dynamic = is_dynamic};
}

static void restore_layout(ig_draft *d, const image *x, ig_id result)
{
    if (x->is_nhwc)
        ig_draft_move_axis(d, result, 4, 1, 3);
}

static int or_one(int x)
{
    return x ? x : 1;
}

static void write_window(ig_draft *d, const int *strides, const int *dilations, const int *padding)
{
    ig_draft_ints(d, "strides", (int[]){or_one(strides[0]), or_one(strides[1])}, 2);
    ig_draft_ints(d, "dilations", (int[]){or_one(dilations[0]), or_one(dilations[1])}, 2);
    ig_draft_ints(d, "pads", padding, 4);
}

static void write_convolution(ig_draft *d)
{
    bool is_depthwise = d->request.integers[0];
    ingot_conv_options options;
    ig_draft_options(d, &options, sizeof options);
    if (is_depthwise && options.groups != 0)
        ig_refuse(d, "groups is %d, but must be 0: each channel is a group", options.groups);
    image x = read_image(d, options.layout);
    if (is_depthwise && x.channels < 0)
        ig_refuse(d, "the number of channels is dynamic, but must be fixed");
    ig_id weights = ig_draft_ranked(d, 1, "the weight tensor", 4, 4);
    ig_id bias = ig_draft_optional(d, 2, "the bias");
    if (x.is_nhwc)
        weights = ig_draft_move_axis(d, weights, 4, 3, is_depthwise ? 0 : 1);
    write_window(d, options.strides, options.dilations, options.padding);
    ig_draft_int(d, "group", is_depthwise ? x.channels : or_one(options.groups));
    restore_layout(d, &x, IG_DRAFT_ONNX(d, "Conv", x.id, weights, bias));
}

ingot_op ingot_op_conv2d(ingot_value x, ingot_value weights, ingot_value bias,
                         const ingot_conv_options *options)
{
    return ig_seal((ig_op_request){.write = write_convolution,
                                   .name = "conv2d",
                                   .operands = {x, weights, bias},
                                   .options = options});
}

ingot_op ingot_op_depthwise_conv2d(ingot_value x, ingot_value weights, ingot_value bias,
                                   const ingot_conv_options *options)
{
    return ig_seal((ig_op_request){.write = write_convolution,
                                   .name = "depthwise_conv2d",
                                   .operands = {x, weights, bias},
                                   .options = options,
                                   .integers = {true}});
}

/* A window is an attribute, so one over a whole axis that may change size becomes a reduction.
 * Returns the window that is left to pool with. */
static int pool_whole_axis(ig_draft *d, image *x, int i, bool is_max,
                           const ingot_pool_options *options)
{
    bool is_plain = options->padding[i] == 0 && options->padding[i + 2] == 0 &&
                    or_one(options->dilations[i]) == 1;
    if (x->is_dynamic && is_plain) {
        ig_id axis = ig_draft_list(d, &(int64_t){2 + i}, 1);
        x->id = IG_DRAFT_ONNX(d, is_max ? "ReduceMax" : "ReduceMean", x->id, axis);
        return 1;
    }
    if (x->is_dynamic)
        ig_refuse(d,
                  "with dynamic shapes, a window over a whole axis takes no padding or dilation");
    return (int)x->extents[i];
}

static void write_pooling(ig_draft *d)
{
    ingot_pool_options options;
    ig_draft_options(d, &options, sizeof options);
    bool is_max = ig_draft_choice(d, "the pooling", d->request.integers[0], INGOT_POOL_MAX,
                                  INGOT_POOL_AVERAGE) == INGOT_POOL_MAX;
    image x = read_image(d, options.layout);
    for (int i = 0; i < 2; i++)
        options.window[i] =
            options.window[i] ? options.window[i] : pool_whole_axis(d, &x, i, is_max, &options);
    ig_draft_ints(d, "kernel_shape", options.window, 2);
    write_window(d, options.strides, options.dilations, options.padding);
    ig_draft_int(d, "ceil_mode", options.ceil_mode);
    if (!is_max)
        ig_draft_int(d, "count_include_pad", options.counts_padding);
    restore_layout(d, &x, IG_DRAFT_ONNX(d, is_max ? "MaxPool" : "AveragePool", x.id));
}

ingot_op ingot_op_pool2d(ingot_pooling pooling, ingot_value x, const ingot_pool_options *options)
{
    return ig_seal((ig_op_request){.write = write_pooling,
                                   .name = "pool2d",
                                   .operands = {x},
                                   .options = options,
                                   .integers = {pooling}});
}

static void write_resize(ig_draft *d)
{
    static const char *const modes[] = {"nearest", "linear", "cubic"};
    static const char *const samplings[] = {"half_pixel", "asymmetric", "align_corners"};
    ingot_resize_options options;
    ig_draft_options(d, &options, sizeof options);
    int mode = ig_draft_choice(d, "the interpolation", options.interpolation, INGOT_RESIZE_NEAREST,
                               INGOT_RESIZE_CUBIC);
    int sampling = ig_draft_choice(d, "the sampling", options.sampling, INGOT_SAMPLE_CENTERS,
                                   INGOT_SAMPLE_CORNERS);
    image x = read_image(d, options.layout);
    ig_id sizes = ig_draft_list(d, d->request.integers, 2);
    ig_draft_ints(d, "axes", (int[]){2, 3}, 2);
    ig_draft_string(d, "mode", modes[mode]);
    ig_draft_string(d, "coordinate_transformation_mode", samplings[sampling]);
    ig_draft_string(d, "nearest_mode",
                    sampling == INGOT_SAMPLE_TOP_LEFT ? "floor" : "round_prefer_ceil");
    restore_layout(d, &x, IG_DRAFT_ONNX(d, "Resize", x.id, IG_NO_VALUE, IG_NO_VALUE, sizes));
}

ingot_op ingot_op_resize2d(ingot_value x, int64_t height, int64_t width,
                           const ingot_resize_options *options)
{
    return ig_seal((ig_op_request){.write = write_resize,
                                   .name = "resize2d",
                                   .operands = {x},
                                   .options = options,
                                   .integers = {height, width}});
}
