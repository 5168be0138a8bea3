/* Multiplies tiles, on matrix units or in registers, and hands the sums on. A worker's units are
 * interleaved with the other workers', so that each band of rows has some of everyone's. */
#include "kernels/tile.h"

enum { QUAD = 4, QUAD_SUMS = QUAD * QUAD };

ig_unit ig_choose_unit(const ig_gen *gen)
{
    const ig_limits *l = gen->limits;
    if (!gen->group->allows_half || l->matrix_rows == 0)
        return (ig_unit){false, QUAD, QUAD, QUAD, .threads = 1, .lanes = 4};
    return (ig_unit){true,
                     (int)l->matrix_rows,
                     (int)l->matrix_columns,
                     (int)l->matrix_depth,
                     .threads = (int)l->subgroup_size,
                     .lanes = 8};
}

kir_config ig_tiling_config(const ig_tiling *t)
{
    kir_config config = {.threads = (uint32_t)ig_tiling_threads(t)};
    if (t->unit.is_matrix) {
        config.subgroup_size = (uint32_t)t->unit.threads;
        config.matrix_rows = (uint32_t)t->unit.rows;
        config.matrix_columns = (uint32_t)t->unit.columns;
        config.matrix_depth = (uint32_t)t->unit.depth;
    }
    return config;
}

void ig_load_quad(kir_builder *b, kir_shared array, kir_val slot, kir_val *floats)
{
    kir_val vector = kir_shared_load(b, array, slot);
    for (int lane = 0; lane < QUAD; lane++)
        floats[lane] = kir_op1(b, KIR_BITS_TO_FLOAT, kir_extract(b, vector, lane));
}

void ig_store_quad(kir_builder *b, kir_shared array, kir_val slot, const kir_val *floats)
{
    kir_val words[QUAD];
    for (int lane = 0; lane < QUAD; lane++)
        words[lane] = kir_op1(b, KIR_FLOAT_TO_BITS, floats[lane]);
    kir_shared_store(b, array, slot, kir_vector(b, words, QUAD));
}

int ig_product_lay_out(const ig_tiling *tiling, ig_operand *a, ig_operand *b)
{
    a->outer = ig_tiling_rows(tiling);
    b->outer = ig_tiling_columns(tiling);
    a->depth = b->depth = tiling->depth;
    b->start = ig_operand_size(a);
    return b->start + ig_operand_size(b);
}

int ig_product_code_size(const ig_tiling *tiling, const ig_operand *a, const ig_operand *b)
{
    int threads = ig_tiling_threads(tiling), units = tiling->units_down * tiling->units_across;
    int staging = 3 * (ig_operand_share(a, threads) + ig_operand_share(b, threads));
    return staging + QUAD * (tiling->units_down + tiling->units_across + units) + tiling->splits;
}

static kir_var *unit_sums(const ig_product *p, int down, int across)
{
    size_t each = p->tiling.unit.is_matrix ? 1 : QUAD_SUMS;
    return &p->sums[(size_t)(down * p->tiling.units_across + across) * each];
}

ig_product ig_product_start(ig_gen *gen, const ig_tiling *tiling, kir_shared array, ig_operand a,
                            ig_operand b)
{
    kir_builder *k = gen->b;
    bool is_matrix = tiling->unit.is_matrix;
    kir_val worker = is_matrix ? kir_subgroup_index(k) : kir_thread_index(k);
    kir_val beyond_row = kir_opk(k, KIR_UDIV, worker, (uint32_t)tiling->across);
    int count = tiling->units_down * tiling->units_across * (is_matrix ? 1 : QUAD_SUMS);
    ig_product p = {gen,
                    *tiling,
                    array,
                    a,
                    b,
                    .worker_row = kir_opk(k, KIR_UMOD, beyond_row, (uint32_t)tiling->down),
                    .worker_column = kir_opk(k, KIR_UMOD, worker, (uint32_t)tiling->across),
                    .worker_split = tiling->splits > 1
                                        ? kir_opk(k, KIR_UDIV, beyond_row, (uint32_t)tiling->down)
                                        : kir_word(k, 0),
                    .sums = IG_NEW(gen->arena, kir_var, count)};
    for (int i = 0; i < count; i++)
        p.sums[i] = kir_local(k, kir_zero(k, is_matrix ? KIR_MATRIX_SUM : KIR_FLOAT));
    return p;
}

