/* Recording and running. OpenCL 1.2 has no command buffers, so each step gets a kernel object of
 * its own, with its arguments set once, and a run only enqueues them. The queue runs them in order.
 */
#include <assert.h>
#include <stdio.h>
#include <stdlib.h>

#include "devices/opencl/opencl.h"

typedef struct launch {
    cl_kernel kernel;
    cl_mem param_table;
    size_t global_size[3], local_size[3];
    bool starts_submission;
    cl_event event; /* of the latest run, if it was timed */
} launch;

typedef struct command_list {
    bool is_timed;
    cl_event finished;
    const ig_cl_buffer **mirrored; /* the buffers in host memory that the commands write */
    ig_transfer *transfers;        /* those before the launches, and then those after */
    size_t mirrored_count, before_count, after_count, launch_count;
    launch launches[];
} command_list;

static void release_event(const ig_cl_device *d, cl_event *event)
{
    if (*event)
        d->cl.ReleaseEvent(*event);
    *event = NULL;
}

/* ---- Recording ---- */

typedef struct argument_list {
    const ig_cl_api *cl;
    cl_kernel kernel;
    cl_uint count;
    cl_int result; /* the first failure */
} argument_list;

static void add_argument(argument_list *list, const void *value, size_t size)
{
    if (list->result == CL_SUCCESS)
        list->result = list->cl->SetKernelArg(list->kernel, list->count++, size, value);
}

static ingot_status set_arguments(const ig_cl_device *d, const ig_step *step, launch *l,
                                  ingot_error *error)
{
    const ig_cl_kernel *kernel = (ig_cl_kernel *)step->kernel;
    argument_list list = {.cl = &d->cl, .kernel = l->kernel};
    for (uint32_t i = 0; i < step->binding_count; i++) {
        if (!(kernel->bindings[i].read_sizes | kernel->bindings[i].written_sizes))
            continue;
        assert(step->bindings[i].offset % IG_OPENCL_OFFSET_UNIT == 0);
        cl_uint offset = (cl_uint)(step->bindings[i].offset / IG_OPENCL_OFFSET_UNIT);
        add_argument(&list, &((ig_cl_buffer *)step->bindings[i].buffer)->memory, sizeof(cl_mem));
        add_argument(&list, &offset, sizeof offset);
    }
    if (step->param_count > IG_MAX_LISTED_PARAMS) {
        cl_int result;
        l->param_table = d->cl.CreateBuffer(d->context, CL_MEM_READ_ONLY | CL_MEM_COPY_HOST_PTR,
                                            step->param_count * sizeof *step->params,
                                            (void *)step->params, &result);
        IG_TRY(ig_cl_check(result, "store a kernel's parameters", error));
        add_argument(&list, &l->param_table, sizeof(cl_mem));
    } else {
        for (uint32_t i = 0; i < step->param_count; i++)
            add_argument(&list, &step->params[i], sizeof *step->params);
    }
    return ig_cl_check(list.result, "set a kernel's arguments", error);
}

static ingot_status prepare_launch(const ig_cl_device *d, const ig_step *step, launch *l,
                                   ingot_error *error)
{
    const ig_cl_kernel *kernel = (ig_cl_kernel *)step->kernel;
    for (int axis = 0; axis < 3; axis++) {
        l->local_size[axis] = axis == 0 ? kernel->threads : 1;
        l->global_size[axis] = step->groups[axis] * l->local_size[axis];
    }
    if (!step->groups[0] || !step->groups[1] || !step->groups[2])
        return INGOT_OK; /* OpenCL 1.2 refuses an empty range */
    char name[32];
    snprintf(name, sizeof name, IG_KERNEL_NAME, kernel->position);
    cl_int result;
    l->kernel = d->cl.CreateKernel(kernel->program, name, &result);
    IG_TRY(ig_cl_check(result, "create a kernel", error));
    return set_arguments(d, step, l, error);
}

static ingot_status note_mirror(command_list *list, ig_span written, ingot_error *error)
{
    const ig_cl_buffer *buffer = (ig_cl_buffer *)written.buffer;
    bool is_new = buffer && buffer->mirror;
    for (size_t k = 0; is_new && k < list->mirrored_count; k++)
        is_new = list->mirrored[k] != buffer;
    if (!is_new)
        return INGOT_OK;
    const ig_cl_buffer **longer =
        realloc(list->mirrored, (list->mirrored_count + 1) * sizeof(void *));
    if (!longer)
        return ig_out_of_memory(error);
    list->mirrored = longer;
    longer[list->mirrored_count++] = buffer;
    return INGOT_OK;
}

