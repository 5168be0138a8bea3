/* Derives from a decoder the model of a whole step: tokens in, and the next tokens out. */
#include <stdlib.h>
#include <string.h>

#include "formats/package/package.h"
#include "runtime/derive.h"
#include "runtime/generate/generator.h"
#include "runtime/program/fp32_nodes.h"
#include "runtime/runner/state_manager.h"

#define NO_DECODER "%s is not a decoder that can generate text: "
#define HOW_TO_EXPORT                                                                            \
    ". Export it with `optimum-cli export onnx --task text-generation-with-past`, or with ONNX " \
    "Runtime GenAI's model builder"

typedef struct ports {
    IG_LIST(ingot_value_info) infos;
    ig_id_list ids;
} ports;

static void add_port(ig_model *model, ports *list, ingot_value_info info, ig_id id)
{
    IG_PUSH(&model->arena, list->infos, info);
    IG_PUSH(&model->arena, list->ids, id);
    model->values.items[id].last_use = IG_USED_AS_OUTPUT;
}

static size_t find_port(ig_model *model, bool is_output, const char *name)
{
    const ingot_value_info *infos = is_output ? model->outputs : model->inputs;
    for (size_t i = 0; i < (is_output ? model->output_count : model->input_count); i++) {
        if (!strcmp(infos[i].name, name))
            return i;
    }
    ig_raise(&model->arena, INGOT_INVALID_MODEL, NO_DECODER "it has no %s named '%s'" HOW_TO_EXPORT,
             model->source, is_output ? "output" : "input", name);
}

/* Makes the lists that are about to grow the derived model's own. */
static ig_subgraph *copy_lists(ig_model *model)
{
    ig_arena *arena = &model->arena;
    model->values.items = IG_COPY(arena, ig_model_value, model->values.items, model->values.count);
    model->nodes.items = IG_COPY(arena, ig_node *, model->nodes.items, model->nodes.count);
    model->op_types.items =
        IG_COPY(arena, ig_op_type *, model->op_types.items, model->op_types.count);
    model->values.capacity = model->values.count;
    model->nodes.capacity = model->nodes.count;
    model->op_types.capacity = model->op_types.count;
    model->op_types_by_name = (ig_table){0};
    if (model->package) { /* whose shapes are for other inputs */
        ig_package *package = IG_COPY(arena, ig_package, model->package, 1);
        package->info.input_set_count = 0;
        model->package = package;
    }
    return IG_NEW(arena, ig_subgraph, 1);
}

static void add_node(ig_model *model, ig_subgraph *graph, const ig_operator *op, ig_node node)
{
    node.type = ig_model_op_type(model, "ingot", op->name, 1);
    model->op_types.items[node.type->number]->custom = op;
    ig_model_add_node(model, graph, &node);
}

/* The tokens' batch axis keeps its name, from which an empty KV cache learns its own. */
static ig_ids add_step_inputs(ig_model *model, ports *inputs, const ingot_value_info *tokens)
{
    static const ingot_value_info forms[] = {
        [IG_STEP_TOKENS] = {"input_ids", INGOT_INT32, .rank = -1},
        [IG_STEP_PAST] = {"past length", INGOT_UINT8, .rank = -1},
        [IG_STEP_FORM] = {"form", INGOT_UINT8, .rank = -1},
        [IG_STEP_GAPS] = {"gaps", INGOT_INT32, .rank = -1},
        [IG_STEP_SETTINGS] = {"settings", INGOT_FLOAT32, .rank = -1},
        [IG_STEP_SEED] = {"seed", INGOT_UINT32, .rank = -1},
        [IG_STEP_SEEN] = {"seen", INGOT_BOOL, .rank = -1}};
    ig_id *ids = IG_NEW(&model->arena, ig_id, IG_STEP_INPUT_COUNT);
    for (size_t i = 0; i < IG_STEP_INPUT_COUNT; i++) {
        ingot_value_info info = i == IG_STEP_TOKENS ? *tokens : forms[i];
        info.type = forms[i].type;
        ids[i] = ig_model_add_value(model, NULL);
        add_port(model, inputs, info, ids[i]);
    }
    return (ig_ids){ids, IG_STEP_INPUT_COUNT};
}

static void supply_input(ig_model *model, ig_subgraph *graph, size_t input, ig_ids step_inputs)
{
    ig_arena *arena = &model->arena;
    const ingot_value_info *info = &model->inputs[input];
    if (!ig_is_decoder_input(info))
        ig_raise(arena, INGOT_UNSUPPORTED,
                 "%s has an input '%s', which a generator cannot supply. Call it through a runner "
                 "instead: see docs/using/state.md",
                 model->source, info->name);
    const ig_attribute attributes[] = {ig_attribute_of_string(arena, "name", info->name),
                                       ig_attribute_of_int(arena, "type", info->type),
                                       ig_attribute_of_int(arena, "rank", info->rank)};
    add_node(model, graph, &ig_decoder_input,
             (ig_node){.name = info->name,
                       .inputs = step_inputs,
                       .outputs = {&model->graph->inputs.items[input], 1},
                       .attributes = IG_COPY(arena, ig_attribute, attributes, IG_COUNT(attributes)),
                       .attribute_count = IG_COUNT(attributes)});
}

