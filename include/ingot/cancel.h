/* Cancelling calls, giving them a deadline, and following their progress.
 *
 * A thread pushes a token, makes its calls, and pops the token. Once the token is cancelled, a call
 * that plans, compiles, runs, saves, verifies or tunes stops early with INGOT_CANCELLED. Its
 * program and runner stay usable, and states and linked inputs keep the values that they had. */
#ifndef INGOT_CANCEL_H
#define INGOT_CANCEL_H

#include "ingot.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct ingot_cancel_token ingot_cancel_token;

/* Called about every 50 ms during a long call, on the thread that made the call. True cancels the
 * token. It is for a host language that has to be polled for signals, such as Python. */
typedef bool (*ingot_cancel_poll_fn)(void *context);

/* What a compile is doing. A model with several segments goes through these for each. */
typedef enum ingot_stage {
    INGOT_STAGE_DONE = 0,       /* it has ended, well or not */
    INGOT_STAGE_PLANNING = 1,   /* has no total */
    INGOT_STAGE_WEIGHTS = 2,    /* packing and uploading, in bytes */
    INGOT_STAGE_GENERATING = 3, /* in kernels */
    INGOT_STAGE_COMPILING = 4   /* in the kernels that the driver has yet to see */
} ingot_stage;

/* Called as a poll function is, while any call compiles: a run does, for new shapes. A quick
 * compile may report nothing, and one that has reported ends with INGOT_STAGE_DONE. It may cancel a
 * token, but must not use the program. */
typedef void (*ingot_progress_fn)(void *context, ingot_stage stage, uint64_t done, uint64_t total);

typedef struct ingot_cancel_options {
    size_t size;
    double timeout_seconds; /* from now until the token cancels itself; 0 means never */
    ingot_cancel_poll_fn poll;
    void *poll_context;
    ingot_progress_fn progress;
    void *progress_context;
} ingot_cancel_options;

INGOT_API ingot_status ingot_cancel_token_create(const ingot_cancel_options *options,
                                                 ingot_cancel_token **token, ingot_error *error);
INGOT_API void ingot_cancel_token_release(ingot_cancel_token *token);

/* Returns at once, and the token stays cancelled. Any thread or signal handler may call it. */
INGOT_API void ingot_cancel(ingot_cancel_token *token);
/* Also true once its timeout has passed. */
INGOT_API bool ingot_is_cancelled(const ingot_cancel_token *token);

/* The token applies to this thread's calls until it is popped, as do those pushed before it. Many
 * threads may push one token, and each keeps it alive. */
INGOT_API ingot_status ingot_cancel_push(ingot_cancel_token *token, ingot_error *error);
/* Undoes this thread's latest push, if there is one. Pop every token before the thread ends. */
INGOT_API void ingot_cancel_pop(void);

#ifdef __cplusplus
}
#endif
#endif
