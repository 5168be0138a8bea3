/* Listing, opening and closing Metal devices. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#if defined(__APPLE__)
#include <sys/utsname.h>
#endif

#include "base/checked.h"
#include "devices/metal/metal.h"
#include "devices/metal/profiles.h"
#include "devices/quirks.h"

/* ---- Listing devices ---- */

static ig_device_properties describe(const ig_mtl_api *mtl, ig_objc gpu)
{
    static const char *const drivers[] = {[IG_METAL_COMMON] = "Metal",
                                          [IG_METAL_APPLE6] = "Metal, family Apple6",
                                          [IG_METAL_APPLE7] = "Metal, family Apple7 or later"};
    ig_metal_profile profile =
        IG_SEND(mtl, gpu, supports_family, MTLGPUFamilyApple7)   ? IG_METAL_APPLE7
        : IG_SEND(mtl, gpu, supports_family, MTLGPUFamilyApple6) ? IG_METAL_APPLE6
                                                                 : IG_METAL_COMMON;
    uint64_t largest = IG_SEND(mtl, gpu, max_buffer_length) / IG_ALIGNMENT * IG_ALIGNMENT;
    bool tells_memory = IG_RESPONDS(mtl, gpu, working_set_size); /* not before iOS 16 */
    ig_device_properties properties = {
        .memory_bytes = tells_memory ? IG_SEND(mtl, gpu, working_set_size) : largest,
        .limits = ig_metal_limits(profile),
        .code.language = IG_MSL};
    ig_limits *limits = &properties.limits;
    if (largest < limits->max_buffer_bytes)
        limits->max_buffer_bytes = limits->max_binding_bytes = largest;
    limits->max_shared_bytes = (uint32_t)ig_min(limits->max_shared_bytes,
                                                (int64_t)IG_SEND(mtl, gpu, max_threadgroup_memory));
    snprintf(properties.name, sizeof properties.name, "%s",
             ig_mtl_text(mtl, IG_SEND(mtl, gpu, name)));
    snprintf(properties.driver, sizeof properties.driver, "%s", drivers[profile]);
    ig_rank_device(&properties,
                   IG_SEND(mtl, gpu, has_unified_memory) ? IG_INTEGRATED_GPU : IG_DISCRETE_GPU);
#if defined(__APPLE__)
    struct utsname system; /* the driver and the compiler come with it */
    properties.build = ig_key_of_text(uname(&system) == 0 ? system.version : "");
#endif
    bool is_apples = IG_SEND(mtl, gpu, supports_family, MTLGPUFamilyApple3);
    ig_apply_quirks(&properties,
                    (ig_driver_identity){.kind = IG_DRIVER_METAL,
                                         .traits = is_apples ? IG_TRAIT_APPLE_GPU : 0});
    return properties;
}

typedef struct inventory {
    ig_mtl_api mtl;
    void *pool;
    size_t count;
    ig_objc gpus[IG_MAX_DEVICES];
    ig_device_properties properties[IG_MAX_DEVICES];
} inventory;

/* On success it has pushed an autorelease pool, which close_inventory pops. */
static ingot_status open_inventory(inventory *found, ingot_error *error)
{
    const ig_mtl_api *mtl = &found->mtl;
    IG_TRY(ig_mtl_load(&found->mtl, error));
    found->pool = mtl->push_pool();
    /* The list comes first, because macOS gives no default device to a program that has not loaded
     * CoreGraphics. */
    ig_objc all = mtl->copy_all_devices ? mtl->copy_all_devices() : NULL;
    found->count = (size_t)ig_min((int64_t)IG_SEND(mtl, all, count), IG_MAX_DEVICES);
    for (size_t i = 0; i < found->count; i++)
        found->gpus[i] = mtl->retain(IG_SEND(mtl, all, object_at, i));
    mtl->release(all);
    if (found->count == 0) {
        found->gpus[0] = mtl->create_default_device();
        found->count = found->gpus[0] != NULL;
    }
    for (size_t i = 0; i < found->count; i++)
        found->properties[i] = describe(mtl, found->gpus[i]);
    if (found->count > 0)
        return INGOT_OK;
    mtl->pop_pool(found->pool);
    return ig_fail(error, INGOT_DEVICE_UNAVAILABLE, "Metal reports no device");
}

static void close_inventory(const inventory *found)
{
    for (size_t i = 0; i < found->count; i++)
        found->mtl.release(found->gpus[i]);
    found->mtl.pop_pool(found->pool);
}

static ingot_status list_devices(ig_device_properties properties[IG_MAX_DEVICES], size_t *count,
                                 ingot_error *error)
{
    inventory found;
    *count = 0;
    IG_TRY(open_inventory(&found, error));
    memcpy(properties, found.properties, found.count * sizeof *properties);
    *count = found.count;
    close_inventory(&found);
    return INGOT_OK;
}

