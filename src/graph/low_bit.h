/* What the planner knows of the kernel that multiplies a few vectors by quantised weights
 * (kernels/low_bit_matmul.h). */
#ifndef IG_GRAPH_LOW_BIT_H
#define IG_GRAPH_LOW_BIT_H

#include "graph/limits.h"

enum { IG_MAX_LOW_BIT_M = 16, IG_LOW_BIT_K_MULTIPLE = 32 };

static inline bool ig_has_low_bit_kernel(const ig_limits *limits)
{
    return limits->features & IG_FEATURE_FRAGMENTS && limits->features & IG_FEATURE_ASYNC_COPY;
}

#endif
