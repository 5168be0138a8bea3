/* Encoding, committing and waiting. Metal orders encoders and command buffers by the resources that
 * it tracks, and a fence does that once there are others, such as MLX's. Inside a concurrent
 * encoder it leaves the barriers to us. */
#include "devices/features.h"
#include "devices/metal/metal.h"
#include "emit/msl.h"

/* ---- Encoding ---- */

static ig_objc memory_of(ig_buffer *buffer)
{
    return ((ig_mtl_buffer *)buffer)->memory;
}

static void encode_dispatch(const ig_mtl_api *mtl, ig_objc encoder, const ig_mtl_command *command,
                            ig_buffer *params)
{
    const ig_step *step = &command->step;
    const ig_mtl_kernel *kernel = (ig_mtl_kernel *)step->kernel;
    if (!step->groups[0] || !step->groups[1] || !step->groups[2])
        return; /* Metal refuses an empty grid */
    IG_SEND(mtl, encoder, set_pipeline, kernel->pipeline);
    for (uint32_t i = 0; i < step->binding_count; i++) {
        if (kernel->used_bindings >> i & 1)
            IG_SEND(mtl, encoder, set_buffer, memory_of(step->bindings[i].buffer),
                    step->bindings[i].offset, i);
    }
    if (step->param_count > 0)
        IG_SEND(mtl, encoder, set_buffer, memory_of(params), command->params_offset,
                IG_MSL_PARAMS_SLOT);
    MTLSize groups = {step->groups[0], step->groups[1], step->groups[2]};
    MTLSize threads = {kernel->threads, 1, 1};
    IG_SEND(mtl, encoder, dispatch, groups, threads);
}

static void encode_blit(const ig_mtl_api *mtl, ig_objc encoder, const ig_transfer *t)
{
    if (t->from_image || t->to_image)
        ig_mtl_blit_image(mtl, encoder, t);
    else
        IG_SEND(mtl, encoder, copy_buffer, memory_of(t->from.buffer), t->from.offset,
                memory_of(t->to.buffer), t->to.offset, t->from.bytes);
}

/* Fills one encoder, with a blit or with a batch's next dispatches. Returns the number of the first
 * command that is left, or 0 if Metal gave no encoder. */
static size_t fill_encoder(const ig_mtl_device *d, const ig_mtl_commands *c, size_t first)
{
    const ig_mtl_api *mtl = &d->mtl;
    bool overlaps = !(d->base.properties.turned_off & IG_OPTIONAL_OVERLAP);
    const ig_mtl_command *list = c->list.items;
    ig_objc batch = c->batches[list[first].batch];
    bool computes = list[first].step.kernel != NULL;
    ig_objc encoder = computes
                          ? IG_SEND(mtl, batch, compute_encoder,
                                    overlaps ? MTLDispatchTypeConcurrent : MTLDispatchTypeSerial)
                          : IG_SEND(mtl, batch, blit_encoder);
    if (!encoder)
        return 0;
    ig_objc fence = d->fence; /* a blit encoder takes the same two messages */
    if (fence)
        IG_SEND(mtl, encoder, wait_for_fence, fence);
    size_t next = first;
    if (!computes)
        encode_blit(mtl, encoder, &list[next++].blit);
    for (; computes && next < c->list.count && list[next].step.kernel &&
           list[next].batch == list[first].batch;
         next++) {
        if (overlaps && next > first && list[next].step.waits)
            IG_SEND(mtl, encoder, barrier, MTLBarrierScopeBuffers);
        encode_dispatch(mtl, encoder, &list[next], c->params);
    }
    if (fence)
        IG_SEND(mtl, encoder, update_fence, fence);
    IG_SEND(mtl, encoder, end_encoding);
    return next;
}

/* ---- Submitting ---- */

static void note_use(ig_span span, uint64_t submission)
{
    if (span.buffer)
        ((ig_mtl_buffer *)span.buffer)->last_submission = submission;
}

/* Under the lock, so that the numbers follow the order of the queue. */
static void commit_last_batch(ig_mtl_device *d, ig_mtl_commands *c)
{
    const ig_mtl_api *mtl = &d->mtl;
    ig_objc last = c->batches[c->batch_count - 1];
    pthread_mutex_lock(&d->lock);
    IG_SEND(mtl, last, commit);
    mtl->release(d->latest);
    d->latest = mtl->retain(last);
    c->submission = ++d->submitted;
    for (size_t i = 0; i < c->list.count; i++) {
        const ig_mtl_command *command = &c->list.items[i];
        for (uint32_t k = 0; k < command->step.binding_count; k++)
            note_use(command->step.bindings[k], c->submission);
        note_use(command->blit.from, c->submission);
        note_use(command->blit.to, c->submission);
    }
    pthread_mutex_unlock(&d->lock);
}

/* Commit each batch before creating the next: a queue blocks once 64 command buffers are
 * outstanding. */
static ingot_status commit_batches(ig_mtl_device *d, ig_mtl_commands *c, ingot_error *error)
{
    const ig_mtl_api *mtl = &d->mtl;
    for (size_t batch = 0, next = 0; batch < c->batch_count; batch++) {
        mtl->release(c->batches[batch]);
        c->batches[batch] = mtl->retain(IG_SEND(mtl, d->queue, command_buffer));
        do {
            next = fill_encoder(d, c, next);
        } while (next > 0 && next < c->list.count && c->list.items[next].batch == batch);
        if (next == 0) {
            /* No wait follows a failure, and the caller may then reuse what earlier batches use. */
            if (batch > 0)
                IG_SEND(mtl, c->batches[batch - 1], wait_until_completed);
            return ig_fail(error, INGOT_OUT_OF_MEMORY,
                           "Metal could not encode commands: out of device memory");
        }
        if (batch + 1 < c->batch_count)
            IG_SEND(mtl, c->batches[batch], commit);
    }
    commit_last_batch(d, c);
    return INGOT_OK;
}

