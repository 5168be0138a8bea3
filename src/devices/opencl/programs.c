/* Building kernels. A program has a large fixed cost in every driver, so the kernels of one call
 * share as few programs as keep the threads busy. But a kernel that is cached, or that comes from a
 * package, has one to itself. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/cancel.h"
#include "devices/opencl/opencl.h"
#include "devices/quirks.h"

/* No option here may loosen the arithmetic. Some drivers print their warnings. */
#define BUILD_OPTIONS "-cl-std=CL1.2 -w"

typedef struct batch {
    const ig_cl_device *device;
    const kir_kernel *const *sources;
    ig_kernel **kernels;
    size_t count;
    const char *options;
    ig_arena arena;
    cl_program program;
    ingot_error error;
    ig_cancel_scope *cancel;
} batch;

static bool has_barrier(const kir_kernel *kernel)
{
    for (uint32_t number = 1; number <= kernel->inst_count; number++) {
        if (kernel->insts[number].op == KIR_BARRIER)
            return true;
    }
    return false;
}

/* PoCL can pack any comparison, even one inside exp2(), so no way of writing the kernel is safe.
 * Only turning off the optimiser keeps its vectoriser away. */
static const char *choose_options(const batch *job)
{
    bool is_at_risk = ig_has_quirk(&job->device->base.properties, IG_QUIRK_POCL_VECTORIZER);
    for (size_t i = 0; i < job->count && is_at_risk; i++) {
        if (has_barrier(job->sources[i]))
            return BUILD_OPTIONS " -cl-opt-disable";
    }
    return BUILD_OPTIONS;
}

static _Noreturn void raise_with_log(batch *job, ingot_error *failure)
{
    const ig_cl_device *d = job->device;
    size_t size = 0;
    d->cl.GetProgramBuildInfo(job->program, d->id, CL_PROGRAM_BUILD_LOG, 0, NULL, &size);
    char *log = IG_NEW(&job->arena, char, size + 1);
    d->cl.GetProgramBuildInfo(job->program, d->id, CL_PROGRAM_BUILD_LOG, size, log, NULL);
    ig_raise(&job->arena, failure->status, "%s: %s", failure->message, log);
}

static void build_from_source(batch *job, ig_bytes source)
{
    const ig_cl_device *d = job->device;
    const char *text = (const char *)source.data;
    cl_int result;
    ingot_error failure;
    job->program = d->cl.CreateProgramWithSource(d->context, 1, &text, &source.size, &result);
    if (ig_cl_check(result, "create a program", &failure) != INGOT_OK)
        ig_raise_error(&job->arena, &failure);
    result = d->cl.BuildProgram(job->program, 1, &d->id, job->options, NULL, NULL);
    if (ig_cl_check(result, "build a program", &failure) != INGOT_OK)
        raise_with_log(job, &failure);
}

/* Null if there is no such entry, or the driver refuses it. */
static cl_program build_from_cache(const ig_cl_device *d, ig_key key, const char *options)
{
    size_t size;
    unsigned char *entry = ig_store_get(ig_cache_store(d->cache), key, &size);
    const unsigned char *binary = entry;
    cl_program program =
        entry ? d->cl.CreateProgramWithBinary(d->context, 1, &d->id, &size, &binary, NULL, NULL)
              : NULL;
    free(entry);
    if (!program || d->cl.BuildProgram(program, 1, &d->id, options, NULL, NULL) == CL_SUCCESS)
        return program;
    d->cl.ReleaseProgram(program);
    return NULL;
}

static void save_binary(const ig_cl_device *d, ig_key key, cl_program program)
{
    size_t size = 0;
    d->cl.GetProgramInfo(program, CL_PROGRAM_BINARY_SIZES, sizeof size, &size, NULL);
    void *binary = size ? malloc(size) : NULL;
    if (binary && d->cl.GetProgramInfo(program, CL_PROGRAM_BINARIES, sizeof binary, (void *)&binary,
                                       NULL) == CL_SUCCESS)
        ig_store_put(ig_cache_store(d->cache), key, binary, size);
    free(binary);
}

static void build_program(void *context)
{
    batch *job = context;
    const ig_cl_device *d = job->device;
    for (size_t i = 0; i < job->count; i++)
        ig_require_well_formed(&job->arena, job->sources[i]);
    const kir_stored_code *stored = job->sources[0]->stored;
    ig_bytes source =
        stored ? stored->code
               : ig_emit_code(&job->arena, d->base.properties.code, job->sources, job->count);
    job->options = choose_options(job);
    const char *compiler = ig_format(&job->arena, "%s\n%s\n%s", d->base.properties.name,
                                     d->base.properties.driver, job->options);
    ig_key key = ig_key_join(ig_key_of_text(compiler), ig_key_of(source.data, source.size));
    job->program = build_from_cache(d, key, job->options);
    ig_cache_count(d->cache, job->program != NULL);
    if (job->program)
        return;
    build_from_source(job, source);
    if (ig_cache_store(d->cache) && !job->sources[0]->is_transient)
        save_binary(d, key, job->program);
}

