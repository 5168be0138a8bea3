/* Infers an operator's results, and checks support and fusion by planning a model that never
 * runs. */
#include "builder/dry_run.h"

#include "ops/call.h"
#include "ops/lower.h"
#include "runtime/program/specialization.h"

/* A computed constant this small is evaluated when it is added, since it may decide a shape. */
enum { MAX_EVALUATED_ELEMENTS = 1024 };

static void require(ig_graph_dry_run *dry_run, ingot_status status, const ingot_error *error)
{
    if (status != INGOT_OK)
        ig_raise_error(&dry_run->arena, error);
}

static void forget_model(ig_graph_dry_run *dry_run)
{
    ingot_program_release(dry_run->program);
    ingot_model_release(dry_run->model);
    dry_run->program = NULL;
    dry_run->model = NULL;
}

void ig_graph_dry_run_end(ig_graph_dry_run *dry_run)
{
    forget_model(dry_run);
    ig_arena_free(&dry_run->arena);
}

static ig_model *assemble(ig_graph_dry_run *dry_run, ig_mark_list outputs,
                          const ig_operation *alone, ig_probe probe)
{
    ingot_error error;
    forget_model(dry_run);
    require(dry_run, ig_assemble(dry_run->graph, outputs, alone, probe, &dry_run->model, &error),
            &error);
    return dry_run->model->model;
}

/* The plan that compiling would give. It is valid until the dry run assembles another model. */
static const ig_segment *plan_dry_run(ig_graph_dry_run *dry_run, ig_mark_list outputs,
                                      const ig_operation *alone)
{
    const ingot_graph *graph = dry_run->graph;
    ingot_error error;
    assemble(dry_run, outputs, alone, IG_PROBE_EXAMPLE);
    ingot_compile_options options = graph->options;
    options.flags |= graph->is_dynamic ? INGOT_COMPILE_PARAMETRIC : 0;
    require(dry_run,
            ig_dry_run(dry_run->model, graph->device, &options, false, &dry_run->program, &error),
            &error);
    return dry_run->program->specializations->first;
}

static ig_mark_list with_slots(ig_graph_dry_run *dry_run, ig_mark_list outputs,
                               const ig_slot *slots, size_t count)
{
    outputs.capacity = 0; /* so that the first push copies the list */
    for (size_t i = 0; i < count; i++)
        IG_PUSH(&dry_run->arena, outputs, (ig_mark){slots[i].info.name, &slots[i]});
    return outputs;
}

/* ---- Support ---- */

typedef struct inference {
    ig_host host;
    ig_graph *g;
    ig_pool *pool;
    ig_fold_history folds;
} inference;

static const void *fold(ig_host *host, ig_value *value)
{
    inference *i = (inference *)host;
    return ig_fold_new(i->g, i->pool, &i->folds, value);
}

static ig_value *refuse_fetch(ig_host *host, ig_value *value, ig_value *const *live, size_t count)
{
    (void)value, (void)live, (void)count;
    ig_unsupported(((inference *)host)->g,
                   "a shape would depend on the values of a tensor that is not a small constant");
}

static void record_result(inference *i, ig_sample *sample, const char *name, const ig_tensor *t,
                          bool reads_constants)
{
    bool is_sequence = ig_as_sequence(t);
    sample->exists = true;
    sample->info = ig_fixed_info(name, t->type, is_sequence ? -1 : t->rank, ig_shape(t));
    sample->is_constant = reads_constants || (!is_sequence && t->value->is_constant);
    if (is_sequence || !t->value->is_constant || ig_count(t) > MAX_EVALUATED_ELEMENTS)
        return;
    ig_weights weights = {.type = t->type,
                          .rank = t->rank,
                          .shape = ig_shape(t),
                          .count = ig_count(t),
                          .data = fold(&i->host, ig_flatten(i->g, t, NULL))};
    sample->weights = IG_COPY(i->g->arena, ig_weights, &weights, 1);
}

typedef struct probing {
    ig_graph_dry_run *dry_run;
    const ig_operation *operation;
    ig_mark_list results;
    ig_probe probe;
    ig_sample (*samples)[IG_PROBE_COUNT]; /* for each result */
} probing;

