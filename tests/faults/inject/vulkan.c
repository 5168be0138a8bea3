/* Stands between the library and Vulkan's loader. */
#include "devices/vulkan/loader.h"
#include "inject.h"

static struct {
    PFN_vkGetInstanceProcAddr GetInstanceProcAddr;
    PFN_vkCreateInstance CreateInstance;
    VK_INSTANCE_FUNCTIONS(VK_DECLARE_FUNCTION)
    VK_DEVICE_FUNCTIONS(VK_DECLARE_FUNCTION)
} real;

#define ALLOCATOR const VkAllocationCallbacks *a

/* clang-format off */
#define PLAIN_CALLS(X) \
    X(EnumeratePhysicalDevices, (VkInstance i, uint32_t *n, VkPhysicalDevice *p), (i, n, p)) \
    X(EnumerateDeviceExtensionProperties, \
      (VkPhysicalDevice p, const char *layer, uint32_t *n, VkExtensionProperties *e), \
      (p, layer, n, e)) \
    X(GetPhysicalDeviceCooperativeMatrixPropertiesKHR, \
      (VkPhysicalDevice p, uint32_t *n, VkCooperativeMatrixPropertiesKHR *m), (p, n, m)) \
    X(GetPhysicalDeviceImageFormatProperties, \
      (VkPhysicalDevice p, VkFormat f, VkImageType t, VkImageTiling tiling, VkImageUsageFlags u, \
       VkImageCreateFlags flags, VkImageFormatProperties *most), (p, f, t, tiling, u, flags, most)) \
    X(BindBufferMemory, (VkDevice d, VkBuffer b, VkDeviceMemory m, VkDeviceSize at), (d, b, m, at)) \
    X(BindImageMemory, (VkDevice d, VkImage i, VkDeviceMemory m, VkDeviceSize at), (d, i, m, at)) \
    X(MapMemory, (VkDevice d, VkDeviceMemory m, VkDeviceSize at, VkDeviceSize size, \
                  VkMemoryMapFlags flags, void **data), (d, m, at, size, flags, data)) \
    X(GetPipelineCacheData, (VkDevice d, VkPipelineCache c, size_t *n, void *to), (d, c, n, to)) \
    X(AllocateDescriptorSets, \
      (VkDevice d, const VkDescriptorSetAllocateInfo *info, VkDescriptorSet *s), (d, info, s)) \
    X(AllocateCommandBuffers, \
      (VkDevice d, const VkCommandBufferAllocateInfo *info, VkCommandBuffer *c), (d, info, c)) \
    X(BeginCommandBuffer, (VkCommandBuffer c, const VkCommandBufferBeginInfo *info), (c, info)) \
    X(ResetFences, (VkDevice d, uint32_t n, const VkFence *f), (d, n, f))

#define WAITS(X) \
    X(QueueWaitIdle, (VkQueue q), (q)) \
    X(WaitForFences, (VkDevice d, uint32_t n, const VkFence *f, VkBool32 all, uint64_t limit), \
      (d, n, f, all, limit)) \
    X(GetQueryPoolResults, (VkDevice d, VkQueryPool p, uint32_t first, uint32_t n, size_t size, \
                            void *to, VkDeviceSize stride, VkQueryResultFlags flags), \
      (d, p, first, n, size, to, stride, flags))

#define OBJECTS(X) \
    X(Buffer) X(Image) X(Fence) X(ShaderModule) X(PipelineCache) X(DescriptorSetLayout) \
    X(PipelineLayout) X(DescriptorPool) X(QueryPool) X(CommandPool)

#define OTHER_CALLS(X) \
    X(GetInstanceProcAddr) X(GetDeviceProcAddr) X(CreateInstance) X(DestroyInstance) \
    X(CreateDevice) X(DestroyDevice) X(AllocateMemory) X(FreeMemory) X(CreateComputePipelines) \
    X(DestroyPipeline) X(EndCommandBuffer) X(QueueSubmit) X(GetFenceStatus)
/* clang-format on */

#define FAILS(name) is_turn_to_fail(DRIVER_FAULT, "vk" #name)

/* For the calls that the specification lets report a lost device. */
static VkResult outcome_of(const char *call)
{
    if (is_turn_to_fail(LOSS_FAULT, call))
        return VK_ERROR_DEVICE_LOST;
    return is_turn_to_fail(DRIVER_FAULT, call) ? VK_ERROR_OUT_OF_DEVICE_MEMORY : VK_SUCCESS;
}

/* Nothing runs on a lost device, so the real one has to finish first. After one call that only ran
 * out of memory, the work is still running. */
static bool ends_the_work(VkResult outcome)
{
    return outcome != VK_ERROR_OUT_OF_DEVICE_MEMORY || faults_plan().is_lasting;
}

#define DEFINE_PLAIN(name, parameters, arguments)                                 \
    static VkResult stand_in_##name parameters                                    \
    {                                                                             \
        return FAILS(name) ? VK_ERROR_OUT_OF_DEVICE_MEMORY : real.name arguments; \
    }
PLAIN_CALLS(DEFINE_PLAIN)

