/* Building kernels: first their libraries, then a pipeline for each, both in parallel. A library
 * has a large fixed cost, so new kernels share as few as keep the threads busy. */
#include <stdio.h>
#include <stdlib.h>

#include "base/cancel.h"
#include "devices/metal/metal.h"
#include "emit/msl.h"

_Static_assert((int)IG_MSL_VERSION == MTLLanguageVersion2_4, "the dialect's version");

/* ---- One library, one pipeline. These need an autorelease pool. ---- */

static ingot_status compile_source(const ig_mtl_device *d, const char *source, ig_objc *library,
                                   ingot_error *error)
{
    const ig_mtl_api *mtl = &d->mtl;
    ig_objc text = ig_mtl_string(mtl, source), failure = NULL;
    if (!text)
        return ig_fail(error, INGOT_INVALID_MODEL, "stored Metal source is not UTF-8");
    ig_objc options = IG_SEND(mtl, mtl->find_class("MTLCompileOptions"), create);
    /* The default version depends on the SDK that the application was linked with. */
    IG_SEND(mtl, options, set_language_version, MTLLanguageVersion2_4);
    if (IG_RESPONDS(mtl, options, set_math_mode)) { /* from macOS 15 and iOS 18 */
        IG_SEND(mtl, options, set_math_mode, MTLMathModeSafe);
        IG_SEND(mtl, options, set_math_functions, MTLMathFloatingPointFunctionsPrecise);
    } else {
        IG_SEND(mtl, options, set_fast_math, false);
    }
    /* Warnings come as an error too, beside the library. */
    *library = IG_SEND(mtl, d->gpu, new_library_from_source, text, options, &failure);
    mtl->release(options);
    return *library ? INGOT_OK
                    : ig_mtl_fail(mtl, failure, INGOT_DEVICE_ERROR, "compile a library", error);
}

static ingot_status load_metallib(const ig_mtl_device *d, ig_bytes metallib, ig_objc *library,
                                  ingot_error *error)
{
    const ig_mtl_api *mtl = &d->mtl;
    ig_objc data = mtl->create_data(metallib.data, metallib.size, NULL, NULL), failure = NULL;
    *library = data ? IG_SEND(mtl, d->gpu, new_library_from_data, data, &failure) : NULL;
    mtl->release(data);
    return *library ? INGOT_OK
                    : ig_mtl_fail(mtl, failure, INGOT_DEVICE_ERROR, "load a metallib", error);
}

static ingot_status check_pipeline(const ig_mtl_api *mtl, ig_objc pipeline,
                                   const kir_config *config, ingot_error *error)
{
    uint64_t most = IG_SEND(mtl, pipeline, max_threads);
    uint64_t width = IG_SEND(mtl, pipeline, execution_width);
    if (most < config->threads)
        return ig_fail(error, INGOT_DEVICE_ERROR,
                       "a kernel needs %u threads in a workgroup, and Metal allows it %" PRIu64,
                       config->threads, most);
    if (config->subgroup_size && width != config->subgroup_size)
        return ig_fail(error, INGOT_DEVICE_ERROR,
                       "a kernel needs SIMD-groups of %u threads, and Metal gives it %" PRIu64,
                       config->subgroup_size, width);
    return INGOT_OK;
}

static ingot_status make_kernel(const ig_mtl_device *d, ig_objc library, const char *entry_point,
                                const kir_config *config, uint32_t used_bindings, ig_kernel **made,
                                ingot_error *error)
{
    const ig_mtl_api *mtl = &d->mtl;
    ig_objc name = ig_mtl_string(mtl, entry_point), failure = NULL;
    ig_objc function = name ? IG_SEND(mtl, library, new_function, name) : NULL;
    if (!function)
        return ig_fail(error, INGOT_DEVICE_ERROR, "a Metal library has no function '%s'",
                       entry_point);
    ig_objc pipeline = IG_SEND(mtl, d->gpu, new_pipeline, function, &failure);
    mtl->release(function);
    if (!pipeline)
        return ig_mtl_fail(mtl, failure, INGOT_DEVICE_ERROR, "create a pipeline", error);
    ingot_status status = check_pipeline(mtl, pipeline, config, error);
    ig_mtl_kernel *kernel = status == INGOT_OK ? malloc(sizeof *kernel) : NULL;
    if (!kernel) {
        mtl->release(pipeline);
        return status == INGOT_OK ? ig_out_of_memory(error) : status;
    }
    *kernel = (ig_mtl_kernel){pipeline, config->threads, used_bindings};
    *made = (ig_kernel *)kernel;
    return INGOT_OK;
}

