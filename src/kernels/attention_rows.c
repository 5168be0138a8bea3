/* Flash attention for one or two queries, as in decoding, where tiles would be nearly all padding.
 *
 * A workgroup takes one query, of one head or of a few that share their keys and values. The keys
 * are split among thread groups, each of which reads whole keys and values and keeps its own online
 * softmax. These are merged once, at the end. Where workgroups form clusters, those of a cluster
 * can split the keys too, and the first of them merges. */
#include <math.h>

#include "kernels/attention_rows.h"
#include "kir/async.h"

enum { ELEMENTS = IG_ROW_ATTENTION_ELEMENTS };

typedef struct head {
    ig_point *query;
    kir_val q[ELEMENTS];
    kir_var maximum, total, sums[ELEMENTS];
} head;

typedef struct attention {
    ig_gen *gen;
    ig_row_attention_schedule s;
    ig_heads operands;
    kir_shared array;
    kir_val first_element, thread_group, part;
    head heads[IG_MAX_SHARING_HEADS];
} attention;

static void read_vector(const attention *r, const head *h, const ig_operand *o, kir_val key,
                        kir_val is_wanted, kir_val *elements)
{
    const kir_val at[IG_VAR_GATHERED] = {[IG_VAR_BATCH] = h->query->vars[IG_VAR_BATCH],
                                         [IG_VAR_M] = h->query->vars[IG_VAR_M],
                                         [IG_VAR_N] = r->first_element,
                                         [IG_VAR_K] = r->first_element,
                                         [IG_VAR_KEY] = key};
    ig_operand_load(r->gen, o, at, ELEMENTS, is_wanted, elements);
}

static void score_keys(const attention *r, const head *h, ig_point *const *points,
                       kir_val keys[][ELEMENTS], kir_val *scores)
{
    kir_builder *b = r->gen->b;
    ig_reg dots[IG_MAX_ROW_KEYS] = {0};
    for (int i = 0; i < r->s.keys; i++) {
        dots[i].low = kir_op2(b, KIR_FMUL, h->q[0], keys[i][0]);
        for (int element = 1; element < ELEMENTS; element++)
            dots[i].low = kir_op3(b, KIR_FMA, h->q[element], keys[i][element], dots[i].low);
    }
    ig_gen_combine(r->gen, (ig_thread_group){1, r->s.thread_group}, IG_OP_ADD, INGOT_FLOAT32, dots,
                   r->s.keys);
    for (int i = 0; i < r->s.keys; i++)
        ig_gen_scores(points[i], &dots[i].low, &scores[i]);
}

static void weigh_values(const attention *r, const head *h, const kir_val *scores,
                         kir_val values[][ELEMENTS])
{
    kir_builder *b = r->gen->b;
    kir_val before = kir_get(b, h->maximum), sums[ELEMENTS];
    kir_val maximum = ig_gen_maximum(r->gen, (ig_thread_group){1, 1}, before, scores, r->s.keys);
    kir_val factor = ig_softmax_weight(b, before, maximum);
    kir_val total = kir_op2(b, KIR_FMUL, kir_get(b, h->total), factor);
    for (int element = 0; element < ELEMENTS; element++)
        sums[element] = kir_op2(b, KIR_FMUL, kir_get(b, h->sums[element]), factor);
    for (int i = 0; i < r->s.keys; i++) {
        kir_val weight = ig_softmax_weight(b, scores[i], maximum);
        total = kir_op2(b, KIR_FADD, total, weight);
        for (int element = 0; element < ELEMENTS; element++)
            sums[element] = kir_op3(b, KIR_FMA, weight, values[i][element], sums[element]);
    }
    kir_set(b, h->maximum, maximum);
    kir_set(b, h->total, total);
    for (int element = 0; element < ELEMENTS; element++)
        kir_set(b, h->sums[element], sums[element]);
}

