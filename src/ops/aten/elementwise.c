/* Element-wise operators, and the arithmetic on numbers that dynamic shapes need. */
#include "ops/elementwise.h"

#include <math.h>
#include <string.h>

#include "ops/aten/table.h"

/* ---- One operand ---- */

static const ig_tensor *lower_unary(ig_aten *a)
{
    return ig_unary(a->g, (ig_op)a->variant, a->in[0]);
}

static const ig_tensor *lower_function(ig_aten *a)
{
    ig_activation f = {(ig_function)a->variant, 1, 0};
    if (f.function == IG_FN_SIGN && a->type == INGOT_BOOL)
        return a->in[0];
    if (f.function == IG_FN_LEAKY_RELU)
        f.alpha = ig_aten_real(a, 1, 0.01);
    if (f.function == IG_FN_GELU && ig_choice_attribute(a->call, "text", "none tanh", 0) == 1)
        f.function = IG_FN_GELU_TANH;
    const ig_tensor *y = ig_activate(a->g, a->in[0], f);
    if (f.function != IG_FN_SIGN || !ig_type_is_float(a->type))
        return y;
    return ig_number_where(a->g, ig_unary(a->g, IG_OP_IS_NAN, y), 0, y);
}

static const ig_tensor *truncated(ig_graph *g, const ig_tensor *x)
{
    const ig_tensor *up = ig_unary(g, IG_OP_CEIL, x), *down = ig_unary(g, IG_OP_FLOOR, x);
    return ig_where(g, ig_binary_number(g, IG_OP_LT, x, 0), up, down);
}

/* The variant CAST stands for truncation. */
static const ig_tensor *lower_rounding(ig_aten *a)
{
    if (!ig_type_is_float(a->type))
        return a->in[0];
    return a->variant == IG_OP_CAST ? truncated(a->g, a->in[0]) : lower_unary(a);
}

static const ig_tensor *lower_to_integer(ig_aten *a)
{
    return ig_cast(a->g, lower_rounding(a), INGOT_INT64);
}

static const ig_tensor *as_real_number(ig_graph *g, const ig_tensor *x, bool is_computed)
{
    return ig_cast(g, x, is_computed ? INGOT_FLOAT32 : INGOT_FLOAT64);
}

static const ig_tensor *lower_to_real(ig_aten *a)
{
    return as_real_number(a->g, a->in[0], ig_aten_is_computed(a->in[0]));
}

static const ig_tensor *inverse_root(ig_graph *g, const ig_tensor *x)
{
    return ig_number_binary(g, IG_OP_DIV, 1, ig_unary(g, IG_OP_SQRT, x));
}

static const ig_tensor *lower_rsqrt(ig_aten *a)
{
    return inverse_root(a->g, a->in[0]);
}

static const ig_tensor *lower_exp2(ig_aten *a)
{
    return ig_number_binary(a->g, IG_OP_POW, 2, a->in[0]);
}

/* A result within rounding of an integer becomes it, so that floor(log2(8)) is 3. */
static const ig_tensor *lower_log_base(ig_aten *a)
{
    ig_graph *g = a->g;
    const ig_tensor *y =
        ig_times(g, ig_unary(g, IG_OP_LOG, ig_widen(g, a->in[0])), 1 / log(a->variant));
    const ig_tensor *whole = ig_unary(g, IG_OP_ROUND, y);
    const ig_tensor *miss = ig_unary(g, IG_OP_ABS, ig_sub(g, y, whole));
    const ig_tensor *allowed =
        ig_times(g, ig_unary(g, IG_OP_ABS, y), a->type == INGOT_FLOAT64 ? 0x1p-51 : 0x1p-22);
    return ig_where(g, ig_binary(g, IG_OP_LE, miss, allowed), whole, y);
}

static const ig_tensor *lower_logit(ig_aten *a)
{
    ig_graph *g = a->g;
    double margin = ig_aten_real(a, 1, -1);
    const ig_tensor *x = margin < 0 ? a->in[0] : ig_between(g, a->in[0], margin, 1 - margin);
    return ig_unary(g, IG_OP_LOG, ig_div(g, x, ig_number_binary(g, IG_OP_SUB, 1, x)));
}

static const ig_tensor *lower_elu(ig_aten *a)
{
    double alpha = ig_aten_real(a, 1, 1), scale = ig_aten_real(a, 2, 1);
    return ig_times(a->g, ig_elu(a->g, a->in[0], alpha, ig_aten_real(a, 3, 1)), scale);
}

