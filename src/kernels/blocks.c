/* The generator for matmuls that use no shared memory: each thread computes a block of the result
 * straight from its operands. GPUs whose shared memory is only their cache, such as Mali's, are
 * built for this form, and it is the one that takes a caller's block size. */
#include "kernels/tile.h"
#include "kir/bytes.h"

enum { GROUP_THREADS = 64, MAX_THREADS_N = 8, DEFAULT_SIDE = 4, MAX_SIDE = IG_MAX_BLOCK_SIDE };

typedef struct block_matmul {
    ig_gen *gen;
    ig_work_block block;
    kir_val firsts[IG_VAR_GATHERED]; /* of this thread's block */
    int64_t tile_m, tile_n;
    kir_var accumulators[MAX_SIDE][MAX_SIDE];
} block_matmul;

/* The widest vector that divides a side of the block. */
static int vector_width_for(int side)
{
    return (int)ig_gcd(side, IG_MAX_VECTOR_WIDTH);
}

static void load_block(const block_matmul *mm, const ig_operand *o, int side, kir_val k_start,
                       kir_val registers[MAX_SIDE][MAX_SIDE])
{
    kir_builder *b = mm->gen->b;
    int width = vector_width_for(o->is_along_k ? mm->block.k : side);
    for (int outer = 0; outer < side; outer += o->is_along_k ? 1 : width) {
        for (int inner = 0; inner < mm->block.k; inner += o->is_along_k ? width : 1) {
            kir_val at[IG_VAR_GATHERED] = {[IG_VAR_BATCH] = mm->firsts[IG_VAR_BATCH]},
                    elements[IG_MAX_VECTOR_WIDTH];
            at[o->outer_var] = kir_opk(b, KIR_ADD, mm->firsts[o->outer_var], (uint32_t)outer);
            at[IG_VAR_K] = kir_opk(b, KIR_ADD, k_start, (uint32_t)inner);
            ig_operand_load(mm->gen, o, at, width, kir_bool(b, true), elements);
            for (int element = 0; element < width; element++)
                *(o->is_along_k ? &registers[outer][inner + element]
                                : &registers[outer + element][inner]) = elements[element];
        }
    }
}

static ig_operand describe(const block_matmul *mm, int expr, int outer_var, int64_t tile)
{
    ig_mma_atom atom = {.vector_width = vector_width_for(mm->block.k)};
    ig_operand o = ig_operand_describe(mm->gen, atom, expr, outer_var, IG_VAR_K);
    o.outer = (int)tile;
    o.k = mm->block.k;
    return o;
}

static void add_dot(const block_matmul *mm, kir_var accumulator, const kir_val *x, const kir_val *y)
{
    kir_builder *b = mm->gen->b;
    kir_val sum = kir_get(b, accumulator);
    bool are_bytes = ig_multiplies_bytes(mm->gen);
    for (int i = 0; i < mm->block.k; i += are_bytes ? 4 : 1) {
        kir_val left = are_bytes ? kir_pack_bytes(b, x + i) : x[i];
        sum = ig_multiply_add(mm->gen, left, are_bytes ? kir_pack_bytes(b, y + i) : y[i], sum);
    }
    kir_set(b, accumulator, sum);
}

static void multiply(block_matmul *mm)
{
    ig_gen *gen = mm->gen;
    kir_builder *b = gen->b;
    ig_operand left = describe(mm, gen->group->a, IG_VAR_M, mm->tile_m);
    ig_operand right = describe(mm, gen->group->b, IG_VAR_N, mm->tile_n);
    for (int row = 0; row < mm->block.m; row++) {
        for (int column = 0; column < mm->block.n; column++)
            mm->accumulators[row][column] = kir_local(b, ig_zero_sum(gen));
    }
    KIR_FOR (b, k_start, kir_word(b, 0), ig_gen_extent(gen, IG_VAR_K),
             kir_word(b, (uint32_t)mm->block.k)) {
        kir_val x[MAX_SIDE][MAX_SIDE] = {0}, y[MAX_SIDE][MAX_SIDE] = {0};
        load_block(mm, &left, mm->block.m, k_start, x);
        load_block(mm, &right, mm->block.n, k_start, y);
        for (int row = 0; row < mm->block.m; row++) {
            for (int column = 0; column < mm->block.n; column++)
                add_dot(mm, mm->accumulators[row][column], x[row], y[column]);
        }
    }
}

