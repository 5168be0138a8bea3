/* What a runner keeps between runs: its states, and the inputs that outputs are linked to. */
#ifndef IG_RUNTIME_RUNNER_STATE_MANAGER_H
#define IG_RUNTIME_RUNNER_STATE_MANAGER_H

#include "runtime/program/state_layout.h"
#include "runtime/runner/runner.h"

/* An input or a state. Only `shape`, `axis` and `copy` mean anything for an input with no link. */
typedef struct ig_state_slot {
    size_t output; /* 1 + the root that feeds it, or 0 */
    ingot_type type;
    int rank;
    int64_t shape[INGOT_MAX_RANK];    /* now; for an input with no link, in the last run */
    int64_t capacity[INGOT_MAX_RANK]; /* that the next run is to have */
    int axis;                         /* along which the last run lengthened it */
    int64_t growth;                   /* and by how much */
    bool restarts;

    /* It is in either place or in both. With neither, it is zeros. */
    const void *value; /* dense, on the host */
    ig_host_buffer copy;
    bool is_on_device;
    bool is_zeros; /* what is there was uploaded as zeros, and no run has succeeded since */
    bool is_torn;  /* what is there may be partly its next value */
    ig_location location;
    int64_t stored[INGOT_MAX_RANK]; /* the room that it has there */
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
    bool is_unsettled; /* a run that writes homes has started, and has not succeeded */

    /* The run that is being planned. */
    ig_state_layout state_layout;
    ig_input_layout *input_layouts;
    ingot_tensor *tensors; /* the inputs, with the shapes that the variant has for them */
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

/* ---- state_manager.c: where the values are. A runner without a keeper passes through these. ----
 */

/* Unless the runner has one. */
IG_MUST_CHECK ingot_status ig_state_manager_create(ingot_runner *runner, ingot_error *error);
void ig_state_manager_destroy(ingot_runner *runner);
/* Whether an input is fed by a link. */
bool ig_state_manager_holds(const ingot_runner *runner, size_t input);
/* The end of the homes in the workspace. */
uint64_t ig_state_manager_end(const ingot_runner *runner);

/* Gives a kept tensor this value, which is copied unless `is_borrowed`; null means zeros. */
IG_MUST_CHECK ingot_status ig_state_slot_assign(ingot_runner *runner, ig_state_slot *state_slot,
                                                const void *value, bool is_borrowed,
                                                ingot_error *error);
/* Makes sure of its `value`. */
IG_MUST_CHECK ingot_status ig_state_slot_fetch(ingot_runner *runner, ig_state_slot *state_slot,
                                               ingot_error *error);
ingot_tensor ig_state_slot_tensor(const ig_state_slot *state_slot);

/* Once the variant is chosen: takes to the host whatever lies where the variant does not have it.
 */
IG_MUST_CHECK ingot_status ig_state_manager_evict(ingot_runner *runner, ingot_error *error);
/* Before each segment. */
IG_MUST_CHECK ingot_status ig_state_manager_connect(ingot_runner *runner, const ig_segment *segment,
                                                    ingot_error *error);
/* Whether the segment updates in place a value of which there is no other copy. */
bool ig_state_manager_overwrites(const ingot_runner *runner, const ig_segment *segment);
/* The elements of an input with no link, padded as its place is. */
IG_MUST_CHECK ingot_status ig_state_manager_pad_input(ingot_runner *runner, size_t input,
                                                      const void **data, ingot_error *error);
/* After a run that overwrote them has failed: refuses to use the values again until the runner is
 * reset. */
void ig_state_manager_discard(ingot_runner *runner);
/* After a run has succeeded: the new values take the place of the old. */
IG_MUST_CHECK ingot_status ig_state_manager_advance(ingot_runner *runner, ingot_error *error);

/* Gives an output of the last plan its true shape and size. */
void ig_state_manager_describe(const ingot_runner *runner, size_t output, ingot_tensor *tensor);
/* Whether the plan pads the output, to serve many lengths. A wrong forecast can do that to any. */
bool ig_output_grows(const ig_segment *last, size_t output);
/* Fails if the output feeds a link, and so is not the caller's to bind or take. */
IG_MUST_CHECK ingot_status ig_state_manager_check_unlinked(const ingot_runner *runner,
                                                           size_t output, ingot_error *error);
/* Fails if the plan pads a bound output, so that a revision plans for this length alone. */
IG_MUST_CHECK ingot_status ig_state_manager_check_bound(const ingot_runner *runner,
                                                        const ig_segment *last, ingot_error *error);
/* Reads the elements of `like` out of a place that holds the shape `capacity`. */
IG_MUST_CHECK ingot_status ig_read_unpadded(ingot_runner *runner, ig_location location,
                                            const int64_t *capacity, const ingot_tensor *like,
                                            void *to, ingot_error *error);

/* ---- lengths.c: which lengths a plan is to serve ---- */

/* Gives the request for the next run's variant its shapes and its carry, if there are links. */
IG_MUST_CHECK ingot_status ig_state_manager_propose(ingot_runner *runner, bool is_revised,
                                                    ig_request *request, ingot_error *error);
/* After a trace has failed: whether another proposal is worth trying. */
bool ig_state_manager_revise(ingot_runner *runner, const ingot_error *failure);

#endif
