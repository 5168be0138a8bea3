/* Loads, stores, asynchronous copies and their barriers, in PTX. */
#include "emit/ptx_emitter.h"
#include "emit/statements.h"

/* The register of an index without its constant term, which goes into the access itself. */
static uint32_t split_index(const ptx_emitter *e, uint32_t number, int operand, uint32_t *constant)
{
    kir_inst access = e->kernel->insts[number];
    access.args[0] = access.args[operand];
    return e->values[ig_split_index(e->kernel, &access, constant)].registers[0];
}

const char *ptx_shared_address(ptx_emitter *e, uint32_t number, int operand, uint32_t unit,
                               const char *into)
{
    uint32_t constant, index = split_index(e, number, operand, &constant);
    ptx_emitf(e, number, "mad.lo.u32 %s, %%r%u, %u, %%shared;", into, index, unit);
    return ig_format(e->arena, "%s+%u", into,
                     e->array_offsets[e->kernel->insts[number].subject] + constant * unit);
}

/* What is left of an index without its constant term may be negative. */
static const char *global_address(ptx_emitter *e, uint32_t number, int operand, uint32_t binding,
                                  uint32_t unit)
{
    uint32_t constant, index = split_index(e, number, operand, &constant);
    ptx_emitf(e, number, "mad.wide.%c32 %%address, %%r%u, %u, %%binding%u;", constant ? 's' : 'u',
              index, unit, binding);
    return ig_format(e->arena, "%%address+%u", constant * unit);
}

static const char *access_type(uint32_t bytes)
{
    static const char *const types[] = {"b8", "b16", "b32", "v2.b32", "v4.b32"};
    return types[__builtin_ctz(bytes)];
}

static void emit_buffer_access(ptx_emitter *e, uint32_t number)
{
    static const char *const atomics[] = {
        [KIR_AND] = "and.b32",  [KIR_OR] = "or.b32",    [KIR_ADD] = "add.u32",
        [KIR_UMIN] = "min.u32", [KIR_UMAX] = "max.u32", [KIR_SMIN] = "min.s32",
        [KIR_SMAX] = "max.s32"};
    const kir_inst *inst = &e->kernel->insts[number];
    uint32_t bytes = kir_access_bytes(e->kernel, inst);
    const char *address = global_address(e, number, 0, inst->subject, bytes);
    /* The assembler may move a non-coherent load above the wait for the previous kernel. */
    bool is_constant =
        !e->kernel->bindings[inst->subject].written_sizes &&
        (e->target < IG_SM_90 || kir_binds_weights(&e->kernel->config, inst->subject));
    if (inst->op == KIR_LOAD)
        ptx_emitf(e, number, "ld.global%s.%s $r, [%s];", is_constant ? ".nc" : "",
                  access_type(bytes), address);
    else if (inst->op == KIR_ATOMIC)
        ptx_emitf(e, number, "red.global.%s [%s], $1;", atomics[inst->detail], address);
    else
        ptx_emitf(e, number, "st.global.%s [%s], $1;", access_type(bytes), address);
}

static void emit_shared_access(ptx_emitter *e, uint32_t number)
{
    const kir_inst *inst = &e->kernel->insts[number];
    uint32_t bytes =
        inst->op == KIR_SHARED_LOAD_WORD ? 4 : 4 * e->kernel->arrays[inst->subject].words;
    const char *address = ptx_shared_address(e, number, 0, bytes, "%t0");
    if (inst->op == KIR_SHARED_STORE)
        ptx_emitf(e, number, "st.shared.%s [%s], $1;", access_type(bytes), address);
    else
        ptx_emitf(e, number, "ld.shared.%s $r, [%s];", access_type(bytes), address);
}

static void emit_async_copy(ptx_emitter *e, uint32_t number)
{
    const char *to = ptx_shared_address(e, number, 0, 16, "%t0");
    const char *from = global_address(e, number, 1, e->kernel->insts[number].detail, 16);
    ptx_emit(e, number, "selp.b32 %t1, 16, 0, $2;");
    ptx_emitf(e, number, "cp.async.cg.shared.global [%s], [%s], 16, %%t1;", to, from);
}

