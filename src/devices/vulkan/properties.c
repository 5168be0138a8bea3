/* Everything beyond Vulkan 1.1 is asked for as an extension, which newer drivers still list. */
#include "devices/vulkan/properties.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/checked.h"
#include "devices/common.h"

typedef enum extension {
    STORAGE_8BIT,
    FLOAT16,
    FLOAT_CONTROLS,
    SUBGROUP_SIZE,
    MEMORY_MODEL,
    MATRIX,
    DRIVER_PROPERTIES,
    NVIDIA_CORES,
    AMD_CORES,
    ARM_CORES,
    EXTENSION_COUNT
} extension;

static const char *const extension_names[EXTENSION_COUNT] = {
    [STORAGE_8BIT] = VK_KHR_8BIT_STORAGE_EXTENSION_NAME,
    [FLOAT16] = VK_KHR_SHADER_FLOAT16_INT8_EXTENSION_NAME,
    [FLOAT_CONTROLS] = VK_KHR_SHADER_FLOAT_CONTROLS_EXTENSION_NAME,
    [SUBGROUP_SIZE] = VK_EXT_SUBGROUP_SIZE_CONTROL_EXTENSION_NAME,
    [MEMORY_MODEL] = VK_KHR_VULKAN_MEMORY_MODEL_EXTENSION_NAME,
    [MATRIX] = VK_KHR_COOPERATIVE_MATRIX_EXTENSION_NAME,
    [DRIVER_PROPERTIES] = VK_KHR_DRIVER_PROPERTIES_EXTENSION_NAME,
    [NVIDIA_CORES] = VK_NV_SHADER_SM_BUILTINS_EXTENSION_NAME,
    [AMD_CORES] = VK_AMD_SHADER_CORE_PROPERTIES_EXTENSION_NAME,
    [ARM_CORES] = VK_ARM_SHADER_CORE_BUILTINS_EXTENSION_NAME,
};

typedef struct features {
    VkPhysicalDeviceFeatures2 core;
    VkPhysicalDevice16BitStorageFeatures storage_16bit;
    VkPhysicalDevice8BitStorageFeatures storage_8bit;
    VkPhysicalDeviceShaderFloat16Int8Features float16;
    VkPhysicalDeviceSubgroupSizeControlFeatures subgroup_size;
    VkPhysicalDeviceVulkanMemoryModelFeatures memory_model;
    VkPhysicalDeviceCooperativeMatrixFeaturesKHR matrix;
} features;

/* What the driver says of a device. The parts that it lacks the extension for stay zero. */
typedef struct report {
    bool has[EXTENSION_COUNT];
    features features;
    VkPhysicalDeviceProperties2 core;
    VkPhysicalDeviceMaintenance3Properties allocation;
    VkPhysicalDeviceSubgroupProperties subgroup;
    VkPhysicalDeviceSubgroupSizeControlProperties subgroup_size;
    VkPhysicalDeviceFloatControlsProperties floats;
    VkPhysicalDeviceDriverProperties driver;
    VkPhysicalDeviceShaderSMBuiltinsPropertiesNV nvidia;
    VkPhysicalDeviceShaderCorePropertiesAMD amd;
    VkPhysicalDeviceShaderCoreBuiltinsPropertiesARM arm;
} report;

/* ---- Asking the driver ---- */

static void chain_if(bool is_wanted, void **next, void *structure, VkStructureType type)
{
    if (!is_wanted)
        return;
    VkBaseOutStructure header = {type, *next};
    memcpy(structure, &header, sizeof header);
    *next = structure;
}

