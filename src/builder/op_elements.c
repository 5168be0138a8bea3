/* Operators that map or move elements one by one. */
#include <math.h>

#include "base/type.h"
#include "builder/draft.h"

static void write_binary(ig_draft *d)
{
    static const char *const names[] = {
        [INGOT_ADD] = "Add", [INGOT_SUB] = "Sub", [INGOT_MUL] = "Mul", [INGOT_DIV] = "Div",
        [INGOT_POW] = "Pow", [INGOT_MIN] = "Min", [INGOT_MAX] = "Max"};
    int choice = ig_draft_choice(d, "the arithmetic", d->request.integers[0], INGOT_ADD, INGOT_MAX);
    ig_id a = ig_draft_operand(d, 0, "the first operand");
    ig_id b = ig_draft_operand(d, 1, "the second operand");
    IG_DRAFT_ONNX(d, names[choice], a, b);
}

ingot_op ingot_op_binary(ingot_arithmetic arithmetic, ingot_value a, ingot_value b)
{
    return ig_seal((ig_op_request){
        .write = write_binary, .name = "binary", .operands = {a, b}, .integers = {arithmetic}});
}

static void write_activation(ig_draft *d)
{
    static const char *const names[] = {[INGOT_RELU] = "Relu",
                                        [INGOT_LEAKY_RELU] = "LeakyRelu",
                                        [INGOT_ELU] = "Elu",
                                        [INGOT_SIGMOID] = "Sigmoid",
                                        [INGOT_TANH] = "Tanh",
                                        [INGOT_GELU] = "Gelu",
                                        [INGOT_GELU_TANH] = "Gelu",
                                        [INGOT_SILU] = "Swish",
                                        [INGOT_HARD_SWISH] = "HardSwish",
                                        [INGOT_SOFTPLUS] = "Softplus",
                                        [INGOT_MISH] = "Mish"};
    ingot_activation_options options;
    ig_draft_options(d, &options, sizeof options);
    int choice =
        ig_draft_choice(d, "the activation", d->request.integers[0], INGOT_RELU, INGOT_MISH);
    if (options.alpha != 0 && choice != INGOT_LEAKY_RELU && choice != INGOT_ELU)
        ig_refuse(d, "alpha is %g, but only INGOT_LEAKY_RELU and INGOT_ELU take one",
                  options.alpha);
    ig_id x = ig_draft_operand(d, 0, "the input");
    if (options.alpha != 0)
        ig_draft_float(d, "alpha", options.alpha);
    if (choice == INGOT_GELU_TANH)
        ig_draft_string(d, "approximate", "tanh");
    IG_DRAFT_ONNX(d, names[choice], x);
}

ingot_op ingot_op_activation(ingot_activation activation, ingot_value x,
                             const ingot_activation_options *options)
{
    return ig_seal((ig_op_request){.write = write_activation,
                                   .name = "activation",
                                   .operands = {x},
                                   .options = options,
                                   .integers = {activation}});
}

/* The nearest number that an integer type can hold; a cast would wrap. */
static double within_range(ingot_type type, double x)
{
    double end = ldexp(1, 8 * (int)ingot_type_size(type) - ig_type_is_signed(type));
    return fmin(fmax(x, ig_type_is_signed(type) ? -end : 0), end - 1);
}

static void write_clamp(ig_draft *d)
{
    double low = d->request.reals[0], high = d->request.reals[1];
    ig_id x = ig_draft_operand(d, 0, "the input");
    ingot_type type = ig_draft_info(d, x)->type;
    if (!(low <= high))
        ig_refuse(d, "the bounds are %g and %g, but must be in order", low, high);
    if (ig_type_is_integer(type)) {
        low = within_range(type, ceil(low));
        high = within_range(type, floor(high));
    }
    ig_id least = ig_draft_filled(d, type, NULL, low);
    ig_id most = ig_draft_filled(d, type, NULL, high);
    IG_DRAFT_ONNX(d, "Clip", x, least, most);
}

