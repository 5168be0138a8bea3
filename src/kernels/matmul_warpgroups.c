/* The generator for matmuls on warpgroups: its producer, its consumers and its split K. */
#include "kernels/matmul_warpgroups.h"

#include "kernels/accumulator_epilogue.h"

enum {
    SUBGROUP_THREADS = 32,
    SUBGROUP_ROWS = 16,
    WARPGROUP_SUBGROUPS = KIR_WARPGROUP_THREADS / SUBGROUP_THREADS,
    MAX_M_REPEATS = 2,
    LINE_VECTORS = 8
};

typedef struct pipeline {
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
    bool is_tall;           /* N is the faster */
    bool has_one_round, reuses_stages;
} pipeline;

static int cluster_size(const ig_warpgroup_schedule *s)
{
    return s->k_splits * s->sharers;
}

/* Of a whole cluster. */
static int tile_rows(const ig_warpgroup_schedule *s)
{
    return s->a.outer * s->sharers;
}

/* ---- Barriers ---- */

static kir_mbarrier barrier_at(const pipeline *p, int first, kir_val number)
{
    int start = p->s.stages * ig_stage_size(&p->s) + ig_partial_sums_size(&p->s) + first;
    return (kir_mbarrier){p->array, kir_opk(p->gen->b, KIR_ADD, number, (uint32_t)start)};
}

/* A position counts the workgroup's steps, through all of its tiles. */
static kir_val stage_of(const pipeline *p, kir_val position)
{
    return p->reuses_stages ? kir_opk(p->gen->b, KIR_UMOD, position, (uint32_t)p->s.stages)
                            : position;
}

static kir_val parity_of(const pipeline *p, kir_val position)
{
    kir_builder *b = p->gen->b;
    return p->reuses_stages
               ? kir_opk(b, KIR_AND, kir_opk(b, KIR_UDIV, position, (uint32_t)p->s.stages), 1)
               : kir_word(b, 0);
}

static kir_mbarrier full_barrier(const pipeline *p, kir_val stage)
{
    return barrier_at(p, 0, stage);
}

static kir_mbarrier empty_barrier(const pipeline *p, kir_val stage)
{
    return barrier_at(p, p->s.stages, stage);
}

static kir_mbarrier turn_barrier(const pipeline *p, kir_val consumer)
{
    return barrier_at(p, 2 * p->s.stages, consumer);
}

static kir_mbarrier sums_barrier(const pipeline *p)
{
    return barrier_at(p, 2 * p->s.stages + 2, kir_word(p->gen->b, 0));
}

static uint32_t count_arrivals(const ig_operand *o)
{
    return o->copy == IG_COPY_TENSOR ? 1 : (uint32_t)o->threads;
}

static void initialise_barriers(const pipeline *p)
{
    kir_builder *b = p->gen->b;
    const ig_warpgroup_schedule *s = &p->s;
    kir_val thread = kir_thread_index(b);
    KIR_IF (b, kir_opk(b, KIR_ULT, thread, (uint32_t)s->stages)) {
        kir_mbarrier_init(b, full_barrier(p, thread),
                          count_arrivals(&s->a) + count_arrivals(&s->b));
        if (p->reuses_stages)
            kir_mbarrier_init(b, empty_barrier(p, thread),
                              WARPGROUP_SUBGROUPS *
                                  (uint32_t)(s->sharers * (s->alternates ? 1 : s->consumers)));
    }
    KIR_IF (b, s->alternates ? kir_opk(b, KIR_ULT, thread, 2) : kir_bool(b, false))
        kir_mbarrier_init(b, turn_barrier(p, thread), WARPGROUP_SUBGROUPS);
    kir_val expects_sums = s->k_splits > 1 ? kir_opk(b, KIR_EQ, thread, 0) : kir_bool(b, false);
    KIR_IF (b, expects_sums)
        kir_mbarrier_init(b, sums_barrier(p), 1);
    kir_barrier(b);
    KIR_IF (b, expects_sums)
        kir_mbarrier_arrive(b, sums_barrier(p),
                            IG_VECTOR_BYTES * (uint32_t)ig_partial_sums_size(s));
    if (cluster_size(s) > 1)
        kir_cluster_arrive(b);
    if (s->sharers > 1)
        kir_cluster_wait(b);
}

