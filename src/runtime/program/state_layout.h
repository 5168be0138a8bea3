/* States and linked inputs, as a variant plans them.
 *
 * Each has a home at the start of the workspace, with room for more than it now holds and zeros in
 * that room. The last segment updates a home in place if it only writes rows of it. Any other new
 * value is copied home by a further segment once the run has succeeded. */
#ifndef IG_RUNTIME_PROGRAM_STATE_LAYOUT_H
#define IG_RUNTIME_PROGRAM_STATE_LAYOUT_H

#include "ops/growth/growth.h"
#include "runtime/program/specialization.h"

enum { IG_NO_AXIS = -1 };

/* It has no gaps between its fields, and is hashed whole. */
typedef struct ig_input_layout {
    int64_t output; /* 1 + the output that feeds this input, or 0 */
    int64_t axis;   /* along which it is as long as the cache, give or take a constant */
    int64_t shape[INGOT_MAX_RANK]; /* at the greatest length */
} ig_input_layout;

/* What a runner with links asks of a variant. The shape that the variant has for a linked input is
 * that of its room. */
typedef struct ig_state_layout {
    const ig_input_layout *inputs;
    int64_t most_padding; /* as ig_growth's */
    int64_t step;         /* by which a run is expected to lengthen the cache, if there is slack */
} ig_state_layout;

/* Why a trace gave up on a carry. All zero if it has no advice. */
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

/* A variant's places are those of the inputs, then of the states, then of the slack if it has a
 * carry, and last of the random key if it may draw. */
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
/* The type and shape of what a place holds. The result may borrow `extents`. */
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

/* Takes a tensor over the whole of each place, and cuts each down to what the model sees. */
void ig_state_layout_begin(ig_state_layout_builder *c, ig_graph *g, const ig_tensor **inputs);
/* Fills in a last segment's roots, homes and outcomes from its outputs. */
void ig_state_layout_end(ig_state_layout_builder *c, const ig_tensor **outputs, ig_segment *last);
/* The segment that follows a planned last one, with its roots and homes; null if none is needed.
 * Its sources are added to `given`. */
ig_segment *ig_state_layout_commit(ig_state_layout_builder *c, ig_segment *last, ig_table *given);

#endif
