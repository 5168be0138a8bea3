#include "runtime/trials/heat.h"

#include <assert.h>

#include "runtime/program/bindings.h"

static ig_device *device_of(const ig_heat *heat)
{
    return heat->trial->runner->program->device->device;
}

static const ig_dispatch *default_of(const ig_heat *heat, const ig_entry *entry)
{
    return &heat->defaults[entry->subject->uses.items[0]];
}

static void turn_down(const ig_heat *heat, ig_entry *entry, ig_verdict verdict, const char *reason)
{
    entry->verdict = verdict;
    ig_log(&heat->trial->runner->program->device->logger,
           verdict == IG_WRONG ? INGOT_LOG_WARNING : INGOT_LOG_TRACE,
           "dropped schedule %" PRIu32 " of %s (%s): %s", entry->rank, entry->subject->info.name,
           entry->launch ? entry->launch->schedule : "not generated", reason);
}

/* A default is no candidate, and a lost device or a cancelled call would fail them all. */
static void blame(ig_heat *heat, ig_entry *entry, const ingot_error *error)
{
    if (entry->rank == 0 || error->status == INGOT_CANCELLED ||
        atomic_load(&device_of(heat)->is_lost))
        ig_raise_error(&heat->arena, error);
    turn_down(heat, entry, IG_FAILED, error->message);
}

void ig_heat_enter(ig_heat *heat, ig_subject *subject, uint32_t rank)
{
    assert(subject->lanes < IG_LANES);
    IG_PUSH(&heat->arena, heat->entries, (ig_entry){subject, rank, .lane = subject->lanes++});
}

void ig_heat_clear(ig_heat *heat)
{
    for (size_t i = 0; i < heat->entries.count; i++) {
        const ig_entry *entry = &heat->entries.items[i];
        entry->subject->lanes = 0;
        if (entry->kernel)
            device_of(heat)->ops->kernel_destroy(device_of(heat), entry->kernel);
    }
    if (heat->expected.data)
        ig_host_buffer_free(heat->trial->runner->pool, &heat->expected);
    if (heat->actual.data)
        ig_host_buffer_free(heat->trial->runner->pool, &heat->actual);
    ig_arena_free(&heat->arena);
    *heat = (ig_heat){.trial = heat->trial, .memo = heat->memo, .defaults = heat->defaults};
}

/* ---- Compiling ---- */

typedef struct generation {
    ig_heat *heat;
    ig_entry *entry;
} generation;

static void generate(void *context)
{
    const generation *g = context;
    ig_heat *heat = g->heat;
    const ig_dispatch *dispatch = default_of(heat, g->entry);
    ig_target target = ig_program_target(heat->trial->runner->program, false);
    target.schedule_rank = g->entry->rank;
    target.memo = heat->memo;
    g->entry->launch =
        ig_generate(&heat->arena, dispatch->step.group, &dispatch->site->bindings->layout, &target);
}

/* A batch fails as a whole, so one that does is halved until the culprits stand alone. */
static void compile_batch(ig_heat *heat, ig_entry **entries, const kir_kernel **sources,
                          ig_kernel **kernels, size_t count)
{
    ig_device *device = device_of(heat);
    ingot_error error;
    if (device->ops->compile(device, sources, count, kernels, &error) == INGOT_OK) {
        for (size_t i = 0; i < count; i++)
            entries[i]->kernel = kernels[i];
    } else if (count == 1) {
        blame(heat, entries[0], &error);
    } else {
        size_t half = count / 2;
        compile_batch(heat, entries, sources, kernels, half);
        compile_batch(heat, entries + half, sources + half, kernels, count - half);
    }
}

void ig_heat_compile(ig_heat *heat)
{
    ig_arena *arena = &heat->arena;
    ig_entry **entries = IG_NEW(arena, ig_entry *, heat->entries.count);
    const kir_kernel **sources = IG_NEW(arena, const kir_kernel *, heat->entries.count);
    size_t count = 0;
    for (size_t i = 0; i < heat->entries.count; i++) {
        generation g = {heat, &heat->entries.items[i]};
        ingot_error error;
        if (ig_protect(arena, generate, &g, &error) != INGOT_OK) {
            if (error.status == INGOT_OUT_OF_MEMORY)
                ig_raise_error(arena, &error);
            blame(heat, g.entry, &error);
            continue;
        }
        kir_kernel *source = IG_COPY(arena, kir_kernel, g.entry->launch->kernel, 1);
        source->is_transient = true;
        entries[count] = g.entry;
        sources[count++] = source;
    }
    if (count > 0)
        compile_batch(heat, entries, sources, IG_NEW(arena, ig_kernel *, count), count);
}

