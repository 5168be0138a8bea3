/* Autotuning: which candidate schedules to try, which to keep, and when to stop.
 *
 * The search runs in rounds, each of which times one batch of candidates. Each kernel's fastest few
 * are its leaders. A final round times the leaders again, and keeps those that still beat the
 * default. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/checked.h"
#include "runtime/runner/state_manager.h"
#include "runtime/tune/candidate_batch.h"

enum { DEFAULT_SECONDS = 60, MAX_BATCH = 64 };

/* Thresholds on a candidate's time, as ratios to the default's. The best of many noisy timings is
 * optimistic, so a candidate that has been timed only once needs a wider margin. Such a choice is
 * used only if the search is killed before its final round. */
static const double worth_confirming = 0.98, confirmed_gain = 0.97, unconfirmed_gain = 0.85;
static const double round_timing_seconds = 0.04, final_timing_seconds = 0.3;

typedef struct tuner {
    ingot_runner *runner;
    ingot_tune_options options;
    uint64_t start;
    ig_arena *arena; /* the runner's, for the report */
    ingot_tune_report *report;
    IG_LIST(ig_tunable_kernel *) tunables;
    ig_replay replay;
    ig_candidate_batch base;      /* the defaults of kernels that the program had tuned already */
    ig_candidate_batch batch;     /* the one under way */
    bool is_in_round;             /* its candidates are saved as tried, and have no verdict yet */
    double seconds_per_candidate; /* in the last round */
    ig_tuning_results *tuning_results;
    ingot_error error;
} tuner;

static void check(tuner *t, ig_arena *arena, ingot_status status)
{
    if (status != INGOT_OK)
        ig_raise_error(arena, &t->error);
}

static void protect_batch(tuner *t, ig_candidate_batch *batch, void (*body)(void *))
{
    check(t, t->arena, ig_protect(&batch->arena, body, t, &t->error));
}

/* ---- Tunable kernels ---- */

/* Checking runs a kernel twice, so one that updates a tensor in place cannot be tuned. */
static bool has_choice(const ig_dispatch *dispatch)
{
    const ig_group *group = dispatch->step.group;
    for (int i = 0; i < group->tensor_count; i++) {
        if (group->tensors[i].is_updated)
            return false;
    }
    return dispatch->site && dispatch->launch->schedule_count > 1;
}

static void find_tunables(tuner *t)
{
    ig_table by_key = {0};
    for (size_t depth = 0, at = 0; depth < t->runner->depth; depth++) {
        const ig_segment *segment = ig_runner_segment(t->runner, depth);
        for (size_t i = 0; i < segment->plan->group_count; i++, at++) {
            const ig_dispatch *dispatch = &segment->dispatches[i];
            if (!has_choice(dispatch))
                continue;
            ig_tunable_kernel *tunable = ig_table_get(&by_key, dispatch->site->key);
            if (!tunable) {
                tunable = IG_NEW(t->arena, ig_tunable_kernel, 1);
                tunable->key = dispatch->site->key;
                tunable->info.name = ig_group_name(t->arena, dispatch->step.group);
                tunable->info.schedule_count = dispatch->launch->schedule_count;
                ig_table_put(t->arena, &by_key, tunable->key, tunable);
                IG_PUSH(t->arena, t->tunables, tunable);
            }
            IG_PUSH(t->arena, tunable->uses, at);
            tunable->info.dispatches++;
        }
    }
}

static void remove_leader(ig_tuning *tuning, uint32_t rank)
{
    size_t kept = 0;
    for (size_t i = 0; i < IG_BEST_CANDIDATES; i++) {
        ig_timed_choice leader = tuning->leaders[i];
        tuning->leaders[i] = (ig_timed_choice){0};
        if (leader.choice.rank != rank)
            tuning->leaders[kept++] = leader;
    }
}

