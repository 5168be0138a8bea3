#include "devices/staging.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "base/checked.h"
#include "devices/common.h"

/* ---- Mapped buffers ---- */

static void add_if_mapped(ig_mapped_buffers *list, ig_span span)
{
    ig_buffer_head *head = (ig_buffer_head *)span.buffer;
    if (head && head->mapped)
        list->items[list->count++] = head;
}

static void add_transfers(ig_mapped_buffers *list, ig_transfers transfers)
{
    for (size_t i = 0; i < transfers.count; i++) {
        add_if_mapped(list, transfers.items[i].from);
        add_if_mapped(list, transfers.items[i].to);
    }
}

static int compare_addresses(const void *first, const void *second)
{
    ig_buffer_head *const *x = first, *const *y = second;
    return ((uintptr_t)*x > (uintptr_t)*y) - ((uintptr_t)*x < (uintptr_t)*y);
}

ingot_status ig_list_mapped_buffers(const ig_recording *recording, ig_mapped_buffers *list,
                                    ingot_error *error)
{
    size_t most = 1 + 2 * (recording->before.count + recording->after.count);
    for (size_t s = 0; s < recording->count; s++)
        most += recording->steps[s].binding_count;
    ig_mapped_buffers all = {.items = calloc(most, sizeof(ig_buffer_head *))};
    *list = all;
    if (!all.items)
        return ig_out_of_memory(error);
    add_transfers(&all, recording->before);
    add_transfers(&all, recording->after);
    for (size_t s = 0; s < recording->count; s++) {
        for (uint32_t i = 0; i < recording->steps[s].binding_count; i++)
            add_if_mapped(&all, recording->steps[s].bindings[i]);
    }
    qsort(all.items, all.count, sizeof(ig_buffer_head *), compare_addresses);
    for (size_t i = 0; i < all.count; i++) {
        if (list->count == 0 || all.items[i] != list->items[list->count - 1])
            list->items[list->count++] = all.items[i];
    }
    return INGOT_OK;
}

void ig_set_buffers_running(ig_mapped_buffers list, bool is_running)
{
    for (size_t i = 0; i < list.count; i++)
        atomic_fetch_add(&list.items[i]->running_users, is_running ? 1 : -1);
}

ingot_status ig_transfer_with_host(ig_device *device, const ig_host_access *access,
                                   ig_host_transfer t, ingot_error *error)
{
    IG_TRY(ig_check_not_lost(device, error));
    if (t.span.bytes == 0)
        return INGOT_OK;
    ig_buffer_head *head = (ig_buffer_head *)t.span.buffer;
    assert(t.span.offset <= head->bytes && t.span.bytes <= head->bytes - t.span.offset);
    if (!head->mapped)
        return access->transfer_staged(device, t, error);
    if (atomic_load(&head->running_users) > 0)
        IG_TRY(access->await_all(device, error));
    char *mapped = head->mapped + t.span.offset;
    memcpy(t.to ? t.to : mapped, t.from ? t.from : mapped, t.span.bytes);
    return INGOT_OK;
}

/* ---- The ring ---- */

static ingot_status finish_slot(ig_staging *staging, size_t index, ingot_error *error)
{
    ig_staging_slot *slot = &staging->slots[index];
    if (!slot->is_busy)
        return INGOT_OK;
    slot->is_busy = false;
    IG_TRY(staging->await(staging->device, index, error));
    if (slot->destination)
        ig_pool_copy(staging->pool, slot->destination,
                     staging->memory + index * IG_STAGING_SLOT_BYTES, slot->bytes);
    return INGOT_OK;
}

/* It goes on after a failure, so that no slot is left pointing at a caller's memory. */
ingot_status ig_staging_finish(ig_staging *staging, ingot_error *error)
{
    ingot_status status = INGOT_OK;
    for (size_t i = 0; i < IG_STAGING_SLOTS; i++) {
        ingot_status finished =
            finish_slot(staging, (staging->oldest + i) % IG_STAGING_SLOTS, error);
        status = finished != INGOT_OK ? finished : status;
    }
    return status;
}

/* Starts to move the part of the transfer that begins `done` bytes in. */
static ingot_status start_piece(ig_staging *staging, const ig_host_transfer *t, uint64_t done,
                                ingot_error *error)
{
    size_t index = staging->oldest;
    ig_staging_slot *slot = &staging->slots[index];
    IG_TRY(finish_slot(staging, index, error));
    slot->bytes = (size_t)ig_min((int64_t)(t->span.bytes - done), IG_STAGING_SLOT_BYTES);
    slot->destination = t->to ? t->to + done : NULL;
    if (t->from)
        ig_pool_copy(staging->pool, staging->memory + index * IG_STAGING_SLOT_BYTES, t->from + done,
                     slot->bytes);
    ig_span piece = {t->span.buffer, t->span.offset + done, slot->bytes};
    IG_TRY(staging->start(staging->device, index, piece, t->from != NULL, error));
    slot->is_busy = true;
    staging->oldest = (index + 1) % IG_STAGING_SLOTS;
    return INGOT_OK;
}

ingot_status ig_staging_transfer(ig_staging *staging, ig_host_transfer t, ingot_error *error)
{
    ingot_status status = INGOT_OK;
    for (uint64_t done = 0; done < t.span.bytes && status == INGOT_OK;
         done += IG_STAGING_SLOT_BYTES)
        status = start_piece(staging, &t, done, error);
    if (status != INGOT_OK)
        ig_staging_finish(staging, NULL);
    else if (t.to)
        status = ig_staging_finish(staging, error);
    return status;
}
