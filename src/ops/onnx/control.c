/* Control flow. An If reads its condition on the host, so only the branch that is taken is lowered.
 * A loop starts by unrolling. Once it proves long, or its end depends on the inputs, the rest of it
 * becomes a loop in the plan, provided that its states have settled on their shapes. */
#include <string.h>

#include "ops/loop.h"
#include "ops/onnx/table.h"

/* The most nodes that are unrolled, unless a loop cannot be repeated. Unrolled iterations can fuse
 * and fold, and need no copies of their states. */
enum { MAX_UNROLLED_NODES = 1 << 12 };

static const ig_tensor *as_condition(ig_graph *g, const ig_tensor *t)
{
    if (ig_as_sequence(t))
        ig_invalid(g, "the condition is a sequence, but must be a tensor");
    if (t->type != INGOT_BOOL)
        ig_invalid(g, "the condition is %s, not bool", ingot_type_name(t->type));
    return ig_as_scalar(g, t, "the condition");
}

static bool holds(const ig_call *call, const ig_tensor *condition)
{
    return ig_read_scalar(call, as_condition(call->g, condition), "the condition").integer;
}

static const ig_tensor *lower_if(ig_call *call)
{
    const char *name = holds(call, call->inputs[0]) ? "then_branch" : "else_branch";
    call->context->run(call, ig_onnx_subgraph(call, name, 0, call->node->outputs.count), NULL,
                       call->outputs);
    return call->outputs[0];
}

/* A Loop or a Scan in progress. Its body gives the next states and then the slices that are
 * gathered. A Loop's first state is its condition. */
typedef struct loop {
    ig_call *call;
    const ig_subgraph *body;
    size_t state_count, gathered_count;
    const ig_tensor **scanned;   /* a Scan's inputs; null for a Loop */
    const ig_tensor *trip_count; /* a Loop's, if it is part of the condition */
    const ig_tensor **arguments, **results;

    int64_t iterations;    /* that have been unrolled */
    ig_tensor_list slices; /* of each of those */
    uint64_t first_work;
    int64_t next_attempt;        /* the iteration from which to try repeating the body again */
    const ig_tensor **remainder; /* the stacked slices of the repeated iterations, if any */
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
              .gathered_count = body->outputs.count - state_count,
              .first_work = call->context->work};
    l.arguments = IG_NEW(arena, const ig_tensor *, body->inputs.count);
    l.results = IG_NEW(arena, const ig_tensor *, body->outputs.count);
    return l;
}

static void set_arguments(loop *l, const ig_tensor *iteration, const ig_tensor *const *states)
{
    ig_graph *g = l->call->g;
    for (size_t i = 0; i < l->state_count; i++)
        l->arguments[!l->scanned + i] = states[i];
    for (size_t i = l->state_count; l->scanned && i < l->body->inputs.count; i++)
        l->arguments[i] = ig_select_at(g, l->scanned[i - l->state_count], 0, iteration);
    if (l->scanned)
        return;
    l->arguments[0] = iteration;
    l->arguments[1] = ig_filled(g, INGOT_BOOL, 1, states[0]->rank, states[0]->sizes);
}

/* Whether the iteration with this number is to run, given the condition before it. It keeps the
 * condition's shape, which the body sees. */
static const ig_tensor *goes_on(const loop *l, const ig_tensor *condition, const ig_tensor *number)
{
    ig_graph *g = l->call->g;
    const ig_tensor *t = as_condition(g, condition);
    if (l->trip_count)
        t = ig_binary(g, IG_OP_AND, t, ig_binary(g, IG_OP_LT, number, l->trip_count));
    return ig_reshape(g, t, condition->rank, condition->sizes);
}

static void take_results(const loop *l, const ig_tensor *iteration, const ig_tensor **results)
{
    for (size_t i = 0; i < l->gathered_count; i++) {
        if (ig_as_sequence(results[l->state_count + i]))
            ig_invalid(l->call->g, "scan output %zu is a sequence, but must be a tensor", i);
    }
    if (!l->scanned)
        results[0] = goes_on(l, results[0], ig_plus(l->call->g, iteration, 1));
}

static void run_body(loop *l)
{
    const ig_tensor *iteration = ig_number(l->call->g, INGOT_INT64, (double)l->iterations);
    set_arguments(l, iteration, l->call->held.items);
    l->call->context->run(l->call, l->body, l->arguments, l->results);
    take_results(l, iteration, l->results);
}