static void add_leader(ig_tuning *tuning, ig_timed_choice newcomer)
{
    remove_leader(tuning, newcomer.choice.rank);
    for (size_t i = 0; i < IG_BEST_CANDIDATES && newcomer.choice.rank; i++) {
        ig_timed_choice leader = tuning->leaders[i];
        if (leader.choice.rank && leader.ratio <= newcomer.ratio)
            continue;
        tuning->leaders[i] = newcomer;
        newcomer = leader;
    }
}

/* Goes on from an earlier search if that had the same schedules to choose from. */
static void resume(tuner *t, ig_tunable_kernel *tunable)
{
    const ig_dispatch *planned = &t->replay.planned[tunable->uses.items[0]];
    const ig_launch *launch = t->batch.defaults[tunable->uses.items[0]].launch;
    ig_tuning known = ig_tuning_find(t->runner->program, tunable->key), *own = &tunable->tuning;
    *own = (ig_tuning){.default_fingerprint = ig_schedule_fingerprint(launch), .tried = 1};
    if (known.default_fingerprint == own->default_fingerprint) {
        own->tried = (uint32_t)ig_clamp(known.tried, 1, launch->schedule_count);
        for (size_t i = 0; i < IG_BEST_CANDIDATES; i++) {
            if (known.leaders[i].choice.rank < launch->schedule_count)
                add_leader(own, known.leaders[i]);
        }
    }
    if (planned->site->choice.rank && !own->leaders[0].choice.rank)
        add_leader(own, (ig_timed_choice){planned->site->choice, (float)confirmed_gain});
    own->chosen = planned->site->choice;
    tunable->info.default_schedule = ig_format(t->arena, "%s", launch->schedule);
    tunable->info.schedule = ig_format(t->arena, "%s", planned->launch->schedule);
}

/* Everything is compared with the defaults, whatever the program uses now. */
static void restore_defaults(void *context)
{
    tuner *t = context;
    ig_candidate_batch *base = &t->base;
    for (size_t i = 0; i < t->tunables.count; i++) {
        if (t->replay.planned[t->tunables.items[i]->uses.items[0]].site->choice.rank)
            ig_candidate_batch_add(base, t->tunables.items[i], 0);
    }
    ig_candidate_batch_compile(base);
    ig_dispatch *defaults = ig_candidate_batch_configuration(base);
    for (size_t i = 0; i < base->candidates.count; i++) {
        const ig_candidate *candidate = &base->candidates.items[i];
        ig_candidate_batch_substitute(base, defaults, candidate);
        candidate->tunable->slot_count = 0;
    }
    t->batch.defaults = defaults;
}

/* ---- Rounds ---- */

static void time_candidates(tuner *t, double seconds)
{
    const double *defaults = ig_candidate_batch_time(&t->batch, seconds);
    t->report->default_microseconds = 0;
    for (size_t i = 0; i < t->replay.count; i++)
        t->report->default_microseconds += defaults[i];
    for (size_t i = 0; i < t->tunables.count; i++)
        t->tunables.items[i]->info.default_microseconds =
            ig_tunable_kernel_microseconds(t->tunables.items[i], defaults);
}

static void time_defaults(void *context)
{
    time_candidates(context, 0);
}

static void run_batch(tuner *t, double seconds)
{
    ig_candidate_batch *batch = &t->batch;
    ig_candidate_batch_compile(batch);
    ig_candidate_batch_check(batch);
    time_candidates(t, seconds);
    for (size_t i = 0; i < batch->candidates.count; i++) {
        const ig_candidate *candidate = &batch->candidates.items[i];
        ig_tuning *tuning = &candidate->tunable->tuning;
        double ratio = candidate->microseconds / candidate->tunable->info.default_microseconds;
        remove_leader(tuning, candidate->rank);
        if (candidate->verdict != IG_SOUND)
            continue;
        ig_log(&t->runner->program->device->logger, INGOT_LOG_TRACE,
               "%s: schedule %" PRIu32 " takes %.3f of the default's time: %s",
               candidate->tunable->info.name, candidate->rank, ratio, candidate->launch->schedule);
        if (ratio < worth_confirming)
            add_leader(tuning, (ig_timed_choice){
                                   {candidate->rank, ig_schedule_fingerprint(candidate->launch)},
                                   (float)ratio});
    }
}

