/* A kernel as text, for people. Constants are written where they are used. */
#include "base/type.h"
#include "kir/kernel.h"

static const char *type_name(kir_type type)
{
    static const char *const names[] = {
        [KIR_VOID] = "void",
        [KIR_BOOL] = "bool",
        [KIR_WORD] = "word",
        [KIR_FLOAT] = "float",
        [KIR_WORD2] = "word2",
        [KIR_WORD4] = "word4",
        [KIR_MATRIX_A] = "matrix_a",
        [KIR_MATRIX_B] = "matrix_b",
        [KIR_MATRIX_SUM] = "matrix_sum",
        [KIR_ACCUMULATOR] = "accumulator",
    };
    return names[type];
}

static void print_sizes(ig_arena *arena, ig_text *text, const char *verb, unsigned sizes)
{
    if (sizes)
        ig_append(arena, text, " %s", verb);
    for (unsigned bytes = 1; bytes <= sizes; bytes *= 2) {
        if (sizes & bytes)
            ig_append(arena, text, " %u", bytes);
    }
}

static void print_declarations(ig_arena *arena, ig_text *text, const kir_kernel *kernel)
{
    const kir_config *config = &kernel->config;
    ig_append(arena, text, "kernel of %u threads", config->threads);
    if (config->subgroup_size)
        ig_append(arena, text, ", subgroups of %u", config->subgroup_size);
    if (kir_uses_matrices(kernel))
        ig_append(arena, text, ", matrices %ux%ux%u", config->mma_m, config->mma_n, config->mma_k);
    if (config->multiplies_bytes)
        ig_append(arena, text, " of int8");
    for (uint32_t i = 0; i < config->binding_count; i++) {
        ig_append(arena, text, "\nbinding%u:", i);
        print_sizes(arena, text, "reads", kernel->bindings[i].read_sizes);
        print_sizes(arena, text, "writes", kernel->bindings[i].written_sizes);
    }
    for (uint32_t i = 0; i < kernel->array_count; i++)
        ig_append(arena, text, "\narray%u: %s[%u]", i,
                  type_name(kir_words_type(kernel->arrays[i].words)), kernel->arrays[i].count);
    for (uint32_t i = 0; i < kernel->local_count; i++)
        ig_append(arena, text, "\nlocal%u: %s", i, type_name(kernel->locals[i]));
    ig_append(arena, text, "\n\n");
}

static void print_operand(ig_arena *arena, ig_text *text, const kir_kernel *kernel, uint32_t number)
{
    const kir_inst *inst = &kernel->insts[number];
    if (inst->op != KIR_CONSTANT)
        ig_append(arena, text, " %%%u", number);
    else if (inst->type == KIR_FLOAT)
        ig_append(arena, text, " %.9gf", (double)ig_bits_float(inst->subject));
    else if (inst->type == KIR_BOOL)
        ig_append(arena, text, inst->subject ? " true" : " false");
    else
        ig_append(arena, text, inst->subject >> 24 ? " 0x%x" : " %u", inst->subject);
}

static void print_instruction(ig_arena *arena, ig_text *text, const kir_kernel *kernel,
                              uint32_t number)
{
    static const char *const spaces[] = {
        [KIR_IN_LOCAL] = "local", [KIR_IN_BINDING] = "binding", [KIR_IN_ARRAY] = "array"};
    const kir_inst *inst = &kernel->insts[number];
    const kir_op_info *info = kir_describe(inst->op);
    if (inst->type != KIR_VOID)
        ig_append(arena, text, "%s %%%u = ", type_name(inst->type), number);
    ig_append(arena, text, "%s", info->name);
    if (info->space)
        ig_append(arena, text, " %s%u", spaces[info->space], inst->subject);
    for (int i = 0; i < KIR_MAX_ARGS && inst->args[i]; i++)
        print_operand(arena, text, kernel, inst->args[i]);
    if (inst->op == KIR_PARAM || inst->op == KIR_GROUP_INDEX || inst->op == KIR_EXTRACT ||
        inst->op == KIR_SHUFFLE_XOR)
        ig_append(arena, text, " #%u", inst->subject);
    if (inst->op == KIR_ATOMIC)
        ig_append(arena, text, " (%s)", kir_describe(inst->detail)->name);
    else if (info->feature && inst->detail)
        ig_append(arena, text, " #%u", inst->detail);
    else if (inst->detail)
        ig_append(arena, text, " (%s %u)", info->space == KIR_IN_ARRAY ? "pitch" : "bytes",
                  inst->detail);
    ig_append(arena, text, "\n");
}

void kir_print(ig_arena *arena, ig_text *text, const kir_kernel *kernel)
{
    print_declarations(arena, text, kernel);
    int depth = 0;
    for (uint32_t number = 1; number <= kernel->inst_count; number++) {
        unsigned op = kernel->insts[number].op;
        if (op == KIR_CONSTANT)
            continue;
        depth -= op == KIR_END;
        ig_append(arena, text, "%*s", 2 * depth, "");
        print_instruction(arena, text, kernel, number);
        depth += kir_begins_block(op);
    }
}
