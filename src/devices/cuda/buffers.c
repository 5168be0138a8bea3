/* Buffers, and reading and writing them: directly where they are mapped, else through pinned
 * staging memory. */
#include <stdio.h>
#include <stdlib.h>

#include "devices/cuda/context.h"

static ingot_status allocate(cu_device *d, ig_memory memory, cu_buffer *buffer, ingot_error *error)
{
    char action[64];
    snprintf(action, sizeof action, "allocate %" PRIu64 " bytes", buffer->head.bytes);
    if (memory == IG_MEMORY_DEVICE)
        return cu_check(d, CU_CALL(d, MemAlloc, &buffer->address, buffer->head.bytes), action,
                        error);
    void *mapped;
    CU_TRY(d, action, error, MemHostAlloc, &mapped, buffer->head.bytes, CU_MEMHOSTALLOC_DEVICEMAP);
    buffer->head.mapped = mapped;
    buffer->address = (uintptr_t)mapped;
    return INGOT_OK;
}

ingot_status cu_buffer_create(ig_device *device, uint64_t bytes, ig_memory memory,
                              ig_buffer **created, ingot_error *error)
{
    IG_TRY(ig_check_not_lost(device, error));
    IG_TRY(ig_check_buffer(&device->properties.limits, bytes, error));
    cu_buffer *buffer = calloc(1, sizeof *buffer);
    if (!buffer)
        return ig_out_of_memory(error);
    buffer->head.bytes = ig_padded_bytes(bytes);
    ingot_status status = allocate(cu_device_of(device), memory, buffer, error);
    if (status == INGOT_OK)
        *created = (ig_buffer *)buffer;
    else
        free(buffer);
    return status;
}

/* The buffer runs from the address to the end of the allocation that holds it. */
ingot_status cu_buffer_adopt(ig_device *device, uint64_t handle, uint64_t *bytes,
                             ig_buffer **adopted, ingot_error *error)
{
    cu_device *d = cu_device_of(device);
    int memory_type = 0, ordinal = 0;
    cu_address start = 0;
    size_t size = 0;
    int attributes[] = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
                        CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, CU_POINTER_ATTRIBUTE_RANGE_SIZE};
    void *answers[] = {&memory_type, &ordinal, &start, &size};
    CU_TRY(d, "examine a pointer", error, PointerGetAttributes, IG_COUNT(attributes), attributes,
           answers, handle);
    if (memory_type != CU_MEMORYTYPE_DEVICE)
        return ig_fail(error, INGOT_INVALID_INPUT, "the pointer is not to a CUDA device's memory");
    if (ordinal != d->gpu.ordinal)
        return ig_fail(error, INGOT_INVALID_INPUT,
                       "the memory is on cuda:%d, but the device is cuda:%d", ordinal,
                       d->gpu.ordinal);
    cu_buffer *buffer = calloc(1, sizeof *buffer);
    if (!buffer)
        return ig_out_of_memory(error);
    buffer->address = handle;
    *bytes = buffer->head.bytes = start + size - handle;
    buffer->is_borrowed = true;
    *adopted = (ig_buffer *)buffer;
    return INGOT_OK;
}

uint64_t cu_buffer_handle(const ig_buffer *buffer)
{
    return ((const cu_buffer *)buffer)->address;
}

void cu_buffer_destroy(ig_device *device, ig_buffer *handle)
{
    cu_device *d = cu_device_of(device);
    cu_buffer *buffer = cu_buffer_of(handle);
    if (!buffer)
        return;
    /* A write may still be on its way. A lost device is reported by whatever uses it next. */
    pthread_mutex_lock(&d->staging_lock);
    ig_staging_finish(&d->staging, NULL);
    pthread_mutex_unlock(&d->staging_lock);
    if (buffer->head.mapped)
        (void)CU_CALL(d, MemFreeHost, buffer->head.mapped);
    else if (!buffer->is_borrowed)
        (void)CU_CALL(d, MemFree, buffer->address);
    free(buffer);
}

/* ---- Reading and writing ---- */

static ingot_status start_slot(ig_device *device, size_t slot, ig_span span, bool is_write,
                               ingot_error *error)
{
    cu_device *d = cu_device_of(device);
    cu_address staged = (uintptr_t)d->staging.memory + slot * IG_STAGING_SLOT_BYTES;
    cu_address remote = cu_address_of(span);
    CU_TRY(d, is_write ? "write a buffer" : "read a buffer", error, MemcpyAsync,
           is_write ? remote : staged, is_write ? staged : remote, span.bytes, d->stream);
    return cu_record_event(d, d->slot_events[slot], error);
}

static ingot_status await_slot(ig_device *device, size_t slot, ingot_error *error)
{
    cu_device *d = cu_device_of(device);
    return cu_await(d, d->slot_events[slot], error);
}

/* After a failure, the next call goes on from where this one got to. */
static ingot_status create_staging(cu_device *d, ingot_error *error)
{
    for (size_t i = 0; i < IG_STAGING_SLOTS; i++) {
        if (!d->slot_events[i])
            IG_TRY(cu_create_event(d, &d->slot_events[i], error));
    }
    cu_buffer pinned = {.head.bytes = (uint64_t)IG_STAGING_SLOTS * IG_STAGING_SLOT_BYTES};
    IG_TRY(allocate(d, IG_MEMORY_HOST, &pinned, error));
    d->staging = (ig_staging){.device = &d->base,
                              .pool = d->pool,
                              .memory = pinned.head.mapped,
                              .start = start_slot,
                              .await = await_slot};
    return INGOT_OK;
}

void cu_destroy_staging(cu_device *d)
{
    ig_staging_finish(&d->staging, NULL);
    for (size_t i = 0; i < IG_STAGING_SLOTS; i++)
        cu_destroy_event(d, d->slot_events[i]);
    if (d->staging.memory)
        (void)CU_CALL(d, MemFreeHost, d->staging.memory);
}

static ingot_status transfer_staged(ig_device *device, ig_host_transfer t, ingot_error *error)
{
    cu_device *d = cu_device_of(device);
    pthread_mutex_lock(&d->staging_lock);
    ingot_status status = d->staging.memory ? INGOT_OK : create_staging(d, error);
    if (status == INGOT_OK)
        status = ig_staging_transfer(&d->staging, t, error);
    pthread_mutex_unlock(&d->staging_lock);
    return status;
}

static ingot_status await_all(ig_device *device, ingot_error *error)
{
    return cu_await_all(cu_device_of(device), error);
}

static const ig_host_access host_access = {await_all, transfer_staged};

ingot_status cu_write(ig_device *device, ig_span to, const void *from, ingot_error *error)
{
    return ig_transfer_with_host(device, &host_access, (ig_host_transfer){.span = to, .from = from},
                                 error);
}

ingot_status cu_read(ig_device *device, ig_span from, void *to, ingot_error *error)
{
    return ig_transfer_with_host(device, &host_access, (ig_host_transfer){.span = from, .to = to},
                                 error);
}
