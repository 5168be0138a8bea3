/* Einstein summation. */
#ifndef IG_OPS_EINSUM_H
#define IG_OPS_EINSUM_H

#include "ops/compose.h"

/* As numpy.einsum, with `text` its equation. The operands are multiplied from left to right. */
const ig_tensor *ig_einsum(ig_graph *g, const char *text, const ig_tensor *const *operands,
                           size_t count);

#endif
