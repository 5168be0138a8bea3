/* Flash attention with the softmax in registers, for tensor cores whose register layouts are known.
 *
 * A subgroup has one or two atoms of 16 queries. The first matmul leaves each thread with scores of
 * two rows of each atom, and their weights are already laid out as the second matmul's left
 * operand. Only Q, K and V pass through shared memory, where the next block of keys arrives while
 * this one is in use. */
#ifndef IG_KERNELS_ATTENTION_FRAGMENTS_H
#define IG_KERNELS_ATTENTION_FRAGMENTS_H

#include "kernels/attention.h"
#include "kir/mma.h"

enum {
    IG_FRAGMENT_THREADS = 32,
    IG_FRAGMENT_SIDE = 16, /* an atom's M and K; its N is half of this */
    IG_MAX_QUERY_ATOMS = 2,
    IG_FLASH_PANEL = 64,
    IG_MAX_FLASH_STAGES = 3
};

typedef struct ig_flash_schedule {
    ig_heads heads;       /* each describes one panel */
    bool uses_warpgroups; /* wgmma, in place of mma.sync */
    /* The head sizes, padded. Swizzled tiles cut them into panels of 64. */
    int head_k, head_n;
    int subgroups_m, atoms;
    /* Subgroups that share the same queries, and each take `own_keys` of a block. */
    int key_splits, own_keys;
    int stages;     /* 1 if one block has all the keys */
    int mask_bytes; /* that a thread loads for each of its keys */
    int resident;   /* workgroups that run on a core at once */
} ig_flash_schedule;

/* False if the group or the device does not suit these kernels. */
bool ig_schedule_flash(ig_gen *gen, const ig_heads *heads, ig_flash_schedule *schedule);

/* Either all three operands are copied by TMA, or none is. */
static inline bool ig_flash_has_ring(const ig_flash_schedule *s)
{
    return s->heads.k.copy == IG_COPY_TENSOR;
}

static inline int ig_flash_threads(const ig_flash_schedule *s)
{
    return s->subgroups_m * s->key_splits * IG_FRAGMENT_THREADS;
}

static inline int ig_flash_panels(const ig_flash_schedule *s, const ig_operand *o)
{
    return o->outer_var == IG_VAR_N ? (int)ig_ceil_div(s->head_n, o->outer)
                                    : (int)ig_ceil_div(s->head_k, o->k);
}

/* Shared memory, in vectors, holds Q and then the stages of K and V. */
static inline int ig_flash_stage_size(const ig_flash_schedule *s)
{
    const ig_heads *h = &s->heads;
    return ig_flash_panels(s, &h->k) * ig_operand_size(&h->k) +
           ig_flash_panels(s, &h->v) * ig_operand_size(&h->v);
}

/* The offset of the stage for the workgroup's block of keys with this number. */
static inline kir_val ig_flash_stage_of(kir_builder *b, const ig_flash_schedule *s, kir_val block)
{
    return kir_opk(b, KIR_MUL, kir_opk(b, KIR_UMOD, block, (uint32_t)s->stages),
                   (uint32_t)ig_flash_stage_size(s));
}

/* At the end it holds a line for each thread and atom instead: the sums, and then the softmax's
 * state. That is an odd number of vectors, which avoids bank conflicts. */
static inline int ig_flash_result_pitch(const ig_flash_schedule *s)
{
    return s->head_n / 8 + 1;
}

static inline int ig_flash_data_size(const ig_flash_schedule *s)
{
    return (int)ig_max(s->heads.k.start + s->stages * ig_flash_stage_size(s),
                       (int64_t)ig_flash_threads(s) * s->atoms * ig_flash_result_pitch(s));
}

/* A ring also has two barriers for each stage. */
static inline int ig_flash_shared_size(const ig_flash_schedule *s)
{
    return ig_flash_data_size(s) + (ig_flash_has_ring(s) ? 2 * IG_MAX_FLASH_STAGES : 0);
}

/* ---- Tensor copies (attention_ring.c) ----
 *
 * Step j multiplies the workgroup's block j of the keys, and block j - 1 of the values. */

typedef struct ig_flash_ring {
    ig_gen *gen;
    const ig_flash_schedule *s;
    kir_shared array;
    const kir_val *firsts;
    ig_key_range keys;
} ig_flash_ring;

/* Every thread must reach this. It needs neither `firsts` nor `keys`. */
void ig_flash_ring_initialise(const ig_flash_ring *r);
/* Starts the copies for as many steps as there are stages. */
void ig_flash_ring_start(const ig_flash_ring *r);
/* Waits for the operands of the first or the last step. */
void ig_flash_ring_await(const ig_flash_ring *r, kir_val step);
/* Any other step starts its multiplies between these two. Those of the step before must be done. */
void ig_flash_ring_enter(const ig_flash_ring *r, kir_val step);
void ig_flash_ring_refill(const ig_flash_ring *r, kir_val step);

/* ---- A subgroup's two matmuls (attention_fragments_matmuls.c) ----
 *
 * A thread's scores and sums are numbered by atom, then by block of 8 columns, and then as the four
 * floats of kir_fragment_mma. */

typedef struct ig_flash_matmuls {
    kir_builder *b;
    const ig_flash_schedule *s;
    kir_shared array;
    kir_val first_row, first_key; /* of the subgroup, in the tiles */
    /* For mma.sync. */
    kir_val *queries, *dots;
    kir_var *sums;
    /* For wgmma. */
    kir_accumulator dot_accumulator, sum_accumulator;
} ig_flash_matmuls;

static inline int ig_flash_score_count(const ig_flash_schedule *s)
{
    return s->atoms * s->own_keys / 2;
}

static inline int ig_flash_sum_count(const ig_flash_schedule *s)
{
    return s->atoms * s->head_n / 2;
}

/* Q must be in shared memory. The sums start at zero. */
void ig_flash_matmuls_start(ig_flash_matmuls *m, ig_arena *arena);
/* These two may run in the background. `stage` is its offset in shared memory, and `weights` has a
 * word for each two scores. */
void ig_flash_multiply_keys(ig_flash_matmuls *m, kir_val stage);
void ig_flash_multiply_values(const ig_flash_matmuls *m, kir_val stage, const kir_val *weights);
/* Returns when at most `pending` of those are unfinished. */
void ig_flash_wait(const ig_flash_matmuls *m, uint32_t pending);

kir_val ig_flash_dot(const ig_flash_matmuls *m, int i);
kir_val ig_flash_sum(const ig_flash_matmuls *m, int i);
void ig_flash_set_sum(const ig_flash_matmuls *m, int i, kir_val x);

#endif
