/* Sorts. Each element becomes an unsigned key, and a task merge-sorts the keys of a few rows. */
#include <math.h>
#include <string.h>

#include "cpu/block.h"

enum { TASK_ELEMENTS = 4 << 10, SPARE_ENTRIES = 256, INSERTED_RUN = 8 };

typedef struct entry {
    uint64_t key;
    int32_t position;
} entry;

typedef struct sort_plan {
    const ig_group *group;
    ig_block elements, results;
    int64_t capacity; /* of each of the two lists of entries */
    size_t lists;
} sort_plan;

/* The entries of one row that may still be among its top N. */
typedef struct candidates {
    entry *entries, *spare;
    ig_cancel_scope *cancel;
    int64_t count;
    bool has_enough; /* if so, a new entry must beat the Nth */
} candidates;

static uint64_t key_of(ingot_type type, ig_scalar x)
{
    const uint64_t top = IG_BIT(63), bits = (uint64_t)x.integer;
    if (type != INGOT_FLOAT64)
        return type == INGOT_UINT64 ? bits : bits ^ top;
    if (isnan(x.real))
        return UINT64_MAX;
    uint64_t magnitude = bits & ~top; /* so that the two zeros get one key */
    return bits & top ? top - magnitude : top + magnitude;
}

static void merge(entry *to, const entry *first, const entry *middle, const entry *end)
{
    const entry *second = middle;
    while (first < middle && second < end) {
        bool takes_second = second->key < first->key;
        *to++ = *(takes_second ? second : first);
        second += takes_second;
        first += !takes_second;
    }
    memcpy(to, first < middle ? first : second,
           (size_t)((middle - first) + (end - second)) * sizeof *to);
}

static void sort_candidates(candidates *c)
{
    for (int64_t i = 0; i < c->count; i++) {
        entry own = c->entries[i];
        int64_t at = i;
        for (; at % INSERTED_RUN != 0 && own.key < c->entries[at - 1].key; at--)
            c->entries[at] = c->entries[at - 1];
        c->entries[at] = own;
    }
    for (int64_t run = INSERTED_RUN; run < c->count; run *= 2) {
        if (run >= TASK_ELEMENTS && ig_is_cancelled(c->cancel))
            return;
        entry *from = c->entries;
        for (int64_t at = 0; at < c->count; at += 2 * run)
            merge(c->spare + at, from + at, from + ig_min(at + run, c->count),
                  from + ig_min(at + 2 * run, c->count));
        c->entries = c->spare;
        c->spare = from;
    }
}

static void add_candidates(const sort_plan *plan, candidates *c, const ig_scalar *elements,
                           ig_range positions)
{
    int64_t wanted = plan->group->extents[IG_VAR_N];
    uint64_t flip = plan->group->op == IG_OP_MAX ? UINT64_MAX : 0;
    for (int64_t i = 0; i < positions.count; i++) {
        uint64_t key = key_of(plan->elements.type, elements[i]) ^ flip;
        if (c->has_enough && key >= c->entries[wanted - 1].key)
            continue;
        if (c->count == plan->capacity) {
            sort_candidates(c);
            c->count = wanted;
            c->has_enough = true;
        }
        c->entries[c->count++] = (entry){key, (int32_t)(positions.first + i)};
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
    const ig_scalar *elements = NULL;
    for (int64_t row = 0; row < ranges[IG_VAR_M].count; row++) {
        candidates c = {.entries = lists, .spare = lists + plan->capacity, .cancel = frame->cancel};
        for (int64_t i = 0; i * span < extents[IG_VAR_K]; i++) {
            if (i > 0 && ig_is_cancelled(frame->cancel))
                return;
            ranges[IG_VAR_K] = ig_block_range(extents[IG_VAR_K], span, i);
            elements = row == 0 ? ig_block_run(&plan->elements, frame, ranges) : elements + span;
            add_candidates(plan, &c, elements, ranges[IG_VAR_K]);
        }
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
    plan->elements =
        ig_block_make(routine, group->a, ig_scalar_type(group->exprs[group->a].type), spans);
    plan->results = ig_block_make(
        routine, IG_EPILOGUE, INGOT_INT32,
        (int64_t[IG_VAR_GATHERED]){[IG_VAR_M] = spans[IG_VAR_M], [IG_VAR_N] = wanted});
    plan->capacity = ig_min(group->extents[IG_VAR_K], 2 * wanted + SPARE_ENTRIES);
    plan->lists = ig_reserve_local(routine, 2 * plan->capacity * (int64_t)sizeof(entry));
    routine->task_count = ig_count_tasks(group, spans, IG_BIT(IG_VAR_M));
    routine->run_task = run_task;
    routine->plan = plan;
}
