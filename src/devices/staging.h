/* Reading and writing a GPU's buffers from the host: directly where they are mapped, and otherwise
 * through a ring of staging slots. */
#ifndef IG_DEVICES_STAGING_H
#define IG_DEVICES_STAGING_H

#include <stdatomic.h>

#include "devices/device.h"

enum { IG_STAGING_SLOTS = 8, IG_STAGING_SLOT_BYTES = 1 << 20 };

/* A read or a write of a span. One of `from` and `to` is null. */
typedef struct ig_host_transfer {
    ig_span span;
    const char *from;
    char *to;
} ig_host_transfer;

/* ---- Mapped buffers ---- */

/* The first member of each buffer of a driver that uses these functions. */
typedef struct ig_buffer_head {
    uint64_t bytes;
    char *mapped;              /* where the host reads and writes it directly, or null */
    atomic_uint running_users; /* of a mapped one: commands submitted and not yet waited for */
} ig_buffer_head;

/* Those that some commands use, once each. The caller frees `items`, even after a failure. */
typedef struct ig_mapped_buffers {
    ig_buffer_head **items;
    size_t count;
} ig_mapped_buffers;

IG_MUST_CHECK ingot_status ig_list_mapped_buffers(const ig_recording *, ig_mapped_buffers *,
                                                  ingot_error *);
/* As the commands are submitted, and once they have been waited for. */
void ig_set_buffers_running(ig_mapped_buffers, bool is_running);

typedef struct ig_host_access {
    ingot_status (*await_all)(ig_device *, ingot_error *);
    /* For a buffer that is not mapped. */
    ingot_status (*transfer_staged)(ig_device *, ig_host_transfer, ingot_error *);
} ig_host_access;

/* Copies a mapped buffer once no commands use it, and hands any other to the driver. */
IG_MUST_CHECK ingot_status ig_transfer_with_host(ig_device *, const ig_host_access *,
                                                 ig_host_transfer, ingot_error *);

/* ---- The ring ----
 *
 * The host fills or drains one slot while the device copies another. One thread at a time may use a
 * ring. */

typedef struct ig_staging_slot {
    bool is_busy;
    char *destination; /* where a read's bytes go once they have arrived */
    size_t bytes;
} ig_staging_slot;

typedef struct ig_staging {
    /* The driver sets these five, and zeroes the rest. */
    ig_device *device;
    ig_pool *pool;
    char *memory; /* of all the slots, which both the host and the device can reach */
    /* Starts a copy between a slot and a span. On failure it is not left running. */
    ingot_status (*start)(ig_device *, size_t slot, ig_span, bool is_write, ingot_error *);
    ingot_status (*await)(ig_device *, size_t slot, ingot_error *);

    ig_staging_slot slots[IG_STAGING_SLOTS];
    size_t oldest;
} ig_staging;

/* It is finished with the host memory when it returns, but the device may still be writing. */
IG_MUST_CHECK ingot_status ig_staging_transfer(ig_staging *, ig_host_transfer, ingot_error *);
/* Waits for all the slots' copies, even after one has failed. */
ingot_status ig_staging_finish(ig_staging *, ingot_error *);

#endif
