/* Writes IREE's Metal executables, for ingot_mtl1_save. */
#include <string.h>

#include "base/output.h"
#include "formats/flatbuffer_writer.h"
#include "formats/mtl1/schema.h"

/* The limits of IREE's loader. */
enum { MAX_CONSTANTS = 64, MAX_BINDINGS = 16, MAX_MSL_VERSION = 3 << 16 };

typedef struct writing {
    ig_arena arena;
    const ingot_mtl1 *executable;
    const char *path;
    mtl1_header header;
    const uint8_t *buffer;
} writing;

static ig_flat_ref put_location(ig_flat_writer *w, const ingot_mtl1_location *location)
{
    ig_flat_ref file = ig_flat_put_string(w, location->file);
    return file ? IG_FLAT_TABLE(w, [LOCATION_FILE] = IG_FLAT_REF(file),
                                [LOCATION_LINE] = IG_FLAT_NUMBER(int32_t, location->line))
                : 0;
}

static ig_flat_ref put_stage(ig_flat_writer *w, const ingot_mtl1_location *stage)
{
    ig_flat_ref name = ig_flat_put_string(w, stage->stage);
    ig_flat_ref location = put_location(w, stage);
    if (!name || !location)
        ig_raise(w->arena, INGOT_INVALID_MODEL, "a stage's location lacks its name or its file");
    return IG_FLAT_TABLE(
        w, [STAGE_NAME] = IG_FLAT_REF(name), [STAGE_LOCATION] = IG_FLAT_REF(location));
}

static ig_flat_ref put_debug_info(ig_flat_writer *w, const ingot_mtl1_pipeline *p)
{
    ig_flat_ref name = ig_flat_put_string(w, p->debug_name);
    if (!name)
        return 0;
    ig_flat_ref location = put_location(w, &p->location);
    ig_flat_ref *refs = IG_NEW(w->arena, ig_flat_ref, p->stage_count);
    for (size_t i = 0; i < p->stage_count; i++)
        refs[i] = put_stage(w, &p->stages[i]);
    ig_flat_ref stages = ig_flat_put_refs(w, refs, p->stage_count);
    return IG_FLAT_TABLE(
        w, [EXPORT_NAME] = IG_FLAT_REF(name), [EXPORT_LOCATION] = IG_FLAT_REF(location),
        [EXPORT_STAGES] = IG_FLAT_REF(stages));
}

static ig_flat_ref put_pipeline(ig_flat_writer *w, const ingot_mtl1_pipeline *p)
{
    if (p->constant_count > MAX_CONSTANTS || p->binding_count > MAX_BINDINGS)
        ig_raise(w->arena, INGOT_LIMIT_EXCEEDED,
                 "pipeline '%s' has %" PRIu32 " constants and %zu bindings, and IREE loads at most "
                 "%d and %d",
                 p->entry_point, p->constant_count, p->binding_count, MAX_CONSTANTS, MAX_BINDINGS);
    ig_flat_ref name = ig_flat_put_string(w, p->name);
    ig_flat_ref entry_point = ig_flat_put_string(w, p->entry_point);
    ig_flat_ref flags =
        ig_flat_put_numbers(w, p->binding_flags, p->binding_count, sizeof(uint64_t));
    ig_flat_ref debug_info = put_debug_info(w, p);
    return IG_FLAT_TABLE(
        w, [PIPELINE_LIBRARY] = IG_FLAT_NUMBER(uint32_t, p->library),
        [PIPELINE_ENTRY_POINT] = IG_FLAT_REF(entry_point),
        [PIPELINE_THREADGROUP_SIZE] = IG_FLAT_WORDS(p->threadgroup_size),
        [PIPELINE_CONSTANT_COUNT] = IG_FLAT_NUMBER(uint32_t, p->constant_count),
        [PIPELINE_BINDING_FLAGS] = IG_FLAT_REF(flags),
        [PIPELINE_DEBUG_INFO] = IG_FLAT_REF(debug_info), [PIPELINE_NAME] = IG_FLAT_REF(name));
}

