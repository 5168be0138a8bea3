/* Scenarios of building and running models. */
#include <string.h>

#include "helpers/sum_kernel.h"
#include "ingot/dlpack.h"
#include "runtime/tensors/resident.h"
#include "scenarios.h"

/* ---- Devices ---- */

static void see_device(scene *s, const ingot_device_info *info)
{
    see(s, info->name, strlen(info->name));
    see(s, info->driver, strlen(info->driver));
    const uint64_t properties[] = {
        info->is_gpu,           info->has_matrix_units,  info->cores,
        info->subgroup_size,    info->max_invocations,   info->max_bindings,
        info->max_shared_bytes, info->max_binding_bytes, info->memory_bytes};
    see(s, properties, sizeof properties);
}

static void count_device(void *count, const ingot_device_info *info)
{
    (void)info;
    ++*(size_t *)count;
}

static ingot_status count_devices(size_t *count, ingot_error *error)
{
    *count = 0;
    return ingot_device_list(count_device, count, error);
}

static void listing(scene *s)
{
    size_t count;
    CALL(s, count_devices, &count);
    see(s, &count, sizeof count);
}

typedef struct job {
    ig_arena arena;
    const kir_kernel *code;
    ig_span word;
    ig_kernel *kernel;
    ig_commands *commands;
} job;

static void build_kernel(void *context)
{
    job *j = context;
    j->code = build_sum_kernel(&j->arena);
}

static ingot_status run_job(ig_device *device, job *j, uint32_t *sum, ingot_error *error)
{
    const ig_device_ops *ops = device->ops;
    IG_TRY(ig_protect(&j->arena, build_kernel, j, error));
    IG_TRY(ops->buffer_create(device, j->word.bytes, IG_MEMORY_DEVICE, &j->word.buffer, error));
    IG_TRY(ops->write(device, j->word, &(uint32_t){0}, error));
    IG_TRY(ops->compile(device, &j->code, 1, &j->kernel, error));
    const uint32_t params[SUM_PARAMS] = {1, [SUM_PARAMS - 1] = 20};
    ig_step step = {.kernel = j->kernel,
                    .bindings = &j->word,
                    .binding_count = 1,
                    .params = params,
                    .param_count = SUM_PARAMS,
                    .groups = {1, 1, 1},
                    .waits = true,
                    .work = 1ULL << 60};
    ig_recording recording = {(ig_step[]){step, step}, 2, .is_timed = true};
    IG_TRY(ops->record(device, &recording, &j->commands, error));
    IG_TRY(ops->submit(device, j->commands, error));
    IG_TRY(ops->wait(device, j->commands, error));
    return ops->read(device, j->word, sum, error);
}

static ingot_status do_job(ig_device *device, uint32_t *sum, ingot_error *error)
{
    job j = {.word.bytes = sizeof *sum};
    ingot_status status = run_job(device, &j, sum, error);
    device->ops->commands_destroy(device, j.commands);
    device->ops->kernel_destroy(device, j.kernel);
    device->ops->buffer_destroy(device, j.word.buffer);
    ig_arena_free(&j.arena);
    return status;
}

/* What otherwise takes a large model: a table of parameters, and a submission for each step. */
static void large_work(scene *s)
{
    uint32_t sum = 0;
    use_device(s);
    s->device->device->properties.is_gpu =
        true; /* so that fences are polled, as they are on hardware */
    CALL(s, do_job, s->device->device, &sum);
    EXPECT(s, sum == 42);
}

static void opening(scene *s)
{
    open_device(s, NULL, 3);
    see_device(s, ingot_device_describe(s->device));
    see(s, &s->device->device->properties.code.features,
        sizeof s->device->device->properties.code.features);
    start_file(s, MODELS "layer.onnx");
    run_with(s, 2);
}

/* ---- Graphs ---- */

static ingot_status check_fusion(ingot_graph *graph, ingot_op op, bool *fuses, ingot_error *error)
{
    ingot_status status = ingot_graph_check_fusion(graph, op, error);
    *fuses = status == INGOT_OK;
    return status == INGOT_NOT_FUSED ? INGOT_OK : status;
}

