/* The generator for box suppression. A workgroup has one tile of one class's candidates, and the
 * kernel is launched once for each tile of a class.
 *
 * In launch L, the tiles from L on drop what overlaps the boxes that tile L - 1 kept. Tile L then
 * settles its own candidates, 32 at a time. Until that launch, a candidate's word of the result
 * says whether it is still in the running. */
#include "graph/suppression.h"
#include "kernels/gen.h"

enum { MAX_THREADS = 256, CHUNK = 32, UNROLL = 8 };

typedef struct suppressor {
    ig_gen *gen;
    uint32_t threads;
    kir_val first_box, first_candidate; /* of the class */
    kir_val box;                        /* the thread's, as four words */
    kir_val limit_high, limit_low;
    kir_shared boxes, words;
    kir_var is_alive;
} suppressor;

/* After a word for each member of a chunk. */
enum { KEPT_WORD = CHUNK, ANY_ALIVE_WORD, WORD_COUNT };

static kir_val load(const suppressor *s, int tensor, kir_val index, kir_val exists)
{
    ig_reg x;
    ig_gen_load(s->gen, tensor, index, 1, exists, &x);
    return x.low;
}

/* How many were kept before a candidate of an earlier tile, or before the first of tile L. */
static kir_val kept_before(const suppressor *s, kir_val k)
{
    kir_builder *b = s->gen->b;
    return load(s, IG_SUPPRESS_RESULT, kir_opk(b, KIR_SUB, kir_add(b, s->first_candidate, k), 1),
                kir_op2(b, KIR_ULT, kir_word(b, 0), k));
}

/* Zeros, which overlap nothing, unless the candidate is a box. `exists` is narrowed to that. */
static kir_val load_box(const suppressor *s, kir_val k, kir_val *exists)
{
    kir_builder *b = s->gen->b;
    kir_val number = load(s, IG_SUPPRESS_CANDIDATES, kir_add(b, s->first_candidate, k), *exists);
    *exists = kir_and(b, *exists, kir_op2(b, KIR_ULT, number, ig_gen_extent(s->gen, IG_VAR_K)));
    ig_reg sides[4];
    kir_val words[4];
    ig_gen_load(s->gen, IG_SUPPRESS_BOXES, kir_opk(b, KIR_MUL, kir_add(b, s->first_box, number), 4),
                4, *exists, sides);
    for (int i = 0; i < 4; i++)
        words[i] = ig_gen_to_word(b, sides[i].low);
    return kir_vector(b, words, 4);
}

static kir_val keep_bits(kir_builder *b, kir_val x, uint32_t mask)
{
    return kir_op1(b, KIR_BITS_TO_FLOAT,
                   kir_opk(b, KIR_AND, kir_op1(b, KIR_FLOAT_TO_BITS, x), mask));
}

/* The product of two of these is exact. */
static kir_val leading_half(kir_builder *b, kir_val x)
{
    return keep_bits(b, x, 0xfffff000);
}

/* A GPU's quotient is not correctly rounded, and boxes often overlap by just the limit. So this
 * takes the sign of intersection - (limit + half an ulp) * union, with the product in parts. */
