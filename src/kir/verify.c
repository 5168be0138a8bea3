/* Finds the mistakes that a generator can make and a driver would not explain: wrong types, values
 * used outside their blocks, and work that threads must do together where only some may arrive. */
#include "kir/kernel.h"

/* How far a value, or the path to a block, may differ between threads. */
typedef enum divergence { WORKGROUP_UNIFORM, SUBGROUP_UNIFORM, PER_THREAD } divergence;

typedef struct inst_state {
    uint32_t block;         /* the instruction that began the block which holds this one, or 0 */
    bool is_closed;         /* of a block */
    uint8_t value, control; /* divergence of the result, and of the path into a block */
} inst_state;

typedef struct verifier {
    const kir_kernel *kernel;
    inst_state *states;
    uint8_t *local_divergence;
} verifier;

/* ---- Types ---- */

static bool array_access_fits(const kir_kernel *kernel, const kir_inst *inst, kir_type stored)
{
    kir_type element = kir_words_type(kernel->arrays[inst->subject].words);
    switch (inst->op) {
    case KIR_SHARED_STORE:
        return stored == element;
    case KIR_MATRIX_LOAD_ROWS:
    case KIR_MATRIX_LOAD_COLUMNS:
        return element == KIR_WORD4 && kir_is_matrix(inst->type);
    case KIR_MATRIX_STORE:
        return element == KIR_WORD4 && stored == KIR_MATRIX_SUM;
    default:
        return true;
    }
}

/* The instructions of async.h and mma.h each take fixed types, but for a warpgroup's first operand.
 */
static bool extension_types_fit(const kir_kernel *kernel, const kir_inst *inst)
{
    static const uint8_t operands[KIR_OP_COUNT][KIR_MAX_ARGS] = {
        [KIR_ASYNC_COPY] = {KIR_WORD, KIR_WORD, KIR_BOOL},
        [KIR_TENSOR_COPY] = {KIR_WORD4, KIR_WORD, KIR_WORD, KIR_WORD},
        [KIR_TENSOR_MULTICAST] = {KIR_WORD4, KIR_WORD, KIR_WORD, KIR_WORD},
        [KIR_REMOTE_STORE] = {KIR_WORD, KIR_WORD4, KIR_WORD, KIR_WORD},
        [KIR_FRAGMENT_MMA] = {KIR_WORD4, KIR_WORD2, KIR_WORD4},
        [KIR_ACCUMULATOR_SET] = {KIR_FLOAT},
        [KIR_WARPGROUP_MMA] = {KIR_WORD2, KIR_WORD2, KIR_BOOL}};
    const kir_op_info *info = kir_describe(inst->op);
    bool fits = info->space != KIR_IN_ARRAY || kernel->arrays[inst->subject].words == 4;
    for (int i = 0; i < info->arity; i++) {
        kir_type type = kernel->insts[inst->args[i]].type;
        fits &= type == (operands[inst->op][i] ? operands[inst->op][i] : KIR_WORD) ||
                (inst->op == KIR_WARPGROUP_MMA && i == 0 && type == KIR_WORD4);
    }
    return fits;
}

static bool types_fit(const kir_kernel *kernel, const kir_inst *inst)
{
    kir_type x = kernel->insts[inst->args[0]].type, y = kernel->insts[inst->args[1]].type;
    kir_type z = kernel->insts[inst->args[2]].type, w = kernel->insts[inst->args[3]].type;
    if (inst->op < KIR_PURE_OP_COUNT)
        return kir_result_type(inst->op, x, y, z) != KIR_VOID;
    if (kir_describe(inst->op)->feature)
        return extension_types_fit(kernel, inst);
    if (kir_describe(inst->op)->space == KIR_IN_ARRAY)
        return x == KIR_WORD && array_access_fits(kernel, inst, y);
    switch (inst->op) {
    case KIR_VECTOR:
        return x == KIR_WORD && y == x && (inst->type == KIR_WORD2 || (z == x && w == x));
    case KIR_EXTRACT:
        return inst->subject < kir_type_words(x);
    case KIR_SET:
        return x != KIR_VOID && x == kernel->locals[inst->subject];
    case KIR_BEGIN_IF:
        return x == KIR_BOOL;
    case KIR_BEGIN_FOR:
        return x == KIR_WORD && y == x && z == x;
    case KIR_LOAD:
        return x == KIR_WORD;
    case KIR_STORE:
        return x == KIR_WORD && kir_type_words(y);
    case KIR_STORE_NARROW:
    case KIR_ATOMIC:
        return x == KIR_WORD && y == x;
    case KIR_SHUFFLE_XOR:
        return x == KIR_WORD || x == KIR_FLOAT;
    case KIR_MATRIX_MUL_ADD:
        return x == KIR_MATRIX_A && y == KIR_MATRIX_B && z == KIR_MATRIX_SUM;
    default:
        return true;
    }
}

