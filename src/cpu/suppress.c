/* Box suppression. A task takes one class, and tests each candidate against the boxes kept so far.
 */
#include <string.h>

#include "cpu/routine.h"
#include "graph/suppression.h"

enum { COORDINATES = 4, WIDEST_VECTOR = IG_CACHE_LINE / sizeof(float) };

static void run_task(const void *plan, ig_frame *frame, int64_t task)
{
    const ig_cpu_routine *routine = plan;
    const int64_t *extents = routine->group->extents, count = extents[IG_VAR_K];
    void *const *tensors = frame->tensors;
    float box[COORDINATES];
    const char *boxes = tensors[IG_SUPPRESS_BOXES];
    boxes += (size_t)(task / extents[IG_VAR_M] * count) * sizeof box;
    int64_t most_kept = ig_scalar_load(INGOT_INT32, tensors[IG_SUPPRESS_MOST_KEPT], 0).integer;
    float limit = (float)ig_scalar_load(INGOT_FLOAT32, tensors[IG_SUPPRESS_LIMIT], 0).real;
    const ig_tile chosen = {frame->locals, 4 * ig_round_up(count, WIDEST_VECTOR), 4};
    memset(chosen.data, 0, (size_t)(COORDINATES * chosen.pitch));
    for (int64_t i = task * count, kept = 0; i < (task + 1) * count; i++) {
        int64_t candidate = ig_scalar_load(INGOT_INT32, tensors[IG_SUPPRESS_CANDIDATES], i).integer;
        if (kept < most_kept && candidate >= 0 && candidate < count &&
            !ig_is_cancelled(frame->cancel)) {
            memcpy(box, boxes + (size_t)candidate * sizeof box, sizeof box);
            const bool is_kept = !routine->isa->overlaps_any(&chosen, kept, box, limit);
            for (int k = 0; is_kept && k < COORDINATES; k++)
                memcpy(ig_tile_at(chosen, k, kept).data, &box[k], sizeof *box);
            kept += is_kept;
        }
        ((int32_t *)tensors[IG_SUPPRESS_RESULT])[i] = (int32_t)kept;
    }
}

void ig_prepare_suppression(ig_cpu_routine *routine)
{
    const int64_t *extents = routine->group->extents;
    ig_reserve_local(routine, 4 * ig_round_up(extents[IG_VAR_K], WIDEST_VECTOR) * COORDINATES);
    routine->task_count = extents[IG_VAR_BATCH] * extents[IG_VAR_M];
    routine->run_task = run_task;
    routine->plan = routine;
}
