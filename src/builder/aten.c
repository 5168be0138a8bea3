/* The public calls of aten.h: from a caller's list of ATen calls to a model's nodes. */
#include "ingot/aten.h"

#include <string.h>

#include "formats/executorch/nodes.h"
#include "ops/aten/table.h"
#include "ops/lower.h"
#include "runtime/checks.h"

enum { IF_OPSET = 21 };

typedef struct aten_reader {
    ig_model *model;
    const ingot_aten_graph *given;
    ig_id *ids; /* of each given value; IG_NO_VALUE until it is made, and after its branch */
    size_t next_call;
} aten_reader;

#define refuse(r, ...) ig_raise(&(r)->model->arena, INGOT_INVALID_ARGUMENT, __VA_ARGS__)

static const char *own_text(const aten_reader *r, const char *text)
{
    return ig_format(&r->model->arena, "%s", text ? text : "");
}

/* ---- Values ---- */

static const ingot_aten_value *value_at(const aten_reader *r, ingot_aten_id index)
{
    if (index < 0 || (size_t)index >= r->given->value_count)
        refuse(r, "there is no value %" PRId32 ", since the graph has %zu", index,
               r->given->value_count);
    const ingot_aten_value *value = &r->given->values[index];
    const ingot_value_info *info = &value->info;
    if (info->rank > INGOT_MAX_RANK)
        ig_raise(&r->model->arena, INGOT_LIMIT_EXCEEDED,
                 "value %" PRId32 " has rank %d, past the limit of %d", index, info->rank,
                 INGOT_MAX_RANK);
    if (info->rank < 0 || (info->rank > 0 && !info->shape) ||
        (info->type && !ingot_type_size(info->type)))
        refuse(r, "value %" PRId32 " needs a shape and a known type", index);
    return value;
}

static ig_declared declared_at(const aten_reader *r, ingot_aten_id index)
{
    const ingot_value_info *info = &value_at(r, index)->info;
    ig_declared declared = {.type = info->type,
                            .rank = info->rank,
                            .shape = IG_COPY(&r->model->arena, int64_t, info->shape, info->rank),
                            .is_static = info->type != 0};
    for (int axis = 0; axis < info->rank; axis++)
        declared.is_static &= info->shape[axis] >= 0;
    if (declared.is_static)
        declared.count = ig_capped_count((size_t)info->rank, info->shape);
    return declared;
}

static const ig_weights *weights_at(const aten_reader *r, ingot_aten_id index)
{
    ig_declared declared = declared_at(r, index);
    if (!declared.is_static)
        refuse(r,
               "value %" PRId32 " is a constant or a state, so it needs a type and a fixed shape",
               index);
    const void *data = value_at(r, index)->data;
    return data ? ig_declared_weights(r->model, declared, 0, (ig_bytes){data, SIZE_MAX},
                                      (size_t)index)
                : NULL;
}

static ingot_value_info info_at(const aten_reader *r, ingot_aten_id index, const char *name)
{
    ingot_value_info info = value_at(r, index)->info;
    if (!name)
        refuse(r, "value %" PRId32 " is an input, a state or an output, so it needs a name", index);
    const char **names = IG_NEW(&r->model->arena, const char *, info.rank);
    int64_t *shape = IG_NEW(&r->model->arena, int64_t, info.rank);
    for (int axis = 0; axis < info.rank; axis++) {
        shape[axis] = ig_max(info.shape[axis], -1);
        names[axis] =
            own_text(r, shape[axis] < 0 && info.shape_names ? info.shape_names[axis] : "");
    }
    return (ingot_value_info){own_text(r, name), info.type, info.rank, shape, names};
}

static ig_id_list read_ids(const aten_reader *r, const ingot_aten_id *indices, size_t count,
                           bool allows_none)
{
    ig_id_list list = {0};
    for (size_t i = 0; i < count; i++) {
        ig_id id = IG_NO_VALUE;
        if (indices[i] != INGOT_ATEN_NONE || !allows_none) {
            value_at(r, indices[i]);
            id = r->ids[indices[i]];
            if (id == IG_NO_VALUE)
                refuse(r, "value %" PRId32 " is used where no call has made it", indices[i]);
        }
        IG_PUSH(&r->model->arena, list, id);
    }
    return list;
}

