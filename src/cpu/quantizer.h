/* Finds the expressions that one routine can quantise, together with the arithmetic before them. */
#ifndef IG_CPU_QUANTIZER_H
#define IG_CPU_QUANTIZER_H

#include "cpu/isa/byte_isa.h"
#include "cpu/routine.h"

/* `operands` are the expressions of the routine's arguments, or -1 for one that changes nothing. */
IG_PLANNING bool ig_match_quantizer(const ig_group *group, const ig_expr *cast, ig_quantizer *q,
                                    int operands[3]);
/* Given such a match, whether it adds a load of bytes to sums that are quantised too. If so, it
 * becomes an IG_QUANTIZE_RESIDUAL. */
IG_PLANNING bool ig_match_residual(const ig_group *group, ig_quantizer *q,
                                   int operands[IG_QUANTIZER_ARGS]);
/* If the byte that `*cast` gives is a function of an earlier quantised byte alone, as after a SiLU,
 * points `*cast` at that one and gives the function's table. Otherwise null. */
IG_PLANNING const uint8_t *ig_tabulate_activation(ig_arena *arena, const ig_group *group,
                                                  const ig_expr **cast);

#endif
