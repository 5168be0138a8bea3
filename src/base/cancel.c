#include "base/cancel.h"

#include <time.h>

#include "base/threads.h"

enum { POLL_NS = 50 * 1000 * 1000 };

/* A pthread key, since _Thread_local would make the library link the dynamic loader too. */
static pthread_key_t stack_key;
static atomic_bool has_key;

static void create_key(void)
{
    has_key = pthread_key_create(&stack_key, NULL) == 0;
}

ig_cancel_scope *ig_cancel_current(void)
{
    return has_key ? pthread_getspecific(stack_key) : NULL;
}

/* Only a thread's first scope can fail to be stored. */
ig_cancel_scope *ig_cancel_swap(ig_cancel_scope *scope)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    ig_cancel_scope *old = ig_cancel_current();
    if (scope == old)
        return old;
    pthread_once(&once, create_key);
    if (has_key)
        pthread_setspecific(stack_key, scope);
    return old;
}

/* It may be a few milliseconds behind ig_now_ns, but is cheap enough to read before every task. */
static uint64_t coarse_now_ns(void)
{
#if defined(CLOCK_MONOTONIC_COARSE)
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
    return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
#else
    return ig_now_ns();
#endif
}

/* A callback may call Ingot, and those calls must not call it again. */
static void report(ig_cancel_scope *listener, const ig_cancel_scope *compile)
{
    const ingot_cancel_options *options = &listener->token->options;
    if (!options->progress || (compile->stage == INGOT_STAGE_DONE && !listener->has_reported))
        return;
    listener->has_reported = compile->stage != INGOT_STAGE_DONE;
    ig_cancel_scope *stack = ig_cancel_swap(NULL);
    options->progress(options->progress_context, compile->stage, compile->done, compile->total);
    ig_cancel_swap(stack);
}

void ig_progress_begin(ingot_stage stage, uint64_t total)
{
    ig_cancel_scope *innermost = ig_cancel_current();
    if (!innermost)
        return;
    innermost->stage = stage;
    innermost->total = total;
    innermost->done = 0;
    for (ig_cancel_scope *s = innermost; s && stage == INGOT_STAGE_DONE; s = s->outer)
        report(s, innermost);
}

/* The first check only starts the clock, so a short call is never polled. */
static void poll_if_due(ig_cancel_scope *scope, const ig_cancel_scope *innermost)
{
    if (scope->next_poll_ns != 0 && coarse_now_ns() < scope->next_poll_ns)
        return;
    if (scope->next_poll_ns != 0) {
        const ingot_cancel_options *options = &scope->token->options;
        report(scope, innermost);
        ig_cancel_scope *stack = ig_cancel_swap(NULL);
        if (options->poll && options->poll(options->poll_context))
            scope->token->is_cancelled = true;
        ig_cancel_swap(stack);
    }
    scope->next_poll_ns = coarse_now_ns() + POLL_NS;
}

ingot_status ig_check_token(const ingot_cancel_token *token, ingot_error *error)
{
    if (token->is_cancelled)
        return ig_fail(error, INGOT_CANCELLED, "the call was cancelled");
    if (token->deadline_ns != 0 && coarse_now_ns() >= token->deadline_ns)
        return ig_fail(error, INGOT_CANCELLED, "the call was cancelled by its timeout of %g s",
                       token->options.timeout_seconds);
    return INGOT_OK;
}

ingot_status ig_check_scope(ig_cancel_scope *scope, ingot_error *error)
{
    for (const ig_cancel_scope *innermost = scope; scope; scope = scope->outer) {
        const ingot_cancel_token *token = scope->token;
        if ((token->options.poll || token->options.progress) && !token->is_cancelled &&
            pthread_equal(scope->thread, pthread_self()))
            poll_if_due(scope, innermost);
        IG_TRY(ig_check_token(token, error));
    }
    return INGOT_OK;
}

bool ig_is_cancelled(ig_cancel_scope *scope)
{
    return ig_check_scope(scope, NULL) != INGOT_OK;
}

ingot_status ig_check_cancel(ingot_error *error)
{
    return ig_check_scope(ig_cancel_current(), error);
}
