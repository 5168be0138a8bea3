/* Variables in SPIR-V, and the instructions that read and write them. */
#include "base/checked.h"
#include "emit/spirv_emitter.h"

static uint32_t pointer_to(spv_emitter *e, SpvStorageClass storage, uint32_t type)
{
    return SPV_TYPE(e, SpvOpTypePointer, storage, type);
}

static uint32_t new_variable(spv_emitter *e, SpvStorageClass storage, uint32_t type)
{
    spv_section section = storage == SpvStorageClassFunction ? SPV_CODE : SPV_GLOBALS;
    uint32_t pointer = pointer_to(e, storage, type);
    return spv_define(&e->module, section, SpvOpVariable, pointer, SPV_WORDS(storage));
}

/* ---- Declarations ---- */

/* The type of what one access to a buffer moves. */
static uint32_t element_type(spv_emitter *e, uint32_t bytes)
{
    if (bytes >= 4)
        return e->types[kir_words_type(bytes / 4)];
    if (bytes == 1)
        spv_need_extension(&e->module, "SPV_KHR_8bit_storage");
    spv_need_capability(&e->module, bytes == 1 ? SpvCapabilityStorageBuffer8BitAccess
                                               : SpvCapabilityStorageBuffer16BitAccess);
    return SPV_TYPE(e, SpvOpTypeInt, 8 * bytes, 0);
}

/* A block that holds one array of `count` elements, or of as many as are bound if that is 0. Its
 * types carry a layout, so nothing else may share them. */
static uint32_t new_block(spv_emitter *e, SpvStorageClass storage, uint32_t element_bytes,
                          uint32_t count, bool is_read_only)
{
    spv_module *m = &e->module;
    uint32_t element = element_type(e, element_bytes);
    uint32_t array =
        count
            ? spv_define(m, SPV_GLOBALS, SpvOpTypeArray, 0, SPV_WORDS(element, spv_word(e, count)))
            : spv_define(m, SPV_GLOBALS, SpvOpTypeRuntimeArray, 0, SPV_WORDS(element));
    uint32_t block = spv_define(m, SPV_GLOBALS, SpvOpTypeStruct, 0, SPV_WORDS(array));
    SPV_DECORATE(e, array, SpvDecorationArrayStride, element_bytes);
    SPV_DECORATE(e, block, SpvDecorationBlock);
    spv_add(m, SPV_DECORATIONS, SpvOpMemberDecorate, SPV_WORDS(block, 0, SpvDecorationOffset, 0));
    if (is_read_only)
        spv_add(m, SPV_DECORATIONS, SpvOpMemberDecorate,
                SPV_WORDS(block, 0, SpvDecorationNonWritable));
    return new_variable(e, storage, block);
}

static void bind(spv_emitter *e, uint32_t variable, uint32_t binding)
{
    SPV_DECORATE(e, variable, SpvDecorationDescriptorSet, 0);
    SPV_DECORATE(e, variable, SpvDecorationBinding, binding);
}

/* One variable for each size that the binding is accessed at. */
static void declare_views(spv_emitter *e, uint32_t binding)
{
    const kir_binding *use = &e->kernel->bindings[binding];
    uint32_t sizes = use->read_sizes | use->written_sizes;
    for (uint32_t view = 0; view < SPV_ACCESS_SIZES; view++) {
        uint32_t bytes = 1U << view;
        if (!(sizes & bytes))
            continue;
        uint32_t variable =
            new_block(e, SpvStorageClassStorageBuffer, bytes, 0, !use->written_sizes);
        bind(e, variable, binding);
        if (use->written_sizes && sizes != bytes)
            SPV_DECORATE(e, variable, SpvDecorationAliased);
        e->views[binding][view] = variable;
    }
}

static void declare_params(spv_emitter *e)
{
    uint32_t count = e->kernel->param_count, uniform_bytes = ig_spirv_uniform_bytes(count);
    if (count > 0)
        e->pushed_params = new_block(e, SpvStorageClassPushConstant, 4,
                                     (uint32_t)ig_min(count, IG_SPIRV_PUSHED_PARAMS), false);
    if (uniform_bytes > 0) { /* a uniform array's stride is at least 16 bytes */
        e->uniform_params = new_block(e, SpvStorageClassUniform, 16, uniform_bytes / 16, false);
        bind(e, e->uniform_params, e->kernel->config.binding_count);
    }
}

