/* Random numbers. Each is a function of a seed and of its own position (Threefry-2x32 with 20
 * rounds), so a tensor of them is a map like any other, and the same on every device. */
#ifndef IG_OPS_RANDOM_H
#define IG_OPS_RANDOM_H

#include "ops/compose.h"

typedef struct ig_draw {
    uint64_t seed;
    uint32_t stream; /* tells apart the draws that share a seed */
    ingot_type type; /* float32 or float64 */
    int rank;
    const int64_t *shape;
} ig_draw;

/* Strictly between 0 and 1. */
const ig_tensor *ig_random_uniform(ig_graph *g, ig_draw draw);
/* With a mean of 0 and a deviation of 1. */
const ig_tensor *ig_random_normal(ig_graph *g, ig_draw draw);

#endif
