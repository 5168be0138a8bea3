/* Places barriers between groups, and gives each tensor an offset in the workspace.
 *
 * Groups run in barrier stages: a stage ends where a group reads what the stage wrote, or updates
 * in place what the stage used. A tensor's memory is reused only from the stage after its last
 * reader, so reuse never needs a barrier of its own.
 *
 * Tensors are first placed as they are written, each in the tightest gap. If that wastes memory,
 * they are placed again, the largest first, and the best placement is kept. */
#include <stdlib.h>

#include "plan/heap.h"
#include "plan/passes.h"

uint64_t ig_plan_buffer_bytes(const ig_limits *limits)
{
    uint64_t bytes = limits->max_buffer_bytes < IG_BIT(48) ? limits->max_buffer_bytes : IG_BIT(48);
    return bytes / IG_ALIGNMENT * IG_ALIGNMENT;
}

uint64_t ig_plan_append(ig_arena *arena, const ig_limits *limits, uint64_t *end, uint64_t bytes)
{
    uint64_t buffer = ig_plan_buffer_bytes(limits), offset = *end;
    if (bytes > buffer)
        ig_raise(arena, INGOT_LIMIT_EXCEEDED,
                 "a tensor of %" PRIu64 " bytes is past this device's limit of %" PRIu64, bytes,
                 buffer);
    if (offset % buffer + ig_footprint(bytes) > buffer)
        offset += buffer - offset % buffer;
    *end = offset + ig_footprint(bytes);
    return offset;
}

/* Sets each written tensor's writer and each group's wait. Returns each tensor's last user. */
static size_t *find_barrier_stages(ig_arena *arena, const ig_limits *limits, ig_plan *plan)
{
    bool *waits = IG_NEW(arena, bool, plan->group_count);
    size_t *last_user = IG_NEW(arena, size_t, plan->storage_count);
    /* Barrier stages count from 1. */
    size_t *used_in = IG_NEW(arena, size_t, plan->storage_count), barrier_stage = 1;
    size_t *written_in = IG_NEW(arena, size_t, plan->storage_count);
    for (size_t l = 0; l < plan->loop_count; l++) {
        const ig_plan_loop *loop = &plan->loops[l];
        waits[loop->first] = true;
        waits[loop->end < plan->group_count ? loop->end : loop->first] = true;
    }
    for (size_t i = 0; i < plan->group_count; i++) {
        const ig_group_tensor *tensors = plan->groups[i].tensors;
        waits[i] |= limits->is_cpu; /* it runs one group at a time, and so frees memory sooner */
        for (int t = 0; t < plan->groups[i].tensor_count; t++) {
            size_t s = tensors[t].storage;
            waits[i] |= tensors[t].is_updated
                            ? used_in[s] == barrier_stage
                            : !tensors[t].is_written && written_in[s] == barrier_stage;
        }
        barrier_stage += waits[i];
        for (int t = 0; t < plan->groups[i].tensor_count; t++) {
            size_t s = tensors[t].storage;
            last_user[s] = i;
            used_in[s] = barrier_stage;
            if (tensors[t].is_written) {
                written_in[s] = barrier_stage;
                plan->storages[s].writer = i;
            }
        }
    }
    plan->waits = waits;
    return last_user;
}

/* What was written before a loop and is used in it must last until its last iteration has ended. */
static void keep_through_loops(ig_arena *arena, const ig_plan *plan, size_t *last_user)
{
    size_t *first_user = IG_NEW(arena, size_t, plan->storage_count);
    for (size_t i = plan->group_count; i-- > 0;) {
        for (int t = 0; t < plan->groups[i].tensor_count; t++)
            first_user[plan->groups[i].tensors[t].storage] = i;
    }
    for (size_t l = 0; l < plan->loop_count; l++) {
        const ig_plan_loop *loop = &plan->loops[l];
        for (size_t i = loop->first; i < loop->end; i++) {
            for (int t = 0; t < plan->groups[i].tensor_count; t++) {
                size_t s = plan->groups[i].tensors[t].storage;
                if (first_user[s] < loop->first && last_user[s] < loop->end)
                    last_user[s] = loop->end - 1;
            }
        }
        if (last_user[loop->condition] < loop->end)
            last_user[loop->condition] = loop->end - 1;
    }
}

/* The scratch tensors that are last used by each group, as linked lists of 1 + a storage. */
typedef struct last_uses {
    size_t *first; /* by group */
    size_t *next;  /* by storage */
} last_uses;

