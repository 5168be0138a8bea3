/* Softmax, and layer, RMS, group and batch normalisation. */
#include "builder/draft.h"

static void write_softmax(ig_draft *d)
{
    ingot_softmax_options options;
    ig_draft_options(d, &options, sizeof options);
    ig_id x = ig_draft_operand(d, 0, "the input");
    if (options.beta != 0) {
        ig_id beta = ig_draft_filled(d, ig_draft_info(d, x)->type, NULL, options.beta);
        x = IG_DRAFT_ONNX(d, "Mul", x, beta);
    }
    ig_draft_axis(d);
    IG_DRAFT_ONNX(d, options.is_log ? "LogSoftmax" : "Softmax", x);
}

ingot_op ingot_op_softmax(ingot_value x, int axis, const ingot_softmax_options *options)
{
    return ig_seal((ig_op_request){.write = write_softmax,
                                   .name = "softmax",
                                   .operands = {x},
                                   .options = options,
                                   .integers = {axis}});
}

typedef struct norm {
    ig_id x, scale, bias;
    int rank;
    int64_t channels;
    bool has_moved_channels;
} norm;

/* Also gives the next node its epsilon. */
static norm read_norm(ig_draft *d, bool is_by_channel)
{
    ingot_norm_options options;
    ig_draft_options(d, &options, sizeof options);
    if (!(options.epsilon >= 0))
        ig_refuse(d, "epsilon is %g, but must be positive or 0", options.epsilon);
    norm n = {.x = ig_draft_ranked(d, 0, "the input", is_by_channel ? 2 : 1, INGOT_MAX_RANK)};
    const ingot_value_info *x = ig_draft_info(d, n.x);
    n.rank = x->rank;
    n.has_moved_channels = ig_draft_is_nhwc(d, options.layout) && is_by_channel;
    if (is_by_channel)
        n.channels = x->shape[n.has_moved_channels ? n.rank - 1 : 1];
    if (n.channels < 0)
        ig_refuse(d, "the number of channels is dynamic, but must be fixed");
    if (n.has_moved_channels)
        n.x = ig_draft_move_axis(d, n.x, n.rank, n.rank - 1, 1);
    n.scale = ig_draft_optional(d, 1, "the scale");
    n.bias = ig_draft_optional(d, 2, "the bias");
    if (n.scale == IG_NO_VALUE)
        n.scale = ig_draft_filled(d, x->type, is_by_channel ? &n.channels : NULL, 1);
    if (n.bias == IG_NO_VALUE && is_by_channel)
        n.bias = ig_draft_filled(d, x->type, &n.channels, 0);
    const double default_epsilon = 1e-5;
    ig_draft_float(d, "epsilon", options.epsilon != 0 ? options.epsilon : default_epsilon);
    return n;
}

static void restore_channels(ig_draft *d, const norm *n, ig_id result)
{
    if (n->has_moved_channels)
        ig_draft_move_axis(d, result, n->rank, 1, n->rank - 1);
}

static void write_layer_norm(ig_draft *d)
{
    norm n = read_norm(d, false);
    ig_draft_axis(d);
    IG_DRAFT_ONNX(d, "LayerNormalization", n.x, n.scale, n.bias);
}

ingot_op ingot_op_layer_norm(ingot_value x, ingot_value scale, ingot_value bias, int axis,
                             const ingot_norm_options *options)
{
    return ig_seal((ig_op_request){.write = write_layer_norm,
                                   .name = "layer_norm",
                                   .operands = {x, scale, bias},
                                   .options = options,
                                   .integers = {axis}});
}

static void write_rms_norm(ig_draft *d)
{
    norm n = read_norm(d, false);
    ig_draft_axis(d);
    IG_DRAFT_ONNX(d, "RMSNormalization", n.x, n.scale);
}

ingot_op ingot_op_rms_norm(ingot_value x, ingot_value scale, int axis,
                           const ingot_norm_options *options)
{
    return ig_seal((ig_op_request){.write = write_rms_norm,
                                   .name = "rms_norm",
                                   .operands = {x, scale},
                                   .options = options,
                                   .integers = {axis}});
}

static void write_group_norm(ig_draft *d)
{
    norm n = read_norm(d, true);
    ig_draft_int(d, "num_groups", d->request.integers[0] ? d->request.integers[0] : n.channels);
    restore_channels(d, &n, IG_DRAFT_ONNX(d, "GroupNormalization", n.x, n.scale, n.bias));
}

ingot_op ingot_op_group_norm(ingot_value x, ingot_value scale, ingot_value bias, int groups,
                             const ingot_norm_options *options)
{
    return ig_seal((ig_op_request){.write = write_group_norm,
                                   .name = "group_norm",
                                   .operands = {x, scale, bias},
                                   .options = options,
                                   .integers = {groups}});
}

static void write_batch_norm(ig_draft *d)
{
    norm n = read_norm(d, true);
    ig_id mean = ig_draft_operand(d, 3, "the mean");
    ig_id variance = ig_draft_operand(d, 4, "the variance");
    restore_channels(d, &n,
                     IG_DRAFT_ONNX(d, "BatchNormalization", n.x, n.scale, n.bias, mean, variance));
}

ingot_op ingot_op_batch_norm(ingot_value x, ingot_value scale, ingot_value bias, ingot_value mean,
                             ingot_value variance, const ingot_norm_options *options)
{
    return ig_seal((ig_op_request){.write = write_batch_norm,
                                   .name = "batch_norm",
                                   .operands = {x, scale, bias, mean, variance},
                                   .options = options});
}
