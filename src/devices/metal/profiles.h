/* The kinds of Metal GPU that kernels are written for. Every device takes the limits of one, so
 * kernels made ahead of time, without the device, are the ones that it would have made itself. */
#ifndef IG_DEVICES_METAL_PROFILES_H
#define IG_DEVICES_METAL_PROFILES_H

#include "graph/limits.h"

typedef enum ig_metal_profile {
    IG_METAL_COMMON, /* any: Intel and AMD Macs, A11, A12, virtual machines, the iOS simulator */
    IG_METAL_APPLE6, /* A13: SIMD-groups of 32 that can shuffle */
    IG_METAL_APPLE7  /* M1, A14 and later: SIMD-group matrices too */
} ig_metal_profile;

/* A device lowers the sizes of buffers and of shared memory further, if it has to. */
ig_limits ig_metal_limits(ig_metal_profile profile);

#endif
