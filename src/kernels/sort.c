/* The generators for sorts: a bitonic network in shared memory, and a merge of two sorted halves.
 * Both compare unsigned keys that end with the element's position, which makes them stable. */
#include "kernels/thread_layout.h"

enum { MERGE_THREADS = 128, MIN_THREADS = 128, MAX_THREADS = 512, MAX_KEY_WORDS = 3 };

/* The least significant word comes first, and is the position. */
typedef struct sort_key {
    kir_val words[MAX_KEY_WORDS];
    int count;
} sort_key;

static int count_key_words(const ig_group *group)
{
    return ingot_type_size(group->exprs[group->a].type) == 8 ? 3 : 2;
}

/* Done on the bits, so that a device that flushes subnormals still orders them. */
static kir_val order_float(kir_builder *b, kir_val x)
{
    const uint32_t sign = 1U << 31, infinity = 0x7f800000;
    kir_val bits = kir_op1(b, KIR_FLOAT_TO_BITS, x), size = kir_opk(b, KIR_AND, bits, ~sign);
    kir_val ordered = kir_select(b, kir_opk(b, KIR_ULT, bits, sign), kir_opk(b, KIR_OR, size, sign),
                                 kir_op2(b, KIR_SUB, kir_word(b, sign), size));
    return kir_select(b, kir_opk(b, KIR_ULT, size, infinity + 1), ordered, kir_word(b, UINT32_MAX));
}

/* Where `exists` is false it gives a key that follows every real one. */
static sort_key load_key(ig_gen *gen, const ig_thread_layout *thread_layout, kir_val position,
                         kir_val exists)
{
    kir_builder *b = gen->b;
    ingot_type type = gen->group->exprs[gen->group->a].type;
    ig_point *p = ig_thread_layout_point(gen, thread_layout, IG_VAR_K, 1);
    p->vars[IG_VAR_K] = position;
    p->active = kir_and(b, p->active, exists);
    ig_reg x = ig_point_eval(p, gen->group->a)[0];
    sort_key key = {{position, ig_gen_to_word(b, x.low), x.high}, count_key_words(gen->group)};
    kir_val *top = &key.words[key.count - 1];
    if (type == INGOT_FLOAT32)
        *top = order_float(b, x.low);
    else if (ig_type_is_signed(type))
        *top = kir_opk(b, KIR_XOR, *top, 1U << 31);
    for (int w = 1; w < key.count; w++) {
        kir_val word =
            gen->group->op == IG_OP_MAX ? kir_op1(b, KIR_NOT, key.words[w]) : key.words[w];
        key.words[w] = kir_select(b, exists, word, kir_word(b, UINT32_MAX));
    }
    return key;
}

static kir_val precedes(kir_builder *b, sort_key x, sort_key y)
{
    kir_val is_less = kir_op2(b, KIR_ULT, x.words[0], y.words[0]);
    for (int w = 1; w < x.count; w++)
        is_less = kir_select(b, kir_op2(b, KIR_EQ, x.words[w], y.words[w]), is_less,
                             kir_op2(b, KIR_ULT, x.words[w], y.words[w]));
    return is_less;
}

/* ---- Merging ---- */

/* Each thread finds one element of the result, by searching for how many of those before it come
 * from the first half. */
static void gen_merge(ig_gen *gen)
{
    ig_thread_layout s = {
        .count = 2, .vars = {IG_VAR_N, IG_VAR_M}, .width = 1, .vectors = 1, .thread_group = 1};
    ig_gen_thread_layout(gen, MERGE_THREADS, &s);
    gen->launch->schedule = ig_format(gen->arena, "%d threads, merging", MERGE_THREADS);
    kir_builder *b = gen->b;
    int64_t length = gen->group->extents[IG_VAR_K] / 2;
    kir_val half = ig_gen_number(gen, &s, 0, length), rank = s.firsts[IG_VAR_N];
    kir_val steps = ig_gen_number(gen, &s, 1, 64 - __builtin_clzll((uint64_t)length));
    kir_val most = kir_op2(b, KIR_UMIN, rank, half), end = kir_add(b, half, rank);
    kir_var low = kir_local(b, kir_op2(b, KIR_SUB, rank, most)), high = kir_local(b, most);
    KIR_FOR (b, step, kir_word(b, 0), steps, kir_word(b, 1)) {
        kir_val from = kir_get(b, low), to = kir_get(b, high),
                is_open = kir_op2(b, KIR_ULT, from, to);
        kir_val middle = kir_opk(b, KIR_USHR, kir_add(b, from, to), 1);
        kir_val next = kir_opk(b, KIR_ADD, middle, 1);
        sort_key first = load_key(gen, &s, middle, is_open);
        sort_key second = load_key(gen, &s, kir_op2(b, KIR_SUB, end, next), is_open);
        kir_val takes_more = kir_and(b, is_open, precedes(b, first, second));
        kir_set(b, low, kir_select(b, takes_more, next, from));
        kir_set(b, high, kir_select(b, takes_more, to, middle));
    }
    kir_val taken = kir_get(b, low), other = kir_op2(b, KIR_SUB, end, taken);
    kir_val has_first = kir_op2(b, KIR_ULT, taken, half);
    sort_key first = load_key(gen, &s, taken, has_first);
    sort_key second = load_key(gen, &s, other, kir_op2(b, KIR_ULT, other, kir_add(b, half, half)));
    ig_reg position = {
        .low = kir_select(b, kir_and(b, has_first, precedes(b, first, second)), taken, other)};
    ig_point_store_results(ig_thread_layout_point(gen, &s, IG_VAR_N, 1), &position);
}

