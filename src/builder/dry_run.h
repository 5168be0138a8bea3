/* Dry runs for the graph builder. Whether an operator is supported, and whether it fuses, is
 * decided by assembling a model and planning it as compiling would. */
#ifndef IG_BUILDER_DRY_RUN_H
#define IG_BUILDER_DRY_RUN_H

#include "builder/builder.h"

/* The temporary state of one call on a graph. Errors are raised in its arena. */
typedef struct ig_graph_dry_run {
    ig_arena arena;
    const ingot_graph *graph;
    ingot_model *model; /* the latest that it assembled */
    ingot_program *program;
} ig_graph_dry_run;

void ig_graph_dry_run_end(ig_graph_dry_run *dry_run);

/* Drafts the operator in the dry run's arena, infers its results, and plans it alone. */
const ig_operation *ig_try_support(ig_graph_dry_run *dry_run, const ingot_op *op);
/* Raises unless the operation would join the kernels of its operands. */
void ig_try_fusion(ig_graph_dry_run *dry_run, const ig_operation *operation);
/* Raises unless one kernel computes the marked outputs and these slots, which `what` names. */
void ig_try_one_kernel(ig_graph_dry_run *dry_run, const ig_slot *slots, size_t count,
                       const char *what);

#endif
