/* Reference-counted allocations, and the pool that reuses them and enforces a runner's memory
 * cap. */
#include "runtime/tensors/memory_pool.h"

#include <stdlib.h>
#include <string.h>

enum { MAX_IDLE_ALLOCATIONS = 256 };

struct ig_memory_pool {
    atomic_size_t references; /* the runner's, and one for each allocation that is in use */
    ig_reclaimer reclaim;
    void *context;
    pthread_mutex_t lock; /* guards all below */
    ingot_memory_info info;
    ig_allocation *idle; /* the most recently used first */
    size_t idle_count;
    bool is_closed;
};

static void destroy_allocation(ig_allocation *allocation)
{
    ig_device *d = allocation->device->device;
    if (allocation->image)
        d->ops->image_destroy(d, allocation->image);
    if (allocation->whole)
        ig_allocation_release(allocation->whole);
    else if (allocation->span.buffer)
        d->ops->buffer_destroy(d, allocation->span.buffer);
    if (allocation->release_owner)
        allocation->release_owner(allocation->owner);
    ingot_device_release(allocation->device);
    free(allocation);
}

/* ---- With the lock held ---- */

static ig_allocation *unlink_idle(ig_memory_pool *pool, ig_allocation **link)
{
    ig_allocation *allocation = *link;
    *link = allocation->next_idle;
    pool->idle_count--;
    pool->info.idle -= allocation->span.bytes;
    return allocation;
}

static void free_oldest_idle(ig_memory_pool *pool)
{
    ig_allocation **link = &pool->idle;
    while ((*link)->next_idle)
        link = &(*link)->next_idle;
    pool->info.current -= (*link)->span.bytes;
    destroy_allocation(unlink_idle(pool, link));
}

static bool fits_cap(const ig_memory_pool *pool, uint64_t bytes, uint64_t cap)
{
    return cap == 0 || pool->info.current - pool->info.idle + bytes <= cap;
}

static ingot_status make_room(ig_memory_pool *pool, uint64_t bytes, uint64_t cap,
                              ingot_error *error)
{
    for (bool has_more = true; has_more && !fits_cap(pool, bytes, cap);) {
        pthread_mutex_unlock(&pool->lock); /* what it frees is refunded */
        has_more = pool->reclaim(pool->context);
        pthread_mutex_lock(&pool->lock);
    }
    if (!fits_cap(pool, bytes, cap))
        return ig_fail(error, INGOT_LIMIT_EXCEEDED,
                       "the runner would use %" PRIu64 " bytes, past its memory cap of %" PRIu64,
                       pool->info.current - pool->info.idle + bytes, cap);
    while (cap != 0 && pool->info.current + bytes > cap)
        free_oldest_idle(pool);
    return INGOT_OK;
}

/* Finds the tightest fit that wastes no more than half. Ties go to the most recently used, so that
 * a steady loop gets the same few allocations and its command buffers stay valid. */
static ig_allocation **find_idle(ig_memory_pool *pool, uint64_t bytes, ingot_image_shape shape)
{
    ig_allocation **best = NULL;
    for (ig_allocation **link = &pool->idle; *link; link = &(*link)->next_idle) {
        uint64_t size = (*link)->span.bytes;
        if (size >= bytes && size / 2 <= bytes && (!best || size < (*best)->span.bytes) &&
            memcmp(&(*link)->image_shape, &shape, sizeof shape) == 0)
            best = link;
    }
    return best;
}

/* ---- The pool ---- */

ingot_status ig_memory_pool_create(ig_reclaimer reclaim, void *context, ig_memory_pool **pool,
                                   ingot_error *error)
{
    ig_memory_pool *made = calloc(1, sizeof *made);
    if (!made || pthread_mutex_init(&made->lock, NULL) != 0) {
        free(made);
        return ig_out_of_memory(error);
    }
    atomic_init(&made->references, 1);
    made->reclaim = reclaim;
    made->context = context;
    *pool = made;
    return INGOT_OK;
}

static void release_pool(ig_memory_pool *pool)
{
    if (!ig_release(&pool->references))
        return;
    pthread_mutex_destroy(&pool->lock);
    free(pool);
}

void ig_memory_pool_trim(ig_memory_pool *pool)
{
    pthread_mutex_lock(&pool->lock);
    while (pool->idle)
        free_oldest_idle(pool);
    pthread_mutex_unlock(&pool->lock);
}

void ig_memory_pool_close(ig_memory_pool *pool)
{
    if (!pool)
        return;
    pthread_mutex_lock(&pool->lock);
    pool->is_closed = true;
    pthread_mutex_unlock(&pool->lock);
    ig_memory_pool_trim(pool);
    release_pool(pool);
}

ingot_status ig_memory_pool_set_cap(ig_memory_pool *pool, uint64_t cap, ingot_error *error)
{
    pthread_mutex_lock(&pool->lock);
    ingot_status status = make_room(pool, 0, cap, error);
    if (status == INGOT_OK)
        pool->info.cap = cap;
    pthread_mutex_unlock(&pool->lock);
    return status;
}

ingot_memory_info ig_memory_pool_report(ig_memory_pool *pool)
{
    pthread_mutex_lock(&pool->lock);
    ingot_memory_info info = pool->info;
    pthread_mutex_unlock(&pool->lock);
    return info;
}