static void attend_to_keys(const attention *r, kir_val first, kir_val end)
{
    ig_gen *gen = r->gen;
    kir_builder *b = gen->b;
    kir_val keys[IG_MAX_ROW_KEYS][ELEMENTS], values[IG_MAX_ROW_KEYS][ELEMENTS];
    ig_point *points[IG_MAX_SHARING_HEADS][IG_MAX_ROW_KEYS];
    uint32_t thread_groups = (uint32_t)(r->s.threads / r->s.thread_group);
    first = kir_mad(b, r->part, thread_groups, first);
    for (int i = 0; i < r->s.keys; i++) {
        kir_val key = kir_opk(b, KIR_ADD, kir_add(b, first, r->thread_group),
                              (uint32_t)(i * r->s.parts) * thread_groups);
        kir_val is_wanted =
            gen->group->has_key_range ? kir_op2(b, KIR_ULT, key, end) : kir_bool(b, true);
        read_vector(r, r->heads, &r->operands.k, key, is_wanted, keys[i]);
        read_vector(r, r->heads, &r->operands.v, key, is_wanted, values[i]);
        for (int h = 0; h < r->s.heads; h++) {
            points[h][i] =
                ig_point_within(r->heads[h].query, IG_VAR_KEY, 1, key,
                                ig_gen_in_range(gen, IG_VAR_KEY, key, r->operands.k.outer));
            ig_point_preload(points[h][i], gen->group->score);
        }
    }
    /* The branch also keeps a compiler from putting off each load until it is needed. */
    kir_val has_keys = kir_bool(b, true);
    if ((uint32_t)r->s.thread_group <= gen->limits->subgroup_size)
        has_keys = kir_op2(
            b, KIR_ULT,
            kir_mad(b, kir_subgroup_index(b), (uint32_t)ig_count_neighbours(gen, &r->s), first),
            end);
    KIR_IF (b, has_keys) {
        for (int h = 0; h < r->s.heads; h++) {
            kir_val scores[IG_MAX_ROW_KEYS];
            score_keys(r, &r->heads[h], points[h], keys, scores);
            weigh_values(r, &r->heads[h], scores, values);
        }
    }
}

/* ---- Merging ---- */

static int count_slots(const attention *r)
{
    return ig_count_softmax_slots(r->gen, &r->s);
}

/* It follows the slots. */
static kir_mbarrier arrivals_of(const attention *r)
{
    int size = r->s.heads * count_slots(r) * ig_softmax_slot_size(&r->s);
    return (kir_mbarrier){r->array, kir_word(r->gen->b, (uint32_t)size)};
}

static void send(const attention *r, kir_val slot, const kir_val *floats)
{
    kir_builder *b = r->gen->b;
    kir_val words[4];
    for (int i = 0; i < 4; i++)
        words[i] = kir_op1(b, KIR_FLOAT_TO_BITS, floats[i]);
    if (r->s.parts > 1)
        kir_remote_store(b, kir_word(b, 0), slot, kir_vector(b, words, 4), arrivals_of(r));
    else
        kir_shared_store(b, r->array, slot, kir_vector(b, words, 4));
}

/* Merges the thread groups of a subgroup, and leaves the results in their slot. */
static void publish(const attention *r, int number)
{
    kir_builder *b = r->gen->b;
    const head *h = &r->heads[number];
    ig_thread_group neighbours = {r->s.thread_group, ig_count_neighbours(r->gen, &r->s)};
    kir_val own = kir_get(b, h->maximum),
            maximum = ig_gen_maximum(r->gen, neighbours, own, NULL, 0);
    kir_val factor = ig_softmax_weight(b, own, maximum), sums[ELEMENTS];
    ig_reg parts[ELEMENTS + 1] = {0};
    for (int i = 0; i <= ELEMENTS; i++)
        parts[i].low =
            kir_op2(b, KIR_FMUL, kir_get(b, i < ELEMENTS ? h->sums[i] : h->total), factor);
    ig_gen_combine(r->gen, neighbours, IG_OP_ADD, INGOT_FLOAT32, parts, ELEMENTS + 1);
    for (int element = 0; element < ELEMENTS; element++)
        sums[element] = parts[element].low;
    uint32_t count = (uint32_t)neighbours.count, size = (uint32_t)ig_softmax_slot_size(&r->s);
    kir_val slot = kir_mad(b, r->part, (uint32_t)(count_slots(r) / r->s.parts),
                           kir_opk(b, KIR_UDIV, r->thread_group, count));
    slot =
        kir_opk(b, KIR_MUL, kir_opk(b, KIR_ADD, slot, (uint32_t)(number * count_slots(r))), size);
    KIR_IF (b, kir_opk(b, KIR_EQ, kir_opk(b, KIR_UMOD, r->thread_group, count), 0)) {
        kir_val at = kir_add(b, slot, kir_opk(b, KIR_UDIV, r->first_element, 4));
        send(r, at, sums);
        send(r, kir_opk(b, KIR_ADD, at, 1), sums + 4);
        KIR_IF (b, kir_opk(b, KIR_EQ, r->first_element, 0))
            send(r, kir_opk(b, KIR_ADD, slot, size - 1),
                 (kir_val[]){maximum, parts[ELEMENTS].low, maximum, maximum});
    }
}

