/* Each call to the Vulkan driver that can fail, failing in its turn. The sanitizer and the
 * validation layers report whatever is then left behind. */
#include <stdlib.h>

#include "devices/vulkan/context.h"
#include "gpu.h"

/* The stand-ins take the driver's own arguments, so they can find these nowhere else. */
static vk_api real;
static atomic_int calls_before_failure;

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
        if (atomic_fetch_sub(&calls_before_failure, 1) == 0)        \
            return VK_ERROR_OUT_OF_DEVICE_MEMORY;                   \
        return real.name arguments;                                 \
    }
FALLIBLE_CALLS(DEFINE_STAND_IN)

enum { PARAMS = IG_SPIRV_PUSHED_PARAMS + 1 };

/* Adds its parameters to a word. */
static const kir_kernel *build_kernel(ig_arena *arena)
{
    kir_builder *b = kir_create(arena, &(kir_config){1, .binding_count = 1});
    kir_val zero = kir_word(b, 0), sum = kir_load(b, 0, zero, 1);
    for (uint32_t tag = 0; tag < PARAMS; tag++)
        sum = kir_add(b, sum, kir_param(b, tag));
    kir_store(b, 0, zero, sum);
    return kir_finish(b);
}

typedef struct job {
    ig_span span;
    ig_kernel *kernel;
    ig_commands *commands;
    uint32_t word;
} job;

/* Two timed steps, each in a submission of its own. */
static ingot_status run_job(ig_device *device, const kir_kernel *code, job *j, ingot_error *error)
{
    const ig_device_ops *ops = device->ops;
    IG_TRY(ops->buffer_create(device, j->span.bytes, IG_MEMORY_DEVICE, &j->span.buffer, error));
    IG_TRY(ops->write(device, j->span, &j->word, error));
    IG_TRY(ops->compile(device, &code, 1, &j->kernel, error));
    const uint32_t params[PARAMS] = {1, [PARAMS - 1] = 20};
    ig_step step = {NULL, j->kernel, &j->span, 1, params, PARAMS, {1, 1, 1}, true, 1ULL << 60};
    ig_recording recording = {(ig_step[]){step, step}, 2, .is_timed = true};
    IG_TRY(ops->record(device, &recording, &j->commands, error));
    IG_TRY(ops->submit(device, j->commands, error));
    IG_TRY(ops->wait(device, j->commands, error));
    return ops->read(device, j->span, &j->word, error);
}

/* Returns whether the job ended before that call. */
static bool fail_one_call(gpu *g, int call)
{
    vk_device *d = vk_device_of(g->device);
    atomic_store(&calls_before_failure, call);
    job j = {.span.bytes = sizeof j.word};
    ingot_status status = run_job(g->device, build_kernel(&g->arena), &j, &g->error);
    g->ops->commands_destroy(g->device, j.commands);
    g->ops->kernel_destroy(g->device, j.kernel);
    g->ops->buffer_destroy(g->device, j.span.buffer);
    /* What a device makes only once must get its turn to fail too. */
    vk_destroy_staging(d);
    vk_destroy_layouts(d);
    if (atomic_load(&calls_before_failure) >= 0) {
        assert_int_equal(status, INGOT_OK);
        assert_int_equal(j.word, 42);
        return true;
    }
    assert_int_equal(status, INGOT_OUT_OF_MEMORY);
    assert_non_null(strstr(g->error.message, "out of device memory"));
    return false;
}

static void each_failure_is_reported_and_survived(void **state)
{
    gpu *g = *state;
    vk_api *vk = &vk_device_of(g->device)->vk;
    real = *vk;
#define INSTALL_STAND_IN(name, parameters, arguments) vk->name = failing_##name;
    FALLIBLE_CALLS(INSTALL_STAND_IN)
    g->device->facts.is_gpu = true; /* so that fences are polled, as they are on hardware */
    int call = 0;
    while (!fail_one_call(g, call))
        call++;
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
