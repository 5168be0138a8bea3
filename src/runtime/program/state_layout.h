/* The state layout: how a specialization stores states and linked inputs, such as a KV cache.
 *
 * Each has a state buffer at the start of the workspace, whose capacity may exceed the tensor's
 * size. If the last segment only writes some rows of a state, it updates the buffer in place. Any
 * other new value is copied in by a commit segment, after the run has succeeded. */
#ifndef IG_RUNTIME_PROGRAM_STATE_LAYOUT_H
#define IG_RUNTIME_PROGRAM_STATE_LAYOUT_H

#include "runtime/program/specialization.h"

enum { IG_NO_AXIS = -1 };

/* The state buffer of a linked input. It has no gaps between its fields, and is hashed whole. */
typedef struct ig_link {
    int64_t output;  /* 1 + the output that feeds this input, or 0 for an input with no link */
    int64_t axis;    /* along which it grows, or IG_NO_AXIS */
    int64_t is_half; /* it holds float32 as float16 */
    int64_t capacity[INGOT_MAX_RANK];
} ig_link;

/* What a trace tells a runner whose state buffers are too small. */
typedef struct ig_revision {
    bool needs_capacity;
    int64_t (*wanted)[INGOT_MAX_RANK]; /* given by the caller; gets each linked output's shape */
} ig_revision;

/* A specialization's slots are, in order: the inputs, the states, and the random key if it may draw
 * random numbers. */
static inline size_t ig_random_slot(const ig_model *model)
{
    return model->input_count + model->state_count;
}

/* Null unless the slot is a linked input's. */
const ig_link *ig_slot_link(const ig_specialization *specialization, size_t slot);
/* 1 + the root that feeds an input or a state, or 0. */
size_t ig_state_layout_source(const ig_specialization *specialization, size_t slot);
size_t ig_slot_count(const ig_specialization *specialization);
/* The type of a slot's tensor, and the shape that it has room for. The result may point into
 * `extents`. */
ingot_tensor ig_slot_tensor(const ig_specialization *specialization, size_t slot,
                            int64_t extents[4]);

/* ---- Steps of a trace. They raise. ---- */

typedef struct ig_state_layout_builder {
    ig_specialization *specialization;
    ig_graph *g;
    ig_table *given;
    ig_revision *revision;
    const ig_tensor **inputs;        /* for each slot, as the model sees it */
    const ig_tensor **state_buffers; /* for each slot, the whole of it */
} ig_state_layout_builder;

/* Makes the inputs, and adds them to `given`. `symbols` are the specialization's. */
void ig_state_layout_begin(ig_state_layout_builder *c, const ig_size *symbols);
/* Fills in the last segment's roots, outputs and state buffers. */
void ig_state_layout_end(ig_state_layout_builder *c, const ig_tensor **outputs, ig_segment *last);
/* Returns the commit segment for a planned last segment, or null if none is needed. */
ig_segment *ig_state_layout_commit(ig_state_layout_builder *c, ig_segment *last);

#endif