void spv_declare_variables(spv_emitter *e)
{
    const kir_kernel *kernel = e->kernel;
    ig_arena *arena = e->module.arena;
    e->locals = IG_NEW(arena, uint32_t, kernel->local_count);
    for (uint32_t i = 0; i < kernel->local_count; i++)
        e->locals[i] = new_variable(e, SpvStorageClassFunction, e->types[kernel->locals[i]]);
    e->arrays = IG_NEW(arena, uint32_t, kernel->array_count);
    for (uint32_t i = 0; i < kernel->array_count; i++) {
        uint32_t element = e->types[kir_words_type(kernel->arrays[i].words)];
        uint32_t type = SPV_TYPE(e, SpvOpTypeArray, element, spv_word(e, kernel->arrays[i].count));
        e->arrays[i] = new_variable(e, SpvStorageClassWorkgroup, type);
    }
    e->views = ig_alloc(arena, kernel->config.binding_count, sizeof *e->views);
    for (uint32_t binding = 0; binding < kernel->config.binding_count; binding++)
        declare_views(e, binding);
    declare_params(e);
}

/* ---- Parameters and built-in inputs ---- */

static uint32_t load_param(spv_emitter *e, uint32_t position)
{
    uint32_t word = e->types[KIR_WORD], member = spv_word(e, 0), address;
    if (position < IG_SPIRV_PUSHED_PARAMS) {
        uint32_t type = pointer_to(e, SpvStorageClassPushConstant, word);
        address =
            SPV_VALUE(e, SpvOpAccessChain, type, e->pushed_params, member, spv_word(e, position));
    } else {
        uint32_t type = pointer_to(e, SpvStorageClassUniform, word);
        uint32_t element = spv_word(e, (position - IG_SPIRV_PUSHED_PARAMS) / 4);
        address = SPV_VALUE(e, SpvOpAccessChain, type, e->uniform_params, member, element,
                            spv_word(e, position % 4));
    }
    return SPV_VALUE(e, SpvOpLoad, word, address);
}

/* Loads a built-in once. That load dominates every use, since leaves are outside every block. */
static uint32_t load_built_in(spv_emitter *e, SpvBuiltIn which, uint32_t type)
{
    for (size_t i = 0; i < e->inputs.count; i++) {
        if (e->inputs.items[i].which == which)
            return e->inputs.items[i].value;
    }
    uint32_t variable = new_variable(e, SpvStorageClassInput, type);
    SPV_DECORATE(e, variable, SpvDecorationBuiltIn, which);
    uint32_t value = SPV_VALUE(e, SpvOpLoad, type, variable);
    IG_PUSH(e->module.arena, e->inputs,
            (spv_input){.which = which, .variable = variable, .value = value});
    return value;
}

static uint32_t load_axis(spv_emitter *e, SpvBuiltIn which, uint32_t axis)
{
    uint32_t word = e->types[KIR_WORD];
    uint32_t vector = load_built_in(e, which, SPV_TYPE(e, SpvOpTypeVector, word, 3));
    return SPV_VALUE(e, SpvOpCompositeExtract, word, vector, axis);
}

uint32_t spv_emit_input(spv_emitter *e, const kir_inst *inst)
{
    const kir_config *config = &e->kernel->config;
    uint32_t word = e->types[KIR_WORD];
    if (inst->op == KIR_PARAM)
        return load_param(e, inst->subject);
    if (inst->op == KIR_GROUP_INDEX)
        return load_axis(e, SpvBuiltInWorkgroupId, inst->subject);
    if (inst->op == KIR_SUBGROUP_INDEX)
        return load_built_in(e, SpvBuiltInSubgroupId, word);
    if (!config->subgroup_size)
        return load_axis(e, SpvBuiltInLocalInvocationId, 0);
    /* Vulkan does not say which local indices share a subgroup, so number the threads afresh. */
    uint32_t lane = load_built_in(e, SpvBuiltInSubgroupLocalInvocationId, word);
    if (config->threads == config->subgroup_size)
        return lane;
    uint32_t subgroup = load_built_in(e, SpvBuiltInSubgroupId, word);
    return SPV_VALUE(e, SpvOpIAdd, word, spv_opk(e, SpvOpIMul, subgroup, config->subgroup_size),
                     lane);
}

/* ---- Buffers ---- */

