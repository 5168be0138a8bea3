/* The optional features of a GPU, which a user, a quirk or the probe can turn off. */
#ifndef IG_DEVICES_FEATURES_H
#define IG_DEVICES_FEATURES_H

#include "devices/device.h"

/* Cached verdicts hold these bits: see PROBE_REVISION. */
enum {
    IG_OPTIONAL_OVERLAP = 1 << 0,        /* kernels run side by side where the plan allows it */
    IG_OPTIONAL_FLOAT_CONTROLS = 1 << 1, /* Vulkan's promises about special values and rounding */
    IG_OPTIONAL_FLOAT16 = 1 << 2,        /* the driver's own conversions */
    IG_OPTIONAL_NARROW_STORES = 1 << 3,
    IG_OPTIONAL_SUBGROUPS = 1 << 4,
    IG_OPTIONAL_MATRICES = 1 << 5,
    IG_OPTIONAL_ASYNC_COPY = 1 << 6,
    IG_OPTIONAL_TF32 = 1 << 7, /* and bfloat16 operands */
    IG_OPTIONAL_WARPGROUPS = 1 << 8,
    IG_OPTIONAL_INT8_DOT = 1 << 9,
    IG_OPTIONAL_INT8_MATRICES = 1 << 10, /* Vulkan's; CUDA's count among its matrices */
    IG_OPTIONAL_POLLING = 1 << 11,       /* a wait spins before it sleeps */
    IG_OPTIONAL_PROBE = 1 << 12,         /* see probe.h */
    IG_OPTIONAL_FALLBACK = 1 << 13, /* a kernel that cannot be had is planned again more simply */
    IG_OPTIONAL_COUNT = 14
};

/* As users spell them, in the order of the bits. */
extern const char *const ig_feature_names[IG_OPTIONAL_COUNT];

uint32_t ig_features_in_use(const ig_device_properties *properties);
/* Also turns off those that depend on them. No kernel may have been kept from before. */
void ig_turn_off_features(ig_device_properties *properties, uint32_t features);
/* The part of that which the kernel generators see. */
void ig_remove_features(ig_limits *limits, uint32_t features);

#endif
