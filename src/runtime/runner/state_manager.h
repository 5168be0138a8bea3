/* The state manager keeps tensors on the device from one run to the next: the model's states, and
 * linked inputs such as a KV cache, which take their value from an output of the last run. Each has
 * a state slot here and a state buffer in the workspace (see program/state_layout.h).
 *
 * A runner with no states and no links has no state manager, and skips these steps of a run. */
#ifndef IG_RUNTIME_RUNNER_STATE_MANAGER_H
#define IG_RUNTIME_RUNNER_STATE_MANAGER_H

#include <string.h>

#include "runtime/program/state_layout.h"
#include "runtime/runner/runner.h"

/* An input or a state. Only `shape`, `axis` and `copy` mean anything for an input with no link. */
typedef struct ig_state_slot {
    size_t output; /* 1 + the index of the result that feeds it, or 0 for none */
    ingot_type type;
    int rank;
    int64_t shape[INGOT_MAX_RANK];    /* now; for an input with no link, in the last run */
    int64_t capacity[INGOT_MAX_RANK]; /* the shape of its state buffer in the next run */
    int axis;                         /* along which the last run lengthened it */
    int64_t growth;                   /* and by how much */
    bool restarts;

    /* The value is on the host, on the device or on both. If it is on neither, it is all zeros. */
    const void *value; /* dense, on the host */
    ig_host_buffer copy;
    bool is_on_device;
    bool is_zeros; /* zeros were uploaded, and no run has succeeded since */
    bool is_torn;  /* a failed run may have partly overwritten the device's copy */
    ig_location location;
    int64_t stored[INGOT_MAX_RANK]; /* the shape of the state buffer at `location` */
} ig_state_slot;

enum { IG_MAX_CAPACITY = 1 << 24, IG_MAX_CUTS = 8, IG_MAX_LESSONS = 8 };

/* What traces have taught about runs whose shapes differ only by the cache's length. */
typedef struct ig_lesson {
    ig_key shapes;
    int64_t step;
    int64_t cuts[IG_MAX_CUTS]; /* lengths that need another plan than those before them */
    int cut_count;
    int64_t unproved[2]; /* lengths from the first to the second get a plan each */
} ig_lesson;

typedef struct ig_state_manager {
    ig_state_slot *slots; /* for each input, and then each state */
    size_t link_count;
    int64_t capacity;
    bool is_unsettled; /* a run that writes state buffers has started and not yet succeeded */

    /* The run that is being planned. */
    ig_state_layout state_layout;
    ig_input_layout *input_layouts;
    ingot_tensor *tensors; /* the inputs, with the shapes that the specialization has for them */
    int64_t length, longest;
    int32_t padding;
    ig_revision revision;
    int revision_count;

    ig_lesson lessons[IG_MAX_LESSONS], *lesson;
    size_t lesson_count;
    ingot_error excuse; /* for planning each length, until a run shows that it was needed */
    bool has_explained;
    int64_t (*output_shapes)[INGOT_MAX_RANK];
} ig_state_manager;

static inline size_t ig_state_slot_count(const ingot_runner *runner)
{
    return runner->state_manager ? ig_padding_slot(ig_runner_model(runner)) : 0;
}

static inline size_t ig_dense_bytes(ingot_type type, int rank, const int64_t *shape)
{
    size_t bytes = ingot_type_size(type);
    for (int axis = 0; axis < rank; axis++)
        bytes *= (size_t)shape[axis];
    return bytes;
}

static inline bool ig_same_extents(int rank, const int64_t *a, const int64_t *b)
{
    return rank == 0 || !memcmp(a, b, (size_t)rank * sizeof *a);
}

/* ---- state_manager.c: moving values between the host and the device ---- */

/* Does nothing if the runner already has one. */
IG_MUST_CHECK ingot_status ig_state_manager_create(ingot_runner *runner, ingot_error *error);
void ig_state_manager_destroy(ingot_runner *runner);
/* Whether an input is fed by a link. */
bool ig_state_manager_holds(const ingot_runner *runner, size_t input);
/* The workspace offset at which the state buffers end. */
uint64_t ig_state_manager_end(const ingot_runner *runner);

