/* Linear models and support vector machines. */
#include <math.h>

#include "ops/indexing.h"
#include "ops/ml/common.h"

/* An attribute as a float32 matrix with this many columns, and `rows` rows unless that is -1. */
static const ig_tensor *matrix_attribute(const ig_call *call, const char *name, int64_t rows,
                                         int64_t columns)
{
    ig_graph *g = call->g;
    ig_floats list = ig_ml_floats(call, name);
    rows = rows < 0 ? ig_max((int64_t)list.count / ig_max(columns, 1), 1) : rows;
    ig_expect_count(g, name, list.count, (size_t)ig_checked_mul(g->arena, rows, columns));
    return ig_table_tensor(g, INGOT_FLOAT32, IG_SHAPE(rows, columns), list.items);
}

/* [rows, targets], with one of the attribute `offsets` added to each target, or the same to all. */
static const ig_tensor *linear_scores(const ig_call *call, int64_t targets, const char *offsets)
{
    ig_graph *g = call->g;
    const ig_tensor *x = ig_ml_rows(call, INGOT_FLOAT32);
    const ig_tensor *weights = matrix_attribute(call, "coefficients", targets, ig_extent(x, 1));
    const ig_tensor *y = ig_general_matmul(g, x, weights, 0, 1);
    size_t count = ig_ml_floats(call, offsets).count;
    return count ? ig_add(g, y, matrix_attribute(call, offsets, 1, count > 1 ? ig_extent(y, 1) : 1))
                 : y;
}

static const ig_tensor *lower_linear_regressor(ig_call *call)
{
    const ig_tensor *y = linear_scores(call, ig_size_attribute(call, "targets", 1), "intercepts");
    return ig_ml_transform(call->g, y, ig_ml_transform_attribute(call));
}

static const ig_tensor *lower_linear_classifier(ig_call *call)
{
    ig_graph *g = call->g;
    const ig_tensor *labels = ig_ml_labels(call, "classlabels_ints");
    const ig_tensor *scores = linear_scores(call, -1, "intercepts");
    ig_transform transform = ig_ml_transform_attribute(call);
    bool is_binary = ig_extent(scores, 1) == 1, has_both = is_binary && ig_count(labels) == 2;
    call->outputs[1] = has_both ? ig_ml_both_scores(g, scores, transform, true)
                                : ig_ml_transform(g, scores, transform);
    if (!is_binary)
        return ig_ml_best_label(g, labels, scores);
    return ig_ml_binary_label(g, has_both ? labels : ig_iota(g, INGOT_INT64, 2), scores, 0);
}

/* ---- Support vector machines ---- */

/* The kernel function of each row and each support vector. */
static const ig_tensor *similarities(const ig_call *call, int64_t vector_count)
{
    enum { LINEAR, POLY, RBF, SIGMOID };
    enum { GAMMA, COEF0, DEGREE, PARAMETERS };
    ig_graph *g = call->g;
    const ig_tensor *x = ig_ml_rows(call, INGOT_FLOAT32);
    const ig_tensor *vectors =
        matrix_attribute(call, "support_vectors", vector_count, ig_extent(x, 1));
    int kernel = ig_choice_attribute(call, "kernel_type", "LINEAR POLY RBF SIGMOID", LINEAR);
    if (kernel == LINEAR)
        return ig_general_matmul(g, x, vectors, 0, 1);
    ig_floats p = ig_ml_floats(call, "kernel_params");
    ig_expect_count(g, "kernel_params", p.count, PARAMETERS);
    if (kernel == RBF) {
        /* A matmul would give the distance as a difference of large squares. */
        const ig_tensor *d = ig_sub(g, ig_insert_axis(g, x, 1), vectors);
        d = ig_reduce(g, IG_OP_ADD, ig_mul(g, d, d), IG_BIT(2), false);
        return ig_unary(g, IG_OP_EXP, ig_times(g, d, -p.items[GAMMA]));
    }
    const ig_tensor *y = ig_times(g, ig_general_matmul(g, x, vectors, 0, 1), p.items[GAMMA]);
    y = ig_plus(g, y, p.items[COEF0]);
    return kernel == POLY ? ig_binary_number(g, IG_OP_POW, y, p.items[DEGREE])
                          : ig_unary(g, IG_OP_TANH, y);
}

