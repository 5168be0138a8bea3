#include <execinfo.h>
#include <stdatomic.h>
#include <time.h>
#include <unistd.h>

#include "inject.h"

enum { MOST_FRAMES = 32, TICK_NS = 10 * 1000 * 1000, SECOND_NS = 1000 * 1000 * 1000 };

const char *const fault_names[FAULT_KIND_COUNT] = {"none", "host", "disk", "driver", "loss"};

static fault_plan plan;
static atomic_long turns, ticks;
static struct {
    const char *call;
    void *frames[MOST_FRAMES];
    int depth;
} first;

void faults_arm(fault_plan next)
{
    plan = next;
    turns = 0;
    if (plan.kind != NO_FAULT)
        first.call = NULL;
}

fault_plan faults_plan(void)
{
    return plan;
}

bool is_turn_to_fail(fault_kind kind, const char *call)
{
    if (kind != plan.kind)
        return false;
    long turn = turns++;
    if (plan.observe)
        plan.observe(turn);
    if (turn != plan.turn)
        return plan.is_lasting && turn > plan.turn;
    first.call = call;
    first.depth = backtrace(first.frames, MOST_FRAMES);
    return true;
}

const char *failed_call(void)
{
    return first.call;
}

void print_failed_stack(void)
{
    if (first.call)
        backtrace_symbols_fd(first.frames, first.depth, STDERR_FILENO);
}

WRAPPER(int, clock_gettime, (clockid_t clock, struct timespec *now))
{
    int result = __real_clock_gettime(clock, now);
    if (plan.steadies_clock) {
        int64_t nanoseconds = (int64_t)++ticks * TICK_NS;
        *now = (struct timespec){nanoseconds / SECOND_NS, nanoseconds % SECOND_NS};
    }
    return result;
}
