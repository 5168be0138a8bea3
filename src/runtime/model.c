/* The public calls on models. */
#include <stdlib.h>
#include <string.h>

#include "base/type.h"
#include "formats/formats.h"
#include "formats/package/package.h"
#include "ops/lower.h"
#include "runtime/objects.h"

static ingot_status load(const char *path, const void *bytes, size_t size,
                         const ingot_load_options *given, ingot_model **result, ingot_error *error)
{
    ingot_load_options options;
    *result = NULL;
    IG_TRY(ig_read_options(&options, sizeof options, given, error));
    for (size_t i = 0; i < options.data_path_count; i++)
        IG_REQUIRE(options.data_paths && options.data_paths[i], error);
    ingot_model *model = calloc(1, sizeof *model);
    if (!model)
        return ig_out_of_memory(error);
    ingot_status status = path ? ig_model_read_file(path, &options, &model->model, error)
                               : ig_model_read_bytes(bytes, size, &options, &model->model, error);
    if (status != INGOT_OK) {
        free(model);
        return status;
    }
    atomic_init(&model->references, 1);
    status = ig_check_operators(model->model, error);
    if (status == INGOT_OK)
        status = ig_package_check_weights(model->model, options.checks_all_weights, error);
    if (status == INGOT_OK)
        *result = model;
    else
        ingot_model_release(model);
    return status;
}

ingot_status ingot_model_load_file(const char *path, const ingot_load_options *options,
                                   ingot_model **model, ingot_error *error)
{
    IG_REQUIRE(path, error);
    IG_REQUIRE(model, error);
    return load(path, NULL, 0, options, model, error);
}

ingot_status ingot_model_load_bytes(const void *bytes, size_t size,
                                    const ingot_load_options *options, ingot_model **model,
                                    ingot_error *error)
{
    IG_REQUIRE(bytes, error);
    IG_REQUIRE(model, error);
    return load(NULL, bytes, size, options, model, error);
}

