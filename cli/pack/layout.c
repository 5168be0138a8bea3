#include "layout.h"

#include "text.h"

#include <ingot/mtl1.h>

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

static bool is_whole_number(const cJSON *item, double most)
{
    return cJSON_IsNumber(item) && item->valuedouble >= 0 && item->valuedouble <= most &&
           item->valuedouble == floor(item->valuedouble);
}

static ingot_status set_constants(const cJSON *count, translation *pipeline, ingot_error *error)
{
    if (!is_whole_number(count, MAX_CONSTANTS))
        return FAIL(error, INGOT_INVALID_INPUT,
                    "constant_count must be a whole number from 0 to %d", MAX_CONSTANTS);
    if ((uint32_t)count->valueint < pipeline->constant_count)
        return FAIL(error, INGOT_INVALID_INPUT, "constant_count is %d, but the shader has %" PRIu32,
                    count->valueint, pipeline->constant_count);
    pipeline->constant_count = (uint32_t)count->valueint;
    return INGOT_OK;
}

/* flatc prints a flag by its name when it has IREE's own schema. */
static ingot_status set_flags(const cJSON *flags, translation *pipeline, ingot_error *error)
{
    const size_t count = (size_t)cJSON_GetArraySize(flags);
    if (!cJSON_IsArray(flags) || count > MAX_BINDINGS)
        return FAIL(error, INGOT_INVALID_INPUT, "binding_flags must be a list of at most %d",
                    MAX_BINDINGS);
    if (count < pipeline->binding_count)
        return FAIL(error, INGOT_INVALID_INPUT,
                    "binding_flags has %zu entries, but the shader has %zu bindings", count,
                    pipeline->binding_count);
    pipeline->binding_count = 0;
    for (const cJSON *flag = flags->child; flag; flag = flag->next) {
        const bool is_named = cJSON_IsString(flag) && strcmp(flag->valuestring, "IMMUTABLE") == 0;
        if (!is_named && !is_whole_number(flag, INGOT_MTL1_READ_ONLY))
            return FAIL(error, INGOT_INVALID_INPUT,
                        "the flag of binding %zu must be 1 for read-only, or 0",
                        pipeline->binding_count);
        pipeline->binding_flags[pipeline->binding_count++] = is_named || flag->valueint;
    }
    return INGOT_OK;
}

/* The other fields of a pipeline are allowed, so that a report on an executable is a layout. */
static bool is_other_field(const char *key)
{
    static const char *const fields[] = {"name",
                                         "entry_point",
                                         "library_ordinal",
                                         "debug_info",
                                         "threadgroup_size",
                                         "threadgroup_size_aligned",
                                         "max_threads_per_threadgroup"};
    for (size_t i = 0; i < COUNT_OF(fields); i++) {
        if (strcmp(key, fields[i]) == 0)
            return true;
    }
    return false;
}

static ingot_status set_fields(const cJSON *entry, translation *pipeline, ingot_error *error)
{
    for (const cJSON *field = entry->child; field; field = field->next) {
        if (cJSON_GetObjectItemCaseSensitive(entry, field->string) != field)
            return FAIL(error, INGOT_INVALID_INPUT, "'%s' is given twice", field->string);
        if (strcmp(field->string, "constant_count") == 0)
            TRY(set_constants(field, pipeline, error));
        else if (strcmp(field->string, "binding_flags") == 0)
            TRY(set_flags(field, pipeline, error));
        else if (!is_other_field(field->string))
            return FAIL(error, INGOT_INVALID_INPUT,
                        "there is no field '%s'; set constant_count or binding_flags",
                        field->string);
    }
    return INGOT_OK;
}

/* Pipelines that share a name take their entries in order. */
static ingot_status apply_entry(const cJSON *entry, translation *pipelines, bool *is_set,
                                size_t count, ingot_error *error)
{
    const char *name = cJSON_GetStringValue(cJSON_GetObjectItemCaseSensitive(entry, "name"));
    name =
        name ? name : cJSON_GetStringValue(cJSON_GetObjectItemCaseSensitive(entry, "entry_point"));
    if (!name)
        return FAIL(error, INGOT_INVALID_INPUT, "each pipeline needs a \"name\"");
    for (size_t i = 0; i < count; i++) {
        if (is_set[i] ||
            (strcmp(name, pipelines[i].name) != 0 && strcmp(name, pipelines[i].entry_point) != 0))
            continue;
        is_set[i] = true;
        const ingot_status status = set_fields(entry, &pipelines[i], error);
        if (status != INGOT_OK)
            set_error(error, status, "pipeline '%s': %s", name, error->message);
        return status;
    }
    return FAIL(error, INGOT_INVALID_INPUT,
                "no module has an entry point '%s', or it is listed too often", name);
}

static ingot_status apply_text(const file_contents *file, translation *pipelines, size_t count,
                               ingot_error *error)
{
    if (strlen(file->data) != file->size)
        return FAIL(error, INGOT_INVALID_INPUT, "it has zero bytes; save it as UTF-8");
    const char *end = file->data;
    cJSON *layout = cJSON_ParseWithOpts(file->data, &end, true);
    if (!layout) {
        size_t line = 1;
        for (const char *c = file->data; c < end; c++)
            line += *c == '\n';
        return FAIL(error, INGOT_INVALID_INPUT, "it is not valid JSON, at line %zu", line);
    }
    const cJSON *list = cJSON_GetObjectItemCaseSensitive(layout, "pipelines");
    bool *is_set = allocate_zeroed(count, sizeof *is_set);
    ingot_status status =
        cJSON_IsArray(list)
            ? INGOT_OK
            : FAIL(error, INGOT_INVALID_INPUT,
                   "it must look like {\"pipelines\": [{\"name\": \"main\", \"constant_count\": 2, "
                   "\"binding_flags\": [1, 0]}]}");
    for (const cJSON *entry = status ? NULL : list->child; entry && !status; entry = entry->next)
        status = apply_entry(entry, pipelines, is_set, count, error);
    free(is_set);
    cJSON_Delete(layout);
    return status;
}

ingot_status apply_layout(const char *path, translation *pipelines, size_t count,
                          ingot_error *error)
{
    file_contents file;
    ingot_status status = read_file(path, &file, error);
    if (status == INGOT_OK) {
        status = apply_text(&file, pipelines, count, error);
        if (status != INGOT_OK)
            set_error(error, status, "%s: %s", path, error->message);
    }
    free(file.data);
    return status;
}