static void store_block(const block_matmul *mm)
{
    kir_builder *b = mm->gen->b;
    int width = vector_width_for(mm->block.n);
    for (int row = 0; row < mm->block.m; row++) {
        for (int column = 0; column < mm->block.n; column += width) {
            ig_point *p = ig_point_create(mm->gen, IG_VAR_N, width, IG_VAR_M);
            p->vars[IG_VAR_BATCH] = mm->firsts[IG_VAR_BATCH];
            p->vars[IG_VAR_M] = kir_opk(b, KIR_ADD, mm->firsts[IG_VAR_M], (uint32_t)row);
            p->vars[IG_VAR_N] = kir_opk(b, KIR_ADD, mm->firsts[IG_VAR_N], (uint32_t)column);
            kir_val accumulators[IG_MAX_VECTOR_WIDTH];
            for (int element = 0; element < width; element++)
                accumulators[element] = kir_get(b, mm->accumulators[row][column + element]);
            kir_val has_row = ig_gen_in_range(mm->gen, IG_VAR_M, p->vars[IG_VAR_M], mm->tile_m);
            kir_val has_column = ig_gen_in_range(mm->gen, IG_VAR_N, p->vars[IG_VAR_N], mm->tile_n);
            ig_point_finish(p, accumulators, kir_and(b, has_row, has_column));
        }
    }
}

void ig_gen_blocks(ig_gen *gen)
{
    block_matmul mm = {.gen = gen, .block = gen->group->block};
    if (ig_multiplies_bytes(gen)) /* a caller's blocks are only for floats */
        mm.block.k = IG_MAX_VECTOR_WIDTH;
    int *sides[] = {&mm.block.m, &mm.block.n, &mm.block.k};
    /* With fewer registers than these, a side is half as long. */
    static const uint32_t registers[] = {64, 48, 0};
    for (size_t i = 0; i < IG_COUNT(sides); i++) {
        if (*sides[i] == 0)
            *sides[i] = DEFAULT_SIDE / (gen->limits->core.thread_registers < registers[i] ? 2 : 1);
    }
    int64_t threads_n =
        ig_min(ig_ceil_pow2(ig_ceil_div(gen->group->extents[IG_VAR_N], mm.block.n)), MAX_THREADS_N);
    mm.tile_m = GROUP_THREADS / threads_n * mm.block.m;
    mm.tile_n = threads_n * mm.block.n;
    ig_gen_start(gen, (kir_config){.threads = GROUP_THREADS});
    gen->launch->schedule = ig_format(gen->arena, "blocks %dx%dx%d, %d threads", mm.block.m,
                                      mm.block.n, mm.block.k, GROUP_THREADS);
    kir_builder *b = gen->b;
    const int vars[] = {IG_VAR_N, IG_VAR_M, IG_VAR_BATCH};
    const int64_t tiles[] = {mm.tile_n, mm.tile_m, 1};
    ig_gen_grid(gen, 3, vars, tiles, mm.firsts);
    ig_gen_skip_padding(gen, 3, vars, tiles, mm.firsts);
    kir_val thread = kir_thread_index(b);
    mm.firsts[IG_VAR_M] = kir_mad(b, kir_opk(b, KIR_UDIV, thread, (uint32_t)threads_n),
                                  (uint32_t)mm.block.m, mm.firsts[IG_VAR_M]);
    mm.firsts[IG_VAR_N] = kir_mad(b, kir_opk(b, KIR_UMOD, thread, (uint32_t)threads_n),
                                  (uint32_t)mm.block.n, mm.firsts[IG_VAR_N]);
    multiply(&mm);
    store_block(&mm);
    ig_gen_finish(gen);
}
