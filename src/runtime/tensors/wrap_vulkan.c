/* The public calls on the application's own Vulkan objects. */
#include <stdlib.h>

#include "devices/vulkan/context.h"
#include "runtime/tensors/resident.h"

ingot_status ingot_vulkan_features_create(PFN_vkGetInstanceProcAddr get_address,
                                          VkInstance instance, VkPhysicalDevice physical,
                                          ingot_vulkan_features **features, ingot_error *error)
{
    IG_REQUIRE(features, error);
    *features = NULL;
    IG_REQUIRE(instance, error);
    IG_REQUIRE(physical, error);
    vk_api vk = {.find = get_address, .instance = instance};
    vk_profile profile;
    int index;
    ingot_status status = vk_open_api(&vk, error);
    if (status == INGOT_OK)
        status = vk_find_profile(&vk, physical, NULL, &profile, &index, error);
    if (status == INGOT_OK)
        status = vk_list_features(&profile, features, error);
    vk_close_api(&vk);
    return status;
}

void ingot_vulkan_features_release(ingot_vulkan_features *features)
{
    free(features);
}

ingot_status ingot_vulkan_wrap_device(const ingot_vulkan_device *own,
                                      const ingot_device_options *options, ingot_device **device,
                                      ingot_error *error)
{
    IG_REQUIRE(device, error);
    *device = NULL;
    IG_REQUIRE(own, error);
    ingot_vulkan_device given;
    IG_TRY(ig_read_options(&given, sizeof given, own, error));
    IG_REQUIRE(given.instance, error);
    IG_REQUIRE(given.physical, error);
    IG_REQUIRE(given.device, error);
    IG_REQUIRE(given.queue, error);
    if (!given.lock_queue != !given.unlock_queue)
        return ig_fail(error, INGOT_INVALID_ARGUMENT,
                       "`lock_queue` and `unlock_queue` must be given together");
    return ig_adopt_device("vulkan", &given, options, device, error);
}

ingot_status ingot_vulkan_wrap_buffer(ingot_device *device, VkBuffer buffer, uint64_t buffer_bytes,
                                      uint64_t offset, const ingot_tensor *like,
                                      ingot_device_tensor **tensor, ingot_error *error)
{
    return ig_borrow_buffer("vulkan", device, (uint64_t)buffer, buffer_bytes, offset, like, tensor,
                            error);
}

ingot_status ingot_vulkan_wrap_image(ingot_device *device, VkImage own,
                                     const ingot_image_shape *shape, VkImageLayout layout,
                                     ingot_image **image, ingot_error *error)
{
    IG_REQUIRE(image, error);
    *image = NULL;
    IG_REQUIRE(shape, error);
    return ig_borrow_image("vulkan", device, (uint64_t)own, *shape, (int)layout, image, error);
}

/* Vulkan's handles have 64 bits, whether or not they are pointers. */
static ingot_status get_handle(const ingot_device_tensor *tensor, void *handle, uint64_t *offset,
                               ingot_error *error)
{
    IG_REQUIRE(handle, error);
    uint64_t bits;
    IG_TRY(ig_handle_of("vulkan", tensor, &bits, offset, error));
    memcpy(handle, &bits, sizeof bits);
    return INGOT_OK;
}

ingot_status ingot_vulkan_buffer_of(ingot_device_tensor *tensor, VkBuffer *buffer, uint64_t *offset,
                                    ingot_error *error)
{
    return get_handle(tensor, buffer, offset, error);
}

ingot_status ingot_vulkan_image_of(ingot_image *image, VkImage *own, ingot_error *error)
{
    return get_handle((ingot_device_tensor *)image, own, NULL, error);
}

static ingot_status synchronize(ingot_device *device, VkSemaphore semaphore, uint64_t value,
                                bool signals, ingot_error *error)
{
    IG_TRY(ig_check_api("vulkan", device, error));
    IG_REQUIRE(semaphore, error);
    return vk_enqueue_semaphore(vk_device_of(device->device), semaphore, value, signals, error);
}

ingot_status ingot_vulkan_wait_semaphore(ingot_device *device, VkSemaphore semaphore,
                                         uint64_t value, ingot_error *error)
{
    return synchronize(device, semaphore, value, false, error);
}

ingot_status ingot_vulkan_signal_semaphore(ingot_device *device, VkSemaphore semaphore,
                                           uint64_t value, ingot_error *error)
{
    return synchronize(device, semaphore, value, true, error);
}
