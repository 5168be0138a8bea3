/* Asks the driver which extensions, features and properties a physical device has. Everything
 * beyond Vulkan 1.1 is requested as an extension, which newer drivers still list. */
#ifndef IG_DEVICES_VULKAN_QUERY_H
#define IG_DEVICES_VULKAN_QUERY_H

#include "devices/vulkan/loader.h"

typedef enum vk_extension {
    IG_VK_STORAGE_8BIT,
    IG_VK_FLOAT16,
    IG_VK_FLOAT_CONTROLS,
    IG_VK_SUBGROUP_SIZE,
    IG_VK_MEMORY_MODEL,
    IG_VK_MATRIX,
    IG_VK_DOT_PRODUCT,
    IG_VK_STATISTICS,
    IG_VK_PORTABILITY_SUBSET,
    IG_VK_DRIVER_PROPERTIES,
    IG_VK_NVIDIA_CORES,
    IG_VK_AMD_CORES,
    IG_VK_ARM_CORES,
    IG_VK_EXTENSION_COUNT
} vk_extension;

extern const char *const vk_extension_names[IG_VK_EXTENSION_COUNT];

typedef struct vk_features {
    VkPhysicalDeviceFeatures2 core;
    VkPhysicalDevice16BitStorageFeatures storage_16bit;
    VkPhysicalDevice8BitStorageFeatures storage_8bit;
    VkPhysicalDeviceShaderFloat16Int8Features float16;
    VkPhysicalDeviceSubgroupSizeControlFeatures subgroup_size;
    VkPhysicalDeviceVulkanMemoryModelFeatures memory_model;
    VkPhysicalDeviceCooperativeMatrixFeaturesKHR matrix;
    VkPhysicalDeviceShaderIntegerDotProductFeatures dot;
    VkPhysicalDevicePipelineExecutablePropertiesFeaturesKHR statistics;
} vk_features;

/* What the driver says of a device. The parts that it lacks the extension for stay zero. */
typedef struct vk_report {
    bool has[IG_VK_EXTENSION_COUNT];
    vk_features features;
    VkPhysicalDeviceProperties2 core;
    VkPhysicalDeviceMaintenance3Properties allocation;
    VkPhysicalDeviceSubgroupProperties subgroup;
    VkPhysicalDeviceSubgroupSizeControlProperties subgroup_size;
    VkPhysicalDeviceFloatControlsProperties floats;
    VkPhysicalDeviceShaderIntegerDotProductProperties dot;
    VkPhysicalDeviceDriverProperties driver;
    VkPhysicalDeviceShaderSMBuiltinsPropertiesNV nvidia;
    VkPhysicalDeviceShaderCorePropertiesAMD amd;
    VkPhysicalDeviceShaderCoreBuiltinsPropertiesARM arm;
} vk_report;

/* `r` must start zeroed. */
IG_MUST_CHECK ingot_status vk_query_device(const vk_api *vk, VkPhysicalDevice physical,
                                           vk_report *r, ingot_error *error);
/* Clears the features that the application did not enable when it created its device. */
void vk_keep_enabled_features(vk_report *r, const VkDeviceCreateInfo *info);
/* Links the feature structures of the given extensions into the pNext chain of `f->core`. */
void vk_chain_features(vk_features *f, const bool has[IG_VK_EXTENSION_COUNT]);

#endif
