/* The targets for the files that the command reads. */
#include <stdlib.h>
#include <string.h>

#include "executable.h"
#include "fuzz.h"
#include "ingot/mtl1.h"
#include "npy.h"
#include "onnx_tensor.h"
#include "pack/module.h"

/* As read_file leaves it. */
static file_contents contents_of(ig_bytes input)
{
    char *data = calloc(input.size + 1, 1);
    return (file_contents){"input", memcpy(data, input.data, input.size), input.size};
}

/* What is read is then converted, as it is for an input of another type. */
static void read_array(ig_bytes input,
                       ingot_status (*read)(const file_contents *, array *, ingot_error *))
{
    file_contents file = contents_of(input);
    array values = {0};
    ingot_error error;
    fuzz_limit_reading(input.size);
    if (fuzz_reads(read(&file, &values, &error), &error)) {
        ingot_type type = (ingot_type)(1 + input.size % INGOT_UINT64);
        fuzz_succeeds(array_convert(&values, type, &error), &error);
        fuzz_touch(values.data, array_tensor(&values).bytes);
    }
    fuzz_lift_limits();
    free(values.data);
    free(file.data);
}

void fuzz_npy(ig_bytes input, unsigned way)
{
    read_array(input, npy_read);
}

void fuzz_onnx_tensor(ig_bytes input, unsigned way)
{
    read_array(input, onnx_tensor_read);
}

void fuzz_metal_executable(ig_bytes input, unsigned way)
{
    ingot_mtl1 *executable = NULL;
    ingot_error error;
    fuzz_limit_reading(input.size);
    if (fuzz_reads(ingot_mtl1_read(input.data, input.size, &executable, &error), &error)) {
        for (size_t i = 0; i < executable->library_count; i++)
            fuzz_touch(executable->libraries[i].metallib, executable->libraries[i].metallib_bytes);
        for (size_t i = 0; i < executable->source_file_count; i++)
            fuzz_touch(executable->source_files[i].content, executable->source_files[i].bytes);
        fuzz_path path = fuzz_write("executable.mtl1", input);
        fuzz_succeeds(report_executable(path.text, input.size % 2, NULL, &error), &error);
    }
    fuzz_lift_limits();
    ingot_mtl1_release(executable);
}

/* What metal-pack reads itself, before SPIRV-Cross does. */
void fuzz_spirv(ig_bytes input, unsigned way)
{
#if defined(WITH_METAL_PACK)
    unsetenv("PATH"); /* or it would start spirv-val for each input */
    spirv_module module = {.file = contents_of(input)};
    ingot_error error;
    fuzz_limit_reading(input.size);
    if (fuzz_reads(module_parse(&module, &error), &error)) {
        for (size_t i = 0; i < module.entry_point_count; i++) {
            const entry_point *entry = &module.entry_points[i];
            fuzz_touch(entry->name, strlen(entry->name));
            fuzz_touch(entry->source_file, entry->source_file ? strlen(entry->source_file) : 0);
        }
    }
    fuzz_lift_limits();
    module_free(&module);
#endif
}
