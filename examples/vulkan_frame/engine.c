#include "engine.h"

#include <stdio.h>
#include <stdlib.h>

#define TYPE(name) .sType = VK_STRUCTURE_TYPE_##name
#define CHECK(call) require((call) >= VK_SUCCESS, #call)

enum { PICTURE_BYTES = WIDTH * HEIGHT * 4, MAX_LISTED = 16 };

static void require(bool has_worked, const char *what)
{
    if (has_worked)
        return;
    fprintf(stderr, "this failed: %s\n", what);
    exit(1);
}

/* ---- The device ---- */

/* The first device that can draw and compute in one queue, and a real GPU if there is one. Gives
 * the number of queues in that family. */
static uint32_t choose_device(engine *e)
{
    VkPhysicalDevice devices[MAX_LISTED];
    uint32_t device_count = MAX_LISTED, queue_count = 0;
    CHECK(vkEnumeratePhysicalDevices(e->instance, &device_count, devices));
    bool has_gpu = false;
    for (uint32_t d = 0; d < device_count && !has_gpu; d++) {
        const VkQueueFlags needed = VK_QUEUE_GRAPHICS_BIT | VK_QUEUE_COMPUTE_BIT;
        VkPhysicalDeviceProperties properties;
        VkQueueFamilyProperties families[MAX_LISTED];
        uint32_t family = 0, family_count = MAX_LISTED;
        vkGetPhysicalDeviceProperties(devices[d], &properties);
        vkGetPhysicalDeviceQueueFamilyProperties(devices[d], &family_count, families);
        while (family < family_count && (families[family].queueFlags & needed) != needed)
            family++;
        if (family == family_count)
            continue;
        e->physical = devices[d];
        e->family = family;
        queue_count = families[family].queueCount;
        has_gpu = properties.deviceType != VK_PHYSICAL_DEVICE_TYPE_CPU;
    }
    require(queue_count > 0, "finding a device that can draw");
    return queue_count;
}

static void create_device(engine *e)
{
    static const float priorities[] = {0.5F, 0.5F};
    VkApplicationInfo application = {TYPE(APPLICATION_INFO), .apiVersion = VK_API_VERSION_1_1};
    VkInstanceCreateInfo instance = {TYPE(INSTANCE_CREATE_INFO), .pApplicationInfo = &application};
    CHECK(vkCreateInstance(&instance, NULL, &e->instance));
    uint32_t queue_count = choose_device(e) > 1 ? 2 : 1;

    /* Ingot lists the features that make it faster; an engine adds its own extensions and features
     * to these. */
    ingot_error error;
    require(ingot_vulkan_features_create(vkGetInstanceProcAddr, e->instance, e->physical,
                                         &e->features, &error) == INGOT_OK,
            error.message);
    e->queue_info =
        (VkDeviceQueueCreateInfo){TYPE(DEVICE_QUEUE_CREATE_INFO), .queueFamilyIndex = e->family,
                                  .queueCount = queue_count, .pQueuePriorities = priorities};
    e->device_info = (VkDeviceCreateInfo){TYPE(DEVICE_CREATE_INFO),
                                          .pNext = e->features->chain,
                                          .queueCreateInfoCount = 1,
                                          .pQueueCreateInfos = &e->queue_info,
                                          .enabledExtensionCount = e->features->extension_count,
                                          .ppEnabledExtensionNames = e->features->extensions};
    CHECK(vkCreateDevice(e->physical, &e->device_info, NULL, &e->device));
    vkGetDeviceQueue(e->device, e->family, 0, &e->queue);
    vkGetDeviceQueue(e->device, e->family, queue_count - 1, &e->spare_queue);
}

/* ---- Resources ---- */

