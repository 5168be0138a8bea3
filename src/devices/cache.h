/* The disk cache of compiled kernels, which lets a later process skip the driver's compiler. */
#ifndef IG_DEVICES_CACHE_H
#define IG_DEVICES_CACHE_H

#include <stdatomic.h>

#include "base/store.h"

typedef struct ig_cache {
    ig_disk_store *store; /* null if there is no cache */
    const ig_logger *logger;
    atomic_size_t hits, misses; /* in kernels */
} ig_cache;

/* These take null for a device that has no cache. */
static inline ig_disk_store *ig_cache_store(const ig_cache *cache)
{
    return cache ? cache->store : NULL;
}

static inline void ig_cache_count(ig_cache *cache, bool is_hit)
{
    if (ig_cache_store(cache))
        atomic_fetch_add(is_hit ? &cache->hits : &cache->misses, 1);
}

/* Trims the disk cache after a batch of compilations. Call it on the thread that asked for them. */
static inline void ig_cache_tidy(ig_cache *cache)
{
    if (cache)
        ig_store_tidy(cache->store, cache->logger);
}

#endif
