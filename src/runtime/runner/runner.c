/* The public calls that run a model. A run chooses the specialization for its input shapes, runs
 * that plan's segments in order (planning any that are missing), and then updates the states. */
#include "runtime/runner/runner.h"

#include <stdlib.h>

#include "base/cancel.h"
#include "runtime/runner/state_manager.h"

static ingot_status allocate_members(ingot_runner *runner, ingot_error *error)
{
    const ig_model *model = ig_runner_model(runner);
    size_t port_count = model->input_count + model->output_count;
    runner->tensors = calloc(model->input_count + 1, sizeof *runner->tensors);
    runner->inputs = calloc(model->input_count + 1, sizeof *runner->inputs);
    runner->outputs = calloc(model->output_count + 1, sizeof *runner->outputs);
    runner->texel_maps = calloc(port_count + 1, sizeof *runner->texel_maps);
    runner->external_bindings.items =
        calloc(port_count + 1, sizeof *runner->external_bindings.items);
    if (!runner->tensors || !runner->inputs || !runner->outputs || !runner->texel_maps ||
        !runner->external_bindings.items)
        return ig_out_of_memory(error);
    IG_TRY(ig_memory_pool_create(ig_runner_discard_plan, runner, &runner->pool, error));
    IG_TRY(ig_workspace_create(&runner->workspace, runner->program->device, runner->pool, error));
    IG_TRY(ig_runner_empty_optionals(runner, error));
    return model->state_count > 0 ? ig_state_manager_create(runner, error) : INGOT_OK;
}

ingot_status ingot_runner_create(ingot_program *program, ingot_runner **runner, ingot_error *error)
{
    IG_REQUIRE(runner, error);
    *runner = NULL;
    IG_REQUIRE(program, error);
    ingot_runner *made = calloc(1, sizeof *made);
    if (!made)
        return ig_out_of_memory(error);
    ig_retain(&program->references);
    made->program = program;
    ig_runner_start_random(made);
    ingot_status status = allocate_members(made, error);
    if (status == INGOT_OK)
        *runner = made;
    else
        ingot_runner_release(made);
    return status;
}

static void close_port(ingot_runner *runner, ig_port *port)
{
    ig_device *d = runner->program->device->device;
    if (port->window)
        d->ops->buffer_destroy(d, port->window);
    ingot_device_tensor_release(port->bound);
    ig_host_buffer_free(runner->pool, &port->copy);
}

/* Frees everything that the runner allocated after its memory pool. */
static void release_members(ingot_runner *runner)
{
    /* A pending run must finish before its memory is freed, but its status is ignored. */
    ig_cancel_scope *scope = ig_cancel_swap(NULL);
    runner->is_abandoned = runner->is_in_flight;
    ingot_status outcome = ig_runner_settle(runner, NULL);
    (void)outcome;
    ig_cancel_swap(scope);
    ig_runner_release_plans(runner);
    ig_workspace_destroy(&runner->workspace);
    ig_state_manager_destroy(runner);
    ig_runner_forget_outputs(runner);
    for (size_t i = 0; i < ig_runner_model(runner)->input_count; i++)
        close_port(runner, &runner->inputs[i].port);
    for (size_t i = 0; i < ig_runner_model(runner)->output_count; i++)
        close_port(runner, &runner->outputs[i].port);
    ig_host_buffer_free(runner->pool, &runner->answer);
    ig_host_buffer_free(runner->pool, &runner->path);
    ig_host_buffer_free(runner->pool, &runner->times);
    ig_arena_free(&runner->report_arena);
    ig_arena_free(&runner->tuning_arena);
    ig_memory_pool_close(runner->pool);
}

void ingot_runner_release(ingot_runner *runner)
{
    if (!runner)
        return;
    if (runner->pool)
        release_members(runner);
    free(runner->tensors);
    free(runner->inputs);
    free(runner->outputs);
    free(runner->texel_maps);
    free(runner->external_bindings.items);
    ingot_program_release(runner->program);
    free(runner);
}

ingot_status ig_runner_enter(ingot_runner *runner, ingot_error *error)
{
    if (!atomic_exchange_explicit(&runner->is_in_call, true, memory_order_acquire))
        return INGOT_OK;
    return ig_fail(error, INGOT_INVALID_ARGUMENT,
                   "the runner is in use by another thread; give each thread a runner of its own");
}

