#include "cpu/bad_index.h"

#include <inttypes.h>
#include <stdio.h>

#include "cpu/routine.h"

bool ig_cpu_find_bad_index(const ig_cpu_routine *routine, void *const *tensors, void *scratch,
                           uint32_t origin, ig_bad_index *found)
{
    char *locals = (char *)scratch + (0 - (uintptr_t)scratch) % IG_CACHE_LINE;
    ig_frame frame = {.tensors = tensors,
                      .locals = locals,
                      .workspace = locals + routine->local_bytes,
                      .cancel = ig_cancel_current(),
                      .wanted_index = found,
                      .wanted_origin = origin};
    for (int64_t task = 0;
         task < routine->task_count && frame.wanted_index && !ig_is_cancelled(frame.cancel); task++)
        routine->run_task(routine->plan, &frame, task);
    return !frame.wanted_index;
}

ig_bad_index_text ig_describe_bad_index(ig_bad_index index)
{
    ig_bad_index_text result;
    snprintf(result.text, sizeof result.text,
             "index %" PRId64 "%s is out of range for an axis of %" PRId64, index.value,
             index.value == INT64_MAX ? " or more" : "", index.extent);
    return result;
}
