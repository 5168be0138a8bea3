/* Tensor core instructions, in PTX. The opaque matrices of kir.h are 16 x 16 x 16 here, and are
 * made of the fragments that kir/mma.h describes. */
#include "emit/ptx_emitter.h"

static const char *const type_names[] = {
    [KIR_MMA_FLOAT16] = "f16", [KIR_MMA_BFLOAT16] = "bf16", [KIR_MMA_TF32] = "tf32"};

static void emit_ldmatrix(ptx_emitter *e, uint32_t number, const char *address, bool transposes)
{
    ptx_emitf(e, number, "ldmatrix.sync.aligned.m8n8.x4%s.shared.b16 $r, [%s];",
              transposes ? ".trans" : "", address);
}

/* Turing multiplies bytes one block at a time. */
static void emit_byte_mma(ptx_emitter *e, uint32_t number)
{
    if (e->target >= IG_SM_80) {
        ptx_emit(e, number, "mma.sync.aligned.m16n8k32.row.col.s32.u8.s8.s32 $r, $0, $1, $2;");
        return;
    }
    const uint32_t *to = e->values[number].registers;
    for (int i = 0; i < 4; i++) {
        int first = i % 2 * 2;
        const uint32_t *sum = i < 2 ? e->values[e->kernel->insts[number].args[2]].registers : to;
        ptx_emitf(
            e, number,
            "mma.sync.aligned.m8n8k16.row.col.s32.u8.s8.s32 {%%r%u, %%r%u}, {%%r%u}, {%%r%u}, "
            "{%%r%u, %%r%u};",
            to[first], to[first + 1], ptx_operand(e, number, 0, i),
            ptx_operand(e, number, 1, i / 2), sum[first], sum[first + 1]);
    }
}

/* One 16 x 8 x 16 multiply, into the result's words from `4 * half` on. Turing has only K = 8. */
static void emit_mma(ptx_emitter *e, uint32_t number, kir_mma_type type, size_t half)
{
    const kir_inst *inst = &e->kernel->insts[number];
    const uint32_t *x = e->values[inst->args[0]].registers;
    const uint32_t *y = e->values[inst->args[1]].registers + 2 * half;
    const uint32_t *sum = e->values[inst->args[2]].registers + 4 * half;
    const uint32_t *to = e->values[number].registers + 4 * half;
    size_t steps = e->target < IG_SM_80 ? 2 : 1;
    for (size_t step = 0; step < steps; step++, sum = to) {
        const char *operands =
            steps == 2 ? ig_format(e->arena, "{%%r%u, %%r%u}, {%%r%u}", x[2 * step],
                                   x[2 * step + 1], y[step])
                       : ig_format(e->arena, "{%%r%u, %%r%u, %%r%u, %%r%u}, {%%r%u, %%r%u}", x[0],
                                   x[1], x[2], x[3], y[0], y[1]);
        ptx_emitf(
            e, number,
            "mma.sync.aligned.m16n8k%d.row.col.f32.%s.%s.f32 {%%r%u, %%r%u, %%r%u, %%r%u}, %s, "
            "{%%r%u, %%r%u, %%r%u, %%r%u};",
            steps == 2 || type == KIR_MMA_TF32 ? 8 : 16, type_names[type], type_names[type], to[0],
            to[1], to[2], to[3], operands, sum[0], sum[1], sum[2], sum[3]);
    }
}

/* Each lane points at one line of one of the four blocks. A's blocks go down M first and B's along
 * K first, so a matrix that is stored by columns swaps the lane's two high bits. */
static void emit_matrix_load(ptx_emitter *e, uint32_t number)
{
    const kir_inst *inst = &e->kernel->insts[number];
    bool by_columns = inst->op == KIR_MATRIX_LOAD_COLUMNS;
    const char *address = ptx_shared_address(e, number, 0, 16, "%t0");
    ptx_emit(e, number, "and.b32 %t1, %thread, 7;");
    ptx_emitf(e, number, "bfe.u32 %%t2, %%thread, %d, 1;", by_columns ? 4 : 3);
    ptx_emit(e, number, "mad.lo.u32 %t1, %t2, 8, %t1;");
    ptx_emitf(e, number, "bfe.u32 %%t2, %%thread, %d, 1;", by_columns ? 3 : 4);
    ptx_emit(e, number, "mad.lo.u32 %t1, %t1, $d, %t2;");
    ptx_emit(e, number, "mad.lo.u32 %t0, %t1, 16, %t0;");
    emit_ldmatrix(e, number, address, by_columns == (inst->type == KIR_MATRIX_A));
}

