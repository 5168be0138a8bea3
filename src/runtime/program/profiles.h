/* Kinds of GPU that kernels can be made for without the device. Packages refer to them by name. */
#ifndef IG_RUNTIME_PROGRAM_PROFILES_H
#define IG_RUNTIME_PROGRAM_PROFILES_H

#include "ingot/package.h"
#include "runtime/objects.h"

/* Fills in the name, the limits and the code. False if there is no such profile. */
bool ig_profile_properties(const char *name, ig_device_properties *properties);
/* A device that can only be rehearsed on. Release it as any other. */
IG_MUST_CHECK ingot_status ig_profile_open(const char *name, const ig_logger *logger,
                                           ingot_device **device, ingot_error *error);

#endif
