/* A graph is planned in pieces: a segment for each value that is read back, and a small plan for
 * each constant. These choose what one piece keeps, so that later ones do not repeat its work. */
#ifndef IG_PLAN_REUSE_H
#define IG_PLAN_REUSE_H

#include "plan/plan.h"

/* The segments of one lowering. */
typedef struct ig_segmenter {
    const ig_graph *g;
    const ig_table *given, *kept; /* as the planner takes them */
    size_t steps;                 /* that its searches have taken so far */
} ig_segmenter;

/* The roots of a segment that ends at `value`: that value, and then the results on the way to it
 * that the `live` values will need. One that the search misses is only computed again. */
ig_value_list ig_choose_segment_roots(ig_segmenter *segmenter, ig_value *value,
                                      ig_value *const *live, size_t live_count);

/* The constants of one model that have been evaluated. A zeroed one is empty. */
typedef struct ig_fold_history {
    ig_table computed; /* the keys of all that was computed on the way */
    ig_table kept;     /* from a constant's key to its elements */
    ig_table reads;    /* from the key of data in a file to the number of times that it was read */
} ig_fold_history;

/* The constants to evaluate and keep, in order, before `value` is evaluated: none, unless it would
 * repeat much work. The history grows in `arena`, and the list is in `scratch`. */
ig_value_list ig_choose_checkpoints(ig_arena *arena, ig_arena *scratch, ig_fold_history *history,
                                    ig_value *value);

#endif
