/* A lock that may be held for as long as a compile takes, so waiting for it can be cancelled. */
#ifndef IG_BASE_LOCK_H
#define IG_BASE_LOCK_H

#include <pthread.h>

#include "base/status.h"

typedef struct ig_lock {
    pthread_mutex_t mutex; /* guards the rest, and is only held briefly */
    pthread_cond_t released;
    bool is_held;
    pthread_t holder;
} ig_lock;

#define IG_FREE_LOCK \
    ((ig_lock){.mutex = PTHREAD_MUTEX_INITIALIZER, .released = PTHREAD_COND_INITIALIZER})

void ig_lock_destroy(ig_lock *lock);
/* Fails if the thread is cancelled while it waits, or holds the lock already. */
IG_MUST_CHECK ingot_status ig_lock_take(ig_lock *lock, ingot_error *error);
void ig_lock_release(ig_lock *lock);

#endif
