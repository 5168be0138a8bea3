/* What a device can do, as data: the planner and the generators know nothing else about it. */
#ifndef IG_GRAPH_LIMITS_H
#define IG_GRAPH_LIMITS_H

#include "ingot/ingot.h"

typedef struct ig_limits {
    bool is_cpu;    /* it runs fused groups on the host, and takes no kernel IR */
    uint32_t cores; /* threads, or a GPU's multiprocessors */

    /* A matmul's constant right operand is packed in zero-padded panels, as
     * [batch][n / panel_n][k / panel_k][n % panel_n][k % panel_k]. */
    uint32_t panel_n, panel_k;

    uint64_t max_buffer_bytes;
    uint64_t max_binding_bytes;
    uint32_t max_bindings;
    uint32_t max_invocations; /* in a workgroup */
    uint32_t max_shared_bytes;
    uint32_t max_groups; /* along any axis of a dispatch */

    /* The subgroup (warp) size, if it is fixed and subgroups are full and can shuffle; else 0. */
    uint32_t subgroup_size;
    /* The shape of a tensor core MMA with float16 operands and float32 accumulators; 0 if none. */
    uint32_t mma_m, mma_n, mma_k;
    bool has_byte_stores, has_short_stores;
    /* True of software drivers, where each unrolled access takes milliseconds to compile and gains
     * nothing. */
    bool compiles_slowly;
} ig_limits;

/* Every tensor starts at a multiple of this in its buffer, which suits any device's bindings. */
enum { IG_ALIGNMENT = 256 };

/* Lowers a GPU's limits to the least that Vulkan 1.1 promises. */
void ig_limits_restrict_to_phone(ig_limits *limits);

#endif
