/* The barriers and tiles that the producer and consumers of a matmul on warpgroups share. */
#ifndef IG_KERNELS_WARPGROUP_PIPELINE_H
#define IG_KERNELS_WARPGROUP_PIPELINE_H

#include "kernels/matmul_warpgroups.h"

enum {
    IG_PIPELINE_SUBGROUP_THREADS = 32,
    IG_PIPELINE_WARPGROUP_SUBGROUPS = KIR_WARPGROUP_THREADS / IG_PIPELINE_SUBGROUP_THREADS
};

typedef struct ig_pipeline {
    ig_gen *gen;
    ig_warpgroup_schedule s;
    kir_shared array, staging;
    ig_operand b_part;      /* what this workgroup copies of B */
    kir_val steps;          /* along K, for one tile in this workgroup */
    kir_val rank;           /* in the cluster */
    kir_val first_tile;     /* this workgroup's */
    kir_val tile_stride;    /* to its next */
    kir_val rounds;         /* the tiles that it has */
    kir_val tile_counts[2]; /* along the faster and the slower of M and N */
    /* If M has padding between its rows: of the tiles in each period, how many are needed. Only
     * those are counted. */
    kir_val needed_tiles, period_tiles;
    bool is_tall; /* N is the faster */
    bool has_one_round, reuses_stages;
} ig_pipeline;

int ig_pipeline_cluster_size(const ig_warpgroup_schedule *s);
/* Of a whole cluster. */
int ig_pipeline_tile_rows(const ig_warpgroup_schedule *s);
/* A position counts the workgroup's steps, through all of its tiles. */
kir_val ig_pipeline_stage_of(const ig_pipeline *p, kir_val position);
kir_val ig_pipeline_parity_of(const ig_pipeline *p, kir_val position);
kir_mbarrier ig_pipeline_full_barrier(const ig_pipeline *p, kir_val stage);
kir_mbarrier ig_pipeline_empty_barrier(const ig_pipeline *p, kir_val stage);
kir_mbarrier ig_pipeline_turn_barrier(const ig_pipeline *p, kir_val consumer);
kir_mbarrier ig_pipeline_sums_barrier(const ig_pipeline *p);
void ig_pipeline_initialise_barriers(const ig_pipeline *p);
/* One lane arrives for its subgroup. */
void ig_pipeline_subgroup_arrives(kir_builder *b, kir_mbarrier barrier);
/* Tells each producer that writes to the stage that this subgroup has read it. */
void ig_pipeline_release_stage(const ig_pipeline *p, kir_val position);
void ig_pipeline_divide_work(ig_pipeline *p);
/* This workgroup's number among those that share B, and among those that split K. */
kir_val ig_pipeline_sharer_of(const ig_pipeline *p);
kir_val ig_pipeline_split_of(const ig_pipeline *p);
/* Gives the first value of each variable in the workgroup's tile number `round`. */
void ig_pipeline_find_tile(const ig_pipeline *p, kir_val round, kir_val firsts[IG_VAR_GATHERED]);

/* ---- The producer (warpgroup_producer.c) ---- */

kir_val ig_pipeline_is_first_producer(const ig_pipeline *p);
bool ig_pipeline_has_one_producer(const ig_pipeline *p);
void ig_pipeline_produce(const ig_pipeline *p);

/* ---- The consumers (warpgroup_consumer.c) ---- */

void ig_pipeline_consume(const ig_pipeline *p);

#endif