/* ---- One device ---- */

static void close_device(ig_device *device)
{
    ig_mtl_device *d = (ig_mtl_device *)device;
    const ig_mtl_api *mtl = &d->mtl;
    ig_mtl_kernel_destroy(device, d->byte_copier);
    void *pool = mtl->push_pool();
    IG_SEND(mtl, d->latest, wait_until_completed);
    mtl->release(d->latest);
    mtl->release(d->fence);
    mtl->release(d->queue);
    mtl->release(d->gpu);
    mtl->pop_pool(pool);
    pthread_mutex_destroy(&d->lock);
    free(d);
}

static const ig_device_ops ops = {
    .buffer_create = ig_mtl_buffer_create,
    .buffer_destroy = ig_mtl_buffer_destroy,
    .write = ig_mtl_write,
    .read = ig_mtl_read,
    .compile = ig_mtl_compile,
    .kernel_destroy = ig_mtl_kernel_destroy,
    .record = ig_mtl_record,
    .commands_destroy = ig_mtl_commands_destroy,
    .submit = ig_mtl_submit,
    .wait = ig_mtl_wait,
    .has_finished = ig_mtl_has_finished,
    .read_times = ig_mtl_read_times,
    .buffer_adopt = ig_mtl_buffer_adopt,
    .buffer_handle = ig_mtl_buffer_handle,
    .image_create = ig_mtl_image_create,
    .image_adopt = ig_mtl_image_adopt,
    .image_handle = ig_mtl_image_handle,
    .image_destroy = ig_mtl_image_destroy,
    .destroy = close_device,
};

/* `queue` is the application's, or null. */
static ingot_status start(const ig_mtl_api *mtl, ig_objc gpu, ig_objc queue,
                          const ig_device_config *config, ig_device **device, ingot_error *error)
{
    ig_mtl_device *d = malloc(sizeof *d);
    if (!d)
        return ig_out_of_memory(error);
    bool has_large_textures = IG_SEND(mtl, gpu, supports_family, MTLGPUFamilyApple3) ||
                              IG_SEND(mtl, gpu, supports_family, MTLGPUFamilyMac2);
    *d = (ig_mtl_device){.base = {.ops = &ops, .properties = describe(mtl, gpu)},
                         .mtl = *mtl,
                         .pool = config->pool,
                         .logger = config->logger,
                         .gpu = mtl->retain(gpu),
                         .queue = queue ? mtl->retain(queue) : IG_SEND(mtl, gpu, new_queue),
                         .has_unified_memory = IG_SEND(mtl, gpu, has_unified_memory),
                         .shares_queue = queue != NULL,
                         .max_texture_side = has_large_textures ? 16384 : 8192};
    pthread_mutex_init(&d->lock, NULL);
    if (config->limits == IG_PHONE_LIMITS)
        ig_limits_restrict_to_phone(&d->base.properties.limits);
    ingot_status status =
        d->queue ? INGOT_OK
                 : ig_mtl_fail(mtl, NULL, INGOT_DEVICE_ERROR, "create a command queue", error);
    if (status == INGOT_OK)
        *device = &d->base;
    else
        close_device(&d->base);
    return status;
}

static ingot_status open_device(int index, const ig_device_config *config, ig_device **device,
                                int *opened, ingot_error *error)
{
    inventory found;
    IG_TRY(open_inventory(&found, error));
    ingot_status status =
        ig_choose_device(ig_metal_driver.name, found.properties, found.count, &index, error);
    if (status == INGOT_OK)
        status = start(&found.mtl, found.gpus[index], NULL, config, device, error);
    *opened = index;
    close_inventory(&found);
    return status;
}

static ingot_status start_on_queue(const inventory *found, ig_objc queue,
                                   const ig_device_config *config, ig_device **device, int *opened,
                                   ingot_error *error)
{
    const ig_mtl_api *mtl = &found->mtl;
    if (!IG_RESPONDS(mtl, queue, command_buffer))
        return ig_fail(error, INGOT_INVALID_ARGUMENT, "the object is not an MTLCommandQueue");
    ig_objc gpu = IG_SEND(mtl, queue, queue_device);
    *opened = 0;
    for (int i = 0; i < (int)found->count; i++) {
        if (IG_SEND(mtl, found->gpus[i], registry_id) == IG_SEND(mtl, gpu, registry_id))
            *opened = i;
    }
    return start(mtl, gpu, queue, config, device, error);
}

static ingot_status adopt_device(void *own, const ig_device_config *config, ig_device **device,
                                 int *opened, ingot_error *error)
{
    inventory found;
    IG_TRY(open_inventory(&found, error));
    ingot_status status = start_on_queue(&found, own, config, device, opened, error);
    close_inventory(&found);
    return status;
}

const ig_driver ig_metal_driver = {
    .name = "metal", .list = list_devices, .open = open_device, .adopt = adopt_device};
