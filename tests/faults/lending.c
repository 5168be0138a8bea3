/* A scenario on the application's own device, for which one that Ingot has opened passes. */
#include "runtime/objects.h"
#include "scenarios.h"

#if IG_WITH_VULKAN
#include "devices/vulkan/context.h"
#endif
#if IG_WITH_OPENCL
#include "devices/opencl/opencl.h"
#include "ingot/opencl.h"
#endif
#if IG_WITH_METAL
#include "devices/metal/metal.h"
#include "ingot/metal.h"
#endif
#if IG_WITH_CUDA
#include "devices/cuda/context.h"
#include "ingot/cuda.h"
#endif

#if IG_WITH_VULKAN
/* One that the library does not use, so that it never fails. */
#define DEVICE_FUNCTION(d, name) ((PFN_vk##name)(d)->vk.GetDeviceProcAddr((d)->handle, "vk" #name))

static void destroy_semaphore(scene *s)
{
    vk_device *d = vk_device_of(s->lender->device);
    DEVICE_FUNCTION(d, DeviceWaitIdle)(d->handle);
    DEVICE_FUNCTION(d, DestroySemaphore)(d->handle, s->lent, NULL);
}

static void run_after_a_semaphore(scene *s)
{
    vk_device *d = vk_device_of(s->lender->device);
    const VkSemaphoreCreateInfo info = {VK_TYPE(SEMAPHORE_CREATE_INFO)};
    VkSemaphore semaphore = VK_NULL_HANDLE;
    EXPECT(s, !DEVICE_FUNCTION(d, CreateSemaphore)(d->handle, &info, NULL, &semaphore));
    s->lent = semaphore;
    s->take_back = destroy_semaphore;
    CALL(s, ingot_vulkan_signal_semaphore, s->device, semaphore, 0);
    CALL(s, ingot_vulkan_wait_semaphore, s->device, semaphore, 0);
    run_with(s, 2);
}

static void wrap_vulkan(scene *s, const ingot_device_options *options)
{
    vk_device *d = vk_device_of(s->lender->device);
    const ingot_vulkan_device own = {sizeof own,
                                     .get_address = d->vk.find,
                                     .instance = d->vk.instance,
                                     .physical = d->profile.physical,
                                     .device = d->handle,
                                     .queue = d->queue,
                                     .queue_family = d->profile.queue_family};
    ingot_vulkan_features *features;
    CALL(s, ingot_vulkan_features_create, own.get_address, own.instance, own.physical, &features);
    const uint32_t extension_count = features->extension_count;
    ingot_vulkan_features_release(features);
    see(s, &extension_count, sizeof extension_count);
    CALL(s, ingot_vulkan_wrap_device, &own, options, &s->device);
}
#endif

static void own_device(scene *s)
{
    const ingot_device_options options = {sizeof options, .threads = 1,
                                          .limits = s->target->limits};
    CALL(s, ingot_device_open, s->target->id, &options, &s->lender);
#if IG_WITH_VULKAN
    if (is_on(s->target, "vulkan"))
        wrap_vulkan(s, &options);
#endif
#if IG_WITH_OPENCL
    if (is_on(s->target, "opencl"))
        CALL(s, ingot_opencl_wrap_queue, ((ig_cl_device *)s->lender->device)->queue, &options,
             &s->device);
#endif
#if IG_WITH_METAL
    if (is_on(s->target, "metal"))
        CALL(s, ingot_metal_wrap_queue, ((ig_mtl_device *)s->lender->device)->queue, &options,
             &s->device);
#endif
#if IG_WITH_CUDA
    if (is_on(s->target, "cuda"))
        CALL(s, ingot_cuda_wrap_stream, NULL, cu_device_of(s->lender->device)->stream, &options,
             &s->device);
#endif
    EXPECT(s, s->device);
    start_file(s, MODELS "layer.onnx");
    run_with(s, 2);
#if IG_WITH_VULKAN
    if (is_on(s->target, "vulkan"))
        run_after_a_semaphore(s);
#endif
}

const scenario lending_scenarios[] = {
    {"own_device", own_device, ON_GPUS | OPENS_DEVICE},
    {0},
};
