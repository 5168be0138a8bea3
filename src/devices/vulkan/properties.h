/* Lists the usable physical devices, with a profile of each: its properties and limits, its queue
 * family, and the SPIR-V that it accepts. */
#ifndef IG_DEVICES_VULKAN_PROPERTIES_H
#define IG_DEVICES_VULKAN_PROPERTIES_H

#include "devices/device.h"
#include "devices/vulkan/loader.h"
#include "emit/spirv.h"

typedef struct vk_profile {
    VkPhysicalDevice physical;
    ig_device_properties properties;
    ig_spirv_target spirv; /* what to enable; kernels follow `properties.code` */
    VkPhysicalDeviceMemoryProperties memory;
    uint32_t queue_family;
    uint32_t timestamp_bits; /* 0 if the queue has no clock */
    double nanoseconds_per_tick;
    bool is_discrete;
    bool is_portability_subset; /* as MoltenVK is */
    bool shares_host_memory;
    bool can_require_subgroup_size; /* otherwise it has only one */
    bool has_statistics;            /* of each pipeline, with its spills */
} vk_profile;

/* The devices that have Vulkan 1.1 and a compute queue; it fails if there is none. */
IG_MUST_CHECK ingot_status vk_list_profiles(const vk_api *vk, vk_profile profiles[IG_MAX_DEVICES],
                                            size_t *count, ingot_error *error);
/* Finds the profile of the application's device, and its index in that list. Unless `enabled` is
 * null, the profile has only the features that `enabled` turns on. */
IG_MUST_CHECK ingot_status vk_find_profile(const vk_api *vk, VkPhysicalDevice physical,
                                           const VkDeviceCreateInfo *enabled, vk_profile *profile,
                                           int *index, ingot_error *error);
/* False if there is no such family, or it cannot compute. */
bool vk_use_queue_family(const vk_api *vk, vk_profile *profile, uint32_t family);
/* Imposes the limits of a small phone GPU, and drops every optional feature. */
void vk_restrict_to_phone(vk_profile *profile);

#endif
