/* A runner, as its own calls and the reports see it. */
#ifndef IG_RUNTIME_RUNNER_H
#define IG_RUNTIME_RUNNER_H

#include "runtime/workspace.h"

/* Host memory that is reused from run to run. */
typedef struct ig_host_buffer {
    void *data;
    size_t capacity;
} ig_host_buffer;

typedef struct ig_runner_input {
    ig_host_buffer copy;
    int64_t shape[INGOT_MAX_RANK];
    bool is_on_device;
} ig_runner_input;

typedef struct ig_runner_output {
    ig_host_buffer copy;
    bool is_on_host;
} ig_runner_output;

struct ingot_runner {
    ingot_program *program;
    ig_workspace workspace;
    ingot_tensor *tensors; /* the inputs; one that has not been set has no type */
    ig_runner_input *inputs;
    ig_runner_output *outputs;
    bool has_new_shapes;
    ig_host_buffer answer;

    /* The last run: the segments that it went through, and each dispatch's time if it was timed. */
    ig_variant *variant;
    ig_host_buffer path, times;
    size_t depth, dispatch_count;
    bool is_planned, has_run, is_timed;

    ig_arena report_arena;
    const struct ig_report *report; /* made when it is first asked for */
};

static inline const ig_segment *ig_runner_segment(const ingot_runner *runner, size_t depth)
{
    return ((const ig_segment *const *)runner->path.data)[depth];
}

#endif
