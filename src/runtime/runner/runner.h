/* The inside of an ingot_runner, shared by the files of this folder. A runner holds what one thread
 * needs to run a program: its inputs and outputs, a workspace and any states. */
#ifndef IG_RUNTIME_RUNNER_RUNNER_H
#define IG_RUNTIME_RUNNER_RUNNER_H

#include "runtime/runner/workspace.h"
#include "runtime/tensors/resident.h"

/* What an input and an output have in common. */
typedef struct ig_port {
    ig_host_buffer copy;
    ingot_device_tensor *bound; /* the caller's tensor, or an image's texels */
    ig_allocation *in_use;      /* the bound tensor's memory, held while a run uses it */
    /* On the CPU device, commands are recorded against this buffer, which is pointed at each run's
     * memory. */
    ig_buffer *window;
} ig_port;

typedef struct ig_runner_input {
    ig_port port;
    int64_t shape[INGOT_MAX_RANK];
    bool is_lent, is_on_device;
    bool is_new; /* set by the caller since its link was last restarted */
} ig_runner_input;

/* Where the last run left an output. */
typedef enum ig_output_residence {
    IG_OUTPUT_IN_WORKSPACE,
    IG_OUTPUT_IN_POOL,
    IG_OUTPUT_IN_BOUND,
    IG_OUTPUT_UNBOUND /* in a tensor that is no longer bound */
} ig_output_residence;

typedef struct ig_runner_output {
    ig_port port;
    ig_output_residence residence;
    ig_allocation *pooled;
    int64_t shape[INGOT_MAX_RANK];
    bool is_on_host;
    bool is_taken; /* the caller takes it as a device tensor, so runs write it into the pool */
} ig_runner_output;

/* Where a runner is in its sequence of random numbers. */
typedef struct ig_random_state {
    uint64_t for_seeded_nodes, for_other_nodes; /* as ig_random_key's, in the first run */
    uint64_t runs;                              /* that have succeeded since then */
    bool is_on_device;                          /* the current run has uploaded its key */
} ig_random_state;

struct ingot_runner {
    ingot_program *program;
    atomic_bool is_in_call;
    ig_memory_pool *pool;
    ingot_memory_info memory;
    ig_workspace workspace;
    ingot_tensor *tensors; /* the inputs; one that has not been set has no type */
    ig_runner_input *inputs;
    ig_runner_output *outputs;
    ig_texel_map *texel_maps;               /* of the inputs, and then the outputs */
    ig_external_bindings external_bindings; /* allocated for every input and output */
    struct ig_state_manager *state_manager; /* null with no states and no links */
    bool keeps_specialization; /* its plan is exact and one segment, and no shape has changed since
                                */
    ig_host_buffer answer;     /* the value that the last segment run read back for planning */
    int64_t symbols[IG_MAX_SYMBOLS]; /* of the run's dynamic sizes */
    ig_random_state random;
    struct ig_kept_plan *kept_plans; /* the most recently used first, which is `specialization` */

    /* The last run: the segments that it went through, and each dispatch's time if it was timed. */
    ig_specialization *specialization;
    ig_host_buffer path, times;
    size_t depth, dispatch_count;
    bool is_planned, has_run, is_timed, is_submitted, is_in_flight;
    bool must_finish;          /* cancelling the pending run would leave a state half written */
    bool has_released_tensors; /* the submitted run's tensors may have changed or gone */
    bool is_abandoned;         /* it was cancelled, and only the device has yet to finish */

    ig_arena report_arena;
    const struct ig_report *report;     /* made when it is first asked for */
    int64_t node_shape[INGOT_MAX_RANK]; /* the last that ingot_runner_node_result gave */
    ig_arena tuning_arena;              /* holds the last autotuning report */
};

static inline const ig_model *ig_runner_model(const ingot_runner *runner)
{
    return runner->program->model->model;
}

static inline const ig_segment *ig_runner_segment(const ingot_runner *runner, size_t depth)
{
    return ((const ig_segment *const *)runner->path.data)[depth];
}

/* The last segment of the path so far. Once the plan is complete, it is the one with the
 * outputs. */
static inline const ig_segment *ig_runner_last_segment(const ingot_runner *runner)
{
    return ig_runner_segment(runner, runner->depth - 1);
}

/* The type, shape and size of a root of the last segment in this run. The shape goes to `shape`. */
static inline ingot_tensor ig_runner_result(const ingot_runner *runner, const ig_segment *last,
                                            size_t root, int64_t *shape)
{
    const ig_tensor *t = last->outputs[root];
    size_t bytes = ingot_type_size(t->type);
    for (int axis = 0; axis < t->rank; axis++) {
        shape[axis] = ig_size_evaluate(t->sizes[axis], runner->symbols).integer;
        bytes *= (size_t)shape[axis];
    }
    return (ingot_tensor){.type = t->type, .rank = t->rank, .shape = shape, .bytes = bytes};
}

/* ---- runner.c ---- */

/* Fails if the runner is inside another call. */
IG_MUST_CHECK ingot_status ig_runner_enter(ingot_runner *runner, ingot_error *error);
/* Ends the call, and returns `status`. */
ingot_status ig_runner_leave(ingot_runner *runner, ingot_status status);

/* The body of a public call on a runner: evaluates `call` with exclusive use of the runner, and
 * returns its status. */
