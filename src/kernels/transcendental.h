/* Exponentials, logarithms, powers and angles in kernel IR. */
#ifndef IG_KERNELS_TRANSCENDENTAL_H
#define IG_KERNELS_TRANSCENDENTAL_H

#include "graph/scalar.h"
#include "kir/kir.h"

/* `y` is ignored if the function takes one operand. */
kir_val ig_gen_transcendental(kir_builder *b, ig_op op, kir_val x, kir_val y);

/* A fifth of the work, for an error of up to three ulp for each unit of x: about 2^-15 at the ends
 * of float32's range. */
kir_val ig_gen_rough_exp(kir_builder *b, kir_val x);
kir_val ig_gen_rough_sigmoid(kir_builder *b, kir_val x);
/* 1 + erf(x) or 1 + tanh(x), as in a GELU, for half the work and an absolute error of 4e-6. */
kir_val ig_gen_rough_one_plus(kir_builder *b, ig_op op, kir_val x);

#endif
