/* The questions that a graph answers, each by lowering and planning a model that it assembles. */
#ifndef IG_BUILDER_DRY_RUN_H
#define IG_BUILDER_DRY_RUN_H

#include "builder/builder.h"

/* All that one call to a graph makes for itself. Refusals are raised in its arena. */
typedef struct ig_graph_dry_run {
    ig_arena arena;
    const ingot_graph *graph;
    ingot_model *model; /* the latest that it assembled */
    ingot_program *program;
} ig_graph_dry_run;

void ig_graph_dry_run_end(ig_graph_dry_run *dry_run);

/* Drafts the operator in the trial's arena, infers its results, and plans it alone. */
const ig_operation *ig_try_support(ig_graph_dry_run *dry_run, const ingot_op *op);
void ig_try_fusion(ig_graph_dry_run *dry_run, const ig_operation *operation);
/* For the marked outputs together with these, which `what` names. */
void ig_try_one_kernel(ig_graph_dry_run *dry_run, const ig_slot *slots, size_t count,
                       const char *what);

#endif
