/* The public calls on graphs. Each call is checked in a dry run first, so a failure changes
 * nothing. */
#include <stdlib.h>

#include "builder/dry_run.h"

ingot_status ingot_graph_create(ingot_device *device, const ingot_graph_options *options,
                                ingot_graph **graph, ingot_error *error)
{
    IG_REQUIRE(graph, error);
    *graph = NULL;
    IG_REQUIRE(device, error);
    ingot_graph_options own;
    IG_TRY(ig_read_options(&own, sizeof own, options, error));
    ingot_graph fresh = {.device = device, .one_kernel = own.one_kernel};
    IG_TRY(ig_read_compile_options(&fresh.options, own.compile, error));
    if (fresh.options.fp32_node_count > 0)
        return ig_fail(error, INGOT_INVALID_ARGUMENT,
                       "a new graph has no nodes to keep in fp32; name them when you compile the "
                       "model from ingot_graph_to_model");
    fresh.options.flags |= own.one_kernel ? INGOT_COMPILE_NO_SPLIT_SUMS : 0;
    IG_TRY(ig_create_empty_model(NULL, &fresh.store, error));
    *graph = malloc(sizeof **graph);
    if (!*graph) {
        ingot_model_release(fresh.store);
        return ig_out_of_memory(error);
    }
    /* Value ids start from a hash, so that a value of another graph is recognised: the address
     * differs from live graphs', and the time from released ones'. The shift and the 1 keep every
     * id from being 0. */
    fresh.first_id = (IG_KEY((uintptr_t)*graph, ig_now_ns()).low >> 1) + 1;
    ig_retain(&device->references);
    **graph = fresh;
    return INGOT_OK;
}

void ingot_graph_release(ingot_graph *graph)
{
    if (!graph)
        return;
    ingot_model_release(graph->store);
    ingot_device_release(graph->device);
    free(graph);
}

/* One public call, with those of the arguments that it has. */
typedef struct call {
    ig_graph_dry_run dry_run;
    ingot_graph *graph;
    const char *name;
    const ingot_tensor *tensor;
    const ingot_value_info *input;
    const int64_t *example;
    ingot_value value;
    ingot_op op;
    const ig_operation *operation; /* as it was tried */
} call;

static ig_arena *arena_of(const ingot_graph *graph)
{
    return &graph->store->model->arena;
}

/* `check` raises in the dry run's arena, and `keep` in the graph's. Either may be null. */
static ingot_status perform(call *c, void (*check)(void *), void (*keep)(void *),
                            ingot_error *error)
{
    ingot_status status = check ? ig_protect(&c->dry_run.arena, check, c, error) : INGOT_OK;
    if (status == INGOT_OK && keep) {
        /* Lists only grow, and a table's entry comes last, so the old counts undo a failure. */
        ingot_graph before = *c->graph;
        status = ig_protect(arena_of(c->graph), keep, c, error);
        if (status != INGOT_OK)
            *c->graph = before;
    }
    ig_graph_dry_run_end(&c->dry_run);
    return status;
}

/* Gives the caller the newest `count` values. */
static void hand_out(const ingot_graph *graph, ingot_value *values, size_t count)
{
    for (size_t i = 0; i < count; i++)
        values[i].id = graph->first_id + graph->slots.count - count + i;
}

/* ---- Inputs, constants and outputs ---- */

static void choose_name(call *c, const ig_table *taken, const char *kind)
{
    if (!c->name)
        c->name = ig_format(&c->dry_run.arena, "%s_%zu", kind, taken->count);
    if (ig_table_get(taken, ig_key_of_text(c->name)))
        ig_raise(&c->dry_run.arena, INGOT_INVALID_ARGUMENT, "there is an %s named '%s' already",
                 kind, c->name);
}

static void check_input(void *context)
{
    call *c = context;
    choose_name(c, &c->graph->input_names, "input");
}

