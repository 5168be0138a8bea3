/* Integer arithmetic in kernel IR. A 64-bit integer is a pair of words. */
#include "kernels/integer_math.h"

#include <assert.h>

static bool is_wide(ig_reg x)
{
    return x.high.id != 0;
}

static ig_reg narrow(kir_val x)
{
    return (ig_reg){.low = x};
}

/* A small constant, as wide as `model`. */
static ig_reg constant_like(kir_builder *b, ig_reg model, uint32_t value)
{
    return (ig_reg){kir_word(b, value), is_wide(model) ? kir_word(b, 0) : model.high};
}

static kir_val zero_or_one(kir_builder *b, kir_val condition)
{
    return kir_select(b, condition, kir_word(b, 1), kir_word(b, 0));
}

static ig_reg each_word(kir_builder *b, kir_op op, ig_reg x, ig_reg y)
{
    return (ig_reg){kir_op2(b, op, x.low, y.low),
                    is_wide(x) ? kir_op2(b, op, x.high, y.high) : x.high};
}

ig_reg ig_gen_select(kir_builder *b, kir_val condition, ig_reg x, ig_reg y)
{
    return (ig_reg){kir_select(b, condition, x.low, y.low),
                    is_wide(x) ? kir_select(b, condition, x.high, y.high) : x.high};
}

/* ---- Locals of either width ---- */

typedef struct reg_var {
    kir_var low, high;
} reg_var;

static reg_var local(kir_builder *b, ig_reg initial)
{
    reg_var var = {.low = kir_local(b, initial.low)};
    if (is_wide(initial))
        var.high = kir_local(b, initial.high);
    return var;
}

static ig_reg get(kir_builder *b, reg_var var)
{
    ig_reg x = narrow(kir_get(b, var.low));
    if (var.high.id)
        x.high = kir_get(b, var.high);
    return x;
}

static void set(kir_builder *b, reg_var var, ig_reg x)
{
    kir_set(b, var.low, x.low);
    if (is_wide(x))
        kir_set(b, var.high, x.high);
}

/* ---- Comparisons ---- */

static kir_val is_equal(kir_builder *b, ig_reg x, ig_reg y)
{
    ig_reg same = each_word(b, KIR_EQ, x, y);
    return is_wide(x) ? kir_and(b, same.low, same.high) : same.low;
}

static kir_val is_less(kir_builder *b, bool is_signed, ig_reg x, ig_reg y)
{
    kir_op less = is_signed ? KIR_SLT : KIR_ULT;
    if (!is_wide(x))
        return kir_op2(b, less, x.low, y.low);
    return kir_select(b, kir_op2(b, KIR_EQ, x.high, y.high), kir_op2(b, KIR_ULT, x.low, y.low),
                      kir_op2(b, less, x.high, y.high));
}

kir_val ig_gen_is_zero(kir_builder *b, ig_reg x)
{
    return kir_opk(b, KIR_EQ, is_wide(x) ? kir_op2(b, KIR_OR, x.low, x.high) : x.low, 0);
}

kir_val ig_gen_is_negative(kir_builder *b, bool is_signed, ig_reg x)
{
    return is_signed ? kir_opk(b, KIR_SLT, is_wide(x) ? x.high : x.low, 0) : kir_bool(b, false);
}

static ig_reg extreme(kir_builder *b, bool is_max, bool is_signed, ig_reg x, ig_reg y)
{
    static const kir_op ops[2][2] = {{KIR_UMIN, KIR_SMIN}, {KIR_UMAX, KIR_SMAX}};
    if (!is_wide(x))
        return each_word(b, ops[is_max][is_signed], x, y);
    return ig_gen_select(b, is_less(b, is_signed, x, y), is_max ? y : x, is_max ? x : y);
}

/* ---- Sums and products ---- */

static ig_reg add(kir_builder *b, ig_reg x, ig_reg y)
{
    ig_reg sum = each_word(b, KIR_ADD, x, y);
    if (is_wide(x))
        sum.high = kir_add(b, sum.high, zero_or_one(b, kir_op2(b, KIR_ULT, sum.low, x.low)));
    return sum;
}

static ig_reg subtract(kir_builder *b, ig_reg x, ig_reg y)
{
    ig_reg rest = each_word(b, KIR_SUB, x, y);
    if (is_wide(x))
        rest.high =
            kir_op2(b, KIR_SUB, rest.high, zero_or_one(b, kir_op2(b, KIR_ULT, x.low, y.low)));
    return rest;
}

static ig_reg negate(kir_builder *b, ig_reg x)
{
    return subtract(b, constant_like(b, x, 0), x);
}

ig_reg ig_gen_negate_if(kir_builder *b, kir_val condition, ig_reg x)
{
    return ig_gen_select(b, condition, negate(b, x), x);
}

