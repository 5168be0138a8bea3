/* Connects states and linked inputs to the graph during a trace: it slices their values out of the
 * state buffers, and arranges for the new values to be written back. */
#include "runtime/program/state_layout.h"

#include <string.h>

#include "ops/random.h"

static const ig_model *model_of(const ig_specialization *specialization)
{
    return specialization->program->model->model;
}

size_t ig_state_layout_source(const ig_specialization *specialization, size_t slot)
{
    const ig_model *model = model_of(specialization);
    if (slot < model->input_count)
        return specialization->state_layout
                   ? (size_t)specialization->state_layout->inputs[slot].output
                   : 0;
    return slot < ig_padding_slot(model) ? 1 + model->output_count + slot - model->input_count : 0;
}

size_t ig_slot_count(const ig_specialization *specialization)
{
    return ig_random_slot(specialization) + specialization->may_draw;
}

ingot_tensor ig_slot_tensor(const ig_specialization *specialization, size_t slot,
                            int64_t extents[4])
{
    const ig_model *model = model_of(specialization);
    if (slot < model->input_count) {
        const ig_texel_map *map = ig_specialization_texel_map(specialization, slot);
        return map ? ig_texels_of(&map->image, extents) : specialization->inputs[slot];
    }
    if (slot == ig_random_slot(specialization))
        return ig_random_key_form();
    if (slot == ig_padding_slot(model))
        return (ingot_tensor){.type = INGOT_INT32};
    const ingot_value_info *info = &model->states[slot - model->input_count].info;
    return (ingot_tensor){.type = info->type, .rank = info->rank, .shape = info->shape};
}

ig_key ig_state_layout_key(const ig_model *model, const ig_state_layout *state_layout)
{
    ig_key key = ig_key_of(state_layout->inputs, model->input_count * sizeof *state_layout->inputs);
    return IG_KEY(key.low, key.high, (uint64_t)state_layout->most_padding,
                  (uint64_t)state_layout->step);
}

void ig_state_layout_begin(ig_state_layout_builder *c, ig_graph *g, const ig_tensor **inputs)
{
    const ig_model *model = model_of(c->specialization);
    const ig_state_layout *state_layout = c->specialization->state_layout;
    c->growth = (ig_growth){.g = g};
    c->state_buffers = IG_COPY(g->arena, const ig_tensor *, inputs, ig_padding_slot(model));
    c->inputs = inputs;
    if (!state_layout)
        return;
    c->growth.padding = inputs[ig_padding_slot(model)];
    c->growth.most_padding = state_layout->most_padding;
    for (size_t i = 0; i < model->input_count; i++) {
        const ig_input_layout *layout = &state_layout->inputs[i];
        ig_facts facts = {0};
        if (layout->axis != IG_NO_AXIS)
            facts.slopes[layout->axis] = 1;
        if (layout->output) {
            facts.state_buffer = inputs[i];
            facts.padding = IG_PADDING_ZEROS;
            for (int axis = 0; axis < inputs[i]->rank; axis++)
                inputs[i] = ig_slice(g, inputs[i], axis, 0, 1, layout->shape[axis]);
        }
        inputs[i] = ig_growth_mark(&c->growth, inputs[i], facts);
    }
}

/* Raises if the linked outputs do not fit the state layout, and notes in the revision what
 * would. */
static void check_links(ig_state_layout_builder *c, const ig_tensor **outputs)
{
    const ig_model *model = model_of(c->specialization);
    const ig_state_layout *state_layout = c->specialization->state_layout;
    bool has_step = false;
    for (size_t i = 0; state_layout && i < model->input_count; i++) {
        const ig_input_layout *layout = &state_layout->inputs[i];
        if (!layout->output)
            continue;
        const ig_tensor *past = c->inputs[i], **present = &outputs[layout->output - 1];
        /* Merged decoders give an empty tensor for a cache that they have not changed. */
        const ig_tensor *t = *present = ig_count((*present)) > 0 ? *present : past;
        if (t->type != past->type || t->rank != past->rank)
            ig_raise(c->growth.g->arena, INGOT_INVALID_INPUT,
                     "output '%s' is %s %s, and cannot feed input '%s', which is %s of rank %d",
                     model->outputs[layout->output - 1].name, ingot_type_name(t->type),
                     ig_shape_text(c->growth.g, t), model->inputs[i].name,
                     ingot_type_name(past->type), past->rank);
        for (int axis = 0; axis < t->rank; axis++) {
            c->revision->wanted[i][axis] = ig_extent(t, axis);
            c->revision->needs_capacity |=
                ig_extent(t, axis) > ig_extent(c->state_buffers[i], axis);
        }
        if (has_step || layout->axis == IG_NO_AXIS)
            continue;
        int64_t step = ig_extent(t, layout->axis) - ig_extent(past, layout->axis);
        has_step = step > 0 && ig_growth_facts(&c->growth, t)->slopes[layout->axis] == 1;
        c->revision->step = has_step && step != state_layout->step ? step : 0;
    }
    if (state_layout && (c->revision->needs_capacity || c->revision->step))
        ig_unsupported(c->growth.g, "the linked outputs do not settle on a size");
}

/* Returns the whole new contents of a state buffer if the output is made by writing rows into it.
 * Otherwise returns null. */
