/* Finds the value and the bound of an index that has failed a run, for the error message.
 *
 * A kernel reports only the node (see graph/fault.h), and later kernels may have reused the memory
 * that held the index. So the CPU routines compute it again from the segment's inputs, through just
 * the fused groups that it depends on. They work on copies in host memory. Nothing on the device is
 * written, so no state changes. */
#include "cpu/bad_index.h"
#include "base/scratch.h"
#include "devices/common.h"
#include "runtime/runner/runner.h"

typedef struct search {
    ig_arena arena;
    ingot_runner *runner;
    const ig_segment *segment;
    ig_external_bindings external; /* as the run's commands had them */
    uint32_t origin;
    const bool **needs;  /* for each group: which of its tensors matter, or null to skip it */
    size_t *writers_end; /* for each storage: 1 + the last group that writes it, or 0 */
    void **computed;     /* for each storage that the segment computes: its host copy */
    size_t current;      /* the group being evaluated */
    bool is_found;
    ig_bad_index found;
} search;

/* Weights, sizes, inputs, states and the results of earlier segments are still on the device. */
static bool outlives_segment(const search *s, size_t storage)
{
    ig_location location = s->segment->locations[storage];
    return location.buffer || location.offset < s->segment->first_free ||
           s->segment->plan->storages[storage].role == IG_STORAGE_SIZES;
}

static const bool *all_tensors(ig_arena *arena, const ig_group *group)
{
    bool *needs = IG_NEW(arena, bool, group->tensor_count);
    for (int t = 0; t < group->tensor_count; t++)
        needs[t] = true;
    return needs;
}

/* The tensors that the node's index checks read, which leaves out the table that they index. Null
 * if the group has no such check. */
static const bool *tensors_of_checks(search *s, const ig_group *group)
{
    bool *is_marked = IG_NEW(&s->arena, bool, group->expr_count), *needs = NULL;
    for (int e = group->expr_count - 1; e >= 0; e--) {
        const ig_expr *expr = &group->exprs[e];
        if (!is_marked[e] && (expr->kind != IG_EXPR_CHECK || expr->origin != s->origin))
            continue;
        if (expr->kind == IG_EXPR_REDUCE || expr->kind == IG_EXPR_DOT ||
            expr->kind == IG_EXPR_RESULT)
            return all_tensors(&s->arena, group);
        needs = needs ? needs : IG_NEW(&s->arena, bool, group->tensor_count);
        if (expr->kind == IG_EXPR_LOAD)
            needs[expr->tensor] = true;
        ig_group_mark_operands(group, e, is_marked);
    }
    return needs;
}

/* Walks backwards from the node's checks to the groups that feed them. */
static void choose_groups(search *s)
{
    const ig_plan *plan = s->segment->plan;
    bool *is_wanted = IG_NEW(&s->arena, bool, plan->storage_count);
    s->needs = IG_NEW(&s->arena, const bool *, plan->group_count);
    s->writers_end = IG_NEW(&s->arena, size_t, plan->storage_count);
    for (size_t i = plan->group_count; i-- > 0;) {
        const ig_group *group = &plan->groups[i];
        bool feeds_check = false;
        for (int t = 0; t < group->tensor_count; t++) {
            size_t storage = group->tensors[t].storage;
            feeds_check |= group->tensors[t].is_written && is_wanted[storage];
            if (group->tensors[t].is_written && !s->writers_end[storage])
                s->writers_end[storage] = i + 1;
        }
        s->needs[i] = feeds_check ? all_tensors(&s->arena, group) : tensors_of_checks(s, group);
        for (int t = 0; s->needs[i] && t < group->tensor_count; t++) {
            size_t storage = group->tensors[t].storage;
            is_wanted[storage] |= s->needs[i][t] && !outlives_segment(s, storage);
        }
    }
}

static bool is_under_an_output(const search *s, ig_span span)
{
    const ig_device *device = s->runner->program->device->device;
    for (size_t i = 0; span.buffer && i < s->external.count; i++) {
        const ig_external_binding *other = &s->external.items[i];
        if (other->is_output && !other->image && ig_spans_overlap(device, other->span, span))
            return true;
    }
    return false;
}

