/* Decides which external inputs and outputs kernels can use in place, and redirects their
 * bindings. */
#include "runtime/runner/external_bindings.h"

#include <stdlib.h>

/* An output that is a weight lies outside the workspace, and sorts last. */
static uint64_t start_of(const ig_external_binding *binding)
{
    return binding->location.buffer ? UINT64_MAX - binding->location.bytes
                                    : binding->location.offset;
}

static uint64_t end_of(const ig_external_binding *binding)
{
    return start_of(binding) + binding->location.bytes;
}

static int compare_locations(const void *first, const void *second)
{
    uint64_t x = start_of(first), y = start_of(second);
    return (x > y) - (x < y);
}

/* Finds the external bindings that overlap `range`: those from `*first` up to the returned one. Any
 * two of their locations are equal or disjoint. */
static ig_external_binding *find_overlaps(const ig_external_bindings *sorted, ig_location range,
                                          ig_external_binding **first)
{
    ig_external_binding *end = sorted->items + sorted->count;
    *first = end;
    if (range.buffer || range.offset == IG_FAULT_WORD || range.bytes == 0)
        return end;
    for (ig_external_binding *low = sorted->items; low < *first;) {
        ig_external_binding *middle = low + (*first - low) / 2;
        if (end_of(middle) > range.offset)
            *first = middle;
        else
            low = middle + 1;
    }
    ig_external_binding *last = *first;
    while (last < end && start_of(last) < range.offset + range.bytes)
        last++;
    return last;
}

/* A kernel binding that covers several tensors cannot be redirected for just one of them. */
static void unbind_shared(const ig_external_bindings *sorted, const ig_step *step)
{
    for (const ig_location *b = step->bindings; b < step->bindings + step->binding_count; b++) {
        ig_external_binding *e, *end = find_overlaps(sorted, *b, &e);
        for (; e < end; e++)
            e->is_bound &= start_of(e) <= b->offset && b->offset + b->bytes <= end_of(e);
    }
}

/* An input that is also a result, or a result that is wanted twice, must be in the workspace. */
static void unbind_repeated(ig_arena *arena, const ig_external_bindings *sorted,
                            const ig_segment *segment)
{
    bool *is_result = IG_NEW(arena, bool, sorted->count);
    for (size_t i = 0; i < segment->roots.count; i++) {
        ig_external_binding *e, *end = find_overlaps(sorted, ig_segment_result(segment, i), &e);
        for (; e < end; e++) {
            e->is_bound &= e->is_output && !is_result[e - sorted->items];
            is_result[e - sorted->items] = true;
        }
    }
}

ig_external_bindings ig_fit_external_bindings(ig_arena *arena, const ig_external_bindings *wanted,
                                              const ig_segment *segment, bool is_whole)
{
    ig_external_bindings fitted = *wanted;
    fitted.items = IG_COPY(arena, ig_external_binding, wanted->items, wanted->count);
    qsort(fitted.items, fitted.count, sizeof *fitted.items, compare_locations);
    for (ig_external_binding *e = fitted.items; e < fitted.items + fitted.count; e++) {
        bool is_written_here = !e->location.buffer && e->location.offset >= segment->first_free;
        /* Later segments look for the inputs in the workspace. */
        e->is_bound &= is_whole && segment->outputs && is_written_here == e->is_output;
    }
    for (size_t i = 0; i < segment->plan->group_count && is_whole; i++)
        unbind_shared(&fitted, &segment->dispatches[i].step);
    unbind_repeated(arena, &fitted, segment);
    return fitted;
}

ig_location ig_resolve_external_binding(const ig_external_bindings *fitted, ig_location binding)
{
    ig_external_binding *e, *end = find_overlaps(fitted, binding, &e);
    if (e == end || !e->is_bound)
        return binding;
    return (ig_span){e->span.buffer, e->span.offset + binding.offset - start_of(e), binding.bytes};
}
