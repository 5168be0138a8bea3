/* What each physical device can do, and which of its optional features Ingot turns on. */
#ifndef IG_DEVICES_VULKAN_PROPERTIES_H
#define IG_DEVICES_VULKAN_PROPERTIES_H

#include "devices/device.h"
#include "devices/vulkan/loader.h"
#include "emit/spirv.h"
#include "ingot/vulkan.h"

typedef struct vk_profile {
    VkPhysicalDevice physical;
    ig_device_properties properties;
    ig_spirv_target spirv;
    VkPhysicalDeviceMemoryProperties memory;
    ig_key compiler; /* devices that share it can share compiled pipelines */
    uint32_t queue_family;
    uint32_t timestamp_bits; /* 0 if the queue has no clock */
    double nanoseconds_per_tick;
    uint32_t max_loop_rounds; /* for one thread, over all its loops; 0 for no limit */
    bool shares_host_memory;
    bool can_require_subgroup_size; /* otherwise it has only one */
} vk_profile;

/* The devices that have Vulkan 1.1 and a compute queue; it fails if there is none. */
IG_MUST_CHECK ingot_status vk_list_profiles(const vk_api *vk, vk_profile profiles[IG_MAX_DEVICES],
                                            size_t *count, ingot_error *error);
/* That of the application's device, and its place among those. Unless `enabled` is null, it claims
 * only the features that a device made with it has. */
IG_MUST_CHECK ingot_status vk_find_profile(const vk_api *vk, VkPhysicalDevice physical,
                                           const VkDeviceCreateInfo *enabled, vk_profile *profile,
                                           int *index, ingot_error *error);
/* False if there is no such family, or it cannot compute. */
bool vk_use_queue_family(const vk_api *vk, vk_profile *profile, uint32_t family);
/* The features that the profile claims. The caller frees the list. */
IG_MUST_CHECK ingot_status vk_list_features(const vk_profile *profile, ingot_vulkan_features **list,
                                            ingot_error *error);
void vk_restrict_to_phone(vk_profile *profile);
/* With the features that the profile claims, and no others. */
IG_MUST_CHECK ingot_status vk_create_device(const vk_api *vk, const vk_profile *profile,
                                            VkDevice *device, ingot_error *error);

#endif
