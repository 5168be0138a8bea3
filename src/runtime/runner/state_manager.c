/* Moves states and linked inputs between the host and their homes. In a steady run nothing moves.
 */
#include "runtime/runner/state_manager.h"

#include <stdlib.h>
#include <string.h>

#include "devices/common.h"

enum { DEFAULT_CAPACITY = 256 };

static size_t slot_count(const ingot_runner *runner)
{
    return runner->state_manager ? ig_padding_slot(ig_runner_model(runner)) : 0;
}

static size_t bytes_of(ingot_type type, int rank, const int64_t *shape)
{
    size_t bytes = ingot_type_size(type);
    for (int axis = 0; axis < rank; axis++)
        bytes *= (size_t)shape[axis];
    return bytes;
}

static bool is_same_shape(int rank, const int64_t *a, const int64_t *b)
{
    return rank == 0 || !memcmp(a, b, (size_t)rank * sizeof *a);
}

ingot_status ig_state_manager_create(ingot_runner *runner, ingot_error *error)
{
    if (runner->state_manager)
        return INGOT_OK;
    const ig_model *model = ig_runner_model(runner);
    size_t count = ig_padding_slot(model) + 1;
    ig_state_manager *k = runner->state_manager = calloc(1, sizeof *k);
    if (!k)
        return ig_out_of_memory(error);
    k->capacity = DEFAULT_CAPACITY;
    k->slots = calloc(count, sizeof *k->slots);
    k->state_layout.inputs = k->input_layouts = calloc(count, sizeof *k->input_layouts);
    k->tensors = calloc(count, sizeof *k->tensors);
    k->revision.wanted = calloc(count, sizeof *k->revision.wanted);
    k->output_shapes = calloc(model->output_count + 1, sizeof *k->output_shapes);
    if (!k->slots || !k->input_layouts || !k->tensors || !k->revision.wanted || !k->output_shapes) {
        ig_state_manager_destroy(runner);
        return ig_out_of_memory(error);
    }
    for (size_t i = 0; i < model->state_count; i++) {
        const ig_state *state = &model->states[i];
        ig_state_slot *state_slot = &k->slots[model->input_count + i];
        *state_slot =
            (ig_state_slot){1 + model->output_count + i, state->info.type, state->info.rank,
                            .value = state->initial ? state->initial->data : NULL};
        for (int axis = 0; axis < state_slot->rank; axis++)
            state_slot->shape[axis] = state_slot->capacity[axis] = state->info.shape[axis];
    }
    return INGOT_OK;
}

void ig_state_manager_destroy(ingot_runner *runner)
{
    ig_state_manager *k = runner->state_manager;
    if (!k)
        return;
    for (size_t i = 0; k->slots && i < slot_count(runner); i++)
        ig_host_buffer_free(runner->pool, &k->slots[i].copy);
    free(k->slots);
    free(k->input_layouts);
    free(k->tensors);
    free(k->revision.wanted);
    free(k->output_shapes);
    free(k);
    runner->state_manager = NULL;
}

bool ig_state_manager_holds(const ingot_runner *runner, size_t input)
{
    return runner->state_manager && runner->state_manager->slots[input].output;
}

uint64_t ig_state_manager_end(const ingot_runner *runner)
{
    uint64_t end = 0;
    for (size_t i = 0; i < slot_count(runner); i++) {
        const ig_state_slot *state_slot = &runner->state_manager->slots[i];
        if (state_slot->is_on_device &&
            state_slot->location.offset + state_slot->location.bytes > end)
            end = state_slot->location.offset + state_slot->location.bytes;
    }
    return end;
}

/* ---- Padding on the host ---- */

/* Copies the elements of `like` between dense memory and the corner of the shape `capacity`. */
static void copy_corner(const ingot_tensor *like, const int64_t *capacity, char *to,
                        const char *from, bool to_capacity)
{
    int outer = like->rank;
    while (outer > 1 && like->shape[outer - 1] == capacity[outer - 1])
        outer--;
    outer -= outer > 0;
    size_t run = bytes_of(like->type, like->rank - outer, like->shape + outer);
    size_t pitch = bytes_of(like->type, like->rank - outer, capacity + outer);
    for (size_t row = 0; row * run < like->bytes; row++) {
        size_t padded = 0, rest = row, stride = pitch;
        for (int axis = outer; axis-- > 0; stride *= (size_t)capacity[axis]) {
            padded += rest % (size_t)like->shape[axis] * stride;
            rest /= (size_t)like->shape[axis];
        }
        memcpy(to + (to_capacity ? padded : row * run), from + (to_capacity ? row * run : padded),
               run);
    }
}