/* The tensor of seen tokens is declared with the logits' shape, which tells the vocabulary's size.
 */
static void add_sampler(ig_model *model, ig_subgraph *graph, ports *outputs, size_t logits,
                        ig_ids step_inputs)
{
    ig_id *operands = IG_NEW(&model->arena, ig_id, IG_STEP_INPUT_COUNT + 1);
    memcpy(operands, step_inputs.items, IG_STEP_INPUT_COUNT * sizeof *operands);
    operands[IG_STEP_INPUT_COUNT] = model->graph->outputs.items[logits];
    ig_id *results = IG_NEW(&model->arena, ig_id, IG_STEP_OUTPUT_COUNT);
    for (size_t i = 0; i < IG_STEP_OUTPUT_COUNT; i++) {
        ingot_value_info info = {"tokens", INGOT_INT32, .rank = -1};
        if (i == IG_STEP_NEXT_SEEN) {
            info = model->outputs[logits];
            info.name = "seen";
            info.type = INGOT_BOOL;
        }
        results[i] = ig_model_add_value(model, NULL);
        add_port(model, outputs, info, results[i]);
    }
    add_node(model, graph, &ig_token_sampler,
             (ig_node){.name = "sampler",
                       .inputs = {operands, IG_STEP_INPUT_COUNT + 1},
                       .outputs = {results, IG_STEP_OUTPUT_COUNT}});
}

/* Of the model's own inputs and outputs, only the KV cache's remain. */
static void make_step(void *context)
{
    ig_model *model = ((ig_derivation *)context)->model;
    const ig_subgraph *old = model->graph;
    const size_t tokens = find_port(model, false, "input_ids");
    const size_t logits = find_port(model, true, "logits");
    ig_subgraph *graph = copy_lists(model);
    bool *is_cache = IG_NEW(&model->arena, bool, model->input_count);
    ports inputs = {0}, outputs = {0};
    for (size_t output = 0; output < model->output_count; output++) {
        size_t input = ig_find_past(model, output);
        if (input == model->input_count)
            continue;
        is_cache[input] = true;
        add_port(model, &inputs, model->inputs[input], old->inputs.items[input]);
        add_port(model, &outputs, model->outputs[output], old->outputs.items[output]);
    }
    if (inputs.ids.count == 0 || model->state_count > 0)
        ig_raise(&model->arena, INGOT_INVALID_MODEL,
                 NO_DECODER "it does not take and give its KV cache as inputs named past... and "
                            "outputs named present..." HOW_TO_EXPORT,
                 model->source);
    const ig_ids step_inputs = add_step_inputs(model, &inputs, &model->inputs[tokens]);
    for (size_t i = 0; i < model->input_count; i++) {
        if (!is_cache[i])
            supply_input(model, graph, i, step_inputs);
    }
    for (size_t i = 0; i < old->nodes.count; i++)
        IG_PUSH(&model->arena, graph->nodes, old->nodes.items[i]);
    add_sampler(model, graph, &outputs, logits, step_inputs);
    graph->inputs = (ig_ids){inputs.ids.items, inputs.ids.count};
    graph->outputs = (ig_ids){outputs.ids.items, outputs.ids.count};
    model->graph = graph;
    model->inputs = inputs.infos.items;
    model->input_count = inputs.infos.count;
    model->outputs = outputs.infos.items;
    model->output_count = outputs.infos.count;
}

/* The caller's list of nodes to keep in float32 is gone by now, but the program has marked them. */
static ingot_status compile_alike(ingot_program *program, ingot_model *model, ingot_program **steps,
                                  ingot_error *error)
{
    const ig_model *own = program->model->model;
    const uint8_t *levels = ig_program_fp32(program)->levels;
    const char **names = calloc(own->nodes.count + 1, sizeof *names);
    if (!names)
        return ig_out_of_memory(error);
    ingot_compile_options options = program->options;
    options.fp32_nodes = names;
    options.fp32_node_count = 0;
    for (size_t n = 0; program->options.fp32_node_count > 0 && n < own->nodes.count; n++) {
        if (levels[n] == IG_FP32_EVERYTHING)
            names[options.fp32_node_count++] = own->nodes.items[n]->name;
    }
    ingot_status status = ingot_compile(model, program->device, &options, steps, error);
    free((void *)names);
    return status;
}

/* Of two threads that have each made one, the first's is kept. */
static ingot_program *offer_steps(ingot_program *program, ingot_program *made)
{
    pthread_mutex_lock(&program->mutex);
    ingot_program *kept = program->steps = program->steps ? program->steps : made;
    pthread_mutex_unlock(&program->mutex);
    if (kept != made)
        ingot_program_release(made);
    return kept;
}

ingot_status ig_find_step_program(ingot_program *program, ingot_program **steps, ingot_error *error)
{
    *steps = offer_steps(program, NULL);
    if (*steps)
        return INGOT_OK;
    ingot_model *model;
    IG_TRY(ig_derive_model(program->model, make_step, NULL, 0, &model, error));
    ingot_status status = compile_alike(program, model, steps, error);
    ingot_model_release(model);
    if (status == INGOT_OK)
        *steps = offer_steps(program, *steps);
    return status;
}