ingot_status ig_runner_leave(ingot_runner *runner, ingot_status status)
{
    atomic_store_explicit(&runner->is_in_call, false, memory_order_release);
    return status;
}

/* A specialization that may need more tracing can be replaced when it grows too large, and one for
 * a bucket gives way to declared shapes. So those are looked up again on each run. */
static ingot_status choose_specialization(ingot_runner *runner, bool is_retry, bool refuses_padding,
                                          ingot_error *error)
{
    const ig_model *model = ig_runner_model(runner);
    for (size_t i = 0; i < model->input_count; i++) {
        if (!runner->tensors[i].type && !ig_state_manager_holds(runner, i))
            return ig_fail(error, INGOT_INVALID_INPUT, "input '%s' has not been set",
                           model->inputs[i].name);
    }
    ig_request request = {.inputs = runner->tensors,
                          .texel_maps = runner->texel_maps,
                          .refuses_padding = refuses_padding};
    IG_TRY(ig_state_manager_propose(runner, is_retry, &request, error));
    if (runner->keeps_specialization && !is_retry && !request.links &&
        !atomic_load(&runner->specialization->is_outdated))
        return INGOT_OK;
    runner->keeps_specialization = false;
    IG_TRY(ig_runner_use_plan(runner, &request, error));
    const ig_dynamic_axes *sizes = &runner->specialization->sizes;
    for (size_t i = 0; i < sizes->count; i++)
        runner->symbols[i] = request.inputs[sizes->symbols[i].input].shape[sizes->symbols[i].axis];
    return INGOT_OK;
}

ingot_status ig_runner_start_segment(ingot_runner *runner, const ig_segment *segment, bool executes,
                                     ingot_error *error)
{
    ig_workspace *w = &runner->workspace;
    size_t first = runner->dispatch_count, count = segment->plan->group_count;
    IG_TRY(ig_host_buffer_reserve(runner->pool, &runner->path,
                                  (runner->depth + 1) * sizeof(const ig_segment *), error));
    IG_TRY(ig_host_buffer_reserve(runner->pool, &runner->times, (first + count) * sizeof(double),
                                  error));
    ((const ig_segment **)runner->path.data)[runner->depth++] = segment;
    runner->dispatch_count += count;
    if (!executes)
        return INGOT_OK;
    IG_TRY(ig_check_cancel(error));
    ig_runner_take_turn(runner, runner->is_submitted && segment->outputs);
    IG_TRY(ig_workspace_reserve(w, segment->plan->scratch_end, segment->first_free, error));
    IG_TRY(ig_state_manager_connect(runner, segment, error));
    IG_TRY(ig_runner_connect(runner, error));
    if (runner->program->options.flags & INGOT_COMPILE_POISON)
        IG_TRY(ig_workspace_poison(w, segment->first_free, segment->plan->scratch_end, error));
    IG_TRY(ig_workspace_write_sizes(w, segment->plan, runner->symbols, error));
    double *times = runner->is_timed ? (double *)runner->times.data + first : NULL;
    runner->must_finish = ig_state_manager_overwrites(runner, segment);
    ig_cancel_scope *scope = ig_cancel_swap(runner->must_finish ? NULL : ig_cancel_current());
    ingot_status status = ig_workspace_start(w, runner->specialization, segment,
                                             &runner->external_bindings, times, error);
    ig_cancel_swap(scope);
    return status;
}

/* Submitted GPU work cannot be withdrawn, so a cancelled run stays in flight and keeps its
 * memory. */
static ingot_status await_segment(ingot_runner *runner, ingot_error *error)
{
    ingot_status status =
        runner->must_finish ? INGOT_OK : ig_workspace_await(&runner->workspace, error);
    if (status != INGOT_OK) {
        runner->is_in_flight = runner->is_abandoned = true;
        runner->is_planned = runner->has_run = false;
    }
    return status;
}

/* Runs a segment and reads back the value that planning needs. A trace starts again from the first
 * segment; one that has already run is not repeated, since its result is still in the workspace. */
