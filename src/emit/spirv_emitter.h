/* What the parts of the SPIR-V emitter share. */
#ifndef IG_EMIT_SPIRV_EMITTER_H
#define IG_EMIT_SPIRV_EMITTER_H

#include "emit/spirv.h"
#include "emit/spirv_module.h"

enum { SPV_ACCESS_SIZES = 5 }; /* 1, 2, 4, 8 and 16 bytes */

typedef struct spv_input {
    SpvBuiltIn which;
    uint32_t variable, value;
} spv_input;

/* The emitter's state. Every uint32_t here is a SPIR-V id. */
typedef struct spv_emitter {
    spv_module module;
    const ig_spirv_target *target;
    const kir_kernel *kernel;
    bool has_memory_model, uses_float16;
    uint32_t main, glsl;
    uint32_t types[KIR_MATRIX_SUM + 1];
    uint32_t *results;   /* of each instruction */
    uint32_t *block_ids; /* the first of the ids reserved for each `if` or loop */
    uint32_t label;      /* of the current basic block */
    uint32_t *locals, *arrays;
    uint32_t (*views)[SPV_ACCESS_SIZES]; /* of each binding */
    uint32_t pushed_params, uniform_params;
    IG_LIST(spv_input) inputs;
} spv_emitter;

#define SPV_DO(e, op, ...) spv_add(&(e)->module, SPV_CODE, op, SPV_WORDS(__VA_ARGS__))
#define SPV_VALUE(e, op, type, ...) \
    spv_define(&(e)->module, SPV_CODE, op, type, SPV_WORDS(__VA_ARGS__))
#define SPV_TYPE(e, op, ...) spv_declare(&(e)->module, op, 0, SPV_WORDS(__VA_ARGS__))
#define SPV_DECORATE(e, ...) \
    spv_add(&(e)->module, SPV_DECORATIONS, SpvOpDecorate, SPV_WORDS(__VA_ARGS__))

static inline uint32_t spv_word(spv_emitter *e, uint32_t x)
{
    return spv_declare(&e->module, SpvOpConstant, e->types[KIR_WORD], SPV_WORDS(x));
}

/* `x op k`, of words. */
static inline uint32_t spv_opk(spv_emitter *e, uint32_t op, uint32_t x, uint32_t k)
{
    return SPV_VALUE(e, op, e->types[KIR_WORD], x, spv_word(e, k));
}

static inline uint32_t spv_arg(const spv_emitter *e, const kir_inst *inst, int position)
{
    return e->results[inst->args[position]];
}

/* The functions that emit an instruction return its result, or 0. */

/* spirv_math.c */
uint32_t spv_half_type(spv_emitter *e);
uint32_t spv_emit_math(spv_emitter *e, const kir_inst *inst);

/* spirv_memory.c. Variables are declared first of all in the function. */
void spv_declare_variables(spv_emitter *e);
uint32_t spv_emit_input(spv_emitter *e, const kir_inst *inst);
uint32_t spv_emit_buffer_access(spv_emitter *e, const kir_inst *inst);
uint32_t spv_emit_shared_access(spv_emitter *e, const kir_inst *inst);
void spv_emit_barrier(spv_emitter *e);

#endif