/* One worker's view of an operand: where its first unit is, and how far the next ones are. */
typedef struct side {
    const ig_operand *o;
    kir_val first;
    uint32_t next_unit, next_depth;
} side;

static side find_side(const ig_product *p, const ig_operand *o, kir_val worker, int workers,
                      int extent)
{
    kir_builder *b = p->gen->b;
    ig_unit unit = p->tiling.unit;
    uint32_t pitch = (uint32_t)ig_operand_pitch(o), lanes = (uint32_t)unit.lanes;
    uint32_t lines = unit.is_matrix ? (uint32_t)extent : 1; /* see ig_operand_slot */
    uint32_t outer = o->is_along_depth ? lines * pitch : (uint32_t)extent / lanes;
    uint32_t depth =
        o->is_along_depth ? (uint32_t)unit.depth / lanes : (uint32_t)unit.depth * pitch;
    kir_val first = kir_mad(b, worker, outer,
                            kir_mad(b, p->worker_split, depth, kir_word(b, (uint32_t)o->start)));
    return (side){o, first, outer * (uint32_t)workers, depth * (uint32_t)p->tiling.splits};
}

static kir_val unit_start(kir_builder *b, side s, int unit, kir_val step)
{
    return kir_opk(b, KIR_ADD, kir_mad(b, step, s.next_depth, s.first),
                   (uint32_t)unit * s.next_unit);
}

static void multiply_matrices(const ig_product *p, side left, side right, kir_val step)
{
    kir_builder *b = p->gen->b;
    kir_val x[IG_MAX_UNITS];
    for (int i = 0; i < p->tiling.units_down; i++)
        x[i] = kir_matrix_load(b, KIR_MATRIX_A, p->array, unit_start(b, left, i, step),
                               (uint32_t)ig_operand_pitch(left.o), !left.o->is_along_depth);
    for (int j = 0; j < p->tiling.units_across; j++) {
        kir_val y = kir_matrix_load(b, KIR_MATRIX_B, p->array, unit_start(b, right, j, step),
                                    (uint32_t)ig_operand_pitch(right.o), right.o->is_along_depth);
        for (int i = 0; i < p->tiling.units_down; i++) {
            kir_var sum = *unit_sums(p, i, j);
            kir_set(b, sum, kir_matrix_mul_add(b, x[i], y, kir_get(b, sum)));
        }
    }
}

typedef struct quad {
    kir_val at[QUAD][QUAD]; /* by outer, then by depth */
} quad;

static quad load_quad(const ig_product *p, side s, int unit, kir_val step)
{
    kir_builder *b = p->gen->b;
    uint32_t next_line =
        (uint32_t)(ig_operand_pitch(s.o) * (s.o->is_along_depth ? s.o->outer / QUAD : 1));
    quad q;
    for (int line = 0; line < QUAD; line++) {
        kir_val slot =
            kir_opk(b, KIR_ADD, unit_start(b, s, unit, step), (uint32_t)line * next_line);
        kir_val floats[QUAD];
        ig_load_quad(b, p->array, slot, floats);
        for (int lane = 0; lane < QUAD; lane++)
            *(s.o->is_along_depth ? &q.at[line][lane] : &q.at[lane][line]) = floats[lane];
    }
    return q;
}

static void multiply_quads(const ig_product *p, side left, side right, kir_val step)
{
    kir_builder *b = p->gen->b;
    quad x[IG_MAX_UNITS];
    for (int i = 0; i < p->tiling.units_down; i++)
        x[i] = load_quad(p, left, i, step);
    for (int j = 0; j < p->tiling.units_across; j++) {
        quad y = load_quad(p, right, j, step);
        for (int i = 0; i < p->tiling.units_down; i++) {
            for (int at = 0; at < QUAD_SUMS; at++) {
                kir_val sum = kir_get(b, unit_sums(p, i, j)[at]);
                for (int k = 0; k < QUAD; k++)
                    sum = kir_op3(b, KIR_FMA, x[i].at[at / QUAD][k], y.at[at % QUAD][k], sum);
                kir_set(b, unit_sums(p, i, j)[at], sum);
            }
        }
    }
}

