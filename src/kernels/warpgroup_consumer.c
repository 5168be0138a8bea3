/* The consumers of a matmul on warpgroups, which multiply the stages and finish each tile. */
#include "kernels/accumulator_epilogue.h"
#include "kernels/warpgroup_pipeline.h"

enum { SUBGROUP_ROWS = 16, MAX_M_REPEATS = 2, MULTIPLY_VECTORS = 2 /* along K */ };

typedef struct consumer {
    const ig_pipeline *p;
    kir_val number;    /* of its warpgroup */
    kir_val first_row; /* of its warpgroup, in the tile */
    kir_accumulator sums[MAX_M_REPEATS];
} consumer;

static void multiply_stage(const consumer *c, kir_val stage, kir_val adds)
{
    const ig_pipeline *p = c->p;
    kir_builder *b = p->gen->b;
    kir_val right = kir_opk(b, KIR_MUL, stage, (uint32_t)ig_stage_size(&p->s));
    kir_val left = kir_mad(b, c->first_row, IG_STAGE_VECTORS, right);
    int64_t k =
        p->gen->is_parametric ? p->s.a.k : ig_min(p->s.a.k, p->gen->group->extents[IG_VAR_K]);
    kir_mma_type type = ig_multiplies_bytes(p->gen) ? KIR_MMA_BYTES : KIR_MMA_FLOAT16;
    kir_warpgroup_begin(b);
    for (int at = 0; at < ig_ceil_div(k, p->s.a.atom.vector_width); at += MULTIPLY_VECTORS) {
        for (int i = 0; i < p->s.m_repeats; i++) {
            kir_val x =
                kir_opk(b, KIR_ADD, left, (uint32_t)(i * KIR_WARPGROUP_M * IG_STAGE_VECTORS + at));
            kir_val y = kir_opk(b, KIR_ADD, right, (uint32_t)(p->s.b.start + at));
            kir_warpgroup_mma(b, c->sums[i],
                              (kir_warpgroup_operands){.type = type,
                                                       .a = kir_tile_descriptor(b, p->array, x, 0),
                                                       .b = kir_tile_descriptor(b, p->array, y, 0),
                                                       .adds = at == 0 ? adds : kir_bool(b, true)});
        }
    }
    kir_warpgroup_commit(b);
}

/* A stage is released one step late, so that the tensor cores always have a multiply under way. */
static void multiply_tile(const consumer *c, kir_val round)
{
    const ig_pipeline *p = c->p;
    kir_builder *b = p->gen->b;
    kir_val first = kir_op2(b, KIR_MUL, round, p->steps);
    /* Consumer 0 has the first turn. Without turns, one could mistake an old phase for its own. */
    if (p->s.alternates)
        kir_mbarrier_wait(
            b, ig_pipeline_turn_barrier(p, c->number),
            kir_opk(b, KIR_AND,
                    kir_opk(b, KIR_ADD, kir_add(b, kir_opk(b, KIR_UDIV, round, 2), c->number), 1),
                    1));
    KIR_FOR (b, step, kir_word(b, 0), p->steps, kir_word(b, 1)) {
        kir_val position = kir_add(b, first, step),
                is_later = kir_op2(b, KIR_ULT, kir_word(b, 0), step);
        kir_mbarrier_wait(b, ig_pipeline_full_barrier(p, ig_pipeline_stage_of(p, position)),
                          ig_pipeline_parity_of(p, position));
        if (p->s.a.copy == IG_COPY_ASYNC || p->s.b.copy == IG_COPY_ASYNC)
            kir_async_fence(b);
        multiply_stage(c, ig_pipeline_stage_of(p, position), is_later);
        if (!p->reuses_stages)
            continue;
        kir_warpgroup_wait(b, 1);
        KIR_IF (b, is_later)
            ig_pipeline_release_stage(p, kir_opk(b, KIR_SUB, position, 1));
    }
    if (p->s.alternates)
        ig_pipeline_subgroup_arrives(
            b, ig_pipeline_turn_barrier(p, kir_opk(b, KIR_XOR, c->number, 1)));
    kir_warpgroup_wait(b, 0);
    if (!p->has_one_round)
        ig_pipeline_release_stage(p, kir_opk(b, KIR_SUB, kir_add(b, first, p->steps), 1));
}

static kir_val read_sum(const void *context, int block, int index)
{
    const consumer *c = context;
    return kir_accumulator_get(c->p->gen->b, c->sums[block], (uint32_t)index);
}

/* Where a thread's vector of partial sums lies. They are ordered by their sender, then by fragment.
 */
static kir_val partial_sums_slot(const ig_pipeline *p, kir_val sender, int owned, int vector)
{
    kir_builder *b = p->gen->b;
    const ig_warpgroup_schedule *s = &p->s;
    int threads = s->consumers * KIR_WARPGROUP_THREADS;
    int start = s->stages * ig_stage_size(s) + (owned * s->width / 4 + vector) * threads;
    return kir_mad(b, sender, (uint32_t)(ig_partial_sums_size(s) / s->k_splits),
                   kir_opk(b, KIR_ADD, kir_thread_index(b), (uint32_t)start));
}

