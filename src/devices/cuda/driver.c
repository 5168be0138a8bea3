/* Listing, opening and closing CUDA devices. */
#include <stdlib.h>

#include "devices/cuda/context.h"

static void close_device(ig_device *device)
{
    cu_device *d = cu_device_of(device);
    cu_destroy_staging(d);
    cu_kernel_destroy(device, d->marker);
    if (!d->is_adopted && d->stream)
        (void)CU_CALL(d, StreamDestroy, d->stream);
    if (!d->is_adopted && d->context)
        d->cu.DevicePrimaryCtxRelease(d->gpu.handle);
    pthread_mutex_destroy(&d->staging_lock);
    pthread_mutex_destroy(&d->marker_lock);
    free(d);
}

static const ig_device_ops ops = {
    .buffer_create = cu_buffer_create,
    .buffer_destroy = cu_buffer_destroy,
    .write = cu_write,
    .read = cu_read,
    .compile = cu_compile,
    .kernel_destroy = cu_kernel_destroy,
    .record = cu_record,
    .commands_destroy = cu_commands_destroy,
    .submit = cu_submit,
    .wait = cu_wait,
    .has_finished = cu_has_finished,
    .read_times = cu_read_times,
    .buffer_adopt = cu_buffer_adopt,
    .buffer_handle = cu_buffer_handle,
    .image_create = cu_image_create,
    .image_adopt = cu_image_adopt,
    .image_handle = cu_image_handle,
    .image_destroy = cu_image_destroy,
    .stream_handle = cu_stream_handle,
    .order_streams = cu_order_streams,
    .destroy = close_device,
};

static ingot_status survey(cu_api *cu, cu_gpu gpus[IG_MAX_DEVICES],
                           ig_device_properties properties[IG_MAX_DEVICES], size_t *count,
                           ingot_error *error)
{
    *count = 0;
    IG_TRY(cu_load(cu, error));
    IG_TRY(cu_discover(cu, gpus, count, error));
    for (size_t i = 0; i < *count; i++)
        properties[i] = gpus[i].properties;
    return INGOT_OK;
}

static ingot_status list_devices(ig_device_properties properties[IG_MAX_DEVICES], size_t *count,
                                 ingot_error *error)
{
    cu_api cu;
    cu_gpu gpus[IG_MAX_DEVICES];
    return survey(&cu, gpus, properties, count, error);
}

/* The primary context is the one that CUDA's runtime uses, and so PyTorch and the like. Sharing it
 * lets their memory be used in place. */
static ingot_status join_primary_context(cu_device *d, ingot_error *error)
{
    cu_context context;
    cu_stream stream;
    IG_TRY(cu_explain(&d->cu, d->cu.DevicePrimaryCtxRetain(&context, d->gpu.handle),
                      "open the device", error));
    d->context = context;
    CU_TRY(d, "create a stream", error, StreamCreate, &stream, CU_STREAM_NON_BLOCKING);
    d->stream = stream;
    return INGOT_OK;
}

/* Takes the application's context and stream, and finds which of the GPUs they are on. */
static ingot_status borrow_queue(cu_device *d, const cu_queue *own, const cu_gpu *gpus,
                                 size_t count, int *index, ingot_error *error)
{
    if ((uintptr_t)own->stream == CU_PER_THREAD_STREAM)
        return ig_fail(error, INGOT_UNSUPPORTED,
                       "the per-thread default stream cannot be wrapped, since any thread may use "
                       "the device");
    d->stream = (uintptr_t)own->stream == CU_LEGACY_STREAM ? NULL : own->stream;
    d->context = own->context;
    if (d->stream || !d->context) {
        IG_TRY(cu_explain(&d->cu, d->cu.StreamGetCtx(d->stream, &d->context),
                          "find the stream's context", error));
        if (own->context && own->context != d->context)
            return ig_fail(error, INGOT_INVALID_ARGUMENT,
                           "the stream belongs to another CUDA context");
    }
    int handle;
    CU_TRY(d, "find the context's GPU", error, CtxGetDevice, &handle);
    for (*index = 0; *index < (int)count; ++*index) {
        if (gpus[*index].handle == handle)
            return INGOT_OK;
    }
    return ig_fail(error, INGOT_UNSUPPORTED, "the context's GPU is not among the first %d",
                   IG_MAX_DEVICES);
}

static ingot_status start(cu_device *d, const cu_queue *own, int *index, ig_imposed_limits limits,
                          ingot_error *error)
{
    cu_gpu gpus[IG_MAX_DEVICES];
    ig_device_properties properties[IG_MAX_DEVICES];
    size_t count;
    IG_TRY(survey(&d->cu, gpus, properties, &count, error));
    IG_TRY(own ? borrow_queue(d, own, gpus, count, index, error)
               : ig_choose_device(ig_cuda_driver.name, properties, count, index, error));
    d->gpu = gpus[*index];
    IG_TRY(cu_choose_target(d, limits, error));
    return own ? INGOT_OK : join_primary_context(d, error);
}

static ingot_status create(const cu_queue *own, int index, const ig_device_config *config,
                           ig_device **device, int *opened, ingot_error *error)
{
    cu_device *d = malloc(sizeof *d);
    if (!d)
        return ig_out_of_memory(error);
    *d = (cu_device){.base.ops = &ops,
                     .pool = config->pool,
                     .cache = config->cache,
                     .is_adopted = own != NULL,
                     .staging_lock = PTHREAD_MUTEX_INITIALIZER,
                     .marker_lock = PTHREAD_MUTEX_INITIALIZER};
    ingot_status status = start(d, own, &index, config->limits, error);
    if (status != INGOT_OK) {
        close_device(&d->base);
        return status;
    }
    *device = &d->base;
    *opened = index;
    return INGOT_OK;
}

static ingot_status open_device(int index, const ig_device_config *config, ig_device **device,
                                int *opened, ingot_error *error)
{
    return create(NULL, index, config, device, opened, error);
}

static ingot_status adopt(void *own, const ig_device_config *config, ig_device **device,
                          int *opened, ingot_error *error)
{
    return create(own, 0, config, device, opened, error);
}

const ig_driver ig_cuda_driver = {
    .name = "cuda", .list = list_devices, .open = open_device, .adopt = adopt};
