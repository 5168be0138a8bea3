/* The public calls on cancel tokens. */
#include "base/cancel.h"

#include <math.h>
#include <stdlib.h>

#include "runtime/objects.h"

_Static_assert(ATOMIC_BOOL_LOCK_FREE == 2, "a signal handler may cancel");

ingot_status ingot_cancel_token_create(const ingot_cancel_options *options,
                                       ingot_cancel_token **token, ingot_error *error)
{
    const double longest_ns = 0x1p62; /* over a century, and far from overflowing the clock */
    IG_REQUIRE(token, error);
    *token = NULL;
    ingot_cancel_options own;
    IG_TRY(ig_read_options(&own, sizeof own, options, error));
    if (!(own.timeout_seconds >= 0))
        return ig_fail(error, INGOT_INVALID_ARGUMENT, "a timeout cannot be %g seconds",
                       own.timeout_seconds);
    ingot_cancel_token *made = calloc(1, sizeof *made);
    if (!made)
        return ig_out_of_memory(error);
    atomic_init(&made->references, 1);
    made->options = own;
    if (own.timeout_seconds > 0)
        made->deadline_ns = ig_now_ns() + (uint64_t)fmin(own.timeout_seconds * 1e9, longest_ns);
    *token = made;
    return INGOT_OK;
}

void ingot_cancel_token_release(ingot_cancel_token *token)
{
    if (token && ig_release(&token->references))
        free(token);
}

void ingot_cancel(ingot_cancel_token *token)
{
    if (token)
        token->is_cancelled = true;
}

/* This skips the poll callback, which may belong to another thread than the caller's. */
bool ingot_is_cancelled(const ingot_cancel_token *token)
{
    return token && ig_check_token(token, NULL) != INGOT_OK;
}

ingot_status ingot_cancel_push(ingot_cancel_token *token, ingot_error *error)
{
    IG_REQUIRE(token, error);
    ig_cancel_scope *scope = malloc(sizeof *scope);
    if (!scope)
        return ig_out_of_memory(error);
    *scope =
        (ig_cancel_scope){.token = token, .outer = ig_cancel_current(), .thread = pthread_self()};
    ig_cancel_swap(scope);
    if (ig_cancel_current() != scope) {
        free(scope);
        return ig_out_of_memory(error);
    }
    ig_retain(&token->references);
    return INGOT_OK;
}

void ingot_cancel_pop(void)
{
    ig_cancel_scope *scope = ig_cancel_current();
    if (!scope)
        return;
    ig_cancel_swap(scope->outer);
    ingot_cancel_token_release(scope->token);
    free(scope);
}
