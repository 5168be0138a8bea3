/* The public calls that run a model. */
#include "runtime/runner.h"

#include <stdlib.h>
#include <string.h>

static ingot_status reserve(ig_host_buffer *buffer, size_t bytes, ingot_error *error)
{
    if (buffer->data && bytes <= buffer->capacity)
        return INGOT_OK;
    size_t capacity = bytes + buffer->capacity / 2 + 1;
    void *larger = realloc(buffer->data, capacity);
    if (!larger)
        return ig_out_of_memory(error);
    *buffer = (ig_host_buffer){larger, capacity};
    return INGOT_OK;
}

static const ig_model *model_of(const ingot_runner *runner)
{
    return runner->program->model->model;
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
    made->has_new_shapes = true;
    made->tensors = calloc(model_of(made)->input_count + 1, sizeof *made->tensors);
    made->inputs = calloc(model_of(made)->input_count + 1, sizeof *made->inputs);
    made->outputs = calloc(model_of(made)->output_count + 1, sizeof *made->outputs);
    ingot_status status = made->tensors && made->inputs && made->outputs
                              ? ig_workspace_create(&made->workspace, program->device, error)
                              : ig_out_of_memory(error);
    if (status == INGOT_OK)
        *runner = made;
    else
        ingot_runner_release(made);
    return status;
}

void ingot_runner_release(ingot_runner *runner)
{
    if (!runner)
        return;
    ig_workspace_destroy(&runner->workspace);
    ig_variant_release(runner->variant);
    for (size_t i = 0; runner->inputs && i < model_of(runner)->input_count; i++)
        free(runner->inputs[i].copy.data);
    for (size_t i = 0; runner->outputs && i < model_of(runner)->output_count; i++)
        free(runner->outputs[i].copy.data);
    free(runner->tensors);
    free(runner->inputs);
    free(runner->outputs);
    free(runner->answer.data);
    free(runner->path.data);
    free(runner->times.data);
    ig_arena_free(&runner->report_arena);
    ingot_program_release(runner->program);
    free(runner);
}

ingot_status ingot_runner_set_input(ingot_runner *runner, size_t index, const ingot_tensor *tensor,
                                    ingot_error *error)
{
    IG_REQUIRE(runner, error);
    IG_REQUIRE(tensor, error);
    size_t bytes;
    IG_TRY(ig_check_input(model_of(runner), index, tensor, &bytes, error));
    if (tensor->bytes != bytes || (bytes > 0 && !tensor->data))
        return ig_fail(
            error, INGOT_INVALID_INPUT, "input '%s' has %zu bytes, but its type and shape take %zu",
            model_of(runner)->inputs[index].name, tensor->data ? tensor->bytes : 0, bytes);
    ig_runner_input *input = &runner->inputs[index];
    ingot_tensor *own = &runner->tensors[index];
    IG_TRY(reserve(&input->copy, bytes, error));
    if (bytes > 0)
        memcpy(input->copy.data, tensor->data, bytes);
    runner->has_new_shapes |= own->rank != tensor->rank;
    for (int axis = 0; axis < tensor->rank; axis++) {
        runner->has_new_shapes |= input->shape[axis] != tensor->shape[axis];
        input->shape[axis] = tensor->shape[axis];
    }
    *own = (ingot_tensor){tensor->type, tensor->rank, input->shape, input->copy.data, bytes};
    input->is_on_device = false;
    return INGOT_OK;
}

/* A variant of several segments may have been replaced, so it is looked up every time. */
static ingot_status choose_variant(ingot_runner *runner, ingot_error *error)
{
    const ig_model *model = model_of(runner);
    if (!runner->has_new_shapes && runner->depth == 1)
        return INGOT_OK;
    for (size_t i = 0; i < model->input_count; i++) {
        if (!runner->tensors[i].type)
            return ig_fail(error, INGOT_INVALID_INPUT, "input '%s' has not been set",
                           model->inputs[i].name);
    }
    ig_variant *variant;
    IG_TRY(ig_variant_acquire(runner->program, runner->tensors, &variant, error));
    for (size_t i = 0; i < model->input_count && variant != runner->variant; i++)
        runner->inputs[i].is_on_device = false;
    ig_variant_release(runner->variant);
    runner->variant = variant;
    runner->has_new_shapes = false;
    return INGOT_OK;
}

static ingot_status upload_inputs(ingot_runner *runner, ingot_error *error)
{
    for (size_t i = 0; i < model_of(runner)->input_count; i++) {
        if (runner->inputs[i].is_on_device)
            continue;
        IG_TRY(ig_workspace_write(&runner->workspace, runner->variant->input_places[i],
                                  runner->tensors[i].data, error));
        runner->inputs[i].is_on_device = true;
    }
    return INGOT_OK;
}

