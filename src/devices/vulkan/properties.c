#include "devices/vulkan/properties.h"

#include <stdio.h>

#include "base/checked.h"
#include "devices/common.h"
#include "devices/vulkan/device_limits.h"
#include "devices/vulkan/identity.h"

/* ---- Queue families ---- */

enum { MAX_QUEUE_FAMILIES = 16 };

static VkQueueFamilyProperties describe_family(const vk_api *vk, VkPhysicalDevice physical,
                                               uint32_t family)
{
    VkQueueFamilyProperties families[MAX_QUEUE_FAMILIES];
    uint32_t count = IG_COUNT(families);
    vk->GetPhysicalDeviceQueueFamilyProperties(physical, &count, families);
    return family < count ? families[family] : (VkQueueFamilyProperties){0};
}

bool vk_use_queue_family(const vk_api *vk, vk_profile *profile, uint32_t family)
{
    VkQueueFamilyProperties own = describe_family(vk, profile->physical, family);
    if (!(own.queueFlags & VK_QUEUE_COMPUTE_BIT))
        return false;
    profile->queue_family = family;
    profile->timestamp_bits = own.timestampValidBits;
    return true;
}

/* A queue that cannot draw starts its work sooner, and does not hold up the display. */
static bool find_compute_queue(const vk_api *vk, vk_profile *profile)
{
    bool found = false;
    for (uint32_t family = 0; family < MAX_QUEUE_FAMILIES; family++) {
        VkQueueFamilyProperties own = describe_family(vk, profile->physical, family);
        bool is_better = !(own.queueFlags & VK_QUEUE_GRAPHICS_BIT) && own.timestampValidBits > 0;
        if (!found || is_better)
            found |= vk_use_queue_family(vk, profile, family);
    }
    return found;
}

/* ---- Profiles ---- */

static ig_gpu_kind kind_of(VkPhysicalDeviceType type)
{
    switch (type) {
    case VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU:
        return IG_DISCRETE_GPU;
    case VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU:
        return IG_INTEGRATED_GPU;
    case VK_PHYSICAL_DEVICE_TYPE_VIRTUAL_GPU:
        return IG_VIRTUAL_GPU;
    default:
        return IG_SOFTWARE_GPU;
    }
}

/* 0 if the driver does not say. */
static uint32_t reported_cores(const vk_report *r)
{
    uint32_t amd = r->amd.shaderEngineCount * r->amd.shaderArraysPerEngineCount *
                   r->amd.computeUnitsPerShaderArray;
    return r->nvidia.shaderSMCount + amd + r->arm.shaderCoreCount;
}

static void describe(vk_profile *profile, const vk_report *r)
{
    const VkPhysicalDeviceProperties *core = &r->core.properties;
    ig_device_properties *properties = &profile->properties;
    snprintf(properties->name, sizeof properties->name, "%s", core->deviceName);
    snprintf(properties->driver, sizeof properties->driver, "%.100s%s%.100s%sVulkan %u.%u",
             r->driver.driverName, *r->driver.driverInfo ? " " : "", r->driver.driverInfo,
             r->has[IG_VK_DRIVER_PROPERTIES] ? ", " : "", VK_API_VERSION_MAJOR(core->apiVersion),
             VK_API_VERSION_MINOR(core->apiVersion));
    for (uint32_t i = 0; i < profile->memory.memoryHeapCount; i++) {
        const VkMemoryHeap *heap = &profile->memory.memoryHeaps[i];
        if ((heap->flags & VK_MEMORY_HEAP_DEVICE_LOCAL_BIT) &&
            heap->size > properties->memory_bytes)
            properties->memory_bytes = heap->size;
    }
    ig_key names = ig_key_join(ig_key_of(core->pipelineCacheUUID, VK_UUID_SIZE),
                               ig_key_of_text(properties->driver));
    properties->build =
        IG_KEY(names.low, names.high, core->vendorID, core->deviceID, core->driverVersion);
    properties->limits.cores = reported_cores(r);
    ig_rank_device(properties, kind_of(core->deviceType));
    ig_recognize_family(properties, core->vendorID, r->subgroup_size.minSubgroupSize);
    /* NVIDIA's own driver has the extension too, but does not count spills. */
    profile->has_statistics = r->features.statistics.pipelineExecutableInfo && properties->is_gpu &&
                              r->driver.driverID != VK_DRIVER_ID_NVIDIA_PROPRIETARY;
    profile->nanoseconds_per_tick = core->limits.timestampPeriod;
    profile->is_discrete = core->deviceType == VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU;
    profile->shares_host_memory = !profile->is_discrete;
}

