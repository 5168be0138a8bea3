/* Jobs that a thread of their own runs in order, so that whoever adds one need not wait. */
#ifndef IG_DEVICES_CPU_BACKLOG_H
#define IG_DEVICES_CPU_BACKLOG_H

#include <pthread.h>

#include "base/status.h"

typedef struct ig_job {
    struct ig_job *next;
    void (*run)(void *context);
    void *context;
    uint64_t ticket; /* counts from 1 */
} ig_job;

typedef struct ig_backlog {
    pthread_mutex_t lock; /* guards all below */
    pthread_cond_t has_changed;
    pthread_t thread; /* the first job starts it */
    ig_job *first, *last;
    uint64_t added, finished;
    bool is_closing;
} ig_backlog;

#define IG_EMPTY_BACKLOG                                                   \
    {                                                                      \
        PTHREAD_MUTEX_INITIALIZER, .has_changed = PTHREAD_COND_INITIALIZER \
    }

void ig_backlog_close(ig_backlog *backlog);
/* The job is the caller's memory, and must stay until it has finished. */
IG_MUST_CHECK ingot_status ig_backlog_add(ig_backlog *backlog, ig_job *job, ingot_error *error);
bool ig_backlog_has_finished(ig_backlog *backlog, const ig_job *job);
/* Null means all the jobs added so far. */
void ig_backlog_wait(ig_backlog *backlog, const ig_job *job);

#endif
