/* A program's calls of the MPS delegate. Their arguments are the inputs, and then the results. */
#include <string.h>

#include "formats/executorch/mps.h"
#include "formats/executorch/program.h"

enum { SPEC_KEY };

static ig_mps_blob *open_blob(ig_pte *pte, ig_flat_table delegate)
{
    ig_mps_blob blob = ig_mps_open(pte->model, ig_pte_blob(pte, delegate));
    ig_flat_vector specs = ig_flat_list(delegate, DELEGATE_SPECS, 4);
    ig_pte_count_blob(pte, blob.graph_size + 4 * specs.count);
    for (size_t i = 0; i < specs.count; i++)
        blob.has_fresh_ids |=
            !strcmp(ig_flat_string(ig_flat_child_at(specs, i), SPEC_KEY), "fresh_ids");
    return IG_COPY(&pte->model->arena, ig_mps_blob, &blob, 1);
}

static void open_call(ig_pte *pte, ig_flat_table delegate, pte_step *step)
{
    ig_mps_blob *blob = step->blob = open_blob(pte, delegate);
    if (step->reads.count != blob->inputs.count + blob->outputs.count)
        ig_damaged(pte->model,
                   "an MPS graph is called with %zu arguments, but has %zu inputs and %zu outputs",
                   step->reads.count, blob->inputs.count, blob->outputs.count);
    step->reads.count = blob->inputs.count;
    for (size_t i = 0; i < blob->outputs.count; i++)
        IG_PUSH(&pte->model->arena, step->writes, step->reads.items[blob->inputs.count + i]);
}

/* One process exports all of a program's methods, so a scalar may come from any of them. */
static void resolve_scalars(const ig_method *method)
{
    ig_pte *pte = method->pte;
    ig_mps_blob_list used = {0}, others = {0};
    for (size_t i = 0; i < method->steps.count; i++) {
        if (method->steps.items[i].delegate == &ig_mps_delegate)
            IG_PUSH(&pte->model->arena, used, method->steps.items[i].blob);
    }
    if (used.count == 0)
        return;
    ig_flat_vector plans = ig_flat_list(pte->root, PROGRAM_METHODS, 4);
    for (size_t i = 0; i < plans.count; i++) {
        ig_flat_table plan = ig_flat_child_at(plans, i);
        ig_flat_vector delegates = ig_flat_list(plan, PLAN_DELEGATES, 4);
        for (size_t position = 0; plan.at != method->plan.at && position < delegates.count;
             position++) {
            ig_flat_table delegate = ig_flat_child_at(delegates, position);
            if (ig_pte_find_delegate(delegate) == &ig_mps_delegate)
                IG_PUSH(&pte->model->arena, others, open_blob(pte, delegate));
        }
    }
    ig_logger logger = {pte->options->log, pte->options->log_context};
    ig_mps_find_scalar_sources(pte->model, used, others, &logger);
    for (size_t i = 0; i < used.count; i++)
        ig_mps_check_labels(pte->model, used.items[i]);
}

static const ig_id *add_nodes(ig_pte *pte, ig_subgraph *graph, const pte_step *step,
                              const ig_id *inputs)
{
    ig_arena *arena = &pte->model->arena;
    return ig_mps_inline(pte->model, graph, step->blob, inputs,
                         ig_slot_declarations(arena, step->reads),
                         ig_slot_declarations(arena, step->writes));
}

const pte_delegate ig_mps_delegate = {"MPSBackend", open_call, resolve_scalars, add_nodes, false};
