/* Creates a specialization from a request, and places its inputs in the workspace. */
#include <stdlib.h>

#include "ops/lower.h"
#include "runtime/program/state_layout.h"

static void find_bounds(const ingot_tensor *inputs, const ig_dynamic_axes *sizes, size_t input,
                        int64_t *bounds)
{
    for (int axis = 0; axis < inputs[input].rank; axis++) {
        const ig_input_symbol *symbol = ig_axis_symbol(sizes, input, axis);
        bounds[axis] = symbol ? symbol->bound : inputs[input].shape[axis];
    }
}

ig_key ig_request_shapes_key(const ig_model *model, const ig_request *request,
                             const ig_dynamic_axes *sizes)
{
    ig_key key = ig_key_of(sizes->axes, sizes->count ? model->input_count * INGOT_MAX_RANK : 0);
    for (size_t i = 0; i < model->input_count; i++) {
        int64_t bounds[INGOT_MAX_RANK];
        find_bounds(request->inputs, sizes, i, bounds);
        key = ig_key_join(key, ig_key_of(bounds, (size_t)request->inputs[i].rank * sizeof *bounds));
    }
    return key;
}

/* Zero if no input or output is an image. */
static ig_key images_key(const ig_model *model, const ig_texel_map *maps)
{
    size_t count = model->input_count + model->output_count;
    for (size_t i = 0; maps && i < count; i++) {
        if (maps[i].image.format)
            return ig_key_of(maps, count * sizeof *maps);
    }
    return (ig_key){0};
}

static bool has_images(const ig_model *model, const ig_request *request)
{
    return !ig_key_equal(images_key(model, request->texel_maps), (ig_key){0});
}

bool ig_request_is_exact(const ingot_program *program, const ig_request *request)
{
    return request->refuses_padding || (program->options.flags & INGOT_COMPILE_PARAMETRIC) ||
           has_images(program->model->model, request);
}

ig_key ig_request_cache_key(const ig_model *model, const ig_request *request)
{
    size_t link_count = request->links ? model->input_count : 0;
    ig_key key = ig_key_join(images_key(model, request->texel_maps),
                             ig_key_of(request->links, link_count * sizeof *request->links));
    return IG_KEY(key.low, key.high, request->refuses_padding);
}

static ig_location allocate_slot(ig_specialization *specialization, size_t slot)
{
    int64_t extents[4];
    ingot_tensor stored = ig_slot_tensor(specialization, slot, extents);
    int64_t bytes = (int64_t)ingot_type_size(stored.type);
    for (int axis = 0; axis < stored.rank; axis++)
        bytes = ig_checked_mul(&specialization->arena, bytes, stored.shape[axis]);
    uint64_t offset =
        ig_plan_append(&specialization->arena, ig_program_limits(specialization->program),
                       &specialization->inputs_end, (uint64_t)bytes);
    return (ig_location){NULL, offset, (uint64_t)bytes};
}

/* State buffers come first, so that they stay where they are when other inputs change shape. */
static void allocate_inputs(ig_specialization *specialization)
{
    size_t count = ig_slot_count(specialization);
    ig_location *locations = IG_NEW(&specialization->arena, ig_location, count);
    for (size_t slot = 0; slot < count; slot++) {
        if (ig_state_layout_source(specialization, slot))
            locations[slot] = allocate_slot(specialization, slot);
    }
    for (size_t slot = 0; slot < count; slot++) {
        if (!ig_state_layout_source(specialization, slot))
            locations[slot] = allocate_slot(specialization, slot);
    }
    specialization->input_locations = locations;
}

/* Replaces what is borrowed from the request by copies, and places the inputs in the workspace. */
static void adopt_inputs(void *context)
{
    ig_specialization *specialization = context;
    ig_arena *arena = &specialization->arena;
    const ig_model *model = specialization->program->model->model;
    size_t count = model->input_count;
    if (specialization->texel_maps)
        specialization->texel_maps =
            IG_COPY(arena, ig_texel_map, specialization->texel_maps, count + model->output_count);
    ingot_tensor *inputs = IG_COPY(arena, ingot_tensor, specialization->inputs, count);
    for (size_t i = 0; i < count; i++) {
        int64_t *bounds = IG_NEW(arena, int64_t, inputs[i].rank);
        find_bounds(inputs, &specialization->sizes, i, bounds);
        inputs[i] = (ingot_tensor){.type = inputs[i].type, .rank = inputs[i].rank, .shape = bounds};
    }
    specialization->inputs = inputs;
    if (specialization->sizes.count > 0)
        specialization->sizes.axes =
            IG_COPY(arena, uint8_t, specialization->sizes.axes, count * INGOT_MAX_RANK);
    if (specialization->links)
        specialization->links = IG_COPY(arena, ig_link, specialization->links, count);
    specialization->may_draw = ig_may_draw(arena, model);
    allocate_inputs(specialization);
}

ingot_status ig_specialization_create(ingot_program *program, const ig_request *request,
                                      const ig_dynamic_axes *sizes, ig_specialization **result,
                                      ingot_error *error)
{
    ig_specialization *specialization = calloc(1, sizeof *specialization);
    if (!specialization)
        return ig_out_of_memory(error);
    atomic_init(&specialization->references, 1);
    specialization->lock = IG_FREE_LOCK;
    specialization->program = program;
    const ig_model *model = program->model->model;
    specialization->shapes = ig_request_shapes_key(model, request, sizes);
    specialization->cache_key = ig_request_cache_key(model, request);
    specialization->texel_maps = has_images(model, request) ? request->texel_maps : NULL;
    specialization->links = request->links;
    specialization->sizes = *sizes;
    specialization->is_exact = ig_request_is_exact(program, request);
    specialization->inputs = request->inputs;
    ingot_status status = ig_protect(&specialization->arena, adopt_inputs, specialization, error);
    if (status == INGOT_OK)
        *result = specialization;
    else
        ig_specialization_release(specialization);
    return status;
}

void ig_specialization_release(ig_specialization *specialization)
{
    if (!specialization || !ig_release(&specialization->references))
        return;
    for (size_t i = 0; i < specialization->weight_buffers.count; i++)
        ig_weight_buffer_release(specialization->program->device->device,
                                 specialization->weight_buffers.items[i]);
    ig_arena_free(&specialization->arena);
    ig_lock_destroy(&specialization->lock);
    free(specialization);
}
