/* Chooses the range of cache lengths that a run's plan is to serve, and the room for each link.
 *
 * Which axes grow is foretold from the last run. That only picks a variant: the variant is keyed by
 * the forecast and its lowering is right for any inputs that fit it, so a bad one costs a plan. */
#include <string.h>

#include "runtime/runner/keeper.h"

/* Past this many traces for one run, the run is planned for its own length. */
enum { MAX_REVISIONS = 12 };

static size_t input_count(const ingot_runner *runner)
{
    return ig_runner_model(runner)->input_count;
}

/* The capacity, doubled until it holds `length`. */
static int64_t window(const ig_keeper *k, int64_t length)
{
    return k->capacity * ig_ceil_pow2(ig_ceil_div(length, k->capacity));
}

/* Makes room for `wanted`. What it has to spare along one axis stays, for the next sequence. */
static void fit_room(ig_kept *kept, const int64_t *wanted, int axis, int64_t places)
{
    for (int i = 0; i < kept->rank; i++)
        kept->room[i] = ig_max(wanted[i], kept->shape[i]);
    if (axis != IG_NO_AXIS)
        kept->room[axis] = ig_max(kept->room[axis], places);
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
        for (int a = 0; other->type && !ig_keeper_holds(runner, i) && a < other->rank; a++) {
            if (!strcmp(name, extent_name(&model->inputs[i], a)))
                return other->shape[a];
        }
    }
    for (int later = axis + 1; later < info->rank; later++) {
        if (info->shape[later] < 0)
            return 1;
    }
    const ingot_value_info *output = &model->outputs[runner->keeper->kept[input].output - 1];
    return *name && !strcmp(name, extent_name(output, axis)) ? 1 : 0;
}

static ingot_status restart(ingot_runner *runner, size_t input, ingot_error *error)
{
    const ingot_value_info *info = &ig_runner_model(runner)->inputs[input];
    const ingot_tensor *given = runner->tensors[input].type ? &runner->tensors[input] : NULL;
    ig_kept *kept = &runner->keeper->kept[input];
    if (runner->inputs[input].port.bound)
        return ig_fail(error, INGOT_UNSUPPORTED,
                       "input '%s' is linked, so it can be set but not bound", info->name);
    if (!given && info->rank < 0)
        return ig_fail(error, INGOT_INVALID_INPUT,
                       "input '%s' has no declared shape, so it must be set once", info->name);
    kept->type = info->type;
    kept->rank = given ? given->rank : info->rank;
    int spare = IG_NO_AXIS, differences = 0;
    for (int axis = 0; axis < kept->rank; axis++) {
        kept->shape[axis] = given ? given->shape[axis] : info->shape[axis];
        if (kept->shape[axis] < 0)
            kept->shape[axis] = starting_extent(runner, input, axis);
        if (kept->shape[axis] != kept->room[axis] && differences++ == 0)
            spare = axis;
    }
    int64_t places = differences == 1 ? kept->room[spare] : 0;
    for (int axis = 0; axis < kept->rank; axis++) {
        if (kept->shape[axis] == 0 && places == 0) {
            spare = axis;
            places = runner->keeper->capacity;
        }
    }
    size_t bytes;
    ingot_tensor like = {kept->type, kept->rank, .shape = kept->shape};
    IG_TRY(ig_check_input(ig_runner_model(runner), input, &like, &bytes, error));
    fit_room(kept, kept->shape, spare, places);
    IG_TRY(ig_kept_assign(runner, kept, given ? given->data : NULL, false, error));
    kept->axis = IG_NO_AXIS;
    /* An input that was never set follows the others' shapes until a run succeeds. */
    kept->restarts = !given;
    runner->inputs[input].is_new = false;
    return INGOT_OK;
}

/* ---- The forecast ---- */

/* The first link that grew, if all that grew did so alike. After the first run they may not have:
 * an encoder's cache is filled once. */
