/* Moves states and linked inputs between the host and their homes. In a steady run nothing moves.
 */
#include "runtime/runner/keeper.h"

#include <stdlib.h>
#include <string.h>

#include "devices/common.h"

enum { DEFAULT_CAPACITY = 256 };

static size_t slot_count(const ingot_runner *runner)
{
    return runner->keeper ? ig_slack_slot(ig_runner_model(runner)) : 0;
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

ingot_status ig_keeper_create(ingot_runner *runner, ingot_error *error)
{
    if (runner->keeper)
        return INGOT_OK;
    const ig_model *model = ig_runner_model(runner);
    size_t count = ig_slack_slot(model) + 1;
    ig_keeper *k = runner->keeper = calloc(1, sizeof *k);
    if (!k)
        return ig_out_of_memory(error);
    k->capacity = DEFAULT_CAPACITY;
    k->kept = calloc(count, sizeof *k->kept);
    k->carry.inputs = k->carried = calloc(count, sizeof *k->carried);
    k->tensors = calloc(count, sizeof *k->tensors);
    k->revision.wanted = calloc(count, sizeof *k->revision.wanted);
    k->output_shapes = calloc(model->output_count + 1, sizeof *k->output_shapes);
    if (!k->kept || !k->carried || !k->tensors || !k->revision.wanted || !k->output_shapes) {
        ig_keeper_destroy(runner);
        return ig_out_of_memory(error);
    }
    for (size_t i = 0; i < model->state_count; i++) {
        const ig_state *state = &model->states[i];
        ig_kept *kept = &k->kept[model->input_count + i];
        *kept = (ig_kept){1 + model->output_count + i, state->info.type, state->info.rank,
                          .value = state->initial ? state->initial->data : NULL};
        for (int axis = 0; axis < kept->rank; axis++)
            kept->shape[axis] = kept->room[axis] = state->info.shape[axis];
    }
    return INGOT_OK;
}

void ig_keeper_destroy(ingot_runner *runner)
{
    ig_keeper *k = runner->keeper;
    if (!k)
        return;
    for (size_t i = 0; k->kept && i < slot_count(runner); i++)
        ig_host_buffer_free(runner->pool, &k->kept[i].copy);
    free(k->kept);
    free(k->carried);
    free(k->tensors);
    free(k->revision.wanted);
    free(k->output_shapes);
    free(k);
    runner->keeper = NULL;
}

bool ig_keeper_holds(const ingot_runner *runner, size_t input)
{
    return runner->keeper && runner->keeper->kept[input].output;
}

uint64_t ig_keeper_end(const ingot_runner *runner)
{
    uint64_t end = 0;
    for (size_t i = 0; i < slot_count(runner); i++) {
        const ig_kept *kept = &runner->keeper->kept[i];
        if (kept->is_on_device && kept->place.offset + kept->place.bytes > end)
            end = kept->place.offset + kept->place.bytes;
    }
    return end;
}

/* ---- Padding on the host ---- */

/* Copies the elements of `like` between dense memory and the corner of the shape `room`. */
static void copy_corner(const ingot_tensor *like, const int64_t *room, char *to, const char *from,
                        bool to_room)
{
    int outer = like->rank;
    while (outer > 1 && like->shape[outer - 1] == room[outer - 1])
        outer--;
    outer -= outer > 0;
    size_t run = bytes_of(like->type, like->rank - outer, like->shape + outer);
    size_t pitch = bytes_of(like->type, like->rank - outer, room + outer);
    for (size_t row = 0; row * run < like->bytes; row++) {
        size_t padded = 0, rest = row, stride = pitch;
        for (int axis = outer; axis-- > 0; stride *= (size_t)room[axis]) {
            padded += rest % (size_t)like->shape[axis] * stride;
            rest /= (size_t)like->shape[axis];
        }
        memcpy(to + (to_room ? padded : row * run), from + (to_room ? row * run : padded), run);
    }
}

/* Null data stands for zeros. */
static ingot_status pad_into(ingot_runner *runner, ig_host_buffer *buffer,
                             const ingot_tensor *dense, const int64_t *room, ingot_error *error)
{
    size_t bytes = bytes_of(dense->type, dense->rank, room);
    IG_TRY(ig_host_buffer_reserve(runner->pool, buffer, bytes, error));
    memset(buffer->data, 0, bytes);
    if (dense->data)
        copy_corner(dense, room, buffer->data, dense->data, true);
    return INGOT_OK;
}

ingot_status ig_read_unpadded(ingot_runner *runner, ig_place place, const int64_t *room,
                              const ingot_tensor *like, void *to, ingot_error *error)
{
    if (place.bytes == like->bytes)
        return ig_workspace_read(&runner->workspace, place, to, error);
    ig_host_buffer padded = {0};
    IG_TRY(ig_host_buffer_reserve(runner->pool, &padded, place.bytes, error));
    ingot_status status = ig_workspace_read(&runner->workspace, place, padded.data, error);
    if (status == INGOT_OK)
        copy_corner(like, room, to, padded.data, false);
    ig_host_buffer_free(runner->pool, &padded);
    return status;
}

ingot_status ig_keeper_stage(ingot_runner *runner, size_t input, const void **data,
                             ingot_error *error)
{
    const ig_carry *carry = runner->variant->carry;
    *data = runner->tensors[input].data;
    if (!carry || carry->inputs[input].axis == IG_NO_AXIS)
        return INGOT_OK;
    ig_host_buffer *copy = &runner->keeper->kept[input].copy;
    IG_TRY(pad_into(runner, copy, &runner->tensors[input], carry->inputs[input].shape, error));
    *data = copy->data;
    return INGOT_OK;
}

/* ---- One kept tensor ---- */

ingot_tensor ig_kept_tensor(const ig_kept *kept)
{
    return (ingot_tensor){kept->type, kept->rank, kept->shape, kept->value,
                          bytes_of(kept->type, kept->rank, kept->shape)};
}

ingot_status ig_kept_assign(ingot_runner *runner, ig_kept *kept, const void *value,
                            bool is_borrowed, ingot_error *error)
{
    if (value && !is_borrowed) {
        size_t bytes = ig_kept_tensor(kept).bytes;
        IG_TRY(ig_host_buffer_reserve(runner->pool, &kept->copy, bytes, error));
        value = memmove(kept->copy.data, value, bytes);
    }
    kept->value = value;
    kept->is_on_device = kept->is_torn = false;
    return INGOT_OK;
}

ingot_status ig_kept_fetch(ingot_runner *runner, ig_kept *kept, ingot_error *error)
{
    if (kept->value)
        return INGOT_OK;
    if (kept->is_torn) {
        IG_TRY(ig_check_not_lost(runner->program->device->device, error));
        return ig_fail(error, INGOT_DEVICE_ERROR,
                       "a run failed while it replaced a state or a linked input, so the "
                       "runner must be reset");
    }
    ingot_tensor like = ig_kept_tensor(kept);
    IG_TRY(pad_into(runner, &kept->copy, &like, kept->shape, error));
    if (kept->is_on_device && !kept->is_zeros)
        IG_TRY(ig_read_unpadded(runner, kept->place, kept->stored, &like, kept->copy.data, error));
    kept->value = kept->copy.data;
    return INGOT_OK;
}

static ingot_status upload(ingot_runner *runner, ig_kept *kept, ig_place place, ingot_error *error)
{
    ingot_tensor dense = ig_kept_tensor(kept);
    ig_host_buffer padded = {0};
    bool is_padded = !dense.data || dense.bytes != place.bytes;
    if (is_padded)
        IG_TRY(pad_into(runner, &padded, &dense, kept->room, error));
    ingot_status status =
        ig_workspace_write(&runner->workspace, place, is_padded ? padded.data : dense.data, error);
    ig_host_buffer_free(runner->pool, &padded);
    kept->is_on_device = status == INGOT_OK;
    kept->is_zeros = !dense.data;
    kept->place = place;
    memcpy(kept->stored, kept->room, sizeof kept->room);
    return status;
}

/* ---- A run ---- */

/* A run that failed may have written rows past a cache's end, where there must be zeros. Going by
 * way of the host drops them, and brings back the whole of any value that the host still has. */
ingot_status ig_keeper_vacate(ingot_runner *runner, ingot_error *error)
{
    ig_keeper *k = runner->keeper;
    for (size_t i = 0; i < slot_count(runner); i++) {
        ig_kept *kept = &k->kept[i];
        if (!kept->is_on_device ||
            (!k->is_unsettled && kept->place.offset == runner->variant->input_places[i].offset &&
             is_same_shape(kept->rank, kept->room, kept->stored)))
            continue;
        IG_TRY(ig_kept_fetch(runner, kept, error));
        kept->is_on_device = false;
    }
    if (k)
        k->is_unsettled = false;
    return INGOT_OK;
}

ingot_status ig_keeper_connect(ingot_runner *runner, const ig_segment *segment, ingot_error *error)
{
    ig_keeper *k = runner->keeper;
    if (!k)
        return INGOT_OK;
    const ig_place *places = runner->variant->input_places;
    for (size_t i = 0; i < slot_count(runner); i++) {
        ig_kept *kept = &k->kept[i];
        /* An empty tensor is never read, and whatever follows it is written with its zeros. */
        if (kept->output && !kept->is_on_device && ig_kept_tensor(kept).bytes > 0)
            IG_TRY(upload(runner, kept, places[i], error));
    }
    k->is_unsettled = segment->homes != NULL;
    if (runner->depth > 1 || !runner->variant->carry)
        return INGOT_OK;
    return ig_workspace_write(&runner->workspace, places[slot_count(runner)], &k->slack, error);
}

/* A cache that grows is written only past its end, which ig_keeper_vacate undoes. */
bool ig_keeper_overwrites(const ingot_runner *runner, const ig_segment *segment)
{
    for (size_t i = 0; segment->homes && i < slot_count(runner); i++) {
        const ig_kept *kept = &runner->keeper->kept[i];
        size_t root = kept->output - 1;
        if (kept->output && kept->is_on_device && !kept->value && !kept->is_zeros &&
            segment->homes[root] != IG_NO_HOME && !ig_output_grows(segment, root) &&
            is_same_shape(kept->rank, kept->shape, segment->outputs[root]->shape))
            return true;
    }
    return false;
}

static void find_true_shape(const ingot_runner *runner, size_t root, int64_t *shape)
{
    const ig_segment *last = ig_runner_last_segment(runner);
    for (int axis = 0; axis < last->outputs[root]->rank; axis++)
        shape[axis] = last->outputs[root]->shape[axis] -
                      last->outcomes[root].slopes[axis] * runner->keeper->slack;
}

static void take_new_value(ingot_runner *runner, ig_kept *kept, ig_place place)
{
    int64_t shape[INGOT_MAX_RANK];
    int changes = 0;
    find_true_shape(runner, kept->output - 1, shape);
    for (int axis = 0; axis < kept->rank; axis++) {
        if (shape[axis] == kept->shape[axis])
            continue;
        changes++;
        kept->axis = axis;
        kept->growth = shape[axis] - kept->shape[axis];
        kept->shape[axis] = shape[axis];
    }
    if (changes != 1 || kept->growth < 0)
        kept->axis = IG_NO_AXIS;
    kept->restarts = kept->is_zeros = false;
    kept->value = NULL;
    ig_host_buffer_free(runner->pool, &kept->copy);
    kept->is_on_device = ig_kept_tensor(kept).bytes > 0;
    kept->place = place;
    memcpy(kept->stored, kept->room, sizeof kept->room);
}

void ig_keeper_discard(ingot_runner *runner)
{
    for (size_t i = 0; i < slot_count(runner); i++) {
        ig_kept *kept = &runner->keeper->kept[i];
        kept->is_torn = kept->is_on_device && !kept->value;
    }
}

static ingot_status run_commit(ingot_runner *runner, const ig_segment *commit, ingot_error *error)
{
    ig_workspace *w = &runner->workspace;
    IG_TRY(ig_workspace_start(w, runner->variant, commit, &(ig_exchanges){0}, NULL, error));
    return ig_workspace_finish(w, error);
}

/* Once any of it has run, the old values are gone. But it reads no home, so it can be run again. */
static ingot_status copy_home(ingot_runner *runner, const ig_segment *commit, ingot_error *error)
{
    ig_workspace *w = &runner->workspace;
    IG_TRY(ig_workspace_reserve(w, commit->plan->scratch_end, commit->first_free, error));
    runner->keeper->is_unsettled = true;
    ingot_status status = run_commit(runner, commit, error);
    if (status == INGOT_OK || !w->flight.may_have_run)
        return status;
    if (run_commit(runner, commit, NULL) == INGOT_OK)
        return INGOT_OK;
    ig_keeper_discard(runner);
    return status;
}

ingot_status ig_keeper_advance(ingot_runner *runner, ingot_error *error)
{
    ig_keeper *k = runner->keeper;
    if (!k)
        return INGOT_OK;
    const ig_segment *commit = ig_runner_last_segment(runner)->commit;
    if (commit)
        IG_TRY(copy_home(runner, commit, error));
    for (size_t i = 0; i < slot_count(runner); i++) {
        ig_kept *kept = &k->kept[i];
        if (kept->output)
            take_new_value(runner, kept, runner->variant->input_places[i]);
        for (int axis = 0; !kept->output && axis < runner->variant->inputs[i].rank; axis++)
            kept->shape[axis] = runner->variant->inputs[i].shape[axis] -
                                (k->carried[i].axis == axis ? k->slack : 0);
    }
    k->is_unsettled = false;
    if (k->excuse.status && !k->has_explained)
        ig_log(&runner->program->device->logger, INGOT_LOG_NOTICE,
               "each length of the cache needs a plan of its own: %s", k->excuse.message);
    k->has_explained |= k->excuse.status != INGOT_OK;
    return INGOT_OK;
}

/* ---- Outputs ---- */

void ig_keeper_describe(const ingot_runner *runner, size_t output, ingot_tensor *tensor)
{
    if (!runner->keeper)
        return;
    find_true_shape(runner, output, runner->keeper->output_shapes[output]);
    tensor->shape = runner->keeper->output_shapes[output];
    tensor->bytes = bytes_of(tensor->type, tensor->rank, tensor->shape);
}

bool ig_output_grows(const ig_segment *last, size_t output)
{
    for (int axis = 0; axis < last->outputs[output]->rank; axis++) {
        if (last->outcomes[output].slopes[axis] != 0)
            return true;
    }
    return false;
}

ingot_status ig_keeper_check_unlinked(const ingot_runner *runner, size_t output, ingot_error *error)
{
    if (!ig_runner_last_segment(runner)->outcomes[output].is_kept)
        return INGOT_OK;
    return ig_fail(error, INGOT_UNSUPPORTED,
                   "output '%s' is linked, so it can be read but cannot be a device tensor",
                   ig_runner_model(runner)->outputs[output].name);
}

ingot_status ig_keeper_check_bound(const ingot_runner *runner, const ig_segment *last,
                                   ingot_error *error)
{
    const ig_model *model = ig_runner_model(runner);
    for (size_t i = 0; runner->keeper && i < model->output_count; i++) {
        if (runner->outputs[i].port.bound && !last->outcomes[i].is_kept && ig_output_grows(last, i))
            return ig_fail(error, INGOT_UNSUPPORTED, "output '%s' grows, and is bound to a tensor",
                           model->outputs[i].name);
    }
    return INGOT_OK;
}
