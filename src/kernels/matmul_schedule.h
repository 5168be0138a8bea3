/* Chooses the tiles of a contraction for its shape and its device. */
#ifndef IG_KERNELS_MATMUL_SCHEDULE_H
#define IG_KERNELS_MATMUL_SCHEDULE_H

#include "kernels/tile.h"

typedef struct ig_matmul_schedule {
    ig_tiling tiling;
    ig_operand a, b;
    int pipeline_stages;
    int subtiles;    /* that the sums leave in, for want of shared memory */
    int shared_size; /* in vectors */
} ig_matmul_schedule;

ig_matmul_schedule ig_schedule_matmul(ig_gen *gen);

#endif
