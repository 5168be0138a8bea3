/* The generator for flash attention in registers: its copies, its softmax and its epilogue. */
#include "kernels/attention_fragments.h"

#include <math.h>

#include "kernels/attention_masks.h"
#include "kir/async.h"

enum {
    SIDE = IG_FRAGMENT_SIDE,
    BLOCK = 8,
    MAX_ROWS = 2 * IG_MAX_QUERY_ATOMS, /* of one thread */
    ROW_THREADS = 4
};

typedef struct attention {
    ig_gen *gen;
    ig_flash_schedule s;
    ig_flash_matmuls matmuls;
    ig_flash_ring ring;
    kir_val firsts[IG_VAR_GATHERED];
    ig_key_range keys;
    ig_score_scale scale;
    ig_score_masks masks;
    ig_block_test block_test; /* if the masks are separable */
    kir_val is_visible;       /* its answer for the block whose scores were last started */
    ig_point *queries[MAX_ROWS];
    /* A total covers only this thread's keys until the end. */
    kir_var maxima[MAX_ROWS], totals[MAX_ROWS];
} attention;

static kir_val lane_of(kir_builder *b)
{
    return kir_opk(b, KIR_UMOD, kir_thread_index(b), IG_FRAGMENT_THREADS);
}

/* Which of the thread's rows has the float numbered `i`, when there are this many columns. */
static int row_of(int i, int columns)
{
    return i / (columns / 2) * 2 + i / 2 % 2;
}

/* ---- Copies ---- */

/* Which of the workgroup's blocks starts at this key. */
static kir_val block_of(const attention *a, kir_val key)
{
    kir_builder *b = a->gen->b;
    if (key.id == a->keys.first.id)
        return kir_word(b, 0);
    return kir_opk(b, KIR_UDIV, kir_op2(b, KIR_SUB, key, a->keys.first),
                   (uint32_t)a->s.heads.k.outer);
}

static kir_val stage_of(const attention *a, kir_val key)
{
    return ig_flash_stage_of(a->gen->b, &a->s, block_of(a, key));
}

static void copy_tile(attention *a, const ig_operand *o, kir_val key)
{
    kir_builder *b = a->gen->b;
    kir_val stage = o->outer_var == IG_VAR_M ? kir_word(b, 0) : stage_of(a, key);
    a->firsts[IG_VAR_KEY] = key;
    for (int panel = 0; panel < ig_flash_panels(&a->s, o); panel++) {
        a->firsts[IG_VAR_K] = kir_word(b, (uint32_t)(panel * a->s.heads.k.k));
        a->firsts[IG_VAR_N] = kir_word(b, (uint32_t)(panel * a->s.heads.v.outer));
        ig_operand_copy(a->gen, o, a->firsts, a->matmuls.array,
                        kir_opk(b, KIR_ADD, stage, (uint32_t)(panel * ig_operand_size(o))));
    }
}

static kir_val next_block(const attention *a, kir_val key)
{
    return kir_opk(a->gen->b, KIR_ADD, key, (uint32_t)a->s.heads.k.outer);
}

static void copy_next_tile(attention *a, const ig_operand *o, kir_val key)
{
    KIR_IF (a->gen->b, kir_op2(a->gen->b, KIR_ULT, next_block(a, key), a->keys.end))
        copy_tile(a, o, next_block(a, key));
}

static void commit_copies(const attention *a)
{
    if (a->gen->limits->features & IG_FEATURE_ASYNC_COPY)
        kir_async_commit(a->gen->b);
}

static void await_copies(const attention *a, uint32_t pending)
{
    kir_builder *b = a->gen->b;
    if (a->gen->limits->features & IG_FEATURE_ASYNC_COPY)
        kir_async_wait(b, pending);
    if (a->s.uses_warpgroups)
        kir_async_fence(b);
    kir_barrier(b);
}

/* ---- The softmax ---- */

static bool tests_blocks(const attention *a)
{
    return a->masks.are_separable && a->s.stages > 1;
}

