/* A kernel's registers, control flow and entry point, in PTX. */
#include <assert.h>
#include <stddef.h>
#include <stdio.h>
#include <string.h>

#include "emit/ptx_emitter.h"

/* ---- Registers ---- */

static uint32_t count_registers(kir_type type)
{
    static const uint8_t counts[] = {
        [KIR_BOOL] = 1,  [KIR_WORD] = 1,     [KIR_FLOAT] = 1,    [KIR_WORD2] = 2,
        [KIR_WORD4] = 4, [KIR_MATRIX_A] = 4, [KIR_MATRIX_B] = 4, [KIR_MATRIX_SUM] = 8};
    return counts[type];
}

static ptx_value new_value(ptx_emitter *e, kir_type type)
{
    ptx_value value = {0};
    for (uint32_t i = 0; i < count_registers(type); i++)
        value.registers[i] = type == KIR_BOOL ? e->predicate_count++ : e->register_count++;
    return value;
}

static void append_value(ptx_emitter *e, uint32_t number)
{
    kir_type type = e->kernel->insts[number].type;
    uint32_t count = count_registers(type);
    for (uint32_t i = 0; i < count; i++)
        ig_append(e->arena, &e->body, "%s%%%c%u%s",
                  i           ? ", "
                  : count > 1 ? "{"
                              : "",
                  type == KIR_BOOL ? 'p' : 'r', e->values[number].registers[i],
                  i > 0 && i == count - 1 ? "}" : "");
}

void ptx_emit(ptx_emitter *e, uint32_t number, const char *form)
{
    const kir_inst *inst = &e->kernel->insts[number];
    const char *before = "    ";
    for (const char *slot; (slot = strchr(form, '$')); form = slot + 2, before = "") {
        ig_append(e->arena, &e->body, "%s%.*s", before, (int)(slot - form), form);
        if (strchr("sdn", slot[1]))
            ig_append(e->arena, &e->body, "%u",
                      slot[1] == 's'   ? inst->subject
                      : slot[1] == 'd' ? inst->detail
                                       : number);
        else
            append_value(e, slot[1] == 'r' ? number : inst->args[slot[1] - '0']);
    }
    ig_append(e->arena, &e->body, "%s%s\n", before, form);
}

void ptx_emitf(ptx_emitter *e, uint32_t number, const char *format, ...)
{
    char form[512];
    va_list args;
    va_start(args, format);
    int length = vsnprintf(form, sizeof form, format, args);
    va_end(args);
    assert((size_t)length < sizeof form);
    ptx_emit(e, number, form);
}

static void copy_value(ptx_emitter *e, kir_type type, const ptx_value *to, const ptx_value *from)
{
    for (uint32_t i = 0; i < count_registers(type); i++)
        ptx_emitf(e, 0, type == KIR_BOOL ? "mov.pred %%p%u, %%p%u;" : "mov.b32 %%r%u, %%r%u;",
                  to->registers[i], from->registers[i]);
}

/* True if the instruction only renames its operands' registers, and so is done. */
static bool rename_registers(ptx_emitter *e, uint32_t number)
{
    const kir_inst *inst = &e->kernel->insts[number];
    if (inst->op != KIR_VECTOR && inst->op != KIR_EXTRACT && inst->op != KIR_FLOAT_TO_BITS &&
        inst->op != KIR_BITS_TO_FLOAT)
        return false;
    for (uint32_t i = 0; i < count_registers(inst->type); i++)
        e->values[number].registers[i] = ptx_operand(e, number, (int)i, (int)inst->subject);
    return true;
}

/* ---- Instructions ---- */

/* The next kernel may start only once this one runs. If several started early, they would crowd
 * each other's workgroups onto a few cores. */
static void emit_await(ptx_emitter *e, uint32_t number)
{
    if (e->target >= IG_SM_90) {
        ptx_emit(e, number, "griddepcontrol.wait;");
        ptx_emit(e, number, "griddepcontrol.launch_dependents;");
    }
    ptx_emit(e, number, "@%stamps mov.u64 %address, %globaltimer;");
    ptx_emit(e, number, "@%stamps st.global.b64 [%timestamp], %address;");
}

