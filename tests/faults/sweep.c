/* Plays each scenario with calls failing in turn: test_faults [WORDS [TURN | all]]
 *
 * A call that fails once must be reported, or make no difference, and the same handles must then
 * give the right results. When all later calls fail too, the scenario gives up, and must be able to
 * release everything. WORDS picks the sweeps whose names hold it, such as "phone/shapes/driver".
 * Unless it is told a turn, or all, it fails each caller once, and a sample of the new stacks.
 */
#include <execinfo.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "scenarios.h"
#include "written.h"

enum {
    MOST_TURNS = 1 << 17,
    CALLER_FRAMES = 5, /* the others of these are the wrapper's own */
    SOME_FRAMES = 9,
    ALL_FRAMES = 64,
    MOST_COMPLAINTS = 3,
    HANG_SECONDS = 120
};

enum { SOME_TURNS = -1, ALL_TURNS = -2 };

typedef struct sweep {
    scene scene; /* first, so that a failure leads back here */
    const scenario *scenario;
    fault_kind kind;
    char name[96];
    results expected;
    written files;
    balance with_device; /* what is held while only the device is */
    bool relents;        /* a lasting fault ends once it has been reported */
    size_t complaint_count;
} sweep;

/* ---- Judging a failure ---- */

static bool says(const scene *s, const char *words)
{
    return strstr(s->error.message, words);
}

static bool is_fitting(const scene *s, fault_kind kind, ingot_status status)
{
    switch (kind) {
    case HOST_FAULT:
        return status == INGOT_IO_ERROR ? says(s, "open files") || says(s, "memory")
                                        : status == INGOT_OUT_OF_MEMORY;
    case DISK_FAULT:
        return status == INGOT_IO_ERROR && says(s, s->folder) && says(s, "No space left");
    case DRIVER_FAULT:
        return status == INGOT_OUT_OF_MEMORY || status == INGOT_DEVICE_ERROR;
    default:
        return status == INGOT_DEVICE_ERROR && says(s, "was lost");
    }
}

static void expect_loss(scene *s, ingot_status status, const char *call)
{
    if (!is_fitting(s, LOSS_FAULT, status))
        complain(s, "%s gave status %d on a lost device: %s", call, status, s->error.message);
}

static ingot_status touch_device(scene *s)
{
    const ingot_tensor one = {INGOT_FLOAT32, .data = &(float){1}, .bytes = sizeof(float)};
    ingot_device_tensor *tensor;
    ingot_status status = ingot_device_tensor_create(s->device, &one, &tensor, &s->error);
    ingot_device_tensor_release(tensor);
    return status;
}

/* Vulkan lets a driver report the loss only once, and then succeed with undefined results. */
static void check_later_calls(scene *s)
{
    float numbers[MOST_NUMBERS];
    if (s->device)
        expect_loss(s, touch_device(s), "making a tensor");
    for (size_t i = 0; i < TENSORS && s->tensors[i]; i++)
        expect_loss(s, ingot_device_tensor_read(s->tensors[i], numbers, sizeof numbers, &s->error),
                    "reading a tensor");
    for (size_t i = 0; i < 2 * RUNNERS && s->runners[i / 2]; i++) {
        ingot_status status = ingot_runner_run(s->runners[i / 2], &s->error);
        if (!says(s, "has not been set"))
            expect_loss(s, status, "running");
    }
}

static void judge(scene *s, ingot_status status, const char *call)
{
    sweep *w = (sweep *)s;
    fault_plan plan = faults_plan();
    bool is_beyond_retry = says(s, "was lost") || says(s, "must be reset");
    if (w->relents && s->failure_count > 1 && status == INGOT_DEVICE_ERROR && is_beyond_retry)
        longjmp(s->ending, 1);
    /* A lasting fault may have spoiled a run of each runner by the time that it is reported. */
    bool is_due = failed_call() && s->failure_count <= (w->relents ? RUNNERS : 1);
    if (!is_due || s->error.status != status || !is_fitting(s, w->kind, status))
        complain(s, "%s gave status %d%s: %s", call, status, is_due ? "" : " with no fault",
                 s->error.message);
    if (plan.kind == LOSS_FAULT)
        check_later_calls(s);
    if (s->has_complaint || (plan.is_lasting && !w->relents) || plan.kind == LOSS_FAULT)
        longjmp(s->ending, 1);
    faults_arm((fault_plan){.steadies_clock = true});
    check_written(s, &w->files, true);
}