static ingot_status note_mirrors(command_list *list, const ig_step *step, ingot_error *error)
{
    for (uint32_t i = 0; i < step->binding_count; i++) {
        if (((ig_cl_kernel *)step->kernel)->bindings[i].written_sizes)
            IG_TRY(note_mirror(list, step->bindings[i], error));
    }
    return INGOT_OK;
}

static ingot_status record_steps(const ig_cl_device *d, const ig_recording *recording,
                                 command_list *list, ingot_error *error)
{
    list->transfers =
        calloc(recording->before.count + recording->after.count + 1, sizeof(ig_transfer));
    if (!list->transfers)
        return ig_out_of_memory(error);
    for (; list->before_count < recording->before.count; list->before_count++)
        list->transfers[list->before_count] = recording->before.items[list->before_count];
    for (; list->after_count < recording->after.count; list->after_count++)
        list->transfers[list->before_count + list->after_count] =
            recording->after.items[list->after_count];
    for (size_t i = 0; i < list->before_count + list->after_count; i++)
        IG_TRY(note_mirror(list, list->transfers[i].to, error));
    uint64_t work = 0;
    for (size_t i = 0; i < recording->count; i++) {
        const ig_step *step = &recording->steps[i];
        IG_TRY(ig_check_step(&d->base.properties.limits, step, error));
        IG_TRY(prepare_launch(d, step, &list->launches[i], error));
        IG_TRY(note_mirrors(list, step, error));
        if (work > 0 && work + step->work > ig_work_per_submission(&d->base.properties)) {
            list->launches[i].starts_submission = true;
            work = 0;
        }
        work += step->work;
    }
    return INGOT_OK;
}

ingot_status ig_cl_record(ig_device *device, const ig_recording *recording, ig_commands **commands,
                          ingot_error *error)
{
    command_list *list = calloc(1, sizeof *list + recording->count * sizeof(launch));
    if (!list)
        return ig_out_of_memory(error);
    list->is_timed = recording->is_timed;
    list->launch_count = recording->count;
    ingot_status status = record_steps((ig_cl_device *)device, recording, list, error);
    if (status == INGOT_OK)
        *commands = (ig_commands *)list;
    else
        ig_cl_commands_destroy(device, (ig_commands *)list);
    return status;
}

void ig_cl_commands_destroy(ig_device *device, ig_commands *commands)
{
    const ig_cl_device *d = (ig_cl_device *)device;
    command_list *list = (command_list *)commands;
    if (!list)
        return;
    for (launch *l = list->launches; l < list->launches + list->launch_count; l++) {
        release_event(d, &l->event);
        if (l->kernel)
            d->cl.ReleaseKernel(l->kernel);
        if (l->param_table)
            d->cl.ReleaseMemObject(l->param_table);
    }
    release_event(d, &list->finished);
    free(list->mirrored);
    free(list->transfers);
    free(list);
}

/* ---- Running ---- */

static ingot_status enqueue(const ig_cl_device *d, cl_command_queue queue, command_list *list,
                            ingot_error *error)
{
    IG_TRY(ig_cl_enqueue_transfers(d, queue, list->transfers, list->before_count, error));
    for (launch *l = list->launches; l < list->launches + list->launch_count; l++) {
        if (l->starts_submission)
            IG_TRY(ig_cl_check(d->cl.Flush(queue), "submit work", error));
        if (!l->kernel)
            continue;
        release_event(d, &l->event);
        IG_TRY(ig_cl_check(d->cl.EnqueueNDRangeKernel(queue, l->kernel, 3, NULL, l->global_size,
                                                      l->local_size, 0, NULL,
                                                      list->is_timed ? &l->event : NULL),
                           "launch a kernel", error));
    }
    IG_TRY(ig_cl_enqueue_transfers(d, queue, list->transfers + list->before_count,
                                   list->after_count, error));
    for (size_t i = 0; i < list->mirrored_count; i++) {
        const ig_cl_buffer *buffer = list->mirrored[i];
        IG_TRY(ig_cl_check(d->cl.EnqueueReadBuffer(queue, buffer->memory, CL_FALSE, 0,
                                                   buffer->bytes, buffer->mirror, 0, NULL, NULL),
                           "read a buffer", error));
    }
    IG_TRY(ig_cl_check(d->cl.EnqueueMarkerWithWaitList(queue, 0, NULL, &list->finished),
                       "submit work", error));
    return ig_cl_check(d->cl.Flush(queue), "submit work", error);
}

