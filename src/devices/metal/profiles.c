#include "devices/metal/profiles.h"

#include "emit/msl.h"
#include "graph/families.h"

ig_limits ig_metal_limits(ig_metal_profile profile)
{
    /* Indices of single bytes have 32 bits. Rounding down leaves room for a buffer's padding. */
    const uint64_t largest = UINT32_MAX / IG_ALIGNMENT * IG_ALIGNMENT;
    uint32_t side = profile >= IG_METAL_APPLE7 ? IG_MSL_MATRIX_SIDE : 0;
    return (ig_limits){
        /* Metal does not report a core count. Apple's GPUs have from 3 to 80. */
        .cores = profile >= IG_METAL_APPLE7 ? 16 : 8,
        .core = ig_family_core(profile >= IG_METAL_APPLE6 ? IG_FAMILY_APPLE : IG_FAMILY_UNKNOWN),
        .panel_n = 1,
        .panel_k = 8,
        .max_buffer_bytes = largest,
        .max_binding_bytes = largest,
        .max_bindings = IG_MSL_PARAMS_SLOT,
        /* Devices report 1,024, but that is for kernels that need few registers. */
        .max_invocations = 256,
        .max_shared_bytes = 32 << 10,
        .max_groups = 65535,
        /* Intel's width varies from kernel to kernel, and AMD's is 32 or 64. */
        .subgroup_size = profile >= IG_METAL_APPLE6 ? IG_MSL_SIMD_WIDTH : 0,
        .mma_m = side,
        .mma_n = side,
        .mma_k = side,
        .has_byte_stores = true,
        .has_short_stores = true,
    };
}