void ig_product_add_tiles(const ig_product *p)
{
    enum { MAX_UNROLLED_QUADS = 16 };
    kir_builder *b = p->gen->b;
    const ig_tiling *t = &p->tiling;
    side left = find_side(p, &p->a, p->worker_row, t->down, t->unit.rows);
    side right = find_side(p, &p->b, p->worker_column, t->across, t->unit.columns);
    int steps = t->depth / t->unit.depth / t->splits;
    void (*multiply)(const ig_product *, side, side, kir_val) =
        t->unit.is_matrix ? multiply_matrices : multiply_quads;
    if (p->gen->limits->compiles_slowly ||
        (!t->unit.is_matrix && steps * t->units_down * t->units_across > MAX_UNROLLED_QUADS)) {
        KIR_FOR (b, step, kir_word(b, 0), kir_word(b, (uint32_t)steps), kir_word(b, 1))
            multiply(p, left, right, step);
        return;
    }
    for (int step = 0; step < steps; step++)
        multiply(p, left, right, kir_word(b, (uint32_t)step));
}

/* ---- The loop along the depth ---- */

/* A pair of tiles on its way through registers. */
typedef struct stage {
    kir_var *held;
    kir_val *vectors;
    int first_of_b, count;
} stage;

static stage make_stage(const ig_product *p)
{
    int threads = ig_tiling_threads(&p->tiling);
    stage s = {.first_of_b = ig_operand_share(&p->a, threads)};
    s.count = s.first_of_b + ig_operand_share(&p->b, threads);
    s.held = IG_NEW(p->gen->arena, kir_var, s.count);
    s.vectors = IG_NEW(p->gen->arena, kir_val, s.count);
    for (int i = 0; i < s.count; i++)
        s.held[i] = kir_local(p->gen->b, kir_zero(p->gen->b, KIR_WORD4));
    return s;
}

static void fetch_stage(const ig_product *p, const stage *s, const kir_val *origin, kir_val depth)
{
    kir_val firsts[IG_VAR_GATHERED];
    for (int var = 0; var < IG_VAR_GATHERED; var++)
        firsts[var] = var == p->a.depth_var ? depth : origin[var];
    /* The right side is usually weights, which come from further away. */
    ig_operand_fetch(p->gen, &p->b, firsts, s->vectors + s->first_of_b);
    ig_operand_fetch(p->gen, &p->a, firsts, s->vectors);
    for (int i = 0; i < s->count; i++)
        kir_set(p->gen->b, s->held[i], s->vectors[i]);
}

static void commit_stage(const ig_product *p, const stage *s)
{
    for (int i = 0; i < s->count; i++)
        s->vectors[i] = kir_get(p->gen->b, s->held[i]);
    ig_operand_commit(p->gen, &p->a, p->array, s->vectors);
    ig_operand_commit(p->gen, &p->b, p->array, s->vectors + s->first_of_b);
}

void ig_product_add_all(const ig_product *p, const kir_val *firsts, int stages)
{
    ig_gen *gen = p->gen;
    kir_builder *b = gen->b;
    uint32_t step = (uint32_t)p->tiling.depth, trip = step * (uint32_t)stages;
    kir_val extent = ig_gen_extent(gen, p->a.depth_var);
    stage *ring = IG_NEW(gen->arena, stage, stages);
    for (int i = 0; i < stages; i++) {
        ring[i] = make_stage(p);
        kir_val depth = kir_word(b, (uint32_t)i * step);
        KIR_IF (b, i == 0 ? kir_bool(b, true) : kir_op2(b, KIR_ULT, depth, extent))
            fetch_stage(p, &ring[i], firsts, depth);
    }
    bool loops = gen->is_parametric || gen->group->extents[p->a.depth_var] > trip;
    kir_val start = loops ? kir_for(b, kir_word(b, 0), extent, kir_word(b, trip)) : kir_word(b, 0);
    for (int i = 0; i < stages; i++) {
        kir_val depth = kir_opk(b, KIR_ADD, start, (uint32_t)i * step),
                later = kir_opk(b, KIR_ADD, depth, trip);
        KIR_IF (b, ig_gen_in_range(gen, p->a.depth_var, depth, i == 0 ? 1 : trip)) {
            commit_stage(p, &ring[i]);
            kir_barrier(b);
            KIR_IF (b, kir_op2(b, KIR_ULT, later, extent))
                fetch_stage(p, &ring[i], firsts, later);
            ig_product_add_tiles(p);
            kir_barrier(b);
        }
    }
    if (loops)
        kir_end(b);
}

