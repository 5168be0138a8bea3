/* Walks a model's nodes in order, and calls each one's lowering function. */
#include "ops/lower.h"

#include "ops/bindings.h"
#include "ops/check.h"

typedef struct lowering {
    ig_lowering_context context; /* first, so that a call's context casts to this */
    ig_graph *g;
    const ig_model *model;
    ig_host *host;
    const ig_tensor *const *inputs;
    const ig_tensor **outputs;
    const ig_operator **rows;
    ig_bindings bindings;
    ig_table evaluated; /* from a value's key to an equal one that is known */
    const ig_call *open_calls[IG_MAX_NESTING + 1]; /* the current node and those around it */
    int depth;
    const ig_node *blamed; /* the node that an error is reported against */
    bool must_unroll;      /* why the last error was raised */
} lowering;

/* Abandons the innermost run_once_for_all. */
static _Noreturn void ask_to_unroll(lowering *l)
{
    l->must_unroll = true;
    ig_raise(l->g->arena, INGOT_UNSUPPORTED, "its loop must be unrolled");
}

static ig_value *fetch(lowering *l, ig_value *value)
{
    ig_value_list live = ig_list_live_values(&l->bindings, l->open_calls, l->depth);
    return l->host->fetch(l->host, value, live.items, live.count);
}

static ig_value *evaluate(const ig_call *call, ig_value *value)
{
    lowering *l = (lowering *)call->context;
    ig_value *data = ig_table_get(&l->evaluated, value->key);
    if (data)
        return data;
    if (value->loop_depth > 0)
        ask_to_unroll(l);
    l->blamed = NULL; /* the host runs earlier nodes, and names the one that fails */
    data = value->is_constant
               ? ig_value_data(l->g, value->type, value->count, l->host->fold(l->host, value))
               : fetch(l, value);
    l->blamed = call->node;
    ig_table_put(l->g->arena, &l->evaluated, value->key, data);
    return data;
}

static void lower_node(lowering *l, const ig_node *node)
{
    l->blamed = node;
    l->g->origin = node->origin;
    ig_check_node_count(l->g->arena, ++l->context.work);
    ig_call call = ig_call_prepare(l->g, node, l->rows[node->type->number], &l->context);
    call.visit = l->context.visits[node->origin]++;
    ig_bindings_get(&l->bindings, node->inputs, call.inputs);
    l->open_calls[l->depth++] = &call;
    ig_call_run(&call);
    if (l->host->random.has_drawn_in_loop)
        ask_to_unroll(l);
    l->open_calls[--l->depth] = NULL;
    for (size_t i = 0; i < node->uses.count; i++) {
        if (l->model->values.items[node->uses.items[i]].last_use == node->origin)
            ig_bindings_release(&l->bindings, node->uses.items[i]);
    }
    ig_bindings_set(&l->bindings, node->outputs, call.outputs);
    if (l->host->node_results)
        l->host->node_results[node->origin] = call.outputs[0];
}

static void lower_graph(lowering *l, const ig_subgraph *graph, const ig_tensor *const *inputs,
                        const ig_tensor **outputs)
{
    ig_bindings_set(&l->bindings, graph->inputs, inputs);
    for (size_t i = 0; i < graph->nodes.count; i++)
        lower_node(l, graph->nodes.items[i]);
    ig_bindings_get(&l->bindings, graph->outputs, outputs);
    for (size_t i = 0; i < graph->outputs.count; i++) {
        if (outputs[i] && outputs[i]->value && outputs[i]->value->count > IG_MAX_ELEMENTS) {
            l->blamed = l->model->values.items[graph->outputs.items[i]].producer;
            ig_expect_within_limits(l->g, (size_t)outputs[i]->rank, outputs[i]->sizes);
        }
        if (graph->outputs.items[i] >= graph->first_value)
            ig_bindings_release(&l->bindings, graph->outputs.items[i]);
    }
}

static void run_subgraph(const ig_call *call, const ig_subgraph *graph,
                         const ig_tensor *const *inputs, const ig_tensor **outputs)
{
    lowering *l = (lowering *)call->context;
    /* Counted as a node, so that a loop with an empty body reaches the limit too. */
    ig_check_node_count(l->g->arena, ++l->context.work);
    lower_graph(l, graph, inputs, outputs);
    l->blamed = call->node;
    l->g->origin = call->node->origin;
}

typedef struct subgraph_run {
    const ig_call *call;
    const ig_subgraph *graph;
    const ig_tensor *const *inputs;
    const ig_tensor **outputs;
} subgraph_run;

static void run_protected(void *context)
{
    const subgraph_run *r = context;
    run_subgraph(r->call, r->graph, r->inputs, r->outputs);
}

static bool run_once_for_all(const ig_call *call, const ig_subgraph *graph,
                             const ig_tensor *const *inputs, const ig_tensor **outputs)
{
    lowering *l = (lowering *)call->context;
    const int depth = l->depth;
    ingot_error error;
    subgraph_run run = {.call = call, .graph = graph, .inputs = inputs, .outputs = outputs};
    if (ig_protect(l->g->arena, run_protected, &run, &error) == INGOT_OK)
        return true;
    if (!l->must_unroll)
        ig_raise_error(l->g->arena, &error);
    l->must_unroll = l->host->random.has_drawn_in_loop = false;
    l->depth = depth;
    l->blamed = call->node;
    l->g->origin = call->node->origin;
    return false;
}

static void lower_model(void *context)
{
    lowering *l = context;
    const ig_model *model = l->model;
    l->rows = ig_find_operators(l->g->arena, model);
    l->context.visits = IG_NEW(l->g->arena, uint32_t, model->nodes.count);
    l->bindings = ig_bindings_create(l->g, model);
    for (size_t i = 0; i < model->input_count; i++)
        ig_expect_within_limits(l->g, (size_t)l->inputs[i]->rank, l->inputs[i]->sizes);
    lower_graph(l, model->graph, l->inputs, l->outputs);
    for (size_t i = 0; i < model->output_count + model->state_count; i++) {
        bool is_state = i >= model->output_count;
        const ingot_value_info *declared =
            is_state ? &model->states[i - model->output_count].info : &model->outputs[i];
        l->blamed = model->values.items[model->graph->outputs.items[i]].producer;
        if (ig_as_sequence(l->outputs[i]))
            ig_unsupported(
                l->g, "output '%s' is a sequence or an empty optional, but is not declared as one",
                declared->name);
        if (declared->type && declared->type != l->outputs[i]->type)
            ig_invalid(l->g, "output '%s' is declared as %s, but is %s", declared->name,
                       ingot_type_name(declared->type), ingot_type_name(l->outputs[i]->type));
        if (is_state)
            ig_expect_shape(l->g, l->outputs[i], declared->name, declared->rank, declared->shape);
    }
}

void ig_lower(ig_graph *g, const ig_model *model, const ig_tensor *const *inputs,
              const ig_tensor **outputs, ig_host *host)
{
    lowering l = {.context = {.evaluate = evaluate,
                              .run = run_subgraph,
                              .run_once_for_all = run_once_for_all,
                              .model = model,
                              .max_iterations = host->max_iterations ? host->max_iterations
                                                                     : INGOT_DEFAULT_MAX_ITERATIONS,
                              .random = &host->random},
                  .g = g,
                  .model = model,
                  .host = host,
                  .inputs = inputs,
                  .outputs = outputs};
    ingot_error error;
    if (ig_protect(g->arena, lower_model, &l, &error) != INGOT_OK) {
        ig_name_node(&error, l.blamed);
        ig_raise_error(g->arena, &error);
    }
    g->origin = IG_NO_ORIGIN;
}
