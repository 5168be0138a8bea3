/* The public calls on devices: listing them, and choosing one. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "devices/features.h"
#include "devices/probe.h"
#include "runtime/checks.h"
#include "runtime/program/profiles.h"
#include "runtime/program/tuning_results.h"

enum { DEFAULT_CACHE_BYTES = 256 << 20 };

/* In the order that "auto" tries them. */
static const ig_driver *const drivers[] = {
#if IG_WITH_CUDA
    &ig_cuda_driver,
#endif
#if IG_WITH_METAL
    &ig_metal_driver,
#endif
#if IG_WITH_VULKAN
    &ig_vulkan_driver,
#endif
#if IG_WITH_OPENCL
    &ig_opencl_driver,
#endif
    &ig_cpu_driver};

ingot_status ingot_device_list(void (*visit)(void *, const ingot_device_info *), void *context,
                               ingot_error *error)
{
    IG_REQUIRE(visit, error);
    for (size_t d = 0; d < IG_COUNT(drivers); d++) {
        ig_device_properties properties[IG_MAX_DEVICES];
        size_t count = 0;
        ingot_error reason; /* a driver that is absent is no failure of the call */
        if (drivers[d]->list(properties, &count, &reason) == INGOT_OUT_OF_MEMORY)
            return ig_fail(error, INGOT_OUT_OF_MEMORY, "%s", reason.message);
        for (size_t i = 0; i < count; i++) {
            ig_device_texts texts;
            ingot_device_info info = ig_describe_device(drivers[d], i, &properties[i], &texts);
            visit(context, &info);
        }
    }
    return INGOT_OK;
}

static ingot_status hold_to_profile(ig_device_properties *properties, const char *name,
                                    ingot_error *error)
{
    ig_device_properties profile;
    if (!name || properties->limits.is_cpu || !ig_profile_properties(name, &profile))
        return INGOT_OK;
    if (properties->code.language == IG_PTX)
        return ig_fail(error, INGOT_UNSUPPORTED, "the limits '%s' are not for the cuda device",
                       name);
    ig_limits_hold_to(&properties->limits, &profile.limits);
    return INGOT_OK;
}

/* What the user turns off is never tried, since trying it might crash the driver. */
static ingot_status finish_opening(ingot_device *device, const ig_driver *driver, int index,
                                   ingot_error *error)
{
    ig_device_properties *properties = &device->device->properties;
    ig_turn_off_features(properties, device->disabled_features);
    IG_TRY(ig_device_vet(device->device, &device->cache, error));
    IG_TRY(hold_to_profile(properties, device->profile, error));
    device->info = ig_describe_device(driver, (size_t)index, properties, &device->texts);
    return INGOT_OK;
}

static ingot_status open_with(ingot_device *device, const ig_driver *driver, int index,
                              const ig_device_config *config, ingot_error *error)
{
    IG_TRY(driver->open(index, config, &device->device, &index, error));
    return finish_opening(device, driver, index, error);
}

/* A software GPU driver is far slower than the CPU device, so only a real GPU comes before that. */
static ingot_status open_best(ingot_device *device, const ig_device_config *config,
                              ingot_error *error)
{
    for (size_t d = 0; drivers[d] != &ig_cpu_driver; d++) {
        ingot_error reason;
        ingot_status status = open_with(device, drivers[d], -1, config, &reason);
        if (status == INGOT_OK && device->info.is_gpu)
            return INGOT_OK;
        if (device->device)
            device->device->ops->destroy(device->device);
        if (status != INGOT_OK)
            ig_log(&device->logger,
                   status == INGOT_DEVICE_UNAVAILABLE ? INGOT_LOG_TRACE : INGOT_LOG_WARNING,
                   "passing over %s: %s", drivers[d]->name, reason.message);
        device->device = NULL;
    }
    return open_with(device, &ig_cpu_driver, 0, config, error);
}

static bool is_small_number(const char *text)
{
    enum { MAX_DIGITS = 5 };
    size_t digits = strspn(text, "0123456789");
    return digits > 0 && digits <= MAX_DIGITS && text[digits] == '\0';
}

static ingot_status open_named(ingot_device *device, const char *id, const ig_device_config *config,
                               ingot_error *error)
{
    if (!id || strcmp(id, "auto") == 0) {
        IG_TRY(open_best(device, config, error));
        ig_log(&device->logger, INGOT_LOG_NOTICE, "using %s (%s)", device->info.id,
               device->info.name);
        return INGOT_OK;
    }
    size_t length = strcspn(id, ":");
    const char *number = id[length] ? id + length + 1 : NULL;
    bool is_well_formed = !number || is_small_number(number);
    char known[64] = "auto";
    for (size_t d = 0; d < IG_COUNT(drivers); d++) {
        const char *name = drivers[d]->name;
        if (is_well_formed && strlen(name) == length && strncmp(id, name, length) == 0)
            return open_with(device, drivers[d], number ? (int)strtol(number, NULL, 10) : -1,
                             config, error);
        ig_extend_text(known, sizeof known, ", %s", name);
    }
    return ig_fail(
        error, INGOT_DEVICE_UNAVAILABLE,
        "there is no device '%s'; the kinds are %s, and a GPU may be numbered, as in vulkan:1", id,
        known);
}

