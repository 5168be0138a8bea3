#include "base/rope.h"

#include <assert.h>

/* The one pair of integers with which a rotation at each level restores a weight-balanced tree. */
enum { MOST_IMBALANCE = 3, MOST_INNER_WEIGHT = 2 };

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
    if (weight(near) > MOST_IMBALANCE * weight(far))
        return balance(arena, !side, far, item, near);
    if (!far || weight(far) <= MOST_IMBALANCE * weight(near))
        return join(arena, side, near, item, far);
    const ig_rope *inner = far->sides[side], *outer = far->sides[!side];
    if (!inner || weight(inner) < MOST_INNER_WEIGHT * weight(outer))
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

/* The side that holds a place, which becomes a place in that side. */
static int descend(const ig_rope *rope, size_t *place)
{
    int side = *place > ig_rope_count(rope->sides[0]);
    *place -= side ? weight(rope->sides[0]) : 0;
    return side;
}

const void *ig_rope_at(const ig_rope *rope, size_t place)
{
    assert(rope);
    if (place == ig_rope_count(rope->sides[0]))
        return rope->item;
    int side = descend(rope, &place);
    return ig_rope_at(rope->sides[side], place);
}

const ig_rope *ig_rope_insert(ig_arena *arena, const ig_rope *rope, size_t place, const void *item)
{
    if (!rope)
        return join(arena, 0, NULL, item, NULL);
    int side = descend(rope, &place);
    return balance(arena, side, ig_rope_insert(arena, rope->sides[side], place, item), rope->item,
                   rope->sides[!side]);
}

const ig_rope *ig_rope_erase(ig_arena *arena, const ig_rope *rope, size_t place)
{
    assert(rope);
    const ig_rope *before = rope->sides[0], *after = rope->sides[1];
    if (place != ig_rope_count(before)) {
        int side = descend(rope, &place);
        return balance(arena, side, ig_rope_erase(arena, rope->sides[side], place), rope->item,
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
