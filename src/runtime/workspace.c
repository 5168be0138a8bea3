/* The workspace's memory. */
#include "runtime/workspace.h"

#include <stdlib.h>
#include <string.h>

#include "base/checked.h"

static uint64_t buffer_bytes(const ig_workspace *w)
{
    return ig_plan_buffer_bytes(&w->device->device->facts.limits);
}

ingot_status ig_workspace_create(ig_workspace *w, ingot_device *device, ingot_error *error)
{
    const uint32_t no_error = 0;
    ig_device *d = device->device;
    *w = (ig_workspace){device, .error_word.bytes = sizeof no_error};
    IG_TRY(d->ops->buffer_create(d, sizeof no_error, IG_MEMORY_HOST, &w->error_word.buffer, error));
    return d->ops->write(d, w->error_word, &no_error, error);
}

static void destroy_buffer(ig_workspace *w, ig_buffer *buffer)
{
    if (buffer)
        w->device->device->ops->buffer_destroy(w->device->device, buffer);
}

void ig_workspace_destroy(ig_workspace *w)
{
    ig_workspace_forget(w, 0);
    for (size_t i = 0; i < w->buffer_count; i++)
        destroy_buffer(w, w->buffers[i].buffer);
    destroy_buffer(w, w->error_word.buffer);
    free(w->buffers);
}

/* Growth is rare, so what must survive it goes by way of the host. */
static ingot_status enlarge(ig_workspace *w, ig_span *span, uint64_t bytes, uint64_t kept,
                            ingot_error *error)
{
    ig_device *d = w->device->device;
    void *saved = malloc(kept + 1);
    if (!saved)
        return ig_out_of_memory(error);
    ig_span larger = {.bytes = bytes};
    ingot_status status = d->ops->buffer_create(d, bytes, IG_MEMORY_DEVICE, &larger.buffer, error);
    if (status == INGOT_OK && kept > 0)
        status = d->ops->read(d, (ig_span){span->buffer, 0, kept}, saved, error);
    if (status == INGOT_OK && kept > 0)
        status = d->ops->write(d, (ig_span){larger.buffer, 0, kept}, saved, error);
    free(saved);
    if (status != INGOT_OK) {
        destroy_buffer(w, larger.buffer);
        return status;
    }
    ig_workspace_forget(w, 0);
    destroy_buffer(w, span->buffer);
    *span = larger;
    return INGOT_OK;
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
        int64_t start = (int64_t)i * size, held = (int64_t)w->buffers[i].bytes;
        int64_t needed = ig_min((int64_t)end - start, size);
        if (needed > held)
            IG_TRY(enlarge(w, &w->buffers[i], (uint64_t)ig_clamp(held + held / 2, needed, size),
                           (uint64_t)ig_clamp((int64_t)kept - start, 0, held), error));
    }
    return INGOT_OK;
}

ig_span ig_workspace_resolve(const ig_workspace *w, ig_place place)
{
    if (place.buffer)
        return place;
    if (place.offset == IG_ERROR_WORD)
        return w->error_word;
    uint64_t size = buffer_bytes(w);
    return (ig_span){w->buffers[place.offset / size].buffer, place.offset % size, place.bytes};
}

ingot_status ig_workspace_write(ig_workspace *w, ig_place to, const void *from, ingot_error *error)
{
    ig_device *d = w->device->device;
    return to.bytes ? d->ops->write(d, ig_workspace_resolve(w, to), from, error) : INGOT_OK;
}

ingot_status ig_workspace_read(ig_workspace *w, ig_place from, void *to, ingot_error *error)
{
    ig_device *d = w->device->device;
    return from.bytes ? d->ops->read(d, ig_workspace_resolve(w, from), to, error) : INGOT_OK;
}

ingot_status ig_workspace_poison(ig_workspace *w, uint64_t start, uint64_t end, ingot_error *error)
{
    int64_t size = (int64_t)buffer_bytes(w), step = ig_min((int64_t)(end - start), 4 << 20);
    void *poison = malloc((size_t)step + 1);
    if (!poison)
        return ig_out_of_memory(error);
    memset(poison, 0xff, (size_t)step);
    ingot_status status = INGOT_OK;
    for (int64_t at = (int64_t)start, bytes; at < (int64_t)end && status == INGOT_OK; at += bytes) {
        bytes = ig_min(ig_min(step, (int64_t)end - at), size - at % size);
        status =
            ig_workspace_write(w, (ig_place){NULL, (uint64_t)at, (uint64_t)bytes}, poison, error);
    }
    free(poison);
    return status;
}
