/* A device as users see it: its public description, and its features by name. */
#ifndef IG_RUNTIME_DEVICE_INFO_H
#define IG_RUNTIME_DEVICE_INFO_H

#include "devices/device.h"

enum { IG_NAME_LIST_BYTES = 192 };

/* What an ingot_device_info points to, besides the device's properties. */
typedef struct ig_device_texts {
    char id[32];
    char features[IG_NAME_LIST_BYTES], disabled[IG_NAME_LIST_BYTES], quirks[IG_NAME_LIST_BYTES];
} ig_device_texts;

ingot_device_info ig_describe_device(const ig_driver *driver, size_t index,
                                     const ig_device_properties *properties,
                                     ig_device_texts *texts);

/* The features that `names` and $INGOT_DISABLE list. `names` may be null. */
IG_MUST_CHECK ingot_status ig_read_disabled_features(const char *names, uint32_t *features,
                                                     ingot_error *error);

#endif
