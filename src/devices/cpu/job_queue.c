#include "devices/cpu/job_queue.h"

#include <string.h>

static void *run_jobs(void *context)
{
    ig_job_queue *queue = context;
    pthread_mutex_lock(&queue->lock);
    while (queue->first || !queue->is_closing) {
        ig_job *job = queue->first;
        if (!job) {
            pthread_cond_wait(&queue->has_changed, &queue->lock);
            continue;
        }
        queue->first = job->next;
        pthread_mutex_unlock(&queue->lock);
        job->run(job->context);
        pthread_mutex_lock(&queue->lock);
        queue->finished++;
        pthread_cond_broadcast(&queue->has_changed);
    }
    pthread_mutex_unlock(&queue->lock);
    return NULL;
}

void ig_job_queue_close(ig_job_queue *queue)
{
    pthread_mutex_lock(&queue->lock);
    queue->is_closing = true;
    pthread_cond_broadcast(&queue->has_changed);
    pthread_mutex_unlock(&queue->lock);
    if (queue->added > 0)
        pthread_join(queue->thread, NULL);
    pthread_cond_destroy(&queue->has_changed);
    pthread_mutex_destroy(&queue->lock);
}

ingot_status ig_job_queue_add(ig_job_queue *queue, ig_job *job, ingot_error *error)
{
    pthread_mutex_lock(&queue->lock);
    int failure = queue->added > 0 ? 0 : pthread_create(&queue->thread, NULL, run_jobs, queue);
    if (!failure) {
        job->next = NULL;
        job->ticket = ++queue->added;
        *(queue->first ? &queue->last->next : &queue->first) = job;
        queue->last = job;
        pthread_cond_broadcast(&queue->has_changed);
    }
    pthread_mutex_unlock(&queue->lock);
    if (failure)
        return ig_fail(error, INGOT_OUT_OF_MEMORY, "cannot start a thread: %s", strerror(failure));
    return INGOT_OK;
}

bool ig_job_queue_has_finished(ig_job_queue *queue, const ig_job *job)
{
    pthread_mutex_lock(&queue->lock);
    bool has_finished = queue->finished >= job->ticket;
    pthread_mutex_unlock(&queue->lock);
    return has_finished;
}

void ig_job_queue_wait(ig_job_queue *queue, const ig_job *job)
{
    pthread_mutex_lock(&queue->lock);
    uint64_t ticket = job ? job->ticket : queue->added;
    while (queue->finished < ticket)
        pthread_cond_wait(&queue->has_changed, &queue->lock);
    pthread_mutex_unlock(&queue->lock);
}
