/* The CPU device. Buffers are host memory, and a submission runs its fused groups with the routines
 * of src/cpu. */
#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#if defined(_WIN32)
#include <windows.h>
#else
#include <sys/mman.h>
#include <unistd.h>
#endif
#if defined(__x86_64__)
#include <cpuid.h>
#endif

#include "base/cancel.h"
#include "base/checked.h"
#include "cpu/cpu.h"
#include "devices/cpu/job_queue.h"
#include "devices/device.h"

typedef struct cpu_device {
    ig_device base;
    ig_pool *pool;
    ig_job_queue job_queue;
} cpu_device;

/* A created buffer's bytes follow it in the same allocation. */
typedef struct cpu_buffer {
    char *data;
} cpu_buffer;

typedef struct cpu_step {
    const ig_cpu_routine *routine;
    const ig_span *spans;
    int span_count;
    void **tensors;
    double microseconds;
} cpu_step;

typedef struct cpu_commands {
    ig_arena arena;
    ig_pool *pool;
    ig_job job;
    ingot_cancel_token token; /* of the job */
    cpu_step *steps;
    size_t count;
    ig_transfers before, after;
    void *scratch;
    char *fault_word;
    bool is_timed, is_in_background;
} cpu_commands;

/* ---- Buffers ---- */

static char *span_data(ig_span span)
{
    return ((cpu_buffer *)span.buffer)->data + span.offset;
}

/* Matmuls stream through weights that span thousands of small pages. It is only advice, so a
 * refusal does not matter. */
static void ask_for_huge_pages(char *data, size_t bytes)
{
#if defined(MADV_HUGEPAGE)
    const size_t huge_page = 2 << 20, before = (0 - (uintptr_t)data) % huge_page;
    if (bytes >= before + huge_page)
        madvise(data + before, (bytes - before) / huge_page * huge_page, MADV_HUGEPAGE);
#else
    (void)data, (void)bytes;
#endif
}

static ingot_status buffer_create(ig_device *device, uint64_t bytes, ig_memory memory,
                                  ig_buffer **result, ingot_error *error)
{
    (void)memory;
    cpu_buffer *buffer = NULL;
    if (bytes <= device->properties.memory_bytes)
        buffer = malloc(sizeof *buffer + IG_ALIGNMENT + (size_t)bytes);
    if (!buffer)
        return ig_fail(error, INGOT_OUT_OF_MEMORY,
                       "out of host memory: %" PRIu64
                       " bytes were needed, on a machine with %" PRIu64,
                       bytes, device->properties.memory_bytes);
    char *start = (char *)(buffer + 1);
    buffer->data = start + (0 - (uintptr_t)start) % IG_ALIGNMENT;
    ask_for_huge_pages(buffer->data, (size_t)bytes);
    *result = (ig_buffer *)buffer;
    return INGOT_OK;
}

static ingot_status buffer_wrap(ig_device *device, const void *data, uint64_t bytes,
                                ig_buffer **result, ingot_error *error)
{
    (void)device, (void)bytes;
    cpu_buffer *buffer = malloc(sizeof *buffer);
    if (!buffer)
        return ig_out_of_memory(error);
    buffer->data = (char *)data;
    *result = (ig_buffer *)buffer;
    return INGOT_OK;
}

static void *buffer_memory(ig_buffer *buffer)
{
    return ((cpu_buffer *)buffer)->data;
}

static void buffer_repoint(ig_buffer *buffer, void *data)
{
    ((cpu_buffer *)buffer)->data = data;
}

static void buffer_destroy(ig_device *device, ig_buffer *buffer)
{
    (void)device;
    free(buffer);
}

static ingot_status write_span(ig_device *device, ig_span to, const void *from, ingot_error *error)
{
    (void)error;
    if (to.bytes > 0)
        ig_pool_copy(((cpu_device *)device)->pool, span_data(to), from, (size_t)to.bytes);
    return INGOT_OK;
}

static ingot_status read_span(ig_device *device, ig_span from, void *to, ingot_error *error)
{
    (void)error;
    if (from.bytes > 0)
        ig_pool_copy(((cpu_device *)device)->pool, to, span_data(from), (size_t)from.bytes);
    return INGOT_OK;
}

/* ---- Commands ---- */

typedef struct recorder {
    const ig_recording *recording;
    size_t threads;
    cpu_commands *commands;
} recorder;

static ig_transfers keep_transfers(ig_arena *arena, ig_transfers given)
{
    return (ig_transfers){IG_COPY(arena, ig_transfer, given.items, given.count), given.count};
}

