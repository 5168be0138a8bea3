/* Chooses the shape that a linked input starts with, and the state buffer that it lives in. */
#include <math.h>
#include <string.h>

#include "base/checked.h"
#include "base/type.h"
#include "formats/package/package.h"
#include "runtime/program/fp32_nodes.h"
#include "runtime/runner/state_manager.h"

/* A model whose outputs still do not fit after this many enlargements in one run is refused. */
enum { MAX_REVISIONS = 8 };

static size_t input_count(const ingot_runner *runner)
{
    return ig_runner_model(runner)->input_count;
}

/* Makes room for `wanted`, and for at least `positions` along the axis that grows. */
static void fit_capacity(ig_state_slot *slot, const int64_t *wanted, int64_t axis,
                         int64_t positions)
{
    slot->link.axis = axis;
    for (int i = 0; i < INGOT_MAX_RANK; i++)
        slot->link.capacity[i] = i < slot->rank ? ig_max(wanted[i], slot->shape[i]) : 0;
    if (axis != IG_NO_AXIS)
        slot->link.capacity[axis] = ig_max(slot->link.capacity[axis], positions);
}

/* ---- Starting over ---- */

static const char *dimension_name(const ingot_value_info *info, int axis)
{
    return axis < info->rank && info->shape[axis] < 0 ? info->shape_names[axis] : "";
}

/* The extent that an input with no link gives to this name, or -1. */
static int64_t extent_elsewhere(const ingot_runner *runner, const char *name)
{
    const ig_model *model = ig_runner_model(runner);
    for (size_t i = 0; *name && i < model->input_count; i++) {
        const ingot_tensor *other = &runner->tensors[i];
        for (int a = 0; other->type && !ig_state_manager_holds(runner, i) && a < other->rank; a++) {
            if (!strcmp(name, dimension_name(&model->inputs[i], a)))
                return other->shape[a];
        }
    }
    return -1;
}

/* Gives a linked input that was never set its shape, by the rule in ingot.h. */
static void choose_starting_shape(const ingot_runner *runner, size_t input)
{
    const ig_model *model = ig_runner_model(runner);
    ig_state_slot *slot = &runner->state_manager->slots[input];
    const ingot_value_info *info = &model->inputs[input];
    const ingot_value_info *output = &model->outputs[slot->link.output - 1];
    bool has_length = false;
    slot->rank = info->rank;
    for (int axis = info->rank - 1; axis >= 0; axis--) {
        const char *name = dimension_name(info, axis);
        slot->shape[axis] =
            info->shape[axis] < 0 ? extent_elsewhere(runner, name) : info->shape[axis];
        if (slot->shape[axis] >= 0)
            continue;
        bool is_length = !has_length && !(*name && !strcmp(name, dimension_name(output, axis)));
        slot->shape[axis] = is_length ? 0 : ig_max(slot->learned[axis], 1);
        has_length |= is_length;
    }
}

static bool fits_half(const ingot_tensor *t)
{
    for (size_t i = 0; t->type == INGOT_FLOAT32 && i < t->bytes / sizeof(float); i++) {
        double x = ig_scalar_load(INGOT_FLOAT32, t->data, (int64_t)i).real;
        if (isfinite(x) && fabs(x) > IG_FLOAT16_MAX)
            return false;
    }
    return true;
}

/* The room that it had stays, for the next sequence. */
static void fit_first_capacity(const ig_state_manager *manager, ig_state_slot *slot)
{
    int64_t axis = slot->link.axis < slot->rank ? slot->link.axis : IG_NO_AXIS;
    int64_t positions = axis == IG_NO_AXIS ? 0 : slot->link.capacity[axis];
    for (int i = 0; i < slot->rank && axis == IG_NO_AXIS; i++) {
        if (slot->shape[i] == 0) {
            axis = i;
            positions = manager->capacity;
        }
    }
    fit_capacity(slot, slot->shape, axis, positions);
}

