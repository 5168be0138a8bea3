/* What the parts of the generator for matmuls on warps share. Side 0 is A, and side 1 is B. */
#ifndef IG_KERNELS_MATMUL_WARPS_KERNEL_H
#define IG_KERNELS_MATMUL_WARPS_KERNEL_H

#include "kernels/matmul_warps.h"
#include "kir/mma.h"

/* Along N. An instruction has 8 columns, so a block of B serves two. */
enum { IG_MAX_WARP_MMAS = 2 * IG_MAX_WARPGROUP_BLOCKS };

typedef struct ig_warp_matmul {
    ig_gen *gen;
    ig_warp_schedule s;
    kir_mma_type type;
    kir_shared array;
    kir_val firsts[IG_VAR_GATHERED];
    kir_val steps; /* along K */
    kir_val warp_m, warp_n, warp_k;
    /* Four floats for each instruction. The products with a low part are summed apart. */
    kir_var sums[IG_MAX_WARP_BLOCKS][IG_MAX_WARP_MMAS],
        corrections[IG_MAX_WARP_BLOCKS][IG_MAX_WARP_MMAS];
    kir_var *held[2]; /* the vectors of A and B on their way through registers */
} ig_warp_matmul;

static inline kir_val ig_float_at(kir_builder *b, kir_val words, int i)
{
    return kir_op1(b, KIR_BITS_TO_FLOAT, kir_extract(b, words, i));
}

/* ---- The ring of stages (matmul_warps_ring.c) ---- */

/* Starts to fill the stages of the first steps. */
void ig_ring_start(ig_warp_matmul *p);
/* Where a step's stage starts. */
kir_val ig_ring_offset(const ig_warp_matmul *p, kir_val step);
/* A barrier, after which the oldest `steps` of the stages that are being filled are full. */
void ig_ring_await(const ig_warp_matmul *p, uint32_t steps);
/* These two fill the stage of the step before `step`, which no warp may still read. Copies through
 * registers are loaded by the first and stored by the second, so multiplies belong between them. */
void ig_ring_start_refill(const ig_warp_matmul *p, kir_val step);
void ig_ring_finish_refill(const ig_warp_matmul *p, kir_val step);
/* In place of those two, a large tile spreads its copies among its multiplies, in `parts` shares.
 * Some may still be under way after the last step. */
bool ig_ring_refills_in_parts(const ig_warp_matmul *p);
void ig_ring_refill_part(const ig_warp_matmul *p, kir_val step, int part, int parts);
/* One of this warp's blocks of the stage at `offset`, as kir_fragment_mma takes it. */
kir_val ig_ring_load_block(const ig_warp_matmul *p, int side, kir_val offset, int block, int k);

/* ---- The main loops (matmul_warps_loops.c) ---- */

/* Adds all of K to the sums and the corrections. */
void ig_warp_multiply(const ig_warp_matmul *p);

#endif