ingot_status ig_mtl_submit(ig_device *device, ig_commands *commands, ingot_error *error)
{
    ig_mtl_device *d = (ig_mtl_device *)device;
    IG_TRY(ig_check_not_lost(device, error));
    void *pool = d->mtl.push_pool();
    ingot_status status = commit_batches(d, (ig_mtl_commands *)commands, error);
    d->mtl.pop_pool(pool);
    return status;
}

/* ---- Waiting ---- */

static void note_finished(ig_mtl_device *d, uint64_t submission)
{
    pthread_mutex_lock(&d->lock);
    if (submission > d->finished)
        d->finished = submission;
    if (submission == d->submitted) {
        d->mtl.release(d->latest);
        d->latest = NULL;
    }
    pthread_mutex_unlock(&d->lock);
}

/* Only two errors mean that the device is lost. After others, such as GPU work from an app in the
 * background, the queue still works. */
static ingot_status check_batch(ig_mtl_device *d, ig_objc batch, ingot_error *error)
{
    const ig_mtl_api *mtl = &d->mtl;
    if (IG_SEND(mtl, batch, status) == MTLCommandBufferStatusCompleted)
        return ig_check_not_lost(&d->base, error);
    ig_objc failure = IG_SEND(mtl, batch, failure);
    int64_t code = IG_SEND(mtl, failure, code);
    if (code == MTLCommandBufferErrorOutOfMemory)
        return ig_fail(error, INGOT_OUT_OF_MEMORY,
                       "Metal could not run the kernels: out of device memory");
    ingot_status status = ig_mtl_fail(mtl, failure, INGOT_DEVICE_ERROR, "run the kernels", error);
    bool is_lost =
        code == MTLCommandBufferErrorAccessRevoked || code == MTLCommandBufferErrorDeviceRemoved;
    return is_lost ? ig_device_lose(&d->base, error) : status;
}

ingot_status ig_mtl_wait(ig_device *device, ig_commands *commands, ingot_error *error)
{
    ig_mtl_device *d = (ig_mtl_device *)device;
    const ig_mtl_api *mtl = &d->mtl;
    const ig_mtl_commands *c = (ig_mtl_commands *)commands;
    ingot_status status = INGOT_OK;
    void *pool = mtl->push_pool();
    for (size_t i = 0; i < c->batch_count; i++) {
        IG_SEND(mtl, c->batches[i], wait_until_completed);
        if (status == INGOT_OK)
            status = check_batch(d, c->batches[i], error);
    }
    note_finished(d, c->submission);
    mtl->pop_pool(pool);
    return status;
}

bool ig_mtl_has_finished(ig_device *device, ig_commands *commands)
{
    const ig_mtl_api *mtl = &((ig_mtl_device *)device)->mtl;
    const ig_mtl_commands *c = (ig_mtl_commands *)commands;
    void *pool = mtl->push_pool();
    uint64_t status = IG_SEND(mtl, c->batches[c->batch_count - 1], status);
    mtl->pop_pool(pool);
    return status == MTLCommandBufferStatusCompleted || status == MTLCommandBufferStatusError;
}

ingot_status ig_mtl_read_times(ig_device *device, ig_commands *commands, double *microseconds,
                               ingot_error *error)
{
    (void)error;
    const ig_mtl_api *mtl = &((ig_mtl_device *)device)->mtl;
    const ig_mtl_commands *c = (ig_mtl_commands *)commands;
    void *pool = mtl->push_pool();
    for (size_t i = 0; i < c->step_count; i++) {
        ig_objc batch = c->batches[c->list.items[c->first_step + i].batch];
        microseconds[i] = 1e6 * (IG_SEND(mtl, batch, end_time) - IG_SEND(mtl, batch, start_time));
    }
    mtl->pop_pool(pool);
    return INGOT_OK;
}

/* An empty command buffer completes after all that the queue holds. */
static ingot_status drain_queue(ig_mtl_device *d, ingot_error *error)
{
    const ig_mtl_api *mtl = &d->mtl;
    void *pool = mtl->push_pool();
    ig_objc marker = IG_SEND(mtl, d->queue, command_buffer);
    IG_SEND(mtl, marker, commit);
    IG_SEND(mtl, marker, wait_until_completed);
    ingot_status status = check_batch(d, marker, error);
    mtl->pop_pool(pool);
    return status;
}

/* This reports only a lost device. Other failures are reported by the failed work's own wait. */
ingot_status ig_mtl_wait_for_buffer(ig_mtl_device *d, const ig_mtl_buffer *buffer,
                                    ingot_error *error)
{
    const ig_mtl_api *mtl = &d->mtl;
    if (d->shares_queue && !buffer->is_internal)
        return drain_queue(d, error);
    pthread_mutex_lock(&d->lock);
    ig_objc latest = buffer->last_submission > d->finished ? mtl->retain(d->latest) : NULL;
    uint64_t submission = d->submitted;
    pthread_mutex_unlock(&d->lock);
    if (!latest)
        return INGOT_OK;
    void *pool = mtl->push_pool();
    IG_SEND(mtl, latest, wait_until_completed);
    check_batch(d, latest, NULL);
    mtl->release(latest);
    note_finished(d, submission);
    mtl->pop_pool(pool);
    return ig_check_not_lost(&d->base, error);
}
