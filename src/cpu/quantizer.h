/* Finds the expressions that one routine can quantise, together with the arithmetic before them. */
#ifndef IG_CPU_QUANTIZER_H
#define IG_CPU_QUANTIZER_H

#include "cpu/isa/byte_isa.h"
#include "graph/group.h"

/* `operands` are the expressions of the routine's arguments, or -1 for one that changes nothing. */
bool ig_match_quantizer(const ig_group *group, const ig_expr *cast, ig_quantizer *q,
                        int operands[3]);
/* Given such a match, whether it adds a load of bytes to sums that are quantised too. If so, it
 * becomes an IG_QUANTIZE_RESIDUAL. */
bool ig_match_residual(const ig_group *group, ig_quantizer *q, int operands[IG_QUANTIZER_ARGS]);

#endif