static void infer_at_probe(void *context)
{
    const probing *p = context;
    ig_graph_dry_run *dry_run = p->dry_run;
    const ig_operation *operation = p->operation;
    ig_mark_list results = p->results;
    ig_arena *arena = &dry_run->arena;
    ig_model *model = assemble(dry_run, results, operation, p->probe);
    model->output_count = 0; /* nothing is declared about them, so they may be sequences */
    ingot_error error;
    require(dry_run, ig_check_operators(model, &error), &error);

    inference i = {.host = {fold, .fetch = refuse_fetch},
                   .g = ig_graph_create(arena, NULL),
                   .pool = dry_run->graph->device->pool};
    const ig_tensor **inputs = IG_NEW(arena, const ig_tensor *, model->input_count);
    const ig_tensor **outputs = IG_NEW(arena, const ig_tensor *, results.count);
    for (size_t k = 0; k < model->input_count; k++) {
        const ingot_value_info *input = &model->inputs[k];
        inputs[k] = ig_input(i.g, input->type, input->rank, input->shape, k);
    }
    ingot_tensor key = ig_random_key_form();
    i.host.random.key = ig_input(i.g, key.type, key.rank, key.shape, model->input_count);
    ig_lower(i.g, model, inputs, outputs, &i.host);

    bool reads_constants = !i.host.random.is_used;
    for (size_t k = 0; k < operation->locals.count; k++) {
        const ig_slot *operand = operation->locals.items[k].operand;
        reads_constants &= !operand || ig_slot_at(operand, p->probe).is_constant;
    }
    for (size_t k = 0; k < results.count; k++)
        record_result(&i, &p->samples[k][p->probe], operation->name, outputs[k], reads_constants);
}

/* An operator may refuse these sizes, as a convolution does an image smaller than its window. */
static void try_other_probe(probing *p)
{
    if (!ig_operands_exist_at(p->operation, p->probe))
        return;
    ingot_error error;
    ingot_status status = ig_protect(&p->dry_run->arena, infer_at_probe, p, &error);
    if (status == INGOT_OUT_OF_MEMORY || status == INGOT_CANCELLED)
        ig_raise_error(&p->dry_run->arena, &error);
    for (size_t k = 0; k < p->results.count; k++) {
        ig_sample *samples = p->samples[k];
        if (status != INGOT_OK || samples[p->probe].info.rank != samples->info.rank)
            samples[p->probe] = (ig_sample){0};
    }
}

static void infer_at_example(probing *p, bool is_dynamic)
{
    ingot_error error;
    if (ig_protect(&p->dry_run->arena, infer_at_probe, p, &error) == INGOT_OK)
        return;
    if (is_dynamic && error.status != INGOT_OUT_OF_MEMORY && error.status != INGOT_CANCELLED)
        ig_error_context(&error, "with the dynamic dimensions at their example sizes");
    ig_raise_error(&p->dry_run->arena, &error);
}

static void infer_results(ig_graph_dry_run *dry_run, ig_operation *operation, ig_mark_list results)
{
    ig_arena *arena = &dry_run->arena;
    bool is_dynamic = ig_operation_is_dynamic(operation);
    probing p = {dry_run, operation, results, IG_PROBE_EXAMPLE,
                 ig_alloc(arena, results.count, sizeof *p.samples)};
    infer_at_example(&p, is_dynamic);
    for (p.probe++; is_dynamic && p.probe < IG_PROBE_COUNT; p.probe++)
        try_other_probe(&p);
    for (size_t k = 0; k < results.count; k++) {
        ig_slot *slot = &operation->results[k];
        const ig_sample *samples = p.samples[k];
        if (is_dynamic) {
            slot->samples = samples;
            slot->info = ig_merge_samples(arena, operation, samples);
        } else {
            slot->info = samples->info;
            slot->weights = samples->weights;
            slot->is_constant = samples->is_constant;
        }
    }
}

