/* Evaluates pure operations at compile time: on constants, and on upper bounds. */
#include <assert.h>
#include <math.h>

#include "base/checked.h"
#include "base/type.h"
#include "kir/builder.h"

uint32_t kir_evaluate_words(kir_op op, uint32_t x, uint32_t y)
{
    switch (op) {
    case KIR_ADD:
        return x + y;
    case KIR_SUB:
        return x - y;
    case KIR_MUL:
        return x * y;
    case KIR_MUL_HIGH:
        return (uint32_t)((uint64_t)x * y >> 32);
    case KIR_UDIV: /* code that a select discards may break the rules on divisors and shifts */
        return y ? x / y : 0;
    case KIR_UMOD:
        return y ? x % y : 0;
    case KIR_UMIN:
        return (uint32_t)ig_min(x, y);
    case KIR_UMAX:
        return (uint32_t)ig_max(x, y);
    case KIR_SMIN:
        return (uint32_t)ig_min((int32_t)x, (int32_t)y);
    case KIR_SMAX:
        return (uint32_t)ig_max((int32_t)x, (int32_t)y);
    case KIR_SHL:
        return x << (y & 31);
    case KIR_USHR:
        return x >> (y & 31);
    case KIR_SSHR:
        return (uint32_t)((int32_t)x >> (y & 31));
    case KIR_FIND_MSB:
        return x ? 31 - (uint32_t)__builtin_clz(x) : UINT32_MAX;
    case KIR_ULT:
        return x < y;
    case KIR_SLT:
        return (int32_t)x < (int32_t)y;
    case KIR_AND:
        return x & y;
    case KIR_OR:
        return x | y;
    case KIR_XOR:
        return x ^ y;
    case KIR_NOT:
        return ~x;
    default:
        assert(op == KIR_EQ);
        return x == y;
    }
}

uint64_t kir_result_bound(kir_op op, uint32_t left, uint32_t right, uint32_t least_right)
{
    switch (op) {
    case KIR_ADD:
        return (uint64_t)left + right;
    case KIR_MUL:
        return (uint64_t)left * right;
    case KIR_SHL:
        return (uint64_t)left << ig_min(right, 31);
    case KIR_UDIV:
        return least_right ? left / least_right : left;
    case KIR_USHR:
        return left >> (least_right & 31);
    case KIR_UMOD:
        return (uint64_t)ig_min(left, right - 1);
    case KIR_UMIN:
    case KIR_AND:
        return (uint64_t)ig_min(left, right);
    case KIR_UMAX:
    case KIR_SELECT:
        return (uint64_t)ig_max(left, right);
    case KIR_OR:
    case KIR_XOR:
        return kir_fill_low_bits(left | right);
    default:
        return UINT32_MAX;
    }
}

/* Hosts differ in the NaN that they produce, so those are left to the device. */
static kir_val computed_float(kir_builder *b, float x)
{
    return isnan(x) ? (kir_val){0} : kir_float(b, x);
}

static kir_val evaluate_floats(kir_builder *b, kir_op op, float x, float y)
{
    switch (op) {
    case KIR_FADD:
        return computed_float(b, x + y);
    case KIR_FSUB:
        return computed_float(b, x - y);
    case KIR_FMUL:
        return computed_float(b, x * y);
    case KIR_FDIV:
        return computed_float(b, x / y);
    case KIR_FNEG:
        return computed_float(b, -x);
    case KIR_FABS:
        return computed_float(b, fabsf(x));
    case KIR_FEQ:
        return kir_bool(b, x == y);
    case KIR_FLT:
        return kir_bool(b, x < y);
    case KIR_FLE:
        return kir_bool(b, x <= y);
    case KIR_IS_NAN:
        return kir_bool(b, isnan(x));
    case KIR_PACK_HALVES:
        return kir_word(b, ig_float_to_half(x) | (uint32_t)ig_float_to_half(y) << 16);
    default:
        return (kir_val){0};
    }
}

kir_val kir_evaluate(kir_builder *b, kir_op op, kir_type type, uint32_t x, uint32_t y)
{
    if (op <= KIR_EQ)
        return kir_constant(b, type, kir_evaluate_words(op, x, y) & (type == KIR_BOOL ? 1 : ~0U));
    switch (op) {
    case KIR_FLOAT_TO_BITS:
    case KIR_BITS_TO_FLOAT:
        return kir_constant(b, type, x);
    case KIR_SINT_TO_FLOAT:
        return kir_float(b, (float)(int32_t)x);
    case KIR_UINT_TO_FLOAT:
        return kir_float(b, (float)x);
    case KIR_LOW_HALF:
        return kir_float(b, ig_half_to_float((uint16_t)x));
    case KIR_HIGH_HALF:
        return kir_float(b, ig_half_to_float((uint16_t)(x >> 16)));
    default:
        return evaluate_floats(b, op, ig_bits_float(x), ig_bits_float(y));
    }
}
