/* A kernel's types, control flow and entry point, in SPIR-V. */
#include "emit/spirv_emitter.h"

/* ---- Types and constants ---- */

static uint32_t matrix_type(spv_emitter *e, uint32_t component, uint32_t rows, uint32_t columns,
                            uint32_t use)
{
    uint32_t operands[] = {component, SpvScopeSubgroup, rows, columns, use};
    for (size_t i = 1; i < IG_COUNT(operands); i++)
        operands[i] = spv_word(e, operands[i]);
    return spv_declare(&e->module, IG_SPV_OP_TYPE_MATRIX, 0,
                       (spv_words){operands, IG_COUNT(operands)});
}

static uint32_t sum_type(spv_emitter *e)
{
    return e->kernel->config.multiplies_bytes ? SPV_TYPE(e, SpvOpTypeInt, 32, 1)
                                              : e->types[KIR_FLOAT];
}

static void declare_types(spv_emitter *e)
{
    uint32_t *types = e->types;
    types[KIR_VOID] = spv_declare(&e->module, SpvOpTypeVoid, 0, SPV_NO_WORDS);
    types[KIR_BOOL] = spv_declare(&e->module, SpvOpTypeBool, 0, SPV_NO_WORDS);
    types[KIR_WORD] = SPV_TYPE(e, SpvOpTypeInt, 32, 0);
    types[KIR_FLOAT] = SPV_TYPE(e, SpvOpTypeFloat, 32);
    types[KIR_WORD2] = SPV_TYPE(e, SpvOpTypeVector, types[KIR_WORD], 2);
    types[KIR_WORD4] = SPV_TYPE(e, SpvOpTypeVector, types[KIR_WORD], 4);
    if (!kir_uses_matrices(e->kernel))
        return;
    spv_need_capability(&e->module, IG_SPV_CAPABILITY_MATRIX);
    spv_need_extension(&e->module, "SPV_KHR_cooperative_matrix");
    const kir_config *config = &e->kernel->config;
    uint32_t rows = config->mma_m, columns = config->mma_n;
    if (config->multiplies_bytes)
        spv_need_capability(&e->module, SpvCapabilityInt8);
    uint32_t operand =
        config->multiplies_bytes ? SPV_TYPE(e, SpvOpTypeInt, 8, 1) : spv_half_type(e);
    types[KIR_MATRIX_A] = matrix_type(e, operand, rows, config->mma_k, IG_SPV_USE_A);
    types[KIR_MATRIX_B] = matrix_type(e, operand, config->mma_k, columns, IG_SPV_USE_B);
    types[KIR_MATRIX_SUM] = matrix_type(e, sum_type(e), rows, columns, IG_SPV_USE_ACCUMULATOR);
}

static uint32_t declare_constant(spv_emitter *e, const kir_inst *inst)
{
    spv_module *m = &e->module;
    uint32_t type = e->types[inst->type];
    if (inst->type == KIR_BOOL)
        return spv_declare(m, inst->subject ? SpvOpConstantTrue : SpvOpConstantFalse, type,
                           SPV_NO_WORDS);
    if (inst->type != KIR_MATRIX_SUM)
        return spv_declare(m, SpvOpConstant, type, SPV_WORDS(inst->subject));
    uint32_t zero = spv_declare(m, SpvOpConstant, sum_type(e), SPV_WORDS(0));
    return spv_declare(m, SpvOpConstantComposite, type, SPV_WORDS(zero));
}

/* ---- Control flow ---- */

/* The ids of a block, counted from its first. An `if` has only the first two. */
enum { BODY, MERGE, HEADER, CONTINUE, NEXT_COUNTER, BLOCK_IDS };

static void start_label(spv_emitter *e, uint32_t label)
{
    SPV_DO(e, SpvOpLabel, label);
    e->label = label;
}

static void fall_into(spv_emitter *e, uint32_t label)
{
    SPV_DO(e, SpvOpBranch, label);
    start_label(e, label);
}

static uint32_t begin_block(spv_emitter *e, uint32_t number)
{
    const kir_inst *inst = &e->kernel->insts[number];
    uint32_t ids = e->block_ids[number] = e->module.last_id + 1;
    uint32_t condition = spv_arg(e, inst, 0), counter = 0;
    e->module.last_id += BLOCK_IDS;
    if (inst->op == KIR_BEGIN_IF) {
        SPV_DO(e, SpvOpSelectionMerge, ids + MERGE, SpvSelectionControlMaskNone);
    } else {
        uint32_t entry = e->label;
        fall_into(e, ids + HEADER);
        counter = SPV_VALUE(e, SpvOpPhi, e->types[KIR_WORD], spv_arg(e, inst, 0), entry,
                            ids + NEXT_COUNTER, ids + CONTINUE);
        condition = SPV_VALUE(e, SpvOpULessThan, e->types[KIR_BOOL], counter, spv_arg(e, inst, 1));
        /* Generators unroll for themselves, and a driver that does it again compiles for longer. */
        SPV_DO(e, SpvOpLoopMerge, ids + MERGE, ids + CONTINUE, SpvLoopControlDontUnrollMask);
    }
    SPV_DO(e, SpvOpBranchConditional, condition, ids + BODY, ids + MERGE);
    start_label(e, ids + BODY);
    return counter;
}

