/* Chooses the range of cache lengths that a run's plan is to serve, and the room for each link.
 *
 * Which axes grow is foretold from the last run. That only picks a variant: the variant is keyed by
 * the forecast and its lowering is right for any inputs that fit it, so a bad one costs a plan. */
#include <string.h>

#include "runtime/runner/state_manager.h"

/* Past this many traces for one run, the run is planned for its own length. */
enum { MAX_REVISIONS = 12 };

static size_t input_count(const ingot_runner *runner)
{
    return ig_runner_model(runner)->input_count;
}

/* The capacity, doubled until it holds `length`. */
static int64_t window(const ig_state_manager *k, int64_t length)
{
    return k->capacity * ig_ceil_pow2(ig_ceil_div(length, k->capacity));
}

/* Makes room for `wanted`. What it has to spare along one axis stays, for the next sequence. */
static void fit_capacity(ig_state_slot *state_slot, const int64_t *wanted, int axis,
                         int64_t positions)
{
    for (int i = 0; i < state_slot->rank; i++)
        state_slot->capacity[i] = ig_max(wanted[i], state_slot->shape[i]);
    if (axis != IG_NO_AXIS)
        state_slot->capacity[axis] = ig_max(state_slot->capacity[axis], positions);
}

/* ---- Starting over ---- */

static const char *extent_name(const ingot_value_info *info, int axis)
{
    return axis < info->rank && info->shape[axis] < 0 ? info->shape_names[axis] : "";
}

/* A free extent of a linked input that was never set. */
static int64_t starting_extent(const ingot_runner *runner, size_t input, int axis)
{
    const ig_model *model = ig_runner_model(runner);
    const ingot_value_info *info = &model->inputs[input];
    const char *name = extent_name(info, axis);
    for (size_t i = 0; *name && i < model->input_count; i++) {
        const ingot_tensor *other = &runner->tensors[i];
        for (int a = 0; other->type && !ig_state_manager_holds(runner, i) && a < other->rank; a++) {
            if (!strcmp(name, extent_name(&model->inputs[i], a)))
                return other->shape[a];
        }
    }
    for (int later = axis + 1; later < info->rank; later++) {
        if (info->shape[later] < 0)
            return 1;
    }
    const ingot_value_info *output =
        &model->outputs[runner->state_manager->slots[input].output - 1];
    return *name && !strcmp(name, extent_name(output, axis)) ? 1 : 0;
}

static ingot_status restart(ingot_runner *runner, size_t input, ingot_error *error)
{
    const ingot_value_info *info = &ig_runner_model(runner)->inputs[input];
    const ingot_tensor *given = runner->tensors[input].type ? &runner->tensors[input] : NULL;
    ig_state_slot *state_slot = &runner->state_manager->slots[input];
    if (runner->inputs[input].port.bound)
        return ig_fail(error, INGOT_UNSUPPORTED,
                       "input '%s' is linked, so it can be set but not bound", info->name);
    if (!given && info->rank < 0)
        return ig_fail(error, INGOT_INVALID_INPUT,
                       "input '%s' has no declared shape, so it must be set once", info->name);
    state_slot->type = info->type;
    state_slot->rank = given ? given->rank : info->rank;
    int spare = IG_NO_AXIS, differences = 0;
    for (int axis = 0; axis < state_slot->rank; axis++) {
        state_slot->shape[axis] = given ? given->shape[axis] : info->shape[axis];
        if (state_slot->shape[axis] < 0)
            state_slot->shape[axis] = starting_extent(runner, input, axis);
        if (state_slot->shape[axis] != state_slot->capacity[axis] && differences++ == 0)
            spare = axis;
    }
    int64_t positions = differences == 1 ? state_slot->capacity[spare] : 0;
    for (int axis = 0; axis < state_slot->rank; axis++) {
        if (state_slot->shape[axis] == 0 && positions == 0) {
            spare = axis;
            positions = runner->state_manager->capacity;
        }
    }
    size_t bytes;
    ingot_tensor like = {state_slot->type, state_slot->rank, .shape = state_slot->shape};
    IG_TRY(ig_check_input(ig_runner_model(runner), input, &like, &bytes, error));
    fit_capacity(state_slot, state_slot->shape, spare, positions);
    IG_TRY(ig_state_slot_assign(runner, state_slot, given ? given->data : NULL, false, error));
    state_slot->axis = IG_NO_AXIS;
    /* An input that was never set follows the others' shapes until a run succeeds. */
    state_slot->restarts = !given;
    runner->inputs[input].is_new = false;
    return INGOT_OK;
}

