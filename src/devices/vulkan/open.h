/* Creates the logical device, with the optional features that its profile uses. */
#ifndef IG_DEVICES_VULKAN_OPEN_H
#define IG_DEVICES_VULKAN_OPEN_H

#include "devices/vulkan/properties.h"
#include "ingot/vulkan.h"

/* Lists the extensions and features that the profile uses. The caller frees the list. */
IG_MUST_CHECK ingot_status vk_list_features(const vk_profile *profile, ingot_vulkan_features **list,
                                            ingot_error *error);
/* Enables those features and no others. */
IG_MUST_CHECK ingot_status vk_create_device(const vk_api *vk, const vk_profile *profile,
                                            VkDevice *device, ingot_error *error);

#endif
