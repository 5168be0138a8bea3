/* Target profiles: the limits of named kinds of GPU, so that a package's kernels can be generated
 * without the device at hand. */
#ifndef IG_RUNTIME_PROGRAM_PROFILES_H
#define IG_RUNTIME_PROGRAM_PROFILES_H

#include "ingot/package.h"
#include "runtime/objects.h"

/* Fills in the name, the limits and the code. False if there is no such profile. */
bool ig_profile_properties(const char *name, ig_device_properties *properties);
/* Opens a placeholder device that serves only for dry runs. Release it as any other. */
IG_MUST_CHECK ingot_status ig_profile_open(const char *name, const ig_logger *logger,
                                           ingot_device **device, ingot_error *error);

#endif
