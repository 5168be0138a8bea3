/* Float32 operations in kernel IR, for scalar.c. */
#ifndef IG_KERNELS_FLOAT_MATH_H
#define IG_KERNELS_FLOAT_MATH_H

#include "graph/scalar.h"
#include "kir/kir.h"

/* An operation on one or two floats; `y` is ignored if it takes one. */
kir_val ig_gen_float_op(kir_builder *b, ig_op op, kir_val x, kir_val y);
/* Within three ulp, even where the true quotient is a whole number. */
kir_val ig_gen_rough_quotient(kir_builder *b, kir_val x, kir_val y);
/* The nearest float16 or bfloat16, ties to even, as a float. */
kir_val ig_gen_round_to_half(kir_builder *b, kir_val x);
kir_val ig_gen_round_to_bfloat(kir_builder *b, kir_val x);

#endif
