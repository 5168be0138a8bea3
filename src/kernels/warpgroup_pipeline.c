/* Places the barriers of a matmul on warpgroups, and divides its tiles among the workgroups. */
#include "kernels/warpgroup_pipeline.h"

int ig_pipeline_cluster_size(const ig_warpgroup_schedule *s)
{
    return s->k_splits * s->sharers;
}

int ig_pipeline_tile_rows(const ig_warpgroup_schedule *s)
{
    return s->a.outer * s->sharers;
}

/* ---- Barriers ---- */

static kir_mbarrier barrier_at(const ig_pipeline *p, int first, kir_val number)
{
    int start = p->s.stages * ig_stage_size(&p->s) + ig_partial_sums_size(&p->s) + first;
    return (kir_mbarrier){p->array, kir_opk(p->gen->b, KIR_ADD, number, (uint32_t)start)};
}

kir_val ig_pipeline_stage_of(const ig_pipeline *p, kir_val position)
{
    return p->reuses_stages ? kir_opk(p->gen->b, KIR_UMOD, position, (uint32_t)p->s.stages)
                            : position;
}

kir_val ig_pipeline_parity_of(const ig_pipeline *p, kir_val position)
{
    kir_builder *b = p->gen->b;
    return p->reuses_stages
               ? kir_opk(b, KIR_AND, kir_opk(b, KIR_UDIV, position, (uint32_t)p->s.stages), 1)
               : kir_word(b, 0);
}

kir_mbarrier ig_pipeline_full_barrier(const ig_pipeline *p, kir_val stage)
{
    return barrier_at(p, 0, stage);
}

kir_mbarrier ig_pipeline_empty_barrier(const ig_pipeline *p, kir_val stage)
{
    return barrier_at(p, p->s.stages, stage);
}

kir_mbarrier ig_pipeline_turn_barrier(const ig_pipeline *p, kir_val consumer)
{
    return barrier_at(p, 2 * p->s.stages, consumer);
}

kir_mbarrier ig_pipeline_sums_barrier(const ig_pipeline *p)
{
    return barrier_at(p, 2 * p->s.stages + 2, kir_word(p->gen->b, 0));
}

static uint32_t count_arrivals(const ig_operand *o)
{
    return o->copy == IG_COPY_TENSOR ? 1 : (uint32_t)o->threads;
}

void ig_pipeline_initialise_barriers(const ig_pipeline *p)
{
    kir_builder *b = p->gen->b;
    const ig_warpgroup_schedule *s = &p->s;
    kir_val thread = kir_thread_index(b);
    KIR_IF (b, kir_opk(b, KIR_ULT, thread, (uint32_t)s->stages)) {
        kir_mbarrier_init(b, ig_pipeline_full_barrier(p, thread),
                          count_arrivals(&s->a) + count_arrivals(&s->b));
        if (p->reuses_stages)
            kir_mbarrier_init(b, ig_pipeline_empty_barrier(p, thread),
                              IG_PIPELINE_WARPGROUP_SUBGROUPS *
                                  (uint32_t)(s->sharers * (s->alternates ? 1 : s->consumers)));
    }
    KIR_IF (b, s->alternates ? kir_opk(b, KIR_ULT, thread, 2) : kir_bool(b, false))
        kir_mbarrier_init(b, ig_pipeline_turn_barrier(p, thread), IG_PIPELINE_WARPGROUP_SUBGROUPS);
    kir_val expects_sums = s->k_splits > 1 ? kir_opk(b, KIR_EQ, thread, 0) : kir_bool(b, false);
    KIR_IF (b, expects_sums)
        kir_mbarrier_init(b, ig_pipeline_sums_barrier(p), 1);
    kir_barrier(b);
    KIR_IF (b, expects_sums)
        kir_mbarrier_arrive(b, ig_pipeline_sums_barrier(p),
                            IG_VECTOR_BYTES * (uint32_t)ig_partial_sums_size(s));
    if (ig_pipeline_cluster_size(s) > 1)
        kir_cluster_arrive(b);
    if (s->sharers > 1)
        kir_cluster_wait(b);
}

void ig_pipeline_subgroup_arrives(kir_builder *b, kir_mbarrier barrier)
{
    KIR_IF (b, kir_opk(b, KIR_EQ,
                       kir_opk(b, KIR_UMOD, kir_thread_index(b), IG_PIPELINE_SUBGROUP_THREADS), 0))
        kir_mbarrier_arrive(b, barrier, 0);
}

