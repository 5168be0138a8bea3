/* A Vulkan loader that shows the real one's devices as integrated GPUs, with the faults that
 * MOCK_VULKAN lists. It counts some calls, and prints the counts when a device is destroyed. */
#include <dlfcn.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <spirv/unified1/GLSL.std.450.h>
#include <spirv/unified1/spirv.h>

#include "devices/vulkan/names.h"
#include "emit/spirv_names.h"

/* clang-format off */
#define REPLACED(X) \
    X(GetDeviceProcAddr) X(GetPhysicalDeviceProperties2) X(GetPhysicalDeviceMemoryProperties) \
    X(GetPhysicalDeviceCooperativeMatrixPropertiesKHR) X(GetBufferMemoryRequirements) \
    X(AllocateMemory) X(CreateShaderModule) X(CreateComputePipelines) X(GetFenceStatus) \
    X(QueueSubmit) X(DestroyDevice)
/* clang-format on */

#define DECLARE(name) PFN_vk##name name;
static struct {
    REPLACED(DECLARE)
} real;

static atomic_int pipeline_count, poll_count;
static atomic_bool has_submitted;
/* A thread makes a module and then its pipeline. */
static _Thread_local bool is_module_refused, spoils_bytes;

static bool has_fault(const char *name)
{
    const char *faults = getenv("MOCK_VULKAN");
    return faults && strstr(faults, name);
}

/* ---- What the device says of itself ---- */

static void GetPhysicalDeviceProperties2(VkPhysicalDevice device, VkPhysicalDeviceProperties2 *all)
{
    real.GetPhysicalDeviceProperties2(device, all);
    all->properties.deviceType = has_fault("discrete") ? VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU
                                                       : VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU;
    all->properties.driverVersion += has_fault("updated");
    strcpy(all->properties.deviceName, "Mock GPU");
    for (VkBaseOutStructure *link = all->pNext; link; link = link->pNext) {
        if (link->sType == VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_DRIVER_PROPERTIES && has_fault("arm"))
            ((VkPhysicalDeviceDriverProperties *)link)->driverID = VK_DRIVER_ID_ARM_PROPRIETARY;
        /* An emulated dot product would not be used. */
        if (link->sType == VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_INTEGER_DOT_PRODUCT_PROPERTIES)
            ((VkPhysicalDeviceShaderIntegerDotProductProperties *)link)
                ->integerDotProduct4x8BitPackedMixedSignednessAccelerated = VK_TRUE;
    }
}

static VkResult
GetPhysicalDeviceCooperativeMatrixPropertiesKHR(VkPhysicalDevice device, uint32_t *count,
                                                VkCooperativeMatrixPropertiesKHR *shapes)
{
    VkResult result = real.GetPhysicalDeviceCooperativeMatrixPropertiesKHR(device, count, shapes);
    for (uint32_t i = 0; shapes && i < *count && has_fault("64x64x16"); i++) {
        shapes[i].MSize = shapes[i].NSize = 64;
        shapes[i].KSize = 16;
    }
    /* Lavapipe lists only a K of 8, which Ingot does not take for bytes. */
    for (uint32_t i = 0; shapes && i < *count && has_fault("int8-matrices"); i++) {
        if (shapes[i].AType == VK_COMPONENT_TYPE_SINT8_KHR)
            shapes[i].KSize = 16;
    }
    return result;
}

/* ---- "full-heap": the device's own memory is used up, and the host's is another heap ---- */

static void GetPhysicalDeviceMemoryProperties(VkPhysicalDevice device,
                                              VkPhysicalDeviceMemoryProperties *memory)
{
    real.GetPhysicalDeviceMemoryProperties(device, memory);
    if (!has_fault("full-heap"))
        return;
    memory->memoryHeapCount = memory->memoryTypeCount = 2;
    memory->memoryHeaps[1] = (VkMemoryHeap){.size = memory->memoryHeaps[0].size};
    memory->memoryTypes[1] = (VkMemoryType){
        memory->memoryTypes[0].propertyFlags & ~(uint32_t)VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT, 1};
    memory->memoryTypes[0].propertyFlags = VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT;
}

static void GetBufferMemoryRequirements(VkDevice device, VkBuffer buffer,
                                        VkMemoryRequirements *needs)
{
    real.GetBufferMemoryRequirements(device, buffer, needs);
    needs->memoryTypeBits |= has_fault("full-heap") << 1;
}

static VkResult AllocateMemory(VkDevice device, const VkMemoryAllocateInfo *info,
                               const VkAllocationCallbacks *allocator, VkDeviceMemory *memory)
{
    VkMemoryAllocateInfo own = *info;
    if (has_fault("full-heap") && own.memoryTypeIndex-- == 0)
        return VK_ERROR_OUT_OF_DEVICE_MEMORY;
    return real.AllocateMemory(device, &own, allocator, memory);
}

/* ---- Compiling ---- */

