/* A best-fit allocator over a sorted list of gaps, which merges adjacent gaps when they are
 * freed. */
#include "plan/heap.h"

static bool precedes(const void *item, const void *key)
{
    const ig_byte_range *gap = item, *other = key;
    uint64_t size = gap->end - gap->start, other_size = other->end - other->start;
    return size != other_size ? size < other_size : gap->start < other->start;
}

static void add_gap(ig_heap *h, ig_byte_range range)
{
    if (range.start == range.end)
        return;
    const ig_byte_range *gap = IG_COPY(h->arena, ig_byte_range, &range, 1);
    h->gaps = ig_rope_insert(h->arena, h->gaps, ig_rope_search(h->gaps, precedes, gap), gap);
    ig_table_put(h->arena, &h->starts, IG_KEY(gap->start), gap);
    ig_table_put(h->arena, &h->ends, IG_KEY(gap->end), gap);
}

/* Removes the gap that has this edge. If there is none, the result is empty and lies there. */
static ig_byte_range remove_gap(ig_heap *h, const ig_table *edges, uint64_t edge)
{
    ig_byte_range *gap = ig_table_get(edges, IG_KEY(edge));
    if (!gap || gap->start == gap->end)
        return (ig_byte_range){edge, edge};
    ig_byte_range removed = *gap;
    h->gaps = ig_rope_erase(h->arena, h->gaps, ig_rope_search(h->gaps, precedes, gap));
    gap->end = gap->start;
    return removed;
}

uint64_t ig_heap_take(ig_heap *h, uint64_t bytes)
{
    size_t at = ig_rope_search(h->gaps, precedes, &(ig_byte_range){0, bytes});
    if (at == ig_rope_count(h->gaps)) {
        h->end = remove_gap(h, &h->ends, h->end).start;
        return ig_plan_append(h->arena, h->limits, &h->end, bytes);
    }
    const ig_byte_range *tightest = ig_rope_at(h->gaps, at);
    ig_byte_range gap = remove_gap(h, &h->starts, tightest->start);
    add_gap(h, (ig_byte_range){gap.start + ig_footprint(bytes), gap.end});
    return gap.start;
}

void ig_heap_give_back(ig_heap *h, uint64_t offset, uint64_t bytes)
{
    uint64_t buffer = ig_plan_buffer_bytes(h->limits);
    ig_byte_range freed = {offset, offset + ig_footprint(bytes)};
    if (freed.start % buffer != 0)
        freed.start = remove_gap(h, &h->ends, freed.start).start;
    if (freed.end % buffer != 0)
        freed.end = remove_gap(h, &h->starts, freed.end).end;
    add_gap(h, freed);
}