/* ---- Many at once ---- */

typedef struct library_job {
    const ig_mtl_device *device;
    const kir_stored_code *stored; /* null for new kernels */
    IG_LIST(const kir_kernel *) sources;
    ig_arena arena;
    ig_cancel_scope *cancel;
    ig_objc library;
    bool has_stored_names;
    ingot_error metallib_error, error; /* after the first, the source is tried */
} library_job;

typedef struct kernel_job {
    const library_job *owner;
    size_t position;
    ig_kernel *kernel;
    ingot_error error;
} kernel_job;

typedef struct compilation {
    const ig_mtl_device *device;
    const kir_kernel *const *sources;
    size_t count;
    ig_arena arena;
    IG_LIST(library_job *) libraries;
    kernel_job *kernels;
} compilation;

static void assign_kernels_to_libraries(void *context)
{
    compilation *c = context;
    size_t threads = ig_pool_size(c->device->pool);
    ig_table by_key = {0};
    c->kernels = IG_NEW(&c->arena, kernel_job, c->count);
    for (size_t i = 0; i < c->count; i++) {
        const kir_stored_code *stored = c->sources[i]->stored;
        ig_key key = stored ? IG_KEY((uintptr_t)stored->code.data, (uintptr_t)stored->binary.data)
                            : IG_KEY(i % threads);
        library_job *job = ig_table_get(&by_key, key);
        if (!job) {
            job = IG_NEW(&c->arena, library_job, 1);
            job->device = c->device;
            job->stored = stored;
            job->cancel = ig_cancel_current();
            ig_table_put(&c->arena, &by_key, key, job);
            IG_PUSH(&c->arena, c->libraries, job);
        }
        c->kernels[i].owner = job;
        c->kernels[i].position = job->sources.count;
        IG_PUSH(&c->arena, job->sources, c->sources[i]);
    }
}

/* A metallib is built for one platform and may be too new for the system, so source is the
 * fallback. */
static void build_library(void *context)
{
    library_job *job = context;
    const kir_stored_code *stored = job->stored;
    job->has_stored_names = stored != NULL;
    if (stored && stored->binary.size > 0 &&
        load_metallib(job->device, stored->binary, &job->library, &job->metallib_error) == INGOT_OK)
        return;
    const char *source = stored && stored->code.size > 0 ? (const char *)stored->code.data : NULL;
    if (!source) {
        for (size_t i = 0; i < job->sources.count; i++)
            ig_require_well_formed(&job->arena, job->sources.items[i]);
        source = ig_emit_msl(&job->arena, job->sources.items, job->sources.count).chars;
        job->has_stored_names = false;
    }
    ingot_error error;
    if (compile_source(job->device, source, &job->library, &error) != INGOT_OK)
        ig_raise_error(&job->arena, &error);
}

static void run_library_job(void *context, size_t task, size_t worker)
{
    (void)worker;
    library_job *job = ((library_job **)context)[task];
    if (ig_check_scope(job->cancel, &job->error) != INGOT_OK)
        return;
    void *pool = job->device->mtl.push_pool();
    job->error.status = ig_protect(&job->arena, build_library, job, &job->error);
    job->device->mtl.pop_pool(pool);
    ig_arena_free(&job->arena);
}

static void run_kernel_job(void *context, size_t task, size_t worker)
{
    (void)worker;
    kernel_job *job = (kernel_job *)context + task;
    if (ig_check_scope(job->owner->cancel, &job->error) != INGOT_OK)
        return;
    const ig_mtl_device *d = job->owner->device;
    const kir_kernel *source = job->owner->sources.items[job->position];
    uint32_t used = 0;
    for (uint32_t i = 0; i < source->config.binding_count; i++)
        used |= (uint32_t)(source->bindings[i].read_sizes || source->bindings[i].written_sizes)
                << i;
    char name[32];
    snprintf(name, sizeof name, IG_KERNEL_NAME, job->position);
    void *pool = d->mtl.push_pool();
    job->error.status = make_kernel(
        d, job->owner->library, job->owner->has_stored_names ? source->stored->entry_point : name,
        &source->config, used, &job->kernel, &job->error);
    d->mtl.pop_pool(pool);
    ig_progress_add(job->owner->cancel, 1);
}

