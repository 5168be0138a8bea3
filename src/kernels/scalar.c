/* Element-wise operations and casts, dispatched by type. */
#include "kernels/scalar.h"

#include <assert.h>

#include "kernels/float_math.h"
#include "kernels/float_shorthand.h"
#include "kernels/integer_math.h"

static bool is_held_in_registers(ingot_type type)
{
    return type == ig_compute_type(type) && type != INGOT_FLOAT64;
}

ig_reg ig_gen_literal(kir_builder *b, ingot_type type, ig_scalar x)
{
    if (ig_type_is_float(type))
        return (ig_reg){.low = kir_float(b, (float)x.real)};
    if (type == INGOT_BOOL)
        return (ig_reg){.low = kir_bool(b, x.integer != 0)};
    ig_reg result = {.low = kir_word(b, (uint32_t)x.integer)};
    if (ingot_type_size(type) == 8)
        result.high = kir_word(b, (uint32_t)((uint64_t)x.integer >> 32));
    return result;
}

static kir_val bool_op(kir_builder *b, ig_op op, kir_val x, kir_val y)
{
    switch (op) {
    case IG_OP_NOT:
        return kir_op1(b, KIR_NOT, x);
    case IG_OP_MIN:
    case IG_OP_AND:
        return kir_and(b, x, y);
    case IG_OP_MAX:
    case IG_OP_OR:
        return kir_op2(b, KIR_OR, x, y);
    case IG_OP_XOR:
        return kir_op2(b, KIR_XOR, x, y);
    case IG_OP_EQ:
        return kir_op2(b, KIR_EQ, x, y);
    default:
        return kir_op2(b, op == IG_OP_LT ? KIR_AND : KIR_OR, kir_op1(b, KIR_NOT, x), y);
    }
}

ig_reg ig_gen_op(kir_builder *b, ig_op op, ingot_type type, const ig_reg *args)
{
    assert(op != IG_OP_CAST && ig_op_accepts(op, type) && is_held_in_registers(type));
    if (op == IG_OP_WHERE)
        return ig_gen_select(b, args[0].low, args[1], args[2]);
    ig_reg x = args[0], y = args[ig_op_arity(op) - 1];
    if (type == INGOT_FLOAT32)
        return (ig_reg){.low = ig_gen_float_op(b, op, x.low, y.low)};
    if (type == INGOT_BOOL)
        return (ig_reg){.low = bool_op(b, op, x.low, y.low)};
    return ig_gen_integer_op(b, op, ig_type_is_signed(type), x, y);
}

/* ---- Casts ---- */

static ig_reg resize_integer(kir_builder *b, ingot_type from, ingot_type to, ig_reg x)
{
    uint32_t width = 8 * (uint32_t)ingot_type_size(to);
    if (width == 64 && !x.high.id)
        x.high = ig_type_is_signed(from) ? kir_opk(b, KIR_SSHR, x.low, 31) : kir_word(b, 0);
    if (width >= 32)
        return width == 64 ? x : (ig_reg){.low = x.low};
    if (!ig_type_is_signed(to))
        return (ig_reg){.low = kir_opk(b, KIR_AND, x.low, (1U << width) - 1)};
    return (ig_reg){.low =
                        kir_opk(b, KIR_SSHR, kir_opk(b, KIR_SHL, x.low, 32 - width), 32 - width)};
}

/* For a float that the compute type `to` can hold. */
static ig_reg truncate_float(kir_builder *b, ingot_type to, kir_val x)
{
    if (ingot_type_size(to) == 4)
        return (ig_reg){
            .low = kir_op1(b, to == INGOT_INT32 ? KIR_FLOAT_TO_SINT : KIR_FLOAT_TO_UINT, x)};
    kir_val size = kir_op1(b, KIR_FABS, x);
    kir_val high = kir_op1(b, KIR_FLOOR, kir_opf(b, KIR_FMUL, size, 0x1p-32F));
    kir_val low = kir_op3(b, KIR_FMA, high, kir_float(b, -0x1p32F), size);
    return ig_gen_negate_if(
        b, kir_opf(b, KIR_FLT, x, 0),
        (ig_reg){kir_op1(b, KIR_FLOAT_TO_UINT, low), kir_op1(b, KIR_FLOAT_TO_UINT, high)});
}

