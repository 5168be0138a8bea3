/* The device's one queue: barriers, submitting work, and waiting for it. */
#include "devices/features.h"
#include "devices/vulkan/context.h"

/* How long to poll a fence before blocking. Waking a blocked thread takes tens of microseconds,
 * which matters for runs shorter than this. */
enum { POLL_NANOSECONDS = 5 * 1000 * 1000 };

ingot_status vk_create_command_pool(vk_device *d, VkCommandPoolCreateFlags flags,
                                    VkCommandPool *pool, ingot_error *error)
{
    VkCommandPoolCreateInfo info = {VK_TYPE(COMMAND_POOL_CREATE_INFO), .flags = flags,
                                    .queueFamilyIndex = d->profile.queue_family};
    return VK_CREATE(d, CommandPool, &info, pool, "create a command pool", error);
}

ingot_status vk_allocate_commands(vk_device *d, VkCommandPool pool, VkCommandBuffer *commands,
                                  ingot_error *error)
{
    VkCommandBufferAllocateInfo info = {VK_TYPE(COMMAND_BUFFER_ALLOCATE_INFO), .commandPool = pool,
                                        .commandBufferCount = 1};
    return vk_check(d->vk.AllocateCommandBuffers(d->handle, &info, commands),
                    "allocate a command buffer", error);
}

ingot_status vk_create_fence(vk_device *d, VkFence *fence, ingot_error *error)
{
    VkFenceCreateInfo info = {VK_TYPE(FENCE_CREATE_INFO)};
    return VK_CREATE(d, Fence, &info, fence, "create a fence", error);
}

void vk_barrier(vk_device *d, VkCommandBuffer commands, unsigned earlier, unsigned later)
{
    static const struct {
        vk_actor actor;
        VkPipelineStageFlags stage;
        VkAccessFlags reads, writes;
    } actors[] = {
        {VK_KERNELS, VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT, VK_ACCESS_SHADER_READ_BIT,
         VK_ACCESS_SHADER_WRITE_BIT},
        {VK_PARAMETERS, VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT, VK_ACCESS_UNIFORM_READ_BIT, 0},
        {VK_COPIES, VK_PIPELINE_STAGE_TRANSFER_BIT, VK_ACCESS_TRANSFER_READ_BIT,
         VK_ACCESS_TRANSFER_WRITE_BIT},
        {VK_HOST, VK_PIPELINE_STAGE_HOST_BIT, VK_ACCESS_HOST_READ_BIT, VK_ACCESS_HOST_WRITE_BIT},
        {VK_APPLICATION, VK_PIPELINE_STAGE_ALL_COMMANDS_BIT, VK_ACCESS_MEMORY_READ_BIT,
         VK_ACCESS_MEMORY_WRITE_BIT},
    };
    VkMemoryBarrier barrier = {VK_TYPE(MEMORY_BARRIER)};
    VkPipelineStageFlags from = 0, to = 0;
    for (size_t i = 0; i < IG_COUNT(actors); i++) {
        if (actors[i].actor == VK_APPLICATION && !d->adopted.device)
            continue;
        if (earlier & actors[i].actor) {
            from |= actors[i].stage;
            barrier.srcAccessMask |= actors[i].writes;
        }
        if (later & actors[i].actor) {
            to |= actors[i].stage;
            barrier.dstAccessMask |= actors[i].reads | actors[i].writes;
        }
    }
    d->vk.CmdPipelineBarrier(commands, from, to, 0, 1, &barrier, 0, NULL, 0, NULL);
}

static void lock_queue(vk_device *d)
{
    pthread_mutex_lock(&d->queue_lock);
    if (d->adopted.lock_queue)
        d->adopted.lock_queue(d->adopted.lock_context);
}

static void unlock_queue(vk_device *d)
{
    if (d->adopted.unlock_queue)
        d->adopted.unlock_queue(d->adopted.lock_context);
    pthread_mutex_unlock(&d->queue_lock);
}