static void unroll_once(loop *l)
{
    run_body(l);
    l->call->held.count = 0;
    for (size_t i = 0; i < l->body->outputs.count; i++) {
        IG_PUSH(l->call->g->arena, l->call->held, l->results[i]);
        if (i >= l->state_count)
            IG_PUSH(l->call->g->arena, l->slices, l->results[i]);
    }
    l->iterations++;
}

static bool run_repeated_body(void *context, const ig_tensor *iteration, const ig_tensor **tensors)
{
    loop *l = context;
    set_arguments(l, iteration, tensors);
    if (!l->call->context->run_once_for_all(l->call, l->body, l->arguments, tensors))
        return false;
    take_results(l, iteration, tensors);
    return true;
}

/* Tries to leave the iterations up to `end` to a loop in the plan. `limit` is as a bound's. A
 * failure is not final, since shapes may yet settle, but the attempts become rarer. */
static bool repeat_rest(loop *l, int64_t end, uint64_t limit)
{
    ig_call *call = l->call;
    if (l->iterations < l->next_attempt)
        return false;
    l->next_attempt = 2 * l->iterations + 1;
    ig_repetition r = {
        .first = l->iterations,
        .bound = {.iterations = end - l->iterations, .has_condition = !l->scanned, .limit = limit},
        .state_count = l->state_count,
        .slice_count = l->gathered_count,
        .tensors = IG_NEW(call->g->arena, const ig_tensor *, l->body->outputs.count),
        .body = run_repeated_body,
        .context = l};
    for (size_t i = 0; i < l->state_count; i++)
        r.tensors[i] = call->held.items[i];
    if (!ig_repeat(call->g, &r))
        return false;
    if (r.end) {
        /* The slices' shape depends on the count, so a first loop finds that, and a second runs. */
        r.bound = (ig_loop_bound){.iterations =
                                      ig_read_scalar(call, r.end, "the count").integer - r.first};
        if (r.bound.iterations == 0)
            return true;
        if (!ig_repeat(call->g, &r))
            return false;
    }
    for (size_t i = 0; i < l->state_count; i++)
        call->held.items[i] = r.tensors[i];
    l->remainder = r.tensors + l->state_count;
    return true;
}

/* Whether unrolling up to the iteration `end` takes too many nodes, to judge by those so far. */
static bool is_long(const loop *l, int64_t end)
{
    uint64_t work = l->call->context->work - l->first_work;
    return (double)work * (double)end > (double)MAX_UNROLLED_NODES * (double)l->iterations;
}

/* With no iterations at all, the body must have been run once for the shapes of its results. */
static const ig_tensor *gathered(const loop *l, size_t index, int64_t axis, bool is_reversed)
{
    ig_graph *g = l->call->g;
    const ig_tensor *rest = l->remainder ? l->remainder[index] : NULL;
    const ig_tensor *last = l->results[l->state_count + index];
    if (l->iterations == 0 && rest)
        return rest;
    int resolved = ig_axis(g, axis, last->rank + 1);
    if (l->iterations == 0)
        return ig_slice(g, ig_insert_axis(g, last, resolved), resolved, 0, 1, 0);
    size_t count = (size_t)l->iterations;
    const ig_tensor **slices = IG_NEW(g->arena, const ig_tensor *, count);
    for (size_t i = 0; i < count; i++)
        slices[is_reversed ? count - 1 - i : i] = l->slices.items[i * l->gathered_count + index];
    const ig_tensor *first = ig_stack(g, slices, count, resolved);
    if (!rest)
        return first;
    rest = ig_move_axis(g, rest, 0, resolved);
    return is_reversed ? ig_join(g, ig_flip(g, rest, resolved), first, resolved)
                       : ig_join(g, first, rest, resolved);
}

/* A trip count that depends on the inputs becomes part of the condition, so that one plan serves
 * all its values, unless it decides the shape of an output. */
static int64_t read_trip_count(loop *l)
{
    const ig_tensor *t = l->call->inputs[0];
    if (!t || ig_as_sequence(t) || t->value->is_constant || l->gathered_count > 0)
        return ig_input_int(l->call, 0, "the trip count", INT64_MAX);
    ig_expect_integer(l->call->g, t, "the trip count");
    l->trip_count = ig_cast(l->call->g, ig_as_scalar(l->call->g, t, "the trip count"), INGOT_INT64);
    return INT64_MAX;
}

/* The limit on iterations, or 0 if the trip count stands in its place. Exporters write a huge trip
 * count to mean none. */
static uint64_t limit_for(const loop *l, int64_t trip_count)
{
    uint64_t limit = l->call->context->max_iterations;
    return trip_count >= INT32_MAX && limit < (uint64_t)trip_count ? limit : 0;
}

