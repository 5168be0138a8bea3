#include "devices/cpu/job_queue.h"

#include <string.h>

static void *work(void *context)
{
    ig_job_queue *b = context;
    pthread_mutex_lock(&b->lock);
    while (b->first || !b->is_closing) {
        ig_job *job = b->first;
        if (!job) {
            pthread_cond_wait(&b->has_changed, &b->lock);
            continue;
        }
        b->first = job->next;
        pthread_mutex_unlock(&b->lock);
        job->run(job->context);
        pthread_mutex_lock(&b->lock);
        b->finished++;
        pthread_cond_broadcast(&b->has_changed);
    }
    pthread_mutex_unlock(&b->lock);
    return NULL;
}

void ig_job_queue_close(ig_job_queue *b)
{
    pthread_mutex_lock(&b->lock);
    b->is_closing = true;
    pthread_cond_broadcast(&b->has_changed);
    pthread_mutex_unlock(&b->lock);
    if (b->added > 0)
        pthread_join(b->thread, NULL);
    pthread_cond_destroy(&b->has_changed);
    pthread_mutex_destroy(&b->lock);
}

ingot_status ig_job_queue_add(ig_job_queue *b, ig_job *job, ingot_error *error)
{
    pthread_mutex_lock(&b->lock);
    int failure = b->added > 0 ? 0 : pthread_create(&b->thread, NULL, work, b);
    if (!failure) {
        job->next = NULL;
        job->ticket = ++b->added;
        *(b->first ? &b->last->next : &b->first) = job;
        b->last = job;
        pthread_cond_broadcast(&b->has_changed);
    }
    pthread_mutex_unlock(&b->lock);
    if (failure)
        return ig_fail(error, INGOT_OUT_OF_MEMORY, "cannot start a thread: %s", strerror(failure));
    return INGOT_OK;
}

bool ig_job_queue_has_finished(ig_job_queue *b, const ig_job *job)
{
    pthread_mutex_lock(&b->lock);
    bool has_finished = b->finished >= job->ticket;
    pthread_mutex_unlock(&b->lock);
    return has_finished;
}

void ig_job_queue_wait(ig_job_queue *b, const ig_job *job)
{
    pthread_mutex_lock(&b->lock);
    uint64_t ticket = job ? job->ticket : b->added;
    while (b->finished < ticket)
        pthread_cond_wait(&b->has_changed, &b->lock);
    pthread_mutex_unlock(&b->lock);
}
