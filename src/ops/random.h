/* Random numbers. Each is a function of its node's seed, the run's key and its own position
 * (Threefry-2x32 with 20 rounds). So a tensor of them is a map like any other, and the same on
 * every device. The key is a run-time input, so one plan draws new numbers in each run. */
#ifndef IG_OPS_RANDOM_H
#define IG_OPS_RANDOM_H

#include "ops/call.h"

/* Each pair of words, the low one first, is XORed into a node's seed. */
typedef struct ig_random_key {
    uint32_t for_seeded_nodes[2], for_other_nodes[2];
} ig_random_key;

/* The type and shape of the tensor that holds an ig_random_key. */
ingot_tensor ig_random_key_form(void);

typedef struct ig_random_source {
    const ig_tensor *key;
    bool has_drawn_in_loop; /* in a repeated body, whose iterations would all draw the same */
    bool is_used;           /* some node has drawn so far */
} ig_random_source;

typedef struct ig_draw {
    const ig_call *call;
    const uint64_t *seed; /* null if the node has none */
    ingot_type type;      /* any float type; the numbers come in its compute type */
    int rank;
    const ig_size *shape;
} ig_draw;

/* Float32 strictly between 0 and 1, for a caller with a seed of its own. All three are uint32:
 * `seed` has two words, and `streams` broadcasts to `numbers`. */
const ig_tensor *ig_uniform_at(ig_graph *g, const ig_tensor *seed, const ig_tensor *numbers,
                               const ig_tensor *streams);

/* An operator that calls these needs IG_TAKES_RANDOM_KEY. Each iteration of a loop draws anew. */

/* Strictly between 0 and 1. */
const ig_tensor *ig_random_uniform(ig_draw draw);
/* With a mean of 0 and a deviation of 1. */
const ig_tensor *ig_random_normal(ig_draw draw);
/* Zeroes each element of `x` with the probability `ratio`, and scales up the others. `is_kept` gets
 * the mask. A ratio of 0 draws nothing. */
const ig_tensor *ig_dropout(const ig_call *call, const uint64_t *seed, const ig_tensor *x,
                            double ratio, const ig_tensor **is_kept);

#endif
