/* Reading and writing buffers: directly where they are mapped, else through staging slots. */
#include <stdlib.h>

#include "devices/vulkan/context.h"

typedef struct vk_staging {
    ig_staging ring;
    vk_buffer buffer;
    VkCommandPool pool;
    struct {
        VkCommandBuffer commands;
        VkFence fence;
    } slots[IG_STAGING_SLOTS];
} vk_staging;

void vk_destroy_staging(vk_device *d)
{
    vk_staging *staging = d->staging;
    if (!staging)
        return;
    for (size_t i = 0; i < IG_STAGING_SLOTS; i++)
        d->vk.DestroyFence(d->handle, staging->slots[i].fence, NULL);
    d->vk.DestroyCommandPool(d->handle, staging->pool, NULL);
    vk_free_buffer(d, &staging->buffer);
    free(staging);
    d->staging = NULL;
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

static ingot_status start_slot(ig_device *device, size_t slot, ig_span remote, bool is_write,
                               ingot_error *error)
{
    vk_device *d = vk_device_of(device);
    VkCommandBuffer commands = d->staging->slots[slot].commands;
    ig_span staged = {(ig_buffer *)&d->staging->buffer, slot * IG_STAGING_SLOT_BYTES, remote.bytes};
    IG_TRY(record_copy(d, commands, is_write ? staged : remote, is_write ? remote : staged, error));
    return vk_enqueue(d, &commands, 1, d->staging->slots[slot].fence, error);
}

static ingot_status await_slot(ig_device *device, size_t slot, ingot_error *error)
{
    vk_device *d = vk_device_of(device);
    return vk_await(d, d->staging->slots[slot].fence, error);
}

static ingot_status create_staging(vk_device *d, ingot_error *error)
{
    vk_staging *staging = d->staging = calloc(1, sizeof *staging);
    if (!staging)
        return ig_out_of_memory(error);
    IG_TRY(vk_allocate_buffer(d, (uint64_t)IG_STAGING_SLOTS * IG_STAGING_SLOT_BYTES, IG_MEMORY_HOST,
                              &staging->buffer, error));
    IG_TRY(vk_create_command_pool(d, VK_COMMAND_POOL_CREATE_RESET_COMMAND_BUFFER_BIT,
                                  &staging->pool, error));
    for (size_t i = 0; i < IG_STAGING_SLOTS; i++) {
        IG_TRY(vk_allocate_commands(d, staging->pool, &staging->slots[i].commands, error));
        IG_TRY(vk_create_fence(d, &staging->slots[i].fence, error));
    }
    staging->ring = (ig_staging){.device = &d->base,
                                 .pool = d->pool,
                                 .memory = staging->buffer.head.mapped,
                                 .start = start_slot,
                                 .await = await_slot};
    return INGOT_OK;
}

static ingot_status transfer_staged(ig_device *device, ig_host_transfer t, ingot_error *error)
{
    vk_device *d = vk_device_of(device);
    pthread_mutex_lock(&d->staging_lock);
    ingot_status status = d->staging ? INGOT_OK : create_staging(d, error);
    if (status == INGOT_OK)
        status = ig_staging_transfer(&d->staging->ring, t, error);
    else
        vk_destroy_staging(d);
    pthread_mutex_unlock(&d->staging_lock);
    return status;
}

static ingot_status await_all(ig_device *device, ingot_error *error)
{
    return vk_await_all(vk_device_of(device), error);
}

static const ig_host_access host_access = {await_all, transfer_staged};

ingot_status vk_write(ig_device *device, ig_span to, const void *from, ingot_error *error)
{
    return ig_transfer_with_host(device, &host_access, (ig_host_transfer){.span = to, .from = from},
                                 error);
}

ingot_status vk_read(ig_device *device, ig_span from, void *to, ingot_error *error)
{
    return ig_transfer_with_host(device, &host_access, (ig_host_transfer){.span = from, .to = to},
                                 error);
}

void vk_finish_transfers(vk_device *d)
{
    pthread_mutex_lock(&d->staging_lock);
    if (d->staging) /* a lost device is reported by whatever uses it next */
        ig_staging_finish(&d->staging->ring, NULL);
    pthread_mutex_unlock(&d->staging_lock);
}
