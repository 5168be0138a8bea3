/* The public calls on programs, and each program's cache of specializations. */
#include <stdlib.h>

#include "ops/lower.h"
#include "runtime/checks.h"
#include "runtime/program/fp32_nodes.h"
#include "runtime/program/state_layout.h"
#include "runtime/program/stored.h"

enum { MAX_UNDECLARED_SPECIALIZATIONS = 16, MAX_SPECIALIZATION_BYTES = 256 << 20 };

void ig_specialization_release(ig_specialization *specialization)
{
    if (!specialization || !ig_release(&specialization->references))
        return;
    for (size_t i = 0; i < specialization->weight_buffers.count; i++)
        ig_weight_buffer_release(specialization->program->device->device,
                                 specialization->weight_buffers.items[i]);
    ig_arena_free(&specialization->arena);
    free(specialization);
}

bool ig_specialization_is_overgrown(const ig_specialization *specialization)
{
    /* Declaring the shapes and the first run may each trace it once, however large the plan is. */
    return specialization->trace_count > 2 &&
           specialization->arena.bytes > MAX_SPECIALIZATION_BYTES;
}

void ig_outdate_specializations(ingot_program *program)
{
    for (ig_specialization *specialization = program->specializations; specialization;
         specialization = specialization->next)
        atomic_store(&specialization->is_outdated, true);
}

ingot_status ig_program_outdate(ingot_program *program, ingot_error *error)
{
    IG_TRY(ig_lock_take(&program->lock, error));
    ig_outdate_specializations(program);
    ig_lock_release(&program->lock);
    return INGOT_OK;
}

