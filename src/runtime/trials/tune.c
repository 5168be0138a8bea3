/* The public call that tunes: which candidates get a turn, which win, and when to stop. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/checked.h"
#include "runtime/runner/keeper.h"
#include "runtime/trials/heat.h"

enum { DEFAULT_SECONDS = 60, MAX_BATCH = 64 };

/* Ratios to the default's time. The best of many noisy times is too good, so a candidate that has
 * been timed only once needs a wider margin. It is used if the search is killed. */
static const double worth_confirming = 0.98, confirmed_gain = 0.97, unconfirmed_gain = 0.85;
static const double round_timing_seconds = 0.04, final_timing_seconds = 0.3;

typedef struct tuner {
    ingot_runner *runner;
    ingot_tune_options options;
    uint64_t start;
    ig_arena *arena; /* the runner's, for the report */
    ingot_tune_report *report;
    IG_LIST(ig_subject *) subjects;
    ig_trial trial;
    ig_heat base;         /* the defaults of kernels that the program had tuned already */
    ig_heat heat;         /* the one under way */
    bool is_in_round;     /* its candidates are saved as tried, and have no verdict yet */
    double seconds_a_try; /* in the last round */
    ig_findings *findings;
    ingot_error error;
} tuner;

static void check(tuner *t, ig_arena *arena, ingot_status status)
{
    if (status != INGOT_OK)
        ig_raise_error(arena, &t->error);
}

static void hold(tuner *t, ig_heat *heat, void (*body)(void *))
{
    check(t, t->arena, ig_protect(&heat->arena, body, t, &t->error));
}

/* ---- Subjects ---- */

/* A kernel that updates a tensor cannot be run twice over, as checking it would need. */
static bool has_choice(const ig_dispatch *dispatch)
{
    const ig_group *group = dispatch->step.group;
    for (int i = 0; i < group->tensor_count; i++) {
        if (group->tensors[i].is_updated)
            return false;
    }
    return dispatch->site && dispatch->launch->schedule_count > 1;
}

static void find_subjects(tuner *t)
{
    ig_table by_key = {0};
    for (size_t depth = 0, at = 0; depth < t->runner->depth; depth++) {
        const ig_segment *segment = ig_runner_segment(t->runner, depth);
        for (size_t i = 0; i < segment->plan->group_count; i++, at++) {
            const ig_dispatch *dispatch = &segment->dispatches[i];
            if (!has_choice(dispatch))
                continue;
            ig_subject *subject = ig_table_get(&by_key, dispatch->site->key);
            if (!subject) {
                subject = IG_NEW(t->arena, ig_subject, 1);
                subject->key = dispatch->site->key;
                subject->info.name = ig_group_name(t->arena, dispatch->step.group);
                subject->info.schedule_count = dispatch->launch->schedule_count;
                ig_table_put(t->arena, &by_key, subject->key, subject);
                IG_PUSH(t->arena, t->subjects, subject);
            }
            IG_PUSH(t->arena, subject->uses, at);
            subject->info.dispatches++;
        }
    }
}

static void remove_leader(ig_tuning *tuning, uint32_t rank)
{
    size_t kept = 0;
    for (size_t i = 0; i < IG_CONTENDERS; i++) {
        ig_contender leader = tuning->leaders[i];
        tuning->leaders[i] = (ig_contender){0};
        if (leader.pick.rank != rank)
            tuning->leaders[kept++] = leader;
    }
}

static void add_leader(ig_tuning *tuning, ig_contender newcomer)
{
    remove_leader(tuning, newcomer.pick.rank);
    for (size_t i = 0; i < IG_CONTENDERS && newcomer.pick.rank; i++) {
        ig_contender leader = tuning->leaders[i];
        if (leader.pick.rank && leader.ratio <= newcomer.ratio)
            continue;
        tuning->leaders[i] = newcomer;
        newcomer = leader;
    }
}

/* Goes on from an earlier search if that had the same schedules to choose from. */
static void resume(tuner *t, ig_subject *subject)
{
    const ig_dispatch *planned = &t->trial.planned[subject->uses.items[0]];
    const ig_launch *launch = t->heat.defaults[subject->uses.items[0]].launch;
    ig_tuning known = ig_tuning_find(t->runner->program, subject->key), *own = &subject->tuning;
    *own = (ig_tuning){.default_mark = ig_schedule_mark(launch), .tried = 1};
    if (known.default_mark == own->default_mark) {
        own->tried = (uint32_t)ig_clamp(known.tried, 1, launch->schedule_count);
        for (size_t i = 0; i < IG_CONTENDERS; i++) {
            if (known.leaders[i].pick.rank < launch->schedule_count)
                add_leader(own, known.leaders[i]);
        }
    }
    if (planned->site->pick.rank && !own->leaders[0].pick.rank)
        add_leader(own, (ig_contender){planned->site->pick, (float)confirmed_gain});
    own->chosen = planned->site->pick;
    subject->info.default_schedule = ig_format(t->arena, "%s", launch->schedule);
    subject->info.schedule = ig_format(t->arena, "%s", planned->launch->schedule);
}

