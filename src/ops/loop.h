/* Loops whose body is lowered once, and repeated by the plan. */
#ifndef IG_OPS_LOOP_H
#define IG_OPS_LOOP_H

#include "graph/loop.h"
#include "ops/compose.h"

typedef struct ig_repetition {
    int64_t first; /* the number of the first iteration */
    ig_loop_bound bound;
    /* `tensors` has the states, and then room for the slices that the iterations give. */
    size_t state_count, slice_count;
    const ig_tensor **tensors;
    /* Replaces the states in `tensors` by the next ones, and fills in the slices. `iteration` is an
     * int64 scalar. Returns false if it cannot do without knowing their values. */
    bool (*body)(void *context, const ig_tensor *iteration, const ig_tensor **tensors);
    void *context;
    /* Set in place of the results if there are slices and a condition: the number after the last
     * iteration's, which only a run can tell. The caller reads it, and asks again without a
     * condition. */
    const ig_tensor *end;
} ig_repetition;

/* Replaces `tensors` by the last states and the slices, stacked along a new first axis. Returns
 * false, and changes nothing, if the body does, or if a state changes its type or its shape. */
bool ig_repeat(ig_graph *g, ig_repetition *r);
/* The same for a body that always can be repeated, and has no condition. A few iterations are
 * unrolled instead, since their kernels can then fuse. There is at least one. */
void ig_repeat_or_unroll(ig_graph *g, ig_repetition *r);
/* ig_select, at an int64 scalar. */
const ig_tensor *ig_select_at(ig_graph *g, const ig_tensor *t, int axis, const ig_tensor *index);

/* Raises for a loop that has not ended after `limit` iterations. */
_Noreturn void ig_refuse_endless_loop(ig_graph *g, uint64_t limit);

#endif
