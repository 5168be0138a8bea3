/* The form of flash attention that suits any device and any head size.
 *
 * Both matmuls (queries by keys, and weights by values) are tile matmuls, whose tiles take turns in
 * one shared array. Between them, a thread group owns each query's row: its weights, its running
 * maximum and total, and its part of the result. */
#include <math.h>

#include "kernels/attention.h"

enum { MAX_KEY_VECTORS = 8, MAX_RESULT_VECTORS = 8, MAX_VALUE_SHARE = 16 }; /* for each thread */

typedef struct schedule {
    int rows, keys, columns, threads;
    ig_tiling scores, output;
    ig_operand q, k, weights, v;
    int shared_size;
} schedule;

/* Shares a tile among the threads, as evenly on both sides as it can be. False if it cannot. */
static bool share_tile(ig_mma_atom atom, int rows, int columns, int tile_k, int threads,
                       ig_tiling *t)
{
    *t = (ig_tiling){.atom = atom,
                     .owners_m = 1,
                     .owners_n = 1,
                     .owners_k = 1,
                     .atoms_m = rows / atom.m,
                     .atoms_n = columns / atom.n,
                     .k = tile_k};
    while (ig_tiling_threads(t) < threads) {
        if (t->atoms_n > 1 && t->atoms_n >= t->atoms_m) {
            t->atoms_n /= 2;
            t->owners_n *= 2;
        } else if (t->atoms_m > 1) {
            t->atoms_m /= 2;
            t->owners_m *= 2;
        } else {
            t->owners_k *= 2;
        }
    }
    int most = atom.is_matrix ? IG_MAX_MMA_ATOMS : 2;
    return ig_tiling_threads(t) == threads && ig_tiling_m(t) == rows && rows >= atom.m &&
           columns >= atom.n && t->atoms_m <= most && t->atoms_n <= most &&
           tile_k >= atom.k * t->owners_k;
}

static ig_thread_group find_thread_group(const schedule *s)
{
    return (ig_thread_group){1, s->threads / s->rows};
}

/* A thread holds its results throughout, and the values while it finds the scores, unless registers
 * are few. */
static int count_registers(const ig_gen *gen, const schedule *s)
{
    enum { SPARE_REGISTERS = 32 }; /* for addresses and the softmax */
    int thread_group = find_thread_group(s).count, values = 4 * ig_operand_share(&s->v, s->threads);
    int scores = ig_tiling_registers(&s->scores) +
                 4 * (ig_operand_share(&s->q, s->threads) + ig_operand_share(&s->k, s->threads));
    int64_t most = ig_max(scores + (ig_has_few_registers(gen) ? 0 : values),
                          ig_max(s->keys / thread_group + values, ig_tiling_registers(&s->output)));
    return s->columns / thread_group + (int)most + SPARE_REGISTERS;
}

/* With no size to keep to, Intel's compiler narrows the subgroups until their registers suffice. */
static uint32_t choose_subgroup(const ig_gen *gen, const schedule *s)
{
    const ig_limits *limits = gen->limits;
    bool spills =
        ig_has_few_registers(gen) && count_registers(gen, s) > (int)limits->core.thread_registers;
    bool is_free = spills && !s->q.atom.is_matrix;
    return limits->subgroup_size <= (uint32_t)s->threads && !is_free ? limits->subgroup_size : 0;
}

/* Fills in the tiles for the schedule's sizes. False if the device cannot hold them. */
static bool complete(const ig_gen *gen, schedule *s, int tile_k)
{
    ig_mma_atom atom = s->q.atom;
    int thread_group = s->threads / s->rows;
    if (thread_group < 1 || s->keys < thread_group * atom.vector_width ||
        s->keys > thread_group * atom.vector_width * MAX_KEY_VECTORS ||
        s->columns < thread_group * 4 || s->columns > thread_group * 4 * MAX_RESULT_VECTORS ||
        !share_tile(atom, s->rows, s->keys, tile_k, s->threads, &s->scores) ||
        !share_tile(atom, s->rows, s->columns, s->keys, s->threads, &s->output))
        return false;
    int64_t tiles = ig_max(ig_tile_matmul_lay_out(&s->scores, &s->q, &s->k),
                           ig_tile_matmul_lay_out(&s->output, &s->weights, &s->v));
    s->shared_size = (int)ig_max(tiles, ig_max(ig_accumulator_staging_size(&s->scores, 1),
                                               ig_accumulator_staging_size(&s->output, 1)));
    uint32_t bytes =
        (uint32_t)s->shared_size * IG_VECTOR_BYTES +
        ig_combine_bytes((uint32_t)s->threads, choose_subgroup(gen, s), find_thread_group(s));
    return bytes <= gen->limits->max_shared_bytes &&
           ig_operand_share(&s->v, s->threads) <= MAX_VALUE_SHARE &&
           ig_operand_share(&s->k, s->threads) <= MAX_VALUE_SHARE;
}

