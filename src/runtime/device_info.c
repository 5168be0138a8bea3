#include "runtime/device_info.h"

#include <stdio.h>
#include <string.h>

#include "devices/features.h"
#include "devices/quirks.h"
#include "runtime/checks.h"

static void add_name(char *list, const char *separator, const char *name)
{
    ig_extend_text(list, IG_NAME_LIST_BYTES, "%s%s", *list ? separator : "", name);
}

static void list_features(char *list, const char *separator, uint32_t features)
{
    for (int i = 0; i < IG_OPTIONAL_COUNT; i++) {
        if (features >> i & 1)
            add_name(list, separator, ig_feature_names[i]);
    }
}

ingot_device_info ig_describe_device(const ig_driver *driver, size_t index,
                                     const ig_device_properties *properties, ig_device_texts *texts)
{
    const ig_limits *limits = &properties->limits;
    *texts = (ig_device_texts){0};
    if (limits->is_cpu)
        snprintf(texts->id, sizeof texts->id, "%s", driver->name);
    else
        snprintf(texts->id, sizeof texts->id, "%s:%zu", driver->name, index);
    list_features(texts->features, ",", ig_features_in_use(properties));
    list_features(texts->disabled, ",", properties->turned_off);
    for (ig_quirk_id id = 0; id < IG_QUIRK_COUNT; id++) {
        if (ig_has_quirk(properties, id))
            add_name(texts->quirks, ",", ig_quirk_name(id));
    }
    return (ingot_device_info){.id = texts->id,
                               .name = properties->name,
                               .driver = properties->driver,
                               .is_gpu = properties->is_gpu,
                               .has_matrix_units = limits->mma_m != 0,
                               .cores = limits->cores,
                               .subgroup_size = limits->subgroup_size,
                               .max_invocations = limits->max_invocations,
                               .max_bindings = limits->max_bindings,
                               .max_shared_bytes = limits->max_shared_bytes,
                               .max_binding_bytes = limits->max_binding_bytes,
                               .memory_bytes = properties->memory_bytes,
                               .features = texts->features,
                               .disabled = texts->disabled,
                               .quirks = texts->quirks};
}

static uint32_t find_feature(const char *name, size_t length)
{
    for (int i = 0; i < IG_OPTIONAL_COUNT; i++) {
        if (strlen(ig_feature_names[i]) == length && memcmp(name, ig_feature_names[i], length) == 0)
            return 1U << i;
    }
    return 0;
}

static ingot_status add_features(const char *names, const char *origin, uint32_t *features,
                                 ingot_error *error)
{
    for (size_t length; *(names += strspn(names, ", ")); names += length) {
        length = strcspn(names, ", ");
        uint32_t feature = find_feature(names, length);
        *features |= feature;
        if (feature)
            continue;
        char known[IG_NAME_LIST_BYTES] = "";
        list_features(known, ", ", UINT32_MAX);
        return ig_fail(error, INGOT_INVALID_ARGUMENT,
                       "there is no feature '%.*s' to disable%s; there are %s", (int)length, names,
                       origin, known);
    }
    return INGOT_OK;
}

ingot_status ig_read_disabled_features(const char *names, uint32_t *features, ingot_error *error)
{
    char variable[1024];
    *features = 0;
    if (ig_read_variable("INGOT_DISABLE", variable, sizeof variable))
        IG_TRY(add_features(variable, ", as INGOT_DISABLE asks", features, error));
    return add_features(names ? names : "", "", features, error);
}
