/* What the files of the PTX emitter share.
 *
 * Every result lives in virtual registers, one for each of its words, and the driver's assembler
 * allocates the real ones. A vector, an extracted word and a bit cast emit nothing: they only give
 * other names to registers. */
#ifndef IG_EMIT_PTX_EMITTER_H
#define IG_EMIT_PTX_EMITTER_H

#include "emit/ptx.h"

enum { PTX_MAX_VALUE_WORDS = 8 };

/* The numbers of its registers: %p for a bool, and %r for anything else. */
typedef struct ptx_value {
    uint32_t registers[PTX_MAX_VALUE_WORDS];
} ptx_value;

typedef struct ptx_emitter {
    ig_arena *arena;
    ig_ptx_target target;
    const kir_kernel *kernel;
    ig_text body;
    ptx_value *values;       /* for each instruction */
    ptx_value *locals;       /* an accumulator has consecutive registers from its first */
    uint32_t *array_offsets; /* in bytes, from the start of shared memory */
    uint32_t register_count, predicate_count;
} ptx_emitter;

/* Appends lines for the instruction with this number. In `form`, $0 to $3 are its operands and $r
 * is its result; each is one register, or a list in braces. $s is its subject, $d its detail, and
 * $n its number. */
void ptx_emit(ptx_emitter *e, uint32_t number, const char *form);
/* The same, after printf has filled in the form. A register's sign is then written %%. */
void ptx_emitf(ptx_emitter *e, uint32_t number, const char *format, ...) IG_PRINTF(3, 4);

/* Word `word` of an instruction's operand number `operand`. */
static inline uint32_t ptx_operand(const ptx_emitter *e, uint32_t number, int operand, int word)
{
    return e->values[e->kernel->insts[number].args[operand]].registers[word];
}

/* ---- ptx_math.c ---- */

void ptx_emit_math(ptx_emitter *e, uint32_t number);

/* ---- ptx_memory.c ---- */

/* Computes into the register `into` the address that an operand has in the instruction's array, in
 * units of `unit` bytes. Gives the text of the address, without its brackets. */
const char *ptx_shared_address(ptx_emitter *e, uint32_t number, int operand, uint32_t unit,
                               const char *into);
/* False if the instruction is not one of theirs. */
bool ptx_emit_memory(ptx_emitter *e, uint32_t number);
bool ptx_emit_mma(ptx_emitter *e, uint32_t number); /* ptx_mma.c */

#endif
