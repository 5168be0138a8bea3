#include "devices/features.h"

const char *const ig_feature_names[IG_OPTIONAL_COUNT] = {
    "overlap", "float-controls", "float16",  "narrow-stores", "subgroups", "matrices", "async-copy",
    "tf32",    "warpgroups",     "int8-dot", "int8-matrices", "polling",   "probe",    "fallback"};

static uint32_t features_of_limits(const ig_limits *l)
{
    return (l->has_byte_stores || l->has_short_stores ? IG_OPTIONAL_NARROW_STORES : 0) |
           (l->subgroup_size ? IG_OPTIONAL_SUBGROUPS : 0) | (l->mma_m ? IG_OPTIONAL_MATRICES : 0) |
           (l->features & IG_FEATURE_ASYNC_COPY ? IG_OPTIONAL_ASYNC_COPY : 0) |
           (l->features & IG_FEATURE_WIDE_RANGE_MMA ? IG_OPTIONAL_TF32 : 0) |
           (l->features & IG_FEATURE_WARPGROUPS ? IG_OPTIONAL_WARPGROUPS : 0) |
           (l->features & IG_FEATURE_BYTE_DOT ? IG_OPTIONAL_INT8_DOT : 0) |
           (l->byte_mma_m ? IG_OPTIONAL_INT8_MATRICES : 0);
}

static uint32_t features_of_api(const ig_device_properties *properties)
{
    uint32_t code = properties->code.features;
    uint32_t polling = properties->may_poll ? IG_OPTIONAL_POLLING : 0;
    switch (properties->code.language) {
    case IG_SPIRV:
        return IG_OPTIONAL_OVERLAP | IG_OPTIONAL_FLOAT16 | polling |
               (code & IG_CODE_FLOAT_CONTROLS ? IG_OPTIONAL_FLOAT_CONTROLS : 0);
    case IG_OPENCL_C: /* NVIDIA's conversions are in inline PTX */
        return code & IG_CODE_FLOAT16 && !(code & IG_CODE_PTX) ? IG_OPTIONAL_FLOAT16 : 0;
    case IG_PTX:
        return polling | (code & IG_CODE_SM_90 ? IG_OPTIONAL_OVERLAP : 0);
    default:
        return IG_OPTIONAL_OVERLAP;
    }
}

uint32_t ig_features_in_use(const ig_device_properties *properties)
{
    if (properties->limits.is_cpu)
        return 0;
    uint32_t offered = features_of_limits(&properties->limits) | features_of_api(properties) |
                       (properties->is_gpu ? IG_OPTIONAL_PROBE : 0) | IG_OPTIONAL_FALLBACK;
    return offered & ~properties->turned_off;
}

void ig_remove_features(ig_limits *limits, uint32_t features)
{
    if (features & IG_OPTIONAL_SUBGROUPS) {
        limits->subgroup_size = 0;
        features |= IG_OPTIONAL_MATRICES;
    }
    if (features & IG_OPTIONAL_MATRICES) {
        limits->mma_m = limits->mma_n = limits->mma_k = 0;
        limits->features &= ~(uint32_t)IG_FEATURE_FRAGMENTS;
    }
    if (features & (IG_OPTIONAL_MATRICES | IG_OPTIONAL_INT8_MATRICES))
        limits->byte_mma_m = limits->byte_mma_n = limits->byte_mma_k = 0;
    if (features & IG_OPTIONAL_INT8_DOT)
        limits->features &= ~(uint32_t)IG_FEATURE_BYTE_DOT;
    /* Each of NVIDIA's generations has all that the one before had, and the generators count on
     * that. */
    if (features & IG_OPTIONAL_ASYNC_COPY)
        limits->features &= ~(uint32_t)IG_FEATURE_ASYNC_COPY;
    if (features & (IG_OPTIONAL_MATRICES | IG_OPTIONAL_ASYNC_COPY))
        features |= IG_OPTIONAL_TF32 | IG_OPTIONAL_WARPGROUPS;
    if (features & IG_OPTIONAL_TF32)
        limits->features &= ~(uint32_t)(IG_FEATURE_WIDE_RANGE_MMA | IG_FEATURE_FAST_TF32);
    if (features & IG_OPTIONAL_WARPGROUPS)
        limits->features &= ~(uint32_t)IG_FEATURE_WARPGROUPS;
    if (features & IG_OPTIONAL_NARROW_STORES)
        limits->has_byte_stores = limits->has_short_stores = false;
}

void ig_turn_off_features(ig_device_properties *properties, uint32_t features)
{
    uint32_t before = ig_features_in_use(properties), *code = &properties->code.features;
    features &= before;
    ig_remove_features(&properties->limits, features);
    if (features & IG_OPTIONAL_FLOAT_CONTROLS)
        *code &= ~(uint32_t)IG_CODE_FLOAT_CONTROLS;
    if (features & IG_OPTIONAL_FLOAT16) {
        *code &= ~(uint32_t)IG_CODE_FLOAT16;
        *code |= properties->code.language == IG_SPIRV ? IG_CODE_UNPACKS_BY_BITS : 0;
    }
    properties->turned_off |= features | (before & ~ig_features_in_use(properties));
}
