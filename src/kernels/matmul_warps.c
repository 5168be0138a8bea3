/* The generator for matmuls on single warps: its ring of stages, its multiplies and its split K. */
#include "kernels/matmul_warps.h"

#include <float.h>

#include "kernels/accumulator_epilogue.h"
#include "kir/mma.h"

enum {
    MMA_N = 8, /* so a block of B serves two instructions */
    MAX_MMAS_N = IG_MAX_WARPGROUP_BLOCKS * IG_BLOCK_SIDE / MMA_N,
    TF32_DROPPED_BITS = 13,
    LOOKAHEAD_SUMS = 32, /* that the epilogue's loads run ahead by */
    MAX_EARLY_SUMS = 16 /* a thread with no more issues the epilogue's loads before the main loop */
};

typedef struct matmul {
    ig_gen *gen;
    ig_warp_schedule s;
    kir_mma_type type;
    kir_shared array;
    kir_val firsts[IG_VAR_GATHERED];
    kir_val steps; /* along K */
    kir_val warp_m, warp_n, warp_k;
    /* Four floats for each instruction. The products with a low part are summed apart. */
    kir_var sums[IG_MAX_WARP_BLOCKS][MAX_MMAS_N], corrections[IG_MAX_WARP_BLOCKS][MAX_MMAS_N];
    kir_var *held[2]; /* the vectors of A and B on their way through registers */
} matmul;

static const ig_operand *operand_at(const matmul *p, int side)
{
    return side == 0 ? &p->s.a : &p->s.b;
}

static bool has_corrections(const matmul *p)
{
    return p->s.a_has_low || p->s.b_has_low;
}

/* ---- The ring of stages ---- */

static kir_val stage_offset(const matmul *p, kir_val step)
{
    kir_builder *b = p->gen->b;
    kir_val stage = p->s.holds_all_k ? step : kir_opk(b, KIR_UMOD, step, (uint32_t)p->s.stages);
    return kir_opk(b, KIR_MUL, stage, (uint32_t)ig_warp_stage_size(&p->s));
}

/* The steps that are copied before the first multiply, and then ahead of each. */
static uint32_t lookahead(const matmul *p)
{
    return (uint32_t)p->s.stages - !p->s.holds_all_k;
}

static bool has_async_copies(const matmul *p)
{
    return p->s.a.copy == IG_COPY_ASYNC || p->s.b.copy == IG_COPY_ASYNC;
}

static int count_held(const matmul *p, int side)
{
    const ig_operand *o = operand_at(p, side);
    return o->copy == IG_COPY_REGISTERS ? ig_operand_share(o, ig_warp_threads(&p->s)) : 0;
}

/* A step past the last has an empty batch of copies, so that every wait can count the same. */
static void start_copies(const matmul *p, kir_val step)
{
    ig_gen *gen = p->gen;
    kir_builder *b = gen->b;
    kir_val firsts[IG_VAR_GATHERED];
    for (int var = 0; var < IG_VAR_GATHERED; var++)
        firsts[var] = p->firsts[var];
    firsts[IG_VAR_K] = kir_opk(b, KIR_MUL, step, (uint32_t)p->s.a.k);
    KIR_IF (b, kir_op2(b, KIR_ULT, step, p->steps)) {
        /* The right operand is usually weights, which come from further away. */
        for (int side = 1; side >= 0; side--) {
            if (count_held(p, side) == 0) {
                ig_operand_copy(gen, operand_at(p, side), firsts, p->array, stage_offset(p, step));
                continue;
            }
            kir_val *vectors = IG_NEW(gen->arena, kir_val, count_held(p, side));
            ig_operand_fetch(gen, operand_at(p, side), firsts, vectors);
            for (int i = 0; i < count_held(p, side); i++)
                kir_set(b, p->held[side][i], vectors[i]);
        }
    }
    if (has_async_copies(p))
        kir_async_commit(b);
}

