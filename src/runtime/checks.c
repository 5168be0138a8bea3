/* Checks callers' tensors and indices, and words the errors. */
#include "runtime/checks.h"

#include <stdio.h>
#include <string.h>

#include "base/type.h"

void ig_extend_text(char *text, size_t size, const char *format, ...)
{
    size_t length = strlen(text);
    va_list args;
    va_start(args, format);
    vsnprintf(text + length, size - length, format, args);
    va_end(args);
}

static void extend_by_shape(char *text, size_t size, int rank, const int64_t *shape,
                            const char *const *names)
{
    ig_extend_text(text, size, "[");
    for (int axis = 0; axis < rank; axis++) {
        const char *comma = axis ? ", " : "";
        if (names && shape[axis] < 0)
            ig_extend_text(text, size, "%s%s", comma, *names[axis] ? names[axis] : "?");
        else
            ig_extend_text(text, size, "%s%" PRId64, comma, shape[axis]);
    }
    ig_extend_text(text, size, "]");
}

ig_tensor_label ig_label_tensor(const ingot_tensor *tensor)
{
    ig_tensor_label label;
    snprintf(label.text, sizeof label.text, "%s ", ingot_type_name(tensor->type));
    extend_by_shape(label.text, sizeof label.text, tensor->rank, tensor->shape, NULL);
    return label;
}

/* ---- Any tensor ---- */

ingot_status ig_check_known_type(ingot_type type, ingot_error *error)
{
    if (ingot_type_size(type) == 0)
        return ig_fail(error, INGOT_INVALID_ARGUMENT, "there is no type numbered %d", (int)type);
    return INGOT_OK;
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

ingot_status ig_measure_tensor(const ingot_tensor *like, ingot_tensor *measured, ingot_error *error)
{
    size_t count;
    IG_TRY(ig_check_known_type(like->type, error));
    IG_TRY(ig_count_elements("a tensor of", ingot_type_name(like->type), like, &count, error));
    if (count > SIZE_MAX / ingot_type_size(like->type))
        return ig_out_of_memory(error);
    *measured = (ingot_tensor){.type = like->type,
                               .rank = like->rank,
                               .shape = like->shape,
                               .bytes = count * ingot_type_size(like->type)};
    return INGOT_OK;
}

ingot_status ig_check_data(const ingot_tensor *given, size_t bytes, ingot_error *error)
{
    if (given->bytes == bytes && (given->data || bytes == 0))
        return INGOT_OK;
    return ig_fail(error, INGOT_INVALID_INPUT, "the data has %zu bytes, but %s takes %zu bytes",
                   given->data ? given->bytes : 0, ig_label_tensor(given).text, bytes);
}

ingot_status ig_check_capacity(uint64_t bytes, const void *to, size_t capacity, ingot_error *error)
{
    if (bytes <= (to ? capacity : 0))
        return INGOT_OK;
    return ig_fail(error, INGOT_INVALID_ARGUMENT,
                   "%" PRIu64 " bytes are needed, but the memory for them has %zu", bytes,
                   to ? capacity : 0);
}

bool ig_have_same_shape(const ingot_tensor *first, const ingot_tensor *second)
{
    bool is_same = first->rank == second->rank;
    for (int axis = 0; is_same && axis < first->rank; axis++)
        is_same = first->shape[axis] == second->shape[axis];
    return is_same;
}

ingot_status ig_check_alike(const char *first_name, const ingot_tensor *first,
                            const char *second_name, const ingot_tensor *second, ingot_error *error)
{
    if (first->type == second->type && ig_have_same_shape(first, second))
        return INGOT_OK;
    return ig_fail(error, INGOT_INVALID_INPUT, "%s is %s, but %s is %s", first_name,
                   ig_label_tensor(first).text, second_name, ig_label_tensor(second).text);
}

/* ---- A model's inputs and outputs ---- */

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

ingot_status ig_check_output_index(const ig_model *model, size_t index, ingot_error *error)
{
    if (index < model->output_count)
        return INGOT_OK;
    return ig_fail(error, INGOT_INVALID_ARGUMENT, "%s has %zu outputs, so none is numbered %zu",
                   model->source, model->output_count, index);
}

static ingot_status refuse_shape(const ig_model *model, const ingot_value_info *input,
                                 const ingot_tensor *tensor, ingot_error *error)
{
    char given[sizeof(ig_tensor_label)] = "", wanted[sizeof error->message / 2] = "";
    extend_by_shape(given, sizeof given, tensor->rank, tensor->shape, NULL);
    extend_by_shape(wanted, sizeof wanted, input->rank, input->shape, input->shape_names);
    return ig_fail(error, INGOT_INVALID_INPUT, "input '%s' has shape %s, but %s takes %s",
                   input->name, given, model->source, wanted);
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
    if (__builtin_mul_overflow(*bytes, ingot_type_size(tensor->type), bytes))
        return ig_out_of_memory(error); /* with 32-bit addresses */
    bool fits = input->rank < 0 || input->rank == tensor->rank;
    for (int axis = 0; fits && axis < input->rank; axis++)
        fits = input->shape[axis] < 0 || input->shape[axis] == tensor->shape[axis];
    return fits ? INGOT_OK : refuse_shape(model, input, tensor, error);
}