static const ig_kept *find_leader(const ingot_runner *runner)
{
    const ig_kept *leader = NULL;
    for (size_t i = 0; i < input_count(runner); i++) {
        const ig_kept *kept = &runner->keeper->kept[i];
        if (!kept->output || kept->axis == IG_NO_AXIS)
            continue;
        if (leader && leader->growth != kept->growth)
            return NULL;
        leader = leader ? leader : kept;
    }
    return leader;
}

/* By how much an axis of an input with no link is longer than the cache, if it has kept pace with
 * it, as a mask over the past and the new tokens does, or one over the past alone; else -1. */
static int64_t lead_of(const ingot_runner *runner, const ig_kept *leader, size_t input, int axis)
{
    int64_t length = leader->shape[leader->axis], now = runner->tensors[input].shape[axis];
    int64_t before = runner->keeper->kept[input].shape[axis];
    if (runner->inputs[input].port.bound)
        return -1;
    if (before == length && now > length)
        return now - length;
    return before == length - leader->growth && now == length ? 0 : -1;
}

/* Marks the axes that grow, and gives the step that the masks imply, or 0. */
static int64_t mark_growing(ingot_runner *runner, const ig_kept *leader)
{
    ig_keeper *k = runner->keeper;
    int64_t step = 0;
    /* A second batch of tokens may be longer than the first, but its mask is longer still. */
    for (int pass = 0; pass < 2; pass++) {
        for (size_t i = 0; i < input_count(runner); i++) {
            k->carried[i].axis = k->kept[i].output ? k->kept[i].axis : IG_NO_AXIS;
            for (int axis = 0; !k->kept[i].output && axis < runner->tensors[i].rank; axis++) {
                int64_t lead = lead_of(runner, leader, i, axis);
                step = ig_max(step, lead);
                if (lead == step || lead == 0)
                    k->carried[i].axis = axis;
            }
        }
    }
    return step;
}

static void lengthen(ingot_runner *runner, int64_t places)
{
    for (size_t i = 0; i < input_count(runner); i++) {
        ig_carried *carried = &runner->keeper->carried[i];
        if (carried->axis != IG_NO_AXIS)
            carried->shape[carried->axis] += places;
    }
}

static ig_lesson *find_lesson(ingot_runner *runner, int64_t step)
{
    ig_keeper *k = runner->keeper;
    lengthen(runner, -k->length);
    ig_key shapes = ig_carry_key(ig_runner_model(runner), &k->carry);
    lengthen(runner, k->length);
    for (size_t i = 0; i < IG_MAX_LESSONS; i++) {
        if (ig_key_equal(k->lessons[i].shapes, shapes))
            return &k->lessons[i];
    }
    ig_lesson *lesson = &k->lessons[k->lesson_count++ % IG_MAX_LESSONS];
    *lesson = (ig_lesson){shapes, .step = ig_max(step, 1)};
    return lesson;
}

static void choose_range(ingot_runner *runner, const ig_kept *leader)
{
    ig_keeper *k = runner->keeper;
    k->length = leader->shape[leader->axis];
    const ig_lesson *lesson = k->lesson = find_lesson(runner, mark_growing(runner, leader));
    int64_t places = window(k, k->length + lesson->step), shortest = 1;
    k->longest = places - lesson->step;
    for (int i = 0; i < lesson->cut_count; i++) {
        if (lesson->cuts[i] <= k->length)
            shortest = ig_max(shortest, lesson->cuts[i]);
        else
            k->longest = ig_min(k->longest, lesson->cuts[i] - 1);
    }
    for (size_t i = 0; i < input_count(runner); i++) {
        ig_kept *kept = &k->kept[i];
        if (!kept->output || kept->axis == IG_NO_AXIS || k->revision.needs_room)
            continue;
        int64_t needed = places + kept->shape[kept->axis] - k->length;
        fit_room(kept, kept->shape, kept->axis, ig_max(needed, kept->room[kept->axis]));
    }
    if (shortest == k->longest ||
        (k->length >= lesson->unproved[0] && k->length <= lesson->unproved[1]))
        return;
    k->carry.most_slack = k->longest - shortest;
    k->carry.step = lesson->step;
    k->slack = (int32_t)(k->longest - k->length);
    lengthen(runner, k->slack);
}

