/* How a value is used, which decides whether fusion stores it or recomputes it at each use. */
#ifndef IG_PLAN_DEMAND_H
#define IG_PLAN_DEMAND_H

#include "plan/passes.h"

typedef struct ig_demand {
    /* How often each element would be computed, if it were not stored. */
    double repeats;
    /* A matmul reads it through views and casts alone, once for every tile. */
    bool feeds_matmul;
    /* All that uses it is one reduction, which reads each element once, through maps. */
    bool feeds_reduction;
} ig_demand;

/* One for each value, indexed by its id. */
const ig_demand *ig_find_demands(const ig_region *region);

#endif
