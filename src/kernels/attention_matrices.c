/* Attention on matrix units, for heads that fit a tile whole.
 *
 * The queries and the weighted sums stay in matrices from block to block, while the next keys and
 * values wait in registers. No portable call can scale a matrix by rows, so a row's weights are
 * taken against a maximum that may lag behind the true one. Only when it lags too far do the sums
 * leave their matrices, to be scaled and kept by the threads that own each row. */
#include <math.h>

#include "kernels/attention.h"

enum {
    MAX_HEAD = 128,
    MAX_HELD = 64, /* scores, or results, for each thread */
    MAX_SHARE = 8, /* vectors of the keys, or of the values, for each thread */
    MAX_QUERY_SHARE = 16,
    MAX_ROW_ATOMS = 2
};

/* A weight is then at most 245, far inside float16. */
static const float max_lag = 5.5F;

typedef struct schedule {
    ig_heads heads;
    int down, across, row_atoms; /* subgroups along the rows and the keys; units for each */
    int rows, keys, threads, thread_group;
    int pitch;       /* of the scores, which come first in shared memory */
    int shared_size; /* its last vector tells when the sums must leave */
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
    return queries + staged + (h->v.outer + (1 + count_chunks(s)) * s->keys) / s->thread_group + 40;
}

/* Fills in what follows from the sizes. False if the device cannot hold them. */
static bool complete(const ig_gen *gen, schedule *s)
{
    ig_heads *h = &s->heads;
    ig_mma_atom atom = h->q.atom;
    s->rows = s->down * s->row_atoms * atom.m;
    s->threads = s->down * s->across * atom.threads;
    s->thread_group = s->threads / s->rows;
    h->q.outer = s->rows;
    h->k.outer = h->v.k = s->keys;
    h->q.k = h->k.k = (int)ig_round_up(gen->nominal[IG_VAR_K], atom.k);
    h->v.outer = (int)ig_round_up(gen->nominal[IG_VAR_N], (int64_t)s->across * atom.n);
    s->pitch = s->keys / 4 | 1;
    h->k.start = s->rows * s->pitch;
    h->v.start = h->k.start + ig_operand_size(&h->k);
    s->shared_size = (int)ig_max(h->v.start + ig_operand_size(&h->v), ig_operand_size(&h->q)) + 1;
    return s->thread_group >= 1 && s->keys % (s->thread_group * atom.k) == 0 &&
           s->keys % (s->across * atom.n) == 0 &&
           count_chunks(s) * s->keys <= MAX_HELD * s->thread_group &&
           ig_operand_share(&h->q, s->threads) <= MAX_QUERY_SHARE &&
           ig_operand_share(&h->k, s->threads) <= MAX_SHARE &&
           ig_operand_share(&h->v, s->threads) <= MAX_SHARE &&
           count_registers(s) <= ig_min(240, IG_CORE_REGISTERS / s->threads) &&
           (uint32_t)s->threads <= gen->limits->max_invocations &&
           (uint32_t)s->shared_size * IG_VECTOR_BYTES <= gen->limits->max_shared_bytes;
}

/* In cycles. Shared memory bounds a busy core, and one thread's work an idle one. */
static double estimate(const ig_gen *gen, const schedule *s)
{
    double groups =
        (double)(gen->nominal[IG_VAR_BATCH] * ig_ceil_div(gen->nominal[IG_VAR_M], s->rows));
    double each = ceil(groups / gen->limits->cores), head = s->heads.k.k + s->heads.v.outer;
    double blocks = (double)ig_ceil_div(gen->nominal[IG_VAR_KEY], s->keys) + 1;
    double resident = fmin(fmin(each, floor((double)gen->limits->max_shared_bytes /
                                            (IG_VECTOR_BYTES * s->shared_size))),
                           floor((double)IG_CORE_REGISTERS / (s->threads * count_registers(s))));
    double bytes = s->keys * (2 * head * (s->down + 2) + s->rows * (14.0 + 2 * s->across));
    double serial =
        400 + 16.0 * s->keys / s->thread_group + head * s->keys * s->row_atoms / s->across / 32;
    return blocks * (each * bytes / 128 + ceil(each / resident) * serial);
}