/* ---- The forecast ---- */

/* The first link that grew, if all that grew did so alike. After the first run they may not have:
 * an encoder's cache is filled once. */
static const ig_state_slot *find_leader(const ingot_runner *runner)
{
    const ig_state_slot *leader = NULL;
    for (size_t i = 0; i < input_count(runner); i++) {
        const ig_state_slot *state_slot = &runner->state_manager->slots[i];
        if (!state_slot->output || state_slot->axis == IG_NO_AXIS)
            continue;
        if (leader && leader->growth != state_slot->growth)
            return NULL;
        leader = leader ? leader : state_slot;
    }
    return leader;
}

/* By how much an axis of an input with no link is longer than the cache, if it has kept pace with
 * it, as a mask over the past and the new tokens does, or one over the past alone; else -1. */
static int64_t lead_of(const ingot_runner *runner, const ig_state_slot *leader, size_t input,
                       int axis)
{
    int64_t length = leader->shape[leader->axis], now = runner->tensors[input].shape[axis];
    int64_t before = runner->state_manager->slots[input].shape[axis];
    if (runner->inputs[input].port.bound)
        return -1;
    if (before == length && now > length)
        return now - length;
    return before == length - leader->growth && now == length ? 0 : -1;
}

/* Marks the axes that grow, and gives the step that the masks imply, or 0. */
static int64_t mark_growing(ingot_runner *runner, const ig_state_slot *leader)
{
    ig_state_manager *k = runner->state_manager;
    int64_t step = 0;
    /* A second batch of tokens may be longer than the first, but its mask is longer still. */
    for (int pass = 0; pass < 2; pass++) {
        for (size_t i = 0; i < input_count(runner); i++) {
            k->input_layouts[i].axis = k->slots[i].output ? k->slots[i].axis : IG_NO_AXIS;
            for (int axis = 0; !k->slots[i].output && axis < runner->tensors[i].rank; axis++) {
                int64_t lead = lead_of(runner, leader, i, axis);
                step = ig_max(step, lead);
                if (lead == step || lead == 0)
                    k->input_layouts[i].axis = axis;
            }
        }
    }
    return step;
}

static void lengthen(ingot_runner *runner, int64_t positions)
{
    for (size_t i = 0; i < input_count(runner); i++) {
        ig_input_layout *input_layouts = &runner->state_manager->input_layouts[i];
        if (input_layouts->axis != IG_NO_AXIS)
            input_layouts->shape[input_layouts->axis] += positions;
    }
}

static ig_lesson *find_lesson(ingot_runner *runner, int64_t step)
{
    ig_state_manager *k = runner->state_manager;
    lengthen(runner, -k->length);
    ig_key shapes = ig_state_layout_key(ig_runner_model(runner), &k->state_layout);
    lengthen(runner, k->length);
    for (size_t i = 0; i < IG_MAX_LESSONS; i++) {
        if (ig_key_equal(k->lessons[i].shapes, shapes))
            return &k->lessons[i];
    }
    ig_lesson *lesson = &k->lessons[k->lesson_count++ % IG_MAX_LESSONS];
    *lesson = (ig_lesson){shapes, .step = ig_max(step, 1)};
    return lesson;
}

static void choose_range(ingot_runner *runner, const ig_state_slot *leader)
{
    ig_state_manager *k = runner->state_manager;
    k->length = leader->shape[leader->axis];
    const ig_lesson *lesson = k->lesson = find_lesson(runner, mark_growing(runner, leader));
    int64_t positions = window(k, k->length + lesson->step), shortest = 1;
    k->longest = positions - lesson->step;
    for (int i = 0; i < lesson->cut_count; i++) {
        if (lesson->cuts[i] <= k->length)
            shortest = ig_max(shortest, lesson->cuts[i]);
        else
            k->longest = ig_min(k->longest, lesson->cuts[i] - 1);
    }
    for (size_t i = 0; i < input_count(runner); i++) {
        ig_state_slot *state_slot = &k->slots[i];
        if (!state_slot->output || state_slot->axis == IG_NO_AXIS || k->revision.needs_capacity)
            continue;
        int64_t needed = positions + state_slot->shape[state_slot->axis] - k->length;
        fit_capacity(state_slot, state_slot->shape, state_slot->axis,
                     ig_max(needed, state_slot->capacity[state_slot->axis]));
    }
    if (shortest == k->longest ||
        (k->length >= lesson->unproved[0] && k->length <= lesson->unproved[1]))
        return;
    k->state_layout.most_padding = k->longest - shortest;
    k->state_layout.step = lesson->step;
    k->padding = (int32_t)(k->longest - k->length);
    lengthen(runner, k->padding);
}