static const ig_tensor *lower_svm_regressor(ig_call *call)
{
    ig_graph *g = call->g;
    const ig_tensor *y;
    if (ig_int_attribute(call, "n_supports", 0) == 0) {
        y = linear_scores(call, 1, "rho");
    } else {
        int64_t count = ig_size_attribute(call, "n_supports", 0);
        y = similarities(call, count);
        y = ig_general_matmul(g, y, matrix_attribute(call, "coefficients", 1, count), 0, 1);
        y = ig_add(g, y, matrix_attribute(call, "rho", 1, 1));
    }
    if (!ig_int_attribute(call, "one_class", 0))
        return ig_ml_transform(g, y, ig_ml_transform_attribute(call));
    const ig_tensor *is_inside = ig_cast(g, ig_number_binary(g, IG_OP_LT, 0, y), y->type);
    return ig_plus(g, ig_times(g, is_inside, 2), -1);
}

/* The pairs of classes (i, j) with i < j are numbered in that order. */
static int64_t pair_number(int64_t classes, int64_t i, int64_t j)
{
    return i * (2 * classes - i - 1) / 2 + j - i - 1;
}

/* libsvm's one-against-one decisions, as [rows, pairs]. A vector of class i has a coefficient for
 * each other class. */
static const ig_tensor *pair_scores(const ig_call *call, ig_ints counts)
{
    ig_graph *g = call->g;
    int64_t classes = (int64_t)counts.count, pairs = classes * (classes - 1) / 2, total = 0;
    for (int64_t i = 0; i < classes; i++) {
        if (counts.items[i] < 0)
            ig_invalid(g, "vectors_per_class has a negative count");
        total = ig_checked_add(g->arena, total, counts.items[i]);
    }
    const ig_tensor *y = similarities(call, total);
    const ig_tensor *offsets = matrix_attribute(call, "rho", 1, pairs);
    ig_floats given = ig_ml_floats(call, "coefficients");
    double *weights = ig_host_table(g, IG_SHAPE(pairs, total));
    ig_expect_count(g, "coefficients", given.count, (size_t)((classes - 1) * total));
    for (int64_t i = 0, vector = 0; i < classes; i++) {
        for (int64_t end = vector + counts.items[i]; vector < end; vector++) {
            for (int64_t row = 0; row < classes - 1; row++) {
                int64_t pair =
                    row < i ? pair_number(classes, row, i) : pair_number(classes, i, row + 1);
                weights[pair * total + vector] = given.items[row * total + vector];
            }
        }
    }
    const ig_tensor *matrix = ig_table_tensor(g, INGOT_FLOAT32, IG_SHAPE(pairs, total), weights);
    return ig_add(g, ig_general_matmul(g, y, matrix, 0, 1), offsets);
}

/* From [rows, pairs] for the first of each pair, to [rows, classes, classes] for i against j, which
 * is 1 minus that of j against i. A class has 0 against itself. */
static const ig_tensor *against_each(ig_graph *g, const ig_tensor *first_wins, int64_t classes)
{
    int64_t pairs = ig_extent(first_wins, 1);
    double *from = ig_host_table(g, IG_SHAPE(classes, classes));
    for (int64_t i = 0; i < classes; i++) {
        from[i * classes + i] = (double)(2 * pairs);
        for (int64_t j = i + 1; j < classes; j++) {
            from[i * classes + j] = (double)pair_number(classes, i, j);
            from[j * classes + i] = from[i * classes + j] + (double)pairs;
        }
    }
    const ig_tensor *all = ig_join(g, first_wins, ig_number_binary(g, IG_OP_SUB, 1, first_wins), 1);
    all = ig_pad_axis(g, all, 1, 0, 1, NULL);
    return ig_take(g, all, ig_table_tensor(g, INGOT_INT32, IG_SHAPE(classes, classes), from), 1);
}

/* Element t of Qp, where Q is the matrix of Wu, Lin and Weng's second method for the pairwise
 * probabilities r. Also gives Q's diagonal there. */
static double gradient(const void *r, int64_t classes, const float *p, int64_t t, double *diagonal)
{
    double sum = *diagonal = 0;
    for (int64_t j = 0; j < classes; j++) {
        double loss = ig_scalar_load(INGOT_FLOAT32, r, j * classes + t).real;
        sum += loss * (loss * p[t] - ig_scalar_load(INGOT_FLOAT32, r, t * classes + j).real * p[j]);
        *diagonal += loss * loss;
    }
    return sum;
}

/* Minimises pQp by one class at a time. It stops where libsvm does, far from convergence, so no
 * other method would give the probabilities that the model was validated with. */