/* Gives a point for each two of the thread's scores, with the loads of its masks under way. */
static ig_point **start_scores(attention *a, kir_val key)
{
    ig_gen *gen = a->gen;
    kir_builder *b = gen->b;
    int count = ig_flash_score_count(&a->s) / 2, per_atom = count / a->s.atoms;
    ig_point **points = IG_NEW(gen->arena, ig_point *, count);
    kir_val own =
        kir_mad(b, kir_opk(b, KIR_UMOD, lane_of(b), ROW_THREADS), 2, a->matmuls.first_key);
    for (int i = 0; i < count; i++) {
        int row = row_of(2 * i, a->s.own_keys), block = i % per_atom / 2;
        kir_val at = kir_opk(b, KIR_ADD, kir_add(b, key, own), (uint32_t)block * BLOCK);
        points[i] = ig_point_within(a->queries[row], IG_VAR_KEY, 2, at,
                                    ig_gen_in_range(gen, IG_VAR_KEY, at, a->s.heads.k.outer));
        points[i]->row_independent = row > 0 ? points[(size_t)2 * (size_t)block] : NULL;
        ig_point_preload(points[i], tests_blocks(a) ? a->masks.unmasked : gen->group->score);
    }
    if (tests_blocks(a))
        a->is_visible = ig_block_is_visible(&a->block_test, kir_add(b, key, a->matmuls.first_key),
                                            a->s.own_keys);
    return points;
}

/* Whether all of this thread's keys exist, and pass the masks. */
static kir_val is_clear(const attention *a, ig_point *const *points)
{
    ig_gen *gen = a->gen;
    kir_builder *b = gen->b;
    kir_val first = points[0]->vars[IG_VAR_KEY];
    kir_val last = kir_opk(b, KIR_ADD, first, (uint32_t)a->s.own_keys - BLOCK + 1);
    kir_val all = ig_gen_in_range(gen, IG_VAR_KEY, last, a->s.heads.k.outer);
    if (tests_blocks(a))
        return kir_and(b, all, a->is_visible);
    for (int i = 0; i < 4 * a->s.atoms; i++) {
        ig_point *end = ig_point_within(a->queries[i / 2], IG_VAR_KEY, 1, i % 2 ? last : first,
                                        kir_bool(b, true));
        for (int mask = 0; mask < a->masks.count; mask++) {
            kir_val holds = ig_point_eval(end, a->masks.conditions[mask])->low;
            all = kir_and(b, all, a->masks.wanted[mask] ? holds : kir_op1(b, KIR_NOT, holds));
        }
    }
    return all;
}

/* Of many blocks, few meet an edge, so the others branch around the masking. */
static kir_val *find_scores(const attention *a, ig_point *const *points)
{
    ig_gen *gen = a->gen;
    kir_builder *b = gen->b;
    int count = ig_flash_score_count(&a->s);
    kir_val *dots = IG_NEW(gen->arena, kir_val, count),
            *scores = IG_NEW(gen->arena, kir_val, count);
    kir_var *held = IG_NEW(gen->arena, kir_var, count);
    for (int i = 0; i < count; i++) {
        dots[i] = ig_flash_dot(&a->matmuls, i);
        if (i % 2)
            ig_set_unscaled_dots(points[i / 2], a->scale, dots + i - 1);
    }
    for (int i = 0; i < count; i++)
        held[i] = kir_local(b, ig_point_eval(points[i / 2], a->masks.unmasked)[i % 2].low);
    KIR_IF (b, a->s.stages == 1 ? kir_bool(b, true) : kir_op1(b, KIR_NOT, is_clear(a, points))) {
        for (int i = 0; i < count; i++) {
            if (i % 2 == 0)
                ig_gen_scores(points[i / 2], dots + i, scores + i);
            kir_set(b, held[i], scores[i]);
        }
    }
    for (int i = 0; i < count; i++)
        scores[i] = kir_get(b, held[i]);
    return scores;
}

typedef struct block_weights {
    kir_val *floats;
    kir_val factors[MAX_ROWS]; /* by which the earlier sums must shrink */
} block_weights;