/* The fitted constants of the cost model, for one core. */
static const struct {
    double matrix_rate, scalar_rate;       /* multiply-adds in a cycle */
    double matrix_threads, scalar_threads; /* resident threads needed to reach those rates */
    double softmax_cost;                   /* cycles for each score */
    double load_rate;                      /* bytes in a cycle */
    double staging_rate;                   /* accumulators through shared memory in a cycle */
    double block_latency, step_latency;    /* cycles for a block of keys, and a step along K */
} core = {.matrix_rate = 512,
          .scalar_rate = 64,
          .matrix_threads = 128,
          .scalar_threads = 256,
          .softmax_cost = 0.3,
          .load_rate = 40,
          .staging_rate = 16,
          .block_latency = 600,
          .step_latency = 600};

/* In cycles, by the same reasoning as in matmul_schedule.c. */
static double estimate(const ig_gen *gen, const schedule *s)
{
    const int64_t *extents = gen->nominal;
    double groups = (double)(extents[IG_VAR_BATCH] * ig_ceil_div(extents[IG_VAR_M], s->rows) *
                             ig_ceil_div(extents[IG_VAR_N], s->columns));
    double per_core = ceil(groups / gen->limits->cores),
           blocks = (double)ig_ceil_div(extents[IG_VAR_KEY], s->keys);
    double steps = (double)ig_ceil_div(extents[IG_VAR_K], s->scores.k),
           padded_k = steps * s->scores.k;
    double scores = (double)s->rows * s->keys,
           resident = fmin(per_core, floor((double)gen->limits->max_shared_bytes /
                                           (IG_VECTOR_BYTES * s->shared_size)));
    const ig_core *own = &gen->limits->core;
    double rate = s->q.atom.is_matrix ? core.matrix_rate * own->matrix_rate
                                      : core.scalar_rate * own->scalar_rate;
    double math = scores * ((padded_k + s->columns) / rate + core.softmax_cost / own->scalar_rate);
    double bytes = (s->rows * padded_k + s->keys * (padded_k + s->columns)) * IG_VECTOR_BYTES /
                   s->q.atom.vector_width;
    double staging =
        (scores * s->scores.owners_k + (double)s->rows * s->columns * s->output.owners_k) /
        (core.staging_rate * own->shared_rate);
    double busy = fmin(1, resident * s->threads /
                              (s->q.atom.is_matrix ? core.matrix_threads : core.scalar_threads));
    double block =
        per_core * (math / busy + bytes / (core.load_rate * own->global_rate) + staging) +
        ceil(per_core / resident) * (core.block_latency + core.step_latency * steps);
    return blocks * block * ig_spill_factor(gen, count_registers(gen, s), s->threads);
}

static void try_rows(const ig_gen *gen, ig_choice *choice, schedule s, int tile_k)
{
    for (s.rows = 8; s.rows <= 64; s.rows *= 2) {
        for (s.threads = 64; s.threads <= 512; s.threads *= 2) {
            if ((uint32_t)s.threads <= gen->limits->max_invocations && complete(gen, &s, tile_k))
                ig_offer_schedule(choice, &s, estimate(gen, &s),
                                  ig_tile_matmul_code_size(&s.scores, &s.q, &s.k) +
                                      ig_tile_matmul_code_size(&s.output, &s.weights, &s.v));
        }
    }
}

static void list_schedules(const ig_gen *gen, ig_choice *choice, const void *common)
{
    schedule s = *(const schedule *)common;
    for (int tile_k = 16; tile_k <= 128; tile_k *= 2) {
        for (s.columns = 16; s.columns <= 128; s.columns *= 2) {
            for (s.keys = 32; s.keys <= 256; s.keys *= 2)
                try_rows(gen, choice, s, tile_k);
        }
    }
}

