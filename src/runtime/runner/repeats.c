#include "runtime/runner/repeats.h"

#include "runtime/runner/state_manager.h"

static size_t input_count(const ingot_runner *runner)
{
    return ig_runner_model(runner)->input_count;
}

bool ig_runner_has_appended(const ingot_runner *runner)
{
    return runner->has_run && !runner->must_finish && !ig_runner_last_segment(runner)->commit;
}

bool ig_runner_has_grown_to(const ingot_runner *runner, int64_t length)
{
    bool has = true;
    for (size_t i = 0; has && i < input_count(runner); i++) {
        const ig_state_slot *slot = &runner->state_manager->slots[i];
        has = !slot->link.output ||
              (slot->link.axis != IG_NO_AXIS && slot->shape[slot->link.axis] == length);
    }
    return has;
}

ingot_status ig_runner_cut_back(ingot_runner *runner, int64_t length, ingot_error *error)
{
    IG_TRY(ig_runner_settle(runner, error));
    for (size_t i = 0; i < input_count(runner); i++) {
        if (ig_state_manager_holds(runner, i))
            ig_state_slot_shorten(&runner->state_manager->slots[i], length);
    }
    return INGOT_OK;
}

static const int64_t *shape_of_input(const ingot_runner *runner, size_t input)
{
    return ig_state_manager_holds(runner, input) ? runner->state_manager->slots[input].shape
                                                 : runner->tensors[input].shape;
}

/* Looking the plan up would take longer than a small model's step. */
bool ig_runner_can_repeat(ingot_runner *runner)
{
    const ig_specialization *plan = runner->specialization;
    if (!ig_runner_has_appended(runner) || runner->depth != 1 || atomic_load(&plan->is_outdated))
        return false;
    int64_t symbols[IG_MAX_SYMBOLS];
    for (size_t i = 0; i < plan->sizes.count; i++) {
        const ig_input_symbol *symbol = &plan->sizes.symbols[i];
        symbols[i] = shape_of_input(runner, (size_t)symbol->input)[symbol->axis];
        if (symbols[i] < 2 || symbols[i] > symbol->bound)
            return false;
    }
    for (size_t i = 0; i < input_count(runner); i++) {
        for (int axis = 0; axis < plan->inputs[i].rank; axis++) {
            const ig_input_symbol *symbol = ig_axis_symbol(&plan->sizes, i, axis);
            if (shape_of_input(runner, i)[axis] !=
                (symbol ? symbols[symbol - plan->sizes.symbols] : plan->inputs[i].shape[axis]))
                return false;
        }
    }
    if (ig_specialization_next(plan, NULL, NULL, symbols) != ig_runner_last_segment(runner))
        return false;
    memcpy(runner->symbols, symbols, plan->sizes.count * sizeof *symbols);
    return true;
}

static void trade_places(ig_workspace *w, ig_repeated_run *repeat)
{
    const ig_repeated_run own = {w->pending_run, w->fault_word, w->may_hold_fault};
    w->pending_run = repeat->run;
    w->fault_word = repeat->fault_word;
    w->may_hold_fault = repeat->may_hold_fault;
    *repeat = own;
}

ingot_status ig_runner_start_repeat(ingot_runner *runner, ig_repeated_run *repeat,
                                    ingot_error *error)
{
    const ig_segment *segment = ig_runner_last_segment(runner);
    runner->depth = runner->dispatch_count = 0;
    trade_places(&runner->workspace, repeat);
    ingot_status status = ig_runner_start_segment(runner, segment, true, error);
    trade_places(&runner->workspace, repeat);
    ig_runner_disconnect(runner);
    runner->has_run = status == INGOT_OK;
    runner->random.runs += runner->has_run;
    return runner->has_run ? ig_state_manager_advance(runner, error) : status;
}

ingot_status ig_runner_finish_repeat(ingot_runner *runner, ig_repeated_run *repeat,
                                     ingot_error *error)
{
    trade_places(&runner->workspace, repeat);
    ingot_status status = ig_workspace_finish(&runner->workspace, error);
    trade_places(&runner->workspace, repeat);
    return status;
}
