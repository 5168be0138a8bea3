/* Matmuls and convolutions on warpgroup tensor cores (Hopper's wgmma).
 *
 * A producer copies tiles of both operands into a ring of stages in shared memory. Consumer
 * warpgroups multiply them, and run the epilogue straight from their accumulators. Each stage has a
 * "full" barrier that the producer completes, and an "empty" one that the consumers do. */
#ifndef IG_KERNELS_MATMUL_WARPGROUPS_H
#define IG_KERNELS_MATMUL_WARPGROUPS_H

#include "kernels/tile.h"
#include "kir/mma.h"

enum { IG_STAGE_VECTORS = 8 }; /* along K: one line of a swizzled tile */

typedef struct ig_warpgroup_schedule {
    ig_operand a, b;
    int consumers; /* warpgroups */
    int m_repeats; /* the blocks of 64 rows that each has */
    /* The consumers take whole tiles in turn, so that one's epilogue overlaps the other's main
     * loop. Otherwise they share the rows of each tile. */
    bool alternates;
    int stages;
    int k_splits;       /* the workgroups of a cluster, which share a tile's K */
    int resident;       /* workgroups that fit a core at once */
    bool is_persistent; /* there are only that many, and each loops over tiles */
    int width;          /* the adjacent columns that a thread has: 2, 4 or 8 */
    /* 2 if a cluster has two tiles along M, and each workgroup copies half of B for both; else 1.
     */
    int sharers;
    /* Every tile of a workgroup has the same columns, and each stage the same part of K, so B is
     * copied only once. */
    bool keeps_b;
    bool is_staged; /* see ig_finish_by_staging */
} ig_warpgroup_schedule;

/* False if the group or the device does not suit these kernels. */
bool ig_schedule_warpgroups(ig_gen *gen, ig_warpgroup_schedule *schedule);

/* Shared memory, in vectors: the stages, then the partial sums of a split K, then the barriers. */
static inline int ig_stage_size(const ig_warpgroup_schedule *s)
{
    return ig_operand_size(&s->a) + ig_operand_size(&s->b);
}

static inline int ig_partial_sums_size(const ig_warpgroup_schedule *s)
{
    return s->k_splits > 1 ? s->a.outer * s->b.outer / 4 : 0;
}

/* Two for each stage, one for each consumer's turn, and one for the partial sums. */
static inline int ig_warpgroup_shared_size(const ig_warpgroup_schedule *s)
{
    return s->stages * (ig_stage_size(s) + 2) + ig_partial_sums_size(s) + 3;
}

/* In words, in an array of its own. */
static inline int ig_staging_size(const ig_warpgroup_schedule *s)
{
    return s->is_staged ? 8 * KIR_WARPGROUP_THREADS * s->consumers : 0;
}

/* Takes a subgroup's 16 rows through the epilogue (staged_epilogue.c). `firsts` has its first row.
 */
void ig_finish_by_staging(ig_gen *gen, kir_shared array, kir_accumulator sums,
                          const kir_val *firsts, int tile_m);

/* The registers that a consumer's thread has, and the producer's threads. */
int ig_consumer_registers(const ig_warpgroup_schedule *s);
int ig_producer_threads(const ig_warpgroup_schedule *s);
/* If the producer gives some of its registers to the consumers, those that it keeps; else 0. */
int ig_producer_registers(const ig_warpgroup_schedule *s);
/* How many fragments the epilogue's loads run ahead by, as the spare registers allow. */
int ig_count_lookahead(const ig_warpgroup_schedule *s);
/* At the nominal extents: the tiles, and one workgroup's steps along K for each. */
double ig_count_tiles(const ig_gen *gen, const ig_warpgroup_schedule *s);
int ig_count_steps(const ig_gen *gen, const ig_warpgroup_schedule *s);

/* Of one thread. */
static inline int ig_count_fragments(const ig_warpgroup_schedule *s)
{
    return s->m_repeats * s->b.outer / (2 * s->width);
}

/* ---- The cost model (matmul_warpgroups_cost.c) ---- */

/* What the epilogue does for each element. */
typedef struct ig_epilogue_work {
    int costly_ops;
    bool has_loads;
} ig_epilogue_work;

ig_epilogue_work ig_measure_epilogue(const ig_group *group);
double ig_estimate_warpgroups(const ig_gen *gen, const ig_warpgroup_schedule *s,
                              ig_epilogue_work work);

#endif
