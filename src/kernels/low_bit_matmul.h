/* A few vectors times 4-bit or 8-bit weights, on tensor cores (mma.sync), as a decoder's steps
 * need.
 *
 * Such a kernel is bound by how fast the weights arrive. A workgroup takes a few bands of their
 * rows, and its subgroups share out K in steps. A subgroup reads the vectors once for each step,
 * and then multiplies by that step's tile in each band. It copies its own tiles to a ring in shared
 * memory, and starts on that while the previous kernel still runs. The weights are the tensor
 * cores' left operand, so the vectors need only fill 8 columns.
 *
 * The group is a matmul, or for one vector a rows group. That may multiply it by several matrices,
 * as for a gate and the values that it gates, and may first compute its norm. */
#ifndef IG_KERNELS_LOW_BIT_MATMUL_H
#define IG_KERNELS_LOW_BIT_MATMUL_H

#include "graph/low_bit.h"
#include "kernels/low_bit_weights.h"

enum {
    IG_LOW_BIT_LANES = 32,
    IG_LOW_BIT_ROWS = 16,   /* of weights, in a fragment */
    IG_LOW_BIT_COLUMNS = 8, /* the vectors that one instruction takes */
    IG_STEP_PIECES = 8,
    IG_MAX_LOW_BIT_STEPS = 8, /* for each subgroup; they are unrolled */
    IG_MAX_LOW_BIT_BANDS = 8,
    IG_MAX_LOW_BIT_STAGES = 3,
    IG_LOW_BIT_CORE_SUBGROUPS = 16, /* those that fit a core's registers, and a workgroup's most */
    IG_MAX_LOW_BIT_FRAGMENTS = 4,   /* in a tile, over all the matrices */
    IG_MAX_LOW_BIT_VECTORS = 16,
    IG_MAX_LOW_BIT_RESULTS = 4 /* that one thread takes through the epilogue */
};

typedef struct ig_low_bit_schedule {
    int vector;  /* its expression */
    int row_var; /* IG_VAR_N in a matmul, else IG_VAR_M */
    int bits, matrix_count;
    ig_low_bit_weights matrices[IG_MAX_LOW_BIT_FRAGMENTS];
    int results[IG_MAX_LOW_BIT_FRAGMENTS]; /* the expression of each matrix's product */

    int vectors; /* for each workgroup: 1, 8 or 16 */
    int rows;    /* in a band, of each matrix */
    int bands, subgroups, steps;
    int stages; /* the tiles in a ring */
    /* For one vector and a large matrix: its workgroups take few registers and little shared
     * memory, so that the next kernel's can start beside them. */
    bool leaves_room;
} ig_low_bit_schedule;

/* False if the group or the device does not suit this kernel (low_bit_schedule.c). */
bool ig_schedule_low_bit(ig_gen *gen, ig_low_bit_schedule *schedule);

static inline int ig_low_bit_fragments(const ig_low_bit_schedule *s)
{
    return s->matrix_count * s->rows / IG_LOW_BIT_ROWS;
}

static inline int ig_low_bit_tiles(const ig_low_bit_schedule *s)
{
    return s->steps * s->bands;
}

static inline int ig_low_bit_group_rows(const ig_low_bit_schedule *s)
{
    return s->rows * s->bands;
}

/* In vectors of shared memory: a tile, and all that a subgroup has. With
 * several vectors, its lanes exchange their scales and offsets after the ring. */
static inline int ig_low_bit_stage_size(const ig_low_bit_schedule *s)
{
    return s->matrix_count * s->rows * IG_STEP_PIECES;
}

static inline int ig_low_bit_subgroup_size(const ig_low_bit_schedule *s)
{
    int exchanged = s->vectors > 1 ? 2 * IG_LOW_BIT_LANES * ig_low_bit_fragments(s) : 0;
    return s->stages * ig_low_bit_stage_size(s) + exchanged;
}

#endif
