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
    program->fp32_levels = IG_NEW(&program->arena, uint8_t, model->nodes.count + 1);
    for (size_t n = 0; n < model->nodes.count; n++)
        program->fp32_levels[n] = keeps[n] ? IG_FP32_EVERYTHING : IG_FP32_NOTHING;
}

ingot_status ig_choose_fp32_nodes(ingot_program *program, ingot_error *error)
{
    return ig_protect(&program->arena, choose_nodes, program, error);
}

ingot_status ig_keep_in_fp32(ig_specialization *specialization, ig_fault fault, bool keeps_all,
                             ingot_error *error)
{
    ingot_program *program = specialization->program;
    IG_TRY(ig_lock_take(&program->lock, error));
    uint8_t *level = &program->fp32_levels[fault.origin];
    uint8_t needed = fault.kind == IG_FAULT_RESULT_OVERFLOW ? IG_FP32_RESULTS : IG_FP32_EVERYTHING;
    /* If another thread met the same overflow, this plan may be older than the current level. */
    bool was_tried = *level >= needed && !atomic_load(&specialization->is_outdated);
    program->is_all_fp32 |= keeps_all || (was_tried && *level == IG_FP32_EVERYTHING);
    *level = was_tried ? IG_FP32_EVERYTHING : *level > needed ? *level : needed;
    atomic_store(&specialization->is_outdated, true);
    ig_outdate_specializations(program);
    ig_lock_release(&program->lock);
    return INGOT_OK;
}