static ig_flat_ref put_library(ig_flat_writer *w, const ingot_mtl1_library *library)
{
    ig_flat_ref code = ig_flat_put_string(w, library->source), source = 0;
    if (code && library->msl_version > MAX_MSL_VERSION)
        ig_raise(w->arena, INGOT_LIMIT_EXCEEDED, "IREE loads no MSL newer than 3.0");
    if (code)
        source = IG_FLAT_TABLE(w, [SOURCE_VERSION] = IG_FLAT_NUMBER(uint32_t, library->msl_version),
                               [SOURCE_CODE] = IG_FLAT_REF(code));
    ig_flat_ref metallib = ig_flat_put_text(w, library->metallib, library->metallib_bytes);
    return IG_FLAT_TABLE(
        w, [LIBRARY_SOURCE] = IG_FLAT_REF(source), [LIBRARY_METALLIB] = IG_FLAT_REF(metallib));
}

static ig_flat_ref put_source_file(ig_flat_writer *w, const ingot_mtl1_file *file)
{
    ig_flat_ref path = ig_flat_put_string(w, file->path);
    ig_flat_ref content = ig_flat_put_numbers(w, file->content, file->bytes, 1);
    return IG_FLAT_TABLE(w, [FILE_PATH] = IG_FLAT_REF(path), [FILE_CONTENT] = IG_FLAT_REF(content));
}

static ig_flat_ref put_executable(ig_flat_writer *w, const ingot_mtl1 *e)
{
    ig_flat_field fields[EXECUTABLE_SOURCE_FILES + 1];
    ig_flat_ref *refs =
        IG_NEW(w->arena, ig_flat_ref, e->pipeline_count + e->library_count + e->source_file_count);
    for (size_t i = 0; i < e->source_file_count; i++)
        refs[i] = put_source_file(w, &e->source_files[i]);
    fields[EXECUTABLE_SOURCE_FILES] = IG_FLAT_REF(ig_flat_put_refs(w, refs, e->source_file_count));
    for (size_t i = 0; i < e->library_count; i++)
        refs[i] = put_library(w, &e->libraries[i]);
    fields[EXECUTABLE_LIBRARIES] = IG_FLAT_REF(ig_flat_put_refs(w, refs, e->library_count));
    for (size_t i = 0; i < e->pipeline_count; i++)
        refs[i] = put_pipeline(w, &e->pipelines[i]);
    fields[EXECUTABLE_PIPELINES] = IG_FLAT_REF(ig_flat_put_refs(w, refs, e->pipeline_count));
    return ig_flat_put_table(w, fields, IG_COUNT(fields));
}

static ingot_status fill_file(void *context, FILE *stream, ingot_error *error)
{
    (void)error;
    const writing *w = context;
    fwrite(&w->header, sizeof w->header, 1, stream);
    fwrite(w->buffer, 1, (size_t)w->header.content_bytes, stream);
    return INGOT_OK;
}

static void write_executable(void *context)
{
    writing *w = context;
    ig_mtl1_check(&w->arena, w->executable);
    ig_flat_writer flat = {.arena = &w->arena};
    size_t size;
    w->buffer = ig_flat_finish(&flat, put_executable(&flat, w->executable), MTL1_TAG, 0, &size);
    memcpy(w->header.tag, MTL1_TAG, sizeof w->header.tag);
    w->header.content_bytes = size;
    ingot_error error;
    if (ig_file_replace(w->path, fill_file, w, true, &error) != INGOT_OK)
        ig_raise_error(&w->arena, &error);
}

ingot_status ingot_mtl1_save(const ingot_mtl1 *executable, const char *path, ingot_error *error)
{
    if (!executable || !path || executable->size < sizeof *executable)
        return ig_fail(error, INGOT_INVALID_ARGUMENT,
                       "%s: an argument is null, or the executable's `size` is not set", __func__);
    writing w = {.executable = executable, .path = path};
    ingot_status status = ig_protect(&w.arena, write_executable, &w, error);
    ig_arena_free(&w.arena);
    return status;
}
