/* 128-bit content keys, and a hash table over them.
 *
 * A key stands for its content: equal keys are taken to mean equal things. */
#ifndef IG_BASE_TABLE_H
#define IG_BASE_TABLE_H

#include "base/arena.h"

typedef struct ig_key {
    uint64_t low, high;
} ig_key;

ig_key ig_key_of(const void *bytes, size_t size);
ig_key ig_key_of_text(const char *text);
/* The key of `first` followed by more content. */
ig_key ig_key_join(ig_key first, ig_key second);
/* The key of a list of integers: IG_KEY(kind, count, other.low, other.high). */
#define IG_KEY(...) \
    ig_key_of((const uint64_t[]){__VA_ARGS__}, sizeof((const uint64_t[]){__VA_ARGS__}))

static inline bool ig_key_equal(ig_key a, ig_key b)
{
    return a.low == b.low && a.high == b.high;
}

/* Maps keys to non-null pointers; a zeroed table is empty. */
typedef struct ig_table {
    struct ig_table_entry *entries;
    size_t count, capacity;
} ig_table;

/* Null if the key is absent. */
void *ig_table_get(const ig_table *table, ig_key key);
/* Adds or replaces. */
void ig_table_put(ig_arena *arena, ig_table *table, ig_key key, const void *value);
/* Leaves `table` zeroed, and gives an empty one that has its memory. */
ig_table ig_table_recycle(ig_table *table);

#endif
