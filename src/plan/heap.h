/* Allocates and frees offsets in a workspace, in logarithmic time. */
#ifndef IG_PLAN_HEAP_H
#define IG_PLAN_HEAP_H

#include "base/checked.h"
#include "base/rope.h"
#include "plan/plan.h"

typedef struct ig_byte_range {
    uint64_t start, end;
} ig_byte_range;

/* Start with `arena`, `limits` and `end` set. No gap crosses from one buffer to the next. */
typedef struct ig_heap {
    ig_arena *arena;
    const ig_limits *limits;
    uint64_t end;
    const ig_rope *gaps;   /* the smallest first, and then the lowest */
    ig_table starts, ends; /* from an offset to the latest gap there, which may have been emptied */
} ig_heap;

/* Even an empty tensor gets an offset of its own. */
static inline uint64_t ig_footprint(uint64_t bytes)
{
    return (uint64_t)ig_round_up(ig_max((int64_t)bytes, 1), IG_ALIGNMENT);
}

/* The tightest gap that fits, or else the top of the heap. */
uint64_t ig_heap_take(ig_heap *h, uint64_t bytes);
void ig_heap_give_back(ig_heap *h, uint64_t offset, uint64_t bytes);

#endif
