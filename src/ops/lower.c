#include "ops/lower.h"

#include "ops/aten/table.h"
#include "ops/extension.h"
#include "ops/growth/growth.h"
#include "ops/mps/table.h"
#include "ops/onnx/table.h"

/* ---- Checking a model ---- */

typedef struct checking {
    ig_arena arena;
    const ig_model *model;
    const ig_node *node; /* being checked */
} checking;

/* The row for each of the model's operators; null where there is none. */
static const ig_operator **find_operators(ig_arena *arena, const ig_model *model)
{
    const ig_operator **rows = IG_NEW(arena, const ig_operator *, model->op_types.count);
    for (size_t i = 0; i < model->op_types.count; i++) {
        const ig_op_type *type = model->op_types.items[i];
        rows[i] = ig_onnx_operator(type);
        rows[i] = rows[i] ? rows[i] : ig_extension_operator(type);
        rows[i] = rows[i] ? rows[i] : ig_mps_operator(arena, type);
        rows[i] = rows[i] ? rows[i] : ig_aten_operator(arena, type);
    }
    return rows;
}

static void describe_unsupported(ig_arena *arena, ig_text *list, const ig_op_type *type)
{
    ig_append(arena, list, "%s%s%s%s", list->length ? ", " : "", type->domain,
              type->domain[0] ? "." : "", type->name);
    ig_op_type newest = *type;
    newest.version = IG_NEWEST_OPSET;
    if (ig_onnx_operator(&newest))
        ig_append(arena, list, " in opset %" PRId64, type->version);
    ig_append(arena, list, " (%zu node%s)", type->uses, type->uses == 1 ? "" : "s");
}

static void check_model(void *context)
{
    checking *c = context;
    const ig_model *model = c->model;
    const ig_operator **rows = find_operators(&c->arena, model);
    ig_text missing = {0};
    for (size_t i = 0; i < model->op_types.count; i++) {
        const ig_op_type *type = model->op_types.items[i];
        if (!type->domain[0] && type->version > IG_NEWEST_OPSET)
            ig_raise(&c->arena, INGOT_UNSUPPORTED,
                     "opset %" PRId64 " is not supported; the newest that is known is %d",
                     type->version, IG_NEWEST_OPSET);
        if (!rows[i])
            describe_unsupported(&c->arena, &missing, type);
    }
    if (missing.length > 0)
        ig_raise(&c->arena, INGOT_UNSUPPORTED, "unsupported operators: %s", missing.chars);
    for (size_t i = 0; i < model->nodes.count; i++) {
        c->node = model->nodes.items[i];
        ig_operator_check(&c->arena, rows[c->node->type->number], c->node);
    }
}

static void name_node(ingot_error *error, const ig_node *node)
{
    if (node)
        ig_error_context(error, "%s '%s'", node->type->name, node->name);
}

ingot_status ig_check_operators(const ig_model *model, ingot_error *error)
{
    checking c = {.model = model};
    ingot_status status = ig_protect(&c.arena, check_model, &c, error);
    ig_arena_free(&c.arena);
    if (status != INGOT_OK) {
        name_node(error, c.node);
        ig_error_context(error, "%s", model->source);
    }
    return status;
}

void ig_find_fp32_operators(ig_arena *arena, const ig_model *model, bool *keeps)
{
    const ig_operator **rows = find_operators(arena, model);
    for (size_t n = 0; n < model->nodes.count; n++)
        keeps[n] |=
            (rows[model->nodes.items[n]->type->number]->takes & IG_TAKES_FULL_PRECISION) != 0;
}

bool ig_may_draw(ig_arena *arena, const ig_model *model)
{
    const ig_operator **rows = find_operators(arena, model);
    for (size_t i = 0; i < model->op_types.count; i++) {
        if (rows[i] && (rows[i]->takes & IG_TAKES_RANDOM_KEY))
            return true;
    }
    return false;
}

/* ---- Lowering ---- */

typedef struct binding {
    const ig_tensor *tensor;
    size_t live_place; /* 1 + its place in the list of live values, else 0 */
} binding;

typedef struct lowering {
    ig_lowering_context context; /* first, so that a call leads back here */
    ig_graph *g;
    const ig_model *model;
    ig_host *host;
    const ig_tensor *const *inputs;
    const ig_tensor **outputs;
    const ig_operator **rows;
    binding *bindings;     /* for each of the model's values */
    IG_LIST(ig_id) live;   /* those that are computed at run time and have a use to come */
    ig_table evaluated;    /* from a value's key to its elements */
    ig_value_list listed;  /* for the latest fetch */
    ig_table listed_parts; /* of sequences, for any fetch */
    const ig_call *open_calls[IG_MAX_NESTING + 1]; /* the current node and those around it */
    int depth;
    const ig_node *blamed; /* for whatever is raised */
} lowering;

static void release(lowering *l, ig_id id)
{
    size_t place = l->bindings[id].live_place;
    if (place == 0)
        return;
    ig_id last = l->live.items[--l->live.count];
    l->live.items[place - 1] = last;
    l->bindings[last].live_place = place;
    l->bindings[id].live_place = 0;
}

static void bind(lowering *l, ig_ids ids, const ig_tensor *const *tensors)
{
    for (size_t i = 0; i < ids.count; i++) {
        ig_id id = ids.items[i];
        if (id == IG_NO_VALUE || l->model->values.items[id].last_use == IG_NEVER_USED)
            continue;
        release(l, id); /* looking ahead in a loop may have skipped its last use */
        l->bindings[id].tensor = tensors[i];
        if (ig_as_sequence(tensors[i]) || !tensors[i]->value->is_constant) {
            IG_PUSH(l->g->arena, l->live, id);
            l->bindings[id].live_place = l->live.count;
        }
    }
}