ingot_status ig_keeper_propose(ingot_runner *runner, bool is_revised, ig_request *request,
                               ingot_error *error)
{
    ig_keeper *k = runner->keeper;
    if (!k || k->link_count == 0)
        return INGOT_OK;
    k->revision_count = is_revised ? k->revision_count + 1 : 0;
    for (size_t i = 0; i < input_count(runner); i++) {
        ig_kept *kept = &k->kept[i];
        if (kept->output && (kept->restarts || runner->inputs[i].is_new) && !is_revised)
            IG_TRY(restart(runner, i, error));
        ingot_tensor now = kept->output ? ig_kept_tensor(kept) : runner->tensors[i];
        size_t bytes;
        if (kept->output)
            IG_TRY(ig_check_input(ig_runner_model(runner), i, &now, &bytes, error));
        k->carried[i] = (ig_carried){(int64_t)kept->output, .axis = IG_NO_AXIS};
        memcpy(k->carried[i].shape, now.shape, (size_t)now.rank * sizeof *now.shape);
        k->tensors[i] = (ingot_tensor){now.type, now.rank,
                                       .shape = kept->output ? kept->room : k->carried[i].shape};
    }
    k->carry.most_slack = k->carry.step = k->slack = 0;
    const ig_kept *leader = find_leader(runner);
    if (leader)
        choose_range(runner, leader);
    for (size_t i = 0; i < input_count(runner) && k->carry.most_slack == 0; i++)
        k->carried[i].axis = IG_NO_AXIS;
    k->revision = (ig_revision){.wanted = k->revision.wanted};
    request->inputs = k->tensors;
    request->carry = &k->carry;
    return INGOT_OK;
}

/* ---- Learning from a trace ---- */

static void make_room(ingot_runner *runner)
{
    ig_keeper *k = runner->keeper;
    for (size_t i = 0; i < input_count(runner); i++) {
        ig_kept *kept = &k->kept[i];
        const int64_t *wanted = k->revision.wanted[i];
        int changed = IG_NO_AXIS, changes = 0;
        bool fits = true;
        for (int axis = 0; kept->output && axis < kept->rank; axis++) {
            fits &= wanted[axis] <= kept->room[axis];
            if (wanted[axis] != kept->shape[axis] && changes++ == 0)
                changed = axis;
        }
        if (!fits)
            fit_room(kept, wanted, changes == 1 ? changed : IG_NO_AXIS, window(k, wanted[changed]));
    }
}

bool ig_keeper_revise(ingot_runner *runner, const ingot_error *failure)
{
    ig_keeper *k = runner->keeper;
    if (!k || k->link_count == 0)
        return false;
    ig_lesson *lesson = k->lesson;
    bool has_range = k->carry.most_slack > 0, is_patient = k->revision_count < MAX_REVISIONS;
    if (k->revision.step && is_patient) {
        lesson->step = k->revision.step;
        k->revision.needs_room = false;
    } else if (k->revision.needs_room && (is_patient || !has_range)) {
        make_room(runner);
    } else if (k->revision.cut && is_patient && lesson->cut_count < IG_MAX_CUTS) {
        lesson->cuts[lesson->cut_count++] = k->longest - k->revision.cut + 1;
    } else if (has_range &&
               (failure->status == INGOT_UNSUPPORTED || failure->status == INGOT_INVALID_MODEL ||
                failure->status == INGOT_LIMIT_EXCEEDED)) {
        /* If the fault is the model's or the inputs', the next trace finds it in the true shapes.
         */
        lesson->unproved[0] = k->longest - k->carry.most_slack;
        lesson->unproved[1] = k->longest;
        k->excuse = *failure;
    } else {
        k->excuse.status = INGOT_OK;
        return false;
    }
    return true;
}
