#include "cpu/routine.h"

static void run_task(const void *plan, ig_frame *frame, int64_t task)
{
    const ig_group *group = plan;
    const ig_host_step *step = group->host_step;
    step->run(&(ig_host_task){task, step->sizes, (const void *const *)frame->tensors,
                              frame->tensors[group->tensor_count - 1], frame->locals,
                              frame->cancel});
}

void ig_prepare_host_step(ig_cpu_routine *routine)
{
    const ig_host_step *step = routine->group->host_step;
    ig_reserve_local(routine, step->scratch_bytes);
    routine->task_count = step->task_count;
    routine->run_task = run_task;
    routine->plan = routine->group;
}
