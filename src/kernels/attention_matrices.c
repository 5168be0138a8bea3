/* Flash attention on tensor cores, for heads that fit in one tile.
 *
 * The queries and the output accumulators stay in fragments from block to block, while the next
 * keys and values are prefetched into registers, if there are enough. No portable call can scale a
 * fragment by rows, so the softmax uses a running maximum that may lag behind the true one. Only
 * when it lags too far are the accumulators flushed through shared memory, to be rescaled and kept
 * by the threads of each row. */
#include <math.h>

#include "kernels/attention.h"

enum {
    MAX_HEAD = 128,
    MAX_HELD = 64, /* scores, or results, for each thread */
    MAX_SHARE = 8, /* vectors of the keys, or of the values, for each thread */
    MAX_QUERY_SHARE = 16,
    MAX_ROW_ATOMS = 2,
    MAX_OWNERS_M = 8,
    MAX_OWNERS_N = 4,
    MIN_KEYS = 16,
    MAX_KEYS = 128,
    MAX_REGISTERS = 240,             /* for each thread */
    SPARE_REGISTERS = 40,            /* for addresses and the softmax */
    MULTIPLY_ADDS_PER_CODE_UNIT = 64 /* converts a query's work to ig_offer_schedule's code size */
};

/* How far the running maximum may lag. A weight is then at most e^5.5 = 245, far inside float16. */
static const float max_lag = 5.5F;

typedef struct schedule {
    ig_heads heads;
    int owners_m, owners_n, row_atoms; /* subgroups along M and the keys; atoms along M in each */
    int rows, keys, threads, thread_group;
    int pitch;       /* of the scores, which come first in shared memory */
    int shared_size; /* in vectors; the last one signals a flush */
} schedule;

static int count_chunks(const schedule *s)
{
    return (int)ig_ceil_div(s->heads.v.outer, s->keys);
}

static int count_registers(const schedule *s)
{
    const ig_heads *h = &s->heads;
    int queries = s->row_atoms * h->q.atom.m * h->q.k / 2 / h->q.atom.threads;
    int staged = 4 * (ig_operand_share(&h->k, s->threads) + ig_operand_share(&h->v, s->threads));
    return queries + staged + (h->v.outer + (1 + count_chunks(s)) * s->keys) / s->thread_group +
           SPARE_REGISTERS;
}

/* The count is generous, since keys and values are not then held together. A schedule far over it
 * would spill, and the form in tiles holds less. */
static bool is_far_too_large(const ig_gen *gen, const schedule *s)
{
    return ig_has_few_registers(gen) &&
           4 * count_registers(s) > 5 * (int)gen->limits->core.thread_registers;
}

/* Fills in what follows from the sizes. False if the device cannot hold them. */
static bool complete(const ig_gen *gen, schedule *s)
{
    ig_heads *h = &s->heads;
    ig_mma_atom atom = h->q.atom;
    s->rows = s->owners_m * s->row_atoms * atom.m;
    s->threads = s->owners_m * s->owners_n * atom.threads;
    s->thread_group = s->threads / s->rows;
    h->q.outer = s->rows;
    h->k.outer = h->v.k = s->keys;
    h->q.k = h->k.k = (int)ig_round_up(gen->nominal[IG_VAR_K], atom.k);
    h->v.outer = (int)ig_round_up(gen->nominal[IG_VAR_N], (int64_t)s->owners_n * atom.n);
    s->pitch = s->keys / 4 | 1;
    h->k.start = s->rows * s->pitch;
    h->v.start = h->k.start + ig_operand_size(&h->k);
    s->shared_size = (int)ig_max(h->v.start + ig_operand_size(&h->v), ig_operand_size(&h->q)) + 1;
    return s->thread_group >= 1 && s->keys % (s->thread_group * atom.k) == 0 &&
           s->keys % (s->owners_n * atom.n) == 0 &&
           count_chunks(s) * s->keys <= MAX_HELD * s->thread_group &&
           ig_operand_share(&h->q, s->threads) <= MAX_QUERY_SHARE &&
           ig_operand_share(&h->k, s->threads) <= MAX_SHARE &&
           ig_operand_share(&h->v, s->threads) <= MAX_SHARE &&
           count_registers(s) <= ig_min(MAX_REGISTERS, IG_CORE_REGISTERS / s->threads) &&
           !is_far_too_large(gen, s) && (uint32_t)s->threads <= gen->limits->max_invocations &&
           (uint32_t)s->shared_size * IG_VECTOR_BYTES <= gen->limits->max_shared_bytes;
}

