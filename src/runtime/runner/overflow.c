/* What a runner does when a run overflows float16: it keeps the node in float32, and runs again. */
#include "devices/common.h"
#include "runtime/checks.h"
#include "runtime/program/fp32_nodes.h"
#include "runtime/runner/state_manager.h"

/* Each repeat plans again, so a model that overflows in many places gives up float16 instead. */
enum { MAX_REPEATS = 32 };

/* Whether an output has been written over one of the inputs. */
static bool overwrites_input(const ingot_runner *runner)
{
    const ig_model *model = ig_runner_model(runner);
    const ig_device *device = runner->program->device->device;
    for (size_t o = 0; o < model->output_count; o++) {
        const ingot_device_tensor *output = runner->outputs[o].port.bound;
        for (size_t i = 0; output && i < model->input_count; i++) {
            const ingot_device_tensor *input = runner->inputs[i].port.bound;
            if (input && input->allocation && output->allocation &&
                (input->allocation == output->allocation ||
                 ig_spans_overlap(device, input->allocation->span, output->allocation->span)))
                return true;
        }
    }
    return false;
}

/* Null if the run can be repeated, and otherwise the reason and what to do. */
static const char *why_not_repeatable(ingot_runner *runner)
{
    if (runner->must_finish) {
        ig_state_manager_discard(runner);
        return "it has overwritten a state. Reset the runner and start again";
    }
    if (runner->has_released_tensors)
        return "it was submitted with tensors that may have changed since. Submit it again";
    if (ig_runner_last_segment(runner)->outputs && overwrites_input(runner))
        return "it has written an output over an input. Fill that input and run again";
    return NULL;
}

ingot_status ig_runner_widen(ingot_runner *runner, ig_overflow_log *log, ingot_error *error)
{
    const ig_model *model = ig_runner_model(runner);
    ig_fault fault = ig_fault_decode(runner->workspace.overflow_code);
    const char *op = ig_model_node_op(model, fault.origin);
    const char *name = ig_model_node_name(model, fault.origin);
    const char *reason = why_not_repeatable(runner);
    runner->workspace.overflow_code = 0;
    IG_TRY(ig_keep_in_fp32(runner->specialization, fault, log->repeats >= MAX_REPEATS, error));
    if (reason)
        return ig_fail(error, INGOT_UNSUPPORTED,
                       "%s: %s '%s' overflowed float16, and stays in float32 from now on. The run "
                       "cannot be repeated, because %s",
                       model->source, op, name, reason);
    ig_extend_text(log->nodes, sizeof log->nodes, "%s%s '%s'", log->repeats++ ? ", " : "", op,
                   name);
    return INGOT_OK;
}

void ig_runner_log_overflows(const ingot_runner *runner, const ig_overflow_log *log)
{
    if (log->repeats > 0)
        ig_log(&runner->program->device->logger, INGOT_LOG_NOTICE,
               "float16 overflowed, so the run was repeated; %s in float32 from now on: %s",
               log->repeats > MAX_REPEATS ? "the whole model stays, with these nodes,"
                                          : "these nodes stay",
               log->nodes);
}
