/* Flash attention for one or two queries, as in decoding, where tiles would be nearly all padding.
 *
 * A workgroup takes one query. The keys are split among thread groups, each of which reads whole
 * keys and values and keeps its own online softmax. These are merged once, at the end. */
#include <math.h>

#include "kernels/attention.h"

enum {
    ELEMENTS = IG_MAX_VECTOR_WIDTH,
    MAX_QUERIES = 2,
    MAX_THREAD_GROUP = 32,
    MAX_KEYS = 8,
    MIN_THREADS = 64,
    SPARE_REGISTERS = 24,  /* for addresses and the softmax */
    MAX_KEY_THREADS = 4096 /* keys times threads, to bound a workgroup's registers */
};

typedef struct schedule {
    int threads, thread_group;
    int keys; /* for each thread group in each iteration */
} schedule;

/* The thread groups in one subgroup, which can merge by shuffles. */
static int count_neighbours(const ig_gen *gen, const schedule *s)
{
    return (int)ig_max(gen->limits->subgroup_size / (uint32_t)s->thread_group, 1);
}

/* A merged softmax in shared memory: its sums, then its maximum and its total. */
static int slot_vectors(const schedule *s)
{
    return s->thread_group * ELEMENTS / 4 + 1;
}

/* The fitted constants of the cost model. */
static const struct {
    double key_issue, fixed_issue; /* cycles to issue a key's instructions, and all the others */
    double issue_width;            /* threads that a core issues for in a cycle */
    double iteration_latency;      /* cycles */
    double merge_latency;          /* cycles for each slot */
} core = {.key_issue = 60,
          .fixed_issue = 100,
          .issue_width = 128,
          .iteration_latency = 800,
          .merge_latency = 20};

static void list_schedules(const ig_gen *gen, ig_choice *choice, const void *common)
{
    schedule s = *(const schedule *)common;
    const ig_limits *limits = gen->limits;
    double groups = (double)(gen->nominal[IG_VAR_BATCH] * gen->nominal[IG_VAR_M]);
    for (s.threads = (int)ig_max(MIN_THREADS, (int64_t)4 * s.thread_group);
         (uint32_t)s.threads <= limits->max_invocations; s.threads *= 2) {
        int thread_groups = s.threads / s.thread_group,
            slots = thread_groups / count_neighbours(gen, &s);
        uint32_t bytes = (uint32_t)(slots * slot_vectors(&s) * IG_VECTOR_BYTES) +
                         ig_combine_bytes((uint32_t)s.threads, limits->subgroup_size,
                                          (ig_thread_group){1, s.thread_group});
        for (s.keys = 1; s.keys <= MAX_KEYS && s.keys * s.threads <= MAX_KEY_THREADS &&
                         bytes <= limits->max_shared_bytes;
             s.keys *= 2) {
            double iterations =
                (double)ig_ceil_div(gen->nominal[IG_VAR_KEY], (int64_t)thread_groups * s.keys);
            double issue = (core.key_issue * s.keys * iterations + core.fixed_issue) *
                           fmax(s.threads / core.issue_width, 2);
            double cycles = ceil(groups / limits->cores) * issue +
                            core.iteration_latency * iterations + core.merge_latency * slots;
            int registers = 2 * ELEMENTS * (s.keys + 1) + SPARE_REGISTERS;
            ig_offer_schedule(choice, &s, cycles * ig_spill_factor(gen, registers, s.threads),
                              4 * s.keys + slots);
        }
    }
}

typedef struct attention {
    ig_gen *gen;
    schedule s;
    ig_heads heads;
    ig_point *query;
    kir_val first_element, thread_group;
    kir_val q[ELEMENTS];
    kir_var maximum, total, sums[ELEMENTS];
} attention;

static void read_vector(const attention *r, const ig_operand *o, kir_val key, kir_val *elements)
{
    const kir_val at[IG_VAR_GATHERED] = {[IG_VAR_BATCH] = r->query->vars[IG_VAR_BATCH],
                                         [IG_VAR_M] = r->query->vars[IG_VAR_M],
                                         [IG_VAR_N] = r->first_element,
                                         [IG_VAR_K] = r->first_element,
                                         [IG_VAR_KEY] = key};
    ig_operand_load(r->gen, o, at, ELEMENTS, kir_bool(r->gen->b, true), elements);
}

