/* Operators that call subgraphs, and those on variables. A call is inlined, a branch becomes If and
 * a loop becomes Loop. The last two also pass on the variables that their subgraphs use. */
#include "formats/tflite/reader.h"

int64_t ig_tfl_callee(const ig_tfl_reader *r, size_t index)
{
    enum { COMPOSITE_DECOMPOSITION = 1 };
    const ig_flat_table options = r->op.options;
    switch (r->op.row->code) {
    case TFL_IF:
    case TFL_WHILE:
        return index < 2 ? (int64_t)ig_flat_uint(options, (int)index, 4) : -1;
    case TFL_CALL_ONCE:
        return index < 1 ? (int64_t)ig_flat_uint(options, 0, 4) : -1;
    case TFL_STABLEHLO_COMPOSITE:
        return index < 1 ? (int64_t)ig_flat_uint(options, COMPOSITE_DECOMPOSITION, 4) : -1;
    case TFL_STABLEHLO_CASE: {
        ig_flat_vector branches = ig_flat_list(options, 0, 4);
        return index < branches.count ? (int64_t)ig_flat_uint_at(branches, index) : -1;
    }
    default:
        return -1;
    }
}

/* What passes between subgraphs: a stored value, or a variable's handle. */
typedef struct argument {
    ig_id value;
    ig_tfl_variable *handle;
} argument;

static argument argument_of(ig_tfl_reader *r, ig_tfl_tensor *t)
{
    if (t->kind == IG_TFL_RESOURCE && t->variable)
        return (argument){IG_NO_VALUE, t->variable};
    return (argument){ig_tfl_load(r, t), NULL};
}

static void bind(ig_tfl_reader *r, ig_tfl_tensor *t, argument a)
{
    if ((t->kind == IG_TFL_RESOURCE) != (a.handle != NULL))
        ig_tfl_invalid(r, "tensor '%s' and what it is given are not both handles", t->name);
    if (a.handle)
        t->variable = a.handle;
    else
        ig_tfl_store(r, t, a.value);
}

static argument *inputs_from(ig_tfl_reader *r, size_t first)
{
    argument *all = IG_NEW(r->arena, argument, r->op.inputs.count);
    for (size_t i = first; i < r->op.inputs.count; i++)
        all[i - first] = argument_of(r, ig_tfl_input(r, i));
    return all;
}

static ig_id bind_outputs(ig_tfl_reader *r, const argument *results)
{
    for (size_t i = 0; i < r->op.outputs.count; i++)
        bind(r, ig_tfl_output(r, i), results[i]);
    return IG_NO_VALUE;
}

/* Inlines one of the operator's subgraphs. */
static argument *call(ig_tfl_reader *r, size_t callee, const argument *arguments, size_t count,
                      size_t result_count)
{
    ig_check_nesting(r->arena, ++r->calls);
    ig_tfl_frame *frame = ig_tfl_new_frame(r, (uint64_t)ig_tfl_callee(r, callee));
    ig_flat_vector inputs = ig_flat_list(frame->table, SUBGRAPH_INPUTS, 4);
    ig_flat_vector outputs = ig_flat_list(frame->table, SUBGRAPH_OUTPUTS, 4);
    if (inputs.count != count || outputs.count != result_count)
        ig_tfl_invalid(r,
                       "subgraph %" PRIu64 " has %zu inputs and %zu outputs, but must have %zu "
                       "and %zu",
                       frame->number, inputs.count, outputs.count, count, result_count);
    ig_tfl_spend(r, count);
    for (size_t i = 0; i < count; i++)
        bind(r, ig_tfl_tensor_at(r, frame, ig_flat_int_at(inputs, i)), arguments[i]);
    ig_tfl_translate(r, frame);
    argument *results = IG_NEW(r->arena, argument, result_count);
    for (size_t i = 0; i < result_count; i++)
        results[i] = argument_of(r, ig_tfl_tensor_at(r, frame, ig_flat_int_at(outputs, i)));
    r->calls--;
    return results;
}

/* The planner finds attention and the norms in a decomposition, as it does anywhere else. */
static ig_id composite(ig_tfl_reader *r)
{
    const argument *arguments = inputs_from(r, 0);
    return bind_outputs(r, call(r, 0, arguments, r->op.inputs.count, r->op.outputs.count));
}

