/* Allocates, resizes and addresses the workspace's memory. It is one address space, spread over
 * several buffers if it is larger than the device allows one to be. */
#include "runtime/runner/workspace.h"

#include <stdlib.h>
#include <string.h>

#include "base/checked.h"
#include "devices/common.h"

static uint64_t buffer_bytes(const ig_workspace *w)
{
    return ig_plan_buffer_bytes(&w->device->device->properties.limits);
}

ingot_status ig_workspace_create(ig_workspace *w, ingot_device *device, ig_memory_pool *pool,
                                 ingot_error *error)
{
    const uint32_t no_fault = 0;
    ig_device *d = device->device;
    *w = (ig_workspace){.device = device, .pool = pool, .fault_word.bytes = sizeof no_fault};
    IG_TRY(d->ops->buffer_create(d, sizeof no_fault, IG_MEMORY_HOST, &w->fault_word.buffer, error));
    return d->ops->write(d, w->fault_word, &no_fault, error);
}

static void destroy_buffer(ig_workspace *w, ig_buffer *buffer)
{
    if (buffer)
        w->device->device->ops->buffer_destroy(w->device->device, buffer);
}

void ig_workspace_destroy(ig_workspace *w)
{
    ig_workspace_forget(w, 0);
    for (size_t i = 0; i < w->buffer_count; i++) {
        destroy_buffer(w, w->buffers[i].buffer);
        ig_refund(w->pool, w->buffers[i].bytes);
    }
    destroy_buffer(w, w->fault_word.buffer);
    ig_host_buffer_free(w->pool, &w->host_scratch);
    free(w->buffers);
}

/* Replaces a buffer by one of `bytes`, copying its first `kept` bytes. No command buffer may refer
 * to it. */
static ingot_status resize(ig_workspace *w, ig_span *span, int64_t bytes, int64_t kept,
                           ingot_error *error)
{
    ig_device *d = w->device->device;
    ig_span made = {.bytes = (uint64_t)bytes};
    /* Shrinking frees more than it allocates, so it is exempt from the memory cap. */
    uint64_t charged = made.bytes > span->bytes ? made.bytes : 0;
    if (charged > 0)
        IG_TRY(ig_charge(w->pool, charged, error));
    ingot_status status = INGOT_OK;
    if (bytes > 0)
        status = d->ops->buffer_create(d, made.bytes, IG_MEMORY_DEVICE, &made.buffer, error);
    if (status == INGOT_OK) {
        ig_transfer transfer = {.from = {span->buffer, 0, (uint64_t)kept},
                                .to = {made.buffer, 0, (uint64_t)kept}};
        status = ig_device_copy(d, transfer, error);
    }
    if (status != INGOT_OK) {
        destroy_buffer(w, made.buffer);
        ig_refund(w->pool, charged);
        return status;
    }
    destroy_buffer(w, span->buffer);
    ig_refund(w->pool, span->bytes + charged - made.bytes);
    *span = made;
    return INGOT_OK;
}

/* How much of a buffer lies below `end`. */
static int64_t part_below(const ig_workspace *w, size_t index, uint64_t end)
{
    int64_t start = (int64_t)(index * buffer_bytes(w));
    return ig_clamp((int64_t)end - start, 0, (int64_t)w->buffers[index].bytes);
}

ingot_status ig_workspace_shrink(ig_workspace *w, uint64_t kept, ingot_error *error)
{
    ig_workspace_forget(w, 0);
    ig_host_buffer_free(w->pool, &w->host_scratch);
    for (size_t i = 0; i < w->buffer_count; i++) {
        int64_t part = part_below(w, i, kept);
        if (part < (int64_t)w->buffers[i].bytes)
            IG_TRY(resize(w, &w->buffers[i], part, part, error));
    }
    return INGOT_OK;
}

/* With no memory cap the buffer grows by half, so that slowly growing shapes do not resize it on
 * every run. With a cap, it keeps the peak as low as it can.
 *
 * Its first `lasting` bytes outlast the run. Where they are many, as with a KV cache, half as much
 * again would be a waste, but some room from the start saves copying them when the rest grows. */