/* ---- The network ---- */

typedef struct network {
    ig_gen *gen;
    ig_thread_layout thread_layout;
    uint32_t size; /* a row's length, padded to a power of two */
    kir_shared words[MAX_KEY_WORDS];
    kir_val start; /* of the thread group's row in `words` */
} network;

static sort_key read_key(const network *n, kir_val at)
{
    sort_key key = {.count = count_key_words(n->gen->group)};
    for (int w = 0; w < key.count; w++)
        key.words[w] = kir_shared_load(n->gen->b, n->words[w], kir_add(n->gen->b, n->start, at));
    return key;
}

static void write_key(const network *n, kir_val at, sort_key key)
{
    for (int w = 0; w < key.count; w++)
        kir_shared_store(n->gen->b, n->words[w], kir_add(n->gen->b, n->start, at), key.words[w]);
}

/* Orders each element that lacks the bit `distance` with the one whose position differs by `flip`.
 */
static void order_pairs(const network *n, kir_val distance, kir_val flip)
{
    kir_builder *b = n->gen->b;
    KIR_FOR (b, pair, n->thread_layout.member, kir_word(b, n->size / 2),
             kir_word(b, (uint32_t)n->thread_layout.thread_group)) {
        kir_val above = kir_and(b, pair, kir_op2(b, KIR_SUB, kir_word(b, 0), distance));
        kir_val lower = kir_add(b, pair, above), upper = kir_op2(b, KIR_XOR, lower, flip);
        sort_key first = read_key(n, lower);
        sort_key second = read_key(n, upper);
        KIR_IF (b, precedes(b, second, first)) {
            write_key(n, lower, second);
            write_key(n, upper, first);
        }
    }
    kir_barrier(b);
}

static void run_network(const network *n)
{
    kir_builder *b = n->gen->b;
    kir_val zero = kir_word(b, 0), one = kir_word(b, 1);
    KIR_FOR (b, level, zero, kir_word(b, (uint32_t)__builtin_ctz(n->size)), one) {
        KIR_FOR (b, step, zero, kir_add(b, level, one), one) {
            kir_val distance = kir_op2(b, KIR_SHL, one, kir_op2(b, KIR_SUB, level, step));
            /* A level begins by mirroring one sorted run against the next. */
            kir_val mirror = kir_op2(b, KIR_SUB, kir_add(b, distance, distance), one);
            order_pairs(n, distance, kir_select(b, kir_opk(b, KIR_EQ, step, 0), mirror, distance));
        }
    }
}

static void gen_network(ig_gen *gen)
{
    network n = {.gen = gen, .size = (uint32_t)ig_ceil_pow2(gen->group->extents[IG_VAR_K])};
    int64_t most = ig_min(ig_ceil_pow2(gen->limits->max_invocations + 1) / 2, MAX_THREADS);
    int thread_group = (int)ig_min(n.size / 2, most),
        threads = (int)ig_max(thread_group, MIN_THREADS);
    n.thread_layout = (ig_thread_layout){
        .count = 1, .vars = {IG_VAR_M}, .width = 1, .vectors = 1, .thread_group = thread_group};
    ig_gen_thread_layout(gen, threads, &n.thread_layout);
    gen->launch->schedule = ig_format(gen->arena, "%d threads, %d per row", threads, thread_group);
    kir_builder *b = gen->b;
    for (int w = 0; w < count_key_words(gen->group); w++)
        n.words[w] = kir_shared_array(b, 1, (uint32_t)(threads / thread_group) * n.size);
    n.start = kir_opk(b, KIR_MUL, kir_opk(b, KIR_UDIV, kir_thread_index(b), (uint32_t)thread_group),
                      n.size);

    kir_val step = kir_word(b, (uint32_t)thread_group);
    KIR_FOR (b, position, n.thread_layout.member, kir_word(b, n.size), step)
        write_key(&n, position,
                  load_key(gen, &n.thread_layout, position,
                           ig_gen_in_range(gen, IG_VAR_K, position, n.size)));
    kir_barrier(b);
    run_network(&n);
    KIR_FOR (b, column, n.thread_layout.member, ig_gen_extent(gen, IG_VAR_N), step) {
        ig_point *p = ig_thread_layout_point(gen, &n.thread_layout, IG_VAR_N, 1);
        p->vars[IG_VAR_N] = column;
        ig_point_store_results(p, &(ig_reg){.low = read_key(&n, column).words[0]});
    }
}

void ig_gen_sort(ig_gen *gen)
{
    (gen->group->merges ? gen_merge : gen_network)(gen);
    ig_gen_finish(gen);
}
