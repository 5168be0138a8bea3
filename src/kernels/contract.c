/* The generator for matrix products and convolutions. A convolution's windows are only the address
 * of its left operand, so they are gathered into the tile and never stored. */
#include "kernels/contract_schedule.h"

/* Each thread's part of a small tile is unrolled, and its loads start before the product does. */
enum { MAX_EARLY_POINTS = 4, MAX_EARLY_EXPRS = 1024 };

typedef struct epilogue {
    const ig_product *product;
    const kir_val *firsts;
    int bands, band_rows;
    int width;
    bool is_by_rows; /* neighbouring threads take neighbouring rows, for a transposed store */
    int count;       /* of points in a band */
} epilogue;

/* One vector of a band. */
typedef struct outlet {
    ig_point *point;
    kir_val row, column; /* in the band */
    kir_val is_real;
} outlet;

static epilogue plan_epilogue(const ig_gen *gen, const ig_contract_schedule *s)
{
    ig_access by_columns = {.width = 1}, by_rows = {.width = 1};
    for (int i = 0; i < gen->group->store_count; i++) {
        ig_survey_store(gen, &gen->group->stores[i], IG_VAR_COLUMN, &by_columns);
        ig_survey_store(gen, &gen->group->stores[i], IG_VAR_ROW, &by_rows);
    }
    epilogue e = {.bands = s->bands,
                  .band_rows = ig_tiling_rows(&s->tiling) / s->bands,
                  .width = by_columns.width == 2 ? 4 : by_columns.width,
                  .is_by_rows = by_rows.adjacent_bytes > by_columns.adjacent_bytes};
    int elements = e.band_rows * ig_tiling_columns(&s->tiling);
    if (e.width > 4 && elements / e.width < ig_tiling_threads(&s->tiling))
        e.width = 4;
    e.count = elements / e.width;
    return e;
}

static outlet open_outlet(const epilogue *e, kir_val band, kir_val at)
{
    ig_gen *gen = e->product->gen;
    kir_builder *b = gen->b;
    int columns = ig_tiling_columns(&e->product->tiling);
    uint32_t inner = (uint32_t)(e->is_by_rows ? e->band_rows : columns / e->width);
    outlet o = {.point = ig_point_create(gen, IG_VAR_COLUMN, e->width, IG_VAR_ROW),
                .row = kir_opk(b, e->is_by_rows ? KIR_UMOD : KIR_UDIV, at, inner),
                .column = kir_opk(b, e->is_by_rows ? KIR_UDIV : KIR_UMOD, at, inner)};
    o.column = kir_opk(b, KIR_MUL, o.column, (uint32_t)e->width);
    kir_val row =
        kir_add(b, kir_mad(b, band, (uint32_t)e->band_rows, e->firsts[IG_VAR_ROW]), o.row);
    o.point->vars[IG_VAR_BATCH] = e->firsts[IG_VAR_BATCH];
    kir_val has_row = ig_point_clamp(o.point, IG_VAR_ROW, row, (int64_t)e->band_rows * e->bands);
    kir_val has_column = ig_point_clamp(o.point, IG_VAR_COLUMN,
                                        kir_add(b, e->firsts[IG_VAR_COLUMN], o.column), columns);
    o.is_real = kir_and(b, has_row, has_column);
    return o;
}

static void drain(const epilogue *e, outlet o)
{
    kir_val sums[IG_MAX_LANES];
    ig_product_read(e->product, e->bands, o.row, o.column, e->width, sums);
    ig_point_finish(o.point, sums, o.is_real);
}

static void multiply_with_early_loads(const epilogue *e, int points, int stages)
{
    ig_gen *gen = e->product->gen;
    kir_builder *b = gen->b;
    outlet outlets[MAX_EARLY_POINTS];
    for (int i = 0; i < points; i++) {
        kir_val at = kir_opk(b, KIR_ADD, kir_thread_index(b), (uint32_t)i * gen->config.threads);
        bool overhangs = (i + 1) * (int)gen->config.threads > e->count;
        outlets[i] = open_outlet(e, kir_word(b, 0),
                                 overhangs ? kir_opk(b, KIR_UMIN, at, (uint32_t)e->count - 1) : at);
        if (overhangs)
            outlets[i].is_real =
                kir_and(b, outlets[i].is_real, kir_opk(b, KIR_ULT, at, (uint32_t)e->count));
        for (int s = 0; s < gen->group->store_count; s++)
            ig_point_preload(outlets[i].point, gen->group->stores[s].expr);
    }
    ig_product_add_all(e->product, e->firsts, stages);
    ig_product_spill(e->product, 0, 1);
    kir_barrier(b);
    for (int i = 0; i < points; i++)
        drain(e, outlets[i]);
}

/* The bands are a loop, so that the kernel holds one copy of the epilogue. */
static void multiply_in_bands(const epilogue *e, int stages)
{
    ig_gen *gen = e->product->gen;
    kir_builder *b = gen->b;
    ig_product_add_all(e->product, e->firsts, stages);
    KIR_FOR (b, band, kir_word(b, 0), kir_word(b, (uint32_t)e->bands), kir_word(b, 1)) {
        for (int i = 0; i < e->bands; i++) {
            KIR_IF (b, kir_opk(b, KIR_EQ, band, (uint32_t)i))
                ig_product_spill(e->product, i, e->bands);
        }
        kir_barrier(b);
        KIR_FOR (b, at, kir_thread_index(b), kir_word(b, (uint32_t)e->count),
                 kir_word(b, gen->config.threads))
            drain(e, open_outlet(e, band, at));
        kir_barrier(b);
    }
}

void ig_gen_contract(ig_gen *gen)
{
    ig_contract_schedule s = ig_schedule_contract(gen);
    const ig_tiling *t = &s.tiling;
    ig_gen_start(gen, ig_tiling_config(t));
    gen->launch->schedule =
        ig_format(gen->arena, "%s %dx%dx%d, %dx%dx%d workers, %d ahead",
                  t->unit.is_matrix ? "matrices" : "registers", ig_tiling_rows(t),
                  ig_tiling_columns(t), t->depth, t->down, t->across, t->splits, s.stages);

    /* The shorter side varies fastest, so that the workgroups running together share the most. */
    bool is_tall = gen->nominal[IG_VAR_ROW] > gen->nominal[IG_VAR_COLUMN];
    const int vars[] = {is_tall ? IG_VAR_COLUMN : IG_VAR_ROW, is_tall ? IG_VAR_ROW : IG_VAR_COLUMN,
                        IG_VAR_BATCH};
    const int64_t tiles[] = {is_tall ? s.b.outer : s.a.outer, is_tall ? s.a.outer : s.b.outer, 1};
    kir_val firsts[IG_VAR_GATHERED] = {0};
    ig_gen_grid(gen, 3, vars, tiles, firsts);

    ig_product product =
        ig_product_start(gen, t, kir_shared_array(gen->b, 4, (uint32_t)s.shared_size), s.a, s.b);
    epilogue e = plan_epilogue(gen, &s);
    e.product = &product;
    e.firsts = firsts;
    int points = (int)ig_ceil_div(e.count, ig_tiling_threads(t));
    if (s.bands == 1 && points <= (gen->limits->compiles_slowly ? 1 : MAX_EARLY_POINTS) &&
        points * e.width * gen->group->expr_count <= MAX_EARLY_EXPRS)
        multiply_with_early_loads(&e, points, s.stages);
    else
        multiply_in_bands(&e, s.stages);
    ig_gen_finish(gen);
}
