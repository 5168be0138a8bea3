/* Moves states and linked inputs between the host and their state buffers on the device. From one
 * run to the next with the same plan, nothing moves. */
#include "runtime/runner/state_manager.h"

#include <stdlib.h>
#include <string.h>

#include "devices/common.h"

enum { DEFAULT_CAPACITY = 256 }; /* positions of a KV cache */

ingot_status ig_state_manager_create(ingot_runner *runner, ingot_error *error)
{
    if (runner->state_manager)
        return INGOT_OK;
    const ig_model *model = ig_runner_model(runner);
    size_t count = model->input_count + model->state_count + 1;
    ig_state_manager *manager = runner->state_manager = calloc(1, sizeof *manager);
    if (!manager)
        return ig_out_of_memory(error);
    manager->capacity = DEFAULT_CAPACITY;
    manager->slots = calloc(count, sizeof *manager->slots);
    manager->links = calloc(count, sizeof *manager->links);
    manager->tensors = calloc(count, sizeof *manager->tensors);
    manager->revision.wanted = calloc(count, sizeof *manager->revision.wanted);
    if (!manager->slots || !manager->links || !manager->tensors || !manager->revision.wanted) {
        ig_state_manager_destroy(runner);
        return ig_out_of_memory(error);
    }
    for (size_t i = 0; i < model->state_count; i++) {
        const ig_state *state = &model->states[i];
        ig_state_slot *slot = &manager->slots[model->input_count + i];
        *slot = (ig_state_slot){
            .link = {.output = (int64_t)(1 + model->output_count + i), .axis = IG_NO_AXIS},
            .type = state->info.type,
            .rank = state->info.rank,
            .value = state->initial ? state->initial->data : NULL};
        for (int axis = 0; axis < slot->rank; axis++)
            slot->shape[axis] = slot->link.capacity[axis] = state->info.shape[axis];
    }
    return INGOT_OK;
}

void ig_state_manager_destroy(ingot_runner *runner)
{
    ig_state_manager *manager = runner->state_manager;
    if (!manager)
        return;
    for (size_t i = 0; manager->slots && i < ig_state_slot_count(runner); i++)
        ig_host_buffer_free(runner->pool, &manager->slots[i].copy);
    free(manager->slots);
    free(manager->links);
    free(manager->tensors);
    free(manager->revision.wanted);
    free(manager);
    runner->state_manager = NULL;
}

bool ig_state_manager_holds(const ingot_runner *runner, size_t input)
{
    return runner->state_manager && runner->state_manager->slots[input].link.output;
}

uint64_t ig_state_manager_end(const ingot_runner *runner)
{
    uint64_t end = 0;
    for (size_t i = 0; i < ig_state_slot_count(runner); i++) {
        const ig_state_slot *slot = &runner->state_manager->slots[i];
        if (slot->is_on_device && slot->location.offset + slot->location.bytes > end)
            end = slot->location.offset + slot->location.bytes;
    }
    return end;
}

/* ---- One state slot ---- */

ingot_tensor ig_state_slot_tensor(const ig_state_slot *slot)
{
    return (ingot_tensor){.type = slot->type,
                          .rank = slot->rank,
                          .shape = slot->shape,
                          .data = slot->value,
                          .bytes = ig_dense_bytes(slot->type, slot->rank, slot->shape)};
}

ingot_status ig_state_slot_assign(ingot_runner *runner, ig_state_slot *slot, const void *value,
                                  bool is_borrowed, ingot_error *error)
{
    if (value && !is_borrowed) {
        size_t bytes = ig_state_slot_tensor(slot).bytes;
        IG_TRY(ig_host_buffer_reserve(runner->pool, &slot->copy, bytes, error));
        value = memmove(slot->copy.data, value, bytes);
    }
    slot->value = value;
    slot->is_on_device = slot->is_torn = false;
    return INGOT_OK;
}

ingot_status ig_state_slot_fetch(ingot_runner *runner, ig_state_slot *slot, ingot_error *error)
{
    if (slot->value)
        return INGOT_OK;
    if (slot->is_torn) {
        IG_TRY(ig_check_not_lost(runner->program->device->device, error));
        return ig_fail(error, INGOT_DEVICE_ERROR,
                       "a run failed while it replaced a state or a linked input, so the "
                       "runner must be reset");
    }
    size_t bytes = ig_state_slot_tensor(slot).bytes;
    IG_TRY(ig_host_buffer_reserve(runner->pool, &slot->copy, bytes, error));
    memset(slot->copy.data, 0, bytes);
    if (slot->is_on_device && !slot->is_zeros)
        IG_TRY(ig_state_slot_read(runner, slot, slot->copy.data, error));
    slot->value = slot->copy.data;
    return INGOT_OK;
}

/* ---- A run ---- */

ingot_status ig_state_manager_connect(ingot_runner *runner, const ig_segment *segment,
                                      ingot_error *error)
{
    ig_state_manager *manager = runner->state_manager;
    for (size_t i = 0; i < ig_state_slot_count(runner); i++) {
        ig_state_slot *slot = &manager->slots[i];
        ig_location location = runner->specialization->input_locations[i];
        if (!slot->link.output || slot->is_on_device)
            continue;
        if (ig_state_slot_tensor(slot).bytes > 0)
            IG_TRY(ig_state_slot_upload(runner, slot, location, error));
        else if (runner->program->options.flags & INGOT_COMPILE_POISON)
            IG_TRY(ig_workspace_poison(&runner->workspace, location.offset,
                                       location.offset + location.bytes, error));
    }
    if (manager)
        manager->is_unsettled = segment->state_buffers != NULL;
    return INGOT_OK;
}

ingot_status ig_state_manager_check_unlinked(const ingot_runner *runner, size_t output,
                                             ingot_error *error)
{
    if (!ig_runner_last_segment(runner)->fed_slots[output])
        return INGOT_OK;
    return ig_fail(error, INGOT_UNSUPPORTED,
                   "output '%s' is linked, so it can be read but cannot be a device tensor",
                   ig_runner_model(runner)->outputs[output].name);
}

static void take_new_value(ingot_runner *runner, ig_state_slot *slot, ig_location location)
{
    ingot_tensor value = ig_runner_result(runner, ig_runner_last_segment(runner),
                                          (size_t)slot->link.output - 1, slot->shape);
    slot->restarts = slot->is_zeros = false;
    slot->value = NULL;
    ig_host_buffer_free(runner->pool, &slot->copy);
    slot->is_on_device = value.bytes > 0;
    slot->location = location;
    slot->stored = slot->link;
}

ingot_status ig_state_manager_advance(ingot_runner *runner, ingot_error *error)
{
    ig_state_manager *manager = runner->state_manager;
    if (!manager)
        return INGOT_OK;
    const ig_segment *commit = ig_runner_last_segment(runner)->commit;
    if (commit)
        IG_TRY(ig_commit_states(runner, commit, error));
    for (size_t i = 0; i < ig_state_slot_count(runner); i++) {
        if (manager->slots[i].link.output)
            take_new_value(runner, &manager->slots[i], runner->specialization->input_locations[i]);
    }
    manager->is_unsettled = false;
    return INGOT_OK;
}
