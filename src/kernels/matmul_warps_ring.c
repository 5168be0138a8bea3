/* Moves the operands of a matmul on warps: into a ring of stages, and from there to registers. */
#include "kernels/matmul_warps_kernel.h"

static const ig_operand *operand_at(const ig_warp_matmul *p, int side)
{
    return side == 0 ? &p->s.a : &p->s.b;
}

/* ---- The ring of stages ---- */

kir_val ig_ring_offset(const ig_warp_matmul *p, kir_val step)
{
    kir_builder *b = p->gen->b;
    kir_val stage = p->s.holds_all_k ? step : kir_opk(b, KIR_UMOD, step, (uint32_t)p->s.stages);
    return kir_opk(b, KIR_MUL, stage, (uint32_t)ig_warp_stage_size(&p->s));
}

/* The steps that are copied before the first multiply, and then ahead of each. */
static uint32_t lookahead(const ig_warp_matmul *p)
{
    return (uint32_t)p->s.stages - !p->s.holds_all_k;
}

static bool has_async_copies(const ig_warp_matmul *p)
{
    return p->s.a.copy == IG_COPY_ASYNC || p->s.b.copy == IG_COPY_ASYNC;
}

static int count_held(const ig_warp_matmul *p, int side)
{
    const ig_operand *o = operand_at(p, side);
    return o->copy == IG_COPY_REGISTERS ? ig_operand_share(o, ig_warp_threads(&p->s)) : 0;
}

/* A step past the last has an empty batch of copies, so that every wait can count the same. */
static void start_copies(const ig_warp_matmul *p, kir_val step)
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
                ig_operand_copy(gen, operand_at(p, side), firsts, p->array,
                                ig_ring_offset(p, step));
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

static void store_held(const ig_warp_matmul *p, kir_val step)
{
    kir_builder *b = p->gen->b;
    for (int side = 0; side < 2; side++) {
        if (count_held(p, side) == 0)
            continue;
        kir_val *vectors = IG_NEW(p->gen->arena, kir_val, count_held(p, side));
        for (int i = 0; i < count_held(p, side); i++)
            vectors[i] = kir_get(b, p->held[side][i]);
        KIR_IF (b, kir_op2(b, KIR_ULT, step, p->steps))
            ig_operand_commit_at(p->gen, operand_at(p, side), p->array, ig_ring_offset(p, step),
                                 vectors);
    }
}

void ig_ring_start(ig_warp_matmul *p)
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

void ig_ring_start_refill(const ig_warp_matmul *p, kir_val step)
{
    kir_builder *b = p->gen->b;
    if (!p->s.holds_all_k)
        start_copies(p, kir_opk(b, KIR_ADD, step, lookahead(p)));
    else if (has_async_copies(p))
        kir_async_commit(b);
}

/* It pays where a step is long, and a copy that starts late in it still has a whole one to arrive.
 */
bool ig_ring_refills_in_parts(const ig_warp_matmul *p)
{
    enum { MIN_SUMS = 128, MIN_ROUNDS = 4 };
    const ig_warp_schedule *s = &p->s;
    return s->stages > 2 && s->blocks_k > 1 && ig_warp_sums(s) >= MIN_SUMS &&
           p->gen->nominal[IG_VAR_K] >= (int64_t)MIN_ROUNDS * s->stages * s->a.k &&
           count_held(p, 0) + count_held(p, 1) == 0;
}

/* A branch would keep the copies apart from the multiplies. So the steps past the last copy its
 * tiles again, into stages that nothing reads. */
void ig_ring_refill_part(const ig_warp_matmul *p, kir_val step, int part, int parts)
{
    kir_builder *b = p->gen->b;
    kir_val later = kir_opk(b, KIR_ADD, step, lookahead(p)), firsts[IG_VAR_GATHERED];
    for (int var = 0; var < IG_VAR_GATHERED; var++)
        firsts[var] = p->firsts[var];
    firsts[IG_VAR_K] =
        kir_opk(b, KIR_MUL, kir_op2(b, KIR_UMIN, later, kir_opk(b, KIR_SUB, p->steps, 1)),
                (uint32_t)p->s.a.k);
    int for_b = ig_operand_share(&p->s.b, ig_warp_threads(&p->s));
    int count = for_b + ig_operand_share(&p->s.a, ig_warp_threads(&p->s));
    for (int i = count * part / parts; i < count * (part + 1) / parts; i++)
        ig_operand_copy_vector(p->gen, operand_at(p, i < for_b), firsts, p->array,
                               ig_ring_offset(p, later), i < for_b ? i : i - for_b);
    if (part == parts - 1)
        kir_async_commit(b);
}

void ig_ring_finish_refill(const ig_warp_matmul *p, kir_val step)
{
    if (!p->s.holds_all_k)
        store_held(p, kir_opk(p->gen->b, KIR_ADD, step, lookahead(p)));
}

void ig_ring_await(const ig_warp_matmul *p, uint32_t steps)
{
    if (has_async_copies(p))
        kir_async_wait(p->gen->b, lookahead(p) > steps ? lookahead(p) - steps : 0);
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
static kir_val load_transposed_floats(const ig_warp_matmul *p, int side, kir_val offset,
                                      kir_val outer, kir_val block_k)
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

kir_val ig_ring_load_block(const ig_warp_matmul *p, int side, kir_val offset, int block, int k)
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
