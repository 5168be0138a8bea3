#include "runtime/program/carry.h"

#include <string.h>

#include "ops/random.h"

static const ig_model *model_of(const ig_variant *variant)
{
    return variant->program->model->model;
}

size_t ig_carry_source(const ig_variant *variant, size_t slot)
{
    const ig_model *model = model_of(variant);
    if (slot < model->input_count)
        return variant->carry ? (size_t)variant->carry->inputs[slot].output : 0;
    return slot < ig_slack_slot(model) ? 1 + model->output_count + slot - model->input_count : 0;
}

size_t ig_slot_count(const ig_variant *variant)
{
    return ig_random_slot(variant) + variant->may_draw;
}

ingot_tensor ig_slot_tensor(const ig_variant *variant, size_t slot, int64_t extents[4])
{
    const ig_model *model = model_of(variant);
    if (slot < model->input_count) {
        const ig_texel_map *map = ig_variant_texel_map(variant, slot);
        return map ? ig_texels_of(&map->image, extents) : variant->inputs[slot];
    }
    if (slot == ig_random_slot(variant))
        return ig_random_key_form();
    if (slot == ig_slack_slot(model))
        return (ingot_tensor){.type = INGOT_INT32};
    const ingot_value_info *info = &model->states[slot - model->input_count].info;
    return (ingot_tensor){info->type, info->rank, .shape = info->shape};
}

ig_key ig_carry_key(const ig_model *model, const ig_carry *carry)
{
    ig_key key = ig_key_of(carry->inputs, model->input_count * sizeof *carry->inputs);
    return IG_KEY(key.low, key.high, (uint64_t)carry->most_slack, (uint64_t)carry->step);
}

void ig_carry_begin(ig_carrier *c, ig_graph *g, const ig_tensor **inputs)
{
    const ig_model *model = model_of(c->variant);
    const ig_carry *carry = c->variant->carry;
    c->growth = (ig_growth){.g = g};
    c->homes = IG_COPY(g->arena, const ig_tensor *, inputs, ig_slack_slot(model));
    c->inputs = inputs;
    if (!carry)
        return;
    c->growth.slack = inputs[ig_slack_slot(model)];
    c->growth.most_slack = carry->most_slack;
    for (size_t i = 0; i < model->input_count; i++) {
        const ig_carried *carried = &carry->inputs[i];
        ig_facts facts = {0};
        if (carried->axis != IG_NO_AXIS)
            facts.slopes[carried->axis] = 1;
        if (carried->output) {
            facts.home = inputs[i];
            facts.padding = IG_PADDING_ZEROS;
            for (int axis = 0; axis < inputs[i]->rank; axis++)
                inputs[i] = ig_slice(g, inputs[i], axis, 0, 1, carried->shape[axis]);
        }
        inputs[i] = ig_growth_mark(&c->growth, inputs[i], facts);
    }
}

/* Gives up if the linked outputs are not as the carry expects. */
static void check_links(ig_carrier *c, const ig_tensor **outputs)
{
    const ig_model *model = model_of(c->variant);
    const ig_carry *carry = c->variant->carry;
    bool has_step = false;
    for (size_t i = 0; carry && i < model->input_count; i++) {
        const ig_carried *carried = &carry->inputs[i];
        if (!carried->output)
            continue;
        const ig_tensor *past = c->inputs[i], **present = &outputs[carried->output - 1];
        /* Merged decoders give an empty tensor for a cache that they have not changed. */
        const ig_tensor *t = *present = (*present)->count > 0 ? *present : past;
        if (t->type != past->type || t->rank != past->rank)
            ig_raise(c->growth.g->arena, INGOT_INVALID_INPUT,
                     "output '%s' is %s %s, and cannot feed input '%s', which is %s of rank %d",
                     model->outputs[carried->output - 1].name, ingot_type_name(t->type),
                     ig_shape_text(c->growth.g, t), model->inputs[i].name,
                     ingot_type_name(past->type), past->rank);
        for (int axis = 0; axis < t->rank; axis++) {
            c->revision->wanted[i][axis] = t->shape[axis];
            c->revision->needs_room |= t->shape[axis] > c->homes[i]->shape[axis];
        }
        if (has_step || carried->axis == IG_NO_AXIS)
            continue;
        int64_t step = t->shape[carried->axis] - past->shape[carried->axis];
        has_step = step > 0 && ig_growth_facts(&c->growth, t)->slopes[carried->axis] == 1;
        c->revision->step = has_step && step != carry->step ? step : 0;
    }
    if (carry && (c->revision->needs_room || c->revision->step))
        ig_unsupported(c->growth.g, "the linked outputs do not settle on a size");
}

