/* A queue of jobs that one background thread runs in order, so that the caller need not wait. */
#ifndef IG_DEVICES_CPU_JOB_QUEUE_H
#define IG_DEVICES_CPU_JOB_QUEUE_H

#include <pthread.h>

#include "base/status.h"

typedef struct ig_job {
    struct ig_job *next;
    void (*run)(void *context);
    void *context;
    uint64_t ticket; /* counts from 1 */
} ig_job;

typedef struct ig_job_queue {
    pthread_mutex_t lock; /* guards all below */
    pthread_cond_t has_changed;
    pthread_t thread; /* the first job starts it */
    ig_job *first, *last;
    uint64_t added, finished;
    bool is_closing;
} ig_job_queue;

#define IG_EMPTY_JOB_QUEUE                                                         \
    {                                                                              \
        .lock = PTHREAD_MUTEX_INITIALIZER, .has_changed = PTHREAD_COND_INITIALIZER \
    }

void ig_job_queue_close(ig_job_queue *job_queue);
/* The job is the caller's memory, and must stay until it has finished. */
IG_MUST_CHECK ingot_status ig_job_queue_add(ig_job_queue *job_queue, ig_job *job,
                                            ingot_error *error);
bool ig_job_queue_has_finished(ig_job_queue *job_queue, const ig_job *job);
/* Null means all the jobs added so far. */
void ig_job_queue_wait(ig_job_queue *job_queue, const ig_job *job);

#endif