const ig_operation *ig_try_support(ig_graph_dry_run *dry_run, const ingot_op *op)
{
    ig_operation *operation = ig_draft_operation(&dry_run->arena, dry_run->graph, op);
    ig_mark_list results =
        with_slots(dry_run, (ig_mark_list){0}, operation->results, operation->result_count);
    infer_results(dry_run, operation, results);
    if (ig_slot_at(operation->results, IG_PROBE_EXAMPLE).is_constant)
        return operation;
    const ig_segment *segment = plan_dry_run(dry_run, results, operation);
    for (size_t i = 0; i < segment->plan->group_count; i++) {
        if (segment->dispatches[i].routine)
            ig_raise(&dry_run->arena, INGOT_UNSUPPORTED,
                     "'%s' is not supported on %s, which has no kernels for float64",
                     operation->name, dry_run->graph->device->info.id);
    }
    return operation;
}

/* ---- Fusion ---- */

/* The operators in a kernel: the first and the last, if there are many. */
static const char *name_operators(ig_graph_dry_run *dry_run, const ig_group *group)
{
    if (group->origin_count == 0)
        return "a copy";
    const ig_model *model = dry_run->model->model;
    const char *first = ig_model_node_name(model, group->origins[0]);
    const char *last = ig_model_node_name(model, group->origins[group->origin_count - 1]);
    return first == last ? ig_format(&dry_run->arena, "'%s'", first)
                         : ig_format(&dry_run->arena, "'%s' to '%s'", first, last);
}

static bool runs_operation(const ig_model *model, const ig_group *group,
                           const ig_operation *operation)
{
    for (size_t i = 0; operation && i < group->origin_count; i++) {
        if (ig_model_node_name(model, group->origins[i]) == operation->name)
            return true;
    }
    return false;
}

/* The planner's own reason for an added kernel: the last that runs the operation, else the last. */
static const char *explain(ig_graph_dry_run *dry_run, const ig_plan *plan,
                           const ig_operation *operation)
{
    size_t at = plan->group_count - 1;
    while (at > 0 && !runs_operation(dry_run->model->model, &plan->groups[at], operation))
        at--;
    const ig_group *group = &plan->groups[at > 0 ? at : plan->group_count - 1];
    return ig_format(&dry_run->arena, "%s, for %s, is apart because %s",
                     ig_group_name(&dry_run->arena, group), name_operators(dry_run, group),
                     group->reason);
}

void ig_try_fusion(ig_graph_dry_run *dry_run, const ig_operation *operation)
{
    ig_mark_list marked = dry_run->graph->outputs, operands = marked;
    operands.capacity = 0;
    for (size_t i = 0; i < operation->locals.count; i++) {
        const ig_slot *slot = operation->locals.items[i].operand;
        if (slot && slot->producer && !ig_slot_at(slot, IG_PROBE_EXAMPLE).is_constant)
            IG_PUSH(&dry_run->arena, operands, (ig_mark){slot->info.name, slot});
    }
    if (operands.count == marked.count)
        ig_raise(&dry_run->arena, INGOT_NOT_FUSED,
                 "'%s' has nothing to fuse with: its operands are inputs and constants",
                 operation->name);
    size_t before = plan_dry_run(dry_run, operands, NULL)->plan->group_count;
    ig_mark_list results = with_slots(dry_run, marked, operation->results, operation->result_count);
    const ig_plan *plan = plan_dry_run(dry_run, results, NULL)->plan;
    if (plan->group_count > before)
        ig_raise(&dry_run->arena, INGOT_NOT_FUSED,
                 "'%s' would not fuse: the kernels would go from %zu to %zu; %s", operation->name,
                 before, plan->group_count, explain(dry_run, plan, operation));
}

void ig_try_one_kernel(ig_graph_dry_run *dry_run, const ig_slot *slots, size_t count,
                       const char *what)
{
    ig_mark_list outputs = with_slots(dry_run, dry_run->graph->outputs, slots, count);
    const ig_plan *plan = plan_dry_run(dry_run, outputs, NULL)->plan;
    if (plan->group_count > 1)
        ig_raise(&dry_run->arena, INGOT_NOT_FUSED,
                 "the graph promises one kernel, but with '%s' it would take %zu; %s", what,
                 plan->group_count, explain(dry_run, plan, slots->producer));
}
