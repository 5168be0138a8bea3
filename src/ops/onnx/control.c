/* Control flow. Conditions are read on the host, so only the branch that is taken is lowered, and
 * loops are unrolled. */
#include "ops/onnx/look_ahead.h"
#include "ops/onnx/table.h"

static bool holds(const ig_call *call, const ig_tensor *condition)
{
    if (condition->type != INGOT_BOOL)
        ig_invalid(call->g, "the condition is %s, not bool", ingot_type_name(condition->type));
    return ig_read_scalar(call, condition, "the condition").integer;
}

static const ig_tensor *lower_if(ig_call *call)
{
    const char *name = holds(call, call->inputs[0]) ? "then_branch" : "else_branch";
    call->context->run(call, ig_onnx_subgraph(call, name, 0, call->node->outputs.count), NULL,
                       call->outputs);
    return call->outputs[0];
}

/* A loop in progress. Its body takes the states and then anything else, and gives the next states
 * and then the slices that are gathered. */
typedef struct loop {
    ig_call *call;
    const ig_subgraph *body;
    size_t state_count, gathered_count, iterations;
    const ig_tensor **arguments, **results;
    ig_tensor_list slices; /* of each iteration so far */
} loop;

/* The call holds the results of the latest iteration, states first. Earlier slices are not held:
 * each read of a condition would walk them all, and earlier segments have kept what they need. */
static loop start_loop(ig_call *call, const ig_subgraph *body, const ig_tensor *const *states,
                       size_t state_count)
{
    ig_arena *arena = call->g->arena;
    for (size_t i = 0; i < state_count; i++) {
        if (!states[i])
            ig_invalid(call->g, "a state has no initial value");
        IG_PUSH(arena, call->held, states[i]);
    }
    loop l = {.call = call,
              .body = body,
              .state_count = state_count,
              .gathered_count = body->outputs.count - state_count};
    l.arguments = IG_NEW(arena, const ig_tensor *, body->inputs.count);
    l.results = IG_NEW(arena, const ig_tensor *, body->outputs.count);
    return l;
}

/* The states go to the arguments from `first_state` on; the others are already in place. */
static void run_body(loop *l, size_t first_state)
{
    for (size_t i = 0; i < l->state_count; i++)
        l->arguments[first_state + i] = l->call->held.items[i];
    l->call->context->run(l->call, l->body, l->arguments, l->results);
    for (size_t i = 0; i < l->gathered_count; i++) {
        if (ig_as_sequence(l->results[l->state_count + i]))
            ig_invalid(l->call->g, "scan output %zu is a sequence, but must be a tensor", i);
    }
}

static void iterate(loop *l, size_t first_state)
{
    run_body(l, first_state);
    l->call->held.count = 0;
    for (size_t i = 0; i < l->body->outputs.count; i++) {
        IG_PUSH(l->call->g->arena, l->call->held, l->results[i]);
        if (i >= l->state_count)
            IG_PUSH(l->call->g->arena, l->slices, l->results[i]);
    }
    l->iterations++;
}

/* After no iterations, the body must have been run once for the shapes of its results. */
static const ig_tensor *gathered(const loop *l, size_t index, int64_t axis, bool is_reversed)
{
    ig_graph *g = l->call->g;
    const ig_tensor *last = l->results[l->state_count + index];
    int resolved = ig_axis(g, axis, last->rank + 1);
    if (l->iterations == 0)
        return ig_slice(g, ig_insert_axis(g, last, resolved), resolved, 0, 1, 0);
    const ig_tensor **slices = IG_NEW(g->arena, const ig_tensor *, l->iterations);
    for (size_t i = 0; i < l->iterations; i++)
        slices[is_reversed ? l->iterations - 1 - i : i] =
            l->slices.items[i * l->gathered_count + index];
    return ig_stack(g, slices, l->iterations, resolved);
}

static bool is_used(const ig_model *model, ig_id id)
{
    return id != IG_NO_VALUE && model->values.items[id].last_use != IG_NEVER_USED;
}

enum { LONG_LOOP_NODES = 1 << 12 };

/* The condition is the first state, and starts as true if it is omitted. The specification's
 * pseudocode then ignores the body's condition, but ONNX Runtime obeys it, and exporters rely on
 * that for `break`. */
