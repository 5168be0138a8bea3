/* Finds the expressions that one routine can quantise, together with the arithmetic before them. */
#ifndef IG_CPU_QUANTIZER_H
#define IG_CPU_QUANTIZER_H

#include "cpu/isa/byte_isa.h"
#include "graph/group.h"

/* `operands` are the expressions of the routine's arguments, or -1 for one that changes nothing. */
bool ig_match_quantizer(const ig_group *group, const ig_expr *cast, ig_quantizer *q,
                        int operands[3]);

#endif
