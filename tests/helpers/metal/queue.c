/* MTLCommandQueue and MTLCommandBuffer. Work runs as late as it can, when something waits for it,
 * and commands with no barrier between them run backwards. So a missing wait or barrier shows. */
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "metal.h"

enum { COMMITTED = 2, COMPLETED = 4, FAILED = 5, MAX_OUTSTANDING = 64 };
enum { OUT_OF_MEMORY = 8, DEVICE_REMOVED = 11 };

typedef struct queue {
    object base;
    device *owner;
    command_buffer *first, *last; /* committed, and not yet run */
    int waiting;
    atomic_int uncommitted;
} queue;

/* For all queues, since a kernel's threadgroup memory is a global variable. */
static pthread_mutex_t gpu_lock = PTHREAD_MUTEX_INITIALIZER;

/* ---- Running ---- */

static double seconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

static void run_command(const gpu_model *model, const command *c)
{
    invocation inputs = {0};
    for (int slot = 0; slot < BUFFER_SLOTS; slot++) {
        if (c->resources[slot])
            inputs.buffers[slot] = (uintptr_t)c->resources[slot]->bytes + c->offsets[slot];
    }
    if (c->pipeline)
        run_grid(model, c->pipeline->entry, inputs, c->groups, c->threads);
    for (uint64_t row = 0; row < c->rows; row++)
        memcpy(c->resources[1]->bytes + c->offsets[1] + row * c->pitches[1],
               c->resources[0]->bytes + c->offsets[0] + row * c->pitches[0], c->row_bytes);
}

static void drop_commands(command_buffer *buffer)
{
    for (size_t i = 0; i < buffer->count; i++) {
        objc_release(buffer->commands[i].pipeline);
        for (int slot = 0; slot < BUFFER_SLOTS; slot++)
            objc_release(buffer->commands[i].resources[slot]);
    }
    free(buffer->commands);
    buffer->commands = NULL;
    buffer->count = 0;
}

/* The caller holds the lock, and a reference that keeps the queue. */
static void run_first(queue *q)
{
    command_buffer *buffer = q->first;
    q->first = buffer->next;
    q->waiting--;
    buffer->start = seconds();
    for (size_t first = 0, end; first < buffer->count && !buffer->failure; first = end) {
        for (end = first + 1; end < buffer->count && !buffer->commands[end].waits;)
            end++;
        for (size_t i = end; i-- > first;)
            run_command(q->owner->model, &buffer->commands[i]);
    }
    buffer->end = seconds();
    buffer->status = buffer->failure ? FAILED : COMPLETED;
    drop_commands(buffer);
    objc_release(buffer);
}

/* ---- Command buffers ---- */

void add_command(command_buffer *buffer, const command *added)
{
    if ((buffer->count & (buffer->count - 1)) == 0)
        buffer->commands = realloc(buffer->commands, (2 * buffer->count + 1) * sizeof *added);
    buffer->commands[buffer->count++] = *added;
    objc_retain(added->pipeline);
    for (int slot = 0; slot < BUFFER_SLOTS; slot++)
        objc_retain(added->resources[slot]);
}

static void commit(command_buffer *self)
{
    queue *q = self->queue;
    REQUIRE(self->status < COMMITTED, "a command buffer was committed twice");
    REQUIRE(!self->is_encoding, "a command buffer was committed with an open encoder");
    self->status = COMMITTED;
    self->failure = is_gpu_removed() ? DEVICE_REMOVED : is_turn_to_fail() ? OUT_OF_MEMORY : 0;
    pthread_mutex_lock(&gpu_lock);
    *(q->first ? &q->last->next : &q->first) = objc_retain(self);
    q->last = self;
    q->uncommitted--;
    if (++q->waiting == MAX_OUTSTANDING)
        run_first(q);
    pthread_mutex_unlock(&gpu_lock);
}

static void wait_until_completed(command_buffer *self)
{
    REQUIRE(self->status >= COMMITTED, "waiting for an uncommitted command buffer never ends");
    pthread_mutex_lock(&gpu_lock);
    while (self->status == COMMITTED)
        run_first(self->queue);
    pthread_mutex_unlock(&gpu_lock);
}

/* Polling sees work unfinished once. */
static uint64_t status(command_buffer *self)
{
    if (self->status == COMMITTED && self->was_polled)
        wait_until_completed(self);
    if (self->status == COMMITTED)
        self->was_polled = true;
    return self->status;
}

static void *error(const command_buffer *self)
{
    const char *reason = self->failure == OUT_OF_MEMORY ? "Insufficient Memory" : "Device Removed";
    return self->status == FAILED ? make_error(self->failure, reason) : NULL;
}

GETTER(start_time, command_buffer, double, start)
GETTER(end_time, command_buffer, double, end)

static void free_command_buffer(void *self)
{
    command_buffer *buffer = self;
    if (buffer->status < COMMITTED)
        buffer->queue->uncommitted--;
    drop_commands(buffer);
    objc_release(buffer->queue);
}

static const class_info command_buffer_class = {
    .name = "MTLCommandBuffer",
    .size = sizeof(command_buffer),
    .methods = (const method[]){METHOD("computeCommandEncoderWithDispatchType:", compute_encoder),
                                METHOD("blitCommandEncoder", blit_encoder),
                                METHOD("commit", commit),
                                METHOD("waitUntilCompleted", wait_until_completed),
                                METHOD("status", status),
                                METHOD("error", error),
                                METHOD("GPUStartTime", start_time),
                                METHOD("GPUEndTime", end_time),
                                {0}},
    .finalize = free_command_buffer};

/* ---- Queues ---- */

static command_buffer *make_command_buffer(queue *self)
{
    if (is_turn_to_fail())
        return NULL;
    REQUIRE(self->uncommitted++ < MAX_OUTSTANDING, "a queue with no free slot would block");
    command_buffer *made = make(&command_buffer_class);
    made->queue = objc_retain(self);
    made->owner = self->owner;
    return autorelease(made);
}

GETTER(queue_owner, queue, device *, owner)

static void free_queue(void *self)
{
    objc_release(((queue *)self)->owner);
}

const class_info queue_class = {.name = "MTLCommandQueue",
                                .size = sizeof(queue),
                                .methods =
                                    (const method[]){METHOD("commandBuffer", make_command_buffer),
                                                     METHOD("device", queue_owner),
                                                     {0}},
                                .finalize = free_queue};

void *new_queue(device *self)
{
    if (is_turn_to_fail())
        return NULL;
    queue *made = make(&queue_class);
    made->owner = objc_retain(self);
    return made;
}
