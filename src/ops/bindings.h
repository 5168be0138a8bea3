/* The tensor that each of a model's values has during lowering, and which of them are live:
 * computed at run time, and still to be used. A segment that ends early keeps what the live ones
 * need. */
#ifndef IG_OPS_BINDINGS_H
#define IG_OPS_BINDINGS_H

#include "base/table.h"
#include "ops/call.h"

typedef struct ig_bindings {
    ig_graph *g;
    const ig_model *model;
    struct ig_bound_value *values; /* for each of the model's values */
    IG_LIST(ig_id) live;
    ig_value_list listed;  /* the latest result of ig_list_live_values */
    ig_table listed_parts; /* the long parts of sequences that any result has listed */
} ig_bindings;

ig_bindings ig_bindings_create(ig_graph *g, const ig_model *model);
void ig_bindings_set(ig_bindings *b, ig_ids ids, const ig_tensor *const *tensors);
/* Leaves the tensor of an omitted value as it is. Weights get their tensors on first use. */
void ig_bindings_get(ig_bindings *b, ig_ids ids, const ig_tensor **tensors);
/* Marks a value as no longer live. */
void ig_bindings_release(ig_bindings *b, ig_id id);
/* The live values, and those that the calls in progress hold. Valid until the next call. */
ig_value_list ig_list_live_values(ig_bindings *b, const ig_call *const *calls, int call_count);

#endif
