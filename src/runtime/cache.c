/* The public calls on the disk cache. */
#include <stdio.h>
#include <stdlib.h>

#include "runtime/objects.h"

/* The first variable that is set decides. */
static const struct {
    const char *variable, *below;
} cache_homes[] = {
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
    const char *home = getenv("INGOT_CACHE_DIR"), *below = "";
    for (size_t i = 0; !home && i < IG_COUNT(cache_homes); i++) {
        const char *value = getenv(cache_homes[i].variable);
        home = value && *value ? value : NULL;
        below = cache_homes[i].below;
    }
    if (!home || (size_t)snprintf(folder, size, "%s%s", home, below) >= size)
        *folder = '\0';
    return *folder;
}

void ingot_device_cache_counts(const ingot_device *device, uint64_t *hits, uint64_t *misses)
{
    if (hits)
        *hits = device ? atomic_load(&device->cache.hits) : 0;
    if (misses)
        *misses = device ? atomic_load(&device->cache.misses) : 0;
}