bool ig_can_charge(ig_memory_pool *pool, uint64_t bytes)
{
    pthread_mutex_lock(&pool->lock);
    bool fits = fits_cap(pool, bytes, pool->info.cap);
    pthread_mutex_unlock(&pool->lock);
    return fits;
}

ingot_status ig_charge(ig_memory_pool *pool, uint64_t bytes, ingot_error *error)
{
    ingot_memory_info *info = &pool->info;
    pthread_mutex_lock(&pool->lock);
    ingot_status status = make_room(pool, bytes, info->cap, error);
    if (status == INGOT_OK) {
        info->current += bytes;
        info->peak = info->current > info->peak ? info->current : info->peak;
        info->allocations++;
    }
    pthread_mutex_unlock(&pool->lock);
    return status;
}

void ig_refund(ig_memory_pool *pool, uint64_t bytes)
{
    pthread_mutex_lock(&pool->lock);
    pool->info.current -= bytes;
    pthread_mutex_unlock(&pool->lock);
}

/* ---- Allocations ---- */

ig_allocation *ig_allocation_new(ingot_device *device)
{
    ig_allocation *allocation = calloc(1, sizeof *allocation);
    if (!allocation)
        return NULL;
    atomic_init(&allocation->references, 1);
    ig_retain(&device->references);
    allocation->device = device;
    allocation->serial = atomic_fetch_add(&device->allocation_count, 1) + 1;
    return allocation;
}

static ingot_status allocate_anew(ingot_device *device, uint64_t bytes, ingot_image_shape shape,
                                  ig_memory memory, ig_allocation **allocation, ingot_error *error)
{
    ig_device *d = device->device;
    ig_allocation *made = ig_allocation_new(device);
    if (!made)
        return ig_out_of_memory(error);
    made->span.bytes = bytes;
    made->image_shape = shape;
    ingot_status status = shape.format && !d->properties.limits.is_cpu
                              ? d->ops->image_create(d, &shape, &made->image, error)
                              : d->ops->buffer_create(d, bytes, memory, &made->span.buffer, error);
    if (status == INGOT_OK)
        *allocation = made;
    else
        destroy_allocation(made);
    return status;
}

ingot_status ig_allocate(ingot_device *device, ig_memory_pool *pool, uint64_t bytes,
                         const ingot_image_shape *image_shape, ig_allocation **allocation,
                         ingot_error *error)
{
    ingot_image_shape shape = image_shape ? *image_shape : (ingot_image_shape){0};
    if (!pool)
        return allocate_anew(device, bytes, shape, IG_MEMORY_DEVICE, allocation, error);
    pthread_mutex_lock(&pool->lock);
    ig_allocation **link = find_idle(pool, bytes, shape);
    ig_allocation *found = link ? unlink_idle(pool, link) : NULL;
    pthread_mutex_unlock(&pool->lock);
    if (!found) {
        IG_TRY(ig_charge(pool, bytes, error));
        ingot_status status = allocate_anew(device, bytes, shape, IG_MEMORY_DEVICE, &found, error);
        if (status != INGOT_OK) {
            ig_refund(pool, bytes);
            return status;
        }
    }
    atomic_store(&found->references, 1);
    ig_retain(&pool->references);
    found->pool = pool;
    *allocation = found;
    return INGOT_OK;
}

ingot_status ig_allocate_for_host(ingot_device *device, uint64_t bytes, ig_allocation **allocation,
                                  ingot_error *error)
{
    return allocate_anew(device, bytes, (ingot_image_shape){0}, IG_MEMORY_HOST, allocation, error);
}

void ig_allocation_release(ig_allocation *allocation)
{
    if (!allocation || !ig_release(&allocation->references))
        return;
    ig_memory_pool *pool = allocation->pool;
    if (!pool) {
        destroy_allocation(allocation);
        return;
    }
    pthread_mutex_lock(&pool->lock);
    allocation->next_idle = pool->idle;
    pool->idle = allocation;
    pool->info.idle += allocation->span.bytes;
    if (++pool->idle_count > MAX_IDLE_ALLOCATIONS || pool->is_closed)
        free_oldest_idle(pool);
    pthread_mutex_unlock(&pool->lock);
    release_pool(pool);
}

/* ---- Host buffers ---- */

ingot_status ig_host_buffer_reserve(ig_memory_pool *pool, ig_host_buffer *buffer, size_t bytes,
                                    ingot_error *error)
{
    if (buffer->data && bytes <= buffer->capacity)
        return INGOT_OK;
    size_t added = bytes - buffer->capacity, spare = buffer->capacity / 2;
    added += ig_can_charge(pool, added + spare) ? spare : 0;
    IG_TRY(ig_charge(pool, added, error));
    void *larger = realloc(buffer->data, buffer->capacity + added + 1);
    if (!larger) {
        ig_refund(pool, added);
        return ig_out_of_memory(error);
    }
    *buffer = (ig_host_buffer){larger, buffer->capacity + added};
    return INGOT_OK;
}

void ig_host_buffer_free(ig_memory_pool *pool, ig_host_buffer *buffer)
{
    if (buffer->data)
        ig_refund(pool, buffer->capacity);
    free(buffer->data);
    *buffer = (ig_host_buffer){0};
}
