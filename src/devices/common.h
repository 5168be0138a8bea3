/* What the GPU drivers have in common. */
#ifndef IG_DEVICES_COMMON_H
#define IG_DEVICES_COMMON_H

#include "devices/device.h"

/* Checks `*index` as ig_driver's `open` takes it, or chooses one if it is negative. */
IG_MUST_CHECK ingot_status ig_choose_device(const char *driver_name, const ig_device_facts *facts,
                                            size_t count, int *index, ingot_error *);

/* A driver need not notice work that is beyond its limits, and notices none that is beyond the
 * limits a test has imposed. These two do, and fail with INGOT_LIMIT_EXCEEDED. */
IG_MUST_CHECK ingot_status ig_check_kernel(const ig_limits *, const kir_kernel *, ingot_error *);
IG_MUST_CHECK ingot_status ig_check_step(const ig_limits *, const ig_step *, ingot_error *);

#endif