ingot_status vk_check_queue(vk_device *d, VkResult result, const char *action, ingot_error *error)
{
    ingot_status status = vk_check(result, action, error);
    if (result == VK_ERROR_DEVICE_LOST)
        return ig_device_lose(&d->base, error);
    IG_TRY(ig_check_not_lost(&d->base, error));
    return status;
}

/* Waits for the queue after a failure, because the caller may free what running work still uses. If
 * the wait fails too, the device counts as lost. */
static ingot_status drain(vk_device *d, ingot_error *error)
{
    ingot_status status = vk_await_all(d, error);
    return status == INGOT_OK || atomic_load(&d->base.is_lost) ? status
                                                               : ig_device_lose(&d->base, error);
}

ingot_status vk_enqueue(vk_device *d, const VkCommandBuffer *commands, size_t count, VkFence fence,
                        ingot_error *error)
{
    IG_TRY(ig_check_not_lost(&d->base, error));
    VK_TRY(d->vk.ResetFences(d->handle, 1, &fence), "reset a fence", error);
    VkResult result = VK_SUCCESS;
    lock_queue(d);
    for (size_t i = 0; i < count && result == VK_SUCCESS; i++) {
        VkSubmitInfo info = {VK_TYPE(SUBMIT_INFO), .commandBufferCount = 1,
                             .pCommandBuffers = &commands[i]};
        result = d->vk.QueueSubmit(d->queue, 1, &info, i + 1 == count ? fence : VK_NULL_HANDLE);
    }
    unlock_queue(d);
    if (result == VK_SUCCESS)
        return INGOT_OK;
    drain(d, NULL);
    return vk_check_queue(d, result, "submit work", error);
}

/* A submission with no commands will do: a wait covers all later ones, and a signal all earlier. */
ingot_status vk_enqueue_semaphore(vk_device *d, VkSemaphore semaphore, uint64_t value, bool signals,
                                  ingot_error *error)
{
    const VkPipelineStageFlags stage = VK_PIPELINE_STAGE_ALL_COMMANDS_BIT;
    VkTimelineSemaphoreSubmitInfo timeline = {
        VK_TYPE(TIMELINE_SEMAPHORE_SUBMIT_INFO), .waitSemaphoreValueCount = !signals,
        .pWaitSemaphoreValues = &value, .signalSemaphoreValueCount = signals,
        .pSignalSemaphoreValues = &value};
    VkSubmitInfo info = {VK_TYPE(SUBMIT_INFO),           .pNext = value ? &timeline : NULL,
                         .waitSemaphoreCount = !signals, .pWaitSemaphores = &semaphore,
                         .pWaitDstStageMask = &stage,    .signalSemaphoreCount = signals,
                         .pSignalSemaphores = &semaphore};
    lock_queue(d);
    VkResult result = d->vk.QueueSubmit(d->queue, 1, &info, VK_NULL_HANDLE);
    unlock_queue(d);
    return vk_check_queue(d, result, "submit a semaphore", error);
}

ingot_status vk_await(vk_device *d, VkFence fence, ingot_error *error)
{
    VkResult result = VK_NOT_READY;
    if (ig_features_in_use(&d->base.properties) & IG_OPTIONAL_POLLING) {
        uint64_t deadline = ig_now_ns() + POLL_NANOSECONDS;
        do {
            result = d->vk.GetFenceStatus(d->handle, fence);
        } while (result == VK_NOT_READY && ig_now_ns() < deadline);
    }
    while (result == VK_NOT_READY || result == VK_TIMEOUT)
        result = d->vk.WaitForFences(d->handle, 1, &fence, VK_TRUE, UINT64_MAX);
    return vk_lacks_memory(result) ? drain(d, error)
                                   : vk_check_queue(d, result, "finish its work", error);
}

ingot_status vk_await_all(vk_device *d, ingot_error *error)
{
    lock_queue(d);
    VkResult result = d->vk.QueueWaitIdle(d->queue);
    unlock_queue(d);
    return vk_check_queue(d, result, "finish its work", error);
}
