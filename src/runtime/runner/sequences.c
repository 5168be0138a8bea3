/* The public calls that pack and unpack a runner's sequences and optionals. */
#include <stdlib.h>
#include <string.h>

#include "base/type.h"
#include "model/packing.h"
#include "runtime/checks.h"
#include "runtime/runner/runner.h"

static ingot_status find_packing(const ingot_runner *runner, bool is_output, size_t index,
                                 ingot_packing *packing, ingot_error *error)
{
    const ig_model *model = ig_runner_model(runner);
    IG_TRY((is_output ? ig_check_output_index : ig_check_input_index)(model, index, error));
    *packing = ig_model_packing(model, is_output, index);
    if (packing->is_sequence || packing->is_optional)
        return INGOT_OK;
    return ig_fail(error, INGOT_INVALID_INPUT, "%s '%s' is no sequence and no optional",
                   is_output ? "output" : "input",
                   (is_output ? model->outputs : model->inputs)[index].name);
}

/* The lengths of the two lists. */
typedef struct totals {
    int64_t elements, numbers;
} totals;

static ingot_status measure(const ingot_value_info *input, const ingot_tensor *tensors,
                            int64_t length, totals *total, ingot_error *error)
{
    *total = (totals){.numbers = length >= 0};
    for (int64_t i = 0; i < length; i++) {
        ingot_tensor measured;
        IG_TRY(ig_measure_tensor(&tensors[i], &measured, error));
        IG_TRY(ig_check_data(&tensors[i], measured.bytes, error));
        if (measured.type != input->type)
            return ig_fail(error, INGOT_INVALID_INPUT, "tensor %" PRId64 " is %s, but must be %s",
                           i, ingot_type_name(measured.type), ingot_type_name(input->type));
        total->elements += (int64_t)(measured.bytes / ingot_type_size(measured.type));
        total->numbers += 1 + measured.rank;
        if (total->elements > IG_MAX_ELEMENTS || total->numbers > IG_MAX_NODES)
            return ig_fail(error, INGOT_LIMIT_EXCEEDED,
                           "it is past the limit of 2^31 - 1 elements, or of %d extents",
                           IG_MAX_NODES);
    }
    return INGOT_OK;
}

static ingot_status set_lists(ingot_runner *runner, size_t index, size_t shapes_index,
                              const ingot_tensor *tensors, int64_t length, totals total,
                              ingot_error *error)
{
    const ingot_type type = ig_runner_model(runner)->inputs[index].type;
    char *elements = calloc((size_t)total.elements + 1, ingot_type_size(type));
    int64_t *numbers = calloc((size_t)total.numbers + 1, sizeof *numbers);
    ingot_status status = elements && numbers ? INGOT_OK : ig_out_of_memory(error);
    ingot_tensor data = {type, 1, &total.elements, elements, 0};
    ingot_tensor shapes = {INGOT_INT64, 1, &total.numbers, numbers,
                           (size_t)total.numbers * sizeof *numbers};
    if (elements && numbers) {
        int64_t *next = numbers;
        *next++ = length;
        for (int64_t i = 0; i < length; i++) {
            *next++ = tensors[i].rank;
            for (int axis = 0; axis < tensors[i].rank; axis++)
                *next++ = tensors[i].shape[axis];
            if (tensors[i].bytes > 0)
                memcpy(elements + data.bytes, tensors[i].data, tensors[i].bytes);
            data.bytes += tensors[i].bytes;
        }
        status = ingot_runner_set_input(runner, index, &data, error);
    }
    if (status == INGOT_OK) {
        status = ingot_runner_set_input(runner, shapes_index, &shapes, error);
        if (status != INGOT_OK) /* or a run would take the new elements in the old shapes */
            ingot_runner_bind_input(runner, index, NULL, NULL);
    }
    free(elements);
    free(numbers);
    return status;
}

ingot_status ingot_runner_set_sequence(ingot_runner *runner, size_t index,
                                       const ingot_tensor *tensors, int64_t length,
                                       ingot_error *error)
{
    IG_REQUIRE(runner, error);
    IG_REQUIRE(tensors || length <= 0, error);
    ingot_packing packing;
    IG_TRY(find_packing(runner, false, index, &packing, error));
    const ingot_value_info *input = &ig_runner_model(runner)->inputs[index];
    bool fits = length == INGOT_EMPTY_OPTIONAL
                    ? packing.is_optional
                    : length == 1 || (length >= 0 && packing.is_sequence);
    if (!fits)
        return ig_fail(error, INGOT_INVALID_INPUT, "input '%s' cannot have the length %" PRId64,
                       input->name, length);
    totals total;
    ingot_status status = measure(input, tensors, length, &total, error);
    if (status == INGOT_OK)
        return set_lists(runner, index, packing.shapes_index, tensors, length, total, error);
    ig_error_context(error, "input '%s'", input->name);
    return status;
}

ingot_status ig_runner_empty_optionals(ingot_runner *runner, ingot_error *error)
{
    const ig_model *model = ig_runner_model(runner);
    for (size_t i = 0; i < model->input_count; i++) {
        if (ig_model_packing(model, false, i).is_optional)
            IG_TRY(ingot_runner_set_sequence(runner, i, NULL, INGOT_EMPTY_OPTIONAL, error));
    }
    return INGOT_OK;
}

ingot_status ingot_runner_get_sequence(ingot_runner *runner, size_t index, ingot_tensor *tensors,
                                       size_t capacity, int64_t *length, ingot_error *error)
{
    IG_REQUIRE(runner, error);
    IG_REQUIRE(length, error);
    IG_REQUIRE(tensors || capacity == 0, error);
    ingot_packing packing;
    ingot_tensor data, shapes;
    IG_TRY(find_packing(runner, true, index, &packing, error));
    IG_TRY(ingot_runner_get_output(runner, index, &data, error));
    IG_TRY(ingot_runner_get_output(runner, packing.shapes_index, &shapes, error));
    const size_t size = ingot_type_size(data.type);
    ig_shape_list list;
    if (!ig_shape_list_open(&list, shapes.data, shapes.bytes / sizeof(int64_t),
                            (int64_t)(data.bytes / size)))
        return ig_fail(error, INGOT_INVALID_INPUT,
                       "the output's list of shapes has been overwritten");
    *length = list.length;
    for (size_t i = 0, start = 0; i < capacity && (int64_t)i < list.length; i++) {
        ingot_tensor *t = &tensors[i];
        t->type = data.type;
        t->bytes = (size_t)ig_shape_list_next(&list, &t->rank, &t->shape) * size;
        t->data = t->bytes ? (const char *)data.data + start : NULL;
        start += t->bytes;
    }
    return INGOT_OK;
}
