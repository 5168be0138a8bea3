/* Whether two results differ by more than the order of sums and rounding explain. */
#ifndef IG_RUNTIME_REPLAY_COMPARE_H
#define IG_RUNTIME_REPLAY_COMPARE_H

#include "graph/group.h"
#include "ingot/verify.h"

typedef struct ig_elements {
    ingot_type type;
    const void *data;
} ig_elements;

double ig_element_at(ig_elements elements, int64_t index);
/* The relative error allowed between two schedules of a group, in an output of this type. */
double ig_group_tolerance(const ig_group *group, ingot_type type);
ingot_difference ig_compare(ig_elements expected, ig_elements actual, int64_t count,
                            double tolerance);

#endif