static last_uses list_last_uses(ig_arena *arena, const ig_plan *plan, const size_t *last_user)
{
    last_uses uses = {IG_NEW(arena, size_t, plan->group_count),
                      IG_NEW(arena, size_t, plan->storage_count)};
    for (size_t s = plan->storage_count; s-- > 0;) {
        if (plan->storages[s].role != IG_STORAGE_SCRATCH)
            continue;
        uses.next[s] = uses.first[last_user[s]];
        uses.first[last_user[s]] = s + 1;
    }
    return uses;
}

/* ---- The largest first ---- */

typedef struct lifetime {
    ig_storage *storage;
    size_t first_barrier_stage, last_barrier_stage;
    struct lifetime **neighbours; /* those whose lifetimes overlap this one */
    size_t neighbour_count;
    uint64_t priority;   /* higher is placed earlier; starts as its size */
    ig_byte_range range; /* empty until it is placed */
} lifetime;

/* `lifetimes` are sorted by their start, so the later ones that overlap each come right after
 * it. */
static bool overlaps(const lifetime *lifetimes, size_t count, size_t earlier, size_t later)
{
    return later < count &&
           lifetimes[later].first_barrier_stage <= lifetimes[earlier].last_barrier_stage;
}

/* False if so many are live together that the work would grow with the square of the plan. */
static bool find_neighbours(ig_arena *arena, lifetime *lifetimes, size_t count)
{
    enum { BASE_PAIRS = 1 << 16, PAIRS_PER_TENSOR = 32 };
    size_t pairs_left = BASE_PAIRS + PAIRS_PER_TENSOR * count;
    for (size_t i = 0; i < count; i++) {
        for (size_t j = i + 1; overlaps(lifetimes, count, i, j); j++) {
            if (pairs_left-- == 0)
                return false;
            lifetimes[i].neighbour_count++;
            lifetimes[j].neighbour_count++;
        }
    }
    for (size_t i = 0; i < count; i++) {
        lifetimes[i].neighbours = IG_NEW(arena, lifetime *, lifetimes[i].neighbour_count);
        lifetimes[i].neighbour_count = 0;
    }
    for (size_t i = 0; i < count; i++) {
        for (size_t j = i + 1; overlaps(lifetimes, count, i, j); j++) {
            lifetimes[i].neighbours[lifetimes[i].neighbour_count++] = &lifetimes[j];
            lifetimes[j].neighbours[lifetimes[j].neighbour_count++] = &lifetimes[i];
        }
    }
    return true;
}

static int compare_priorities(const void *a, const void *b)
{
    const lifetime *first = *(lifetime *const *)a, *second = *(lifetime *const *)b;
    if (first->priority != second->priority)
        return first->priority > second->priority ? -1 : 1;
    return (first > second) - (first < second);
}

static int compare_offsets(const void *a, const void *b)
{
    uint64_t first = (*(lifetime *const *)a)->range.start,
             second = (*(lifetime *const *)b)->range.start;
    return (first > second) - (first < second);
}

/* The lowest range from `floor` on that no neighbour has. */
static ig_byte_range lowest_free_range(const ig_heap *h, lifetime *l, uint64_t floor)
{
    qsort((void *)l->neighbours, l->neighbour_count, sizeof(lifetime *), compare_offsets);
    ig_byte_range range = {.end = floor};
    range.start = ig_plan_append(h->arena, h->limits, &range.end, l->storage->bytes);
    for (size_t i = 0; i < l->neighbour_count && l->neighbours[i]->range.start < range.end; i++) {
        if (l->neighbours[i]->range.end <= range.start)
            continue;
        range.end = l->neighbours[i]->range.end;
        range.start = ig_plan_append(h->arena, h->limits, &range.end, l->storage->bytes);
    }
    return range;
}

/* Places the tensors by priority, and keeps the offsets if they are the best so far. */
static void place_in_order(const ig_heap *h, ig_plan *plan, lifetime **order, size_t count)
{
    qsort((void *)order, count, sizeof(lifetime *), compare_priorities);
    for (size_t i = 0; i < count; i++)
        order[i]->range = (ig_byte_range){0};
    uint64_t end = plan->results_end;
    for (size_t i = 0; i < count; i++) {
        order[i]->range = lowest_free_range(h, order[i], plan->results_end);
        end = order[i]->range.end > end ? order[i]->range.end : end;
    }
    if (end >= plan->scratch_end)
        return;
    plan->scratch_end = end;
    for (size_t i = 0; i < count; i++)
        order[i]->storage->offset = order[i]->range.start;
}

