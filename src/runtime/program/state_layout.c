/* Connects a graph to the workspace during a trace. Callers' inputs and outputs are dense, whatever
 * padding the graph has. States are the corners of their buffers, and their new values go back. */
#include "runtime/program/state_layout.h"

#include <string.h>

#include "ops/compose.h"
#include "ops/random.h"
#include "runtime/program/compaction.h"

static const ig_model *model_of(const ig_specialization *specialization)
{
    return specialization->program->model->model;
}

const ig_link *ig_slot_link(const ig_specialization *specialization, size_t slot)
{
    bool is_linked = specialization->links && slot < model_of(specialization)->input_count &&
                     specialization->links[slot].output;
    return is_linked ? &specialization->links[slot] : NULL;
}

size_t ig_state_layout_source(const ig_specialization *specialization, size_t slot)
{
    const ig_model *model = model_of(specialization);
    if (slot < model->input_count)
        return specialization->links ? (size_t)specialization->links[slot].output : 0;
    return slot < ig_random_slot(model) ? 1 + model->output_count + slot - model->input_count : 0;
}

size_t ig_slot_count(const ig_specialization *specialization)
{
    return ig_random_slot(model_of(specialization)) + specialization->may_draw;
}

ingot_tensor ig_slot_tensor(const ig_specialization *specialization, size_t slot,
                            int64_t extents[4])
{
    const ig_model *model = model_of(specialization);
    if (slot < model->input_count) {
        const ig_texel_map *map = ig_specialization_texel_map(specialization, slot);
        const ig_link *link = ig_slot_link(specialization, slot);
        ingot_tensor input = specialization->inputs[slot];
        input.shape = link ? link->capacity : input.shape;
        input.type = link && link->is_half ? INGOT_FLOAT16 : input.type;
        return map ? ig_texels_of(&map->image, extents) : input;
    }
    if (slot == ig_random_slot(model))
        return ig_random_key_form();
    const ingot_value_info *info = &model->states[slot - model->input_count].info;
    return (ingot_tensor){.type = info->type, .rank = info->rank, .shape = info->shape};
}

/* ---- Inputs ---- */

static bool is_half(const ig_state_layout_builder *c, size_t slot)
{
    const ig_link *link = ig_slot_link(c->specialization, slot);
    return link && link->is_half;
}

static ig_value *stored_as_half(ig_graph *g, ig_value prototype)
{
    prototype.flags |= prototype.count > 0 ? IG_VALUE_HALF : 0;
    return ig_value_like(g, &prototype, prototype.args);
}

static ig_value *given_input(ig_state_layout_builder *c, ig_value input, bool is_stored_as_half,
                             const ig_location *location)
{
    ig_value *v =
        is_stored_as_half ? stored_as_half(c->g, input) : ig_value_like(c->g, &input, NULL);
    ig_table_put(c->g->arena, c->given, v->key, &location->offset);
    return v;
}

static const ig_tensor *slot_input(ig_state_layout_builder *c, size_t slot)
{
    int64_t extents[4];
    ingot_tensor room = ig_slot_tensor(c->specialization, slot, extents);
    ig_expect_within_limits(c->g, (size_t)room.rank, room.shape);
    ig_value input = {.kind = IG_INPUT,
                      .type = is_half(c, slot) ? INGOT_FLOAT32 : room.type,
                      .count = ig_shape_count(c->g, room.rank, room.shape),
                      .slot = slot};
    ig_value *v =
        given_input(c, input, is_half(c, slot), &c->specialization->input_locations[slot]);
    return ig_wrap(c->g, v, room.rank, room.shape, NULL);
}

/* Moving the elements apart must not round them. */
static const ig_tensor *spread(ig_graph *g, const ig_tensor *dense, const ig_size *sizes)
{
    ig_size count = ig_size_product(dense->rank, sizes);
    const ig_tensor *t =
        ig_reshape(g, ig_wrap(g, dense->value, 1, &count, NULL), dense->rank, sizes);
    return t->value == dense->value ? t : ig_full_precision(t);
}