static const ig_tensor *lower_loop(ig_call *call)
{
    ig_graph *g = call->g;
    size_t inputs = call->node->inputs.count, outputs = call->node->outputs.count;
    size_t carried = inputs - 2;
    if (outputs < carried)
        ig_invalid(g, "it carries %zu values, but has only %zu outputs", carried, outputs);
    if (!call->inputs[1])
        call->inputs[1] = ig_number(g, INGOT_BOOL, 1);
    int64_t limit = ig_input_int(call, 0, "the trip count", INT64_MAX);
    loop l = start_loop(call, ig_onnx_subgraph(call, "body", inputs, outputs + 1), call->inputs + 1,
                        carried + 1);
    bool is_counted = is_used(call->context->model, l.body->inputs.items[0]);
    int64_t long_loop = 2 + LONG_LOOP_NODES / (1 + (int64_t)l.body->nodes.count);
    for (int64_t i = 0;; i++) {
        if (i == 0 || is_counted)
            l.arguments[0] = ig_constant(g, INGOT_INT64, 0, NULL, &i);
        if (i >= limit || !holds(call, call->held.items[0]))
            break;
        if (i == 1)
            ig_check_trip_count(call, l.body, limit);
        if (i == long_loop)
            ig_look_ahead(call, l.body, i, limit);
        iterate(&l, 1);
    }
    ig_note_iterations(call, l.body, l.iterations);
    if (l.iterations == 0 && l.gathered_count > 0)
        run_body(&l, 1);
    for (size_t i = 0; i < outputs; i++)
        call->outputs[i] =
            i < carried ? call->held.items[1 + i] : gathered(&l, i - carried, 0, false);
    return call->outputs[0];
}

/* A list with a value for each of `count` tensors, or zeros. */
static const int64_t *per_tensor(const ig_call *call, const char *name, size_t count)
{
    ig_ints list = ig_ints_attribute(call, name);
    if (!list.items)
        return IG_NEW(call->g->arena, int64_t, count);
    ig_expect_count(call->g, name, list.count, count);
    return list.items;
}

/* The inputs that Scan walks along, each with that axis first and in the order of the walk. */
static const ig_tensor **scanned_inputs(ig_call *call, const ig_tensor *const *inputs, size_t count)
{
    ig_graph *g = call->g;
    const int64_t *axes = per_tensor(call, "scan_input_axes", count);
    const int64_t *directions = per_tensor(
        call, call->node->type->version < 9 ? "directions" : "scan_input_directions", count);
    const ig_tensor **scanned = IG_NEW(g->arena, const ig_tensor *, count);
    for (size_t i = 0; i < count; i++) {
        const ig_tensor *x = ig_move_axis(g, inputs[i], ig_axis(g, axes[i], inputs[i]->rank), 0);
        scanned[i] = directions[i] ? ig_flip(g, x, 0) : x;
        if (x->shape[0] != scanned[0]->shape[0])
            ig_invalid(g, "the scanned inputs differ in length: %" PRId64 " and %" PRId64,
                       scanned[0]->shape[0], x->shape[0]);
    }
    return scanned;
}

static size_t count_scan_states(const ig_call *call, size_t inputs)
{
    size_t count = (size_t)ig_size_attribute(call, "num_scan_inputs", 0);
    size_t outputs = call->node->outputs.count;
    if (count > inputs || outputs < inputs - count)
        ig_invalid(call->g, "%zu scanned inputs do not fit its %zu inputs and %zu outputs", count,
                   inputs, outputs);
    return inputs - count;
}

/* Fills in the call's outputs. */
static void scan(ig_call *call, const ig_tensor *const *tensors, size_t inputs)
{
    ig_graph *g = call->g;
    size_t states = count_scan_states(call, inputs), outputs = call->node->outputs.count;
    const ig_tensor **scanned = scanned_inputs(call, tensors + states, inputs - states);
    int64_t length = scanned[0]->shape[0];
    loop l = start_loop(call, ig_onnx_subgraph(call, "body", inputs, outputs), tensors, states);
    for (int64_t step = 0; step < ig_max(length, 1); step++) {
        for (size_t i = 0; i < inputs - states; i++)
            l.arguments[states + i] =
                ig_select(g, ig_pad_axis(g, scanned[i], 0, 0, length == 0, NULL), 0, step);
        if (length > 0)
            iterate(&l, 0);
        else
            run_body(&l, 0);
    }
    const int64_t *axes = per_tensor(call, "scan_output_axes", l.gathered_count);
    const int64_t *directions = per_tensor(call, "scan_output_directions", l.gathered_count);
    for (size_t i = 0; i < outputs; i++)
        call->outputs[i] = i < states
                               ? call->held.items[i]
                               : gathered(&l, i - states, axes[i - states], directions[i - states]);
}

