/* Ingot's own operators, for what the graph API can say and ONNX cannot. */
#ifndef IG_OPS_EXTENSION_H
#define IG_OPS_EXTENSION_H

#include "ops/call.h"

#define IG_EXTENSION_DOMAIN "ingot"

/* Null if it is not one of them. */
const ig_operator *ig_extension_operator(const ig_op_type *type);

/* A matmul's register tile. An illegal side raises `status`, which blames either a call or a
 * file. */
ig_work_block ig_checked_block(ig_arena *arena, ingot_status status, int64_t m0, int64_t n0,
                               int64_t k0);

#endif