/* The whole new contents of a home, if the output comes of writing rows into it; else null. */
static ig_value *update_in_place(ig_carrier *c, const ig_tensor *home, const ig_tensor *output)
{
    const ig_facts *facts = ig_growth_facts(&c->growth, output);
    const ig_tensor *whole = facts->home ? facts->home : output;
    if ((facts->axes && !facts->home) ||
        memcmp(whole->shape, home->shape, (size_t)home->rank * sizeof *home->shape) != 0)
        return NULL;
    ig_value *updated = ig_flatten(c->growth.g, whole, NULL), *base = updated;
    while (base->kind == IG_SCATTER)
        base = base->args[IG_SCATTER_BASE];
    return base == home->value ? updated : NULL;
}

/* A root that is an input is read where that lies, and a home may be overwritten before then. */
static ig_value *away_from_homes(const ig_carrier *c, ig_value *v)
{
    bool is_in_home = v->kind == IG_INPUT && ig_carry_source(c->variant, v->slot);
    return is_in_home ? ig_stored_copy(c->growth.g, v) : v;
}

void ig_carry_end(ig_carrier *c, const ig_tensor **outputs, ig_segment *last)
{
    ig_graph *g = c->growth.g;
    const ig_model *model = model_of(c->variant);
    size_t count = model->output_count + model->state_count;
    check_links(c, outputs);
    ig_outcome *outcomes = IG_NEW(g->arena, ig_outcome, count);
    uint64_t *homes = IG_NEW(g->arena, uint64_t, count);
    ig_value **roots = IG_NEW(g->arena, ig_value *, count);
    for (size_t i = 0; i < count; i++) {
        outcomes[i] = (ig_outcome){outputs[i]->shape,
                                   .slopes = ig_growth_facts(&c->growth, outputs[i])->slopes};
        homes[i] = IG_NO_HOME;
    }
    for (size_t slot = 0; slot < ig_slack_slot(model); slot++) {
        size_t i = ig_carry_source(c->variant, slot);
        if (i-- == 0)
            continue;
        g->origin = outputs[i]->value->origin;
        outcomes[i].is_kept = true;
        roots[i] = update_in_place(c, c->homes[slot], outputs[i]);
        if (roots[i]) {
            outcomes[i].room = c->homes[slot]->shape;
            homes[i] = c->variant->input_places[slot].offset;
            last->homes = homes;
        }
    }
    for (size_t i = 0; i < count; i++) {
        g->origin = outputs[i]->value->origin;
        roots[i] = roots[i] ? roots[i] : away_from_homes(c, ig_flatten(g, outputs[i], NULL));
    }
    last->roots = (ig_value_list){roots, count, count};
    last->outputs = outputs;
    last->outcomes = outcomes;
}

/* A root of the last segment, read back from its place and padded to fill a home. */
static ig_value *fill_home(ig_carrier *c, const ig_segment *last, size_t root,
                           const ig_tensor *home, ig_table *given)
{
    ig_graph *g = c->growth.g;
    const ig_tensor *output = last->outputs[root];
    const ig_tensor *t = ig_wrap(g, last->roots.items[root], output->rank, output->shape, NULL);
    const ig_place *place = &last->places[last->plan->results[root]];
    if (!t->value->is_constant) {
        /* A new input, since a view of the root itself would reach past it to its source. */
        t = ig_input(g, t->type, t->rank, t->shape, ig_slot_count(c->variant) + root);
        ig_table_put(g->arena, given, t->value->key, &place->offset);
    }
    ig_facts facts = {0};
    int64_t before[INGOT_MAX_RANK] = {0}, after[INGOT_MAX_RANK];
    for (int axis = 0; axis < t->rank; axis++) {
        facts.slopes[axis] = last->outcomes[root].slopes[axis];
        after[axis] = home->shape[axis] - t->shape[axis];
    }
    t = ig_growth_zero(&c->growth, ig_growth_mark(&c->growth, t, facts), UINT64_MAX);
    return ig_flatten(g, t->count == home->count ? t : ig_pad(g, t, before, after, NULL), NULL);
}

ig_segment *ig_carry_commit(ig_carrier *c, ig_segment *last, ig_table *given)
{
    ig_graph *g = c->growth.g;
    size_t slots = ig_slack_slot(model_of(c->variant));
    ig_value_list roots = {0};
    uint64_t *homes = IG_NEW(g->arena, uint64_t, slots);
    for (size_t slot = 0; slot < slots; slot++) {
        size_t i = ig_carry_source(c->variant, slot);
        if (i-- == 0 || last->outputs[i]->count == 0)
            continue;
        ig_place home = c->variant->input_places[slot];
        bool is_homed = last->homes && last->homes[i] != IG_NO_HOME;
        if (!is_homed || ig_segment_result(last, i).offset != home.offset)
            last->copied_bytes += home.bytes;
        if (is_homed)
            continue;
        g->origin = last->outputs[i]->value->origin;
        homes[roots.count] = home.offset;
        ig_value *filled = fill_home(c, last, i, c->homes[slot], given);
        IG_PUSH(g->arena, roots, filled);
    }
    ig_segment commit = {.roots = roots, .homes = homes, .first_free = last->plan->results_end};
    return roots.count > 0 ? IG_COPY(g->arena, ig_segment, &commit, 1) : NULL;
}