#define DEFINE_WAIT(name, parameters, arguments)                                  \
    static VkResult stand_in_##name parameters                                    \
    {                                                                             \
        VkResult outcome = outcome_of("vk" #name);                                \
        VkResult result = ends_the_work(outcome) ? real.name arguments : outcome; \
        return outcome == VK_SUCCESS ? result : outcome;                          \
    }
WAITS(DEFINE_WAIT)

#define DEFINE_MAKER(name, kind, bytes, parameters, arguments)                               \
    static VkResult stand_in_##name parameters                                               \
    {                                                                                        \
        VkResult result = FAILS(name) ? VK_ERROR_OUT_OF_DEVICE_MEMORY : real.name arguments; \
        if (result == VK_SUCCESS)                                                            \
            ledger_take(kind, (uint64_t)made[0], bytes);                                     \
        return result;                                                                       \
    }
#define DEFINE_DESTROYER(name, kind, parameters, arguments) \
    static void stand_in_##name parameters                  \
    {                                                       \
        ledger_give_back(kind, (uint64_t)object);           \
        real.name arguments;                                \
    }
#define DEFINE_OBJECT(type)                                                                  \
    DEFINE_MAKER(Create##type, DRIVER_OBJECT, 0,                                             \
                 (VkDevice d, const Vk##type##CreateInfo *info, ALLOCATOR, Vk##type *made),  \
                 (d, info, a, made))                                                         \
    DEFINE_DESTROYER(Destroy##type, DRIVER_OBJECT, (VkDevice d, Vk##type object, ALLOCATOR), \
                     (d, object, a))
OBJECTS(DEFINE_OBJECT)

DEFINE_MAKER(CreateInstance, DRIVER_OBJECT, 0,
             (const VkInstanceCreateInfo *info, ALLOCATOR, VkInstance *made), (info, a, made))
DEFINE_DESTROYER(DestroyInstance, DRIVER_OBJECT, (VkInstance object, ALLOCATOR), (object, a))
DEFINE_MAKER(CreateDevice, DRIVER_OBJECT, 0,
             (VkPhysicalDevice p, const VkDeviceCreateInfo *info, ALLOCATOR, VkDevice *made),
             (p, info, a, made))
DEFINE_DESTROYER(DestroyDevice, DRIVER_OBJECT, (VkDevice object, ALLOCATOR), (object, a))
DEFINE_MAKER(AllocateMemory, DEVICE_MEMORY, info->allocationSize,
             (VkDevice d, const VkMemoryAllocateInfo *info, ALLOCATOR, VkDeviceMemory *made),
             (d, info, a, made))
DEFINE_DESTROYER(FreeMemory, DEVICE_MEMORY, (VkDevice d, VkDeviceMemory object, ALLOCATOR),
                 (d, object, a))
DEFINE_MAKER(CreateComputePipelines, DRIVER_OBJECT, 0,
             (VkDevice d, VkPipelineCache c, uint32_t n, const VkComputePipelineCreateInfo *info,
              ALLOCATOR, VkPipeline *made),
             (d, c, n, info, a, made))
DEFINE_DESTROYER(DestroyPipeline, DRIVER_OBJECT, (VkDevice d, VkPipeline object, ALLOCATOR),
                 (d, object, a))

/* A recording ends even if that fails. */
static VkResult stand_in_EndCommandBuffer(VkCommandBuffer c)
{
    VkResult result = real.EndCommandBuffer(c);
    return FAILS(EndCommandBuffer) ? VK_ERROR_OUT_OF_DEVICE_MEMORY : result;
}

static VkResult stand_in_QueueSubmit(VkQueue q, uint32_t n, const VkSubmitInfo *info, VkFence f)
{
    VkResult outcome = outcome_of("vkQueueSubmit");
    return outcome == VK_SUCCESS ? real.QueueSubmit(q, n, info, f) : outcome;
}

/* Only the last poll counts, since their number depends on the timing. */
static VkResult stand_in_GetFenceStatus(VkDevice d, VkFence f)
{
    VkResult result = real.GetFenceStatus(d, f);
    return result == VK_SUCCESS ? outcome_of("vkGetFenceStatus") : result;
}

static PFN_vkVoidFunction stand_in_GetInstanceProcAddr(VkInstance instance, const char *name)
{
    return vulkan_stand_in(name, real.GetInstanceProcAddr(instance, name));
}

static PFN_vkVoidFunction stand_in_GetDeviceProcAddr(VkDevice device, const char *name)
{
    return vulkan_stand_in(name, real.GetDeviceProcAddr(device, name));
}

any_function vulkan_stand_in(const char *name, any_function function)
{
#define ROW(call) {"vk" #call, &real.call, (any_function)stand_in_##call},
#define ROW_OF_CALL(call, ...) ROW(call)
#define ROWS_OF_OBJECT(type) ROW(Create##type) ROW(Destroy##type)
    static const stand_in rows[] = {PLAIN_CALLS(ROW_OF_CALL) WAITS(ROW_OF_CALL)
                                        OBJECTS(ROWS_OF_OBJECT) OTHER_CALLS(ROW){0}};
    return choose_stand_in(rows, name, function);
}