/* The fitted constants of the cost model, for one core and one block of keys. */
static const struct {
    double shared_rate;   /* bytes of shared memory in a cycle */
    double score_bytes;   /* shared memory traffic for each score, before its weight is read */
    double block_latency; /* cycles, whatever the block's size */
    double score_latency; /* cycles for each score that a thread holds */
    double mma_rate;      /* multiply-adds in a cycle, for each row of a subgroup's atom */
} core = {.shared_rate = 128,
          .score_bytes = 14,
          .block_latency = 400,
          .score_latency = 16,
          .mma_rate = 32};

/* In cycles. A busy core is bound by shared memory, and an idle one by one thread's latency. */
static double estimate(const ig_gen *gen, const schedule *s)
{
    const double half_bytes = 2;
    const ig_core *own = &gen->limits->core;
    double groups =
        (double)(gen->nominal[IG_VAR_BATCH] * ig_ceil_div(gen->nominal[IG_VAR_M], s->rows));
    double per_core = ceil(groups / gen->limits->cores), head = s->heads.k.k + s->heads.v.outer;
    double blocks = (double)ig_ceil_div(gen->nominal[IG_VAR_KEY], s->keys) + 1;
    double by_memory =
        floor((double)gen->limits->max_shared_bytes / (IG_VECTOR_BYTES * s->shared_size));
    double by_registers =
        fmax(floor((double)own->registers / (s->threads * count_registers(s))), 1);
    double resident = fmin(fmin(per_core, by_memory), by_registers);
    /* Keys and values are loaded, stored, and then read by each subgroup along M. */
    double bytes = s->keys * (half_bytes * head * (s->owners_m + 2) +
                              s->rows * (core.score_bytes + half_bytes * s->owners_n));
    double latency =
        core.block_latency + core.score_latency * s->keys / s->thread_group +
        head * s->keys * s->row_atoms / s->owners_n / (core.mma_rate * own->matrix_rate);
    double block = per_core * bytes / (core.shared_rate * own->shared_rate) +
                   ceil(per_core / resident) * latency;
    return blocks * block * ig_spill_factor(gen, count_registers(s), s->threads);
}

static int code_size(const schedule *s)
{
    int held = (1 + count_chunks(s)) * s->keys / s->thread_group;
    int multiply_adds = s->row_atoms * s->keys / s->owners_n * (s->heads.k.k + s->heads.v.outer);
    return held + multiply_adds / MULTIPLY_ADDS_PER_CODE_UNIT;
}

static bool try_rows(const ig_gen *gen, ig_choice *choice, schedule s)
{
    bool fits = false;
    for (s.row_atoms = 1; s.row_atoms <= MAX_ROW_ATOMS; s.row_atoms++) {
        for (s.owners_m = 1; s.owners_m <= MAX_OWNERS_M; s.owners_m++) {
            if (!complete(gen, &s))
                continue;
            if (!choice)
                return true;
            fits = true;
            ig_offer_schedule(choice, &s, estimate(gen, &s), code_size(&s));
        }
    }
    return fits;
}

/* Returns whether any schedule fits, and offers all that do unless `choice` is null. */
static bool try_schedules(const ig_gen *gen, ig_choice *choice, schedule s)
{
    bool fits = false;
    for (s.keys = MIN_KEYS; s.keys <= MAX_KEYS; s.keys *= 2) {
        for (s.owners_n = 1; s.owners_n <= MAX_OWNERS_N; s.owners_n *= 2) {
            fits |= try_rows(gen, choice, s);
            if (fits && !choice)
                return true;
        }
    }
    return fits;
}

static void list_schedules(const ig_gen *gen, ig_choice *choice, const void *common)
{
    try_schedules(gen, choice, *(const schedule *)common);
}

typedef struct attention {
    ig_gen *gen;
    schedule s;
    ig_mma_atom atom;
    kir_shared array;
    kir_val firsts[IG_VAR_GATHERED];
    ig_key_range keys;

    /* The subgroup's part. Its atoms of keys and of output columns are interleaved with the other
     * subgroups'. */
    kir_val first_row, first_atom;
    kir_val *queries;      /* by step along K, then by atom */
    kir_var *accumulators; /* by atom along N, then along M */

    /* The thread's part of its row: whole atoms of the keys, so that it can write their weights
     * over their scores. */
    ig_thread_group thread_group;
    kir_val row, member;
    ig_point *query;
    kir_var maximum, total, results[MAX_HELD];
    kir_var next_keys[MAX_SHARE], next_values[MAX_SHARE];
} attention;