static ig_ids operands_of(const aten_reader *r, const ingot_aten_call *call)
{
    ig_id_list list = read_ids(r, call->operands, call->operand_count, false);
    return (ig_ids){list.items, list.count};
}

static void define_results(const aten_reader *r, const ingot_aten_call *call, const ig_id *ids)
{
    for (size_t i = 0; i < call->result_count; i++) {
        value_at(r, call->results[i]);
        if (r->ids[call->results[i]] != IG_NO_VALUE)
            refuse(r, "value %" PRId32 " is made twice", call->results[i]);
        r->ids[call->results[i]] = ids[i];
    }
    if (call->name && call->name[0])
        r->model->nodes.items[r->model->nodes.count - 1]->name = own_text(r, call->name);
}

/* ---- Calls ---- */

static void add_call(const aten_reader *r, ig_subgraph *graph, const ingot_aten_call *call)
{
    ig_arena *arena = &r->model->arena;
    const char *colons = strstr(call->op, "::");
    if (!colons || call->result_count == 0 || call->item_count > call->operand_count)
        refuse(r, "the call of '%s' needs a namespace, a result, and an operand for each item",
               call->op);
    ig_id_list operands = read_ids(r, call->operands, call->operand_count, true);
    ig_torch_call made = {.domain = ig_format(arena, "%.*s", (int)(colons - call->op), call->op),
                          .name = own_text(r, colons + 2),
                          .text = call->text ? own_text(r, call->text) : NULL};
    for (size_t i = 0; i < operands.count; i++) {
        ig_id_list *list = i + call->item_count < operands.count ? &made.arguments : &made.items;
        IG_PUSH(arena, *list, operands.items[i]);
    }
    ig_declared *results = IG_NEW(arena, ig_declared, call->result_count);
    for (size_t i = 0; i < call->result_count; i++)
        results[i] = declared_at(r, call->results[i]);
    define_results(r, call, ig_add_call(r->model, graph, &made, results, call->result_count));
}

static const ingot_aten_call *add_calls(aten_reader *r, ig_subgraph *graph, int depth);

/* Adds the calls up to the one named `end`, and returns that. */
static const ingot_aten_call *add_branch(aten_reader *r, const char *end, int depth,
                                         ig_attribute *attribute)
{
    ig_subgraph *branch = IG_NEW(&r->model->arena, ig_subgraph, 1);
    branch->first_value = (ig_id)r->model->values.count;
    size_t first_call = r->next_call;
    const ingot_aten_call *last = add_calls(r, branch, depth);
    if (!last || strcmp(last->op, end) != 0)
        refuse(r, "a branch of prim::If must end with %s", end);
    branch->outputs = operands_of(r, last);
    ig_subgraph_finish(r->model, branch);
    for (const ingot_aten_call *call = &r->given->calls[first_call]; call < last; call++) {
        for (size_t i = 0; i < call->result_count; i++) {
            value_at(r, call->results[i]);
            r->ids[call->results[i]] = IG_NO_VALUE;
        }
    }
    *attribute = (ig_attribute){attribute->name, IG_ATTRIBUTE_GRAPH, 1, .graph = branch};
    return last;
}

static void add_if(aten_reader *r, ig_subgraph *graph, const ingot_aten_call *call, int depth)
{
    ig_arena *arena = &r->model->arena;
    ig_check_nesting(arena, depth);
    ig_attribute branches[] = {{.name = "then_branch"}, {.name = "else_branch"}};
    ig_ids condition = operands_of(r, call);
    add_branch(r, "prim::Else", depth, &branches[0]);
    const ingot_aten_call *end = add_branch(r, "prim::EndIf", depth, &branches[1]);
    ig_id *results = IG_NEW(arena, ig_id, end->result_count);
    for (size_t i = 0; i < end->result_count; i++)
        results[i] = ig_model_add_value(r->model, NULL);
    ig_node node = {.name = "",
                    .type = ig_model_op_type(r->model, "", "If", IF_OPSET),
                    .inputs = condition,
                    .outputs = {results, end->result_count},
                    .attributes = IG_COPY(arena, ig_attribute, branches, IG_COUNT(branches)),
                    .attribute_count = IG_COUNT(branches)};
    ig_model_add_node(r->model, graph, &node);
    define_results(r, end, results);
}

