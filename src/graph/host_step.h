/* A host step: a C function over whole tensors, for sequential algorithms that no primitive can
 * express. On a GPU it runs between two dispatches, with its tensors copied both ways, and its node
 * is reported as running on the host. It does not end a segment, since it decides no shape. */
#ifndef IG_GRAPH_HOST_STEP_H
#define IG_GRAPH_HOST_STEP_H

#include <stdint.h>

#include "base/cancel.h"

typedef struct ig_host_task {
    int64_t number;
    const int64_t *sizes;
    const void *data;
    /* Each has its value's own type, whatever the precision. The operands may not be aligned. */
    const void *const *operands;
    void *result;
    void *scratch;
    ig_cancel_scope *cancel; /* a long task polls it, and may stop early */
} ig_host_task;

typedef struct ig_host_step {
    const char *name; /* identifies `run`, so it must be unique */
    /* Tasks run in parallel, and between them write each element of the result once. */
    void (*run)(const ig_host_task *task);
    int64_t task_count, scratch_bytes;
    int64_t sizes[3]; /* anything else that `run` must know */
    const void *data; /* more of that, in the graph's arena; `sizes` must then identify it */
} ig_host_step;

#endif
