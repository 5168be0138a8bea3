#include "plan/requantize.h"

#include <math.h>

#include "plan/affine.h"
#include "plan/masks.h"

enum {
    MAX_DEPTH = 8,           /* of pools and views that bytes pass through unchanged */
    MAX_BIASES = 1 << 18,    /* that are read, to see whether they are whole numbers of steps */
    MULTIPLIER_BITS = 22,    /* two bytes times these fit an int32 */
    MAX_WHOLE_BIAS = 1 << 30 /* the sums are no larger */
};

/* clamp(round(x op scale) + zero, low, high), as bytes. */
typedef struct quantizer {
    ig_graph *g;
    const ig_padding *padding;
    ingot_type type;
    ig_op op; /* MUL or DIV */
    float scale;
    double zero, low, high;
} quantizer;

/* Steps from op(x, a float32 literal) to x. */
static bool peel(ig_value **v, ig_op op, double *number)
{
    if (!ig_is_map(*v, op) || (*v)->type != INGOT_FLOAT32 || (*v)->args[1]->kind != IG_LITERAL ||
        isnan((*v)->args[1]->literal.real))
        return false;
    *number = (*v)->args[1]->literal.real;
    *v = (*v)->args[0];
    return true;
}

static double lowest_of(ingot_type type)
{
    return ig_range_of_type(type).low;
}

static double quantize_number(const quantizer *q, double x)
{
    float scaled = q->op == IG_OP_DIV ? (float)x / q->scale : (float)x * q->scale;
    return fmin(fmax(rintf(scaled) + q->zero, q->low), q->high);
}

/* Gives what is quantised, or null. A clamp before the rounding, such as a ReLU, joins the one
 * after it. */
static ig_value *match_quantizer(quantizer *q, ig_value *x)
{
    double number;
    if (!peel(&x, IG_OP_MIN, &q->high) || !peel(&x, IG_OP_MAX, &q->low) ||
        !peel(&x, IG_OP_ADD, &q->zero) || !ig_is_map(x, IG_OP_ROUND))
        return NULL;
    const double lowest = lowest_of(q->type), numbers[] = {q->zero, q->low, q->high};
    for (size_t i = 0; i < IG_COUNT(numbers); i++) {
        if (numbers[i] != floor(numbers[i]) || numbers[i] < lowest ||
            numbers[i] > lowest + UINT8_MAX || q->low > q->high)
            return NULL;
    }
    ig_value *unscaled = x = x->args[0];
    q->op = ig_is_map(x, IG_OP_DIV) ? IG_OP_DIV : IG_OP_MUL;
    bool is_scaled = peel(&unscaled, q->op, &number) && number > 0 && isfinite(number);
    q->op = is_scaled ? q->op : IG_OP_MUL;
    q->scale = is_scaled ? (float)number : 1;
    for (x = is_scaled ? unscaled : x;;) {
        if (peel(&x, IG_OP_MAX, &number))
            q->low = quantize_number(q, number);
        else if (peel(&x, IG_OP_MIN, &number))
            q->high = quantize_number(q, number);
        else
            return x;
    }
}

static ig_value *literal_like(const quantizer *q, const ig_value *v, ingot_type type, double x)
{
    return ig_spread_parameter(q->g, ig_number_parameter(q->g, type, x), v->count);
}

static ig_value *apply(const quantizer *q, ig_op op, ig_value *v, double x)
{
    return ig_value_map(q->g, op, v->type, v, literal_like(q, v, v->type, x), NULL);
}

/* ---- Bytes that pass unchanged ---- */

static bool is_undone(const quantizer *q, ig_affine a)
{
    double scale, zero;
    return a.steps && ig_is_number_parameter(a.scale, &scale) &&
           ig_is_number_parameter(a.zero, &zero) && zero == q->zero &&
           (q->op == IG_OP_DIV ? (float)scale / q->scale : (float)scale * q->scale) == 1;
}

/* Quantising keeps the order of numbers, so it can move ahead of views and max pools. If it then
 * meets only bytes that were dequantised by the same parameters, this gives the result, unclamped.
 */