static ig_id call_once(ig_tfl_reader *r)
{
    if (r->depth > 0)
        ig_tfl_unsupported(r, "it is not supported inside a branch or a loop");
    ig_key key = IG_KEY(TFL_CALL_ONCE, (uint64_t)ig_tfl_callee(r, 0));
    if (ig_table_get(&r->visited, key))
        return IG_NO_VALUE;
    ig_table_put(r->arena, &r->visited, key, r);
    size_t count = r->variables.count;
    const ig_tfl_variable *before = ig_tfl_snapshot(r);
    call(r, 0, NULL, 0, 0);
    ig_tfl_initialize_variables(r, before, count);
    return IG_NO_VALUE;
}

/* ---- Branches ---- */

/* Translates the callees from `first` on, of which the last is taken if no other is. Each branch
 * gives the operator's results and then every variable, and those that differ pass through If. */
static argument *choose(ig_tfl_reader *r, const argument *arguments, size_t first)
{
    size_t results = r->op.outputs.count, total = results + r->variables.count;
    if (ig_tfl_callee(r, first + 1) < 0)
        return call(r, first, arguments, r->op.inputs.count - 1, results);
    ig_id condition = r->op.row->code == TFL_IF ? ig_tfl_stored(r, 0)
                                                : ig_tfl_emit(r, "Equal(#0, %d)", (int)first);
    const ig_tfl_variable *before = ig_tfl_snapshot(r);
    ig_subgraph *outer = r->graph, *branches[2];
    argument *given[2];
    ig_id *values[2];
    for (int side = 0; side < 2; side++) {
        ig_tfl_begin_graph(r);
        given[side] = side ? choose(r, arguments, first + 1)
                           : call(r, first, arguments, r->op.inputs.count - 1, results);
        values[side] = IG_NEW(r->arena, ig_id, total);
        for (size_t i = 0; i < results; i++)
            values[side][i] = given[side][i].value;
        for (size_t i = results; i < total; i++) {
            values[side][i] = r->variables.items[i - results]->now;
            r->variables.items[i - results]->now = before[i - results].now;
        }
        branches[side] = ig_tfl_leave_graph(r, outer);
    }
    ig_id_list outputs[2] = {0};
    for (size_t i = 0; i < total; i++) {
        if (i < results && given[0][i].handle != given[1][i].handle)
            ig_tfl_unsupported(r, "its branches give different variables' handles");
        for (int side = 0; side < 2 && values[0][i] != values[1][i]; side++)
            IG_PUSH(r->arena, outputs[side], values[side][i]);
    }
    for (int side = 0; side < 2; side++)
        ig_tfl_finish_graph(r, branches[side], (ig_id_list){0}, outputs[side]);
    /* A node needs an output, so the graphs of one with none are left unused. */
    const ig_id *merged =
        outputs[0].count
            ? ig_tfl_emit_many(r, outputs[0].count, "If<then_branch=%p, else_branch=%p>(%u)",
                               (void *)branches[0], (void *)branches[1], condition)
            : NULL;
    for (size_t i = 0; i < total; i++) {
        ig_id *place = i < results ? &given[0][i].value : &r->variables.items[i - results]->now;
        *place = merged && values[0][i] != values[1][i] ? *merged++ : values[0][i];
    }
    return given[0];
}

static ig_id branch(ig_tfl_reader *r)
{
    ig_tfl_input(r, 0);
    if (ig_tfl_callee(r, 0) < 0)
        ig_tfl_invalid(r, "it has no branches");
    return bind_outputs(r, choose(r, inputs_from(r, 1), 0));
}

/* ---- Loops ---- */

enum { CONDITION, BODY };

/* Whether the body gives this argument back as it is. Such a one is not carried, so that weights
 * stay constants. */
static bool is_invariant(ig_tfl_reader *r, size_t index)
{
    ig_flat_table body = ig_flat_child_at(ig_flat_list(r->root, ROOT_SUBGRAPHS, 4),
                                          (uint64_t)ig_tfl_callee(r, BODY));
    return ig_flat_int_at(ig_flat_list(body, SUBGRAPH_INPUTS, 4), index) ==
           ig_flat_int_at(ig_flat_list(body, SUBGRAPH_OUTPUTS, 4), index);
}

