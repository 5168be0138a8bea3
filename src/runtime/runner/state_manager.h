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

/* A linked input or a state. */
typedef struct ig_state_slot {
    ingot_type type;
    int rank;
    int64_t shape[INGOT_MAX_RANK];
    ig_link link; /* its state buffer in the next run; the output is 0 for an input with no link */
    /* Extents that the model's output has shown, for the dimensions that nothing else decides. */
    int64_t learned[INGOT_MAX_RANK];
    bool restarts;
    bool may_be_half; /* it is part of a KV cache, and the caller has set no value past float16 */

    /* The value is on the host, on the device or on both. If it is on neither, it is all zeros. */
    const void *value; /* dense, on the host */
    ig_host_buffer copy;
    bool is_on_device;
    bool is_zeros; /* zeros were uploaded, and no run has succeeded since */
    bool is_torn;  /* a failed run may have partly overwritten the device's copy */
    ig_location location;
    ig_link stored; /* the state buffer at `location` */
} ig_state_slot;

enum { IG_MAX_CAPACITY = 1 << 24 };

typedef struct ig_state_manager {
    ig_state_slot *slots; /* for each input, and then each state */
    size_t link_count;
    int64_t capacity;
    bool is_unsettled; /* a run that writes state buffers has started and not yet succeeded */

    /* The run that is being planned. */
    ig_link *links;
    ingot_tensor *tensors; /* the inputs, linked ones included */
    ig_revision revision;
    int revision_count;
} ig_state_manager;

static inline size_t ig_state_slot_count(const ingot_runner *runner)
{
    const ig_model *model = ig_runner_model(runner);
    return runner->state_manager ? model->input_count + model->state_count : 0;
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

/* Call before each segment. Uploads the values that are not on the device. */
IG_MUST_CHECK ingot_status ig_state_manager_connect(ingot_runner *runner, const ig_segment *segment,
                                                    ingot_error *error);
/* Fails if the output feeds a link, and so is not the caller's to bind or take. */
IG_MUST_CHECK ingot_status ig_state_manager_check_unlinked(const ingot_runner *runner,
                                                           size_t output, ingot_error *error);
/* Call after a successful run. The new values replace the old ones. */
IG_MUST_CHECK ingot_status ig_state_manager_advance(ingot_runner *runner, ingot_error *error);

/* ---- links.c ---- */

/* The index of the "past" input that matches a "present" output, or the input count if none
 * does. */
size_t ig_find_past(const ig_model *model, size_t output);

/* ---- state_buffers.c: values in the corners of buffers that have room to spare ---- */

/* Writes the host's value to the slot's state buffer at `location`. */
IG_MUST_CHECK ingot_status ig_state_slot_upload(ingot_runner *runner, ig_state_slot *slot,
                                                ig_location location, ingot_error *error);
/* Reads a value that is on the device, or is empty, into dense memory. */
IG_MUST_CHECK ingot_status ig_state_slot_read(ingot_runner *runner, const ig_state_slot *slot,
                                              void *to, ingot_error *error);
/* Keeps the first `length` positions along the axis that grows, of a value that runs have made. */
void ig_state_slot_shorten(ig_state_slot *slot, int64_t length);
/* Call after choosing the specialization. Moves the values to its state buffers. */
IG_MUST_CHECK ingot_status ig_state_manager_relocate(ingot_runner *runner, ingot_error *error);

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

/* ---- capacities.c: the shapes that linked inputs start with, and the room for each ---- */

/* If there are links, adds them and their inputs' shapes to the request. */
IG_MUST_CHECK ingot_status ig_state_manager_propose(ingot_runner *runner, bool is_retry,
                                                    ig_request *request, ingot_error *error);
/* After a failed trace: enlarges the buffers that were too small, and returns whether any was. */
bool ig_state_manager_revise(ingot_runner *runner);

#endif
