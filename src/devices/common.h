/* Helpers that all drivers share: ranking and choosing devices, checking limits, and handling a
 * lost device. */
#ifndef IG_DEVICES_COMMON_H
#define IG_DEVICES_COMMON_H

#include "devices/device.h"

/* From the least preferred to the most. */
typedef enum ig_gpu_kind {
    IG_SOFTWARE_GPU,
    IG_VIRTUAL_GPU,
    IG_INTEGRATED_GPU,
    IG_DISCRETE_GPU
} ig_gpu_kind;

/* Fills in is_gpu, may_poll, preference and work_per_core, and guesses the core count if it is 0.
 * Set memory_bytes first. */
void ig_rank_device(ig_device_properties *, ig_gpu_kind);
/* Gives a ranked and named device its family's core. The arguments are ig_find_family's. */
void ig_recognize_family(ig_device_properties *, uint32_t vendor, uint32_t least_subgroup_size);

/* Checks `*index` as ig_driver's `open` takes it, or chooses one if it is negative. */
IG_MUST_CHECK ingot_status ig_choose_device(const char *driver_name,
                                            const ig_device_properties *properties, size_t count,
                                            int *index, ingot_error *);

/* These four check work against the device's limits, and fail with INGOT_LIMIT_EXCEEDED. A vendor's
 * driver need not check its own limits, and cannot know of those that a test has imposed. */
IG_MUST_CHECK ingot_status ig_check_buffer(const ig_limits *, uint64_t bytes, ingot_error *);
IG_MUST_CHECK ingot_status ig_check_kernel(const ig_limits *, const kir_kernel *, ingot_error *);
IG_MUST_CHECK ingot_status ig_check_step(const ig_limits *, const ig_step *, ingot_error *);
IG_MUST_CHECK ingot_status ig_check_image(const ingot_image_shape *, uint64_t max_width,
                                          uint64_t max_height, uint64_t max_layers, ingot_error *);
/* Raises on a kernel that fails kir_verify, which a driver would more likely crash on than explain.
 */
void ig_require_well_formed(ig_arena *, const kir_kernel *);

/* Marks the device as lost, says so in front of the error's message, and returns
 * INGOT_DEVICE_ERROR. The loss must be remembered, because a driver may go on to report success,
 * with undefined results. */
ingot_status ig_device_lose(ig_device *, ingot_error *);
/* Drivers call this before they allocate, submit or copy, and after they wait. */
IG_MUST_CHECK ingot_status ig_check_not_lost(const ig_device *, ingot_error *);

/* Waits for the CPU device's background submissions. A GPU's queue keeps that order by itself. */
static inline void ig_device_catch_up(ig_device *device)
{
    if (device->ops->catch_up)
        device->ops->catch_up(device);
}

/* Makes one transfer, unless it is empty, and waits for it. */
IG_MUST_CHECK ingot_status ig_device_copy(ig_device *, ig_transfer, ingot_error *);
/* The same for several, none of which is empty. */
IG_MUST_CHECK ingot_status ig_device_copy_all(ig_device *, ig_transfers, ingot_error *);
/* Also detects two different buffers that wrap the same memory of the application. */
bool ig_spans_overlap(const ig_device *, ig_span, ig_span);

/* Buffers and bindings hold a whole number of the widest loads, and at least one. */
static inline uint64_t ig_padded_bytes(uint64_t bytes)
{
    return bytes ? (bytes + 15) / 16 * 16 : 16;
}

#endif