/* Each workgroup of the cluster finishes every k_splits-th fragment. It adds the partial sums in
 * the order of their senders, so the result has the same bits in every run. */
static void finish_split(const consumer *c, ig_fragments *fragments)
{
    const ig_pipeline *p = c->p;
    kir_builder *b = p->gen->b;
    int splits = p->s.k_splits, count = ig_count_fragments(&p->s);
    kir_val sums[IG_MAX_VECTOR_WIDTH], words[4], part[4];
    for (int number = 0; number < count; number++) {
        ig_fragments_read(fragments, number, sums);
        for (int i = 0; i < p->s.width; i++) {
            words[i % 4] = kir_op1(b, KIR_FLOAT_TO_BITS, sums[i]);
            if (i % 4 == 3)
                kir_remote_store(b, kir_word(b, (uint32_t)(number % splits)),
                                 partial_sums_slot(p, p->rank, number / splits, i / 4),
                                 kir_vector(b, words, 4), ig_pipeline_sums_barrier(p));
        }
    }
    kir_mbarrier_wait(b, ig_pipeline_sums_barrier(p), kir_word(b, 0));
    for (int number = 0; number < count; number += splits) {
        for (int sender = 0; sender < splits; sender++) {
            for (int i = 0; i < p->s.width; i++) {
                if (i % 4 == 0)
                    ig_load_quad(
                        b, p->array,
                        partial_sums_slot(p, kir_word(b, (uint32_t)sender), number / splits, i / 4),
                        part);
                sums[i] = sender == 0 ? part[i % 4] : ig_add_sums(p->gen, sums[i], part[i % 4]);
            }
        }
        ig_fragments_finish(fragments, number, sums);
    }
}

static void consume_tile(const consumer *c, kir_val round)
{
    const ig_pipeline *p = c->p;
    const ig_warpgroup_schedule *s = &p->s;
    kir_builder *b = p->gen->b;
    kir_val firsts[IG_VAR_GATHERED] = {0};
    ig_pipeline_find_tile(p, round, firsts);
    kir_val subgroup = kir_opk(b, KIR_UMOD, kir_subgroup_index(b), IG_PIPELINE_WARPGROUP_SUBGROUPS);
    firsts[IG_VAR_M] =
        kir_mad(b, subgroup, SUBGROUP_ROWS, kir_add(b, firsts[IG_VAR_M], c->first_row));
    if (s->is_staged) {
        multiply_tile(c, round);
        for (int i = 0; i < s->m_repeats; i++) {
            ig_finish_by_staging(p->gen, p->staging, c->sums[i], firsts, ig_pipeline_tile_rows(s));
            firsts[IG_VAR_M] = kir_opk(b, KIR_ADD, firsts[IG_VAR_M], KIR_WARPGROUP_M);
        }
        return;
    }
    int count = ig_count_fragments(s);
    ig_fragments fragments = ig_fragments_create((ig_fragments){.gen = p->gen,
                                                                .batch = firsts[IG_VAR_BATCH],
                                                                .row = firsts[IG_VAR_M],
                                                                .column = firsts[IG_VAR_N],
                                                                .tile_m = ig_pipeline_tile_rows(s),
                                                                .tile_n = s->b.outer,
                                                                .width = s->width,
                                                                .block_rows = KIR_WARPGROUP_M,
                                                                .columns = s->b.outer,
                                                                .read_sum = read_sum,
                                                                .context = c},
                                                 count);
    int preloaded =
        s->k_splits > 1 ? count / s->k_splits : (int)ig_min(count, ig_count_lookahead(s));
    ig_fragments_preload(&fragments, 0, preloaded, s->k_splits, ig_pipeline_split_of(p));
    multiply_tile(c, round);
    if (s->k_splits > 1)
        finish_split(c, &fragments);
    else
        ig_fragments_finish_all(&fragments, count, preloaded, ig_count_lookahead(s));
}

void ig_pipeline_consume(const ig_pipeline *p)
{
    kir_builder *b = p->gen->b;
    const ig_warpgroup_schedule *s = &p->s;
    consumer c = {.p = p,
                  .number = s->consumers > 1 ? kir_opk(b, KIR_UDIV, kir_subgroup_index(b),
                                                       IG_PIPELINE_WARPGROUP_SUBGROUPS)
                                             : kir_word(b, 0)};
    c.first_row =
        kir_opk(b, KIR_MUL, c.number, s->alternates ? 0 : (uint32_t)s->m_repeats * KIR_WARPGROUP_M);
    for (int i = 0; i < s->m_repeats; i++)
        c.sums[i] = kir_accumulator_create(b, (uint32_t)s->b.outer);
    if (s->k_splits > 1)
        kir_cluster_wait(b);
    kir_await_previous_kernel(b);
    KIR_FOR (b, round, s->alternates ? c.number : kir_word(b, 0), p->rounds,
             kir_word(b, s->alternates ? 2 : 1))
        consume_tile(&c, round);
}