static ig_reg magnitude(kir_builder *b, bool is_signed, ig_reg x)
{
    return ig_gen_negate_if(b, ig_gen_is_negative(b, is_signed, x), x);
}

static ig_reg multiply(kir_builder *b, ig_reg x, ig_reg y)
{
    ig_reg product = narrow(kir_op2(b, KIR_MUL, x.low, y.low));
    if (is_wide(x)) {
        ig_reg cross = each_word(b, KIR_MUL, x, (ig_reg){y.high, y.low});
        product.high =
            kir_add(b, kir_op2(b, KIR_MUL_HIGH, x.low, y.low), kir_add(b, cross.low, cross.high));
    }
    return product;
}

/* ---- Shifts ---- */

kir_val ig_gen_bit_length(kir_builder *b, ig_reg x)
{
    kir_val low = kir_opk(b, KIR_ADD, kir_op1(b, KIR_FIND_MSB, x.low), 1);
    if (!is_wide(x))
        return low;
    return kir_select(b, kir_opk(b, KIR_EQ, x.high, 0), low,
                      kir_opk(b, KIR_ADD, kir_op1(b, KIR_FIND_MSB, x.high), 33));
}

/* Shifts by 32 - count in two steps, because one of 32 is undefined. */
static kir_val shift_by_rest(kir_builder *b, kir_op op, kir_val x, kir_val count)
{
    return kir_op2(b, op, kir_opk(b, op, x, 1), kir_opk(b, KIR_XOR, count, 31));
}

kir_val ig_gen_funnel_left(kir_builder *b, kir_val high, kir_val low, kir_val count)
{
    return kir_op2(b, KIR_OR, kir_op2(b, KIR_SHL, high, count),
                   shift_by_rest(b, KIR_USHR, low, count));
}

/* `op` is KIR_SHL, KIR_USHR or KIR_SSHR. */
static ig_reg shift(kir_builder *b, kir_op op, ig_reg x, ig_reg count)
{
    kir_val bits = kir_opk(b, KIR_AND, count.low, 31);
    kir_val fill =
        op == KIR_SSHR ? kir_opk(b, op, is_wide(x) ? x.high : x.low, 31) : kir_word(b, 0);
    kir_val is_short = is_less(b, false, count, constant_like(b, x, 32));
    ig_reg shifted = each_word(b, op, x, (ig_reg){bits, bits});
    if (!is_wide(x))
        return narrow(kir_select(b, is_short, shifted.low, fill));

    ig_reg within, across;
    if (op == KIR_SHL) {
        within = (ig_reg){shifted.low, ig_gen_funnel_left(b, x.high, x.low, bits)};
        across = (ig_reg){fill, shifted.low};
    } else {
        within = (ig_reg){kir_op2(b, KIR_OR, kir_op2(b, KIR_USHR, x.low, bits),
                                  shift_by_rest(b, KIR_SHL, x.high, bits)),
                          shifted.high};
        across = (ig_reg){shifted.high, fill};
    }
    kir_val keeps_bits = is_less(b, false, count, constant_like(b, x, 64));
    return ig_gen_select(b, is_short, within,
                         ig_gen_select(b, keeps_bits, across, (ig_reg){fill, fill}));
}

/* ---- Division and powers ---- */

/* One quotient bit an iteration. The quotient fills the dividend's local as that shifts out. */
static ig_reg long_division(kir_builder *b, kir_op op, ig_reg x, ig_reg y)
{
    reg_var quotient = local(b, x), remainder = local(b, constant_like(b, x, 0));
    ig_reg one = constant_like(b, x, 1);
    KIR_FOR (b, iteration, kir_word(b, 0), kir_word(b, 64), kir_word(b, 1)) {
        ig_reg bits = get(b, quotient);
        ig_reg rest = shift(b, KIR_SHL, get(b, remainder), one);
        rest.low = kir_op2(b, KIR_OR, rest.low, kir_opk(b, KIR_USHR, bits.high, 31));
        kir_val fits = kir_op1(b, KIR_NOT, is_less(b, false, rest, y));
        bits = shift(b, KIR_SHL, bits, one);
        bits.low = kir_op2(b, KIR_OR, bits.low, zero_or_one(b, fits));
        set(b, quotient, bits);
        set(b, remainder, ig_gen_select(b, fits, subtract(b, rest, y), rest));
    }
    return get(b, op == KIR_UDIV ? quotient : remainder);
}

