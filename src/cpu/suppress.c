/* Box suppression. A task takes one class, and tests each candidate against the boxes kept so far.
 */
#include <string.h>

#include "cpu/routine.h"
#include "graph/suppression.h"

typedef struct box {
    float low[2], high[2];
} box;

static bool overlaps(const box *a, const box *b, float limit)
{
    float sides[2], areas[2] = {1, 1};
    for (int axis = 0; axis < 2; axis++) {
        float low = a->low[axis] > b->low[axis] ? a->low[axis] : b->low[axis];
        sides[axis] = (a->high[axis] < b->high[axis] ? a->high[axis] : b->high[axis]) - low;
    }
    /* One test for both axes, since a branch on either alone is hard to predict. */
    if (!((sides[0] < sides[1] ? sides[0] : sides[1]) > 0))
        return false;
    for (int axis = 0; axis < 2; axis++) {
        areas[0] *= a->high[axis] - a->low[axis];
        areas[1] *= b->high[axis] - b->low[axis];
    }
    float shared = sides[0] * sides[1];
    return shared / (areas[0] + areas[1] - shared) > limit;
}

static void run_task(const void *plan, ig_frame *frame, int64_t task)
{
    const ig_group *group = plan;
    void *const *tensors = frame->tensors;
    int64_t count = group->extents[IG_VAR_K], kept = 0;
    const char *boxes = tensors[IG_SUPPRESS_BOXES];
    boxes += (size_t)(task / group->extents[IG_VAR_M] * count) * sizeof(box);
    int64_t most_kept = ig_scalar_load(INGOT_INT32, tensors[IG_SUPPRESS_MOST_KEPT], 0).integer;
    float limit = (float)ig_scalar_load(INGOT_FLOAT32, tensors[IG_SUPPRESS_LIMIT], 0).real;
    box *chosen = (box *)frame->locals;
    for (int64_t i = task * count; i < (task + 1) * count; i++) {
        int64_t candidate = ig_scalar_load(INGOT_INT32, tensors[IG_SUPPRESS_CANDIDATES], i).integer;
        if (kept < most_kept && candidate >= 0 && candidate < count &&
            !ig_is_cancelled(frame->cancel)) {
            memcpy(&chosen[kept], boxes + (size_t)candidate * sizeof(box), sizeof(box));
            int64_t other = 0;
            while (other < kept && !overlaps(&chosen[other], &chosen[kept], limit))
                other++;
            kept += other == kept;
        }
        ((int32_t *)tensors[IG_SUPPRESS_RESULT])[i] = (int32_t)kept;
    }
}

void ig_prepare_suppression(ig_cpu_routine *routine)
{
    const int64_t *extents = routine->group->extents;
    ig_reserve_local(routine, extents[IG_VAR_K] * (int64_t)sizeof(box));
    routine->task_count = extents[IG_VAR_BATCH] * extents[IG_VAR_M];
    routine->run_task = run_task;
    routine->plan = routine->group;
}