static void prepare_steps(void *context)
{
    const recorder *r = context;
    cpu_commands *commands = r->commands;
    ig_arena *arena = &commands->arena;
    size_t scratch_bytes = 0;
    commands->steps = IG_NEW(arena, cpu_step, commands->count);
    for (size_t i = 0; i < commands->count; i++) {
        const ig_step *given = &r->recording->steps[i];
        cpu_step *step = &commands->steps[i];
        assert(given->binding_count == (uint32_t)given->group->tensor_count);
        step->routine = ig_cpu_prepare(arena, given->group, r->threads);
        step->tensors = IG_NEW(arena, void *, given->binding_count);
        step->spans = IG_COPY(arena, ig_span, given->bindings, given->binding_count);
        step->span_count = given->group->tensor_count;
        if (ig_cpu_scratch_bytes(step->routine) > scratch_bytes)
            scratch_bytes = ig_cpu_scratch_bytes(step->routine);
    }
    commands->scratch = ig_alloc(arena, scratch_bytes, 1);
    commands->before = keep_transfers(arena, r->recording->before);
    commands->after = keep_transfers(arena, r->recording->after);
}

static uint64_t commands_bytes(const ig_commands *commands)
{
    return ((const cpu_commands *)commands)->arena.bytes;
}

static void commands_destroy(ig_device *device, ig_commands *handle)
{
    (void)device;
    cpu_commands *commands = (cpu_commands *)handle;
    if (commands)
        ig_arena_free(&commands->arena);
    free(commands);
}

static ingot_status record(ig_device *device, const ig_recording *recording, ig_commands **result,
                           ingot_error *error)
{
    cpu_commands *commands = calloc(1, sizeof *commands);
    if (!commands)
        return ig_out_of_memory(error);
    commands->pool = ((cpu_device *)device)->pool;
    commands->count = recording->count;
    commands->is_timed = recording->is_timed;
    if (recording->fault_word.buffer)
        commands->fault_word = span_data(recording->fault_word);
    commands->arena.is_cancellable = true;
    recorder r = {recording, ig_pool_size(commands->pool), commands};
    ingot_status status = ig_protect(&commands->arena, prepare_steps, &r, error);
    if (status == INGOT_OK)
        *result = (ig_commands *)commands;
    else
        commands_destroy(device, (ig_commands *)commands);
    return status;
}

/* Two wrapped buffers may be views of one memory. */
static void run_transfers(ig_transfers transfers)
{
    for (size_t i = 0; i < transfers.count; i++) {
        const ig_transfer *t = &transfers.items[i];
        memmove(span_data(t->to), span_data(t->from), (size_t)t->from.bytes);
    }
}

static ingot_status run_commands(cpu_commands *commands, ingot_error *error)
{
    ig_cancel_scope *scope = ig_cancel_current();
    uint32_t fault_code = 0;
    run_transfers(commands->before);
    /* Stop at the first fault: later steps would read a placeholder value, and might fault too. */
    for (size_t i = 0; i < commands->count && fault_code == 0; i++) {
        cpu_step *step = &commands->steps[i];
        for (int k = 0; k < step->span_count; k++)
            step->tensors[k] = span_data(step->spans[k]);
        uint64_t start = commands->is_timed ? ig_now_ns() : 0;
        fault_code = ig_cpu_run(step->routine, step->tensors, commands->scratch, commands->pool);
        IG_TRY(ig_check_scope(scope, error));
        if (commands->is_timed)
            step->microseconds = (double)(ig_now_ns() - start) / 1000;
    }
    if (fault_code != 0) {
        assert(commands->fault_word);
        memcpy(commands->fault_word, &fault_code, sizeof fault_code);
    } else {
        run_transfers(commands->after);
    }
    return INGOT_OK;
}

/* The status is dropped: a job fails only when it is abandoned, and the caller knows that. */
static void run_job(void *context)
{
    cpu_commands *commands = context;
    ig_cancel_swap(&(ig_cancel_scope){.token = &commands->token});
    run_commands(commands, NULL);
    ig_cancel_swap(NULL);
}

static void abandon(ig_commands *commands)
{
    ((cpu_commands *)commands)->token.is_cancelled = true;
}

static ingot_status submit(ig_device *device, ig_commands *handle, ingot_error *error)
{
    (void)device;
    ((cpu_commands *)handle)->is_in_background = false;
    return run_commands((cpu_commands *)handle, error);
}

static ig_job_queue *job_queue_of(ig_device *device)
{
    return &((cpu_device *)device)->job_queue;
}