static void end_block(spv_emitter *e, uint32_t begin)
{
    const kir_inst *inst = &e->kernel->insts[begin];
    uint32_t ids = e->block_ids[begin];
    if (inst->op == KIR_BEGIN_IF) {
        fall_into(e, ids + MERGE);
        return;
    }
    fall_into(e, ids + CONTINUE);
    SPV_DO(e, SpvOpIAdd, e->types[KIR_WORD], ids + NEXT_COUNTER, e->results[begin],
           spv_arg(e, inst, 2));
    SPV_DO(e, SpvOpBranch, ids + HEADER);
    start_label(e, ids + MERGE);
}

/* ---- Instructions ---- */

static uint32_t emit_shuffle(spv_emitter *e, const kir_inst *inst)
{
    spv_need_capability(&e->module, SpvCapabilityGroupNonUniformShuffle);
    uint32_t scope = spv_word(e, SpvScopeSubgroup);
    return SPV_VALUE(e, SpvOpGroupNonUniformShuffleXor, e->types[inst->type], scope,
                     spv_arg(e, inst, 0), spv_word(e, inst->subject));
}

/* The mixed form takes its signed operand first. */
static uint32_t emit_dot(spv_emitter *e, const kir_inst *inst)
{
    spv_need_extension(&e->module, "SPV_KHR_integer_dot_product");
    spv_need_capability(&e->module, SpvCapabilityDotProductKHR);
    spv_need_capability(&e->module, SpvCapabilityDotProductInput4x8BitPackedKHR);
    uint32_t word = e->types[KIR_WORD];
    uint32_t dot =
        SPV_VALUE(e, inst->detail ? SpvOpSDotKHR : SpvOpSUDotKHR, word, spv_arg(e, inst, 1),
                  spv_arg(e, inst, 0), SpvPackedVectorFormatPackedVectorFormat4x8BitKHR);
    return SPV_VALUE(e, SpvOpIAdd, word, dot, spv_arg(e, inst, 2));
}

static uint32_t emit_instruction(spv_emitter *e, uint32_t number)
{
    const kir_inst *inst = &e->kernel->insts[number];
    if (inst->op < KIR_PURE_OP_COUNT)
        return spv_emit_math(e, inst);
    uint32_t type = e->types[inst->type], args[KIR_MAX_ARGS];
    for (int i = 0; i < KIR_MAX_ARGS; i++)
        args[i] = spv_arg(e, inst, i);
    switch (inst->op) {
    case KIR_CONSTANT:
        return declare_constant(e, inst);
    case KIR_PARAM:
    case KIR_THREAD_INDEX:
    case KIR_SUBGROUP_INDEX:
    case KIR_GROUP_INDEX:
        return spv_emit_input(e, inst);
    case KIR_VECTOR:
        return spv_define(&e->module, SPV_CODE, SpvOpCompositeConstruct, type,
                          (spv_words){args, kir_type_words(inst->type)});
    case KIR_EXTRACT:
        return SPV_VALUE(e, SpvOpCompositeExtract, type, args[0], inst->subject);
    case KIR_GET:
        return SPV_VALUE(e, SpvOpLoad, type, e->locals[inst->subject]);
    case KIR_SET:
        SPV_DO(e, SpvOpStore, e->locals[inst->subject], args[0]);
        return 0;
    case KIR_BEGIN_IF:
    case KIR_BEGIN_FOR:
        return begin_block(e, number);
    case KIR_END:
        end_block(e, inst->subject);
        return 0;
    case KIR_BARRIER:
        spv_emit_barrier(e);
        return 0;
    case KIR_SHUFFLE_XOR:
        return emit_shuffle(e, inst);
    case KIR_DOT_BYTES:
        return emit_dot(e, inst);
    case KIR_MATRIX_MUL_ADD:
        if (e->kernel->config.multiplies_bytes)
            return SPV_VALUE(e, IG_SPV_OP_MATRIX_MUL_ADD, type, args[0], args[1], args[2],
                             IG_SPV_ALL_MATRICES_SIGNED);
        return SPV_VALUE(e, IG_SPV_OP_MATRIX_MUL_ADD, type, args[0], args[1], args[2]);
    default:
        return kir_describe(inst->op)->space == KIR_IN_ARRAY ? spv_emit_shared_access(e, inst)
                                                             : spv_emit_buffer_access(e, inst);
    }
}

