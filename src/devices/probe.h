/* The first step of the self-test: one kernel, quick enough to run whenever a device is opened. */
#ifndef IG_DEVICES_PROBE_H
#define IG_DEVICES_PROBE_H

#include "devices/device.h"

/* Not for the CPU device, which runs no generated kernels. */
IG_MUST_CHECK ingot_status ig_device_probe(ig_device *device, ingot_error *error);

#endif
