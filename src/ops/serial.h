/* Operators with a part that runs on the host: see graph/host_step.h. */
#ifndef IG_OPS_SERIAL_H
#define IG_OPS_SERIAL_H

#include "ops/call.h"

/* Of the square matrices in the last two axes. */
const ig_tensor *ig_determinant(ig_graph *g, const ig_tensor *x);
/* The same bits as another type of the same size. */
const ig_tensor *ig_reinterpret(ig_graph *g, const ig_tensor *x, ingot_type type);

#endif
