/* Commands: a graph that is launched whole, and the event that says when it has finished. A
 * watchdog times each kernel by itself, so long commands need no splitting. */
#include <assert.h>
#include <stdlib.h>

#include "devices/cuda/context.h"

typedef struct cu_commands {
    cu_graph_exec graph;
    cu_event finished;
    bool is_running;
    ig_mapped_buffers mapped; /* valid only while it may be submitted */
    /* The rest are for timed commands. There is a timestamp for each step, and one for the end. */
    ig_span timestamps;
    uint64_t *nanoseconds; /* the host's copy of them */
    size_t step_count;
    bool is_empty[];
} cu_commands;

/* ---- Recording ---- */

/* The timestamps are in the device's memory, since a write to the host's would slow each kernel. */
static ingot_status create_timestamps(cu_device *d, cu_commands *c, ingot_error *error)
{
    c->nanoseconds = calloc(c->step_count + 1, sizeof *c->nanoseconds);
    if (!c->nanoseconds)
        return ig_out_of_memory(error);
    c->timestamps.bytes = (c->step_count + 1) * sizeof *c->nanoseconds;
    return cu_buffer_create(&d->base, c->timestamps.bytes, IG_MEMORY_DEVICE, &c->timestamps.buffer,
                            error);
}

static ingot_status record(cu_device *d, const ig_recording *recording, cu_commands *c,
                           ingot_error *error)
{
    c->step_count = recording->count;
    for (size_t i = 0; i < recording->count; i++)
        c->is_empty[i] = cu_is_empty(&recording->steps[i]);
    IG_TRY(ig_list_mapped_buffers(recording, &c->mapped, error));
    if (recording->is_timed)
        IG_TRY(create_timestamps(d, c, error));
    IG_TRY(cu_create_event(d, &c->finished, error));
    return cu_build_graph(d, recording, c->timestamps.buffer ? cu_address_of(c->timestamps) : 0,
                          &c->graph, error);
}

ingot_status cu_record(ig_device *device, const ig_recording *recording, ig_commands **commands,
                       ingot_error *error)
{
    IG_TRY(ig_check_not_lost(device, error));
    cu_commands *c = calloc(1, sizeof *c + recording->count * sizeof *c->is_empty);
    if (!c)
        return ig_out_of_memory(error);
    ingot_status status = record(cu_device_of(device), recording, c, error);
    if (status == INGOT_OK)
        *commands = (ig_commands *)c;
    else
        cu_commands_destroy(device, (ig_commands *)c);
    return status;
}

void cu_commands_destroy(ig_device *device, ig_commands *commands)
{
    cu_device *d = cu_device_of(device);
    cu_commands *c = (cu_commands *)commands;
    if (!c)
        return;
    if (c->is_running)
        cu_wait(device, commands, NULL);
    if (c->graph)
        (void)CU_CALL(d, GraphExecDestroy, c->graph);
    cu_destroy_event(d, c->finished);
    cu_buffer_destroy(device, c->timestamps.buffer);
    free(c->nanoseconds);
    free(c->mapped.items);
    free(c);
}

/* ---- Running ---- */

static void set_running(cu_commands *c, bool is_running)
{
    c->is_running = is_running;
    ig_set_buffers_running(c->mapped, is_running);
}

ingot_status cu_submit(ig_device *device, ig_commands *commands, ingot_error *error)
{
    cu_device *d = cu_device_of(device);
    cu_commands *c = (cu_commands *)commands;
    assert(!c->is_running);
    IG_TRY(ig_check_not_lost(device, error));
    if (c->graph)
        CU_TRY(d, "submit work", error, GraphLaunch, c->graph, d->stream);
    IG_TRY(cu_record_event(d, c->finished, error));
    set_running(c, true);
    return INGOT_OK;
}

ingot_status cu_wait(ig_device *device, ig_commands *commands, ingot_error *error)
{
    cu_commands *c = (cu_commands *)commands;
    assert(c->is_running);
    ingot_status status = cu_await(cu_device_of(device), c->finished, error);
    set_running(c, false);
    return status;
}

bool cu_has_finished(ig_device *device, ig_commands *commands)
{
    cu_event finished = ((cu_commands *)commands)->finished;
    return CU_CALL(cu_device_of(device), EventQuery, finished) != CUDA_ERROR_NOT_READY;
}

ingot_status cu_read_times(ig_device *device, ig_commands *commands, double *microseconds,
                           ingot_error *error)
{
    cu_commands *c = (cu_commands *)commands;
    assert(c->nanoseconds && !c->is_running);
    IG_TRY(cu_read(device, c->timestamps, c->nanoseconds, error));
    uint64_t end = c->nanoseconds[c->step_count];
    for (size_t i = c->step_count; i-- > 0;) {
        uint64_t start = c->is_empty[i] || c->nanoseconds[i] > end ? end : c->nanoseconds[i];
        microseconds[i] = (double)(end - start) / 1000;
        end = start;
    }
    return INGOT_OK;
}
