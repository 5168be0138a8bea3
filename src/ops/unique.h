/* The distinct slices of a tensor, found by sorting. Only their number is read back. */
#ifndef IG_OPS_UNIQUE_H
#define IG_OPS_UNIQUE_H

#include "ops/call.h"

/* All but the values are int32 lists. */
typedef struct ig_distinct {
    const ig_tensor *values;
    const ig_tensor *firsts, *counts; /* for each of them: where it first occurs, and how often */
    const ig_tensor *inverse;         /* for each slice of the input: which of them it is */
} ig_distinct;

/* Ascending, or else in the order of their first occurrences. As in NumPy, all NaNs are one. */
ig_distinct ig_unique(ig_call *call, const ig_tensor *x, int axis, bool is_sorted);

#endif
