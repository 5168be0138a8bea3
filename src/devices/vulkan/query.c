#include "devices/vulkan/query.h"

#include <stdlib.h>
#include <string.h>

const char *const vk_extension_names[IG_VK_EXTENSION_COUNT] = {
    [IG_VK_STORAGE_8BIT] = VK_KHR_8BIT_STORAGE_EXTENSION_NAME,
    [IG_VK_FLOAT16] = VK_KHR_SHADER_FLOAT16_INT8_EXTENSION_NAME,
    [IG_VK_FLOAT_CONTROLS] = VK_KHR_SHADER_FLOAT_CONTROLS_EXTENSION_NAME,
    [IG_VK_SUBGROUP_SIZE] = VK_EXT_SUBGROUP_SIZE_CONTROL_EXTENSION_NAME,
    [IG_VK_MEMORY_MODEL] = VK_KHR_VULKAN_MEMORY_MODEL_EXTENSION_NAME,
    [IG_VK_MATRIX] = VK_KHR_COOPERATIVE_MATRIX_EXTENSION_NAME,
    [IG_VK_DOT_PRODUCT] = VK_KHR_SHADER_INTEGER_DOT_PRODUCT_EXTENSION_NAME,
    [IG_VK_STATISTICS] = VK_KHR_PIPELINE_EXECUTABLE_PROPERTIES_EXTENSION_NAME,
    [IG_VK_PORTABILITY_SUBSET] = "VK_KHR_portability_subset", /* its macro is in a beta header */
    [IG_VK_DRIVER_PROPERTIES] = VK_KHR_DRIVER_PROPERTIES_EXTENSION_NAME,
    [IG_VK_NVIDIA_CORES] = VK_NV_SHADER_SM_BUILTINS_EXTENSION_NAME,
    [IG_VK_AMD_CORES] = VK_AMD_SHADER_CORE_PROPERTIES_EXTENSION_NAME,
    [IG_VK_ARM_CORES] = VK_ARM_SHADER_CORE_BUILTINS_EXTENSION_NAME,
};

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

void vk_chain_features(vk_features *f, const bool has[IG_VK_EXTENSION_COUNT])
{
    f->core.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2;
    CHAIN_IF(true, f, storage_16bit, 16BIT_STORAGE_FEATURES);
    CHAIN_IF(has[IG_VK_STORAGE_8BIT], f, storage_8bit, 8BIT_STORAGE_FEATURES);
    CHAIN_IF(has[IG_VK_FLOAT16], f, float16, SHADER_FLOAT16_INT8_FEATURES);
    CHAIN_IF(has[IG_VK_SUBGROUP_SIZE], f, subgroup_size, SUBGROUP_SIZE_CONTROL_FEATURES);
    CHAIN_IF(has[IG_VK_MEMORY_MODEL], f, memory_model, VULKAN_MEMORY_MODEL_FEATURES);
    CHAIN_IF(has[IG_VK_MATRIX], f, matrix, COOPERATIVE_MATRIX_FEATURES_KHR);
    CHAIN_IF(has[IG_VK_DOT_PRODUCT], f, dot, SHADER_INTEGER_DOT_PRODUCT_FEATURES);
    CHAIN_IF(has[IG_VK_STATISTICS], f, statistics, PIPELINE_EXECUTABLE_PROPERTIES_FEATURES_KHR);
}

static ingot_status find_extensions(const vk_api *vk, VkPhysicalDevice physical,
                                    bool has[IG_VK_EXTENSION_COUNT], ingot_error *error)
{
    const char *action = "list a device's extensions";
    uint32_t count = 0;
    VK_TRY(vk->EnumerateDeviceExtensionProperties(physical, NULL, &count, NULL), action, error);
    VkExtensionProperties *listed = calloc(count + 1, sizeof *listed);
    if (!listed)
        return ig_out_of_memory(error);
    VkResult result = vk->EnumerateDeviceExtensionProperties(physical, NULL, &count, listed);
    for (uint32_t i = 0; i < count; i++) {
        for (int which = 0; which < IG_VK_EXTENSION_COUNT; which++)
            has[which] |= strcmp(listed[i].extensionName, vk_extension_names[which]) == 0;
    }
    free(listed);
    return vk_check(result, action, error);
}

