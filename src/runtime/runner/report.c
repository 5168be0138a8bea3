/* The public calls that describe a runner's plan. */
#include "runtime/runner/state_manager.h"

typedef struct ig_report {
    ingot_plan_info plan;
    ingot_kernel_info *kernels;
} ig_report;

/* Finds the earlier dispatches of the segment whose results a fused group reads. For each storage,
 * `writers` has 1 + the number of the last dispatch that wrote it, or 0. */
static void find_sources(ig_arena *arena, const ig_group *group, size_t number, size_t *writers,
                         ingot_kernel_info *info)
{
    size_t *sources = IG_NEW(arena, size_t, group->tensor_count);
    for (int t = 0; t < group->tensor_count; t++) {
        const ig_group_tensor *tensor = &group->tensors[t];
        size_t writer = writers[tensor->storage], at = 0;
        writers[tensor->storage] = tensor->is_written ? number + 1 : writer;
        if (writer == 0 || (tensor->is_written && !tensor->is_updated))
            continue;
        while (at < info->source_count && sources[at] != writer - 1)
            at++;
        sources[at] = writer - 1;
        info->source_count += at == info->source_count;
    }
    info->sources = sources;
}

static const char *describe_schedule(ig_arena *arena, const ig_dispatch *dispatch)
{
    const ig_launch *launch = dispatch->launch;
    if (!launch)
        return dispatch->routine ? "on the host" : "native";
    if (launch->count == 1 || ig_has_own_launches(dispatch->step.group))
        return launch->schedule;
    return ig_format(arena, "%s, cut into %" PRIu32 " launches", launch->schedule, launch->count);
}

static ingot_kernel_info describe(ig_arena *arena, const ig_model *model,
                                  const ig_dispatch *dispatch)
{
    const ig_group *group = dispatch->step.group;
    const char **names = IG_NEW(arena, const char *, group->origin_count);
    const char **ops = IG_NEW(arena, const char *, group->origin_count);
    for (size_t i = 0; i < group->origin_count; i++) {
        names[i] = ig_model_node_name(model, group->origins[i]);
        ops[i] = ig_model_node_op(model, group->origins[i]);
    }
    return (ingot_kernel_info){.name = ig_group_name(arena, group),
                               .schedule = describe_schedule(arena, dispatch),
                               .node_count = group->origin_count,
                               .node_names = names,
                               .node_ops = ops,
                               .is_split_sum = group->is_split_sum,
                               .bytes = ig_group_bytes(group),
                               .flops = ig_group_flops(group)};
}

static void add_statistics(const ig_device *device, const ig_kernel *kernel,
                           ingot_kernel_info *info)
{
    if (!kernel || !device->ops->kernel_statistics)
        return;
    ig_kernel_statistics statistics = device->ops->kernel_statistics(kernel);
    info->has_spill_count = statistics.has_spill_count;
    info->spills = statistics.spills;
    info->instructions = statistics.instructions;
    info->compile_milliseconds = (double)statistics.compile_ns / 1e6;
}

static void count_memory(ig_arena *arena, const ingot_runner *runner, ingot_plan_info *info)
{
    ig_table seen = {0};
    uint64_t end = 0, live_end = 0;
    for (size_t depth = 0; depth < runner->depth; depth++) {
        const ig_plan *plan = ig_runner_segment(runner, depth)->plan;
        end = plan->scratch_end > end ? plan->scratch_end : end;
        live_end = plan->live_end > live_end ? plan->live_end : live_end;
        for (size_t s = 0; s < plan->storage_count; s++) {
            const ig_storage *storage = &plan->storages[s];
            if (storage->role != IG_STORAGE_WEIGHT || ig_table_get(&seen, storage->constant->key))
                continue;
            ig_table_put(arena, &seen, storage->constant->key, storage);
            info->weight_bytes += storage->bytes;
        }
    }
    const ig_segment *last = ig_runner_last_segment(runner);
    info->io_bytes =
        runner->specialization->inputs_end + last->plan->results_end - last->first_free;
    info->scratch_bytes = end - info->io_bytes;
    info->live_scratch_bytes = live_end - info->io_bytes;
    for (size_t slot = 0; slot < ig_slot_count(runner->specialization); slot++) {
        if (ig_state_layout_source(runner->specialization, slot))
            info->state_bytes += runner->specialization->input_locations[slot].bytes;
    }
    info->io_bytes -= info->state_bytes;
    info->state_copied_bytes = last->copied_bytes;
}