/* OpenCL has no code for a lost device. But once work has failed for any reason but memory, what
 * the context holds and does is up to the driver. */
static ingot_status check_work(ig_device *device, cl_int result, const char *action,
                               ingot_error *error)
{
    ingot_status status = ig_cl_check(result, action, error);
    if (status == INGOT_DEVICE_ERROR)
        return ig_device_lose(device, error);
    IG_TRY(ig_check_not_lost(device, error));
    return status;
}

ingot_status ig_cl_finish(ig_device *device, cl_command_queue queue, ingot_error *error)
{
    return check_work(device, ((ig_cl_device *)device)->cl.Finish(queue), "finish its work", error);
}

/* Waits for the queue after a failure, because the caller may free what running work still uses. If
 * the wait fails too, the device counts as lost. */
static ingot_status drain(ig_device *device, cl_command_queue queue, ingot_error *error)
{
    ingot_status status = ig_cl_finish(device, queue, error);
    return status == INGOT_OUT_OF_MEMORY ? ig_device_lose(device, error) : status;
}

static cl_command_queue queue_of(const ig_cl_device *d, const command_list *list)
{
    return list->is_timed ? d->timed_queue : d->queue;
}

ingot_status ig_cl_submit(ig_device *device, ig_commands *commands, ingot_error *error)
{
    const ig_cl_device *d = (ig_cl_device *)device;
    command_list *list = (command_list *)commands;
    cl_command_queue queue = queue_of(d, list);
    /* A timed run keeps its place in the order by starting and ending on idle queues. */
    IG_TRY(list->is_timed ? ig_cl_finish(device, d->queue, error)
                          : ig_check_not_lost(device, error));
    release_event(d, &list->finished);
    ingot_status status = enqueue(d, queue, list, error);
    if (status == INGOT_OK && list->is_timed)
        status = ig_cl_finish(device, queue, error);
    if (status != INGOT_OK && !atomic_load(&device->is_lost))
        IG_TRY(drain(device, queue, error));
    return status;
}

/* The status of the latest submission: CL_COMPLETE, an earlier state, or a negative error code. */
static cl_int progress_of(const ig_cl_device *d, const command_list *list, cl_int otherwise)
{
    d->cl.GetEventInfo(list->finished, CL_EVENT_COMMAND_EXECUTION_STATUS, sizeof otherwise,
                       &otherwise, NULL);
    return otherwise;
}

ingot_status ig_cl_wait(ig_device *device, ig_commands *commands, ingot_error *error)
{
    const ig_cl_device *d = (ig_cl_device *)device;
    const command_list *list = (command_list *)commands;
    cl_int result = d->cl.WaitForEvents(1, &list->finished);
    if (result == CL_OUT_OF_HOST_MEMORY)
        IG_TRY(drain(device, queue_of(d, list), error));
    cl_int progress = result == CL_SUCCESS ? CL_COMPLETE : progress_of(d, list, result);
    bool is_explained = progress < CL_COMPLETE || result == CL_OUT_OF_HOST_MEMORY;
    return check_work(device, is_explained ? progress : result, "run the kernels", error);
}

bool ig_cl_has_finished(ig_device *device, ig_commands *commands)
{
    return progress_of((ig_cl_device *)device, (command_list *)commands, CL_COMPLETE) <=
           CL_COMPLETE;
}

static ingot_status read_clock(const ig_cl_device *d, cl_event event, cl_profiling_info moment,
                               cl_ulong *nanoseconds, ingot_error *error)
{
    return ig_cl_check(
        d->cl.GetEventProfilingInfo(event, moment, sizeof *nanoseconds, nanoseconds, NULL),
        "time a kernel", error);
}

ingot_status ig_cl_read_times(ig_device *device, ig_commands *commands, double *microseconds,
                              ingot_error *error)
{
    const ig_cl_device *d = (ig_cl_device *)device;
    const command_list *list = (command_list *)commands;
    for (size_t i = 0; i < list->launch_count; i++) {
        cl_event event = list->launches[i].event;
        cl_ulong start = 0, end = 0;
        if (event) {
            IG_TRY(read_clock(d, event, CL_PROFILING_COMMAND_START, &start, error));
            IG_TRY(read_clock(d, event, CL_PROFILING_COMMAND_END, &end, error));
        }
        microseconds[i] = (double)(end - start) / 1000;
    }
    return INGOT_OK;
}
