/* An application that owns its Vulkan device draws frames, and has Ingot emboss each one. No pixel
 * reaches the host between the two: vulkan_frame FRAME.ppm RESULT.ppm saves the last pair. */
#include <ingot/graph.h>
#include <stdio.h>

#include "engine.h"

typedef struct filter {
    ingot_device *device;
    ingot_program *program;
    ingot_runner *runner;
    ingot_image *frame, *result;
} filter;

/* A model from a file would do as well: ingot_model_load_file, and then ingot_compile. */
static bool compile_model(filter *f, ingot_error *error)
{
    const float emboss[9] = {-2, -1, 0, -1, 1, 1, 0, 1, 2};
    float taps[3 * 9];
    for (int i = 0; i < 3 * 9; i++)
        taps[i] = emboss[i % 9];
    const ingot_tensor weights = {INGOT_FLOAT32, 4, (int64_t[]){3, 1, 3, 3}, taps, sizeof taps};
    const ingot_conv_options same_size = {sizeof same_size, .padding = {1, 1, 1, 1}};
    const int64_t shape[] = {1, 3, HEIGHT, WIDTH};
    ingot_graph *graph = NULL;
    ingot_value x, w;
    const bool failed =
        ingot_graph_create(f->device, NULL, &graph, error) ||
        ingot_graph_input(graph, "frame", INGOT_FLOAT32, 4, shape, &x, error) ||
        ingot_graph_constant(graph, &weights, &w, error) ||
        ingot_graph_add(graph, ingot_op_depthwise_conv2d(x, w, INGOT_NO_VALUE, &same_size), &x,
                        error) ||
        ingot_graph_add(graph, ingot_op_activation(INGOT_TANH, x, NULL), &x, error) ||
        ingot_graph_output(graph, "result", x, error) ||
        ingot_graph_compile(graph, &f->program, error);
    ingot_graph_release(graph);
    return !failed;
}

static bool attach(filter *f, const engine *e, ingot_error *error)
{
    const ingot_vulkan_device own = {sizeof own,
                                     .get_address = vkGetInstanceProcAddr,
                                     .instance = e->instance,
                                     .physical = e->physical,
                                     .device = e->device,
                                     .created_with = &e->device_info,
                                     .queue = e->spare_queue,
                                     .queue_family = e->family};
    const ingot_image_shape shape = {INGOT_RGBA8, WIDTH, HEIGHT, 1};
    const VkImageLayout layout = VK_IMAGE_LAYOUT_SHADER_READ_ONLY_OPTIMAL;
    const ingot_image_conversion normalised = {sizeof normalised, .mean = {0.5F, 0.5F, 0.5F},
                                               .deviation = {0.25F, 0.25F, 0.25F}};
    return !(
        ingot_vulkan_wrap_device(&own, NULL, &f->device, error) || !compile_model(f, error) ||
        ingot_runner_create(f->program, &f->runner, error) ||
        ingot_vulkan_wrap_image(f->device, e->frame.image, &shape, layout, &f->frame, error) ||
        ingot_vulkan_wrap_image(f->device, e->result.image, &shape, layout, &f->result, error) ||
        ingot_runner_bind_input_image(f->runner, 0, f->frame, &normalised, error) ||
        ingot_runner_bind_output_image(f->runner, 0, f->result, &normalised, error));
}

static bool run_frame(filter *f, engine *e, int time, ingot_error *error)
{
    engine_draw(e, time);
    if (ingot_vulkan_wait_semaphore(f->device, e->drawn, 0, error) ||
        ingot_runner_submit(f->runner, error) ||
        ingot_vulkan_signal_semaphore(f->device, e->filtered, 0, error))
        return false;
    engine_show(e);
    return ingot_runner_wait(f->runner, error) == INGOT_OK;
}

int main(int argc, char **argv)
{
    if (argc != 3) {
        fprintf(stderr, "usage: vulkan_frame FRAME.ppm RESULT.ppm\n");
        return 2;
    }
    engine e = {0};
    filter f = {0};
    ingot_error error;
    engine_start(&e);
    bool has_worked = attach(&f, &e, &error);
    for (int time = 0; has_worked && time < 4; time++)
        has_worked = run_frame(&f, &e, time, &error);
    if (has_worked)
        printf("%s: %zu dispatches a frame, on %s queue\n", ingot_device_describe(f.device)->name,
               ingot_runner_plan(f.runner)->dispatches,
               e.spare_queue == e.queue ? "the engine's" : "a second");
    else
        fprintf(stderr, "%s\n", error.message);
    has_worked = has_worked && engine_save(&e, argv[1], argv[2]);

    ingot_image_release(f.frame);
    ingot_image_release(f.result);
    ingot_runner_release(f.runner);
    ingot_program_release(f.program);
    ingot_device_release(f.device);
    engine_stop(&e);
    return !has_worked;
}
