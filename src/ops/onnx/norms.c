/* Normalisation. Kernels compute narrow floats in float32, so `stash_type` needs no cast. */
#include "ops/indexing.h"
#include "ops/norm.h"
#include "ops/onnx/table.h"
#include "ops/reduction.h"

static double epsilon_of(const ig_call *call)
{
    return ig_float_attribute(call, "epsilon", 1e-5F);
}

/* A statistic of this batch, mixed into the running one. */
static const ig_tensor *running(ig_call *call, const ig_tensor *old, const ig_tensor *current)
{
    double momentum = ig_float_attribute(call, "momentum", 0.9F);
    const ig_tensor *kept = ig_times(call->g, old, momentum);
    current = ig_cast(call->g, ig_reshape(call->g, current, old->rank, old->sizes), old->type);
    return ig_add(call->g, kept, ig_times(call->g, current, 1 - momentum));
}

static bool is_training(const ig_call *call)
{
    bool wants_statistics = false;
    for (size_t i = 1; i < call->node->outputs.count; i++)
        wants_statistics |= ig_wants_output(call, i);
    int64_t opset = call->node->type->version;
    bool trains = opset < 7    ? ig_int_attribute(call, "is_test", 0) == 0
                  : opset < 14 ? wants_statistics
                               : ig_flag_attribute(call, "training_mode", false);
    if (wants_statistics && !trains)
        ig_invalid(call->g, "running statistics are outputs only in training mode");
    return trains;
}

/* Normalises by the batch's own statistics, and gives those too. */
static const ig_tensor *train_batch_norm(ig_call *call, const ig_tensor *x, ig_batch_norm p)
{
    ig_graph *g = call->g;
    if (x->rank == 1)
        return ig_select(g, train_batch_norm(call, ig_insert_axis(g, x, 1), p), 1, 0);
    ig_expect_rank(g, x, "the input", 2, INGOT_MAX_RANK);
    ig_expect_rank(g, p.scale, "the scale", 1, x->rank - 1);
    int rank = p.scale->rank;
    uint64_t axes = ig_axis_range(0, x->rank) & ~ig_axis_range(1, 1 + rank);
    ig_normalised n = ig_normalise(g, x, axes, p.epsilon, true);
    call->outputs[1] = running(call, p.mean, n.mean);
    call->outputs[2] = running(call, p.variance, n.variance);
    p.mean = ig_reshape(g, n.mean, rank, x->sizes + 1);
    p.variance = ig_reshape(g, n.variance, rank, x->sizes + 1);
    if (call->op->outputs == 5) {
        call->outputs[3] = p.mean;
        call->outputs[4] = p.variance;
    }
    return ig_batch_normalise(g, x, p);
}

static const ig_tensor *lower_batch_norm(ig_call *call)
{
    const ig_tensor *const *in = call->inputs;
    ig_batch_norm p = {.scale = in[1],
                       .bias = in[2],
                       .mean = in[3],
                       .variance = in[4],
                       .epsilon = epsilon_of(call)};
    return is_training(call) ? train_batch_norm(call, in[0], p)
                             : ig_batch_normalise(call->g, in[0], p);
}

static uint64_t trailing_axes(const ig_call *call)
{
    int rank = call->inputs[0]->rank;
    return ig_axis_range(ig_axis_attribute(call, -1, rank), rank);
}

static const ig_tensor *lower_layer_norm(ig_call *call)
{
    ig_graph *g = call->g;
    ig_normalised n = ig_normalise(g, call->inputs[0], trailing_axes(call), epsilon_of(call), true);
    if (ig_wants_output(call, 1) || ig_wants_output(call, 2)) {
        ingot_type type = ig_onnx_type_attribute(call, "stash_type", INGOT_FLOAT32);
        call->outputs[1] = ig_cast(g, n.mean, type);
        call->outputs[2] = ig_cast(g, n.inverse_deviation, type);
    }
    return ig_scale_and_shift(g, n.y, call->inputs[1], call->inputs[2]);
}

static const ig_tensor *lower_rms_norm(ig_call *call)
{
    ig_graph *g = call->g;
    const ig_tensor *scale = call->inputs[1];
    ig_normalised n =
        ig_normalise(g, call->inputs[0], trailing_axes(call), epsilon_of(call), false);
    if (ig_wants_output(call, 1))
        call->outputs[1] = ig_cast(g, n.inverse_deviation,
                                   ig_onnx_type_attribute(call, "stash_type", INGOT_FLOAT32));
    return ig_scale_and_shift(g, ig_cast(g, n.y, scale->type), scale, NULL);
}

