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

/* A byte for each entry follows them all: 0 if it is empty, else a few bits of its key. A search
 * reads these, which stay in the cache when the entries of a large table do not. */
static uint8_t *tags_of(const ig_table *table)
{
    return (uint8_t *)(table->entries + table->capacity);
}

static uint8_t tag_of(ig_key key)
{
    return (uint8_t)key.high | 1;
}

/* The index of the entry that holds `key`, or of the empty one where it would go. */
static size_t probe(const ig_table *table, ig_key key)
{
    const uint8_t *tags = tags_of(table), tag = tag_of(key);
    size_t mask = table->capacity - 1, at = (size_t)key.low & mask;
    while (tags[at] && !(tags[at] == tag && ig_key_equal(table->entries[at].key, key)))
        at = (at + 1) & mask;
    return at;
}

void *ig_table_get(const ig_table *table, ig_key key)
{
    if (table->count == 0)
        return NULL;
    size_t at = probe(table, key);
    return tags_of(table)[at] ? (void *)table->entries[at].value : NULL;
}

static void insert(ig_table *table, struct ig_table_entry entry)
{
    size_t at = probe(table, entry.key);
    table->count += !tags_of(table)[at];
    tags_of(table)[at] = tag_of(entry.key);
    table->entries[at] = entry;
}

static void enlarge(ig_arena *arena, ig_table *table)
{
    /* Small tables grow faster, to rehash less often. Large ones grow slower, to save memory. */
    size_t growth = table->capacity < 1 << 15 ? 4 : 2;
    ig_table larger = {.capacity = table->capacity ? table->capacity * growth : 32};
    larger.entries = ig_alloc(arena, larger.capacity, sizeof *larger.entries + 1);
    for (size_t i = 0; i < table->capacity; i++) {
        if (tags_of(table)[i])
            insert(&larger, table->entries[i]);
    }
    *table = larger;
}

void ig_table_put(ig_arena *arena, ig_table *table, ig_key key, const void *value)
{
    assert(value);
    if (table->count >= table->capacity / 4 * 3)
        enlarge(arena, table);
    insert(table, (struct ig_table_entry){key, value});
}

ig_table ig_table_recycle(ig_table *table)
{
    ig_table empty = {.entries = table->entries, .capacity = table->capacity};
    if (table->count > 0)
        memset(tags_of(table), 0, table->capacity);
    *table = (ig_table){0};
    return empty;
}
