#include "interrupt.h"

#include "progress.h"
#include "session.h"
#include "text.h"

#include <ingot/cancel.h>

#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>

static const int ending_signals[] = {
    SIGINT,
    SIGTERM,
#if defined(SIGHUP)
    SIGHUP,
#endif
};

/* A handler has no context, and may run on any thread. */
static _Atomic(ingot_cancel_token *) token;
static atomic_int caught;
static atomic_llong caught_ms;
static atomic_bool is_soft, winds_up;

/* A signal that the caller ignores, as nohup does, stays ignored. There is no SA_RESTART, so that a
 * wait for a pipe or a terminal ends too. */
static void set_action(int number, void (*action)(int))
{
#if defined(_WIN32)
    if (signal(number, action) == SIG_IGN)
        signal(number, SIG_IGN);
#else
    struct sigaction old;
    if (sigaction(number, NULL, &old) == 0 && old.sa_handler != SIG_IGN)
        sigaction(number, &(struct sigaction){.sa_handler = action}, NULL);
#endif
}

/* A driver's compiler cannot be cancelled, so a later signal kills at once. A signal that comes
 * right after the first counts as the same request: timeout(1) signals both the process and its
 * group. */
static void on_signal(int number)
{
    enum { SAME_REQUEST_MS = 250 };
    if (number == SIGINT && is_soft && !atomic_exchange(&winds_up, true))
        return;
    if (!caught) {
        caught_ms = (long long)now_ms();
        caught = number;
        ingot_cancel(token);
    } else if ((long long)now_ms() - caught_ms > SAME_REQUEST_MS) {
        set_action(number, SIG_DFL);
        raise(number);
    }
}

static void set_actions(void (*action)(int))
{
    for (size_t i = 0; i < COUNT_OF(ending_signals); i++)
        set_action(ending_signals[i], action);
}

ingot_status catch_interrupts(ingot_error *error)
{
    ingot_cancel_token *made = NULL;
    const ingot_cancel_options watching = {.size = sizeof watching, .progress = choose_progress()};
    TRY(ingot_cancel_token_create(&watching, &made, error));
    token = made;
    TRY(ingot_cancel_push(made, error));
    set_actions(on_signal);
    return INGOT_OK;
}

void stop_catching_interrupts(void)
{
    set_actions(SIG_DFL);
    if (caught) {
        raise(caught);
        _Exit(128 + caught); /* the first process of a container cannot die of a signal */
    }
    ingot_cancel_pop();
    ingot_cancel_token_release(atomic_exchange(&token, NULL));
}

void soften_interrupt(bool is_on)
{
    is_soft = is_on;
}

bool is_asked_to_wind_up(void)
{
    return winds_up;
}
