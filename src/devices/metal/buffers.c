/* Metal buffers, and copies to and from them. On a GPU with unified memory the host accesses them
 * directly. */
#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "devices/metal/metal.h"

enum { STAGING_BYTES = 8 << 20 };

/* Takes over the reference to `memory`. It needs an autorelease pool. */
static ingot_status wrap_buffer(const ig_mtl_api *mtl, ig_objc memory, bool is_internal,
                                ig_buffer **held, ingot_error *error)
{
    ig_mtl_buffer *buffer = malloc(sizeof *buffer);
    if (!buffer) {
        mtl->release(memory);
        return ig_out_of_memory(error);
    }
    bool is_shared = IG_SEND(mtl, memory, storage_mode) == MTLStorageModeShared;
    *buffer = (ig_mtl_buffer){.memory = memory,
                              .contents = is_shared ? IG_SEND(mtl, memory, contents) : NULL,
                              .is_internal = is_internal};
    *held = (ig_buffer *)buffer;
    return INGOT_OK;
}

ingot_status ig_mtl_buffer_create(ig_device *device, uint64_t bytes, ig_memory memory,
                                  ig_buffer **created, ingot_error *error)
{
    const ig_mtl_device *d = (ig_mtl_device *)device;
    const ig_mtl_api *mtl = &d->mtl;
    IG_TRY(ig_check_not_lost(device, error));
    IG_TRY(ig_check_buffer(&device->properties.limits, bytes, error));
    /* A discrete GPU would reach a shared buffer across the bus. */
    bool is_shared = memory == IG_MEMORY_HOST || d->has_unified_memory;
    void *pool = mtl->push_pool();
    ig_objc made =
        IG_SEND(mtl, d->gpu, new_buffer, ig_padded_bytes(bytes),
                is_shared ? MTLResourceStorageModeShared : MTLResourceStorageModePrivate);
    ingot_status status =
        made ? wrap_buffer(mtl, made, memory == IG_MEMORY_HOST, created, error)
             : ig_fail(error, INGOT_OUT_OF_MEMORY,
                       "Metal could not allocate %" PRIu64 " bytes: out of device memory", bytes);
    mtl->pop_pool(pool);
    return status;
}

ingot_status ig_mtl_admit_resource(ig_mtl_device *d, ig_objc resource, const char *kind,
                                   ingot_error *error)
{
    const ig_mtl_api *mtl = &d->mtl;
    ig_objc owner = IG_SEND(mtl, resource, resource_device);
    if (IG_SEND(mtl, owner, registry_id) != IG_SEND(mtl, d->gpu, registry_id))
        return ig_fail(error, INGOT_INVALID_ARGUMENT, "the %s belongs to %s, not to %s", kind,
                       ig_mtl_text(mtl, IG_SEND(mtl, owner, name)), d->base.properties.name);
    if (IG_SEND(mtl, resource, hazard_tracking) != MTLHazardTrackingModeUntracked)
        return INGOT_OK;
    if (d->shares_queue)
        return ig_fail(
            error, INGOT_INVALID_ARGUMENT,
            "the %s is untracked, so Metal would not order Ingot's work on it with yours; "
            "create it, or its heap, with MTLHazardTrackingModeTracked",
            kind);
    pthread_mutex_lock(&d->lock);
    if (!d->fence)
        d->fence = IG_SEND(mtl, d->gpu, new_fence);
    pthread_mutex_unlock(&d->lock);
    return d->fence ? INGOT_OK
                    : ig_fail(error, INGOT_OUT_OF_MEMORY,
                              "Metal could not create a fence: out of device memory");
}

static ingot_status adopt(ig_mtl_device *d, ig_objc memory, uint64_t *bytes, ig_buffer **adopted,
                          ingot_error *error)
{
    const ig_mtl_api *mtl = &d->mtl;
    if (!IG_RESPONDS(mtl, memory, contents) || !IG_RESPONDS(mtl, memory, storage_mode))
        return ig_fail(error, INGOT_INVALID_ARGUMENT, "the object is not an MTLBuffer");
    IG_TRY(ig_mtl_admit_resource(d, memory, "buffer", error));
    *bytes = IG_SEND(mtl, memory, length);
    return wrap_buffer(mtl, mtl->retain(memory), false, adopted, error);
}

ingot_status ig_mtl_buffer_adopt(ig_device *device, uint64_t handle, uint64_t *bytes,
                                 ig_buffer **adopted, ingot_error *error)
{
    ig_mtl_device *d = (ig_mtl_device *)device;
    void *pool = d->mtl.push_pool();
    ingot_status status = adopt(d, ig_mtl_object_of(handle), bytes, adopted, error);
    d->mtl.pop_pool(pool);
    return status;
}

uint64_t ig_mtl_buffer_handle(const ig_buffer *buffer)
{
    return (uintptr_t)((const ig_mtl_buffer *)buffer)->memory;
}

void ig_mtl_buffer_destroy(ig_device *device, ig_buffer *buffer)
{
    if (buffer)
        ig_mtl_release_in_pool(&((ig_mtl_device *)device)->mtl, ((ig_mtl_buffer *)buffer)->memory);
    free(buffer);
}

/* One of `from` and `to` is null. */
static ingot_status copy_through_staging(ig_device *device, ig_span span, const char *from,
                                         char *to, ingot_error *error)
{
    ig_span staged = {.bytes = span.bytes < STAGING_BYTES ? span.bytes : STAGING_BYTES};
    IG_TRY(ig_mtl_buffer_create(device, staged.bytes, IG_MEMORY_HOST, &staged.buffer, error));
    char *contents = ((ig_mtl_buffer *)staged.buffer)->contents;
    assert(contents);
    ingot_status status = INGOT_OK;
    for (uint64_t done = 0; done < span.bytes && status == INGOT_OK; done += staged.bytes) {
        if (staged.bytes > span.bytes - done)
            staged.bytes = span.bytes - done;
        ig_span piece = {span.buffer, span.offset + done, staged.bytes};
        ig_transfer blit = {.from = from ? staged : piece, .to = from ? piece : staged};
        if (from)
            memcpy(contents, from + done, staged.bytes);
        status = ig_device_copy(device, blit, error);
        if (to && status == INGOT_OK)
            memcpy(to + done, contents, staged.bytes);
    }
    ig_mtl_buffer_destroy(device, staged.buffer);
    return status;
}

static ingot_status copy(ig_device *device, ig_span span, const char *from, char *to,
                         ingot_error *error)
{
    const ig_mtl_buffer *buffer = (ig_mtl_buffer *)span.buffer;
    IG_TRY(ig_check_not_lost(device, error));
    if (span.bytes == 0)
        return INGOT_OK;
    if (!buffer->contents)
        return copy_through_staging(device, span, from, to, error);
    IG_TRY(ig_mtl_wait_for_buffer((ig_mtl_device *)device, buffer, error));
    char *contents = buffer->contents + span.offset;
    memcpy(to ? to : contents, from ? from : contents, span.bytes);
    return INGOT_OK;
}

ingot_status ig_mtl_write(ig_device *device, ig_span to, const void *from, ingot_error *error)
{
    return copy(device, to, from, NULL, error);
}

ingot_status ig_mtl_read(ig_device *device, ig_span from, void *to, ingot_error *error)
{
    return copy(device, from, NULL, to, error);
}