#define CHAIN_IF(is_wanted, owner, member, type)                \
    chain_if(is_wanted, &(owner)->core.pNext, &(owner)->member, \
             VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_##type)

static void chain_features(features *f, const bool has[EXTENSION_COUNT])
{
    f->core.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2;
    CHAIN_IF(true, f, storage_16bit, 16BIT_STORAGE_FEATURES);
    CHAIN_IF(has[STORAGE_8BIT], f, storage_8bit, 8BIT_STORAGE_FEATURES);
    CHAIN_IF(has[FLOAT16], f, float16, SHADER_FLOAT16_INT8_FEATURES);
    CHAIN_IF(has[SUBGROUP_SIZE], f, subgroup_size, SUBGROUP_SIZE_CONTROL_FEATURES);
    CHAIN_IF(has[MEMORY_MODEL], f, memory_model, VULKAN_MEMORY_MODEL_FEATURES);
    CHAIN_IF(has[MATRIX], f, matrix, COOPERATIVE_MATRIX_FEATURES_KHR);
}

static ingot_status find_extensions(const vk_api *vk, VkPhysicalDevice physical,
                                    bool has[EXTENSION_COUNT], ingot_error *error)
{
    const char *action = "list a device's extensions";
    uint32_t count = 0;
    VK_TRY(vk->EnumerateDeviceExtensionProperties(physical, NULL, &count, NULL), action, error);
    VkExtensionProperties *listed = calloc(count + 1, sizeof *listed);
    if (!listed)
        return ig_out_of_memory(error);
    VkResult result = vk->EnumerateDeviceExtensionProperties(physical, NULL, &count, listed);
    for (uint32_t i = 0; i < count; i++) {
        for (int which = 0; which < EXTENSION_COUNT; which++)
            has[which] |= strcmp(listed[i].extensionName, extension_names[which]) == 0;
    }
    free(listed);
    return vk_check(result, action, error);
}

static void ask_driver(const vk_api *vk, VkPhysicalDevice physical, report *r)
{
    chain_features(&r->features, r->has);
    vk->GetPhysicalDeviceFeatures2(physical, &r->features.core);
    r->core.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2;
    CHAIN_IF(true, r, allocation, MAINTENANCE_3_PROPERTIES);
    CHAIN_IF(true, r, subgroup, SUBGROUP_PROPERTIES);
    CHAIN_IF(r->has[SUBGROUP_SIZE], r, subgroup_size, SUBGROUP_SIZE_CONTROL_PROPERTIES);
    CHAIN_IF(r->has[FLOAT_CONTROLS], r, floats, FLOAT_CONTROLS_PROPERTIES);
    CHAIN_IF(r->has[DRIVER_PROPERTIES], r, driver, DRIVER_PROPERTIES);
    CHAIN_IF(r->has[NVIDIA_CORES], r, nvidia, SHADER_SM_BUILTINS_PROPERTIES_NV);
    CHAIN_IF(r->has[AMD_CORES], r, amd, SHADER_CORE_PROPERTIES_AMD);
    CHAIN_IF(r->has[ARM_CORES], r, arm, SHADER_CORE_BUILTINS_PROPERTIES_ARM);
    vk->GetPhysicalDeviceProperties2(physical, &r->core);
}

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

/* ---- What the application has enabled ---- */

static const void *find_in_chain(const VkDeviceCreateInfo *info, VkStructureType type)
{
    const VkBaseInStructure *link = info->pNext;
    while (link && link->sType != type)
        link = link->pNext;
    return link;
}

/* A feature may be asked for in its own structure, or in that of the version that took it in. */
#define IS_ENABLED(info, kind, type, field)                                                    \
    (find_in_chain(info, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_##type) &&                          \
     ((const VkPhysicalDevice##kind *)find_in_chain(info,                                      \
                                                    VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_##type)) \
         ->field)
#define KEEP_IF_ENABLED(info, own, kind, type, minor, field) \
    ((own).field &=                                          \
     IS_ENABLED(info, kind, type, field) ||                  \
     IS_ENABLED(info, Vulkan1##minor##Features, VULKAN_1_##minor##_FEATURES, field))

static void keep_enabled(report *r, const VkDeviceCreateInfo *info)
{
    features *f = &r->features;
    KEEP_IF_ENABLED(info, f->storage_16bit, 16BitStorageFeatures, 16BIT_STORAGE_FEATURES, 1,
                    storageBuffer16BitAccess);
    KEEP_IF_ENABLED(info, f->storage_8bit, 8BitStorageFeatures, 8BIT_STORAGE_FEATURES, 2,
                    storageBuffer8BitAccess);
    KEEP_IF_ENABLED(info, f->float16, ShaderFloat16Int8Features, SHADER_FLOAT16_INT8_FEATURES, 2,
                    shaderFloat16);
    KEEP_IF_ENABLED(info, f->memory_model, VulkanMemoryModelFeatures, VULKAN_MEMORY_MODEL_FEATURES,
                    2, vulkanMemoryModel);
    KEEP_IF_ENABLED(info, f->memory_model, VulkanMemoryModelFeatures, VULKAN_MEMORY_MODEL_FEATURES,
                    2, vulkanMemoryModelDeviceScope);
    KEEP_IF_ENABLED(info, f->subgroup_size, SubgroupSizeControlFeatures,
                    SUBGROUP_SIZE_CONTROL_FEATURES, 3, subgroupSizeControl);
    KEEP_IF_ENABLED(info, f->subgroup_size, SubgroupSizeControlFeatures,
                    SUBGROUP_SIZE_CONTROL_FEATURES, 3, computeFullSubgroups);
    f->matrix.cooperativeMatrix &= IS_ENABLED(info, CooperativeMatrixFeaturesKHR,
                                              COOPERATIVE_MATRIX_FEATURES_KHR, cooperativeMatrix);

    bool has_float_controls =
        find_in_chain(info, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES);
    for (uint32_t i = 0; i < info->enabledExtensionCount; i++)
        has_float_controls |=
            strcmp(info->ppEnabledExtensionNames[i], extension_names[FLOAT_CONTROLS]) == 0;
    if (!has_float_controls)
        r->floats = (VkPhysicalDeviceFloatControlsProperties){0};
}

/* ---- Quirks ---- */

/* Lavapipe offers matrices at any vector width, and crashes on them unless it is 8. */
static bool has_broken_matrices(const report *r)
{
    return r->driver.driverID == VK_DRIVER_ID_MESA_LLVMPIPE && r->subgroup.subgroupSize != 8;
}

/* Older lavapipes guard against hangs by leaving every loop, silently, once a thread has been round
 * this many times. They give no usable version of their own. */
static uint32_t max_loop_rounds(const report *r)
{
    bool is_older = VK_API_VERSION_MINOR(r->core.properties.apiVersion) < 4;
    return r->driver.driverID == VK_DRIVER_ID_MESA_LLVMPIPE && is_older ? 65535 : 0;
}

/* ---- Drawing conclusions ---- */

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
static uint32_t reported_cores(const report *r)
{
    uint32_t amd = r->amd.shaderEngineCount * r->amd.shaderArraysPerEngineCount *
                   r->amd.computeUnitsPerShaderArray;
    return r->nvidia.shaderSMCount + amd + r->arm.shaderCoreCount;
}

static void describe(vk_profile *profile, const report *r)
{
    const VkPhysicalDeviceProperties *core = &r->core.properties;
    ig_device_properties *properties = &profile->properties;
    snprintf(properties->name, sizeof properties->name, "%s", core->deviceName);
    snprintf(properties->driver, sizeof properties->driver, "%.100s%s%.100s%sVulkan %u.%u",
             r->driver.driverName, *r->driver.driverInfo ? " " : "", r->driver.driverInfo,
             r->has[DRIVER_PROPERTIES] ? ", " : "", VK_API_VERSION_MAJOR(core->apiVersion),
             VK_API_VERSION_MINOR(core->apiVersion));
    for (uint32_t i = 0; i < profile->memory.memoryHeapCount; i++) {
        const VkMemoryHeap *heap = &profile->memory.memoryHeaps[i];
        if ((heap->flags & VK_MEMORY_HEAP_DEVICE_LOCAL_BIT) &&
            heap->size > properties->memory_bytes)
            properties->memory_bytes = heap->size;
    }
    ig_key names = ig_key_join(ig_key_of(core->pipelineCacheUUID, VK_UUID_SIZE),
                               ig_key_of_text(properties->driver));
    profile->compiler =
        IG_KEY(names.low, names.high, core->vendorID, core->deviceID, core->driverVersion);
    properties->limits.cores = reported_cores(r);
    ig_rank_device(properties, kind_of(core->deviceType));
    profile->nanoseconds_per_tick = core->limits.timestampPeriod;
    profile->shares_host_memory = core->deviceType != VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU;
}

static void set_limits(ig_limits *limits, const report *r)
{
    const VkPhysicalDeviceLimits *own = &r->core.properties.limits;
    limits->panel_n = 1;
    limits->panel_k = 8;
    /* Both are rounded down, so that padding a buffer or a binding cannot take it past them. */
    uint64_t allocation = r->allocation.maxMemoryAllocationSize;
    limits->max_buffer_bytes = (allocation < UINT32_MAX ? allocation : UINT32_MAX) & -IG_ALIGNMENT;
    limits->max_binding_bytes =
        (uint64_t)ig_min(own->maxStorageBufferRange, (int64_t)limits->max_buffer_bytes) &
        -IG_ALIGNMENT;
    limits->max_bindings = (uint32_t)ig_min(
        ig_min(own->maxPerStageDescriptorStorageBuffers, own->maxDescriptorSetStorageBuffers),
        own->maxPerStageResources - 1); /* one is for the parameters */
    limits->max_invocations =
        (uint32_t)ig_min(own->maxComputeWorkGroupInvocations, own->maxComputeWorkGroupSize[0]);
    limits->max_shared_bytes = own->maxComputeSharedMemorySize;
    const uint32_t *groups = own->maxComputeWorkGroupCount;
    limits->max_groups = (uint32_t)ig_min(groups[0], ig_min(groups[1], groups[2]));
    limits->has_byte_stores = r->features.storage_8bit.storageBuffer8BitAccess;
    limits->has_short_stores = r->features.storage_16bit.storageBuffer16BitAccess;
}

static void choose_subgroup_size(vk_profile *profile, const report *r)
{
    const VkPhysicalDeviceSubgroupSizeControlProperties *sizes = &r->subgroup_size;
    bool can_shuffle = (r->subgroup.supportedStages & VK_SHADER_STAGE_COMPUTE_BIT) &&
                       (r->subgroup.supportedOperations & VK_SUBGROUP_FEATURE_SHUFFLE_BIT);
    bool can_require = r->features.subgroup_size.subgroupSizeControl &&
                       (sizes->requiredSubgroupSizeStages & VK_SHADER_STAGE_COMPUTE_BIT);
    if (!can_shuffle || !r->features.subgroup_size.computeFullSubgroups ||
        (!can_require && sizes->minSubgroupSize != sizes->maxSubgroupSize))
        return;
    ig_limits *limits = &profile->properties.limits;
    limits->subgroup_size = (uint32_t)ig_clamp(32, sizes->minSubgroupSize, sizes->maxSubgroupSize);
    profile->can_require_subgroup_size = can_require;
    if (can_require)
        limits->max_invocations =
            (uint32_t)ig_min(limits->max_invocations,
                             (int64_t)sizes->maxComputeWorkgroupSubgroups * limits->subgroup_size);
}

/* 16x16x16 is the best, then the largest. 0 for a shape that is of no use. */
static uint32_t rate_shape(const VkCooperativeMatrixPropertiesKHR *shape)
{
    bool has_types = shape->AType == VK_COMPONENT_TYPE_FLOAT16_KHR &&
                     shape->BType == VK_COMPONENT_TYPE_FLOAT16_KHR &&
                     shape->CType == VK_COMPONENT_TYPE_FLOAT32_KHR &&
                     shape->ResultType == VK_COMPONENT_TYPE_FLOAT32_KHR;
    /* Each row of an operand must be whole 16-byte elements. */
    if (!has_types || shape->scope != VK_SCOPE_SUBGROUP_KHR || shape->saturatingAccumulation ||
        (shape->MSize | shape->NSize | shape->KSize) % 8 != 0)
        return 0;
    if (shape->MSize == 16 && shape->NSize == 16 && shape->KSize == 16)
        return UINT32_MAX;
    return shape->MSize * shape->NSize * shape->KSize;
}

static ingot_status choose_matrix_shape(const vk_api *vk, vk_profile *profile, const report *r,
                                        ingot_error *error)
{
    ig_limits *limits = &profile->properties.limits;
    const features *f = &r->features;
    if (!f->matrix.cooperativeMatrix || !f->memory_model.vulkanMemoryModel ||
        !f->memory_model.vulkanMemoryModelDeviceScope || !f->float16.shaderFloat16 ||
        !limits->subgroup_size || has_broken_matrices(r))
        return INGOT_OK;
    VkCooperativeMatrixPropertiesKHR shapes[128];
    uint32_t count = IG_COUNT(shapes), best = 0;
    for (uint32_t i = 0; i < count; i++)
        shapes[i] = (VkCooperativeMatrixPropertiesKHR){VK_TYPE(COOPERATIVE_MATRIX_PROPERTIES_KHR)};
    VK_TRY(vk->GetPhysicalDeviceCooperativeMatrixPropertiesKHR(profile->physical, &count, shapes),
           "list a device's matrices", error);
    for (uint32_t i = 0; i < count; i++) {
        if (rate_shape(&shapes[i]) <= best)
            continue;
        best = rate_shape(&shapes[i]);
        limits->mma_m = shapes[i].MSize;
        limits->mma_n = shapes[i].NSize;
        limits->mma_k = shapes[i].KSize;
    }
    return INGOT_OK;
}

static void complete_profile(const vk_api *vk, vk_profile *profile, const report *r)
{
    vk->GetPhysicalDeviceMemoryProperties(profile->physical, &profile->memory);
    describe(profile, r);
    set_limits(&profile->properties.limits, r);
    choose_subgroup_size(profile, r);
    profile->max_loop_rounds = max_loop_rounds(r);
    profile->spirv = (ig_spirv_target){
        .has_float16 = r->features.float16.shaderFloat16,
        .keeps_float32_specials = r->floats.shaderSignedZeroInfNanPreserveFloat32,
        .keeps_float16_specials = r->floats.shaderSignedZeroInfNanPreserveFloat16,
        .keeps_float16_subnormals = r->floats.shaderDenormPreserveFloat16,
        .rounds_float16_to_even = r->floats.shaderRoundingModeRTEFloat16,
    };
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
        report r = {0};
        vk->GetPhysicalDeviceProperties(devices[i], &r.core.properties);
        if (r.core.properties.apiVersion < VK_API_VERSION_1_1 || !find_compute_queue(vk, &profile))
            continue;
        IG_TRY(find_extensions(vk, devices[i], r.has, error));
        ask_driver(vk, devices[i], &r);
        if (enabled)
            keep_enabled(&r, enabled);
        complete_profile(vk, &profile, &r);
        IG_TRY(choose_matrix_shape(vk, &profile, &r, error));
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

/* ---- Opening one ---- */

void vk_restrict_to_phone(vk_profile *profile)
{
    ig_limits_restrict_to_phone(&profile->properties.limits);
    profile->spirv = (ig_spirv_target){0};
    profile->can_require_subgroup_size = false;
    profile->shares_host_memory = false;
}

typedef struct wishes {
    ingot_vulkan_features list; /* it points to the two below */
    features features;
    const char *names[EXTENSION_COUNT];
} wishes;

static void fill_wishes(const vk_profile *profile, wishes *w)
{
    const ig_limits *limits = &profile->properties.limits;
    const ig_spirv_target *spirv = &profile->spirv;
    const bool uses[EXTENSION_COUNT] = {
        [STORAGE_8BIT] = limits->has_byte_stores,
        [FLOAT16] = spirv->has_float16,
        [FLOAT_CONTROLS] = spirv->keeps_float32_specials || spirv->keeps_float16_specials ||
                           spirv->keeps_float16_subnormals || spirv->rounds_float16_to_even,
        [SUBGROUP_SIZE] = limits->subgroup_size != 0,
        [MEMORY_MODEL] = limits->mma_m != 0,
        [MATRIX] = limits->mma_m != 0,
    };
    /* No robust buffer access: kernels stay inside their bindings, and it would slow each load. */
    w->features = (features){
        .storage_16bit.storageBuffer16BitAccess = limits->has_short_stores,
        .storage_8bit.storageBuffer8BitAccess = VK_TRUE,
        .float16.shaderFloat16 = VK_TRUE,
        .subgroup_size.subgroupSizeControl = profile->can_require_subgroup_size,
        .subgroup_size.computeFullSubgroups = VK_TRUE,
        .memory_model.vulkanMemoryModel = VK_TRUE,
        .memory_model.vulkanMemoryModelDeviceScope = VK_TRUE,
        .matrix.cooperativeMatrix = VK_TRUE,
    };
    chain_features(&w->features, uses);
    w->list = (ingot_vulkan_features){.extensions = w->names, .chain = w->features.core.pNext};
    for (int which = 0; which < EXTENSION_COUNT; which++) {
        if (uses[which])
            w->names[w->list.extension_count++] = extension_names[which];
    }
}

ingot_status vk_list_features(const vk_profile *profile, ingot_vulkan_features **list,
                              ingot_error *error)
{
    wishes *w = malloc(sizeof *w);
    if (!w)
        return ig_out_of_memory(error);
    fill_wishes(profile, w);
    *list = &w->list;
    return INGOT_OK;
}

ingot_status vk_create_device(const vk_api *vk, const vk_profile *profile, VkDevice *device,
                              ingot_error *error)
{
    wishes w;
    fill_wishes(profile, &w);
    VkDeviceQueueCreateInfo queue = {VK_TYPE(DEVICE_QUEUE_CREATE_INFO),
                                     .queueFamilyIndex = profile->queue_family, .queueCount = 1,
                                     .pQueuePriorities = &(const float){0.5F}};
    VkDeviceCreateInfo info = {VK_TYPE(DEVICE_CREATE_INFO),
                               .pNext = &w.features.core,
                               .queueCreateInfoCount = 1,
                               .pQueueCreateInfos = &queue,
                               .enabledExtensionCount = w.list.extension_count,
                               .ppEnabledExtensionNames = w.names};
    return vk_check(vk->CreateDevice(profile->physical, &info, NULL, device), "open the device",
                    error);
}