static void graph(scene *s)
{
    static const int64_t shape[] = {2, 2};
    static const float matrix[] = {1, -2, 3, -4}, square_if_positive[] = {0, 6, 0, 10};
    const ingot_tensor tensor = {INGOT_FLOAT32, 2, shape, matrix, sizeof matrix};
    ingot_value x, w, product, y;
    bool fuses;
    use_device(s);
    CALL(s, ingot_graph_create, s->device, NULL, &s->graph);
    CALL(s, ingot_graph_input, s->graph, NULL, INGOT_FLOAT32, 2, shape, &x);
    CALL(s, ingot_graph_constant, s->graph, &tensor, &w);
    CALL(s, ingot_graph_add, s->graph, ingot_op_matmul(x, w, NULL), &product);
    const ingot_op relu = ingot_op_activation(INGOT_RELU, product, NULL);
    CALL(s, check_fusion, s->graph, relu, &fuses);
    EXPECT(s, fuses);
    CALL(s, ingot_graph_add, s->graph, relu, &y);
    CALL(s, ingot_graph_output, s->graph, "y", y);
    CALL(s, ingot_graph_compile, s->graph, &s->program);
    CALL(s, ingot_runner_create, s->program, &s->runners[0]);
    CALL(s, ingot_runner_set_input, s->runners[0], 0, &tensor);
    CALL(s, ingot_runner_run, s->runners[0]);
    float result[4];
    CALL(s, ingot_runner_read_output, s->runners[0], 0, result, sizeof result);
    for (size_t i = 0; i < IG_COUNT(result); i++)
        EXPECT(s, result[i] == square_if_positive[i]);
}

/* ---- Plans ---- */

static ingot_status describe_plan(ingot_runner *runner, const ingot_plan_info **plan,
                                  ingot_error *error)
{
    *plan = ingot_runner_plan(runner);
    return *plan ? INGOT_OK : ig_out_of_memory(error);
}

static void see_plan(scene *s)
{
    const ingot_plan_info *plan;
    CALL(s, describe_plan, s->runners[0], &plan);
    const uint64_t properties[] = {plan->dispatches, plan->segments, plan->weight_bytes,
                                   plan->scratch_bytes, plan->stored_pipelines};
    see(s, properties, sizeof properties);
}

static void shapes(scene *s)
{
    start_file(s, MODELS "layer.onnx");
    made_up declared;
    make_up(&declared, ingot_model_input(s->model, 0), 3);
    CALL(s, ingot_program_declare_shapes, s->program, &declared.tensor, 1);
    run_with(s, 3);
    run_with(s, 9);
    run_with(s, 3);
    CALL(s, ingot_runner_profile, s->runners[0]);
    see_plan(s);
}

/* It is not tried again, so a fault can keep the index from ever being reported. */
static ingot_status run_with_bad_index(scene *s, bool *was_tried, ingot_error *error)
{
    ingot_status status = *was_tried ? INGOT_INVALID_INPUT : ingot_runner_run(s->runners[0], error);
    *was_tried = true;
    EXPECT(s, status != INGOT_OK);
    return status == INGOT_INVALID_INPUT ? INGOT_OK : status;
}

static void segments(scene *s)
{
    const ingot_tensor bad = {INGOT_INT64, 1, (int64_t[]){2}, (int64_t[]){0, 9},
                              2 * sizeof(int64_t)};
    bool was_tried = false;
    start_file(s, MODELS "steps.onnx");
    run_with(s, 2);
    CALL(s, ingot_runner_set_input, s->runners[0], 1, &bad);
    CALL(s, run_with_bad_index, s, &was_tried);
    run_with(s, 2);
    set_input(s, s->runners[0], 2, 1);
    CALL(s, ingot_runner_run, s->runners[0]);
    see_outputs(s, s->runners[0]);
    if (!failed_call()) /* a run that lacks memory goes on with a plan that has no padding */
        see_plan(s);
}

static void control_flow(scene *s)
{
    start_file(s, PROGRAMS "control.pte");
    run_with(s, 1);
}

static void stored_kernels(scene *s)
{
    start_file(s, "tests/packages/version1_kernels.ingot");
    run_with(s, 3);
    see_plan(s);
}

/* ---- What lasts between runs ---- */