/* One lane arrives for its subgroup. */
static void subgroup_arrives(kir_builder *b, kir_mbarrier barrier)
{
    KIR_IF (b, kir_opk(b, KIR_EQ, kir_opk(b, KIR_UMOD, kir_thread_index(b), SUBGROUP_THREADS), 0))
        kir_mbarrier_arrive(b, barrier, 0);
}

/* Tells each producer that writes to the stage that this subgroup has read it. */
static void release_stage(const pipeline *p, kir_val position)
{
    kir_builder *b = p->gen->b;
    kir_mbarrier empty = empty_barrier(p, stage_of(p, position));
    kir_val lane = kir_opk(b, KIR_UMOD, kir_thread_index(b), SUBGROUP_THREADS);
    if (p->s.sharers == 1) {
        subgroup_arrives(b, empty);
        return;
    }
    KIR_IF (b, kir_opk(b, KIR_ULT, lane, (uint32_t)p->s.sharers))
        kir_remote_arrive(b, lane, empty);
}

/* ---- Tiles ---- */

static kir_val divide_up(kir_builder *b, kir_val x, int divisor)
{
    return kir_opk(b, KIR_UDIV, kir_opk(b, KIR_ADD, x, (uint32_t)divisor - 1), (uint32_t)divisor);
}

static void divide_work(pipeline *p)
{
    ig_gen *gen = p->gen;
    kir_builder *b = gen->b;
    const ig_warpgroup_schedule *s = &p->s;
    const int64_t *extents = gen->group->extents;
    /* The shorter side varies fastest, so that the workgroups running together share the most. */
    p->is_tall = s->keeps_b || gen->nominal[IG_VAR_M] > gen->nominal[IG_VAR_N];
    p->tile_counts[p->is_tall] = divide_up(b, ig_gen_extent(gen, IG_VAR_M), tile_rows(s));
    p->tile_counts[!p->is_tall] = divide_up(b, ig_gen_extent(gen, IG_VAR_N), s->b.outer);
    kir_val tiles = kir_op2(b, KIR_MUL, kir_op2(b, KIR_MUL, p->tile_counts[0], p->tile_counts[1]),
                            ig_gen_extent(gen, IG_VAR_BATCH));
    int64_t most_tiles = extents[IG_VAR_BATCH] * ig_ceil_div(extents[IG_VAR_M], tile_rows(s)) *
                         ig_ceil_div(extents[IG_VAR_N], s->b.outer);
    int64_t clusters =
        ig_min(most_tiles, s->is_persistent ? (int64_t)gen->limits->cores * s->resident / s->sharers
                                            : gen->limits->max_groups);
    if (s->keeps_b)
        clusters -= clusters % ig_ceil_div(extents[IG_VAR_N], s->b.outer);
    gen->launch->groups[0] = (uint32_t)(clusters * cluster_size(s));
    gen->launch->groups[1] = gen->launch->groups[2] = 1;

    kir_val id = kir_group_index(b, 0);
    p->rank = kir_opk(b, KIR_UMOD, id, (uint32_t)cluster_size(s));
    p->tile_stride = ig_gen_number(gen, gen->launch->groups, 0, clusters);
    /* The minimum changes nothing, but with a known bound the addresses simplify. */
    p->first_tile = kir_op2(b, KIR_UMIN, kir_opk(b, KIR_UDIV, id, (uint32_t)cluster_size(s)),
                            kir_opk(b, KIR_SUB, p->tile_stride, 1));
    kir_val reach = kir_op2(b, KIR_SUB, kir_add(b, tiles, kir_opk(b, KIR_SUB, p->tile_stride, 1)),
                            p->first_tile);
    p->has_one_round = s->sharers == 1 && kir_is_constant(b, tiles, NULL) && clusters == most_tiles;
    p->rounds = p->has_one_round ? kir_word(b, 1) : kir_op2(b, KIR_UDIV, reach, p->tile_stride);
    p->steps = divide_up(b, ig_gen_extent(gen, IG_VAR_K), IG_STAGE_K * s->k_splits);
    uint32_t steps;
    p->reuses_stages =
        !p->has_one_round || !kir_is_constant(b, p->steps, &steps) || steps > (uint32_t)s->stages;
}