/* Each unrolled iteration costs memory, so a loop that cannot be repeated gets a lower limit. */
static void check_unrolled_count(const loop *l, uint64_t limit)
{
    enum { UNROLLED_SHARE = 10 };
    uint64_t count = (uint64_t)l->iterations;
    if (limit &&
        (count == limit || (count >= limit / UNROLLED_SHARE && count > MAX_UNROLLED_NODES)))
        ig_refuse_endless_loop(l->call->g, count);
}

/* Whether the body only passes its condition on, so that nothing but the trip count ends it. */
static bool keeps_condition(const loop *l)
{
    const ig_model *model = l->call->context->model;
    ig_id id = l->body->outputs.items[0];
    for (const ig_node *node; id >= l->body->first_value &&
                              (node = model->values.items[id].producer) &&
                              strcmp(node->type->name, "Identity") == 0;)
        id = node->inputs.items[0];
    return id == l->body->inputs.items[1];
}

/* Refuses a loop that is sure to pass the limit on nodes, without unrolling all of it. By now its
 * shapes have had time to settle. */
static void check_unrolled_nodes(const loop *l, int64_t trip_count)
{
    if (l->iterations == MAX_UNROLLED_NODES && !l->trip_count && keeps_condition(l))
        ig_check_node_count(l->call->g->arena, (uint64_t)ig_min(trip_count, IG_MAX_NODES + 1) *
                                                   (1 + l->body->nodes.count));
}

static void run_loop(loop *l, int64_t trip_count)
{
    ig_call *call = l->call;
    for (; l->iterations < trip_count; unroll_once(l)) {
        const ig_tensor *condition = call->held.items[0];
        uint64_t limit = limit_for(l, trip_count);
        int64_t end = limit ? (int64_t)limit : trip_count;
        /* The first iteration is unrolled if it can be, since it often changes the shapes. */
        bool is_unknown =
            l->iterations > 0 ? !condition->value->is_constant : condition->value->loop_depth > 0;
        if (!is_unknown && !holds(call, condition))
            return;
        if ((is_unknown || is_long(l, trip_count < INT32_MAX ? end : l->iterations)) &&
            repeat_rest(l, end, limit))
            return;
        if (!holds(call, condition))
            return;
        check_unrolled_count(l, limit);
        if (!limit)
            check_unrolled_nodes(l, trip_count);
        if (is_unknown && l->trip_count) {
            /* One read now saves one for each iteration. */
            trip_count = ig_read_scalar(call, l->trip_count, "the trip count").integer;
            l->trip_count = NULL;
        }
    }
}

/* The condition starts as true if it is omitted. The specification's pseudocode then ignores the
 * body's condition, but ONNX Runtime obeys it, and exporters rely on that for `break`. */
static const ig_tensor *lower_loop(ig_call *call)
{
    ig_graph *g = call->g;
    size_t inputs = call->node->inputs.count, outputs = call->node->outputs.count;
    size_t carried = inputs - 2;
    if (outputs < carried)
        ig_invalid(g, "it carries %zu values, but has only %zu outputs", carried, outputs);
    if (!call->inputs[1])
        call->inputs[1] = ig_number(g, INGOT_BOOL, 1);
    loop l = start_loop(call, ig_onnx_subgraph(call, "body", inputs, outputs + 1), call->inputs + 1,
                        carried + 1);
    int64_t trip_count = read_trip_count(&l);
    call->held.items[0] = goes_on(&l, call->inputs[1], ig_number(g, INGOT_INT64, 0));
    run_loop(&l, trip_count);
    if (l.iterations == 0 && l.gathered_count > 0 && !l.remainder)
        run_body(&l);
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
        if (ig_extent(x, 0) != ig_extent(scanned[0], 0))
            ig_invalid(g, "the scanned inputs differ in length: %" PRId64 " and %" PRId64,
                       ig_extent(scanned[0], 0), ig_extent(x, 0));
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
    int64_t length = ig_extent(scanned[0], 0);
    loop l = start_loop(call, ig_onnx_subgraph(call, "body", inputs, outputs), tensors, states);
    l.scanned = scanned;
    for (size_t i = 0; length == 0 && i < inputs - states; i++)
        scanned[i] = ig_pad_axis(g, scanned[i], 0, 0, 1, NULL);
    if (length == 0)
        run_body(&l);
    while (l.iterations < length && !(is_long(&l, length) && repeat_rest(&l, length, 0)))
        unroll_once(&l);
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
    if (ig_extent(x, 0) != ig_extent(scanned, 0) ||
        (!is_state && ig_extent(x, 1) != ig_extent(scanned, 1)))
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
    int64_t batch = ig_extent(last, 0), longest = ig_extent(last, 1);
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
