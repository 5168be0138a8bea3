/* The generator for tiled matmuls, and their epilogue. A convolution is an implicit GEMM: its
 * windows are only the address of the left operand, so they are gathered into the tile and no
 * im2col matrix is stored. */
#include "kernels/matmul_schedule.h"
#include "kernels/matmul_warps.h"

/* Each thread's part of a small tile is unrolled, and its loads start before the main loop. */
enum { MAX_EARLY_POINTS = 4, MAX_EARLY_EXPRS = 1024 };

typedef struct epilogue {
    const ig_tile_matmul *matmul;
    const kir_val *firsts;
    int subtiles, subtile_rows;
    int width;
    bool is_by_rows; /* neighbouring threads take neighbouring rows, for a transposed store */
    int count;       /* of points in a subtile */
} epilogue;

/* An output fragment: one vector of a subtile. */
typedef struct fragment {
    ig_point *point;
    kir_val row, column; /* in the subtile */
    kir_val is_real;
} fragment;

static epilogue plan_epilogue(const ig_gen *gen, const ig_matmul_schedule *s)
{
    ig_access by_columns = {.width = 1}, by_rows = {.width = 1};
    for (int i = 0; i < gen->group->store_count; i++) {
        ig_analyze_store_access(gen, &gen->group->stores[i], IG_VAR_N, &by_columns);
        ig_analyze_store_access(gen, &gen->group->stores[i], IG_VAR_M, &by_rows);
    }
    epilogue e = {.subtiles = s->subtiles,
                  .subtile_rows = ig_tiling_m(&s->tiling) / s->subtiles,
                  .width = by_columns.width == 2 ? 4 : by_columns.width,
                  .is_by_rows = by_rows.adjacent_bytes > by_columns.adjacent_bytes};
    int elements = e.subtile_rows * ig_tiling_n(&s->tiling);
    if (e.width > 4 && elements / e.width < ig_tiling_threads(&s->tiling))
        e.width = 4;
    e.count = elements / e.width;
    return e;
}

static fragment locate_fragment(const epilogue *e, kir_val subtile, kir_val at)
{
    ig_gen *gen = e->matmul->gen;
    kir_builder *b = gen->b;
    int columns = ig_tiling_n(&e->matmul->tiling);
    uint32_t inner = (uint32_t)(e->is_by_rows ? e->subtile_rows : columns / e->width);
    fragment o = {.point = ig_point_create(gen, IG_VAR_N, e->width, IG_VAR_M),
                  .row = kir_opk(b, e->is_by_rows ? KIR_UMOD : KIR_UDIV, at, inner),
                  .column = kir_opk(b, e->is_by_rows ? KIR_UDIV : KIR_UMOD, at, inner)};
    o.column = kir_opk(b, KIR_MUL, o.column, (uint32_t)e->width);
    kir_val row =
        kir_add(b, kir_mad(b, subtile, (uint32_t)e->subtile_rows, e->firsts[IG_VAR_M]), o.row);
    o.point->vars[IG_VAR_BATCH] = e->firsts[IG_VAR_BATCH];
    kir_val has_row =
        ig_point_clamp(o.point, IG_VAR_M, row, (int64_t)e->subtile_rows * e->subtiles);
    kir_val has_column =
        ig_point_clamp(o.point, IG_VAR_N, kir_add(b, e->firsts[IG_VAR_N], o.column), columns);
    o.is_real = kir_and(b, has_row, has_column);
    return o;
}

static void store_fragment(const epilogue *e, fragment o)
{
    kir_val accumulators[IG_MAX_VECTOR_WIDTH];
    ig_tile_matmul_read(e->matmul, e->subtiles, o.row, o.column, e->width, accumulators);
    ig_point_finish(o.point, accumulators, o.is_real);
}

