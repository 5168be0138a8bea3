/* What a value's users ask of it, which decides whether to compute it once or wherever it is used.
 */
#ifndef IG_PLAN_DEMAND_H
#define IG_PLAN_DEMAND_H

#include "plan/passes.h"

typedef struct ig_demand {
    /* How often each element would be computed, if it were not stored. */
    double repeats;
    /* A product reads it through views and casts alone, once for every tile. */
    bool feeds_matmul;
    /* All that uses it is one reduction, which reads each element once, through maps. */
    bool feeds_reduction;
} ig_demand;

/* By id. */
const ig_demand *ig_find_demands(const ig_region *region);

#endif