/* What one thread holds of its query's row. */
typedef struct row_state {
    ig_gen *gen;
    const schedule *s;
    kir_shared array;
    kir_val firsts[IG_VAR_GATHERED];
    kir_val row, member; /* in the block, and in the row's thread group */
    ig_point *query;
    kir_var maximum, total; /* the total is of this thread's weights alone */
    kir_var results[MAX_RESULT_VECTORS * 4];
    int key_vectors, result_vectors;
} row_state;

/* The position in the row of this thread's vector `i`. */
static kir_val vector_start(const row_state *r, int i, int elements)
{
    kir_builder *b = r->gen->b;
    return kir_opk(b, KIR_MUL,
                   kir_opk(b, KIR_ADD, r->member, (uint32_t)(i * find_thread_group(r->s).count)),
                   (uint32_t)elements);
}

/* Multiplies the queries by a block of keys, and gives this thread's scores; -inf past the end. */
static void find_scores(const row_state *r, kir_val *scores)
{
    ig_gen *gen = r->gen;
    kir_builder *b = gen->b;
    int elements = r->s->q.atom.vector_width;
    ig_point *points[MAX_KEY_VECTORS];
    for (int i = 0; i < r->key_vectors; i++) {
        kir_val key = kir_add(b, r->firsts[IG_VAR_KEY], vector_start(r, i, elements));
        points[i] = ig_point_within(r->query, IG_VAR_KEY, elements, key,
                                    ig_gen_in_range(gen, IG_VAR_KEY, key, r->s->keys));
        if (!ig_has_few_registers(gen))
            ig_point_preload(points[i], gen->group->score);
    }
    ig_tile_matmul matmul = ig_tile_matmul_start(gen, &r->s->scores, r->array, r->s->q, r->s->k);
    ig_tile_matmul_add_all(&matmul, r->firsts, 1);
    ig_tile_matmul_stage_accumulators(&matmul, 0, 1);
    kir_barrier(b);
    for (int i = 0; i < r->key_vectors; i++) {
        kir_val dots[IG_MAX_VECTOR_WIDTH];
        ig_tile_matmul_read(&matmul, 1, r->row, vector_start(r, i, elements), elements, dots);
        ig_gen_scores(points[i], dots, &scores[(size_t)i * (size_t)elements]);
    }
}

/* Turns the scores into weights, and gives the factor that brings earlier blocks to their scale. */
static kir_val update_softmax(const row_state *r, kir_val *scores)
{
    kir_builder *b = r->gen->b;
    int count = r->key_vectors * r->s->q.atom.vector_width;
    kir_val before = kir_get(b, r->maximum);
    kir_val maximum = ig_gen_maximum(r->gen, find_thread_group(r->s), before, scores, count);
    kir_set(b, r->maximum, maximum);
    kir_val factor = ig_softmax_weight(b, before, maximum);
    kir_val total = kir_op2(b, KIR_FMUL, kir_get(b, r->total), factor);
    for (int i = 0; i < count; i++) {
        scores[i] = ig_softmax_weight(b, scores[i], maximum);
        total = kir_op2(b, KIR_FADD, total, scores[i]);
    }
    kir_set(b, r->total, total);
    return factor;
}

static void attend_to_block(const row_state *r)
{
    ig_gen *gen = r->gen;
    kir_builder *b = gen->b;
    const schedule *s = r->s;
    kir_val values[MAX_VALUE_SHARE], weights[MAX_KEY_VECTORS * IG_MAX_VECTOR_WIDTH] = {{0}};
    if (!ig_has_few_registers(gen))
        ig_operand_fetch(gen, &s->v, r->firsts, values);
    find_scores(r, weights);
    kir_val factor = update_softmax(r, weights);
    if (ig_has_few_registers(gen))
        ig_operand_fetch(gen, &s->v, r->firsts, values);

    kir_barrier(b);
    for (int i = 0; i < r->key_vectors; i++)
        kir_shared_store(
            b, r->array, ig_operand_slot(b, &s->weights, r->row, vector_start(r, i, 1)),
            ig_operand_pack(b, &s->weights, &weights[(size_t)i * (size_t)s->q.atom.vector_width]));
    ig_operand_commit(gen, &s->v, r->array, values);
    kir_barrier(b);
    ig_tile_matmul matmul = ig_tile_matmul_start(gen, &s->output, r->array, s->weights, s->v);
    ig_tile_matmul_add_tiles(&matmul);
    kir_barrier(b);
    ig_tile_matmul_stage_accumulators(&matmul, 0, 1);
    kir_barrier(b);
    for (int i = 0; i < r->result_vectors; i++) {
        kir_val sums[4];
        ig_tile_matmul_read(&matmul, 1, r->row, vector_start(r, i, 4), 4, sums);
        for (int element = 0; element < 4; element++) {
            kir_var result = r->results[4 * i + element];
            kir_set(b, result, kir_op3(b, KIR_FMA, kir_get(b, result), factor, sums[element]));
        }
    }
}