static block_weights update_softmax(const attention *a, ig_point *const *points)
{
    ig_gen *gen = a->gen;
    kir_builder *b = gen->b;
    int count = ig_flash_score_count(&a->s), rows = 2 * a->s.atoms;
    kir_val *scores = find_scores(a, points), maxima[MAX_ROWS] = {{0}}, totals[MAX_ROWS] = {{0}};
    for (int i = 0; i < count; i += 2) {
        kir_val *maximum = &maxima[row_of(i, a->s.own_keys)];
        kir_val larger = kir_op2(b, KIR_FMAX, scores[i], scores[i + 1]);
        *maximum = maximum->id ? kir_op2(b, KIR_FMAX, *maximum, larger) : larger;
    }
    block_weights weights = {.floats = scores};
    for (int row = 0; row < rows; row++) {
        kir_val before = kir_get(b, a->maxima[row]);
        maxima[row] = kir_op2(b, KIR_FMAX, before, maxima[row]);
        for (uint32_t mask = 1; mask < ROW_THREADS; mask *= 2)
            maxima[row] = kir_op2(b, KIR_FMAX, maxima[row], kir_shuffle_xor(b, maxima[row], mask));
        weights.factors[row] = ig_scaled_softmax_weight(b, before, maxima[row], a->scale.factor);
        totals[row] = kir_op2(b, KIR_FMUL, kir_get(b, a->totals[row]), weights.factors[row]);
        kir_set(b, a->maxima[row], maxima[row]);
    }
    for (int i = 0; i < count; i += 2) {
        int row = row_of(i, a->s.own_keys);
        for (int j = i; j < i + 2; j++)
            weights.floats[j] =
                ig_scaled_softmax_weight(b, scores[j], maxima[row], a->scale.factor);
        totals[row] = kir_op2(b, KIR_FADD, totals[row],
                              kir_op2(b, KIR_FADD, weights.floats[i], weights.floats[i + 1]));
    }
    for (int row = 0; row < rows; row++)
        kir_set(b, a->totals[row], totals[row]);
    return weights;
}

static kir_val *pack_weights(const attention *a, const block_weights *weights)
{
    int count = ig_flash_score_count(&a->s);
    kir_val *words = IG_NEW(a->gen->arena, kir_val, count / 2);
    for (int i = 0; i < count; i += 2)
        words[i / 2] =
            kir_op2(a->gen->b, KIR_PACK_HALVES, weights->floats[i], weights->floats[i + 1]);
    return words;
}

static void rescale_sums(const attention *a, const block_weights *weights)
{
    for (int i = 0; i < ig_flash_sum_count(&a->s); i++)
        ig_flash_set_sum(&a->matmuls, i,
                         kir_op2(a->gen->b, KIR_FMUL, ig_flash_sum(&a->matmuls, i),
                                 weights->factors[row_of(i, a->s.head_n)]));
}

/* ---- The loop over the keys ---- */

static void attend_in_order(attention *a)
{
    kir_builder *b = a->gen->b;
    await_copies(a, 1);
    ig_flash_matmuls_start(&a->matmuls, a->gen->arena);
    KIR_FOR (b, key, a->keys.first, a->keys.end, kir_word(b, (uint32_t)a->s.heads.k.outer)) {
        ig_point **points = start_scores(a, key);
        await_copies(a, 0);
        copy_next_tile(a, &a->s.heads.k, key);
        copy_next_tile(a, &a->s.heads.v, key);
        commit_copies(a);
        ig_flash_multiply_keys(&a->matmuls, stage_of(a, key));
        block_weights weights = update_softmax(a, points);
        rescale_sums(a, &weights);
        ig_flash_multiply_values(&a->matmuls, stage_of(a, key), pack_weights(a, &weights));
    }
}

/* The weights that wait for their block of values. */
typedef struct held_weights {
    kir_var *floats, factors[MAX_ROWS], block;
} held_weights;

static void keep(kir_builder *b, kir_var *local, kir_val x)
{
    if (local->id)
        kir_set(b, *local, x);
    else
        *local = kir_local(b, x);
}

static void hold_weights(const attention *a, held_weights *held, kir_val key,
                         ig_point *const *points)
{
    kir_builder *b = a->gen->b;
    block_weights weights = update_softmax(a, points);
    for (int i = 0; i < ig_flash_score_count(&a->s); i++)
        keep(b, &held->floats[i], weights.floats[i]);
    for (int row = 0; row < 2 * a->s.atoms; row++)
        keep(b, &held->factors[row], weights.factors[row]);
    keep(b, &held->block, block_of(a, key));
}

