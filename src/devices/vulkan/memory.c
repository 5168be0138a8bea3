/* Buffers. Each has its own allocation: the planner has already gathered tensors into a few. */
#include <stdio.h>
#include <stdlib.h>

#include "devices/vulkan/context.h"

enum {
    LOCAL = VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT,
    MAPPED = VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT,
    CACHED = VK_MEMORY_PROPERTY_HOST_CACHED_BIT /* without it, the host reads very slowly */
};

/* Drivers list the faster of two otherwise equal types first. -1 if there is none. */
static int find_memory_type(const vk_device *d, uint32_t allowed, VkMemoryPropertyFlags flags)
{
    const VkPhysicalDeviceMemoryProperties *memory = &d->profile.memory;
    for (uint32_t i = 0; i < memory->memoryTypeCount; i++) {
        if ((allowed >> i & 1) && (memory->memoryTypes[i].propertyFlags & flags) == flags)
            return (int)i;
    }
    return -1;
}

/* Vulkan promises every buffer one type that is MAPPED, and a device one that is LOCAL. */
static VkMemoryPropertyFlags choose_flags(const vk_device *d, uint32_t allowed, ig_memory memory)
{
    if (memory == IG_MEMORY_HOST)
        return find_memory_type(d, allowed, MAPPED | CACHED) >= 0 ? MAPPED | CACHED : MAPPED;
    bool is_unified =
        d->profile.shares_host_memory && find_memory_type(d, allowed, LOCAL | MAPPED | CACHED) >= 0;
    return is_unified ? LOCAL | MAPPED | CACHED : LOCAL;
}

/* An integrated GPU's own heap may be a small part of the host's memory, and the rest is nearly as
 * fast. So when a heap is full, it goes on to the others. On a discrete GPU that would be far
 * slower than the caller expects. */
static VkResult allocate_in_some_heap(vk_device *d, const VkMemoryRequirements *needs,
                                      VkMemoryPropertyFlags flags, VkDeviceMemory *memory)
{
    const VkPhysicalDeviceMemoryProperties *all = &d->profile.memory;
    uint32_t allowed = needs->memoryTypeBits;
    for (int type = find_memory_type(d, allowed, flags); type >= 0;
         type = find_memory_type(d, allowed, flags & ~(uint32_t)LOCAL)) {
        VkMemoryAllocateInfo info = {VK_TYPE(MEMORY_ALLOCATE_INFO), .allocationSize = needs->size,
                                     .memoryTypeIndex = (uint32_t)type};
        VkResult result = d->vk.AllocateMemory(d->handle, &info, NULL, memory);
        if (result != VK_ERROR_OUT_OF_DEVICE_MEMORY || d->profile.is_discrete)
            return result;
        for (uint32_t i = 0; i < all->memoryTypeCount; i++) {
            if (all->memoryTypes[i].heapIndex == all->memoryTypes[type].heapIndex)
                allowed &= ~(1U << i);
        }
    }
    return VK_ERROR_OUT_OF_DEVICE_MEMORY;
}

ingot_status vk_allocate_memory(vk_device *d, const VkMemoryRequirements *needs,
                                VkMemoryPropertyFlags flags, VkDeviceMemory *memory,
                                ingot_error *error)
{
    IG_TRY(ig_check_not_lost(&d->base, error));
    char action[64];
    snprintf(action, sizeof action, "allocate %" PRIu64 " bytes", (uint64_t)needs->size);
    return vk_check_created(allocate_in_some_heap(d, needs, flags, memory), memory,
                            sizeof(VkDeviceMemory), action, error);
}

ingot_status vk_allocate_buffer(vk_device *d, uint64_t bytes, ig_memory memory, vk_buffer *buffer,
                                ingot_error *error)
{
    IG_TRY(ig_check_buffer(&d->base.properties.limits, bytes, error));
    buffer->head.bytes = ig_padded_bytes(bytes);
    VkBufferCreateInfo info = {
        VK_TYPE(BUFFER_CREATE_INFO), .size = buffer->head.bytes,
        .usage = VK_BUFFER_USAGE_STORAGE_BUFFER_BIT | VK_BUFFER_USAGE_UNIFORM_BUFFER_BIT |
                 VK_BUFFER_USAGE_TRANSFER_SRC_BIT | VK_BUFFER_USAGE_TRANSFER_DST_BIT};
    IG_TRY(VK_CREATE(d, Buffer, &info, &buffer->handle, "create a buffer", error));

    VkMemoryRequirements needs;
    d->vk.GetBufferMemoryRequirements(d->handle, buffer->handle, &needs);
    VkMemoryPropertyFlags flags = choose_flags(d, needs.memoryTypeBits, memory);
    IG_TRY(vk_allocate_memory(d, &needs, flags, &buffer->memory, error));
    VK_TRY(d->vk.BindBufferMemory(d->handle, buffer->handle, buffer->memory, 0), "create a buffer",
           error);
    void *mapped = NULL;
    if (flags & MAPPED)
        VK_TRY(d->vk.MapMemory(d->handle, buffer->memory, 0, VK_WHOLE_SIZE, 0, &mapped),
               "map a buffer", error);
    buffer->head.mapped = mapped;
    buffer->is_staged = !mapped;
    return INGOT_OK;
}

void vk_free_buffer(vk_device *d, vk_buffer *buffer)
{
    if (buffer->is_staged) /* a write to it may still be under way */
        vk_finish_transfers(d);
    if (buffer->is_borrowed)
        return;
    d->vk.DestroyBuffer(d->handle, buffer->handle, NULL);
    d->vk.FreeMemory(d->handle, buffer->memory, NULL);
}

ingot_status vk_buffer_create(ig_device *device, uint64_t bytes, ig_memory memory,
                              ig_buffer **result, ingot_error *error)
{
    vk_buffer *buffer = calloc(1, sizeof *buffer);
    if (!buffer)
        return ig_out_of_memory(error);
    ingot_status status = vk_allocate_buffer(vk_device_of(device), bytes, memory, buffer, error);
    if (status == INGOT_OK)
        *result = (ig_buffer *)buffer;
    else
        vk_buffer_destroy(device, (ig_buffer *)buffer);
    return status;
}

void vk_buffer_destroy(ig_device *device, ig_buffer *buffer)
{
    if (!buffer)
        return;
    vk_free_buffer(vk_device_of(device), vk_buffer_of(buffer));
    free(buffer);
}

/* NOLINTNEXTLINE(readability-non-const-parameter): other APIs can tell the size */
ingot_status vk_buffer_adopt(ig_device *device, uint64_t handle, uint64_t *bytes,
                             ig_buffer **result, ingot_error *error)
{
    (void)device;
    vk_buffer *buffer = calloc(1, sizeof *buffer);
    if (!buffer)
        return ig_out_of_memory(error);
    memcpy(&buffer->handle, &handle, sizeof handle);
    buffer->head.bytes = *bytes;
    buffer->is_staged = buffer->is_borrowed = true;
    *result = (ig_buffer *)buffer;
    return INGOT_OK;
}

uint64_t vk_buffer_handle(const ig_buffer *buffer)
{
    return (uint64_t)((const vk_buffer *)buffer)->handle;
}
