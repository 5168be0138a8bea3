/* The public calls that load a model and describe its inputs, outputs and states. */
#include <stdlib.h>
#include <string.h>

#include "formats/formats.h"
#include "formats/package/package.h"
#include "ops/custom.h"
#include "ops/lower.h"
#include "runtime/checks.h"

static ingot_status read_load_options(ingot_load_options *options, const ingot_load_options *given,
                                      ingot_error *error)
{
    IG_TRY(ig_read_options(options, sizeof *options, given, error));
    for (size_t i = 0; i < options->data_path_count; i++)
        IG_REQUIRE(options->data_paths && options->data_paths[i], error);
    return INGOT_OK;
}

/* Takes over `read`, even if it fails. */
static ingot_status finish_loading(ig_model *read, const ingot_load_options *options,
                                   ingot_model **result, ingot_error *error)
{
    ingot_model *model = calloc(1, sizeof *model);
    if (!model) {
        ig_model_destroy(read);
        return ig_out_of_memory(error);
    }
    model->model = read;
    atomic_init(&model->references, 1);
    ingot_status status = ig_bind_custom_ops(read, options->custom_ops, error);
    if (status == INGOT_OK)
        status = ig_check_operators(read, error);
    if (status == INGOT_OK)
        *result = model;
    else
        ingot_model_release(model);
    return status;
}

ingot_status ingot_model_load_file(const char *path, const ingot_load_options *options,
                                   ingot_model **model, ingot_error *error)
{
    IG_REQUIRE(model, error);
    *model = NULL;
    IG_REQUIRE(path, error);
    ingot_load_options chosen;
    ig_model *read;
    IG_TRY(read_load_options(&chosen, options, error));
    IG_TRY(ig_model_read_file(path, &chosen, &read, error));
    return finish_loading(read, &chosen, model, error);
}

ingot_status ingot_model_load_bytes(const void *bytes, size_t size,
                                    const ingot_load_options *options, ingot_model **model,
                                    ingot_error *error)
{
    IG_REQUIRE(model, error);
    *model = NULL;
    IG_REQUIRE(bytes, error);
    ingot_load_options chosen;
    ig_model *read;
    IG_TRY(read_load_options(&chosen, options, error));
    IG_TRY(ig_model_read_bytes(bytes, size, &chosen, &read, error));
    return finish_loading(read, &chosen, model, error);
}

ingot_status ingot_model_load_descriptor(int descriptor, uint64_t offset, uint64_t size,
                                         const ingot_load_options *options, ingot_model **model,
                                         ingot_error *error)
{
    IG_REQUIRE(model, error);
    *model = NULL;
    ingot_load_options chosen;
    ig_model *read;
    IG_TRY(read_load_options(&chosen, options, error));
    IG_TRY(ig_model_read_part(descriptor, offset, size, &chosen, &read, error));
    return finish_loading(read, &chosen, model, error);
}

ingot_status ig_create_empty_model(ingot_model *lender, ingot_model **model, ingot_error *error)
{
    ingot_model *made = calloc(1, sizeof *made);
    if (made)
        made->model = calloc(1, sizeof *made->model);
    if (!made || !made->model) {
        free(made);
        return ig_out_of_memory(error);
    }
    atomic_init(&made->references, 1);
    made->lender = lender;
    if (lender)
        ig_retain(&lender->references);
    *model = made;
    return INGOT_OK;
}

void ingot_model_release(ingot_model *model)
{
    if (!model || !ig_release(&model->references))
        return;
    ig_model_destroy(model->model);
    ingot_model_release(model->lender);
    free(model);
}

const char *ingot_model_method(const ingot_model *model, size_t index)
{
    return model && index < model->model->method_count ? model->model->methods[index] : NULL;
}

size_t ingot_model_input_count(const ingot_model *model)
{
    return model ? model->model->input_count : 0;
}

size_t ingot_model_output_count(const ingot_model *model)
{
    return model ? model->model->output_count : 0;
}

const ingot_value_info *ingot_model_input(const ingot_model *model, size_t index)
{
    return index < ingot_model_input_count(model) ? &model->model->inputs[index] : NULL;
}

const ingot_value_info *ingot_model_output(const ingot_model *model, size_t index)
{
    return index < ingot_model_output_count(model) ? &model->model->outputs[index] : NULL;
}

size_t ingot_model_state_count(const ingot_model *model)
{
    return model ? model->model->state_count : 0;
}

const ingot_value_info *ingot_model_state(const ingot_model *model, size_t index)
{
    return index < ingot_model_state_count(model) ? &model->model->states[index].info : NULL;
}

const ingot_metadata *ingot_model_metadata(const ingot_model *model, size_t index)
{
    return model && index < model->model->metadata.count ? model->model->metadata.items[index]
                                                         : NULL;
}

const ingot_metadata *ingot_model_find_metadata(const ingot_model *model, const char *name)
{
    return model && name ? ig_table_get(&model->model->metadata_by_name, ig_key_of_text(name))
                         : NULL;
}

const ingot_package_info *ingot_model_package(const ingot_model *model)
{
    return model && model->model->package ? &model->model->package->info : NULL;
}

const ingot_target_info *ingot_model_package_target(const ingot_model *model, size_t index)
{
    const ig_package *package = model ? model->model->package : NULL;
    return package && index < package->targets.count ? &package->targets.items[index].info : NULL;
}

typedef const ingot_value_info *(*value_getter)(const ingot_model *, size_t index);

static ingot_status find_value(const ingot_model *model, const char *kind, value_getter get,
                               const char *name, size_t *index, ingot_error *error)
{
    IG_REQUIRE(model, error);
    IG_REQUIRE(name, error);
    IG_REQUIRE(index, error);
    for (*index = 0; get(model, *index); ++*index) {
        if (strcmp(get(model, *index)->name, name) == 0)
            return INGOT_OK;
    }
    char known[sizeof error->message / 2] = "";
    for (size_t i = 0; get(model, i); i++)
        ig_extend_text(known, sizeof known, "%s'%s'", i ? ", " : "", get(model, i)->name);
    return ig_fail(error, INGOT_INVALID_INPUT, "%s has no %s named '%s'; it has %s",
                   model->model->source, kind, name, *known ? known : "none");
}

ingot_status ingot_model_find_input(const ingot_model *model, const char *name, size_t *index,
                                    ingot_error *error)
{
    return find_value(model, "input", ingot_model_input, name, index, error);
}

ingot_status ingot_model_find_output(const ingot_model *model, const char *name, size_t *index,
                                     ingot_error *error)
{
    return find_value(model, "output", ingot_model_output, name, index, error);
}

ingot_status ingot_model_find_state(const ingot_model *model, const char *name, size_t *index,
                                    ingot_error *error)
{
    return find_value(model, "state", ingot_model_state, name, index, error);
}
