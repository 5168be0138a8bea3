/* Chooses the tiles of a contraction for its shape and its device. */
#ifndef IG_KERNELS_CONTRACT_SCHEDULE_H
#define IG_KERNELS_CONTRACT_SCHEDULE_H

#include "kernels/tile.h"

typedef struct ig_contract_schedule {
    ig_tiling tiling;
    ig_operand a, b;
    int stages;
    int bands;       /* that the sums leave in, for want of shared memory */
    int shared_size; /* in vectors */
} ig_contract_schedule;

ig_contract_schedule ig_schedule_contract(ig_gen *gen);

#endif
