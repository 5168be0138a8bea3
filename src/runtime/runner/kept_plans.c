/* The plans that a runner has used, and that the program's cache still has. They count as the
 * runner's memory, so that its report, its cap and trimming cover them. */
#include <stdlib.h>

#include "runtime/runner/runner.h"

typedef struct ig_kept_plan {
    struct ig_kept_plan *next;
    ig_specialization *specialization; /* it holds a reference */
    uint64_t charged;
} ig_kept_plan;

/* Gives the caller the reference. */
static ig_specialization *unlink_plan(ingot_runner *runner, ig_kept_plan **link)
{
    ig_kept_plan *plan = *link;
    ig_specialization *specialization = plan->specialization;
    *link = plan->next;
    ig_workspace_forget_plan(&runner->workspace, specialization);
    ig_refund(runner->pool, plan->charged);
    free(plan);
    return specialization;
}

/* The last plan goes if it failed, was trimmed, or was refused by the cap. */
static void leave_plan(ingot_runner *runner)
{
    ig_specialization *last = runner->specialization;
    if (!last)
        return;
    ig_specialization_leave(last);
    if (runner->kept_plans->next->charged == 0 && last->bytes > 0)
        ig_specialization_discard(unlink_plan(runner, &runner->kept_plans->next));
}

ingot_status ig_runner_use_plan(ingot_runner *runner, const ig_request *request, ingot_error *error)
{
    ig_specialization *specialization;
    IG_TRY(ig_specialization_acquire(runner->program, request, &specialization, error));
    ig_kept_plan **link = &runner->kept_plans;
    while (*link && (*link)->specialization != specialization)
        link = &(*link)->next;
    ig_kept_plan *plan = *link ? *link : malloc(sizeof *plan);
    if (!plan || specialization == runner->specialization) {
        ig_specialization_leave(specialization);
        ig_specialization_release(specialization);
        return plan ? INGOT_OK : ig_out_of_memory(error);
    }
    if (*link) {
        *link = plan->next;
        ig_specialization_release(specialization);
    } else {
        *plan = (ig_kept_plan){.specialization = specialization};
    }
    plan->next = runner->kept_plans;
    runner->kept_plans = plan;
    leave_plan(runner);
    runner->specialization = specialization;
    for (size_t i = 0; i < ig_runner_model(runner)->input_count; i++)
        runner->inputs[i].is_on_device = false;
    return INGOT_OK;
}

ingot_status ig_runner_charge_plan(ingot_runner *runner, ingot_error *error)
{
    ig_kept_plan *plan = runner->kept_plans;
    for (ig_kept_plan **link = &plan->next; *link && !runner->keeps_specialization;) {
        if ((*link)->specialization->is_evicted)
            ig_specialization_release(unlink_plan(runner, link));
        else
            link = &(*link)->next;
    }
    uint64_t bytes = plan->specialization->bytes;
    if (bytes > plan->charged)
        IG_TRY(ig_charge(runner->pool, bytes - plan->charged, error));
    plan->charged = bytes;
    return INGOT_OK;
}

bool ig_runner_discard_plan(void *context)
{
    ingot_runner *runner = context;
    if (!runner->kept_plans || !runner->kept_plans->next)
        return false;
    ig_kept_plan **link = &runner->kept_plans->next;
    while ((*link)->next)
        link = &(*link)->next;
    ig_specialization_discard(unlink_plan(runner, link));
    return true;
}

void ig_runner_trim_plans(ingot_runner *runner)
{
    ig_kept_plan *last = runner->kept_plans;
    if (last) {
        while (last->next)
            ig_specialization_release(unlink_plan(runner, &last->next));
        ig_refund(runner->pool, last->charged);
        last->charged = 0;
    }
    ig_program_trim(runner->program);
}

uint64_t ig_runner_plan_bytes(const ingot_runner *runner)
{
    uint64_t bytes = 0;
    for (const ig_kept_plan *plan = runner->kept_plans; plan; plan = plan->next)
        bytes += plan->charged;
    return bytes;
}

void ig_runner_release_plans(ingot_runner *runner)
{
    if (runner->specialization)
        ig_specialization_leave(runner->specialization);
    while (runner->kept_plans)
        ig_specialization_release(unlink_plan(runner, &runner->kept_plans));
}