static ingot_status copy_error(const ingot_error *failure, ingot_error *error)
{
    return failure->status == INGOT_OK ? INGOT_OK
                                       : ig_fail(error, failure->status, "%s", failure->message);
}

static ingot_status compile_all(compilation *c, ingot_error *error)
{
    const ig_mtl_device *d = c->device;
    for (size_t i = 0; i < c->count; i++)
        IG_TRY(ig_check_kernel(&d->base.properties.limits, c->sources[i], error));
    IG_TRY(ig_protect(&c->arena, assign_kernels_to_libraries, c, error));
    ig_pool_run(d->pool, c->libraries.count, run_library_job, c->libraries.items);
    for (size_t i = 0; i < c->libraries.count; i++) {
        const library_job *job = c->libraries.items[i];
        if (job->metallib_error.status != INGOT_OK)
            ig_log(d->logger, INGOT_LOG_WARNING, "%s; compiling source instead",
                   job->metallib_error.message);
        IG_TRY(copy_error(&job->error, error));
    }
    ig_pool_run(d->pool, c->count, run_kernel_job, c->kernels);
    for (size_t i = 0; i < c->count; i++)
        IG_TRY(copy_error(&c->kernels[i].error, error));
    return INGOT_OK;
}

ingot_status ig_mtl_compile(ig_device *device, const kir_kernel *const *sources, size_t count,
                            ig_kernel **kernels, ingot_error *error)
{
    compilation c = {.device = (ig_mtl_device *)device, .sources = sources, .count = count};
    ingot_status status = compile_all(&c, error);
    for (size_t i = 0; c.kernels && i < count; i++) {
        if (status == INGOT_OK)
            kernels[i] = c.kernels[i].kernel;
        else
            ig_mtl_kernel_destroy(device, c.kernels[i].kernel);
    }
    for (size_t i = 0; i < c.libraries.count; i++)
        ig_mtl_release_in_pool(&c.device->mtl, c.libraries.items[i]->library);
    ig_arena_free(&c.arena);
    return status;
}

void ig_mtl_kernel_destroy(ig_device *device, ig_kernel *kernel)
{
    if (kernel)
        ig_mtl_release_in_pool(&((ig_mtl_device *)device)->mtl,
                               ((ig_mtl_kernel *)kernel)->pipeline);
    free(kernel);
}

/* The kernel IR reads whole words, which may pass the end of an application's buffer. */
static const char byte_copier_source[] =
    "#include <metal_stdlib>\n"
    "[[max_total_threads_per_threadgroup(128)]]\n"
    "kernel void copy_bytes(const device uchar *from [[buffer(0)]],\n"
    "                       device uchar *to [[buffer(1)]], constant uint *params [[buffer(30)]],\n"
    "                       uint first [[thread_position_in_grid]],\n"
    "                       uint stride [[threads_per_grid]])\n"
    "{\n"
    "    for (ulong i = first; i < params[2]; i += stride)\n"
    "        to[params[1] + i] = from[params[0] + i];\n"
    "}\n";
_Static_assert(IG_MTL_COPY_THREADS == 128 && IG_MSL_PARAMS_SLOT == 30, "the source has these");

ingot_status ig_mtl_byte_copier(ig_mtl_device *d, ig_kernel **kernel, ingot_error *error)
{
    void *pool = d->mtl.push_pool();
    ig_objc library = NULL;
    pthread_mutex_lock(&d->lock);
    ingot_status status =
        d->byte_copier ? INGOT_OK : compile_source(d, byte_copier_source, &library, error);
    if (library)
        status =
            make_kernel(d, library, "copy_bytes", &(kir_config){.threads = IG_MTL_COPY_THREADS},
                        0x3, &d->byte_copier, error);
    *kernel = d->byte_copier;
    pthread_mutex_unlock(&d->lock);
    d->mtl.release(library);
    d->mtl.pop_pool(pool);
    return status;
}