static void emit_leaf(ptx_emitter *e, uint32_t number)
{
    const kir_inst *inst = &e->kernel->insts[number];
    switch (inst->op) {
    case KIR_CONSTANT:
        for (uint32_t i = 0; i < count_registers(inst->type); i++)
            ptx_emitf(e, number,
                      inst->type == KIR_BOOL ? "mov.pred %%p%u, %u;" : "mov.b32 %%r%u, %u;",
                      e->values[number].registers[i], inst->subject);
        break;
    case KIR_PARAM:
        ptx_emitf(e, number, "ld.param.b32 $r, [arguments+%u];",
                  ig_ptx_lay_out_arguments(e->kernel).params + 4 * inst->subject);
        break;
    case KIR_THREAD_INDEX:
        ptx_emit(e, number, "mov.b32 $r, %thread;");
        break;
    case KIR_SUBGROUP_INDEX: /* the shuffle tells the assembler that it is uniform */
        ptx_emit(e, number, "shr.u32 %t0, %thread, 5;");
        ptx_emit(e, number, "shfl.sync.idx.b32 $r, %t0, 0, 31, 0xffffffff;");
        break;
    case KIR_GROUP_INDEX:
        ptx_emitf(e, number, "mov.u32 $r, %%ctaid.%c;", "xyz"[inst->subject]);
        break;
    default:
        assert(inst->op == KIR_ARRAY_ADDRESS);
        ptx_emitf(e, number, "add.u32 %%t0, %%shared, %u;", e->array_offsets[inst->subject]);
        ptx_emit(e, number, "bfe.u32 $r, %t0, 4, 14;");
    }
}

/* Generators unroll for themselves, and an assembler that does it again compiles for longer. */
static void begin_loop(ptx_emitter *e, uint32_t number)
{
    ptx_emit(e, number, "mov.b32 $r, $0;");
    ptx_emit(e, number, "setp.lt.u32 %test, $r, $1;");
    ptx_emit(e, number, "@!%test bra end$n;");
    ptx_emit(e, number, "loop$n:");
    ptx_emit(e, number, ".pragma \"nounroll\";");
}

static void end_block(ptx_emitter *e, uint32_t begin)
{
    if (e->kernel->insts[begin].op == KIR_BEGIN_FOR) {
        ptx_emit(e, begin, "add.u32 $r, $r, $2;");
        ptx_emit(e, begin, "setp.lt.u32 %test, $r, $1;");
        ptx_emit(e, begin, "@%test bra loop$n;");
    }
    ptx_emit(e, begin, "end$n:");
}

static const char *const plain_forms[KIR_OP_COUNT] = {
    [KIR_BEGIN_IF] = "@!$0 bra end$n;",
    [KIR_BARRIER] = "bar.sync 0;",
    [KIR_SUBGROUP_BARRIER] = "bar.warp.sync 0xffffffff;",
    [KIR_SHUFFLE_XOR] = "shfl.sync.bfly.b32 $r, $0, $s, 31, 0xffffffff;",
    [KIR_ASYNC_COMMIT] = "cp.async.commit_group;",
    [KIR_ASYNC_WAIT] = "cp.async.wait_group $d;",
    [KIR_ASYNC_FENCE] = "fence.proxy.async.shared::cta;",
    [KIR_CLUSTER_ARRIVE] = "barrier.cluster.arrive.relaxed;",
    [KIR_CLUSTER_WAIT] = "barrier.cluster.wait;",
    [KIR_WARPGROUP_BEGIN] = "wgmma.fence.sync.aligned;",
    [KIR_WARPGROUP_COMMIT] = "wgmma.commit_group.sync.aligned;",
    [KIR_WARPGROUP_WAIT] = "wgmma.wait_group.sync.aligned $d;",
    [KIR_TAKE_REGISTERS] = "setmaxnreg.inc.sync.aligned.u32 $d;",
    [KIR_GIVE_REGISTERS] = "setmaxnreg.dec.sync.aligned.u32 $d;",
    [KIR_RETURN] = "ret;"};

static void emit_instruction(ptx_emitter *e, uint32_t number)
{
    const kir_inst *inst = &e->kernel->insts[number];
    if (rename_registers(e, number))
        return;
    ptx_value *result = &e->values[number];
    *result = new_value(e, inst->type);
    if (inst->op < KIR_PURE_OP_COUNT)
        ptx_emit_math(e, number);
    else if (inst->op < KIR_VECTOR)
        emit_leaf(e, number);
    else if (plain_forms[inst->op])
        ptx_emit(e, number, plain_forms[inst->op]);
    else if (inst->op == KIR_GET)
        copy_value(e, inst->type, result, &e->locals[inst->subject]);
    else if (inst->op == KIR_SET)
        copy_value(e, e->kernel->locals[inst->subject], &e->locals[inst->subject],
                   &e->values[inst->args[0]]);
    else if (inst->op == KIR_BEGIN_FOR)
        begin_loop(e, number);
    else if (inst->op == KIR_END)
        end_block(e, inst->subject);
    else if (inst->op == KIR_AWAIT_PREVIOUS_KERNEL)
        emit_await(e, number);
    else if (!ptx_emit_memory(e, number) && !ptx_emit_mma(e, number))
        ig_raise(e->arena, INGOT_DEVICE_ERROR, "PTX has no form for %s",
                 kir_describe(inst->op)->name);
}

