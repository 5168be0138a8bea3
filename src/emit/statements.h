/* For source text: which of a kernel's results get a statement and a name, and which are written
 * inside their user's statement. */
#ifndef IG_EMIT_STATEMENTS_H
#define IG_EMIT_STATEMENTS_H

#include "kir/kernel.h"

/* How the result of one instruction reaches its users. */
typedef struct ig_result {
    uint32_t block, use_count, user;
    uint32_t statement; /* the instruction in whose statement it is computed; 0 for none */
    uint32_t nesting;   /* how deep in that statement */
} ig_result;

typedef struct ig_statements {
    const kir_kernel *kernel;
    ig_result *results;  /* for each instruction */
    uint32_t *first_set; /* for each local */
} ig_statements;

ig_statements ig_choose_statements(ig_arena *arena, const kir_kernel *kernel);

/* Whether its first operand is an index into a binding or an array. */
static inline bool ig_takes_index(const kir_inst *inst)
{
    kir_space space = kir_describe(inst->op)->space;
    return space == KIR_IN_BINDING || space == KIR_IN_ARRAY;
}

/* Splits that index into a base, whose instruction is returned, and a constant offset. */
uint32_t ig_split_index(const kir_kernel *kernel, const kir_inst *access, uint32_t *constant);

#endif