static void save(const tuner *t, const ig_tunable_kernel *tunable)
{
    ig_tuning_save(t->runner->program->device, tunable->key, &tunable->tuning);
}

/* Picks the kernel with the highest expected gain: its n-th schedule is the best so far about once
 * in n times, and the gain scales with its time. Returns null if no kernel can add a candidate to
 * this batch. */
static ig_tunable_kernel *most_promising(const tuner *t)
{
    ig_tunable_kernel *best = NULL;
    double best_promise = -1;
    for (size_t i = 0; i < t->tunables.count; i++) {
        ig_tunable_kernel *tunable = t->tunables.items[i];
        double promise = tunable->info.default_microseconds / tunable->tuning.tried;
        if (tunable->tuning.tried < tunable->info.schedule_count &&
            tunable->slot_count < IG_MAX_CANDIDATES && promise > best_promise) {
            best = tunable;
            best_promise = promise;
        }
    }
    return best;
}

static size_t count_leaders(const tuner *t)
{
    size_t count = 0;
    for (size_t i = 0; i < t->tunables.count; i++) {
        for (size_t position = 0; position < IG_BEST_CANDIDATES; position++)
            count += t->tunables.items[i]->tuning.leaders[position].choice.rank > 0;
    }
    return count;
}

/* How many candidates fit in the time left, after reserving enough for the final round. */
static size_t affordable_batch(const tuner *t)
{
    int64_t threads = (int64_t)ig_pool_size(t->runner->program->device->pool);
    if (t->report->rounds == 0)
        return (size_t)ig_clamp(threads, 2, MAX_BATCH);
    double left = t->options.seconds - ig_seconds_since(t->start) - 2 * final_timing_seconds;
    double tries = left / t->seconds_per_candidate - (double)count_leaders(t);
    /* Half, since any of them may become one more leader. */
    return (size_t)fmax(
        0, fmin(tries / 2, (double)ig_clamp(4 * threads, IG_MAX_CANDIDATES, MAX_BATCH)));
}

static void save_batch_progress(const tuner *t)
{
    for (size_t i = 0; i < t->tunables.count; i++) {
        if (t->tunables.items[i]->slot_count > 0)
            save(t, t->tunables.items[i]);
    }
}

static void run_round(void *context)
{
    tuner *t = context;
    ig_candidate_batch *batch = &t->batch;
    uint64_t start = ig_now_ns();
    size_t batch_size = affordable_batch(t);
    for (ig_tunable_kernel *tunable;
         (batch->candidates.count < batch_size || batch->candidates.count == 0) &&
         (tunable = most_promising(t));)
        ig_candidate_batch_add(batch, tunable, tunable->tuning.tried++);
    if (t->report->rounds > 0)
        batch->deadline_ns = (double)t->start + t->options.seconds * 1e9;
    /* If a candidate brings down the driver, the next search starts after it. */
    save_batch_progress(t);
    t->is_in_round = true;
    run_batch(t, round_timing_seconds);
    t->is_in_round = false;
    for (size_t i = 0; i < batch->candidates.count; i++) {
        const ig_candidate *candidate = &batch->candidates.items[i];
        ig_tuning *tuning = &candidate->tunable->tuning;
        if (candidate->verdict == IG_POSTPONED && candidate->rank < tuning->tried)
            tuning->tried = candidate->rank;
        t->report->tried += candidate->verdict != IG_POSTPONED;
        t->report->failed += candidate->verdict == IG_FAILED;
        t->report->wrong += candidate->verdict == IG_WRONG;
        if (tuning->leaders[0].choice.rank == candidate->rank &&
            tuning->leaders[0].ratio < unconfirmed_gain) {
            tuning->chosen = tuning->leaders[0].choice;
            candidate->tunable->info.schedule =
                ig_format(t->arena, "%s", candidate->launch->schedule);
        }
    }
    save_batch_progress(t);
    t->report->rounds++;
    t->seconds_per_candidate = ig_seconds_since(start) / (double)batch->candidates.count;
}

