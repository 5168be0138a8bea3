/* Runs a host step: an operator that is written as a C function, not as fused expressions. */
#include "cpu/routine.h"

static void run_task(const void *plan, ig_frame *frame, int64_t task)
{
    const ig_group *group = plan;
    const ig_host_step *step = group->host_step;
    step->run(&(ig_host_task){.number = task,
                              .sizes = step->sizes,
                              .data = step->data,
                              .operands = (const void *const *)frame->tensors,
                              .result = frame->tensors[group->tensor_count - 1],
                              .scratch = frame->locals,
                              .cancel = frame->cancel});
}

void ig_prepare_host_step(ig_cpu_routine *routine)
{
    const ig_host_step *step = routine->group->host_step;
    ig_reserve_local(routine, step->scratch_bytes);
    routine->task_count = step->task_count;
    routine->run_task = run_task;
    routine->plan = routine->group;
}
