/* A ring of staging slots for reading and writing a GPU's memory. The host fills or drains one slot
 * while the device copies another. One thread at a time may use a ring. */
#ifndef IG_DEVICES_STAGING_H
#define IG_DEVICES_STAGING_H

#include "devices/device.h"

enum { IG_STAGING_SLOTS = 8, IG_STAGING_SLOT_BYTES = 1 << 20 };

/* A read or a write of a span. One of `from` and `to` is null. */
typedef struct ig_host_transfer {
    ig_span span;
    const char *from;
    char *to;
} ig_host_transfer;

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
