/* Fuses a norm into the matrix-vector matmul after it. On its own the norm costs a dispatch for
 * very little arithmetic, so each row of the matmul recomputes it, and fusion then merges the
 * reductions as it does any others over the same rows. */
#ifndef IG_PLAN_NORMS_H
#define IG_PLAN_NORMS_H

#include "plan/passes.h"

/* `vector`, a value of the old graph, repeated `rows` times with its norm computed for each. Null
 * if it has no norm, or if that would not pay. It always pays if the kernel `is_shared`: if it
 * computes the norm once for a workgroup's rows. */
ig_value *ig_repeat_with_norm(ig_rewrite *rewrite, const ig_value *vector, int64_t rows,
                              bool is_shared);

#endif