static VkDeviceMemory allocate(engine *e, VkMemoryRequirements needs, VkMemoryPropertyFlags flags)
{
    VkPhysicalDeviceMemoryProperties kinds;
    vkGetPhysicalDeviceMemoryProperties(e->physical, &kinds);
    VkMemoryAllocateInfo info = {TYPE(MEMORY_ALLOCATE_INFO), .allocationSize = needs.size};
    while (!(needs.memoryTypeBits >> info.memoryTypeIndex & 1) ||
           (kinds.memoryTypes[info.memoryTypeIndex].propertyFlags & flags) != flags)
        info.memoryTypeIndex++;
    VkDeviceMemory memory;
    CHECK(vkAllocateMemory(e->device, &info, NULL, &memory));
    return memory;
}

static picture create_picture(engine *e, VkImageUsageFlags usage)
{
    VkImageCreateInfo info = {TYPE(IMAGE_CREATE_INFO),
                              .imageType = VK_IMAGE_TYPE_2D,
                              .format = VK_FORMAT_R8G8B8A8_UNORM,
                              .extent = {WIDTH, HEIGHT, 1},
                              .mipLevels = 1,
                              .arrayLayers = 1,
                              .samples = VK_SAMPLE_COUNT_1_BIT,
                              .usage = usage | VK_IMAGE_USAGE_SAMPLED_BIT |
                                       VK_IMAGE_USAGE_TRANSFER_SRC_BIT};
    picture p;
    VkMemoryRequirements needs;
    CHECK(vkCreateImage(e->device, &info, NULL, &p.image));
    vkGetImageMemoryRequirements(e->device, p.image, &needs);
    p.memory = allocate(e, needs, VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT);
    CHECK(vkBindImageMemory(e->device, p.image, p.memory, 0));
    return p;
}

static void create_screen(engine *e)
{
    VkBufferCreateInfo info = {TYPE(BUFFER_CREATE_INFO), .size = (VkDeviceSize)2 * PICTURE_BYTES,
                               .usage = VK_BUFFER_USAGE_TRANSFER_DST_BIT};
    VkMemoryRequirements needs;
    CHECK(vkCreateBuffer(e->device, &info, NULL, &e->screen));
    vkGetBufferMemoryRequirements(e->device, e->screen, &needs);
    e->screen_memory = allocate(
        e, needs, VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT);
    CHECK(vkBindBufferMemory(e->device, e->screen, e->screen_memory, 0));
}

static void create_pass(engine *e)
{
    VkImageViewCreateInfo view = {TYPE(IMAGE_VIEW_CREATE_INFO), .image = e->frame.image,
                                  .viewType = VK_IMAGE_VIEW_TYPE_2D,
                                  .format = VK_FORMAT_R8G8B8A8_UNORM,
                                  .subresourceRange = {VK_IMAGE_ASPECT_COLOR_BIT, 0, 1, 0, 1}};
    CHECK(vkCreateImageView(e->device, &view, NULL, &e->view));
    VkAttachmentDescription target = {.format = view.format,
                                      .samples = VK_SAMPLE_COUNT_1_BIT,
                                      .loadOp = VK_ATTACHMENT_LOAD_OP_CLEAR,
                                      .stencilLoadOp = VK_ATTACHMENT_LOAD_OP_DONT_CARE,
                                      .finalLayout = VK_IMAGE_LAYOUT_SHADER_READ_ONLY_OPTIMAL};
    VkAttachmentReference colour = {0, VK_IMAGE_LAYOUT_COLOR_ATTACHMENT_OPTIMAL};
    VkSubpassDescription subpass = {.colorAttachmentCount = 1, .pColorAttachments = &colour};
    VkRenderPassCreateInfo pass = {TYPE(RENDER_PASS_CREATE_INFO), .attachmentCount = 1,
                                   .pAttachments = &target, .subpassCount = 1,
                                   .pSubpasses = &subpass};
    CHECK(vkCreateRenderPass(e->device, &pass, NULL, &e->pass));
    VkFramebufferCreateInfo framebuffer = {TYPE(FRAMEBUFFER_CREATE_INFO),
                                           .renderPass = e->pass,
                                           .attachmentCount = 1,
                                           .pAttachments = &e->view,
                                           .width = WIDTH,
                                           .height = HEIGHT,
                                           .layers = 1};
    CHECK(vkCreateFramebuffer(e->device, &framebuffer, NULL, &e->framebuffer));
}