/* Returns the call that ends a branch, or null after the last of all. */
static const ingot_aten_call *add_calls(aten_reader *r, ig_subgraph *graph, int depth)
{
    while (r->next_call < r->given->call_count) {
        const ingot_aten_call *call = &r->given->calls[r->next_call++];
        if (!call->op || (call->operand_count && !call->operands) ||
            (call->result_count && !call->results))
            refuse(r, "call %zu has a null operator or list", r->next_call - 1);
        if (!strcmp(call->op, "prim::Else") || !strcmp(call->op, "prim::EndIf"))
            return call;
        if (!strcmp(call->op, "prim::If"))
            add_if(r, graph, call, depth + 1);
        else
            add_call(r, graph, call);
    }
    return NULL;
}

/* ---- The graph ---- */

static void add_inputs_and_constants(const aten_reader *r, ig_subgraph *graph)
{
    ig_model *model = r->model;
    size_t inputs = r->given->input_count, sources = inputs + r->given->state_count;
    ingot_value_info *infos = IG_NEW(&model->arena, ingot_value_info, inputs);
    ig_state *states = IG_NEW(&model->arena, ig_state, r->given->state_count);
    for (size_t i = 0; i < r->given->value_count; i++) {
        ingot_aten_id index = (ingot_aten_id)i;
        const ingot_aten_value *value = value_at(r, index);
        if (i < inputs && !value->info.type)
            refuse(r, "input %zu needs a type", i);
        if (i < inputs)
            infos[i] = info_at(r, index, value->info.name);
        else if (i < sources)
            states[i - inputs] =
                (ig_state){info_at(r, index, value->info.name), weights_at(r, index)};
        r->ids[i] = i < sources   ? ig_model_add_value(model, NULL)
                    : value->data ? ig_model_add_value(model, weights_at(r, index))
                                  : IG_NO_VALUE;
    }
    graph->inputs = (ig_ids){IG_COPY(&model->arena, ig_id, r->ids, sources), sources};
    model->inputs = infos;
    model->input_count = inputs;
    model->states = states;
    model->state_count = r->given->state_count;
}

static void read_graph(void *context)
{
    aten_reader *r = context;
    ig_model *model = r->model;
    const ingot_aten_graph *given = r->given;
    size_t count = given->value_count;
    if (count > INT32_MAX || given->input_count > count ||
        given->state_count > count - given->input_count)
        refuse(r, "%zu values cannot hold the graph's inputs and states", count);
    if (given->output_count == 0 || !given->outputs || !given->output_names || !given->values ||
        (given->call_count && !given->calls))
        refuse(r, "the graph needs its values, its calls, and an output with a name");
    ig_subgraph *graph = IG_NEW(&model->arena, ig_subgraph, 1);
    r->ids = IG_NEW(&model->arena, ig_id, count);
    add_inputs_and_constants(r, graph);
    if (add_calls(r, graph, 0))
        refuse(r, "call %zu ends a branch, but follows no prim::If", r->next_call - 1);
    ingot_value_info *infos = IG_NEW(&model->arena, ingot_value_info, given->output_count);
    for (size_t i = 0; i < given->output_count; i++)
        infos[i] = info_at(r, given->outputs[i], given->output_names[i]);
    ig_id_list outputs =
        read_ids(r, given->outputs, given->output_count + given->state_count, false);
    graph->outputs = (ig_ids){outputs.items, outputs.count};
    model->outputs = infos;
    model->output_count = given->output_count;
    ig_finish_main_graph(model, graph);
}

bool ingot_aten_has_operator(const char *op)
{
    static const char own[] = "aten::";
    return op && ig_aten_find(strncmp(op, own, strlen(own)) ? op : op + strlen(own));
}

ingot_status ingot_aten_create_model(const ingot_aten_graph *graph, ingot_model **model,
                                     ingot_error *error)
{
    IG_REQUIRE(model, error);
    *model = NULL;
    IG_REQUIRE(graph, error);
    ingot_aten_graph given;
    ingot_model *made;
    IG_TRY(ig_read_options(&given, sizeof given, graph, error));
    IG_TRY(ig_create_empty_model(NULL, &made, error));
    made->model->source = "the graph";
    aten_reader r = {.model = made->model, .given = &given};
    ingot_status status = ig_protect(&made->model->arena, read_graph, &r, error);
    if (status == INGOT_OK)
        status = ig_check_operators(made->model, error);
    if (status == INGOT_OK)
        *model = made;
    else
        ingot_model_release(made);
    return status;
}
