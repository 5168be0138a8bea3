/* Fills the stages of flash attention by tensor copies (TMA), which leave the threads free.
 *
 * Step j multiplies block j of the keys, and block j - 1 of the values. What a step reads arrives
 * on one "full" barrier, with Q in place of the first step's values. One thread of the last
 * warpgroup starts the copies while its own multiplies run, so no warp is set aside for that. */
#include "kernels/attention_fragments.h"
#include "kernels/warpgroup_pipeline.h"

enum { FULL, EMPTY };

/* A single block of keys still takes two steps. */
static uint32_t count_slots(const ig_flash_ring *r)
{
    return (uint32_t)ig_max(r->s->stages, 2);
}

static kir_mbarrier barrier_at(const ig_flash_ring *r, int kind, kir_val number)
{
    int first = ig_flash_data_size(r->s) + kind * IG_MAX_FLASH_STAGES;
    return (kir_mbarrier){r->array, kir_opk(r->gen->b, KIR_ADD, number, (uint32_t)first)};
}

static kir_mbarrier barrier_of_step(const ig_flash_ring *r, int kind, kir_val step)
{
    return barrier_at(r, kind, kir_opk(r->gen->b, KIR_UMOD, step, count_slots(r)));
}

static void await_step(const ig_flash_ring *r, int kind, kir_val step)
{
    kir_builder *b = r->gen->b;
    kir_mbarrier_wait(b, barrier_of_step(r, kind, step),
                      kir_opk(b, KIR_AND, kir_opk(b, KIR_UDIV, step, count_slots(r)), 1));
}

void ig_flash_ring_initialise(const ig_flash_ring *r)
{
    kir_builder *b = r->gen->b;
    kir_val thread = kir_thread_index(b);
    KIR_IF (b, kir_opk(b, KIR_ULT, thread, count_slots(r))) {
        kir_mbarrier_init(b, barrier_at(r, FULL, thread), 2);
        if (r->s->stages > 1)
            kir_mbarrier_init(b, barrier_at(r, EMPTY, thread), (uint32_t)r->s->subgroups_m);
    }
    kir_barrier(b);
}

/* ---- Copies ---- */

static kir_val is_copier(const ig_flash_ring *r)
{
    kir_builder *b = r->gen->b;
    return kir_opk(b, KIR_EQ, kir_thread_index(b),
                   (uint32_t)ig_flash_threads(r->s) - KIR_WARPGROUP_THREADS);
}

static kir_val first_key_of(const ig_flash_ring *r, kir_val block)
{
    return kir_mad(r->gen->b, block, (uint32_t)r->s->heads.k.outer, r->keys.first);
}

/* The first block counts even if no query sees any key. */
static kir_val has_block(const ig_flash_ring *r, kir_val block)
{
    kir_builder *b = r->gen->b;
    return kir_op2(b, KIR_OR, kir_opk(b, KIR_EQ, block, 0),
                   kir_op2(b, KIR_ULT, first_key_of(r, block), r->keys.end));
}

static void copy_block(const ig_flash_ring *r, const ig_operand *o, kir_val block,
                       kir_mbarrier full)
{
    kir_builder *b = r->gen->b;
    int panels = ig_flash_panels(r->s, o), size = ig_operand_size(o);
    kir_val firsts[IG_VAR_GATHERED] = {[IG_VAR_BATCH] = r->firsts[IG_VAR_BATCH],
                                       [IG_VAR_M] = r->firsts[IG_VAR_M],
                                       [IG_VAR_KEY] = first_key_of(r, block)};
    kir_mbarrier_arrive(b, full, (uint32_t)(IG_VECTOR_BYTES * panels * size));
    for (int panel = 0; panel < panels; panel++) {
        firsts[IG_VAR_K] = firsts[IG_VAR_N] = kir_word(b, (uint32_t)panel * IG_FLASH_PANEL);
        kir_val to = kir_opk(b, KIR_ADD, ig_flash_stage_of(b, r->s, block),
                             (uint32_t)(o->start + panel * size));
        kir_tensor_copy(b, to, ig_operand_box(r->gen, o, firsts), full, false);
    }
}

/* For a step after the first, which must exist. */
static void copy_step(const ig_flash_ring *r, kir_val step)
{
    kir_builder *b = r->gen->b;
    kir_mbarrier full = barrier_of_step(r, FULL, step);
    kir_val has_keys = r->s->stages > 1 ? has_block(r, step) : kir_bool(b, false);
    KIR_IF (b, has_keys)
        copy_block(r, &r->s->heads.k, step, full);
    KIR_IF (b, kir_op1(b, KIR_NOT, has_keys))
        kir_mbarrier_arrive(b, full, 0);
    copy_block(r, &r->s->heads.v, kir_opk(b, KIR_SUB, step, 1), full);
}

void ig_flash_ring_start(const ig_flash_ring *r)
{
    kir_builder *b = r->gen->b;
    kir_val zero = kir_word(b, 0);
    KIR_IF (b, is_copier(r)) {
        if (r->gen->group->has_key_range) /* finding it may have used the array as scratch */
            kir_async_fence(b);
        copy_block(r, &r->s->heads.q, zero, barrier_at(r, FULL, zero));
        copy_block(r, &r->s->heads.k, zero, barrier_at(r, FULL, zero));
        for (uint32_t step = 1; step < count_slots(r); step++) {
            KIR_IF (b, has_block(r, kir_word(b, step - 1)))
                copy_step(r, kir_word(b, step));
        }
    }
}

/* ---- A warpgroup's steps ---- */

void ig_flash_ring_await(const ig_flash_ring *r, kir_val step)
{
    await_step(r, FULL, step);
}

void ig_flash_ring_enter(const ig_flash_ring *r, kir_val step)
{
    kir_builder *b = r->gen->b;
    ig_pipeline_subgroup_arrives(b, barrier_of_step(r, EMPTY, kir_opk(b, KIR_SUB, step, 1)));
    await_step(r, FULL, step);
}

void ig_flash_ring_refill(const ig_flash_ring *r, kir_val step)
{
    kir_builder *b = r->gen->b;
    kir_val later = kir_opk(b, KIR_ADD, step, count_slots(r) - 1);
    KIR_IF (b, kir_and(b, is_copier(r), has_block(r, kir_opk(b, KIR_SUB, later, 1)))) {
        await_step(r, EMPTY, kir_opk(b, KIR_SUB, step, 1));
        copy_step(r, later);
    }
}
