/* Buffers, and copies to and from them. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "devices/opencl/opencl.h"

static ingot_status allocate(const ig_cl_device *d, ig_memory memory, ig_cl_buffer *buffer,
                             ingot_error *error)
{
    char action[64];
    snprintf(action, sizeof action, "allocate %zu bytes", buffer->bytes);
    cl_int result;
    buffer->memory =
        d->cl.CreateBuffer(d->context, CL_MEM_READ_WRITE, buffer->bytes, NULL, &result);
    if (result == CL_SUCCESS && memory == IG_MEMORY_HOST)
        buffer->mirror_memory =
            d->cl.CreateBuffer(d->context, CL_MEM_ALLOC_HOST_PTR, buffer->bytes, NULL, &result);
    if (buffer->mirror_memory)
        buffer->mirror = d->cl.EnqueueMapBuffer(d->queue, buffer->mirror_memory, CL_TRUE,
                                                CL_MAP_READ | CL_MAP_WRITE, 0, buffer->bytes, 0,
                                                NULL, NULL, &result);
    return ig_cl_check(result, action, error);
}

ingot_status ig_cl_buffer_create(ig_device *device, uint64_t bytes, ig_memory memory,
                                 ig_buffer **created, ingot_error *error)
{
    IG_TRY(ig_check_not_lost(device, error));
    IG_TRY(ig_check_buffer(&device->properties.limits, bytes, error));
    ig_cl_buffer *buffer = calloc(1, sizeof *buffer);
    if (!buffer)
        return ig_out_of_memory(error);
    buffer->bytes = (size_t)ig_padded_bytes(bytes);
    ingot_status status = allocate((ig_cl_device *)device, memory, buffer, error);
    if (status == INGOT_OK)
        *created = (ig_buffer *)buffer;
    else
        ig_cl_buffer_destroy(device, (ig_buffer *)buffer);
    return status;
}

void ig_cl_buffer_destroy(ig_device *device, ig_buffer *handle)
{
    const ig_cl_device *d = (ig_cl_device *)device;
    ig_cl_buffer *buffer = (ig_cl_buffer *)handle;
    if (!buffer)
        return;
    if (buffer->mirror)
        d->cl.EnqueueUnmapMemObject(d->queue, buffer->mirror_memory, buffer->mirror, 0, NULL, NULL);
    if (buffer->mirror_memory)
        d->cl.ReleaseMemObject(buffer->mirror_memory);
    if (buffer->memory)
        d->cl.ReleaseMemObject(buffer->memory);
    free(buffer);
}

/* Reads and writes of a mirrored buffer first wait for the queue, since a submission may be
 * refreshing the mirror. After a run, that costs little. */
ingot_status ig_cl_write(ig_device *device, ig_span to, const void *from, ingot_error *error)
{
    const ig_cl_device *d = (ig_cl_device *)device;
    const ig_cl_buffer *buffer = (ig_cl_buffer *)to.buffer;
    IG_TRY(ig_check_not_lost(device, error));
    if (to.bytes == 0)
        return INGOT_OK;
    if (buffer->mirror) {
        IG_TRY(ig_cl_finish(device, d->queue, error));
        memcpy(buffer->mirror + to.offset, from, to.bytes);
    }
    return ig_cl_check(d->cl.EnqueueWriteBuffer(d->queue, buffer->memory, CL_TRUE, to.offset,
                                                to.bytes, from, 0, NULL, NULL),
                       "write a buffer", error);
}

ingot_status ig_cl_read(ig_device *device, ig_span from, void *to, ingot_error *error)
{
    const ig_cl_device *d = (ig_cl_device *)device;
    const ig_cl_buffer *buffer = (ig_cl_buffer *)from.buffer;
    IG_TRY(ig_check_not_lost(device, error));
    if (from.bytes == 0)
        return INGOT_OK;
    if (!buffer->mirror)
        return ig_cl_check(d->cl.EnqueueReadBuffer(d->queue, buffer->memory, CL_TRUE, from.offset,
                                                   from.bytes, to, 0, NULL, NULL),
                           "read a buffer", error);
    IG_TRY(ig_cl_finish(device, d->queue, error));
    memcpy(to, buffer->mirror + from.offset, from.bytes);
    return INGOT_OK;
}