static void multiply_with_early_loads(const epilogue *e, int points, int pipeline_stages)
{
    ig_gen *gen = e->matmul->gen;
    kir_builder *b = gen->b;
    fragment fragments[MAX_EARLY_POINTS];
    for (int i = 0; i < points; i++) {
        kir_val at = kir_opk(b, KIR_ADD, kir_thread_index(b), (uint32_t)i * gen->config.threads);
        bool overhangs = (i + 1) * (int)gen->config.threads > e->count;
        fragments[i] = locate_fragment(
            e, kir_word(b, 0), overhangs ? kir_opk(b, KIR_UMIN, at, (uint32_t)e->count - 1) : at);
        if (overhangs)
            fragments[i].is_real =
                kir_and(b, fragments[i].is_real, kir_opk(b, KIR_ULT, at, (uint32_t)e->count));
        for (int s = 0; s < gen->group->store_count; s++)
            ig_point_preload(fragments[i].point, gen->group->stores[s].expr);
    }
    ig_tile_matmul_add_all(e->matmul, e->firsts, pipeline_stages);
    ig_tile_matmul_stage_accumulators(e->matmul, 0, 1);
    kir_barrier(b);
    for (int i = 0; i < points; i++)
        store_fragment(e, fragments[i]);
}

/* The subtiles are a loop, so that the kernel holds one copy of the epilogue. */
static void multiply_in_subtiles(const epilogue *e, int pipeline_stages)
{
    ig_gen *gen = e->matmul->gen;
    kir_builder *b = gen->b;
    ig_tile_matmul_add_all(e->matmul, e->firsts, pipeline_stages);
    KIR_FOR (b, subtile, kir_word(b, 0), kir_word(b, (uint32_t)e->subtiles), kir_word(b, 1)) {
        for (int i = 0; i < e->subtiles; i++) {
            KIR_IF (b, kir_opk(b, KIR_EQ, subtile, (uint32_t)i))
                ig_tile_matmul_stage_accumulators(e->matmul, i, e->subtiles);
        }
        kir_barrier(b);
        KIR_FOR (b, at, kir_thread_index(b), kir_word(b, (uint32_t)e->count),
                 kir_word(b, gen->config.threads))
            store_fragment(e, locate_fragment(e, subtile, at));
        kir_barrier(b);
    }
}

void ig_gen_matmul(ig_gen *gen)
{
#if IG_WITH_CUDA
    if (ig_gen_low_bit_matmul(gen) || ig_gen_matmul_in_warpgroups(gen) ||
        ig_gen_matmul_in_warps(gen))
        return;
#endif
    ig_matmul_schedule s = ig_schedule_matmul(gen);
    const ig_tiling *t = &s.tiling;
    ig_gen_start(gen, ig_tiling_config(t));
    gen->launch->schedule =
        ig_format(gen->arena, "%s, tile %dx%dx%d, %dx%dx%d %s, %d-stage pipeline",
                  t->atom.is_matrix ? "tensor cores" : "registers", ig_tiling_m(t), ig_tiling_n(t),
                  t->k, t->owners_m, t->owners_n, t->owners_k,
                  t->atom.is_matrix ? "subgroups" : "threads", s.pipeline_stages);

    kir_val firsts[IG_VAR_GATHERED] = {0};
    ig_gen_matmul_grid(gen, s.a.outer, s.b.outer, firsts);

    ig_tile_matmul matmul = ig_tile_matmul_start(
        gen, t, kir_shared_array(gen->b, 4, (uint32_t)s.shared_size), s.a, s.b);
    epilogue e = plan_epilogue(gen, &s);
    e.matmul = &matmul;
    e.firsts = firsts;
    int points = (int)ig_ceil_div(e.count, ig_tiling_threads(t));
    int early_points = ig_has_few_registers(gen)      ? 0
                       : gen->limits->compiles_slowly ? 1
                                                      : MAX_EARLY_POINTS;
    if (s.subtiles == 1 && points <= early_points &&
        points * e.width * gen->group->expr_count <= MAX_EARLY_EXPRS)
        multiply_with_early_loads(&e, points, s.pipeline_stages);
    else
        multiply_in_subtiles(&e, s.pipeline_stages);
    ig_gen_finish(gen);
}