/* A tensor that the checks do not need stays zero. */
static void *host_copy(search *s, ig_arena *scratch, const ig_group_tensor *tensor, bool is_needed)
{
    size_t storage = tensor->storage;
    if (!outlives_segment(s, storage)) {
        if (!s->computed[storage])
            s->computed[storage] =
                ig_alloc(&s->arena, s->segment->plan->storages[storage].bytes, 1);
        return s->computed[storage];
    }
    ig_location location = s->segment->locations[storage];
    location.bytes = (uint64_t)tensor->count * ingot_type_size(tensor->type);
    void *data = ig_alloc(scratch, location.bytes, 1);
    if (!is_needed)
        return data;
    location = ig_resolve_external_binding(&s->external, location);
    if (s->writers_end[storage] > s->current || is_under_an_output(s, location))
        ig_raise(scratch, INGOT_UNSUPPORTED, "the run has overwritten what the index came from");
    ingot_error error;
    if (ig_workspace_read(&s->runner->workspace, location, data, &error) != INGOT_OK)
        ig_raise_error(scratch, &error);
    return data;
}

static void evaluate_group(ig_arena *scratch, void *context)
{
    search *s = context;
    ig_group group = s->segment->plan->groups[s->current];
    if (group.is_partial)
        ig_raise(scratch, INGOT_UNSUPPORTED, "the CPU has no routine for a part of an attention");
    /* A GPU's panels are not the CPU's, so such weights are read through their addresses. */
    group.b_is_packed &= ig_program_limits(s->runner->program)->is_cpu;
    void **tensors = IG_NEW(scratch, void *, group.tensor_count);
    for (int t = 0; t < group.tensor_count; t++)
        tensors[t] = host_copy(s, scratch, &group.tensors[t], s->needs[s->current][t]);
    const ig_cpu_routine *routine = ig_cpu_prepare(scratch, &group, 1);
    void *memory = ig_alloc(scratch, ig_cpu_scratch_bytes(routine), 1);
    s->is_found = ig_cpu_find_bad_index(routine, tensors, memory, s->origin, &s->found);
    ig_raise_if_cancelled(scratch);
}

static void find_index(void *context)
{
    search *s = context;
    const ig_plan *plan = s->segment->plan;
    bool is_one_recording = true;
    for (size_t i = 0; i < plan->group_count; i++)
        is_one_recording &= !s->segment->dispatches[i].routine;
    s->external = ig_fit_external_bindings(&s->arena, &s->runner->external_bindings, s->segment,
                                           is_one_recording);
    s->computed = IG_NEW(&s->arena, void *, plan->storage_count);
    choose_groups(s);
    for (; s->current < plan->group_count && !s->is_found; s->current++) {
        if (s->needs[s->current])
            ig_with_scratch(&s->arena, evaluate_group, s);
    }
}

void ig_runner_explain_bad_index(ingot_runner *runner, ingot_error *error)
{
    /* The search evaluates each group once, so it cannot follow a loop. */
    if (!error || !runner->workspace.pending_run.bad_index_code ||
        ig_runner_last_segment(runner)->plan->loop_count > 0)
        return;
    search s = {.runner = runner,
                .segment = ig_runner_last_segment(runner),
                .origin = ig_fault_decode(runner->workspace.pending_run.bad_index_code).origin};
    ingot_error ignored; /* the run's own error stands, without the value */
    ingot_status status = ig_protect(&s.arena, find_index, &s, &ignored);
    ig_arena_free(&s.arena);
    if (status != INGOT_OK || !s.is_found)
        return;
    const ig_model *model = ig_runner_model(runner);
    (void)ig_fail(error, INGOT_INVALID_INPUT, "%s: %s '%s': %s", model->source,
                  ig_model_node_op(model, s.origin), ig_model_node_name(model, s.origin),
                  ig_describe_bad_index(s.found).text);
}