static ig_value *find_same_bytes(const quantizer *q, ig_value *x, int depth)
{
    if (x->kind == IG_LITERAL)
        return literal_like(q, x, q->type, quantize_number(q, x->literal.real));
    bool orders = x->kind == IG_REDUCE && (x->op == IG_OP_MAX || x->op == IG_OP_MIN);
    if (x->kind != IG_VIEW && !orders) {
        ig_affine a = x->is_constant ? (ig_affine){0} : ig_find_affine(q->g, x, q->type);
        return is_undone(q, a) ? a.steps : NULL;
    }
    ig_value *args[IG_VIEW_INDICES + IG_MAX_VARS], moved = *x;
    for (int i = 0; i < x->arg_count; i++) {
        args[i] = i >= IG_VIEW_INDICES ? x->args[i]
                  : depth > 0          ? find_same_bytes(q, x->args[i], depth - 1)
                                       : NULL;
        if (!args[i])
            return NULL;
    }
    moved.type = q->type;
    moved.flags &= ~(uint32_t)IG_VALUE_HALF;
    return ig_value_like(q->g, &moved, args);
}

static ig_value *clamp_bytes(const quantizer *q, ig_value *bytes)
{
    if (q->low > lowest_of(q->type))
        bytes = apply(q, IG_OP_MAX, bytes, q->low);
    return q->high < lowest_of(q->type) + UINT8_MAX ? apply(q, IG_OP_MIN, bytes, q->high) : bytes;
}

/* ---- Sums of matmuls and windows ---- */

static ig_parameter in_steps(const quantizer *q, ig_parameter p, int64_t count)
{
    return ig_combine_parameters(q->g, q->op, p, ig_number_parameter(q->g, INGOT_FLOAT32, q->scale),
                                 count);
}

/* Quantisers store a bias as a whole number of the sums' steps. It then joins their zero point. */
static bool add_whole_bias(ig_graph *g, ig_affine *a, ig_parameter bias)
{
    const int64_t count = a->steps->count;
    ig_parameter ratios = ig_combine_parameters(g, IG_OP_DIV, bias, a->scale, count);
    if (ratios.v->count > MAX_BIASES)
        return false;
    int32_t *steps = IG_NEW(g->arena, int32_t, ratios.v->count);
    for (int64_t i = 0; i < ratios.v->count; i++) {
        ig_scalar x;
        if (!ig_constant_element(g, ratios.v, i, &x) || !(fabs(x.real) <= MAX_WHOLE_BIAS) ||
            fabs(x.real - rint(x.real)) > fabs(x.real) * 0x1p-21)
            return false;
        steps[i] = (int32_t)rint(x.real);
    }
    ratios.v = ig_value_data(g, INGOT_INT32, ratios.v->count, steps);
    a->zero = ig_combine_parameters(g, IG_OP_SUB, a->zero, ratios, count);
    return true;
}

/* Only those are known to leave room for a bias. Their zero point may be of any shape. */
static bool is_sum_of_bytes(const ig_value *v)
{
    v = ig_beneath_views(v);
    if (ig_is_map(v, IG_OP_SUB))
        return is_sum_of_bytes(v->args[0]);
    if (v->kind != IG_REDUCE || v->op != IG_OP_ADD)
        return v->kind == IG_MATMUL;
    v = v->args[0];
    return ig_widens_bytes(ig_is_map(v, IG_OP_MUL) ? v->args[0] : v);
}

/* What is to be rounded, if `x` is scaled sums and maybe a constant bias; else null. */
static ig_value *scale_sums(const quantizer *q, ig_value *x)
{
    ig_graph *g = q->g;
    ig_parameter bias = {0};
    if (ig_is_map(x, IG_OP_ADD) && x->args[0]->is_constant != x->args[1]->is_constant) {
        int side = x->args[1]->is_constant;
        bias = ig_parameter_of(g, x->args[side]);
        x = x->args[!side];
    }
    ig_affine a = ig_find_affine(g, x, INGOT_INT32);
    if (!a.steps || !is_sum_of_bytes(a.steps) || !a.scale.v->is_constant)
        return NULL;
    bool has_bias = bias.v && !add_whole_bias(g, &a, bias);
    ig_value *scale = ig_spread_parameter(g, in_steps(q, a.scale, x->count), x->count);
    ig_value *shift =
        has_bias ? ig_spread_parameter(g, in_steps(q, bias, x->count), x->count) : NULL;
    ig_value *y = ig_value_cast(g, ig_subtract_zero(g, a.steps, a.zero), INGOT_FLOAT32);
    y = ig_value_map(g, IG_OP_MUL, INGOT_FLOAT32, y, scale, NULL);
    return shift ? ig_value_map(g, IG_OP_ADD, INGOT_FLOAT32, y, shift, NULL) : y;
}