/* ---- The entry point ---- */

ig_ptx_arguments ig_ptx_lay_out_arguments(const kir_kernel *kernel)
{
    ig_ptx_arguments at = {.timestamp = kernel->config.tensor_map_count * IG_PTX_TENSOR_MAP_BYTES};
    at.prefetch = at.timestamp + 8;
    at.bindings = at.prefetch + sizeof(ig_ptx_prefetch);
    at.params = at.bindings + 8 * kernel->config.binding_count;
    at.bytes = at.params + 4 * kernel->param_count;
    return at;
}

/* Arrays of 4-word elements come first, which keeps them aligned. */
static void place_storage(ptx_emitter *e)
{
    const kir_kernel *kernel = e->kernel;
    e->array_offsets = IG_NEW(e->arena, uint32_t, kernel->array_count);
    for (uint32_t words = 4, end = 0; words > 0; words /= 4) {
        for (uint32_t i = 0; i < kernel->array_count; i++) {
            if (kernel->arrays[i].words != words)
                continue;
            e->array_offsets[i] = end;
            end += 4 * words * kernel->arrays[i].count;
        }
    }
    e->locals = IG_NEW(e->arena, ptx_value, kernel->local_count);
    for (uint32_t i = 0; i < kernel->local_count; i++) {
        if (kernel->locals[i] == KIR_ACCUMULATOR) {
            e->locals[i].registers[0] = e->register_count;
            e->register_count += KIR_MAX_WARPGROUP_N / 2;
        } else {
            e->locals[i] = new_value(e, kernel->locals[i]);
        }
    }
}

static void read_arguments(ptx_emitter *e)
{
    const kir_kernel *kernel = e->kernel;
    ig_ptx_arguments at = ig_ptx_lay_out_arguments(kernel);
    for (uint32_t i = 0; i < kernel->config.binding_count; i++)
        ptx_emitf(e, 0, "ld.param.b64 %%binding%u, [arguments+%u];", i, at.bindings + 8 * i);
    ptx_emit(e, 0, "mov.u32 %thread, %tid.x;");
    ptx_emit(e, 0, "mov.u32 %shared, shared;");
    ptx_emitf(e, 0, "ld.param.b64 %%timestamp, [arguments+%u];", at.timestamp);
    ptx_emit(e, 0, "mov.u32 %t0, %ctaid.x;");
    ptx_emit(e, 0, "mov.u32 %t1, %ctaid.y;");
    ptx_emit(e, 0, "or.b32 %t0, %t0, %t1;");
    ptx_emit(e, 0, "or.b32 %t0, %t0, %thread;");
    ptx_emit(e, 0, "setp.eq.u32 %test, %t0, 0;");
    ptx_emit(e, 0, "setp.ne.and.u64 %stamps, %timestamp, 0, %test;");
    if (kernel->config.tensor_map_count == 0)
        return;
    ptx_emit(e, 0, "mov.u64 %maps, arguments;");
    ptx_emit(e, 0, "cvta.param.u64 %maps, %maps;");
    ptx_emit(e, 0, "setp.eq.u32 %test, %thread, 0;");
    for (uint32_t i = 0; i < kernel->config.tensor_map_count; i++)
        ptx_emitf(e, 0, "@%%test prefetch.tensormap [%%maps+%u];", i * IG_PTX_TENSOR_MAP_BYTES);
}

static void emit_prefetch(ptx_emitter *e)
{
    if (e->target < IG_SM_90)
        return;
    uint32_t at = ig_ptx_lay_out_arguments(e->kernel).prefetch;
    ptx_emitf(e, 0, "ld.param.b32 %%t0, [arguments+%zu];", at + offsetof(ig_ptx_prefetch, bytes));
    ptx_emitf(e, 0, "ld.param.b32 %%t1, [arguments+%zu];",
              at + offsetof(ig_ptx_prefetch, slice_bytes));
    ptx_emit(e, 0, "mov.u32 %t2, %ctaid.x;");
    ptx_emit(e, 0, "min.u32 %t2, %t2, 4096;"); /* so that the product cannot wrap */
    ptx_emit(e, 0, "mul.lo.u32 %t2, %t2, %t1;");
    ptx_emit(e, 0, "setp.eq.u32 %test, %thread, 0;");
    ptx_emit(e, 0, "selp.b32 %t0, %t0, 0, %test;");
    ptx_emit(e, 0, "setp.lt.u32 %test, %t2, %t0;");
    ptx_emit(e, 0, "@!%test bra prefetched;");
    ptx_emit(e, 0, "sub.u32 %t0, %t0, %t2;");
    ptx_emit(e, 0, "min.u32 %t0, %t0, %t1;");
    ptx_emitf(e, 0, "ld.param.b64 %%address, [arguments+%u];", at);
    ptx_emit(e, 0, "mad.wide.u32 %address, %t2, 1, %address;");
    ptx_emit(e, 0, "cp.async.bulk.prefetch.L2.global [%address], %t0;");
    ptx_emit(e, 0, "prefetched:");
}

