#include "devices/staging.h"

#include <string.h>

#include "base/checked.h"

/* One core copies several times more slowly than the bus, so a full slot is shared among threads.
 */
enum { SHARE_BYTES = IG_STAGING_SLOT_BYTES / 8 };

typedef struct copy {
    char *to;
    const char *from;
} copy;

static void copy_share(void *context, size_t share, size_t worker)
{
    (void)worker;
    const copy *c = context;
    memcpy(c->to + share * SHARE_BYTES, c->from + share * SHARE_BYTES, SHARE_BYTES);
}

static void copy_slot(ig_pool *pool, char *to, const char *from, size_t bytes)
{
    if (bytes == IG_STAGING_SLOT_BYTES)
        ig_pool_run(pool, IG_STAGING_SLOT_BYTES / SHARE_BYTES, copy_share, &(copy){to, from});
    else
        memcpy(to, from, bytes);
}

static ingot_status finish_slot(ig_staging *staging, size_t index, ingot_error *error)
{
    ig_staging_slot *slot = &staging->slots[index];
    if (!slot->is_busy)
        return INGOT_OK;
    slot->is_busy = false;
    IG_TRY(staging->await(staging->device, index, error));
    if (slot->destination)
        copy_slot(staging->pool, slot->destination, staging->memory + index * IG_STAGING_SLOT_BYTES,
                  slot->bytes);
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
        copy_slot(staging->pool, staging->memory + index * IG_STAGING_SLOT_BYTES, t->from + done,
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
