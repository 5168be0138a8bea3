/* A mean or a norm can fit float16 while the squares and the sum behind it do not. Those are stored
 * wherever a kernel ends inside the operator, so they are kept in float32. */
#ifndef IG_PLAN_STATISTICS_H
#define IG_PLAN_STATISTICS_H

#include "plan/passes.h"

/* Flags the sums and powers inside each node, with its steps that follow from them. */
void ig_keep_statistics_wide(const ig_region *region);

#endif