static ig_key shapes_key(const ig_model *model, const ingot_tensor *inputs)
{
    ig_key key = {0};
    for (size_t i = 0; i < model->input_count; i++) {
        size_t bytes = (size_t)inputs[i].rank * sizeof *inputs[i].shape;
        key = ig_key_join(key, ig_key_of(inputs[i].shape, bytes));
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

static ig_key make_cache_key(const ig_model *model, const ig_request *request)
{
    ig_key images = images_key(model, request->texel_maps);
    return request->state_layout
               ? ig_key_join(images, ig_state_layout_key(model, request->state_layout))
               : images;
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
        inputs[i].shape = IG_COPY(arena, int64_t, inputs[i].shape, inputs[i].rank);
        inputs[i].data = NULL;
    }
    specialization->inputs = inputs;
    if (specialization->state_layout) {
        ig_state_layout *state_layout =
            IG_COPY(arena, ig_state_layout, specialization->state_layout, 1);
        state_layout->inputs = IG_COPY(arena, ig_input_layout, state_layout->inputs, count);
        specialization->state_layout = state_layout;
    }
    specialization->may_draw = ig_may_draw(arena, model);
    allocate_inputs(specialization);
}

static ingot_status create_specialization(ingot_program *program, const ig_request *request,
                                          ig_specialization **result, ingot_error *error)
{
    ig_specialization *specialization = calloc(1, sizeof *specialization);
    if (!specialization)
        return ig_out_of_memory(error);
    atomic_init(&specialization->references, 1);
    specialization->program = program;
    const ig_model *model = program->model->model;
    specialization->shapes = shapes_key(model, request->inputs);
    specialization->cache_key = make_cache_key(model, request);
    if (!ig_key_equal(images_key(model, request->texel_maps), (ig_key){0}))
        specialization->texel_maps = request->texel_maps;
    specialization->state_layout = request->state_layout;
    specialization->inputs = request->inputs;
    ingot_status status = ig_protect(&specialization->arena, adopt_inputs, specialization, error);
    if (status == INGOT_OK)
        *result = specialization;
    else
        ig_specialization_release(specialization);
    return status;
}

/* Drops replaced, overgrown and least recently used specializations. The newest one with a plan
 * always stays, because the next one will share its weights. */
static void evict(ingot_program *program)
{
    size_t undeclared = 0;
    bool holds_weights = false;
    for (ig_specialization **link = &program->specializations; *link;) {
        ig_specialization *specialization = *link;
        bool was_asked_for = specialization->is_declared && !specialization->texel_maps &&
                             !specialization->state_layout;
        bool is_evictable = specialization->is_replaced ||
                            ig_specialization_is_overgrown(specialization) ||
                            (!was_asked_for && ++undeclared > MAX_UNDECLARED_SPECIALIZATIONS);
        if (is_evictable && (holds_weights || !specialization->first)) {
            *link = specialization->next;
            ig_specialization_release(specialization);
        } else {
            holds_weights |= specialization->first != NULL;
            link = &specialization->next;
        }
    }
}

/* Declared shapes count as declared whatever images or links they are used with. */
static bool are_declared(const ingot_program *program, const ingot_tensor *inputs, ig_key shapes)
{
    for (const ig_specialization *specialization = program->specializations; specialization;
         specialization = specialization->next) {
        if (specialization->is_declared && ig_key_equal(specialization->shapes, shapes))
            return true;
    }
    return ig_package_declares(program->model->model, inputs);
}

/* Otherwise a runner that has already run these shapes would keep its dynamic-shape kernels. */
static void outdate_undeclared(ingot_program *program, ig_key shapes)
{
    for (ig_specialization *specialization = program->specializations; specialization;
         specialization = specialization->next) {
        if (!specialization->is_declared && ig_key_equal(specialization->shapes, shapes))
            atomic_store(&specialization->is_outdated, true);
    }
}

static ingot_status find_or_add(ingot_program *program, const ig_request *request, bool declares,
                                ig_specialization **result, ingot_error *error)
{
    ig_key shapes = shapes_key(program->model->model, request->inputs);
    ig_key cache_key = make_cache_key(program->model->model, request);
    if (declares)
        outdate_undeclared(program, shapes);
    declares = declares || are_declared(program, request->inputs, shapes);
    ig_specialization **link = &program->specializations;
    while (*link &&
           !(ig_key_equal((*link)->shapes, shapes) && ig_key_equal((*link)->cache_key, cache_key)))
        link = &(*link)->next;
    ig_specialization *specialization = *link;
    if (specialization && specialization->is_declared == declares &&
        !ig_specialization_is_overgrown(specialization) &&
        !atomic_load(&specialization->is_outdated)) {
        *link = specialization->next;
    } else {
        IG_TRY(create_specialization(program, request, &specialization, error));
        if (*link)
            (*link)->is_replaced = true;
        specialization->is_declared = declares;
    }
    specialization->next = program->specializations;
    program->specializations = specialization;
    ig_retain(&specialization->references);
    evict(program);
    *result = specialization;
    return INGOT_OK;
}

static ingot_status acquire(ingot_program *program, const ig_request *request, bool declares,
                            ig_specialization **specialization, ingot_error *error)
{
    IG_TRY(ig_lock_take(&program->lock, error));
    ingot_status status = find_or_add(program, request, declares, specialization, error);
    ig_lock_release(&program->lock);
    return status;
}

ingot_status ig_specialization_acquire(ingot_program *program, const ig_request *request,
                                       ig_specialization **specialization, ingot_error *error)
{
    return acquire(program, request, false, specialization, error);
}

ingot_status ingot_program_declare_shapes(ingot_program *program, const ingot_tensor *inputs,
                                          size_t count, ingot_error *error)
{
    IG_REQUIRE(program, error);
    const ig_model *model = program->model->model;
    IG_TRY(ig_check_input_count(model, inputs, count, error));
    for (size_t i = 0, bytes; i < count; i++)
        IG_TRY(ig_check_input(model, i, &inputs[i], &bytes, error));
    ig_specialization *specialization;
    const ig_segment *last;
    IG_TRY(acquire(program, &(ig_request){.inputs = inputs}, true, &specialization, error));
    ingot_status status =
        ig_specialization_next(specialization, NULL, NULL)
            ? INGOT_OK
            : ig_specialization_trace(specialization, NULL, NULL, NULL, &last, error);
    ig_specialization_release(specialization);
    return status;
}

static ingot_status declare_fixed_shapes(ingot_program *program, ingot_error *error)
{
    const ig_model *model = program->model->model;
    ingot_tensor *inputs = calloc(model->input_count + 1, sizeof *inputs);
    if (!inputs)
        return ig_out_of_memory(error);
    bool is_fixed = true;
    for (size_t i = 0; i < model->input_count; i++) {
        const ingot_value_info *input = &model->inputs[i];
        inputs[i] = (ingot_tensor){.type = input->type, .rank = input->rank, .shape = input->shape};
        is_fixed &= input->rank >= 0;
        for (int axis = 0; axis < input->rank; axis++)
            is_fixed &= input->shape[axis] >= 0;
    }
    ingot_status status =
        is_fixed ? ingot_program_declare_shapes(program, inputs, model->input_count, error)
                 : INGOT_OK;
    free(inputs);
    return status;
}

static ingot_status compile(ingot_model *model, ingot_device *device,
                            const ingot_compile_options *options, bool is_dry_run,
                            bool checks_weights, ingot_program **program, ingot_error *error)
{
    ingot_compile_options own;
    IG_TRY(ig_read_compile_options(&own, options, error));
    ingot_program *made = calloc(1, sizeof *made);
    if (!made)
        return ig_out_of_memory(error);
    made->lock = IG_FREE_LOCK;
    atomic_init(&made->references, 1);
    made->model = model;
    made->device = device;
    made->options = own;
    made->is_dry_run = is_dry_run;
    made->checks_weights = checks_weights;
    ig_choose_stored_target(made);
    ig_retain(&model->references);
    ig_retain(&device->references);
    ingot_status status = ig_choose_fp32_nodes(made, error);
    if (status == INGOT_OK)
        status = declare_fixed_shapes(made, error);
    if (status == INGOT_OK)
        *program = made;
    else
        ingot_program_release(made);
    return status;
}

ingot_status ingot_compile(ingot_model *model, ingot_device *device,
                           const ingot_compile_options *options, ingot_program **program,
                           ingot_error *error)
{
    IG_REQUIRE(program, error);
    *program = NULL;
    IG_REQUIRE(model, error);
    IG_REQUIRE(device, error);
    return compile(model, device, options, false, true, program, error);
}

ingot_status ig_dry_run(ingot_model *model, ingot_device *device,
                        const ingot_compile_options *options, bool checks_weights,
                        ingot_program **program, ingot_error *error)
{
    return compile(model, device, options, true, checks_weights, program, error);
}

void ingot_program_release(ingot_program *program)
{
    if (!program || !ig_release(&program->references))
        return;
    for (ig_specialization *specialization = program->specializations, *next; specialization;
         specialization = next) {
        next = specialization->next;
        ig_specialization_release(specialization);
    }
    ig_device *device = program->device->device;
    for (size_t i = 0; i < program->kernels.count; i++)
        device->ops->kernel_destroy(device, program->kernels.items[i]);
    ig_arena_free(&program->arena);
    ig_lock_destroy(&program->lock);
    ingot_device_release(program->device);
    ingot_model_release(program->model);
    free(program);
}