static void complete_profile(const vk_api *vk, vk_profile *profile, const vk_report *r)
{
    vk->GetPhysicalDeviceMemoryProperties(profile->physical, &profile->memory);
    describe(profile, r);
    profile->is_portability_subset = r->has[IG_VK_PORTABILITY_SUBSET];
    profile->spirv = (ig_spirv_target){
        .has_float16 = r->features.float16.shaderFloat16,
        .keeps_float32_specials = r->floats.shaderSignedZeroInfNanPreserveFloat32,
        .keeps_float16_specials = r->floats.shaderSignedZeroInfNanPreserveFloat16,
        .keeps_float16_subnormals = r->floats.shaderDenormPreserveFloat16,
        .rounds_float16_to_even = r->floats.shaderRoundingModeRTEFloat16,
    };
    profile->properties.code = ig_code_of_vulkan(profile->spirv);
}

static ingot_status list_profiles(const vk_api *vk, const VkDeviceCreateInfo *enabled,
                                  vk_profile profiles[IG_MAX_DEVICES], size_t *count,
                                  ingot_error *error)
{
    VkPhysicalDevice devices[IG_MAX_DEVICES];
    uint32_t found = IG_COUNT(devices);
    *count = 0;
    VkResult result = vk->EnumeratePhysicalDevices(vk->instance, &found, devices);
    if (vk_lacks_memory(result))
        return vk_check(result, "list its devices", error);
    /* The loader reports a failure here when its drivers find none of their hardware. */
    if (result < 0)
        found = 0;
    for (uint32_t i = 0; i < found; i++) {
        vk_profile profile = {.physical = devices[i]};
        vk_report r = {0};
        vk->GetPhysicalDeviceProperties(devices[i], &r.core.properties);
        if (r.core.properties.apiVersion < VK_API_VERSION_1_1 || !find_compute_queue(vk, &profile))
            continue;
        IG_TRY(vk_query_device(vk, devices[i], &r, error));
        if (enabled)
            vk_keep_enabled_features(&r, enabled);
        complete_profile(vk, &profile, &r);
        IG_TRY(vk_set_limits(vk, &profile, &r, error));
        ig_apply_quirks(&profile.properties, vk_identify_driver(&r));
        profiles[(*count)++] = profile;
    }
    if (*count == 0)
        return ig_fail(error, INGOT_DEVICE_UNAVAILABLE, "no device supports Vulkan 1.1");
    return INGOT_OK;
}

ingot_status vk_list_profiles(const vk_api *vk, vk_profile profiles[IG_MAX_DEVICES], size_t *count,
                              ingot_error *error)
{
    return list_profiles(vk, NULL, profiles, count, error);
}

ingot_status vk_find_profile(const vk_api *vk, VkPhysicalDevice physical,
                             const VkDeviceCreateInfo *enabled, vk_profile *profile, int *index,
                             ingot_error *error)
{
    vk_profile profiles[IG_MAX_DEVICES];
    size_t count;
    IG_TRY(list_profiles(vk, enabled, profiles, &count, error));
    for (*index = 0; *index < (int)count; ++*index) {
        *profile = profiles[*index];
        if (profile->physical == physical)
            return INGOT_OK;
    }
    return ig_fail(error, INGOT_DEVICE_UNAVAILABLE,
                   "the physical device is not one of the instance's that have Vulkan 1.1 and a "
                   "compute queue");
}

void vk_restrict_to_phone(vk_profile *profile)
{
    ig_limits_restrict_to_phone(&profile->properties.limits);
    profile->spirv = (ig_spirv_target){0};
    profile->properties.code = ig_code_of_vulkan(profile->spirv);
    profile->can_require_subgroup_size = profile->has_statistics = false;
    profile->shares_host_memory = false;
}
