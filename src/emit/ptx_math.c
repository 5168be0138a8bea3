/* The pure operations, in PTX. */
#include "emit/ptx_emitter.h"

/* The approximate instructions are the ones that NVIDIA's Vulkan driver uses. A sum or a product
 * with no rounding mode may be contracted, as the kernel IR allows. */
static const char *const forms[KIR_PURE_OP_COUNT] = {
    [KIR_ADD] = "add.u32 $r, $0, $1;",
    [KIR_SUB] = "sub.u32 $r, $0, $1;",
    [KIR_MUL] = "mul.lo.u32 $r, $0, $1;",
    [KIR_MUL_HIGH] = "mul.hi.u32 $r, $0, $1;",
    [KIR_UDIV] = "div.u32 $r, $0, $1;",
    [KIR_UMOD] = "rem.u32 $r, $0, $1;",
    [KIR_UMIN] = "min.u32 $r, $0, $1;",
    [KIR_UMAX] = "max.u32 $r, $0, $1;",
    [KIR_SMIN] = "min.s32 $r, $0, $1;",
    [KIR_SMAX] = "max.s32 $r, $0, $1;",
    [KIR_SHL] = "shl.b32 $r, $0, $1;",
    [KIR_USHR] = "shr.u32 $r, $0, $1;",
    [KIR_SSHR] = "shr.s32 $r, $0, $1;",
    [KIR_FIND_MSB] = "bfind.u32 $r, $0;",
    [KIR_ULT] = "setp.lt.u32 $r, $0, $1;",
    [KIR_SLT] = "setp.lt.s32 $r, $0, $1;",
    [KIR_AND] = "and.b32 $r, $0, $1;",
    [KIR_OR] = "or.b32 $r, $0, $1;",
    [KIR_XOR] = "xor.b32 $r, $0, $1;",
    [KIR_NOT] = "not.b32 $r, $0;",
    [KIR_EQ] = "setp.eq.u32 $r, $0, $1;",
    [KIR_FADD] = "add.f32 $r, $0, $1;",
    [KIR_FSUB] = "sub.f32 $r, $0, $1;",
    [KIR_FMUL] = "mul.f32 $r, $0, $1;",
    [KIR_FDIV] = "div.approx.ftz.f32 $r, $0, $1;",
    [KIR_FMA] = "fma.rn.f32 $r, $0, $1, $2;",
    [KIR_FNEG] = "neg.f32 $r, $0;",
    [KIR_FABS] = "abs.f32 $r, $0;",
    [KIR_FMIN] = "min.f32 $r, $0, $1;",
    [KIR_FMAX] = "max.f32 $r, $0, $1;",
    [KIR_FLOOR] = "cvt.rmi.f32.f32 $r, $0;",
    [KIR_CEIL] = "cvt.rpi.f32.f32 $r, $0;",
    [KIR_ROUND_EVEN] = "cvt.rni.f32.f32 $r, $0;",
    [KIR_SQRT] = "sqrt.approx.ftz.f32 $r, $0;",
    [KIR_EXP2] = "ex2.approx.ftz.f32 $r, $0;",
    [KIR_LOG2] = "lg2.approx.ftz.f32 $r, $0;",
    [KIR_FEQ] = "setp.eq.f32 $r, $0, $1;",
    [KIR_FLT] = "setp.lt.f32 $r, $0, $1;",
    [KIR_FLE] = "setp.le.f32 $r, $0, $1;",
    [KIR_IS_NAN] = "setp.nan.f32 $r, $0, $0;",
    [KIR_FLOAT_TO_SINT] = "cvt.rzi.s32.f32 $r, $0;",
    [KIR_FLOAT_TO_UINT] = "cvt.rzi.u32.f32 $r, $0;",
    [KIR_SINT_TO_FLOAT] = "cvt.rn.f32.s32 $r, $0;",
    [KIR_UINT_TO_FLOAT] = "cvt.rn.f32.u32 $r, $0;",
    [KIR_PACK_HALVES] = "cvt.rn.f16x2.f32 $r, $1, $0;",
    [KIR_LOW_HALF] = "mov.b32 {%low, %high}, $0;\n    cvt.f32.f16 $r, %low;",
    [KIR_HIGH_HALF] = "mov.b32 {%low, %high}, $0;\n    cvt.f32.f16 $r, %high;",
    [KIR_SELECT] = "selp.b32 $r, $1, $2, $0;"};

