/* The public calls of custom.h, and the lowering of an operator that is written as a graph. */
#include <stdlib.h>

#include "builder/builder.h"
#include "ops/check.h"
#include "ops/custom.h"

/* ---- Lowering: the callback builds a model for the node's shapes, whose nodes are inlined ---- */

typedef struct expansion {
    ig_call *call;
    ingot_device *device;
    ingot_graph *graph;
    ingot_model *body;
    ig_tensor_list fed; /* the node's inputs that are the body's */
} expansion;

static ingot_status add_inputs(expansion *e, const ingot_custom_node *node, ingot_value *values,
                               ingot_error *error)
{
    for (size_t i = 0; i < node->input_count; i++) {
        const ingot_tensor *input = &node->inputs[i];
        if (input->data) {
            IG_TRY(ingot_graph_constant(e->graph, input, &values[i], error));
        } else if (input->type) {
            IG_TRY(ingot_graph_input(e->graph, NULL, input->type, input->rank, input->shape,
                                     &values[i], error));
            IG_PUSH(e->call->g->arena, e->fed, e->call->inputs[i]);
        }
    }
    return INGOT_OK;
}

static ingot_status build_body(expansion *e, ingot_error *error)
{
    const ig_custom_op *op = (const ig_custom_op *)e->call->op;
    ingot_custom_node node = ig_describe_custom_node(e->call);
    ingot_value *inputs = IG_NEW(e->call->g->arena, ingot_value, node.input_count);
    ingot_value *outputs = IG_NEW(e->call->g->arena, ingot_value, node.output_count);
    ingot_device_options options = {.size = sizeof options, .threads = 1};
    IG_TRY(ingot_device_open("cpu", &options, &e->device, error));
    IG_TRY(ingot_graph_create(e->device, NULL, &e->graph, error));
    IG_TRY(add_inputs(e, &node, inputs, error));
    ingot_status status = op->build(op->context, &node, e->graph, inputs, outputs, error);
    if (status != INGOT_OK) {
        ig_accept_custom_failure(status, error);
        return error->status;
    }
    if (e->graph->inputs.count != e->fed.count || e->graph->outputs.count > 0)
        return ig_fail(error, INGOT_INVALID_ARGUMENT,
                       "a custom operator must not add inputs or outputs to its graph");
    for (size_t i = 0; i < node.output_count && status == INGOT_OK; i++) {
        status = ingot_graph_output(e->graph, NULL, outputs[i], error);
        if (status != INGOT_OK)
            ig_error_context(error, "output %zu of the custom operator", i);
    }
    IG_TRY(status);
    return ingot_graph_to_model(e->graph, &e->body, error);
}

/* The body is released before the plan is, so its constants are copied. */
static const ig_tensor *copy_constant(ig_graph *g, const ig_weights *weights)
{
    return ig_constant(g, weights->type, weights->rank, weights->shape, weights->data);
}

static void get_tensors(const expansion *e, const ig_tensor **known, ig_ids ids,
                        const ig_tensor **tensors)
{
    for (size_t i = 0; i < ids.count; i++) {
        ig_id id = ids.items[i];
        if (id != IG_NO_VALUE && !known[id])
            known[id] = copy_constant(e->call->g, e->body->model->values.items[id].weights);
        tensors[i] = id == IG_NO_VALUE ? NULL : known[id];
    }
}

static void inline_node(const expansion *e, const ig_node *inner, const ig_operator *row,
                        const ig_tensor **known)
{
    const ig_call *outer = e->call;
    /* It stands in the model as the custom node, and has no inputs that are numbered there. */
    ig_node node = *inner;
    node.origin = outer->node->origin;
    node.inputs.items = NULL;
    ig_call call = ig_call_prepare(outer->g, &node, row, outer->context);
    call.visit = outer->context->visits[node.origin]++;
    get_tensors(e, known, inner->inputs, call.inputs);
    if (node.inputs.count == 0 && node.attribute_count == 1 &&
        node.attributes->kind == IG_ATTRIBUTE_TENSOR)
        call.outputs[0] = copy_constant(call.g, node.attributes->tensor); /* a Constant node */
    else
        ig_call_run(&call);
    for (size_t i = 0; i < node.outputs.count; i++) {
        if (ig_wants_output(&call, i))
            known[node.outputs.items[i]] = call.outputs[i];
    }
}

