/* Predicts how many nodes a Loop will unroll to, from its trip count or by lowering only its
 * condition. */
#include "ops/onnx/look_ahead.h"

#include <string.h>

/* ---- Loops that a trip count ends ---- */

/* What a Loop did when it was last lowered. */
typedef struct past_loop {
    const ig_subgraph *body;
    uint64_t iterations;
} past_loop;

void ig_note_iterations(const ig_call *call, const ig_subgraph *body, uint64_t iterations)
{
    ig_table *loops = &call->context->past_loops;
    past_loop *past = ig_table_get(loops, IG_KEY(call->node->origin));
    if (!past) {
        past = IG_NEW(call->g->arena, past_loop, 1);
        ig_table_put(call->g->arena, loops, IG_KEY(call->node->origin), past);
    }
    *past = (past_loop){body, iterations};
}

static bool is_made_by(const ig_model *model, ig_id id, const char *op)
{
    const ig_node *producer = model->values.items[id].producer;
    return producer && !strcmp(producer->type->name, op);
}

static ig_id before_copies(const ig_model *model, const ig_subgraph *within, ig_id id)
{
    while (id >= within->first_value && is_made_by(model, id, "Identity"))
        id = model->values.items[id].producer->inputs.items[0];
    return id;
}

/* Whether a value is omitted, or the same in each iteration of the body `outer`. */
static bool is_invariant(const ig_model *model, const ig_subgraph *outer, ig_id id)
{
    if (id == IG_NO_VALUE)
        return true;
    id = before_copies(model, outer, id);
    return id < outer->first_value || model->values.items[id].weights ||
           is_made_by(model, id, "Constant");
}

/* Whether a Loop's body only passes on the condition that it was given, or one that is invariant in
 * `outer`. */
static bool keeps_condition(const ig_model *model, const ig_subgraph *outer,
                            const ig_subgraph *body)
{
    ig_id result = body->outputs.items[0];
    return before_copies(model, body, result) == body->inputs.items[1] ||
           is_invariant(model, outer, result);
}

/* What an iteration of `body`, which is `outer` or lies in it, is sure to lower again. It has been
 * lowered once, so this is within the limit. */
static uint64_t repeated_work(const ig_lowering_context *around, const ig_subgraph *outer,
                              const ig_subgraph *body)
{
    const ig_model *model = around->model;
    uint64_t work = 1 + body->nodes.count;
    for (size_t n = 0; n < body->nodes.count; n++) {
        const ig_node *node = body->nodes.items[n];
        const past_loop *past = ig_table_get(&around->past_loops, IG_KEY(node->origin));
        if (past && past->iterations > 0 && is_invariant(model, outer, node->inputs.items[0]) &&
            is_invariant(model, outer, node->inputs.items[1]) &&
            keeps_condition(model, outer, past->body))
            work += past->iterations * repeated_work(around, outer, past->body);
    }
    return work;
}

void ig_check_trip_count(const ig_call *call, const ig_subgraph *body, int64_t iterations)
{
    if (keeps_condition(call->context->model, body, body))
        ig_check_node_count(call->g->arena, (uint64_t)ig_min(iterations, IG_MAX_NODES + 1) *
                                                repeated_work(call->context, body, body));
}

/* ---- Loops that a computed condition ends ---- */

/* The values of the body that its condition depends on, in this iteration or a later one. */
static ig_table find_deciders(const ig_call *call, const ig_subgraph *body)
{
    ig_arena *arena = call->g->arena;
    ig_table deciders = {0}, sources = {0};
    for (size_t i = 1; i < body->inputs.count; i++)
        ig_table_put(arena, &sources, IG_KEY(body->inputs.items[i]), &body->outputs.items[i - 1]);
    ig_id_list waiting = {0};
    IG_PUSH(arena, waiting, body->outputs.items[0]);
    while (waiting.count > 0) {
        ig_id id = waiting.items[--waiting.count];
        if (id < body->first_value || ig_table_get(&deciders, IG_KEY(id)))
            continue;
        ig_table_put(arena, &deciders, IG_KEY(id), body);
        const ig_id *source = ig_table_get(&sources, IG_KEY(id));
        if (source)
            IG_PUSH(arena, waiting, *source);
        const ig_node *producer = call->context->model->values.items[id].producer;
        for (size_t i = 0; producer && i < producer->uses.count; i++)
            IG_PUSH(arena, waiting, producer->uses.items[i]);
    }
    return deciders;
}

/* The body without the nodes and states that decide nothing. `arguments` gets the other states,
 * after an entry for the iteration's number. */
static ig_subgraph cut_down(const ig_call *call, const ig_subgraph *body,
                            const ig_tensor **arguments)
{
    ig_arena *arena = call->g->arena;
    ig_table deciders = find_deciders(call, body);
    ig_id_list inputs = {0}, outputs = {0};
    IG_PUSH(arena, inputs, body->inputs.items[0]);
    for (size_t i = 1; i < body->inputs.count; i++) {
        /* The condition stays, although the body may not read it, or even name it. */
        if (i > 1 && !ig_table_get(&deciders, IG_KEY(body->inputs.items[i])))
            continue;
        arguments[inputs.count] = call->held.items[i - 1];
        IG_PUSH(arena, inputs, body->inputs.items[i]);
        IG_PUSH(arena, outputs, body->outputs.items[i - 1]);
    }
    ig_subgraph part = {.first_value = body->first_value,
                        .inputs = {inputs.items, inputs.count},
                        .outputs = {outputs.items, outputs.count},
                        .captures = body->captures};
    for (size_t n = 0; n < body->nodes.count; n++) {
        ig_node *node = body->nodes.items[n];
        bool decides = false;
        for (size_t i = 0; i < node->outputs.count; i++)
            decides |= ig_table_get(&deciders, IG_KEY(node->outputs.items[i])) != NULL;
        if (decides)
            IG_PUSH(arena, part.nodes, node);
    }
    return part;
}

/* False also for a condition that only a run can tell, or that the loop will refuse. */
static bool surely_holds(const ig_call *call, const ig_tensor *condition)
{
    return !ig_as_sequence(condition) && condition->value->is_constant &&
           condition->type == INGOT_BOOL &&
           ig_read_scalar(call, condition, "the condition").integer;
}

void ig_look_ahead(const ig_call *call, const ig_subgraph *body, int64_t iteration,
                   int64_t iterations)
{
    ig_graph *g = call->g;
    ig_lowering_context *around = call->context;
    const ig_tensor **arguments = IG_NEW(g->arena, const ig_tensor *, body->inputs.count);
    const ig_tensor **results = IG_NEW(g->arena, const ig_tensor *, body->inputs.count);
    ig_subgraph part = cut_down(call, body, arguments);
    size_t skipped = body->nodes.count - part.nodes.count, node_count = around->model->nodes.count;
    if (skipped == 0)
        return;
    const uint64_t work = around->work;
    const uint32_t *visits = IG_COPY(g->arena, uint32_t, around->visits, node_count);
    for (; iteration < iterations && surely_holds(call, arguments[1]); iteration++) {
        around->work += skipped;
        arguments[0] = ig_constant(g, INGOT_INT64, 0, NULL, &iteration);
        around->run(call, &part, arguments, results);
        for (size_t i = 0; i < part.outputs.count; i++)
            arguments[1 + i] = results[i];
    }
    around->work = work;
    memcpy(around->visits, visits, node_count * sizeof *visits);
}
