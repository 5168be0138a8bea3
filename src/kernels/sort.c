/* The generators for sorts. A workgroup merge-sorts a short row in shared memory, or makes one tile
 * of the merge of a long row's two sorted halves.
 *
 * Both merge as in Green, McColl and Bader's merge path: each thread finds by binary search where
 * its few results start in the two runs, and then merges those by itself. Ties go to the first run,
 * so the sorts are stable. */
#include "graph/sort_tile.h"
#include "kernels/thread_layout.h"

enum { MIN_THREADS = 128, MERGE_THREADS = 256, QUICK_ELEMENTS = 3, MAX_KEY_WORDS = 2 };

/* Keys are unsigned and ascending, with the least significant word first. */
typedef struct entry {
    kir_val key[MAX_KEY_WORDS], position;
} entry;

typedef struct sorter {
    ig_gen *gen;
    ig_thread_layout layout; /* a thread group has one row, or one tile of it */
    int key_words, elements; /* of a thread */
    kir_shared keys[MAX_KEY_WORDS], positions;
    uint32_t capacity; /* of each of those arrays */
} sorter;

/* Two sorted runs that lie side by side. */
typedef struct runs {
    kir_val first, second, end;
} runs;

/* ---- Entries ---- */

/* Done on the bits, so that a device that flushes subnormals still orders them. */
static kir_val order_float(kir_builder *b, kir_val x)
{
    const uint32_t sign = 1U << 31, infinity = 0x7f800000;
    kir_val bits = kir_op1(b, KIR_FLOAT_TO_BITS, x), size = kir_opk(b, KIR_AND, bits, ~sign);
    kir_val ordered = kir_select(b, kir_opk(b, KIR_ULT, bits, sign), kir_opk(b, KIR_OR, size, sign),
                                 kir_op2(b, KIR_SUB, kir_word(b, sign), size));
    return kir_select(b, kir_opk(b, KIR_ULT, size, infinity + 1), ordered, kir_word(b, UINT32_MAX));
}

static ig_point *point_at(const sorter *s, int var, kir_val value, kir_val exists)
{
    ig_point *p = ig_thread_layout_point(s->gen, &s->layout, var, 1);
    p->vars[var] = value;
    p->active = kir_and(s->gen->b, p->active, exists);
    return p;
}

/* From the operand. Where `exists` is false, it has the last of all keys. */
static entry load_entry(const sorter *s, kir_val position, kir_val exists)
{
    kir_builder *b = s->gen->b;
    const ig_group *group = s->gen->group;
    ingot_type type = group->exprs[group->a].type;
    ig_reg x = ig_point_eval(point_at(s, IG_VAR_K, position, exists), group->a)[0];
    entry e = {{ig_gen_to_word(b, x.low), x.high}, position};
    kir_val *top = &e.key[s->key_words - 1];
    if (type == INGOT_FLOAT32)
        *top = order_float(b, x.low);
    else if (ig_type_is_signed(type))
        *top = kir_opk(b, KIR_XOR, *top, 1U << 31);
    for (int w = 0; w < s->key_words; w++) {
        kir_val word = group->op == IG_OP_MAX ? kir_op1(b, KIR_NOT, e.key[w]) : e.key[w];
        e.key[w] = kir_select(b, exists, word, kir_word(b, UINT32_MAX));
    }
    return e;
}

/* From shared memory. A slot that does not exist gives some other entry. */
static entry read_entry(const sorter *s, kir_val slot, kir_val exists)
{
    kir_builder *b = s->gen->b;
    slot = kir_select(b, exists, slot, kir_word(b, 0));
    entry e = {.position = kir_shared_load(b, s->positions, slot)};
    for (int w = 0; w < s->key_words; w++)
        e.key[w] = kir_shared_load(b, s->keys[w], slot);
    return e;
}

/* Waits until the arrays' old contents have been read, and until the new ones can be. */
static void write_entries(const sorter *s, const entry *entries, kir_val slot, uint32_t step)
{
    kir_builder *b = s->gen->b;
    kir_barrier(b);
    for (int i = 0; i < s->elements; i++, slot = kir_opk(b, KIR_ADD, slot, step)) {
        kir_shared_store(b, s->positions, slot, entries[i].position);
        for (int w = 0; w < s->key_words; w++)
            kir_shared_store(b, s->keys[w], slot, entries[i].key[w]);
    }
    kir_barrier(b);
}