static const char *check_against_config(const kir_config *config, const kir_inst *inst)
{
    if (kir_describe(inst->op)->space == KIR_IN_BINDING && inst->subject >= config->binding_count)
        return "names a binding that the kernel lacks";
    if (inst->op == KIR_ASYNC_COPY && inst->detail >= config->binding_count)
        return "names a binding that the kernel lacks";
    if ((inst->op == KIR_TENSOR_COPY || inst->op == KIR_TENSOR_MULTICAST) &&
        inst->detail / KIR_RANKS_PER_MAP >= config->tensor_map_count)
        return "names a tensor map that the kernel lacks";
    if (inst->op == KIR_SHUFFLE_XOR && inst->subject >= config->subgroup_size)
        return "reaches outside the subgroup";
    bool has_shape = config->mma_m && config->mma_n && config->mma_k;
    if (kir_is_matrix(inst->type) && !(config->subgroup_size && has_shape))
        return "needs a subgroup size and a matrix shape";
    return NULL;
}

/* ---- Scopes ---- */

static bool operands_are_in_scope(const verifier *v, uint32_t number)
{
    for (int i = 0; i < KIR_MAX_ARGS; i++) {
        uint32_t operand = v->kernel->insts[number].args[i];
        const inst_state *state = &v->states[operand];
        if (operand >= number || state->is_closed || v->states[state->block].is_closed)
            return false;
    }
    return true;
}

/* Must see the instructions in order, because it follows the blocks as they open and close. */
static const char *check_form(verifier *v, uint32_t number)
{
    const kir_inst *inst = &v->kernel->insts[number], *previous = inst - 1;
    uint32_t block = v->states[number - 1].block;
    if (kir_begins_block(previous->op))
        block = number - 1;
    else if (previous->op == KIR_END)
        block = v->states[block].block;
    v->states[number].block = block;
    v->states[block].is_closed = inst->op == KIR_END;

    if (!operands_are_in_scope(v, number))
        return "uses a value outside the block that made it";
    if (!types_fit(v->kernel, inst))
        return "has operands of the wrong types";
    return check_against_config(&v->kernel->config, inst);
}

/* ---- Uniformity ---- */

static uint8_t wider(uint8_t x, uint8_t y)
{
    return x > y ? x : y;
}

/* Returns whether a local became less uniform. If so, another pass is needed, because earlier
 * instructions of a loop may read it. */
static bool propagate_divergence(verifier *v)
{
    bool has_changed = false;
    for (uint32_t number = 1; number <= v->kernel->inst_count; number++) {
        const kir_inst *inst = &v->kernel->insts[number];
        inst_state *state = &v->states[number];
        if (inst->op == KIR_THREAD_INDEX || inst->op == KIR_ACCUMULATOR_GET)
            state->value = PER_THREAD;
        else if (inst->op == KIR_SUBGROUP_INDEX)
            state->value = SUBGROUP_UNIFORM;
        else if (inst->op == KIR_GET)
            state->value = v->local_divergence[inst->subject];
        for (int i = 0; i < KIR_MAX_ARGS; i++)
            state->value = wider(state->value, v->states[inst->args[i]].value);
        state->control = wider(state->value, v->states[state->block].control);
        if (inst->op == KIR_SET && state->control > v->local_divergence[inst->subject]) {
            v->local_divergence[inst->subject] = state->control;
            has_changed = true;
        }
    }
    return has_changed;
}

static bool needs_whole_subgroup(unsigned op)
{
    return op == KIR_SHUFFLE_XOR || op == KIR_FRAGMENT_LOAD || op == KIR_FRAGMENT_MMA ||
           (op >= KIR_WARPGROUP_BEGIN && op <= KIR_GIVE_REGISTERS);
}

static const char *check_uniformity(verifier *v, uint32_t number)
{
    const kir_inst *inst = &v->kernel->insts[number];
    divergence control = v->states[v->states[number].block].control;
    if (inst->op == KIR_BARRIER && control != WORKGROUP_UNIFORM)
        return "may be reached by only part of the workgroup";
    bool is_on_matrices = kir_is_matrix(inst->type) || inst->op == KIR_MATRIX_STORE ||
                          (inst->op == KIR_SET && kir_is_matrix(v->kernel->locals[inst->subject]));
    if ((is_on_matrices || needs_whole_subgroup(inst->op)) && control == PER_THREAD)
        return "may be reached by only part of a subgroup";
    if (is_on_matrices && v->states[number].value == PER_THREAD)
        return "has an address that may differ within a subgroup";
    return NULL;
}

static const char *check_each(ig_arena *arena, verifier *v,
                              const char *(*check)(verifier *, uint32_t))
{
    for (uint32_t number = 1; number <= v->kernel->inst_count; number++) {
        const char *problem = check(v, number);
        if (problem)
            return ig_format(arena, "instruction %%%u (%s) %s", number,
                             kir_describe(v->kernel->insts[number].op)->name, problem);
    }
    return NULL;
}

const char *kir_verify(ig_arena *arena, const kir_kernel *kernel)
{
    const kir_config *config = &kernel->config;
    if (config->threads == 0 || (config->subgroup_size && config->threads % config->subgroup_size))
        return ig_format(arena, "%u threads do not make whole subgroups of %u", config->threads,
                         config->subgroup_size);
    verifier v = {.kernel = kernel};
    v.states = IG_NEW(arena, inst_state, kernel->inst_count + 1);
    v.local_divergence = IG_NEW(arena, uint8_t, kernel->local_count);
    const char *problem = check_each(arena, &v, check_form);
    if (problem)
        return problem;
    while (propagate_divergence(&v))
        continue;
    return check_each(arena, &v, check_uniformity);
}
