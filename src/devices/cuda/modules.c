/* Compiling kernels: each is a module of PTX, and they compile in parallel.
 *
 * The driver has two ways to compile. Its linker hands back the machine code (a cubin), which can
 * go in the disk cache. Its loader does not, and keeps the code in a cache of the driver's own. */
#include <stdlib.h>

#include "base/cancel.h"
#include "devices/cuda/context.h"

typedef struct job {
    cu_device *device;
    const kir_kernel *source;
    ig_cancel_scope *cancel;
    ig_arena arena;
    ig_bytes ptx; /* followed by a zero byte */
    cu_kernel *kernel;
    ingot_error error;
} job;

/* The linker compiles PTX as relocatable code, in which the assembler ignores setmaxnreg. */
static bool can_be_linked(const kir_kernel *kernel)
{
    for (uint32_t number = 1; number <= kernel->inst_count; number++) {
        if (kernel->insts[number].op == KIR_TAKE_REGISTERS)
            return false;
    }
    return true;
}

static cu_result load_cubin(job *j, const void *cubin)
{
    cu_module module;
    cu_result result = CU_CALL(j->device, ModuleLoadDataEx, &module, cubin, 0, NULL, NULL);
    if (result == CUDA_SUCCESS)
        j->kernel->module = module;
    return result;
}

/* False if there is no such entry, or the driver refuses it. */
static bool load_from_cache(job *j, ig_key key)
{
    size_t size;
    void *cubin = ig_store_get(ig_cache_store(j->device->cache), key, &size);
    bool is_loaded = cubin && load_cubin(j, cubin) == CUDA_SUCCESS;
    free(cubin);
    ig_cache_count(j->device->cache, is_loaded);
    return is_loaded;
}

static cu_result link_and_load(job *j, ig_key key)
{
    cu_device *d = j->device;
    /* Otherwise the target is the context's GPU, which leaves out what only Hopper has. */
    unsigned option_count = d->target == IG_SM_90A;
    int option = CU_JIT_TARGET;
    void *value = cu_as_pointer(CU_TARGET_COMPUTE_90A);
    cu_link link;
    cu_result result = CU_CALL(d, LinkCreate, option_count, &option, &value, &link);
    if (result != CUDA_SUCCESS)
        return result;
    void *cubin = NULL; /* it belongs to the link */
    size_t size = 0;
    result = CU_CALL(d, LinkAddData, link, CU_JIT_INPUT_PTX, (void *)j->ptx.data, j->ptx.size + 1,
                     IG_PTX_ENTRY, 0, NULL, NULL);
    if (result == CUDA_SUCCESS)
        result = CU_CALL(d, LinkComplete, link, &cubin, &size);
    if (result == CUDA_SUCCESS)
        result = load_cubin(j, cubin);
    if (result == CUDA_SUCCESS && !j->source->is_transient)
        ig_store_put(ig_cache_store(d->cache), key, cubin, size);
    (void)CU_CALL(d, LinkDestroy, link);
    return result;
}

static ingot_status load_ptx(job *j, ingot_error *error)
{
    char log[sizeof error->message] = "";
    int options[] = {CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES};
    void *values[] = {log, cu_as_pointer(sizeof log - 1)};
    cu_module module = NULL;
    cu_result result = CU_CALL(j->device, ModuleLoadDataEx, &module, j->ptx.data, IG_COUNT(options),
                               options, values);
    ingot_status status = cu_check(j->device, result, "compile a kernel", error);
    if (status == INGOT_OK)
        j->kernel->module = module;
    else if (log[0])
        ig_set_error(error, status, "%s: %s", error->message, log);
    return status;
}

/* Whatever fails in the linker goes to the loader, which either manages it or says why not. */
static ingot_status load_module(job *j, ingot_error *error)
{
    const ig_device_properties *properties = &j->device->base.properties;
    if (can_be_linked(j->source)) {
        ig_key compiler =
            ig_key_join(ig_key_of_text(properties->name), ig_key_of_text(properties->driver));
        ig_key key = ig_key_join(compiler, ig_key_of(j->ptx.data, j->ptx.size));
        if (load_from_cache(j, key) || link_and_load(j, key) == CUDA_SUCCESS)
            return INGOT_OK;
    }
    return load_ptx(j, error);
}