static const ig_tensor *model_input(ig_state_layout_builder *c, size_t slot, const ig_size *symbols)
{
    const ig_specialization *specialization = c->specialization;
    const ingot_tensor *input = &specialization->inputs[slot];
    const ig_texel_map *map = ig_specialization_texel_map(specialization, slot);
    if (map)
        return ig_from_texels(c->g, c->state_buffers[slot], map, input);
    ig_size sizes[INGOT_MAX_RANK];
    bool is_dynamic = false;
    for (int axis = 0; axis < input->rank; axis++) {
        const ig_input_symbol *symbol = ig_axis_symbol(&specialization->sizes, slot, axis);
        sizes[axis] = symbol ? symbols[symbol - specialization->sizes.symbols]
                             : ig_fixed_size(input->shape[axis]);
        is_dynamic |= symbol != NULL;
    }
    if (ig_slot_link(specialization, slot))
        return ig_in_buffer(c->g, c->state_buffers[slot], sizes);
    return is_dynamic ? spread(c->g, c->state_buffers[slot], sizes) : c->state_buffers[slot];
}

void ig_state_layout_begin(ig_state_layout_builder *c, const ig_size *symbols)
{
    size_t count = ig_slot_count(c->specialization);
    c->state_buffers = IG_NEW(c->g->arena, const ig_tensor *, count);
    c->inputs = IG_NEW(c->g->arena, const ig_tensor *, count);
    for (size_t slot = 0; slot < count; slot++) {
        c->inputs[slot] = c->state_buffers[slot] = slot_input(c, slot);
        if (slot < model_of(c->specialization)->input_count)
            c->inputs[slot] = model_input(c, slot, symbols);
    }
}

/* ---- Outputs ---- */

/* Raises if the linked outputs do not fit their buffers, and notes in the revision what would. */
static void check_links(ig_state_layout_builder *c, const ig_tensor **outputs)
{
    const ig_model *model = model_of(c->specialization);
    for (size_t i = 0; i < model->input_count; i++) {
        const ig_link *link = ig_slot_link(c->specialization, i);
        if (!link)
            continue;
        const ig_tensor *past = c->inputs[i], **present = &outputs[link->output - 1];
        /* Merged decoders give an empty tensor for a cache that they have not changed. */
        const ig_tensor *t = *present = ig_is_empty(*present) ? past : *present;
        if (t->type != past->type || t->rank != past->rank)
            ig_raise(c->g->arena, INGOT_INVALID_INPUT,
                     "output '%s' is %s %s, and cannot feed input '%s', which is %s of rank %d",
                     model->outputs[link->output - 1].name, ingot_type_name(t->type),
                     ig_shape_text(c->g, t), model->inputs[i].name, ingot_type_name(past->type),
                     past->rank);
        for (int axis = 0; axis < t->rank; axis++) {
            c->revision->wanted[i][axis] = ig_size_now(t->sizes[axis]);
            c->revision->needs_capacity |= ig_size_less(link->capacity[axis], t->sizes[axis]);
        }
    }
    if (c->specialization->links && c->revision->needs_capacity)
        ig_raise(c->g->arena, INGOT_INVALID_INPUT, "the linked outputs do not settle on a size");
}

/* Returns the whole new contents of a state buffer if the output is made by writing rows into it.
 * Otherwise returns null. */
static ig_value *update_in_place(ig_graph *g, const ig_tensor *state_buffer,
                                 const ig_tensor *output)
{
    const ig_tensor *whole = output->buffer ? output->buffer : output;
    if (whole->dynamic_axes || memcmp(whole->bounds, state_buffer->bounds,
                                      (size_t)whole->rank * sizeof *whole->bounds) != 0)
        return NULL;
    ig_value *updated = ig_flatten(g, whole, NULL), *base = updated;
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
    return is_in_state_buffer ? ig_stored_copy(c->g, v) : v;
}