/* ---- The subgroup's matmuls ---- */

static kir_val load_atom(const attention *a, kir_type type, const ig_operand *o, kir_val outer,
                         int k)
{
    kir_builder *b = a->gen->b;
    uint32_t elements = (uint32_t)a->atom.vector_width;
    kir_val slot = o->is_along_k ? ig_operand_slot(b, o, outer, kir_word(b, (uint32_t)k / elements))
                                 : ig_operand_slot(b, o, kir_word(b, (uint32_t)k),
                                                   kir_opk(b, KIR_UDIV, outer, elements));
    return kir_matrix_load(b, type, a->array, slot, (uint32_t)ig_operand_pitch(o),
                           o->is_along_k == (type == KIR_MATRIX_B));
}

static kir_val atom_row(const attention *a, int i)
{
    return kir_opk(a->gen->b, KIR_ADD, a->first_row, (uint32_t)(i * a->atom.m));
}

static kir_val atom_column(const attention *a, int j)
{
    kir_builder *b = a->gen->b;
    return kir_opk(b, KIR_MUL, kir_opk(b, KIR_ADD, a->first_atom, (uint32_t)(j * a->s.owners_n)),
                   (uint32_t)a->atom.n);
}

static int count_atoms(const attention *a, int columns)
{
    return columns / a->s.owners_n / a->atom.n;
}

static kir_val score_slot(const attention *a, kir_val row, kir_val key)
{
    kir_builder *b = a->gen->b;
    return kir_mad(b, row, (uint32_t)a->s.pitch, kir_opk(b, KIR_UDIV, key, 4));
}

static void stage_accumulator(const attention *a, int i, int j, kir_val sum)
{
    kir_matrix_store(a->gen->b, a->array, score_slot(a, atom_row(a, i), atom_column(a, j)),
                     (uint32_t)a->s.pitch, sum);
}

static void multiply_keys(const attention *a)
{
    kir_builder *b = a->gen->b;
    const ig_operand *k = &a->s.heads.k;
    int key_atoms = count_atoms(a, a->s.keys), atoms = a->s.row_atoms;
    kir_val *dots = IG_NEW(a->gen->arena, kir_val, key_atoms * atoms);
    for (int step = 0; step < k->k / a->atom.k; step++) {
        for (int j = 0; j < key_atoms; j++) {
            kir_val keys = load_atom(a, KIR_MATRIX_B, k, atom_column(a, j), step * a->atom.k);
            for (int i = 0; i < atoms; i++) {
                kir_val *dot = &dots[j * atoms + i];
                *dot = kir_matrix_mul_add(b, a->queries[step * atoms + i], keys,
                                          step ? *dot : kir_zero(b, KIR_MATRIX_SUM));
            }
        }
    }
    for (int j = 0; j < key_atoms; j++) {
        for (int i = 0; i < atoms; i++)
            stage_accumulator(a, i, j, dots[j * atoms + i]);
    }
}

static void multiply_values(const attention *a)
{
    kir_builder *b = a->gen->b;
    const ig_operand *v = &a->s.heads.v;
    for (int key = 0; key < a->s.keys; key += a->atom.k) {
        kir_val weights[MAX_ROW_ATOMS];
        for (int i = 0; i < a->s.row_atoms; i++)
            weights[i] = kir_matrix_load(b, KIR_MATRIX_A, a->array,
                                         score_slot(a, atom_row(a, i), kir_word(b, (uint32_t)key)),
                                         (uint32_t)a->s.pitch, false);
        for (int j = 0; j < count_atoms(a, v->outer); j++) {
            kir_val values = load_atom(a, KIR_MATRIX_B, v, atom_column(a, j), key);
            for (int i = 0; i < a->s.row_atoms; i++) {
                kir_var sum = a->accumulators[j * a->s.row_atoms + i];
                kir_set(b, sum, kir_matrix_mul_add(b, weights[i], values, kir_get(b, sum)));
            }
        }
    }
}

/* ---- The thread's row ---- */

static int count_held(const attention *a)
{
    return a->s.keys / a->s.thread_group;
}

/* Where the thread's element `i` is in the row. */
static kir_val held_position(const attention *a, int i)
{
    int atom = a->atom.k;
    return kir_mad(a->gen->b, a->member, (uint32_t)atom,
                   kir_word(a->gen->b, (uint32_t)(i / atom * atom * a->s.thread_group + i % atom)));
}

