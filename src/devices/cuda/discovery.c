/* Which GPUs there are, what each can do, and which PTX it gets. */
#include <stdio.h>

#include "base/checked.h"
#include "devices/cuda/context.h"

enum { TURING = 75, AMPERE = 80, HOPPER = 90 };
enum { FIRST_WITH_BYTE_WARPGROUPS = 12040 };
/* the driver that reads PTX 8.4 */ /* compute capabilities */

static ig_ptx_target newest_target(int capability)
{
    return capability == HOPPER   ? IG_SM_90A
           : capability > HOPPER  ? IG_SM_90
           : capability >= AMPERE ? IG_SM_80
                                  : IG_SM_75;
}

/* Does nothing if `*result` already holds an error. */
static uint32_t attribute(const cu_api *cu, const cu_gpu *gpu, int which, cu_result *result)
{
    int value = 0;
    if (*result == CUDA_SUCCESS)
        *result = cu->DeviceGetAttribute(&value, which, gpu->handle);
    return (uint32_t)value;
}

static cu_result examine(const cu_api *cu, int ordinal, cu_gpu *gpu)
{
    *gpu = (cu_gpu){.ordinal = ordinal};
    ig_device_properties *properties = &gpu->properties;
    size_t memory_bytes = 0;
    cu_result r = cu->DeviceGet(&gpu->handle, ordinal);
    if (r == CUDA_SUCCESS)
        r = cu->DeviceGetName(properties->name, sizeof properties->name - 1, gpu->handle);
    if (r == CUDA_SUCCESS)
        r = cu->DeviceTotalMem(&memory_bytes, gpu->handle);
    uint32_t major = attribute(cu, gpu, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, &r);
    uint32_t minor = attribute(cu, gpu, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, &r);
    uint32_t cores = attribute(cu, gpu, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, &r);
    uint32_t shared = attribute(cu, gpu, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, &r);
    bool is_integrated = attribute(cu, gpu, CU_DEVICE_ATTRIBUTE_INTEGRATED, &r);
    gpu->max_image_width =
        attribute(cu, gpu, CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE2D_LAYERED_WIDTH, &r);
    gpu->max_image_height =
        attribute(cu, gpu, CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE2D_LAYERED_HEIGHT, &r);
    gpu->max_image_layers =
        attribute(cu, gpu, CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE2D_LAYERED_LAYERS, &r);
    gpu->capability = (int)(10 * major + minor);
    snprintf(properties->driver, sizeof properties->driver,
             "CUDA %d.%d, compute capability %" PRIu32 ".%" PRIu32, cu->version / 1000,
             cu->version % 1000 / 10, major, minor);
    properties->has_addresses = true;
    properties->memory_bytes = memory_bytes;
    properties->limits = ig_cuda_limits(newest_target(gpu->capability), cores, shared);
    if (cu->version < FIRST_WITH_BYTE_WARPGROUPS)
        properties->limits.features &= ~(uint32_t)IG_FEATURE_BYTE_WARPGROUPS;
    properties->code = ig_code_of_cuda(newest_target(gpu->capability));
    ig_rank_device(properties, is_integrated ? IG_INTEGRATED_GPU : IG_DISCRETE_GPU);
    if (!attribute(cu, gpu, CU_DEVICE_ATTRIBUTE_KERNEL_EXEC_TIMEOUT, &r))
        properties->work_per_core = 0;
    if (gpu->capability < TURING)
        properties->preference = -1;
    return r;
}

static ingot_status check_age(const cu_gpu *gpu, ingot_error *error)
{
    if (gpu->capability >= TURING)
        return INGOT_OK;
    return ig_fail(error, INGOT_DEVICE_ERROR,
                   "%s is too old for the cuda device: it has compute capability %d.%d, and Ingot "
                   "needs 7.5; use the vulkan device",
                   gpu->properties.name, gpu->capability / 10, gpu->capability % 10);
}

ingot_status cu_discover(const cu_api *cu, cu_gpu gpus[IG_MAX_DEVICES], size_t *count,
                         ingot_error *error)
{
    int total = 0, newest = 0;
    IG_TRY(cu_explain(cu, cu->DeviceGetCount(&total), "count the GPUs", error));
    if (total <= 0)
        return ig_fail(error, INGOT_DEVICE_UNAVAILABLE, "CUDA finds no GPU");
    total = (int)ig_min(total, IG_MAX_DEVICES);
    for (int i = 0; i < total; i++) {
        IG_TRY(cu_explain(cu, examine(cu, i, &gpus[i]), "describe a GPU", error));
        newest = gpus[i].capability > gpus[newest].capability ? i : newest;
    }
    IG_TRY(check_age(&gpus[newest], error));
    *count = (size_t)total;
    return INGOT_OK;
}

static ig_ptx_target imposed_target(ig_imposed_limits limits)
{
    return limits == IG_SM_90_LIMITS ? IG_SM_90A : limits == IG_SM_80_LIMITS ? IG_SM_80 : IG_SM_75;
}

ingot_status cu_choose_target(cu_device *d, ig_imposed_limits imposed, ingot_error *error)
{
    const cu_gpu *gpu = &d->gpu;
    IG_TRY(check_age(gpu, error));
    ig_ptx_target newest = newest_target(gpu->capability);
    d->target = imposed == IG_OWN_LIMITS ? newest : imposed_target(imposed);
    if (d->target > newest)
        return ig_fail(
            error, INGOT_UNSUPPORTED, "%s cannot be held to %s: it has compute capability %d.%d",
            gpu->properties.name,
            d->target == IG_SM_90A ? "cuda-sm90, which is for Hopper alone" : "cuda-sm80",
            gpu->capability / 10, gpu->capability % 10);
    ig_device_properties *properties = &d->base.properties;
    *properties = gpu->properties;
    properties->code = ig_code_of_cuda(d->target);
    if (imposed == IG_PHONE_LIMITS)
        ig_limits_restrict_to_phone(&properties->limits);
    else if (imposed != IG_OWN_LIMITS)
        properties->limits = ig_cuda_profile_limits(d->target, properties->limits.cores);
    return INGOT_OK;
}
