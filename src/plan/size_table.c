#include "plan/size_table.h"

#include <string.h>

#include "base/checked.h"
#include "graph/limits.h"

size_t ig_size_table_add(ig_arena *arena, ig_size_table *table, ingot_type type,
                         const ig_size *sizes, size_t count)
{
    ig_key key = IG_KEY(type, count);
    for (size_t i = 0; i < count; i++) {
        ig_size size = sizes[i];
        size.bound = size.formula ? 0 : size.bound;
        key = ig_key_join(key, ig_size_key(size));
    }
    const size_t *known = ig_table_get(&table->indices, key);
    if (known)
        return *known;
    size_t width = ingot_type_size(type), first = (table->used + width - 1) / width;
    for (size_t i = 0; i < count; i++)
        IG_PUSH(arena, table->entries, (ig_size_entry){sizes[i], type, first + i});
    table->used = (first + count) * width;
    ig_table_put(arena, &table->indices, key, IG_COPY(arena, size_t, &first, 1));
    return first;
}

size_t ig_size_table_bytes(const ig_size_table *table)
{
    return (size_t)ig_round_up((int64_t)table->used, IG_ALIGNMENT);
}

void ig_size_table_fill(const ig_size_table *table, const int64_t *symbols, void *bytes)
{
    memset(bytes, 0, ig_size_table_bytes(table));
    for (size_t i = 0; i < table->entries.count; i++) {
        const ig_size_entry *entry = &table->entries.items[i];
        ig_scalar_store(entry->type, bytes, (int64_t)entry->index,
                        ig_size_evaluate(entry->size, symbols));
    }
}