static ingot_status submit_in_background(ig_device *device, ig_commands *handle, ingot_error *error)
{
    cpu_commands *commands = (cpu_commands *)handle;
    commands->is_in_background = true;
    commands->token.is_cancelled = false;
    commands->job = (ig_job){.run = run_job, .context = commands};
    return ig_job_queue_add(job_queue_of(device), &commands->job, error);
}

static ingot_status wait_for(ig_device *device, ig_commands *handle, ingot_error *error)
{
    (void)error;
    const cpu_commands *commands = (const cpu_commands *)handle;
    if (commands->is_in_background)
        ig_job_queue_wait(job_queue_of(device), &commands->job);
    return INGOT_OK;
}

static bool has_finished(ig_device *device, ig_commands *handle)
{
    const cpu_commands *commands = (const cpu_commands *)handle;
    return !commands->is_in_background ||
           ig_job_queue_has_finished(job_queue_of(device), &commands->job);
}

static void catch_up(ig_device *device)
{
    ig_job_queue_wait(job_queue_of(device), NULL);
}

static ingot_status read_times(ig_device *device, ig_commands *handle, double *microseconds,
                               ingot_error *error)
{
    (void)device, (void)error;
    const cpu_commands *commands = (const cpu_commands *)handle;
    for (size_t i = 0; i < commands->count; i++)
        microseconds[i] = commands->steps[i].microseconds;
    return INGOT_OK;
}

/* ---- The driver ---- */

static uint64_t physical_memory(void)
{
#if defined(_WIN32)
    MEMORYSTATUSEX status = {.dwLength = sizeof status};
    GlobalMemoryStatusEx(&status);
    return status.ullTotalPhys;
#else
    return (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE);
#endif
}

static void name_processor(char *name, size_t size)
{
    snprintf(name, size, "CPU");
#if defined(__x86_64__)
    unsigned brand[13] = {0}; /* three CPUID leaves of text, and a terminator */
    for (unsigned leaf = 0, *part = brand; leaf < 3; leaf++, part += 4)
        __get_cpuid(0x80000002 + leaf, &part[0], &part[1], &part[2], &part[3]);
    const char *text = (const char *)brand + strspn((const char *)brand, " ");
    size_t length = strlen(text);
    while (length > 0 && text[length - 1] == ' ')
        length--;
    if (length > 0)
        snprintf(name, size, "%.*s", (int)length, text);
#endif
}

static ig_device_properties describe(size_t threads)
{
    ig_device_properties properties = {.memory_bytes = physical_memory(),
                                       .limits = ig_cpu_limits(threads)};
    name_processor(properties.name, sizeof properties.name);
    snprintf(properties.driver, sizeof properties.driver, "native, %s", ig_cpu_instruction_set());
    return properties;
}

static ingot_status list_devices(ig_device_properties properties[IG_MAX_DEVICES], size_t *count,
                                 ingot_error *error)
{
    (void)error;
    properties[0] = describe(ig_core_count());
    *count = 1;
    return INGOT_OK;
}

static void destroy(ig_device *device)
{
    ig_job_queue_close(job_queue_of(device));
    free(device);
}

static ingot_status open_device(int index, const ig_device_config *config, ig_device **result,
                                int *opened, ingot_error *error)
{
    static const ig_device_ops ops = {
        .buffer_create = buffer_create,
        .buffer_wrap = buffer_wrap,
        .buffer_destroy = buffer_destroy,
        .write = write_span,
        .read = read_span,
        .record = record,
        .commands_destroy = commands_destroy,
        .submit = submit,
        .wait = wait_for,
        .has_finished = has_finished,
        .read_times = read_times,
        .buffer_memory = buffer_memory,
        .buffer_repoint = buffer_repoint,
        .commands_bytes = commands_bytes,
        .submit_in_background = submit_in_background,
        .catch_up = catch_up,
        .abandon = abandon,
        .destroy = destroy,
    };
    if (index > 0)
        return ig_fail(error, INGOT_DEVICE_UNAVAILABLE,
                       "there is no CPU device %d: one device uses all the cores", index);
    cpu_device *device = malloc(sizeof *device);
    if (!device)
        return ig_out_of_memory(error);
    *device = (cpu_device){{.ops = &ops, .properties = describe(ig_pool_size(config->pool))},
                           config->pool,
                           IG_EMPTY_JOB_QUEUE};
    *result = &device->base;
    *opened = 0;
    return INGOT_OK;
}

const ig_driver ig_cpu_driver = {.name = "cpu", .list = list_devices, .open = open_device};
