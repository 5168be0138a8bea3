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
    size_t count = ig_padding_slot(model) + 1;
    ig_state_manager *manager = runner->state_manager = calloc(1, sizeof *manager);
    if (!manager)
        return ig_out_of_memory(error);
    manager->capacity = DEFAULT_CAPACITY;
    manager->slots = calloc(count, sizeof *manager->slots);
    manager->state_layout.inputs = manager->input_layouts =
        calloc(count, sizeof *manager->input_layouts);
    manager->tensors = calloc(count, sizeof *manager->tensors);
    manager->revision.wanted = calloc(count, sizeof *manager->revision.wanted);
    manager->output_shapes = calloc(model->output_count + 1, sizeof *manager->output_shapes);
    if (!manager->slots || !manager->input_layouts || !manager->tensors ||
        !manager->revision.wanted || !manager->output_shapes) {
        ig_state_manager_destroy(runner);
        return ig_out_of_memory(error);
    }
    for (size_t i = 0; i < model->state_count; i++) {
        const ig_state *state = &model->states[i];
        ig_state_slot *slot = &manager->slots[model->input_count + i];
        *slot = (ig_state_slot){.output = 1 + model->output_count + i,
                                .type = state->info.type,
                                .rank = state->info.rank,
                                .value = state->initial ? state->initial->data : NULL};
        for (int axis = 0; axis < slot->rank; axis++)
            slot->shape[axis] = slot->capacity[axis] = state->info.shape[axis];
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
    free(manager->input_layouts);
    free(manager->tensors);
    free(manager->revision.wanted);
    free(manager->output_shapes);
    free(manager);
    runner->state_manager = NULL;
}

bool ig_state_manager_holds(const ingot_runner *runner, size_t input)
{
    return runner->state_manager && runner->state_manager->slots[input].output;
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
    ingot_tensor like = ig_state_slot_tensor(slot);
    IG_TRY(ig_pad_into(runner, &slot->copy, &like, slot->shape, error));
    if (slot->is_on_device && !slot->is_zeros)
        IG_TRY(
            ig_read_unpadded(runner, slot->location, slot->stored, &like, slot->copy.data, error));
    slot->value = slot->copy.data;
    return INGOT_OK;
}

static ingot_status upload(ingot_runner *runner, ig_state_slot *slot, ig_location location,
                           ingot_error *error)
{
    ingot_tensor dense = ig_state_slot_tensor(slot);
    ig_host_buffer padded = {0};
    bool is_padded = !dense.data || dense.bytes != location.bytes;
    if (is_padded)
        IG_TRY(ig_pad_into(runner, &padded, &dense, slot->capacity, error));
    ingot_status status = ig_workspace_write(&runner->workspace, location,
                                             is_padded ? padded.data : dense.data, error);
    ig_host_buffer_free(runner->pool, &padded);
    slot->is_on_device = status == INGOT_OK;
    slot->is_zeros = !dense.data;
    slot->location = location;
    memcpy(slot->stored, slot->capacity, sizeof slot->capacity);
    return status;
}

/* ---- A run ---- */

/* A failed run may have written past the end of a KV cache, where there must be zeros. A round trip
 * through the host drops those rows, and restores any value of which the host still has a copy. */
ingot_status ig_state_manager_evict(ingot_runner *runner, ingot_error *error)
{
    ig_state_manager *manager = runner->state_manager;
    for (size_t i = 0; i < ig_state_slot_count(runner); i++) {
        ig_state_slot *slot = &manager->slots[i];
        if (!slot->is_on_device ||
            (!manager->is_unsettled &&
             slot->location.offset == runner->specialization->input_locations[i].offset &&
             ig_same_extents(slot->rank, slot->capacity, slot->stored)))
            continue;
        IG_TRY(ig_state_slot_fetch(runner, slot, error));
        slot->is_on_device = false;
    }
    if (manager)
        manager->is_unsettled = false;
    return INGOT_OK;
}

ingot_status ig_state_manager_connect(ingot_runner *runner, const ig_segment *segment,
                                      ingot_error *error)
{
    ig_state_manager *manager = runner->state_manager;
    if (!manager)
        return INGOT_OK;
    const ig_location *locations = runner->specialization->input_locations;
    for (size_t i = 0; i < ig_state_slot_count(runner); i++) {
        ig_state_slot *slot = &manager->slots[i];
        /* An empty tensor is never read, and the run that first fills it also writes its
         * padding. */
        if (slot->output && !slot->is_on_device && ig_state_slot_tensor(slot).bytes > 0)
            IG_TRY(upload(runner, slot, locations[i], error));
    }
    manager->is_unsettled = segment->state_buffers != NULL;
    if (runner->depth > 1 || !runner->specialization->state_layout)
        return INGOT_OK;
    return ig_workspace_write(&runner->workspace, locations[ig_state_slot_count(runner)],
                              &manager->padding, error);
}

static void take_new_value(ingot_runner *runner, ig_state_slot *slot, ig_location location)
{
    int64_t shape[INGOT_MAX_RANK];
    int changes = 0;
    ig_unpadded_output_shape(runner, slot->output - 1, shape);
    for (int axis = 0; axis < slot->rank; axis++) {
        if (shape[axis] == slot->shape[axis])
            continue;
        changes++;
        slot->axis = axis;
        slot->growth = shape[axis] - slot->shape[axis];
        slot->shape[axis] = shape[axis];
    }
    if (changes != 1 || slot->growth < 0)
        slot->axis = IG_NO_AXIS;
    slot->restarts = slot->is_zeros = false;
    slot->value = NULL;
    ig_host_buffer_free(runner->pool, &slot->copy);
    slot->is_on_device = ig_state_slot_tensor(slot).bytes > 0;
    slot->location = location;
    memcpy(slot->stored, slot->capacity, sizeof slot->capacity);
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
        ig_state_slot *slot = &manager->slots[i];
        if (slot->output)
            take_new_value(runner, slot, runner->specialization->input_locations[i]);
        for (int axis = 0; !slot->output && axis < runner->specialization->inputs[i].rank; axis++)
            slot->shape[axis] = runner->specialization->inputs[i].shape[axis] -
                                (manager->input_layouts[i].axis == axis ? manager->padding : 0);
    }
    manager->is_unsettled = false;
    if (manager->excuse.status && !manager->has_explained)
        ig_log(&runner->program->device->logger, INGOT_LOG_NOTICE,
               "each length of the cache needs a plan of its own: %s", manager->excuse.message);
    manager->has_explained |= manager->excuse.status != INGOT_OK;
    return INGOT_OK;
}
