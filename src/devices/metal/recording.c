/* Recording steps for Metal. A Metal command buffer cannot run twice, so a recording is a list of
 * commands. It is checked and cut into batches once, and each submission encodes it again. */
#include <stdlib.h>
#include <string.h>

#include "base/checked.h"
#include "devices/metal/metal.h"

typedef struct recorder {
    ig_mtl_device *device;
    const ig_recording *recording;
    ig_mtl_commands *commands;
    uint64_t work; /* in the last batch */
    uint64_t param_bytes;
    bool follows_timed;
} recorder;

/* Metal times only whole command buffers, so a timed command has one to itself. */
static void add(recorder *r, ig_mtl_command command, bool is_timed)
{
    ig_mtl_commands *c = r->commands;
    bool is_full = r->work > 0 && r->work + command.step.work >
                                      ig_work_per_submission(&r->device->base.properties);
    if (c->batch_count == 0 || is_timed || r->follows_timed || is_full) {
        c->batch_count++;
        r->work = 0;
    }
    r->work += command.step.work;
    r->follows_timed = is_timed;
    command.batch = c->batch_count - 1;
    IG_PUSH(&c->arena, c->list, command);
}

static void add_dispatch(recorder *r, ig_step step, bool is_timed)
{
    ig_arena *arena = &r->commands->arena;
    step.bindings = IG_COPY(arena, ig_span, step.bindings, step.binding_count);
    step.params = IG_COPY(arena, uint32_t, step.params, step.param_count);
    add(r, (ig_mtl_command){.step = step, .params_offset = r->param_bytes}, is_timed);
    /* Intel and AMD Macs, and the iOS simulator, want constants aligned to 256. */
    r->param_bytes +=
        (uint64_t)ig_round_up(step.param_count * (int64_t)sizeof(uint32_t), IG_ALIGNMENT);
}

static void add_byte_copy(recorder *r, const ig_transfer *copy)
{
    enum { MAX_GROUPS = 4096 };
    ig_span spans[] = {copy->from, copy->to};
    uint32_t params[] = {copy->from.offset % IG_ALIGNMENT, copy->to.offset % IG_ALIGNMENT,
                         (uint32_t)copy->from.bytes};
    spans[0].offset -= params[0];
    spans[1].offset -= params[1];
    int64_t groups = ig_min(ig_ceil_div(params[2], IG_MTL_COPY_THREADS), MAX_GROUPS);
    ig_step step = {.bindings = spans,
                    .binding_count = IG_COUNT(spans),
                    .params = params,
                    .param_count = IG_COUNT(params),
                    .groups = {(uint32_t)groups, 1, 1},
                    .waits = true};
    ingot_error error;
    if (ig_mtl_byte_copier(r->device, &step.kernel, &error) != INGOT_OK)
        ig_raise_error(&r->commands->arena, &error);
    add_dispatch(r, step, false);
}

static void add_transfers(recorder *r, ig_transfers transfers)
{
    for (size_t i = 0; i < transfers.count; i++) {
        const ig_transfer *t = &transfers.items[i];
        /* A blit on macOS moves only whole words. */
        if (t->from_image || t->to_image ||
            (t->from.offset | t->to.offset | t->from.bytes) % 4 == 0)
            add(r, (ig_mtl_command){.blit = *t}, false);
        else
            add_byte_copy(r, t);
    }
}

static void list_commands(void *context)
{
    recorder *r = context;
    const ig_recording *recording = r->recording;
    ig_mtl_commands *c = r->commands;
    add_transfers(r, recording->before);
    c->first_step = c->list.count;
    c->step_count = recording->count;
    for (size_t i = 0; i < recording->count; i++) {
        ig_step step = recording->steps[i];
        step.waits |= i == 0;
        add_dispatch(r, step, recording->is_timed);
    }
    add_transfers(r, recording->after);
    c->batches = IG_NEW(&c->arena, ig_objc, c->batch_count);
}

static ingot_status fill(recorder *r, ingot_error *error)
{
    ig_device *device = &r->device->base;
    ig_mtl_commands *c = r->commands;
    for (size_t i = 0; i < r->recording->count; i++)
        IG_TRY(ig_check_step(&device->properties.limits, &r->recording->steps[i], error));
    IG_TRY(ig_protect(&c->arena, list_commands, r, error));
    if (r->param_bytes == 0)
        return INGOT_OK;
    IG_TRY(ig_mtl_buffer_create(device, r->param_bytes, IG_MEMORY_HOST, &c->params, error));
    for (size_t i = 0; i < c->list.count; i++) {
        const ig_mtl_command *command = &c->list.items[i];
        if (command->step.param_count > 0)
            memcpy(((ig_mtl_buffer *)c->params)->contents + command->params_offset,
                   command->step.params, command->step.param_count * sizeof(uint32_t));
    }
    return INGOT_OK;
}

ingot_status ig_mtl_record(ig_device *device, const ig_recording *recording, ig_commands **commands,
                           ingot_error *error)
{
    recorder r = {.device = (ig_mtl_device *)device,
                  .recording = recording,
                  .commands = calloc(1, sizeof *r.commands)};
    if (!r.commands)
        return ig_out_of_memory(error);
    ingot_status status = fill(&r, error);
    if (status == INGOT_OK)
        *commands = (ig_commands *)r.commands;
    else
        ig_mtl_commands_destroy(device, (ig_commands *)r.commands);
    return status;
}

void ig_mtl_commands_destroy(ig_device *device, ig_commands *commands)
{
    ig_mtl_commands *c = (ig_mtl_commands *)commands;
    if (!c)
        return;
    for (size_t i = 0; c->batches && i < c->batch_count; i++)
        ig_mtl_release_in_pool(&((ig_mtl_device *)device)->mtl, c->batches[i]);
    ig_mtl_buffer_destroy(device, c->params);
    ig_arena_free(&c->arena);
    free(c);
}
