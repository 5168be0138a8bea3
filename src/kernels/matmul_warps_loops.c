/* The main loops of a matmul on warps. */
#include "kernels/matmul_warps_kernel.h"

enum { TF32_DROPPED_BITS = 13 };

/* The two words that instruction `j` takes from a warp's blocks of B. */
static kir_val columns_of(kir_builder *b, const kir_val *blocks, int j)
{
    kir_val words[] = {kir_extract(b, blocks[j / 2], j % 2 * 2),
                       kir_extract(b, blocks[j / 2], j % 2 * 2 + 1)};
    return kir_vector(b, words, 2);
}

static void accumulate(const ig_warp_matmul *p, kir_var sum, kir_val x, kir_val y)
{
    kir_builder *b = p->gen->b;
    kir_set(b, sum, kir_fragment_mma(b, p->type, x, y, kir_get(b, sum)));
}

/* ---- The main loop that sums on the tensor cores alone ---- */

/* A warp's blocks of A and of B, at one K. */
typedef struct slice {
    kir_val blocks[2][IG_MAX_WARP_BLOCKS];
} slice;

static int count_blocks(const ig_warp_matmul *p, int side)
{
    return side == 0 ? p->s.blocks_m : p->s.blocks_n;
}

static slice load_slice(const ig_warp_matmul *p, kir_val step, int k)
{
    slice loaded = {0};
    for (int side = 0; side < 2; side++) {
        for (int i = 0; i < count_blocks(p, side); i++)
            loaded.blocks[side][i] = ig_ring_load_block(p, side, ig_ring_offset(p, step), i, k);
    }
    return loaded;
}

/* Each slice is loaded before the one ahead of it is multiplied, even across the barrier between
 * two steps. The slice that is loaded last is never used. */
static void multiply_directly(const ig_warp_matmul *p)
{
    kir_builder *b = p->gen->b;
    kir_var carried[2][IG_MAX_WARP_BLOCKS];
    bool in_parts = ig_ring_refills_in_parts(p);
    ig_ring_await(p, 1);
    slice now = load_slice(p, kir_word(b, 0), 0);
    for (int side = 0; side < 2; side++) {
        for (int i = 0; i < count_blocks(p, side); i++)
            carried[side][i] = kir_local(b, now.blocks[side][i]);
    }
    KIR_FOR (b, step, kir_word(b, 0), p->steps, kir_word(b, 1)) {
        for (int side = 0; side < 2; side++) {
            for (int i = 0; i < count_blocks(p, side); i++)
                now.blocks[side][i] = kir_get(b, carried[side][i]);
        }
        if (!in_parts)
            ig_ring_start_refill(p, step);
        kir_val later =
            kir_op2(b, KIR_UMIN, kir_opk(b, KIR_ADD, step, 1), kir_opk(b, KIR_SUB, p->steps, 1));
        for (int k = 1; k <= p->s.blocks_k; k++) {
            if (k == p->s.blocks_k) {
                ig_ring_finish_refill(p, step);
                ig_ring_await(p, 1);
            }
            slice next = load_slice(p, k == p->s.blocks_k ? later : step, k % p->s.blocks_k);
            for (int i = 0; i < p->s.blocks_m; i++) {
                for (int j = 0; j < 2 * p->s.blocks_n; j++)
                    accumulate(p, p->sums[i][j], now.blocks[0][i], columns_of(b, now.blocks[1], j));
                if (in_parts && k < p->s.blocks_k)
                    ig_ring_refill_part(p, step, (k - 1) * p->s.blocks_m + i,
                                        (p->s.blocks_k - 1) * p->s.blocks_m);
            }
            now = next;
        }
        for (int side = 0; side < 2; side++) {
            for (int i = 0; i < count_blocks(p, side); i++)
                kir_set(b, carried[side][i], now.blocks[side][i]);
        }
    }
    if (in_parts)
        kir_async_wait(b, 0);
}

/* ---- The main loop that sums in short chains ---- */

/* Tensor cores ignore a float32's last bits. The high part keeps them, and the low part is what
 * they are worth. Neither can overflow, as rounding to nearest would. */
static void split_block(kir_builder *b, kir_val *high, kir_val *low)
{
    kir_val highs[4], lows[4];
    for (int i = 0; i < 4; i++) {
        kir_val x = ig_float_at(b, *high, i);
        kir_val kept = kir_opk(b, KIR_AND, kir_extract(b, *high, i), ~0U << TF32_DROPPED_BITS);
        lows[i] = kir_op1(b, KIR_FLOAT_TO_BITS,
                          kir_op2(b, KIR_FSUB, x, kir_op1(b, KIR_BITS_TO_FLOAT, kept)));
        /* This makes a NaN quiet. One with only its last bits set would pass for an infinity. */
        highs[i] = kir_op1(b, KIR_FLOAT_TO_BITS, kir_opf(b, KIR_FADD, x, 0));
    }
    *high = kir_vector(b, highs, 4);
    *low = kir_vector(b, lows, 4);
}

typedef struct split_blocks {
    kir_val high[IG_MAX_WARP_BLOCKS], low[IG_MAX_WARP_BLOCKS];
} split_blocks;

