/* A persistent list of pointers: an edit leaves the old list intact and gives a new one, in
 * logarithmic time and memory. It is a weight-balanced tree. Null is the empty list. */
#ifndef IG_BASE_ROPE_H
#define IG_BASE_ROPE_H

#include "base/arena.h"

typedef struct ig_rope {
    const struct ig_rope *sides[2]; /* the items before this one, and those after */
    const void *item;
    size_t count;
} ig_rope;

static inline size_t ig_rope_count(const ig_rope *rope)
{
    return rope ? rope->count : 0;
}

const ig_rope *ig_rope_of(ig_arena *arena, const void *const *items, size_t count);
const void *ig_rope_at(const ig_rope *rope, size_t index);
const ig_rope *ig_rope_insert(ig_arena *arena, const ig_rope *rope, size_t index, const void *item);
const ig_rope *ig_rope_erase(ig_arena *arena, const ig_rope *rope, size_t index);
/* In a sorted list: how many items precede `key`. */
size_t ig_rope_search(const ig_rope *rope, bool (*precedes)(const void *item, const void *key),
                      const void *key);

#endif