/* Without a choice, it only counts the schedules that fit. */
static int try_schedules(const ig_gen *gen, ig_choice *choice, schedule s)
{
    int count = 0;
    for (int digits = 0; digits < 8 * MAX_ROW_ATOMS * 3 * 4; digits++) {
        s.down = 1 + digits % 8;
        s.row_atoms = 1 + digits / 8 % MAX_ROW_ATOMS;
        s.across = 1 << digits / (8 * MAX_ROW_ATOMS) % 3;
        s.keys = 16 << digits / (8 * MAX_ROW_ATOMS * 3);
        if (!complete(gen, &s))
            continue;
        count++;
        if (!choice)
            break;
        ig_offer_schedule(choice, &s, estimate(gen, &s),
                          (1 + count_chunks(&s)) * s.keys / s.thread_group +
                              s.row_atoms * s.keys / s.across * (s.heads.k.k + s.heads.v.outer) /
                                  64);
    }
    return count;
}

static void list_schedules(const ig_gen *gen, ig_choice *choice, const void *common)
{
    try_schedules(gen, choice, *(const schedule *)common);
}

typedef struct attender {
    ig_gen *gen;
    schedule s;
    ig_mma_atom atom;
    kir_shared array;
    kir_val firsts[IG_VAR_GATHERED];

    /* The subgroup's part. Its units of keys and of columns alternate with the others'. */
    kir_val first_row, first_atom;
    kir_val *queries; /* by step along the depth, then by unit */
    kir_var *sums;    /* by unit of columns, then of rows */

    /* The thread's part of its row: whole units of the keys, so that it can write their weights
     * over their scores. */
    ig_thread_group thread_group;
    kir_val row, member;
    ig_point *query;
    kir_var maximum, total, results[MAX_HELD];
    kir_var next_keys[MAX_SHARE], next_values[MAX_SHARE];
} attender;

/* ---- The subgroup's products ---- */

static kir_val load_atom(const attender *a, kir_type type, const ig_operand *o, kir_val outer,
                         int depth)
{
    kir_builder *b = a->gen->b;
    uint32_t elements = (uint32_t)a->atom.vector_width;
    kir_val slot = o->is_along_k
                       ? ig_operand_slot(b, o, outer, kir_word(b, (uint32_t)depth / elements))
                       : ig_operand_slot(b, o, kir_word(b, (uint32_t)depth),
                                         kir_opk(b, KIR_UDIV, outer, elements));
    return kir_matrix_load(b, type, a->array, slot, (uint32_t)ig_operand_pitch(o),
                           o->is_along_k == (type == KIR_MATRIX_B));
}

static kir_val atom_row(const attender *a, int i)
{
    return kir_opk(a->gen->b, KIR_ADD, a->first_row, (uint32_t)(i * a->atom.m));
}

static kir_val atom_column(const attender *a, int j)
{
    kir_builder *b = a->gen->b;
    return kir_opk(b, KIR_MUL, kir_opk(b, KIR_ADD, a->first_atom, (uint32_t)(j * a->s.across)),
                   (uint32_t)a->atom.n);
}

static int count_atoms(const attender *a, int columns)
{
    return columns / a->s.across / a->atom.n;
}

static kir_val score_slot(const attender *a, kir_val row, kir_val key)
{
    kir_builder *b = a->gen->b;
    return kir_mad(b, row, (uint32_t)a->s.pitch, kir_opk(b, KIR_UDIV, key, 4));
}

static void stage_accumulator(const attender *a, int i, int j, kir_val sum)
{
    kir_matrix_store(a->gen->b, a->array, score_slot(a, atom_row(a, i), atom_column(a, j)),
                     (uint32_t)a->s.pitch, sum);
}

static void multiply_keys(const attender *a)
{
    kir_builder *b = a->gen->b;
    const ig_operand *k = &a->s.heads.k;
    int count = count_atoms(a, a->s.keys) * a->s.row_atoms, atoms = a->s.row_atoms;
    kir_val *dots = IG_NEW(a->gen->arena, kir_val, count), keys = {0};
    for (int step = 0; step < k->k / a->atom.k; step++) {
        for (int at = 0; at < count; at++) {
            if (at % atoms == 0)
                keys = load_atom(a, KIR_MATRIX_B, k, atom_column(a, at / atoms), step * a->atom.k);
            dots[at] = kir_matrix_mul_add(b, a->queries[step * atoms + at % atoms], keys,
                                          step ? dots[at] : kir_zero(b, KIR_MATRIX_SUM));
        }
    }
    for (int at = 0; at < count; at++)
        stage_accumulator(a, at % atoms, at / atoms, dots[at]);
}

static void multiply_values(const attender *a)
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
                kir_var sum = a->sums[j * a->s.row_atoms + i];
                kir_set(b, sum, kir_matrix_mul_add(b, weights[i], values, kir_get(b, sum)));
            }
        }
    }
}

/* ---- The thread's row ---- */

static int count_held(const attender *a)
{
    return a->s.keys / a->s.thread_group;
}

