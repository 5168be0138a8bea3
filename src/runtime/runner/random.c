/* The key that makes each run of a runner draw new random numbers. */
#include <time.h>
#include <unistd.h>

#include "ops/random.h"
#include "runtime/program/state_layout.h"
#include "runtime/runner/runner.h"

/* Hashed, so that neighbouring seeds do not give one node the numbers of another. */
static ig_random_state from_seed(uint64_t seed)
{
    uint64_t mixed = IG_KEY(seed).low;
    return (ig_random_state){.for_seeded_nodes = mixed, .for_other_nodes = mixed};
}

/* Differs between runners, processes and machines. It cannot fail, and is no secret. */
static uint64_t fresh_seed(const ingot_runner *runner)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return IG_KEY((uint64_t)now.tv_sec, (uint64_t)now.tv_nsec, ig_now_ns(), (uint64_t)getpid(),
                  (uintptr_t)runner)
        .low;
}

void ig_runner_pin_random(ingot_runner *runner, const ingot_compile_options *options)
{
    runner->random = options->has_seed ? from_seed(options->seed) : (ig_random_state){0};
}

void ig_runner_start_random(ingot_runner *runner)
{
    ig_runner_pin_random(runner, &runner->program->options);
    if (!runner->program->options.has_seed)
        runner->random.for_other_nodes = fresh_seed(runner);
}

ingot_status ig_runner_connect_random(ingot_runner *runner, ingot_error *error)
{
    ig_random_state *r = &runner->random;
    r->is_on_device &= runner->depth > 1;
    if (r->is_on_device || !ig_runner_last_segment(runner)->may_draw)
        return INGOT_OK;
    /* Nodes' seeds differ in their low words, so the count goes into the high ones. */
    uint64_t run = r->runs << 32 | r->runs >> 32;
    uint64_t seeded = r->for_seeded_nodes ^ run, other = r->for_other_nodes ^ run;
    ig_random_key key = {{(uint32_t)seeded, (uint32_t)(seeded >> 32)},
                         {(uint32_t)other, (uint32_t)(other >> 32)}};
    ig_location location =
        runner->specialization->input_locations[ig_random_slot(ig_runner_model(runner))];
    IG_TRY(ig_workspace_write(&runner->workspace, location, &key, error));
    r->is_on_device = true;
    return INGOT_OK;
}

/* A run in flight belongs to the old sequence. */
static ingot_status restart(ingot_runner *runner, uint64_t seed, ingot_error *error)
{
    IG_TRY(ig_runner_settle(runner, error));
    runner->random = from_seed(seed);
    return INGOT_OK;
}

ingot_status ingot_runner_seed(ingot_runner *runner, uint64_t seed, ingot_error *error)
{
    IG_RETURN_EXCLUSIVELY(runner, restart(runner, seed, error), error);
}
