/* Each call to the Vulkan driver that can fail, failing in its turn. The sanitizer and the
 * validation layers report whatever is then left behind. */
#include <stdlib.h>

#include "devices/vulkan/context.h"
#include "failures.h"

/* The stand-ins take the driver's own arguments, so they can find this nowhere else. */
static vk_api real;

/* clang-format off */
#define FALLIBLE_CALLS(X) \
    CREATE(X, Buffer) CREATE(X, Fence) CREATE(X, ShaderModule) CREATE(X, DescriptorSetLayout) \
    CREATE(X, PipelineLayout) CREATE(X, DescriptorPool) CREATE(X, QueryPool) CREATE(X, CommandPool) \
    X(AllocateMemory, (VkDevice d, const VkMemoryAllocateInfo *info, \
                       const VkAllocationCallbacks *a, VkDeviceMemory *made), (d, info, a, made)) \
    X(BindBufferMemory, (VkDevice d, VkBuffer b, VkDeviceMemory m, VkDeviceSize at), (d, b, m, at)) \
    X(MapMemory, (VkDevice d, VkDeviceMemory m, VkDeviceSize at, VkDeviceSize size, \
                  VkMemoryMapFlags flags, void **data), (d, m, at, size, flags, data)) \
    X(CreateComputePipelines, (VkDevice d, VkPipelineCache c, uint32_t n, \
                               const VkComputePipelineCreateInfo *info, \
                               const VkAllocationCallbacks *a, VkPipeline *made), \
      (d, c, n, info, a, made)) \
    X(AllocateDescriptorSets, (VkDevice d, const VkDescriptorSetAllocateInfo *info, \
                               VkDescriptorSet *made), (d, info, made)) \
    X(AllocateCommandBuffers, (VkDevice d, const VkCommandBufferAllocateInfo *info, \
                               VkCommandBuffer *made), (d, info, made)) \
    X(BeginCommandBuffer, (VkCommandBuffer c, const VkCommandBufferBeginInfo *info), (c, info)) \
    X(QueueSubmit, (VkQueue q, uint32_t n, const VkSubmitInfo *info, VkFence f), (q, n, info, f))
#define CREATE(X, kind) \
    X(Create##kind, (VkDevice d, const Vk##kind##CreateInfo *info, \
                     const VkAllocationCallbacks *a, Vk##kind *made), (d, info, a, made))
/* clang-format on */

#define DEFINE_STAND_IN(name, parameters, arguments)                \
    static VKAPI_ATTR VkResult VKAPI_CALL failing_##name parameters \
    {                                                               \
        if (is_turn_to_fail())                                      \
            return VK_ERROR_OUT_OF_DEVICE_MEMORY;                   \
        return real.name arguments;                                 \
    }
FALLIBLE_CALLS(DEFINE_STAND_IN)

static void each_failure_is_reported_and_survived(void **state)
{
    gpu *g = *state;
    vk_api *vk = &vk_device_of(g->device)->vk;
    real = *vk;
#define INSTALL_STAND_IN(name, parameters, arguments) vk->name = failing_##name;
    FALLIBLE_CALLS(INSTALL_STAND_IN)
    g->device->facts.is_gpu = true; /* so that fences are polled, as they are on hardware */
    int call = 0;
    for (; !fail_one_call(g, IG_MEMORY_DEVICE, call); call++) {
        /* What a device makes only once must get its turn to fail too. */
        vk_destroy_staging(vk_device_of(g->device));
        vk_destroy_layouts(vk_device_of(g->device));
    }
    assert_true(call > 20);
    *vk = real;
}

static void a_machine_without_drivers_has_no_device(void **state)
{
    (void)state;
    setenv("VK_DRIVER_FILES", "no-such-driver.json", 1);
    ig_device_facts facts[IG_MAX_DEVICES];
    size_t count;
    ingot_error error;
    assert_int_equal(ig_vulkan_driver.list(facts, &count, &error), INGOT_DEVICE_UNAVAILABLE);
    assert_non_null(strstr(error.message, "no driver"));
    ig_device *device;
    int opened;
    assert_int_equal(ig_vulkan_driver.open(-1, &(ig_device_config){0}, &device, &opened, NULL),
                     INGOT_DEVICE_UNAVAILABLE);
}

int main(void)
{
    struct CMUnitTest with_device[] = {cmocka_unit_test(each_failure_is_reported_and_survived)};
    const struct CMUnitTest without[] = {cmocka_unit_test(a_machine_without_drivers_has_no_device)};
    int failures = gpu_run_driver(&ig_vulkan_driver, with_device, IG_COUNT(with_device));
    return failures + cmocka_run_group_tests(without, NULL, NULL);
}
