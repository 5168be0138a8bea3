/* The list of targets, and their checks and scratch files. */
#include <stdlib.h>
#include <string.h>

#include "base/output.h"
#include "base/table.h"
#include "fuzz.h"

static const fuzz_target targets[] = {
    {"onnx", fuzz_onnx, FUZZ_MODEL_WAYS, FUZZ_ONNX_MODEL},
    {"pte", fuzz_methods, FUZZ_MODEL_WAYS, FUZZ_WORDS},
    {"mps", fuzz_methods, FUZZ_MODEL_WAYS, FUZZ_WORDS},
    {"xnnpack", fuzz_methods, FUZZ_MODEL_WAYS, FUZZ_WORDS},
    {"ptd", fuzz_data_file, 1, FUZZ_WORDS},
    {"tflite", fuzz_methods, FUZZ_MODEL_WAYS, FUZZ_WORDS},
    {"package", fuzz_package, FUZZ_MODEL_WAYS, FUZZ_WORDS},
    {"cache", fuzz_cache, FUZZ_CACHE_WAYS, FUZZ_WORDS},
    {"pb", fuzz_onnx_tensor, 1, FUZZ_ONNX_TENSOR},
    {"npy", fuzz_npy, 1, FUZZ_BYTES},
    {"mtl1", fuzz_metal_executable, 1, FUZZ_WORDS},
    {"spirv", fuzz_spirv, 1, FUZZ_WORDS},
};

const fuzz_target *fuzz_find_target(const char *name)
{
    for (size_t i = 0; i < IG_COUNT(targets); i++) {
        if (strcmp(name, targets[i].name) == 0)
            return &targets[i];
    }
    fprintf(stderr, "there is no target '%s'; choose one of", name);
    for (size_t i = 0; i < IG_COUNT(targets); i++)
        fprintf(stderr, " %s", targets[i].name);
    fputc('\n', stderr);
    exit(2);
}

void fuzz_fail(const char *format, ...)
{
    va_list args;
    va_start(args, format);
    fputs("FINDING: ", stderr);
    vfprintf(stderr, format, args);
    fputc('\n', stderr);
    va_end(args);
    abort();
}

bool fuzz_succeeds(ingot_status status, const ingot_error *error)
{
    if (status == INGOT_OK)
        return true;
    if (error->status != status || !error->message[0] || status == INGOT_INVALID_ARGUMENT ||
        status >= INGOT_DEVICE_UNAVAILABLE)
        fuzz_fail("status %d, with the error %d: %s", status, error->status, error->message);
    printf("refused: %s\n", error->message); /* a fuzzer closes its standard output */
    return false;
}

static uint64_t read_count;

uint64_t fuzz_read_count(void)
{
    return read_count;
}

/* A sparse tensor stands for a large one by design. */
bool fuzz_reads(ingot_status status, const ingot_error *error)
{
    if (status == INGOT_OUT_OF_MEMORY && !strstr(error->message, "sparse tensor"))
        fuzz_fail("a small file takes much memory to read: %s", error->message);
    read_count += status == INGOT_OK;
    return fuzz_succeeds(status, error);
}

void fuzz_touch(const void *data, size_t size)
{
    volatile uint64_t sink = size ? ig_key_of(data, size).low : 0;
    (void)sink;
}

/* ---- Scratch files ---- */

static void remove_file(void *context, const char *name)
{
    (void)context;
    ig_file_remove(fuzz_scratch(name).text);
}

static void remove_scratch(void)
{
    ig_folder_list(fuzz_scratch("").text, remove_file, NULL);
    remove(fuzz_scratch("").text);
}

fuzz_path fuzz_scratch(const char *name)
{
    static char folder[sizeof(fuzz_path) / 2];
    if (!folder[0]) {
        const char *parent = getenv("TMPDIR");
        snprintf(folder, sizeof folder, "%s/ingot-fuzz-XXXXXX", parent ? parent : "/tmp");
        if (!mkdtemp(folder))
            fuzz_fail("cannot make %s", folder);
        atexit(remove_scratch);
    }
    fuzz_path path;
    snprintf(path.text, sizeof path.text, "%s/%s", folder, name);
    return path;
}

fuzz_path fuzz_write(const char *name, ig_bytes contents)
{
    fuzz_path path = fuzz_scratch(name);
    remove(path.text); /* some file systems flush a file that is written over */
    FILE *stream = fopen(path.text, "wb");
    if (!stream || fwrite(contents.data, 1, contents.size, stream) != contents.size ||
        fclose(stream) != 0)
        fuzz_fail("cannot write %s", path.text);
    return path;
}