/* Starts the matmul of the held weights, after that of the keys from `next` if there are any. */
static void multiply_held(attention *a, const held_weights *held, const kir_val *next)
{
    kir_builder *b = a->gen->b;
    int count = ig_flash_score_count(&a->s);
    block_weights weights = {.floats = IG_NEW(a->gen->arena, kir_val, count)};
    ig_flash_wait(&a->matmuls, 0);
    for (int i = 0; i < count; i++)
        weights.floats[i] = kir_get(b, held->floats[i]);
    for (int row = 0; row < 2 * a->s.atoms; row++)
        weights.factors[row] = kir_get(b, held->factors[row]);
    /* Locals make the packing happen here, which frees the floats' registers for the next dots. */
    kir_val *words = pack_weights(a, &weights);
    for (int i = 0; i < count / 2; i++)
        words[i] = kir_get(b, kir_local(b, words[i]));
    kir_val block = a->s.stages > 1 ? kir_get(b, held->block) : kir_word(b, 0);
    if (!ig_flash_has_ring(&a->s))
        await_copies(a, 0);
    else if (next)
        ig_flash_ring_enter(&a->ring, block_of(a, *next));
    else
        ig_flash_ring_await(&a->ring, kir_opk(b, KIR_ADD, block, 1));
    if (next)
        ig_flash_multiply_keys(&a->matmuls, stage_of(a, *next));
    if (a->s.stages > 1)
        rescale_sums(a, &weights);
    ig_flash_multiply_values(&a->matmuls, ig_flash_stage_of(b, &a->s, block), words);
}

/* Starts the copies that can follow the multiplies of the keys from `key`. */
static void copy_ahead(attention *a, kir_val key)
{
    bool is_first = key.id == a->keys.first.id;
    if (ig_flash_has_ring(&a->s)) {
        if (!is_first)
            ig_flash_ring_refill(&a->ring, block_of(a, key));
        return;
    }
    if (!is_first)
        copy_tile(a, &a->s.heads.v, key);
    copy_next_tile(a, &a->s.heads.k, key);
    commit_copies(a);
}

/* Multiplies each block's values one step late. The first softmax then runs while the first values
 * are on their way, and with wgmma each later one runs beside the previous block's matmul. The wait
 * for that matmul is in the next iteration, since ptxas would otherwise move it above the softmax.
 */
static void attend_staggered(attention *a)
{
    kir_builder *b = a->gen->b;
    held_weights held = {.floats = IG_NEW(a->gen->arena, kir_var, ig_flash_score_count(&a->s))};
    ig_point **points = start_scores(a, a->keys.first);
    if (ig_flash_has_ring(&a->s))
        ig_flash_ring_await(&a->ring, kir_word(b, 0));
    else
        await_copies(a, 1);
    ig_flash_matmuls_start(&a->matmuls, a->gen->arena);
    ig_flash_multiply_keys(&a->matmuls, stage_of(a, a->keys.first));
    copy_ahead(a, a->keys.first);
    ig_flash_wait(&a->matmuls, 0);
    hold_weights(a, &held, a->keys.first, points);
    if (a->s.stages > 1) {
        KIR_FOR (b, key, next_block(a, a->keys.first), a->keys.end,
                 kir_word(b, (uint32_t)a->s.heads.k.outer)) {
            multiply_held(a, &held, &key);
            copy_ahead(a, key);
            points = start_scores(a, key);
            ig_flash_wait(&a->matmuls, 1);
            hold_weights(a, &held, key, points);
        }
    }
    multiply_held(a, &held, NULL);
    ig_flash_wait(&a->matmuls, 0);
}

/* ---- The epilogue ----
 *
 * The sums pass through shared memory. That merges the subgroups that split the keys, and leaves a
 * thread with whole vectors of the output. */

static void stage_sums(const attention *a)
{
    ig_gen *gen = a->gen;
    kir_builder *b = gen->b;
    const ig_flash_schedule *s = &a->s;
    int pitch = ig_flash_result_pitch(s);
    ig_reg totals[MAX_ROWS] = {0};
    for (int row = 0; row < 2 * s->atoms; row++)
        totals[row].low = kir_get(b, a->totals[row]);
    ig_gen_combine(gen, (ig_thread_group){1, ROW_THREADS}, IG_OP_ADD, INGOT_FLOAT32, totals,
                   2 * s->atoms);
    kir_val line =
        kir_mad(b, kir_subgroup_index(b), (uint32_t)s->atoms * IG_FRAGMENT_THREADS, lane_of(b));
    if (ig_flash_has_ring(s))
        kir_barrier(b);
    else
        await_copies(a, 0);
    for (int atom = 0; atom < s->atoms; atom++) {
        for (int block = 0; block < pitch; block++) {
            kir_val quad[4];
            for (int i = 0; i < 4; i++) {
                int row = 2 * atom + i % 2;
                quad[i] = block < pitch - 1
                              ? ig_flash_sum(&a->matmuls, atom * s->head_n / 2 + 4 * block + i)
                          : i < 2 ? kir_get(b, a->maxima[row])
                                  : totals[row].low;
            }
            kir_val offset = kir_word(b, (uint32_t)(atom * IG_FRAGMENT_THREADS * pitch + block));
            ig_store_quad(b, a->matmuls.array, kir_mad(b, line, (uint32_t)pitch, offset), quad);
        }
    }
    kir_barrier(b);
}