/* Everything is compared with the defaults, whatever the program uses now. */
static void restore_defaults(void *context)
{
    tuner *t = context;
    ig_heat *base = &t->base;
    for (size_t i = 0; i < t->subjects.count; i++) {
        if (t->trial.planned[t->subjects.items[i]->uses.items[0]].site->pick.rank)
            ig_heat_enter(base, t->subjects.items[i], 0);
    }
    ig_heat_compile(base);
    ig_dispatch *defaults = ig_heat_lineup(base);
    for (size_t i = 0; i < base->entries.count; i++) {
        const ig_entry *e = &base->entries.items[i];
        ig_heat_field(base, defaults, e);
        e->subject->lanes = 0;
    }
    t->heat.defaults = defaults;
}

/* ---- Heats ---- */

static void time_entries(tuner *t, double seconds)
{
    const double *defaults = ig_heat_time(&t->heat, seconds);
    t->report->default_microseconds = 0;
    for (size_t i = 0; i < t->trial.count; i++)
        t->report->default_microseconds += defaults[i];
    for (size_t i = 0; i < t->subjects.count; i++)
        t->subjects.items[i]->info.default_microseconds =
            ig_subject_microseconds(t->subjects.items[i], defaults);
}

static void time_defaults(void *context)
{
    time_entries(context, 0);
}

static void run_heat(tuner *t, double seconds)
{
    ig_heat *heat = &t->heat;
    ig_heat_compile(heat);
    ig_heat_check(heat);
    time_entries(t, seconds);
    for (size_t i = 0; i < heat->entries.count; i++) {
        const ig_entry *e = &heat->entries.items[i];
        ig_tuning *tuning = &e->subject->tuning;
        double ratio = e->microseconds / e->subject->info.default_microseconds;
        remove_leader(tuning, e->rank);
        if (e->verdict != IG_SOUND)
            continue;
        ig_log(&t->runner->program->device->logger, INGOT_LOG_TRACE,
               "%s: schedule %" PRIu32 " takes %.3f of the default's time: %s",
               e->subject->info.name, e->rank, ratio, e->launch->schedule);
        if (ratio < worth_confirming)
            add_leader(tuning,
                       (ig_contender){{e->rank, ig_schedule_mark(e->launch)}, (float)ratio});
    }
}

static void save(const tuner *t, const ig_subject *subject)
{
    ig_tuning_save(t->runner->program->device, subject->key, &subject->tuning);
}

/* The n-th schedule is the best so far about once in n times, and its gain goes with the kernel's
 * time. Null if none can have another turn in this heat. */
static ig_subject *most_promising(const tuner *t)
{
    ig_subject *best = NULL;
    double best_promise = -1;
    for (size_t i = 0; i < t->subjects.count; i++) {
        ig_subject *subject = t->subjects.items[i];
        double promise = subject->info.default_microseconds / subject->tuning.tried;
        if (subject->tuning.tried < subject->info.schedule_count && subject->lanes < IG_LANES &&
            promise > best_promise) {
            best = subject;
            best_promise = promise;
        }
    }
    return best;
}

static size_t count_leaders(const tuner *t)
{
    size_t count = 0;
    for (size_t i = 0; i < t->subjects.count; i++) {
        for (size_t place = 0; place < IG_CONTENDERS; place++)
            count += t->subjects.items[i]->tuning.leaders[place].pick.rank > 0;
    }
    return count;
}

/* How many candidates the time that is left allows, once the leaders' final is provided for. */
static size_t affordable_batch(const tuner *t)
{
    int64_t threads = (int64_t)ig_pool_size(t->runner->program->device->pool);
    if (t->report->rounds == 0)
        return (size_t)ig_clamp(threads, 2, MAX_BATCH);
    double left = t->options.seconds - ig_seconds_since(t->start) - 2 * final_timing_seconds;
    double tries = left / t->seconds_a_try - (double)count_leaders(t);
    /* Half, since any of them may become one more leader. */
    return (size_t)fmax(0, fmin(tries / 2, (double)ig_clamp(4 * threads, IG_LANES, MAX_BATCH)));
}

static void save_entrants(const tuner *t)
{
    for (size_t i = 0; i < t->subjects.count; i++) {
        if (t->subjects.items[i]->lanes > 0)
            save(t, t->subjects.items[i]);
    }
}