static ingot_status adopt(ingot_device *device, const char *api, void *borrowed,
                          const ig_device_config *config, ingot_error *error)
{
    for (size_t d = 0; d < IG_COUNT(drivers); d++) {
        if (strcmp(drivers[d]->name, api) != 0)
            continue;
        int index;
        IG_TRY(drivers[d]->adopt(borrowed, config, &device->device, &index, error));
        return finish_opening(device, drivers[d], index, error);
    }
    return ig_fail(error, INGOT_DEVICE_UNAVAILABLE, "this build of Ingot has no %s device", api);
}

static ingot_status find_profile(const char *name, const char **profile, ingot_error *error)
{
    char known[256] = "phone";
    const ingot_profile_info *info;
    for (size_t i = 0; (info = ingot_package_profile(i)); i++) {
        if (strcmp(name, info->name) == 0) {
            *profile = info->name;
            return INGOT_OK;
        }
        ig_extend_text(known, sizeof known, ", %s", info->name);
    }
    return ig_fail(error, INGOT_INVALID_ARGUMENT, "there are no limits named '%s'; there are %s",
                   name, known);
}

/* Drivers impose the phone's limits and CUDA's profiles themselves, and the name of any other goes
 * in `profile`. A CUDA profile makes "auto" mean "cuda". The CPU device ignores all limits. */
static ingot_status find_limits(const char *name, const char **id, ig_imposed_limits *limits,
                                const char **profile, ingot_error *error)
{
    static const char *const names[] = {[IG_PHONE_LIMITS] = "phone",
                                        [IG_SM_75_LIMITS] = "cuda-sm75",
                                        [IG_SM_80_LIMITS] = "cuda-sm80",
                                        [IG_SM_90_LIMITS] = "cuda-sm90"};
    *limits = IG_OWN_LIMITS;
    *profile = NULL;
    if (!name)
        return INGOT_OK;
    for (size_t i = IG_PHONE_LIMITS; i < IG_COUNT(names); i++) {
        if (strcmp(name, names[i]) == 0)
            *limits = (ig_imposed_limits)i;
    }
    if (*limits == IG_OWN_LIMITS)
        return find_profile(name, profile, error);
    if (*limits == IG_PHONE_LIMITS)
        return INGOT_OK;
    if (!*id || strcmp(*id, "auto") == 0)
        *id = "cuda";
    if (strncmp(*id, "cuda", strlen("cuda")) == 0 || strncmp(*id, "cpu", strlen("cpu")) == 0)
        return INGOT_OK;
    return ig_fail(error, INGOT_UNSUPPORTED, "the limits '%s' are for the cuda device, not for %s",
                   name, *id);
}

/* Opens the device `id`. If `borrowed` is the application's own device, `id` is its driver's
 * name. */
static ingot_status create(const char *id, void *borrowed, const ingot_device_options *options,
                           ingot_device **device, ingot_error *error)
{
    ingot_device_options own;
    IG_TRY(ig_read_options(&own, sizeof own, options, error));
    ig_imposed_limits limits;
    const char *profile;
    IG_TRY(find_limits(own.limits, &id, &limits, &profile, error));
    uint32_t disabled_features;
    IG_TRY(ig_read_disabled_features(own.disable, &disabled_features, error));
    ingot_device *opened = calloc(1, sizeof *opened);
    if (!opened)
        return ig_out_of_memory(error);
    atomic_init(&opened->references, 1);
    opened->disabled_features = disabled_features;
    opened->profile = profile;
    opened->logger = (ig_logger){own.log, own.log_context};
    ingot_status status = ig_pool_create(own.threads, &opened->pool, error);
    opened->cache.logger = &opened->logger;
    opened->cache.store =
        ig_store_open(own.cache_folder, own.cache_bytes ? own.cache_bytes : DEFAULT_CACHE_BYTES);
    ig_device_config config = {
        .pool = opened->pool, .logger = &opened->logger, .limits = limits, .cache = &opened->cache};
    if (status == INGOT_OK)
        status = borrowed ? adopt(opened, id, borrowed, &config, error)
                          : open_named(opened, id, &config, error);
    if (status == INGOT_OK)
        *device = opened;
    else
        ingot_device_release(opened);
    return status;
}

ingot_status ingot_device_open(const char *id, const ingot_device_options *options,
                               ingot_device **device, ingot_error *error)
{
    IG_REQUIRE(device, error);
    *device = NULL;
    return create(id, NULL, options, device, error);
}

ingot_status ig_adopt_device(const char *api, void *own, const ingot_device_options *options,
                             ingot_device **device, ingot_error *error)
{
    IG_REQUIRE(device, error);
    *device = NULL;
    if (!own)
        return ig_fail(error, INGOT_INVALID_ARGUMENT, "the %s queue to wrap is null", api);
    return create(api, own, options, device, error);
}

const ingot_device_info *ingot_device_describe(const ingot_device *device)
{
    return device ? &device->info : NULL;
}

void ingot_device_release(ingot_device *device)
{
    if (!device || !ig_release(&device->references))
        return;
    if (device->device)
        device->device->ops->destroy(device->device);
    if (device->pool)
        ig_pool_destroy(device->pool);
    ig_store_close(device->cache.store);
    ig_tuning_results_free(atomic_load(&device->tuning_results));
    free(device);
}
