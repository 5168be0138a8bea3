// run_model.c in C++20: scores a picture of a vertical stroke as each digit.
#include <ingot/ingot.hpp>

#include <array>
#include <iostream>
#include <span>

int main(int argc, char **argv)
try {
    const auto model = ingot::make(ingot_model_load_file, argc > 1 ? argv[1] : "digits.onnx", nullptr);
    const auto device = ingot::make(ingot_device_open, "auto", nullptr);
    const auto half = ingot::options<ingot_compile_options>({.precision = INGOT_PRECISION_F16});
    const auto program = ingot::make(ingot_compile, model, device, &half);
    const auto runner = ingot::make(ingot_runner_create, program);

    const std::array<int64_t, 4> shape = {1, 1, 8, 8};
    std::array<float, 64> pixels{};
    for (size_t row = 0; row < 8; row++)
        pixels[8 * row + 3] = pixels[8 * row + 4] = 1;
    const ingot_tensor input = {INGOT_FLOAT32, 4, shape.data(), pixels.data(), sizeof pixels};
    ingot::call(ingot_runner_set_input, runner, 0, &input);
    ingot::call(ingot_runner_run, runner);

    const ingot_tensor logits = ingot::make(ingot_runner_get_output, runner, 0);
    int digit = 0;
    for (float score : std::span(static_cast<const float *>(logits.data), logits.bytes / 4))
        std::cout << digit++ << ": " << score << '\n';
} catch (const ingot::error &failure) {
    std::cerr << failure.what() << '\n';
    return 1;
}
