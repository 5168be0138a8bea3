/* The operators that prepare features for a model: scaling, imputing, encoding and selecting. */
#include "ops/indexing.h"
#include "ops/ml/common.h"
#include "ops/reduction.h"

/* A list with one value for all features, or one for each along the input's last axis. */
static const ig_tensor *per_feature(const ig_call *call, const ig_tensor *list, const char *name)
{
    const ig_tensor *x = call->inputs[0];
    if (ig_count(list) == 1 || x->rank == 0)
        return ig_as_scalar(call->g, list, name);
    ig_expect_count(call->g, name, (size_t)ig_count(list), (size_t)ig_extent(x, x->rank - 1));
    return list;
}

/* The list that the attribute holds as integers; null if it is absent or empty. */
static const ig_tensor *integer_list(const ig_call *call, const char *name)
{
    ig_ints list = ig_ints_attribute(call, name);
    return list.count ? ig_constant(call->g, INGOT_INT64, IG_SHAPE((int64_t)list.count), list.items)
                      : NULL;
}

static const ig_tensor *lower_scaler(ig_call *call)
{
    ig_graph *g = call->g;
    bool is_double = call->inputs[0]->type == INGOT_FLOAT64;
    const ig_tensor *y = ig_cast(g, call->inputs[0], is_double ? INGOT_FLOAT64 : INGOT_FLOAT32);
    for (int is_scale = 0; is_scale < 2; is_scale++) {
        const char *name = is_scale ? "scale" : "offset";
        ig_floats list = ig_ml_floats(call, name);
        if (list.count > 0)
            y = ig_binary(g, is_scale ? IG_OP_MUL : IG_OP_SUB, y,
                          per_feature(call, ig_ml_list(g, y->type, list), name));
    }
    return ig_cast(g, y, INGOT_FLOAT32);
}

/* A row whose norm is zero stays as it is. */
static const ig_tensor *lower_normalizer(ig_call *call)
{
    static const ig_summary norms[] = {IG_SUMMARY_MAX, IG_SUMMARY_L1, IG_SUMMARY_L2};
    ig_graph *g = call->g;
    ig_expect_rank(g, call->inputs[0], "the input", 1, 2);
    const ig_tensor *x = ig_cast(g, call->inputs[0], INGOT_FLOAT32);
    ig_summary summary = norms[ig_choice_attribute(call, "norm", "MAX L1 L2", 0)];
    const ig_tensor *norm = ig_summarise(g, summary, x, IG_BIT(x->rank - 1), true);
    return ig_div(g, x, ig_number_where(g, ig_binary_number(g, IG_OP_EQ, norm, 0), 1, norm));
}

static const ig_tensor *lower_binarizer(ig_call *call)
{
    ig_graph *g = call->g;
    const ig_tensor *x = call->inputs[0];
    const ig_tensor *real = ig_type_is_float(x->type) ? x : ig_cast(g, x, INGOT_FLOAT32);
    return ig_cast(g, ig_number_binary(g, IG_OP_LT, ig_float_attribute(call, "threshold", 0), real),
                   x->type);
}

/* Here a NaN equals a NaN. */
static const ig_tensor *is_same(ig_graph *g, const ig_tensor *a, const ig_tensor *b)
{
    const ig_tensor *is_equal = ig_binary(g, IG_OP_EQ, a, b);
    if (!ig_type_is_float(a->type))
        return is_equal;
    const ig_tensor *are_nan = ig_unary(g, IG_OP_IS_NAN, a);
    are_nan = ig_binary(g, IG_OP_AND, are_nan, ig_unary(g, IG_OP_IS_NAN, b));
    return ig_binary(g, IG_OP_OR, is_equal, are_nan);
}

static const ig_tensor *integer_attribute(const ig_call *call, const char *name, int64_t fallback)
{
    ig_scalar x = {.integer = ig_int_attribute(call, name, fallback)};
    return ig_literal(call->g, INGOT_INT64, x);
}