/* ---- Checking ---- */

static void replace(ig_heat *heat, ig_dispatch *dispatch, const ig_entry *entry)
{
    ig_dispatch_launch(&heat->arena, dispatch, entry->launch, dispatch->site->bindings);
    dispatch->step.kernel = entry->kernel;
}

static void check_entry(ig_heat *heat, ig_entry *entry)
{
    if (heat->deadline_ns > 0 && (double)ig_now_ns() > heat->deadline_ns) {
        entry->verdict = IG_POSTPONED;
        return;
    }
    ig_dispatch dispatch = *default_of(heat, entry);
    replace(heat, &dispatch, entry);
    ingot_error error;
    if (ig_trial_sample(heat->trial, &dispatch, &heat->actual, &error) != INGOT_OK)
        blame(heat, entry, &error);
    else if (!ig_samples_agree(dispatch.step.group, heat->expected.data, heat->actual.data))
        turn_down(heat, entry, IG_WRONG, "its results differ from the default's");
}

/* Walks through the model with the defaults, and stops at each subject's first dispatch. A
 * candidate thus reads sound tensors, and no later kernel can hide or magnify what it writes. */
static ingot_status walk(ig_heat *heat, ingot_error *error)
{
    size_t reached = 0;
    IG_TRY(ig_trial_rewind(heat->trial, error));
    for (size_t at = 0; at < heat->trial->count; at++) {
        bool has_stopped = false;
        for (size_t i = 0; i < heat->entries.count; i++) {
            ig_entry *entry = &heat->entries.items[i];
            if (entry->verdict != IG_SOUND || entry->subject->uses.items[0] != at)
                continue;
            if (!has_stopped) {
                IG_TRY(ig_trial_run(heat->trial, heat->defaults + reached, at - reached, error));
                IG_TRY(ig_trial_sample(heat->trial, heat->defaults + at, &heat->expected, error));
            }
            has_stopped = true;
            reached = at;
            check_entry(heat, entry);
        }
    }
    return INGOT_OK;
}

void ig_heat_check(ig_heat *heat)
{
    ingot_error error;
    if (walk(heat, &error) != INGOT_OK)
        ig_raise_error(&heat->arena, &error);
}

/* ---- Timing ---- */

ig_dispatch *ig_heat_lineup(ig_heat *heat)
{
    return IG_COPY(&heat->arena, ig_dispatch, heat->defaults, heat->trial->count);
}

void ig_heat_field(ig_heat *heat, ig_dispatch *lineup, const ig_entry *entry)
{
    for (size_t i = 0; i < entry->subject->uses.count; i++)
        replace(heat, &lineup[entry->subject->uses.items[i]], entry);
}

double ig_subject_microseconds(const ig_subject *subject, const double *of_dispatches)
{
    double sum = 0;
    for (size_t i = 0; i < subject->uses.count; i++)
        sum += of_dispatches[subject->uses.items[i]];
    return sum;
}

const double *ig_heat_time(ig_heat *heat, double seconds)
{
    ig_timing timings[1 + IG_LANES] = {{.lineup = heat->defaults}};
    ig_dispatch *lineups[IG_LANES];
    size_t lanes = 0;
    for (size_t i = 0; i < heat->entries.count; i++) {
        const ig_entry *entry = &heat->entries.items[i];
        if (entry->verdict != IG_SOUND)
            continue;
        for (; lanes <= entry->lane; lanes++)
            timings[1 + lanes].lineup = lineups[lanes] = ig_heat_lineup(heat);
        ig_heat_field(heat, lineups[entry->lane], entry);
    }
    for (size_t i = 0; i <= lanes; i++)
        timings[i].microseconds = IG_NEW(&heat->arena, double, heat->trial->count);
    ingot_error error;
    if (ig_trial_time(heat->trial, timings, 1 + lanes, seconds, &error) != INGOT_OK)
        ig_raise_error(&heat->arena, &error);
    for (size_t i = 0; i < heat->entries.count; i++) {
        ig_entry *entry = &heat->entries.items[i];
        if (entry->verdict == IG_SOUND)
            entry->microseconds =
                ig_subject_microseconds(entry->subject, timings[1 + entry->lane].microseconds);
    }
    return timings[0].microseconds;
}
