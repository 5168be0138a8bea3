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
static int elements_in(int side)
{
    return (int)ig_gcd(side, IG_MAX_VECTOR_WIDTH);
}

static void load_block(const blocker *k, const ig_operand *o, int side, kir_val depth,
                       kir_val registers[MAX_SIDE][MAX_SIDE])
{
    kir_builder *b = k->gen->b;
    int width = elements_in(o->is_along_k ? k->block.k : side);
    for (int outer = 0; outer < side; outer += o->is_along_k ? 1 : width) {
        for (int inner = 0; inner < k->block.k; inner += o->is_along_k ? width : 1) {
            kir_val at[IG_VAR_GATHERED] = {[IG_VAR_BATCH] = k->firsts[IG_VAR_BATCH]},
                    elements[IG_MAX_VECTOR_WIDTH];
            at[o->outer_var] = kir_opk(b, KIR_ADD, k->firsts[o->outer_var], (uint32_t)outer);
            at[IG_VAR_K] = kir_opk(b, KIR_ADD, depth, (uint32_t)inner);
            ig_operand_load(k->gen, o, at, width, kir_bool(b, true), elements);
            for (int element = 0; element < width; element++)
                *(o->is_along_k ? &registers[outer][inner + element]
                                : &registers[outer + element][inner]) = elements[element];
        }
    }
}

static ig_operand describe(const blocker *k, int expr, int outer_var, int64_t tile)
{
    ig_mma_atom atom = {.vector_width = elements_in(k->block.k)};
    ig_operand o = ig_operand_describe(k->gen, atom, expr, outer_var, IG_VAR_K);
    o.outer = (int)tile;
    o.k = k->block.k;
    return o;
}

static void multiply(blocker *k)
{
    ig_gen *gen = k->gen;
    kir_builder *b = gen->b;
    ig_operand left = describe(k, gen->group->a, IG_VAR_M, k->tile_rows);
    ig_operand right = describe(k, gen->group->b, IG_VAR_N, k->tile_columns);
    for (int i = 0; i < k->block.m * k->block.n; i++)
        k->sums[i / k->block.n][i % k->block.n] = kir_local(b, kir_float(b, 0));
    KIR_FOR (b, depth, kir_word(b, 0), ig_gen_extent(gen, IG_VAR_K),
             kir_word(b, (uint32_t)k->block.k)) {
        kir_val x[MAX_SIDE][MAX_SIDE] = {0}, y[MAX_SIDE][MAX_SIDE] = {0};
        load_block(k, &left, k->block.m, depth, x);
        load_block(k, &right, k->block.n, depth, y);
        for (int i = 0; i < k->block.m * k->block.n; i++) {
            int row = i / k->block.n, column = i % k->block.n;
            kir_val sum = kir_get(b, k->sums[row][column]);
            for (int inner = 0; inner < k->block.k; inner++)
                sum = kir_op3(b, KIR_FMA, x[row][inner], y[column][inner], sum);
            kir_set(b, k->sums[row][column], sum);
        }
    }
}

static void store_block(const blocker *k)
{
    kir_builder *b = k->gen->b;
    int width = elements_in(k->block.n);
    for (int row = 0; row < k->block.m; row++) {
        for (int column = 0; column < k->block.n; column += width) {
            ig_point *p = ig_point_create(k->gen, IG_VAR_N, width, IG_VAR_M);
            p->vars[IG_VAR_BATCH] = k->firsts[IG_VAR_BATCH];
            p->vars[IG_VAR_M] = kir_opk(b, KIR_ADD, k->firsts[IG_VAR_M], (uint32_t)row);
            p->vars[IG_VAR_N] = kir_opk(b, KIR_ADD, k->firsts[IG_VAR_N], (uint32_t)column);
            kir_val sums[IG_MAX_VECTOR_WIDTH];
            for (int element = 0; element < width; element++)
                sums[element] = kir_get(b, k->sums[row][column + element]);
            kir_val has_row = ig_gen_in_range(k->gen, IG_VAR_M, p->vars[IG_VAR_M], k->tile_rows);
            kir_val has_column =
                ig_gen_in_range(k->gen, IG_VAR_N, p->vars[IG_VAR_N], k->tile_columns);
            ig_point_finish(p, sums, kir_and(b, has_row, has_column));
        }
    }
}

void ig_gen_blocks(ig_gen *gen)
{
    blocker k = {gen, .block = gen->group->block};
    int *sides[] = {&k.block.m, &k.block.n, &k.block.k};
    for (size_t i = 0; i < IG_COUNT(sides); i++)
        *sides[i] = *sides[i] ? *sides[i] : DEFAULT_SIDE;
    int64_t across =
        ig_min(ig_ceil_pow2(ig_ceil_div(gen->group->extents[IG_VAR_N], k.block.n)), MAX_ACROSS);
    k.tile_rows = GROUP_THREADS / across * k.block.m;
    k.tile_columns = across * k.block.n;
    ig_gen_start(gen, (kir_config){.threads = GROUP_THREADS});
    gen->launch->schedule = ig_format(gen->arena, "blocks %dx%dx%d, %d threads", k.block.m,
                                      k.block.n, k.block.k, GROUP_THREADS);
    kir_builder *b = gen->b;
    ig_gen_grid(gen, 3, (int[]){IG_VAR_N, IG_VAR_M, IG_VAR_BATCH},
                (int64_t[]){k.tile_columns, k.tile_rows, 1}, k.firsts);
    kir_val thread = kir_thread_index(b);
    k.firsts[IG_VAR_M] = kir_mad(b, kir_opk(b, KIR_UDIV, thread, (uint32_t)across),
                                 (uint32_t)k.block.m, k.firsts[IG_VAR_M]);
    k.firsts[IG_VAR_N] = kir_mad(b, kir_opk(b, KIR_UMOD, thread, (uint32_t)across),
                                 (uint32_t)k.block.n, k.firsts[IG_VAR_N]);
    multiply(&k);
    store_block(&k);
    ig_gen_finish(gen);
}