static void store_held(const matmul *p, kir_val step)
{
    kir_builder *b = p->gen->b;
    for (int side = 0; side < 2; side++) {
        if (count_held(p, side) == 0)
            continue;
        kir_val *vectors = IG_NEW(p->gen->arena, kir_val, count_held(p, side));
        for (int i = 0; i < count_held(p, side); i++)
            vectors[i] = kir_get(b, p->held[side][i]);
        KIR_IF (b, kir_op2(b, KIR_ULT, step, p->steps))
            ig_operand_commit_at(p->gen, operand_at(p, side), p->array, stage_offset(p, step),
                                 vectors);
    }
}

static void fill_first_stages(matmul *p)
{
    kir_builder *b = p->gen->b;
    for (int side = 0; side < 2; side++) {
        p->held[side] = IG_NEW(p->gen->arena, kir_var, count_held(p, side));
        for (int i = 0; i < count_held(p, side); i++)
            p->held[side][i] = kir_local(b, kir_zero(b, KIR_WORD4));
    }
    KIR_FOR (b, step, kir_word(b, 0), kir_word(b, lookahead(p)), kir_word(b, 1)) {
        start_copies(p, step);
        store_held(p, step);
    }
}

static void start_refill(const matmul *p, kir_val step)
{
    kir_builder *b = p->gen->b;
    if (!p->s.holds_all_k)
        start_copies(p, kir_opk(b, KIR_ADD, step, lookahead(p)));
    else if (has_async_copies(p))
        kir_async_commit(b);
}

static void finish_refill(const matmul *p, kir_val step)
{
    if (!p->s.holds_all_k)
        store_held(p, kir_opk(p->gen->b, KIR_ADD, step, lookahead(p)));
}

/* After this the next stage is full, and no warp still reads the one before it. */
static void await_stage(const matmul *p)
{
    if (has_async_copies(p))
        kir_async_wait(p->gen->b, lookahead(p) - 1);
    kir_barrier(p->gen->b);
}

/* ---- Blocks, from shared memory to registers ---- */

/* Where one of a block's four words starts: 8 rows or columns on, or half of K on. A's words go
 * down M first, and B's along K first. */
typedef struct quarter {
    kir_val outer, k;
} quarter;

static quarter find_quarter(kir_builder *b, int side, kir_val word)
{
    kir_val fast = kir_opk(b, KIR_UMOD, word, 2), slow = kir_opk(b, KIR_UDIV, word, 2);
    return side == 0 ? (quarter){fast, slow} : (quarter){slow, fast};
}

/* ldmatrix transposes only 16-bit elements, so these are loaded one by one. */
static kir_val load_transposed_floats(const matmul *p, int side, kir_val offset, kir_val outer,
                                      kir_val block_k)
{
    kir_builder *b = p->gen->b;
    const ig_operand *o = operand_at(p, side);
    kir_val lane = kir_opk(b, KIR_UMOD, kir_thread_index(b), IG_WARP_THREADS), words[4];
    kir_val line = kir_mad(b, block_k, (uint32_t)o->atom.k, kir_opk(b, KIR_UMOD, lane, 4));
    for (uint32_t i = 0; i < 4; i++) {
        quarter q = find_quarter(b, side, kir_word(b, i));
        kir_val slot = ig_operand_slot(b, o, kir_mad(b, q.k, 4, line), kir_word(b, 0));
        kir_val along = kir_mad(b, q.outer, 8, kir_add(b, outer, kir_opk(b, KIR_UDIV, lane, 4)));
        words[i] =
            kir_shared_load_word(b, p->array, kir_mad(b, offset, 4, kir_mad(b, slot, 4, along)));
    }
    return kir_vector(b, words, 4);
}

