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

/* `plan` was in use until now. It goes if it failed, was trimmed, or was refused by the cap. */
static void leave_plan(ingot_runner *runner, ig_kept_plan **link)
{
    const ig_kept_plan *plan = *link;
    ig_specialization_leave(plan->specialization);
    if (plan->charged == 0 && plan->specialization->bytes > 0)
        ig_specialization_discard(unlink_plan(runner, link));
}

/* Takes the specialization's entry out of the list, or makes one. Null if there is no memory. */
static ig_kept_plan *take_entry(ingot_runner *runner, ig_specialization *specialization)
{
    ig_kept_plan **link = &runner->kept_plans;
    while (*link && (*link)->specialization != specialization)
        link = &(*link)->next;
    ig_kept_plan *plan = *link;
    if (plan) {
        *link = plan->next;
        return plan;
    }
    plan = malloc(sizeof *plan);
    if (plan) {
        *plan = (ig_kept_plan){.specialization = specialization};
        ig_retain(&specialization->references);
    }
    return plan;
}

static ingot_status switch_plan(ingot_runner *runner, ig_specialization *specialization,
                                ingot_error *error)
{
    ig_kept_plan *plan = take_entry(runner, specialization);
    if (!plan)
        return ig_out_of_memory(error);
    plan->next = runner->kept_plans;
    runner->kept_plans = plan;
    runner->specialization = specialization;
    if (plan->next)
        leave_plan(runner, &plan->next);
    for (size_t i = 0; i < ig_runner_model(runner)->input_count; i++)
        runner->inputs[i].is_on_device = false;
    return INGOT_OK;
}

ingot_status ig_runner_use_plan(ingot_runner *runner, const ig_request *request, ingot_error *error)
{
    ig_specialization *specialization;
    IG_TRY(ig_specialization_acquire(runner->program, request, &specialization, error));
    bool is_in_use = specialization == runner->specialization;
    ingot_status status = is_in_use ? INGOT_OK : switch_plan(runner, specialization, error);
    if (is_in_use || status != INGOT_OK)
        ig_specialization_leave(specialization);
    ig_specialization_release(specialization);
    return status;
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