/* Merges a head's slots and stores the result. Each thread takes four columns. */
static void merge(const attention *r)
{
    kir_builder *b = r->gen->b;
    int slots = count_slots(r);
    uint32_t size = (uint32_t)ig_softmax_slot_size(&r->s);
    kir_val number =
        kir_opk(b, KIR_UMOD, kir_opk(b, KIR_UDIV, kir_thread_index(b), size), (uint32_t)r->s.heads);
    kir_val start = kir_opk(b, KIR_MUL, number, (uint32_t)slots * size);
    kir_val quad = kir_opk(b, KIR_UMOD, kir_thread_index(b), size);
    kir_val maximum = kir_float(b, -INFINITY), total = kir_float(b, 0);
    kir_val sums[4] = {total, total, total, total},
            (*scales)[4] = ig_alloc(r->gen->arena, (size_t)slots, sizeof *scales);
    for (int i = 0; i < slots; i++) {
        ig_load_quad(b, r->array, kir_opk(b, KIR_ADD, start, (uint32_t)(i + 1) * size - 1),
                     scales[i]);
        maximum = kir_op2(b, KIR_FMAX, maximum, scales[i][0]);
    }
    for (int i = 0; i < slots; i++) {
        kir_val part[4], factor = ig_softmax_weight(b, scales[i][0], maximum);
        ig_load_quad(b, r->array, kir_opk(b, KIR_ADD, kir_add(b, start, quad), (uint32_t)i * size),
                     part);
        total = kir_op3(b, KIR_FMA, scales[i][1], factor, total);
        for (int element = 0; element < 4; element++)
            sums[element] = kir_op3(b, KIR_FMA, part[element], factor, sums[element]);
    }
    ig_point query = *r->heads[0].query;
    query.vars[IG_VAR_BATCH] = kir_add(b, query.vars[IG_VAR_BATCH], number);
    ig_finish_attention(&query, kir_opk(b, KIR_MUL, quad, 4), 4, sums,
                        (ig_softmax_state){maximum, total}, kir_bool(b, true));
}

static void finish(const attention *r)
{
    kir_builder *b = r->gen->b;
    if (r->s.parts > 1)
        kir_cluster_wait(b);
    for (int h = 0; h < r->s.heads; h++)
        publish(r, h);
    if (r->s.parts == 1)
        kir_barrier(b);
    uint32_t threads = (uint32_t)(r->s.heads * ig_softmax_slot_size(&r->s));
    KIR_IF (b, kir_and(b, kir_opk(b, KIR_EQ, r->part, 0),
                       kir_opk(b, KIR_ULT, kir_thread_index(b), threads))) {
        if (r->s.parts > 1)
            kir_mbarrier_wait(b, arrivals_of(r), kir_word(b, 0));
        merge(r);
    }
}

/* ---- The kernel ---- */

static void start_cluster(const attention *r)
{
    kir_builder *b = r->gen->b;
    kir_mbarrier arrivals = arrivals_of(r);
    kir_val is_first = kir_opk(b, KIR_EQ, kir_thread_index(b), 0);
    KIR_IF (b, is_first)
        kir_mbarrier_init(b, arrivals, 1);
    kir_barrier(b);
    int size = r->s.heads * count_slots(r) * ig_softmax_slot_size(&r->s);
    KIR_IF (b, kir_and(b, is_first, kir_opk(b, KIR_EQ, r->part, 0)))
        kir_mbarrier_arrive(b, arrivals, IG_VECTOR_BYTES * (uint32_t)size);
    kir_cluster_arrive(b);
    kir_await_previous_kernel(b);
}

