/* Fits a fused group's tensors into the device's limits on the size and number of bindings. A large
 * tensor is split into pieces, and pieces that are close in memory may share a binding. */
#include "runtime/program/bindings.h"

#include "base/checked.h"

typedef IG_LIST(ig_location) location_list;

/* The range that covers both, which is empty if they are in different buffers. */
static ig_location cover(const ig_limits *limits, ig_location a, ig_location b)
{
    uint64_t size = ig_plan_buffer_bytes(limits), start = a.offset < b.offset ? a.offset : b.offset;
    uint64_t end = (uint64_t)ig_max((int64_t)(a.offset + a.bytes), (int64_t)(b.offset + b.bytes));
    bool share_buffer = a.buffer == b.buffer && (a.buffer || a.offset / size == b.offset / size);
    return (ig_location){a.buffer, start, share_buffer ? end - start : 0};
}

/* Merges the two ranges with the smallest cover, and moves the pieces with them. */
static bool merge_closest(const ig_limits *limits, location_list *ranges, ig_piece *pieces,
                          size_t piece_count)
{
    uint32_t kept = 0, dropped = 0;
    uint64_t best = ig_piece_bytes(limits) + 1;
    for (uint32_t a = 0; a < ranges->count; a++) {
        for (uint32_t b = a + 1; b < ranges->count; b++) {
            uint64_t bytes = cover(limits, ranges->items[a], ranges->items[b]).bytes;
            if (bytes != 0 && bytes < best) {
                best = bytes;
                kept = a;
                dropped = b;
            }
        }
    }
    if (dropped == 0)
        return false;
    ranges->items[kept] = cover(limits, ranges->items[kept], ranges->items[dropped]);
    ranges->items[dropped] = ranges->items[--ranges->count];
    for (size_t p = 0; p < piece_count; p++) {
        if (pieces[p].binding == kept || pieces[p].binding == dropped)
            pieces[p] = (ig_piece){.binding = kept, .has_offset = true};
        else if (pieces[p].binding == ranges->count)
            pieces[p].binding = dropped;
    }
    return true;
}

bool ig_plan_bindings(ig_arena *arena, const ig_limits *limits, const ig_group *group,
                      const ig_location *storages, ig_binding_plan *result)
{
    location_list ranges = {0};
    int *first_piece = IG_NEW(arena, int, group->tensor_count + 1);
    uint64_t step = ig_piece_bytes(limits);
    for (int t = 0; t < group->tensor_count; t++) {
        ig_location whole = storages[group->tensors[t].storage];
        for (uint64_t at = 0; at < whole.bytes; at += step) {
            uint64_t bytes = whole.bytes - at < step ? whole.bytes - at : step;
            IG_PUSH(arena, ranges, (ig_location){whole.buffer, whole.offset + at, bytes});
        }
        first_piece[t + 1] = (int)ranges.count;
    }
    size_t count = ranges.count;
    ig_piece *pieces = IG_NEW(arena, ig_piece, count);
    uint64_t *offsets = IG_NEW(arena, uint64_t, count);
    for (size_t p = 0; p < count; p++) {
        pieces[p].binding = (uint32_t)p;
        offsets[p] = ranges.items[p].offset;
    }
    bool has_checks = ig_group_can_fault(group);
    while (ranges.count + has_checks > limits->max_bindings) {
        if (!merge_closest(limits, &ranges, pieces, count))
            return false;
    }
    *result = (ig_binding_plan){.offsets = offsets};
    for (size_t p = 0; p < count; p++) {
        ig_location range = ranges.items[pieces[p].binding];
        offsets[p] -= range.offset;
        result->spans_others |= pieces[p].has_offset && !range.buffer;
        result->key =
            IG_KEY(result->key.low, result->key.high, pieces[p].binding, pieces[p].has_offset);
    }
    uint32_t fault_binding = (uint32_t)ranges.count;
    if (has_checks)
        IG_PUSH(arena, ranges, (ig_location){NULL, IG_FAULT_WORD, sizeof(uint32_t)});
    result->layout = (ig_layout){.pieces = pieces,
                                 .first_piece = first_piece,
                                 .binding_count = (uint32_t)ranges.count,
                                 .fault_binding = fault_binding};
    result->locations = ranges.items;
    return true;
}
