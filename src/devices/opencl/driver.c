/* Listing, opening and closing OpenCL devices. */
#include <stdlib.h>
#include <string.h>

#include "devices/opencl/opencl.h"

static void close_queue(const ig_cl_device *d, cl_command_queue queue)
{
    if (!queue)
        return;
    d->cl.Finish(queue);
    d->cl.ReleaseCommandQueue(queue);
}

static void close_device(ig_device *device)
{
    ig_cl_device *d = (ig_cl_device *)device;
    close_queue(d, d->timed_queue);
    close_queue(d, d->queue);
    if (d->context)
        d->cl.ReleaseContext(d->context);
    free(d);
}

static const ig_device_ops ops = {
    .buffer_create = ig_cl_buffer_create,
    .buffer_destroy = ig_cl_buffer_destroy,
    .write = ig_cl_write,
    .read = ig_cl_read,
    .compile = ig_cl_compile,
    .kernel_destroy = ig_cl_kernel_destroy,
    .record = ig_cl_record,
    .commands_destroy = ig_cl_commands_destroy,
    .submit = ig_cl_submit,
    .wait = ig_cl_wait,
    .read_times = ig_cl_read_times,
    .has_finished = ig_cl_has_finished,
    .buffer_adopt = ig_cl_buffer_adopt,
    .buffer_handle = ig_cl_buffer_handle,
    .image_create = ig_cl_image_create,
    .image_adopt = ig_cl_image_adopt,
    .image_handle = ig_cl_image_handle,
    .image_destroy = ig_cl_image_destroy,
    .destroy = close_device,
};

static ingot_status list_devices(ig_device_properties properties[IG_MAX_DEVICES], size_t *count,
                                 ingot_error *error)
{
    ig_cl_api cl;
    ig_cl_inventory found;
    *count = 0;
    IG_TRY(ig_cl_load(&cl, error));
    IG_TRY(ig_cl_discover(&cl, &found, error));
    memcpy(properties, found.properties, found.count * sizeof *properties);
    *count = found.count;
    return INGOT_OK;
}

static cl_int create_queue(ig_cl_device *d, cl_platform_id platform)
{
    const cl_context_properties properties[] = {CL_CONTEXT_PLATFORM,
                                                (cl_context_properties)platform, 0};
    cl_int result;
    d->context = d->cl.CreateContext(properties, 1, &d->id, NULL, NULL, &result);
    if (result == CL_SUCCESS)
        d->queue = d->cl.CreateCommandQueue(d->context, d->id, 0, &result);
    return result;
}

static cl_int borrow_queue(ig_cl_device *d, cl_command_queue queue)
{
    cl_context context;
    cl_int result =
        d->cl.GetCommandQueueInfo(queue, CL_QUEUE_CONTEXT, sizeof(cl_context), &context, NULL);
    if (result == CL_SUCCESS) {
        d->cl.RetainContext(d->context = context);
        d->cl.RetainCommandQueue(d->queue = queue);
    }
    return result;
}

static ingot_status start_queues(ig_cl_device *d, cl_platform_id platform,
                                 cl_command_queue borrowed, ingot_error *error)
{
    cl_int result = borrowed ? borrow_queue(d, borrowed) : create_queue(d, platform);
    if (result == CL_SUCCESS)
        d->timed_queue =
            d->cl.CreateCommandQueue(d->context, d->id, CL_QUEUE_PROFILING_ENABLE, &result);
    return ig_cl_check(result, "open the device", error);
}

static ingot_status create(const ig_cl_api *cl, const ig_cl_inventory *found, int index,
                           cl_command_queue borrowed, const ig_device_config *config,
                           ig_device **device, ingot_error *error)
{
    ig_cl_device *d = malloc(sizeof *d);
    if (!d)
        return ig_out_of_memory(error);
    *d = (ig_cl_device){.base = {.ops = &ops, .properties = found->properties[index]},
                        .cl = *cl,
                        .pool = config->pool,
                        .id = found->ids[index]};
    if (config->limits == IG_PHONE_LIMITS) {
        ig_limits_restrict_to_phone(&d->base.properties.limits);
        d->base.properties.code.features &= IG_CODE_BRANCHES_REJOIN;
    }
    d->cache = config->cache;
    ingot_status status = start_queues(d, found->platforms[index], borrowed, error);
    if (status != INGOT_OK) {
        close_device(&d->base);
        return status;
    }
    *device = &d->base;
    return INGOT_OK;
}

static ingot_status open_device(int index, const ig_device_config *config, ig_device **device,
                                int *opened, ingot_error *error)
{
    ig_cl_api cl;
    ig_cl_inventory found;
    IG_TRY(ig_cl_load(&cl, error));
    IG_TRY(ig_cl_discover(&cl, &found, error));
    IG_TRY(ig_choose_device(ig_opencl_driver.name, found.properties, found.count, &index, error));
    *opened = index;
    return create(&cl, &found, index, NULL, config, device, error);
}

static ingot_status adopt(void *own, const ig_device_config *config, ig_device **device,
                          int *opened, ingot_error *error)
{
    ig_cl_api cl;
    cl_device_id id;
    cl_command_queue_properties properties = 0;
    IG_TRY(ig_cl_load(&cl, error));
    cl_int result = cl.GetCommandQueueInfo(own, CL_QUEUE_DEVICE, sizeof(cl_device_id), &id, NULL);
    if (result == CL_SUCCESS)
        result =
            cl.GetCommandQueueInfo(own, CL_QUEUE_PROPERTIES, sizeof properties, &properties, NULL);
    IG_TRY(ig_cl_check(result, "examine the queue", error));
    if (properties & CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE)
        return ig_fail(error, INGOT_UNSUPPORTED, "the OpenCL queue must run its commands in order");
    ig_cl_inventory found;
    IG_TRY(ig_cl_discover(&cl, &found, error));
    for (*opened = (int)found.count - 1; *opened > 0 && found.ids[*opened] != id;)
        --*opened;
    IG_TRY(ig_cl_examine(&cl, id, &found, error));
    return create(&cl, &found, 0, own, config, device, error);
}

const ig_driver ig_opencl_driver = {
    .name = "opencl", .list = list_devices, .open = open_device, .adopt = adopt};