/* `op` is KIR_UDIV or KIR_UMOD. A divisor of 0 gives some value. */
static ig_reg divide_unsigned(kir_builder *b, kir_op op, ig_reg x, ig_reg y)
{
    /* Apple's compiler gets `((x * x) >> 16) % 3` wrong when the product wraps
     * (crbug.com/517225032). A zero that it cannot see hides the pattern: no grid has a third axis.
     */
    kir_val dividend =
        kir_is_constant(b, x.low, NULL) ? x.low : kir_add(b, x.low, kir_group_index(b, 2));
    kir_val of_words = kir_op2(b, op, dividend, kir_opk(b, KIR_UMAX, y.low, 1));
    if (!is_wide(x))
        return narrow(of_words);
    reg_var result = local(b, (ig_reg){of_words, kir_word(b, 0)});
    KIR_IF (b, kir_op1(b, KIR_NOT, ig_gen_is_zero(b, (ig_reg){x.high, y.high}))) {
        set(b, result, long_division(b, op, x, y));
    }
    return get(b, result);
}

static ig_reg divide(kir_builder *b, kir_op op, bool is_signed, ig_reg x, ig_reg y)
{
    ig_reg size = divide_unsigned(b, op, magnitude(b, is_signed, x), magnitude(b, is_signed, y));
    kir_val is_negative =
        ig_gen_is_negative(b, is_signed, op == KIR_UDIV ? each_word(b, KIR_XOR, x, y) : x);
    return ig_gen_select(b, ig_gen_is_zero(b, y), constant_like(b, x, 0),
                         ig_gen_negate_if(b, is_negative, size));
}

static ig_reg power_by_squaring(kir_builder *b, ig_reg base, ig_reg exponent)
{
    ig_reg one = constant_like(b, base, 1);
    reg_var result = local(b, one), square = local(b, base), rest = local(b, exponent);
    KIR_FOR (b, iteration, kir_word(b, 0), ig_gen_bit_length(b, exponent), kir_word(b, 1)) {
        ig_reg factor = get(b, square), bits = get(b, rest);
        kir_val is_even = kir_opk(b, KIR_EQ, kir_opk(b, KIR_AND, bits.low, 1), 0);
        set(b, result, multiply(b, get(b, result), ig_gen_select(b, is_even, one, factor)));
        set(b, square, multiply(b, factor, factor));
        set(b, rest, shift(b, KIR_USHR, bits, one));
    }
    return get(b, result);
}

static ig_reg power(kir_builder *b, bool is_signed, ig_reg base, ig_reg exponent)
{
    /* Only 1 and -1 survive a negative power, and for them its lowest bit decides. */
    ig_reg one = constant_like(b, base, 1);
    kir_val is_inverse = ig_gen_is_negative(b, is_signed, exponent);
    ig_reg result = power_by_squaring(
        b, base, ig_gen_select(b, is_inverse, each_word(b, KIR_AND, exponent, one), exponent));
    kir_val is_unit = is_equal(b, magnitude(b, is_signed, base), one);
    return ig_gen_select(b, kir_and(b, is_inverse, kir_op1(b, KIR_NOT, is_unit)),
                         constant_like(b, base, 0), result);
}

ig_reg ig_gen_integer_op(kir_builder *b, ig_op op, bool is_signed, ig_reg x, ig_reg y)
{
    switch (op) {
    case IG_OP_NEG:
        return negate(b, x);
    case IG_OP_ABS:
        return magnitude(b, is_signed, x);
    case IG_OP_NOT:
        return (ig_reg){kir_op1(b, KIR_NOT, x.low),
                        is_wide(x) ? kir_op1(b, KIR_NOT, x.high) : x.high};
    case IG_OP_ADD:
        return add(b, x, y);
    case IG_OP_SUB:
        return subtract(b, x, y);
    case IG_OP_MUL:
        return multiply(b, x, y);
    case IG_OP_DIV:
    case IG_OP_REM:
        return divide(b, op == IG_OP_DIV ? KIR_UDIV : KIR_UMOD, is_signed, x, y);
    case IG_OP_POW:
        return power(b, is_signed, x, y);
    case IG_OP_MIN:
    case IG_OP_MAX:
        return extreme(b, op == IG_OP_MAX, is_signed, x, y);
    case IG_OP_EQ:
        return narrow(is_equal(b, x, y));
    case IG_OP_LT:
        return narrow(is_less(b, is_signed, x, y));
    case IG_OP_LE:
        return narrow(kir_op1(b, KIR_NOT, is_less(b, is_signed, y, x)));
    case IG_OP_AND:
        return each_word(b, KIR_AND, x, y);
    case IG_OP_OR:
        return each_word(b, KIR_OR, x, y);
    case IG_OP_XOR:
        return each_word(b, KIR_XOR, x, y);
    case IG_OP_SHL:
        return shift(b, KIR_SHL, x, y);
    default:
        assert(op == IG_OP_SHR);
        return shift(b, is_signed ? KIR_SSHR : KIR_USHR, x, y);
    }
}
