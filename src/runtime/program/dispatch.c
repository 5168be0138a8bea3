/* Turns a segment's groups into dispatches: bindings, kernels and parameters. */
#include "base/cancel.h"
#include "cpu/cpu.h"
#include "runtime/program/bindings.h"
#include "runtime/program/fallback.h"
#include "runtime/program/spills.h"

static void bind_for_host(ig_arena *arena, const ig_segment *segment, ig_step *step)
{
    ig_location *locations = IG_NEW(arena, ig_location, step->group->tensor_count);
    for (int t = 0; t < step->group->tensor_count; t++)
        locations[t] = segment->locations[step->group->tensors[t].storage];
    step->bindings = locations;
    step->binding_count = (uint32_t)step->group->tensor_count;
}

static const ig_cpu_routine *prepare_cpu_fallback(ig_specialization *specialization,
                                                  const ig_group *group)
{
    ig_group *own = IG_COPY(&specialization->arena, ig_group, group, 1);
    own->b_is_packed = false; /* B is packed for the GPU, not in the CPU's panel layout */
    return ig_cpu_prepare(&specialization->arena, own,
                          ig_pool_size(specialization->program->device->pool));
}

static uint32_t resolve_param(ig_param param, const ig_group *group,
                              const ig_binding_plan *bindings)
{
    switch (param.kind) {
    case IG_PARAM_OFFSET:
        return (uint32_t)(bindings->offsets[param.value] / 16);
    case IG_PARAM_FAULT:
        return ig_fault_code(IG_FAULT_BAD_INDEX, group->exprs[param.value].origin);
    case IG_PARAM_OVERFLOW:
        return ig_group_overflow_code(group, (int)param.value);
    default:
        return param.value;
    }
}

void ig_dispatch_launch(ig_arena *arena, ig_dispatch *dispatch, const ig_launch *launch,
                        const ig_binding_plan *bindings)
{
    ig_step *step = &dispatch->step;
    dispatch->launch = launch;
    uint32_t *params = IG_NEW(arena, uint32_t, launch->kernel->param_count);
    for (uint32_t i = 0; i < launch->kernel->param_count; i++)
        params[i] = resolve_param(launch->params[i], step->group, bindings);
    step->params = params;
    step->param_count = launch->kernel->param_count;
    step->tensor_maps = launch->tensor_maps;
    step->bindings = bindings->locations;
    step->binding_count = bindings->layout.binding_count;
    for (int axis = 0; axis < 3; axis++)
        step->groups[axis] = launch->groups[axis];
}

ig_target ig_program_target(ingot_program *program, bool is_parametric)
{
    return (ig_target){.limits = ig_program_limits(program),
                       .is_parametric = is_parametric,
                       .no_shared_tiles = program->options.flags & INGOT_COMPILE_NO_SHARED_TILES,
                       .schedule_rank = program->options.schedule_rank};
}

/* Null unless tuning chose a schedule, its rank still names the same one, and the driver has not
 * refused it. */
static const ig_launch *generate_tuned(ig_specialization *specialization, const ig_group *group,
                                       ig_target target, ig_tuning_site *site)
{
    ig_schedule_choice choice = ig_tuning_find(specialization->program, site->key).chosen;
    if (choice.rank == 0)
        return NULL;
    target.schedule_rank = choice.rank;
    const ig_launch *launch =
        ig_generate(&specialization->arena, group, &site->bindings->layout, &target);
    if (choice.rank >= launch->schedule_count ||
        choice.fingerprint != ig_schedule_fingerprint(launch) ||
        ig_find_refusal(specialization->program, launch->kernel))
        return NULL;
    site->choice = choice;
    return launch;
}

typedef struct dispatcher {
    ig_specialization *specialization;
    const ig_segment *segment;
    bool is_parametric;
    uint32_t *kernels_of_node; /* counted only for static shapes */
    ig_table duplicates;       /* the first dispatch with each group and layout */
} dispatcher;

/* Counts one more kernel for the group's first node, and returns whether the node looks like the
 * body of an unrolled loop. Its iterations differ only in their offsets, so they should share one
 * kernel that takes those as parameters. */
static bool is_unrolled(dispatcher *d, const ig_group *group)
{
    enum { MAX_STATIC_KERNELS_PER_NODE = 16 };
    return group->origin_count > 0 &&
           ++d->kernels_of_node[group->origins[0]] > MAX_STATIC_KERNELS_PER_NODE;
}

/* Such a kernel leaves its padding unwritten, so tuning could not compare its results. */
static bool reads_sizes(const dispatcher *d, const ig_group *group)
{
    for (int t = 0; t < group->tensor_count; t++) {
        if (d->segment->plan->storages[group->tensors[t].storage].role == IG_STORAGE_SIZES)
            return true;
    }
    return false;
}