static void states(scene *s)
{
    start_file(s, PROGRAMS "buffers.pte");
    run_with(s, 1);
    for (size_t i = 0; i < ingot_model_state_count(s->model); i++) {
        ingot_tensor state;
        CALL(s, ingot_runner_get_state, s->runners[0], i, &state);
        see(s, state.data, state.bytes);
        CALL(s, ingot_runner_set_state, s->runners[0], i, &state);
    }
    run_with(s, 2);
    CALL(s, ingot_runner_trim, s->runners[0]);
    CALL(s, ingot_runner_reset, s->runners[0]);
    run_with(s, 3);
}

static void growing_cache(scene *s)
{
    const ingot_cache_options small = {sizeof small, .capacity = 4};
    start_file(s, MODELS "cache.onnx");
    CALL(s, ingot_runner_link_cache, s->runners[0], &small, NULL);
    for (int token = 0; token < 4; token++) {
        set_input(s, s->runners[0], 0, token == 0 ? 2 : 1);
        CALL(s, ingot_runner_run, s->runners[0]);
        see_outputs(s, s->runners[0]);
    }
}

/* ---- Tensors on the device ---- */

static void see_tensor(scene *s, ingot_device_tensor *tensor)
{
    float numbers[MOST_NUMBERS];
    CALL(s, ingot_device_tensor_read, tensor, numbers, sizeof numbers);
    see(s, numbers, ingot_device_tensor_describe(tensor)->tensor.bytes);
}

/* The second runner reads what the first writes, with no wait between them. */
static ingot_status run_chain(scene *s, ingot_error *error)
{
    IG_TRY(ingot_runner_submit(s->runners[0], error));
    IG_TRY(ingot_runner_submit(s->runners[1], error));
    for (bool has_finished = false; !has_finished;)
        IG_TRY(ingot_runner_poll(s->runners[1], &has_finished, error));
    return ingot_runner_wait(s->runners[0], error);
}

static void asynchronous_runs(scene *s)
{
    start_file(s, MODELS "layer.onnx");
    made_up x;
    make_up(&x, ingot_model_input(s->model, 0), 2);
    CALL(s, ingot_runner_create, s->program, &s->runners[1]);
    CALL(s, ingot_runner_set_memory_cap, s->runners[1], 1 << 24);
    CALL(s, ingot_device_tensor_create, s->device, &x.tensor, &s->tensors[0]);
    CALL(s, ingot_runner_create_tensor, s->runners[0], &x.tensor, INGOT_PERSISTENT, &s->tensors[1]);
    CALL(s, ingot_runner_bind_input, s->runners[0], 0, s->tensors[0]);
    CALL(s, ingot_runner_bind_output, s->runners[0], 0, s->tensors[1]);
    CALL(s, ingot_runner_bind_input, s->runners[1], 0, s->tensors[1]);
    for (int round = 0; round < 2; round++) {
        CALL(s, run_chain, s);
        CALL(s, ingot_runner_take_output, s->runners[1], 0, &s->tensors[2]);
        see_tensor(s, s->tensors[2]);
        CALL(s, ingot_device_tensor_copy, s->tensors[0], s->tensors[2]);
        ingot_device_tensor_release(s->tensors[2]);
        s->tensors[2] = NULL;
    }
    CALL(s, ingot_runner_trim, s->runners[1]);
    const ingot_memory_info *memory;
    CALL(s, ingot_runner_memory, s->runners[1], &memory);
    EXPECT(s, memory->current < 1024);
    /* It is released with this in flight. */
    CALL(s, ingot_runner_submit, s->runners[0]);
}

/* An import takes over the struct even when it fails, so a retry needs a new one. */
static ingot_status pass_through_dlpack(scene *s, uint32_t flags, ingot_device_tensor **to,
                                        ingot_error *error)
{
    struct DLManagedTensorVersioned *managed;
    IG_TRY(ingot_dlpack_export(s->tensors[0], flags, &managed, error));
    return ingot_dlpack_import(s->device, managed, to, error);
}

/* As the scene's first tensor, and as its image. */
static void make_picture(scene *s, made_up *x)
{
    static const int64_t shape[] = {1, 4, 2, 2};
    const ingot_image_shape square = {INGOT_RGBA32F, 2, 2, 1};
    make_up(x, &(ingot_value_info){"x", INGOT_FLOAT32, 4, shape, NULL}, 1);
    use_device(s);
    CALL(s, ingot_device_tensor_create, s->device, &x->tensor, &s->tensors[0]);
    CALL(s, ingot_image_create, s->device, &square, &s->image);
    CALL(s, ingot_image_write, s->image, x->floats, x->tensor.bytes);
}