ingot_op ingot_op_clamp(ingot_value x, double low, double high)
{
    return ig_seal((ig_op_request){
        .write = write_clamp, .name = "clamp", .operands = {x}, .reals = {low, high}});
}

static void write_cast(ig_draft *d)
{
    ingot_type type = (ingot_type)d->request.integers[0];
    ig_check_type(d->arena, type, "the result");
    ig_id x = ig_draft_operand(d, 0, "the input");
    ig_id example = ig_draft_filled(d, type, NULL, 0);
    IG_DRAFT_ONNX(d, "CastLike", x, example);
}

ingot_op ingot_op_cast(ingot_value x, ingot_type type)
{
    return ig_seal(
        (ig_op_request){.write = write_cast, .name = "cast", .operands = {x}, .integers = {type}});
}

/* The length of the request's list, which has an item for each axis. */
static int read_rank(ig_draft *d, const char *list)
{
    int rank = ig_draft_choice(d, "the rank", d->request.integers[0], 0, INGOT_MAX_RANK);
    if (rank > 0 && !d->request.list)
        ig_refuse(d, "%s is null", list);
    return rank;
}

/* The shape as a vector, with the input's extents in place of each INGOT_SAME_EXTENT. */
static ig_id write_shape(ig_draft *d, ig_id x, const int64_t *shape, int rank)
{
    ig_id parts[INGOT_MAX_RANK];
    bool keeps_any = false;
    for (int axis = 0; axis < rank; axis++)
        keeps_any |= shape[axis] == INGOT_SAME_EXTENT;
    if (!keeps_any)
        return ig_draft_list(d, shape, rank);
    for (int axis = 0; axis < rank; axis++) {
        bool is_kept = shape[axis] == INGOT_SAME_EXTENT;
        if (is_kept && axis >= ig_draft_info(d, x)->rank)
            ig_refuse(d, "axis %d is to keep its extent, but the input has no such axis", axis);
        parts[axis] =
            is_kept ? ig_draft_extents(d, x, axis, axis + 1) : ig_draft_list(d, &shape[axis], 1);
    }
    ig_draft_int(d, "axis", 0);
    ig_op_type concat = {.domain = "", .name = "Concat", .version = IG_DRAFT_OPSET};
    return ig_draft_node(d, concat, (ig_ids){parts, (size_t)rank}, 1);
}

static void write_reshape(ig_draft *d)
{
    ig_id x = ig_draft_operand(d, 0, "the input");
    ig_id shape = write_shape(d, x, d->request.list, read_rank(d, "the shape"));
    ig_draft_int(d, "allowzero", true);
    IG_DRAFT_ONNX(d, "Reshape", x, shape);
}

ingot_op ingot_op_reshape(ingot_value x, int rank, const int64_t *shape)
{
    return ig_seal((ig_op_request){.write = write_reshape,
                                   .name = "reshape",
                                   .operands = {x},
                                   .list = shape,
                                   .integers = {rank}});
}

static void write_transpose(ig_draft *d)
{
    ig_id x = ig_draft_operand(d, 0, "the input");
    ig_draft_ints(d, "perm", d->request.list, read_rank(d, "the permutation"));
    IG_DRAFT_ONNX(d, "Transpose", x);
}

ingot_op ingot_op_transpose(ingot_value x, int rank, const int *permutation)
{
    return ig_seal((ig_op_request){.write = write_transpose,
                                   .name = "transpose",
                                   .operands = {x},
                                   .list = permutation,
                                   .integers = {rank}});
}

static void write_gather(ig_draft *d)
{
    ig_id x = ig_draft_operand(d, 0, "the input");
    ig_id indices = ig_draft_operand(d, 1, "the index tensor");
    ig_draft_axis(d);
    IG_DRAFT_ONNX(d, "Gather", x, indices);
}

ingot_op ingot_op_gather(ingot_value x, ingot_value indices, int axis)
{
    return ig_seal((ig_op_request){
        .write = write_gather, .name = "gather", .operands = {x, indices}, .integers = {axis}});
}
