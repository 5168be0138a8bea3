/* The operator table of the MPS delegate: mostly ATen's lowerings, with corrections for its
 * exporter. */
#include "ops/mps/table.h"

#include <string.h>

#include "ops/aten/table.h"
#include "ops/indexing_advanced.h"

/* Where a node's shapes vary, two more arguments from `first` on hold the bounds of its operand and
 * of its result. Lowering it for those shows whether the exporter has lost something. */
static ig_ints check_at_bounds(ig_aten *a, int first, const ig_tensor *(*lower)(ig_aten *a))
{
    ig_ints bounds = ig_aten_extents(a, first);
    if (!bounds.items)
        return bounds;
    const ig_tensor *x = a->in[0];
    a->shape = ig_aten_extents(a, first + 1);
    a->in[first] = a->in[first + 1] = NULL;
    ig_aten trial = *a;
    trial.in = IG_COPY(a->g->arena, const ig_tensor *, a->in, IG_ATEN_MAX_ARGUMENTS);
    trial.in[0] = ig_filled(a->g, x->type, 0, (int)bounds.count, bounds.items);
    trial.call->inputs = trial.in;
    ig_aten_as_declared(&trial, lower(&trial));
    a->call->inputs = a->in;
    a->shape = (ig_ints){0};
    return bounds;
}

/* The exporter has counted any negative start or end from the axis's bound. */
static const ig_tensor *lower_slice(ig_aten *a)
{
    ig_ints bounds = check_at_bounds(a, 5, ig_aten_slice);
    int axis = ig_aten_axis(a, 1, 0);
    int64_t extent = ig_extent(a->in[0], axis);
    if ((size_t)axis < bounds.count && extent != bounds.items[axis])
        ig_raise(a->g->arena, INGOT_INVALID_INPUT,
                 "axis %d has %" PRId64 " elements, but its slice was exported for %" PRId64
                 "; export the model without the MPS partitioner",
                 axis, extent, bounds.items[axis]);
    return ig_aten_slice(a);
}

/* Unlike PyTorch, MPS's runtime gives zeros at `padding_idx`. */
static const ig_tensor *lower_embedding(ig_aten *a)
{
    return ig_embedding(a->g, a->in[0], a->in[1], ig_aten_int(a, 2, -1));
}

/* The sizes are for two axes. A 1-D convolution has its own as the second of each pair. */
static const ig_tensor *convolve(ig_aten *a)
{
    ig_graph *g = a->g;
    const ig_tensor *x = a->in[0], *weights = a->in[1];
    double groups = ig_aten_real(a, 6, 1);
    bool is_plain = weights->rank >= 3 && weights->rank <= 4 && x->rank == weights->rank &&
                    (double)ig_extent(weights, 1) * groups == (double)ig_extent(x, 1) &&
                    (!a->in[2] || ig_count(a->in[2]) == ig_extent(weights, 0));
    if (!is_plain)
        ig_invalid(
            g,
            "weights of shape %s do not fit an input of shape %s; the MPS exporter cannot "
            "describe a transposed or a 3-D convolution, so export the model without the MPS "
            "partitioner",
            ig_shape_text(g, weights), ig_shape_text(g, x));
    for (int i = 3; i <= 5 && weights->rank == 3; i++) {
        ig_expect_rank(g, a->in[i], "a list of sizes", 1, 1);
        a->in[i] = ig_slice(g, a->in[i], 0, 1, 2, ig_count(a->in[i]) / 2);
    }
    a->in[8] = a->in[6];
    a->in[6] = NULL;
    return ig_aten_convolution(a);
}

static const ig_tensor *lower_convolution(ig_aten *a)
{
    check_at_bounds(a, 7, convolve);
    return convolve(a);
}

static const ig_tensor *lower_dequantize(ig_aten *a)
{
    return ig_aten_dequantize_rows(a->g, a->in[0], a->in[1], a->in[2], a->type);
}

/* clang-format off */
static const ig_aten_row own_rows[] = {
    {"Slice", lower_slice, "TXXXXxx", 0},
    {"Embedding", lower_embedding, "TKX", 0},
    {"Conv2D DepthwiseConv2D", lower_convolution, "PPtXXXXxx", 0},
    {"DequantizePerChannelGroup", lower_dequantize, "XTx", 0},
};