static void emit_matrix_store(ptx_emitter *e, uint32_t number)
{
    uint32_t row_bytes = 16 * e->kernel->insts[number].detail;
    const char *address = ptx_shared_address(e, number, 0, 16, "%t0");
    ptx_emit(e, number, "bfe.u32 %t1, %thread, 2, 3;");
    ptx_emitf(e, number, "mad.lo.u32 %%t0, %%t1, %u, %%t0;", row_bytes);
    ptx_emit(e, number, "and.b32 %t1, %thread, 3;");
    ptx_emit(e, number, "mad.lo.u32 %t0, %t1, 8, %t0;");
    for (int block = 0; block < 4; block++)
        ptx_emitf(e, number, "st.shared.v2.b32 [%s+%u], {%%r%u, %%r%u};", address,
                  (uint32_t)block % 2 * 8 * row_bytes + (uint32_t)block / 2 * 32,
                  ptx_operand(e, number, 1, 2 * block), ptx_operand(e, number, 1, 2 * block + 1));
}

static void emit_warpgroup_mma(ptx_emitter *e, uint32_t number)
{
    const kir_inst *inst = &e->kernel->insts[number];
    kir_warpgroup_shape shape = kir_unpack_warpgroup_shape(inst->detail);
    bool a_is_shared = e->kernel->insts[inst->args[0]].type == KIR_WORD2;
    bool is_tf32 = shape.type == KIR_MMA_TF32;
    if (a_is_shared)
        ptx_emit(e, number, "mov.b64 %address, $0;");
    ptx_emit(e, number, "mov.b64 %second, $1;");
    ig_text form = {0};
    ig_append(e->arena, &form, "wgmma.mma_async.sync.aligned.m64n%u", shape.n);
    if (shape.type == KIR_MMA_BYTES)
        ig_append(e->arena, &form, "k32.s32.u8.s8 {");
    else
        ig_append(e->arena, &form, "k%d.f32.%s.%s {", is_tf32 ? 8 : 16, type_names[shape.type],
                  type_names[shape.type]);
    for (uint32_t i = 0; i < shape.n / 2; i++)
        ig_append(e->arena, &form, "%s%%r%u", i ? ", " : "",
                  e->locals[inst->subject].registers[0] + i);
    ig_append(e->arena, &form, "}, %s, %%second, $2", a_is_shared ? "%address" : "$0");
    /* Only floats have signs, and only those of 16 bits can be transposed. */
    if (shape.type != KIR_MMA_BYTES)
        ig_append(e->arena, &form, ", 1, 1");
    if (shape.type != KIR_MMA_BYTES && !is_tf32)
        ig_append(e->arena, &form, "%s, %d", a_is_shared ? ", 0" : "", shape.b_is_along_n);
    ig_append(e->arena, &form, ";");
    ptx_emit(e, number, form.chars);
}

bool ptx_emit_mma(ptx_emitter *e, uint32_t number)
{
    const kir_inst *inst = &e->kernel->insts[number];
    switch (inst->op) {
    case KIR_MATRIX_LOAD_ROWS:
    case KIR_MATRIX_LOAD_COLUMNS:
        emit_matrix_load(e, number);
        return true;
    case KIR_MATRIX_STORE:
        emit_matrix_store(e, number);
        return true;
    case KIR_MATRIX_MUL_ADD:
        emit_mma(e, number, KIR_MMA_FLOAT16, 0);
        emit_mma(e, number, KIR_MMA_FLOAT16, 1);
        return true;
    case KIR_FRAGMENT_LOAD:
        emit_ldmatrix(e, number, ptx_shared_address(e, number, 0, 16, "%t0"), inst->detail);
        return true;
    case KIR_FRAGMENT_MMA:
        if (inst->detail == KIR_MMA_BYTES)
            emit_byte_mma(e, number);
        else
            emit_mma(e, number, (kir_mma_type)inst->detail, 0);
        return true;
    case KIR_ROUND_BYTES: /* the driver makes one instruction of these */
        ptx_emit(e, number, "cvt.rni.s32.f32 %t0, $0;");
        ptx_emit(e, number, "cvt.rni.s32.f32 %t1, $1;");
        ptx_emit(e, number, "cvt.pack.sat.u8.s32.b32 $r, %t0, %t1, $2;");
        return true;
    case KIR_DOT_BYTES:
        ptx_emitf(e, number, "dp4a.%c32.s32 $r, $0, $1, $2;", inst->detail ? 's' : 'u');
        return true;
    case KIR_ACCUMULATOR_GET:
    case KIR_ACCUMULATOR_SET:
        ptx_emitf(e, number,
                  inst->op == KIR_ACCUMULATOR_GET ? "mov.b32 $r, %%r%u;" : "mov.b32 %%r%u, $0;",
                  e->locals[inst->subject].registers[0] + inst->detail);
        return true;
    case KIR_WARPGROUP_MMA:
        emit_warpgroup_mma(e, number);
        return true;
    default:
        return false;
    }
}
