/* The families of GPU, and what is known of their cores that no API reports. */
#ifndef IG_GRAPH_FAMILIES_H
#define IG_GRAPH_FAMILIES_H

#include "graph/limits.h"

typedef enum ig_family {
    IG_FAMILY_NVIDIA,
    IG_FAMILY_AMD,
    IG_FAMILY_INTEL_XE, /* and earlier */
    IG_FAMILY_INTEL_XE2,
    IG_FAMILY_APPLE,
    IG_FAMILY_ADRENO,
    IG_FAMILY_MALI,
    IG_FAMILY_UNKNOWN /* its core is as small as any other's */
} ig_family;

ig_core ig_family_core(ig_family family);
/* By the PCI vendor id, or else by the device's name. `least_subgroup_size` tells Intel's
 * generations apart, and is 0 if it is not known. */
ig_family ig_find_family(uint32_t vendor, const char *name, uint32_t least_subgroup_size);

#endif