/* The scale and the bias have `count` values, which the channels share evenly. */
static const ig_tensor *group_norm(ig_call *call, const ig_tensor *x, int64_t groups, int64_t count)
{
    ig_graph *g = call->g;
    const ig_tensor *y = ig_group_normalise(g, x, groups, epsilon_of(call)).y;
    const ig_tensor *parameters[2];
    for (int i = 0; i < 2; i++) {
        ig_expect_shape(g, call->inputs[1 + i], i ? "the bias" : "the scale", IG_SHAPE(count));
        int64_t sharing = ig_extent(y, 1) / ig_max(count, 1);
        parameters[i] = ig_align(g, ig_repeat_each(g, call->inputs[1 + i], 0, sharing), 1, y->rank);
    }
    return ig_scale_and_shift(g, y, parameters[0], parameters[1]);
}

static int64_t channels_of(const ig_call *call)
{
    ig_expect_rank(call->g, call->inputs[0], "the input", 2, INGOT_MAX_RANK);
    return ig_extent(call->inputs[0], 1);
}

static const ig_tensor *lower_group_norm(ig_call *call)
{
    int64_t groups = ig_size_attribute(call, "num_groups", 0);
    return group_norm(call, call->inputs[0], groups,
                      call->node->type->version < 21 ? groups : channels_of(call));
}

/* PyTorch writes a group norm as this, between two reshapes. With dynamic sizes each of those is a
 * gather, so the norm takes the image as it was, and the two cancel. */
static const ig_tensor *lower_instance_norm(ig_call *call)
{
    const int64_t count = channels_of(call), groups = ig_max(count, 1);
    const ig_tensor *x = call->inputs[0], *image = x->unreshaped;
    if (!image || image->rank < 2 || !ig_size_is_same(image->sizes[0], x->sizes[0]) ||
        image->sizes[1].formula || image->bounds[1] % groups != 0)
        return group_norm(call, x, groups, count);
    return ig_reshape(call->g, group_norm(call, image, groups, count), x->rank, x->sizes);
}

static const ig_tensor *lower_mean_variance_norm(ig_call *call)
{
    ig_graph *g = call->g;
    const ig_tensor *x = call->inputs[0];
    ig_ints axes = ig_ints_attribute(call, "axes");
    ig_ints usual = {(const int64_t[]){0, 2, 3}, 3};
    ig_normalised n =
        ig_normalise(g, x, ig_axes(g, axes.items ? axes : usual, x->rank, NULL), 0, true);
    const ig_tensor *deviation = ig_plus(g, ig_unary(g, IG_OP_SQRT, n.variance), 1e-9);
    return ig_div(g, ig_sub(g, x, n.mean), deviation);
}

static const ig_tensor *lower_lp_normalization(ig_call *call)
{
    ig_graph *g = call->g;
    const ig_tensor *x = call->inputs[0];
    double p = (double)ig_size_attribute(call, "p", 2);
    const ig_tensor *norm = ig_lp_norm(g, x, p, IG_BIT(ig_axis_attribute(call, -1, x->rank)), true);
    const ig_tensor *is_zero = ig_binary_number(g, IG_OP_EQ, norm, 0);
    return ig_where(g, is_zero, norm, ig_div(g, x, norm));
}

static const ig_tensor *lower_lrn(ig_call *call)
{
    ig_local_response p = {.size = ig_size_attribute(call, "size", 0),
                           .alpha = ig_float_attribute(call, "alpha", 1e-4F),
                           .beta = ig_float_attribute(call, "beta", 0.75),
                           .bias = ig_float_attribute(call, "bias", 1)};
    return ig_local_response_norm(call->g, call->inputs[0], p);
}

/* clang-format off */
#define NORM(name, since, lower, fewest, most, results, names) \
    {name, since, lower, {fewest, most}, results, names, .takes = IG_TAKES_FLOATS}

const ig_operator ig_onnx_norms[] = {
    NORM("BatchNormalization", 1, lower_batch_norm, 5, 5, 5, "epsilon is_test momentum spatial"),
    NORM("BatchNormalization", 7, lower_batch_norm, 5, 5, 5, "epsilon momentum spatial"),
    NORM("BatchNormalization", 14, lower_batch_norm, 5, 5, 3, "epsilon momentum training_mode"),
    NORM("GroupNormalization", 18, lower_group_norm, 3, 3, 1, "epsilon num_groups stash_type"),
    NORM("InstanceNormalization", 1, lower_instance_norm, 3, 3, 1, "epsilon"),
    /* ONNX Runtime's optimiser writes this one into older opsets too, and the simplified one. */
    NORM("LayerNormalization", 1, lower_layer_norm, 2, 3, 3, "axis epsilon stash_type"),
    NORM("LpNormalization", 1, lower_lp_normalization, 1, 1, 1, "axis p"),
    NORM("LRN", 1, lower_lrn, 1, 1, 1, "alpha beta bias size"),
    NORM("MeanVarianceNormalization", 9, lower_mean_variance_norm, 1, 1, 1, "axes"),
    NORM("RMSNormalization", 23, lower_rms_norm, 2, 2, 1, "axis epsilon stash_type"),
    NORM("SimplifiedLayerNormalization", 1, lower_rms_norm, 2, 2, 2, "axis epsilon stash_type"),
    {0}
};
/* clang-format on */
