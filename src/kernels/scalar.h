/* The element-wise operations of graph/scalar.h, in kernel IR. */
#ifndef IG_KERNELS_SCALAR_H
#define IG_KERNELS_SCALAR_H

#include "graph/scalar.h"
#include "kir/kir.h"

/* One element of a compute type other than float64. `low` is a KIR_FLOAT, a KIR_BOOL or a KIR_WORD;
 * `high` is set for 64-bit integers alone, which are pairs of words on every GPU. */
typedef struct ig_reg {
    kir_val low, high;
} ig_reg;

ig_reg ig_gen_literal(kir_builder *b, ingot_type type, ig_scalar x);
/* Any operation but CAST, on operands of the compute type `type`. Remainders, and the quotients and
 * powers of integers, may loop: this counts as an ordered call (see kir.h). */
ig_reg ig_gen_op(kir_builder *b, ig_op op, ingot_type type, const ig_reg *args);
/* From a compute type to any type; the result is held in that type's compute type. */
ig_reg ig_gen_cast(kir_builder *b, ingot_type from, ingot_type to, ig_reg x);
/* The `low` of an element as a word, for memory and shuffles; and the reverse. */
kir_val ig_gen_to_word(kir_builder *b, kir_val x);
kir_val ig_gen_from_word(kir_builder *b, ingot_type type, kir_val word);

#endif