static void look_up(lowering *l, ig_ids ids, const ig_tensor **tensors)
{
    for (size_t i = 0; i < ids.count; i++) {
        if (ids.items[i] == IG_NO_VALUE)
            continue;
        binding *b = &l->bindings[ids.items[i]];
        if (!b->tensor)
            b->tensor = ig_weights_tensor(l->g, l->model->values.items[ids.items[i]].weights);
        tensors[i] = b->tensor;
    }
}

static void list_value(lowering *l, const ig_tensor *t)
{
    if (!t->value->is_constant)
        IG_PUSH(l->g->arena, l->listed, t->value);
}

/* A long part is listed only once: the read after it was made has kept what it needs. */
static void list_elements(lowering *l, const ig_rope *part)
{
    enum { LONG_PART = 64 };
    if (!part)
        return;
    if (part->count >= LONG_PART) {
        if (ig_table_get(&l->listed_parts, IG_KEY((uintptr_t)part)))
            return;
        ig_table_put(l->g->arena, &l->listed_parts, IG_KEY((uintptr_t)part), part);
    }
    list_elements(l, part->sides[0]);
    list_value(l, part->item);
    list_elements(l, part->sides[1]);
}

static void list_live(lowering *l, const ig_tensor *t)
{
    if (ig_as_sequence(t))
        list_elements(l, ig_as_sequence(t)->elements);
    else
        list_value(l, t);
}

static const void *fetch(lowering *l, ig_value *value)
{
    l->listed.count = 0;
    for (size_t i = 0; i < l->live.count; i++)
        list_live(l, l->bindings[l->live.items[i]].tensor);
    for (int depth = 0; depth < l->depth; depth++) {
        for (size_t i = 0; i < l->open_calls[depth]->held.count; i++)
            list_live(l, l->open_calls[depth]->held.items[i]);
    }
    return l->host->fetch(l->host, value, l->listed.items, l->listed.count);
}

static const void *evaluate(const ig_call *call, ig_value *value)
{
    lowering *l = (lowering *)call->context;
    const void *data = ig_table_get(&l->evaluated, value->key);
    if (data)
        return data;
    if (!value->is_constant)
        ig_growth_check_fetch(l->host->growth, value);
    l->blamed = NULL; /* the host runs earlier nodes, and names the one that fails */
    data = value->is_constant ? l->host->fold(l->host, value) : fetch(l, value);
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
    look_up(l, node->inputs, call.inputs);
    l->open_calls[l->depth++] = &call;
    ig_growth_run(l->host->growth, &call);
    l->open_calls[--l->depth] = NULL;
    for (size_t i = 0; i < node->uses.count; i++) {
        if (l->model->values.items[node->uses.items[i]].last_use == node->origin)
            release(l, node->uses.items[i]);
    }
    bind(l, node->outputs, call.outputs);
}

static void lower_graph(lowering *l, const ig_subgraph *graph, const ig_tensor *const *inputs,
                        const ig_tensor **outputs)
{
    bind(l, graph->inputs, inputs);
    for (size_t i = 0; i < graph->nodes.count; i++)
        lower_node(l, graph->nodes.items[i]);
    look_up(l, graph->outputs, outputs);
    for (size_t i = 0; i < graph->outputs.count; i++) {
        if (graph->outputs.items[i] >= graph->first_value)
            release(l, graph->outputs.items[i]);
    }
}

static void run_subgraph(const ig_call *call, const ig_subgraph *graph,
                         const ig_tensor *const *inputs, const ig_tensor **outputs)
{
    lowering *l = (lowering *)call->context;
    ig_check_node_count(l->g->arena,
                        ++l->context.work); /* so that a loop with an empty body ends too */
    lower_graph(l, graph, inputs, outputs);
    l->blamed = call->node;
    l->g->origin = call->node->origin;
    ig_growth_check_results(l->host->growth, call, outputs, graph->outputs.count);
}

static void lower_model(void *context)
{
    lowering *l = context;
    const ig_model *model = l->model;
    l->rows = find_operators(l->g->arena, model);
    l->context.visits = IG_NEW(l->g->arena, uint32_t, model->nodes.count);
    l->bindings = IG_NEW(l->g->arena, binding, model->values.count);
    for (size_t i = 0; i < model->input_count; i++)
        ig_expect_within_limits(l->g, (size_t)l->inputs[i]->rank, l->inputs[i]->shape);
    lower_graph(l, model->graph, l->inputs, l->outputs);
    for (size_t i = 0; i < model->output_count + model->state_count; i++) {
        bool is_state = i >= model->output_count;
        const ingot_value_info *declared =
            is_state ? &model->states[i - model->output_count].info : &model->outputs[i];
        l->blamed = model->values.items[model->graph->outputs.items[i]].producer;
        if (ig_as_sequence(l->outputs[i]))
            ig_unsupported(l->g, "output '%s' is a sequence; only tensors are supported as outputs",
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
    lowering l = {{evaluate, run_subgraph, model, .growth = host->growth, .random = &host->random},
                  g,
                  model,
                  host,
                  .inputs = inputs,
                  .outputs = outputs};
    ingot_error error;
    if (ig_protect(g->arena, lower_model, &l, &error) != INGOT_OK) {
        name_node(&error, l.blamed);
        ig_raise_error(g->arena, &error);
    }
    g->origin = IG_NO_ORIGIN;
}
