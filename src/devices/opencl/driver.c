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
    .emit = ig_cl_emit,
    .record = ig_cl_record,
    .commands_destroy = ig_cl_commands_destroy,
    .submit = ig_cl_submit,
    .wait = ig_cl_wait,
    .read_times = ig_cl_read_times,
    .destroy = close_device,
};

static ingot_status list_devices(ig_device_facts facts[IG_MAX_DEVICES], size_t *count,
                                 ingot_error *error)
{
    ig_cl_api cl;
    ig_cl_inventory found;
    *count = 0;
    IG_TRY(ig_cl_load(&cl, error));
    IG_TRY(ig_cl_discover(&cl, &found, error));
    memcpy(facts, found.facts, found.count * sizeof *facts);
    *count = found.count;
    return INGOT_OK;
}

static ingot_status start_queues(ig_cl_device *d, cl_platform_id platform, ingot_error *error)
{
    const cl_context_properties properties[] = {CL_CONTEXT_PLATFORM,
                                                (cl_context_properties)platform, 0};
    cl_int result;
    d->context = d->cl.CreateContext(properties, 1, &d->id, NULL, NULL, &result);
    if (result == CL_SUCCESS)
        d->queue = d->cl.CreateCommandQueue(d->context, d->id, 0, &result);
    if (result == CL_SUCCESS)
        d->timed_queue =
            d->cl.CreateCommandQueue(d->context, d->id, CL_QUEUE_PROFILING_ENABLE, &result);
    return ig_cl_check(result, "open the device", error);
}

static ingot_status open_device(int index, const ig_device_config *config, ig_device **device,
                                int *opened, ingot_error *error)
{
    ig_cl_api cl;
    ig_cl_inventory found;
    IG_TRY(ig_cl_load(&cl, error));
    IG_TRY(ig_cl_discover(&cl, &found, error));
    IG_TRY(ig_choose_device(ig_opencl_driver.name, found.facts, found.count, &index, error));

    ig_cl_device *d = malloc(sizeof *d);
    if (!d)
        return ig_out_of_memory(error);
    *d = (ig_cl_device){{&ops, found.facts[index]}, cl, config->pool, .id = found.ids[index]};
    if (config->as_phone)
        ig_limits_restrict_to_phone(&d->base.facts.limits);
    ig_opencl_features features =
        config->as_phone ? (ig_opencl_features){0} : found.features[index];
    features.is_software = !d->base.facts.is_gpu;
    ig_opencl_dialect(features, &d->dialect);
    d->base.facts.code = ig_code_of_opencl(features);
    d->cache = config->cache;
    ingot_status status = start_queues(d, found.platforms[index], error);
    if (status != INGOT_OK) {
        close_device(&d->base);
        return status;
    }
    *device = &d->base;
    *opened = index;
    return INGOT_OK;
}

const ig_driver ig_opencl_driver = {.name = "opencl", .list = list_devices, .open = open_device};
