/* The limits of a minimal phone GPU, which can be imposed on any device, and those of NVIDIA's. */
#include "graph/limits.h"

#include "base/checked.h"
#include "graph/families.h"

void ig_limits_restrict_to_phone(ig_limits *limits)
{
    *limits = (ig_limits){
        .cores = limits->cores,
        .core = ig_family_core(IG_FAMILY_UNKNOWN),
        .compiles_slowly = limits->compiles_slowly,
        .panel_n = limits->panel_n,
        .panel_k = limits->panel_k,
        .max_buffer_bytes = 1U << 30,
        .max_binding_bytes = 128U << 20,
        .max_bindings = 4,
        .max_invocations = 128,
        .max_shared_bytes = 16U << 10,
        .max_groups = 65535,
    };
}

static void lower(uint32_t *limit, uint32_t other)
{
    *limit = (uint32_t)ig_min(*limit, other);
}

void ig_limits_hold_to(ig_limits *limits, const ig_limits *other)
{
    limits->cores = other->cores;
    limits->core = other->core;
    limits->compiles_slowly = other->compiles_slowly;
    if (limits->max_buffer_bytes > other->max_buffer_bytes)
        limits->max_buffer_bytes = other->max_buffer_bytes;
    if (limits->max_binding_bytes > other->max_binding_bytes)
        limits->max_binding_bytes = other->max_binding_bytes;
    lower(&limits->max_bindings, other->max_bindings);
    lower(&limits->max_invocations, other->max_invocations);
    lower(&limits->max_shared_bytes, other->max_shared_bytes);
    lower(&limits->max_groups, other->max_groups);
    if (!other->subgroup_size)
        limits->subgroup_size = 0;
    if (!other->mma_m)
        limits->mma_m = limits->mma_n = limits->mma_k = 0;
    if (!other->byte_mma_m)
        limits->byte_mma_m = limits->byte_mma_n = limits->byte_mma_k = 0;
    limits->features &= other->features;
    limits->has_byte_stores &= other->has_byte_stores;
    limits->has_short_stores &= other->has_short_stores;
}

ig_limits ig_cuda_limits(ig_ptx_target target, uint32_t cores, uint32_t max_shared_bytes)
{
    /* Kernels index a binding with 32 bits. */
    const uint64_t largest = UINT32_MAX / IG_ALIGNMENT * IG_ALIGNMENT;
    uint32_t features = IG_FEATURE_FRAGMENTS | IG_FEATURE_BYTE_DOT;
    if (target >= IG_SM_80)
        features |= IG_FEATURE_ASYNC_COPY | IG_FEATURE_WIDE_RANGE_MMA;
    if (target >= IG_SM_90)
        features |= IG_FEATURE_KERNEL_OVERLAP;
    if (target == IG_SM_90A)
        features |= IG_FEATURE_WARPGROUPS | IG_FEATURE_BYTE_WARPGROUPS;
    /* The driver does not report this. The data centre chips that have it are also the ones with
     * more shared memory than a GeForce, whose TF32 is no faster than its float32. */
    if (target >= IG_SM_80 && max_shared_bytes > 128 << 10)
        features |= IG_FEATURE_FAST_TF32;
    return (ig_limits){.cores = cores,
                       .core = ig_family_core(IG_FAMILY_NVIDIA),
                       .panel_n = 1,
                       .panel_k = 8,
                       .max_buffer_bytes = largest,
                       .max_binding_bytes = largest,
                       .max_bindings = 128, /* their addresses are among the kernel's arguments */
                       .max_invocations = 1024,
                       .max_shared_bytes = max_shared_bytes,
                       .max_groups = INT32_MAX,
                       .subgroup_size = 32,
                       .mma_m = 16,
                       .mma_n = 16,
                       .mma_k = 16,
                       .features = features,
                       .has_byte_stores = true,
                       .has_short_stores = true};
}

ig_limits ig_cuda_profile_limits(ig_ptx_target target, uint32_t cores)
{
    static const uint32_t shared_kib[] = {
        [IG_SM_75] = 64, [IG_SM_80] = 99, [IG_SM_90] = 99, [IG_SM_90A] = 227};
    return ig_cuda_limits(target, cores, shared_kib[target] << 10);
}
