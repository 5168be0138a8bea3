/* MTLCompileOptions, MTLLibrary, MTLFunction and MTLComputePipelineState. clang++ turns each source
 * into a shared library, which is kept in the build folder under a hash of all that went into it. A
 * metallib is the four bytes MTLB and then source. */
#include <dlfcn.h>
#include <fcntl.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "metal.h"

enum { PATH_BYTES = 4096, LOG_BYTES = 1500 };

/* ---- Options ---- */

typedef struct options {
    object base;
    uint64_t version;
    bool is_safe;
} options;

SETTER(set_version, options, uint64_t, version)

static void set_fast_math(options *self, selector sel, bool is_fast)
{
    self->is_safe = !is_fast;
}

static void set_math_mode(options *self, selector sel, int64_t mode)
{
    self->is_safe = mode == 0;
}

static void set_math_functions(options *self, selector sel, int64_t functions)
{
    REQUIRE(functions == 0 || functions == 1, "%s was given an unknown value", sel);
}

const class_info options_class = {
    .name = "MTLCompileOptions",
    .size = sizeof(options),
    .methods = (const method[]){METHOD("setLanguageVersion:", set_version),
                                METHOD("setFastMathEnabled:", set_fast_math),
                                METHOD("setMathMode:", set_math_mode),
                                METHOD("setMathFloatingPointFunctions:", set_math_functions),
                                {0}},
    .class_methods = (const method[]){METHOD("new", make_instance), {0}}};

/* ---- Running clang++ ---- */

static bool run(char *const *words, const char *log)
{
    /* A sanitizer's runtime, preloaded for the tests, must not reach it. */
    char *environment[] = {NULL};
    posix_spawn_file_actions_t files;
    posix_spawn_file_actions_init(&files);
    posix_spawn_file_actions_addopen(&files, STDERR_FILENO, log, O_WRONLY | O_CREAT, 0644);
    pid_t child;
    int status;
    REQUIRE(posix_spawn(&child, words[0], &files, NULL, words, environment) == 0, "cannot run %s",
            words[0]);
    posix_spawn_file_actions_destroy(&files);
    return waitpid(child, &status, 0) == child && status == 0;
}

/* Other threads and processes may want the same file, so it appears whole. Most of clang's time
 * goes on starting, and to link it would start twice. */
static bool build(const char *code, const char *path, char *const switches[2], char *log)
{
    enum { SOURCE, OBJECT, LINKED, MESSAGES, FILES };
    static const char *const endings[FILES] = {"metal", "o", "part", "log"};
    char names[FILES][PATH_BYTES + 32];
    for (int i = 0; i < FILES; i++)
        snprintf(names[i], sizeof names[i], "%s.%d.%s", path, gettid(), endings[i]);
    FILE *file = fopen(names[SOURCE], "w");
    REQUIRE(file && fputs(code, file) >= 0 && fclose(file) == 0, "cannot write %s", names[SOURCE]);
    char *compile[] = {STAND_IN_COMPILER, switches[0], switches[1], names[SOURCE], "-o",
                       names[OBJECT],     NULL};
    char *link[] = {STAND_IN_LINKER, "-shared", names[OBJECT], "-o", names[LINKED], NULL};
    bool is_built = run(compile, names[MESSAGES]) && run(link, names[MESSAGES]) &&
                    rename(names[LINKED], path) == 0;
    file = fopen(names[MESSAGES], "r");
    REQUIRE(file, "cannot read %s", names[MESSAGES]);
    log[fread(log, 1, LOG_BYTES - 1, file)] = '\0';
    fclose(file);
    for (int i = 0; i < FILES; i++)
        remove(names[i]);
    return is_built;
}

/* Null, with a log, if it does not compile. */
static void *load(const gpu_model *model, const char *code, bool is_safe, char *log)
{
    /* All else is the same on every GPU, and is compiled once. */
    int family = strstr(code, "simd_shuffle") || strstr(code, "8x8") ? model->apple_family : 0;
    char definition[32], path[PATH_BYTES];
    snprintf(definition, sizeof definition, "-DSTAND_IN_FAMILY=%d", family);
    char *switches[] = {definition, is_safe ? "-ffp-contract=on" : "-cl-fast-relaxed-math"};
    snprintf(path, sizeof path, "%s/%016lx-%d%d.so", STAND_IN_CACHE,
             XXH3_64bits(code, strlen(code)), family, is_safe);
    if (access(path, R_OK) != 0 && !build(code, path, switches, log))
        return NULL;
    /* Kernels call this library, which its user may have opened privately. */
    dlopen("libMetal.so", RTLD_NOW | RTLD_NOLOAD | RTLD_GLOBAL);
    void *loaded = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    REQUIRE(loaded, "%s", dlerror());
    return loaded;
}

