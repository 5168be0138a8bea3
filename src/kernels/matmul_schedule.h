/* Chooses the tiles of a matmul for its shape and its device. */
#ifndef IG_KERNELS_MATMUL_SCHEDULE_H
#define IG_KERNELS_MATMUL_SCHEDULE_H

#include "kernels/tile.h"

typedef struct ig_matmul_schedule {
    ig_tiling tiling;
    ig_operand a, b;
    int pipeline_stages;
    int subtiles;    /* the epilogue's parts, if shared memory is too small for one */
    int shared_size; /* in vectors */
} ig_matmul_schedule;

ig_matmul_schedule ig_schedule_matmul(ig_gen *gen);

#endif