/* The nodes that mean what an ATen operator does. */
static const struct {
    const char *name, *aten;
} shared_rows[] = {
    {"Abs", "abs.out"},
    {"Acos", "acos.out"},
    {"Acosh", "acosh.out"},
    {"Add", "add.out"},
    {"Addmm", "addmm.out"},
    {"Arange", "arange.start_out"},
    {"Asin", "asin.out"},
    {"Asinh", "asinh.out"},
    {"Atan", "atan.out"},
    {"Atan2", "atan2.out"},
    {"Atanh", "atanh.out"},
    {"AvgPool2D", "avg_pool2d.out"},
    {"BatchNorm", "_native_batch_norm_legit_no_training.out"},
    {"BitwiseAnd", "bitwise_and.Tensor_out"},
    {"BitwiseNot", "bitwise_not.out"},
    {"BitwiseOr", "bitwise_or.Tensor_out"},
    {"BitwiseXor", "bitwise_xor.Tensor_out"},
    {"Cast", "_to_copy.out"},
    {"Cat", "cat.out"},
    {"Ceil", "ceil.out"},
    {"Clamp", "clamp.out"},
    {"ConstantPadND", "constant_pad_nd.out"},
    {"Cos", "cos.out"},
    {"Cosh", "cosh.out"},
    {"Div", "div.out"},
    {"Eq", "eq.Tensor_out"},
    {"Erf", "erf.out"},
    {"Exp", "exp.out"},
    {"Exp2", "exp2.out"},
    {"Expand", "expand_copy.out"},
    {"Floor", "floor.out"},
    {"Fmod", "fmod.Tensor_out"},
    {"Full", "full.out"},
    {"FullLike", "full_like.out"},
    {"GELU", "gelu.out"},
    {"Ge", "ge.Tensor_out"},
    {"Gt", "gt.Tensor_out"},
    {"HardTanh", "hardtanh.out"},
    {"IndexPut", "index_put.out"},
    {"IndexSelect", "index_select.out"},
    {"IndexTensor", "index.Tensor_out"},
    {"Isinf", "isinf.out"},
    {"Isnan", "isnan.out"},
    {"LayerNorm", "native_layer_norm.out"},
    {"Le", "le.Tensor_out"},
    {"LeakyReLU", "leaky_relu.out"},
    {"Log", "log.out"},
    {"Log10", "log10.out"},
    {"Log2", "log2.out"},
    {"LogSoftmax", "_log_softmax.out"},
    {"LogicalNot", "logical_not.out"},
    {"Lt", "lt.Tensor_out"},
    {"MatMul", "mm.out"},
    {"Max", "maximum.out"},
    {"MaxPool2DWithIndices", "max_pool2d_with_indices.out"},
    {"Mean", "mean.out"},
    {"Min", "minimum.out"},
    {"Minimum", "minimum.out"},
    {"Mul", "mul.out"},
    {"Ne", "ne.Tensor_out"},
    {"Neg", "neg.out"},
    {"Permute", "permute_copy.out"},
    {"PixelShuffle", "pixel_shuffle.out"},
    {"Pow", "pow.Tensor_Tensor_out"},
    {"ReLU", "relu.out"},
    {"Reciprocal", "reciprocal.out"},
    {"Remainder", "remainder.Tensor_out"},
    {"Round", "round.out"},
    {"Rsqrt", "rsqrt.out"},
    {"Scatter", "scatter.src_out"},
    {"Select", "select_copy.int_out"},
    {"Sigmoid", "sigmoid.out"},
    {"Sign", "sign.out"},
    {"Sin", "sin.out"},
    {"Sinh", "sinh.out"},
    {"Softmax", "_softmax.out"},
    {"SplitWithSizes", "split_with_sizes_copy.out"},
    {"Sqrt", "sqrt.out"},
    {"Squeeze", "squeeze_copy.dims_out"},
    {"Sub", "sub.out"},
    {"Tan", "tan.out"},
    {"Tanh", "tanh.out"},
    {"Unsqueeze", "unsqueeze_copy.out"},
    {"View", "view_copy.out"},
    {"Where", "where.self_out"},
};
/* clang-format on */

const ig_operator *ig_mps_operator(ig_arena *arena, const ig_op_type *type)
{
    if (strcmp(type->domain, "mps") != 0)
        return NULL;
    for (size_t i = 0; i < IG_COUNT(own_rows); i++) {
        if (ig_find_word(own_rows[i].names, type->name) >= 0)
            return ig_aten_operator_from(arena, type, &own_rows[i]);
    }
    for (size_t i = 0; i < IG_COUNT(shared_rows); i++) {
        if (!strcmp(shared_rows[i].name, type->name))
            return ig_aten_operator_from(arena, type, ig_aten_find(shared_rows[i].aten));
    }
    return NULL;
}