static void weigh_values(const attention *r, const kir_val *scores, kir_val values[][ELEMENTS])
{
    kir_builder *b = r->gen->b;
    kir_val before = kir_get(b, r->maximum), sums[ELEMENTS];
    kir_val maximum = ig_gen_maximum(r->gen, (ig_thread_group){1, 1}, before, scores, r->s.keys);
    kir_val factor = ig_softmax_weight(b, before, maximum);
    kir_val total = kir_op2(b, KIR_FMUL, kir_get(b, r->total), factor);
    for (int element = 0; element < ELEMENTS; element++)
        sums[element] = kir_op2(b, KIR_FMUL, kir_get(b, r->sums[element]), factor);
    for (int i = 0; i < r->s.keys; i++) {
        kir_val weight = ig_softmax_weight(b, scores[i], maximum);
        total = kir_op2(b, KIR_FADD, total, weight);
        for (int element = 0; element < ELEMENTS; element++)
            sums[element] = kir_op3(b, KIR_FMA, weight, values[i][element], sums[element]);
    }
    kir_set(b, r->maximum, maximum);
    kir_set(b, r->total, total);
    for (int element = 0; element < ELEMENTS; element++)
        kir_set(b, r->sums[element], sums[element]);
}

static void attend_to_keys(const attention *r, kir_val first)
{
    ig_gen *gen = r->gen;
    kir_builder *b = gen->b;
    kir_val keys[MAX_KEYS][ELEMENTS], values[MAX_KEYS][ELEMENTS], scores[MAX_KEYS];
    ig_point *points[MAX_KEYS];
    ig_reg dots[MAX_KEYS] = {0};
    for (int i = 0; i < r->s.keys; i++) {
        kir_val key = kir_opk(b, KIR_ADD, kir_add(b, first, r->thread_group),
                              (uint32_t)(i * r->s.threads / r->s.thread_group));
        read_vector(r, &r->heads.k, key, keys[i]);
        read_vector(r, &r->heads.v, key, values[i]);
        points[i] = ig_point_within(r->query, IG_VAR_KEY, 1, key,
                                    ig_gen_in_range(gen, IG_VAR_KEY, key, r->heads.k.outer));
        ig_point_preload(points[i], gen->group->score);
        dots[i].low = kir_op2(b, KIR_FMUL, r->q[0], keys[i][0]);
        for (int element = 1; element < ELEMENTS; element++)
            dots[i].low = kir_op3(b, KIR_FMA, r->q[element], keys[i][element], dots[i].low);
    }
    ig_gen_combine(gen, (ig_thread_group){1, r->s.thread_group}, IG_OP_ADD, INGOT_FLOAT32, dots,
                   r->s.keys);
    for (int i = 0; i < r->s.keys; i++)
        ig_gen_scores(points[i], &dots[i].low, &scores[i]);
    weigh_values(r, scores, values);
}

/* Merges the thread groups of a subgroup, and leaves the results in their slot. */
static void publish(const attention *r, kir_shared array)
{
    kir_builder *b = r->gen->b;
    ig_thread_group neighbours = {r->s.thread_group, count_neighbours(r->gen, &r->s)};
    kir_val own = kir_get(b, r->maximum),
            maximum = ig_gen_maximum(r->gen, neighbours, own, NULL, 0);
    kir_val factor = ig_softmax_weight(b, own, maximum), sums[ELEMENTS];
    ig_reg parts[ELEMENTS + 1] = {0};
    for (int i = 0; i <= ELEMENTS; i++)
        parts[i].low =
            kir_op2(b, KIR_FMUL, kir_get(b, i < ELEMENTS ? r->sums[i] : r->total), factor);
    ig_gen_combine(r->gen, neighbours, IG_OP_ADD, INGOT_FLOAT32, parts, ELEMENTS + 1);
    for (int element = 0; element < ELEMENTS; element++)
        sums[element] = parts[element].low;
    uint32_t count = (uint32_t)neighbours.count, size = (uint32_t)slot_vectors(&r->s);
    kir_val slot = kir_opk(b, KIR_MUL, kir_opk(b, KIR_UDIV, r->thread_group, count), size);
    KIR_IF (b, kir_opk(b, KIR_EQ, kir_opk(b, KIR_UMOD, r->thread_group, count), 0)) {
        kir_val at = kir_add(b, slot, kir_opk(b, KIR_UDIV, r->first_element, 4));
        ig_store_quad(b, array, at, sums);
        ig_store_quad(b, array, kir_opk(b, KIR_ADD, at, 1), sums + 4);
        KIR_IF (b, kir_opk(b, KIR_EQ, r->first_element, 0))
            ig_store_quad(b, array, kir_opk(b, KIR_ADD, slot, size - 1),
                          (kir_val[]){maximum, parts[ELEMENTS].low, maximum, maximum});
    }
}