static void emit_atomic(spv_emitter *e, kir_op op, uint32_t address, uint32_t value)
{
    static const uint16_t opcodes[] = {
        [KIR_AND] = SpvOpAtomicAnd,   [KIR_OR] = SpvOpAtomicOr,     [KIR_ADD] = SpvOpAtomicIAdd,
        [KIR_UMIN] = SpvOpAtomicUMin, [KIR_UMAX] = SpvOpAtomicUMax, [KIR_SMIN] = SpvOpAtomicSMin,
        [KIR_SMAX] = SpvOpAtomicSMax};
    uint32_t scope = spv_word(e, SpvScopeDevice);
    uint32_t relaxed = spv_word(e, SpvMemorySemanticsMaskNone);
    SPV_VALUE(e, opcodes[op], e->types[KIR_WORD], address, scope, relaxed, value);
}

uint32_t spv_emit_buffer_access(spv_emitter *e, const kir_inst *inst)
{
    uint32_t bytes = kir_access_bytes(e->kernel, inst), element = element_type(e, bytes);
    uint32_t type = pointer_to(e, SpvStorageClassStorageBuffer, element);
    uint32_t view = e->views[inst->subject][__builtin_ctz(bytes)];
    uint32_t address =
        SPV_VALUE(e, SpvOpAccessChain, type, view, spv_word(e, 0), spv_arg(e, inst, 0));
    uint32_t value = spv_arg(e, inst, 1);
    if (inst->op == KIR_LOAD)
        return SPV_VALUE(e, SpvOpLoad, element, address);
    if (inst->op == KIR_ATOMIC)
        emit_atomic(e, inst->detail, address, value);
    else
        SPV_DO(e, SpvOpStore, address,
               bytes < 4 ? SPV_VALUE(e, SpvOpUConvert, element, value) : value);
    return 0;
}

/* ---- Shared memory ---- */

static uint32_t shared_address(spv_emitter *e, const kir_inst *inst)
{
    uint32_t array = e->arrays[inst->subject], index = spv_arg(e, inst, 0);
    bool is_one_word = inst->op == KIR_SHARED_LOAD_WORD;
    uint32_t words = is_one_word ? 1 : e->kernel->arrays[inst->subject].words;
    uint32_t type = pointer_to(e, SpvStorageClassWorkgroup, e->types[kir_words_type(words)]);
    if (!is_one_word)
        return SPV_VALUE(e, SpvOpAccessChain, type, array, index);
    uint32_t element = spv_opk(e, SpvOpShiftRightLogical, index, 2);
    return SPV_VALUE(e, SpvOpAccessChain, type, array, element,
                     spv_opk(e, SpvOpBitwiseAnd, index, 3));
}

uint32_t spv_emit_shared_access(spv_emitter *e, const kir_inst *inst)
{
    uint32_t address = shared_address(e, inst), value = spv_arg(e, inst, 1);
    /* Under the Vulkan memory model, barriers order only accesses that are marked non-private. */
    uint32_t access =
        e->has_memory_model ? SpvMemoryAccessNonPrivatePointerMask : SpvMemoryAccessMaskNone;
    if (inst->op == KIR_SHARED_LOAD || inst->op == KIR_SHARED_LOAD_WORD)
        return SPV_VALUE(e, SpvOpLoad, e->types[inst->type], address, access);
    if (inst->op == KIR_SHARED_STORE) {
        SPV_DO(e, SpvOpStore, address, value, access);
        return 0;
    }
    bool by_columns = inst->op == KIR_MATRIX_LOAD_COLUMNS;
    uint32_t layout = spv_word(e, by_columns ? IG_SPV_COLUMN_MAJOR : IG_SPV_ROW_MAJOR);
    uint32_t pitch = spv_word(e, inst->detail);
    if (inst->op != KIR_MATRIX_STORE)
        return SPV_VALUE(e, IG_SPV_OP_MATRIX_LOAD, e->types[inst->type], address, layout, pitch,
                         access);
    SPV_DO(e, IG_SPV_OP_MATRIX_STORE, address, value, layout, pitch, access);
    return 0;
}

void spv_emit_barrier(spv_emitter *e)
{
    uint32_t semantics =
        SpvMemorySemanticsAcquireReleaseMask | SpvMemorySemanticsWorkgroupMemoryMask;
    if (e->has_memory_model)
        semantics |= SpvMemorySemanticsMakeAvailableMask | SpvMemorySemanticsMakeVisibleMask;
    uint32_t scope = spv_word(e, SpvScopeWorkgroup);
    SPV_DO(e, SpvOpControlBarrier, scope, scope, spv_word(e, semantics));
}