/* ---- Sums of two tensors ---- */

/* The same, if `x` adds two dequantised tensors. Their scales become integers, since a device may
 * or may not fuse a float multiplication with an addition. */
static ig_value *scale_terms(const quantizer *q, ig_value *x)
{
    if (!ig_is_map(x, IG_OP_ADD) && !ig_is_map(x, IG_OP_SUB))
        return NULL;
    ig_affine terms[2];
    double scales[2], zeros[2], zero = 0;
    for (int i = 0; i < 2; i++) {
        terms[i] = x->args[i]->is_constant ? (ig_affine){0} : ig_find_affine(q->g, x->args[i], 0);
        if (!terms[i].steps || !ig_is_number_parameter(terms[i].scale, &scales[i]) ||
            !ig_is_number_parameter(terms[i].zero, &zeros[i]) || !isnormal(scales[i]) ||
            ig_affine_reach(terms[i]) > UINT8_MAX)
            return NULL;
        scales[i] = q->op == IG_OP_DIV ? scales[i] / q->scale : scales[i] * q->scale;
    }
    scales[1] = x->op == IG_OP_SUB ? -scales[1] : scales[1];
    int exponent;
    frexp(fmax(fabs(scales[0]), fabs(scales[1])), &exponent);
    if (exponent > MULTIPLIER_BITS || exponent < -MULTIPLIER_BITS)
        return NULL;
    ig_value *products[2];
    for (int i = 0; i < 2; i++) {
        double multiplier = rint(ldexp(scales[i], MULTIPLIER_BITS - exponent));
        ig_value *wide = ig_unstored(ig_value_cast(q->g, terms[i].steps, INGOT_INT32));
        products[i] = ig_unstored(apply(q, IG_OP_MUL, wide, multiplier));
        zero += zeros[i] * multiplier;
    }
    ig_value *sum = ig_value_map(q->g, IG_OP_ADD, INGOT_INT32, products[0], products[1], NULL);
    sum = ig_subtract_zero(q->g, sum, ig_number_parameter(q->g, INGOT_INT32, zero));
    return apply(q, IG_OP_MUL, ig_value_cast(q->g, sum, INGOT_FLOAT32),
                 ldexp(1, exponent - MULTIPLIER_BITS));
}

/* ---- The rule ---- */

static ig_value *quantize(const quantizer *q, ig_value *x)
{
    ig_graph *g = q->g;
    ig_value *y = find_same_bytes(q, x, MAX_DEPTH);
    if (y) {
        g->padding = q->padding;
        return clamp_bytes(q, y);
    }
    y = scale_sums(q, x);
    y = y ? y : scale_terms(q, x);
    g->padding = q->padding;
    y = y ? y : apply(q, q->op, x, q->scale);
    y->flags |= IG_VALUE_FULL_PRECISION;
    y = apply(q, IG_OP_ADD, ig_value_map(g, IG_OP_ROUND, y->type, y, NULL, NULL), q->zero);
    y = ig_value_cast(g, apply(q, IG_OP_MIN, apply(q, IG_OP_MAX, y, q->low), q->high), q->type);
    /* A reduction after it would otherwise take it in, and read floats. */
    return y->last_anchor ? ig_mark_stored(y) : y;
}

ig_value *ig_requantize(ig_graph *g, const ig_value *v, ig_value *operand, ingot_type stored)
{
    quantizer q = {.g = g, .padding = v->padding, .type = v->type};
    ig_value *x = match_quantizer(&q, operand);
    if (!x)
        return NULL;
    double shift = lowest_of(stored) - lowest_of(v->type);
    q.type = stored;
    q.zero += shift;
    q.low += shift;
    q.high += shift;
    ig_value *bytes = quantize(&q, x);
    g->padding = NULL;
    return stored == v->type ? bytes : ig_flip_bytes(g, bytes);
}
