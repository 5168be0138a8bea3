/* What a device can do, as data: the planner and the generators know nothing else about it. */
#ifndef IG_GRAPH_LIMITS_H
#define IG_GRAPH_LIMITS_H

#include "ingot/ingot.h"

/* Optional instructions, which kir/async.h and kir/mma.h describe. */
enum {
    IG_FEATURE_FRAGMENTS = 1,      /* tensor core operands with a known layout in registers */
    IG_FEATURE_ASYNC_COPY = 2,     /* from a buffer to shared memory, past the registers */
    IG_FEATURE_WIDE_RANGE_MMA = 4, /* bfloat16 and TF32 operands */
    IG_FEATURE_KERNEL_OVERLAP = 8, /* a kernel starts while the one before it runs */
    IG_FEATURE_WARPGROUPS = 16,    /* Hopper's multiplies, tile copies, barriers and clusters */
    IG_FEATURE_FAST_TF32 = 32,     /* several times the speed of float32 arithmetic */
    IG_FEATURE_BYTE_DOT = 64,      /* a dot product of four bytes, in kir/bytes.h */
    IG_FEATURE_BYTE_WARPGROUPS =
        128 /* Hopper's multiplies of bytes, and its quick rounding to them */
};

/* One of a GPU's cores, as the schedules see it. graph/families.h has one for each family. */
typedef struct ig_core {
    /* Of 32 bits: those that a thread can have before it spills, and those of the whole core. */
    uint32_t thread_registers, registers;
    uint32_t best_subgroup_size; /* for a driver that offers a choice */
    bool has_shared_memory;      /* of its own; otherwise that is only the hardware cache */
    /* Multiply-adds and bytes in a cycle, as shares of an H100's, to which the cost models were
     * fitted. */
    float scalar_rate, matrix_rate, shared_rate, global_rate;
} ig_core;

/* With no more thread registers than this, kernels are written to save them. */
enum { IG_FEW_REGISTERS = 128 };

typedef struct ig_limits {
    bool is_cpu;    /* it runs fused groups on the host, and takes no kernel IR */
    uint32_t cores; /* threads, or a GPU's multiprocessors */
    ig_core core;   /* of a GPU */

    /* A matmul's constant right operand is packed in zero-padded panels, as
     * [batch][n / panel_n][k / panel_k][n % panel_n][k % panel_k]. */
    uint32_t panel_n, panel_k;
    uint32_t byte_panel_n, byte_panel_k; /* the same for bytes; 0 for lines of whole vectors */
    bool multiplies_signed_bytes;        /* a matmul's left operand is int8, and not uint8 */

    uint64_t max_buffer_bytes;
    uint64_t max_binding_bytes;
    uint32_t max_bindings;
    uint32_t max_invocations; /* in a workgroup */
    uint32_t max_shared_bytes;
    uint32_t max_groups; /* along any axis of a dispatch */
    /* Arithmetic operations in one dispatch, to stay under a GPU's watchdog; 0 for no limit. */
    uint64_t max_dispatch_work;

    /* The subgroup (warp) size, if it is fixed and subgroups are full and can shuffle; else 0. */
    uint32_t subgroup_size;
    /* The shape of a tensor core MMA with float16 operands and float32 accumulators; 0 if none. */
    uint32_t mma_m, mma_n, mma_k;
    uint32_t byte_mma_m, byte_mma_n, byte_mma_k; /* the same for int8 and int32, if it is opaque */
    uint32_t features;                           /* IG_FEATURE_* */
    bool has_byte_stores, has_short_stores;
    /* True of software drivers, where each unrolled access takes milliseconds to compile and gains
     * nothing. */
    bool compiles_slowly;
} ig_limits;

static inline ingot_type ig_left_byte_type(const ig_limits *limits)
{
    return limits->multiplies_signed_bytes ? INGOT_INT8 : INGOT_UINT8;
}

/* Every tensor starts at a multiple of this in its buffer, which suits any device's bindings. */
enum { IG_ALIGNMENT = 256 };

/* Lowers a GPU's limits to the least that Vulkan 1.1 promises. */
void ig_limits_restrict_to_phone(ig_limits *limits);
/* Gives a GPU the cores of another, and lowers the rest of its limits to that one's. Where both
 * have subgroups or tensor cores, it keeps its own shapes of them. */
void ig_limits_hold_to(ig_limits *limits, const ig_limits *other);

/* NVIDIA's instruction sets. Code for one of these runs on every later GPU too, except that
 * sm_90a's is for Hopper alone. */
typedef enum ig_ptx_target { IG_SM_75, IG_SM_80, IG_SM_90, IG_SM_90A } ig_ptx_target;

/* Of a CUDA device. `max_shared_bytes` is the most that a kernel can opt in to. */
ig_limits ig_cuda_limits(ig_ptx_target target, uint32_t cores, uint32_t max_shared_bytes);
/* The same, with the least shared memory of any GPU that runs the target's code. */
ig_limits ig_cuda_profile_limits(ig_ptx_target target, uint32_t cores);

#endif
