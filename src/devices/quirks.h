/* The known faults of particular drivers, and what Ingot does about each. */
#ifndef IG_DEVICES_QUIRKS_H
#define IG_DEVICES_QUIRKS_H

#include "devices/device.h"

typedef enum ig_driver_kind {
    IG_DRIVER_OTHER_VULKAN = 1,
    IG_DRIVER_NVIDIA_VULKAN, /* NVIDIA's own, or Mesa's NVK */
    IG_DRIVER_RADV,
    IG_DRIVER_AMD_VULKAN,
    IG_DRIVER_ANV,
    IG_DRIVER_INTEL_VULKAN,
    IG_DRIVER_ARM_VULKAN,
    IG_DRIVER_QUALCOMM_VULKAN,
    IG_DRIVER_LAVAPIPE,
    IG_DRIVER_POCL_ON_CPU,
    IG_DRIVER_METAL
} ig_driver_kind;

/* What sets apart the devices that a quirk spares. */
enum {
    IG_TRAIT_RDNA3 = 1, /* these three include what came later */
    IG_TRAIT_XE2 = 2,
    IG_TRAIT_VULKAN_1_4 = 4,
    IG_TRAIT_SUBGROUPS_OF_8 = 8,
    IG_TRAIT_APPLE_GPU = 16
};

typedef struct ig_driver_identity {
    ig_driver_kind kind;
    uint32_t version; /* 100 * major + minor, for Mesa's drivers */
    uint32_t traits;
} ig_driver_identity;

typedef enum ig_quirk_id {
    IG_QUIRK_ARM_MATRIX_STRIDE,
    IG_QUIRK_QUALCOMM_MATRICES,
    IG_QUIRK_AMD_EMULATED_MATRICES,
    IG_QUIRK_INTEL_SLOW_MATRICES,
    IG_QUIRK_ANV_MATRICES,
    IG_QUIRK_UNKNOWN_MATRICES,
    IG_QUIRK_LAVAPIPE_MATRICES,
    IG_QUIRK_LAVAPIPE_LOOPS,
    IG_QUIRK_POCL_VECTORIZER,
    IG_QUIRK_METAL_CONCURRENCY,
    IG_QUIRK_COUNT
} ig_quirk_id;

const char *ig_quirk_name(ig_quirk_id id);
/* Sets `quirks`, and turns off the features that they spoil. Call it once the limits and the code
 * target are set. */
void ig_apply_quirks(ig_device_properties *properties, ig_driver_identity driver);

static inline bool ig_has_quirk(const ig_device_properties *properties, ig_quirk_id id)
{
    return properties->quirks >> id & 1;
}

#endif
