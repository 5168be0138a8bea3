/* The public calls on programs, and the locks with which threads share one. */
#include <stdlib.h>

#include "runtime/checks.h"
#include "runtime/program/fp32_nodes.h"
#include "runtime/program/stored.h"

ingot_status ig_program_protect(ingot_program *program, void (*body)(void *), void *context,
                                ingot_error *error)
{
    pthread_mutex_lock(&program->mutex);
    ingot_status status = ig_protect(&program->arena, body, context, error);
    pthread_mutex_unlock(&program->mutex);
    return status;
}

typedef struct guarded_call {
    ingot_program *program;
    ig_arena *arena;
    void (*body)(void *);
    void *context;
} guarded_call;

static void protect_own_arena(void *context)
{
    const guarded_call *call = context;
    ingot_error error;
    if (ig_protect(call->arena, call->body, call->context, &error) != INGOT_OK)
        ig_raise_error(&call->program->arena, &error);
}

void ig_with_program_mutex(ingot_program *program, ig_arena *arena, void (*body)(void *),
                           void *context)
{
    guarded_call call = {program, arena, body, context};
    ingot_error error;
    ig_arena before = *arena;
    arena->is_cancellable = false; /* looking at a cancel token may call the application */
    ingot_status status = ig_program_protect(program, protect_own_arena, &call, &error);
    arena->is_cancellable = before.is_cancellable;
    arena->trap = before.trap; /* a raise in the program's arena jumps past its restoring */
    if (status != INGOT_OK)
        ig_raise_error(arena, &error);
}

void ig_with_lock(ig_lock *lock, ig_arena *arena, void (*body)(void *), void *context)
{
    ingot_error error;
    ingot_status status = ig_lock_take(lock, &error);
    if (status == INGOT_OK) {
        status = ig_protect(arena, body, context, &error);
        ig_lock_release(lock);
    }
    if (status != INGOT_OK)
        ig_raise_error(arena, &error);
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
    ig_request request = {.inputs = inputs, .declares = true};
    IG_TRY(ig_specialization_acquire(program, &request, &specialization, error));
    ingot_status status =
        specialization->first
            ? INGOT_OK
            : ig_specialization_trace(specialization, &(ig_trace_client){0}, &last, error);
    ig_specialization_leave(specialization);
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
    made->compile_lock = IG_FREE_LOCK;
    made->upload_lock = IG_FREE_LOCK;
    made->mutex = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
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
        status = ig_shape_history_create(made, error);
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
    ingot_program_release(program->steps);
    for (ig_specialization *specialization = program->specializations, *next; specialization;
         specialization = next) {
        next = specialization->next;
        ig_specialization_release(specialization);
    }
    ig_device *device = program->device->device;
    for (size_t i = 0; i < program->kernels.count; i++)
        device->ops->kernel_destroy(device, program->kernels.items[i]);
    ig_arena_free(&program->arena);
    ig_lock_destroy(&program->compile_lock);
    ig_lock_destroy(&program->upload_lock);
    pthread_mutex_destroy(&program->mutex);
    ingot_device_release(program->device);
    ingot_model_release(program->model);
    free(program);
}