/* Sets a slot's value, which is copied unless `is_borrowed`. Null means zeros. */
IG_MUST_CHECK ingot_status ig_state_slot_assign(ingot_runner *runner, ig_state_slot *slot,
                                                const void *value, bool is_borrowed,
                                                ingot_error *error);
/* Makes `value` valid, reading it from the device if the host has no copy. */
IG_MUST_CHECK ingot_status ig_state_slot_fetch(ingot_runner *runner, ig_state_slot *slot,
                                               ingot_error *error);
ingot_tensor ig_state_slot_tensor(const ig_state_slot *slot);

/* Call after choosing the specialization. Moves to the host each value whose state buffer has
 * another location or capacity in that specialization. */
IG_MUST_CHECK ingot_status ig_state_manager_evict(ingot_runner *runner, ingot_error *error);
/* Call before each segment. Uploads the values that are not on the device, and the padding
 * count. */
IG_MUST_CHECK ingot_status ig_state_manager_connect(ingot_runner *runner, const ig_segment *segment,
                                                    ingot_error *error);
/* Call after a successful run. The new values replace the old ones. */
IG_MUST_CHECK ingot_status ig_state_manager_advance(ingot_runner *runner, ingot_error *error);

/* ---- state_padding.c: padding tensors on the host ---- */

/* Copies a dense tensor into `buffer`, padded with zeros to `capacity`. Null data means zeros. */
IG_MUST_CHECK ingot_status ig_pad_into(ingot_runner *runner, ig_host_buffer *buffer,
                                       const ingot_tensor *dense, const int64_t *capacity,
                                       ingot_error *error);
/* Reads a dense tensor shaped as `like` from a location that holds it padded to `capacity`. */
IG_MUST_CHECK ingot_status ig_read_unpadded(ingot_runner *runner, ig_location location,
                                            const int64_t *capacity, const ingot_tensor *like,
                                            void *to, ingot_error *error);
/* Gives the data of an unlinked input, such as a mask, padded to the shape that the plan
 * expects. */
IG_MUST_CHECK ingot_status ig_state_manager_pad_input(ingot_runner *runner, size_t input,
                                                      const void **data, ingot_error *error);

/* ---- state_recovery.c: keeping states valid when a run fails ---- */

/* Whether the segment updates in place a value that has no other copy, so that stopping it halfway
 * would lose the value. */
bool ig_state_manager_overwrites(const ingot_runner *runner, const ig_segment *segment);
/* Call after a failed run has overwritten states. Using them is an error until the runner is
 * reset. */
void ig_state_manager_discard(ingot_runner *runner);
/* Runs the segment that copies new values into their state buffers, retrying once if it fails. */
IG_MUST_CHECK ingot_status ig_commit_states(ingot_runner *runner, const ig_segment *commit,
                                            ingot_error *error);

/* ---- state_outputs.c: the shapes of padded and linked outputs ---- */

/* The true shape of a result of the last segment. */
void ig_unpadded_output_shape(const ingot_runner *runner, size_t root, int64_t *shape);
/* Replaces the padded shape and size of an output by its true ones. */
void ig_state_manager_describe(const ingot_runner *runner, size_t output, ingot_tensor *tensor);
/* Whether the plan pads the output so as to serve many sequence lengths. After a wrong forecast,
 * any output may be padded. */
bool ig_output_grows(const ig_segment *last, size_t output);
/* Fails if the output feeds a link, and so is not the caller's to bind or take. */
IG_MUST_CHECK ingot_status ig_state_manager_check_unlinked(const ingot_runner *runner,
                                                           size_t output, ingot_error *error);
/* Fails if the plan pads a bound output. The runner then plans again, for this sequence length
 * alone. */
IG_MUST_CHECK ingot_status ig_state_manager_check_bound(const ingot_runner *runner,
                                                        const ig_segment *last, ingot_error *error);

/* ---- lengths.c: which lengths a plan is to serve ---- */

/* If there are links, sets the input shapes and the state layout that the next run is planned
 * for. */
IG_MUST_CHECK ingot_status ig_state_manager_propose(ingot_runner *runner, bool is_revised,
                                                    ig_request *request, ingot_error *error);
/* Adjusts the proposal after a failed trace. Returns whether to propose and trace again. */
bool ig_state_manager_revise(ingot_runner *runner, const ingot_error *failure);

#endif
