#include "executable.h"

#include "files.h"
#include "text.h"

#include <ingot/mtl1.h>

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

bool is_metal_executable(const char *path)
{
    struct stat facts;
    FILE *stream = stat(path, &facts) == 0 && S_ISREG(facts.st_mode) ? fopen(path, "rb") : NULL;
    if (!stream)
        return false;
    char start[8];
    const size_t size = fread(start, 1, sizeof start, stream);
    fclose(stream);
    return ingot_mtl1_recognize(start, size);
}

/* ---- For people ---- */

static void print_pipeline(const ingot_mtl1_pipeline *p)
{
    print_line("pipeline %s", *p->name ? p->name : p->entry_point);
    print_line("         %s in library %" PRIu32 "; threadgroup %" PRIu32 "x%" PRIu32 "x%" PRIu32
               "; %" PRIu32 " constants",
               p->entry_point, p->library, p->threadgroup_size[0], p->threadgroup_size[1],
               p->threadgroup_size[2], p->constant_count);
    print_text("         bindings:%s", p->binding_count ? "" : " none");
    for (size_t i = 0; i < p->binding_count; i++)
        print_text("%s %s", i ? "," : "",
                   p->binding_flags[i] & INGOT_MTL1_READ_ONLY ? "read-only" : "read-write");
    print_line("%s", "");
    if (*p->location.file)
        print_line("         from %s:%" PRId32, p->location.file, p->location.line);
    for (const ingot_mtl1_location *s = p->stages; s < p->stages + p->stage_count; s++)
        print_line("         as %s, %s:%" PRId32, s->stage, s->file, s->line);
}

static void print_library(size_t number, const ingot_mtl1_library *library)
{
    print_text("library  %zu:", number);
    if (*library->source)
        print_text(" MSL %" PRIu32 ".%" PRIu32 " source, %s%s", library->msl_version >> 16,
                   library->msl_version & 0xffff, bytes_phrase(strlen(library->source)).text,
                   library->metallib_bytes ? ";" : "");
    if (library->metallib_bytes)
        print_text(" metallib, %s", bytes_phrase(library->metallib_bytes).text);
    print_line("%s", "");
}

static void print_executable(const char *path, const ingot_mtl1 *e)
{
    print_line("file     %s: a Metal executable (MTL1) of generation %" PRIu32, path,
               e->generation);
    for (size_t i = 0; i < e->pipeline_count; i++)
        print_pipeline(&e->pipelines[i]);
    for (size_t i = 0; i < e->library_count; i++)
        print_library(i, &e->libraries[i]);
    for (size_t i = 0; i < e->source_file_count; i++)
        print_line("source   %s, %s", e->source_files[i].path,
                   bytes_phrase(e->source_files[i].bytes).text);
}

/* ---- For programs ---- */

static void add_location(cJSON *object, const ingot_mtl1_location *location)
{
    if (*location->stage)
        json_add_text(object, "stage", location->stage);
    json_add_text(object, "filename", location->file);
    cJSON_AddNumberToObject(object, "line", location->line);
}

static void add_pipeline(cJSON *object, const ingot_mtl1_pipeline *p)
{
    json_add_text(object, "name", *p->name ? p->name : p->entry_point);
    json_add_text(object, "entry_point", p->entry_point);
    json_add_count(object, "library_ordinal", p->library);
    cJSON *size = cJSON_AddArrayToObject(object, "threadgroup_size");
    for (size_t axis = 0; axis < COUNT_OF(p->threadgroup_size); axis++)
        cJSON_AddItemToArray(size, cJSON_CreateNumber(p->threadgroup_size[axis]));
    json_add_count(object, "constant_count", p->constant_count);
    cJSON *flags = cJSON_AddArrayToObject(object, "binding_flags");
    for (size_t i = 0; i < p->binding_count; i++)
        cJSON_AddItemToArray(flags, cJSON_CreateNumber((double)p->binding_flags[i]));
    if (!*p->debug_name && !*p->location.file && !p->stage_count)
        return;
    cJSON *debug = cJSON_AddObjectToObject(object, "debug_info");
    json_add_text(debug, "name", p->debug_name);
    if (*p->location.file)
        add_location(cJSON_AddObjectToObject(debug, "location"), &p->location);
    cJSON *stages = cJSON_AddArrayToObject(debug, "stage_locations");
    for (size_t i = 0; i < p->stage_count; i++)
        add_location(json_append_object(stages), &p->stages[i]);
}

static cJSON *executable_json(const char *path, const ingot_mtl1 *e)
{
    cJSON *report = cJSON_CreateObject();
    json_add_text(report, "file", path);
    json_add_text(report, "format", "MTL1");
    json_add_count(report, "generation", e->generation);
    cJSON *list = cJSON_AddArrayToObject(report, "pipelines");
    for (size_t i = 0; i < e->pipeline_count; i++)
        add_pipeline(json_append_object(list), &e->pipelines[i]);
    list = cJSON_AddArrayToObject(report, "libraries");
    for (size_t i = 0; i < e->library_count; i++) {
        cJSON *library = json_append_object(list);
        json_add_count(library, "source_bytes", strlen(e->libraries[i].source));
        json_add_count(library, "msl_version", e->libraries[i].msl_version);
        json_add_count(library, "metallib_bytes", e->libraries[i].metallib_bytes);
    }
    list = cJSON_AddArrayToObject(report, "source_files");
    for (size_t i = 0; i < e->source_file_count; i++) {
        cJSON *file = json_append_object(list);
        json_add_text(file, "path", e->source_files[i].path);
        json_add_count(file, "bytes", e->source_files[i].bytes);
    }
    return report;
}

static ingot_status dump_code(const char *folder, size_t number, const char *extension, bytes code,
                              ingot_error *error)
{
    char *path = format_text("%s/library%zu.%s", folder, number, extension);
    const ingot_status status = code.size ? write_file(path, &code, 1, error) : INGOT_OK;
    free(path);
    return status;
}

static ingot_status dump_libraries(const ingot_mtl1 *e, const char *folder, ingot_error *error)
{
    TRY(make_folder(folder, error));
    for (size_t i = 0; i < e->library_count; i++) {
        const ingot_mtl1_library *library = &e->libraries[i];
        const bytes source = {library->source, strlen(library->source)};
        const bytes metallib = {library->metallib, library->metallib_bytes};
        TRY(dump_code(folder, i, "metal", source, error));
        TRY(dump_code(folder, i, "metallib", metallib, error));
    }
    return INGOT_OK;
}

ingot_status report_executable(const char *path, bool as_json, const char *dump_folder,
                               ingot_error *error)
{
    file_contents file;
    ingot_mtl1 *executable = NULL;
    ingot_status status = read_file(path, &file, error);
    if (status == INGOT_OK) {
        status = ingot_mtl1_read(file.data, file.size, &executable, error);
        if (status != INGOT_OK)
            set_error(error, status, "%s: %s", path, error->message);
    }
    if (status == INGOT_OK && dump_folder)
        status = dump_libraries(executable, dump_folder, error);
    if (status == INGOT_OK && as_json)
        json_print(executable_json(path, executable));
    else if (status == INGOT_OK)
        print_executable(path, executable);
    ingot_mtl1_release(executable);
    free(file.data);
    return status;
}
