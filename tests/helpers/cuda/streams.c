/* Streams and events. Work runs as late as it can: when the host waits for it. */
#include <stdio.h>
#include <stdlib.h>

#include "driver.h"

struct CUstream_st {
    cu_context context;
};

struct CUevent_st {
    uint64_t awaited; /* the number of an entry, or 0 */
    bool was_queried;
};

/* The entries of all streams are in one queue, in the order of their numbers. */
typedef struct entry {
    struct entry *next;
    uint64_t number, awaited;
    const void *stream;
    cu_context context;
    cu_copy copy;
    work job;
} entry;

static entry *queue;
static uint64_t entry_count;

/* The handles 0, 1 and 2 are the default streams, which are one here: the context stands for it. */
static const void *identify(cu_stream stream)
{
    return (uintptr_t)stream <= 2 ? (void *)current_context() : checked("stream", stream);
}

static entry *add_entry(cu_stream stream)
{
    entry *e = must_have(calloc(1, sizeof *e)), **end = &queue;
    *e = (entry){.number = ++entry_count, .stream = identify(stream), .context = current_context()};
    while (*end)
        end = &(*end)->next;
    return *end = e;
}

void enqueue(cu_stream stream, work job)
{
    entry *e = add_entry(stream);
    e->job = job;
    if (job.copy) {
        e->copy = *job.copy;
        e->job.copy = &e->copy;
    }
}

static void run_entry(const entry *e)
{
    ingot_error fault;
    if (e->context->sticky_error || e->context->has_faulted)
        return;
    if (e->job.copy)
        run_copy(e->job.copy);
    if (e->job.graph && !run_graph(e->job.graph, &fault)) {
        fprintf(stderr, "CUDA stand-in: %s\n", fault.message);
        e->context->has_faulted = true;
    }
}

static const entry *find_entry(uint64_t number)
{
    const entry *e = queue;
    while (e && e->number != number)
        e = e->next;
    return e;
}

/* Runs that entry, and only those that must come before it. */
static void finish(uint64_t number)
{
    for (const entry *last; (last = find_entry(number));) {
        entry **link = &queue;
        while ((*link)->stream != last->stream)
            link = &(*link)->next;
        entry *first = *link;
        if (find_entry(first->awaited)) {
            finish(first->awaited);
            continue;
        }
        *link = first->next;
        run_entry(first);
        free(first);
    }
}

/* A kernel's fault is reported once. On a GPU it lasts, which here would fail every later test. */
static cu_result outcome_of_work(void)
{
    cu_context context = current_context();
    bool has_faulted = context->has_faulted;
    context->has_faulted = false;
    return has_faulted ? CUDA_ERROR_LAUNCH_FAILED : context->sticky_error;
}

void finish_all_work(void)
{
    while (queue)
        finish(queue->number);
}

cu_result cuCtxSynchronize(void)
{
    BEGIN_CALL(CAN_LOSE);
    finish_all_work();
    return outcome_of_work();
}

/* ---- Streams ---- */

cu_result cuStreamCreate(cu_stream *stream, unsigned flags)
{
    BEGIN_CALL(ALLOCATES);
    *stream = make_object("stream", sizeof **stream);
    (*stream)->context = current_context();
    return CUDA_SUCCESS;
}

cu_result cuStreamDestroy_v2(cu_stream stream)
{
    BEGIN_CALL(NEEDS_CONTEXT);
    finish(add_entry(stream)->number);
    free_object("stream", stream);
    return CUDA_SUCCESS;
}

cu_result cuStreamGetCtx(cu_stream stream, cu_context *context)
{
    BEGIN_CALL(0);
    *context = identify(stream) == stream && stream ? stream->context : current_context();
    return *context ? CUDA_SUCCESS : INVALID_CONTEXT;
}

cu_result cuStreamSynchronize(cu_stream stream)
{
    BEGIN_CALL(CAN_LOSE);
    finish(add_entry(stream)->number);
    return outcome_of_work();
}

cu_result cuStreamWaitEvent(cu_stream stream, cu_event event, unsigned flags)
{
    BEGIN_CALL(CAN_LOSE);
    checked("event", event);
    add_entry(stream)->awaited = event->awaited;
    return CUDA_SUCCESS;
}

/* ---- Events ---- */

cu_result cuEventCreate(cu_event *event, unsigned flags)
{
    BEGIN_CALL(ALLOCATES);
    *event = make_object("event", sizeof **event);
    return CUDA_SUCCESS;
}

cu_result cuEventDestroy_v2(cu_event event)
{
    BEGIN_CALL(NEEDS_CONTEXT);
    free_object("event", event);
    return CUDA_SUCCESS;
}

cu_result cuEventRecord(cu_event event, cu_stream stream)
{
    BEGIN_CALL(CAN_LOSE);
    checked("event", event);
    *event = (struct CUevent_st){.awaited = add_entry(stream)->number};
    return CUDA_SUCCESS;
}

cu_result cuEventSynchronize(cu_event event)
{
    BEGIN_CALL(CAN_LOSE);
    checked("event", event);
    finish(event->awaited);
    return outcome_of_work();
}

/* The first query finds the work unfinished, and the second finishes it. */
cu_result cuEventQuery(cu_event event)
{
    BEGIN_CALL(CAN_FAIL);
    checked("event", event);
    if (find_entry(event->awaited) && !event->was_queried) {
        event->was_queried = true;
        return CUDA_ERROR_NOT_READY;
    }
    finish(event->awaited);
    return outcome_of_work();
}
