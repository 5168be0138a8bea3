/* Ingot on a Vulkan device that it did not make: its features, buffers, queue and semaphores. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "devices/vulkan/context.h"
#include "ingot/graph.h"

enum { COUNT = 256 };

/* The application. Its device has timeline semaphores, and none of the features that Ingot likes.
 */
typedef struct app {
    vk_device own;
    VkDeviceCreateInfo created_with;
    vk_buffer buffer; /* COUNT floats, mapped */
    ingot_vulkan_device lent;
    int locks, unlocks;
    ingot_device *device;
    ingot_error error;
} app;

#define SUCCEED(a, function, ...)                           \
    do {                                                    \
        if (function(__VA_ARGS__, &(a)->error) != INGOT_OK) \
            fail_msg("%s", (a)->error.message);             \
    } while (0)
#define DEVICE_FUNCTION(a, name) \
    ((PFN_vk##name)(a)->own.vk.GetDeviceProcAddr((a)->own.handle, "vk" #name))

static void count_lock(void *context)
{
    ((app *)context)->locks++;
}

static void count_unlock(void *context)
{
    ((app *)context)->unlocks++;
}

static void create_device(app *a)
{
    static const char *const extension = VK_KHR_TIMELINE_SEMAPHORE_EXTENSION_NAME;
    static const VkPhysicalDeviceTimelineSemaphoreFeatures timeline = {
        VK_TYPE(PHYSICAL_DEVICE_TIMELINE_SEMAPHORE_FEATURES), .timelineSemaphore = VK_TRUE};
    vk_device *d = &a->own;
    vk_profile profiles[IG_MAX_DEVICES];
    size_t count;
    SUCCEED(a, vk_open_api, &d->vk);
    SUCCEED(a, vk_list_profiles, &d->vk, profiles, &count);
    d->profile = profiles[0];
    d->base.properties = d->profile.properties;
    VkDeviceQueueCreateInfo queue = {VK_TYPE(DEVICE_QUEUE_CREATE_INFO),
                                     .queueFamilyIndex = d->profile.queue_family, .queueCount = 1,
                                     .pQueuePriorities = &(const float){1}};
    VkDeviceCreateInfo info = {VK_TYPE(DEVICE_CREATE_INFO), .pNext = &timeline,
                               .enabledExtensionCount = 1, .ppEnabledExtensionNames = &extension};
    a->created_with = info;
    info.queueCreateInfoCount = 1;
    info.pQueueCreateInfos = &queue;
    assert_int_equal(d->vk.CreateDevice(d->profile.physical, &info, NULL, &d->handle), VK_SUCCESS);
    vk_load_device_functions(&d->vk, d->handle);
    d->vk.GetDeviceQueue(d->handle, d->profile.queue_family, 0, &d->queue);
}

static int set_up(void **state)
{
    app *a = *state = test_calloc(1, sizeof *a);
    create_device(a);
    SUCCEED(a, vk_allocate_buffer, &a->own, COUNT * sizeof(float), IG_MEMORY_HOST, &a->buffer);
    for (int i = 0; i < COUNT; i++)
        ((float *)a->buffer.head.mapped)[i] = (float)i;
    a->lent = (ingot_vulkan_device){sizeof a->lent,
                                    .instance = a->own.vk.instance,
                                    .physical = a->own.profile.physical,
                                    .device = a->own.handle,
                                    .created_with = &a->created_with,
                                    .queue = a->own.queue,
                                    .queue_family = a->own.profile.queue_family,
                                    .lock_queue = count_lock,
                                    .unlock_queue = count_unlock,
                                    .lock_context = a};
    SUCCEED(a, ingot_vulkan_wrap_device, &a->lent, NULL, &a->device);
    return 0;
}

static int tear_down(void **state)
{
    app *a = *state;
    ingot_device_release(a->device);
    assert_int_equal(a->locks, a->unlocks);
    vk_free_buffer(&a->own, &a->buffer);
    a->own.vk.DestroyDevice(a->own.handle, NULL);
    vk_close_api(&a->own.vk);
    test_free(a);
    return 0;
}

static ingot_status wrap(app *a, size_t first, int64_t count, ingot_device_tensor **tensor,
                         ingot_error *error)
{
    return ingot_vulkan_wrap_buffer(
        a->device, a->buffer.handle, a->buffer.head.bytes, first * sizeof(float),
        &(ingot_tensor){INGOT_FLOAT32, 1, .shape = &count}, tensor, error);
}

/* A runner that doubles `count` floats of the buffer from `first` on, into its second half. */
static ingot_runner *doubler(app *a, size_t first, int64_t count)
{
    ingot_graph *graph;
    ingot_value x;
    ingot_program *program;
    ingot_runner *runner;
    ingot_device_tensor *input, *output;
    SUCCEED(a, ingot_graph_create, a->device, NULL, &graph);
    SUCCEED(a, ingot_graph_input, graph, NULL, INGOT_FLOAT32, 1, &count, &x);
    SUCCEED(a, ingot_graph_add, graph, ingot_op_binary(INGOT_ADD, x, x), &x);
    SUCCEED(a, ingot_graph_output, graph, NULL, x);
    SUCCEED(a, ingot_graph_compile, graph, &program);
    SUCCEED(a, ingot_runner_create, program, &runner);
    SUCCEED(a, wrap, a, first, count, &input);
    SUCCEED(a, wrap, a, COUNT / 2 + first, count, &output);
    SUCCEED(a, ingot_runner_bind_input, runner, 0, input);
    SUCCEED(a, ingot_runner_bind_output, runner, 0, output);
    ingot_device_tensor_release(input);
    ingot_device_tensor_release(output);
    ingot_program_release(program);
    ingot_graph_release(graph);
    return runner;
}

static void buffers_are_used_in_place_or_copied_and_their_neighbours_kept(void **state)
{
    app *a = *state;
    const int ranges[2][2] = {{64, 8}, {3, 7}};
    for (int r = 0; r < 2; r++) {
        ingot_runner *runner = doubler(a, (size_t)ranges[r][0], ranges[r][1]);
        SUCCEED(a, ingot_runner_run, runner);
        ingot_runner_release(runner);
    }
    for (int i = 0; i < COUNT; i++) {
        int from = i - COUNT / 2;
        bool is_written = (from >= 64 && from < 72) || (from >= 3 && from < 10);
        assert_float_equal(((float *)a->buffer.head.mapped)[i], is_written ? 2 * from : i, 0);
    }
    assert_true(a->locks > 0);
}

static void a_run_stays_in_flight_until_a_timeline_lets_it_go(void **state)
{
    app *a = *state;
    VkSemaphoreTypeCreateInfo kind = {VK_TYPE(SEMAPHORE_TYPE_CREATE_INFO),
                                      .semaphoreType = VK_SEMAPHORE_TYPE_TIMELINE};
    VkSemaphoreCreateInfo info = {VK_TYPE(SEMAPHORE_CREATE_INFO), .pNext = &kind};
    VkSemaphore timeline;
    DEVICE_FUNCTION(a, CreateSemaphore)(a->own.handle, &info, NULL, &timeline);
    ingot_runner *runner = doubler(a, 0, 64);
    bool has_finished;
    SUCCEED(a, ingot_vulkan_wait_semaphore, a->device, timeline, 1);
    SUCCEED(a, ingot_runner_submit, runner);
    SUCCEED(a, ingot_vulkan_signal_semaphore, a->device, timeline, 2);
    SUCCEED(a, ingot_runner_poll, runner, &has_finished);
    assert_false(has_finished);

    float *floats = (float *)a->buffer.head.mapped;
    floats[5] = 21;
    VkSemaphoreSignalInfo go = {VK_TYPE(SEMAPHORE_SIGNAL_INFO), .semaphore = timeline, .value = 1};
    VkSemaphoreWaitInfo done = {VK_TYPE(SEMAPHORE_WAIT_INFO), .semaphoreCount = 1,
                                .pSemaphores = &timeline, .pValues = &(const uint64_t){2}};
    DEVICE_FUNCTION(a, SignalSemaphoreKHR)(a->own.handle, &go);
    DEVICE_FUNCTION(a, WaitSemaphoresKHR)(a->own.handle, &done, UINT64_MAX);
    assert_float_equal(floats[COUNT / 2 + 5], 42, 0);
    SUCCEED(a, ingot_runner_wait, runner);
    ingot_runner_release(runner);
    a->own.vk.QueueWaitIdle(a->own.queue);
    DEVICE_FUNCTION(a, DestroySemaphore)(a->own.handle, timeline, NULL);
}

static void only_enabled_features_are_claimed(void **state)
{
    app *a = *state;
    assert_int_equal(ingot_device_describe(a->device)->subgroup_size, 0);
    assert_false(ingot_device_describe(a->device)->has_matrix_units);

    ingot_vulkan_features *wanted;
    SUCCEED(a, ingot_vulkan_features_create, NULL, a->lent.instance, a->lent.physical, &wanted);
    VkDeviceCreateInfo info = {.pNext = wanted->chain,
                               .enabledExtensionCount = wanted->extension_count,
                               .ppEnabledExtensionNames = wanted->extensions};
    const vk_profile *all = &a->own.profile;
    vk_profile found;
    int index;
    SUCCEED(a, vk_find_profile, &a->own.vk, a->lent.physical, &info, &found, &index);
    assert_memory_equal(&found.spirv, &all->spirv, sizeof found.spirv);
    assert_int_equal(found.properties.limits.subgroup_size, all->properties.limits.subgroup_size);
    assert_int_equal(found.properties.limits.mma_m, all->properties.limits.mma_m);
    ingot_vulkan_features_release(wanted);

    VkPhysicalDeviceVulkan12Features core = {VK_TYPE(PHYSICAL_DEVICE_VULKAN_1_2_FEATURES),
                                             .storageBuffer8BitAccess = VK_TRUE};
    info = (VkDeviceCreateInfo){.pNext = &core};
    SUCCEED(a, vk_find_profile, &a->own.vk, a->lent.physical, &info, &found, &index);
    assert_int_equal(found.properties.limits.has_byte_stores,
                     all->properties.limits.has_byte_stores);
    assert_false(found.properties.limits.has_short_stores || found.spirv.has_float16);
}

static void mistakes_are_refused(void **state)
{
    app *a = *state;
    ingot_device_tensor *tensor;
    ingot_image *image;
    ingot_device *device;
    VkImage handle;
    const ingot_image_shape shape = {INGOT_RGBA8, 2, 2, 1};
    assert_int_equal(wrap(a, COUNT - 3, 4, &tensor, &a->error), INGOT_INVALID_INPUT);
    assert_non_null(strstr(a->error.message, "the buffer has 1024"));
    SUCCEED(a, ingot_image_create, a->device, &shape, &image);
    SUCCEED(a, ingot_vulkan_image_of, image, &handle);
    ingot_image *again;
    assert_int_equal(
        ingot_vulkan_wrap_image(a->device, handle, &shape, VK_IMAGE_LAYOUT_UNDEFINED, &again, NULL),
        INGOT_INVALID_ARGUMENT);
    ingot_image_release(image);
    a->lent.queue_family = 99;
    assert_int_equal(ingot_vulkan_wrap_device(&a->lent, NULL, &device, NULL),
                     INGOT_INVALID_ARGUMENT);
    a->lent.queue = VK_NULL_HANDLE;
    assert_int_equal(ingot_vulkan_wrap_device(&a->lent, NULL, &device, NULL),
                     INGOT_INVALID_ARGUMENT);
}

int main(void)
{
#define WITH_APP(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)
    const struct CMUnitTest tests[] = {
        WITH_APP(buffers_are_used_in_place_or_copied_and_their_neighbours_kept),
        WITH_APP(a_run_stays_in_flight_until_a_timeline_lets_it_go),
        WITH_APP(only_enabled_features_are_claimed),
        WITH_APP(mistakes_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
