/* Reductions, the softmax family, running totals and losses. */
#include "ops/indexing.h"
#include "ops/onnx/table.h"
#include "ops/reduction.h"

static const ig_tensor *lower_reduce(ig_call *call)
{
    const ig_tensor *x = call->inputs[0];
    ig_ints given = ig_attribute_or_input(call, "axes", 1);
    uint64_t axes = 0;
    for (size_t i = 0; i < given.count; i++)
        axes |= IG_BIT(ig_axis(call->g, given.items[i], x->rank));
    if (axes == 0 && !ig_flag_attribute(call, "noop_with_empty_axes", false))
        axes = ig_axis_range(0, x->rank);
    return ig_summarise(call->g, (ig_summary)call->op->variant, x, axes,
                        ig_flag_attribute(call, "keepdims", true));
}

static const ig_tensor *lower_arg_extreme(ig_call *call)
{
    ig_graph *g = call->g;
    int axis = ig_axis_attribute(call, 0, call->inputs[0]->rank);
    const ig_tensor *y =
        ig_extreme_position(g, (ig_op)call->op->variant, call->inputs[0], IG_BIT(axis),
                            ig_flag_attribute(call, "select_last_index", false));
    y = ig_cast(g, y, INGOT_INT64);
    return ig_flag_attribute(call, "keepdims", true) ? y : ig_select(g, y, axis, 0);
}

/* Before opset 13, these operators took every axis from the given one on as one. */
static uint64_t softmax_axes(const ig_call *call)
{
    int rank = call->inputs[0]->rank;
    if (call->node->type->version < 13)
        return ig_axis_range(ig_axis_attribute(call, 1, rank), rank);
    return IG_BIT(ig_axis_attribute(call, -1, rank));
}

static const ig_tensor *lower_softmax(ig_call *call)
{
    return ig_softmax(call->g, call->inputs[0], softmax_axes(call));
}

static const ig_tensor *lower_log_softmax(ig_call *call)
{
    return ig_log_softmax(call->g, call->inputs[0], softmax_axes(call));
}

static const ig_tensor *lower_hardmax(ig_call *call)
{
    ig_graph *g = call->g;
    const ig_tensor *x = call->inputs[0];
    uint64_t axes = softmax_axes(call);
    if (ig_is_empty(x))
        return x;
    const ig_tensor *winner = ig_extreme_position(g, IG_OP_MAX, x, axes, false);
    return ig_cast(g, ig_binary(g, IG_OP_EQ, ig_positions(g, x, axes), winner), x->type);
}

static const ig_tensor *lower_cumulative(ig_call *call)
{
    ig_graph *g = call->g;
    const ig_tensor *x = call->inputs[0];
    int axis = ig_axis(g, ig_input_int(call, 1, "the axis", 0), x->rank);
    bool is_reversed = ig_flag_attribute(call, "reverse", false);
    const ig_tensor *y =
        ig_cumulative(g, (ig_op)call->op->variant, is_reversed ? ig_flip(g, x, axis) : x, axis,
                      ig_flag_attribute(call, "exclusive", false));
    return is_reversed ? ig_flip(g, y, axis) : y;
}

static const ig_tensor *likelihood_loss(ig_call *call, const ig_tensor *log_probabilities)
{
    ig_graph *g = call->g;
    const ig_tensor *labels = call->inputs[1], *class_weights = call->inputs[2];
    const ig_tensor *classes_first = ig_move_axis(g, log_probabilities, 1, 0);
    ig_expect_shape(g, labels, "the target", classes_first->rank - 1, classes_first->sizes + 1);
    const ig_tensor *is_ignored = ig_filled(g, INGOT_BOOL, 0, labels->rank, labels->sizes);
    const ig_attribute *ignored = ig_find_attribute(call, "ignore_index", IG_ATTRIBUTE_INT);
    if (ignored) {
        const ig_tensor *label = ig_constant(g, INGOT_INT64, 0, NULL, ignored->ints);
        is_ignored = ig_binary(g, IG_OP_EQ, ig_cast(g, labels, INGOT_INT64), label);
    }
    const ig_tensor *is_counted = ig_unary(g, IG_OP_NOT, is_ignored);
    labels = ig_checked_positions(g, ig_where_number(g, is_counted, labels, 0),
                                  ig_extent(classes_first, 0));
    const ig_tensor *weights = ig_number(g, classes_first->type, 1);
    if (class_weights) {
        ig_expect_shape(g, class_weights, "the list of weights", 1, classes_first->sizes);
        weights = ig_take(g, class_weights, labels, 0);
    }
    const ig_tensor *picked = ig_take_along(g, classes_first, ig_insert_axis(g, labels, 0), 0);
    picked = ig_unary(g, IG_OP_NEG, ig_select(g, picked, 0, 0));
    const ig_tensor *losses = ig_where_number(g, is_counted, ig_mul(g, picked, weights), 0);

    enum { NONE, SUM, MEAN };
    int reduction = ig_choice_attribute(call, "reduction", "none sum mean", MEAN);
    if (reduction == NONE)
        return losses;
    uint64_t all = ig_axis_range(0, losses->rank);
    const ig_tensor *total = ig_reduce(g, IG_OP_ADD, losses, all, false);
    if (reduction == SUM)
        return total;
    return ig_div(g, total,
                  ig_reduce(g, IG_OP_ADD, ig_where_number(g, is_counted, weights, 0), all, false));
}

