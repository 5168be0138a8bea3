/* External bindings: inputs and outputs in memory outside the workspace, such as the caller's
 * device tensors. A plan addresses only the workspace. When its commands are recorded, kernels are
 * pointed at the external memory where that is safe (zero-copy); otherwise a copy is recorded. */
#ifndef IG_RUNTIME_RUNNER_EXTERNAL_BINDINGS_H
#define IG_RUNTIME_RUNNER_EXTERNAL_BINDINGS_H

#include "runtime/program/specialization.h"

typedef struct ig_external_binding {
    ig_location location; /* its range of the workspace in the plan; never empty */
    ig_span span;         /* the external memory, unless that is an image */
    ig_image *image;
    bool is_output;
    bool is_padded; /* kernels may touch more than `location`, so it must be copied */
    bool is_bound;  /* kernels use the span itself */
} ig_external_binding;

typedef struct ig_external_bindings {
    ig_external_binding *items;
    size_t count;
    ig_key key; /* equal keys can share a command buffer */
} ig_external_bindings;

/* Returns a copy sorted by location, with `is_bound` cleared where kernels cannot use the external
 * memory. `is_whole` says that one command buffer holds the whole segment. Raises. */
ig_external_bindings ig_fit_external_bindings(ig_arena *arena, const ig_external_bindings *wanted,
                                              const ig_segment *segment, bool is_whole);
/* Redirects a kernel's binding to the external memory that replaces it, if there is any. */
ig_location ig_resolve_external_binding(const ig_external_bindings *fitted, ig_location binding);

#endif
