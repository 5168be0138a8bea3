/* The producer of a matmul on warpgroups, which copies tiles into the ring of stages. */
#include "kernels/warpgroup_pipeline.h"

static void set_step(const ig_pipeline *p, kir_val step, kir_val *firsts)
{
    kir_builder *b = p->gen->b;
    firsts[IG_VAR_K] = kir_opk(
        b, KIR_MUL, kir_add(b, kir_op2(b, KIR_MUL, ig_pipeline_split_of(p), p->steps), step),
        (uint32_t)p->s.a.k);
}

kir_val ig_pipeline_is_first_producer(const ig_pipeline *p)
{
    kir_builder *b = p->gen->b;
    return kir_opk(b, KIR_EQ, kir_thread_index(b),
                   (uint32_t)p->s.consumers * KIR_WARPGROUP_THREADS);
}

bool ig_pipeline_has_one_producer(const ig_pipeline *p)
{
    return p->s.a.copy == IG_COPY_TENSOR && p->s.b.copy == IG_COPY_TENSOR;
}

static void copy_box(const ig_pipeline *p, const ig_operand *o, const kir_val *firsts, kir_val to,
                     kir_mbarrier full)
{
    kir_builder *b = p->gen->b;
    if (o == &p->s.a) {
        kir_tensor_copy(b, to, ig_operand_box(p->gen, o, firsts), full, false);
        return;
    }
    kir_val part[IG_VAR_GATHERED] = {
        [IG_VAR_BATCH] = firsts[IG_VAR_BATCH], [IG_VAR_K] = firsts[IG_VAR_K]};
    part[IG_VAR_N] =
        kir_mad(b, ig_pipeline_sharer_of(p), (uint32_t)p->b_part.outer, firsts[IG_VAR_N]);
    kir_tensor_copy(b,
                    kir_mad(b, ig_pipeline_sharer_of(p), (uint32_t)ig_operand_size(&p->b_part), to),
                    ig_operand_box(p->gen, &p->b_part, part), full, p->s.sharers > 1);
}

static void fill(const ig_pipeline *p, const ig_operand *o, const kir_val *firsts, kir_val stage)
{
    ig_gen *gen = p->gen;
    kir_builder *b = gen->b;
    kir_mbarrier full = ig_pipeline_full_barrier(p, stage);
    kir_val offset = kir_opk(b, KIR_MUL, stage, (uint32_t)ig_stage_size(&p->s));
    if (o->copy == IG_COPY_TENSOR) {
        KIR_IF (b, ig_pipeline_has_one_producer(p) ? kir_bool(b, true)
                                                   : ig_pipeline_is_first_producer(p)) {
            kir_mbarrier_arrive(b, full, IG_VECTOR_BYTES * (uint32_t)ig_operand_size(o));
            copy_box(p, o, firsts, kir_opk(b, KIR_ADD, offset, (uint32_t)o->start), full);
        }
        return;
    }
    ig_operand_copy(gen, o, firsts, p->array, offset);
    if (o->copy == IG_COPY_ASYNC) {
        kir_mbarrier_arrive_after_copies(b, full);
    } else {
        kir_async_fence(b);
        kir_mbarrier_arrive(b, full, 0);
    }
}

/* Fetches weights while the previous kernel still runs. Gives the number of steps that have theirs.
 */
static kir_val fetch_weights_early(const ig_pipeline *p)
{
    kir_builder *b = p->gen->b;
    const ig_operand *weights = &p->s.b;
    if (!ig_operand_is_constant(p->gen, weights))
        return kir_word(b, 0);
    kir_val firsts[IG_VAR_GATHERED] = {0}, one = kir_word(b, 1);
    kir_val early = kir_opk(b, KIR_UMIN, p->steps, (uint32_t)p->s.stages);
    if (p->gen->group->padded_var_count > 0) /* a workgroup may then have no tile */
        early = kir_select(b, kir_opk(b, KIR_EQ, p->rounds, 0), kir_word(b, 0), early);
    ig_pipeline_find_tile(p, kir_word(b, 0), firsts);
    KIR_FOR (b, step, kir_word(b, 0), early, one) {
        set_step(p, step, firsts);
        fill(p, weights, firsts, step);
    }
    return early;
}

static void fill_b(const ig_pipeline *p, const kir_val *firsts, kir_val position)
{
    kir_builder *b = p->gen->b;
    kir_val stage = ig_pipeline_stage_of(p, position);
    kir_val is_new =
        p->s.keeps_b ? kir_opk(b, KIR_ULT, position, (uint32_t)p->s.stages) : kir_bool(b, true);
    KIR_IF (b, is_new)
        fill(p, &p->s.b, firsts, stage);
    kir_val arrives =
        p->s.b.copy == IG_COPY_TENSOR ? ig_pipeline_is_first_producer(p) : kir_bool(b, true);
    KIR_IF (b, kir_and(b, kir_op1(b, KIR_NOT, is_new), arrives))
        kir_mbarrier_arrive(b, ig_pipeline_full_barrier(p, stage), 0);
}

static void await_empty(const ig_pipeline *p, kir_val position)
{
    kir_builder *b = p->gen->b;
    kir_mbarrier_wait(b, ig_pipeline_empty_barrier(p, ig_pipeline_stage_of(p, position)),
                      kir_opk(b, KIR_XOR, ig_pipeline_parity_of(p, position), 1));
}

void ig_pipeline_produce(const ig_pipeline *p)
{
    kir_builder *b = p->gen->b;
    kir_val zero = kir_word(b, 0), one = kir_word(b, 1), early = fetch_weights_early(p);
    kir_await_previous_kernel(b);
    KIR_FOR (b, round, zero, p->rounds, one) {
        kir_val firsts[IG_VAR_GATHERED] = {0};
        ig_pipeline_find_tile(p, round, firsts);
        KIR_FOR (b, step, zero, p->steps, one) {
            kir_val position = kir_add(b, kir_op2(b, KIR_MUL, round, p->steps), step);
            kir_val stage = ig_pipeline_stage_of(p, position);
            set_step(p, step, firsts);
            KIR_IF (b, kir_op1(b, KIR_NOT, kir_op2(b, KIR_ULT, position, early))) {
                if (p->reuses_stages)
                    await_empty(p, position);
                fill_b(p, firsts, position);
            }
            fill(p, &p->s.a, firsts, stage);
        }
    }
    /* A workgroup must not end while the other may still arrive at its barriers. */
    if (p->s.sharers > 1) {
        kir_val end = kir_op2(b, KIR_MUL, p->rounds, p->steps);
        KIR_FOR (b, position, end, kir_opk(b, KIR_ADD, end, (uint32_t)p->s.stages), one)
            await_empty(p, position);
    }
    /* A thread's copies are not sure to finish once it has ended. */
    if (p->s.a.copy == IG_COPY_ASYNC || p->s.b.copy == IG_COPY_ASYNC) {
        kir_async_commit(b);
        kir_async_wait(b, 0);
    }
}
