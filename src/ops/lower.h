/* Lowering: from a model's operators to primitives, for some input shapes. */
#ifndef IG_OPS_LOWER_H
#define IG_OPS_LOWER_H

#include "graph/tensor.h"
#include "model/model.h"
#include "ops/random.h"

/* How a lowering learns the elements of a value that decides a shape. Both calls may raise. */
typedef struct ig_host {
    /* Evaluates a constant, into aligned memory. */
    const void *(*fold)(struct ig_host *host, ig_value *value);
    /* Ends a segment of the plan: runs what `value` needs and reads it back. `live` are the values
     * that later nodes will use; any other is computed again if it turns out to be needed. Returns
     * a value that is known, or is of kind IG_SIZES. */
    ig_value *(*fetch)(struct ig_host *host, ig_value *value, ig_value *const *live,
                       size_t live_count);
    uint64_t max_iterations;        /* 0 for INGOT_DEFAULT_MAX_ITERATIONS */
    ig_random_source random;        /* needs a key if ig_may_draw says so */
    const ig_tensor **node_results; /* unless null, gets the first result of each node */
} ig_host;

/* Fails with INGOT_UNSUPPORTED, listing every operator that cannot be lowered with its count. */
IG_MUST_CHECK ingot_status ig_check_operators(const ig_model *model, ingot_error *error);

/* Whether any of its operators can draw random numbers. */
bool ig_may_draw(ig_arena *arena, const ig_model *model);

/* Sets `is_fp32` for each node whose operator stays in float32 under the f16 precision. */
void ig_find_fp32_operators(ig_arena *arena, const ig_model *model, bool *is_fp32);

/* Takes a tensor for each of the model's inputs and states, and gives one for each output and
 * state, of the declared type. What it raises names the node. Equal inputs and equal answers from
 * `host` make equal calls to `host` and an equal graph. Several threads may lower one model at
 * once. */
void ig_lower(ig_graph *g, const ig_model *model, const ig_tensor *const *inputs,
              const ig_tensor **outputs, ig_host *host);

#endif