#define IG_RETURN_EXCLUSIVELY(runner, call, error) \
    do {                                           \
        IG_REQUIRE(runner, error);                 \
        IG_TRY(ig_runner_enter(runner, error));    \
        return ig_runner_leave(runner, call);      \
    } while (0)

/* Adds a segment to the path, and starts it unless only its plan is wanted. */
IG_MUST_CHECK ingot_status ig_runner_start_segment(ingot_runner *runner, const ig_segment *segment,
                                                   bool executes, ingot_error *error);
/* As ingot_runner_prepare, from inside a call on the runner. */
IG_MUST_CHECK ingot_status ig_runner_prepare(ingot_runner *runner, ingot_error *error);
/* Waits for the run in flight, if there is one, and gives its outcome. If the wait is cancelled,
 * so is the run, but it stays in flight until a later call has waited for it. */
IG_MUST_CHECK ingot_status ig_runner_settle(ingot_runner *runner, ingot_error *error);

/* ---- kept_plans.c ---- */

/* Makes the specialization for this request the runner's. */
IG_MUST_CHECK ingot_status ig_runner_use_plan(ingot_runner *runner, const ig_request *request,
                                              ingot_error *error);
/* Lets go of evicted plans, and charges for what planning has added to the one in use. */
IG_MUST_CHECK ingot_status ig_runner_charge_plan(ingot_runner *runner, ingot_error *error);
/* Frees a runner's least recently used plan. False if only the one in use is left. */
bool ig_runner_discard_plan(void *context);
/* Frees them all, but for the last: that goes back to the program, since it has the weights. */
void ig_runner_trim_plans(ingot_runner *runner);
uint64_t ig_runner_plan_bytes(const ingot_runner *runner);
/* Leaves them to the program's cache. */
void ig_runner_release_plans(ingot_runner *runner);

/* ---- random.c ---- */

/* Starts a new runner's sequence, from the program's seed if it has one. */
void ig_runner_start_random(ingot_runner *runner);
/* Starts a sequence that is the same each time, even if the options have no seed. */
void ig_runner_pin_random(ingot_runner *runner, const ingot_compile_options *options);
/* Uploads the run's key, if the latest segment of the path is the first to need it. */
IG_MUST_CHECK ingot_status ig_runner_connect_random(ingot_runner *runner, ingot_error *error);

/* ---- bad_index.c ---- */

/* If the segment that has just finished met a bad index, puts the index's value and bound into the
 * error. The error stays as it is if they cannot be found. The runner must still be connected. */
void ig_runner_explain_bad_index(ingot_runner *runner, ingot_error *error);

/* ---- overflow.c ---- */

/* The overflows of one call. A zeroed one is empty. */
typedef struct ig_overflow_log {
    size_t repeats;
    char nodes[512];
} ig_overflow_log;

/* After a run has overflowed float16: keeps the node in float32 for the next plan. Fails if the run
 * cannot be repeated. */
IG_MUST_CHECK ingot_status ig_runner_widen(ingot_runner *runner, ig_overflow_log *log,
                                           ingot_error *error);
void ig_runner_log_overflows(const ingot_runner *runner, const ig_overflow_log *log);

/* ---- report.c ---- */

/* As ingot_runner_kernel, from inside a call on the runner. */
const ingot_kernel_info *ig_runner_kernel(ingot_runner *runner, size_t index);

/* ---- ports.c: what the caller sets, binds and reads ---- */

/* `tensor` is what the model sees, and `map` is null unless `bound` is an image's texels. */
IG_MUST_CHECK ingot_status ig_runner_bind_input(ingot_runner *runner, size_t index,
                                                const ingot_tensor *tensor,
                                                ingot_device_tensor *bound, const ig_texel_map *map,
                                                ingot_error *error);
IG_MUST_CHECK ingot_status ig_runner_bind_output(ingot_runner *runner, size_t index,
                                                 ingot_device_tensor *bound,
                                                 const ig_texel_map *map, ingot_error *error);

/* ---- sequences.c ---- */

/* Sets a new runner's optional inputs, as empty. */
IG_MUST_CHECK ingot_status ig_runner_empty_optionals(ingot_runner *runner, ingot_error *error);

/* ---- image_ports.c ---- */

/* Binds an input. `wanted` has the tensor's type, and what is known of its shape. */
IG_MUST_CHECK ingot_status ig_runner_bind_image_as(ingot_runner *runner, size_t index,
                                                   ingot_image *image,
                                                   const ingot_image_conversion *conversion,
                                                   const ingot_value_info *wanted,
                                                   ingot_error *error);

/* ---- transfers.c: how a run's inputs and outputs reach its plan ---- */

/* On the CPU device, chooses whether the next segment runs in the background, and waits for other
 * runners' submitted runs if it could otherwise overtake them. */
void ig_runner_take_turn(ingot_runner *runner, bool leaves_it_running);
/* Uploads the inputs that need it, and lists the external bindings of the latest segment of the
 * path. */
IG_MUST_CHECK ingot_status ig_runner_connect(ingot_runner *runner, ingot_error *error);
/* Call once a run is submitted or has failed. Drops lent inputs and expires temporary tensors. */
void ig_runner_consume_inputs(ingot_runner *runner, bool has_started);
/* Call once the device has finished. Releases the bound tensors' memory. */
void ig_runner_disconnect(ingot_runner *runner);
/* Lets go of the last run's outputs. */
void ig_runner_forget_outputs(ingot_runner *runner);

#endif
