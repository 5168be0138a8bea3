/* Sorts. Each element becomes an unsigned key, and a task radix-sorts the keys of a few rows. For
 * top-k it keeps only those that beat the Nth so far. */
#include <math.h>
#include <string.h>

#include "cpu/block.h"

enum {
    TASK_ELEMENTS = 4 << 10,
    MIN_SKIPPING_RATIO = 24, /* of K to N; below it, most vectors hold a candidate */
    SPARE_ENTRIES = 256,
    MAX_INSERTED = 24, /* up to this N, each candidate is inserted in its place */
    MIN_DIGIT_BITS = 4,
    MAX_DIGIT_BITS = 11
};

typedef struct entry {
    uint64_t key;
    int32_t position;
} entry;

typedef struct sort_plan {
    const ig_group *group;
    const ig_isa *isa;
    ig_block elements, results;
    int64_t capacity; /* of each of the two lists of entries */
    size_t keys, lists;
} sort_plan;

/* The entries of one row that may still be among its top N. */
typedef struct candidates {
    entry *entries, *spare;
    ig_cancel_scope *cancel;
    int64_t count;
    bool has_enough; /* if so, a new entry must beat the Nth */
} candidates;

/* The two zeros get one key, and so do all NaNs. */
static void find_keys(const sort_plan *plan, const char *elements, int64_t count, uint64_t *keys)
{
    const uint64_t top = IG_BIT(63), flip = plan->group->op == IG_OP_MAX ? UINT64_MAX : 0;
    const ingot_type type = plan->elements.type;
    for (int64_t i = 0; i < count && type == INGOT_FLOAT32; i++) {
        int32_t bits;
        memcpy(&bits, elements + 4 * i, sizeof bits);
        int32_t size = bits & INT32_MAX, ordered = size > 0x7f800000 ? INT32_MAX
                                                   : bits < 0        ? -size
                                                                     : size;
        keys[i] = (uint32_t)ordered ^ (1U << 31) ^ (uint32_t)flip;
    }
    for (int64_t i = 0; i < count && type != INGOT_FLOAT32; i++) {
        ig_scalar x;
        memcpy(&x, elements + 8 * i, sizeof x);
        uint64_t bits = (uint64_t)x.integer, size = bits & ~top;
        keys[i] = flip ^ (type == INGOT_UINT64  ? bits
                          : type == INGOT_INT64 ? bits ^ top
                          : isnan(x.real)       ? UINT64_MAX
                          : bits & top          ? top - size
                                                : top + size);
    }
}

/* Least significant digit first, over only the bits in which the keys differ. */
static void sort_candidates(candidates *c)
{
    uint64_t differing = 0;
    for (int64_t i = 1; i < c->count; i++)
        differing |= c->entries[i].key ^ c->entries[0].key;
    int bits =
        (int)ig_clamp(62 - __builtin_clzll((uint64_t)c->count | 1), MIN_DIGIT_BITS, MAX_DIGIT_BITS);
    const uint64_t mask = IG_BIT(bits) - 1;
    while (differing && !ig_is_cancelled(c->cancel)) {
        int shift = __builtin_ctzll(differing);
        differing &= ~(mask << shift);
        uint32_t starts[1 << MAX_DIGIT_BITS];
        memset(starts, 0, sizeof *starts << bits);
        entry *from = c->entries, *to = c->spare;
        for (const entry *e = from; e < from + c->count; e++)
            starts[e->key >> shift & mask]++;
        for (uint32_t digit = 0, start = 0; digit <= mask; digit++) {
            start += starts[digit];
            starts[digit] = start - starts[digit];
        }
        for (const entry *e = from; e < from + c->count; e++)
            to[starts[e->key >> shift & mask]++] = *e;
        c->entries = to;
        c->spare = from;
    }
}

static void add_candidate(const sort_plan *plan, candidates *c, entry own)
{
    int64_t wanted = plan->group->extents[IG_VAR_N];
    if (wanted <= MAX_INSERTED) {
        int64_t at = c->has_enough ? wanted - 1 : c->count++;
        /* By fields, since the processor stalls on a copy of a struct that was just written. */
        for (; at > 0 && own.key < c->entries[at - 1].key; at--) {
            c->entries[at].key = c->entries[at - 1].key;
            c->entries[at].position = c->entries[at - 1].position;
        }
        c->entries[at] = own;
        c->has_enough = c->count == wanted;
        return;
    }
    if (c->count == plan->capacity) {
        sort_candidates(c);
        c->count = wanted;
        c->has_enough = true;
    }
    c->entries[c->count++] = own;
}

static void add_candidates(const sort_plan *plan, candidates *c, const uint64_t *keys,
                           ig_range positions)
{
    for (int64_t i = 0; i < positions.count; i++) {
        if (c->has_enough) {
            uint64_t bound = c->entries[plan->group->extents[IG_VAR_N] - 1].key;
            while (i < positions.count && keys[i] >= bound)
                i++;
        }
        if (i < positions.count)
            add_candidate(plan, c, (entry){keys[i], (int32_t)(positions.first + i)});
    }
}

