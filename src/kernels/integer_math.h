/* Operations on integers of one word or two, in kernel IR, for scalar.c and transcendental.c. */
#ifndef IG_KERNELS_INTEGER_MATH_H
#define IG_KERNELS_INTEGER_MATH_H

#include "kernels/scalar.h"

/* The operands have the same width; `y` is ignored if the operation takes one. */
ig_reg ig_gen_integer_op(kir_builder *b, ig_op op, bool is_signed, ig_reg x, ig_reg y);
/* Of registers of any one type. */
ig_reg ig_gen_select(kir_builder *b, kir_val condition, ig_reg x, ig_reg y);
kir_val ig_gen_is_zero(kir_builder *b, ig_reg x);
kir_val ig_gen_is_negative(kir_builder *b, bool is_signed, ig_reg x);
ig_reg ig_gen_negate_if(kir_builder *b, kir_val condition, ig_reg x);
/* The position of the highest set bit, plus one. */
kir_val ig_gen_bit_length(kir_builder *b, ig_reg x);
/* The top word of the pair shifted left by a count in [0, 31]. */
kir_val ig_gen_funnel_left(kir_builder *b, kir_val high, kir_val low, kir_val count);

#endif