/* The candidates of a cancelled round are left for the next search. */
static void untry_batch(const tuner *t)
{
    for (size_t i = 0; i < t->batch.candidates.count; i++)
        t->batch.candidates.items[i].tunable->tuning.tried--;
    save_batch_progress(t);
}

static void choose_defaults(const tuner *t)
{
    for (size_t i = 0; i < t->tunables.count; i++) {
        ig_tunable_kernel *tunable = t->tunables.items[i];
        tunable->tuning.chosen = (ig_schedule_choice){0};
        tunable->info.schedule = tunable->info.default_schedule;
    }
}

/* Times the leaders again, and then whole runs, in which kernels overlap as a profile's do not. */
static void run_final(void *context)
{
    tuner *t = context;
    ig_candidate_batch *batch = &t->batch;
    for (size_t i = 0; i < t->tunables.count; i++) {
        const ig_timed_choice *leaders = t->tunables.items[i]->tuning.leaders;
        for (size_t position = 0; position < IG_BEST_CANDIDATES && leaders[position].choice.rank;
             position++)
            ig_candidate_batch_add(batch, t->tunables.items[i], leaders[position].choice.rank);
    }
    double seconds = fmin(final_timing_seconds, t->options.seconds / 10);
    run_batch(t, seconds);
    choose_defaults(t);
    ig_dispatch *winners = ig_candidate_batch_configuration(batch);
    size_t count = 1;
    for (size_t i = 0; i < batch->candidates.count; i++) {
        const ig_candidate *candidate = &batch->candidates.items[i];
        const ig_timed_choice *leader = &candidate->tunable->tuning.leaders[0];
        if (leader->choice.rank != candidate->rank || leader->ratio >= confirmed_gain)
            continue;
        candidate->tunable->tuning.chosen = leader->choice;
        candidate->tunable->info.schedule = ig_format(t->arena, "%s", candidate->launch->schedule);
        ig_candidate_batch_substitute(batch, winners, candidate);
        count = 2;
    }
    ig_timing runs[] = {{.configuration = batch->defaults}, {.configuration = winners}};
    check(t, &batch->arena, ig_replay_time(&t->replay, runs, count, seconds, &t->error));
    if (runs[count - 1].total > runs[0].total)
        choose_defaults(t);
    t->report->default_microseconds = runs[0].total;
    t->report->microseconds = fmin(runs[0].total, runs[count - 1].total);
}

/* ---- The search ---- */

/* Updates the report, and returns the microseconds that the choices save, summed over kernels. */
static double update_report(const tuner *t)
{
    ingot_tune_report *report = t->report;
    double saving = 0;
    report->seconds = ig_seconds_since(t->start);
    report->untried = report->tuned = 0;
    for (size_t i = 0; i < t->tunables.count; i++) {
        const ig_tuning *tuning = &t->tunables.items[i]->tuning;
        ingot_tuned_kernel *info = &t->tunables.items[i]->info;
        info->tried_count = tuning->tried;
        info->rank = tuning->chosen.rank;
        info->microseconds = info->default_microseconds;
        for (size_t position = 0; position < IG_BEST_CANDIDATES && info->rank; position++) {
            if (tuning->leaders[position].choice.rank == info->rank)
                info->microseconds *= tuning->leaders[position].ratio;
        }
        saving += info->default_microseconds - info->microseconds;
        report->untried += info->schedule_count - info->tried_count;
        report->tuned += info->rank != 0;
    }
    return saving;
}