static void expand(void *context)
{
    expansion *e = context;
    ig_arena *arena = e->call->g->arena;
    ingot_error error = {0};
    if (build_body(e, &error) != INGOT_OK)
        ig_raise_error(arena, &error);
    const ig_model *body = e->body->model;
    const ig_operator **rows = ig_find_operators(arena, body);
    const ig_tensor **known = IG_NEW(arena, const ig_tensor *, body->values.count);
    for (size_t i = 0; i < e->fed.count; i++)
        known[body->graph->inputs.items[i]] = e->fed.items[i];
    for (size_t i = 0; i < body->graph->nodes.count; i++) {
        const ig_node *node = body->graph->nodes.items[i];
        inline_node(e, node, rows[node->type->number], known);
    }
    get_tensors(e, known, body->graph->outputs, e->call->outputs);
}

static const ig_tensor *lower_custom_graph(ig_call *call)
{
    expansion e = {.call = call};
    ingot_error error;
    ingot_status status = ig_protect(call->g->arena, expand, &e, &error);
    ingot_model_release(e.body);
    ingot_graph_release(e.graph);
    ingot_device_release(e.device);
    if (status != INGOT_OK)
        ig_raise_error(call->g->arena, &error);
    return call->outputs[0];
}

/* ---- Sets ---- */

ingot_status ingot_custom_ops_create(ingot_custom_ops **ops, ingot_error *error)
{
    IG_REQUIRE(ops, error);
    *ops = calloc(1, sizeof **ops);
    return *ops ? INGOT_OK : ig_out_of_memory(error);
}

void ingot_custom_ops_release(ingot_custom_ops *ops)
{
    if (ops)
        ig_arena_free(&ops->arena);
    free(ops);
}

typedef struct addition {
    ingot_custom_ops *ops;
    ig_custom_op op;
} addition;

static void push_operator(void *context)
{
    addition *a = context;
    ig_arena *arena = &a->ops->arena;
    a->op.domain = ig_format(arena, "%s", a->op.domain);
    a->op.row.name = ig_format(arena, "%s", a->op.row.name);
    IG_PUSH(arena, a->ops->list, a->op);
}

static ingot_status add_operator(ingot_custom_ops *ops, const char *name, ig_custom_op op,
                                 ingot_error *error)
{
    if (ig_find_custom_op(ops, op.domain, name))
        return ig_fail(error, INGOT_INVALID_ARGUMENT,
                       "there are two custom operators named '%s' in the domain '%s'", name,
                       op.domain);
    op.row = (ig_operator){.name = name,
                           .lower = op.build ? lower_custom_graph : ig_lower_custom_host,
                           .inputs = {0, IG_MANY},
                           .outputs = IG_MANY,
                           .takes = IG_TAKES_OMITTED | (op.build ? IG_TAKES_RANDOM_KEY : 0)};
    return ig_protect(&ops->arena, push_operator, &(addition){ops, op}, error);
}

ingot_status ingot_custom_ops_add_graph(ingot_custom_ops *ops, const char *domain, const char *name,
                                        ingot_custom_build_fn build, void *context,
                                        ingot_error *error)
{
    IG_REQUIRE(ops, error);
    IG_REQUIRE(domain, error);
    IG_REQUIRE(name, error);
    IG_REQUIRE(build, error);
    ig_custom_op op = {.domain = domain, .build = build, .context = context};
    return add_operator(ops, name, op, error);
}

ingot_status ingot_custom_ops_add_host(ingot_custom_ops *ops, const char *domain, const char *name,
                                       ingot_custom_infer_fn infer, ingot_custom_run_fn run,
                                       void *context, ingot_error *error)
{
    IG_REQUIRE(ops, error);
    IG_REQUIRE(domain, error);
    IG_REQUIRE(name, error);
    IG_REQUIRE(run, error);
    ig_custom_op op = {.domain = domain, .infer = infer, .run = run, .context = context};
    return add_operator(ops, name, op, error);
}
