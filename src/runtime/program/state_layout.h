/* The state layout: how a specialization stores states and linked inputs, such as a KV cache.
 *
 * Each has a state buffer at the start of the workspace. Its capacity may exceed the tensor's size,
 * and the padding is zeros. If the last segment only writes some rows of a state, it updates the
 * buffer in place. Any other new value is copied in by a commit segment, after the run has
 * succeeded. */
#ifndef IG_RUNTIME_PROGRAM_STATE_LAYOUT_H
#define IG_RUNTIME_PROGRAM_STATE_LAYOUT_H

#include "ops/growth/growth.h"
#include "runtime/program/specialization.h"

enum { IG_NO_AXIS = -1 };

/* It has no gaps between its fields, and is hashed whole. */
typedef struct ig_input_layout {
    int64_t output;                /* 1 + the output that feeds this input, or 0 */
    int64_t axis;                  /* the axis that follows the sequence length, plus a constant */
    int64_t shape[INGOT_MAX_RANK]; /* at the longest sequence that the plan serves */
} ig_input_layout;

/* What a runner with links asks of a specialization. For a linked input, the specialization's shape
 * is the capacity of its state buffer. */
typedef struct ig_state_layout {
    const ig_input_layout *inputs;
    int64_t most_padding; /* as ig_growth's */
    int64_t step;         /* how many positions a run should add to a padded KV cache */
} ig_state_layout;

/* What to change after a trace has rejected a state layout. All zero if there is no advice. */
typedef struct ig_revision {
    int64_t cut; /* as ig_growth's */
    int64_t step;
    bool needs_capacity;
    int64_t (*wanted)[INGOT_MAX_RANK]; /* given by the caller; gets each linked output's shape */
} ig_revision;

/* Where the true elements of one of the last segment's roots lie. */
typedef struct ig_output_layout {
    const int64_t *capacity; /* the shape that is stored */
    const int64_t *slopes;   /* as ig_facts's */
    bool feeds_state;        /* it feeds a state or a linked input */
} ig_output_layout;

/* A specialization's slots are, in order: the inputs, the states, the padding count (if it has a
 * state layout) and the random key (if it may draw random numbers). */
static inline size_t ig_padding_slot(const ig_model *model)
{
    return model->input_count + model->state_count;
}

static inline size_t ig_random_slot(const ig_specialization *specialization)
{
    return ig_padding_slot(specialization->program->model->model) +
           (specialization->state_layout != NULL);
}

/* 1 + the root that feeds an input or a state, or 0. */
size_t ig_state_layout_source(const ig_specialization *specialization, size_t slot);
size_t ig_slot_count(const ig_specialization *specialization);
/* The type and shape of a slot's tensor. The result may point into `extents`. */
ingot_tensor ig_slot_tensor(const ig_specialization *specialization, size_t slot,
                            int64_t extents[4]);
ig_key ig_state_layout_key(const ig_model *model, const ig_state_layout *state_layout);

/* ---- Steps of a trace. They raise. ---- */

typedef struct ig_state_layout_builder {
    ig_specialization *specialization;
    ig_growth growth;
    ig_revision *revision;
    const ig_tensor **state_buffers, **inputs; /* for each slot */
} ig_state_layout_builder;

/* Given a tensor over the whole of each slot, slices each to the shape that the model sees. */
void ig_state_layout_begin(ig_state_layout_builder *c, ig_graph *g, const ig_tensor **inputs);
/* Fills in the last segment's roots, state buffers and output layouts from its outputs. */
void ig_state_layout_end(ig_state_layout_builder *c, const ig_tensor **outputs, ig_segment *last);
/* Returns the commit segment for a planned last segment, or null if none is needed. The values that
 * it reads are added to `given`. */
ig_segment *ig_state_layout_commit(ig_state_layout_builder *c, ig_segment *last, ig_table *given);

#endif