static void emit_body(ptx_emitter *e)
{
    const kir_kernel *kernel = e->kernel;
    read_arguments(e);
    uint32_t last_barrier = 0;
    for (uint32_t number = 1; number <= kernel->inst_count; number++)
        last_barrier = kernel->insts[number].op == KIR_BARRIER ? number : last_barrier;
    if (!kernel->config.streams_weights)
        emit_prefetch(e);
    bool awaits = false;
    for (uint32_t number = 1; number <= kernel->inst_count; number++)
        awaits |= kernel->insts[number].op == KIR_AWAIT_PREVIOUS_KERNEL;
    if (!awaits)
        emit_await(e, 0);
    for (uint32_t number = 1; number <= kernel->inst_count; number++) {
        if (kernel->config.streams_weights && number == last_barrier)
            emit_prefetch(e);
        emit_instruction(e, number);
    }
    ptx_emit(e, 0, "ret;");
}

static bool has_byte_warpgroups(const kir_kernel *kernel)
{
    bool has = false;
    for (const kir_inst *inst = kernel->insts + 1; inst <= kernel->insts + kernel->inst_count;
         inst++)
        has |= inst->op == KIR_WARPGROUP_MMA &&
               kir_unpack_warpgroup_shape(inst->detail).type == KIR_MMA_BYTES;
    return has;
}

static void append_head(const ptx_emitter *e, ig_text *text)
{
    /* The oldest version of PTX that has all that is emitted for each, so the oldest driver. */
    static const char *const headers[] = {[IG_SM_75] = "7.0\n.target sm_75",
                                          [IG_SM_80] = "7.0\n.target sm_80",
                                          [IG_SM_90] = "8.1\n.target sm_90",
                                          [IG_SM_90A] = "8.1\n.target sm_90a"};
    const kir_config *config = &e->kernel->config;
    ig_append(e->arena, text,
              ".version %s\n.address_size 64\n\n.extern .shared .align 1024 .b8 shared[];\n\n"
              ".visible .entry " IG_PTX_ENTRY "(.param .align %d .b8 arguments[%u])\n"
              ".maxntid %u, 1, 1\n",
              has_byte_warpgroups(e->kernel) ? "8.4\n.target sm_90a" : headers[e->target],
              config->tensor_map_count ? 64 : 8, ig_ptx_lay_out_arguments(e->kernel).bytes,
              config->threads);
    if (config->resident_groups)
        ig_append(e->arena, text, ".minnctapersm %u\n", config->resident_groups);
    if (config->cluster_size > 1)
        ig_append(e->arena, text, ".explicitcluster\n.reqnctapercluster %u, 1, 1\n",
                  config->cluster_size);
    ig_append(e->arena, text,
              "{\n    .reg .pred %%p<%u>, %%test, %%stamps;\n"
              "    .reg .b16 %%low, %%high;\n"
              "    .reg .b32 %%r<%u>, %%t<4>, %%thread, %%shared;\n"
              "    .reg .b64 %%binding<%u>, %%address, %%second, %%timestamp, %%maps;\n",
              e->predicate_count + 1, e->register_count + 1, config->binding_count + 1);
}

ig_text ig_emit_ptx(ig_arena *arena, ig_ptx_target target, const kir_kernel *kernel)
{
    if (ig_ptx_lay_out_arguments(kernel).bytes > IG_PTX_MAX_ARGUMENT_BYTES)
        ig_raise(arena, INGOT_LIMIT_EXCEEDED, "a kernel needs over %d bytes of arguments",
                 IG_PTX_MAX_ARGUMENT_BYTES);
    ptx_emitter e = {.arena = arena,
                     .target = target,
                     .kernel = kernel,
                     .values = IG_NEW(arena, ptx_value, kernel->inst_count + 1)};
    place_storage(&e);
    emit_body(&e);
    ig_text text = {0};
    append_head(&e, &text);
    ig_append(arena, &text, "%s}\n", e.body.chars);
    return text;
}
