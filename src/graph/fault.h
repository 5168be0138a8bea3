/* Fault codes: how a kernel tells the runner that something went wrong, in one 32-bit word.
 *
 * Kernels raise the word with an atomic maximum, so the codes are ordered by importance. Zero means
 * no fault. An overflow outranks a bad index, which it may have caused, and the overflow of an
 * earlier node outranks that of a later one. */
#ifndef IG_GRAPH_FAULT_H
#define IG_GRAPH_FAULT_H

#include "base/type.h"

typedef enum ig_fault_kind {
    IG_FAULT_BAD_INDEX,
    /* A finite float32 became infinite when the f16 precision rounded it: as a tensor core operand,
     * or as a result that is stored to memory. */
    IG_FAULT_OPERAND_OVERFLOW,
    IG_FAULT_RESULT_OVERFLOW
} ig_fault_kind;

typedef struct ig_fault {
    ig_fault_kind kind;
    uint32_t origin; /* the model's node */
} ig_fault;

static inline uint32_t ig_fault_code(ig_fault_kind kind, uint32_t origin)
{
    if (kind == IG_FAULT_BAD_INDEX)
        return origin + 1;
    return UINT32_MAX - 2 * origin - (kind == IG_FAULT_RESULT_OVERFLOW);
}

/* `code` must not be 0. */
static inline ig_fault ig_fault_decode(uint32_t code)
{
    if (code <= INT32_MAX)
        return (ig_fault){.kind = IG_FAULT_BAD_INDEX, .origin = code - 1};
    return (ig_fault){.kind = ~code % 2 ? IG_FAULT_RESULT_OVERFLOW : IG_FAULT_OPERAND_OVERFLOW,
                      .origin = ~code / 2};
}

/* The test for an overflow, in integers so that no driver's treatment of NaN matters. Doubling a
 * float's bits drops its sign. The finite magnitudes that round to a float16 infinity are then the
 * IG_OVERFLOW_SPAN numbers from IG_OVERFLOW_START on, which is 65,520. */
#define IG_OVERFLOW_START (2 * 0x477ff000U)
#define IG_OVERFLOW_SPAN (2 * 0x7f800000U - IG_OVERFLOW_START)

static inline bool ig_overflows_half(float x)
{
    return 2 * ig_float_bits(x) - IG_OVERFLOW_START < IG_OVERFLOW_SPAN;
}

#endif