static kir_val add_quads(kir_builder *b, kir_val x, kir_val y)
{
    kir_val words[4];
    for (int i = 0; i < 4; i++)
        words[i] = kir_op1(b, KIR_FLOAT_TO_BITS,
                           kir_op2(b, KIR_FADD, ig_float_at(b, x, i), ig_float_at(b, y, i)));
    return kir_vector(b, words, 4);
}

/* One block of rows, through the chain that starts at block `first` along K. The corrections are a
 * thousand times smaller than the sums, so their rounding does not matter. */
static void multiply_rows(const ig_warp_matmul *p, kir_val offset, int block, int first,
                          const split_blocks *right)
{
    kir_builder *b = p->gen->b;
    int count = 2 * p->s.blocks_n;
    kir_val parts[IG_MAX_WARP_MMAS];
    for (int j = 0; j < count; j++)
        parts[j] = kir_zero(b, KIR_WORD4);
    for (int k = 0; k < p->s.chain; k++) {
        kir_val high = ig_ring_load_block(p, 0, offset, block, first + k), low = {0};
        if (p->s.a_has_low)
            split_block(b, &high, &low);
        for (int j = 0; j < count && p->s.b_has_low; j++)
            accumulate(p, p->corrections[block][j], high, columns_of(b, right[k].low, j));
        for (int j = 0; j < count; j++)
            parts[j] =
                kir_fragment_mma(b, p->type, high, columns_of(b, right[k].high, j), parts[j]);
        for (int j = 0; j < count && p->s.a_has_low; j++)
            accumulate(p, p->corrections[block][j], low, columns_of(b, right[k].high, j));
    }
    for (int j = 0; j < count; j++)
        kir_set(b, p->sums[block][j], add_quads(b, kir_get(b, p->sums[block][j]), parts[j]));
}

static void multiply_chain(const ig_warp_matmul *p, kir_val offset, int first)
{
    split_blocks right[IG_MAX_CHAIN] = {0};
    for (int k = 0; k < p->s.chain; k++) {
        for (int j = 0; j < p->s.blocks_n; j++) {
            right[k].high[j] = ig_ring_load_block(p, 1, offset, j, first + k);
            if (p->s.b_has_low)
                split_block(p->gen->b, &right[k].high[j], &right[k].low[j]);
        }
    }
    for (int i = 0; i < p->s.blocks_m; i++)
        multiply_rows(p, offset, i, first, right);
}

static void multiply_in_chains(const ig_warp_matmul *p)
{
    kir_builder *b = p->gen->b;
    KIR_FOR (b, step, kir_word(b, 0), p->steps, kir_word(b, 1)) {
        ig_ring_await(p, 1);
        ig_ring_start_refill(p, step);
        for (int first = 0; first < p->s.blocks_k; first += p->s.chain)
            multiply_chain(p, ig_ring_offset(p, step), first);
        ig_ring_finish_refill(p, step);
    }
}

/* ---- The main loop of warpgroups ---- */

static kir_val low_parts_offset(const ig_warp_matmul *p, kir_val step)
{
    kir_builder *b = p->gen->b;
    return kir_mad(b, kir_opk(b, KIR_UMOD, step, 2), (uint32_t)ig_operand_size(&p->s.b),
                   kir_word(b, (uint32_t)(p->s.stages * ig_warp_stage_size(&p->s))));
}

/* Warpgroups read B from shared memory, so its low parts are stored there, in the same layout. The
 * stage itself serves as the high parts, and is rewritten only where a NaN must be made quiet. */
static void split_right_tile(const ig_warp_matmul *p, kir_val step)
{
    kir_builder *b = p->gen->b;
    int threads = ig_warp_threads(&p->s);
    int count = ig_operand_share(&p->s.b, threads);
    kir_val from = kir_add(b, kir_thread_index(b), ig_ring_offset(p, step));
    kir_val to = kir_add(b, kir_thread_index(b), low_parts_offset(p, step));
    kir_val *vectors = IG_NEW(p->gen->arena, kir_val, count);
    for (int i = 0; i < count; i++)
        vectors[i] = kir_shared_load(
            b, p->array, kir_opk(b, KIR_ADD, from, (uint32_t)(p->s.b.start + i * threads)));
    for (int i = 0; i < count; i++) {
        kir_val low;
        split_block(b, &vectors[i], &low);
        kir_val total = kir_op2(
            b, KIR_FADD, kir_op2(b, KIR_FADD, ig_float_at(b, low, 0), ig_float_at(b, low, 1)),
            kir_op2(b, KIR_FADD, ig_float_at(b, low, 2), ig_float_at(b, low, 3)));
        kir_shared_store(b, p->array, kir_opk(b, KIR_ADD, to, (uint32_t)(i * threads)), low);
        KIR_IF (b, kir_op1(b, KIR_IS_NAN, total))
            kir_shared_store(b, p->array,
                             kir_opk(b, KIR_ADD, from, (uint32_t)(p->s.b.start + i * threads)),
                             vectors[i]);
    }
}