static kir_val overlaps(const suppressor *s, kir_val other)
{
    kir_builder *b = s->gen->b;
    kir_val shared[2], sides[2][2], meets = kir_bool(b, true);
    for (int axis = 0; axis < 2; axis++) {
        kir_val ends[2][2];
        for (int i = 0; i < 4; i++)
            ends[i / 2][i % 2] = kir_op1(b, KIR_BITS_TO_FLOAT,
                                         kir_extract(b, i / 2 ? other : s->box, i % 2 * 2 + axis));
        for (int i = 0; i < 2; i++)
            sides[i][axis] = kir_op2(b, KIR_FSUB, ends[i][1], ends[i][0]);
        shared[axis] = kir_op2(b, KIR_FSUB, kir_op2(b, KIR_FMIN, ends[0][1], ends[1][1]),
                               kir_op2(b, KIR_FMAX, ends[0][0], ends[1][0]));
        meets = kir_and(b, meets, kir_op2(b, KIR_FLT, kir_float(b, 0), shared[axis]));
    }
    kir_val rest = kir_op2(b, KIR_FMUL, shared[0], shared[1]);
    kir_val areas = kir_op3(b, KIR_FMA, sides[1][0], sides[1][1],
                            kir_op2(b, KIR_FMUL, sides[0][0], sides[0][1]));
    kir_val whole = kir_op2(b, KIR_FSUB, areas, rest), high = leading_half(b, whole);
    const kir_val factors[][2] = {{s->limit_high, high},
                                  {s->limit_high, kir_op2(b, KIR_FSUB, whole, high)},
                                  {s->limit_low, whole}};
    for (size_t i = 0; i < IG_COUNT(factors); i++)
        rest = kir_op3(b, KIR_FMA, kir_op1(b, KIR_FNEG, factors[i][0]), factors[i][1], rest);
    return kir_and(b, meets, kir_op2(b, KIR_FLT, kir_float(b, 0), rest));
}

static uint32_t unroll(const suppressor *s)
{
    return s->gen->limits->compiles_slowly ? 1 : UNROLL;
}

static kir_val bit_if(kir_builder *b, kir_val condition, kir_val place)
{
    return kir_select(b, condition, kir_op2(b, KIR_SHL, kir_word(b, 1), place), kir_word(b, 0));
}

/* A bit for each box of a chunk in shared memory that the thread's own overlaps, if it is alive. */
static kir_val find_overlaps(const suppressor *s, kir_val chunk)
{
    kir_builder *b = s->gen->b;
    kir_var found = kir_local(b, kir_word(b, 0));
    KIR_IF (b, kir_get(b, s->is_alive)) {
        KIR_FOR (b, first, kir_word(b, 0), kir_word(b, CHUNK), kir_word(b, unroll(s))) {
            kir_val bits = kir_get(b, found);
            for (uint32_t i = 0; i < unroll(s); i++) {
                kir_val place = kir_opk(b, KIR_ADD, first, i);
                kir_val other = kir_shared_load(b, s->boxes, kir_add(b, chunk, place));
                bits = kir_op2(b, KIR_OR, bits, bit_if(b, overlaps(s, other), place));
            }
            kir_set(b, found, bits);
        }
    }
    return kir_get(b, found);
}

/* A count that is no larger anyway. This lets kir/loops.h bound a loop over it. */
static kir_val within_tile(const suppressor *s, kir_val count)
{
    return kir_opk(s->gen->b, KIR_UMIN, count, s->threads);
}

static void keep_alive_if(const suppressor *s, kir_val condition)
{
    kir_set(s->gen->b, s->is_alive, kir_and(s->gen->b, kir_get(s->gen->b, s->is_alive), condition));
}

/* Tests the thread's box against those that the tile from `start` on kept, `count` in all. */
static void drop_overlapping(const suppressor *s, kir_val start, kir_val before, kir_val count)
{
    kir_builder *b = s->gen->b;
    kir_val thread = kir_thread_index(b), k = kir_add(b, start, thread), rank = kept_before(s, k);
    kir_val is_kept = kir_op2(b, KIR_ULT, rank, kept_before(s, kir_opk(b, KIR_ADD, k, 1)));
    kir_val box = load_box(s, k, &is_kept);
    kir_shared_store(b, s->boxes, thread, kir_zero(b, KIR_WORD4));
    kir_barrier(b);
    KIR_IF (b, is_kept)
        kir_shared_store(b, s->boxes, kir_op2(b, KIR_SUB, rank, before), box);
    kir_barrier(b);
    KIR_FOR (b, chunk, kir_word(b, 0), within_tile(s, count), kir_word(b, CHUNK))
        keep_alive_if(s, kir_opk(b, KIR_EQ, find_overlaps(s, chunk), 0));
}