static bool should_continue(const tuner *t)
{
    t->report->microseconds = t->report->default_microseconds - update_report(t);
    return t->report->untried > 0 && affordable_batch(t) > 0 &&
           (!t->options.progress || t->options.progress(t->options.progress_context, t->report));
}

static void collect_results(void *context)
{
    const tuner *t = context;
    ig_arena *arena = &t->tuning_results->arena;
    for (size_t i = 0; i < t->tunables.count; i++) {
        const ig_tunable_kernel *tunable = t->tunables.items[i];
        ig_table_put(arena, &t->tuning_results->by_key, tunable->key,
                     IG_COPY(arena, ig_tuning, &tunable->tuning, 1));
    }
}

static void publish(tuner *t)
{
    ingot_program *program = t->runner->program;
    bool has_changed = false;
    for (size_t i = 0; i < t->tunables.count; i++) {
        const ig_tunable_kernel *tunable = t->tunables.items[i];
        save(t, tunable);
        has_changed |= tunable->tuning.chosen.rank !=
                       t->replay.planned[tunable->uses.items[0]].site->choice.rank;
    }
    ig_cache_tidy(&program->device->cache);
    t->report->is_saved = ig_store_is_working(program->device->cache.store);
    t->tuning_results = calloc(1, sizeof *t->tuning_results);
    check(t, t->arena,
          t->tuning_results ? ig_protect(&t->tuning_results->arena, collect_results, t, &t->error)
                            : ig_out_of_memory(&t->error));
    ig_tuning_results_publish(program->device, t->tuning_results);
    t->tuning_results = NULL;
    if (has_changed)
        ig_program_outdate(program);
}

static void search(void *context)
{
    tuner *t = context;
    t->report = IG_NEW(t->arena, ingot_tune_report, 1);
    find_tunables(t);
    if (t->tunables.count == 0)
        return;
    ig_dispatch *planned = IG_NEW(t->arena, ig_dispatch, t->runner->dispatch_count);
    check(t, t->arena, ig_replay_open(&t->replay, t->runner, planned, &t->error));
    t->base = t->batch = (ig_candidate_batch){
        .replay = &t->replay, .memo = IG_NEW(t->arena, ig_schedule_memo, 1), .defaults = planned};
    protect_batch(t, &t->base, restore_defaults);
    const ingot_tuned_kernel **kernels =
        IG_NEW(t->arena, const ingot_tuned_kernel *, t->tunables.count);
    for (size_t i = 0; i < t->tunables.count; i++) {
        resume(t, t->tunables.items[i]);
        kernels[i] = &t->tunables.items[i]->info;
    }
    t->report->kernels = kernels;
    t->report->kernel_count = t->tunables.count;

    protect_batch(t, &t->batch, time_defaults);
    for (ig_candidate_batch_clear(&t->batch); should_continue(t);
         ig_candidate_batch_clear(&t->batch))
        protect_batch(t, &t->batch, run_round);
    protect_batch(t, &t->batch, run_final);
    publish(t);
    update_report(t);
}

/* A runner with links has plans of its own, which do not follow the shapes that were set. */
static ingot_status declare_shapes(ingot_runner *runner, ingot_error *error)
{
    size_t count = ig_runner_model(runner)->input_count;
    for (size_t i = 0; i < count; i++) {
        if (!runner->tensors[i].type || ig_state_manager_holds(runner, i))
            return INGOT_OK;
    }
    runner->keeps_specialization = false;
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
        untry_batch(t);
    ig_replay_close(&t->replay);
    ig_candidate_batch_clear(&t->batch);
    ig_candidate_batch_clear(&t->base);
    ig_tuning_results_free(t->tuning_results);
    IG_TRY(status);
    IG_TRY(ig_runner_prepare(runner, error));
    if (report)
        *report = t->report;
    return INGOT_OK;
}

ingot_status ingot_runner_tune(ingot_runner *runner, const ingot_tune_options *options,
                               const ingot_tune_report **report, ingot_error *error)
{
    tuner t = {.runner = runner, .start = ig_now_ns()};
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
