/* Sorting along one axis, in the order that ig_argsort defines. */
#ifndef IG_OPS_SORTING_H
#define IG_OPS_SORTING_H

#include "ops/compose.h"

typedef struct ig_sorted {
    const ig_tensor *values, *indices; /* the indices are int64 */
} ig_sorted;

/* The k largest or smallest, the most extreme first. Raises unless the axis has that many. */
ig_sorted ig_top_k(ig_graph *g, const ig_tensor *x, int axis, ig_size k, bool takes_largest);
#define ig_top_k(g, x, axis, k, takes_largest) ig_top_k(g, x, axis, IG_SIZE(k), takes_largest)

#endif