static ingot_status run_and_read_back(void *context, size_t depth, const ig_segment *segment,
                                      const void **answer, ingot_error *error)
{
    ingot_runner *runner = context;
    if (depth == runner->depth) {
        IG_TRY(ig_runner_start_segment(runner, segment, true, error));
        IG_TRY(await_segment(runner, error));
        ingot_status status = ig_workspace_finish(&runner->workspace, error);
        ig_runner_explain_bad_index(runner, error);
        IG_TRY(status);
    }
    ig_location location = ig_segment_result(segment, 0);
    IG_TRY(ig_host_buffer_reserve(runner->pool, &runner->answer, location.bytes, error));
    *answer = runner->answer.data;
    return ig_workspace_read(&runner->workspace, location, runner->answer.data, error);
}

/* Runs the segments before the last, planning what is missing. */
static ingot_status run_to_last_segment(ingot_runner *runner, const ig_segment **last,
                                        ingot_error *error)
{
    runner->depth = runner->dispatch_count = 0;
    *last = ig_specialization_next(runner->specialization, NULL, NULL, runner->symbols);
    while (*last && !(*last)->outputs) {
        const void *answer;
        IG_TRY(run_and_read_back(runner, runner->depth, *last, &answer, error));
        *last = ig_specialization_next(runner->specialization, *last, answer, runner->symbols);
    }
    ig_trace_client client = {.run = run_and_read_back,
                              .context = runner,
                              .symbols = runner->symbols,
                              .revision =
                                  runner->state_manager ? &runner->state_manager->revision : NULL};
    return *last ? INGOT_OK : ig_specialization_trace(runner->specialization, &client, last, error);
}

typedef enum run_mode { PREPARE, SUBMIT, RUN, PROFILE } run_mode;

static ingot_status start_last_segment(ingot_runner *runner, run_mode mode, ingot_error *error)
{
    const ig_segment *last;
    runner->depth = 0;
    IG_TRY(ig_state_manager_relocate(runner, error));
    IG_TRY(run_to_last_segment(runner, &last, error));
    IG_TRY(ig_runner_charge_plan(runner, error));
    runner->workspace.pending_run.may_have_run = false;
    return ig_runner_start_segment(runner, last, mode != PREPARE, error);
}

/* Padding takes memory, and may take a tensor past a limit that its true size is within. */
static bool may_fit_without_padding(const ingot_runner *runner, ingot_status status)
{
    bool has_started = runner->depth > 0 && runner->workspace.pending_run.may_have_run &&
                       ig_runner_last_segment(runner)->outputs;
    bool may_be_padded = runner->specialization->sizes.count > 0 || runner->depth > 1 ||
                         (runner->depth == 1 && !ig_runner_last_segment(runner)->outputs);
    return (status == INGOT_LIMIT_EXCEEDED || status == INGOT_OUT_OF_MEMORY) && may_be_padded &&
           !has_started && !runner->specialization->is_exact;
}

/* Goes through the segments, and leaves the last one running. */
static ingot_status start(ingot_runner *runner, run_mode mode, ingot_error *error)
{
    ig_runner_forget_outputs(runner);
    runner->is_planned = false;
    runner->is_timed = mode == PROFILE;
    runner->is_submitted = mode == SUBMIT;
    runner->has_released_tensors = false;
    runner->workspace.overflow_code = 0;
    runner->report = NULL;
    for (bool is_retry = false, refuses_padding = false;; is_retry = true) {
        ingot_error failure;
        IG_TRY(choose_specialization(runner, is_retry, refuses_padding, error));
        ingot_status status = start_last_segment(runner, mode, &failure);
        if (status == INGOT_OK)
            break;
        if (may_fit_without_padding(runner, status))
            refuses_padding = true;
        else if (!ig_state_manager_revise(runner))
            return ig_fail(error, status, "%s", failure.message);
        ig_runner_disconnect(runner);
        ig_runner_forget_outputs(runner);
    }
    runner->keeps_specialization = runner->depth == 1 && runner->specialization->sizes.count == 0;
    runner->is_planned = true;
    runner->has_run = runner->is_in_flight = mode != PREPARE;
    return INGOT_OK;
}