static void store_results(const row_state *r, kir_val has_row)
{
    ig_gen *gen = r->gen;
    kir_builder *b = gen->b;
    ig_reg total = {.low = kir_get(b, r->total)};
    ig_gen_combine(gen, find_thread_group(r->s), IG_OP_ADD, INGOT_FLOAT32, &total, 1);
    for (int i = 0; i < r->result_vectors; i++) {
        kir_val sums[4];
        for (int element = 0; element < 4; element++)
            sums[element] = kir_get(b, r->results[4 * i + element]);
        ig_finish_attention(r->query, kir_add(b, r->firsts[IG_VAR_N], vector_start(r, i, 4)), 4,
                            sums, (ig_softmax_state){kir_get(b, r->maximum), total.low}, has_row);
    }
}

void ig_gen_attention_in_tiles(ig_gen *gen, const ig_heads *heads)
{
    schedule s = {.q = heads->q,
                  .k = heads->k,
                  .v = heads->v,
                  .weights = {.is_along_k = true, .atom = heads->q.atom}};
    ig_gen_choose(gen, list_schedules, ig_heads_key(heads), &s, sizeof s);
    kir_config config = ig_tiling_config(&s.scores);
    config.subgroup_size = choose_subgroup(gen, &s);
    ig_gen_start(gen, config);
    gen->launch->schedule =
        ig_format(gen->arena, "%s, %d queries x %d keys, tile N %d, K %d, %d threads",
                  s.q.atom.is_matrix ? "tensor cores" : "registers", s.rows, s.keys, s.columns,
                  s.scores.k, s.threads);
    kir_builder *b = gen->b;
    int thread_group = find_thread_group(&s).count;
    row_state r = {.gen = gen,
                   .s = &s,
                   .array = kir_shared_array(b, 4, (uint32_t)s.shared_size),
                   .row = kir_opk(b, KIR_UDIV, kir_thread_index(b), (uint32_t)thread_group),
                   .member = kir_opk(b, KIR_UMOD, kir_thread_index(b), (uint32_t)thread_group),
                   .query = ig_point_create(gen, IG_VAR_M, 1, IG_VAR_KEY),
                   .key_vectors = s.keys / thread_group / s.q.atom.vector_width,
                   .result_vectors = s.columns / thread_group / 4};
    const int vars[] = {IG_VAR_N, IG_VAR_M, IG_VAR_BATCH};
    const int64_t tiles[] = {s.columns, s.rows, 1};
    ig_gen_grid(gen, 3, vars, tiles, r.firsts);
    ig_gen_skip_padding(gen, 3, vars, tiles, r.firsts);
    r.query->vars[IG_VAR_BATCH] = r.firsts[IG_VAR_BATCH];
    kir_val has_row =
        ig_point_clamp(r.query, IG_VAR_M, kir_add(b, r.firsts[IG_VAR_M], r.row), s.rows);
    ig_point_hoist(r.query, gen->group->score);
    r.maximum = kir_local(b, kir_float(b, -INFINITY));
    r.total = kir_local(b, kir_float(b, 0));
    for (int i = 0; i < 4 * r.result_vectors; i++)
        r.results[i] = kir_local(b, kir_float(b, 0));

    r.firsts[IG_VAR_KEY] = kir_word(b, 0);
    if (!gen->is_parametric && gen->group->extents[IG_VAR_KEY] <= s.keys) {
        attend_to_block(&r);
    } else {
        ig_key_range keys = ig_gen_key_range(gen, r.firsts, s.rows, s.keys, r.array);
        KIR_FOR (b, key, keys.first, keys.end, kir_word(b, (uint32_t)s.keys)) {
            r.firsts[IG_VAR_KEY] = key;
            attend_to_block(&r);
            kir_barrier(b);
        }
    }
    store_results(&r, has_row);
    ig_gen_finish(gen);
}