static kir_val is_less(const sorter *s, entry x, entry y)
{
    kir_builder *b = s->gen->b;
    kir_val result = kir_op2(b, KIR_ULT, x.key[0], y.key[0]);
    for (int w = 1; w < s->key_words; w++)
        result = kir_select(b, kir_op2(b, KIR_EQ, x.key[w], y.key[w]), result,
                            kir_op2(b, KIR_ULT, x.key[w], y.key[w]));
    return result;
}

static entry choose(const sorter *s, kir_val condition, entry x, entry y)
{
    x.position = kir_select(s->gen->b, condition, x.position, y.position);
    for (int w = 0; w < s->key_words; w++)
        x.key[w] = kir_select(s->gen->b, condition, x.key[w], y.key[w]);
    return x;
}

/* ---- Merging ---- */

/* How many of the first `rank` results come from the first run. That run is shorter than
 * 2^steps. */
static kir_val find_split(const sorter *s, entry (*get)(const sorter *, kir_val, kir_val), runs r,
                          kir_val rank, kir_val steps)
{
    kir_builder *b = s->gen->b;
    kir_val most_second = kir_op2(b, KIR_UMIN, rank, kir_op2(b, KIR_SUB, r.end, r.second));
    kir_var low = kir_local(b, kir_op2(b, KIR_SUB, rank, most_second));
    kir_var high = kir_local(b, kir_op2(b, KIR_UMIN, rank, kir_op2(b, KIR_SUB, r.second, r.first)));
    KIR_FOR (b, step, kir_word(b, 0), steps, kir_word(b, 1)) {
        kir_val from = kir_get(b, low), to = kir_get(b, high);
        kir_val is_open = kir_op2(b, KIR_ULT, from, to);
        kir_val middle = kir_opk(b, KIR_USHR, kir_add(b, from, to), 1);
        kir_val next = kir_opk(b, KIR_ADD, middle, 1);
        entry first = get(s, kir_add(b, r.first, middle), is_open);
        entry second = get(s, kir_op2(b, KIR_SUB, kir_add(b, r.second, rank), next), is_open);
        kir_val takes_more = kir_and(b, is_open, kir_op1(b, KIR_NOT, is_less(s, second, first)));
        kir_set(b, low, kir_select(b, takes_more, next, from));
        kir_set(b, high, kir_select(b, takes_more, to, middle));
    }
    return kir_get(b, low);
}

/* The thread's results from `rank` on, of runs in shared memory. */
static void merge(const sorter *s, runs r, kir_val rank, kir_val steps, entry *results)
{
    kir_builder *b = s->gen->b;
    kir_val taken = find_split(s, read_entry, r, rank, steps), last = kir_word(b, s->capacity - 1);
    kir_val slots[] = {kir_add(b, r.first, taken),
                       kir_add(b, r.second, kir_op2(b, KIR_SUB, rank, taken))};
    entry heads[2];
    for (int side = 0; side < 2; side++)
        heads[side] = read_entry(s, kir_op2(b, KIR_UMIN, slots[side], last), kir_bool(b, true));
    for (int i = 0; i < s->elements; i++) {
        kir_val lacks_first = kir_op1(b, KIR_NOT, kir_op2(b, KIR_ULT, slots[0], r.second));
        kir_val is_second =
            kir_and(b, kir_op2(b, KIR_ULT, slots[1], r.end),
                    kir_op2(b, KIR_OR, lacks_first, is_less(s, heads[1], heads[0])));
        results[i] = choose(s, is_second, heads[1], heads[0]);
        kir_val slot = kir_opk(b, KIR_ADD, kir_select(b, is_second, slots[1], slots[0]), 1);
        entry next = read_entry(s, kir_op2(b, KIR_UMIN, slot, last), kir_bool(b, true));
        slots[0] = kir_select(b, is_second, slots[0], slot);
        slots[1] = kir_select(b, is_second, slot, slots[1]);
        heads[0] = choose(s, is_second, heads[0], next);
        heads[1] = choose(s, is_second, next, heads[1]);
    }
}

/* ---- The kernels ---- */

static void make_arrays(sorter *s, int threads)
{
    s->capacity = (uint32_t)(threads * s->elements);
    s->positions = kir_shared_array(s->gen->b, 1, s->capacity);
    for (int w = 0; w < s->key_words; w++)
        s->keys[w] = kir_shared_array(s->gen->b, 1, s->capacity);
}

/* Of the thread's element `i`, where adjacent threads take adjacent elements. */
static kir_val strided_offset(const sorter *s, int i)
{
    return kir_opk(s->gen->b, KIR_ADD, s->layout.member, (uint32_t)(i * s->layout.thread_group));
}

/* The positions from `slot` on are the results from `column` on. The epilogue usually gathers, so
 * all its loads start before the first store. */
