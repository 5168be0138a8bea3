/* The probe: a small kernel that tries each optional feature as the generators use it. Neither
 * call is for the CPU device, which runs no generated kernels. */
#ifndef IG_DEVICES_PROBE_H
#define IG_DEVICES_PROBE_H

#include "devices/device.h"

/* Fails unless every feature that is in use gives the right answers. */
IG_MUST_CHECK ingot_status ig_device_probe(ig_device *device, ingot_error *error);
/* For a device that has just been opened. Turns off the features that fail, and logs them. It fails
 * only if the device is of no use without them either. The verdict is remembered in this process
 * and in `cache`. */
IG_MUST_CHECK ingot_status ig_device_vet(ig_device *device, ig_cache *cache, ingot_error *error);

#endif
