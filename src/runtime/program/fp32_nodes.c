/* Chooses the nodes that stay in float32 under the f16 precision, and adds those that overflow. */
#include "runtime/program/fp32_nodes.h"

#include "formats/package/package.h"
#include "ops/lower.h"

void ig_find_nodes(ig_arena *arena, const ig_model *model, const char *const *names, size_t count,
                   bool *keeps)
{
    bool *is_found = IG_NEW(arena, bool, count);
    ig_table wanted = {0};
    for (size_t i = 0; i < count; i++)
        ig_table_put(arena, &wanted, ig_key_of_text(names[i]), &is_found[i]);
    for (size_t n = 0; count > 0 && n < model->nodes.count; n++) {
        const char *aliases[] = {model->nodes.items[n]->name, model->nodes.items[n]->type->name};
        for (size_t i = 0; i < IG_COUNT(aliases); i++) {
            bool *entry = ig_table_get(&wanted, ig_key_of_text(aliases[i]));
            if (entry)
                keeps[n] = *entry = true;
        }
    }
    for (size_t i = 0; i < count; i++) {
        if (!*(bool *)ig_table_get(&wanted, ig_key_of_text(names[i])))
            ig_raise(arena, INGOT_INVALID_INPUT,
                     "%s has no node or operator named '%s' to keep in fp32", model->source,
                     names[i]);
    }
}

/* A float16 package no longer has the float32 weights that such a node asks for. */
static void refuse_rounded_weights(ig_arena *arena, const ig_model *model, const bool *keeps)
{
    bool *is_constant = IG_NEW(arena, bool, model->values.count);
    bool *is_rounded = IG_NEW(arena, bool, model->values.count);
    for (size_t id = 0; id < model->values.count; id++) {
        const ig_weights *weights = model->values.items[id].weights;
        is_constant[id] = weights != NULL;
        is_rounded[id] = weights && weights->is_rounded_to_half;
    }
    for (size_t n = 0; n < model->nodes.count; n++) {
        const ig_node *node = model->nodes.items[n];
        bool reads_only_constants = true, reads_rounded = false;
        for (size_t i = 0; i < node->uses.count; i++) {
            reads_only_constants &= is_constant[node->uses.items[i]];
            reads_rounded |= is_rounded[node->uses.items[i]];
        }
        if (keeps[n] && reads_rounded)
            ig_raise(arena, INGOT_INVALID_INPUT,
                     "node '%s' cannot be kept in fp32, because %s holds its weights as float16; "
                     "name it when you compile the package from the original model",
                     node->name, model->source);
        for (size_t i = 0; reads_only_constants && i < node->outputs.count; i++) {
            ig_id id = node->outputs.items[i];
            if (id == IG_NO_VALUE)
                continue;
            is_constant[id] = true;
            is_rounded[id] = reads_rounded;
        }
    }
}

static void choose_nodes(void *context)
{
    ingot_program *program = context;
    const ig_model *model = program->model->model;
    const ingot_package_info *stored = model->package ? &model->package->info : NULL;
    ig_fp32_choices *choices = IG_NEW(&program->arena, ig_fp32_choices, 1);
    program->fp32 = choices;
    if (program->options.fp32_node_count == 0 && (!stored || stored->fp32_node_count == 0) &&
        program->options.precision != INGOT_PRECISION_F16)
        return;
    bool *keeps = IG_NEW(&program->arena, bool, model->nodes.count);
    ig_find_nodes(&program->arena, model, program->options.fp32_nodes,
                  program->options.fp32_node_count, keeps);
    if (stored && program->options.fp32_node_count > 0)
        refuse_rounded_weights(&program->arena, model, keeps);
    if (stored)
        ig_find_nodes(&program->arena, model, stored->fp32_nodes, stored->fp32_node_count, keeps);
    if (program->options.precision == INGOT_PRECISION_F16)
        ig_find_fp32_operators(&program->arena, model, keeps);
    uint8_t *levels = IG_NEW(&program->arena, uint8_t, model->nodes.count + 1);
    for (size_t n = 0; n < model->nodes.count; n++)
        levels[n] = keeps[n] ? IG_FP32_EVERYTHING : IG_FP32_NOTHING;
    choices->levels = levels;
}

ingot_status ig_choose_fp32_nodes(ingot_program *program, ingot_error *error)
{
    return ig_protect(&program->arena, choose_nodes, program, error);
}

const ig_fp32_choices *ig_program_fp32(ingot_program *program)
{
    pthread_mutex_lock(&program->mutex);
    const ig_fp32_choices *choices = program->fp32;
    pthread_mutex_unlock(&program->mutex);
    return choices;
}

typedef struct node_overflow {
    ig_specialization *specialization;
    ig_fault fault;
    bool keeps_all;
} node_overflow;

static void raise_level(void *context)
{
    const node_overflow *o = context;
    ingot_program *program = o->specialization->program;
    ig_fp32_choices *choices = IG_COPY(&program->arena, ig_fp32_choices, program->fp32, 1);
    uint8_t *levels =
        IG_COPY(&program->arena, uint8_t, choices->levels, program->model->model->nodes.count + 1);
    uint8_t *level = &levels[o->fault.origin];
    uint8_t needed =
        o->fault.kind == IG_FAULT_RESULT_OVERFLOW ? IG_FP32_RESULTS : IG_FP32_EVERYTHING;
    /* If another thread met the same overflow, this plan may be older than the current level. */
    bool was_tried = *level >= needed && !atomic_load(&o->specialization->is_outdated);
    choices->is_whole_model |= o->keeps_all || (was_tried && *level == IG_FP32_EVERYTHING);
    *level = was_tried ? IG_FP32_EVERYTHING : *level > needed ? *level : needed;
    choices->levels = levels;
    choices->has_overflowed = true;
    program->fp32 = choices;
    ig_outdate_specializations(program);
}

ingot_status ig_keep_in_fp32(ig_specialization *specialization, ig_fault fault, bool keeps_all,
                             ingot_error *error)
{
    node_overflow overflow = {specialization, fault, keeps_all};
    return ig_program_protect(specialization->program, raise_level, &overflow, error);
}

typedef struct weight_overflow {
    ingot_program *program;
    const ig_key *keys;
    size_t count;
} weight_overflow;

static void add_weights(void *context)
{
    const weight_overflow *o = context;
    ig_arena *arena = &o->program->arena;
    ig_fp32_choices *choices = IG_COPY(arena, ig_fp32_choices, o->program->fp32, 1);
    for (size_t i = 0; i < o->count; i++)
        IG_PUSH(arena, choices->weight_keys, o->keys[i]);
    choices->weights = (ig_table){0};
    for (size_t i = 0; i < choices->weight_keys.count; i++)
        ig_table_put(arena, &choices->weights, choices->weight_keys.items[i], choices);
    o->program->fp32 = choices;
}

void ig_keep_weights_in_fp32(ig_specialization *specialization, const ig_key *keys, size_t count)
{
    weight_overflow overflow = {specialization->program, keys, count};
    ig_with_program_mutex(specialization->program, &specialization->arena, add_weights, &overflow);
}
