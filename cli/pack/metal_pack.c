/* The metal-pack command: SPIR-V modules to one of IREE's Metal executables. Each entry point gets
 * a pipeline and a library of its own, so modules may use the same names. */
#include "commands.h"
#include "executable.h"
#include "layout.h"
#include "metallib.h"
#include "text.h"
#include "tool.h"

#include <ingot/mtl1.h>

#include <stdlib.h>
#include <string.h>

enum { NAMES_LEVEL = 1, SOURCE_LEVEL = 2, STAGES_LEVEL = 3 };

/* What an entry point needs besides its translation. */
typedef struct exported {
    const spirv_module *module;
    const entry_point *entry;
    char *dump_path;
    file_contents metallib;
    ingot_mtl1_location stages[2];
} exported;

typedef struct packing {
    const options *given;
    translator *translator;
    spirv_module *modules;
    size_t count; /* of the exports, and of the three lists that follow */
    exported *exports;
    translation *translations;
    ingot_mtl1_pipeline *pipelines;
    ingot_mtl1_library *libraries;
    ingot_mtl1_file *files;
    size_t file_count;
} packing;

/* ---- Modules ---- */

/* The start of the names of a module's files. The number keeps modules of one name apart. */
static char *dump_stem(const packing *p, const spirv_module *m)
{
    const char *slash = strrchr(m->file.path, '/'), *name = slash ? slash + 1 : m->file.path;
    const char *dot = strrchr(name, '.');
    return format_text("%s/%03td_%.*s", p->given->dump_folder, m - p->modules,
                       (int)(dot ? (size_t)(dot - name) : strlen(name)), name);
}

static ingot_status dump_module(const packing *p, const spirv_module *m, ingot_error *error)
{
    const char *words[] = {"spirv-dis", INPUT_FILE, "-o", OUTPUT_FILE, NULL};
    const bytes code = {m->words, m->file.size};
    char *stem = dump_stem(p, m);
    char *binary = format_text("%s.spv", stem), *readable = format_text("%s.spvasm", stem);
    file_contents text = {0};
    ingot_status status = write_file(binary, &code, 1, error);
    if (status == INGOT_OK && !tool_exists(words[0]))
        print_notice("spirv-dis is not on the PATH, so %s is not written", readable);
    else if (status == INGOT_OK)
        status = tool_run(words, "module.spv", code, "module.spvasm", &text, error);
    if (status == INGOT_OK && text.data)
        status = write_file(readable, &(bytes){text.data, text.size}, 1, error);
    free(text.data);
    free(readable);
    free(binary);
    free(stem);
    return status;
}

static ingot_status read_modules(packing *p, size_t *entry_point_count, ingot_error *error)
{
    for (size_t i = 0; i < p->given->operands.count; i++) {
        spirv_module *m = &p->modules[i];
        TRY(read_file(p->given->operands.items[i], &m->file, error));
        const ingot_status status = module_parse(m, error);
        if (status != INGOT_OK)
            return FAIL(error, status, "%s: %s", m->file.path, error->message);
        if (p->given->dump_folder)
            TRY(dump_module(p, m, error));
        *entry_point_count += m->entry_point_count;
    }
    return INGOT_OK;
}

static ingot_status add_export(packing *p, const spirv_module *m, size_t index, ingot_error *error)
{
    exported *e = &p->exports[p->count];
    translation *t = &p->translations[p->count++];
    *e = (exported){.module = m, .entry = &m->entry_points[index]};
    const ingot_status status = translate(p->translator, m, e->entry->name, t, error);
    if (status != INGOT_OK)
        return FAIL(error, status, "%s, entry point '%s': %s", m->file.path, t->name,
                    error->message);
    if (!p->given->dump_folder)
        return INGOT_OK;
    char *stem = dump_stem(p, m);
    e->dump_path = format_text("%s_%zu.metal", stem, index);
    free(stem);
    return write_file(e->dump_path, &(bytes){t->source, strlen(t->source)}, 1, error);
}

/* ---- The executable's parts ---- */

static ingot_status make_library(packing *p, size_t index, bool compiles, ingot_error *error)
{
    exported *e = &p->exports[index];
    const char *source = p->translations[index].source;
    const ingot_status status = compiles
                                    ? compile_metallib(p->given->metal_platform, BY_SPIRV_CROSS,
                                                       source, &e->metallib, error)
                                    : INGOT_OK;
    if (status != INGOT_OK)
        return FAIL(error, status, "%s, entry point '%s': %s", e->module->file.path, e->entry->name,
                    error->message);
    const bool keeps_source = !compiles || p->given->debug_level >= SOURCE_LEVEL;
    p->libraries[index] = (ingot_mtl1_library){keeps_source ? source : NULL, MSL_VERSION,
                                               e->metallib.data, e->metallib.size};
    return INGOT_OK;
}

