/* Turns what the driver reports into the ig_limits that the planner and the kernel generators read.
 */
#ifndef IG_DEVICES_VULKAN_DEVICE_LIMITS_H
#define IG_DEVICES_VULKAN_DEVICE_LIMITS_H

#include "devices/vulkan/properties.h"
#include "devices/vulkan/query.h"

/* Sets the size limits, the subgroup size and the cooperative matrix shape. */
IG_MUST_CHECK ingot_status vk_set_limits(const vk_api *vk, vk_profile *profile, const vk_report *r,
                                         ingot_error *error);

#endif
