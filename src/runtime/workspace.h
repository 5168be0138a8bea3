/* A runner's device memory, and the commands that it has recorded against that memory. */
#ifndef IG_RUNTIME_WORKSPACE_H
#define IG_RUNTIME_WORKSPACE_H

#include "runtime/variant.h"

/* Consecutive dispatches of a segment, recorded together. */
typedef struct ig_passage {
    struct ig_passage *next;
    ig_variant *variant; /* it holds a reference */
    const ig_dispatch *first;
    bool is_timed;
    ig_commands *commands;
} ig_passage;

typedef struct ig_workspace {
    ingot_device *device;
    ig_span *buffers;
    size_t buffer_count;
    ig_span error_word;
    ig_passage *passages; /* the most recently used first */
} ig_workspace;

IG_MUST_CHECK ingot_status ig_workspace_create(ig_workspace *w, ingot_device *device,
                                               ingot_error *error);
void ig_workspace_destroy(ig_workspace *w);
/* Makes it reach `end`, keeping what it holds below `kept`. */
IG_MUST_CHECK ingot_status ig_workspace_reserve(ig_workspace *w, uint64_t end, uint64_t kept,
                                                ingot_error *error);
/* Fills a range with bytes that are NaN in every float type. */
IG_MUST_CHECK ingot_status ig_workspace_poison(ig_workspace *w, uint64_t start, uint64_t end,
                                               ingot_error *error);

ig_span ig_workspace_resolve(const ig_workspace *w, ig_place place);
IG_MUST_CHECK ingot_status ig_workspace_write(ig_workspace *w, ig_place to, const void *from,
                                              ingot_error *error);
IG_MUST_CHECK ingot_status ig_workspace_read(ig_workspace *w, ig_place from, void *to,
                                             ingot_error *error);

/* ---- Running (execute.c) ---- */

/* Runs a segment and waits for it. `microseconds`, unless null, gets each dispatch's time. */
IG_MUST_CHECK ingot_status ig_workspace_execute(ig_workspace *w, ig_variant *variant,
                                                const ig_segment *segment, double *microseconds,
                                                ingot_error *error);
/* Drops all but the `kept` most recent passages. */
void ig_workspace_forget(ig_workspace *w, size_t kept);

#endif