/* Loop tests its condition at the end of its body, so the condition is translated twice. */
static ig_id loop(ig_tfl_reader *r)
{
    size_t count = r->op.inputs.count;
    if (r->op.outputs.count != count)
        ig_tfl_invalid(r, "it has %zu inputs, but %zu outputs", count, r->op.outputs.count);
    argument *outside = inputs_from(r, 0), *inside = IG_COPY(r->arena, argument, outside, count);
    ig_id first_condition = call(r, CONDITION, outside, count, 1)->value;
    const ig_tfl_variable *before = ig_tfl_snapshot(r);

    ig_subgraph *outer = ig_tfl_begin_graph(r);
    ig_id_list inputs = {0}, outputs = {0}, starts = {0};
    for (int i = 0; i < 2; i++) /* the iteration's number and the condition */
        IG_PUSH(r->arena, inputs, ig_model_add_value(r->model, NULL));
    for (size_t i = 0; i < count; i++) {
        if (!outside[i].handle && !is_invariant(r, i))
            inside[i].value = ig_model_add_value(r->model, NULL);
    }
    for (size_t i = 0; i < r->variables.count; i++)
        r->variables.items[i]->now = ig_model_add_value(r->model, NULL);
    const ig_tfl_variable *at_top = ig_tfl_snapshot(r);
    const argument *next = call(r, BODY, inside, count, count);
    ig_id next_condition = call(r, CONDITION, next, count, 1)->value;
    if (first_condition == IG_NO_VALUE)
        ig_tfl_invalid(r, "its condition is a variable's handle");
    IG_PUSH(r->arena, outputs, next_condition);

    IG_LIST(ig_id *) places = {0};
    for (size_t i = 0; i < count + r->variables.count; i++) {
        size_t k = i - count;
        ig_tfl_variable *v = i < count ? NULL : r->variables.items[k];
        if (!v && next[i].handle != outside[i].handle)
            ig_tfl_unsupported(r, "its body changes a variable's handle");
        ig_id last = v ? v->now : next[i].value, *place = v ? &v->now : &outside[i].value;
        if (v)
            v->now = before[k].now;
        if (v ? v->accesses == before[k].accesses : inside[i].value == outside[i].value)
            continue;
        IG_PUSH(r->arena, starts, *place);
        IG_PUSH(r->arena, inputs, v ? at_top[k].now : inside[i].value);
        IG_PUSH(r->arena, outputs, last);
        IG_PUSH(r->arena, places, place);
    }
    ig_subgraph *body = ig_tfl_leave_graph(r, outer);
    ig_tfl_finish_graph(r, body, inputs, outputs);
    if (places.count > 0) {
        const ig_id *ends = ig_tfl_emit_many(r, places.count, "Loop<body=%p>(_, %u, %p)",
                                             (void *)body, first_condition, (void *)&starts);
        for (size_t i = 0; i < places.count; i++)
            *places.items[i] = ends[i];
    }
    return bind_outputs(r, outside);
}

/* ---- Variables ---- */

static ig_id variable_handle(ig_tfl_reader *r)
{
    bind(r, ig_tfl_output(r, 0), (argument){IG_NO_VALUE, ig_tfl_named_variable(r, r->op.options)});
    return IG_NO_VALUE;
}

static ig_tfl_variable *accessed(ig_tfl_reader *r, const ig_tfl_tensor *like)
{
    ig_tfl_variable *v = argument_of(r, ig_tfl_input(r, 0)).handle;
    if (!v)
        ig_tfl_invalid(r, "its first input is not a variable's handle");
    return ig_tfl_access(r, v, like);
}

static ig_id read_variable(ig_tfl_reader *r)
{
    return accessed(r, ig_tfl_output(r, 0))->now;
}

static ig_id assign_variable(ig_tfl_reader *r)
{
    ig_id value = ig_tfl_stored(r, 1);
    accessed(r, ig_tfl_input(r, 1))->now = value;
    return IG_NO_VALUE;
}

const ig_tfl_row ig_tfl_control[] = {{TFL_ASSIGN_VARIABLE, .translate = assign_variable},
                                     {TFL_CALL_ONCE, .translate = call_once},
                                     {TFL_IF, .translate = branch},
                                     {TFL_READ_VARIABLE, IG_TFL_MOVES, .translate = read_variable},
                                     {TFL_STABLEHLO_CASE, .translate = branch},
                                     {TFL_STABLEHLO_COMPOSITE, .translate = composite},
                                     {TFL_VAR_HANDLE, .translate = variable_handle},
                                     {TFL_WHILE, .translate = loop},
                                     {0}};