static ingot_status enlarge(ig_workspace *w, ig_span *span, int64_t needed, int64_t lasting,
                            ingot_error *error)
{
    enum { MANY_BYTES = 16 << 20, SPARE_SHARE = 16 };
    const int64_t held = (int64_t)span->bytes, kept = ig_min(lasting, held);
    const int64_t large = lasting >= MANY_BYTES ? lasting : 0;
    int64_t grown = ig_max(held + (held - large) / 2, needed + large / SPARE_SHARE);
    grown = ig_min(grown, (int64_t)buffer_bytes(w));
    ig_workspace_forget(w, 0);
    if (ig_memory_pool_report(w->pool).cap == 0)
        return resize(w, span, grown, kept, error);
    if (kept < held)
        IG_TRY(resize(w, span, kept, kept, error));
    return resize(w, span, needed, kept, error);
}

ingot_status ig_workspace_reserve(ig_workspace *w, uint64_t end, uint64_t kept, ingot_error *error)
{
    int64_t size = (int64_t)buffer_bytes(w);
    size_t count = (size_t)ig_ceil_div((int64_t)end, size);
    if (count > w->buffer_count) {
        ig_span *buffers = realloc(w->buffers, count * sizeof *buffers);
        if (!buffers)
            return ig_out_of_memory(error);
        memset(buffers + w->buffer_count, 0, (count - w->buffer_count) * sizeof *buffers);
        w->buffers = buffers;
        w->buffer_count = count;
    }
    for (size_t i = 0; i < count; i++) {
        int64_t needed = ig_min((int64_t)end - (int64_t)i * size, size);
        int64_t lasting = ig_clamp((int64_t)kept - (int64_t)i * size, 0, needed);
        if (needed > (int64_t)w->buffers[i].bytes)
            IG_TRY(enlarge(w, &w->buffers[i], needed, lasting, error));
    }
    return INGOT_OK;
}

ig_span ig_workspace_resolve(const ig_workspace *w, ig_location location)
{
    if (location.buffer)
        return location;
    if (location.offset == IG_FAULT_WORD)
        return w->fault_word;
    uint64_t size = buffer_bytes(w);
    return (ig_span){w->buffers[location.offset / size].buffer, location.offset % size,
                     location.bytes};
}

ingot_status ig_workspace_write(ig_workspace *w, ig_location to, const void *from,
                                ingot_error *error)
{
    ig_device *d = w->device->device;
    return to.bytes ? d->ops->write(d, ig_workspace_resolve(w, to), from, error) : INGOT_OK;
}

ingot_status ig_workspace_read(ig_workspace *w, ig_location from, void *to, ingot_error *error)
{
    ig_device *d = w->device->device;
    return from.bytes ? d->ops->read(d, ig_workspace_resolve(w, from), to, error) : INGOT_OK;
}

ingot_status ig_workspace_write_sizes(ig_workspace *w, const ig_plan *plan, const int64_t *symbols,
                                      ingot_error *error)
{
    ig_location table = {.offset = plan->sizes->offset, .bytes = ig_size_table_bytes(plan->sizes)};
    if (table.bytes == 0)
        return INGOT_OK;
    IG_TRY(ig_host_buffer_reserve(w->pool, &w->host_scratch, table.bytes, error));
    ig_size_table_fill(plan->sizes, symbols, w->host_scratch.data);
    return ig_workspace_write(w, table, w->host_scratch.data, error);
}

ingot_status ig_workspace_poison(ig_workspace *w, uint64_t start, uint64_t end, ingot_error *error)
{
    enum { MAX_WRITE_BYTES = 4 << 20 };
    int64_t size = (int64_t)buffer_bytes(w), step = ig_min((int64_t)(end - start), MAX_WRITE_BYTES);
    void *poison = malloc((size_t)step + 1);
    if (!poison)
        return ig_out_of_memory(error);
    memset(poison, 0xff, (size_t)step);
    ingot_status status = INGOT_OK;
    for (int64_t at = (int64_t)start, bytes; at < (int64_t)end && status == INGOT_OK; at += bytes) {
        bytes = ig_min(ig_min(step, (int64_t)end - at), size - at % size);
        status = ig_workspace_write(w, (ig_location){NULL, (uint64_t)at, (uint64_t)bytes}, poison,
                                    error);
    }
    free(poison);
    return status;
}
