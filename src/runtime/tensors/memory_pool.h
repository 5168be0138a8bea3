/* The memory behind device tensors and images. A runner's pool counts all that the runner has
 * allocated, and keeps released allocations for reuse. Any thread may release one. */
#ifndef IG_RUNTIME_TENSORS_MEMORY_POOL_H
#define IG_RUNTIME_TENSORS_MEMORY_POOL_H

#include "runtime/objects.h"

typedef struct ig_memory_pool ig_memory_pool;

typedef struct ig_allocation {
    atomic_size_t references;
    ingot_device *device; /* it holds a reference to each of these two */
    ig_memory_pool *pool; /* null if it is in none */
    struct ig_allocation *next_idle;
    uint64_t serial; /* unique on the device; command buffers are keyed by it */

    ig_span span;    /* an image on a GPU has only its size here */
    ig_image *image; /* null on the CPU device, where an image is a buffer */
    ingot_image_shape image_shape;
    bool must_be_copied; /* its start or end is not aligned as a GPU binding must be */

    struct ig_allocation *whole;   /* if this is a view: the one that has the buffer */
    void (*release_owner)(void *); /* called last, if the memory was borrowed */
    void *owner;
} ig_allocation;

/* Frees some memory that can be made again, and returns false if there is none. The pool calls it
 * when a charge or a new cap does not fit, so only the runner's thread may make those two calls. */
typedef bool (*ig_reclaimer)(void *context);

IG_MUST_CHECK ingot_status ig_memory_pool_create(ig_reclaimer reclaim, void *context,
                                                 ig_memory_pool **pool, ingot_error *error);
/* Drops the runner's reference. Allocations still in use stay valid, and are freed on release. */
void ig_memory_pool_close(ig_memory_pool *pool);
void ig_memory_pool_trim(ig_memory_pool *pool);
IG_MUST_CHECK ingot_status ig_memory_pool_set_cap(ig_memory_pool *pool, uint64_t cap,
                                                  ingot_error *error);
ingot_memory_info ig_memory_pool_report(ig_memory_pool *pool);

/* Whether a charge would succeed. */
bool ig_can_charge(ig_memory_pool *pool, uint64_t bytes);
/* Counts memory that is about to be allocated, freeing idle memory if the cap requires it. */
IG_MUST_CHECK ingot_status ig_charge(ig_memory_pool *pool, uint64_t bytes, ingot_error *error);
void ig_refund(ig_memory_pool *pool, uint64_t bytes);

/* Returns an allocation with no device memory yet, or null if the host is out of memory. */
ig_allocation *ig_allocation_new(ingot_device *device);
/* At least `bytes`, as an image if there is a shape. `pool` may be null. */
IG_MUST_CHECK ingot_status ig_allocate(ingot_device *device, ig_memory_pool *pool, uint64_t bytes,
                                       const ingot_image_shape *image_shape,
                                       ig_allocation **allocation, ingot_error *error);
/* A few bytes of IG_MEMORY_HOST, in no pool. */
IG_MUST_CHECK ingot_status ig_allocate_for_host(ingot_device *device, uint64_t bytes,
                                                ig_allocation **allocation, ingot_error *error);
void ig_allocation_release(ig_allocation *allocation);

/* Host memory that is reused from run to run. */
typedef struct ig_host_buffer {
    void *data;
    size_t capacity;
} ig_host_buffer;

/* Keeps the contents, also when it fails. */
IG_MUST_CHECK ingot_status ig_host_buffer_reserve(ig_memory_pool *pool, ig_host_buffer *buffer,
                                                  size_t bytes, ingot_error *error);
void ig_host_buffer_free(ig_memory_pool *pool, ig_host_buffer *buffer);

#endif