static const ig_tensor *lower_scan(ig_call *call)
{
    scan(call, call->inputs, call->node->inputs.count);
    return call->outputs[0];
}

/* One entry of an input of opset 8. `scanned` is an input that gives the batch and the longest
 * length, and `length` is the entry's own, or -1 for a state. */
static const ig_tensor *batch_entry(ig_graph *g, const ig_tensor *x, const ig_tensor *scanned,
                                    int64_t entry, int64_t length)
{
    bool is_state = length < 0;
    ig_expect_rank(g, x, "an input", is_state ? 1 : 2, INGOT_MAX_RANK);
    if (x->shape[0] != scanned->shape[0] || (!is_state && x->shape[1] != scanned->shape[1]))
        ig_invalid(g, "inputs of shapes %s and %s differ in their batch or length",
                   ig_shape_text(g, x), ig_shape_text(g, scanned));
    x = ig_select(g, x, 0, entry);
    return is_state ? x : ig_slice(g, x, 0, 0, 1, length);
}

/* In opset 8 every tensor has a batch axis, and each entry of the batch its own length. */
static const ig_tensor *lower_batched_scan(ig_call *call)
{
    ig_graph *g = call->g;
    size_t inputs = call->node->inputs.count - 1, outputs = call->node->outputs.count;
    size_t states = count_scan_states(call, inputs);
    const ig_tensor *last = ig_onnx_need_input(call, inputs);
    ig_expect_rank(g, last, "a scanned input", 2, INGOT_MAX_RANK);
    int64_t batch = last->shape[0], longest = last->shape[1];
    if (batch == 0)
        ig_unsupported(g, "a batch with no entries is not supported");
    ig_check_node_count(g->arena, (uint64_t)batch * outputs);
    ig_ints lengths = ig_input_ints(call, 0, "sequence_lens");
    if (lengths.items)
        ig_expect_count(g, "sequence_lens", lengths.count, (size_t)batch);
    const ig_tensor **entry = IG_NEW(g->arena, const ig_tensor *, inputs);
    const ig_tensor **results = IG_NEW(g->arena, const ig_tensor *, outputs *(size_t)batch);
    for (int64_t b = 0; b < batch; b++) {
        int64_t length = lengths.items ? lengths.items[b] : longest;
        if (length < 0 || length > longest)
            ig_invalid(g, "the length %" PRId64 " does not fit sequences of %" PRId64, length,
                       longest);
        for (size_t i = 0; i < inputs; i++)
            entry[i] =
                batch_entry(g, ig_onnx_need_input(call, 1 + i), last, b, i < states ? -1 : length);
        call->held.count = 0;
        scan(call, entry, inputs);
        for (size_t i = 0; i < outputs; i++) {
            if (ig_as_sequence(call->outputs[i]))
                ig_invalid(g, "state %zu is a sequence, but must be a tensor", i);
            results[i * (size_t)batch + (size_t)b] =
                ig_pad_axis(g, call->outputs[i], 0, 0, i < states ? 0 : longest - length, NULL);
        }
    }
    for (size_t i = 0; i < outputs; i++)
        call->outputs[i] = ig_stack(g, results + i * (size_t)batch, (size_t)batch, 0);
    return call->outputs[0];
}

/* clang-format off */
const ig_operator ig_onnx_control[] = {
    {"If", 1, lower_if, {1, 1}, IG_MANY, .attributes = "then_branch else_branch"},
    {"Loop", 1, lower_loop, {2, IG_MANY}, IG_MANY, "body",
     .takes = IG_TAKES_OMITTED | IG_TAKES_SEQUENCES},
    {"Scan", 8, lower_batched_scan, {2, IG_MANY}, IG_MANY, "body directions num_scan_inputs",
     .takes = IG_TAKES_OMITTED},
    {"Scan", 9, lower_scan, {1, IG_MANY}, IG_MANY,
     .attributes = "body num_scan_inputs scan_input_axes scan_input_directions scan_output_axes "
                   "scan_output_directions"},
    {0}
};
/* clang-format on */