static void add_debug_info(exported *e, int level, ingot_mtl1_pipeline *pipeline)
{
    const char *module_path = e->module->file.path, *source_path = e->entry->source_file;
    pipeline->debug_name = e->entry->name;
    pipeline->location = (ingot_mtl1_location){
        NULL, source_path && *source_path ? source_path : module_path, e->entry->source_line};
    if (level < STAGES_LEVEL)
        return;
    pipeline->stages = e->stages;
    e->stages[pipeline->stage_count++] = (ingot_mtl1_location){"0.spirv", module_path, 0};
    if (e->dump_path)
        e->stages[pipeline->stage_count++] = (ingot_mtl1_location){"1.msl", e->dump_path, 0};
}

static void make_pipeline(packing *p, size_t index)
{
    const translation *t = &p->translations[index];
    ingot_mtl1_pipeline *pipeline = &p->pipelines[index];
    *pipeline = (ingot_mtl1_pipeline){.name = t->name,
                                      .entry_point = t->entry_point,
                                      .library = (uint32_t)index,
                                      .constant_count = t->constant_count,
                                      .binding_flags = t->binding_flags,
                                      .binding_count = t->binding_count};
    memcpy(pipeline->threadgroup_size, t->threadgroup_size, sizeof t->threadgroup_size);
    if (p->given->debug_level >= NAMES_LEVEL)
        add_debug_info(&p->exports[index], p->given->debug_level, pipeline);
}

static int compare_paths(const void *a, const void *b)
{
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

static ingot_status read_sources(packing *p, ingot_error *error)
{
    const text_list *paths = &p->given->sources;
    if (paths->count > 0 && p->given->debug_level < NAMES_LEVEL) {
        print_notice("--debug-level 0 leaves out the files of --source");
        return INGOT_OK;
    }
    qsort((void *)paths->items, paths->count, sizeof *paths->items, compare_paths);
    for (size_t i = 0; i < paths->count; i++) {
        if (i > 0 && strcmp(paths->items[i], paths->items[i - 1]) == 0)
            continue;
        file_contents file;
        const ingot_status status = read_file(paths->items[i], &file, error);
        p->files[p->file_count++] = (ingot_mtl1_file){file.path, file.data, file.size};
        TRY(status);
    }
    return INGOT_OK;
}

/* ---- The whole ---- */

static ingot_status translate_all(packing *p, ingot_error *error)
{
    size_t count = 0;
    TRY(read_modules(p, &count, error));
    TRY(translator_open(p->given->metal_platform != MACOS, &p->translator, error));
    p->exports = allocate_zeroed(count, sizeof *p->exports);
    p->translations = allocate_zeroed(count, sizeof *p->translations);
    p->pipelines = allocate_zeroed(count, sizeof *p->pipelines);
    p->libraries = allocate_zeroed(count, sizeof *p->libraries);
    for (const spirv_module *m = p->modules; m < p->modules + p->given->operands.count; m++) {
        for (size_t i = 0; i < m->entry_point_count; i++)
            TRY(add_export(p, m, i, error));
    }
    return INGOT_OK;
}

static ingot_status pack(packing *p, ingot_error *error)
{
    const options *given = p->given;
    if (given->dump_folder)
        TRY(make_folder(given->dump_folder, error));
    TRY(translate_all(p, error));
    if (given->layout)
        TRY(apply_layout(given->layout, p->translations, p->count, error));
    TRY(read_sources(p, error));
    bool compiles = false;
    TRY(wants_metallib(given, &compiles, error));
    for (size_t i = 0; i < p->count; i++) {
        TRY(make_library(p, i, compiles, error));
        make_pipeline(p, i);
    }
    const ingot_mtl1 executable = {.size = sizeof executable,
                                   .pipelines = p->pipelines,
                                   .pipeline_count = p->count,
                                   .libraries = p->libraries,
                                   .library_count = p->count,
                                   .source_files = p->files,
                                   .source_file_count = p->file_count};
    TRY(ingot_mtl1_save(&executable, given->output, error));
    return report_executable(given->output, given->json, NULL, error);
}

ingot_status command_metal_pack(const options *given, ingot_error *error)
{
    packing p = {.given = given,
                 .modules = allocate_zeroed(given->operands.count, sizeof *p.modules),
                 .files = allocate_zeroed(given->sources.count, sizeof *p.files)};
    const ingot_status status = pack(&p, error);
    for (size_t i = 0; i < p.count; i++) {
        free(p.exports[i].dump_path);
        free(p.exports[i].metallib.data);
        free(p.translations[i].source);
        free(p.translations[i].entry_point);
    }
    for (size_t i = 0; i < p.file_count; i++)
        free((void *)p.files[i].content);
    for (size_t i = 0; i < given->operands.count; i++)
        module_free(&p.modules[i]);
    translator_close(p.translator);
    free(p.modules);
    free(p.exports);
    free(p.translations);
    free(p.pipelines);
    free(p.libraries);
    free(p.files);
    return status;
}