/* False if the CPU has to run the group. */
static bool generate_launch(dispatcher *d, ig_dispatch *dispatch, const ig_binding_plan *bindings,
                            ig_key key)
{
    ig_arena *arena = &d->specialization->arena;
    ingot_program *program = d->specialization->program;
    const ig_group *group = dispatch->step.group;
    ig_target target = ig_program_target(program, d->is_parametric || is_unrolled(d, group));
    target.memo = &d->specialization->planner->schedules;
    const ig_launch *launch = NULL;
    ig_raise_if_cancelled(arena);
    if (!target.is_parametric && target.schedule_rank == 0 && !reads_sizes(d, group)) {
        ig_tuning_site site = {.key = ig_tuning_key(program, key),
                               .bindings = bindings,
                               .storages = d->segment->locations};
        launch = generate_tuned(d->specialization, group, target, &site);
        dispatch->site = IG_COPY(arena, ig_tuning_site, &site, 1);
    }
    bool is_simplified = false;
    if (!launch) {
        launch = ig_generate_or_simplify(d->specialization, group, &bindings->layout, &target,
                                         &is_simplified);
        if (!is_simplified && target.schedule_rank == 0)
            launch = ig_avoid_spills(d->specialization, group, &bindings->layout, target, launch);
    }
    if (is_simplified) /* tuning would offer the schedules that have just failed */
        dispatch->site = NULL;
    if (!launch)
        return false;
    ig_dispatch_launch(arena, dispatch, launch, bindings);
    ig_table_put(arena, &d->duplicates, key, dispatch);
    return true;
}

static void reuse_launch(ig_arena *arena, ig_dispatch *dispatch, const ig_binding_plan *bindings,
                         const ig_dispatch *duplicate)
{
    if (duplicate->site) {
        ig_tuning_site *site = IG_COPY(arena, ig_tuning_site, duplicate->site, 1);
        site->bindings = bindings;
        dispatch->site = site;
    }
    ig_dispatch_launch(arena, dispatch, duplicate->launch, bindings);
}

static void run_on_host(const dispatcher *d, ig_dispatch *dispatch)
{
    bind_for_host(&d->specialization->arena, d->segment, &dispatch->step);
    if (!ig_program_limits(d->specialization->program)->is_cpu)
        dispatch->routine = prepare_cpu_fallback(d->specialization, dispatch->step.group);
}

static bool generate_dispatches(ig_specialization *specialization, ig_segment *segment,
                                bool is_parametric)
{
    ig_arena *arena = &specialization->arena;
    const ig_plan *plan = segment->plan;
    const ig_limits *limits = ig_program_limits(specialization->program);
    dispatcher d = {
        .specialization = specialization, .segment = segment, .is_parametric = is_parametric};
    if (!is_parametric)
        d.kernels_of_node =
            IG_NEW(arena, uint32_t, specialization->program->model->model->nodes.count);
    bool follows_wide_binding = false;
    segment->dispatches = IG_NEW(arena, ig_dispatch, plan->group_count);
    ig_progress_begin(INGOT_STAGE_GENERATING, plan->group_count);
    for (size_t i = 0; i < plan->group_count; i++, ig_progress_add(ig_cancel_current(), 1)) {
        const ig_group *group = &plan->groups[i];
        ig_dispatch *dispatch = &segment->dispatches[i];
        dispatch->step =
            (ig_step){.group = group, .waits = plan->waits[i], .work = ig_group_flops(group)};
        segment->has_checks |= ig_group_can_fault(group);
        if (limits->is_cpu || !ig_can_generate(group)) {
            run_on_host(&d, dispatch);
            continue;
        }
        ig_binding_plan *bindings = IG_NEW(arena, ig_binding_plan, 1);
        if (!ig_plan_bindings(arena, limits, group, segment->locations, bindings))
            return false;
        ig_key key = ig_key_join(group->key, bindings->key);
        const ig_dispatch *duplicate = ig_table_get(&d.duplicates, key);
        if (duplicate)
            reuse_launch(arena, dispatch, bindings, duplicate);
        else if (!generate_launch(&d, dispatch, bindings, key))
            run_on_host(&d, dispatch);
        /* A driver assumes that a kernel may touch the whole of each binding. So a dispatch with a
         * binding that covers several tensors needs a barrier before and after it. */
        dispatch->step.waits |= bindings->spans_others || follows_wide_binding;
        follows_wide_binding = bindings->spans_others;
    }
    return true;
}

/* Each round avoids the kernels that the driver refused in those before, and those that spilled. */
bool ig_prepare_dispatches(ig_specialization *specialization, ig_segment *segment,
                           bool is_parametric)
{
    while (generate_dispatches(specialization, segment, is_parametric)) {
        if (specialization->program->is_dry_run || ig_attach_kernels(specialization, segment))
            return true;
    }
    return false;
}