static const ig_tensor *lower_glu(ig_aten *a)
{
    ig_graph *g = a->g;
    int axis = ig_aten_axis(a, 1, -1);
    int64_t half = ig_split_evenly(g, ig_extent(a->in[0], axis), 2, "elements");
    const ig_tensor *gate = ig_unary(g, IG_OP_SIGMOID, ig_slice(g, a->in[0], axis, half, 1, half));
    return ig_mul(g, ig_slice(g, a->in[0], axis, 0, 1, half), gate);
}

/* The variant is IS_NAN, or ABS for infinities. */
static const ig_tensor *lower_is_special(ig_aten *a)
{
    const ig_tensor *x = a->in[0];
    if (!ig_type_is_float(x->type))
        return ig_filled(a->g, INGOT_BOOL, 0, x->rank, x->sizes);
    x = lower_unary(a);
    return a->variant == IG_OP_IS_NAN ? x : ig_binary_number(a->g, IG_OP_EQ, x, INFINITY);
}

/* ---- Arithmetic ---- */

static const ig_tensor *combine(const ig_aten *a, ig_op op, const ig_tensor *x, const ig_tensor *y)
{
    if (a->type == INGOT_BOOL && (op == IG_OP_ADD || op == IG_OP_MUL))
        op = op == IG_OP_ADD ? IG_OP_OR : IG_OP_AND;
    return ig_binary(a->g, op, x, y);
}

/* A third argument, alpha, scales the second. */
static const ig_tensor *lower_binary(ig_aten *a)
{
    const ig_tensor *other = a->in[2] ? combine(a, IG_OP_MUL, a->in[1], a->in[2]) : a->in[1];
    return combine(a, (ig_op)a->variant, a->in[0], other);
}

static const ig_tensor *lower_reversed(ig_aten *a)
{
    const ig_tensor *first = a->in[0];
    a->in[0] = a->in[1];
    a->in[1] = first;
    return lower_binary(a);
}

enum { TRUNCATE, FLOOR, EXACT };

static int rounding_mode(const ig_aten *a)
{
    return ig_choice_attribute(a->call, "text", "trunc floor", a->variant);
}

/* An exact quotient is never an integer, except where the MPS exporter wrote floor_divide so. */
static const ig_tensor *lower_divide(ig_aten *a)
{
    int mode = rounding_mode(a);
    bool is_real = ig_type_is_float(a->type);
    if (mode == FLOOR || (mode == EXACT && !is_real))
        return ig_floor_quotient(a->g, a->in[0], a->in[1]);
    const ig_tensor *quotient = ig_div(a->g, a->in[0], a->in[1]);
    return mode == TRUNCATE && is_real ? truncated(a->g, quotient) : quotient;
}

static const ig_tensor *lower_divide_numbers(ig_aten *a)
{
    bool is_computed = ig_aten_is_computed(a->in[0]) || ig_aten_is_computed(a->in[1]);
    const ig_tensor *x = as_real_number(a->g, a->in[0], is_computed);
    return ig_div(a->g, x, as_real_number(a->g, a->in[1], is_computed));
}

static const ig_tensor *lower_remainder(ig_aten *a)
{
    if (rounding_mode(a) == FLOOR)
        return ig_floor_remainder(a->g, a->in[0], a->in[1]);
    return ig_binary(a->g, IG_OP_REM, a->in[0], a->in[1]);
}

static const ig_tensor *lower_pow(ig_aten *a)
{
    const ig_tensor *x = a->in[0], *exponent = a->in[1];
    bool is_fixed = ig_type_is_float(a->type) && exponent->value->kind == IG_LITERAL &&
                    ig_is_single(exponent) && exponent->rank <= x->rank;
    double power = is_fixed ? exponent->value->literal.real : 0;
    if (power == 0.5 || power == -0.5)
        return power > 0 ? ig_unary(a->g, IG_OP_SQRT, x) : inverse_root(a->g, x);
    return ig_binary(a->g, IG_OP_POW, x, exponent);
}

static const ig_tensor *lower_clamp(ig_aten *a)
{
    const ig_tensor *x = a->in[1] ? ig_binary(a->g, IG_OP_MAX, a->in[0], a->in[1]) : a->in[0];
    return a->in[2] ? ig_binary(a->g, IG_OP_MIN, x, a->in[2]) : x;
}

/* ---- Conditions ---- */

static int category(ingot_type type)
{
    return ig_type_is_float(type) ? 2 : type != INGOT_BOOL;
}

