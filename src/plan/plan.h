/* The planner. Given the values to compute (the roots), it makes fused groups in the order that
 * they run, with barriers between them and an offset for every tensor. */
#ifndef IG_PLAN_PLAN_H
#define IG_PLAN_PLAN_H

#include "graph/group.h"
#include "graph/limits.h"
#include "graph/loop.h"
#include "plan/size_table.h"

#define IG_NO_STATE_BUFFER UINT64_MAX

/* How much of a node the f16 precision leaves in float32. */
typedef enum ig_fp32_level {
    IG_FP32_NOTHING,
    IG_FP32_RESULTS,   /* they have overflowed float16 */
    IG_FP32_EVERYTHING /* its operands too, and its kernel uses no tensor cores */
} ig_fp32_level;

typedef struct ig_plan_options {
    const ig_limits *limits;
    bool stores_half;           /* float32 intermediates and weights become float16 */
    const uint8_t *fp32_levels; /* null, or an ig_fp32_level for each origin */
    /* Null, or the keys of the constants that are known to overflow float16. */
    const ig_table *fp32_weights;
    bool no_fusion;
    bool no_split_sums; /* no split-K, unless K is too long for one kernel */
    bool is_parametric; /* the kernels should serve other shapes too */
    /* No group may touch more tensors than the device has bindings. Otherwise the planner counts on
     * tensors sharing a binding, as they nearly always can. */
    bool binds_each_tensor;
    /* The plan is for constant folding: it computes constants, and only IG_DATA is a weight. */
    bool is_folding;
    /* Values that are in the workspace already: from each one's key to its offset, a uint64_t. All
     * inputs must be among them. */
    const ig_table *given;
    /* Null, or constants that have been evaluated: from each one's key to its elements. */
    const ig_table *kept;
    /* Null, or for each root an offset at which it must end up, or IG_NO_STATE_BUFFER. The given
     * value there is overwritten once nothing needs it: in place by a chain of scatters, else by a
     * last copy. No other root may be that value itself: see ig_stored_copy. */
    const uint64_t *state_buffers;
    uint64_t first_free; /* the workspace is in use below this offset */
} ig_plan_options;

/* Whether a matmul's operand of this type may go through tensor cores as float16. */
static inline bool ig_may_round_to_half(const ig_plan_options *options, ingot_type type)
{
    return type == INGOT_FLOAT16 || (type == INGOT_FLOAT32 && options->stores_half);
}

typedef enum ig_storage_role {
    IG_STORAGE_GIVEN,
    IG_STORAGE_WEIGHT,
    IG_STORAGE_SIZES, /* the size table, as elements of one type */
    IG_STORAGE_RESULT,
    IG_STORAGE_SCRATCH
} ig_storage_role;

/* A tensor that has memory. All but weights lie in the workspace, an address space that is cut into
 * buffers of the device's largest size. */
typedef struct ig_storage {
    ig_storage_role role;
    ingot_type type;
    uint64_t bytes;
    uint64_t offset;
    ig_value *constant; /* what a weight holds, of the stored type */
    /* If it is float16 only because of `stores_half`: the float32 value that is rounded. */
    ig_value *unrounded;
    uint32_t origin; /* of the value that it holds last */
    size_t writer;   /* the last group that writes it */
} ig_storage;

/* Consecutive groups that are repeated. At least one other comes before them, in any enclosing
 * loop too. */
typedef struct ig_plan_loop {
    size_t first, end;
    ig_loop_bound bound;
    size_t condition; /* the storage of state 0 */
    uint32_t origin;
} ig_plan_loop;

typedef struct ig_plan {
    const ig_plan_loop *loops; /* in the order of their first groups */
    size_t loop_count;
    const ig_group *groups;
    const bool *waits; /* for each group: whether all earlier ones must have finished */
    size_t group_count;
    ig_storage *storages;
    size_t storage_count;
    const size_t *results; /* the storage of each root, which keeps the root's type */
    ig_size_table *sizes;
    uint64_t results_end, scratch_end;
    /* Where scratch would end if the live tensors never had a gap between them. */
    uint64_t live_end;
} ig_plan;

/* Allocates in `arena`, and in the pool of the graph that holds the roots. */
const ig_plan *ig_plan_build(ig_arena *arena, ig_index_pool *indices, ig_value *const *roots,
                             size_t root_count, const ig_plan_options *options);

/* Gives `bytes` an offset at or after `*end`, inside one buffer, and moves `*end` past them. */
uint64_t ig_plan_append(ig_arena *arena, const ig_limits *limits, uint64_t *end, uint64_t bytes);
/* The size of each buffer of an address space but the last. */
uint64_t ig_plan_buffer_bytes(const ig_limits *limits);

#endif