static void run_round(void *context)
{
    tuner *t = context;
    ig_heat *heat = &t->heat;
    uint64_t start = ig_now_ns();
    size_t batch = affordable_batch(t);
    for (ig_subject *subject; (heat->entries.count < batch || heat->entries.count == 0) &&
                              (subject = most_promising(t));)
        ig_heat_enter(heat, subject, subject->tuning.tried++);
    if (t->report->rounds > 0)
        heat->deadline_ns = (double)t->start + t->options.seconds * 1e9;
    /* If a candidate brings down the driver, the next search starts after it. */
    save_entrants(t);
    t->is_in_round = true;
    run_heat(t, round_timing_seconds);
    t->is_in_round = false;
    for (size_t i = 0; i < heat->entries.count; i++) {
        const ig_entry *e = &heat->entries.items[i];
        ig_tuning *tuning = &e->subject->tuning;
        if (e->verdict == IG_POSTPONED && e->rank < tuning->tried)
            tuning->tried = e->rank;
        t->report->tried += e->verdict != IG_POSTPONED;
        t->report->failed += e->verdict == IG_FAILED;
        t->report->wrong += e->verdict == IG_WRONG;
        if (tuning->leaders[0].pick.rank == e->rank &&
            tuning->leaders[0].ratio < unconfirmed_gain) {
            tuning->chosen = tuning->leaders[0].pick;
            e->subject->info.schedule = ig_format(t->arena, "%s", e->launch->schedule);
        }
    }
    save_entrants(t);
    t->report->rounds++;
    t->seconds_a_try = ig_seconds_since(start) / (double)heat->entries.count;
}

/* The candidates of a cancelled round are left for the next search. */
static void withdraw_entrants(const tuner *t)
{
    for (size_t i = 0; i < t->heat.entries.count; i++)
        t->heat.entries.items[i].subject->tuning.tried--;
    save_entrants(t);
}

static void choose_defaults(const tuner *t)
{
    for (size_t i = 0; i < t->subjects.count; i++) {
        ig_subject *subject = t->subjects.items[i];
        subject->tuning.chosen = (ig_pick){0};
        subject->info.schedule = subject->info.default_schedule;
    }
}

/* Times the leaders again, and then whole runs, in which kernels overlap as a profile's do not. */
static void run_final(void *context)
{
    tuner *t = context;
    ig_heat *heat = &t->heat;
    for (size_t i = 0; i < t->subjects.count; i++) {
        const ig_contender *leaders = t->subjects.items[i]->tuning.leaders;
        for (size_t place = 0; place < IG_CONTENDERS && leaders[place].pick.rank; place++)
            ig_heat_enter(heat, t->subjects.items[i], leaders[place].pick.rank);
    }
    double seconds = fmin(final_timing_seconds, t->options.seconds / 10);
    run_heat(t, seconds);
    choose_defaults(t);
    ig_dispatch *winners = ig_heat_lineup(heat);
    size_t count = 1;
    for (size_t i = 0; i < heat->entries.count; i++) {
        const ig_entry *e = &heat->entries.items[i];
        const ig_contender *leader = &e->subject->tuning.leaders[0];
        if (leader->pick.rank != e->rank || leader->ratio >= confirmed_gain)
            continue;
        e->subject->tuning.chosen = leader->pick;
        e->subject->info.schedule = ig_format(t->arena, "%s", e->launch->schedule);
        ig_heat_field(heat, winners, e);
        count = 2;
    }
    ig_timing runs[] = {{.lineup = heat->defaults}, {.lineup = winners}};
    check(t, &heat->arena, ig_trial_time(&t->trial, runs, count, seconds, &t->error));
    if (runs[count - 1].total > runs[0].total)
        choose_defaults(t);
    t->report->default_microseconds = runs[0].total;
    t->report->microseconds = fmin(runs[0].total, runs[count - 1].total);
}

/* ---- The search ---- */

/* Gives the time that the choices save, by their kernels' own times. */
static double update_report(const tuner *t)
{
    ingot_tune_report *report = t->report;
    double saving = 0;
    report->seconds = ig_seconds_since(t->start);
    report->untried = report->tuned = 0;
    for (size_t i = 0; i < t->subjects.count; i++) {
        const ig_tuning *tuning = &t->subjects.items[i]->tuning;
        ingot_tuned_kernel *info = &t->subjects.items[i]->info;
        info->tried_count = tuning->tried;
        info->rank = tuning->chosen.rank;
        info->microseconds = info->default_microseconds;
        for (size_t place = 0; place < IG_CONTENDERS && info->rank; place++) {
            if (tuning->leaders[place].pick.rank == info->rank)
                info->microseconds *= tuning->leaders[place].ratio;
        }
        saving += info->default_microseconds - info->microseconds;
        report->untried += info->schedule_count - info->tried_count;
        report->tuned += info->rank != 0;
    }
    return saving;
}