static const ig_tensor *lower_likelihood_loss(ig_call *call)
{
    ig_expect_rank(call->g, call->inputs[0], "the input", 2, INGOT_MAX_RANK);
    return likelihood_loss(call, call->inputs[0]);
}

static const ig_tensor *lower_cross_entropy(ig_call *call)
{
    ig_expect_rank(call->g, call->inputs[0], "the input", 2, INGOT_MAX_RANK);
    call->outputs[1] = ig_log_softmax(call->g, call->inputs[0], IG_BIT(1));
    return likelihood_loss(call, call->outputs[1]);
}

/* clang-format off */
/* The axes were an attribute until `moved`, and have been an input since. */
#define REDUCE(name, moved, summary)                                                      \
    {name, 1, lower_reduce, {1, 1}, .attributes = "axes keepdims", .variant = (summary)}, \
    {name, moved, lower_reduce, {1, 2}, .attributes = "keepdims noop_with_empty_axes",    \
     .variant = (summary)}

const ig_operator ig_onnx_reductions[] = {
    REDUCE("ReduceL1", 18, IG_SUMMARY_L1),
    REDUCE("ReduceL2", 18, IG_SUMMARY_L2),
    REDUCE("ReduceLogSum", 18, IG_SUMMARY_LOG_SUM),
    REDUCE("ReduceLogSumExp", 18, IG_SUMMARY_LOG_SUM_EXP),
    REDUCE("ReduceMax", 18, IG_SUMMARY_MAX),
    REDUCE("ReduceMean", 18, IG_SUMMARY_MEAN),
    REDUCE("ReduceMin", 18, IG_SUMMARY_MIN),
    REDUCE("ReduceProd", 18, IG_SUMMARY_PRODUCT),
    REDUCE("ReduceSum", 13, IG_SUMMARY_SUM),
    REDUCE("ReduceSumSquare", 18, IG_SUMMARY_SUM_SQUARE),
    {"ArgMax", 1, lower_arg_extreme, {1, 1}, .attributes = "axis keepdims select_last_index",
     .variant = IG_OP_MAX},
    {"ArgMin", 1, lower_arg_extreme, {1, 1}, .attributes = "axis keepdims select_last_index",
     .variant = IG_OP_MIN},
    {"CumProd", 26, lower_cumulative, {2, 2}, .attributes = "exclusive reverse",
     .variant = IG_OP_MUL},
    {"CumSum", 11, lower_cumulative, {2, 2}, .attributes = "exclusive reverse",
     .variant = IG_OP_ADD},
    {"Hardmax", 1, lower_hardmax, {1, 1}, .attributes = "axis", .takes = IG_TAKES_FLOATS},
    {"LogSoftmax", 1, lower_log_softmax, {1, 1}, .attributes = "axis", .takes = IG_TAKES_FLOATS},
    {"NegativeLogLikelihoodLoss", 12, lower_likelihood_loss, {2, 3},
     .attributes = "ignore_index reduction", .takes = IG_TAKES_FLOATS},
    {"Softmax", 1, lower_softmax, {1, 1}, .attributes = "axis",
     .takes = IG_TAKES_FLOATS | IG_TAKES_SCORES},
    {"SoftmaxCrossEntropyLoss", 12, lower_cross_entropy, {2, 3}, 2,
     .attributes = "ignore_index reduction", .takes = IG_TAKES_FLOATS},
    {0}
};
/* clang-format on */
