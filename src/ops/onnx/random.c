/* Operators that draw random numbers. The specification names no generator. */
#include "ops/random.h"

#include "ops/onnx/table.h"
#include "ops/reduction.h"

/* Null if the node has none. */
static const uint64_t *seed_of(const ig_call *call, ig_attribute_kind kind)
{
    const ig_attribute *given = ig_find_attribute(call, "seed", kind);
    if (!given)
        return NULL;
    uint64_t seed = kind == IG_ATTRIBUTE_INT ? (uint64_t)given->ints[0]
                                             : ig_float_bits((float)given->floats[0]);
    return IG_COPY(call->g->arena, uint64_t, &seed, 1);
}

static ig_draw start_draw(const ig_call *call, ingot_type type, int rank, const ig_size *shape)
{
    return (ig_draw){.call = call,
                     .seed = seed_of(call, IG_ATTRIBUTE_FLOAT),
                     .type = type,
                     .rank = rank,
                     .shape = shape};
}

enum { UNIFORM, NORMAL };

static const ig_tensor *lower_random(ig_call *call)
{
    ig_graph *g = call->g;
    const ig_tensor *like = call->node->inputs.count ? call->inputs[0] : NULL;
    ig_size_list shape = like ? (ig_size_list){like->sizes, (size_t)like->rank}
                              : ig_fixed_size_list(g, ig_ints_attribute(call, "shape"));
    if (!like)
        ig_need_attribute(call, "shape", IG_ATTRIBUTE_INTS);
    ig_expect_within_limits(g, shape.count, shape.items);
    ingot_type type = ig_onnx_type_attribute(call, "dtype", like ? like->type : INGOT_FLOAT32);
    ig_draw draw = start_draw(call, type, (int)shape.count, shape.items);
    bool is_normal = call->op->variant == NORMAL;
    double shift = ig_float_attribute(call, is_normal ? "mean" : "low", 0);
    double scale = is_normal ? ig_float_attribute(call, "scale", 1)
                             : ig_float_attribute(call, "high", 1) - shift;
    const ig_tensor *y = (is_normal ? ig_random_normal : ig_random_uniform)(draw);
    return ig_cast(g, ig_plus(g, ig_times(g, y, scale), shift), type);
}

static const ig_tensor *lower_bernoulli(ig_call *call)
{
    ig_graph *g = call->g;
    const ig_tensor *p = ig_widen(g, call->inputs[0]);
    const ig_tensor *u = ig_random_uniform(start_draw(call, p->type, p->rank, p->sizes));
    ingot_type type = ig_onnx_type_attribute(call, "dtype", call->inputs[0]->type);
    return ig_cast(g, ig_binary(g, IG_OP_LT, u, p), type);
}

/* With Gumbel noise added to each logit, a class is the largest as often as softmax says. */
static const ig_tensor *lower_multinomial(ig_call *call)
{
    ig_graph *g = call->g;
    const ig_tensor *logits = ig_widen(g, call->inputs[0]);
    ig_expect_rank(g, logits, "the input", 2, 2);
    ingot_type type = ig_onnx_type_attribute(call, "dtype", INGOT_INT32);
    if (type != INGOT_INT32 && type != INGOT_INT64)
        ig_invalid(g, "dtype is %s, but must be int32 or int64", ingot_type_name(type));
    const ig_size shape[] = {logits->sizes[0], IG_SIZE(ig_size_attribute(call, "sample_size", 1)),
                             logits->sizes[1]};
    const ig_tensor *u = ig_random_uniform(start_draw(call, logits->type, 3, shape));
    const ig_tensor *noise =
        ig_unary(g, IG_OP_LOG, ig_unary(g, IG_OP_NEG, ig_unary(g, IG_OP_LOG, u)));
    const ig_tensor *noisy = ig_sub(g, ig_insert_axis(g, logits, 1), noise);
    return ig_cast(
        g, ig_select(g, ig_extreme_position(g, IG_OP_MAX, noisy, IG_BIT(2), false), 2, 0), type);
}

/* 0 unless the node is in training. */
static double dropout_ratio(const ig_call *call)
{
    int64_t opset = call->node->type->version;
    double ratio = 0;
    if (opset < 7 && ig_int_attribute(call, "is_test", 0) == 0)
        ratio = ig_float_attribute(call, "ratio", 0.5);
    if (opset >= 12 && call->inputs[2] &&
        ig_read_scalar(call, call->inputs[2], "training_mode").integer) {
        if (!call->inputs[1])
            return 0.5;
        ig_expect_float(call->g, call->inputs[1], "the ratio");
        ratio = ig_read_scalar(call, call->inputs[1], "the ratio").real;
    }
    if (!(ratio >= 0 && ratio < 1))
        ig_invalid(call->g, "the ratio is %g, but must be at least 0 and less than 1", ratio);
    return ratio;
}

static const ig_tensor *lower_dropout(ig_call *call)
{
    ig_graph *g = call->g;
    const ig_tensor *is_kept;
    const ig_tensor *x = ig_dropout(call, seed_of(call, IG_ATTRIBUTE_INT), call->inputs[0],
                                    dropout_ratio(call), &is_kept);
    call->outputs[1] = ig_cast(g, is_kept, call->node->type->version < 10 ? x->type : INGOT_BOOL);
    return x;
}

/* clang-format off */
const ig_operator ig_onnx_random[] = {
    {"Bernoulli", 15, lower_bernoulli, {1, 1}, 1, "dtype seed", .takes = IG_TAKES_RANDOM_KEY},
    {"Dropout", 1, lower_dropout, {1, 1}, 2, "is_test ratio", .takes = IG_TAKES_RANDOM_KEY},
    {"Dropout", 7, lower_dropout, {1, 1}, 2, .attributes = "ratio"},
    {"Dropout", 12, lower_dropout, {1, 3}, 2, "seed", .takes = IG_TAKES_RANDOM_KEY},
    {"Multinomial", 7, lower_multinomial, {1, 1}, 1, "dtype sample_size seed",
     .takes = IG_TAKES_RANDOM_KEY},
    {"RandomNormal", 1, lower_random, {0, 0}, 1, "dtype mean scale seed shape", NORMAL,
     IG_TAKES_RANDOM_KEY},
    {"RandomNormalLike", 1, lower_random, {1, 1}, 1, "dtype mean scale seed", NORMAL,
     IG_TAKES_RANDOM_KEY},
    {"RandomUniform", 1, lower_random, {0, 0}, 1, "dtype high low seed shape", UNIFORM,
     IG_TAKES_RANDOM_KEY},
    {"RandomUniformLike", 1, lower_random, {1, 1}, 1, "dtype high low seed", UNIFORM,
     IG_TAKES_RANDOM_KEY},
    {0}
};
/* clang-format on */