void ig_state_layout_end(ig_state_layout_builder *c, const ig_tensor **outputs, ig_segment *last)
{
    ig_graph *g = c->g;
    const ig_model *model = model_of(c->specialization);
    size_t count = model->output_count + model->state_count;
    const bool is_cpu = c->specialization->program->device->device->properties.limits.is_cpu;
    check_links(c, outputs);
    size_t *fed_slots = IG_NEW(g->arena, size_t, count);
    uint64_t *state_buffers = IG_NEW(g->arena, uint64_t, count);
    ig_value **roots = IG_NEW(g->arena, ig_value *, count);
    for (size_t slot = 0; slot < ig_random_slot(model); slot++) {
        size_t source = ig_state_layout_source(c->specialization, slot);
        if (source)
            fed_slots[source - 1] = 1 + slot;
    }
    for (size_t i = 0; i < count; i++) {
        size_t slot = fed_slots[i] - 1;
        g->origin = outputs[i]->value->origin;
        state_buffers[i] = IG_NO_STATE_BUFFER;
        roots[i] = fed_slots[i] ? update_in_place(g, c->state_buffers[slot], outputs[i]) : NULL;
        if (roots[i]) {
            state_buffers[i] = c->specialization->input_locations[slot].offset;
            last->state_buffers = state_buffers;
            continue;
        }
        roots[i] = copy_if_in_state_buffer(c, ig_close_gaps(g, outputs[i], is_cpu));
        /* It is rounded here, where an overflow can still be mended by running again. */
        if (fed_slots[i] && is_half(c, slot))
            roots[i] = stored_as_half(g, *ig_stored_copy(g, roots[i]));
    }
    last->roots = (ig_value_list){roots, count, count};
    last->outputs = outputs;
    last->fed_slots = fed_slots;
}

/* Reads a result of the last segment from its location, and writes it over the corner of a state
 * buffer. */
static ig_value *fill_state_buffer(ig_state_layout_builder *c, const ig_segment *last, size_t root,
                                   size_t slot)
{
    ig_graph *g = c->g;
    const ig_tensor *output = last->outputs[root], *state_buffer = c->state_buffers[slot];
    ig_value *v = last->roots.items[root];
    if (!v->is_constant) {
        /* A new input, since a view of the root itself would reach past it to its source. */
        ig_value input = {.kind = IG_INPUT,
                          .type = v->type,
                          .count = v->count,
                          .slot = ig_slot_count(c->specialization) + root};
        v = given_input(c, input, is_half(c, slot), &last->locations[last->plan->results[root]]);
    }
    if (!output->dynamic_axes && v->count == state_buffer->value->count)
        return v;
    ig_size count = ig_size_product(output->rank, output->sizes), sizes[INGOT_MAX_RANK];
    ig_coordinate to[INGOT_MAX_RANK];
    count.bound = v->count;
    for (int axis = 0; axis < output->rank; axis++) {
        sizes[axis] = output->sizes[axis];
        sizes[axis].bound = ig_min(sizes[axis].bound, state_buffer->bounds[axis]);
        sizes[axis] = ig_size_fit(sizes[axis]);
        to[axis] = (ig_coordinate){.index = ig_index_var(g->indices, axis, sizes[axis].bound)};
    }
    ig_reindexing how = {.rank = output->rank, .sizes = sizes, .coordinates = to};
    ig_updates updates = {.values =
                              ig_reshape(g, ig_wrap(g, v, 1, &count, NULL), output->rank, sizes),
                          .combine = IG_OVERWRITE,
                          .is_distinct = true,
                          .is_in_place = true};
    return ig_flatten(g, ig_scatter(g, state_buffer, &how, updates), NULL);
}

ig_segment *ig_state_layout_commit(ig_state_layout_builder *c, ig_segment *last)
{
    ig_graph *g = c->g;
    ig_value_list roots = {0};
    uint64_t *state_buffers = IG_NEW(g->arena, uint64_t, last->roots.count);
    for (size_t i = 0; i < last->roots.count; i++) {
        if (!last->fed_slots[i] || ig_is_empty(last->outputs[i]))
            continue;
        size_t slot = last->fed_slots[i] - 1;
        ig_location state_buffer = c->specialization->input_locations[slot];
        ig_location result = ig_segment_result(last, i);
        bool is_in_place = last->state_buffers && last->state_buffers[i] != IG_NO_STATE_BUFFER;
        if (!is_in_place || result.offset != state_buffer.offset)
            last->copied_bytes +=
                result.bytes < state_buffer.bytes ? result.bytes : state_buffer.bytes;
        if (is_in_place)
            continue;
        g->origin = last->outputs[i]->value->origin;
        state_buffers[roots.count] = state_buffer.offset;
        ig_value *filled = fill_state_buffer(c, last, i, slot);
        IG_PUSH(g->arena, roots, filled);
    }
    ig_segment commit = {
        .roots = roots, .state_buffers = state_buffers, .first_free = last->plan->results_end};
    return roots.count > 0 ? IG_COPY(g->arena, ig_segment, &commit, 1) : NULL;
}
