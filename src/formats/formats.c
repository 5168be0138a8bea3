#include "formats/formats.h"

#include <stdlib.h>
#include <string.h>

#include "formats/bytes.h"
#include "formats/executorch/executorch.h"
#include "formats/onnx/onnx.h"
#include "formats/package/package.h"
#include "formats/tflite/tflite.h"

#define EXPORT_IT "; export the model to ONNX or ExecuTorch"
#define UNPACK_IT "; unpack it first"
#define METAL_EXECUTABLE "one of IREE's Metal executables, which only 'ingot inspect' reads"
#define WEB_PAGE "a web page; download the raw file, not the page that shows it"

/* What users pass in place of a model, and what they should do about it. */
static const struct {
    size_t offset;
    const char *bytes;
    size_t size;
    const char *description;
} foreign_files[] = {
#define SIGNATURE(offset, bytes) offset, bytes, sizeof(bytes) - 1
    {SIGNATURE(0, "version https://git-lfs"), "a Git LFS pointer; run 'git lfs pull' to fetch it"},
    {SIGNATURE(0, "PK\3\4"), "a zip archive, such as a TorchScript or PyTorch file" EXPORT_IT},
    {SIGNATURE(0, "\x80\2\x8a\n"), "a pickled PyTorch checkpoint" EXPORT_IT},
    {SIGNATURE(4, "\0\0\0\0{"), "a safetensors file, which has weights but no graph" EXPORT_IT},
    {SIGNATURE(0, "GGUF"), "a GGUF file" EXPORT_IT},
    {SIGNATURE(4, "ORTM"), "in ONNX Runtime's own format; use the .onnx file that it came from"},
    {SIGNATURE(4, "FT01"), "an ExecuTorch data file; give the .pte program that it belongs to"},
    {SIGNATURE(0, "MTL1"), METAL_EXECUTABLE},
    {SIGNATURE(4, "MTL1"), METAL_EXECUTABLE},
    {SIGNATURE(0, "\3\2\x23\7"), "a SPIR-V module, which 'ingot metal-pack' takes"},
    {SIGNATURE(0, "\x89HDF"), "an HDF5 file, such as a Keras model" EXPORT_IT},
    {SIGNATURE(0, "\x93NUMPY"), "a NumPy array"},
    {SIGNATURE(0, "\x89PNG"), "a PNG picture"},
    {SIGNATURE(0, "\xff\xd8\xff"), "a JPEG picture"},
    {SIGNATURE(0, "\x1f\x8b"), "a gzip archive" UNPACK_IT},
    {SIGNATURE(257, "ustar"), "a tar archive" UNPACK_IT},
    {SIGNATURE(0, "<!DOCTYPE"), WEB_PAGE},
    {SIGNATURE(0, "<!doctype"), WEB_PAGE},
    {SIGNATURE(0, "<html"), WEB_PAGE},
    {SIGNATURE(0, "{"), "JSON text"},
#undef SIGNATURE
};

/* Null if the file is of no kind in the list. */
static const char *describe_foreign(ig_bytes file)
{
    if (file.size > IG_SOURCE_BLOCK)
        file.size = IG_SOURCE_BLOCK; /* the rest may not have been read */
    while (file.size > 0 && file.data[0] == '\n') {
        file.data++; /* web pages often begin with blank lines */
        file.size--;
    }
    for (size_t i = 0; i < IG_COUNT(foreign_files); i++) {
        size_t offset = foreign_files[i].offset, size = foreign_files[i].size;
        if (file.size >= offset + size && !memcmp(file.data + offset, foreign_files[i].bytes, size))
            return foreign_files[i].description;
    }
    return NULL;
}

typedef enum format { ONNX, PACKAGE, EXECUTORCH, TFLITE } format;

/* A program or an MPS blob, in any of their versions. */
static bool is_executorch(ig_bytes contents)
{
    /* No ONNX model begins with a zero, so a damaged blob can be known by its second identifier. */
    bool has_graph = ig_bytes_have_family(contents, 28, "MP") && contents.data[0] == 0;
    return ig_bytes_have_family(contents, 4, "ET") || ig_bytes_have_family(contents, 4, "MP") ||
           has_graph;
}

/* ONNX has no signature, so it is what remains. */
static format format_of(ig_bytes file)
{
    /* Most ONNX models begin with a version and the tag of their producer's name, which may be any
     * text and lies where the others have their identifiers. */
    if (file.size > 2 && file.data[0] == 0x08 && file.data[2] == 0x12)
        return ONNX;
    if (ig_is_package(file))
        return PACKAGE;
    if (ig_bytes_have_tag(file, 4, "TFL3"))
        return TFLITE;
    return is_executorch(file) ? EXECUTORCH : ONNX;
}

typedef struct file_part {
    int descriptor;
    uint64_t offset, size;
} file_part;