/* Adds a segment to the path, and runs it unless only its plan is wanted. */
static ingot_status advance(ingot_runner *runner, const ig_segment *segment, bool executes,
                            ingot_error *error)
{
    ig_workspace *w = &runner->workspace;
    size_t first = runner->dispatch_count, count = segment->plan->group_count;
    IG_TRY(reserve(&runner->path, (runner->depth + 1) * sizeof(const ig_segment *), error));
    IG_TRY(reserve(&runner->times, (first + count) * sizeof(double), error));
    ((const ig_segment **)runner->path.data)[runner->depth++] = segment;
    runner->dispatch_count += count;
    if (!executes)
        return INGOT_OK;
    IG_TRY(ig_workspace_reserve(w, segment->plan->scratch_end, segment->first_free, error));
    IG_TRY(upload_inputs(runner, error));
    if (runner->program->options.flags & INGOT_COMPILE_POISON)
        IG_TRY(ig_workspace_poison(w, segment->first_free, segment->plan->scratch_end, error));
    double *times = runner->is_timed ? (double *)runner->times.data + first : NULL;
    return ig_workspace_execute(w, runner->variant, segment, times, error);
}

/* A trace starts from the first segment, though the run may be past it: the answer is still there.
 */
static ingot_status ask(void *context, size_t depth, const ig_segment *segment, const void **answer,
                        ingot_error *error)
{
    ingot_runner *runner = context;
    if (depth == runner->depth)
        IG_TRY(advance(runner, segment, true, error));
    ig_place place = ig_segment_result(segment, 0);
    IG_TRY(reserve(&runner->answer, place.bytes, error));
    *answer = runner->answer.data;
    return ig_workspace_read(&runner->workspace, place, runner->answer.data, error);
}

typedef enum purpose { PREPARE, RUN, PROFILE } purpose;

static ingot_status go(ingot_runner *runner, purpose why, ingot_error *error)
{
    runner->is_planned = runner->has_run = false;
    runner->is_timed = why == PROFILE;
    runner->report = NULL;
    IG_TRY(choose_variant(runner, error));
    for (size_t i = 0; i < model_of(runner)->output_count; i++)
        runner->outputs[i].is_on_host = false;
    runner->depth = runner->dispatch_count = 0;

    const ig_segment *segment = ig_variant_next(runner->variant, NULL, NULL);
    while (segment && !segment->outputs) {
        const void *answer;
        IG_TRY(ask(runner, runner->depth, segment, &answer, error));
        segment = ig_variant_next(runner->variant, segment, answer);
    }
    if (!segment)
        IG_TRY(ig_variant_trace(runner->variant, ask, runner, &segment, error));
    IG_TRY(advance(runner, segment, why != PREPARE, error));
    runner->is_planned = true;
    runner->has_run = why != PREPARE;
    return INGOT_OK;
}

ingot_status ingot_runner_run(ingot_runner *runner, ingot_error *error)
{
    IG_REQUIRE(runner, error);
    return go(runner, RUN, error);
}

ingot_status ingot_runner_prepare(ingot_runner *runner, ingot_error *error)
{
    IG_REQUIRE(runner, error);
    return go(runner, PREPARE, error);
}

ingot_status ingot_runner_profile(ingot_runner *runner, ingot_error *error)
{
    IG_REQUIRE(runner, error);
    return go(runner, PROFILE, error);
}

ingot_status ingot_runner_get_output(ingot_runner *runner, size_t index, ingot_tensor *tensor,
                                     ingot_error *error)
{
    IG_REQUIRE(runner, error);
    IG_REQUIRE(tensor, error);
    if (index >= model_of(runner)->output_count)
        return ig_fail(error, INGOT_INVALID_ARGUMENT, "%s has %zu outputs, so none is numbered %zu",
                       model_of(runner)->source, model_of(runner)->output_count, index);
    if (!runner->has_run)
        return ig_fail(error, INGOT_INVALID_ARGUMENT, "there are no outputs until a run succeeds");
    const ig_segment *last = ig_runner_segment(runner, runner->depth - 1);
    ig_runner_output *output = &runner->outputs[index];
    ig_place place = ig_segment_result(last, index);
    if (!output->is_on_host) {
        IG_TRY(reserve(&output->copy, place.bytes, error));
        IG_TRY(ig_workspace_read(&runner->workspace, place, output->copy.data, error));
        output->is_on_host = true;
    }
    const ig_tensor *t = last->outputs[index];
    *tensor = (ingot_tensor){t->type, t->rank, t->shape, output->copy.data, place.bytes};
    return INGOT_OK;
}