/* ---- Libraries, functions and pipelines. A function is a pipeline that cannot be used. ---- */

typedef struct library {
    object base;
    void *code;
    entry_point *entries;
    size_t entry_count;
} library;

static void free_pipeline(void *self)
{
    objc_release(((pipeline *)self)->library);
    objc_release(((pipeline *)self)->owner);
}

static const class_info function_class = {
    .name = "MTLFunction", .size = sizeof(pipeline), .finalize = free_pipeline};

static pipeline *new_function(library *self, selector sel, text *name)
{
    expect(name, &string_class);
    for (size_t i = 0; i < self->entry_count; i++) {
        if (strcmp(self->entries[i].name, name->bytes) != 0)
            continue;
        pipeline *made = make(&function_class);
        made->library = objc_retain(self);
        made->entry = &self->entries[i];
        return made;
    }
    return NULL;
}

static void free_library(void *self)
{
    dlclose(((library *)self)->code);
    free(((library *)self)->entries);
}

static const class_info library_class = {
    .name = "MTLLibrary",
    .size = sizeof(library),
    .methods = (const method[]){METHOD("newFunctionWithName:", new_function), {0}},
    .finalize = free_library};

static void *refuse(void **error, const char *reason)
{
    if (error)
        *error = make_error(3, reason);
    return NULL;
}

static library *new_library(const device *owner, const char *msl, bool is_safe, void **error)
{
    if (is_turn_to_fail())
        return refuse(error, "the compiler ran out of device memory");
    translation t;
    char log[LOG_BYTES];
    const char *problem = translate(msl, &t);
    is_safe &= !has_quirk("always-fast-math");
    void *code = problem ? NULL : load(owner->model, t.source, is_safe, log);
    free(t.source);
    if (!code) {
        free(t.entries);
        return refuse(error, problem ? problem : log);
    }
    library *made = make(&library_class);
    made->code = code;
    made->entries = t.entries;
    made->entry_count = t.entry_count;
    for (entry_point *entry = t.entries; entry < t.entries + t.entry_count; entry++) {
        char symbol[sizeof entry->name + 8];
        snprintf(symbol, sizeof symbol, "enter_%s", entry->name);
        entry->run = (void (*)(const invocation *))dlsym(code, symbol);
    }
    return made;
}

void *new_library_from_source(device *self, selector sel, text *source, void *given, void **error)
{
    const options *o = expect(given, &options_class);
    expect(source, &string_class);
    if (o->version < (2 << 16 | 3) && strstr(source->bytes, "simdgroup_load"))
        return refuse(error, "SIMD-group matrices need version 2.3");
    return new_library(self, source->bytes, o->is_safe, error);
}

void *new_library_from_data(device *self, selector sel, text *data, void **error)
{
    if (strncmp(((text *)expect(data, &data_class))->bytes, "MTLB", 4) != 0)
        return refuse(error, "Invalid library file");
    return new_library(self, data->bytes + 4, true, error);
}

static uint64_t max_threads(const pipeline *self)
{
    return has_quirk("few-threads") ? SIMD_WIDTH : self->entry->max_threads;
}

static uint64_t execution_width(const pipeline *self)
{
    return has_quirk("narrow-simd") ? 16 : self->owner->model->execution_width;
}

const class_info pipeline_class = {
    .name = "MTLComputePipelineState",
    .size = sizeof(pipeline),
    .methods = (const method[]){METHOD("maxTotalThreadsPerThreadgroup", max_threads),
                                METHOD("threadExecutionWidth", execution_width),
                                {0}},
    .finalize = free_pipeline};

pipeline *new_pipeline(device *self, selector sel, void *function, void **error)
{
    const pipeline *source = expect(function, &function_class);
    if (is_turn_to_fail())
        return refuse(error, "the compiler ran out of device memory");
    pipeline *made = make(&pipeline_class);
    made->owner = objc_retain(self);
    made->library = objc_retain(source->library);
    made->entry = source->entry;
    return made;
}
