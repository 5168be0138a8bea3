/* Inputs and outputs that lie outside the workspace. A plan knows only the workspace, so when its
 * commands are recorded each of them either takes over its place's bindings, or is copied. */
#ifndef IG_RUNTIME_RUNNER_EXTERNAL_BINDINGS_H
#define IG_RUNTIME_RUNNER_EXTERNAL_BINDINGS_H

#include "runtime/program/specialization.h"

typedef struct ig_external_binding {
    ig_location location; /* where the plan has it; not empty */
    ig_span span;         /* where it is, unless that is an image */
    ig_image *image;
    bool is_output;
    bool is_bound; /* kernels use the span itself */
} ig_external_binding;

typedef struct ig_external_bindings {
    ig_external_binding *items;
    size_t count;
    ig_key key; /* equal where commands recorded for one would serve the other */
} ig_external_bindings;

/* A copy in the order of their places, in which those that the plan cannot bind are not bound.
 * `is_whole` says that the segment is a whole recording. Raises. */
ig_external_bindings ig_fit_external_bindings(ig_arena *arena, const ig_external_bindings *wanted,
                                              const ig_segment *segment, bool is_whole);
/* The binding's span if a fitted exchange has taken it over, and otherwise the binding. */
ig_location ig_resolve_external_binding(const ig_external_bindings *fitted, ig_location binding);

#endif
