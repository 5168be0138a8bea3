/* Running on the application's own Vulkan device, and binding its buffers and images.
 *
 * The application's Vulkan objects must outlive the Ingot objects that use it, and be usable from
 * the queue's family. Ingot's work is ordered, by barriers of its own, with all other work on that
 * queue; semaphores order it with other queues. */
#ifndef INGOT_VULKAN_H
#define INGOT_VULKAN_H

#include <vulkan/vulkan_core.h>

#include "ingot/image.h"

#ifdef __cplusplus
extern "C" {
#endif

/* What to enable when creating a device. Ingot needs none of it, but is faster with it. */
typedef struct ingot_vulkan_features {
    uint32_t extension_count;
    const char *const *extensions;
    /* A chain for VkDeviceCreateInfo's pNext, which the caller may change. If you pass
     * VkPhysicalDeviceVulkan12Features or a similar struct, enable the same features there
     * instead. */
    void *chain;
} ingot_vulkan_features;

/* The instance must be for Vulkan 1.1 or later. A null `get_address` means the system loader's. */
INGOT_API ingot_status ingot_vulkan_features_create(PFN_vkGetInstanceProcAddr get_address,
                                                    VkInstance instance, VkPhysicalDevice physical,
                                                    ingot_vulkan_features **features,
                                                    ingot_error *error);
INGOT_API void ingot_vulkan_features_release(ingot_vulkan_features *features);

typedef struct ingot_vulkan_device {
    size_t size;
    PFN_vkGetInstanceProcAddr get_address; /* null means the system loader's */
    VkInstance instance;
    VkPhysicalDevice physical;
    VkDevice device;
    /* Read during the call, to learn which features are enabled. Null means none. */
    const VkDeviceCreateInfo *created_with;
    VkQueue queue;
    uint32_t queue_family; /* it must support compute */
    /* If another thread uses the queue: called before and after each of Ingot's uses of it. */
    void (*lock_queue)(void *context);
    void (*unlock_queue)(void *context);
    void *lock_context;
} ingot_vulkan_device;

INGOT_API ingot_status ingot_vulkan_wrap_device(const ingot_vulkan_device *own,
                                                const ingot_device_options *options,
                                                ingot_device **device, ingot_error *error);

/* A tensor of the type and shape of `like`, at `offset` in a buffer of `buffer_bytes` that has the
 * STORAGE_BUFFER, TRANSFER_SRC and TRANSFER_DST usages. Kernels use it in place if the offset is a
 * multiple of 256 bytes and the tensor's size is a multiple of 16; otherwise runs copy it on the
 * device. */
INGOT_API ingot_status ingot_vulkan_wrap_buffer(ingot_device *device, VkBuffer buffer,
                                                uint64_t buffer_bytes, uint64_t offset,
                                                const ingot_tensor *like,
                                                ingot_device_tensor **tensor, ingot_error *error);

/* Level 0 of a single-sampled 2D image, with the TRANSFER_SRC usage if it is to be read and
 * TRANSFER_DST if written. An image that Ingot reads must be in `layout`, and Ingot leaves every
 * image in it. An sRGB image's bytes are taken as they are. */
INGOT_API ingot_status ingot_vulkan_wrap_image(ingot_device *device, VkImage own,
                                               const ingot_image_shape *shape, VkImageLayout layout,
                                               ingot_image **image, ingot_error *error);

/* The Vulkan object behind a tensor or an image. Ingot's own images can be sampled, and are in the
 * GENERAL layout. */
INGOT_API ingot_status ingot_vulkan_buffer_of(ingot_device_tensor *tensor, VkBuffer *buffer,
                                              uint64_t *offset, ingot_error *error);
INGOT_API ingot_status ingot_vulkan_image_of(ingot_image *image, VkImage *own, ingot_error *error);

/* Makes the device's later work wait for a semaphore, or signals one after its earlier work.
 * Neither blocks. `value` is a timeline semaphore's, and 0 for a binary one. */
INGOT_API ingot_status ingot_vulkan_wait_semaphore(ingot_device *device, VkSemaphore semaphore,
                                                   uint64_t value, ingot_error *error);
INGOT_API ingot_status ingot_vulkan_signal_semaphore(ingot_device *device, VkSemaphore semaphore,
                                                     uint64_t value, ingot_error *error);

#ifdef __cplusplus
}
#endif
#endif
