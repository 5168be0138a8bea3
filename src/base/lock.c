#include "base/lock.h"

#include <time.h>

#include "base/cancel.h"

void ig_lock_destroy(ig_lock *lock)
{
    pthread_cond_destroy(&lock->released);
    pthread_mutex_destroy(&lock->mutex);
}

/* A signal handler cannot wake a waiter, so the waiter wakes by itself to look at its tokens. */
static void wait_briefly(ig_lock *lock)
{
    enum { WAIT_NS = 10 * 1000 * 1000, SECOND_NS = 1000 * 1000 * 1000 };
    struct timespec until;
    clock_gettime(CLOCK_REALTIME, &until);
    until.tv_sec += (until.tv_nsec + WAIT_NS) / SECOND_NS;
    until.tv_nsec = (until.tv_nsec + WAIT_NS) % SECOND_NS;
    pthread_cond_timedwait(&lock->released, &lock->mutex, &until);
}

ingot_status ig_lock_take(ig_lock *lock, ingot_error *error)
{
    for (;;) {
        pthread_mutex_lock(&lock->mutex);
        bool is_own = lock->is_held && pthread_equal(lock->holder, pthread_self());
        if (lock->is_held && !is_own)
            wait_briefly(lock);
        bool was_free = !lock->is_held;
        if (was_free) {
            lock->is_held = true;
            lock->holder = pthread_self();
        }
        pthread_mutex_unlock(&lock->mutex);
        if (was_free)
            return INGOT_OK;
        if (is_own)
            return ig_fail(error, INGOT_INVALID_ARGUMENT,
                           "a callback or signal handler cannot use the program whose call it "
                           "interrupted");
        IG_TRY(ig_check_cancel(error));
    }
}

void ig_lock_release(ig_lock *lock)
{
    pthread_mutex_lock(&lock->mutex);
    lock->is_held = false;
    pthread_cond_signal(&lock->released);
    pthread_mutex_unlock(&lock->mutex);
}
