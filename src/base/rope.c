#include "base/rope.h"

#include <assert.h>

/* The one pair of integers with which a rotation at each level restores a weight-balanced tree. */
enum { MAX_IMBALANCE = 3, MAX_INNER_WEIGHT = 2 };

static size_t weight(const ig_rope *rope)
{
    return ig_rope_count(rope) + 1;
}

/* `near` goes on that side of the item, and `far` on the other. */
static const ig_rope *join(ig_arena *arena, int side, const ig_rope *near, const void *item,
                           const ig_rope *far)
{
    ig_rope *rope = IG_NEW(arena, ig_rope, 1);
    rope->sides[side] = near;
    rope->sides[!side] = far;
    rope->item = item;
    rope->count = weight(near) + ig_rope_count(far);
    return rope;
}

/* The same, for sides that were in balance until one of them gained or lost an item. */
static const ig_rope *balance(ig_arena *arena, int side, const ig_rope *near, const void *item,
                              const ig_rope *far)
{
    if (weight(near) > MAX_IMBALANCE * weight(far))
        return balance(arena, !side, far, item, near);
    if (!far || weight(far) <= MAX_IMBALANCE * weight(near))
        return join(arena, side, near, item, far);
    const ig_rope *inner = far->sides[side], *outer = far->sides[!side];
    if (!inner || weight(inner) < MAX_INNER_WEIGHT * weight(outer))
        return join(arena, side, join(arena, side, near, item, inner), far->item, outer);
    return join(arena, side, join(arena, side, near, item, inner->sides[side]), inner->item,
                join(arena, side, inner->sides[!side], far->item, outer));
}

const ig_rope *ig_rope_of(ig_arena *arena, const void *const *items, size_t count)
{
    if (count == 0)
        return NULL;
    size_t middle = count / 2;
    return join(arena, 0, ig_rope_of(arena, items, middle), items[middle],
                ig_rope_of(arena, items + middle + 1, count - middle - 1));
}

/* Returns the side that holds `*index`, and makes the index relative to that side. */
static int descend(const ig_rope *rope, size_t *index)
{
    int side = *index > ig_rope_count(rope->sides[0]);
    *index -= side ? weight(rope->sides[0]) : 0;
    return side;
}

const void *ig_rope_at(const ig_rope *rope, size_t index)
{
    assert(rope);
    if (index == ig_rope_count(rope->sides[0]))
        return rope->item;
    int side = descend(rope, &index);
    return ig_rope_at(rope->sides[side], index);
}

const ig_rope *ig_rope_insert(ig_arena *arena, const ig_rope *rope, size_t index, const void *item)
{
    if (!rope)
        return join(arena, 0, NULL, item, NULL);
    int side = descend(rope, &index);
    return balance(arena, side, ig_rope_insert(arena, rope->sides[side], index, item), rope->item,
                   rope->sides[!side]);
}

const ig_rope *ig_rope_erase(ig_arena *arena, const ig_rope *rope, size_t index)
{
    assert(rope);
    const ig_rope *before = rope->sides[0], *after = rope->sides[1];
    if (index != ig_rope_count(before)) {
        int side = descend(rope, &index);
        return balance(arena, side, ig_rope_erase(arena, rope->sides[side], index), rope->item,
                       rope->sides[!side]);
    }
    if (!after)
        return before;
    return balance(arena, 0, before, ig_rope_at(after, 0), ig_rope_erase(arena, after, 0));
}

size_t ig_rope_search(const ig_rope *rope, bool (*precedes)(const void *, const void *),
                      const void *key)
{
    size_t count = 0;
    while (rope) {
        bool side = precedes(rope->item, key);
        count += side ? weight(rope->sides[0]) : 0;
        rope = rope->sides[side];
    }
    return count;
}
