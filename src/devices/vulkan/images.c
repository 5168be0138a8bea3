/* Images, and the copies that travel with a submission. Kernels never see an image. */
#include <stdlib.h>

#include "devices/vulkan/context.h"

typedef struct vk_image {
    VkImage handle;
    VkDeviceMemory memory;
    ingot_image_shape shape;
    VkImageLayout layout; /* its layout between copies */
    bool is_borrowed;
} vk_image;

/* It also waits for all earlier work on the image, and holds back all later work. */
static void change_layout(vk_device *d, VkCommandBuffer commands, const vk_image *image,
                          VkImageLayout from, VkImageLayout to)
{
    VkImageMemoryBarrier barrier = {VK_TYPE(IMAGE_MEMORY_BARRIER),
                                    .srcAccessMask = VK_ACCESS_MEMORY_WRITE_BIT,
                                    .dstAccessMask =
                                        VK_ACCESS_MEMORY_READ_BIT | VK_ACCESS_MEMORY_WRITE_BIT,
                                    .oldLayout = from,
                                    .newLayout = to,
                                    .srcQueueFamilyIndex = VK_QUEUE_FAMILY_IGNORED,
                                    .dstQueueFamilyIndex = VK_QUEUE_FAMILY_IGNORED,
                                    .image = image->handle,
                                    .subresourceRange = {.aspectMask = VK_IMAGE_ASPECT_COLOR_BIT,
                                                         .baseMipLevel = 0,
                                                         .levelCount = 1,
                                                         .baseArrayLayer = 0,
                                                         .layerCount = image->shape.layers}};
    d->vk.CmdPipelineBarrier(commands, VK_PIPELINE_STAGE_ALL_COMMANDS_BIT,
                             VK_PIPELINE_STAGE_ALL_COMMANDS_BIT, 0, 0, NULL, 0, NULL, 1, &barrier);
}

/* ---- Creating and adopting ---- */

static ingot_status create_handle(vk_device *d, vk_image *image, ingot_error *error)
{
    static const VkFormat formats[] = {[INGOT_RGBA8] = VK_FORMAT_R8G8B8A8_UNORM,
                                       [INGOT_BGRA8] = VK_FORMAT_B8G8R8A8_UNORM,
                                       [INGOT_RGBA16F] = VK_FORMAT_R16G16B16A16_SFLOAT,
                                       [INGOT_RGBA32F] = VK_FORMAT_R32G32B32A32_SFLOAT};
    const ingot_image_shape *shape = &image->shape;
    VkImageCreateInfo info = {VK_TYPE(IMAGE_CREATE_INFO),
                              .imageType = VK_IMAGE_TYPE_2D,
                              .format = formats[shape->format],
                              .extent = {shape->width, shape->height, 1},
                              .mipLevels = 1,
                              .arrayLayers = shape->layers,
                              .samples = VK_SAMPLE_COUNT_1_BIT,
                              .usage = VK_IMAGE_USAGE_TRANSFER_SRC_BIT |
                                       VK_IMAGE_USAGE_TRANSFER_DST_BIT |
                                       VK_IMAGE_USAGE_SAMPLED_BIT};
    VkImageFormatProperties most;
    VK_TRY(d->vk.GetPhysicalDeviceImageFormatProperties(
               d->profile.physical, info.format, info.imageType, info.tiling, info.usage, 0, &most),
           "use that image format", error);
    IG_TRY(ig_check_image(shape, most.maxExtent.width, most.maxExtent.height, most.maxArrayLayers,
                          error));
    return VK_CREATE(d, Image, &info, &image->handle, "create an image", error);
}

static ingot_status record_and_run(vk_device *d, const vk_image *image, VkCommandPool pool,
                                   VkFence fence, ingot_error *error)
{
    VkCommandBuffer commands;
    VkCommandBufferBeginInfo begin = {VK_TYPE(COMMAND_BUFFER_BEGIN_INFO)};
    IG_TRY(vk_allocate_commands(d, pool, &commands, error));
    VK_TRY(d->vk.BeginCommandBuffer(commands, &begin), "record commands", error);
    change_layout(d, commands, image, VK_IMAGE_LAYOUT_UNDEFINED, image->layout);
    VK_TRY(d->vk.EndCommandBuffer(commands), "record commands", error);
    IG_TRY(vk_enqueue(d, &commands, 1, fence, error));
    return vk_await(d, fence, error);
}