static const ig_tensor *lower_imputer(ig_call *call)
{
    ig_graph *g = call->g;
    const ig_tensor *x = call->inputs[0], *replaced, *values;
    const char *name = ig_type_is_float(x->type) ? "imputed_value_floats" : "imputed_value_int64s";
    if (ig_type_is_float(x->type)) {
        replaced = ig_number(g, x->type, ig_float_attribute(call, "replaced_value_float", 0));
        values = ig_ml_list(g, x->type, ig_ml_floats(call, name));
    } else {
        replaced = ig_cast(g, integer_attribute(call, "replaced_value_int64", 0), x->type);
        values = integer_list(call, name);
    }
    if (!values || ig_count(values) == 0)
        ig_invalid(g, "attribute '%s' is required for an input of %s", name,
                   ingot_type_name(x->type));
    values = ig_cast(g, per_feature(call, values, name), x->type);
    return ig_where(g, is_same(g, x, replaced), values, x);
}

/* The int32 position of each element among the keys, or -1. Of equal keys the last counts. It is a
 * binary search, since a vocabulary may be long. */
static const ig_tensor *look_up(ig_graph *g, const ig_tensor *keys, const ig_tensor *x)
{
    const int64_t count = ig_count(keys);
    const ig_tensor *order = ig_argsort(g, keys, 0, false, count);
    const ig_tensor *sorted = ig_take(g, keys, order, 0), *at = ig_number(g, INGOT_INT32, 0);
    /* NaNs are sorted last. */
    const ig_tensor *is_nan = ig_type_is_float(x->type) ? ig_unary(g, IG_OP_IS_NAN, x) : NULL;
    for (int64_t step = ig_ceil_pow2(count) / 2; step > 0; step /= 2) {
        const ig_tensor *next =
            ig_binary_number(g, IG_OP_MIN, ig_plus(g, at, (double)step), (double)count - 1);
        const ig_tensor *advances = ig_binary(g, IG_OP_LE, ig_take(g, sorted, next, 0), x);
        at = ig_where(g, is_nan ? ig_binary(g, IG_OP_OR, advances, is_nan) : advances, next, at);
    }
    const ig_tensor *is_found = is_same(g, ig_take(g, sorted, at, 0), x);
    return ig_where_number(g, is_found, ig_take(g, order, at, 0), -1);
}

/* LabelEncoder's keys or values, from whichever of the three attributes holds them. */
static const ig_tensor *encoder_list(const ig_call *call, const char *prefix)
{
    ig_graph *g = call->g;
    const ig_attribute *tensor =
        ig_find_attribute(call, ig_format(g->arena, "%s_tensor", prefix), IG_ATTRIBUTE_TENSOR);
    const ig_tensor *list = integer_list(call, ig_format(g->arena, "%s_int64s", prefix));
    if (tensor)
        list = ig_weights_tensor(g, tensor->tensor);
    else if (!list)
        list = ig_ml_list(g, INGOT_FLOAT32,
                          ig_ml_floats(call, ig_format(g->arena, "%s_floats", prefix)));
    if (list->rank != 1 || ig_count(list) == 0)
        ig_invalid(g, "it has no list of %s", prefix);
    return list;
}

static const ig_tensor *lower_label_encoder(ig_call *call)
{
    ig_graph *g = call->g;
    ig_ml_refuse_strings(call);
    const ig_tensor *keys = encoder_list(call, "keys"), *values = encoder_list(call, "values");
    ig_expect_count(g, "the list of values", (size_t)ig_count(values), (size_t)ig_count(keys));
    const ig_attribute *given = ig_find_attribute(call, "default_tensor", IG_ATTRIBUTE_TENSOR);
    const ig_tensor *fallback =
        given ? ig_as_scalar(g, ig_weights_tensor(g, given->tensor), "default_tensor")
        : ig_type_is_float(values->type)
            ? ig_number(g, values->type, ig_float_attribute(call, "default_float", -0.0))
            : integer_attribute(call, "default_int64", -1);
    values = ig_pad_axis(g, values, 0, 0, 1, ig_cast(g, fallback, values->type));
    return ig_take(g, values, look_up(g, keys, call->inputs[0]), 0);
}

