/* An ensemble of decision trees, as gathers: every row takes one step down every tree at a time. So
 * a run's work follows the trees' depth, and not their number of nodes. */
#ifndef IG_OPS_ML_FOREST_H
#define IG_OPS_ML_FOREST_H

#include "ops/compose.h"

/* How a feature compares with a node's threshold. Any kind of branch is a choice of a child for
 * each of these. */
enum { IG_BELOW, IG_EQUAL, IG_ABOVE, IG_MISSING, IG_OUTCOMES };

typedef struct ig_branch {
    double threshold; /* not NaN */
    int64_t feature;
    int32_t next[IG_OUTCOMES];
} ig_branch;

typedef struct ig_leaf_weight {
    int64_t leaf, target;
    double weight;
} ig_leaf_weight;

/* Nodes are numbered with the leaves first, and then the branches. */
typedef struct ig_forest {
    int32_t leaf_count;
    IG_LIST(ig_branch) branches;
    IG_LIST(int32_t) roots;
    const ig_leaf_weight *weights;
    size_t weight_count;
    int64_t target_count;
} ig_forest;

/* From [rows, features] of float32 or float64 to [rows, targets]: the weights of the leaves that a
 * row reaches, combined by ADD, MIN or MAX. A target that gets no weight is 0. The caller has
 * checked the numbers of nodes and leaves; this checks the rest. */
const ig_tensor *ig_forest_scores(ig_graph *g, const ig_forest *forest, const ig_tensor *x,
                                  ig_op combine);

#endif
