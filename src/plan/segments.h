/* A plan is cut into segments: one ends wherever the host must read a value back, such as a shape
 * that depends on data. This chooses what a segment keeps, so that later ones do not repeat its
 * work. */
#ifndef IG_PLAN_SEGMENTS_H
#define IG_PLAN_SEGMENTS_H

#include "plan/plan.h"

/* State that is shared by the segments of one lowering. */
typedef struct ig_segmenter {
    const ig_graph *g;
    const ig_table *given, *kept; /* as the planner takes them */
    size_t steps;                 /* that its searches have taken so far */
} ig_segmenter;

/* The roots of a segment that ends at `value`: that value, and then the results on the way to it
 * that the `live` values will need. If the search misses one, it is just recomputed. */
ig_value_list ig_choose_segment_roots(ig_segmenter *segmenter, ig_value *value,
                                      ig_value *const *live, size_t live_count);

#endif