/* Merges the slots and stores the result. Each thread takes four columns. */
static void merge(const attention *r, kir_shared array, int slots)
{
    kir_builder *b = r->gen->b;
    uint32_t size = (uint32_t)slot_vectors(&r->s);
    kir_val thread = kir_thread_index(b), maximum = kir_float(b, -INFINITY),
            total = kir_float(b, 0);
    kir_val sums[4] = {total, total, total, total},
            (*scales)[4] = ig_alloc(r->gen->arena, (size_t)slots, sizeof *scales);
    for (int i = 0; i < slots; i++) {
        ig_load_quad(b, array, kir_word(b, (uint32_t)(i + 1) * size - 1), scales[i]);
        maximum = kir_op2(b, KIR_FMAX, maximum, scales[i][0]);
    }
    for (int i = 0; i < slots; i++) {
        kir_val part[4], factor = ig_softmax_weight(b, scales[i][0], maximum);
        ig_load_quad(b, array, kir_opk(b, KIR_ADD, thread, (uint32_t)i * size), part);
        total = kir_op3(b, KIR_FMA, scales[i][1], factor, total);
        for (int element = 0; element < 4; element++)
            sums[element] = kir_op3(b, KIR_FMA, part[element], factor, sums[element]);
    }
    ig_finish_attention(r->query, kir_opk(b, KIR_MUL, thread, 4), 4, sums,
                        (ig_softmax_state){maximum, total}, kir_bool(b, true));
}

static void start(attention *r)
{
    ig_gen *gen = r->gen;
    kir_builder *b = gen->b;
    kir_val firsts[IG_VAR_GATHERED];
    const int vars[] = {IG_VAR_M, IG_VAR_BATCH};
    ig_gen_grid(gen, 2, vars, (int64_t[]){1, 1}, firsts);
    ig_gen_skip_padding(gen, 2, vars, (int64_t[]){1, 1}, firsts);
    r->query = ig_point_create(gen, IG_VAR_M, 1, IG_VAR_KEY);
    r->query->vars[IG_VAR_BATCH] = firsts[IG_VAR_BATCH];
    r->query->vars[IG_VAR_M] = firsts[IG_VAR_M];
    r->thread_group = kir_opk(b, KIR_UDIV, kir_thread_index(b), (uint32_t)r->s.thread_group);
    r->first_element =
        kir_opk(b, KIR_MUL, kir_opk(b, KIR_UMOD, kir_thread_index(b), (uint32_t)r->s.thread_group),
                ELEMENTS);
    r->heads.q = (ig_operand){.expr = gen->group->a,
                              .outer_var = IG_VAR_M,
                              .k_var = IG_VAR_K,
                              .is_along_k = true,
                              .outer = 1};
    r->heads.q.k = r->heads.k.k = r->heads.v.outer = r->s.thread_group * ELEMENTS;
    r->heads.k.outer = r->heads.v.k = r->s.threads / r->s.thread_group * r->s.keys;
    read_vector(r, &r->heads.q, kir_word(b, 0), r->q);
    ig_point_hoist(r->query, gen->group->score);
    r->maximum = kir_local(b, kir_float(b, -INFINITY));
    r->total = kir_local(b, kir_float(b, 0));
    for (int element = 0; element < ELEMENTS; element++)
        r->sums[element] = kir_local(b, kir_float(b, 0));
}

bool ig_gen_attention_by_rows(ig_gen *gen, const ig_heads *heads)
{
    const int64_t *extents = gen->group->extents;
    int64_t head = ig_max(extents[IG_VAR_K],
                          extents[IG_VAR_N] - (gen->group->is_partial ? IG_PARTIAL_COLUMNS : 0));
    if (gen->nominal[IG_VAR_M] > MAX_QUERIES || head > (int64_t)MAX_THREAD_GROUP * ELEMENTS ||
        gen->limits->subgroup_size > 64 || !heads->k.is_along_k || heads->k.is_read_across ||
        heads->v.is_along_k)
        return false;
    attention r = {.gen = gen,
                   .s = {.thread_group = (int)ig_ceil_pow2(ig_ceil_div(head, ELEMENTS))},
                   .heads = *heads};
    ig_gen_choose(gen, list_schedules, IG_KEY((uint64_t)r.s.thread_group), &r.s, sizeof r.s);
    ig_gen_start(gen, (kir_config){.threads = (uint32_t)r.s.threads,
                                   .subgroup_size = gen->limits->subgroup_size});
    gen->launch->schedule = ig_format(gen->arena, "%d threads per query, %d per key, unrolled %dx",
                                      r.s.threads, r.s.thread_group, r.s.keys);
    kir_builder *b = gen->b;
    start(&r);
    int slots = r.s.threads / r.s.thread_group / count_neighbours(gen, &r.s);
    kir_shared array = kir_shared_array(b, 4, (uint32_t)(slots * slot_vectors(&r.s)));
    ig_key_range keys = ig_gen_key_range(gen, r.query->vars, 1, r.heads.k.outer, array);
    KIR_FOR (b, key, keys.first, keys.end, kir_word(b, (uint32_t)r.heads.k.outer))
        attend_to_keys(&r, key);
    publish(&r, array);
    kir_barrier(b);
    KIR_IF (b, kir_opk(b, KIR_ULT, kir_thread_index(b), (uint32_t)slot_vectors(&r.s)))
        merge(&r, array, slots);
    ig_gen_finish(gen);
    return true;
}