/* One of this warp's blocks of the stage at `offset`. */
static kir_val load_block(const matmul *p, int side, kir_val offset, int block, int k)
{
    kir_builder *b = p->gen->b;
    const ig_operand *o = operand_at(p, side);
    uint32_t blocks = (uint32_t)(side == 0 ? p->s.blocks_m : p->s.blocks_n);
    kir_val outer = kir_opk(b, KIR_MUL, side == 0 ? p->warp_m : p->warp_n, blocks * IG_BLOCK_SIDE);
    kir_val block_k = kir_mad(b, p->warp_k, (uint32_t)p->s.blocks_k, kir_word(b, (uint32_t)k));
    uint32_t skipped = (uint32_t)block * IG_BLOCK_SIDE;
    if (!o->is_along_k && p->type == KIR_MMA_TF32)
        return load_transposed_floats(p, side, offset, kir_opk(b, KIR_ADD, outer, skipped),
                                      block_k);

    kir_val lane = kir_opk(b, KIR_UMOD, kir_thread_index(b), IG_WARP_THREADS);
    quarter q = find_quarter(b, side, kir_opk(b, KIR_UDIV, lane, 8));
    kir_val along_k = kir_mad(b, block_k, 2, q.k);
    kir_val along_outer = kir_add(b, kir_opk(b, KIR_UDIV, outer, 8), q.outer);
    kir_val line =
        kir_mad(b, o->is_along_k ? along_outer : along_k, 8, kir_opk(b, KIR_UMOD, lane, 8));
    kir_val slot =
        kir_add(b, ig_operand_slot(b, o, line, o->is_along_k ? along_k : along_outer), offset);
    /* The warp's blocks are a constant apart, so they share one address register. */
    uint32_t distance = o->is_along_k ? skipped * (uint32_t)ig_operand_pitch(o) : skipped / 8;
    return kir_fragment_load(b, p->array, kir_opk(b, KIR_ADD, slot, distance), !o->is_along_k);
}

/* The two words that instruction `j` takes from a warp's blocks of B. */
static kir_val columns_of(kir_builder *b, const kir_val *blocks, int j)
{
    kir_val words[] = {kir_extract(b, blocks[j / 2], j % 2 * 2),
                       kir_extract(b, blocks[j / 2], j % 2 * 2 + 1)};
    return kir_vector(b, words, 2);
}

static void accumulate(const matmul *p, kir_var sum, kir_val x, kir_val y)
{
    kir_builder *b = p->gen->b;
    kir_set(b, sum, kir_fragment_mma(b, p->type, x, y, kir_get(b, sum)));
}

static kir_val float_at(kir_builder *b, kir_val words, int i)
{
    return kir_op1(b, KIR_BITS_TO_FLOAT, kir_extract(b, words, i));
}

/* ---- The main loop that sums on the tensor cores alone ---- */

/* A warp's blocks of A and of B, at one K. */
typedef struct slice {
    kir_val blocks[2][IG_MAX_WARP_BLOCKS];
} slice;

static int count_blocks(const matmul *p, int side)
{
    return side == 0 ? p->s.blocks_m : p->s.blocks_n;
}

static slice load_slice(const matmul *p, kir_val step, int k)
{
    slice loaded = {0};
    for (int side = 0; side < 2; side++) {
        for (int i = 0; i < count_blocks(p, side); i++)
            loaded.blocks[side][i] = load_block(p, side, stage_offset(p, step), i, k);
    }
    return loaded;
}

/* Each slice is loaded before the one ahead of it is multiplied, even across the barrier between
 * two steps. The slice that is loaded last is never used. */
static void multiply_directly(const matmul *p)
{
    kir_builder *b = p->gen->b;
    kir_var carried[2][IG_MAX_WARP_BLOCKS];
    await_stage(p);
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
        start_refill(p, step);
        kir_val later =
            kir_op2(b, KIR_UMIN, kir_opk(b, KIR_ADD, step, 1), kir_opk(b, KIR_SUB, p->steps, 1));
        for (int k = 1; k <= p->s.blocks_k; k++) {
            if (k == p->s.blocks_k) {
                finish_refill(p, step);
                await_stage(p);
            }
            slice next = load_slice(p, k == p->s.blocks_k ? later : step, k % p->s.blocks_k);
            for (int i = 0; i < p->s.blocks_m; i++) {
                for (int j = 0; j < 2 * p->s.blocks_n; j++)
                    accumulate(p, p->sums[i][j], now.blocks[0][i], columns_of(b, now.blocks[1], j));
            }
            now = next;
        }
        for (int side = 0; side < 2; side++) {
            for (int i = 0; i < count_blocks(p, side); i++)
                kir_set(b, carried[side][i], now.blocks[side][i]);
        }
    }
}