static const ig_tensor *lower_one_hot_encoder(ig_call *call)
{
    ig_graph *g = call->g;
    ig_ml_refuse_strings(call);
    const ig_tensor *categories = integer_list(call, "cats_int64s");
    if (!categories)
        ig_invalid(g, "attribute 'cats_int64s' is required");
    const ig_tensor *at = look_up(g, categories, ig_cast(g, call->inputs[0], INGOT_INT64));
    if (!ig_flag_attribute(call, "zeros", true))
        at = ig_checked_positions(g, at, ig_count(categories));
    at = ig_insert_axis(g, at, at->rank);
    return ig_cast(g, ig_binary(g, IG_OP_EQ, at, ig_iota(g, INGOT_INT32, ig_count(categories))),
                   INGOT_FLOAT32);
}

static const ig_tensor *lower_array_feature_extractor(ig_call *call)
{
    ig_graph *g = call->g;
    const ig_tensor *x = call->inputs[0], *indices = call->inputs[1];
    ig_expect_rank(g, x, "the input", 1, INGOT_MAX_RANK);
    x = x->rank == 1 ? ig_insert_axis(g, x, 0) : x;
    return ig_take(g, x, ig_reshape(g, indices, IG_SHAPE(ig_count(indices))), x->rank - 1);
}

/* Each input is cut, or padded with zeros, to the width that the attribute gives it. */
static const ig_tensor *lower_feature_vectorizer(ig_call *call)
{
    ig_graph *g = call->g;
    size_t count = call->node->inputs.count;
    const int64_t *widths = ig_ml_ints(call, "inputdimensions", count, false);
    const ig_tensor **parts = IG_NEW(g->arena, const ig_tensor *, count);
    for (size_t i = 0; i < count; i++) {
        const ig_tensor *x = ig_cast(g, call->inputs[i], INGOT_FLOAT32);
        x = x->rank < 2 ? ig_insert_axis(g, x, 0) : x;
        int64_t width = ig_count_over(x, ig_axis_range(1, x->rank));
        if (widths[i] < 0)
            ig_invalid(g, "inputdimensions has a negative width");
        x = ig_replace_axes(g, x, 1, x->rank, 1, &width);
        parts[i] = ig_pad_axis(g, x, 1, 0, widths[i] - width, NULL);
    }
    return ig_concat(g, parts, count, 1);
}

/* clang-format off */
const ig_operator ig_ml_features[] = {
    {"ArrayFeatureExtractor", 1, lower_array_feature_extractor, {2, 2}, IG_ML},
    {"Binarizer", 1, lower_binarizer, {1, 1}, 1, "threshold", IG_ML},
    {"FeatureVectorizer", 1, lower_feature_vectorizer, {1, IG_MANY}, 1, "inputdimensions", IG_ML},
    {"Imputer", 1, lower_imputer, {1, 1}, 1,
     "imputed_value_floats imputed_value_int64s replaced_value_float replaced_value_int64", IG_ML},
    {"LabelEncoder", 2, lower_label_encoder, {1, 1}, 1,
     "default_float default_int64 default_string default_tensor keys_floats keys_int64s "
     "keys_strings keys_tensor values_floats values_int64s values_strings values_tensor", IG_ML},
    {"Normalizer", 1, lower_normalizer, {1, 1}, 1, "norm", IG_ML},
    {"OneHotEncoder", 1, lower_one_hot_encoder, {1, 1}, 1, "cats_int64s cats_strings zeros", IG_ML},
    {"Scaler", 1, lower_scaler, {1, 1}, 1, "offset scale", IG_ML},
    {0}
};
/* clang-format on */