/* Miscompiles one instruction, or refuses its module. */
static void examine(uint32_t *words)
{
    const uint32_t op = words[0] & SpvOpCodeMask;
    /* Its stride becomes its layout, which is 0 or 1. */
    if (op == IG_SPV_OP_MATRIX_LOAD && (has_fault("wrong-matrices") || spoils_bytes))
        words[5] = words[4];
    if (op == SpvOpGroupNonUniformShuffleXor && has_fault("wrong-shuffles"))
        words[0] ^= SpvOpGroupNonUniformShuffleXor ^ SpvOpGroupNonUniformShuffle;
    if (op == SpvOpExtInst && words[4] == GLSLstd450UnpackHalf2x16 && has_fault("wrong-halves"))
        words[4] = GLSLstd450UnpackUnorm2x16;
    if ((op == SpvOpSDot || op == SpvOpSUDot) && has_fault("wrong-dots"))
        words[3] = words[4];
    if (op == SpvOpTypeInt && words[2] == 8 && words[3] == 1 && has_fault("wrong-int8-matrices"))
        spoils_bytes = true;
    if (op == SpvOpIMul && has_fault("wrong-products"))
        words[0] ^= SpvOpIMul ^ SpvOpIAdd;
    /* The real driver could not run these matrices, and Adreno 840 failed to compile its own. */
    is_module_refused |= op == IG_SPV_OP_MATRIX_LOAD && has_fault("64x64x16");
    /* Nothing is submitted before the probe, which is let through. */
    is_module_refused |=
        op == IG_SPV_OP_MATRIX_LOAD && has_fault("refuses-matrices") && has_submitted;
    is_module_refused |=
        op == SpvOpExtInst && words[4] == GLSLstd450Sqrt && has_fault("refuses-roots");
    is_module_refused |= op == SpvOpExecutionMode && words[2] == SpvExecutionModeLocalSize &&
                         words[3] > 64 && has_fault("refuses-large-groups");
}

static VkResult CreateShaderModule(VkDevice device, const VkShaderModuleCreateInfo *info,
                                   const VkAllocationCallbacks *allocator, VkShaderModule *module)
{
    enum { HEADER_WORDS = 5 };
    VkShaderModuleCreateInfo own = *info;
    uint32_t *words = malloc(info->codeSize);
    if (!words)
        return VK_ERROR_OUT_OF_HOST_MEMORY;
    own.pCode = memcpy(words, info->pCode, info->codeSize);
    is_module_refused = spoils_bytes = false;
    for (size_t at = HEADER_WORDS; at < info->codeSize / 4; at += words[at] >> SpvWordCountShift)
        examine(words + at);
    VkResult result = real.CreateShaderModule(device, &own, allocator, module);
    free(words);
    return result;
}

static VkResult CreateComputePipelines(VkDevice device, VkPipelineCache cache, uint32_t count,
                                       const VkComputePipelineCreateInfo *infos,
                                       const VkAllocationCallbacks *allocator,
                                       VkPipeline *pipelines)
{
    pipeline_count++;
    *pipelines = VK_NULL_HANDLE;
    return is_module_refused
               ? VK_ERROR_UNKNOWN
               : real.CreateComputePipelines(device, cache, count, infos, allocator, pipelines);
}

/* ---- Counting ---- */

static VkResult GetFenceStatus(VkDevice device, VkFence fence)
{
    poll_count++;
    return real.GetFenceStatus(device, fence);
}

static VkResult QueueSubmit(VkQueue queue, uint32_t count, const VkSubmitInfo *infos, VkFence fence)
{
    has_submitted = true;
    return real.QueueSubmit(queue, count, infos, fence);
}

static void DestroyDevice(VkDevice device, const VkAllocationCallbacks *allocator)
{
    fprintf(stderr, "mock: %d pipelines, %d polls\n", pipeline_count, poll_count);
    real.DestroyDevice(device, allocator);
}

/* ---- Finding functions ---- */

static PFN_vkVoidFunction GetDeviceProcAddr(VkDevice device, const char *name);

static PFN_vkVoidFunction replace(const char *wanted, PFN_vkVoidFunction function)
{
#define REPLACE(name)                                  \
    if (function && strcmp(wanted, "vk" #name) == 0) { \
        real.name = (PFN_vk##name)function;            \
        return (PFN_vkVoidFunction)(name);             \
    }
    REPLACED(REPLACE)
    return function;
}

static PFN_vkVoidFunction GetDeviceProcAddr(VkDevice device, const char *name)
{
    return replace(name, real.GetDeviceProcAddr(device, name));
}

__attribute__((visibility("default"))) PFN_vkVoidFunction vkGetInstanceProcAddr(VkInstance instance,
                                                                                const char *name);
PFN_vkVoidFunction vkGetInstanceProcAddr(VkInstance instance, const char *name)
{
    PFN_vkGetInstanceProcAddr find =
        (PFN_vkGetInstanceProcAddr)dlsym(dlopen(REAL_LOADER, RTLD_NOW), "vkGetInstanceProcAddr");
    return replace(name, find(instance, name));
}