static void emit_mbarrier(ptx_emitter *e, uint32_t number)
{
    const char *at = ptx_shared_address(e, number, 0, 16, "%t0");
    switch (e->kernel->insts[number].op) {
    case KIR_MBARRIER_INIT:
        ptx_emitf(e, number, "mbarrier.init.shared::cta.b64 [%s], $d;", at);
        ptx_emit(e, number, "fence.mbarrier_init.release.cluster;");
        break;
    case KIR_MBARRIER_ARRIVE:
        ptx_emitf(e, number, "mbarrier.arrive.shared::cta.b64 _, [%s];", at);
        break;
    case KIR_MBARRIER_EXPECT:
        ptx_emitf(e, number, "mbarrier.arrive.expect_tx.shared::cta.b64 _, [%s], $d;", at);
        break;
    case KIR_MBARRIER_ARRIVE_AFTER_COPIES:
        ptx_emitf(e, number, "cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%s];", at);
        break;
    case KIR_MBARRIER_ARRIVE_REMOTE:
        ptx_emitf(e, number, "mapa.shared::cluster.u32 %%t1, %s, $1;", at);
        ptx_emit(e, number, "mbarrier.arrive.shared::cluster.b64 _, [%t1];");
        break;
    default:
        ptx_emit(e, number, "wait$n:");
        ptx_emitf(e, number, "mbarrier.try_wait.parity.shared::cta.b64 %%test, [%s], $1;", at);
        ptx_emit(e, number, "@!%test bra wait$n;");
    }
}

static void emit_tensor_copy(ptx_emitter *e, uint32_t number)
{
    const kir_inst *inst = &e->kernel->insts[number];
    uint32_t rank = inst->detail % KIR_RANKS_PER_MAP;
    bool is_im2col = rank == KIR_IM2COL;
    const char *mode = is_im2col ? ".im2col" : "", *offsets = is_im2col ? ", {%low, %high}" : "";
    if (is_im2col) {
        rank = 4;
        /* The assembler of CUDA 13.0 loses the upper offset if both come from halves of a word. */
        ptx_emit(e, number, "and.b32 %t2, $1, 255;");
        ptx_emit(e, number, "shr.u32 %t3, $1, 8;");
        ptx_emit(e, number, "cvt.u16.u32 %low, %t2;");
        ptx_emit(e, number, "cvt.u16.u32 %high, %t3;");
    }
    ig_text box = {0};
    for (int axis = 0; axis < (int)rank; axis++)
        ig_append(e->arena, &box, "%s%%r%u", axis ? ", " : "",
                  ptx_operand(e, number, axis / 4, axis % 4));
    ptx_emitf(e, number, "add.u64 %%address, %%maps, %u;",
              inst->detail / KIR_RANKS_PER_MAP * IG_PTX_TENSOR_MAP_BYTES);
    bool is_multicast = inst->op == KIR_TENSOR_MULTICAST;
    const char *receivers =
        is_multicast ? ig_format(e->arena, ", %u", (1U << e->kernel->config.cluster_size) - 1) : "";
    const char *to = ptx_shared_address(e, number, 2, 16, "%t0");
    const char *barrier = ptx_shared_address(e, number, 3, 16, "%t1");
    ptx_emitf(e, number,
              "cp.async.bulk.tensor.%ud.shared::cluster.global%s.mbarrier::complete_tx::bytes%s "
              "[%s], [%%address, {%s}], [%s]%s%s;",
              rank, mode, is_multicast ? ".multicast::cluster" : "", to, box.chars, barrier,
              offsets, receivers);
}

static void emit_remote_store(ptx_emitter *e, uint32_t number)
{
    const char *to = ptx_shared_address(e, number, 0, 16, "%t0");
    const char *barrier = ptx_shared_address(e, number, 2, 16, "%t1");
    ptx_emit(e, number, "mapa.shared::cluster.u32 %t0, %t0, $3;");
    ptx_emit(e, number, "mapa.shared::cluster.u32 %t1, %t1, $3;");
    ptx_emitf(e, number,
              "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.b32 [%s], $1, [%s];",
              to, barrier);
}

bool ptx_emit_memory(ptx_emitter *e, uint32_t number)
{
    unsigned op = e->kernel->insts[number].op;
    if (kir_describe(op)->space == KIR_IN_BINDING)
        emit_buffer_access(e, number);
    else if (op >= KIR_SHARED_LOAD && op <= KIR_SHARED_STORE)
        emit_shared_access(e, number);
    else if (op == KIR_ASYNC_COPY)
        emit_async_copy(e, number);
    else if (op >= KIR_MBARRIER_INIT && op <= KIR_MBARRIER_WAIT)
        emit_mbarrier(e, number);
    else if (op == KIR_TENSOR_COPY || op == KIR_TENSOR_MULTICAST)
        emit_tensor_copy(e, number);
    else if (op == KIR_REMOTE_STORE)
        emit_remote_store(e, number);
    else
        return false;
    return true;
}