/* One block of columns of two rows, 8 apart. */
typedef struct row_pair {
    kir_val sums[2][BLOCK];
    ig_softmax_state states[2];
} row_pair;

/* `first` is the slot of the first line that has the rows. */
static row_pair merge_splits(const attention *a, kir_val first, kir_val block)
{
    kir_builder *b = a->gen->b;
    const ig_flash_schedule *s = &a->s;
    uint32_t pitch = (uint32_t)ig_flash_result_pitch(s);
    uint32_t split_size = (uint32_t)(s->subgroups_m * s->atoms) * IG_FRAGMENT_THREADS * pitch;
    kir_val(*states)[4] = ig_alloc(a->gen->arena, (size_t)s->key_splits, sizeof *states);
    row_pair pair = {0};
    for (uint32_t split = 0; split < (uint32_t)s->key_splits; split++) {
        ig_load_quad(b, a->matmuls.array,
                     kir_opk(b, KIR_ADD, first, split * split_size + pitch - 1), states[split]);
        for (int row = 0; row < 2; row++)
            pair.states[row].maximum =
                split == 0 ? states[0][row]
                           : kir_op2(b, KIR_FMAX, pair.states[row].maximum, states[split][row]);
    }
    for (uint32_t split = 0; split < (uint32_t)s->key_splits; split++) {
        kir_val quads[ROW_THREADS][4];
        for (uint32_t line = 0; line < ROW_THREADS; line++)
            ig_load_quad(
                b, a->matmuls.array,
                kir_opk(b, KIR_ADD, kir_add(b, first, block), split * split_size + line * pitch),
                quads[line]);
        for (int row = 0; row < 2; row++) {
            kir_val factor = s->key_splits == 1 ? kir_float(b, 1)
                                                : ig_scaled_softmax_weight(b, states[split][row],
                                                                           pair.states[row].maximum,
                                                                           a->scale.factor);
            for (int i = 0; i <= BLOCK; i++) {
                kir_val *sum = i < BLOCK ? &pair.sums[row][i] : &pair.states[row].total;
                kir_val part = i < BLOCK ? quads[i / 2][2 * row + i % 2] : states[split][2 + row];
                *sum = split == 0 ? kir_op2(b, KIR_FMUL, part, factor)
                                  : kir_op3(b, KIR_FMA, part, factor, *sum);
            }
        }
    }
    return pair;
}

static void store_results(const attention *a)
{
    ig_gen *gen = a->gen;
    kir_builder *b = gen->b;
    const ig_flash_schedule *s = &a->s;
    uint32_t blocks = (uint32_t)s->head_n / BLOCK, pairs = (uint32_t)s->heads.q.outer / 2;
    KIR_FOR (b, item, kir_thread_index(b), kir_word(b, pairs * blocks),
             kir_word(b, gen->config.threads)) {
        kir_val number = kir_opk(b, KIR_UDIV, item, blocks),
                block = kir_opk(b, KIR_UMOD, item, blocks);
        row_pair pair = merge_splits(
            a, kir_opk(b, KIR_MUL, number, ROW_THREADS * (uint32_t)ig_flash_result_pitch(s)),
            block);
        kir_val row = kir_mad(b, kir_opk(b, KIR_UDIV, number, BLOCK), SIDE,
                              kir_opk(b, KIR_UMOD, number, BLOCK));
        for (uint32_t half = 0; half < 2; half++) {
            ig_point *query = ig_point_create(gen, IG_VAR_M, 1, IG_VAR_KEY);
            query->vars[IG_VAR_BATCH] = a->firsts[IG_VAR_BATCH];
            kir_val own = kir_opk(b, KIR_ADD, kir_add(b, a->firsts[IG_VAR_M], row), half * BLOCK);
            kir_val has_row = ig_point_clamp(query, IG_VAR_M, own, s->heads.q.outer);
            ig_softmax_state state = pair.states[half];
            state.maximum = kir_opf(b, KIR_FMUL, state.maximum, a->scale.factor);
            ig_finish_attention(query, kir_opk(b, KIR_MUL, block, BLOCK), BLOCK, pair.sums[half],
                                state, has_row);
        }
    }
}

