/* The pure operations, in SPIR-V. */
#include "base/type.h"
#include "emit/spirv_emitter.h"

/* An operation that is one instruction. */
typedef struct spelling {
    uint16_t core, on_bools, extended;
    /* Vulkan lets a driver reassociate, which the kernel IR does not, unless it is told not to. */
    bool is_exact;
} spelling;

static const spelling spellings[KIR_PURE_OP_COUNT] = {
    [KIR_ADD] = {.core = SpvOpIAdd},
    [KIR_SUB] = {.core = SpvOpISub},
    [KIR_MUL] = {.core = SpvOpIMul},
    [KIR_UDIV] = {.core = SpvOpUDiv},
    [KIR_UMOD] = {.core = SpvOpUMod},
    [KIR_UMIN] = {.extended = GLSLstd450UMin},
    [KIR_UMAX] = {.extended = GLSLstd450UMax},
    [KIR_SMIN] = {.extended = GLSLstd450SMin},
    [KIR_SMAX] = {.extended = GLSLstd450SMax},
    [KIR_SHL] = {.core = SpvOpShiftLeftLogical},
    [KIR_USHR] = {.core = SpvOpShiftRightLogical},
    [KIR_SSHR] = {.core = SpvOpShiftRightArithmetic},
    [KIR_FIND_MSB] = {.extended = GLSLstd450FindUMsb},
    [KIR_ULT] = {.core = SpvOpULessThan},
    [KIR_SLT] = {.core = SpvOpSLessThan},
    [KIR_AND] = {.core = SpvOpBitwiseAnd, .on_bools = SpvOpLogicalAnd},
    [KIR_OR] = {.core = SpvOpBitwiseOr, .on_bools = SpvOpLogicalOr},
    [KIR_XOR] = {.core = SpvOpBitwiseXor, .on_bools = SpvOpLogicalNotEqual},
    [KIR_NOT] = {.core = SpvOpNot, .on_bools = SpvOpLogicalNot},
    [KIR_EQ] = {.core = SpvOpIEqual, .on_bools = SpvOpLogicalEqual},
    [KIR_FADD] = {.core = SpvOpFAdd, .is_exact = true},
    [KIR_FSUB] = {.core = SpvOpFSub, .is_exact = true},
    [KIR_FMUL] = {.core = SpvOpFMul, .is_exact = true},
    [KIR_FDIV] = {.core = SpvOpFDiv},
    [KIR_FMA] = {.extended = GLSLstd450Fma, .is_exact = true},
    [KIR_FNEG] = {.core = SpvOpFNegate},
    [KIR_FABS] = {.extended = GLSLstd450FAbs},
    [KIR_FMIN] = {.extended = GLSLstd450FMin},
    [KIR_FMAX] = {.extended = GLSLstd450FMax},
    [KIR_FLOOR] = {.extended = GLSLstd450Floor},
    [KIR_CEIL] = {.extended = GLSLstd450Ceil},
    [KIR_ROUND_EVEN] = {.extended = GLSLstd450RoundEven},
    [KIR_SQRT] = {.extended = GLSLstd450Sqrt},
    [KIR_EXP2] = {.extended = GLSLstd450Exp2},
    [KIR_LOG2] = {.extended = GLSLstd450Log2},
    [KIR_FEQ] = {.core = SpvOpFOrdEqual},
    [KIR_FLT] = {.core = SpvOpFOrdLessThan},
    [KIR_FLE] = {.core = SpvOpFOrdLessThanEqual},
    [KIR_IS_NAN] = {.core = SpvOpIsNan},
    [KIR_FLOAT_TO_SINT] = {.core = SpvOpConvertFToS},
    [KIR_FLOAT_TO_UINT] = {.core = SpvOpConvertFToU},
    [KIR_SINT_TO_FLOAT] = {.core = SpvOpConvertSToF},
    [KIR_UINT_TO_FLOAT] = {.core = SpvOpConvertUToF},
    [KIR_FLOAT_TO_BITS] = {.core = SpvOpBitcast},
    [KIR_BITS_TO_FLOAT] = {.core = SpvOpBitcast},
    [KIR_SELECT] = {.core = SpvOpSelect},
};