typedef struct reading {
    ig_model *model;
    const char *path;      /* or null */
    const file_part *part; /* or null; with neither, `contents` is given */
    ig_bytes contents;
    const ingot_load_options *options;
} reading;

static void finish_files(ig_model *model)
{
    /* Runners read these, and a run reads no file. */
    for (size_t i = 0; i < model->state_count; i++) {
        if (model->states[i].initial)
            ig_weights_keep(&model->arena, model->states[i].initial);
    }
    ingot_error error;
    for (size_t i = 0; i < model->files.count; i++) {
        if (ig_source_seal(model->files.items[i], &error) != INGOT_OK)
            ig_raise_error(&model->arena, &error);
    }
}

static void read_executorch(const reading *r)
{
#if IG_WITH_EXECUTORCH
    ig_executorch_read(r->model, r->contents, r->path, r->options);
#else
    ig_raise(&r->model->arena, INGOT_UNSUPPORTED,
             "this is an ExecuTorch model, and Ingot was built with INGOT_EXECUTORCH off");
#endif
}

static void read_tflite(const reading *r)
{
#if IG_WITH_TFLITE
    ig_tflite_read(r->model, r->contents, r->options->method);
#else
    ig_raise(&r->model->arena, INGOT_UNSUPPORTED,
             "this is a TFLite model, and Ingot was built with INGOT_TFLITE off");
#endif
}

static void read_contents(void *context)
{
    reading *r = context;
    ig_arena *arena = &r->model->arena;
    if (r->path) {
        r->model->source = ig_format(arena, "%s", r->path);
        r->contents = ig_model_open_file(r->model, r->path, NULL);
    } else if (r->part) {
        r->contents =
            ig_model_open_part(r->model, r->part->descriptor, r->part->offset, r->part->size);
        if (r->contents.size == 0)
            ig_raise(arena, INGOT_INVALID_MODEL, "the file has nothing from byte %" PRIu64 " on",
                     r->part->offset);
    }
    if (r->contents.size == 0)
        ig_raise(arena, INGOT_INVALID_MODEL, "the file is empty");
    format kind = format_of(r->contents);
    if (kind == PACKAGE)
        ig_package_read(r->model, r->contents);
    else if (kind == EXECUTORCH)
        read_executorch(r);
    else if (kind == TFLITE)
        read_tflite(r);
    else
        ig_onnx_read(r->model, r->contents, r->path);
    const char *method = r->options->method;
    if (method && kind == PACKAGE)
        ig_raise(arena, INGOT_INVALID_INPUT,
                 "a package holds the one method that it was compiled from, so '%s' cannot be "
                 "chosen",
                 method);
    if (method && r->model->method_count == 0 && strcmp(method, "forward") != 0)
        ig_raise(arena, INGOT_INVALID_INPUT,
                 "it has no method '%s': only a .pte program, or a TFLite model with signatures, "
                 "has several",
                 method);
    if (r->options->data_path_count > 0 && (r->model->method_count == 0 || kind == TFLITE))
        ig_raise(arena, INGOT_INVALID_INPUT,
                 "the data file %s would not be used: only a .pte program takes one",
                 r->options->data_paths[0]);
    finish_files(r->model);
}

static ingot_status read_model(reading r, ig_model **model, ingot_error *error)
{
    r.model = calloc(1, sizeof *r.model);
    if (!r.model)
        return ig_out_of_memory(error);
    const char *source = r.model->source = r.path ? r.path : "the model";
    ingot_status status = ig_protect(&r.model->arena, read_contents, &r, error);
    if (status != INGOT_OK) {
        /* A model may hold a foreign signature by chance, so they only explain a failure. */
        const char *foreign = format_of(r.contents) == ONNX ? describe_foreign(r.contents) : NULL;
        if (foreign)
            status = ig_fail(error, INGOT_INVALID_MODEL, "not an ONNX model: this is %s", foreign);
        ig_error_context(error, "%s", source);
        ig_model_destroy(r.model);
        return status;
    }
    ig_logger logger = {r.options->log, r.options->log_context};
    ig_log(&logger, INGOT_LOG_TRACE, "%s: read %zu nodes of %zu operators", source,
           r.model->nodes.count, r.model->op_types.count);
    *model = r.model;
    return INGOT_OK;
}

ingot_status ig_model_read_file(const char *path, const ingot_load_options *options,
                                ig_model **model, ingot_error *error)
{
    return read_model((reading){.path = path, .options = options}, model, error);
}

ingot_status ig_model_read_part(int descriptor, uint64_t offset, uint64_t size,
                                const ingot_load_options *options, ig_model **model,
                                ingot_error *error)
{
    file_part part = {descriptor, offset, size};
    return read_model((reading){.part = &part, .options = options}, model, error);
}

ingot_status ig_model_read_bytes(const void *bytes, size_t size, const ingot_load_options *options,
                                 ig_model **model, ingot_error *error)
{
    return read_model((reading){.contents = {bytes, size}, .options = options}, model, error);
}
