/* The Vulkan loader, opened at run time so that the library loads on a machine without it. */
#ifndef IG_DEVICES_VULKAN_LOADER_H
#define IG_DEVICES_VULKAN_LOADER_H

#include "base/status.h"
#include "devices/vulkan/names.h"

/* clang-format off */
#define VK_INSTANCE_FUNCTIONS(X) \
    X(DestroyInstance) X(EnumeratePhysicalDevices) X(EnumerateDeviceExtensionProperties) \
    X(GetPhysicalDeviceProperties) X(GetPhysicalDeviceProperties2) X(GetPhysicalDeviceFeatures2) \
    X(GetPhysicalDeviceMemoryProperties) X(GetPhysicalDeviceQueueFamilyProperties) \
    X(GetPhysicalDeviceImageFormatProperties) \
    X(GetPhysicalDeviceCooperativeMatrixPropertiesKHR) X(CreateDevice) X(GetDeviceProcAddr)

#define VK_DEVICE_FUNCTIONS(X) \
    X(DestroyDevice) X(GetDeviceQueue) X(QueueSubmit) X(QueueWaitIdle) \
    X(CreateFence) X(DestroyFence) X(ResetFences) X(GetFenceStatus) X(WaitForFences) \
    X(CreateBuffer) X(DestroyBuffer) X(GetBufferMemoryRequirements) X(BindBufferMemory) \
    X(CreateImage) X(DestroyImage) X(GetImageMemoryRequirements) X(BindImageMemory) \
    X(CmdCopyBufferToImage) X(CmdCopyImageToBuffer) \
    X(AllocateMemory) X(FreeMemory) X(MapMemory) \
    X(CreateShaderModule) X(DestroyShaderModule) X(CreateComputePipelines) X(DestroyPipeline) \
    X(CreatePipelineCache) X(DestroyPipelineCache) X(GetPipelineCacheData) \
    X(GetPipelineExecutableStatisticsKHR) \
    X(CreateDescriptorSetLayout) X(DestroyDescriptorSetLayout) \
    X(CreatePipelineLayout) X(DestroyPipelineLayout) \
    X(CreateDescriptorPool) X(DestroyDescriptorPool) \
    X(AllocateDescriptorSets) X(UpdateDescriptorSets) \
    X(CreateQueryPool) X(DestroyQueryPool) X(GetQueryPoolResults) \
    X(CreateCommandPool) X(DestroyCommandPool) X(AllocateCommandBuffers) \
    X(BeginCommandBuffer) X(EndCommandBuffer) \
    X(CmdBindPipeline) X(CmdBindDescriptorSets) X(CmdPushConstants) X(CmdDispatch) \
    X(CmdPipelineBarrier) X(CmdCopyBuffer) X(CmdResetQueryPool) X(CmdWriteTimestamp)
/* clang-format on */

#define VK_DECLARE_FUNCTION(name) PFN_vk##name name;

/* An instance, and the functions of it and of its one device. */
typedef struct vk_api {
    void *library;
    PFN_vkGetInstanceProcAddr find;
    VkInstance instance;
    bool owns_instance;
    VK_INSTANCE_FUNCTIONS(VK_DECLARE_FUNCTION)
    VK_DEVICE_FUNCTIONS(VK_DECLARE_FUNCTION)
} vk_api;

/* `vk` starts zeroed, but for the application's `instance` and `find` if it has them. It must be
 * closed even if opening fails. */
IG_MUST_CHECK ingot_status vk_open_api(vk_api *vk, ingot_error *error);
void vk_load_device_functions(vk_api *vk, VkDevice device);
void vk_close_api(vk_api *vk);

static inline bool vk_lacks_memory(VkResult result)
{
    return result == VK_ERROR_OUT_OF_HOST_MEMORY || result == VK_ERROR_OUT_OF_DEVICE_MEMORY;
}

/* `action` completes "Vulkan could not ...". */
IG_MUST_CHECK ingot_status vk_check(VkResult result, const char *action, ingot_error *error);
#define VK_TRY(call, action, error) IG_TRY(vk_check(call, action, error))

#endif