static ingot_status restart(ingot_runner *runner, size_t input, ingot_error *error)
{
    const ingot_value_info *info = &ig_runner_model(runner)->inputs[input];
    const ingot_tensor *given = runner->tensors[input].type ? &runner->tensors[input] : NULL;
    ig_state_slot *slot = &runner->state_manager->slots[input];
    if (runner->inputs[input].port.bound)
        return ig_fail(error, INGOT_UNSUPPORTED,
                       "input '%s' is linked, so it can be set but not bound", info->name);
    if (!given && info->rank < 0)
        return ig_fail(error, INGOT_INVALID_INPUT,
                       "input '%s' has no declared shape, so it must be set once", info->name);
    slot->type = info->type;
    if (given) {
        slot->rank = given->rank;
        memcpy(slot->shape, given->shape, (size_t)given->rank * sizeof *given->shape);
        slot->may_be_half = slot->may_be_half && fits_half(given);
    } else {
        choose_starting_shape(runner, input);
    }
    size_t bytes;
    ingot_tensor like = {.type = slot->type, .rank = slot->rank, .shape = slot->shape};
    IG_TRY(ig_check_input(ig_runner_model(runner), input, &like, &bytes, error));
    fit_first_capacity(runner->state_manager, slot);
    IG_TRY(ig_state_slot_assign(runner, slot, given ? given->data : NULL, false, error));
    /* An input that was never set follows the others' shapes until a run succeeds. */
    slot->restarts = !given;
    runner->inputs[input].is_new = false;
    return INGOT_OK;
}

/* Which nodes write a KV cache is not known here, so any that is kept in float32 keeps it too. */
static bool stores_caches_as_half(ingot_program *program)
{
    const struct ig_package *package = program->model->model->package;
    return program->options.precision == INGOT_PRECISION_F16 &&
           program->options.fp32_node_count == 0 && !(package && package->info.fp32_node_count) &&
           !ig_program_fp32(program)->has_overflowed;
}

ingot_status ig_state_manager_propose(ingot_runner *runner, bool is_retry, ig_request *request,
                                      ingot_error *error)
{
    ig_state_manager *manager = runner->state_manager;
    if (!manager || manager->link_count == 0)
        return INGOT_OK;
    const bool is_half = stores_caches_as_half(runner->program);
    manager->revision_count = is_retry ? manager->revision_count + 1 : 0;
    manager->revision.needs_capacity = false;
    for (size_t i = 0; i < input_count(runner); i++) {
        ig_state_slot *slot = &manager->slots[i];
        size_t bytes;
        manager->tensors[i] = runner->tensors[i];
        if (!slot->link.output)
            continue;
        if ((slot->restarts || runner->inputs[i].is_new) && !is_retry)
            IG_TRY(restart(runner, i, error));
        manager->tensors[i] = ig_state_slot_tensor(slot);
        IG_TRY(ig_check_input(ig_runner_model(runner), i, &manager->tensors[i], &bytes, error));
        slot->link.is_half = is_half && slot->may_be_half && slot->type == INGOT_FLOAT32;
        manager->links[i] = slot->link;
    }
    request->inputs = manager->tensors;
    request->links = manager->links;
    return INGOT_OK;
}

/* ---- Growing ---- */

/* An empty input that was never set takes the output's other extents, such as a head size. */
static void learn_extents(const ingot_value_info *info, ig_state_slot *slot, const int64_t *wanted)
{
    if (!slot->restarts || slot->link.axis == IG_NO_AXIS || slot->shape[slot->link.axis] != 0)
        return;
    for (int axis = (int)slot->link.axis + 1; axis < slot->rank; axis++) {
        if (info->shape[axis] < 0)
            slot->shape[axis] = slot->learned[axis] = wanted[axis];
    }
}

static void make_room(const ig_state_manager *manager, ig_state_slot *slot, const int64_t *wanted)
{
    int64_t changed = IG_NO_AXIS, changes = 0;
    bool fits = true;
    for (int axis = 0; axis < slot->rank; axis++) {
        fits &= wanted[axis] <= slot->link.capacity[axis];
        if (wanted[axis] != slot->shape[axis] && changes++ == 0)
            changed = axis;
    }
    if (fits)
        return;
    int64_t doublings =
        changes == 1 ? ig_ceil_pow2(ig_ceil_div(wanted[changed], manager->capacity)) : 0;
    fit_capacity(slot, wanted, changes == 1 ? changed : IG_NO_AXIS, manager->capacity * doublings);
}

bool ig_state_manager_revise(ingot_runner *runner)
{
    ig_state_manager *manager = runner->state_manager;
    if (!manager || !manager->revision.needs_capacity || manager->revision_count >= MAX_REVISIONS)
        return false;
    for (size_t i = 0; i < input_count(runner); i++) {
        if (!manager->slots[i].link.output)
            continue;
        learn_extents(&ig_runner_model(runner)->inputs[i], &manager->slots[i],
                      manager->revision.wanted[i]);
        make_room(manager, &manager->slots[i], manager->revision.wanted[i]);
    }
    return true;
}
