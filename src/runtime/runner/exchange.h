/* Inputs and outputs that lie outside the workspace. A plan knows only the workspace, so when its
 * commands are recorded each of them either takes over its place's bindings, or is copied. */
#ifndef IG_RUNTIME_RUNNER_EXCHANGE_H
#define IG_RUNTIME_RUNNER_EXCHANGE_H

#include "runtime/program/variant.h"

typedef struct ig_exchange {
    ig_place place; /* where the plan has it; not empty */
    ig_span span;   /* where it is, unless that is an image */
    ig_image *image;
    bool is_output;
    bool is_bound; /* kernels use the span itself */
} ig_exchange;

typedef struct ig_exchanges {
    ig_exchange *items;
    size_t count;
    ig_key key; /* equal where commands recorded for one would serve the other */
} ig_exchanges;

/* A copy in the order of their places, in which those that the plan cannot bind are not bound.
 * `is_whole` says that the segment is a whole recording. Raises. */
ig_exchanges ig_fit_exchanges(ig_arena *arena, const ig_exchanges *wanted,
                              const ig_segment *segment, bool is_whole);
/* The binding's span if a fitted exchange has taken it over, and otherwise the binding. */
ig_place ig_exchanged(const ig_exchanges *fitted, ig_place binding);

#endif
