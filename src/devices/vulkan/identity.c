#include "devices/vulkan/identity.h"

enum { NVIDIA_VENDOR_ID = 0x10de };

static ig_driver_kind kind_of_driver(const vk_report *r)
{
    switch (r->driver.driverID) {
    case VK_DRIVER_ID_MESA_RADV:
        return IG_DRIVER_RADV;
    case VK_DRIVER_ID_AMD_PROPRIETARY:
    case VK_DRIVER_ID_AMD_OPEN_SOURCE:
        return IG_DRIVER_AMD_VULKAN;
    case VK_DRIVER_ID_INTEL_OPEN_SOURCE_MESA:
        return IG_DRIVER_ANV;
    case VK_DRIVER_ID_INTEL_PROPRIETARY_WINDOWS:
        return IG_DRIVER_INTEL_VULKAN;
    case VK_DRIVER_ID_ARM_PROPRIETARY:
        return IG_DRIVER_ARM_VULKAN;
    case VK_DRIVER_ID_QUALCOMM_PROPRIETARY:
        return IG_DRIVER_QUALCOMM_VULKAN;
    case VK_DRIVER_ID_MESA_LLVMPIPE:
        return IG_DRIVER_LAVAPIPE;
    default:
        return r->core.properties.vendorID == NVIDIA_VENDOR_ID ? IG_DRIVER_NVIDIA_VULKAN
                                                               : IG_DRIVER_OTHER_VULKAN;
    }
}

/* No driver names a GPU's generation. RDNA3 is AMD's first to speed up dot products of signed with
 * unsigned bytes, and Xe2 is Intel's first with no subgroups of 8. */
ig_driver_identity vk_identify_driver(const vk_report *r)
{
    const VkPhysicalDeviceProperties *core = &r->core.properties;
    bool has_mixed_dots = r->dot.integerDotProduct4x8BitPackedMixedSignednessAccelerated;
    return (ig_driver_identity){
        .kind = kind_of_driver(r),
        .version = 100 * VK_API_VERSION_MAJOR(core->driverVersion) +
                   VK_API_VERSION_MINOR(core->driverVersion),
        .traits = (has_mixed_dots ? IG_TRAIT_RDNA3 : 0) |
                  (r->subgroup_size.minSubgroupSize >= 16 ? IG_TRAIT_XE2 : 0) |
                  (VK_API_VERSION_MINOR(core->apiVersion) >= 4 ? IG_TRAIT_VULKAN_1_4 : 0) |
                  (r->subgroup.subgroupSize == 8 ? IG_TRAIT_SUBGROUPS_OF_8 : 0)};
}
