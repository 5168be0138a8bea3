/* The application's own operators: see ingot/custom.h. */
#ifndef IG_OPS_CUSTOM_H
#define IG_OPS_CUSTOM_H

#include "ingot/custom.h"
#include "ops/call.h"

typedef struct ig_custom_op {
    ig_operator row; /* first, so that a call's row casts to this */
    const char *domain;
    ingot_custom_build_fn build;
    ingot_custom_infer_fn infer;
    ingot_custom_run_fn run;
    void *context;
} ig_custom_op;

struct ingot_custom_ops {
    ig_arena arena;
    IG_LIST(ig_custom_op) list;
};

/* Null if the set has none of this name. */
const ig_custom_op *ig_find_custom_op(const ingot_custom_ops *ops, const char *domain,
                                      const char *name);

/* Gives each of the model's operators that the set has a copy of its row. `ops` may be null. */
IG_MUST_CHECK ingot_status ig_bind_custom_ops(ig_model *model, const ingot_custom_ops *ops,
                                              ingot_error *error);

/* The node as callbacks see it. It lasts as long as the call's graph. */
ingot_custom_node ig_describe_custom_node(const ig_call *call);

/* Makes a callback's failure into a known status, with a message that is terminated and not
 * empty. */
void ig_accept_custom_failure(ingot_status status, ingot_error *error);

/* custom_host.c */
const ig_tensor *ig_lower_custom_host(ig_call *call);

#endif