static void images_and_dlpack(scene *s)
{
    made_up x;
    make_picture(s, &x);
    CALL(s, pass_through_dlpack, s, INGOT_DLPACK_HOST | INGOT_DLPACK_COPY, &s->tensors[1]);
    CALL(s, pass_through_dlpack, s, 0, &s->tensors[2]);
    see_tensor(s, s->tensors[1]);
    CALL(s, ingot_image_copier_create, s->device, &s->copier);
    CALL(s, ingot_copy_from_image, s->copier, s->tensors[1], s->image, NULL);
    see_tensor(s, s->tensors[1]);
    CALL(s, ingot_copy_to_image, s->copier, s->image, s->tensors[2], NULL);
    CALL(s, ingot_image_read, s->image, x.floats, sizeof x.floats);
    see(s, x.floats, x.tensor.bytes);
}

static ingot_status read_borrowed_image(scene *s, float *to, size_t bytes, ingot_error *error)
{
    enum { GENERAL_LAYOUT = 1 };
    uint64_t handle;
    ingot_image *borrowed;
    IG_TRY(ig_handle_of(s->target->id, &s->image->texels, &handle, NULL, error));
    IG_TRY(ig_borrow_image(s->target->id, s->device, handle, *ingot_image_describe(s->image),
                           GENERAL_LAYOUT, &borrowed, error));
    ingot_status status = ingot_image_read(borrowed, to, bytes, error);
    ingot_image_release(borrowed);
    return status;
}

/* Ingot's own objects pass for the application's, through what each API's public calls share. */
static void borrowing(scene *s)
{
    made_up x;
    uint64_t handle;
    make_picture(s, &x);
    CALL(s, ig_handle_of, s->target->id, s->tensors[0], &handle, NULL);
    CALL(s, ig_borrow_buffer, s->target->id, s->device, handle, x.tensor.bytes, 0, &x.tensor,
         &s->tensors[1]);
    see_tensor(s, s->tensors[1]);
    CALL(s, read_borrowed_image, s, x.floats, sizeof x.floats);
    see(s, x.floats, x.tensor.bytes);
}

/* ---- Verifying ---- */

static void verifying(scene *s)
{
    const ingot_verify_options twice = {sizeof twice, .runs = 2};
    use_device(s);
    CALL(s, ingot_model_load_file, MODELS "layer.onnx", NULL, &s->model);
    CALL(s, ingot_model_expose, s->model, (const char *[]){"matmul0"}, 1, &s->exposed);
    CALL(s, ingot_compile, s->exposed, s->device, NULL, &s->program);
    made_up x;
    make_up(&x, ingot_model_input(s->model, 0), 2);
    CALL(s, ingot_verify, s->program, &x.tensor, 1, &twice, &s->report);
    EXPECT(s, s->report->passed && s->report->output_count == 2);
}

static void self_test(scene *s)
{
    use_device(s);
    CALL(s, ingot_device_self_test, s->device, NULL, &s->report);
    EXPECT(s, s->report->passed);
}

const scenario running_scenarios[] = {
    {"graph", graph, ANYWHERE},
    {"shapes", shapes, ANYWHERE},
    {"segments", segments, ANYWHERE},
    {"states", states, ANYWHERE | KEEPS_STATE},
    {"growing_cache", growing_cache, ANYWHERE | KEEPS_STATE},
    {"asynchronous_runs", asynchronous_runs, ANYWHERE | SAMPLED},
    {"images_and_dlpack", images_and_dlpack, ANYWHERE},
    {"borrowing", borrowing, ON_GPUS},
    {"verifying", verifying, ANYWHERE},
    {"stored_kernels", stored_kernels, ANYWHERE},
    {"opening", opening, ANYWHERE | OPENS_DEVICE},
    {"large_work", large_work, ON_GPUS | OPENS_DEVICE},
    {"listing", listing, ON_CPU | SLOW},
    {"control_flow", control_flow, ON_CPU},
    {"self_test", self_test, ON_CPU | SLOW},
    {0},
};