static kir_val count_bits(kir_builder *b, kir_val x)
{
    static const uint32_t masks[] = {0x55555555, 0x33333333, 0x0f0f0f0f};
    for (uint32_t i = 0; i < IG_COUNT(masks); i++)
        x = kir_add(b, kir_opk(b, KIR_AND, x, masks[i]),
                    kir_opk(b, KIR_AND, kir_opk(b, KIR_USHR, x, 1U << i), masks[i]));
    return kir_opk(b, KIR_USHR, kir_opk(b, KIR_MUL, x, 0x01010101), 24);
}

/* One thread goes through a chunk in order. Each member's word has the earlier members that it
 * overlaps, and its own bit if it is out already. */
static void settle_chunk(const suppressor *s)
{
    kir_builder *b = s->gen->b;
    kir_var kept = kir_local(b, kir_word(b, 0));
    KIR_FOR (b, first, kir_word(b, 0), kir_word(b, CHUNK), kir_word(b, unroll(s))) {
        kir_val bits = kir_get(b, kept);
        for (uint32_t i = 0; i < unroll(s); i++) {
            kir_val place = kir_opk(b, KIR_ADD, first, i),
                    rivals = kir_shared_load(b, s->words, place);
            kir_val with = kir_op2(b, KIR_OR, bits, kir_op2(b, KIR_SHL, kir_word(b, 1), place));
            bits = kir_select(b, kir_opk(b, KIR_EQ, kir_and(b, rivals, with), 0), with, bits);
        }
        kir_set(b, kept, bits);
    }
    kir_shared_store(b, s->words, kir_word(b, KEPT_WORD), kir_get(b, kept));
}

/* How many of the tile are kept, up to and with the thread's candidate. */
static kir_val settle_tile(const suppressor *s)
{
    kir_builder *b = s->gen->b;
    kir_val thread = kir_thread_index(b), zero = kir_word(b, 0), any = kir_word(b, ANY_ALIVE_WORD);
    kir_val is_leader = kir_opk(b, KIR_EQ, thread, 0), lane = kir_opk(b, KIR_UMOD, thread, CHUNK);
    kir_val own_chunk = kir_op2(b, KIR_SUB, thread, lane),
            bit = kir_op2(b, KIR_SHL, kir_word(b, 1), lane);
    kir_val earlier = kir_opk(b, KIR_SUB, bit, 1);
    KIR_IF (b, is_leader)
        kir_shared_store(b, s->words, any, zero);
    kir_barrier(b);
    kir_shared_store(b, s->boxes, thread, s->box);
    KIR_IF (b, kir_get(b, s->is_alive))
        kir_shared_store(b, s->words, any, kir_word(b, s->threads));
    kir_barrier(b);
    kir_var count = kir_local(b, zero);
    KIR_FOR (b, chunk, zero, within_tile(s, kir_shared_load(b, s->words, any)),
             kir_word(b, CHUNK)) {
        kir_val rivals = find_overlaps(s, chunk), is_own = kir_op2(b, KIR_EQ, chunk, own_chunk);
        KIR_IF (b, is_own)
            kir_shared_store(
                b, s->words, lane,
                kir_select(b, kir_get(b, s->is_alive), kir_and(b, rivals, earlier), bit));
        kir_barrier(b);
        KIR_IF (b, is_leader)
            settle_chunk(s);
        kir_barrier(b);
        kir_val kept = kir_shared_load(b, s->words, kir_word(b, KEPT_WORD)),
                is_later = kir_op2(b, KIR_ULT, chunk, own_chunk);
        keep_alive_if(s, kir_and(b, is_later, kir_opk(b, KIR_EQ, kir_and(b, rivals, kept), 0)));
        kir_val counted =
            kir_select(b, is_own, kir_and(b, kept, kir_op2(b, KIR_OR, earlier, bit)), zero);
        kir_set(
            b, count,
            kir_add(b, kir_get(b, count), count_bits(b, kir_select(b, is_later, kept, counted))));
    }
    return kir_get(b, count);
}