/* ---- The main loop that sums in short chains ---- */

/* Tensor cores ignore a float32's last bits. The high part keeps them, and the low part is what
 * they are worth. Neither can overflow, as rounding to nearest would. */
static void split_block(kir_builder *b, kir_val *high, kir_val *low)
{
    kir_val highs[4], lows[4];
    for (int i = 0; i < 4; i++) {
        kir_val x = float_at(b, *high, i);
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
                           kir_op2(b, KIR_FADD, float_at(b, x, i), float_at(b, y, i)));
    return kir_vector(b, words, 4);
}

/* One block of rows, through the chain that starts at block `first` along K. The corrections are a
 * thousand times smaller than the sums, so their rounding does not matter. */
static void multiply_rows(const matmul *p, kir_val offset, int block, int first,
                          const split_blocks *right)
{
    kir_builder *b = p->gen->b;
    int count = 2 * p->s.blocks_n;
    kir_val parts[MAX_MMAS_N];
    for (int j = 0; j < count; j++)
        parts[j] = kir_zero(b, KIR_WORD4);
    for (int k = 0; k < p->s.chain; k++) {
        kir_val high = load_block(p, 0, offset, block, first + k), low = {0};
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

static void multiply_chain(const matmul *p, kir_val offset, int first)
{
    split_blocks right[IG_MAX_CHAIN] = {0};
    for (int k = 0; k < p->s.chain; k++) {
        for (int j = 0; j < p->s.blocks_n; j++) {
            right[k].high[j] = load_block(p, 1, offset, j, first + k);
            if (p->s.b_has_low)
                split_block(p->gen->b, &right[k].high[j], &right[k].low[j]);
        }
    }
    for (int i = 0; i < p->s.blocks_m; i++)
        multiply_rows(p, offset, i, first, right);
}

static void multiply_in_chains(const matmul *p)
{
    kir_builder *b = p->gen->b;
    KIR_FOR (b, step, kir_word(b, 0), p->steps, kir_word(b, 1)) {
        await_stage(p);
        start_refill(p, step);
        for (int first = 0; first < p->s.blocks_k; first += p->s.chain)
            multiply_chain(p, stage_offset(p, step), first);
        finish_refill(p, step);
    }
}

/* ---- The main loop of warpgroups ---- */

static kir_val low_parts_offset(const matmul *p, kir_val step)
{
    kir_builder *b = p->gen->b;
    return kir_mad(b, kir_opk(b, KIR_UMOD, step, 2), (uint32_t)ig_operand_size(&p->s.b),
                   kir_word(b, (uint32_t)(p->s.stages * ig_warp_stage_size(&p->s))));
}

/* Warpgroups read B from shared memory, so its low parts are stored there, in the same layout. The
 * stage itself serves as the high parts, and is rewritten only where a NaN must be made quiet. */
static void split_right_tile(const matmul *p, kir_val step)
{
    kir_builder *b = p->gen->b;
    int threads = ig_warp_threads(&p->s);
    int count = ig_operand_share(&p->s.b, threads);
    kir_val from = kir_add(b, kir_thread_index(b), stage_offset(p, step));
    kir_val to = kir_add(b, kir_thread_index(b), low_parts_offset(p, step));
    kir_val *vectors = IG_NEW(p->gen->arena, kir_val, count);
    for (int i = 0; i < count; i++)
        vectors[i] = kir_shared_load(
            b, p->array, kir_opk(b, KIR_ADD, from, (uint32_t)(p->s.b.start + i * threads)));
    for (int i = 0; i < count; i++) {
        kir_val low;
        split_block(b, &vectors[i], &low);
        kir_val total =
            kir_op2(b, KIR_FADD, kir_op2(b, KIR_FADD, float_at(b, low, 0), float_at(b, low, 1)),
                    kir_op2(b, KIR_FADD, float_at(b, low, 2), float_at(b, low, 3)));
        kir_shared_store(b, p->array, kir_opk(b, KIR_ADD, to, (uint32_t)(i * threads)), low);
        KIR_IF (b, kir_op1(b, KIR_IS_NAN, total))
            kir_shared_store(b, p->array,
                             kir_opk(b, KIR_ADD, from, (uint32_t)(p->s.b.start + i * threads)),
                             vectors[i]);
    }
}

typedef struct warpgroup_step {
    const matmul *p;
    kir_accumulator part, corrections;
    kir_val step;
    kir_val high[IG_MAX_CHAIN], low[IG_MAX_CHAIN]; /* of A */
} warpgroup_step;

/* The locals make the split happen here, and not inside the batch of multiplies that uses it. */
static void load_left_half(warpgroup_step *w, int first)
{
    kir_builder *b = w->p->gen->b;
    for (int k = first; k < first + IG_MAX_CHAIN / 2; k++)
        w->high[k] = load_block(w->p, 0, stage_offset(w->p, w->step), 0, k);
    for (int k = first; k < first + IG_MAX_CHAIN / 2; k++) {
        split_block(b, &w->high[k], &w->low[k]);
        w->high[k] = kir_get(b, kir_local(b, w->high[k]));
        w->low[k] = kir_get(b, kir_local(b, w->low[k]));
    }
}

static void start_multiply(const matmul *p, kir_accumulator sums, kir_val x, kir_val tile, int k,
                           kir_val adds)
{
    kir_builder *b = p->gen->b;
    kir_val y = kir_tile_descriptor(b, p->array, kir_opk(b, KIR_ADD, tile, 2 * (uint32_t)k), 0);
    kir_warpgroup_mma(b, sums,
                      (kir_warpgroup_operands){.type = KIR_MMA_TF32, .a = x, .b = y, .adds = adds});
}

/* Starts two batches: the products of the high parts, and then the corrections. */
static void multiply_half(const warpgroup_step *w, int first)
{
    const matmul *p = w->p;
    kir_builder *b = p->gen->b;
    kir_val high = kir_opk(b, KIR_ADD, stage_offset(p, w->step), (uint32_t)p->s.b.start);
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
static void multiply_in_warpgroups(const matmul *p)
{
    kir_builder *b = p->gen->b;
    warpgroup_step w = {.p = p};
    w.part = kir_accumulator_create(b, (uint32_t)p->s.b.outer);
    w.corrections = kir_accumulator_create(b, (uint32_t)p->s.b.outer);
    await_stage(p);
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
        kir_async_wait(b, (uint32_t)ig_max(lookahead(p), 2) - 2);
        kir_barrier(b);
        multiply_half(&w, IG_MAX_CHAIN / 2);
        KIR_IF (b, kir_op2(b, KIR_ULT, next, p->steps))
            split_right_tile(p, next);
        kir_async_fence(b);
        kir_barrier(b);
        start_refill(p, step);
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

/* ---- The epilogue ---- */

/* An infinite operand makes its corrections NaN, through inf - inf or inf * 0. The sum of the high
 * parts is then the answer by itself. */
static kir_val read_sum(const void *context, int block, int index)
{
    const matmul *p = context;
    kir_builder *b = p->gen->b;
    kir_val sum = float_at(b, kir_get(b, p->sums[block][index / 4]), index % 4);
    if (!has_corrections(p))
        return sum;
    kir_val correction = float_at(b, kir_get(b, p->corrections[block][index / 4]), index % 4);
    kir_val is_finite = kir_opf(b, KIR_FLE, kir_op1(b, KIR_FABS, correction), FLT_MAX);
    return kir_select(b, is_finite, kir_op2(b, KIR_FADD, sum, correction), sum);
}

/* Partial sums are ordered by their vector among a thread's, and then by thread. */
static void store_partial_sums(const matmul *p, const ig_fragments *fragments)
{
    kir_builder *b = p->gen->b;
    int width = p->s.width, threads = ig_warp_threads(&p->s);
    kir_val *sums = IG_NEW(p->gen->arena, kir_val, ig_warp_sums(&p->s));
    for (int i = 0; i < ig_warp_sums(&p->s); i += width)
        ig_fragments_read(fragments, i / width, sums + i);
    for (int i = 0; i < ig_warp_sums(&p->s); i += 4)
        ig_store_quad(b, p->array,
                      kir_opk(b, KIR_ADD, kir_thread_index(b), (uint32_t)(i / 4 * threads)),
                      sums + i);
}

/* Of the fragment `warp_k` past `number`, as the warps at `sender` along K left it. */
static void load_partial_sums(const matmul *p, int sender, int number, kir_val *sums)
{
    kir_builder *b = p->gen->b;
    uint32_t width = (uint32_t)p->s.width, threads = (uint32_t)ig_warp_threads(&p->s);
    uint32_t peers = threads / (uint32_t)p->s.warps_k;
    kir_val first = kir_opk(b, KIR_MUL, p->warp_k, width);
    kir_val slot = kir_mad(b, kir_opk(b, KIR_UDIV, first, 4), threads,
                           kir_opk(b, KIR_UMOD, kir_thread_index(b), peers));
    slot = kir_opk(b, KIR_ADD, slot,
                   (uint32_t)number * width / 4 * threads + (uint32_t)sender * peers);
    for (uint32_t i = 0; i < width; i++) {
        if (width < 4) {
            kir_val word =
                kir_mad(b, slot, 4, kir_opk(b, KIR_ADD, kir_opk(b, KIR_UMOD, first, 4), i));
            sums[i] = kir_op1(b, KIR_BITS_TO_FLOAT, kir_shared_load_word(b, p->array, word));
        } else if (i % 4 == 0) {
            ig_load_quad(b, p->array, kir_opk(b, KIR_ADD, slot, i / 4 * threads), sums + i);
        }
    }
}

/* Each of the warps along K finishes its share of their fragments. It adds the partial sums in a
 * fixed order, so the result has the same bits in every run. */
static void finish_split(const matmul *p, const ig_fragments *fragments)
{
    kir_builder *b = p->gen->b;
    kir_barrier(b);
    store_partial_sums(p, fragments);
    kir_barrier(b);
    for (int number = 0; number < ig_warp_sums(&p->s) / p->s.width; number += p->s.warps_k) {
        kir_val sums[IG_MAX_VECTOR_WIDTH] = {0}, part[IG_MAX_VECTOR_WIDTH] = {0};
        load_partial_sums(p, 0, number, sums);
        for (int sender = 1; sender < p->s.warps_k; sender++) {
            load_partial_sums(p, sender, number, part);
            for (int i = 0; i < p->s.width; i++)
                sums[i] = kir_op2(b, KIR_FADD, sums[i], part[i]);
        }
        ig_fragments_finish(fragments, number, sums);
    }
}

/* ---- The kernel ---- */

static void describe(const matmul *p)
{
    static const char *const types[] = {
        [KIR_MMA_FLOAT16] = "f16", [KIR_MMA_BFLOAT16] = "bf16", [KIR_MMA_TF32] = "TF32"};
    static const char *const copies[] = {
        [IG_COPY_REGISTERS] = "registers", [IG_COPY_ASYNC] = "cp.async"};
    const ig_warp_schedule *s = &p->s;
    const char *chain = s->chain ? ig_format(p->gen->arena, " in chains of %d", s->chain) : "";
    p->gen->launch->schedule =
        ig_format(p->gen->arena,
                  "%s, %dx%s%s, tile %dx%dx%d, %dx%dx%d warps, %d stages, %d per core, %s and %s",
                  s->in_warpgroups ? "wgmma" : "mma.sync", 1 + s->a_has_low + s->b_has_low,
                  types[p->type], chain, s->a.outer, s->b.outer, s->a.k, s->warps_m, s->warps_n,
                  s->warps_k, s->stages, s->resident, copies[s->a.copy], copies[s->b.copy]);
}

static void divide_work(matmul *p)
{
    ig_gen *gen = p->gen;
    kir_builder *b = gen->b;
    const ig_warp_schedule *s = &p->s;
    ig_gen_matmul_grid(gen, s->a.outer, s->b.outer, p->firsts);
    p->steps = kir_opk(b, KIR_UDIV,
                       kir_opk(b, KIR_ADD, ig_gen_extent(gen, IG_VAR_K), (uint32_t)s->a.k - 1),
                       (uint32_t)s->a.k);
    kir_val warp = kir_subgroup_index(b), row = kir_opk(b, KIR_UDIV, warp, (uint32_t)s->warps_n);
    p->warp_n = kir_opk(b, KIR_UMOD, warp, (uint32_t)s->warps_n);
    p->warp_m = kir_opk(b, KIR_UMOD, row, (uint32_t)s->warps_m);
    p->warp_k = kir_opk(b, KIR_UDIV, row, (uint32_t)s->warps_m);
    for (int i = 0; i < s->blocks_m; i++) {
        for (int j = 0; j < 2 * s->blocks_n; j++) {
            p->sums[i][j] = kir_local(b, kir_zero(b, KIR_WORD4));
            if (has_corrections(p))
                p->corrections[i][j] = kir_local(b, kir_zero(b, KIR_WORD4));
        }
    }
}

static void multiply_and_finish(matmul *p)
{
    kir_builder *b = p->gen->b;
    const ig_warp_schedule *s = &p->s;
    int count = ig_warp_sums(s) / s->width, owned = count / s->warps_k;
    int rows = s->blocks_m * IG_BLOCK_SIDE, columns = s->blocks_n * IG_BLOCK_SIDE;
    ig_fragments fragments = ig_fragments_create(
        (ig_fragments){.gen = p->gen,
                       .batch = p->firsts[IG_VAR_BATCH],
                       .row = kir_mad(b, p->warp_m, (uint32_t)rows, p->firsts[IG_VAR_M]),
                       .column = kir_mad(b, p->warp_n, (uint32_t)columns, p->firsts[IG_VAR_N]),
                       .tile_m = s->a.outer,
                       .tile_n = s->b.outer,
                       .columns = columns,
                       .width = s->width,
                       .block_rows = IG_BLOCK_SIDE,
                       .read_sum = read_sum,
                       .context = p},
        count);
    int early = owned * s->width <= MAX_EARLY_SUMS ? owned : 0;
    fill_first_stages(p);
    ig_fragments_preload(&fragments, 0, early, s->warps_k, p->warp_k);
    (s->in_warpgroups ? multiply_in_warpgroups
     : s->chain       ? multiply_in_chains
                      : multiply_directly)(p);
    if (s->warps_k == 1) {
        ig_fragments_finish_all(&fragments, count, early, LOOKAHEAD_SUMS / s->width);
        return;
    }
    ig_fragments_preload(&fragments, 0, owned - early, s->warps_k, p->warp_k);
    finish_split(p, &fragments);
}

bool ig_gen_matmul_in_warps(ig_gen *gen)
{
    matmul p = {.gen = gen};
    if (!ig_schedule_warps(gen, &p.s))
        return false;
    ingot_type type = p.s.a.atom.type;
    p.type = type == INGOT_FLOAT32   ? KIR_MMA_TF32
             : type == INGOT_FLOAT16 ? KIR_MMA_FLOAT16
                                     : KIR_MMA_BFLOAT16;
    describe(&p);
    ig_gen_start(gen, (kir_config){.threads = (uint32_t)ig_warp_threads(&p.s),
                                   .subgroup_size = IG_WARP_THREADS,
                                   .resident_groups = (uint32_t)p.s.resident});
    p.array = kir_shared_array(gen->b, 4, (uint32_t)ig_warp_shared_size(&p.s));
    divide_work(&p);
    multiply_and_finish(&p);
    ig_gen_finish(gen);
    return true;
}