static kir_val sharer_of(const pipeline *p)
{
    return p->s.sharers > 1 ? p->rank : kir_word(p->gen->b, 0);
}

static kir_val split_of(const pipeline *p)
{
    return p->s.k_splits > 1 ? p->rank : kir_word(p->gen->b, 0);
}

/* Gives the first value of each variable in the workgroup's tile number `round`. */
static void find_tile(const pipeline *p, kir_val round, kir_val firsts[IG_VAR_GATHERED])
{
    kir_builder *b = p->gen->b;
    kir_val rest = kir_add(b, kir_op2(b, KIR_MUL, round, p->tile_stride), p->first_tile);
    for (int i = 0; i < 2; i++) {
        kir_val tile = kir_op2(b, KIR_UMOD, rest, p->tile_counts[i]);
        if (i == p->is_tall)
            firsts[IG_VAR_M] =
                kir_opk(b, KIR_MUL, kir_mad(b, tile, (uint32_t)p->s.sharers, sharer_of(p)),
                        (uint32_t)p->s.a.outer);
        else
            firsts[IG_VAR_N] = kir_opk(b, KIR_MUL, tile, (uint32_t)p->s.b.outer);
        rest = kir_op2(b, KIR_UDIV, rest, p->tile_counts[i]);
    }
    firsts[IG_VAR_BATCH] = p->gen->group->extents[IG_VAR_BATCH] > 1 ? rest : kir_word(b, 0);
}

/* ---- The producer ---- */

static void set_step(const pipeline *p, kir_val step, kir_val *firsts)
{
    kir_builder *b = p->gen->b;
    firsts[IG_VAR_K] = kir_opk(
        b, KIR_MUL, kir_add(b, kir_op2(b, KIR_MUL, split_of(p), p->steps), step), IG_STAGE_K);
}

static kir_val is_first_producer(const pipeline *p)
{
    kir_builder *b = p->gen->b;
    return kir_opk(b, KIR_EQ, kir_thread_index(b),
                   (uint32_t)p->s.consumers * KIR_WARPGROUP_THREADS);
}

static bool has_one_producer(const pipeline *p)
{
    return p->s.a.copy == IG_COPY_TENSOR && p->s.b.copy == IG_COPY_TENSOR;
}

static void copy_box(const pipeline *p, const ig_operand *o, const kir_val *firsts, kir_val to,
                     kir_mbarrier full)
{
    kir_builder *b = p->gen->b;
    if (o == &p->s.a) {
        kir_tensor_copy(b, to, ig_operand_box(p->gen, o, firsts), full, false);
        return;
    }
    kir_val part[IG_VAR_GATHERED] = {
        [IG_VAR_BATCH] = firsts[IG_VAR_BATCH], [IG_VAR_K] = firsts[IG_VAR_K]};
    part[IG_VAR_N] = kir_mad(b, sharer_of(p), (uint32_t)p->b_part.outer, firsts[IG_VAR_N]);
    kir_tensor_copy(b, kir_mad(b, sharer_of(p), (uint32_t)ig_operand_size(&p->b_part), to),
                    ig_operand_box(p->gen, &p->b_part, part), full, p->s.sharers > 1);
}

