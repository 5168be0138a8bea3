/* The public calls on the disk cache. */
#include <stdio.h>

#include "runtime/objects.h"

/* The first variable that is set decides. */
static const struct {
    const char *variable, *below;
} cache_roots[] = {
#if defined(_WIN32)
    {"LOCALAPPDATA", "/ingot/cache"},
#elif defined(__APPLE__)
    {"HOME", "/Library/Caches/ingot"},
#else
    {"XDG_CACHE_HOME", "/ingot"},
    {"HOME", "/.cache/ingot"},
#endif
};

bool ingot_user_cache_folder(char *folder, size_t size)
{
    if (!folder || size == 0)
        return false;
    if (ig_read_variable("INGOT_CACHE_DIR", folder, size))
        return *folder;
    for (size_t i = 0; i < IG_COUNT(cache_roots); i++) {
        char home[4096];
        if (!ig_read_variable(cache_roots[i].variable, home, sizeof home) || !*home)
            continue;
        if ((size_t)snprintf(folder, size, "%s%s", home, cache_roots[i].below) >= size)
            *folder = '\0';
        break;
    }
    return *folder;
}

void ingot_device_cache_counts(const ingot_device *device, uint64_t *hits, uint64_t *misses)
{
    if (hits)
        *hits = device ? atomic_load(&device->cache.hits) : 0;
    if (misses)
        *misses = device ? atomic_load(&device->cache.misses) : 0;
}
