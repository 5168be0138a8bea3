/* Assigns a group's tensors to a kernel's bindings. */
#ifndef IG_RUNTIME_PROGRAM_BINDINGS_H
#define IG_RUNTIME_PROGRAM_BINDINGS_H

#include "runtime/program/specialization.h"

typedef struct ig_binding_plan {
    ig_layout layout;
    ig_key key;                   /* of the layout */
    const ig_location *locations; /* of each binding */
    const uint64_t *offsets;      /* of each piece, in its binding */
    bool spans_others;            /* a binding of the workspace covers more than one tensor */
} ig_binding_plan;

/* Each tensor gets its own binding while there are enough; after that, neighbours in memory share
 * one. Returns false if there are still too many. `storages` has the location of each storage. */
bool ig_plan_bindings(ig_arena *arena, const ig_limits *limits, const ig_group *group,
                      const ig_location *storages, ig_binding_plan *result);

#endif
