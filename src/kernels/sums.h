/* A matmul's sums, which are float32, or int32 if its operands are bytes. On their way to the
 * epilogue, both kinds may pass for floats. */
#ifndef IG_KERNELS_SUMS_H
#define IG_KERNELS_SUMS_H

#include "kernels/gen.h"

static inline bool ig_multiplies_bytes(const ig_gen *gen)
{
    return ig_is_byte(gen->group->left_type);
}

/* The instructions that ig_multiply_add takes. */
static inline int ig_multiply_cost(const ig_gen *gen)
{
    return ig_multiplies_bytes(gen) && !(gen->limits->features & IG_FEATURE_BYTE_DOT) ? 4 : 1;
}

/* A float, or for bytes a word. */
kir_val ig_zero_sum(const ig_gen *gen);
/* sum + x * y, of floats, or of words that each hold four steps of K. */
kir_val ig_multiply_add(const ig_gen *gen, kir_val x, kir_val y, kir_val sum);
kir_val ig_add_sums(const ig_gen *gen, kir_val x, kir_val y);

/* sum + x[element] * y[element], for two vectors of 32-bit integers, which may be bytes. */
kir_val ig_add_integer_product(const ig_gen *gen, const ig_reg *x, const ig_reg *y, int width,
                               int element, kir_val sum);

#endif