/* As torch.promote_types. */
static ingot_type promote(ingot_type a, ingot_type b)
{
    if (a == b || category(a) != category(b))
        return category(a) > category(b) ? a : b;
    size_t size = ingot_type_size(a), other = ingot_type_size(b);
    if (size != other)
        return size > other ? a : b;
    return ig_type_is_float(a) ? INGOT_FLOAT32 : size == 1 ? INGOT_INT16 : INGOT_INT64;
}

/* As torch.result_type: a tensor with axes outranks one without, which outranks a Python number,
 * unless the lesser is of a higher category. */
ingot_type ig_aten_common_type(const ig_tensor *x, const ig_tensor *y, bool is_python_number)
{
    int x_weight = x->rank > 0 ? 2 : 1, y_weight = is_python_number ? 0 : y->rank > 0 ? 2 : 1;
    if (x_weight == y_weight)
        return promote(x->type, y->type);
    const ig_tensor *greater = x_weight > y_weight ? x : y, *lesser = greater == x ? y : x;
    if (category(lesser->type) <= category(greater->type))
        return greater->type;
    return is_python_number && ig_type_is_float(y->type) ? INGOT_FLOAT32 : lesser->type;
}

/* Bits of a comparison's variant, beside the operation. */
enum { OPERATION = 255, SWAPPED = 256, NEGATED = 512 };

static const ig_tensor *lower_compare(ig_aten *a)
{
    ig_graph *g = a->g;
    ingot_type type = ig_aten_common_type(a->in[0], a->in[1], strstr(a->call->op->name, "Scalar"));
    bool is_swapped = a->variant & SWAPPED;
    const ig_tensor *left = ig_cast(g, a->in[is_swapped], type);
    const ig_tensor *y =
        ig_binary(g, (ig_op)(a->variant & OPERATION), left, ig_cast(g, a->in[!is_swapped], type));
    return a->variant & NEGATED ? ig_unary(g, IG_OP_NOT, y) : y;
}

static const ig_tensor *lower_logical(ig_aten *a)
{
    const ig_tensor *x = ig_cast(a->g, a->in[0], INGOT_BOOL);
    if (a->variant == IG_OP_NOT)
        return ig_unary(a->g, IG_OP_NOT, x);
    return ig_binary(a->g, (ig_op)a->variant, x, ig_cast(a->g, a->in[1], INGOT_BOOL));
}

static const ig_tensor *lower_where(ig_aten *a)
{
    const ig_tensor *y = ig_where(a->g, ig_cast(a->g, a->in[0], INGOT_BOOL), a->in[1], a->in[2]);
    return ig_aten_fusable_softmax(a->g, y);
}

static const ig_tensor *lower_masked_fill(ig_aten *a)
{
    return ig_where(a->g, ig_cast(a->g, a->in[1], INGOT_BOOL), a->in[2], a->in[0]);
}

/* clang-format off */
#define NUMBER(name) " executorch_prim::" name ".Scalar"
#define BOTH(name) name ".Tensor_out " name ".Scalar_out"
#define UNARY(name, op) {name ".out", lower_unary, "T", op}
#define FUNCTION(name, function) {name ".out", lower_function, "T", function}
#define COMPARISON(name, how) {BOTH(name) NUMBER(name), lower_compare, "XX", how}

