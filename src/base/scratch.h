/* An arena that lasts for one call, for work whose leavings would pile up in a longer-lived one. */
#ifndef IG_BASE_SCRATCH_H
#define IG_BASE_SCRATCH_H

#include "base/arena.h"

/* `body` may raise in either arena. The scratch is freed, and the error goes on in `arena`. */
void ig_with_scratch(ig_arena *arena, void (*body)(ig_arena *scratch, void *context),
                     void *context);

#endif
