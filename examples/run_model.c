/* Classifies a 1x1x8x8 picture of a vertical stroke: run_model examples/digits/digits.onnx */
#include <ingot/ingot.h>
#include <stdio.h>

int main(int argc, char **argv)
{
    float pixels[8][8] = {{0}};
    for (int row = 0; row < 8; row++)
        pixels[row][3] = pixels[row][4] = 1;
    const ingot_tensor input = {INGOT_FLOAT32, 4, (int64_t[]){1, 1, 8, 8}, pixels, sizeof pixels};
    ingot_tensor scores = {0};
    ingot_model *model = NULL;
    ingot_device *device = NULL;
    ingot_program *program = NULL;
    ingot_runner *runner = NULL;
    ingot_error error = {.message = "usage: run_model MODEL"};

    const bool failed = argc != 2 || ingot_model_load_file(argv[1], NULL, &model, &error) ||
                        ingot_device_open("auto", NULL, &device, &error) ||
                        ingot_compile(model, device, NULL, &program, &error) ||
                        ingot_runner_create(program, &runner, &error) ||
                        ingot_runner_set_input(runner, 0, &input, &error) ||
                        ingot_runner_run(runner, &error) ||
                        ingot_runner_get_output(runner, 0, &scores, &error);
    if (failed)
        fprintf(stderr, "%s\n", error.message);
    for (size_t i = 0; scores.type == INGOT_FLOAT32 && i < scores.bytes / sizeof(float); i++)
        printf("%zu: %.3f\n", i, ((const float *)scores.data)[i]);

    ingot_runner_release(runner);
    ingot_program_release(program);
    ingot_device_release(device);
    ingot_model_release(model);
    return failed;
}
