/* The targets whose inputs are models, or parts of them. */
#include <stdlib.h>
#include <string.h>

#include "base/output.h"
#include "formats/package/schema.h"
#include "fuzz.h"

/* From `path` if there is one. Null if it is refused. */
static ingot_model *load(ig_bytes contents, const char *path, const ingot_load_options *options)
{
    ingot_model *model;
    ingot_error error;
    fuzz_limit_reading(contents.size);
    ingot_status status =
        path ? ingot_model_load_file(path, options, &model, &error)
             : ingot_model_load_bytes(contents.data, contents.size, options, &model, &error);
    fuzz_lift_limits();
    return fuzz_reads(status, &error) ? model : NULL;
}

static void exercise(ingot_model *model, unsigned way)
{
    if (model)
        fuzz_exercise(model, way);
}

/* Only a model in a file may have external data, but only in the heap does the sanitizer see a read
 * past its end. */
void fuzz_onnx(ig_bytes input, unsigned way)
{
    static const uint8_t weights[256];
    bool is_external = memmem(input.data, input.size, "location", strlen("location"));
    if (is_external)
        fuzz_write("weights.bin", (ig_bytes){weights, sizeof weights});
    fuzz_path path = is_external ? fuzz_write("model.onnx", input) : (fuzz_path){0};
    exercise(load(input, is_external ? path.text : NULL, NULL), way);
}

/* An ExecuTorch or a TFLite file, which may have a second method. */
void fuzz_methods(ig_bytes input, unsigned way)
{
    ingot_model *model = load(input, NULL, NULL);
    const ingot_load_options second = {sizeof second, .method = ingot_model_method(model, 1)};
    if (second.method)
        exercise(load(input, NULL, &second), way);
    exercise(model, way);
}

void fuzz_data_file(ig_bytes input, unsigned way)
{
    static const char program[] = "tests/pte/files/external.pte";
    if (!ig_file_describe(program).exists)
        fuzz_fail("there is no %s; run this in the project's root", program);
    fuzz_path data = fuzz_write("data.ptd", input);
    const ingot_load_options options = {sizeof options, .data_paths = (const char *[]){data.text},
                                        .data_path_count = 1};
    exercise(load(input, program, &options), way);
    /* The program is always the same, so a file that runs must not lose its turns for that. */
    fuzz_take_cost();
}

/* Gives a package the checksums of what it holds now, as a forger would. */
static void reseal(uint8_t *file, size_t size)
{
    package_header header;
    if (size < sizeof header)
        return;
    memcpy(&header, file, sizeof header);
    if (header.weights_offset < sizeof header || header.weights_offset > size)
        return;
    header.checksum = description_checksum(file, header.weights_offset);
    memcpy(file, &header, sizeof header);
    size_t rest = size - header.weights_offset;
    if (header.weights_bytes > rest || rest - header.weights_bytes < sizeof(uint64_t))
        return;
    uint8_t *weights = file + header.weights_offset;
    uint64_t checksum = ig_key_of(weights, header.weights_bytes).low;
    memcpy(weights + header.weights_bytes, &checksum, sizeof checksum);
}

void fuzz_package(ig_bytes input, unsigned way)
{
    uint8_t *file = memcpy(malloc(input.size), input.data, input.size);
    reseal(file, input.size);
    exercise(load((ig_bytes){file, input.size}, NULL, NULL), way);
    free(file);
}