static uint32_t emit_spelled(spv_emitter *e, const kir_inst *inst)
{
    const spelling *how = &spellings[inst->op];
    const uint32_t words[] = {e->glsl, how->extended, spv_arg(e, inst, 0), spv_arg(e, inst, 1),
                              spv_arg(e, inst, 2)};
    size_t arity = kir_describe(inst->op)->arity;
    uint32_t op = how->extended ? SpvOpExtInst : how->core;
    if (how->on_bools && e->kernel->insts[inst->args[0]].type == KIR_BOOL)
        op = how->on_bools;
    spv_words operands =
        how->extended ? (spv_words){words, arity + 2} : (spv_words){words + 2, arity};
    uint32_t result = spv_define(&e->module, SPV_CODE, op, e->types[inst->type], operands);
    if (how->is_exact)
        SPV_DECORATE(e, result, SpvDecorationNoContraction);
    return result;
}

static uint32_t multiply_high(spv_emitter *e, uint32_t x, uint32_t y)
{
    uint32_t word = e->types[KIR_WORD], pair = SPV_TYPE(e, SpvOpTypeStruct, word, word);
    uint32_t product = SPV_VALUE(e, SpvOpUMulExtended, pair, x, y);
    return SPV_VALUE(e, SpvOpCompositeExtract, word, product, 1);
}

/* ---- float16 ---- */

uint32_t spv_half_type(spv_emitter *e)
{
    e->uses_float16 = true;
    spv_need_capability(&e->module, SpvCapabilityFloat16);
    return SPV_TYPE(e, SpvOpTypeFloat, 16);
}

/* `x < limit ? below : otherwise`, of words. */
static uint32_t select_below(spv_emitter *e, uint32_t x, uint32_t limit, uint32_t below,
                             uint32_t otherwise)
{
    uint32_t is_below = SPV_VALUE(e, SpvOpULessThan, e->types[KIR_BOOL], x, spv_word(e, limit));
    return SPV_VALUE(e, SpvOpSelect, e->types[KIR_WORD], is_below, below, otherwise);
}

/* ig_float_to_half, step for step. The built-in packHalf2x16 truncates on some drivers. */
static uint32_t round_to_half_bits(spv_emitter *e, uint32_t x)
{
    uint32_t word = e->types[KIR_WORD], real = e->types[KIR_FLOAT];
    uint32_t bits = SPV_VALUE(e, SpvOpBitcast, word, x);
    uint32_t magnitude = spv_opk(e, SpvOpBitwiseAnd, bits, 0x7fffffff);

    uint32_t is_odd = spv_opk(e, SpvOpShiftRightLogical, magnitude, 13);
    is_odd = spv_opk(e, SpvOpBitwiseAnd, is_odd, 1);
    uint32_t normal = SPV_VALUE(e, SpvOpIAdd, word, magnitude, is_odd);
    normal = spv_opk(e, SpvOpIAdd, normal, 0xfff - ((127U - 15) << 23));
    normal = spv_opk(e, SpvOpShiftRightLogical, normal, 13);

    uint32_t half = spv_declare(&e->module, SpvOpConstant, real, SPV_WORDS(ig_float_bits(0.5F)));
    uint32_t subnormal = SPV_VALUE(e, SpvOpBitcast, real, magnitude);
    subnormal = SPV_VALUE(e, SpvOpFAdd, real, subnormal, half);
    subnormal = spv_opk(e, SpvOpBitwiseAnd, SPV_VALUE(e, SpvOpBitcast, word, subnormal), 0x7ff);

    uint32_t result = select_below(e, magnitude, 0x38800000, subnormal, normal);
    result = select_below(e, magnitude, 0x477ff000, result, spv_word(e, 0x7c00));
    result = select_below(e, magnitude, 0x7f800001, result, spv_word(e, 0x7e00));
    uint32_t sign = spv_opk(e, SpvOpShiftRightLogical, bits, 16);
    return SPV_VALUE(e, SpvOpBitwiseOr, word, result, spv_opk(e, SpvOpBitwiseAnd, sign, 0x8000));
}

static uint32_t pack_halves(spv_emitter *e, uint32_t low, uint32_t high)
{
    uint32_t word = e->types[KIR_WORD];
    if (!e->target->has_float16 || !e->target->rounds_float16_to_even) {
        low = round_to_half_bits(e, low);
        high = spv_opk(e, SpvOpShiftLeftLogical, round_to_half_bits(e, high), 16);
        return SPV_VALUE(e, SpvOpBitwiseOr, word, low, high);
    }
    uint32_t floats = SPV_TYPE(e, SpvOpTypeVector, e->types[KIR_FLOAT], 2);
    uint32_t halves = SPV_TYPE(e, SpvOpTypeVector, spv_half_type(e), 2);
    uint32_t pair = SPV_VALUE(e, SpvOpCompositeConstruct, floats, low, high);
    return SPV_VALUE(e, SpvOpBitcast, word, SPV_VALUE(e, SpvOpFConvert, halves, pair));
}

