/* Exponentials, logarithms, powers and angles in kernel IR, for float_math.c. */
#ifndef IG_KERNELS_TRANSCENDENTAL_H
#define IG_KERNELS_TRANSCENDENTAL_H

#include "graph/scalar.h"
#include "kir/kir.h"

/* `y` is ignored if the function takes one operand. */
kir_val ig_gen_transcendental(kir_builder *b, ig_op op, kir_val x, kir_val y);

#endif
