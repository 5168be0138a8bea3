/* The public calls on states and links. A link feeds an output back into an input for the next run,
 * which is how a KV cache stays on the device. */
#include <string.h>

#include "runtime/runner/state_manager.h"

/* ---- States ---- */

static ingot_status find_state(ingot_runner *runner, size_t index, ig_state_slot **slot,
                               ingot_error *error)
{
    const ig_model *model = ig_runner_model(runner);
    if (index >= model->state_count)
        return ig_fail(error, INGOT_INVALID_ARGUMENT, "%s has %zu states, so none is numbered %zu",
                       model->source, model->state_count, index);
    *slot = &runner->state_manager->slots[model->input_count + index];
    return ig_runner_settle(runner, error);
}

static ingot_status get_state(ingot_runner *runner, size_t index, ingot_tensor *tensor,
                              ingot_error *error)
{
    ig_state_slot *slot;
    IG_TRY(find_state(runner, index, &slot, error));
    /* An initial value lies in the file, at any alignment. */
    if (slot->value && slot->value != slot->copy.data)
        IG_TRY(ig_state_slot_assign(runner, slot, slot->value, false, error));
    IG_TRY(ig_state_slot_fetch(runner, slot, error));
    *tensor = ig_state_slot_tensor(slot);
    return INGOT_OK;
}

ingot_status ingot_runner_get_state(ingot_runner *runner, size_t index, ingot_tensor *tensor,
                                    ingot_error *error)
{
    IG_REQUIRE(tensor, error);
    IG_RETURN_EXCLUSIVELY(runner, get_state(runner, index, tensor, error), error);
}

static ingot_status set_state(ingot_runner *runner, size_t index, const ingot_tensor *tensor,
                              ingot_error *error)
{
    ig_state_slot *slot;
    size_t count;
    IG_TRY(find_state(runner, index, &slot, error));
    const char *name = ig_runner_model(runner)->states[index].info.name;
    ingot_tensor own = ig_state_slot_tensor(slot);
    IG_TRY(ig_count_elements("state", name, tensor, &count, error));
    ingot_status status = ig_check_alike("it", &own, "the tensor for it", tensor, error);
    if (status == INGOT_OK)
        status = ig_check_data(tensor, own.bytes, error);
    if (status == INGOT_OK)
        return ig_state_slot_assign(runner, slot, tensor->data, false, error);
    ig_error_context(error, "state '%s'", name);
    return status;
}

ingot_status ingot_runner_set_state(ingot_runner *runner, size_t index, const ingot_tensor *tensor,
                                    ingot_error *error)
{
    IG_REQUIRE(tensor, error);
    IG_RETURN_EXCLUSIVELY(runner, set_state(runner, index, tensor, error), error);
}

static ingot_status reset(ingot_runner *runner, ingot_error *error)
{
    const ig_model *model = ig_runner_model(runner);
    IG_TRY(ig_runner_settle(runner, error));
    if (!runner->state_manager)
        return INGOT_OK;
    for (size_t i = 0; i < model->input_count; i++)
        runner->state_manager->slots[i].restarts = true;
    for (size_t i = 0; i < model->state_count; i++) {
        const ig_weights *initial = model->states[i].initial;
        IG_TRY(ig_state_slot_assign(runner, &runner->state_manager->slots[model->input_count + i],
                                    initial ? initial->data : NULL, true, error));
    }
    return INGOT_OK;
}

ingot_status ingot_runner_reset(ingot_runner *runner, ingot_error *error)
{
    IG_RETURN_EXCLUSIVELY(runner, reset(runner, error), error);
}

/* ---- Links ---- */