/* Null data stands for zeros. */
static ingot_status pad_into(ingot_runner *runner, ig_host_buffer *buffer,
                             const ingot_tensor *dense, const int64_t *capacity, ingot_error *error)
{
    size_t bytes = bytes_of(dense->type, dense->rank, capacity);
    IG_TRY(ig_host_buffer_reserve(runner->pool, buffer, bytes, error));
    memset(buffer->data, 0, bytes);
    if (dense->data)
        copy_corner(dense, capacity, buffer->data, dense->data, true);
    return INGOT_OK;
}

ingot_status ig_read_unpadded(ingot_runner *runner, ig_location location, const int64_t *capacity,
                              const ingot_tensor *like, void *to, ingot_error *error)
{
    if (location.bytes == like->bytes)
        return ig_workspace_read(&runner->workspace, location, to, error);
    ig_host_buffer padded = {0};
    IG_TRY(ig_host_buffer_reserve(runner->pool, &padded, location.bytes, error));
    ingot_status status = ig_workspace_read(&runner->workspace, location, padded.data, error);
    if (status == INGOT_OK)
        copy_corner(like, capacity, to, padded.data, false);
    ig_host_buffer_free(runner->pool, &padded);
    return status;
}

ingot_status ig_state_manager_pad_input(ingot_runner *runner, size_t input, const void **data,
                                        ingot_error *error)
{
    const ig_state_layout *state_layout = runner->specialization->state_layout;
    *data = runner->tensors[input].data;
    if (!state_layout || state_layout->inputs[input].axis == IG_NO_AXIS)
        return INGOT_OK;
    ig_host_buffer *copy = &runner->state_manager->slots[input].copy;
    IG_TRY(
        pad_into(runner, copy, &runner->tensors[input], state_layout->inputs[input].shape, error));
    *data = copy->data;
    return INGOT_OK;
}

/* ---- One kept tensor ---- */

ingot_tensor ig_state_slot_tensor(const ig_state_slot *state_slot)
{
    return (ingot_tensor){state_slot->type, state_slot->rank, state_slot->shape, state_slot->value,
                          bytes_of(state_slot->type, state_slot->rank, state_slot->shape)};
}

ingot_status ig_state_slot_assign(ingot_runner *runner, ig_state_slot *state_slot,
                                  const void *value, bool is_borrowed, ingot_error *error)
{
    if (value && !is_borrowed) {
        size_t bytes = ig_state_slot_tensor(state_slot).bytes;
        IG_TRY(ig_host_buffer_reserve(runner->pool, &state_slot->copy, bytes, error));
        value = memmove(state_slot->copy.data, value, bytes);
    }
    state_slot->value = value;
    state_slot->is_on_device = state_slot->is_torn = false;
    return INGOT_OK;
}

ingot_status ig_state_slot_fetch(ingot_runner *runner, ig_state_slot *state_slot,
                                 ingot_error *error)
{
    if (state_slot->value)
        return INGOT_OK;
    if (state_slot->is_torn) {
        IG_TRY(ig_check_not_lost(runner->program->device->device, error));
        return ig_fail(error, INGOT_DEVICE_ERROR,
                       "a run failed while it replaced a state or a linked input, so the "
                       "runner must be reset");
    }
    ingot_tensor like = ig_state_slot_tensor(state_slot);
    IG_TRY(pad_into(runner, &state_slot->copy, &like, state_slot->shape, error));
    if (state_slot->is_on_device && !state_slot->is_zeros)
        IG_TRY(ig_read_unpadded(runner, state_slot->location, state_slot->stored, &like,
                                state_slot->copy.data, error));
    state_slot->value = state_slot->copy.data;
    return INGOT_OK;
}