static void emit(void *context)
{
    job *j = context;
    ig_require_well_formed(&j->arena, j->source);
    j->ptx = j->source->stored
                 ? j->source->stored->code
                 : ig_emit_code(&j->arena, j->device->base.properties.code, &j->source, 1);
}

static ingot_status build(job *j, ingot_error *error)
{
    cu_device *d = j->device;
    const kir_kernel *source = j->source;
    IG_TRY(ig_check_scope(j->cancel, error));
    IG_TRY(ig_protect(&j->arena, emit, j, error));
    cu_kernel *kernel = j->kernel = malloc(sizeof *kernel);
    if (!kernel)
        return ig_out_of_memory(error);
    *kernel = (cu_kernel){.threads = source->config.threads,
                          .shared_bytes = source->shared_bytes,
                          .tensor_map_count = source->config.tensor_map_count,
                          .weight_bindings = source->config.weight_bindings,
                          .streams_weights = source->config.streams_weights,
                          .layout = ig_ptx_lay_out_arguments(source)};
    IG_TRY(load_module(j, error));
    CU_TRY(d, "load a kernel", error, ModuleGetFunction, &kernel->function, kernel->module,
           IG_PTX_ENTRY);
    CU_TRY(d, "give a kernel its shared memory", error, FuncSetAttribute, kernel->function,
           CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, (int)kernel->shared_bytes);
    return INGOT_OK;
}

static void run_job(void *context, size_t task, size_t worker)
{
    (void)worker;
    job *j = (job *)context + task;
    j->error.status = build(j, &j->error);
    ig_arena_free(&j->arena);
    ig_progress_add(j->cancel, 1);
}

ingot_status cu_compile(ig_device *device, const kir_kernel *const *sources, size_t count,
                        ig_kernel **kernels, ingot_error *error)
{
    cu_device *d = cu_device_of(device);
    IG_TRY(ig_check_not_lost(device, error));
    for (size_t i = 0; i < count; i++)
        IG_TRY(ig_check_kernel(&device->properties.limits, sources[i], error));
    if (count == 0)
        return INGOT_OK;
    job *jobs = calloc(count, sizeof *jobs);
    if (!jobs)
        return ig_out_of_memory(error);
    for (size_t i = 0; i < count; i++)
        jobs[i] = (job){.device = d, .source = sources[i], .cancel = ig_cancel_current()};
    ig_pool_run(d->pool, count, run_job, jobs);
    ig_cache_tidy(d->cache);

    ingot_status status = INGOT_OK;
    for (size_t i = 0; i < count && status == INGOT_OK; i++) {
        if (jobs[i].error.status != INGOT_OK)
            status = ig_fail(error, jobs[i].error.status, "%s", jobs[i].error.message);
    }
    for (size_t i = 0; i < count; i++) {
        kernels[i] = status == INGOT_OK ? (ig_kernel *)jobs[i].kernel : NULL;
        if (status != INGOT_OK)
            cu_kernel_destroy(device, (ig_kernel *)jobs[i].kernel);
    }
    free(jobs);
    return status;
}

void cu_kernel_destroy(ig_device *device, ig_kernel *handle)
{
    cu_kernel *kernel = (cu_kernel *)handle;
    if (kernel && kernel->module)
        (void)CU_CALL(cu_device_of(device), ModuleUnload, kernel->module);
    free(kernel);
}

/* ---- The marker ---- */

static void describe_marker(void *context)
{
    job *j = context;
    j->source = kir_finish(kir_create(&j->arena, &(kir_config){.threads = 1}));
}

ingot_status cu_compile_marker(cu_device *d, ingot_error *error)
{
    job j = {.device = d};
    pthread_mutex_lock(&d->marker_lock);
    ingot_status status = d->marker ? INGOT_OK : ig_protect(&j.arena, describe_marker, &j, error);
    if (j.source)
        status = cu_compile(&d->base, &j.source, 1, &d->marker, error);
    pthread_mutex_unlock(&d->marker_lock);
    ig_arena_free(&j.arena);
    return status;
}