static void couple_pairs(const ig_host_task *task)
{
    enum { MAX_ROUNDS = 100 };
    const int64_t classes = task->sizes[0], first = task->number * classes;
    const void *r = (const char *)task->operands[0] + (size_t)(first * classes) * sizeof(float);
    float *p = (float *)task->result + first;
    for (int64_t t = 0; t < classes; t++)
        p[t] = 1 / (float)classes;
    for (int round = 0; round < MAX_ROUNDS && !ig_is_cancelled(task->cancel); round++) {
        double objective = 0, low = INFINITY, high = -INFINITY, diagonal;
        for (int64_t t = 0; t < classes; t++) {
            double slope = gradient(r, classes, p, t, &diagonal);
            objective += p[t] * slope;
            low = fmin(low, slope);
            high = fmax(high, slope);
        }
        if (fmax(high - objective, objective - low) < 0.005 / (double)classes)
            return;
        for (int64_t t = 0; t < classes; t++) {
            double slope = gradient(r, classes, p, t, &diagonal);
            double step = (objective - slope) / diagonal, sum = 1 + step;
            objective = (objective + step * (step * diagonal + 2 * slope)) / (sum * sum);
            for (int64_t j = 0; j < classes; j++)
                p[j] = (float)((p[j] + (j == t ? step : 0)) / sum);
        }
    }
}

/* Platt's scaling of each pair's score, and then one distribution that fits them all. */
static const ig_tensor *probabilities(const ig_call *call, const ig_tensor *scores, int64_t classes)
{
    ig_graph *g = call->g;
    const int64_t rows = ig_extent(scores, 0), pairs = ig_extent(scores, 1);
    const ig_tensor *p = ig_mul(g, scores, matrix_attribute(call, "prob_a", 1, pairs));
    p = ig_unary(g, IG_OP_NEG, ig_add(g, p, matrix_attribute(call, "prob_b", 1, pairs)));
    p = against_each(g, ig_between(g, ig_unary(g, IG_OP_SIGMOID, p), 1e-7, 1 - 1e-7), classes);
    if (rows == 0)
        return ig_select(g, p, 2, 0);
    ig_host_step step = {
        .name = "couple", .run = couple_pairs, .task_count = rows, .sizes = {classes}};
    ig_value *operand = ig_flatten(g, p, NULL);
    return ig_wrap(g, ig_value_host(g, &step, INGOT_FLOAT32, rows * classes, &operand, 1),
                   IG_SHAPE(rows, classes), NULL);
}

static const ig_tensor *lower_svm_classifier(ig_call *call)
{
    ig_graph *g = call->g;
    const ig_tensor *labels = ig_ml_labels(call, "classlabels_ints");
    const int64_t classes = ig_count(labels);
    ig_transform transform = ig_ml_transform_attribute(call);
    ig_ints counts = ig_ints_attribute(call, "vectors_per_class");
    if (ig_ml_floats(call, "support_vectors").count == 0) {
        const ig_tensor *scores = linear_scores(call, classes, "rho");
        call->outputs[1] = ig_ml_transform(g, scores, transform);
        return ig_ml_best_label(g, labels, scores);
    }
    ig_expect_count(g, "vectors_per_class", counts.count, (size_t)ig_max(classes, 2));
    ig_expect_count(g, "classlabels_ints", (size_t)classes, counts.count);
    const ig_tensor *scores = pair_scores(call, counts);
    if (ig_ml_floats(call, "prob_a").count > 0)
        call->outputs[1] = ig_ml_transform(g, probabilities(call, scores, classes), transform);
    else if (classes == 2)
        call->outputs[1] = ig_ml_both_scores(g, scores, transform, transform != IG_TRANSFORM_NONE);
    else
        call->outputs[1] = ig_ml_transform(g, scores, transform);
    const ig_tensor *wins = ig_cast(g, ig_number_binary(g, IG_OP_LT, 0, scores), INGOT_INT32);
    wins = ig_reduce(g, IG_OP_ADD, against_each(g, wins, classes), IG_BIT(2), false);
    return ig_ml_best_label(g, labels, wins);
}

/* clang-format off */
#define SVM "coefficients kernel_params kernel_type post_transform rho support_vectors "

const ig_operator ig_ml_linear[] = {
    {"LinearClassifier", 1, lower_linear_classifier, {1, 1}, 2,
     "classlabels_ints classlabels_strings coefficients intercepts multi_class post_transform",
     IG_ML},
    {"LinearRegressor", 1, lower_linear_regressor, {1, 1}, 1,
     "coefficients intercepts post_transform targets", IG_ML},
    {"SVMClassifier", 1, lower_svm_classifier, {1, 1}, 2,
     SVM "classlabels_ints classlabels_strings prob_a prob_b vectors_per_class", IG_ML},
    {"SVMRegressor", 1, lower_svm_regressor, {1, 1}, 1, SVM "n_supports one_class", IG_ML},
    {0}
};
/* clang-format on */
