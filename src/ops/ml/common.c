#include "ops/ml/common.h"

#include <string.h>

#include "formats/onnx/onnx.h"
#include "ops/indexing.h"
#include "ops/reduction.h"

/* ---- Attributes and inputs ---- */

static ig_floats tensor_elements(ig_graph *g, const ig_weights *weights)
{
    if (weights->packed_bits)
        ig_invalid(g, "a tensor of %d-bit integers is no list of numbers", weights->packed_bits);
    ingot_type held = weights->is_rounded_to_half ? INGOT_FLOAT16 : weights->type;
    double *items = ig_host_table(g, 1, &weights->count);
    ig_weights_keep(g->arena, weights);
    for (int64_t i = 0; i < weights->count; i++)
        items[i] = ig_scalar_cast(held, INGOT_FLOAT64, ig_scalar_load(held, weights->data, i)).real;
    return (ig_floats){items, (size_t)weights->count};
}

ig_floats ig_ml_floats(const ig_call *call, const char *name)
{
    const char *other = ig_format(call->g->arena, "%s_as_tensor", name);
    for (size_t i = 0; i < call->node->attribute_count; i++) {
        const ig_attribute *a = &call->node->attributes[i];
        if (a->kind == IG_ATTRIBUTE_TENSOR && (!strcmp(a->name, name) || !strcmp(a->name, other)))
            return tensor_elements(call->g, a->tensor);
    }
    const ig_attribute *list = ig_find_attribute(call, name, IG_ATTRIBUTE_FLOATS);
    return list ? (ig_floats){list->floats, list->count} : (ig_floats){0};
}

const ig_tensor *ig_ml_list(ig_graph *g, ingot_type type, ig_floats list)
{
    return ig_table_tensor(g, type, IG_SHAPE((int64_t)list.count), list.items);
}

const int64_t *ig_ml_ints(const ig_call *call, const char *name, size_t count, bool is_optional)
{
    ig_ints list = ig_ints_attribute(call, name);
    if (is_optional && list.count == 0)
        return IG_NEW(call->g->arena, int64_t, count);
    ig_expect_count(call->g, name, list.count, count);
    return list.items;
}

void ig_ml_refuse_strings(const ig_call *call)
{
    for (size_t i = 0; i < call->node->attribute_count; i++) {
        const ig_attribute *a = &call->node->attributes[i];
        if (a->count > 0 && strstr(a->name, "_strings"))
            ig_unsupported(call->g, "attribute '%s' is not supported; " IG_WITHOUT_STRINGS,
                           a->name);
    }
}

const ig_tensor *ig_ml_rows(const ig_call *call, ingot_type type)
{
    const ig_tensor *x = call->inputs[0];
    ig_expect_rank(call->g, x, "the input", 1, 2);
    return ig_cast(call->g, x->rank == 1 ? ig_insert_axis(call->g, x, 0) : x, type);
}

/* ---- Scores ---- */

ig_transform ig_ml_transform_attribute(const ig_call *call)
{
    return (ig_transform)ig_choice_attribute(call, "post_transform",
                                             "NONE SOFTMAX LOGISTIC SOFTMAX_ZERO PROBIT", 0);
}

/* By Winitzki's approximation of the inverse error function, as ONNX's reference has it. */
static const ig_tensor *probit(ig_graph *g, const ig_tensor *p)
{
    const double a = 0.147, pi = 3.14159;
    const ig_tensor *x = ig_plus(g, ig_times(g, p, 2), -1);
    const ig_tensor *log = ig_unary(g, IG_OP_LOG1P, ig_unary(g, IG_OP_NEG, ig_mul(g, x, x)));
    const ig_tensor *v = ig_plus(g, ig_times(g, log, 0.5), 2 / (pi * a));
    const ig_tensor *root = ig_mul(g, v, v);
    root = ig_unary(g, IG_OP_SQRT, ig_sub(g, root, ig_times(g, log, 1 / a)));
    root = ig_binary_number(g, IG_OP_MAX, ig_sub(g, root, v), 0);
    root = ig_unary(g, IG_OP_SQRT, ig_times(g, root, 2));
    return ig_mul(g, root, ig_activate(g, x, (ig_activation){.function = IG_FN_SIGN}));
}

const ig_tensor *ig_ml_transform(ig_graph *g, const ig_tensor *scores, ig_transform transform)
{
    if (transform == IG_TRANSFORM_PROBIT)
        return probit(g, scores);
    if (transform == IG_TRANSFORM_NONE || ig_extent(scores, 1) == 1)
        return scores;
    if (transform == IG_TRANSFORM_LOGISTIC)
        return ig_unary(g, IG_OP_SIGMOID, scores);
    if (transform == IG_TRANSFORM_SOFTMAX_ZERO) {
        const ig_tensor *is_zero =
            ig_binary_number(g, IG_OP_LE, ig_unary(g, IG_OP_ABS, scores), 1e-7);
        scores = ig_where(g, is_zero, ig_identity(g, IG_OP_MAX, scores->type), scores);
    }
    return ig_softmax(g, scores, IG_BIT(1));
}

const ig_tensor *ig_ml_both_scores(ig_graph *g, const ig_tensor *score, ig_transform transform,
                                   bool is_probability)
{
    bool is_logistic = transform == IG_TRANSFORM_LOGISTIC;
    const ig_tensor *first = ig_number_binary(g, IG_OP_SUB, is_probability && !is_logistic, score);
    const ig_tensor *both = ig_join(g, first, score, 1);
    return is_logistic || transform == IG_TRANSFORM_PROBIT ? ig_ml_transform(g, both, transform)
                                                           : both;
}

/* ---- Labels ---- */

const ig_tensor *ig_ml_labels(const ig_call *call, const char *name)
{
    ig_ml_refuse_strings(call);
    ig_ints labels = ig_ints_attribute(call, name);
    if (labels.count == 0)
        ig_invalid(call->g, "attribute '%s' is required", name);
    return ig_constant(call->g, INGOT_INT64, IG_SHAPE((int64_t)labels.count), labels.items);
}

const ig_tensor *ig_ml_best_label(ig_graph *g, const ig_tensor *labels, const ig_tensor *scores)
{
    ig_expect_shape(g, labels, "the list of labels", IG_SHAPE(ig_extent(scores, 1)));
    const ig_tensor *best = ig_extreme_position(g, IG_OP_MAX, scores, IG_BIT(1), false);
    return ig_take(g, labels, ig_select(g, best, 1, 0), 0);
}

const ig_tensor *ig_ml_binary_label(ig_graph *g, const ig_tensor *labels, const ig_tensor *score,
                                    double threshold)
{
    const ig_tensor *is_second =
        ig_number_binary(g, IG_OP_LT, threshold, ig_select(g, score, 1, 0));
    return ig_take(g, labels, ig_cast(g, is_second, INGOT_INT32), 0);
}
