/* Cancellation: how long-running work finds out that it should stop. Each thread has a stack of
 * tokens, so no function needs an argument for them. A cancellation is never undone, so work may
 * stop halfway without reporting it, as long as its caller checks again afterwards. */
#ifndef IG_BASE_CANCEL_H
#define IG_BASE_CANCEL_H

#include <pthread.h>
#include <stdatomic.h>

#include "base/status.h"
#include "ingot/cancel.h"

/* A zeroed one has no deadline and has not been cancelled. */
struct ingot_cancel_token {
    atomic_size_t references;
    atomic_bool is_cancelled;
    uint64_t deadline_ns; /* as ig_now_ns counts, or 0 */
    ingot_cancel_options options;
};

/* An entry in a thread's stack of tokens. Checking it also checks all the outer ones. */
typedef struct ig_cancel_scope {
    ingot_cancel_token *token;
    struct ig_cancel_scope *outer;
    pthread_t thread; /* only this thread calls the poll function */
    uint64_t next_poll_ns;
    bool has_reported; /* progress, since the last compile ended */
    /* Only the innermost scope has these, and it tells the outer ones. */
    ingot_stage stage;
    uint64_t total;
    atomic_uint_least64_t done;
} ig_cancel_scope;

/* This thread's innermost scope, or null. */
ig_cancel_scope *ig_cancel_current(void);
/* Gives this thread another stack, and returns the old one. Null is for work that must finish. */
ig_cancel_scope *ig_cancel_swap(ig_cancel_scope *scope);

/* Fails with INGOT_CANCELLED if the token is cancelled or past its deadline. It does not poll. */
IG_MUST_CHECK ingot_status ig_check_token(const ingot_cancel_token *token, ingot_error *error);
/* Polls and checks each token of a scope, which may be null. A pool's workers may ask about the
 * scope of the thread that they work for. */
IG_MUST_CHECK ingot_status ig_check_scope(ig_cancel_scope *scope, ingot_error *error);
bool ig_is_cancelled(ig_cancel_scope *scope);
/* For this thread's scope. */
IG_MUST_CHECK ingot_status ig_check_cancel(ingot_error *error);

/* Begins a stage of this thread's compile. Checking the scope is what reports it. */
void ig_progress_begin(ingot_stage stage, uint64_t total);
/* A pool's workers may call this too. The scope may be null. */
static inline void ig_progress_add(ig_cancel_scope *scope, uint64_t amount)
{
    if (scope)
        scope->done += amount;
}

#endif
