/* The public calls on programs, and their cache of variants. */
#include <stdlib.h>

#include "ops/lower.h"
#include "runtime/checks.h"
#include "runtime/program/carry.h"
#include "runtime/program/fp32_nodes.h"
#include "runtime/program/stored.h"

enum { MAX_UNDECLARED_VARIANTS = 16, MAX_VARIANT_BYTES = 256 << 20 };

void ig_variant_release(ig_variant *variant)
{
    if (!variant || !ig_release(&variant->references))
        return;
    for (size_t i = 0; i < variant->weight_buffers.count; i++)
        ig_weight_buffer_release(variant->program->device->device,
                                 variant->weight_buffers.items[i]);
    ig_arena_free(&variant->arena);
    free(variant);
}

bool ig_variant_is_overgrown(const ig_variant *variant)
{
    /* Declaring the shapes and the first run may each trace it once, however large the plan is. */
    return variant->trace_count > 2 && variant->arena.bytes > MAX_VARIANT_BYTES;
}

void ig_outdate_variants(ingot_program *program)
{
    for (ig_variant *variant = program->variants; variant; variant = variant->next)
        atomic_store(&variant->is_outdated, true);
}

ingot_status ig_program_outdate(ingot_program *program, ingot_error *error)
{
    IG_TRY(ig_lock_take(&program->lock, error));
    ig_outdate_variants(program);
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

static ig_key manner_key(const ig_model *model, const ig_request *request)
{
    ig_key images = images_key(model, request->texel_maps);
    return request->carry ? ig_key_join(images, ig_carry_key(model, request->carry)) : images;
}

static ig_place place_slot(ig_variant *variant, size_t slot)
{
    int64_t extents[4];
    ingot_tensor stored = ig_slot_tensor(variant, slot, extents);
    int64_t bytes = (int64_t)ingot_type_size(stored.type);
    for (int axis = 0; axis < stored.rank; axis++)
        bytes = ig_checked_mul(&variant->arena, bytes, stored.shape[axis]);
    uint64_t offset = ig_plan_append(&variant->arena, ig_program_limits(variant->program),
                                     &variant->inputs_end, (uint64_t)bytes);
    return (ig_place){NULL, offset, (uint64_t)bytes};
}

/* Homes come first, so that they stay where they are when other inputs change their shapes. */
static void place_inputs(ig_variant *variant)
{
    size_t count = ig_slot_count(variant);
    ig_place *places = IG_NEW(&variant->arena, ig_place, count);
    for (size_t slot = 0; slot < count; slot++) {
        if (ig_carry_source(variant, slot))
            places[slot] = place_slot(variant, slot);
    }
    for (size_t slot = 0; slot < count; slot++) {
        if (!ig_carry_source(variant, slot))
            places[slot] = place_slot(variant, slot);
    }
    variant->input_places = places;
}

/* Replaces what is borrowed from the request by copies, and places the inputs in the workspace. */
static void adopt_inputs(void *context)
{
    ig_variant *variant = context;
    ig_arena *arena = &variant->arena;
    const ig_model *model = variant->program->model->model;
    size_t count = model->input_count;
    if (variant->texel_maps)
        variant->texel_maps =
            IG_COPY(arena, ig_texel_map, variant->texel_maps, count + model->output_count);
    ingot_tensor *inputs = IG_COPY(arena, ingot_tensor, variant->inputs, count);
    for (size_t i = 0; i < count; i++) {
        inputs[i].shape = IG_COPY(arena, int64_t, inputs[i].shape, inputs[i].rank);
        inputs[i].data = NULL;
    }
    variant->inputs = inputs;
    if (variant->carry) {
        ig_carry *carry = IG_COPY(arena, ig_carry, variant->carry, 1);
        carry->inputs = IG_COPY(arena, ig_carried, carry->inputs, count);
        variant->carry = carry;
    }
    variant->may_draw = ig_may_draw(arena, model);
    place_inputs(variant);
}

static ingot_status create_variant(ingot_program *program, const ig_request *request,
                                   ig_variant **result, ingot_error *error)
{
    ig_variant *variant = calloc(1, sizeof *variant);
    if (!variant)
        return ig_out_of_memory(error);
    atomic_init(&variant->references, 1);
    variant->program = program;
    const ig_model *model = program->model->model;
    variant->shapes = shapes_key(model, request->inputs);
    variant->manner = manner_key(model, request);
    if (!ig_key_equal(images_key(model, request->texel_maps), (ig_key){0}))
        variant->texel_maps = request->texel_maps;
    variant->carry = request->carry;
    variant->inputs = request->inputs;
    ingot_status status = ig_protect(&variant->arena, adopt_inputs, variant, error);
    if (status == INGOT_OK)
        *result = variant;
    else
        ig_variant_release(variant);
    return status;
}

/* The newest variant that has a plan stays, whatever it is: it holds the weights for the next. */
static void evict(ingot_program *program)
{
    size_t undeclared = 0;
    bool holds_weights = false;
    for (ig_variant **link = &program->variants; *link;) {
        ig_variant *variant = *link;
        bool was_asked_for = variant->is_declared && !variant->texel_maps && !variant->carry;
        bool is_spare = variant->is_replaced || ig_variant_is_overgrown(variant) ||
                        (!was_asked_for && ++undeclared > MAX_UNDECLARED_VARIANTS);
        if (is_spare && (holds_weights || !variant->first)) {
            *link = variant->next;
            ig_variant_release(variant);
        } else {
            holds_weights |= variant->first != NULL;
            link = &variant->next;
        }
    }
}

/* Shapes that were declared count as that with any images or links. */
static bool are_declared(const ingot_program *program, const ingot_tensor *inputs, ig_key shapes)
{
    for (const ig_variant *variant = program->variants; variant; variant = variant->next) {
        if (variant->is_declared && ig_key_equal(variant->shapes, shapes))
            return true;
    }
    return ig_package_declares(program->model->model, inputs);
}

/* A runner that has met these shapes would otherwise stay with the shared kernels. */
static void outdate_undeclared(ingot_program *program, ig_key shapes)
{
    for (ig_variant *variant = program->variants; variant; variant = variant->next) {
        if (!variant->is_declared && ig_key_equal(variant->shapes, shapes))
            atomic_store(&variant->is_outdated, true);
    }
}

static ingot_status find_or_add(ingot_program *program, const ig_request *request, bool declares,
                                ig_variant **result, ingot_error *error)
{
    ig_key shapes = shapes_key(program->model->model, request->inputs);
    ig_key manner = manner_key(program->model->model, request);
    if (declares)
        outdate_undeclared(program, shapes);
    declares = declares || are_declared(program, request->inputs, shapes);
    ig_variant **link = &program->variants;
    while (*link &&
           !(ig_key_equal((*link)->shapes, shapes) && ig_key_equal((*link)->manner, manner)))
        link = &(*link)->next;
    ig_variant *variant = *link;
    if (variant && variant->is_declared == declares && !ig_variant_is_overgrown(variant) &&
        !atomic_load(&variant->is_outdated)) {
        *link = variant->next;
    } else {
        IG_TRY(create_variant(program, request, &variant, error));
        if (*link)
            (*link)->is_replaced = true;
        variant->is_declared = declares;
    }
    variant->next = program->variants;
    program->variants = variant;
    ig_retain(&variant->references);
    evict(program);
    *result = variant;
    return INGOT_OK;
}

static ingot_status acquire(ingot_program *program, const ig_request *request, bool declares,
                            ig_variant **variant, ingot_error *error)
{
    IG_TRY(ig_lock_take(&program->lock, error));
    ingot_status status = find_or_add(program, request, declares, variant, error);
    ig_lock_release(&program->lock);
    return status;
}

ingot_status ig_variant_acquire(ingot_program *program, const ig_request *request,
                                ig_variant **variant, ingot_error *error)
{
    return acquire(program, request, false, variant, error);
}

ingot_status ingot_program_declare_shapes(ingot_program *program, const ingot_tensor *inputs,
                                          size_t count, ingot_error *error)
{
    IG_REQUIRE(program, error);
    const ig_model *model = program->model->model;
    IG_TRY(ig_check_input_count(model, inputs, count, error));
    for (size_t i = 0, bytes; i < count; i++)
        IG_TRY(ig_check_input(model, i, &inputs[i], &bytes, error));
    ig_variant *variant;
    const ig_segment *last;
    IG_TRY(acquire(program, &(ig_request){.inputs = inputs}, true, &variant, error));
    ingot_status status = ig_variant_next(variant, NULL, NULL)
                              ? INGOT_OK
                              : ig_variant_trace(variant, NULL, NULL, NULL, &last, error);
    ig_variant_release(variant);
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
        inputs[i] = (ingot_tensor){input->type, input->rank, .shape = input->shape};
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
                            const ingot_compile_options *options, bool is_rehearsal,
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
    made->is_rehearsal = is_rehearsal;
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

ingot_status ig_rehearse(ingot_model *model, ingot_device *device,
                         const ingot_compile_options *options, bool checks_weights,
                         ingot_program **program, ingot_error *error)
{
    return compile(model, device, options, true, checks_weights, program, error);
}

void ingot_program_release(ingot_program *program)
{
    if (!program || !ig_release(&program->references))
        return;
    for (ig_variant *variant = program->variants, *next; variant; variant = next) {
        next = variant->next;
        ig_variant_release(variant);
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