static void read_row(const attention *a, kir_val *floats)
{
    for (int i = 0; i < count_held(a); i += 4)
        ig_load_quad(a->gen->b, a->array, score_slot(a, a->row, held_position(a, i)), floats + i);
}

static void write_weights(const attention *a, const kir_val *weights)
{
    kir_builder *b = a->gen->b;
    for (int i = 0; i < count_held(a); i += a->atom.vector_width) {
        kir_val atom = score_slot(a, a->row, held_position(a, i - i % a->atom.k));
        kir_shared_store(
            b, a->array,
            kir_opk(b, KIR_ADD, atom, (uint32_t)(i % a->atom.k / a->atom.vector_width)),
            ig_operand_pack(b, &a->s.heads.q, weights + i));
    }
}

/* Adds the accumulators to each thread's results, rescales those by `factor`, and clears the
 * accumulators. They pass through the shared memory of the scores. */
static void flush(const attention *a, kir_val factor)
{
    kir_builder *b = a->gen->b;
    int atoms = count_atoms(a, a->s.keys) * a->s.row_atoms;
    int all = count_atoms(a, a->s.heads.v.outer) * a->s.row_atoms;
    for (int chunk = 0; chunk < count_chunks(&a->s); chunk++) {
        kir_barrier(b);
        for (int at = 0; at < atoms && chunk * atoms + at < all; at++) {
            stage_accumulator(a, at % a->s.row_atoms, at / a->s.row_atoms,
                              kir_get(b, a->accumulators[chunk * atoms + at]));
            kir_set(b, a->accumulators[chunk * atoms + at], kir_zero(b, KIR_MATRIX_SUM));
        }
        kir_barrier(b);
        kir_val sums[MAX_HELD] = {{0}};
        read_row(a, sums);
        for (int i = 0; i < count_held(a); i++) {
            kir_var result = a->results[chunk * count_held(a) + i];
            kir_set(
                b, result,
                kir_op2(b, KIR_FMUL, kir_op2(b, KIR_FADD, kir_get(b, result), sums[i]), factor));
        }
    }
}

static void set_signal(const attention *a, kir_val word)
{
    kir_builder *b = a->gen->b;
    kir_shared_store(b, a->array, kir_word(b, (uint32_t)a->s.shared_size - 1),
                     kir_vector(b, (kir_val[]){word, word, word, word}, 4));
}

/* Turns the scores into weights. If any row's maximum moved, flushes the accumulators to rescale
 * them. */
static void update_softmax(const attention *a, kir_val first_key, kir_val *scores)
{
    kir_builder *b = a->gen->b;
    kir_val before = kir_get(b, a->maximum);
    kir_val latest = ig_gen_maximum(a->gen, a->thread_group, before, scores, count_held(a));
    kir_val moves = kir_op2(b, KIR_FLT, kir_opf(b, KIR_FADD, before, max_lag), latest);
    kir_val maximum = kir_select(b, moves, latest, before);
    kir_val scales = kir_and(b, moves, kir_op2(b, KIR_FLT, kir_float(b, -INFINITY), before));
    kir_val factor = kir_select(b, scales, ig_softmax_weight(b, before, maximum), kir_float(b, 1));
    kir_val total = kir_op2(b, KIR_FMUL, kir_get(b, a->total), factor);
    for (int i = 0; i < count_held(a); i++) {
        scores[i] = ig_softmax_weight(b, scores[i], maximum);
        total = kir_op2(b, KIR_FADD, total, scores[i]);
    }
    kir_set(b, a->maximum, maximum);
    kir_set(b, a->total, total);
    write_weights(a, scores);
    KIR_IF (b, scales)
        set_signal(a, first_key);
    kir_barrier(b);
    if (kir_is_constant(b, first_key, NULL)) /* there is only one block */
        return;
    kir_val signal =
        kir_shared_load_word(b, a->array, kir_word(b, 4 * (uint32_t)a->s.shared_size - 4));
    KIR_IF (b, kir_op2(b, KIR_EQ, signal, first_key)) {
        flush(a, factor);
        write_weights(a, scores);
        kir_barrier(b);
    }
}

/* ---- The loop over the keys ---- */