static void write_report(void *context)
{
    ingot_runner *runner = context;
    ig_arena *arena = &runner->report_arena;
    ig_report *report = IG_NEW(arena, ig_report, 1);
    IG_LIST(const char *) host_nodes = {0};
    report->kernels = IG_NEW(arena, ingot_kernel_info, runner->dispatch_count);
    for (size_t depth = 0, first = 0; depth < runner->depth; depth++) {
        const ig_segment *segment = ig_runner_segment(runner, depth);
        size_t *writers = IG_NEW(arena, size_t, segment->plan->storage_count);
        for (size_t i = 0; i < segment->plan->group_count; i++) {
            const ig_dispatch *dispatch = &segment->dispatches[i];
            ingot_kernel_info *info = &report->kernels[first + i];
            *info = describe(arena, runner->program->model->model, dispatch);
            add_statistics(runner->program->device->device, dispatch->step.kernel, info);
            find_sources(arena, dispatch->step.group, first + i, writers, info);
            info->microseconds =
                runner->is_timed ? ((const double *)runner->times.data)[first + i] : 0;
            report->plan.split_sums += info->is_split_sum;
            report->plan.tuned_dispatches += dispatch->site && dispatch->site->choice.rank;
            for (size_t n = 0; dispatch->routine && n < info->node_count; n++)
                IG_PUSH(arena, host_nodes, info->node_names[n]);
        }
        first += segment->plan->group_count;
    }
    report->plan.dispatches = runner->dispatch_count;
    report->plan.segments = runner->depth;
    report->plan.host_node_count = host_nodes.count;
    report->plan.host_nodes = host_nodes.items;
    count_memory(arena, runner, &report->plan);
    pthread_mutex_lock(&runner->program->mutex);
    report->plan.pipelines = runner->program->kernels.count;
    report->plan.stored_pipelines = runner->program->stored_kernel_count;
    report->plan.plans = runner->program->plan_count;
    pthread_mutex_unlock(&runner->program->mutex);
    runner->report = report;
}

static const ig_report *report_of(ingot_runner *runner)
{
    if (!runner->is_planned)
        return NULL;
    if (runner->report)
        return runner->report;
    ig_arena_free(&runner->report_arena);
    return ig_protect(&runner->report_arena, write_report, runner, NULL) == INGOT_OK
               ? runner->report
               : NULL;
}

static const ig_report *report_exclusively(ingot_runner *runner)
{
    if (!runner || ig_runner_enter(runner, NULL) != INGOT_OK)
        return NULL;
    const ig_report *report = report_of(runner);
    ig_runner_leave(runner, INGOT_OK);
    return report;
}

static const ingot_kernel_info *kernel_of(const ig_report *report, size_t index)
{
    return report && index < report->plan.dispatches ? &report->kernels[index] : NULL;
}

const ingot_plan_info *ingot_runner_plan(ingot_runner *runner)
{
    const ig_report *report = report_exclusively(runner);
    return report ? &report->plan : NULL;
}

const ingot_kernel_info *ingot_runner_kernel(ingot_runner *runner, size_t index)
{
    return kernel_of(report_exclusively(runner), index);
}

const ingot_kernel_info *ig_runner_kernel(ingot_runner *runner, size_t index)
{
    return kernel_of(report_of(runner), index);
}
