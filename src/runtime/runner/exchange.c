#include "runtime/runner/exchange.h"

#include <stdlib.h>

/* An output that is a weight has no place in the workspace, and comes after those that do. */
static uint64_t start_of(const ig_exchange *exchange)
{
    return exchange->place.buffer ? UINT64_MAX - exchange->place.bytes : exchange->place.offset;
}

static uint64_t end_of(const ig_exchange *exchange)
{
    return start_of(exchange) + exchange->place.bytes;
}

static int compare_places(const void *first, const void *second)
{
    uint64_t x = start_of(first), y = start_of(second);
    return (x > y) - (x < y);
}

/* The exchanges whose places meet a range are those from `*first` up to the result. Their places
 * are either equal or apart. */
static ig_exchange *find_overlaps(const ig_exchanges *sorted, ig_place range, ig_exchange **first)
{
    ig_exchange *end = sorted->items + sorted->count;
    *first = end;
    if (range.buffer || range.offset == IG_ERROR_WORD || range.bytes == 0)
        return end;
    for (ig_exchange *low = sorted->items; low < *first;) {
        ig_exchange *middle = low + (*first - low) / 2;
        if (end_of(middle) > range.offset)
            *first = middle;
        else
            low = middle + 1;
    }
    ig_exchange *last = *first;
    while (last < end && start_of(last) < range.offset + range.bytes)
        last++;
    return last;
}

/* A binding that reaches past a tensor holds its neighbours too. */
static void unbind_shared(const ig_exchanges *sorted, const ig_step *step)
{
    for (const ig_place *b = step->bindings; b < step->bindings + step->binding_count; b++) {
        ig_exchange *e, *end = find_overlaps(sorted, *b, &e);
        for (; e < end; e++)
            e->is_bound &= start_of(e) <= b->offset && b->offset + b->bytes <= end_of(e);
    }
}

/* An input that is also a result, or a result that is wanted twice, must be in the workspace. */
static void unbind_repeated(ig_arena *arena, const ig_exchanges *sorted, const ig_segment *segment)
{
    bool *is_result = IG_NEW(arena, bool, sorted->count);
    for (size_t i = 0; i < segment->roots.count; i++) {
        ig_exchange *e, *end = find_overlaps(sorted, ig_segment_result(segment, i), &e);
        for (; e < end; e++) {
            e->is_bound &= e->is_output && !is_result[e - sorted->items];
            is_result[e - sorted->items] = true;
        }
    }
}

ig_exchanges ig_fit_exchanges(ig_arena *arena, const ig_exchanges *wanted,
                              const ig_segment *segment, bool is_whole)
{
    ig_exchanges fitted = *wanted;
    fitted.items = IG_COPY(arena, ig_exchange, wanted->items, wanted->count);
    qsort(fitted.items, fitted.count, sizeof *fitted.items, compare_places);
    for (ig_exchange *e = fitted.items; e < fitted.items + fitted.count; e++) {
        bool is_written_here = !e->place.buffer && e->place.offset >= segment->first_free;
        /* Later segments look for the inputs in the workspace. */
        e->is_bound &= is_whole && segment->outputs && is_written_here == e->is_output;
    }
    for (size_t i = 0; i < segment->plan->group_count && is_whole; i++)
        unbind_shared(&fitted, &segment->dispatches[i].step);
    unbind_repeated(arena, &fitted, segment);
    return fitted;
}

ig_place ig_exchanged(const ig_exchanges *fitted, ig_place binding)
{
    ig_exchange *e, *end = find_overlaps(fitted, binding, &e);
    if (e == end || !e->is_bound)
        return binding;
    return (ig_span){e->span.buffer, e->span.offset + binding.offset - start_of(e), binding.bytes};
}
