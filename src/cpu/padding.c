#include "cpu/padding.h"

enum { SHORTEST_PART = 6 };

static int64_t end_of(const ig_group *group, const ig_frame *frame, const ig_padded_var *padded)
{
    return ig_frame_size(frame, &group->exprs[padded->end]);
}

bool ig_trim_box(const ig_group *group, const ig_frame *frame, const ig_space *space, ig_box *box)
{
    for (int i = 0; i < group->padded_var_count; i++) {
        const ig_padded_var *padded = &group->padded_vars[i];
        for (int axis = 1; axis < space->count; axis++) {
            const ig_space_axis *own = &space->axes[axis];
            if (own->var != padded->var || own->place * own->extent != padded->period)
                continue;
            int64_t end = ig_ceil_div(end_of(group, frame, padded), own->place);
            box->size[axis] = ig_min(box->size[axis], end - box->first[axis]);
            if (box->size[axis] <= 0)
                return false;
        }
    }
    return true;
}

/* The first element from `at` on that is needed, or one at or past `limit`. */
static int64_t skip_padding(const ig_group *group, const ig_frame *frame, int var, int64_t at,
                            int64_t limit)
{
    for (int i = 0; i < group->padded_var_count && at < limit; i++) {
        const ig_padded_var *padded = &group->padded_vars[i];
        if (padded->var == var && at % padded->period >= end_of(group, frame, padded)) {
            at = ig_round_up(at, padded->period);
            i = -1;
        }
    }
    return at;
}

ig_range ig_next_needed(const ig_group *group, const ig_frame *frame, int var, ig_range *rest)
{
    const int64_t limit = rest->first + rest->count;
    int64_t first = ig_min(skip_padding(group, frame, var, rest->first, limit), limit), end = limit;
    for (int i = 0; i < group->padded_var_count; i++) {
        const ig_padded_var *padded = &group->padded_vars[i];
        int64_t size = end_of(group, frame, padded), start = first - first % padded->period;
        bool is_last = start + padded->period >= limit;
        if (padded->var == var && size < padded->period && (size >= SHORTEST_PART || is_last))
            end = ig_clamp(start + size, first, end);
    }
    *rest = (ig_range){end, limit - end};
    return (ig_range){first, end - first};
}

int64_t ig_needed_end(const ig_group *group, const ig_frame *frame, int var)
{
    int64_t end = group->extents[var];
    for (int i = 0; i < group->padded_var_count; i++) {
        const ig_padded_var *padded = &group->padded_vars[i];
        if (padded->var == var && padded->period == group->extents[var])
            end = ig_min(end, end_of(group, frame, padded));
    }
    return end;
}
