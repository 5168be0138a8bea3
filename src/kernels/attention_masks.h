/* Finds the blocks of keys that an attention's masks leave alone, where the masks come from memory.
 *
 * Padding, positions and the numbers of packed sequences are loaded for each key or each query. A
 * subgroup can test a block with one key in each lane, against the least and the greatest of its
 * queries' values. That is far cheaper than masking each score, and most blocks pass. */
#ifndef IG_KERNELS_ATTENTION_MASKS_H
#define IG_KERNELS_ATTENTION_MASKS_H

#include "graph/score_masks.h"
#include "kernels/point.h"

/* Those that a kernel should test for whole blocks. */
ig_score_masks ig_choose_score_masks(const ig_gen *gen);

/* For separable masks, in a subgroup whose threads have rows as kir_fragment_mma lays them out. */
typedef struct ig_block_test {
    const ig_score_masks *masks;
    ig_point *const *queries; /* this thread's, with the masks' operands hoisted */
    int query_count;
    ig_reg (*extremes)[2]; /* by expression, over the subgroup's queries */
} ig_block_test;

/* Every lane must reach these two. */
ig_block_test ig_block_test_start(const ig_score_masks *masks, ig_point *const *queries, int count);
/* Whether this thread's queries see all the real keys among `count` from `first`. */
kir_val ig_block_is_visible(const ig_block_test *test, kir_val first, int count);

#endif