static ingot_status set_up(vk_device *d, vk_image *image, ingot_error *error)
{
    IG_TRY(create_handle(d, image, error));
    VkMemoryRequirements needs;
    d->vk.GetImageMemoryRequirements(d->handle, image->handle, &needs);
    IG_TRY(
        vk_allocate_memory(d, &needs, VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT, &image->memory, error));
    VK_TRY(d->vk.BindImageMemory(d->handle, image->handle, image->memory, 0), "create an image",
           error);
    VkCommandPool pool;
    VkFence fence;
    IG_TRY(vk_create_command_pool(d, 0, &pool, error));
    ingot_status status = vk_create_fence(d, &fence, error);
    if (status == INGOT_OK)
        status = record_and_run(d, image, pool, fence, error);
    d->vk.DestroyFence(d->handle, fence, NULL);
    d->vk.DestroyCommandPool(d->handle, pool, NULL);
    return status;
}

ingot_status vk_image_create(ig_device *device, const ingot_image_shape *shape, ig_image **result,
                             ingot_error *error)
{
    vk_image *image = malloc(sizeof *image);
    if (!image)
        return ig_out_of_memory(error);
    *image = (vk_image){.shape = *shape, .layout = VK_IMAGE_LAYOUT_GENERAL};
    ingot_status status = set_up(vk_device_of(device), image, error);
    if (status == INGOT_OK)
        *result = (ig_image *)image;
    else
        vk_image_destroy(device, (ig_image *)image);
    return status;
}

ingot_status vk_image_adopt(ig_device *device, uint64_t handle, int layout,
                            ingot_image_shape *shape, ig_image **result, ingot_error *error)
{
    (void)device;
    if (layout == VK_IMAGE_LAYOUT_UNDEFINED || layout == VK_IMAGE_LAYOUT_PREINITIALIZED)
        return ig_fail(error, INGOT_INVALID_ARGUMENT,
                       "an image cannot be left in the UNDEFINED or the PREINITIALIZED layout");
    vk_image *image = malloc(sizeof *image);
    if (!image)
        return ig_out_of_memory(error);
    shape->layers += shape->layers == 0;
    *image = (vk_image){.shape = *shape, .layout = (VkImageLayout)layout, .is_borrowed = true};
    memcpy(&image->handle, &handle, sizeof handle);
    *result = (ig_image *)image;
    return INGOT_OK;
}

uint64_t vk_image_handle(const ig_image *image)
{
    return (uint64_t)((const vk_image *)image)->handle;
}

void vk_image_destroy(ig_device *device, ig_image *handle)
{
    vk_device *d = vk_device_of(device);
    vk_image *image = (vk_image *)handle;
    if (!image->is_borrowed) {
        d->vk.DestroyImage(d->handle, image->handle, NULL);
        d->vk.FreeMemory(d->handle, image->memory, NULL);
    }
    free(image);
}

/* ---- Copies ---- */

static void record_image_copy(vk_device *d, VkCommandBuffer commands, const ig_transfer *t)
{
    const vk_image *image = (const vk_image *)(t->to_image ? t->to_image : t->from_image);
    ig_span span = t->to_image ? t->from : t->to;
    VkBuffer buffer = vk_buffer_of(span.buffer)->handle;
    VkBufferImageCopy all = {.bufferOffset = span.offset,
                             .imageSubresource = {.aspectMask = VK_IMAGE_ASPECT_COLOR_BIT,
                                                  .mipLevel = 0,
                                                  .baseArrayLayer = 0,
                                                  .layerCount = image->shape.layers},
                             .imageExtent = {image->shape.width, image->shape.height, 1}};
    VkImageLayout layout =
        t->to_image ? VK_IMAGE_LAYOUT_TRANSFER_DST_OPTIMAL : VK_IMAGE_LAYOUT_TRANSFER_SRC_OPTIMAL;
    /* All of it is about to be written, so it may be in any layout, as a new image is. */
    change_layout(d, commands, image, t->to_image ? VK_IMAGE_LAYOUT_UNDEFINED : image->layout,
                  layout);
    if (t->to_image)
        d->vk.CmdCopyBufferToImage(commands, buffer, image->handle, layout, 1, &all);
    else
        d->vk.CmdCopyImageToBuffer(commands, image->handle, layout, buffer, 1, &all);
    change_layout(d, commands, image, layout, image->layout);
}

void vk_record_transfers(vk_device *d, VkCommandBuffer commands, ig_transfers transfers)
{
    for (size_t i = 0; i < transfers.count; i++) {
        const ig_transfer *t = &transfers.items[i];
        vk_barrier(d, commands, VK_KERNELS | VK_COPIES | VK_APPLICATION, VK_COPIES);
        if (t->from_image || t->to_image)
            record_image_copy(d, commands, t);
        else
            d->vk.CmdCopyBuffer(commands, vk_buffer_of(t->from.buffer)->handle,
                                vk_buffer_of(t->to.buffer)->handle, 1,
                                &(VkBufferCopy){t->from.offset, t->to.offset, t->from.bytes});
    }
    if (transfers.count > 0)
        vk_barrier(d, commands, VK_COPIES, VK_KERNELS | VK_PARAMETERS | VK_HOST | VK_APPLICATION);
}