static void fetch(attention *a, const ig_operand *o, kir_val key, const kir_var *held)
{
    kir_builder *b = a->gen->b;
    kir_val vectors[MAX_SHARE];
    a->firsts[IG_VAR_KEY] = key;
    KIR_IF (b, kir_op2(b, KIR_ULT, key, a->keys.end)) {
        ig_operand_fetch(a->gen, o, a->firsts, vectors);
        for (int i = 0; i < ig_operand_share(o, a->s.threads); i++)
            kir_set(b, held[i], vectors[i]);
    }
}

static void commit(const attention *a, const ig_operand *o, const kir_var *held)
{
    kir_val vectors[MAX_SHARE];
    for (int i = 0; i < ig_operand_share(o, a->s.threads); i++)
        vectors[i] = kir_get(a->gen->b, held[i]);
    ig_operand_commit(a->gen, o, a->array, vectors);
}

/* Puts a block's keys or values in shared memory. */
static void replace_tile(attention *a, const ig_operand *o, kir_val key, kir_val next,
                         const kir_var *held)
{
    if (ig_has_few_registers(a->gen)) {
        kir_val vectors[MAX_SHARE];
        a->firsts[IG_VAR_KEY] = key;
        ig_operand_fetch(a->gen, o, a->firsts, vectors);
        ig_operand_commit(a->gen, o, a->array, vectors);
    } else {
        commit(a, o, held);
        fetch(a, o, next, held);
    }
}

/* Each tile is replaced while the other is in use, so a block takes three barriers. */
static void attend_to_block(attention *a, kir_val key)
{
    ig_gen *gen = a->gen;
    kir_builder *b = gen->b;
    const ig_heads *h = &a->s.heads;
    kir_val next = kir_opk(b, KIR_ADD, key, (uint32_t)a->s.keys);
    kir_val dots[MAX_HELD] = {{0}}, scores[MAX_HELD] = {{0}};
    ig_point *points[MAX_HELD / IG_MAX_VECTOR_WIDTH] = {0};
    replace_tile(a, &h->k, key, next, a->next_keys);
    for (int i = 0; i < count_held(a) / IG_MAX_VECTOR_WIDTH; i++) {
        kir_val at = kir_add(b, key, held_position(a, i * IG_MAX_VECTOR_WIDTH));
        points[i] = ig_point_within(a->query, IG_VAR_KEY, IG_MAX_VECTOR_WIDTH, at,
                                    ig_gen_in_range(gen, IG_VAR_KEY, at, a->s.keys));
        if (!ig_has_few_registers(gen))
            ig_point_preload(points[i], gen->group->score);
    }
    kir_barrier(b);
    replace_tile(a, &h->v, key, next, a->next_values);
    multiply_keys(a);
    kir_barrier(b);
    read_row(a, dots);
    for (int i = 0; i < count_held(a); i += IG_MAX_VECTOR_WIDTH)
        ig_gen_scores(points[i / IG_MAX_VECTOR_WIDTH], dots + i, scores + i);
    update_softmax(a, key, scores);
    multiply_values(a);
}

static void load_queries(attention *a)
{
    kir_builder *b = a->gen->b;
    const ig_heads *h = &a->s.heads;
    kir_val vectors[MAX_QUERY_SHARE];
    ig_operand_fetch(a->gen, &h->q, a->firsts, vectors);
    if (!ig_has_few_registers(a->gen)) {
        fetch(a, &h->k, a->keys.first, a->next_keys);
        fetch(a, &h->v, a->keys.first, a->next_values);
    }
    ig_operand_commit(a->gen, &h->q, a->array, vectors);
    KIR_IF (b, kir_opk(b, KIR_EQ, kir_thread_index(b), 0))
        set_signal(a, kir_word(b, UINT32_MAX));
    kir_barrier(b);
    int atoms = a->s.row_atoms, count = h->q.k / a->atom.k * atoms;
    a->queries = IG_NEW(a->gen->arena, kir_val, count);
    for (int i = 0; i < count; i++)
        a->queries[i] =
            load_atom(a, KIR_MATRIX_A, &h->q, atom_row(a, i % atoms), i / atoms * a->atom.k);
    if (ig_operand_size(&h->q) > h->k.start)
        kir_barrier(b);
}