typedef struct warpgroup_step {
    const ig_warp_matmul *p;
    kir_accumulator part, corrections;
    kir_val step;
    kir_val high[IG_MAX_CHAIN], low[IG_MAX_CHAIN]; /* of A */
} warpgroup_step;

/* The locals make the split happen here, and not inside the batch of multiplies that uses it. */
static void load_left_half(warpgroup_step *w, int first)
{
    kir_builder *b = w->p->gen->b;
    for (int k = first; k < first + IG_MAX_CHAIN / 2; k++)
        w->high[k] = ig_ring_load_block(w->p, 0, ig_ring_offset(w->p, w->step), 0, k);
    for (int k = first; k < first + IG_MAX_CHAIN / 2; k++) {
        split_block(b, &w->high[k], &w->low[k]);
        w->high[k] = kir_get(b, kir_local(b, w->high[k]));
        w->low[k] = kir_get(b, kir_local(b, w->low[k]));
    }
}

static void start_multiply(const ig_warp_matmul *p, kir_accumulator sums, kir_val x, kir_val tile,
                           int k, kir_val adds)
{
    kir_builder *b = p->gen->b;
    kir_val panel =
        kir_mad(b, p->warp_k, (uint32_t)(ig_operand_size(&p->s.b) / p->s.warps_k), tile);
    kir_val y = kir_tile_descriptor(b, p->array, kir_opk(b, KIR_ADD, panel, 2 * (uint32_t)k), 0);
    kir_warpgroup_mma(b, sums,
                      (kir_warpgroup_operands){.type = KIR_MMA_TF32, .a = x, .b = y, .adds = adds});
}

/* Starts two batches: the products of the high parts, and then the corrections. */
static void multiply_half(const warpgroup_step *w, int first)
{
    const ig_warp_matmul *p = w->p;
    kir_builder *b = p->gen->b;
    kir_val high = kir_opk(b, KIR_ADD, ig_ring_offset(p, w->step), (uint32_t)p->s.b.start);
    kir_val is_later = kir_op2(b, KIR_ULT, kir_word(b, 0), w->step), yes = kir_bool(b, true);
    kir_warpgroup_begin(b);
    for (int k = first; k < first + IG_MAX_CHAIN / 2; k++)
        start_multiply(p, w->part, w->high[k], high, k, kir_bool(b, k > 0));
    kir_warpgroup_commit(b);
    kir_warpgroup_begin(b);
    for (int k = first; k < first + IG_MAX_CHAIN / 2; k++) {
        start_multiply(p, w->corrections, w->low[k], high, k, k > 0 ? yes : is_later);
        start_multiply(p, w->corrections, w->high[k], low_parts_offset(p, w->step), k, yes);
    }
    kir_warpgroup_commit(b);
}

static kir_val read_quad(kir_builder *b, kir_accumulator sums, int j)
{
    kir_val words[4];
    for (int i = 0; i < 4; i++)
        words[i] =
            kir_op1(b, KIR_FLOAT_TO_BITS, kir_accumulator_get(b, sums, (uint32_t)(4 * j + i)));
    return kir_vector(b, words, 4);
}

/* A step is one chain, in two halves, so that the tensor cores always have work. The next tile of B
 * is split while they run, and the chain joins the sums during the last corrections. */
static void multiply_in_warpgroups(const ig_warp_matmul *p)
{
    kir_builder *b = p->gen->b;
    warpgroup_step w = {.p = p};
    w.part = kir_accumulator_create(b, (uint32_t)p->s.b.outer);
    w.corrections = kir_accumulator_create(b, (uint32_t)p->s.b.outer);
    ig_ring_await(p, 1);
    split_right_tile(p, kir_word(b, 0));
    kir_async_fence(b);
    kir_barrier(b);
    KIR_FOR (b, step, kir_word(b, 0), p->steps, kir_word(b, 1)) {
        kir_val next = kir_opk(b, KIR_ADD, step, 1);
        w.step = step;
        load_left_half(&w, 0);
        multiply_half(&w, 0);
        kir_warpgroup_wait(b, 2);
        load_left_half(&w, IG_MAX_CHAIN / 2);
        ig_ring_await(p, 2);
        multiply_half(&w, IG_MAX_CHAIN / 2);
        KIR_IF (b, kir_op2(b, KIR_ULT, next, p->steps))
            split_right_tile(p, next);
        kir_async_fence(b);
        kir_barrier(b);
        ig_ring_start_refill(p, step);
        kir_warpgroup_wait(b, 1);
        for (int j = 0; j < 2 * p->s.blocks_n; j++) {
            kir_val part = read_quad(b, w.part, j);
            kir_set(b, p->sums[0][j], add_quads(b, kir_get(b, p->sums[0][j]), part));
        }
    }
    kir_warpgroup_wait(b, 0);
    for (int j = 0; j < 2 * p->s.blocks_n; j++)
        kir_set(b, p->corrections[0][j], read_quad(b, w.corrections, j));
}

void ig_warp_multiply(const ig_warp_matmul *p)
{
    if (p->s.in_warpgroups)
        multiply_in_warpgroups(p);
    else if (p->s.chain)
        multiply_in_chains(p);
    else
        multiply_directly(p);
}
