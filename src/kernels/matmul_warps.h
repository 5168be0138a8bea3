/* Matmuls and convolutions on tensor cores, with warps that all do the same work (mma.sync).
 *
 * All threads copy tiles of both operands into a ring of stages in shared memory, several steps
 * ahead. Each warp multiplies its part of a stage, and runs the epilogue from its accumulators.
 *
 * Float32 operands are multiplied as TF32, which has 11 significant bits. So each is split into a
 * high and a low part, and x * y is high(x) * high(y) + low(x) * high(y) + high(x) * low(y). */
#ifndef IG_KERNELS_MATMUL_WARPS_H
#define IG_KERNELS_MATMUL_WARPS_H

#include "kernels/tile.h"

enum {
    IG_WARP_THREADS = 32,
    /* A block is what one ldmatrix loads: 16 rows or columns, and one instruction's K. */
    IG_BLOCK_SIDE = 16,
    IG_MAX_WARP_BLOCKS = 6,      /* along M or N */
    IG_MAX_WARPGROUP_BLOCKS = 8, /* along N */
    IG_MAX_CHAIN = 4
};

typedef struct ig_warp_schedule {
    ig_operand a, b;
    bool a_has_low, b_has_low; /* TF32 cannot hold the operand, so it is split */
    int warps_m, warps_n, warps_k;
    int blocks_m, blocks_n, blocks_k; /* that each warp has in a stage */
    /* Tensor cores round their sums towards zero, so the error of a long sum would grow with K.
     * They add only this many blocks along K, and ordinary additions do the rest. It is 0 if the
     * results are too coarse to show that error. */
    int chain;
    /* Four warps multiply together (wgmma), which on Hopper is much faster. Both operands are then
     * float32 tensors, and each warp has one block of rows and all the columns. */
    bool in_warpgroups;
    int stages;
    bool holds_all_k; /* no stage is filled twice */
    int resident;     /* workgroups that fit a core at once */
    int width;        /* the adjacent columns that a thread has: 2, 4 or 8 */
} ig_warp_schedule;

/* These two are false if the group or the device does not suit these kernels. */
bool ig_gen_matmul_in_warps(ig_gen *gen);
bool ig_schedule_warps(ig_gen *gen, ig_warp_schedule *schedule);

static inline int ig_warp_threads(const ig_warp_schedule *s)
{
    return s->warps_m * s->warps_n * s->warps_k * IG_WARP_THREADS;
}

/* The floats of the output tile that a thread has. */
static inline int ig_warp_sums(const ig_warp_schedule *s)
{
    return s->blocks_m * s->blocks_n * IG_BLOCK_SIDE * IG_BLOCK_SIDE / IG_WARP_THREADS;
}

/* Shared memory, in vectors: the stages, and for warpgroups the low parts of two tiles of B. The
 * partial sums of a split K later take the place of the stages. */
static inline int ig_warp_stage_size(const ig_warp_schedule *s)
{
    return ig_operand_size(&s->a) + ig_operand_size(&s->b);
}

static inline int ig_warp_shared_size(const ig_warp_schedule *s)
{
    int partial_sums = s->warps_k > 1 ? ig_warp_threads(s) * ig_warp_sums(s) / 4 : 0;
    int low_parts = s->in_warpgroups ? 2 * ig_operand_size(&s->b) : 0;
    return (int)ig_max((int64_t)s->stages * ig_warp_stage_size(s) + low_parts, partial_sums);
}

#endif