/* A tensor that ends up too high gets a higher priority in the next attempt. */
static void place_largest_first(const ig_heap *h, ig_plan *plan, lifetime *lifetimes, size_t count)
{
    /* The goal is to waste at most 1 / WASTE_DIVISOR of the peak of live bytes. */
    enum { MAX_ATTEMPTS = 12, WASTE_DIVISOR = 16 };
    uint64_t goal = plan->live_end + (plan->live_end - plan->results_end) / WASTE_DIVISOR;
    if (plan->scratch_end <= goal || !find_neighbours(h->arena, lifetimes, count))
        return;
    lifetime **order = IG_NEW(h->arena, lifetime *, count);
    for (size_t i = 0; i < count; i++) {
        order[i] = &lifetimes[i];
        lifetimes[i].priority = ig_footprint(lifetimes[i].storage->bytes);
    }
    for (int attempt = 0; attempt < MAX_ATTEMPTS && plan->scratch_end > goal; attempt++) {
        place_in_order(h, plan, order, count);
        for (size_t i = 0; i < count; i++)
            lifetimes[i].priority += lifetimes[i].range.end > goal ? lifetimes[i].priority / 2 : 0;
    }
}

/* ---- The pass ---- */

static uint64_t find_live_peak(const ig_plan *plan, last_uses uses)
{
    uint64_t live = 0, peak = 0;
    for (size_t i = 0; i < plan->group_count; i++) {
        for (int t = 0; t < plan->groups[i].tensor_count; t++) {
            const ig_group_tensor *tensor = &plan->groups[i].tensors[t];
            const ig_storage *storage = &plan->storages[tensor->storage];
            uint64_t bytes = storage->role == IG_STORAGE_SCRATCH ? ig_footprint(storage->bytes) : 0;
            live += tensor->is_written && !tensor->is_updated ? bytes : 0;
        }
        peak = live > peak ? live : peak;
        for (size_t s = uses.first[i]; s && plan->storages; s = uses.next[s - 1])
            live -= ig_footprint(plan->storages[s - 1].bytes);
    }
    return peak;
}

void ig_place_tensors(ig_arena *arena, const ig_plan_options *options, ig_plan *plan)
{
    size_t *last_user = find_barrier_stages(arena, options->limits, plan);
    keep_through_loops(arena, plan, last_user);
    const last_uses uses = list_last_uses(arena, plan, last_user);
    ig_heap h = {.arena = arena, .limits = options->limits, .end = options->first_free};
    uint64_t table_bytes = ig_size_table_bytes(plan->sizes);
    plan->sizes->offset = table_bytes > 0 ? ig_heap_take(&h, table_bytes) : 0;
    for (ig_storage *s = plan->storages; s && s < plan->storages + plan->storage_count; s++) {
        if (s->role == IG_STORAGE_RESULT)
            s->offset = ig_heap_take(&h, s->bytes);
        if (s->role == IG_STORAGE_SIZES) {
            s->offset = plan->sizes->offset;
            s->bytes = table_bytes;
        }
    }
    plan->results_end = h.end;
    plan->live_end = h.end + find_live_peak(plan, uses);

    IG_LIST(const ig_storage *) finished = {0};
    lifetime *lifetimes = IG_NEW(arena, lifetime, plan->storage_count);
    size_t *lifetime_of = IG_NEW(arena, size_t, plan->storage_count), lifetime_count = 0;
    for (size_t i = 0, barrier_stage = 0; i < plan->group_count; i++) {
        barrier_stage += plan->waits[i];
        while (plan->waits[i] && finished.count > 0) {
            const ig_storage *done = finished.items[--finished.count];
            ig_heap_give_back(&h, done->offset, done->bytes);
        }
        for (int t = 0; t < plan->groups[i].tensor_count; t++) {
            const ig_group_tensor *tensor = &plan->groups[i].tensors[t];
            ig_storage *storage = &plan->storages[tensor->storage];
            if (storage->role != IG_STORAGE_SCRATCH)
                continue;
            if (tensor->is_written && !tensor->is_updated) {
                storage->offset = ig_heap_take(&h, storage->bytes);
                lifetime_of[tensor->storage] = lifetime_count;
                lifetimes[lifetime_count++] =
                    (lifetime){.storage = storage, .first_barrier_stage = barrier_stage};
            }
        }
        for (size_t s = uses.first[i]; s; s = uses.next[s - 1]) {
            lifetimes[lifetime_of[s - 1]].last_barrier_stage = barrier_stage;
            IG_PUSH(arena, finished, &plan->storages[s - 1]);
        }
    }
    plan->scratch_end = h.end;
    place_largest_first(&h, plan, lifetimes, lifetime_count);
}