static void emit_function(spv_emitter *e)
{
    const kir_kernel *kernel = e->kernel;
    uint32_t signature = SPV_TYPE(e, SpvOpTypeFunction, e->types[KIR_VOID]);
    e->main =
        SPV_VALUE(e, SpvOpFunction, e->types[KIR_VOID], SpvFunctionControlMaskNone, signature);
    start_label(e, spv_new_id(&e->module));
    spv_declare_variables(e);
    e->results = IG_NEW(e->module.arena, uint32_t, kernel->inst_count + 1);
    e->block_ids = IG_NEW(e->module.arena, uint32_t, kernel->inst_count + 1);
    for (uint32_t number = 1; number <= kernel->inst_count; number++)
        e->results[number] = emit_instruction(e, number);
    spv_add(&e->module, SPV_CODE, SpvOpReturn, SPV_NO_WORDS);
    spv_add(&e->module, SPV_CODE, SpvOpFunctionEnd, SPV_NO_WORDS);
}

/* ---- The entry point ---- */

static void control_floats(spv_emitter *e, uint32_t capability, uint32_t mode, uint32_t width)
{
    spv_need_extension(&e->module, "SPV_KHR_float_controls");
    spv_need_capability(&e->module, capability);
    spv_add(&e->module, SPV_MODES, SpvOpExecutionMode, SPV_WORDS(e->main, mode, width));
}

static void declare_modes(spv_emitter *e)
{
    const ig_spirv_target *target = e->target;
    spv_add(&e->module, SPV_MODES, SpvOpExecutionMode,
            SPV_WORDS(e->main, SpvExecutionModeLocalSize, e->kernel->config.threads, 1, 1));
    if (target->keeps_float32_specials)
        control_floats(e, SpvCapabilitySignedZeroInfNanPreserve,
                       SpvExecutionModeSignedZeroInfNanPreserve, 32);
    if (!e->uses_float16)
        return;
    if (target->keeps_float16_specials)
        control_floats(e, SpvCapabilitySignedZeroInfNanPreserve,
                       SpvExecutionModeSignedZeroInfNanPreserve, 16);
    if (target->keeps_float16_subnormals)
        control_floats(e, SpvCapabilityDenormPreserve, SpvExecutionModeDenormPreserve, 16);
    if (target->rounds_float16_to_even)
        control_floats(e, SpvCapabilityRoundingModeRTE, SpvExecutionModeRoundingModeRTE, 16);
}

static void declare_entry_point(spv_emitter *e)
{
    spv_module *m = &e->module;
    if (e->has_memory_model) {
        spv_need_capability(m, SpvCapabilityVulkanMemoryModel);
        spv_need_capability(m, SpvCapabilityVulkanMemoryModelDeviceScope); /* for atomics */
        spv_need_extension(m, "SPV_KHR_vulkan_memory_model");
    }
    uint32_t model = e->has_memory_model ? SpvMemoryModelVulkan : SpvMemoryModelGLSL450;
    spv_add(m, SPV_ENTRY, SpvOpMemoryModel, SPV_WORDS(SpvAddressingModelLogical, model));
    uint32_t *inputs = IG_NEW(m->arena, uint32_t, e->inputs.count);
    for (size_t i = 0; i < e->inputs.count; i++)
        inputs[i] = e->inputs.items[i].variable;
    spv_add_named(m, SPV_ENTRY, SpvOpEntryPoint, SPV_WORDS(SpvExecutionModelGLCompute, e->main),
                  "main", (spv_words){inputs, e->inputs.count});
    declare_modes(e);
}

const uint32_t *ig_emit_spirv(ig_arena *arena, const ig_spirv_target *target,
                              const kir_kernel *kernel, size_t *bytes)
{
    spv_emitter e = {.module.arena = arena, .target = target, .kernel = kernel};
    e.has_memory_model = kir_uses_matrices(kernel); /* they require it, and nothing else does */
    spv_need_capability(&e.module, SpvCapabilityShader);
    if (kernel->config.subgroup_size)
        spv_need_capability(&e.module, SpvCapabilityGroupNonUniform);
    e.glsl = spv_new_id(&e.module);
    spv_add_named(&e.module, SPV_IMPORTS, SpvOpExtInstImport, SPV_WORDS(e.glsl), "GLSL.std.450",
                  SPV_NO_WORDS);
    declare_types(&e);
    emit_function(&e);
    declare_entry_point(&e);
    return spv_assemble(&e.module, bytes);
}