/* ---- Attempts ---- */

static bool keeps_device(const sweep *w)
{
    return !is_cpu(w->scene.target) && !(w->scenario->traits & OPENS_DEVICE);
}

static void close_and_count(scene *s)
{
    close_device(s);
    faults_arm((fault_plan){0});
    if (!ledger_is_at(&(balance){0}, true)) {
        complain(s, "that was left after everything was released");
        print_failed_stack();
        _Exit(EXIT_FAILURE); /* every later count would be off */
    }
}

static bool play(sweep *w, fault_plan plan)
{
    scene *s = &w->scene;
    plant_old_files(s, &w->files);
    alarm(HANG_SECONDS);
    plan.steadies_clock = true;
    faults_arm(plan);
    bool has_ended = scene_play(s, w->scenario->play);
    if (!keeps_device(w))
        close_and_count(s);
    faults_arm((fault_plan){0});
    return has_ended;
}

/* It opens the device if need be, and must give the right results. */
static void play_without_faults(sweep *w)
{
    play(w, (fault_plan){w->kind, -1, .is_lasting = false});
    w->with_device = ledger_balance();
}

typedef enum duration { ONCE, FOR_GOOD, UNTIL_REPORTED } duration;

static void attempt(sweep *w, long turn, duration lasting)
{
    static const char *const phrases[] = {"once", "from then on", "until that was reported"};
    scene *s = &w->scene;
    bool is_lasting = lasting != ONCE;
    w->relents = lasting == UNTIL_REPORTED;
    bool has_ended = play(w, (fault_plan){w->kind, turn, .is_lasting = is_lasting});
    check_written(s, &w->files, !has_ended);
    if (w->kind == DISK_FAULT && is_lasting && failed_call() && has_ended)
        EXPECT(s, s->was_told_of_cache);
    bool is_spoiled = s->device && (w->kind == LOSS_FAULT || touch_device(s) != INGOT_OK ||
                                    !ledger_is_at(&w->with_device, false));
    if (is_spoiled)
        close_and_count(s);
    if (s->has_complaint) {
        fprintf(stderr, "FAILED: %s %ld, when %s failed %s at\n", w->name, turn, failed_call(),
                phrases[lasting]);
        print_failed_stack();
        w->complaint_count++;
        s->has_complaint = false;
    }
    if (is_spoiled)
        play_without_faults(w);
}

/* ---- Choosing the turns ---- */

/* Hashes of the stack at each turn of a play: as far as the wrapper's caller, and further. */
static struct site {
    ig_key caller, stack;
} sites[MOST_TURNS];
static long site_count;

static void note_site(long turn)
{
    void *frames[ALL_FRAMES] = {0};
    bool is_whole = is_full_run() || faults_plan().kind != HOST_FAULT;
    backtrace(frames, is_whole ? ALL_FRAMES : SOME_FRAMES);
    if (turn < MOST_TURNS) {
        sites[turn] = (struct site){ig_key_of(frames, CALLER_FRAMES * sizeof *frames),
                                    ig_key_of(frames, sizeof frames)};
        site_count = turn + 1;
    }
}

/* Whether no sweep has failed this site yet. It can mark it as failed. */
static bool is_new(ig_key site, bool marks)
{
    static uint64_t known[4 * MOST_TURNS];
    size_t at = site.high % IG_COUNT(known);
    while (known[at] && known[at] != site.low)
        at = (at + 1) % IG_COUNT(known);
    bool was_new = !known[at];
    known[at] = marks ? site.low : known[at];
    return was_new;
}

/* Software drivers are slow to open and to compile. The stand-ins are not, and make few calls. */
static bool is_quick(const target *t, fault_kind kind)
{
    return is_cpu(t) || (kind != HOST_FAULT && (is_on(t, "metal") || is_on(t, "cuda")));
}

/* Besides those of new callers. */
static long most_turns(const sweep *w)
{
    if (is_quick(w->scene.target, w->kind) && !(w->scenario->traits & SLOW))
        return is_full_run() ? 400 : is_cpu(w->scene.target) ? 40 : 12;
    return is_full_run() ? 4 : 1;
}