static bool goes_on(const tuner *t)
{
    t->report->microseconds = t->report->default_microseconds - update_report(t);
    return t->report->untried > 0 && affordable_batch(t) > 0 &&
           (!t->options.progress || t->options.progress(t->options.progress_context, t->report));
}

static void list_findings(void *context)
{
    const tuner *t = context;
    ig_arena *arena = &t->findings->arena;
    for (size_t i = 0; i < t->subjects.count; i++) {
        const ig_subject *subject = t->subjects.items[i];
        ig_table_put(arena, &t->findings->by_key, subject->key,
                     IG_COPY(arena, ig_tuning, &subject->tuning, 1));
    }
}

static void publish(tuner *t)
{
    ingot_program *program = t->runner->program;
    bool has_changed = false;
    for (size_t i = 0; i < t->subjects.count; i++) {
        const ig_subject *subject = t->subjects.items[i];
        save(t, subject);
        has_changed |=
            subject->tuning.chosen.rank != t->trial.planned[subject->uses.items[0]].site->pick.rank;
    }
    ig_cache_tidy(&program->device->cache);
    t->report->is_saved = ig_store_is_working(program->device->cache.store);
    t->findings = calloc(1, sizeof *t->findings);
    check(t, t->arena,
          t->findings ? ig_protect(&t->findings->arena, list_findings, t, &t->error)
                      : ig_out_of_memory(&t->error));
    ig_findings_publish(program->device, t->findings);
    t->findings = NULL;
    if (has_changed)
        check(t, t->arena, ig_program_outdate(program, &t->error));
}

static void search(void *context)
{
    tuner *t = context;
    t->report = IG_NEW(t->arena, ingot_tune_report, 1);
    find_subjects(t);
    if (t->subjects.count == 0)
        return;
    ig_dispatch *planned = IG_NEW(t->arena, ig_dispatch, t->runner->dispatch_count);
    check(t, t->arena, ig_trial_open(&t->trial, t->runner, planned, &t->error));
    t->base = t->heat = (ig_heat){
        .trial = &t->trial, .memo = IG_NEW(t->arena, ig_schedule_memo, 1), .defaults = planned};
    hold(t, &t->base, restore_defaults);
    const ingot_tuned_kernel **kernels =
        IG_NEW(t->arena, const ingot_tuned_kernel *, t->subjects.count);
    for (size_t i = 0; i < t->subjects.count; i++) {
        resume(t, t->subjects.items[i]);
        kernels[i] = &t->subjects.items[i]->info;
    }
    t->report->kernels = kernels;
    t->report->kernel_count = t->subjects.count;

    hold(t, &t->heat, time_defaults);
    for (ig_heat_clear(&t->heat); goes_on(t); ig_heat_clear(&t->heat))
        hold(t, &t->heat, run_round);
    hold(t, &t->heat, run_final);
    publish(t);
    update_report(t);
}

/* A runner with links has plans of its own, which do not follow the shapes that were set. */
static ingot_status declare_shapes(ingot_runner *runner, ingot_error *error)
{
    size_t count = ig_runner_model(runner)->input_count;
    for (size_t i = 0; i < count; i++) {
        if (!runner->tensors[i].type || ig_keeper_holds(runner, i))
            return INGOT_OK;
    }
    runner->keeps_variant = false;
    return ingot_program_declare_shapes(runner->program, runner->tensors, count, error);
}

static ingot_status tune(tuner *t, const ingot_tune_report **report, ingot_error *error)
{
    ingot_runner *runner = t->runner;
    IG_TRY(declare_shapes(runner, error));
    IG_TRY(ig_runner_prepare(runner, error));
    t->arena = &runner->tuning_arena;
    ig_arena_free(t->arena);
    ingot_status status = ig_protect(t->arena, search, t, error);
    if (status == INGOT_CANCELLED && t->is_in_round)
        withdraw_entrants(t);
    ig_trial_close(&t->trial);
    ig_heat_clear(&t->heat);
    ig_heat_clear(&t->base);
    ig_findings_free(t->findings);
    IG_TRY(status);
    IG_TRY(ig_runner_prepare(runner, error));
    if (report)
        *report = t->report;
    return INGOT_OK;
}

ingot_status ingot_runner_tune(ingot_runner *runner, const ingot_tune_options *options,
                               const ingot_tune_report **report, ingot_error *error)
{
    tuner t = {runner, .start = ig_now_ns()};
    if (report)
        *report = NULL;
    IG_TRY(ig_read_options(&t.options, sizeof t.options, options, error));
    if (!(t.options.seconds >= 0))
        return ig_fail(error, INGOT_INVALID_ARGUMENT, "tuning cannot take %g seconds",
                       t.options.seconds);
    if (t.options.seconds == 0)
        t.options.seconds = DEFAULT_SECONDS;
    IG_RETURN_EXCLUSIVELY(runner, tune(&t, report, error), error);
}
