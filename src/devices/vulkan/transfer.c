/* Reading and writing buffers: directly where they are mapped, else through a ring of staging
 * slots, so that the host fills or drains one while the device copies another. */
#include <assert.h>
#include <stdlib.h>

#include "base/checked.h"
#include "devices/vulkan/context.h"

enum { SLOT_COUNT = 8, SLOT_BYTES = 1 << 20 };

typedef struct slot {
    VkCommandBuffer commands;
    VkFence fence;
    bool is_busy;
    char *destination; /* where a read's bytes go once they have arrived */
    size_t bytes;
} slot;

typedef struct vk_staging {
    vk_buffer buffer;
    VkCommandPool pool;
    slot slots[SLOT_COUNT];
    size_t oldest;
} vk_staging;

/* One of `from` and `to` is null. */
typedef struct transfer {
    vk_buffer *buffer;
    uint64_t offset, bytes;
    const char *from;
    char *to;
} transfer;

/* One core copies several times more slowly than the bus, so a full slot is shared among threads.
 */
enum { SHARE_BYTES = SLOT_BYTES / 8 };

typedef struct copy {
    char *to;
    const char *from;
} copy;

static void copy_share(void *context, size_t share, size_t worker)
{
    (void)worker;
    const copy *c = context;
    memcpy(c->to + share * SHARE_BYTES, c->from + share * SHARE_BYTES, SHARE_BYTES);
}

static void copy_slot(vk_device *d, char *to, const char *from, size_t bytes)
{
    if (bytes == SLOT_BYTES)
        ig_pool_run(d->pool, SLOT_BYTES / SHARE_BYTES, copy_share, &(copy){to, from});
    else
        memcpy(to, from, bytes);
}

static ingot_status create_staging(vk_device *d, ingot_error *error)
{
    vk_staging *staging = d->staging = calloc(1, sizeof *staging);
    if (!staging)
        return ig_out_of_memory(error);
    IG_TRY(vk_allocate_buffer(d, (uint64_t)SLOT_COUNT * SLOT_BYTES, IG_MEMORY_HOST,
                              &staging->buffer, error));
    IG_TRY(vk_create_command_pool(d, VK_COMMAND_POOL_CREATE_RESET_COMMAND_BUFFER_BIT,
                                  &staging->pool, error));
    for (size_t i = 0; i < SLOT_COUNT; i++) {
        IG_TRY(vk_allocate_commands(d, staging->pool, &staging->slots[i].commands, error));
        IG_TRY(vk_create_fence(d, &staging->slots[i].fence, error));
    }
    return INGOT_OK;
}

void vk_destroy_staging(vk_device *d)
{
    vk_staging *staging = d->staging;
    if (!staging)
        return;
    for (size_t i = 0; i < SLOT_COUNT; i++)
        d->vk.DestroyFence(d->handle, staging->slots[i].fence, NULL);
    d->vk.DestroyCommandPool(d->handle, staging->pool, NULL);
    vk_free_buffer(d, &staging->buffer);
    free(staging);
    d->staging = NULL;
}

static ingot_status finish_slot(vk_device *d, size_t index, ingot_error *error)
{
    slot *s = &d->staging->slots[index];
    if (!s->is_busy)
        return INGOT_OK;
    s->is_busy = false;
    IG_TRY(vk_await(d, s->fence, error));
    if (s->destination)
        copy_slot(d, s->destination, d->staging->buffer.mapped + index * SLOT_BYTES, s->bytes);
    return INGOT_OK;
}

/* It goes on after a failure, so that no slot is left pointing at a caller's memory. */
static ingot_status finish_slots(vk_device *d, ingot_error *error)
{
    ingot_status status = INGOT_OK;
    for (size_t i = 0; i < SLOT_COUNT; i++) {
        ingot_status finished = finish_slot(d, (d->staging->oldest + i) % SLOT_COUNT, error);
        status = finished != INGOT_OK ? finished : status;
    }
    return status;
}