/* ---- Sums in shared memory, as [split][row of the band][column] ---- */

static uint32_t spill_pitch(const ig_tiling *t)
{
    return (uint32_t)ig_tiling_columns(t) / 4 + (t->unit.is_matrix ? 2 : 1);
}

int ig_spill_size(const ig_tiling *tiling, int bands)
{
    return tiling->splits * ig_tiling_rows(tiling) / bands * (int)spill_pitch(tiling);
}

static void spill_unit(const ig_product *p, const kir_var *sums, kir_val slot)
{
    kir_builder *b = p->gen->b;
    uint32_t pitch = spill_pitch(&p->tiling);
    if (p->tiling.unit.is_matrix) {
        kir_matrix_store(b, p->array, slot, pitch, kir_get(b, *sums));
        return;
    }
    for (uint32_t row = 0; row < QUAD; row++) {
        kir_val floats[QUAD];
        for (uint32_t column = 0; column < QUAD; column++)
            floats[column] = kir_get(b, sums[row * QUAD + column]);
        ig_store_quad(b, p->array, kir_opk(b, KIR_ADD, slot, row * pitch), floats);
    }
}

void ig_product_spill(const ig_product *p, int band, int bands)
{
    kir_builder *b = p->gen->b;
    const ig_tiling *t = &p->tiling;
    uint32_t unit_down = (uint32_t)t->unit.rows * spill_pitch(t),
             unit_across = (uint32_t)t->unit.columns / 4;
    kir_val first =
        kir_opk(b, KIR_MUL, p->worker_split, (uint32_t)(ig_spill_size(t, bands) / t->splits));
    first = kir_mad(b, p->worker_column, unit_across, kir_mad(b, p->worker_row, unit_down, first));
    for (int i = 0, count = t->units_down / bands; i < count; i++) {
        for (int j = 0; j < t->units_across; j++) {
            uint32_t offset =
                (uint32_t)(i * t->down) * unit_down + (uint32_t)(j * t->across) * unit_across;
            spill_unit(p, unit_sums(p, band * count + i, j), kir_opk(b, KIR_ADD, first, offset));
        }
    }
}

void ig_product_read(const ig_product *p, int bands, kir_val row, kir_val column, int width,
                     kir_val *sums)
{
    kir_builder *b = p->gen->b;
    uint32_t pitch = spill_pitch(&p->tiling),
             next_split = (uint32_t)(ig_spill_size(&p->tiling, bands) / p->tiling.splits);
    for (uint32_t split = 0; split < (uint32_t)p->tiling.splits; split++) {
        kir_val line = kir_mad(b, row, pitch, kir_word(b, split * next_split)), words = {0};
        for (int lane = 0; lane < width; lane++) {
            if (width == 1)
                words = kir_shared_load_word(b, p->array, kir_mad(b, line, 4, column));
            else if (lane % 4 == 0)
                words = kir_shared_load(b, p->array,
                                        kir_opk(b, KIR_ADD,
                                                kir_add(b, line, kir_opk(b, KIR_UDIV, column, 4)),
                                                (uint32_t)lane / 4));
            kir_val x = kir_op1(b, KIR_BITS_TO_FLOAT, kir_extract(b, words, lane % 4));
            sums[lane] = split == 0 ? x : kir_op2(b, KIR_FADD, sums[lane], x);
        }
    }
}
