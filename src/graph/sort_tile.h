/* How much of a row one GPU workgroup sorts, which the planner and the generator must agree on. */
#ifndef IG_GRAPH_SORT_TILE_H
#define IG_GRAPH_SORT_TILE_H

#include "base/checked.h"
#include "base/type.h"
#include "graph/limits.h"

/* The most elements of one thread. With an odd count, threads use different banks of shared
 * memory. */
enum { IG_SORT_THREAD_ELEMENTS = 7, IG_MAX_SORT_THREADS = 512 };

/* Each element takes its key and its position in shared memory. One more thread's worth is left for
 * a merge's bounds. */
static inline int64_t ig_sort_threads(const ig_limits *limits, ingot_type type)
{
    int64_t bytes = 4 + ig_max((int64_t)ingot_type_size(type), 4);
    int64_t most = limits->max_shared_bytes / (IG_SORT_THREAD_ELEMENTS * bytes) - 1;
    return ig_ceil_pow2(ig_min(ig_min(most, limits->max_invocations), IG_MAX_SORT_THREADS) + 1) / 2;
}

#endif