void engine_start(engine *e)
{
    create_device(e);
    e->frame = create_picture(e, VK_IMAGE_USAGE_COLOR_ATTACHMENT_BIT);
    e->result = create_picture(e, VK_IMAGE_USAGE_TRANSFER_DST_BIT);
    create_screen(e);
    create_pass(e);
    VkSemaphoreCreateInfo semaphore = {TYPE(SEMAPHORE_CREATE_INFO)};
    CHECK(vkCreateSemaphore(e->device, &semaphore, NULL, &e->drawn));
    CHECK(vkCreateSemaphore(e->device, &semaphore, NULL, &e->filtered));
    VkCommandPoolCreateInfo pool = {TYPE(COMMAND_POOL_CREATE_INFO),
                                    .flags = VK_COMMAND_POOL_CREATE_RESET_COMMAND_BUFFER_BIT,
                                    .queueFamilyIndex = e->family};
    CHECK(vkCreateCommandPool(e->device, &pool, NULL, &e->pool));
    VkCommandBufferAllocateInfo commands = {TYPE(COMMAND_BUFFER_ALLOCATE_INFO),
                                            .commandPool = e->pool, .commandBufferCount = 1};
    CHECK(vkAllocateCommandBuffers(e->device, &commands, &e->drawing));
    CHECK(vkAllocateCommandBuffers(e->device, &commands, &e->showing));
}

void engine_stop(engine *e)
{
    vkDeviceWaitIdle(e->device);
    vkDestroyCommandPool(e->device, e->pool, NULL);
    vkDestroySemaphore(e->device, e->drawn, NULL);
    vkDestroySemaphore(e->device, e->filtered, NULL);
    vkDestroyFramebuffer(e->device, e->framebuffer, NULL);
    vkDestroyRenderPass(e->device, e->pass, NULL);
    vkDestroyImageView(e->device, e->view, NULL);
    vkDestroyBuffer(e->device, e->screen, NULL);
    vkDestroyImage(e->device, e->frame.image, NULL);
    vkDestroyImage(e->device, e->result.image, NULL);
    vkFreeMemory(e->device, e->screen_memory, NULL);
    vkFreeMemory(e->device, e->frame.memory, NULL);
    vkFreeMemory(e->device, e->result.memory, NULL);
    vkDestroyDevice(e->device, NULL);
    ingot_vulkan_features_release(e->features);
    vkDestroyInstance(e->instance, NULL);
}

/* ---- A frame ---- */

static void begin(VkCommandBuffer commands)
{
    VkCommandBufferBeginInfo info = {TYPE(COMMAND_BUFFER_BEGIN_INFO)};
    CHECK(vkBeginCommandBuffer(commands, &info));
}

void engine_draw(engine *e, int time)
{
    const VkClearValue sky = {{{0.4F, 0.5F, 0.6F, 1}}};
    VkRenderPassBeginInfo pass = {
        TYPE(RENDER_PASS_BEGIN_INFO),         .renderPass = e->pass, .framebuffer = e->framebuffer,
        .renderArea.extent = {WIDTH, HEIGHT}, .clearValueCount = 1,  .pClearValues = &sky};
    begin(e->drawing);
    vkCmdBeginRenderPass(e->drawing, &pass, VK_SUBPASS_CONTENTS_INLINE);
    for (int i = 0; i < 12; i++) { /* coloured rectangles, which take no shaders */
        const VkClearColorValue colour = {
            {(float)i / 12, (float)(i % 3) / 2, (float)(i % 5) / 4, 1}};
        VkClearAttachment paint = {VK_IMAGE_ASPECT_COLOR_BIT, .clearValue.color = colour};
        VkClearRect box = {{{(47 * i + 5 * time) % (WIDTH - 70), 16 * i}, {70, 50}}, 0, 1};
        vkCmdClearAttachments(e->drawing, 1, &paint, 1, &box);
    }
    vkCmdEndRenderPass(e->drawing);
    CHECK(vkEndCommandBuffer(e->drawing));
    VkSubmitInfo submit = {TYPE(SUBMIT_INFO), .commandBufferCount = 1,
                           .pCommandBuffers = &e->drawing, .signalSemaphoreCount = 1,
                           .pSignalSemaphores = &e->drawn};
    CHECK(vkQueueSubmit(e->queue, 1, &submit, VK_NULL_HANDLE));
}