static ingot_status finish(ingot_runner *runner, ingot_error *error)
{
    IG_TRY(await_segment(runner, error));
    bool is_wanted = !runner->is_abandoned;
    /* From here on the states take their new values, all or none. */
    ig_cancel_scope *scope = ig_cancel_swap(NULL);
    ingot_status status = ig_workspace_finish(&runner->workspace, is_wanted ? error : NULL);
    if (status == INGOT_OK && is_wanted)
        status = ig_state_manager_advance(runner, error);
    ig_cancel_swap(scope);
    if (status != INGOT_OK && is_wanted)
        ig_runner_explain_bad_index(runner, error);
    ig_runner_disconnect(runner);
    runner->is_in_flight = runner->is_abandoned = false;
    runner->is_planned = runner->has_run = status == INGOT_OK && is_wanted;
    runner->random.runs += runner->has_run;
    return is_wanted ? status : INGOT_OK;
}

/* Starts a run, and finishes it unless it is to stay in flight. */
static ingot_status attempt(ingot_runner *runner, run_mode mode, ingot_error *error)
{
    ingot_status status = start(runner, mode, error);
    if (!runner->is_in_flight)
        ig_runner_disconnect(runner);
    return status == INGOT_OK && runner->is_in_flight && mode != SUBMIT ? finish(runner, error)
                                                                        : status;
}

/* Given the status of an attempt, runs again for as long as the run overflows float16. */
static ingot_status repeat_overflows(ingot_runner *runner, run_mode mode, ingot_status status,
                                     ingot_error *error)
{
    if (status != INGOT_UNSUPPORTED)
        return status;
    ig_overflow_log log = {0};
    while (status == INGOT_UNSUPPORTED && runner->workspace.overflow_code) {
        status = ig_runner_widen(runner, &log, error);
        if (status == INGOT_OK)
            status = attempt(runner, mode, error);
    }
    ig_runner_log_overflows(runner, &log);
    return status;
}

ingot_status ig_runner_settle(ingot_runner *runner, ingot_error *error)
{
    return runner->is_in_flight ? repeat_overflows(runner, RUN, finish(runner, error), error)
                                : INGOT_OK;
}

static ingot_status settle_and_run(ingot_runner *runner, run_mode mode, ingot_error *error)
{
    ingot_status status = ig_runner_settle(runner, error);
    if (status == INGOT_OK)
        status = repeat_overflows(runner, mode, attempt(runner, mode, error), error);
    if (mode != PREPARE)
        ig_runner_consume_inputs(runner, status == INGOT_OK);
    return status;
}

ingot_status ingot_runner_run(ingot_runner *runner, ingot_error *error)
{
    IG_RETURN_EXCLUSIVELY(runner, settle_and_run(runner, RUN, error), error);
}

ingot_status ig_runner_prepare(ingot_runner *runner, ingot_error *error)
{
    return settle_and_run(runner, PREPARE, error);
}

ingot_status ingot_runner_prepare(ingot_runner *runner, ingot_error *error)
{
    IG_RETURN_EXCLUSIVELY(runner, ig_runner_prepare(runner, error), error);
}

ingot_status ingot_runner_profile(ingot_runner *runner, ingot_error *error)
{
    IG_RETURN_EXCLUSIVELY(runner, settle_and_run(runner, PROFILE, error), error);
}

ingot_status ingot_runner_submit(ingot_runner *runner, ingot_error *error)
{
    IG_RETURN_EXCLUSIVELY(runner, settle_and_run(runner, SUBMIT, error), error);
}

ingot_status ingot_runner_wait(ingot_runner *runner, ingot_error *error)
{
    IG_RETURN_EXCLUSIVELY(runner, ig_runner_settle(runner, error), error);
}

static ingot_status poll_run(ingot_runner *runner, bool *has_finished, ingot_error *error)
{
    *has_finished = ig_workspace_has_finished(&runner->workspace);
    return *has_finished ? ig_runner_settle(runner, error) : INGOT_OK;
}

ingot_status ingot_runner_poll(ingot_runner *runner, bool *has_finished, ingot_error *error)
{
    IG_REQUIRE(has_finished, error);
    *has_finished = false;
    IG_RETURN_EXCLUSIVELY(runner, poll_run(runner, has_finished, error), error);
}
