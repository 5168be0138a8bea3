/* A workspace: the device memory for a runner's inputs, states, intermediates and outputs, and the
 * command buffers that have been recorded against that memory. */
#ifndef IG_RUNTIME_RUNNER_WORKSPACE_H
#define IG_RUNTIME_RUNNER_WORKSPACE_H

#include "runtime/runner/external_bindings.h"
#include "runtime/tensors/memory_pool.h"

/* Consecutive dispatches of a segment, recorded together. The segment's first command buffer also
 * copies its inputs in, and its last copies its outputs out; either may have no dispatches. */
typedef struct ig_command_buffer {
    struct ig_command_buffer *next;
    ig_specialization *specialization; /* it holds a reference */
    const ig_segment *segment;
    const ig_dispatch *first;
    size_t count, repeats; /* the dispatches are recorded that many times over */
    ig_key external_bindings;
    const ig_buffer *fault_word; /* a repeat has its own */
    bool is_timed;
    bool is_quick;         /* its last run was too short to need a cancellable wait */
    ig_commands *commands; /* null if there was nothing to record */
    uint64_t bytes;        /* that the commands hold, as far as the device tells */
} ig_command_buffer;

/* What is left to do for a segment that has been started. */
typedef struct ig_pending_run {
    ig_commands *commands;             /* null once they have been waited for */
    ig_command_buffer *command_buffer; /* that has them */
    uint64_t start_ns;
    double *microseconds;
    const ig_model *checked;  /* null if the segment cannot report a fault */
    uint32_t host_fault_code; /* from groups run on the CPU; encoded as the fault word */
    uint32_t bad_index_code;  /* set once it has finished, if a bad index failed it */
    bool may_have_run;        /* true even if starting it failed partway */
} ig_pending_run;

typedef struct ig_workspace {
    ingot_device *device;
    ig_memory_pool *pool; /* it is charged for the buffers and the commands */
    ig_span *buffers;
    size_t buffer_count;
    ig_span fault_word;
    bool may_hold_fault;         /* also after a run that failed before the word was read */
    uint32_t overflow_code;      /* why the last segment failed, if it overflowed float16; else 0 */
    ig_host_buffer host_scratch; /* for a size table, or a group that falls back to the CPU */
    ig_command_buffer *command_buffers; /* the most recently used first */
    ig_pending_run pending_run;
    bool runs_in_background; /* for the next segment, on the CPU device only */
} ig_workspace;

IG_MUST_CHECK ingot_status ig_workspace_create(ig_workspace *w, ingot_device *device,
                                               ig_memory_pool *pool, ingot_error *error);
void ig_workspace_destroy(ig_workspace *w);
/* Makes it reach `end`, keeping what it holds below `kept`. */
IG_MUST_CHECK ingot_status ig_workspace_reserve(ig_workspace *w, uint64_t end, uint64_t kept,
                                                ingot_error *error);
/* Frees the commands, and all memory from `kept` on. */
IG_MUST_CHECK ingot_status ig_workspace_shrink(ig_workspace *w, uint64_t kept, ingot_error *error);
/* Fills a range with bytes that are NaN in every float type. */
IG_MUST_CHECK ingot_status ig_workspace_poison(ig_workspace *w, uint64_t start, uint64_t end,
                                               ingot_error *error);

ig_span ig_workspace_resolve(const ig_workspace *w, ig_location location);
IG_MUST_CHECK ingot_status ig_workspace_write(ig_workspace *w, ig_location to, const void *from,
                                              ingot_error *error);
IG_MUST_CHECK ingot_status ig_workspace_read(ig_workspace *w, ig_location from, void *to,
                                             ingot_error *error);
/* Writes the plan's size table, as it is for these symbols. */
IG_MUST_CHECK ingot_status ig_workspace_write_sizes(ig_workspace *w, const ig_plan *plan,
                                                    const int64_t *symbols, ingot_error *error);

/* ---- Running (execute.c) ---- */

/* Starts a segment. If that succeeds, it must be finished before the workspace is used again.
 * `microseconds`, unless null, has each dispatch's time by then. */
IG_MUST_CHECK ingot_status ig_workspace_start(ig_workspace *w, ig_specialization *specialization,
                                              const ig_segment *segment,
                                              const ig_external_bindings *external_bindings,
                                              double *microseconds, ingot_error *error);
bool ig_workspace_has_finished(const ig_workspace *w);
/* Optional, before ig_workspace_finish: does its waiting, but fails once the thread is cancelled.
 * The segment's results are then lost, and it must still be finished. */
IG_MUST_CHECK ingot_status ig_workspace_await(ig_workspace *w, ingot_error *error);
IG_MUST_CHECK ingot_status ig_workspace_finish(ig_workspace *w, ingot_error *error);
/* Destroys all but the `keep_count` most recently used command buffers. */
void ig_workspace_forget(ig_workspace *w, size_t keep_count);
/* Destroys the command buffers of one specialization. */
void ig_workspace_forget_plan(ig_workspace *w, const ig_specialization *specialization);

#endif