const ig_aten_row ig_aten_elementwise[] = {
    {"add.out add.Scalar_out" NUMBER("add"), lower_binary, "TTt", IG_OP_ADD},
    {"sub.out sub.Scalar_out" NUMBER("sub"), lower_binary, "TTt", IG_OP_SUB},
    {"mul.out mul.Scalar_out" NUMBER("mul"), lower_binary, "TT", IG_OP_MUL},
    {BOTH("rsub"), lower_reversed, "TTt", IG_OP_SUB},
    {"div.out div.Scalar_out div.out_mode div.Scalar_mode_out", lower_divide, "TT_", EXACT},
    {"floor_divide.out executorch_prim::floordiv.int" NUMBER("floordiv"), lower_divide, "TT", FLOOR},
    {BOTH("fmod"), lower_remainder, "TT_", TRUNCATE},
    {BOTH("remainder") " executorch_prim::mod.int" NUMBER("mod"), lower_remainder, "TT_", FLOOR},
    {"pow.Tensor_Tensor_out pow.Tensor_Scalar_out pow.Scalar_out", lower_pow, "TT", 0},
    {"atan2.out", lower_binary, "TT", IG_OP_ATAN2},
    {"maximum.out" NUMBER("sym_max"), lower_binary, "TT", IG_OP_MAX},
    {"minimum.out" NUMBER("sym_min"), lower_binary, "TT", IG_OP_MIN},
    {"clamp.out clamp.Tensor_out hardtanh.out", lower_clamp, "Ttt", 0},
    {BOTH("bitwise_and"), lower_binary, "TT", IG_OP_AND},
    {BOTH("bitwise_or"), lower_binary, "TT", IG_OP_OR},
    {BOTH("bitwise_xor"), lower_binary, "TT", IG_OP_XOR},
    {"bitwise_left_shift.Tensor_out bitwise_left_shift.Tensor_Scalar_out __lshift__.Tensor_out "
     "__lshift__.Scalar_out", lower_binary, "TT", IG_OP_SHL},
    {"bitwise_right_shift.Tensor_out bitwise_right_shift.Tensor_Scalar_out __rshift__.Tensor_out "
     "__rshift__.Scalar_out", lower_binary, "TT", IG_OP_SHR},

    COMPARISON("eq", IG_OP_EQ),
    COMPARISON("ne", IG_OP_EQ | NEGATED),
    COMPARISON("lt", IG_OP_LT),
    COMPARISON("le", IG_OP_LE),
    COMPARISON("gt", IG_OP_LT | SWAPPED),
    COMPARISON("ge", IG_OP_LE | SWAPPED),
    {"logical_and.out", lower_logical, "XX", IG_OP_AND},
    {"logical_or.out", lower_logical, "XX", IG_OP_OR},
    {"logical_xor.out", lower_logical, "XX", IG_OP_XOR},
    {"logical_not.out" NUMBER("sym_not"), lower_logical, "X", IG_OP_NOT},
    {"isnan.out", lower_is_special, "X", IG_OP_IS_NAN},
    {"isinf.out", lower_is_special, "X", IG_OP_ABS},
    {"where.self_out" NUMBER("sym_ite"), lower_where, "XTT", 0},
    {BOTH("masked_fill"), lower_masked_fill, "TXT", 0},

    UNARY("abs", IG_OP_ABS),
    UNARY("bitwise_not", IG_OP_NOT),
    UNARY("cos", IG_OP_COS),
    UNARY("erf", IG_OP_ERF),
    UNARY("exp", IG_OP_EXP),
    UNARY("expm1", IG_OP_EXPM1),
    UNARY("log", IG_OP_LOG),
    UNARY("log1p", IG_OP_LOG1P),
    UNARY("sigmoid", IG_OP_SIGMOID),
    UNARY("sin", IG_OP_SIN),
    UNARY("sqrt", IG_OP_SQRT),
    UNARY("tanh", IG_OP_TANH),
    FUNCTION("acos", IG_FN_ACOS),
    FUNCTION("acosh", IG_FN_ACOSH),
    FUNCTION("asin", IG_FN_ASIN),
    FUNCTION("asinh", IG_FN_ASINH),
    FUNCTION("atan", IG_FN_ATAN),
    FUNCTION("atanh", IG_FN_ATANH),
    FUNCTION("cosh", IG_FN_COSH),
    FUNCTION("reciprocal", IG_FN_RECIPROCAL),
    FUNCTION("relu", IG_FN_RELU),
    FUNCTION("sign", IG_FN_SIGN),
    FUNCTION("sinh", IG_FN_SINH),
    FUNCTION("tan", IG_FN_TAN),
    {"gelu.out", lower_function, "T_", IG_FN_GELU},
    {"leaky_relu.out", lower_function, "Tx", IG_FN_LEAKY_RELU},
    {"neg.out" NUMBER("neg"), lower_unary, "T", IG_OP_NEG},
    {"ceil.out", lower_rounding, "T", IG_OP_CEIL},
    {"floor.out", lower_rounding, "T", IG_OP_FLOOR},
    {"round.out", lower_rounding, "T", IG_OP_ROUND},
    {"trunc.out", lower_rounding, "T", IG_OP_CAST},
    {"rsqrt.out", lower_rsqrt, "T", 0},
    {"exp2.out", lower_exp2, "T", 0},
    {"log2.out", lower_log_base, "T", 2},
    {"log10.out", lower_log_base, "T", 10},
    {"logit.out", lower_logit, "Tx", 0},
    {"elu.out", lower_elu, "Txxx", 0},
    {"glu.out", lower_glu, "Tx", 0},

    {NUMBER("ceil"), lower_to_integer, "T", IG_OP_CEIL},
    {NUMBER("round"), lower_to_integer, "T", IG_OP_ROUND},
    {NUMBER("trunc") NUMBER("sym_int"), lower_to_integer, "T", IG_OP_CAST},
    {NUMBER("sym_float"), lower_to_real, "X", 0},
    {NUMBER("truediv"), lower_divide_numbers, "XX", 0},
    {0}
};
/* clang-format on */