/* Sets up the grid and the running state. Returns whether the thread's row exists. */
static kir_val start(attention *a)
{
    ig_gen *gen = a->gen;
    kir_builder *b = gen->b;
    const schedule *s = &a->s;
    a->array = kir_shared_array(b, 4, (uint32_t)s->shared_size);
    a->firsts[IG_VAR_N] = a->firsts[IG_VAR_K] = kir_word(b, 0);
    ig_gen_attention_grid(gen, s->rows, a->firsts);
    a->keys = ig_gen_key_range(gen, a->firsts, s->rows, s->keys, a->array);
    kir_val subgroup = kir_subgroup_index(b), thread = kir_thread_index(b);
    a->first_atom = kir_opk(b, KIR_UMOD, subgroup, (uint32_t)s->owners_n);
    a->first_row = kir_opk(b, KIR_MUL, kir_opk(b, KIR_UDIV, subgroup, (uint32_t)s->owners_n),
                           (uint32_t)(s->row_atoms * a->atom.m));
    /* Neighbouring threads take neighbouring rows, which lie in different banks. */
    a->thread_group = (ig_thread_group){a->atom.threads / s->thread_group, s->thread_group};
    uint32_t stride = (uint32_t)a->thread_group.stride;
    a->row = kir_mad(b, subgroup, stride, kir_opk(b, KIR_UMOD, thread, stride));
    a->member =
        kir_opk(b, KIR_UMOD, kir_opk(b, KIR_UDIV, thread, stride), (uint32_t)s->thread_group);

    int atoms = count_atoms(a, s->heads.v.outer) * s->row_atoms;
    a->accumulators = IG_NEW(gen->arena, kir_var, atoms);
    for (int i = 0; i < atoms; i++)
        a->accumulators[i] = kir_local(b, kir_zero(b, KIR_MATRIX_SUM));
    for (int i = 0; i < count_chunks(s) * count_held(a); i++)
        a->results[i] = kir_local(b, kir_float(b, 0));
    for (int i = 0; i < MAX_SHARE; i++) {
        a->next_keys[i] = kir_local(b, kir_zero(b, KIR_WORD4));
        a->next_values[i] = kir_local(b, kir_zero(b, KIR_WORD4));
    }
    a->maximum = kir_local(b, kir_float(b, -INFINITY));
    a->total = kir_local(b, kir_float(b, 0));
    a->query = ig_point_create(gen, IG_VAR_M, 1, IG_VAR_KEY);
    a->query->vars[IG_VAR_BATCH] = a->firsts[IG_VAR_BATCH];
    return ig_point_clamp(a->query, IG_VAR_M, kir_add(b, a->firsts[IG_VAR_M], a->row), s->rows);
}

static void store_results(const attention *a, kir_val has_row)
{
    kir_builder *b = a->gen->b;
    flush(a, kir_float(b, 1));
    ig_reg total = {.low = kir_get(b, a->total)};
    ig_gen_combine(a->gen, a->thread_group, IG_OP_ADD, INGOT_FLOAT32, &total, 1);
    for (int i = 0; i < count_chunks(&a->s) * count_held(a); i += IG_MAX_VECTOR_WIDTH) {
        kir_val sums[IG_MAX_VECTOR_WIDTH];
        for (int element = 0; element < IG_MAX_VECTOR_WIDTH; element++)
            sums[element] = kir_get(b, a->results[i + element]);
        ig_finish_attention(a->query, held_position(a, i), IG_MAX_VECTOR_WIDTH, sums,
                            (ig_softmax_state){kir_get(b, a->maximum), total.low}, has_row);
    }
}

bool ig_gen_attention_in_matrices(ig_gen *gen, const ig_heads *heads)
{
    attention a = {.gen = gen, .s = {.heads = *heads}, .atom = heads->q.atom};
    if (!a.atom.is_matrix || gen->nominal[IG_VAR_K] > MAX_HEAD ||
        gen->nominal[IG_VAR_N] > MAX_HEAD || !try_schedules(gen, NULL, a.s))
        return false;
    ig_gen_choose(gen, list_schedules, ig_heads_key(heads), &a.s, sizeof a.s);
    const schedule *s = &a.s;
    ig_gen_start(
        gen, ig_tiling_config(&(ig_tiling){
                 .atom = a.atom, .owners_m = s->owners_m, .owners_n = s->owners_n, .owners_k = 1}));
    gen->launch->schedule =
        ig_format(gen->arena, "tensor cores, %d queries x %d keys, %dx%d subgroups", s->rows,
                  s->keys, s->owners_m, s->owners_n);
    kir_builder *b = gen->b;
    kir_val has_row = start(&a);
    load_queries(&a);
    ig_point_hoist(a.query, gen->group->score);
    KIR_FOR (b, key, a.keys.first, a.keys.end, kir_word(b, (uint32_t)s->keys))
        attend_to_block(&a, key);
    store_results(&a, has_row);
    ig_gen_finish(gen);
    return true;
}