static ingot_status upload(ingot_runner *runner, ig_state_slot *state_slot, ig_location location,
                           ingot_error *error)
{
    ingot_tensor dense = ig_state_slot_tensor(state_slot);
    ig_host_buffer padded = {0};
    bool is_padded = !dense.data || dense.bytes != location.bytes;
    if (is_padded)
        IG_TRY(pad_into(runner, &padded, &dense, state_slot->capacity, error));
    ingot_status status = ig_workspace_write(&runner->workspace, location,
                                             is_padded ? padded.data : dense.data, error);
    ig_host_buffer_free(runner->pool, &padded);
    state_slot->is_on_device = status == INGOT_OK;
    state_slot->is_zeros = !dense.data;
    state_slot->location = location;
    memcpy(state_slot->stored, state_slot->capacity, sizeof state_slot->capacity);
    return status;
}

/* ---- A run ---- */

/* A run that failed may have written rows past a cache's end, where there must be zeros. Going by
 * way of the host drops them, and brings back the whole of any value that the host still has. */
ingot_status ig_state_manager_evict(ingot_runner *runner, ingot_error *error)
{
    ig_state_manager *k = runner->state_manager;
    for (size_t i = 0; i < slot_count(runner); i++) {
        ig_state_slot *state_slot = &k->slots[i];
        if (!state_slot->is_on_device ||
            (!k->is_unsettled &&
             state_slot->location.offset == runner->specialization->input_locations[i].offset &&
             is_same_shape(state_slot->rank, state_slot->capacity, state_slot->stored)))
            continue;
        IG_TRY(ig_state_slot_fetch(runner, state_slot, error));
        state_slot->is_on_device = false;
    }
    if (k)
        k->is_unsettled = false;
    return INGOT_OK;
}

ingot_status ig_state_manager_connect(ingot_runner *runner, const ig_segment *segment,
                                      ingot_error *error)
{
    ig_state_manager *k = runner->state_manager;
    if (!k)
        return INGOT_OK;
    const ig_location *locations = runner->specialization->input_locations;
    for (size_t i = 0; i < slot_count(runner); i++) {
        ig_state_slot *state_slot = &k->slots[i];
        /* An empty tensor is never read, and whatever follows it is written with its zeros. */
        if (state_slot->output && !state_slot->is_on_device &&
            ig_state_slot_tensor(state_slot).bytes > 0)
            IG_TRY(upload(runner, state_slot, locations[i], error));
    }
    k->is_unsettled = segment->state_buffers != NULL;
    if (runner->depth > 1 || !runner->specialization->state_layout)
        return INGOT_OK;
    return ig_workspace_write(&runner->workspace, locations[slot_count(runner)], &k->padding,
                              error);
}

/* A cache that grows is written only past its end, which ig_state_manager_evict undoes. */
bool ig_state_manager_overwrites(const ingot_runner *runner, const ig_segment *segment)
{
    for (size_t i = 0; segment->state_buffers && i < slot_count(runner); i++) {
        const ig_state_slot *state_slot = &runner->state_manager->slots[i];
        size_t root = state_slot->output - 1;
        if (state_slot->output && state_slot->is_on_device && !state_slot->value &&
            !state_slot->is_zeros && segment->state_buffers[root] != IG_NO_STATE_BUFFER &&
            !ig_output_grows(segment, root) &&
            is_same_shape(state_slot->rank, state_slot->shape, segment->outputs[root]->shape))
            return true;
    }
    return false;
}

static void find_true_shape(const ingot_runner *runner, size_t root, int64_t *shape)
{
    const ig_segment *last = ig_runner_last_segment(runner);
    for (int axis = 0; axis < last->outputs[root]->rank; axis++)
        shape[axis] = last->outputs[root]->shape[axis] -
                      last->output_layouts[root].slopes[axis] * runner->state_manager->padding;
}

static void take_new_value(ingot_runner *runner, ig_state_slot *state_slot, ig_location location)
{
    int64_t shape[INGOT_MAX_RANK];
    int changes = 0;
    find_true_shape(runner, state_slot->output - 1, shape);
    for (int axis = 0; axis < state_slot->rank; axis++) {
        if (shape[axis] == state_slot->shape[axis])
            continue;
        changes++;
        state_slot->axis = axis;
        state_slot->growth = shape[axis] - state_slot->shape[axis];
        state_slot->shape[axis] = shape[axis];
    }
    if (changes != 1 || state_slot->growth < 0)
        state_slot->axis = IG_NO_AXIS;
    state_slot->restarts = state_slot->is_zeros = false;
    state_slot->value = NULL;
    ig_host_buffer_free(runner->pool, &state_slot->copy);
    state_slot->is_on_device = ig_state_slot_tensor(state_slot).bytes > 0;
    state_slot->location = location;
    memcpy(state_slot->stored, state_slot->capacity, sizeof state_slot->capacity);
}