static void start_head(attention *r, const kir_val *firsts, int number)
{
    kir_builder *b = r->gen->b;
    head *h = &r->heads[number];
    h->query = ig_point_create(r->gen, IG_VAR_M, 1, IG_VAR_KEY);
    h->query->vars[IG_VAR_BATCH] = kir_opk(b, KIR_ADD, firsts[IG_VAR_BATCH], (uint32_t)number);
    h->query->vars[IG_VAR_M] = firsts[IG_VAR_M];
    read_vector(r, h, &r->operands.q, kir_word(b, 0), kir_bool(b, true), h->q);
    ig_point_hoist(h->query, r->gen->group->score);
    h->maximum = kir_local(b, kir_float(b, -INFINITY));
    h->total = kir_local(b, kir_float(b, 0));
    for (int element = 0; element < ELEMENTS; element++)
        h->sums[element] = kir_local(b, kir_float(b, 0));
}

static void start(attention *r)
{
    ig_gen *gen = r->gen;
    kir_builder *b = gen->b;
    const ig_row_attention_schedule *s = &r->s;
    kir_val firsts[IG_VAR_GATHERED];
    const int vars[] = {IG_VAR_KEY, IG_VAR_M, IG_VAR_BATCH}, skipped = s->parts == 1;
    const int64_t tiles[] = {gen->group->extents[IG_VAR_KEY] / s->parts, 1, s->heads};
    ig_gen_grid(gen, 3 - skipped, vars + skipped, tiles + skipped, firsts);
    ig_gen_skip_padding(gen, 2, vars + 1, tiles + 1, firsts);
    r->part =
        skipped ? kir_word(b, 0) : kir_opk(b, KIR_UDIV, firsts[IG_VAR_KEY], (uint32_t)tiles[0]);
    r->array = kir_shared_array(b, 4, (uint32_t)ig_row_attention_shared_size(gen, s));
    if (s->parts > 1)
        start_cluster(r);
    r->thread_group = kir_opk(b, KIR_UDIV, kir_thread_index(b), (uint32_t)s->thread_group);
    r->first_element = kir_opk(
        b, KIR_MUL, kir_opk(b, KIR_UMOD, kir_thread_index(b), (uint32_t)s->thread_group), ELEMENTS);
    ig_heads *o = &r->operands;
    o->q = (ig_operand){.expr = gen->group->a,
                        .outer_var = IG_VAR_M,
                        .k_var = IG_VAR_K,
                        .is_along_k = true,
                        .outer = 1};
    o->q.k = o->k.k = o->v.outer = s->thread_group * ELEMENTS;
    o->k.outer = o->v.k = s->threads / s->thread_group * s->keys * s->parts;
    for (int h = 0; h < s->heads; h++)
        start_head(r, firsts, h);
}

bool ig_gen_attention_by_rows(ig_gen *gen, const ig_heads *heads)
{
    attention r = {.gen = gen, .operands = *heads};
    const ig_row_attention_schedule *s = &r.s;
    if (!ig_schedule_row_attention(gen, heads, &r.s))
        return false;
    ig_gen_start(gen,
                 (kir_config){.threads = (uint32_t)s->threads,
                              .subgroup_size = gen->limits->subgroup_size,
                              .cluster_size = s->parts > 1 ? (uint32_t)s->parts : 0,
                              .resident_groups = gen->limits->features & IG_FEATURE_FRAGMENTS
                                                     ? (uint32_t)ig_resident_attention_groups(s)
                                                     : 0});
    gen->launch->schedule = ig_format(
        gen->arena, "%d threads per %s, %d per key, unrolled %dx%s", s->threads,
        s->heads > 1 ? ig_format(gen->arena, "%d heads", s->heads) : "query", s->thread_group,
        s->keys, s->parts > 1 ? ig_format(gen->arena, ", keys in %d", s->parts) : "");
    start(&r);
    ig_key_range keys =
        ig_gen_key_range(gen, r.heads[0].query->vars, 1, r.operands.k.outer, r.array);
    KIR_FOR (gen->b, key, keys.first, keys.end, kir_word(gen->b, (uint32_t)r.operands.k.outer))
        attend_to_keys(&r, key, keys.end);
    finish(&r);
    ig_gen_finish(gen);
    return true;
}
