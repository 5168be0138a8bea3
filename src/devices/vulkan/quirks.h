/* Known faults of particular Vulkan drivers, which Ingot works around. */
#ifndef IG_DEVICES_VULKAN_QUIRKS_H
#define IG_DEVICES_VULKAN_QUIRKS_H

#include "devices/vulkan/query.h"

/* Lavapipe offers cooperative matrices at any subgroup size, but crashes on them unless it is 8. */
static inline bool vk_has_broken_matrices(const vk_report *r)
{
    return r->driver.driverID == VK_DRIVER_ID_MESA_LLVMPIPE && r->subgroup.subgroupSize != 8;
}

/* Older lavapipes guard against hangs by silently leaving every loop once a thread has run this
 * many iterations. They report no usable driver version, so the API version stands in. 0 for no
 * limit. */
static inline uint32_t vk_max_loop_iterations(const vk_report *r)
{
    bool is_older = VK_API_VERSION_MINOR(r->core.properties.apiVersion) < 4;
    return r->driver.driverID == VK_DRIVER_ID_MESA_LLVMPIPE && is_older ? 65535 : 0;
}

#endif
