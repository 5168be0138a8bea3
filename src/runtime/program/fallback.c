#include "runtime/program/fallback.h"

#include <stdlib.h>

#include "base/checked.h"
#include "devices/features.h"

enum { ALL_FEATURES = (1 << IG_OPTIONAL_COUNT) - 1 };

/* Each step gives up more than the one before. */
static const struct step {
    const char *outcome; /* completes "GROUP runs ..." */
    uint32_t without;    /* features */
    uint32_t max_threads;
    bool is_least_code, has_no_shared_tiles;
} steps[] = {
    {"as planned", .max_threads = UINT32_MAX},
    {"without warpgroups", IG_OPTIONAL_WARPGROUPS, .max_threads = UINT32_MAX},
    {"without matrices", IG_OPTIONAL_MATRICES, .max_threads = UINT32_MAX},
    {"without subgroups, in workgroups of up to 128", IG_OPTIONAL_SUBGROUPS, .max_threads = 128},
    /* Arm's OpenCL guide promises no more threads than this for every kernel. */
    {"as a short kernel, in workgroups of up to 64", ALL_FEATURES, 64, .is_least_code = true},
    {"without shared tiles", ALL_FEATURES, 64, true, true},
};
enum { ON_THE_CPU = IG_COUNT(steps) };

typedef struct attempt {
    ig_arena *arena;
    const ig_group *group;
    const ig_layout *layout;
    ig_target target;
    const ig_launch *launch;
} attempt;

static void generate(void *context)
{
    attempt *a = context;
    a->launch = ig_generate(a->arena, a->group, a->layout, &a->target);
}

/* A memo serves one set of limits, and is too large to leave in the plan's arena. */
static void generate_with_new_memo(void *context)
{
    attempt *a = context;
    ingot_error error;
    a->target.memo = calloc(1, sizeof *a->target.memo);
    ingot_status status =
        a->target.memo ? ig_protect(a->arena, generate, a, &error) : ig_out_of_memory(&error);
    free(a->target.memo);
    if (status != INGOT_OK)
        ig_raise_error(a->arena, &error);
}

const ingot_error *ig_find_refusal(ingot_program *program, const kir_kernel *kernel)
{
    pthread_mutex_lock(&program->mutex);
    const ingot_error *refusal = ig_table_get(&program->refusals, kernel->key);
    pthread_mutex_unlock(&program->mutex);
    return refusal;
}

/* Null, with the reason, if this step gives no kernel that is worth compiling. */
static const ig_launch *try_step(ingot_program *program, attempt a, const struct step *step,
                                 ingot_error *reason)
{
    ig_limits limits = *a.target.limits;
    ig_remove_features(&limits, step->without);
    limits.max_invocations = (uint32_t)ig_min(limits.max_invocations, step->max_threads);
    limits.compiles_slowly |= step->is_least_code;
    a.target.limits = &limits;
    a.target.no_shared_tiles |= step->has_no_shared_tiles;
    ingot_status status =
        ig_protect(a.arena, step == steps ? generate : generate_with_new_memo, &a, reason);
    if (status == INGOT_UNSUPPORTED)
        return NULL;
    if (status != INGOT_OK)
        ig_raise_error(a.arena, reason);
    const ingot_error *refusal = ig_find_refusal(program, a.launch->kernel);
    if (refusal)
        *reason = *refusal;
    return refusal ? NULL : a.launch;
}

/* A model may have hundreds of such kernels, so only the first of each outcome is a notice. */
static void report(ingot_program *program, const attempt *a, size_t step, const ingot_error *reason)
{
    bool is_new = !(atomic_fetch_or(&program->reported_fallbacks, 1U << step) >> step & 1);
    ingot_log_level level = step == ON_THE_CPU ? INGOT_LOG_WARNING : INGOT_LOG_NOTICE;
    ig_log(&program->device->logger, is_new ? level : INGOT_LOG_TRACE, "%s runs %s, because %s",
           ig_group_name(a->arena, a->group),
           step == ON_THE_CPU ? "on the CPU" : steps[step].outcome, reason->message);
}

const ig_launch *ig_generate_or_simplify(ig_specialization *specialization, const ig_group *group,
                                         const ig_layout *layout, const ig_target *target,
                                         bool *is_simplified)
{
    ingot_program *program = specialization->program;
    attempt a = {&specialization->arena, group, layout, .target = *target};
    ingot_error reason, later_reason;
    const ig_launch *launch = try_step(program, a, steps, &reason);
    *is_simplified = !launch;
    if (launch)
        return launch;
    if (!(ig_features_in_use(&program->device->device->properties) & IG_OPTIONAL_FALLBACK))
        ig_raise_error(a.arena, &reason);
    size_t step = 1;
    while (step < ON_THE_CPU && !(launch = try_step(program, a, &steps[step], &later_reason)))
        step++;
    if (!launch && group->is_partial) /* the CPU has no routine for one part of an attention */
        ig_raise_error(a.arena, &reason);
    report(program, &a, step, &reason);
    return launch;
}
