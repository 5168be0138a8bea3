/* What the drivers have in common. */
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

/* Fills in is_gpu, preference and work_per_submission, and guesses the cores if they are 0. The
 * memory must be known. */
void ig_rank_device(ig_device_properties *, ig_gpu_kind);

/* Checks `*index` as ig_driver's `open` takes it, or chooses one if it is negative. */
IG_MUST_CHECK ingot_status ig_choose_device(const char *driver_name,
                                            const ig_device_properties *properties, size_t count,
                                            int *index, ingot_error *);

/* A driver need not notice work that is beyond its limits, and notices none that is beyond the
 * limits a test has imposed. These four do, and fail with INGOT_LIMIT_EXCEEDED. */
IG_MUST_CHECK ingot_status ig_check_buffer(const ig_limits *, uint64_t bytes, ingot_error *);
IG_MUST_CHECK ingot_status ig_check_kernel(const ig_limits *, const kir_kernel *, ingot_error *);
IG_MUST_CHECK ingot_status ig_check_step(const ig_limits *, const ig_step *, ingot_error *);
IG_MUST_CHECK ingot_status ig_check_image(const ingot_image_shape *, uint64_t max_width,
                                          uint64_t max_height, uint64_t max_layers, ingot_error *);
/* Raises on a kernel that fails kir_verify, which a driver would more likely crash on than explain.
 */
void ig_require_well_formed(ig_arena *, const kir_kernel *);

/* Once a device is lost, a driver may go on to report success, with undefined results. So the loss
 * is remembered. This turns the failure in the error into it, and gives INGOT_DEVICE_ERROR. */
ingot_status ig_device_lose(ig_device *, ingot_error *);
/* Drivers ask before they allocate, submit or copy, and after they wait. */
IG_MUST_CHECK ingot_status ig_check_not_lost(const ig_device *, ingot_error *);

/* Puts what follows in order with all earlier submissions, as it always is on a GPU. */
static inline void ig_device_catch_up(ig_device *device)
{
    if (device->ops->catch_up)
        device->ops->catch_up(device);
}

/* Makes one transfer, unless it is empty, and waits for it. */
IG_MUST_CHECK ingot_status ig_device_copy(ig_device *, ig_transfer, ingot_error *);
/* Also where two buffers stand for the same memory of the application's. */
bool ig_spans_overlap(const ig_device *, ig_span, ig_span);

/* Buffers and bindings hold a whole number of the widest loads, and at least one. */
static inline uint64_t ig_padded_bytes(uint64_t bytes)
{
    return bytes ? (bytes + 15) / 16 * 16 : 16;
}

#endif
