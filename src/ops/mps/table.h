/* The nodes of ExecuTorch's MPS delegate, in the domain "mps". They have the form that
 * ops/aten/table.h describes, with the arguments of the ATen operator that each was made from. */
#ifndef IG_OPS_MPS_TABLE_H
#define IG_OPS_MPS_TABLE_H

#include "ops/call.h"

/* Null for any other operator. */
const ig_operator *ig_mps_operator(ig_arena *arena, const ig_op_type *type);

#endif