void ig_state_manager_discard(ingot_runner *runner)
{
    for (size_t i = 0; i < slot_count(runner); i++) {
        ig_state_slot *state_slot = &runner->state_manager->slots[i];
        state_slot->is_torn = state_slot->is_on_device && !state_slot->value;
    }
}

static ingot_status run_commit(ingot_runner *runner, const ig_segment *commit, ingot_error *error)
{
    ig_workspace *w = &runner->workspace;
    IG_TRY(ig_workspace_start(w, runner->specialization, commit, &(ig_external_bindings){0}, NULL,
                              error));
    return ig_workspace_finish(w, error);
}

/* Once any of it has run, the old values are gone. But it reads no home, so it can be run again. */
static ingot_status copy_to_state_buffer(ingot_runner *runner, const ig_segment *commit,
                                         ingot_error *error)
{
    ig_workspace *w = &runner->workspace;
    IG_TRY(ig_workspace_reserve(w, commit->plan->scratch_end, commit->first_free, error));
    runner->state_manager->is_unsettled = true;
    ingot_status status = run_commit(runner, commit, error);
    if (status == INGOT_OK || !w->pending_run.may_have_run)
        return status;
    if (run_commit(runner, commit, NULL) == INGOT_OK)
        return INGOT_OK;
    ig_state_manager_discard(runner);
    return status;
}

ingot_status ig_state_manager_advance(ingot_runner *runner, ingot_error *error)
{
    ig_state_manager *k = runner->state_manager;
    if (!k)
        return INGOT_OK;
    const ig_segment *commit = ig_runner_last_segment(runner)->commit;
    if (commit)
        IG_TRY(copy_to_state_buffer(runner, commit, error));
    for (size_t i = 0; i < slot_count(runner); i++) {
        ig_state_slot *state_slot = &k->slots[i];
        if (state_slot->output)
            take_new_value(runner, state_slot, runner->specialization->input_locations[i]);
        for (int axis = 0; !state_slot->output && axis < runner->specialization->inputs[i].rank;
             axis++)
            state_slot->shape[axis] = runner->specialization->inputs[i].shape[axis] -
                                      (k->input_layouts[i].axis == axis ? k->padding : 0);
    }
    k->is_unsettled = false;
    if (k->excuse.status && !k->has_explained)
        ig_log(&runner->program->device->logger, INGOT_LOG_NOTICE,
               "each length of the cache needs a plan of its own: %s", k->excuse.message);
    k->has_explained |= k->excuse.status != INGOT_OK;
    return INGOT_OK;
}

/* ---- Outputs ---- */

void ig_state_manager_describe(const ingot_runner *runner, size_t output, ingot_tensor *tensor)
{
    if (!runner->state_manager)
        return;
    find_true_shape(runner, output, runner->state_manager->output_shapes[output]);
    tensor->shape = runner->state_manager->output_shapes[output];
    tensor->bytes = bytes_of(tensor->type, tensor->rank, tensor->shape);
}

bool ig_output_grows(const ig_segment *last, size_t output)
{
    for (int axis = 0; axis < last->outputs[output]->rank; axis++) {
        if (last->output_layouts[output].slopes[axis] != 0)
            return true;
    }
    return false;
}

ingot_status ig_state_manager_check_unlinked(const ingot_runner *runner, size_t output,
                                             ingot_error *error)
{
    if (!ig_runner_last_segment(runner)->output_layouts[output].feeds_state)
        return INGOT_OK;
    return ig_fail(error, INGOT_UNSUPPORTED,
                   "output '%s' is linked, so it can be read but cannot be a device tensor",
                   ig_runner_model(runner)->outputs[output].name);
}

ingot_status ig_state_manager_check_bound(const ingot_runner *runner, const ig_segment *last,
                                          ingot_error *error)
{
    const ig_model *model = ig_runner_model(runner);
    for (size_t i = 0; runner->state_manager && i < model->output_count; i++) {
        if (runner->outputs[i].port.bound && !last->output_layouts[i].feeds_state &&
            ig_output_grows(last, i))
            return ig_fail(error, INGOT_UNSUPPORTED, "output '%s' grows, and is bound to a tensor",
                           model->outputs[i].name);
    }
    return INGOT_OK;
}
