/* Reads IREE's Metal executables, for ingot_mtl1_read. */
#include <stdlib.h>
#include <string.h>

#include "formats/flatbuffer.h"
#include "formats/mtl1/schema.h"

typedef struct reading {
    ingot_mtl1 executable; /* first, so that the caller's pointer leads back here */
    ig_arena arena;
    ig_bytes bytes;
    size_t stage_count; /* of all the pipelines, which may share their lists */
} reading;

bool ingot_mtl1_recognize(const void *bytes, size_t size)
{
    ig_bytes start = {bytes, bytes ? size : 0};
    return ig_bytes_have_tag(start, 0, MTL1_TAG) || ig_bytes_have_tag(start, 4, MTL1_TAG);
}

void ig_mtl1_check(ig_arena *arena, const ingot_mtl1 *e)
{
    for (size_t i = 0; i < e->library_count; i++) {
        if (!is_given(e->libraries[i].source) && e->libraries[i].metallib_bytes == 0)
            ig_raise(arena, INGOT_INVALID_MODEL, "library %zu has neither source nor a metallib",
                     i);
    }
    for (size_t i = 0; i < e->pipeline_count; i++) {
        if (!is_given(e->pipelines[i].entry_point))
            ig_raise(arena, INGOT_INVALID_MODEL, "pipeline %zu has no entry point", i);
        if (e->pipelines[i].library >= e->library_count)
            ig_raise(arena, INGOT_INVALID_MODEL,
                     "pipeline '%s' is in library %" PRIu32 ", but there are only %zu",
                     e->pipelines[i].entry_point, e->pipelines[i].library, e->library_count);
    }
}

static ingot_mtl1_location read_location(const char *stage, ig_flat_table table)
{
    return (ingot_mtl1_location){stage, ig_flat_string(table, LOCATION_FILE),
                                 (int32_t)ig_flat_int(table, LOCATION_LINE, 4)};
}

static void read_debug_info(reading *r, ig_flat_table table, ingot_mtl1_pipeline *pipeline)
{
    pipeline->debug_name = ig_flat_string(table, EXPORT_NAME);
    pipeline->location = read_location("", ig_flat_child(table, EXPORT_LOCATION));
    ig_flat_vector list = ig_flat_list(table, EXPORT_STAGES, 4);
    r->stage_count += list.count;
    if (r->stage_count > r->bytes.size)
        ig_raise(&r->arena, INGOT_INVALID_MODEL, "it lists more stages than its size allows");
    ingot_mtl1_location *stages = IG_NEW(&r->arena, ingot_mtl1_location, list.count);
    for (size_t i = 0; i < list.count; i++) {
        ig_flat_table stage = ig_flat_child_at(list, i);
        stages[i] =
            read_location(ig_flat_string(stage, STAGE_NAME), ig_flat_child(stage, STAGE_LOCATION));
    }
    pipeline->stages = stages;
    pipeline->stage_count = list.count;
}

static ingot_mtl1_pipeline read_pipeline(reading *r, ig_flat_table table)
{
    ig_flat_vector flags = ig_flat_list(table, PIPELINE_BINDING_FLAGS, sizeof(uint64_t));
    ingot_mtl1_pipeline pipeline = {.name = ig_flat_string(table, PIPELINE_NAME),
                                    .entry_point = ig_flat_string(table, PIPELINE_ENTRY_POINT),
                                    .library = (uint32_t)ig_flat_uint(table, PIPELINE_LIBRARY, 4),
                                    .constant_count =
                                        (uint32_t)ig_flat_uint(table, PIPELINE_CONSTANT_COUNT, 4),
                                    .binding_flags = (const uint64_t *)ig_flat_ints(flags),
                                    .binding_count = flags.count};
    const void *size = ig_flat_struct(table, PIPELINE_THREADGROUP_SIZE, sizeof(uint32_t[3]));
    if (!size)
        ig_raise(&r->arena, INGOT_INVALID_MODEL, "pipeline '%s' has no threadgroup size",
                 pipeline.entry_point);
    memcpy(pipeline.threadgroup_size, size, sizeof pipeline.threadgroup_size);
    read_debug_info(r, ig_flat_child(table, PIPELINE_DEBUG_INFO), &pipeline);
    if (is_given(pipeline.name))
        r->executable.generation = 3;
    return pipeline;
}