static void store_results(const sorter *s, kir_val slot, kir_val column)
{
    ig_gen *gen = s->gen;
    kir_builder *b = gen->b;
    const ig_group *group = gen->group;
    int64_t needed = ig_ceil_div(group->extents[IG_VAR_N], s->layout.thread_group);
    int count = gen->is_parametric ? s->elements : (int)ig_min(needed, s->elements);
    ig_point *points[IG_SORT_THREAD_ELEMENTS];
    ig_reg results[IG_SORT_THREAD_ELEMENTS] = {0};
    for (int i = 0; i < count; i++) {
        kir_val offset = strided_offset(s, i), own = kir_add(b, column, offset);
        points[i] =
            point_at(s, IG_VAR_N, own, kir_op2(b, KIR_ULT, own, ig_gen_extent(gen, IG_VAR_N)));
        results[i].low = kir_shared_load(b, s->positions, kir_add(b, slot, offset));
        ig_point_prepare_stores(points[i], &results[i]);
    }
    for (int i = 0; i < count; i++)
        ig_point_store_results(points[i], &results[i]);
}

/* By odd-even transposition, which is stable since it swaps only neighbours. */
static void sort_in_registers(const sorter *s, entry *entries)
{
    for (int round = 0; round < s->elements; round++) {
        for (entry *e = entries + round % 2; e + 1 < entries + s->elements; e += 2) {
            kir_val swaps = is_less(s, e[1], e[0]);
            entry lower = choose(s, swaps, e[1], e[0]);
            e[1] = choose(s, swaps, e[0], e[1]);
            e[0] = lower;
        }
    }
}

static void gen_row_sort(sorter *s, int64_t most_threads)
{
    ig_gen *gen = s->gen;
    int64_t length = gen->group->extents[IG_VAR_K];
    /* With cores to spare, a row is sorted sooner by more threads. */
    int each =
        gen->nominal[IG_VAR_M] <= gen->limits->cores ? QUICK_ELEMENTS : IG_SORT_THREAD_ELEMENTS;
    int thread_group = (int)ig_min(ig_ceil_pow2(ig_ceil_div(length, each)), most_threads);
    int threads = (int)ig_clamp(MIN_THREADS, thread_group, most_threads);
    s->elements = (int)ig_ceil_div(length, thread_group) | 1;
    if (s->elements > IG_SORT_THREAD_ELEMENTS) /* the plan counted on a larger workgroup */
        ig_raise(gen->arena, INGOT_UNSUPPORTED, "%d threads cannot sort a row of %" PRId64, threads,
                 length);
    s->layout = (ig_thread_layout){
        .count = 1, .vars = {IG_VAR_M}, .width = 1, .vectors = 1, .thread_group = thread_group};
    ig_gen_thread_layout(gen, threads, &s->layout);
    gen->launch->schedule = ig_format(gen->arena, "%d threads, %d per row, %d elements each",
                                      threads, thread_group, s->elements);
    make_arrays(s, threads);
    kir_builder *b = gen->b;
    kir_val thread = kir_thread_index(b), elements = kir_word(b, (uint32_t)s->elements);
    kir_val own = kir_op2(b, KIR_MUL, thread, elements), one = kir_word(b, 1);
    kir_val row = kir_op2(b, KIR_MUL, kir_op2(b, KIR_SUB, thread, s->layout.member), elements);
    entry entries[IG_SORT_THREAD_ELEMENTS] = {0};
    for (int i = 0; i < s->elements; i++) {
        kir_val position = strided_offset(s, i);
        entries[i] =
            load_entry(s, position, kir_op2(b, KIR_ULT, position, ig_gen_extent(gen, IG_VAR_K)));
    }
    write_entries(s, entries, kir_add(b, row, s->layout.member), (uint32_t)thread_group);
    for (int i = 0; i < s->elements; i++)
        entries[i] = read_entry(s, kir_opk(b, KIR_ADD, own, (uint32_t)i), kir_bool(b, true));
    sort_in_registers(s, entries);
    write_entries(s, entries, own, 1);
    kir_val rounds = kir_word(b, (uint32_t)__builtin_ctz((unsigned)thread_group));
    KIR_FOR (b, round, kir_word(b, 0), rounds, one) {
        kir_val run = kir_op2(b, KIR_SHL, elements, round), level = kir_add(b, round, one);
        kir_val leader = kir_op2(b, KIR_SHL, kir_op2(b, KIR_USHR, thread, level), level);
        kir_val first = kir_op2(b, KIR_MUL, leader, elements), second = kir_add(b, first, run);
        kir_val steps =
            kir_opk(b, KIR_ADD, round, 32 - (uint32_t)__builtin_clz((unsigned)s->elements));
        merge(s, (runs){first, second, kir_add(b, second, run)}, kir_op2(b, KIR_SUB, own, first),
              steps, entries);
        write_entries(s, entries, own, 1);
    }
    store_results(s, row, kir_word(b, 0));
}

