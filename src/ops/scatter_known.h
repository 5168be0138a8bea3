/* Scatters whose places the host knows, as exporters write for an assignment to a slice. Each place
 * gathers the updates that are aimed at it, so the result fuses like any other view. */
#ifndef IG_OPS_SCATTER_KNOWN_H
#define IG_OPS_SCATTER_KNOWN_H

#include "ops/compose.h"

/* As torch.scatter. `indices` are row-major, in the shape of `updates`. */
const ig_tensor *ig_known_along(ig_graph *g, const ig_tensor *x, const int64_t *indices,
                              const ig_tensor *updates, int axis, ig_op combine);
/* Each of the `count` points is `width` coordinates, for the first axes of `x`. */
const ig_tensor *ig_known_points(ig_graph *g, const ig_tensor *x, const int64_t *points,
                               int64_t count, int width, const ig_tensor *updates, ig_op combine);

#endif
