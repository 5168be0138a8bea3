/* The limits of a minimal phone GPU, which can be imposed on any device, and those of NVIDIA's. */
#include "graph/limits.h"

void ig_limits_restrict_to_phone(ig_limits *limits)
{
    *limits = (ig_limits){
        .cores = limits->cores,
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

ig_limits ig_cuda_limits(ig_ptx_target target, uint32_t cores, uint32_t max_shared_bytes)
{
    /* Kernels index a binding with 32 bits. */
    const uint64_t largest = UINT32_MAX / IG_ALIGNMENT * IG_ALIGNMENT;
    uint32_t features = IG_FEATURE_FRAGMENTS;
    if (target >= IG_SM_80)
        features |= IG_FEATURE_ASYNC_COPY | IG_FEATURE_WIDE_RANGE_MMA;
    if (target >= IG_SM_90)
        features |= IG_FEATURE_KERNEL_OVERLAP;
    if (target == IG_SM_90A)
        features |= IG_FEATURE_WARPGROUPS;
    /* The driver does not report this. The data centre chips that have it are also the ones with
     * more shared memory than a GeForce, whose TF32 is no faster than its float32. */
    if (target >= IG_SM_80 && max_shared_bytes > 128 << 10)
        features |= IG_FEATURE_FAST_TF32;
    return (ig_limits){.cores = cores,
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