/* Two threads search the whole row for the tile's two ends. Gives the runs that it is made of, as
 * they will lie in shared memory, and sets where each starts in the row. */
static runs find_tile(const sorter *s, kir_val *firsts, kir_val *seconds)
{
    ig_gen *gen = s->gen;
    kir_builder *b = gen->b;
    int64_t length = gen->group->extents[IG_VAR_K] / 2;
    kir_val half = ig_gen_number(gen, s, 0, length), zero = kir_word(b, 0);
    kir_val steps = ig_gen_number(gen, s, 1, 64 - __builtin_clzll((uint64_t)length));
    kir_val start = s->layout.firsts[IG_VAR_N], member = s->layout.member;
    kir_val end =
        kir_op2(b, KIR_UMIN, kir_opk(b, KIR_ADD, start, s->capacity), ig_gen_extent(gen, IG_VAR_N));
    kir_shared splits = kir_shared_array(b, 1, 2);
    KIR_IF (b, kir_opk(b, KIR_ULT, member, 2)) {
        kir_val rank = kir_select(b, kir_opk(b, KIR_EQ, member, 0), start, end);
        runs halves = {zero, half, kir_add(b, half, half)};
        kir_shared_store(b, splits, member, find_split(s, load_entry, halves, rank, steps));
    }
    kir_barrier(b);
    *firsts = kir_shared_load(b, splits, zero);
    *seconds = kir_add(b, half, kir_op2(b, KIR_SUB, start, *firsts));
    kir_val first_end = kir_shared_load(b, splits, kir_word(b, 1));
    return (runs){zero, kir_op2(b, KIR_SUB, first_end, *firsts), kir_op2(b, KIR_SUB, end, start)};
}

static void gen_merge(sorter *s, int64_t most_threads)
{
    ig_gen *gen = s->gen;
    int64_t busy = (int64_t)gen->limits->cores * MERGE_THREADS * IG_SORT_THREAD_ELEMENTS;
    bool is_busy = gen->nominal[IG_VAR_M] * gen->nominal[IG_VAR_N] >= busy;
    int threads = (int)ig_min(is_busy ? MERGE_THREADS : MIN_THREADS, most_threads);
    s->elements = is_busy ? IG_SORT_THREAD_ELEMENTS : QUICK_ELEMENTS;
    s->layout = (ig_thread_layout){.count = 2,
                                   .vars = {IG_VAR_N, IG_VAR_M},
                                   .width = threads * s->elements,
                                   .vectors = 1,
                                   .thread_group = threads};
    ig_gen_thread_layout(gen, threads, &s->layout);
    gen->launch->schedule =
        ig_format(gen->arena, "%d threads, merging %d elements each", threads, s->elements);
    make_arrays(s, threads);
    kir_builder *b = gen->b;
    kir_val firsts, seconds;
    runs tile = find_tile(s, &firsts, &seconds);
    entry entries[IG_SORT_THREAD_ELEMENTS] = {0};
    for (int i = 0; i < s->elements; i++) {
        kir_val slot = strided_offset(s, i);
        kir_val base = kir_select(b, kir_op2(b, KIR_ULT, slot, tile.second), firsts,
                                  kir_op2(b, KIR_SUB, seconds, tile.second));
        entries[i] = load_entry(s, kir_add(b, base, slot), kir_op2(b, KIR_ULT, slot, tile.end));
    }
    write_entries(s, entries, s->layout.member, (uint32_t)threads);
    kir_val own = kir_opk(b, KIR_MUL, s->layout.member, (uint32_t)s->elements);
    merge(s, tile, kir_op2(b, KIR_UMIN, own, tile.end),
          kir_word(b, 32 - (uint32_t)__builtin_clz(s->capacity)), entries);
    write_entries(s, entries, own, 1);
    store_results(s, kir_word(b, 0), s->layout.firsts[IG_VAR_N]);
}

void ig_gen_sort(ig_gen *gen)
{
    ingot_type type = gen->group->exprs[gen->group->a].type;
    sorter s = {.gen = gen, .key_words = ingot_type_size(type) == 8 ? 2 : 1};
    (gen->group->merges ? gen_merge : gen_row_sort)(&s, ig_sort_threads(gen->limits, type));
    ig_gen_finish(gen);
}
