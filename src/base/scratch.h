/* A temporary arena that lasts for one call, for work whose garbage would pile up in a longer-lived
 * arena. */
#ifndef IG_BASE_SCRATCH_H
#define IG_BASE_SCRATCH_H

#include "base/arena.h"

/* `body` may raise in either arena. The scratch arena is freed, and the error is raised again in
 * `arena`. */
void ig_with_scratch(ig_arena *arena, void (*body)(ig_arena *scratch, void *context),
                     void *context);

#endif
