#include "devices/vulkan/open.h"

#include <stdlib.h>

#include "devices/vulkan/query.h"

typedef struct feature_request {
    ingot_vulkan_features list; /* it points to the two below */
    vk_features features;
    const char *names[IG_VK_EXTENSION_COUNT];
} feature_request;

static void fill_request(const vk_profile *profile, feature_request *request)
{
    const ig_limits *limits = &profile->properties.limits;
    const ig_spirv_target *spirv = &profile->spirv;
    const bool uses[IG_VK_EXTENSION_COUNT] = {
        [IG_VK_STORAGE_8BIT] = limits->has_byte_stores,
        [IG_VK_FLOAT16] = spirv->has_float16,
        [IG_VK_FLOAT_CONTROLS] = spirv->keeps_float32_specials || spirv->keeps_float16_specials ||
                                 spirv->keeps_float16_subnormals || spirv->rounds_float16_to_even,
        [IG_VK_SUBGROUP_SIZE] = limits->subgroup_size != 0,
        [IG_VK_MEMORY_MODEL] = limits->mma_m != 0,
        [IG_VK_MATRIX] = limits->mma_m != 0,
        [IG_VK_DOT_PRODUCT] = limits->features & IG_FEATURE_BYTE_DOT,
        [IG_VK_PORTABILITY_SUBSET] = profile->is_portability_subset,
        [IG_VK_STATISTICS] = profile->has_statistics,
    };
    /* No robust buffer access: kernels stay inside their bindings, and it would slow each load. */
    request->features = (vk_features){
        .storage_16bit.storageBuffer16BitAccess = limits->has_short_stores,
        .storage_8bit.storageBuffer8BitAccess = VK_TRUE,
        .float16.shaderFloat16 = VK_TRUE,
        .float16.shaderInt8 = limits->byte_mma_m != 0,
        .dot.shaderIntegerDotProduct = VK_TRUE,
        .subgroup_size.subgroupSizeControl = profile->can_require_subgroup_size,
        .subgroup_size.computeFullSubgroups = VK_TRUE,
        .memory_model.vulkanMemoryModel = VK_TRUE,
        .memory_model.vulkanMemoryModelDeviceScope = VK_TRUE,
        .matrix.cooperativeMatrix = VK_TRUE,
        .statistics.pipelineExecutableInfo = VK_TRUE,
    };
    vk_chain_features(&request->features, uses);
    request->list = (ingot_vulkan_features){.extensions = request->names,
                                            .chain = request->features.core.pNext};
    for (int which = 0; which < IG_VK_EXTENSION_COUNT; which++) {
        if (uses[which])
            request->names[request->list.extension_count++] = vk_extension_names[which];
    }
}

ingot_status vk_list_features(const vk_profile *profile, ingot_vulkan_features **list,
                              ingot_error *error)
{
    feature_request *request = malloc(sizeof *request);
    if (!request)
        return ig_out_of_memory(error);
    fill_request(profile, request);
    *list = &request->list;
    return INGOT_OK;
}

ingot_status vk_create_device(const vk_api *vk, const vk_profile *profile, VkDevice *device,
                              ingot_error *error)
{
    feature_request request;
    fill_request(profile, &request);
    VkDeviceQueueCreateInfo queue = {VK_TYPE(DEVICE_QUEUE_CREATE_INFO),
                                     .queueFamilyIndex = profile->queue_family, .queueCount = 1,
                                     .pQueuePriorities = &(const float){0.5F}};
    VkDeviceCreateInfo info = {VK_TYPE(DEVICE_CREATE_INFO),
                               .pNext = &request.features.core,
                               .queueCreateInfoCount = 1,
                               .pQueueCreateInfos = &queue,
                               .enabledExtensionCount = request.list.extension_count,
                               .ppEnabledExtensionNames = request.names};
    return vk_check(vk->CreateDevice(profile->physical, &info, NULL, device), "open the device",
                    error);
}
