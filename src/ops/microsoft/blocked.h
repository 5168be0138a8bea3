/* Integers of 2, 4 or 8 bits, as ONNX Runtime's operators pack them into bytes. */
#ifndef IG_OPS_MICROSOFT_BLOCKED_H
#define IG_OPS_MICROSOFT_BLOCKED_H

#include "ops/onnx/table.h"

/* Raises INGOT_UNSUPPORTED for any other width. */
int ig_checked_bits(ig_graph *g, int64_t bits);
/* Gives uint8 of this shape. Each row along its last axis starts in a new byte. */
const ig_tensor *ig_unpack_rows(ig_graph *g, const ig_tensor *bytes, const char *what, int bits,
                                int rank, const int64_t *shape);

#endif