static ig_reg saturate_float(kir_builder *b, ingot_type to, kir_val x)
{
    ig_scalar lowest = ig_scalar_identity(IG_OP_MAX, to),
              highest = ig_scalar_identity(IG_OP_MIN, to);
    /* The highest integer rounds up to the first float that does not fit. */
    kir_val floor = kir_float(b, (float)lowest.integer);
    kir_val ceiling = kir_float(b, (float)(uint64_t)highest.integer);
    kir_val fits = kir_and(b, kir_op2(b, KIR_FLE, floor, x), kir_op2(b, KIR_FLT, x, ceiling));
    ig_reg result = truncate_float(b, to, kir_select(b, fits, x, kir_float(b, 0)));
    if (ig_type_is_signed(to))
        result =
            ig_gen_select(b, kir_op2(b, KIR_FLT, x, floor), ig_gen_literal(b, to, lowest), result);
    return ig_gen_select(b, kir_op2(b, KIR_FLE, ceiling, x), ig_gen_literal(b, to, highest),
                         result);
}

/* Keeps the leading `bits` bits of the magnitude, rounding to odd: the lowest remembers what was
 * lost, so that the final rounding is the only one that counts. */
static kir_val leading_bits_as_float(kir_builder *b, bool is_signed, ig_reg x, uint32_t bits)
{
    kir_val is_negative = ig_gen_is_negative(b, is_signed, x);
    ig_reg size = ig_gen_negate_if(b, is_negative, x);
    kir_val excess =
        kir_opk(b, KIR_SUB, kir_opk(b, KIR_UMAX, ig_gen_bit_length(b, size), bits), bits);
    ig_reg count = {excess, x.high.id ? kir_word(b, 0) : x.high};
    ig_reg kept = ig_gen_integer_op(b, IG_OP_SHR, false, size, count);
    ig_reg restored = ig_gen_integer_op(b, IG_OP_SHL, false, kept, count);
    kir_val is_exact = ig_gen_integer_op(b, IG_OP_EQ, false, restored, size).low;
    kir_val odd = kir_select(b, is_exact, kept.low, kir_opk(b, KIR_OR, kept.low, 1));
    kir_val result =
        kir_op2(b, KIR_FMUL, kir_op1(b, KIR_UINT_TO_FLOAT, odd), power_of_two(b, excess));
    return kir_select(b, is_negative, kir_op1(b, KIR_FNEG, result), result);
}

/* A float32 that rounds to `to` as the integer does. Those that float16 can hold are all exact. */
static kir_val integer_to_float(kir_builder *b, bool is_signed, ingot_type to, ig_reg x)
{
    if (to == INGOT_BFLOAT16)
        return leading_bits_as_float(b, is_signed, x, 24);
    if (x.high.id)
        return leading_bits_as_float(b, is_signed, x, 32);
    return kir_op1(b, is_signed ? KIR_SINT_TO_FLOAT : KIR_UINT_TO_FLOAT, x.low);
}

ig_reg ig_gen_cast(kir_builder *b, ingot_type from, ingot_type to, ig_reg x)
{
    assert(is_held_in_registers(from) && to != INGOT_FLOAT64);
    if (from == to)
        return x;
    if (from == INGOT_BOOL) {
        ig_scalar one = ig_scalar_identity(IG_OP_MUL, to), zero = ig_scalar_identity(IG_OP_ADD, to);
        return ig_gen_select(b, x.low, ig_gen_literal(b, to, one), ig_gen_literal(b, to, zero));
    }
    bool from_float = from == INGOT_FLOAT32;
    if (to == INGOT_BOOL) {
        kir_val is_zero = from_float ? kir_opf(b, KIR_FEQ, x.low, 0) : ig_gen_is_zero(b, x);
        return (ig_reg){.low = kir_op1(b, KIR_NOT, is_zero)};
    }
    if (ig_type_is_integer(to))
        return resize_integer(b, from, to,
                              from_float ? saturate_float(b, ig_compute_type(to), x.low) : x);
    kir_val real = from_float ? x.low : integer_to_float(b, ig_type_is_signed(from), to, x);
    bool is_exact = to == INGOT_FLOAT16 && from == INGOT_INT32 && kir_is_small(b, x.low);
    if (to != INGOT_FLOAT32 && !is_exact)
        real =
            to == INGOT_FLOAT16 ? ig_gen_round_to_half(b, real) : ig_gen_round_to_bfloat(b, real);
    return (ig_reg){.low = real};
}

kir_val ig_gen_to_word(kir_builder *b, kir_val x)
{
    if (kir_type_of(b, x) == KIR_BOOL)
        return kir_select(b, x, kir_word(b, 1), kir_word(b, 0));
    return kir_type_of(b, x) == KIR_FLOAT ? kir_op1(b, KIR_FLOAT_TO_BITS, x) : x;
}

kir_val ig_gen_from_word(kir_builder *b, ingot_type type, kir_val word)
{
    if (type == INGOT_BOOL)
        return kir_opk(b, KIR_EQ, word, 1);
    return type == INGOT_FLOAT32 ? kir_op1(b, KIR_BITS_TO_FLOAT, word) : word;
}