ingot_status ingot_model_load_descriptor(int descriptor, uint64_t offset, uint64_t size,
                                         const ingot_load_options *options, ingot_model **model,
                                         ingot_error *error)
{
    IG_REQUIRE(model, error);
    *model = NULL;
    ig_bytes mapping;
    IG_TRY(ig_file_map_part(descriptor, offset, size, &mapping, error));
    ingot_status status =
        mapping.size ? ingot_model_load_bytes(mapping.data, mapping.size, options, model, error)
                     : ig_fail(error, INGOT_INVALID_MODEL,
                               "the file has nothing from byte %" PRIu64 " on", offset);
    if (status == INGOT_OK)
        (*model)->mapping = mapping;
    else
        ig_file_unmap(mapping);
    return status;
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
    ig_file_unmap(model->mapping);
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

const ingot_package_info *ingot_model_package(const ingot_model *model)
{
    return model && model->model->package ? &model->model->package->info : NULL;
}

const ingot_target_info *ingot_model_package_target(const ingot_model *model, size_t index)
{
    const ig_package *package = model ? model->model->package : NULL;
    return package && index < package->targets.count ? &package->targets.items[index].info : NULL;
}

/* A complaint about an input. It is composed in an arena, and raised from there. */
typedef struct complaint {
    ig_arena arena;
    const ig_model *model;
    const char *name;
    const ingot_value_info *input;
    const ingot_tensor *tensor;
} complaint;

static ingot_status complain(complaint *c, void (*compose)(void *), ingot_error *error)
{
    ingot_status status = ig_protect(&c->arena, compose, c, error);
    ig_arena_free(&c->arena);
    return status;
}

static void unknown_name(void *context)
{
    complaint *c = context;
    ig_text names = {0};
    for (size_t i = 0; i < c->model->input_count; i++)
        ig_append(&c->arena, &names, "%s'%s'", i ? ", " : "", c->model->inputs[i].name);
    ig_raise(&c->arena, INGOT_INVALID_INPUT, "%s has no input named '%s'; it has %s",
             c->model->source, c->name, names.chars ? names.chars : "none");
}

ingot_status ingot_model_find_input(const ingot_model *model, const char *name, size_t *index,
                                    ingot_error *error)
{
    IG_REQUIRE(model, error);
    IG_REQUIRE(name, error);
    IG_REQUIRE(index, error);
    for (*index = 0; *index < model->model->input_count; ++*index) {
        if (strcmp(model->model->inputs[*index].name, name) == 0)
            return INGOT_OK;
    }
    return complain(&(complaint){.model = model->model, .name = name}, unknown_name, error);
}

static void wrong_shape(void *context)
{
    complaint *c = context;
    ig_text wanted = {0};
    for (int axis = 0; axis < c->input->rank; axis++) {
        const char *name = c->input->shape_names[axis], *comma = axis ? ", " : "";
        if (c->input->shape[axis] >= 0)
            ig_append(&c->arena, &wanted, "%s%" PRId64, comma, c->input->shape[axis]);
        else
            ig_append(&c->arena, &wanted, "%s%s", comma, *name ? name : "?");
    }
    ig_raise(&c->arena, INGOT_INVALID_INPUT, "input '%s' has shape %s, but %s takes [%s]",
             c->input->name, ig_format_shape(&c->arena, c->tensor->rank, c->tensor->shape),
             c->model->source, wanted.chars ? wanted.chars : "");
}

ingot_status ig_count_elements(const char *kind, const char *name, const ingot_tensor *tensor,
                               size_t *count, ingot_error *error)
{
    if (tensor->rank > INGOT_MAX_RANK)
        return ig_fail(error, INGOT_LIMIT_EXCEEDED, "%s '%s' has rank %d, past the limit of %d",
                       kind, name, tensor->rank, INGOT_MAX_RANK);
    if (tensor->rank < 0 || (tensor->rank > 0 && !tensor->shape))
        return ig_fail(error, INGOT_INVALID_ARGUMENT, "%s '%s' has no shape", kind, name);
    double product = 1;
    for (int axis = 0; axis < tensor->rank; axis++) {
        if (tensor->shape[axis] < 0)
            return ig_fail(error, INGOT_INVALID_INPUT, "%s '%s' has an extent of %" PRId64, kind,
                           name, tensor->shape[axis]);
        product *= (double)tensor->shape[axis];
    }
    if (product > (double)IG_MAX_ELEMENTS)
        return ig_fail(error, INGOT_LIMIT_EXCEEDED,
                       "%s '%s' has %.0f elements, past the limit of 2^31 - 1", kind, name,
                       product);
    *count = (size_t)product;
    return INGOT_OK;
}

ingot_status ig_check_input_count(const ig_model *model, const ingot_tensor *inputs, size_t count,
                                  ingot_error *error)
{
    if (count != model->input_count)
        return ig_fail(error, INGOT_INVALID_INPUT, "%s has %zu inputs, not %zu", model->source,
                       model->input_count, count);
    if (count > 0 && !inputs)
        return ig_fail(error, INGOT_INVALID_ARGUMENT, "`inputs` is null");
    return INGOT_OK;
}

ingot_status ig_check_input_index(const ig_model *model, size_t index, ingot_error *error)
{
    if (index < model->input_count)
        return INGOT_OK;
    return ig_fail(error, INGOT_INVALID_INPUT, "%s has %zu inputs, so none is numbered %zu",
                   model->source, model->input_count, index);
}

ingot_status ig_check_input(const ig_model *model, size_t index, const ingot_tensor *tensor,
                            size_t *bytes, ingot_error *error)
{
    IG_TRY(ig_check_input_index(model, index, error));
    const ingot_value_info *input = &model->inputs[index];
    if (tensor->type != input->type)
        return ig_fail(error, INGOT_INVALID_INPUT, "input '%s' is %s, but %s takes %s", input->name,
                       ingot_type_name(tensor->type), model->source, ingot_type_name(input->type));
    IG_TRY(ig_count_elements("input", input->name, tensor, bytes, error));
    *bytes *= ingot_type_size(tensor->type);
    bool fits = input->rank < 0 || input->rank == tensor->rank;
    for (int axis = 0; fits && axis < input->rank; axis++)
        fits = input->shape[axis] < 0 || input->shape[axis] == tensor->shape[axis];
    if (fits)
        return INGOT_OK;
    return complain(&(complaint){.model = model, .input = input, .tensor = tensor}, wrong_shape,
                    error);
}