static ig_value *update_in_place(ig_state_layout_builder *c, const ig_tensor *state_buffer,
                                 const ig_tensor *output)
{
    const ig_facts *facts = ig_growth_facts(&c->growth, output);
    const ig_tensor *whole = facts->state_buffer ? facts->state_buffer : output;
    if ((facts->axes && !facts->state_buffer) ||
        memcmp(ig_shape(whole), ig_shape(state_buffer),
               (size_t)state_buffer->rank * sizeof *ig_shape(state_buffer)) != 0)
        return NULL;
    ig_value *updated = ig_flatten(c->growth.g, whole, NULL), *base = updated;
    while (base->kind == IG_SCATTER)
        base = base->args[IG_SCATTER_BASE];
    return base == state_buffer->value ? updated : NULL;
}

/* A result that is simply an input is read from the input's location. If that is a state buffer, it
 * may be overwritten first, so the result needs a copy. */
static ig_value *copy_if_in_state_buffer(const ig_state_layout_builder *c, ig_value *v)
{
    bool is_in_state_buffer =
        v->kind == IG_INPUT && ig_state_layout_source(c->specialization, v->slot);
    return is_in_state_buffer ? ig_stored_copy(c->growth.g, v) : v;
}

void ig_state_layout_end(ig_state_layout_builder *c, const ig_tensor **outputs, ig_segment *last)
{
    ig_graph *g = c->growth.g;
    const ig_model *model = model_of(c->specialization);
    size_t count = model->output_count + model->state_count;
    check_links(c, outputs);
    ig_output_layout *output_layouts = IG_NEW(g->arena, ig_output_layout, count);
    uint64_t *state_buffers = IG_NEW(g->arena, uint64_t, count);
    ig_value **roots = IG_NEW(g->arena, ig_value *, count);
    for (size_t i = 0; i < count; i++) {
        output_layouts[i] =
            (ig_output_layout){.capacity = ig_shape(outputs[i]),
                               .slopes = ig_growth_facts(&c->growth, outputs[i])->slopes};
        state_buffers[i] = IG_NO_STATE_BUFFER;
    }
    for (size_t slot = 0; slot < ig_padding_slot(model); slot++) {
        size_t i = ig_state_layout_source(c->specialization, slot);
        if (i-- == 0)
            continue;
        g->origin = outputs[i]->value->origin;
        output_layouts[i].feeds_state = true;
        roots[i] = update_in_place(c, c->state_buffers[slot], outputs[i]);
        if (roots[i]) {
            output_layouts[i].capacity = ig_shape(c->state_buffers[slot]);
            state_buffers[i] = c->specialization->input_locations[slot].offset;
            last->state_buffers = state_buffers;
        }
    }
    for (size_t i = 0; i < count; i++) {
        g->origin = outputs[i]->value->origin;
        roots[i] =
            roots[i] ? roots[i] : copy_if_in_state_buffer(c, ig_flatten(g, outputs[i], NULL));
    }
    last->roots = (ig_value_list){roots, count, count};
    last->outputs = outputs;
    last->output_layouts = output_layouts;
}

/* Reads a result of the last segment from its location, and pads it to fill a state buffer. */
static ig_value *fill_state_buffer(ig_state_layout_builder *c, const ig_segment *last, size_t root,
                                   const ig_tensor *state_buffer, ig_table *given)
{
    ig_graph *g = c->growth.g;
    const ig_tensor *output = last->outputs[root];
    const ig_tensor *t = ig_wrap(g, last->roots.items[root], output->rank, ig_shape(output), NULL);
    const ig_location *location = &last->locations[last->plan->results[root]];
    if (!t->value->is_constant) {
        /* A new input, since a view of the root itself would reach past it to its source. */
        t = ig_input(g, t->type, t->rank, ig_shape(t), ig_slot_count(c->specialization) + root);
        ig_table_put(g->arena, given, t->value->key, &location->offset);
    }
    ig_facts facts = {0};
    int64_t before[INGOT_MAX_RANK] = {0}, after[INGOT_MAX_RANK];
    for (int axis = 0; axis < t->rank; axis++) {
        facts.slopes[axis] = last->output_layouts[root].slopes[axis];
        after[axis] = ig_extent(state_buffer, axis) - ig_extent(t, axis);
    }
    t = ig_growth_zero(&c->growth, ig_growth_mark(&c->growth, t, facts), UINT64_MAX);
    return ig_flatten(
        g, ig_count(t) == ig_count(state_buffer) ? t : ig_pad(g, t, before, after, NULL), NULL);
}

ig_segment *ig_state_layout_commit(ig_state_layout_builder *c, ig_segment *last, ig_table *given)
{
    ig_graph *g = c->growth.g;
    size_t slots = ig_padding_slot(model_of(c->specialization));
    ig_value_list roots = {0};
    uint64_t *state_buffers = IG_NEW(g->arena, uint64_t, slots);
    for (size_t slot = 0; slot < slots; slot++) {
        size_t i = ig_state_layout_source(c->specialization, slot);
        if (i-- == 0 || ig_count(last->outputs[i]) == 0)
            continue;
        ig_location state_buffer = c->specialization->input_locations[slot];
        bool is_in_place = last->state_buffers && last->state_buffers[i] != IG_NO_STATE_BUFFER;
        if (!is_in_place || ig_segment_result(last, i).offset != state_buffer.offset)
            last->copied_bytes += state_buffer.bytes;
        if (is_in_place)
            continue;
        g->origin = last->outputs[i]->value->origin;
        state_buffers[roots.count] = state_buffer.offset;
        ig_value *filled = fill_state_buffer(c, last, i, c->state_buffers[slot], given);
        IG_PUSH(g->arena, roots, filled);
    }
    ig_segment commit = {
        .roots = roots, .state_buffers = state_buffers, .first_free = last->plan->results_end};
    return roots.count > 0 ? IG_COPY(g->arena, ig_segment, &commit, 1) : NULL;
}