static void keep_input(void *context)
{
    const call *c = context;
    ig_arena *arena = arena_of(c->graph);
    ig_slot *slot = IG_NEW(arena, ig_slot, 1);
    slot->info.name = ig_format(arena, "%s", c->name);
    ig_describe_input(arena, c->graph, c->input, c->example, slot);
    IG_PUSH(arena, c->graph->slots, slot);
    IG_PUSH(arena, c->graph->inputs, slot);
    ig_table_put(arena, &c->graph->input_names, ig_key_of_text(c->name), slot);
}

ingot_status ingot_graph_dynamic_input(ingot_graph *graph, const ingot_value_info *input,
                                       const int64_t *example, ingot_value *value,
                                       ingot_error *error)
{
    IG_REQUIRE(graph, error);
    IG_REQUIRE(input, error);
    IG_REQUIRE(value, error);
    call c = {.graph = graph, .name = input->name, .input = input, .example = example};
    IG_TRY(perform(&c, check_input, keep_input, error));
    hand_out(graph, value, 1);
    return INGOT_OK;
}

ingot_status ingot_graph_input(ingot_graph *graph, const char *name, ingot_type type, int rank,
                               const int64_t *shape, ingot_value *value, ingot_error *error)
{
    IG_REQUIRE(graph, error);
    IG_REQUIRE(value, error);
    ingot_value_info input = {.name = name, .type = type, .rank = rank, .shape = shape};
    return ingot_graph_dynamic_input(graph, &input, NULL, value, error);
}

static void keep_constant(void *context)
{
    const call *c = context;
    ig_arena *arena = arena_of(c->graph);
    const ig_weights *weights = ig_copy_tensor(arena, c->tensor, "the constant");
    ig_slot slot = {.info = ig_fixed_info("constant", weights->type, weights->rank, weights->shape),
                    .weights = weights,
                    .is_constant = true};
    IG_PUSH(arena, c->graph->slots, IG_COPY(arena, ig_slot, &slot, 1));
}

ingot_status ingot_graph_constant(ingot_graph *graph, const ingot_tensor *tensor,
                                  ingot_value *value, ingot_error *error)
{
    IG_REQUIRE(graph, error);
    IG_REQUIRE(tensor, error);
    IG_REQUIRE(value, error);
    IG_TRY(perform(&(call){.graph = graph, .tensor = tensor}, NULL, keep_constant, error));
    hand_out(graph, value, 1);
    return INGOT_OK;
}

static void check_output(void *context)
{
    call *c = context;
    const ig_slot *slot = ig_find_slot(&c->dry_run.arena, c->graph, c->value, "the output");
    if (ig_slot_is_sequence(slot))
        ig_raise(&c->dry_run.arena, INGOT_UNSUPPORTED, "the output is a sequence, not a tensor");
    choose_name(c, &c->graph->output_names, "output");
    if (c->graph->one_kernel)
        ig_try_one_kernel(&c->dry_run, slot, 1, c->name);
}

static void keep_output(void *context)
{
    const call *c = context;
    ig_arena *arena = arena_of(c->graph);
    const ig_slot *slot = ig_find_slot(arena, c->graph, c->value, "the output");
    IG_PUSH(arena, c->graph->outputs, (ig_mark){ig_format(arena, "%s", c->name), slot});
    ig_table_put(arena, &c->graph->output_names, ig_key_of_text(c->name), slot);
}

ingot_status ingot_graph_output(ingot_graph *graph, const char *name, ingot_value value,
                                ingot_error *error)
{
    IG_REQUIRE(graph, error);
    call c = {.dry_run.graph = graph, .graph = graph, .name = name, .value = value};
    return perform(&c, check_output, keep_output, error);
}

/* ---- Operators ---- */

static void check_support(void *context)
{
    call *c = context;
    c->operation = ig_try_support(&c->dry_run, &c->op);
}

ingot_status ingot_graph_check_support(const ingot_graph *graph, ingot_op op, ingot_error *error)
{
    IG_REQUIRE(graph, error);
    return perform(&(call){.dry_run.graph = graph, .op = op}, check_support, NULL, error);
}

static void check_fusion(void *context)
{
    call *c = context;
    ig_try_fusion(&c->dry_run, ig_try_support(&c->dry_run, &c->op));
}