static long fail_in_turn(sweep *w, long wanted)
{
    long fresh = 0, tried = 0, count = site_count;
    for (long turn = 0; turn < count; turn++)
        fresh += is_new(sites[turn].stack, false);
    long stride = (fresh + most_turns(w) - 1) / most_turns(w);
    for (long turn = 0, met = 0; turn < count && w->complaint_count < MOST_COMPLAINTS; turn++) {
        bool is_due = is_new(sites[turn].stack, false) && met++ % stride == stride / 2;
        is_due |= is_new(sites[turn].caller, true);
        if (wanted == SOME_TURNS ? !is_due : wanted != ALL_TURNS && wanted != turn)
            continue;
        is_new(sites[turn].stack, true);
        attempt(w, turn, ONCE);
        attempt(w, turn, FOR_GOOD);
        if (w->kind == DRIVER_FAULT && (wanted != SOME_TURNS || w->scenario->traits & KEEPS_STATE))
            attempt(w, turn, UNTIL_REPORTED);
        tried++;
    }
    return tried;
}

static bool run_sweep(sweep *w, long wanted)
{
    scene *s = &w->scene;
    clock_t start = clock();
    s->on_failure = judge;
    scene_open(s);
    play_without_faults(w);
    w->expected = s->seen;
    s->expected = &w->expected;
    list_written(&w->files, s->folder);
    site_count = 0;
    play(w, (fault_plan){w->kind, -1, .observe = note_site});
    long tried = s->has_complaint ? 0 : fail_in_turn(w, wanted);
    if (tried > 0)
        play_without_faults(w);
    close_and_count(s);
    scene_close(s);
    bool has_passed = !s->has_complaint && w->complaint_count == 0;
    printf("%-6s %-34s failed %5ld of %5ld calls in %.2f s\n", has_passed ? "ok" : "FAILED",
           w->name, tried, site_count, (double)(clock() - start) / CLOCKS_PER_SEC);
    fflush(stdout);
    return has_passed;
}

static bool applies(const scenario *c, const target *t, fault_kind kind)
{
    if (!(c->traits & (is_cpu(t) ? ON_CPU : ON_GPUS)))
        return false;
    return kind == DISK_FAULT ? c->traits & WRITES : kind == HOST_FAULT || !is_cpu(t);
}

static bool is_sampled(const scenario *c, const target *t, fault_kind kind)
{
    if (!t->is_sampled && (kind == HOST_FAULT || kind == DISK_FAULT))
        return false; /* another target has its code */
    if (is_full_run())
        return true;
    if (is_quick(t, kind))
        return is_cpu(t) || !(c->traits & SLOW);
    return t->is_sampled && c->traits & SAMPLED && (kind == DISK_FAULT || !(c->traits & WRITES));
}

/* Returns the number of sweeps that failed. */
static int run_sweeps(const target *t, const scenario *list, const char *words, long wanted)
{
    int failures = 0;
    for (const scenario *c = list; c->name; c++) {
        for (fault_kind kind = HOST_FAULT; kind < FAULT_KIND_COUNT; kind++) {
            sweep w = {.scene.target = t, .scenario = c, .kind = kind};
            snprintf(w.name, sizeof w.name, "%s/%s/%s", t->name, c->name, fault_names[kind]);
            bool is_wanted = *words ? strstr(w.name, words) != NULL : is_sampled(c, t, kind);
            if (is_wanted && applies(c, t, kind))
                failures += !run_sweep(&w, wanted);
        }
    }
    return failures;
}

int main(int argc, char **argv)
{
    const char *words = argc > 1 ? argv[1] : "";
    long wanted = SOME_TURNS;
    if (argc > 2)
        wanted = strcmp(argv[2], "all") == 0 ? ALL_TURNS : strtol(argv[2], NULL, 10);
    int failures = 0;
    for (const target *t = targets; t < targets + target_count; t++) {
        if (can_use(t))
            failures += run_sweeps(t, running_scenarios, words, wanted) +
                        run_sweeps(t, file_scenarios, words, wanted) +
                        run_sweeps(t, lending_scenarios, words, wanted);
    }
    return failures > 0;
}
