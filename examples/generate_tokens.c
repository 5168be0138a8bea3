/* Continues a prompt of token ids with an ONNX decoder, and prints each new id as it comes:
 *
 *     generate_tokens model.onnx COUNT ID...
 *
 * A tokenizer, which is no part of the library, turns text into such ids and back. */
#include <ingot/generate.h>
#include <stdio.h>
#include <stdlib.h>

static bool print_token(void *file, const ingot_token *token)
{
    fprintf(file, "%d%c", (int)token->id, token->finish ? '\n' : ' ');
    return fflush(file) == 0; /* false ends the generation */
}

static bool parse_number(const char *text, int32_t *number)
{
    char *end;
    const long long value = strtoll(text, &end, 10);
    *number = (int32_t)value;
    return end != text && !*end && value >= 0 && value <= INT32_MAX;
}

int main(int argc, char **argv)
{
    int32_t count = 0, *tokens = calloc((size_t)argc, sizeof *tokens);
    bool failed = !tokens || argc < 4 || !parse_number(argv[2], &count) || count == 0;
    for (int i = 3; i < argc && !failed; i++)
        failed = !parse_number(argv[i], &tokens[i - 3]);
    const ingot_prompt prompt = {tokens, (size_t)argc - 3};
    /* With a temperature, it would sample. With stop tokens, it could end early. */
    const ingot_generate_options options = {.size = sizeof options, .max_tokens = (uint32_t)count};
    ingot_model *model = NULL;
    ingot_device *device = NULL;
    ingot_program *program = NULL;
    ingot_generator *generator = NULL;
    ingot_error error = {.message = "usage: generate_tokens MODEL COUNT ID..."};

    failed = failed || ingot_model_load_file(argv[1], NULL, &model, &error) ||
             ingot_device_open("auto", NULL, &device, &error) ||
             ingot_compile(model, device, NULL, &program, &error) ||
             ingot_generator_create(program, NULL, &generator, &error) ||
             ingot_generate(generator, &prompt, 1, &options, print_token, stdout, &error);
    if (failed)
        fprintf(stderr, "%s\n", error.message);

    ingot_generator_release(generator);
    ingot_program_release(program);
    ingot_device_release(device);
    ingot_model_release(model);
    free(tokens);
    return failed;
}