/* A kernel that needs many registers may be allowed a smaller workgroup than the device is.
 * NVIDIA's driver is not asked, since it fits each kernel to the size that it declares. */
static ingot_status check_workgroup(batch *job, size_t position)
{
    const ig_cl_device *d = job->device;
    if (d->base.properties.code.features & IG_CODE_PTX)
        return INGOT_OK;
    char name[32];
    snprintf(name, sizeof name, IG_KERNEL_NAME, position);
    cl_int result;
    cl_kernel kernel = d->cl.CreateKernel(job->program, name, &result);
    IG_TRY(ig_cl_check(result, "create a kernel", &job->error));
    size_t allowed = 0, threads = job->sources[position]->config.threads;
    result = d->cl.GetKernelWorkGroupInfo(kernel, d->id, CL_KERNEL_WORK_GROUP_SIZE, sizeof allowed,
                                          &allowed, NULL);
    d->cl.ReleaseKernel(kernel);
    IG_TRY(ig_cl_check(result, "describe a kernel", &job->error));
    if (threads <= allowed)
        return INGOT_OK;
    return ig_fail(&job->error, INGOT_DEVICE_ERROR,
                   "a kernel needs %zu threads in a workgroup, and OpenCL allows it %zu", threads,
                   allowed);
}

static ingot_status hand_out_kernels(batch *job)
{
    for (size_t i = 0; i < job->count; i++) {
        IG_TRY(check_workgroup(job, i));
        const kir_kernel *source = job->sources[i];
        size_t table_bytes = source->config.binding_count * sizeof(kir_binding);
        ig_cl_kernel *kernel = malloc(sizeof *kernel + table_bytes);
        if (!kernel)
            return ig_out_of_memory(&job->error);
        *kernel = (ig_cl_kernel){job->program, i, source->config.threads};
        memcpy(kernel->bindings, source->bindings, table_bytes);
        job->device->cl.RetainProgram(job->program);
        job->kernels[i] = (ig_kernel *)kernel;
    }
    return INGOT_OK;
}

static void run_batch(void *context, size_t task, size_t worker)
{
    (void)worker;
    batch *job = (batch *)context + task;
    if (ig_check_scope(job->cancel, &job->error) == INGOT_OK &&
        ig_protect(&job->arena, build_program, job, &job->error) == INGOT_OK)
        job->error.status = hand_out_kernels(job);
    if (job->program)
        job->device->cl.ReleaseProgram(job->program);
    ig_arena_free(&job->arena);
    ig_progress_add(job->cancel, job->count);
}

static size_t count_batches(const ig_cl_device *d, const kir_kernel *const *sources, size_t count)
{
    bool stand_alone = ig_cache_store(d->cache) != NULL;
    for (size_t i = 0; i < count; i++)
        stand_alone |= sources[i]->stored != NULL;
    size_t threads = d->base.properties.is_gpu ? ig_pool_size(d->pool) : 1;
    return stand_alone || count < threads ? count : threads;
}

ingot_status ig_cl_compile(ig_device *device, const kir_kernel *const *sources, size_t count,
                           ig_kernel **kernels, ingot_error *error)
{
    const ig_cl_device *d = (ig_cl_device *)device;
    for (size_t i = 0; i < count; i++)
        IG_TRY(ig_check_kernel(&device->properties.limits, sources[i], error));
    if (count == 0)
        return INGOT_OK;
    size_t batch_count = count_batches(d, sources, count);
    batch *batches = calloc(batch_count, sizeof *batches);
    if (!batches)
        return ig_out_of_memory(error);
    for (size_t i = 0; i < count; i++)
        kernels[i] = NULL;
    for (size_t i = 0; i < batch_count; i++) {
        size_t first = count * i / batch_count, end = count * (i + 1) / batch_count;
        batches[i] = (batch){.device = d,
                             .sources = sources + first,
                             .kernels = kernels + first,
                             .count = end - first,
                             .cancel = ig_cancel_current()};
    }
    /* Software drivers compile one program at a time: PoCL under a lock, and Oclgrind without. */
    if (device->properties.is_gpu)
        ig_pool_run(d->pool, batch_count, run_batch, batches);
    for (size_t i = 0; i < batch_count && !device->properties.is_gpu; i++)
        run_batch(batches, i, 0);
    ig_cache_tidy(d->cache);

    ingot_status status = INGOT_OK;
    for (size_t i = 0; i < batch_count && status == INGOT_OK; i++) {
        if (batches[i].error.status != INGOT_OK)
            status = ig_fail(error, batches[i].error.status, "%s", batches[i].error.message);
    }
    for (size_t i = 0; i < count && status != INGOT_OK; i++) {
        ig_cl_kernel_destroy(device, kernels[i]);
        kernels[i] = NULL;
    }
    free(batches);
    return status;
}

void ig_cl_kernel_destroy(ig_device *device, ig_kernel *kernel)
{
    if (kernel)
        ((ig_cl_device *)device)->cl.ReleaseProgram(((ig_cl_kernel *)kernel)->program);
    free(kernel);
}