/* For the low half of a word. Unlike some drivers, it keeps subnormals. */
static uint32_t widen_half_bits(spv_emitter *e, uint32_t bits)
{
    uint32_t word = e->types[KIR_WORD], real = e->types[KIR_FLOAT];
    uint32_t magnitude = spv_opk(e, SpvOpBitwiseAnd, bits, 0x7fff);
    uint32_t shifted = spv_opk(e, SpvOpShiftLeftLogical, magnitude, 13);
    uint32_t normal = spv_opk(e, SpvOpIAdd, shifted, (127U - 15) << 23);
    uint32_t special = spv_opk(e, SpvOpBitwiseOr, shifted, 0x7f800000);

    uint32_t unit =
        spv_declare(&e->module, SpvOpConstant, real, SPV_WORDS(ig_float_bits(0x1p-24F)));
    uint32_t subnormal = SPV_VALUE(e, SpvOpConvertUToF, real, magnitude);
    subnormal = SPV_VALUE(e, SpvOpFMul, real, subnormal, unit);
    subnormal = SPV_VALUE(e, SpvOpBitcast, word, subnormal);

    uint32_t result = select_below(e, magnitude, 0x400, subnormal, normal);
    result = select_below(e, magnitude, 0x7c00, result, special);
    uint32_t sign =
        spv_opk(e, SpvOpShiftLeftLogical, spv_opk(e, SpvOpBitwiseAnd, bits, 0x8000), 16);
    return SPV_VALUE(e, SpvOpBitcast, real, SPV_VALUE(e, SpvOpBitwiseOr, word, result, sign));
}

static uint32_t unpack_half(spv_emitter *e, uint32_t word, uint32_t which)
{
    if (e->target->unpacks_by_bits)
        return widen_half_bits(e, which ? spv_opk(e, SpvOpShiftRightLogical, word, 16) : word);
    uint32_t floats = SPV_TYPE(e, SpvOpTypeVector, e->types[KIR_FLOAT], 2);
    uint32_t pair = SPV_VALUE(e, SpvOpExtInst, floats, e->glsl, GLSLstd450UnpackHalf2x16, word);
    return SPV_VALUE(e, SpvOpCompositeExtract, e->types[KIR_FLOAT], pair, which);
}

/* A driver that has not promised to keep NaNs may assume that there are none, and NVIDIA's then
 * turns a comparison and a select into a maximum. On such a driver, NaNs are recognised by their
 * bits. */
static uint32_t compare_by_bits(spv_emitter *e, const kir_inst *inst)
{
    uint32_t boolean = e->types[KIR_BOOL], word = e->types[KIR_WORD],
             infinity = spv_word(e, 0x7f800000);
    uint32_t magnitudes[2] = {0};
    for (int i = 0; i < kir_describe(inst->op)->arity; i++)
        magnitudes[i] = spv_opk(e, SpvOpBitwiseAnd,
                                SPV_VALUE(e, SpvOpBitcast, word, spv_arg(e, inst, i)), 0x7fffffff);
    if (inst->op == KIR_IS_NAN)
        return SPV_VALUE(e, SpvOpULessThan, boolean, infinity, magnitudes[0]);
    uint32_t larger =
        SPV_VALUE(e, SpvOpExtInst, word, e->glsl, GLSLstd450UMax, magnitudes[0], magnitudes[1]);
    uint32_t are_numbers = SPV_VALUE(e, SpvOpULessThanEqual, boolean, larger, infinity);
    return SPV_VALUE(e, SpvOpLogicalAnd, boolean, emit_spelled(e, inst), are_numbers);
}

uint32_t spv_emit_math(spv_emitter *e, const kir_inst *inst)
{
    uint32_t x = spv_arg(e, inst, 0), y = spv_arg(e, inst, 1);
    switch (inst->op) {
    case KIR_MUL_HIGH:
        return multiply_high(e, x, y);
    case KIR_FEQ:
    case KIR_FLT:
    case KIR_FLE:
    case KIR_IS_NAN:
        return e->target->keeps_float32_specials ? emit_spelled(e, inst) : compare_by_bits(e, inst);
    case KIR_PACK_HALVES:
        return pack_halves(e, x, y);
    case KIR_LOW_HALF:
    case KIR_HIGH_HALF:
        return unpack_half(e, x, inst->op == KIR_HIGH_HALF);
    default:
        return emit_spelled(e, inst);
    }
}
