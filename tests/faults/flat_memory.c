/* Long use leaves memory as it was, by a count of every byte and driver object that is held:
 * test_flat_memory [WORDS]. INGOT_FULL=1 makes 100,000 runs, and 1,000 rounds of loading. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "scene.h"

enum { SHAPES = 40, TOKENS = 20 };

/* ---- Workloads. Each has a cycle, at the end of which the same must be held. ---- */

static void start_layer(scene *s)
{
    start_file(s, MODELS "layer.onnx");
}

static void start_steps(scene *s)
{
    start_file(s, MODELS "steps.onnx");
}

static void start_states(scene *s)
{
    start_file(s, PROGRAMS "buffers.pte");
}

static void start_cache(scene *s)
{
    start_file(s, MODELS "cache.onnx");
    CALL(s, ingot_runner_link_cache, s->runners[0], NULL, NULL);
}

static void run_once(scene *s)
{
    run_with(s, 2);
}

/* Both the input and the output are tensors of the pool, made and released for each run. */
static void run_from_pool(scene *s)
{
    made_up x;
    make_up(&x, ingot_model_input(s->model, 0), 2);
    CALL(s, ingot_runner_create_tensor, s->runners[0], &x.tensor, INGOT_TEMPORARY, &s->tensors[0]);
    CALL(s, ingot_runner_bind_input, s->runners[0], 0, s->tensors[0]);
    CALL(s, ingot_runner_submit, s->runners[0]);
    CALL(s, ingot_runner_take_output, s->runners[0], 0, &s->tensors[1]);
    CALL(s, ingot_device_tensor_read, s->tensors[1], x.floats, sizeof x.floats);
    see(s, x.floats, x.tensor.bytes);
    for (size_t i = 0; i < 2; i++) {
        ingot_device_tensor_release(s->tensors[i]);
        s->tensors[i] = NULL;
    }
}

/* Trimming drops the plans, so each round makes them all again. */
static void run_each_shape(scene *s)
{
    for (int64_t extent = 2; extent < 2 + SHAPES; extent++)
        run_with(s, extent);
    CALL(s, ingot_runner_trim, s->runners[0]);
}

static void decode(scene *s)
{
    CALL(s, ingot_runner_reset, s->runners[0]);
    for (int token = 0; token < TOKENS; token++) {
        set_input(s, s->runners[0], 0, 1);
        CALL(s, ingot_runner_run, s->runners[0]);
    }
    see_outputs(s, s->runners[0]);
}

static void start_with_cache(scene *s)
{
    open_device(s, s->cache, 2);
}

static void load_and_unload(scene *s)
{
    start_layer(s);
    run_once(s);
    release_handles(s);
}

static void open_and_close(scene *s)
{
    close_device(s);
    start_with_cache(s);
    load_and_unload(s);
}

static const struct workload {
    const char *name;
    void (*start)(scene *), (*cycle)(scene *);
    long sampled_cycles, cycles;
    bool allocates; /* it may, as long as it frees as much */
    bool evolves;   /* its results differ from cycle to cycle */
} workloads[] = {
    {"runs", start_layer, run_once, 200, 100000, false, false},
    {"runs with states", start_states, run_once, 30, 2000, false, true},
    {"runs from a pool", start_layer, run_from_pool, 30, 2000, true, false},
    {"runs with host steps", start_steps, run_once, 30, 2000, false, false},
    {"rounds of 40 shapes", start_steps, run_each_shape, 1, 10, true, false},
    {"rounds of 20 tokens", start_cache, decode, 2, 100, true, false},
    {"rounds of load and unload", start_with_cache, load_and_unload, 3, 1000, true, false},
    {"rounds of open and close", start_with_cache, open_and_close, 1, 20, true, false},
};

/* ---- Counting ---- */

typedef struct soak {
    scene scene; /* first, so that the play leads back here */
    const struct workload *workload;
    results first;
} soak;

/* It includes the drivers' own memory, so it is shown and not judged. */
static long resident_kib(void)
{
    char line[128] = "";
    FILE *stream = fopen("/proc/self/statm", "r");
    const char *second = stream && fgets(line, sizeof line, stream) ? strchr(line, ' ') : NULL;
    if (stream)
        fclose(stream);
    return second ? strtol(second, NULL, 10) * (sysconf(_SC_PAGESIZE) / 1024) : 0;
}

static void repeat(soak *k, long cycles, const balance *held)
{
    scene *s = &k->scene;
    for (long cycle = 0; cycle < cycles; cycle++) {
        s->seen.count = 0;
        k->workload->cycle(s);
        if (held && !ledger_is_at(held, true)) {
            complain(s, "that much more is held after cycle %ld", cycle);
            return;
        }
    }
}

static void play(scene *s)
{
    soak *k = (soak *)s;
    const struct workload *w = k->workload;
    long cycles = is_full_run() ? w->cycles / s->target->slowness : w->sampled_cycles;
    w->start(s);
    repeat(k, 3, NULL);
    k->first = s->seen;
    s->expected = w->evolves ? NULL : &k->first;
    long resident = resident_kib();
    balance before = ledger_balance();
    repeat(k, cycles, &before);
    balance after = ledger_balance();
    int64_t taken = 0;
    for (resource kind = 0; kind < SUBMISSION; kind++)
        taken += after.taken[kind] - before.taken[kind];
    EXPECT(s, w->allocates || taken == 0);
    printf("%-6s %6ld %-25s %8" PRId64 " %9" PRId64 " %7" PRId64 " %11" PRId64 " %8ld to %ld\n",
           s->target->name, cycles, w->name, after.bytes[HOST_MEMORY], after.bytes[DEVICE_MEMORY],
           after.count[DRIVER_OBJECT], taken, resident, resident_kib());
}

static bool stays_flat(const target *t, const struct workload *w)
{
    soak k = {.scene.target = t, .workload = w};
    scene_open(&k.scene);
    scene_play(&k.scene, play);
    scene_close(&k.scene);
    EXPECT(&k.scene, ledger_is_at(&(balance){0}, true));
    if (k.scene.has_complaint)
        printf("FAILED: %s on %s\n", w->name, t->name);
    fflush(stdout);
    return !k.scene.has_complaint;
}

int main(int argc, char **argv)
{
    int failures = 0;
    printf("%-39s %8s %9s %7s %11s %s\n", "held after every cycle, in bytes:", "host", "device",
           "objects", "allocations", "resident KiB");
    for (const target *t = targets; t < targets + target_count; t++) {
        if (!t->is_sampled && !is_full_run())
            continue;
        for (size_t i = 0; i < IG_COUNT(workloads) && can_use(t); i++) {
            if (argc == 1 || strstr(workloads[i].name, argv[1]))
                failures += !stays_flat(t, &workloads[i]);
        }
    }
    return failures > 0;
}