/* Where the thread's element `i` is in the row. */
static kir_val held_place(const attender *a, int i)
{
    int atom = a->atom.k;
    return kir_mad(a->gen->b, a->member, (uint32_t)atom,
                   kir_word(a->gen->b, (uint32_t)(i / atom * atom * a->s.thread_group + i % atom)));
}

static void read_row(const attender *a, kir_val *floats)
{
    for (int i = 0; i < count_held(a); i += 4)
        ig_load_quad(a->gen->b, a->array, score_slot(a, a->row, held_place(a, i)), floats + i);
}

static void write_weights(const attender *a, const kir_val *weights)
{
    kir_builder *b = a->gen->b;
    for (int i = 0; i < count_held(a); i += a->atom.vector_width) {
        kir_val atom = score_slot(a, a->row, held_place(a, i - i % a->atom.k));
        kir_shared_store(
            b, a->array,
            kir_opk(b, KIR_ADD, atom, (uint32_t)(i % a->atom.k / a->atom.vector_width)),
            ig_operand_pack(b, &a->s.heads.q, weights + i));
    }
}

/* Moves the sums to the results, and scales those. They pass through the scores' memory. */
static void flush(const attender *a, kir_val factor)
{
    kir_builder *b = a->gen->b;
    int atoms = count_atoms(a, a->s.keys) * a->s.row_atoms;
    int all = count_atoms(a, a->s.heads.v.outer) * a->s.row_atoms;
    for (int chunk = 0; chunk < count_chunks(&a->s); chunk++) {
        kir_barrier(b);
        for (int at = 0; at < atoms && chunk * atoms + at < all; at++) {
            stage_accumulator(a, at % a->s.row_atoms, at / a->s.row_atoms,
                              kir_get(b, a->sums[chunk * atoms + at]));
            kir_set(b, a->sums[chunk * atoms + at], kir_zero(b, KIR_MATRIX_SUM));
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

static void set_signal(const attender *a, kir_val word)
{
    kir_builder *b = a->gen->b;
    kir_shared_store(b, a->array, kir_word(b, (uint32_t)a->s.shared_size - 1),
                     kir_vector(b, (kir_val[]){word, word, word, word}, 4));
}

/* Turns the scores into weights, and leaves the sums at their scale. */
static void weigh(const attender *a, kir_val first_key, kir_val *scores)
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

static void fetch(attender *a, const ig_operand *o, kir_val key, const kir_var *held)
{
    kir_builder *b = a->gen->b;
    kir_val vectors[MAX_SHARE];
    a->firsts[IG_VAR_KEY] = key;
    KIR_IF (b, kir_op2(b, KIR_ULT, key, ig_gen_extent(a->gen, IG_VAR_KEY))) {
        ig_operand_fetch(a->gen, o, a->firsts, vectors);
        for (int i = 0; i < ig_operand_share(o, a->s.threads); i++)
            kir_set(b, held[i], vectors[i]);
    }
}

static void commit(const attender *a, const ig_operand *o, const kir_var *held)
{
    kir_val vectors[MAX_SHARE];
    for (int i = 0; i < ig_operand_share(o, a->s.threads); i++)
        vectors[i] = kir_get(a->gen->b, held[i]);
    ig_operand_commit(a->gen, o, a->array, vectors);
}

/* Each tile is replaced while the other is in use, so a block takes three barriers. */
static void attend_to_block(attender *a, kir_val key)
{
    ig_gen *gen = a->gen;
    kir_builder *b = gen->b;
    const ig_heads *h = &a->s.heads;
    kir_val next = kir_opk(b, KIR_ADD, key, (uint32_t)a->s.keys);
    kir_val dots[MAX_HELD] = {{0}}, scores[MAX_HELD] = {{0}};
    ig_point *points[MAX_HELD / IG_MAX_VECTOR_WIDTH] = {0};
    commit(a, &h->k, a->next_keys);
    fetch(a, &h->k, next, a->next_keys);
    for (int i = 0; i < count_held(a) / IG_MAX_VECTOR_WIDTH; i++) {
        kir_val at = kir_add(b, key, held_place(a, i * IG_MAX_VECTOR_WIDTH));
        points[i] = ig_point_within(a->query, IG_VAR_KEY, IG_MAX_VECTOR_WIDTH, at,
                                    ig_gen_in_range(gen, IG_VAR_KEY, at, a->s.keys));
        ig_point_preload(points[i], gen->group->score);
    }
    kir_barrier(b);
    commit(a, &h->v, a->next_values);
    fetch(a, &h->v, next, a->next_values);
    multiply_keys(a);
    kir_barrier(b);
    read_row(a, dots);
    for (int i = 0; i < count_held(a); i += IG_MAX_VECTOR_WIDTH)
        ig_gen_scores(points[i / IG_MAX_VECTOR_WIDTH], dots + i, scores + i);
    weigh(a, key, scores);
    multiply_values(a);
}

static void load_queries(attender *a)
{
    kir_builder *b = a->gen->b;
    const ig_heads *h = &a->s.heads;
    kir_val vectors[MAX_QUERY_SHARE];
    ig_operand_fetch(a->gen, &h->q, a->firsts, vectors);
    fetch(a, &h->k, kir_word(b, 0), a->next_keys);
    fetch(a, &h->v, kir_word(b, 0), a->next_values);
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

/* Gives whether the thread's row exists. */
static kir_val start(attender *a)
{
    ig_gen *gen = a->gen;
    kir_builder *b = gen->b;
    const schedule *s = &a->s;
    a->array = kir_shared_array(b, 4, (uint32_t)s->shared_size);
    a->firsts[IG_VAR_N] = a->firsts[IG_VAR_K] = kir_word(b, 0);
    ig_gen_grid(gen, 2, (int[]){IG_VAR_M, IG_VAR_BATCH}, (int64_t[]){s->rows, 1}, a->firsts);
    kir_val subgroup = kir_subgroup_index(b), thread = kir_thread_index(b);
    a->first_atom = kir_opk(b, KIR_UMOD, subgroup, (uint32_t)s->across);
    a->first_row = kir_opk(b, KIR_MUL, kir_opk(b, KIR_UDIV, subgroup, (uint32_t)s->across),
                           (uint32_t)(s->row_atoms * a->atom.m));
    /* Neighbouring threads take neighbouring rows, which lie in different banks. */
    a->thread_group = (ig_thread_group){a->atom.threads / s->thread_group, s->thread_group};
    uint32_t stride = (uint32_t)a->thread_group.stride;
    a->row = kir_mad(b, subgroup, stride, kir_opk(b, KIR_UMOD, thread, stride));
    a->member =
        kir_opk(b, KIR_UMOD, kir_opk(b, KIR_UDIV, thread, stride), (uint32_t)s->thread_group);

    int atoms = count_atoms(a, s->heads.v.outer) * s->row_atoms;
    a->sums = IG_NEW(gen->arena, kir_var, atoms);
    for (int i = 0; i < atoms; i++)
        a->sums[i] = kir_local(b, kir_zero(b, KIR_MATRIX_SUM));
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

static void store_results(const attender *a, kir_val has_row)
{
    kir_builder *b = a->gen->b;
    flush(a, kir_float(b, 1));
    ig_reg total = {.low = kir_get(b, a->total)};
    ig_gen_combine(a->gen, a->thread_group, IG_OP_ADD, INGOT_FLOAT32, &total, 1);
    for (int i = 0; i < count_chunks(&a->s) * count_held(a); i += IG_MAX_VECTOR_WIDTH) {
        kir_val sums[IG_MAX_VECTOR_WIDTH];
        for (int element = 0; element < IG_MAX_VECTOR_WIDTH; element++)
            sums[element] = kir_get(b, a->results[i + element]);
        ig_finish_attention(a->query, held_place(a, i), IG_MAX_VECTOR_WIDTH, sums,
                            (ig_softmax_state){kir_get(b, a->maximum), total.low}, has_row);
    }
}

bool ig_gen_attention_in_matrices(ig_gen *gen, const ig_heads *heads)
{
    attender a = {gen, {.heads = *heads}, .atom = heads->q.atom};
    if (!a.atom.is_matrix || gen->nominal[IG_VAR_K] > MAX_HEAD ||
        gen->nominal[IG_VAR_N] > MAX_HEAD || try_schedules(gen, NULL, a.s) == 0)
        return false;
    ig_gen_choose(gen, list_schedules, ig_heads_key(heads), &a.s, sizeof a.s);
    const schedule *s = &a.s;
    ig_gen_start(gen, ig_tiling_config(&(ig_tiling){a.atom, s->down, s->across, .owners_k = 1}));
    gen->launch->schedule = ig_format(gen->arena, "matrices %dx%d, %dx%d workers", s->rows, s->keys,
                                      s->down, s->across);
    kir_builder *b = gen->b;
    kir_val has_row = start(&a);
    load_queries(&a);
    ig_point_hoist(a.query, gen->group->score);
    KIR_FOR (b, key, kir_word(b, 0), ig_gen_extent(gen, IG_VAR_KEY), kir_word(b, (uint32_t)s->keys))
        attend_to_block(&a, key);
    store_results(&a, has_row);
    ig_gen_finish(gen);
    return true;
}