static ingot_status record_copy(vk_device *d, VkCommandBuffer commands, ig_span from, ig_span to,
                                ingot_error *error)
{
    VkCommandBufferBeginInfo begin = {VK_TYPE(COMMAND_BUFFER_BEGIN_INFO),
                                      .flags = VK_COMMAND_BUFFER_USAGE_ONE_TIME_SUBMIT_BIT};
    VK_TRY(d->vk.BeginCommandBuffer(commands, &begin), "record a copy", error);
    vk_record_transfers(d, commands, (ig_transfers){&(ig_transfer){.from = from, .to = to}, 1});
    return vk_check(d->vk.EndCommandBuffer(commands), "record a copy", error);
}

/* Starts to move the part of the transfer that begins `done` bytes in. */
static ingot_status start_piece(vk_device *d, const transfer *t, uint64_t done, ingot_error *error)
{
    vk_staging *staging = d->staging;
    size_t index = staging->oldest, start = index * SLOT_BYTES;
    slot *s = &staging->slots[index];
    IG_TRY(finish_slot(d, index, error));
    s->bytes = (size_t)ig_min((int64_t)(t->bytes - done), SLOT_BYTES);
    s->destination = t->to ? t->to + done : NULL;
    if (t->from)
        copy_slot(d, staging->buffer.mapped + start, t->from + done, s->bytes);
    ig_span staged = {(ig_buffer *)&staging->buffer, start, s->bytes};
    ig_span remote = {(ig_buffer *)t->buffer, t->offset + done, s->bytes};
    IG_TRY(
        record_copy(d, s->commands, t->from ? staged : remote, t->from ? remote : staged, error));
    IG_TRY(vk_enqueue(d, &s->commands, 1, s->fence, error));
    s->is_busy = true;
    staging->oldest = (index + 1) % SLOT_COUNT;
    return INGOT_OK;
}

static ingot_status run_staged(vk_device *d, const transfer *t, ingot_error *error)
{
    ingot_status status = d->staging ? INGOT_OK : create_staging(d, error);
    if (status != INGOT_OK) {
        vk_destroy_staging(d);
        return status;
    }
    for (uint64_t done = 0; done < t->bytes && status == INGOT_OK; done += SLOT_BYTES)
        status = start_piece(d, t, done, error);
    if (status != INGOT_OK)
        finish_slots(d, NULL);
    else if (t->to)
        status = finish_slots(d, error);
    return status;
}

static ingot_status run_transfer(vk_device *d, transfer t, ingot_error *error)
{
    IG_TRY(ig_check_not_lost(&d->base, error));
    if (t.bytes == 0)
        return INGOT_OK;
    assert(t.offset <= t.buffer->bytes && t.bytes <= t.buffer->bytes - t.offset);
    if (t.buffer->is_staged) {
        pthread_mutex_lock(&d->staging_lock);
        ingot_status status = run_staged(d, &t, error);
        pthread_mutex_unlock(&d->staging_lock);
        return status;
    }
    if (atomic_load(&t.buffer->running_users) > 0)
        IG_TRY(vk_await_all(d, error));
    char *mapped = t.buffer->mapped + t.offset;
    memcpy(t.to ? t.to : mapped, t.from ? t.from : mapped, t.bytes);
    return INGOT_OK;
}

ingot_status vk_write(ig_device *device, ig_span to, const void *from, ingot_error *error)
{
    transfer t = {
        .buffer = vk_buffer_of(to.buffer), .offset = to.offset, .bytes = to.bytes, .from = from};
    return run_transfer(vk_device_of(device), t, error);
}

ingot_status vk_read(ig_device *device, ig_span from, void *to, ingot_error *error)
{
    transfer t = {
        .buffer = vk_buffer_of(from.buffer), .offset = from.offset, .bytes = from.bytes, .to = to};
    return run_transfer(vk_device_of(device), t, error);
}

void vk_finish_transfers(vk_device *d)
{
    pthread_mutex_lock(&d->staging_lock);
    if (d->staging)
        finish_slots(d, NULL); /* a lost device is reported by whatever uses it next */
    pthread_mutex_unlock(&d->staging_lock);
}