ingot_status ingot_graph_check_fusion(const ingot_graph *graph, ingot_op op, ingot_error *error)
{
    IG_REQUIRE(graph, error);
    return perform(&(call){.dry_run.graph = graph, .op = op}, check_fusion, NULL, error);
}

static void check_addition(void *context)
{
    call *c = context;
    const ig_operation *tried = c->operation = ig_try_support(&c->dry_run, &c->op);
    if (c->graph->one_kernel)
        ig_try_one_kernel(&c->dry_run, tried->results, tried->result_count, tried->name);
}

/* The names of dimensions are in the graph's arena already. */
static ig_sample keep_sample(ig_arena *arena, const char *name, ig_sample sample)
{
    ingot_value_info *info = &sample.info;
    if (!sample.exists)
        return sample;
    info->name = name;
    if (info->rank < 0) {
        info->shape = NULL;
        return sample;
    }
    info->shape = IG_COPY(arena, int64_t, info->shape, info->rank);
    info->shape_names = IG_COPY(arena, const char *, info->shape_names, info->rank);
    if (!sample.weights)
        return sample;
    ingot_tensor elements = {.type = info->type,
                             .rank = info->rank,
                             .shape = info->shape,
                             .data = sample.weights->data,
                             .bytes = (size_t)sample.weights->count * ingot_type_size(info->type)};
    sample.weights = ig_copy_tensor(arena, &elements, name);
    return sample;
}

static void keep_result(ig_arena *arena, ig_slot *slot, const ig_slot *tried)
{
    ig_sample declared = keep_sample(arena, slot->info.name, ig_slot_at(tried, IG_AS_DECLARED));
    slot->info = declared.info;
    slot->weights = declared.weights;
    slot->is_constant = declared.is_constant;
    if (!tried->samples)
        return;
    ig_sample *samples = IG_NEW(arena, ig_sample, IG_PROBE_COUNT);
    for (int probe = 0; probe < IG_PROBE_COUNT; probe++)
        samples[probe] = keep_sample(arena, slot->info.name, tried->samples[probe]);
    slot->samples = samples;
}

static void keep_operation(void *context)
{
    const call *c = context;
    ingot_graph *graph = c->graph;
    ig_arena *arena = arena_of(graph);
    ig_operation *operation = ig_draft_operation(arena, graph, &c->op);
    for (size_t i = 0; i < operation->result_count; i++) {
        keep_result(arena, &operation->results[i], &c->operation->results[i]);
        IG_PUSH(arena, graph->slots, &operation->results[i]);
    }
    graph->operation_count++;
    graph->node_count += operation->nodes.count;
}

ingot_status ingot_graph_add(ingot_graph *graph, ingot_op op, ingot_value *results,
                             ingot_error *error)
{
    IG_REQUIRE(graph, error);
    IG_REQUIRE(results, error);
    size_t before = graph->slots.count;
    call c = {.dry_run.graph = graph, .graph = graph, .op = op};
    IG_TRY(perform(&c, check_addition, keep_operation, error));
    hand_out(graph, results, graph->slots.count - before);
    return INGOT_OK;
}

/* ---- Compiling ---- */

ingot_status ingot_graph_to_model(const ingot_graph *graph, ingot_model **model, ingot_error *error)
{
    IG_REQUIRE(model, error);
    *model = NULL;
    IG_REQUIRE(graph, error);
    if (graph->outputs.count == 0)
        return ig_fail(error, INGOT_INVALID_MODEL,
                       "the graph has no output; mark one with ingot_graph_output");
    return ig_assemble(graph, graph->outputs, NULL, IG_AS_DECLARED, model, error);
}

ingot_status ingot_graph_compile(const ingot_graph *graph, ingot_program **program,
                                 ingot_error *error)
{
    IG_REQUIRE(program, error);
    *program = NULL;
    IG_REQUIRE(graph, error);
    ingot_model *model;
    IG_TRY(ingot_graph_to_model(graph, &model, error));
    ingot_status status = ingot_compile(model, graph->device, &graph->options, program, error);
    ingot_model_release(model);
    return status;
}