static const char *const forms_on_bools[KIR_PURE_OP_COUNT] = {
    [KIR_AND] = "and.pred $r, $0, $1;",
    [KIR_OR] = "or.pred $r, $0, $1;",
    [KIR_XOR] = "xor.pred $r, $0, $1;",
    [KIR_NOT] = "not.pred $r, $0;",
    [KIR_EQ] = "xor.pred %test, $0, $1;\n    not.pred $r, %test;",
    [KIR_SELECT] = "mov.pred $r, $2;\n    @$0 mov.pred $r, $1;"};

static const char pack_one_by_one[] = "cvt.rn.f16.f32 %low, $0;\n"
                                      "    cvt.rn.f16.f32 %high, $1;\n"
                                      "    mov.b32 $r, {%low, %high};";

/* The assembler divides by a constant as slowly as by a variable, so this multiplies by its
 * reciprocal. With 2^s < divisor <= 2^(s+1), 32 bits of that are enough if they are rounded up by
 * at most 2^s / divisor. Otherwise it takes 33, of which the first adds the dividend itself. */
static void emit_division(ptx_emitter *e, uint32_t number, uint32_t divisor)
{
    int s = 31 - __builtin_clz(divisor - 1);
    uint64_t power = UINT64_C(1) << (32 + s), multiplier = power / divisor + 1;
    if (multiplier * divisor - power <= UINT64_C(1) << s) {
        ptx_emitf(e, number, "mul.hi.u32 %%t0, $0, %u;", (uint32_t)multiplier);
    } else {
        uint64_t rest = (((UINT64_C(2) << s) - divisor) << 32) / divisor + 1;
        ptx_emitf(e, number, "mul.hi.u32 %%t0, $0, %u;", (uint32_t)rest);
        ptx_emit(e, number, "sub.u32 %t1, $0, %t0;");
        ptx_emit(e, number, "shr.u32 %t1, %t1, 1;");
        ptx_emit(e, number, "add.u32 %t0, %t0, %t1;");
    }
    ptx_emitf(e, number, "shr.u32 $r, %%t0, %d;", s);
    if (e->kernel->insts[number].op == KIR_UMOD)
        ptx_emitf(e, number, "mad.lo.u32 $r, $r, %u, $0;", 0 - divisor);
}

/* (x & mask) | bits is one instruction, which the assembler misses if both are constants. */
static bool emit_masked_or(ptx_emitter *e, uint32_t number)
{
    const kir_inst *insts = e->kernel->insts, *inst = &insts[number];
    const kir_inst *masked = &insts[inst->args[0]], *mask = &insts[masked->args[1]];
    if (inst->op != KIR_OR || inst->type != KIR_WORD || masked->op != KIR_AND ||
        mask->op != KIR_CONSTANT || insts[inst->args[1]].op != KIR_CONSTANT)
        return false;
    ptx_emitf(e, number, "lop3.b32 $r, %%r%u, %u, $1, 0xea;",
              e->values[masked->args[0]].registers[0], mask->subject);
    return true;
}

void ptx_emit_math(ptx_emitter *e, uint32_t number)
{
    const kir_inst *insts = e->kernel->insts, *inst = &insts[number];
    const kir_inst *second = &insts[inst->args[1]];
    if ((inst->op == KIR_UDIV || inst->op == KIR_UMOD) && second->op == KIR_CONSTANT &&
        second->subject > 1)
        emit_division(e, number, second->subject);
    else if (inst->op == KIR_PACK_HALVES && e->target < IG_SM_80)
        ptx_emit(e, number, pack_one_by_one);
    else if (insts[inst->args[kir_describe(inst->op)->arity - 1]].type == KIR_BOOL)
        ptx_emit(e, number, forms_on_bools[inst->op]);
    else if (!emit_masked_or(e, number))
        ptx_emit(e, number, forms[inst->op]);
}
