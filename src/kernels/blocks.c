/* The generator for products that use no shared memory: each thread computes a block of the result
 * straight from its operands. GPUs whose shared memory is only their cache, such as Mali's, are
 * built for this form, and it is the one that takes a caller's block size. */
#include "kernels/tile.h"

enum { GROUP_THREADS = 64, MAX_ACROSS = 8, DEFAULT_SIDE = 4, MAX_SIDE = IG_MAX_BLOCK_SIDE };

typedef struct blocker {
    ig_gen *gen;
    ig_work_block block;
    kir_val firsts[IG_VAR_GATHERED]; /* of this thread's block */
    int64_t tile_rows, tile_columns;
    kir_var sums[MAX_SIDE][MAX_SIDE];
} blocker;

/* The lanes that divide a side of the block evenly. */
static int lanes_in(int side)
{
    return (int)ig_gcd(side, IG_MAX_LANES);
}

static void load_block(const blocker *k, const ig_operand *o, int side, kir_val depth,
                       kir_val elements[MAX_SIDE][MAX_SIDE])
{
    kir_builder *b = k->gen->b;
    int width = lanes_in(o->is_along_depth ? k->block.depth : side);
    for (int outer = 0; outer < side; outer += o->is_along_depth ? 1 : width) {
        for (int inner = 0; inner < k->block.depth; inner += o->is_along_depth ? width : 1) {
            kir_val at[IG_VAR_GATHERED] = {[IG_VAR_BATCH] = k->firsts[IG_VAR_BATCH]},
                    lanes[IG_MAX_LANES];
            at[o->outer_var] = kir_opk(b, KIR_ADD, k->firsts[o->outer_var], (uint32_t)outer);
            at[IG_VAR_DEPTH] = kir_opk(b, KIR_ADD, depth, (uint32_t)inner);
            ig_operand_load(k->gen, o, at, width, kir_bool(b, true), lanes);
            for (int lane = 0; lane < width; lane++)
                *(o->is_along_depth ? &elements[outer][inner + lane]
                                    : &elements[outer + lane][inner]) = lanes[lane];
        }
    }
}

static ig_operand describe(const blocker *k, int expr, int outer_var, int64_t tile)
{
    ig_unit unit = {.lanes = lanes_in(k->block.depth)};
    ig_operand o = ig_operand_describe(k->gen, unit, expr, outer_var, IG_VAR_DEPTH);
    o.outer = (int)tile;
    o.depth = k->block.depth;
    return o;
}

static void multiply(blocker *k)
{
    ig_gen *gen = k->gen;
    kir_builder *b = gen->b;
    ig_operand left = describe(k, gen->group->a, IG_VAR_ROW, k->tile_rows);
    ig_operand right = describe(k, gen->group->b, IG_VAR_COLUMN, k->tile_columns);
    for (int i = 0; i < k->block.rows * k->block.columns; i++)
        k->sums[i / k->block.columns][i % k->block.columns] = kir_local(b, kir_float(b, 0));
    KIR_FOR (b, depth, kir_word(b, 0), ig_gen_extent(gen, IG_VAR_DEPTH),
             kir_word(b, (uint32_t)k->block.depth)) {
        kir_val x[MAX_SIDE][MAX_SIDE] = {0}, y[MAX_SIDE][MAX_SIDE] = {0};
        load_block(k, &left, k->block.rows, depth, x);
        load_block(k, &right, k->block.columns, depth, y);
        for (int i = 0; i < k->block.rows * k->block.columns; i++) {
            int row = i / k->block.columns, column = i % k->block.columns;
            kir_val sum = kir_get(b, k->sums[row][column]);
            for (int inner = 0; inner < k->block.depth; inner++)
                sum = kir_op3(b, KIR_FMA, x[row][inner], y[column][inner], sum);
            kir_set(b, k->sums[row][column], sum);
        }
    }
}

static void store_block(const blocker *k)
{
    kir_builder *b = k->gen->b;
    int width = lanes_in(k->block.columns);
    for (int row = 0; row < k->block.rows; row++) {
        for (int column = 0; column < k->block.columns; column += width) {
            ig_point *p = ig_point_create(k->gen, IG_VAR_COLUMN, width, IG_VAR_ROW);
            p->vars[IG_VAR_BATCH] = k->firsts[IG_VAR_BATCH];
            p->vars[IG_VAR_ROW] = kir_opk(b, KIR_ADD, k->firsts[IG_VAR_ROW], (uint32_t)row);
            p->vars[IG_VAR_COLUMN] =
                kir_opk(b, KIR_ADD, k->firsts[IG_VAR_COLUMN], (uint32_t)column);
            kir_val sums[IG_MAX_LANES];
            for (int lane = 0; lane < width; lane++)
                sums[lane] = kir_get(b, k->sums[row][column + lane]);
            kir_val has_row =
                ig_gen_in_range(k->gen, IG_VAR_ROW, p->vars[IG_VAR_ROW], k->tile_rows);
            kir_val has_column =
                ig_gen_in_range(k->gen, IG_VAR_COLUMN, p->vars[IG_VAR_COLUMN], k->tile_columns);
            ig_point_finish(p, sums, kir_and(b, has_row, has_column));
        }
    }
}

void ig_gen_blocks(ig_gen *gen)
{
    blocker k = {gen, .block = gen->group->block};
    int *sides[] = {&k.block.rows, &k.block.columns, &k.block.depth};
    for (size_t i = 0; i < IG_COUNT(sides); i++)
        *sides[i] = *sides[i] ? *sides[i] : DEFAULT_SIDE;
    int64_t across = ig_min(
        ig_ceil_pow2(ig_ceil_div(gen->group->extents[IG_VAR_COLUMN], k.block.columns)), MAX_ACROSS);
    k.tile_rows = GROUP_THREADS / across * k.block.rows;
    k.tile_columns = across * k.block.columns;
    ig_gen_start(gen, (kir_config){.threads = GROUP_THREADS});
    gen->launch->schedule = ig_format(gen->arena, "blocks %dx%dx%d, %d threads", k.block.rows,
                                      k.block.columns, k.block.depth, GROUP_THREADS);
    kir_builder *b = gen->b;
    ig_gen_grid(gen, 3, (int[]){IG_VAR_COLUMN, IG_VAR_ROW, IG_VAR_BATCH},
                (int64_t[]){k.tile_columns, k.tile_rows, 1}, k.firsts);
    kir_val thread = kir_thread_index(b);
    k.firsts[IG_VAR_ROW] = kir_mad(b, kir_opk(b, KIR_UDIV, thread, (uint32_t)across),
                                   (uint32_t)k.block.rows, k.firsts[IG_VAR_ROW]);
    k.firsts[IG_VAR_COLUMN] = kir_mad(b, kir_opk(b, KIR_UMOD, thread, (uint32_t)across),
                                      (uint32_t)k.block.columns, k.firsts[IG_VAR_COLUMN]);
    multiply(&k);
    store_block(&k);
    ig_gen_finish(gen);
}