ingot_status ig_state_manager_propose(ingot_runner *runner, bool is_revised, ig_request *request,
                                      ingot_error *error)
{
    ig_state_manager *k = runner->state_manager;
    if (!k || k->link_count == 0)
        return INGOT_OK;
    k->revision_count = is_revised ? k->revision_count + 1 : 0;
    for (size_t i = 0; i < input_count(runner); i++) {
        ig_state_slot *state_slot = &k->slots[i];
        if (state_slot->output && (state_slot->restarts || runner->inputs[i].is_new) && !is_revised)
            IG_TRY(restart(runner, i, error));
        ingot_tensor now =
            state_slot->output ? ig_state_slot_tensor(state_slot) : runner->tensors[i];
        size_t bytes;
        if (state_slot->output)
            IG_TRY(ig_check_input(ig_runner_model(runner), i, &now, &bytes, error));
        k->input_layouts[i] = (ig_input_layout){(int64_t)state_slot->output, .axis = IG_NO_AXIS};
        memcpy(k->input_layouts[i].shape, now.shape, (size_t)now.rank * sizeof *now.shape);
        k->tensors[i] = (ingot_tensor){now.type, now.rank,
                                       .shape = state_slot->output ? state_slot->capacity
                                                                   : k->input_layouts[i].shape};
    }
    k->state_layout.most_padding = k->state_layout.step = k->padding = 0;
    const ig_state_slot *leader = find_leader(runner);
    if (leader)
        choose_range(runner, leader);
    for (size_t i = 0; i < input_count(runner) && k->state_layout.most_padding == 0; i++)
        k->input_layouts[i].axis = IG_NO_AXIS;
    k->revision = (ig_revision){.wanted = k->revision.wanted};
    request->inputs = k->tensors;
    request->state_layout = &k->state_layout;
    return INGOT_OK;
}

/* ---- Learning from a trace ---- */

static void make_room(ingot_runner *runner)
{
    ig_state_manager *k = runner->state_manager;
    for (size_t i = 0; i < input_count(runner); i++) {
        ig_state_slot *state_slot = &k->slots[i];
        const int64_t *wanted = k->revision.wanted[i];
        int changed = IG_NO_AXIS, changes = 0;
        bool fits = true;
        for (int axis = 0; state_slot->output && axis < state_slot->rank; axis++) {
            fits &= wanted[axis] <= state_slot->capacity[axis];
            if (wanted[axis] != state_slot->shape[axis] && changes++ == 0)
                changed = axis;
        }
        if (!fits)
            fit_capacity(state_slot, wanted, changes == 1 ? changed : IG_NO_AXIS,
                         window(k, wanted[changed]));
    }
}

bool ig_state_manager_revise(ingot_runner *runner, const ingot_error *failure)
{
    ig_state_manager *k = runner->state_manager;
    if (!k || k->link_count == 0)
        return false;
    ig_lesson *lesson = k->lesson;
    bool has_range = k->state_layout.most_padding > 0,
         is_patient = k->revision_count < MAX_REVISIONS;
    if (k->revision.step && is_patient) {
        lesson->step = k->revision.step;
        k->revision.needs_capacity = false;
    } else if (k->revision.needs_capacity && (is_patient || !has_range)) {
        make_room(runner);
    } else if (k->revision.cut && is_patient && lesson->cut_count < IG_MAX_CUTS) {
        lesson->cuts[lesson->cut_count++] = k->longest - k->revision.cut + 1;
    } else if (has_range &&
               (failure->status == INGOT_UNSUPPORTED || failure->status == INGOT_INVALID_MODEL ||
                failure->status == INGOT_LIMIT_EXCEEDED)) {
        /* If the fault is the model's or the inputs', the next trace finds it in the true shapes.
         */
        lesson->unproved[0] = k->longest - k->state_layout.most_padding;
        lesson->unproved[1] = k->longest;
        k->excuse = *failure;
    } else {
        k->excuse.status = INGOT_OK;
        return false;
    }
    return true;
}