static void query_features_and_properties(const vk_api *vk, VkPhysicalDevice physical, vk_report *r)
{
    vk_chain_features(&r->features, r->has);
    vk->GetPhysicalDeviceFeatures2(physical, &r->features.core);
    r->core.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2;
    CHAIN_IF(true, r, allocation, MAINTENANCE_3_PROPERTIES);
    CHAIN_IF(true, r, subgroup, SUBGROUP_PROPERTIES);
    CHAIN_IF(r->has[IG_VK_SUBGROUP_SIZE], r, subgroup_size, SUBGROUP_SIZE_CONTROL_PROPERTIES);
    CHAIN_IF(r->has[IG_VK_FLOAT_CONTROLS], r, floats, FLOAT_CONTROLS_PROPERTIES);
    CHAIN_IF(r->has[IG_VK_DOT_PRODUCT], r, dot, SHADER_INTEGER_DOT_PRODUCT_PROPERTIES);
    CHAIN_IF(r->has[IG_VK_DRIVER_PROPERTIES], r, driver, DRIVER_PROPERTIES);
    CHAIN_IF(r->has[IG_VK_NVIDIA_CORES], r, nvidia, SHADER_SM_BUILTINS_PROPERTIES_NV);
    CHAIN_IF(r->has[IG_VK_AMD_CORES], r, amd, SHADER_CORE_PROPERTIES_AMD);
    CHAIN_IF(r->has[IG_VK_ARM_CORES], r, arm, SHADER_CORE_BUILTINS_PROPERTIES_ARM);
    vk->GetPhysicalDeviceProperties2(physical, &r->core);
}

ingot_status vk_query_device(const vk_api *vk, VkPhysicalDevice physical, vk_report *r,
                             ingot_error *error)
{
    IG_TRY(find_extensions(vk, physical, r->has, error));
    query_features_and_properties(vk, physical, r);
    return INGOT_OK;
}

/* ---- What the application has enabled ---- */

static const void *find_in_chain(const VkDeviceCreateInfo *info, VkStructureType type)
{
    const VkBaseInStructure *link = info->pNext;
    while (link && link->sType != type)
        link = link->pNext;
    return link;
}

/* A feature may be enabled in its extension's structure, or in that of the Vulkan version that made
 * it core. */
#define IS_ENABLED(info, kind, type, field)                                                    \
    (find_in_chain(info, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_##type) &&                          \
     ((const VkPhysicalDevice##kind *)find_in_chain(info,                                      \
                                                    VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_##type)) \
         ->field)
#define KEEP_IF_ENABLED(info, own, kind, type, minor, field) \
    ((own).field &=                                          \
     IS_ENABLED(info, kind, type, field) ||                  \
     IS_ENABLED(info, Vulkan1##minor##Features, VULKAN_1_##minor##_FEATURES, field))

void vk_keep_enabled_features(vk_report *r, const VkDeviceCreateInfo *info)
{
    vk_features *f = &r->features;
    KEEP_IF_ENABLED(info, f->storage_16bit, 16BitStorageFeatures, 16BIT_STORAGE_FEATURES, 1,
                    storageBuffer16BitAccess);
    KEEP_IF_ENABLED(info, f->storage_8bit, 8BitStorageFeatures, 8BIT_STORAGE_FEATURES, 2,
                    storageBuffer8BitAccess);
    KEEP_IF_ENABLED(info, f->float16, ShaderFloat16Int8Features, SHADER_FLOAT16_INT8_FEATURES, 2,
                    shaderFloat16);
    KEEP_IF_ENABLED(info, f->float16, ShaderFloat16Int8Features, SHADER_FLOAT16_INT8_FEATURES, 2,
                    shaderInt8);
    KEEP_IF_ENABLED(info, f->dot, ShaderIntegerDotProductFeatures,
                    SHADER_INTEGER_DOT_PRODUCT_FEATURES, 3, shaderIntegerDotProduct);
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
    f->statistics.pipelineExecutableInfo &=
        IS_ENABLED(info, PipelineExecutablePropertiesFeaturesKHR,
                   PIPELINE_EXECUTABLE_PROPERTIES_FEATURES_KHR, pipelineExecutableInfo);

    bool has_float_controls =
        find_in_chain(info, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES);
    for (uint32_t i = 0; i < info->enabledExtensionCount; i++)
        has_float_controls |=
            strcmp(info->ppEnabledExtensionNames[i], vk_extension_names[IG_VK_FLOAT_CONTROLS]) == 0;
    if (!has_float_controls)
        r->floats = (VkPhysicalDeviceFloatControlsProperties){0};
}