/* It is left in another layout, as each frame overwrites all of both pictures. */
static void copy_to_screen(engine *e, VkImage image, VkDeviceSize offset)
{
    VkImageMemoryBarrier barrier = {TYPE(IMAGE_MEMORY_BARRIER),
                                    .dstAccessMask = VK_ACCESS_TRANSFER_READ_BIT,
                                    .oldLayout = VK_IMAGE_LAYOUT_SHADER_READ_ONLY_OPTIMAL,
                                    .newLayout = VK_IMAGE_LAYOUT_TRANSFER_SRC_OPTIMAL,
                                    .srcQueueFamilyIndex = VK_QUEUE_FAMILY_IGNORED,
                                    .dstQueueFamilyIndex = VK_QUEUE_FAMILY_IGNORED,
                                    .image = image,
                                    .subresourceRange = {VK_IMAGE_ASPECT_COLOR_BIT, 0, 1, 0, 1}};
    vkCmdPipelineBarrier(e->showing, VK_PIPELINE_STAGE_TRANSFER_BIT, VK_PIPELINE_STAGE_TRANSFER_BIT,
                         0, 0, NULL, 0, NULL, 1, &barrier);
    VkBufferImageCopy all = {offset, .imageSubresource = {VK_IMAGE_ASPECT_COLOR_BIT, 0, 0, 1},
                             .imageExtent = {WIDTH, HEIGHT, 1}};
    vkCmdCopyImageToBuffer(e->showing, image, barrier.newLayout, e->screen, 1, &all);
}

void engine_show(engine *e)
{
    const VkPipelineStageFlags stage = VK_PIPELINE_STAGE_TRANSFER_BIT;
    VkMemoryBarrier to_host = {TYPE(MEMORY_BARRIER), .srcAccessMask = VK_ACCESS_TRANSFER_WRITE_BIT,
                               .dstAccessMask = VK_ACCESS_HOST_READ_BIT};
    begin(e->showing);
    copy_to_screen(e, e->frame.image, 0);
    copy_to_screen(e, e->result.image, PICTURE_BYTES);
    vkCmdPipelineBarrier(e->showing, stage, VK_PIPELINE_STAGE_HOST_BIT, 0, 1, &to_host, 0, NULL, 0,
                         NULL);
    CHECK(vkEndCommandBuffer(e->showing));
    VkSubmitInfo submit = {
        TYPE(SUBMIT_INFO),           .waitSemaphoreCount = 1, .pWaitSemaphores = &e->filtered,
        .pWaitDstStageMask = &stage, .commandBufferCount = 1, .pCommandBuffers = &e->showing};
    CHECK(vkQueueSubmit(e->queue, 1, &submit, VK_NULL_HANDLE));
    CHECK(vkQueueWaitIdle(e->queue));
}

static bool save(const unsigned char *texels, const char *path)
{
    FILE *file = fopen(path, "wb");
    bool has_worked = file && fprintf(file, "P6\n%d %d\n255\n", WIDTH, HEIGHT) > 0;
    for (size_t at = 0; has_worked && at < PICTURE_BYTES; at += 4)
        has_worked = fwrite(texels + at, 3, 1, file) == 1;
    has_worked &= file && fclose(file) == 0;
    if (!has_worked)
        perror(path);
    return has_worked;
}

bool engine_save(engine *e, const char *frame_path, const char *result_path)
{
    void *screen;
    CHECK(vkMapMemory(e->device, e->screen_memory, 0, VK_WHOLE_SIZE, 0, &screen));
    bool has_worked =
        save(screen, frame_path) && save((unsigned char *)screen + PICTURE_BYTES, result_path);
    vkUnmapMemory(e->device, e->screen_memory);
    return has_worked;
}