/* The float32 that has this key, negated if the smallest are wanted. */
static float bound_of(const sort_plan *plan, uint64_t key)
{
    const int32_t ordered = (int32_t)(~(uint32_t)key ^ (1U << 31)) + (plan->group->op != IG_OP_MAX);
    return ig_bits_float(ordered < 0 ? (uint32_t)-ordered | 1U << 31 : (uint32_t)ordered);
}

/* Once there are enough candidates, most float32 are ruled out a vector at a time. */
static void add_elements(const sort_plan *plan, candidates *c, const char *elements, uint64_t *keys,
                         ig_range positions)
{
    const int64_t wanted = plan->group->extents[IG_VAR_N];
    const bool skips = plan->elements.type == INGOT_FLOAT32 &&
                       wanted * MIN_SKIPPING_RATIO < plan->group->extents[IG_VAR_K];
    const float sign = plan->group->op == IG_OP_MAX ? 1 : -1;
    for (int64_t at = 0, count; at < positions.count; at += count) {
        count = positions.count - at;
        if (skips && c->has_enough) {
            at += plan->isa->find_above(elements + 4 * at, count, sign,
                                        bound_of(plan, c->entries[wanted - 1].key));
            count = at + plan->isa->lanes <= positions.count ? 1 : positions.count - at;
        } else if (skips) {
            count =
                ig_min(count, (wanted <= MAX_INSERTED ? wanted : plan->capacity + 1) - c->count);
        }
        find_keys(plan, elements + 4 * at, count, keys);
        add_candidates(plan, c, keys, (ig_range){positions.first + at, count});
    }
}

/* A task has either whole rows in one block, or one row in several. */
static void run_task(const void *context, ig_frame *frame, int64_t task)
{
    const sort_plan *plan = context;
    const int64_t *extents = plan->group->extents, span = plan->elements.spans[IG_VAR_K];
    ig_range ranges[IG_VAR_GATHERED];
    ig_task_ranges(plan->group, plan->elements.spans, IG_BIT(IG_VAR_M), task, ranges);
    entry *lists = (entry *)(frame->locals + plan->lists);
    int32_t *results = (int32_t *)(frame->locals + plan->results.offset);
    uint64_t *keys = (uint64_t *)(frame->locals + plan->keys);
    const char *elements = NULL;
    for (int64_t row = 0; row < ranges[IG_VAR_M].count; row++) {
        candidates c = {.entries = lists, .spare = lists + plan->capacity, .cancel = frame->cancel};
        for (int64_t i = 0; i * span < extents[IG_VAR_K]; i++) {
            if (i > 0 && ig_is_cancelled(frame->cancel))
                return;
            ranges[IG_VAR_K] = ig_block_range(extents[IG_VAR_K], span, i);
            elements = row == 0 ? ig_block_run(&plan->elements, frame, ranges)
                                : elements + (size_t)plan->elements.strides[IG_VAR_M] *
                                                 ingot_type_size(plan->elements.type);
            add_elements(plan, &c, elements, keys, ranges[IG_VAR_K]);
        }
        if (extents[IG_VAR_N] > MAX_INSERTED)
            sort_candidates(&c);
        for (int64_t column = 0; column < extents[IG_VAR_N]; column++)
            *results++ = c.entries[column].position;
    }
    ig_block_run(&plan->results, frame, ranges);
}

void ig_prepare_sort(ig_cpu_routine *routine)
{
    const ig_group *group = routine->group;
    int64_t spans[IG_VAR_GATHERED] = {0}, wanted = group->extents[IG_VAR_N];
    ig_block_spans(group, (int[]){IG_VAR_BATCH, IG_VAR_M, IG_VAR_K}, TASK_ELEMENTS, spans);
    sort_plan *plan = IG_NEW(routine->arena, sort_plan, 1);
    plan->group = group;
    ingot_type type = group->exprs[group->a].type;
    plan->isa = routine->isa;
    plan->elements = ig_block_make_in_place(
        routine, group->a, type == INGOT_FLOAT32 ? type : ig_scalar_type(type), spans);
    plan->keys = ig_reserve_local(routine, spans[IG_VAR_K] * (int64_t)sizeof(uint64_t));
    plan->results = ig_block_make(
        routine, IG_EPILOGUE, INGOT_INT32,
        (int64_t[IG_VAR_GATHERED]){[IG_VAR_M] = spans[IG_VAR_M], [IG_VAR_N] = wanted});
    plan->capacity = ig_min(group->extents[IG_VAR_K], 2 * wanted + SPARE_ENTRIES);
    plan->lists = ig_reserve_local(routine, 2 * plan->capacity * (int64_t)sizeof(entry));
    routine->task_count = ig_count_tasks(group, spans, IG_BIT(IG_VAR_M));
    routine->run_task = run_task;
    routine->plan = plan;
}