static ingot_status check_link(const ingot_runner *runner, size_t output, size_t input,
                               ingot_error *error)
{
    const ig_model *model = ig_runner_model(runner);
    IG_TRY(ig_check_output_index(model, output, error));
    IG_TRY(ig_check_input_index(model, input, error));
    const ingot_value_info *from = &model->outputs[output], *to = &model->inputs[input];
    if (from->type && from->type != to->type)
        return ig_fail(error, INGOT_INVALID_ARGUMENT, "output '%s' is %s, but input '%s' takes %s",
                       from->name, ingot_type_name(from->type), to->name,
                       ingot_type_name(to->type));
    for (size_t i = 0; i < model->input_count; i++) {
        size_t source = ig_state_manager_holds(runner, i)
                            ? (size_t)runner->state_manager->slots[i].link.output
                            : 0;
        if (source && (i == input) != (source == output + 1))
            return ig_fail(error, INGOT_INVALID_ARGUMENT,
                           "output '%s' is linked to input '%s' already",
                           model->outputs[source - 1].name, model->inputs[i].name);
    }
    return INGOT_OK;
}

static void add_link(ig_state_manager *manager, size_t output, size_t input, bool is_cache)
{
    ig_state_slot *slot = &manager->slots[input];
    if (slot->link.output)
        return;
    *slot = (ig_state_slot){.link = {.output = (int64_t)output + 1, .axis = IG_NO_AXIS},
                            .restarts = true,
                            .may_be_half = is_cache};
    manager->link_count++;
}

static ingot_status link_one(ingot_runner *runner, size_t output, size_t input, ingot_error *error)
{
    IG_TRY(check_link(runner, output, input, error));
    IG_TRY(ig_runner_settle(runner, error));
    IG_TRY(ig_state_manager_create(runner, error));
    add_link(runner->state_manager, output, input, false);
    return INGOT_OK;
}

ingot_status ingot_runner_link(ingot_runner *runner, size_t output, size_t input,
                               ingot_error *error)
{
    IG_RETURN_EXCLUSIVELY(runner, link_one(runner, output, input, error), error);
}

/* What follows `word` and any "_key_values" at the start of a name; null if it starts otherwise. */
static const char *after_prefix(const char *name, const char *word)
{
    static const char more[] = "_key_values";
    if (strncmp(name, word, strlen(word)) != 0)
        return NULL;
    name += strlen(word);
    return strncmp(name, more, sizeof more - 1) ? name : name + sizeof more - 1;
}

size_t ig_find_past(const ig_model *model, size_t output)
{
    const char *ending = after_prefix(model->outputs[output].name, "present");
    for (size_t i = 0; ending && i < model->input_count; i++) {
        const char *other = after_prefix(model->inputs[i].name, "past");
        if (other && !strcmp(ending, other))
            return i;
    }
    return model->input_count;
}

static ingot_status link_cache(ingot_runner *runner, const ingot_cache_options *given,
                               size_t *count, ingot_error *error)
{
    const ig_model *model = ig_runner_model(runner);
    ingot_cache_options options;
    IG_TRY(ig_read_options(&options, sizeof options, given, error));
    if (options.capacity > IG_MAX_CAPACITY)
        return ig_fail(error, INGOT_LIMIT_EXCEEDED,
                       "a capacity of %" PRIu32 " is past the limit of %d", options.capacity,
                       IG_MAX_CAPACITY);
    IG_TRY(ig_runner_settle(runner, error));
    IG_TRY(ig_state_manager_create(runner, error));
    /* The first pass checks every link and the second adds them, so a failure adds none. */
    for (int pass_adds_links = 0; pass_adds_links < 2; pass_adds_links++) {
        *count = 0;
        for (size_t output = 0; output < model->output_count; output++) {
            size_t input = ig_find_past(model, output);
            if (input == model->input_count)
                continue;
            IG_TRY(check_link(runner, output, input, error));
            if (pass_adds_links)
                add_link(runner->state_manager, output, input, true);
            ++*count;
        }
    }
    if (*count == 0)
        return ig_fail(error, INGOT_INVALID_ARGUMENT,
                       "%s has no output named present... with an input named past... to match",
                       model->source);
    runner->state_manager->capacity =
        options.capacity ? options.capacity : runner->state_manager->capacity;
    return INGOT_OK;
}

ingot_status ingot_runner_link_cache(ingot_runner *runner, const ingot_cache_options *options,
                                     size_t *count, ingot_error *error)
{
    size_t ignored;
    IG_RETURN_EXCLUSIVELY(runner, link_cache(runner, options, count ? count : &ignored, error),
                          error);
}
