/* Runs a segment in a workspace: records its dispatches once, and replays them from then on. */
#include <stdlib.h>

#include "cpu/cpu.h"
#include "runtime/workspace.h"

enum { MAX_PASSAGES = 16, MAX_PASSAGES_OF_ONE_VARIANT = 256 };

void ig_workspace_forget(ig_workspace *w, size_t kept)
{
    ig_passage **link = &w->passages;
    for (; *link && kept > 0; kept--)
        link = &(*link)->next;
    while (*link) {
        ig_passage *passage = *link;
        *link = passage->next;
        w->device->device->ops->commands_destroy(w->device->device, passage->commands);
        ig_variant_release(passage->variant);
        free(passage);
    }
}

/* Work on a run of dispatches, with an arena for its duration. */
typedef struct errand {
    ig_arena arena;
    ig_workspace *w;
    const ig_dispatch *first;
    size_t count;
    ig_passage *passage;
    uint32_t failure; /* as the error word */
} errand;

static ingot_status run_errand(errand *e, void (*body)(void *), ingot_error *error)
{
    ingot_status status = ig_protect(&e->arena, body, e, error);
    ig_arena_free(&e->arena);
    return status;
}

static void record(void *context)
{
    errand *e = context;
    ig_step *steps = IG_NEW(&e->arena, ig_step, e->count);
    for (size_t i = 0; i < e->count; i++) {
        steps[i] = e->first[i].step;
        ig_span *spans = IG_NEW(&e->arena, ig_span, steps[i].binding_count);
        for (uint32_t b = 0; b < steps[i].binding_count; b++)
            spans[b] = ig_workspace_resolve(e->w, steps[i].bindings[b]);
        steps[i].bindings = spans;
    }
    ig_device *device = e->w->device->device;
    ig_recording recording = {steps, e->count, e->w->error_word, .is_timed = e->passage->is_timed};
    ingot_error error;
    if (device->ops->record(device, &recording, &e->passage->commands, &error) != INGOT_OK)
        ig_raise_error(&e->arena, &error);
}

/* A run through many segments needs a passage for each, so those of the variant in use stay longer.
 */
static void limit_passages(ig_workspace *w)
{
    size_t own = 0;
    for (const ig_passage *p = w->passages;
         p && p->variant == w->passages->variant && own < MAX_PASSAGES_OF_ONE_VARIANT; p = p->next)
        own++;
    ig_workspace_forget(w, own + MAX_PASSAGES);
}

/* Makes these dispatches the first of the workspace's passages. */
static ingot_status find_or_record(errand *e, ig_variant *variant, bool is_timed,
                                   ingot_error *error)
{
    ig_passage **link = &e->w->passages;
    while (*link && ((*link)->first != e->first || (*link)->is_timed != is_timed))
        link = &(*link)->next;
    bool is_new = !*link;
    e->passage = is_new ? malloc(sizeof *e->passage) : *link;
    if (!e->passage)
        return ig_out_of_memory(error);
    if (is_new) {
        *e->passage = (ig_passage){.variant = variant, .first = e->first, .is_timed = is_timed};
        ingot_status status = run_errand(e, record, error);
        if (status != INGOT_OK) {
            free(e->passage);
            return status;
        }
        ig_retain(&variant->references);
    } else {
        *link = e->passage->next;
    }
    e->passage->next = e->w->passages;
    e->w->passages = e->passage;
    if (is_new)
        limit_passages(e->w);
    return INGOT_OK;
}

static ingot_status run_on_device(errand *e, ig_variant *variant, double *microseconds,
                                  ingot_error *error)
{
    ig_device *device = e->w->device->device;
    IG_TRY(find_or_record(e, variant, microseconds != NULL, error));
    ig_commands *commands = e->w->passages->commands;
    IG_TRY(device->ops->submit(device, commands, error));
    IG_TRY(device->ops->wait(device, commands, error));
    return microseconds ? device->ops->read_times(device, commands, microseconds, error) : INGOT_OK;
}

/* A group that the GPU cannot compute visits the host, with all of its tensors. */
static void run_on_host(void *context)
{
    errand *e = context;
    const ig_group *group = e->first->step.group;
    const ig_place *places = e->first->step.bindings;
    void **tensors = IG_NEW(&e->arena, void *, group->tensor_count);
    ingot_error error;
    for (int t = 0; t < group->tensor_count; t++) {
        tensors[t] = ig_alloc(&e->arena, places[t].bytes, 1);
        if (!group->tensors[t].is_written &&
            ig_workspace_read(e->w, places[t], tensors[t], &error) != INGOT_OK)
            ig_raise_error(&e->arena, &error);
    }
    void *scratch = ig_alloc(&e->arena, ig_cpu_scratch_bytes(e->first->routine), 1);
    uint32_t failure = ig_cpu_run(e->first->routine, tensors, scratch, e->w->device->pool);
    e->failure = failure ? failure : e->failure;
    for (int t = 0; t < group->tensor_count; t++) {
        if (group->tensors[t].is_written &&
            ig_workspace_write(e->w, places[t], tensors[t], &error) != INGOT_OK)
            ig_raise_error(&e->arena, &error);
    }
}

static ingot_status report_bad_index(ig_workspace *w, const ig_model *model, uint32_t on_host,
                                     ingot_error *error)
{
    uint32_t failure = 0;
    IG_TRY(ig_workspace_read(w, w->error_word, &failure, error));
    if (failure != 0)
        IG_TRY(ig_workspace_write(w, w->error_word, &(uint32_t){0}, error));
    failure = failure ? failure : on_host;
    if (failure == 0)
        return INGOT_OK;
    return ig_fail(error, INGOT_INVALID_INPUT, "%s: %s '%s': an index is out of range",
                   model->source, ig_model_node_op(model, failure - 1),
                   ig_model_node_name(model, failure - 1));
}

ingot_status ig_workspace_execute(ig_workspace *w, ig_variant *variant, const ig_segment *segment,
                                  double *microseconds, ingot_error *error)
{
    errand e = {.w = w};
    size_t total = segment->plan->group_count;
    for (size_t at = 0; at < total; at += e.count) {
        e.first = &segment->dispatches[at];
        for (e.count = 1; !e.first->routine && at + e.count < total && !e.first[e.count].routine;)
            e.count++;
        if (!e.first->routine) {
            IG_TRY(run_on_device(&e, variant, microseconds ? microseconds + at : NULL, error));
            continue;
        }
        uint64_t start = ig_now_ns();
        IG_TRY(run_errand(&e, run_on_host, error));
        if (microseconds)
            microseconds[at] = (double)(ig_now_ns() - start) / 1e3;
    }
    return segment->has_checks
               ? report_bad_index(w, variant->program->model->model, e.failure, error)
               : INGOT_OK;
}