void ig_pipeline_release_stage(const ig_pipeline *p, kir_val position)
{
    kir_builder *b = p->gen->b;
    kir_mbarrier empty = ig_pipeline_empty_barrier(p, ig_pipeline_stage_of(p, position));
    kir_val lane = kir_opk(b, KIR_UMOD, kir_thread_index(b), IG_PIPELINE_SUBGROUP_THREADS);
    if (p->s.sharers == 1) {
        ig_pipeline_subgroup_arrives(b, empty);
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

static kir_val true_extent(ig_gen *gen, int var)
{
    const ig_padded_var *padded = ig_gen_padding_at_end(gen, var);
    return padded ? ig_gen_true_size(gen, padded) : ig_gen_extent(gen, var);
}

/* Leaving the padding out of the count spreads the needed tiles evenly over the workgroups. */
static kir_val count_row_tiles(ig_pipeline *p)
{
    ig_gen *gen = p->gen;
    kir_builder *b = gen->b;
    const int rows = ig_pipeline_tile_rows(&p->s);
    const ig_padded_var *inner = ig_gen_padding_in_tiles(gen, IG_VAR_M, rows);
    kir_val extent = true_extent(gen, IG_VAR_M);
    if (!inner || inner == ig_gen_padding_at_end(gen, IG_VAR_M))
        return divide_up(b, extent, rows);
    kir_val period = ig_gen_period(gen, inner);
    p->needed_tiles = divide_up(b, ig_gen_true_size(gen, inner), rows);
    p->period_tiles = kir_opk(b, KIR_UDIV, period, (uint32_t)rows);
    kir_val periods =
        kir_op2(b, KIR_UDIV, kir_add(b, extent, kir_opk(b, KIR_SUB, period, 1)), period);
    return kir_op2(b, KIR_MUL, periods, p->needed_tiles);
}

static kir_val row_tile_at(const ig_pipeline *p, kir_val number)
{
    kir_builder *b = p->gen->b;
    if (!p->needed_tiles.id)
        return number;
    kir_val periods = kir_op2(b, KIR_UDIV, number, p->needed_tiles);
    return kir_add(b, kir_op2(b, KIR_MUL, periods, p->period_tiles),
                   kir_op2(b, KIR_UMOD, number, p->needed_tiles));
}

void ig_pipeline_divide_work(ig_pipeline *p)
{
    ig_gen *gen = p->gen;
    kir_builder *b = gen->b;
    const ig_warpgroup_schedule *s = &p->s;
    const int64_t *extents = gen->group->extents;
    /* The shorter side varies fastest, so that the workgroups running together share the most. */
    p->is_tall = s->keeps_b || gen->nominal[IG_VAR_M] > gen->nominal[IG_VAR_N];
    p->tile_counts[p->is_tall] = count_row_tiles(p);
    p->tile_counts[!p->is_tall] = divide_up(b, ig_gen_extent(gen, IG_VAR_N), s->b.outer);
    kir_val tiles = kir_op2(b, KIR_MUL, kir_op2(b, KIR_MUL, p->tile_counts[0], p->tile_counts[1]),
                            true_extent(gen, IG_VAR_BATCH));
    int64_t most_tiles = extents[IG_VAR_BATCH] *
                         ig_ceil_div(extents[IG_VAR_M], ig_pipeline_tile_rows(s)) *
                         ig_ceil_div(extents[IG_VAR_N], s->b.outer);
    int64_t clusters =
        ig_min(most_tiles, s->is_persistent ? (int64_t)gen->limits->cores * s->resident / s->sharers
                                            : gen->limits->max_groups);
    if (s->keeps_b)
        clusters -= clusters % ig_ceil_div(extents[IG_VAR_N], s->b.outer);
    gen->launch->groups[0] = (uint32_t)(clusters * ig_pipeline_cluster_size(s));
    gen->launch->groups[1] = gen->launch->groups[2] = 1;

    kir_val id = kir_group_index(b, 0);
    p->rank = kir_opk(b, KIR_UMOD, id, (uint32_t)ig_pipeline_cluster_size(s));
    p->tile_stride = ig_gen_number(gen, gen->launch->groups, 0, clusters);
    /* The minimum changes nothing, but with a known bound the addresses simplify. */
    p->first_tile =
        kir_op2(b, KIR_UMIN, kir_opk(b, KIR_UDIV, id, (uint32_t)ig_pipeline_cluster_size(s)),
                kir_opk(b, KIR_SUB, p->tile_stride, 1));
    kir_val reach = kir_op2(b, KIR_SUB, kir_add(b, tiles, kir_opk(b, KIR_SUB, p->tile_stride, 1)),
                            p->first_tile);
    p->has_one_round = s->sharers == 1 && kir_is_constant(b, tiles, NULL) && clusters == most_tiles;
    p->rounds = p->has_one_round ? kir_word(b, 1) : kir_op2(b, KIR_UDIV, reach, p->tile_stride);
    p->steps = divide_up(b, ig_gen_extent(gen, IG_VAR_K), s->a.k * s->k_splits);
    uint32_t steps;
    p->reuses_stages =
        !p->has_one_round || !kir_is_constant(b, p->steps, &steps) || steps > (uint32_t)s->stages;
}

kir_val ig_pipeline_sharer_of(const ig_pipeline *p)
{
    return p->s.sharers > 1 ? p->rank : kir_word(p->gen->b, 0);
}

kir_val ig_pipeline_split_of(const ig_pipeline *p)
{
    return p->s.k_splits > 1 ? p->rank : kir_word(p->gen->b, 0);
}

void ig_pipeline_find_tile(const ig_pipeline *p, kir_val round, kir_val firsts[IG_VAR_GATHERED])
{
    kir_builder *b = p->gen->b;
    kir_val rest = kir_add(b, kir_op2(b, KIR_MUL, round, p->tile_stride), p->first_tile);
    for (int i = 0; i < 2; i++) {
        kir_val tile = kir_op2(b, KIR_UMOD, rest, p->tile_counts[i]);
        if (i == p->is_tall)
            firsts[IG_VAR_M] = kir_opk(
                b, KIR_MUL,
                kir_mad(b, row_tile_at(p, tile), (uint32_t)p->s.sharers, ig_pipeline_sharer_of(p)),
                (uint32_t)p->s.a.outer);
        else
            firsts[IG_VAR_N] = kir_opk(b, KIR_MUL, tile, (uint32_t)p->s.b.outer);
        rest = kir_op2(b, KIR_UDIV, rest, p->tile_counts[i]);
    }
    firsts[IG_VAR_BATCH] = p->gen->group->extents[IG_VAR_BATCH] > 1 ? rest : kir_word(b, 0);
}