static void fill(const pipeline *p, const ig_operand *o, const kir_val *firsts, kir_val stage)
{
    ig_gen *gen = p->gen;
    kir_builder *b = gen->b;
    kir_mbarrier full = full_barrier(p, stage);
    kir_val offset = kir_opk(b, KIR_MUL, stage, (uint32_t)ig_stage_size(&p->s));
    if (o->copy == IG_COPY_TENSOR) {
        KIR_IF (b, has_one_producer(p) ? kir_bool(b, true) : is_first_producer(p)) {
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
static kir_val fetch_weights_early(const pipeline *p)
{
    kir_builder *b = p->gen->b;
    const ig_operand *weights = &p->s.b;
    if (!ig_operand_is_constant(p->gen, weights))
        return kir_word(b, 0);
    kir_val firsts[IG_VAR_GATHERED] = {0}, one = kir_word(b, 1);
    kir_val early = kir_opk(b, KIR_UMIN, p->steps, (uint32_t)p->s.stages);
    find_tile(p, kir_word(b, 0), firsts);
    KIR_FOR (b, step, kir_word(b, 0), early, one) {
        set_step(p, step, firsts);
        fill(p, weights, firsts, step);
    }
    return early;
}

static void fill_b(const pipeline *p, const kir_val *firsts, kir_val position)
{
    kir_builder *b = p->gen->b;
    kir_val stage = stage_of(p, position);
    kir_val is_new =
        p->s.keeps_b ? kir_opk(b, KIR_ULT, position, (uint32_t)p->s.stages) : kir_bool(b, true);
    KIR_IF (b, is_new)
        fill(p, &p->s.b, firsts, stage);
    kir_val arrives = p->s.b.copy == IG_COPY_TENSOR ? is_first_producer(p) : kir_bool(b, true);
    KIR_IF (b, kir_and(b, kir_op1(b, KIR_NOT, is_new), arrives))
        kir_mbarrier_arrive(b, full_barrier(p, stage), 0);
}

static void await_empty(const pipeline *p, kir_val position)
{
    kir_builder *b = p->gen->b;
    kir_mbarrier_wait(b, empty_barrier(p, stage_of(p, position)),
                      kir_opk(b, KIR_XOR, parity_of(p, position), 1));
}

static void produce(const pipeline *p)
{
    kir_builder *b = p->gen->b;
    kir_val zero = kir_word(b, 0), one = kir_word(b, 1), early = fetch_weights_early(p);
    kir_await_previous_kernel(b);
    KIR_FOR (b, round, zero, p->rounds, one) {
        kir_val firsts[IG_VAR_GATHERED] = {0};
        find_tile(p, round, firsts);
        KIR_FOR (b, step, zero, p->steps, one) {
            kir_val position = kir_add(b, kir_op2(b, KIR_MUL, round, p->steps), step);
            kir_val stage = stage_of(p, position);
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

/* ---- The consumers ---- */

typedef struct consumer {
    const pipeline *p;
    kir_val number;    /* of its warpgroup */
    kir_val first_row; /* of its warpgroup, in the tile */
    kir_accumulator sums[MAX_M_REPEATS];
} consumer;

static void multiply_stage(const consumer *c, kir_val stage, kir_val adds)
{
    const pipeline *p = c->p;
    kir_builder *b = p->gen->b;
    kir_val right = kir_opk(b, KIR_MUL, stage, (uint32_t)ig_stage_size(&p->s));
    kir_val left = kir_mad(b, c->first_row, LINE_VECTORS, right);
    int64_t k = p->gen->has_dynamic_shapes ? IG_STAGE_K
                                           : ig_min(IG_STAGE_K, p->gen->group->extents[IG_VAR_K]);
    kir_warpgroup_begin(b);
    for (int at = 0; at < k; at += KIR_WARPGROUP_K) {
        for (int i = 0; i < p->s.m_repeats; i++) {
            kir_val x =
                kir_opk(b, KIR_ADD, left, (uint32_t)(i * KIR_WARPGROUP_M * LINE_VECTORS + at / 8));
            kir_val y = kir_opk(b, KIR_ADD, right, (uint32_t)(p->s.b.start + at / 8));
            kir_warpgroup_mma(b, c->sums[i],
                              (kir_warpgroup_operands){.a = kir_tile_descriptor(b, p->array, x, 0),
                                                       .b = kir_tile_descriptor(b, p->array, y, 0),
                                                       .adds = at == 0 ? adds : kir_bool(b, true)});
        }
    }
    kir_warpgroup_commit(b);
}

/* A stage is released one step late, so that the tensor cores always have a multiply under way. */
static void multiply_tile(const consumer *c, kir_val round)
{
    const pipeline *p = c->p;
    kir_builder *b = p->gen->b;
    kir_val first = kir_op2(b, KIR_MUL, round, p->steps);
    /* Consumer 0 has the first turn. Without turns, one could mistake an old phase for its own. */
    if (p->s.alternates)
        kir_mbarrier_wait(
            b, turn_barrier(p, c->number),
            kir_opk(b, KIR_AND,
                    kir_opk(b, KIR_ADD, kir_add(b, kir_opk(b, KIR_UDIV, round, 2), c->number), 1),
                    1));
    KIR_FOR (b, step, kir_word(b, 0), p->steps, kir_word(b, 1)) {
        kir_val position = kir_add(b, first, step),
                is_later = kir_op2(b, KIR_ULT, kir_word(b, 0), step);
        kir_mbarrier_wait(b, full_barrier(p, stage_of(p, position)), parity_of(p, position));
        if (p->s.a.copy == IG_COPY_ASYNC || p->s.b.copy == IG_COPY_ASYNC)
            kir_async_fence(b);
        multiply_stage(c, stage_of(p, position), is_later);
        if (!p->reuses_stages)
            continue;
        kir_warpgroup_wait(b, 1);
        KIR_IF (b, is_later)
            release_stage(p, kir_opk(b, KIR_SUB, position, 1));
    }
    if (p->s.alternates)
        subgroup_arrives(b, turn_barrier(p, kir_opk(b, KIR_XOR, c->number, 1)));
    kir_warpgroup_wait(b, 0);
    if (!p->has_one_round)
        release_stage(p, kir_opk(b, KIR_SUB, kir_add(b, first, p->steps), 1));
}

static kir_val read_sum(const void *context, int block, int index)
{
    const consumer *c = context;
    return kir_accumulator_get(c->p->gen->b, c->sums[block], (uint32_t)index);
}

/* Where a thread's vector of partial sums lies. They are ordered by their sender, then by fragment.
 */
static kir_val partial_sums_slot(const pipeline *p, kir_val sender, int owned, int vector)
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
    const pipeline *p = c->p;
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
                                 kir_vector(b, words, 4), sums_barrier(p));
        }
    }
    kir_mbarrier_wait(b, sums_barrier(p), kir_word(b, 0));
    for (int number = 0; number < count; number += splits) {
        for (int sender = 0; sender < splits; sender++) {
            for (int i = 0; i < p->s.width; i++) {
                if (i % 4 == 0)
                    ig_load_quad(
                        b, p->array,
                        partial_sums_slot(p, kir_word(b, (uint32_t)sender), number / splits, i / 4),
                        part);
                sums[i] = sender == 0 ? part[i % 4] : kir_op2(b, KIR_FADD, sums[i], part[i % 4]);
            }
        }
        ig_fragments_finish(fragments, number, sums);
    }
}

static void consume_tile(const consumer *c, kir_val round)
{
    const pipeline *p = c->p;
    const ig_warpgroup_schedule *s = &p->s;
    kir_builder *b = p->gen->b;
    kir_val firsts[IG_VAR_GATHERED] = {0};
    find_tile(p, round, firsts);
    kir_val subgroup = kir_opk(b, KIR_UMOD, kir_subgroup_index(b), WARPGROUP_SUBGROUPS);
    firsts[IG_VAR_M] =
        kir_mad(b, subgroup, SUBGROUP_ROWS, kir_add(b, firsts[IG_VAR_M], c->first_row));
    if (s->is_staged) {
        multiply_tile(c, round);
        for (int i = 0; i < s->m_repeats; i++) {
            ig_finish_by_staging(p->gen, p->staging, c->sums[i], firsts, tile_rows(s));
            firsts[IG_VAR_M] = kir_opk(b, KIR_ADD, firsts[IG_VAR_M], KIR_WARPGROUP_M);
        }
        return;
    }
    int count = ig_count_fragments(s);
    ig_fragments fragments = ig_fragments_create((ig_fragments){.gen = p->gen,
                                                                .batch = firsts[IG_VAR_BATCH],
                                                                .row = firsts[IG_VAR_M],
                                                                .column = firsts[IG_VAR_N],
                                                                .tile_m = tile_rows(s),
                                                                .tile_n = s->b.outer,
                                                                .width = s->width,
                                                                .block_rows = KIR_WARPGROUP_M,
                                                                .columns = s->b.outer,
                                                                .read_sum = read_sum,
                                                                .context = c},
                                                 count);
    int preloaded =
        s->k_splits > 1 ? count / s->k_splits : (int)ig_min(count, ig_count_lookahead(s));
    ig_fragments_preload(&fragments, 0, preloaded, s->k_splits, split_of(p));
    multiply_tile(c, round);
    if (s->k_splits > 1)
        finish_split(c, &fragments);
    else
        ig_fragments_finish_all(&fragments, count, preloaded, ig_count_lookahead(s));
}

static void consume(const pipeline *p)
{
    kir_builder *b = p->gen->b;
    const ig_warpgroup_schedule *s = &p->s;
    consumer c = {.p = p,
                  .number = s->consumers > 1
                                ? kir_opk(b, KIR_UDIV, kir_subgroup_index(b), WARPGROUP_SUBGROUPS)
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

/* ---- The kernel ---- */

static void describe(const pipeline *p)
{
    static const char *const copies[] = {
        [IG_COPY_REGISTERS] = "registers", [IG_COPY_ASYNC] = "cp.async", [IG_COPY_TENSOR] = "TMA"};
    const ig_warpgroup_schedule *s = &p->s;
    p->gen->launch->schedule = ig_format(
        p->gen->arena,
        "wgmma, tile %dx%d, K in %d, %d %sconsumers, %d stages, %d per core%s, %s and %s%s",
        s->a.outer, s->b.outer, s->k_splits, s->consumers, s->alternates ? "alternating " : "",
        s->stages, s->resident, s->is_persistent ? ", persistent" : "", copies[s->a.copy],
        copies[s->b.copy],
        s->sharers > 1 ? " multicast"
        : s->keeps_b   ? " once"
                       : "");
}

bool ig_gen_matmul_in_warpgroups(ig_gen *gen)
{
    pipeline p = {.gen = gen};
    ig_warpgroup_schedule *s = &p.s;
    if (!ig_schedule_warpgroups(gen, s))
        return false;
    describe(&p);
    ig_operand_map_tensor(gen, &s->a);
    p.b_part = s->b;
    p.b_part.outer /= s->sharers;
    ig_operand_map_tensor(gen, &p.b_part);
    uint32_t consumer_threads = (uint32_t)s->consumers * KIR_WARPGROUP_THREADS;
    ig_gen_start(gen, (kir_config){.threads = consumer_threads + (uint32_t)ig_producer_threads(s),
                                   .subgroup_size = SUBGROUP_THREADS,
                                   .cluster_size = (uint32_t)cluster_size(s),
                                   .resident_groups = (uint32_t)s->resident});
    kir_builder *b = gen->b;
    p.array = kir_shared_array(b, 4, (uint32_t)ig_warpgroup_shared_size(s));
    if (s->is_staged)
        p.staging = kir_shared_array(b, 1, (uint32_t)ig_staging_size(s));
    divide_work(&p);
    initialise_barriers(&p);
    uint32_t producer_registers = (uint32_t)ig_producer_registers(s);
    KIR_IF (b, kir_op2(b, KIR_ULT, kir_word(b, consumer_threads / SUBGROUP_THREADS - 1),
                       kir_subgroup_index(b))) {
        if (producer_registers)
            kir_set_registers(b, producer_registers, false);
        KIR_IF (b, has_one_producer(&p) ? is_first_producer(&p) : kir_bool(b, true))
            produce(&p);
        if (gen->checks_operands)
            ig_gen_report_overflows(gen);
        kir_return(b);
    }
    if (producer_registers)
        kir_set_registers(b, (uint32_t)ig_consumer_registers(s), true);
    consume(&p);
    ig_gen_finish_without_grid(gen);
    return true;
}