/* `start` is that of the workgroup's tile, and `current` that of tile L. */
static void gen_tile(suppressor *s, kir_val start, kir_val current)
{
    ig_gen *gen = s->gen;
    kir_builder *b = gen->b;
    kir_val zero = kir_word(b, 0), always = kir_bool(b, true),
            follows = kir_op2(b, KIR_ULT, zero, current);
    kir_val limit = load(s, IG_SUPPRESS_LIMIT, zero, always);
    s->limit_high = leading_half(b, limit);
    s->limit_low = kir_op3(b, KIR_FMA, keep_bits(b, limit, 0x7f800000), kir_float(b, 0x1p-24F),
                           kir_op2(b, KIR_FSUB, limit, s->limit_high));
    kir_val most_kept = load(s, IG_SUPPRESS_MOST_KEPT, zero, always),
            total = kept_before(s, current);
    kir_val k = kir_add(b, start, kir_thread_index(b)), own = kir_add(b, s->first_candidate, k);
    kir_val exists = ig_gen_in_range(gen, IG_VAR_K, k, s->threads);
    kir_val was_dropped = kir_and(
        b, follows,
        kir_opk(b, KIR_EQ, load(s, IG_SUPPRESS_RESULT, own, kir_and(b, exists, follows)), 0));
    kir_val is_alive = kir_and(b, kir_and(b, exists, kir_op1(b, KIR_NOT, was_dropped)),
                               kir_op2(b, KIR_ULT, total, most_kept));
    s->box = load_box(s, k, &is_alive);
    s->is_alive = kir_local(b, is_alive);
    kir_val previous = kir_select(b, follows, kir_opk(b, KIR_SUB, current, s->threads), zero);
    kir_val before = kept_before(s, previous);
    KIR_IF (b, kir_op2(b, KIR_ULT, before, total))
        drop_overlapping(s, previous, before, kir_op2(b, KIR_SUB, total, before));
    kir_var word = kir_local(b, ig_gen_to_word(b, kir_get(b, s->is_alive)));
    KIR_IF (b, kir_op2(b, KIR_EQ, start, current))
        kir_set(b, word, kir_op2(b, KIR_UMIN, kir_add(b, total, settle_tile(s)), most_kept));
    ig_gen_store(gen, IG_SUPPRESS_RESULT, own, 1, exists, &(ig_reg){.low = kir_get(b, word)});
}

void ig_gen_suppression(ig_gen *gen)
{
    suppressor s = {.gen = gen, .threads = (uint32_t)ig_gen_fit_threads(gen, MAX_THREADS)};
    ig_gen_start(gen, (kir_config){.threads = s.threads});
    kir_builder *b = gen->b;
    gen->launch->count = (uint32_t)ig_ceil_div(gen->group->extents[IG_VAR_K], s.threads);
    gen->launch->schedule =
        ig_format(gen->arena, "%u threads, a launch for each %u candidates", s.threads, s.threads);
    s.boxes = kir_shared_array(b, 4, s.threads);
    s.words = kir_shared_array(b, 1, WORD_COUNT);
    kir_val firsts[IG_VAR_GATHERED], count = ig_gen_extent(gen, IG_VAR_K);
    ig_gen_grid(gen, 3, (int[]){IG_VAR_K, IG_VAR_M, IG_VAR_BATCH}, (int64_t[]){s.threads, 1, 1},
                firsts);
    kir_val row =
        kir_add(b, kir_op2(b, KIR_MUL, firsts[IG_VAR_BATCH], ig_gen_extent(gen, IG_VAR_M)),
                firsts[IG_VAR_M]);
    s.first_box = kir_op2(b, KIR_MUL, firsts[IG_VAR_BATCH], count);
    s.first_candidate = kir_op2(b, KIR_MUL, row, count);
    kir_val current = kir_opk(b, KIR_MUL, ig_gen_param(gen, IG_PARAM_LAUNCH, 0), s.threads);
    KIR_IF (b, kir_op1(b, KIR_NOT, kir_op2(b, KIR_ULT, firsts[IG_VAR_K], current)))
        gen_tile(&s, firsts[IG_VAR_K], current);
    ig_gen_finish(gen);
}
