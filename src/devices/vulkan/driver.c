/* Listing, opening and closing Vulkan devices. */
#include <stdlib.h>

#include "devices/common.h"
#include "devices/vulkan/context.h"

static void destroy(ig_device *device)
{
    vk_device *d = vk_device_of(device);
    if (d->handle) {
        vk_finish_transfers(d);
        vk_destroy_staging(d);
        vk_destroy_layouts(d);
        if (!d->adopted.device)
            d->vk.DestroyDevice(d->handle, NULL);
    }
    vk_close_api(&d->vk);
    pthread_mutex_destroy(&d->staging_lock);
    pthread_mutex_destroy(&d->layouts_lock);
    pthread_mutex_destroy(&d->queue_lock);
    free(d);
}

static const ig_device_ops ops = {
    .buffer_create = vk_buffer_create,
    .buffer_destroy = vk_buffer_destroy,
    .write = vk_write,
    .read = vk_read,
    .compile = vk_compile,
    .kernel_destroy = vk_kernel_destroy,
    .kernel_statistics = vk_kernel_statistics,
    .record = vk_record,
    .commands_destroy = vk_commands_destroy,
    .submit = vk_submit,
    .wait = vk_wait,
    .read_times = vk_read_times,
    .has_finished = vk_has_finished,
    .buffer_adopt = vk_buffer_adopt,
    .buffer_handle = vk_buffer_handle,
    .image_create = vk_image_create,
    .image_adopt = vk_image_adopt,
    .image_handle = vk_image_handle,
    .image_destroy = vk_image_destroy,
    .destroy = destroy,
};

static ingot_status list_devices(ig_device_properties properties[IG_MAX_DEVICES], size_t *count,
                                 ingot_error *error)
{
    vk_api vk = {0};
    vk_profile profiles[IG_MAX_DEVICES];
    *count = 0;
    ingot_status status = vk_open_api(&vk, error);
    if (status == INGOT_OK)
        status = vk_list_profiles(&vk, profiles, count, error);
    for (size_t i = 0; i < *count; i++)
        properties[i] = profiles[i].properties;
    vk_close_api(&vk);
    return status;
}

static ingot_status choose_profile(vk_device *d, int *index, ingot_error *error)
{
    vk_profile profiles[IG_MAX_DEVICES];
    size_t count;
    IG_TRY(vk_list_profiles(&d->vk, profiles, &count, error));
    ig_device_properties properties[IG_MAX_DEVICES];
    for (size_t i = 0; i < count; i++)
        properties[i] = profiles[i].properties;
    IG_TRY(ig_choose_device(ig_vulkan_driver.name, properties, count, index, error));
    d->profile = profiles[*index];
    return INGOT_OK;
}

static ingot_status borrow_profile(vk_device *d, int *index, ingot_error *error)
{
    const ingot_vulkan_device *own = &d->adopted;
    const VkDeviceCreateInfo nothing = {VK_TYPE(DEVICE_CREATE_INFO)};
    IG_TRY(vk_find_profile(&d->vk, own->physical, own->created_with ? own->created_with : &nothing,
                           &d->profile, index, error));
    if (!vk_use_queue_family(&d->vk, &d->profile, own->queue_family))
        return ig_fail(error, INGOT_INVALID_ARGUMENT,
                       "%s has no queue family %" PRIu32 " that can compute",
                       d->profile.properties.name, own->queue_family);
    /* The application's work on a buffer is ordered only by the queue, so the host must copy
     * through the queue instead of mapping. */
    d->profile.shares_host_memory = false;
    return INGOT_OK;
}

static ingot_status start(vk_device *d, int *index, bool as_phone, ingot_error *error)
{
    IG_TRY(vk_open_api(&d->vk, error));
    IG_TRY((d->adopted.device ? borrow_profile : choose_profile)(d, index, error));
    if (as_phone)
        vk_restrict_to_phone(&d->profile);
    d->base.properties = d->profile.properties;
    VkDevice handle = d->adopted.device;
    if (!handle)
        IG_TRY(vk_create_device(&d->vk, &d->profile, &handle, error));
    d->handle = handle;
    vk_load_device_functions(&d->vk, handle);
    d->queue = d->adopted.queue;
    if (!d->queue)
        d->vk.GetDeviceQueue(handle, d->profile.queue_family, 0, &d->queue);
    return INGOT_OK;
}

static ingot_status create(ingot_vulkan_device adopted, int index, const ig_device_config *config,
                           ig_device **device, int *opened, ingot_error *error)
{
    vk_device *d = calloc(1, sizeof *d);
    if (!d)
        return ig_out_of_memory(error);
    d->base.ops = &ops;
    d->adopted = adopted;
    d->vk.find = adopted.get_address;
    d->vk.instance = adopted.instance;
    d->pool = config->pool;
    d->cache = config->cache;
    pthread_mutex_init(&d->staging_lock, NULL);
    pthread_mutex_init(&d->layouts_lock, NULL);
    pthread_mutex_init(&d->queue_lock, NULL);
    ingot_status status = start(d, &index, config->limits == IG_PHONE_LIMITS, error);
    if (status != INGOT_OK) {
        destroy(&d->base);
        return status;
    }
    *device = &d->base;
    *opened = index;
    return INGOT_OK;
}

static ingot_status open_device(int index, const ig_device_config *config, ig_device **device,
                                int *opened, ingot_error *error)
{
    return create((ingot_vulkan_device){0}, index, config, device, opened, error);
}

static ingot_status adopt(void *own, const ig_device_config *config, ig_device **device,
                          int *opened, ingot_error *error)
{
    return create(*(ingot_vulkan_device *)own, 0, config, device, opened, error);
}

const ig_driver ig_vulkan_driver = {
    .name = "vulkan", .list = list_devices, .open = open_device, .adopt = adopt};