static ingot_mtl1_library read_library(ig_flat_table table)
{
    ig_flat_table source = ig_flat_child(table, LIBRARY_SOURCE);
    ig_bytes metallib = ig_flat_bytes(table, LIBRARY_METALLIB);
    return (ingot_mtl1_library){.source = ig_flat_string(source, SOURCE_CODE),
                                .msl_version = (uint32_t)ig_flat_uint(source, SOURCE_VERSION, 4),
                                .metallib = metallib.data,
                                .metallib_bytes = metallib.size};
}

static ingot_mtl1_file read_source_file(ig_flat_table table)
{
    ig_bytes content = ig_flat_bytes(table, FILE_CONTENT);
    return (ingot_mtl1_file){ig_flat_string(table, FILE_PATH), content.data, content.size};
}

static ig_bytes after_header(reading *r)
{
    mtl1_header header;
    memcpy(&header, ig_bytes_within(&r->arena, r->bytes, 0, sizeof header, "the header").data,
           sizeof header);
    if (header.version != 0)
        ig_raise(&r->arena, INGOT_UNSUPPORTED,
                 "its header has version %" PRIu32 ", and only version 0 is known", header.version);
    return ig_bytes_within(&r->arena, r->bytes, sizeof header, header.content_bytes,
                           "the executable");
}

static void read_executable(void *context)
{
    reading *r = context;
    ingot_mtl1 *e = &r->executable;
    e->generation = ig_bytes_have_tag(r->bytes, 0, MTL1_TAG) ? 2 : 1;
    ig_bytes buffer = e->generation == 2 ? after_header(r) : r->bytes;
    if (!ig_bytes_have_tag(buffer, 4, MTL1_TAG))
        ig_raise(&r->arena, INGOT_INVALID_MODEL, "it holds no " MTL1_TAG " FlatBuffer");
    ig_flat_table root = ig_flat_root(&r->arena, buffer, "the executable");

    ig_flat_vector list = ig_flat_list(root, EXECUTABLE_PIPELINES, 4);
    ingot_mtl1_pipeline *pipelines = IG_NEW(&r->arena, ingot_mtl1_pipeline, list.count);
    for (size_t i = 0; i < list.count; i++)
        pipelines[i] = read_pipeline(r, ig_flat_child_at(list, i));
    e->pipelines = pipelines;
    e->pipeline_count = list.count;

    list = ig_flat_list(root, EXECUTABLE_LIBRARIES, 4);
    ingot_mtl1_library *libraries = IG_NEW(&r->arena, ingot_mtl1_library, list.count);
    for (size_t i = 0; i < list.count; i++)
        libraries[i] = read_library(ig_flat_child_at(list, i));
    e->libraries = libraries;
    e->library_count = list.count;

    list = ig_flat_list(root, EXECUTABLE_SOURCE_FILES, 4);
    ingot_mtl1_file *files = IG_NEW(&r->arena, ingot_mtl1_file, list.count);
    for (size_t i = 0; i < list.count; i++)
        files[i] = read_source_file(ig_flat_child_at(list, i));
    e->source_files = files;
    e->source_file_count = list.count;
    ig_mtl1_check(&r->arena, e);
}

ingot_status ingot_mtl1_read(const void *bytes, size_t size, ingot_mtl1 **executable,
                             ingot_error *error)
{
    if (executable)
        *executable = NULL;
    if (!bytes || !executable)
        return ig_fail(error, INGOT_INVALID_ARGUMENT, "%s: an argument is null", __func__);
    reading *r = calloc(1, sizeof *r);
    if (!r)
        return ig_out_of_memory(error);
    r->executable.size = sizeof r->executable;
    r->bytes = (ig_bytes){bytes, size};
    ingot_status status = ig_protect(&r->arena, read_executable, r, error);
    if (status == INGOT_OK)
        *executable = &r->executable;
    else
        ingot_mtl1_release(&r->executable);
    return status;
}

void ingot_mtl1_release(ingot_mtl1 *executable)
{
    if (executable)
        ig_arena_free(&((reading *)executable)->arena);
    free(executable);
}
