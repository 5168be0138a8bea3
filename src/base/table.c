#include "base/table.h"

#include <assert.h>
#include <string.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

struct ig_table_entry {
    ig_key key;
    const void *value;
};

ig_key ig_key_of(const void *bytes, size_t size)
{
    XXH128_hash_t hash = XXH3_128bits(bytes, size);
    return (ig_key){hash.low64, hash.high64};
}

ig_key ig_key_of_text(const char *text)
{
    return ig_key_of(text, strlen(text));
}

ig_key ig_key_join(ig_key first, ig_key second)
{
    return IG_KEY(first.low, first.high, second.low, second.high);
}

/* The entry that holds `key`, or the empty one where it would go. */
static struct ig_table_entry *probe(const ig_table *table, ig_key key)
{
    size_t mask = table->capacity - 1, at = (size_t)key.low & mask;
    while (table->entries[at].value && !ig_key_equal(table->entries[at].key, key))
        at = (at + 1) & mask;
    return &table->entries[at];
}

void *ig_table_get(const ig_table *table, ig_key key)
{
    return table->count ? (void *)probe(table, key)->value : NULL;
}

void ig_table_put(ig_arena *arena, ig_table *table, ig_key key, const void *value)
{
    assert(value);
    if (table->count * 2 >= table->capacity) {
        /* Small tables are spared moves, and large ones memory. */
        size_t growth = table->capacity < 1 << 15 ? 4 : 2;
        ig_table larger = {.count = table->count};
        larger.capacity = table->capacity ? table->capacity * growth : 32;
        larger.entries = IG_NEW(arena, struct ig_table_entry, larger.capacity);
        /* A fresh page that a probe reads before it is written would fault twice. */
        memset(larger.entries, 0, larger.capacity * sizeof *larger.entries);
        for (size_t i = 0; i < table->capacity; i++) {
            if (table->entries[i].value)
                *probe(&larger, table->entries[i].key) = table->entries[i];
        }
        *table = larger;
    }
    struct ig_table_entry *entry = probe(table, key);
    table->count += !entry->value;
    *entry = (struct ig_table_entry){key, value};
}
