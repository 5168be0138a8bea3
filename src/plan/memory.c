/* Barriers and memory.
 *
 * Groups run in waves: a wave ends where a group reads what the wave wrote, or updates in place
 * what the wave used. A tensor's memory is reused only from the wave after its last reader, so
 * reuse never needs a barrier of its own.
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
static const size_t *find_barrier_stages(ig_arena *arena, const ig_limits *limits, ig_plan *plan)
{
    bool *waits = IG_NEW(arena, bool, plan->group_count);
    size_t *last_user = IG_NEW(arena, size_t, plan->storage_count);
    /* Waves count from 1. */
    size_t *used_in = IG_NEW(arena, size_t, plan->storage_count), barrier_stage = 1;
    size_t *written_in = IG_NEW(arena, size_t, plan->storage_count);
    for (size_t i = 0; i < plan->group_count; i++) {
        const ig_group_tensor *tensors = plan->groups[i].tensors;
        waits[i] = limits->is_cpu; /* it runs one group at a time, and so frees memory sooner */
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

/* ---- The largest first ---- */

typedef struct life {
    ig_storage *storage;
    size_t first_barrier_stage, last_barrier_stage;
    struct life **neighbours; /* those that are live in one of its waves */
    size_t neighbour_count;
    uint64_t claim;      /* to an early turn; at first, its size */
    ig_byte_range place; /* empty until it is placed */
} life;

/* `lives` are in the order of their first waves, so the later ones that meet each come next. */
static bool meets(const life *lives, size_t count, size_t earlier, size_t later)
{
    return later < count && lives[later].first_barrier_stage <= lives[earlier].last_barrier_stage;
}

/* False if so many are live together that the work would grow with the square of the plan. */
static bool find_neighbours(ig_arena *arena, life *lives, size_t count)
{
    size_t pairs_left = (1 << 16) + 32 * count;
    for (size_t i = 0; i < count; i++) {
        for (size_t j = i + 1; meets(lives, count, i, j); j++) {
            if (pairs_left-- == 0)
                return false;
            lives[i].neighbour_count++;
            lives[j].neighbour_count++;
        }
    }
    for (size_t i = 0; i < count; i++) {
        lives[i].neighbours = IG_NEW(arena, life *, lives[i].neighbour_count);
        lives[i].neighbour_count = 0;
    }
    for (size_t i = 0; i < count; i++) {
        for (size_t j = i + 1; meets(lives, count, i, j); j++) {
            lives[i].neighbours[lives[i].neighbour_count++] = &lives[j];
            lives[j].neighbours[lives[j].neighbour_count++] = &lives[i];
        }
    }
    return true;
}

static int compare_claims(const void *a, const void *b)
{
    const life *first = *(life *const *)a, *second = *(life *const *)b;
    if (first->claim != second->claim)
        return first->claim > second->claim ? -1 : 1;
    return (first > second) - (first < second);
}

static int compare_places(const void *a, const void *b)
{
    uint64_t first = (*(life *const *)a)->place.start, second = (*(life *const *)b)->place.start;
    return (first > second) - (first < second);
}

/* The lowest place from `floor` on that no neighbour has. */
static ig_byte_range lowest_place(const ig_heap *h, life *l, uint64_t floor)
{
    qsort((void *)l->neighbours, l->neighbour_count, sizeof(life *), compare_places);
    ig_byte_range place = {.end = floor};
    place.start = ig_plan_append(h->arena, h->limits, &place.end, l->storage->bytes);
    for (size_t i = 0; i < l->neighbour_count && l->neighbours[i]->place.start < place.end; i++) {
        if (l->neighbours[i]->place.end <= place.start)
            continue;
        place.end = l->neighbours[i]->place.end;
        place.start = ig_plan_append(h->arena, h->limits, &place.end, l->storage->bytes);
    }
    return place;
}

/* Keeps the places if they are the best so far. */
static void place_in_order(const ig_heap *h, ig_plan *plan, life **order, size_t count)
{
    qsort((void *)order, count, sizeof(life *), compare_claims);
    for (size_t i = 0; i < count; i++)
        order[i]->place = (ig_byte_range){0};
    uint64_t end = plan->results_end;
    for (size_t i = 0; i < count; i++) {
        order[i]->place = lowest_place(h, order[i], plan->results_end);
        end = order[i]->place.end > end ? order[i]->place.end : end;
    }
    if (end >= plan->scratch_end)
        return;
    plan->scratch_end = end;
    for (size_t i = 0; i < count; i++)
        order[i]->storage->offset = order[i]->place.start;
}

/* A tensor that ends up too high gets an earlier turn in the next attempt. */
static void place_largest_first(const ig_heap *h, ig_plan *plan, life *lives, size_t count)
{
    enum { MAX_ATTEMPTS = 12 };
    uint64_t goal = plan->live_end + (plan->live_end - plan->results_end) / 16;
    if (plan->scratch_end <= goal || !find_neighbours(h->arena, lives, count))
        return;
    life **order = IG_NEW(h->arena, life *, count);
    for (size_t i = 0; i < count; i++) {
        order[i] = &lives[i];
        lives[i].claim = ig_footprint(lives[i].storage->bytes);
    }
    for (int attempt = 0; attempt < MAX_ATTEMPTS && plan->scratch_end > goal; attempt++) {
        place_in_order(h, plan, order, count);
        for (size_t i = 0; i < count; i++)
            lives[i].claim += lives[i].place.end > goal ? lives[i].claim / 2 : 0;
    }
}

/* ---- The pass ---- */

static uint64_t find_live_peak(const ig_plan *plan, const size_t *last_reader)
{
    uint64_t live = 0, peak = 0;
    for (size_t i = 0; i < plan->group_count; i++) {
        uint64_t dying = 0;
        for (int t = 0; t < plan->groups[i].tensor_count; t++) {
            const ig_group_tensor *tensor = &plan->groups[i].tensors[t];
            const ig_storage *storage = &plan->storages[tensor->storage];
            uint64_t bytes = storage->role == IG_STORAGE_SCRATCH ? ig_footprint(storage->bytes) : 0;
            live += tensor->is_written && !tensor->is_updated ? bytes : 0;
            dying += last_reader[tensor->storage] == i ? bytes : 0;
        }
        peak = live > peak ? live : peak;
        live -= dying;
    }
    return peak;
}

void ig_place_tensors(ig_arena *arena, const ig_plan_options *options, ig_plan *plan)
{
    const size_t *last_reader = find_barrier_stages(arena, options->limits, plan);
    ig_heap h = {arena, options->limits, .end = options->first_free};
    for (size_t s = 0; s < plan->storage_count; s++) {
        if (plan->storages[s].role == IG_STORAGE_RESULT)
            plan->storages[s].offset = ig_heap_take(&h, plan->storages[s].bytes);
    }
    plan->results_end = h.end;
    plan->live_end = h.end + find_live_peak(plan, last_reader);

    IG_LIST(const ig_storage *) finished = {0};
    life *lives = IG_NEW(arena, life, plan->storage_count);
    size_t *life_of = IG_NEW(arena, size_t, plan->storage_count), life_count = 0;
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
                life_of[tensor->storage] = life_count;
                lives[life_count++] = (life){storage, .first_barrier_stage = barrier_stage};
            }
            lives[life_of[tensor->storage]].last_barrier_stage = barrier_stage;
            if (last_reader[tensor->storage] == i)
                IG_PUSH(arena, finished, storage);
        }
    }
    plan->scratch_end = h.end;
    place_largest_first(&h, plan, lives, life_count);
}