/* ---- The kernel ---- */

static void start_rows(attention *a)
{
    ig_gen *gen = a->gen;
    kir_builder *b = gen->b;
    kir_val first = kir_add(b, a->matmuls.first_row, kir_opk(b, KIR_UDIV, lane_of(b), ROW_THREADS));
    for (int row = 0; row < 2 * a->s.atoms; row++) {
        ig_point *query = a->queries[row] = ig_point_create(gen, IG_VAR_M, 1, IG_VAR_KEY);
        kir_val own =
            kir_opk(b, KIR_ADD, kir_add(b, a->firsts[IG_VAR_M], first), (uint32_t)row * BLOCK);
        query->vars[IG_VAR_BATCH] = a->firsts[IG_VAR_BATCH];
        ig_point_clamp(query, IG_VAR_M, own, a->s.heads.q.outer);
        ig_point_hoist(query, gen->group->score);
        a->maxima[row] = kir_local(b, kir_float(b, -INFINITY));
        a->totals[row] = kir_local(b, kir_float(b, 0));
    }
    if (tests_blocks(a))
        a->block_test = ig_block_test_start(&a->masks, a->queries, 2 * a->s.atoms);
}

static void start(attention *a)
{
    ig_gen *gen = a->gen;
    kir_builder *b = gen->b;
    const ig_flash_schedule *s = &a->s;
    kir_val subgroup = kir_subgroup_index(b);
    a->matmuls = (ig_flash_matmuls){
        .b = b,
        .s = s,
        .array = kir_shared_array(b, 4, (uint32_t)ig_flash_shared_size(s)),
        .first_row = kir_opk(b, KIR_MUL, kir_opk(b, KIR_UMOD, subgroup, (uint32_t)s->subgroups_m),
                             (uint32_t)s->atoms * SIDE),
        .first_key = kir_opk(b, KIR_MUL, kir_opk(b, KIR_UDIV, subgroup, (uint32_t)s->subgroups_m),
                             (uint32_t)s->own_keys)};
    a->ring = (ig_flash_ring){.gen = gen, .s = s, .array = a->matmuls.array, .firsts = a->firsts};
    if (ig_flash_has_ring(s)) {
        ig_flash_ring_initialise(&a->ring);
        kir_await_previous_kernel(b);
    }
    ig_gen_attention_grid(gen, s->heads.q.outer, a->firsts);
    a->keys = a->ring.keys =
        ig_gen_key_range(gen, a->firsts, s->heads.q.outer, s->heads.k.outer, a->matmuls.array);
    if (ig_flash_has_ring(s)) {
        ig_flash_ring_start(&a->ring);
    } else {
        copy_tile(a, &s->heads.q, kir_word(b, 0));
        copy_tile(a, &s->heads.k, a->keys.first);
        commit_copies(a);
        copy_tile(a, &s->heads.v, a->keys.first);
        commit_copies(a);
    }
    start_rows(a);
}

bool ig_gen_attention_in_fragments(ig_gen *gen, const ig_heads *heads)
{
    attention a = {
        .gen = gen, .scale = ig_find_score_scale(gen), .masks = ig_choose_score_masks(gen)};
    const ig_flash_schedule *s = &a.s;
    if (!ig_schedule_flash(gen, heads, &a.s))
        return false;
    ig_operand_map_tensor(gen, &a.s.heads.q);
    ig_operand_map_tensor(gen, &a.s.heads.k);
    ig_operand_map_tensor(gen, &a.s.heads.v);
    ig_gen_start(gen, (kir_config){.threads = (uint32_t)ig_flash_threads(s),
                                   .subgroup_size = IG_FRAGMENT_THREADS,
                                   .resident_groups = (uint32_t)s->resident});
    gen->launch->schedule =
        ig_format(gen->arena, "%s, %d queries x %d keys, %dx%d subgroups, %d per core",
                  s->uses_warpgroups ? "wgmma" : "mma.sync", s->heads.q.outer, s->heads.k.outer,
                  s->subgroups_m, s->key_splits, s->resident);
    if (ig_flash_has_ring(s))
        gen->launch->schedule =
            ig_format(gen->arena, "%s, %d stages by TMA", gen->launch->schedule, s->stages);
    start(&a);
    (s->uses_warpgroups || s->stages == 1 ? attend_staggered : attend_in_order)(&a);
    stage_sums(&a);
    store_results(&a);
    ig_gen_finish(gen);
    return true;
}
