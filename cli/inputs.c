#include "inputs.h"

#include "made_up.h"
#include "npy.h"
#include "onnx_tensor.h"
#include "spelling.h"
#include "text.h"

#include <ingot/interface.h>
#include <ingot/package.h>

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static phrase declared_shape(const ingot_value_info *input)
{
    return shape_phrase(input->rank, input->shape, input->shape_names);
}

/* The inputs or the outputs. */
typedef struct side {
    const char *noun;
    const ingot_value_info *(*get)(const ingot_model *, size_t);
    ingot_status (*find)(const ingot_model *, const char *, size_t *, ingot_error *);
} side;

static ingot_status find_output(const ingot_model *model, const char *name, size_t *index,
                                ingot_error *error)
{
    const ingot_status status = ingot_model_find_output(model, name, index, error);
    if (status != INGOT_OK)
        set_error(error, status, "%s (--fetch makes any tensor an output)", error->message);
    return status;
}

static const side input_side = {"input", ingot_model_input, ingot_model_find_input};
static const side output_side = {"output", ingot_model_output, find_output};

static ingot_status suggest_name(const ingot_model *model, const side *of, const char *name,
                                 ingot_error *error)
{
    suggestion nearest = suggestion_for(name);
    for (size_t i = 0; of->get(model, i); i++)
        consider(&nearest, of->get(model, i)->name);
    return suggest(&nearest, "", error);
}

/* Splits NAME=VALUE. Names and paths may both hold '=', so each split is tried against the model.
 * `*value` stays null if the argument names none. */
static ingot_status split_argument(const ingot_model *model, const side *of, const char *argument,
                                   size_t *index, const char **value, ingot_error *error)
{
    ingot_status status = INGOT_OK;
    for (const char *sign = strchr(argument, '='); sign && !*value; sign = strchr(sign + 1, '=')) {
        char *name = format_text("%.*s", (int)(sign - argument), argument);
        status = of->find(model, name, index, error);
        if (status != INGOT_OK)
            status = suggest_name(model, of, name, error);
        free(name);
        if (status == INGOT_OK)
            *value = sign + 1;
    }
    return access(argument, F_OK) == 0 ? INGOT_OK : status;
}

static ingot_status assign_named(const ingot_model *model, const side *of, const char *argument,
                                 const char **assigned, ingot_error *error)
{
    const char *value = NULL;
    size_t index = 0;
    TRY(split_argument(model, of, argument, &index, &value, error));
    if (!value)
        return INGOT_OK;
    if (assigned[index])
        return FAIL(error, INGOT_INVALID_ARGUMENT, "%s '%s' is given twice", of->noun,
                    of->get(model, index)->name);
    assigned[index] = value;
    return INGOT_OK;
}

static ingot_status assign_unnamed(const ingot_model *model, const side *of, const char *argument,
                                   const char **assigned, ingot_error *error)
{
    const char *value = NULL;
    size_t index = 0;
    TRY(split_argument(model, of, argument, &index, &value, error));
    if (value)
        return INGOT_OK;
    for (index = 0; of->get(model, index); index++) {
        if (!assigned[index]) {
            assigned[index] = argument;
            return INGOT_OK;
        }
    }
    return FAIL(error, INGOT_INVALID_INPUT, "no %s is left for '%s': the model has %zu", of->noun,
                argument, index);
}

/* Gives each argument to its tensor: the named ones first, then the others to what is left. */
static ingot_status assign(const ingot_model *model, const side *of, const text_list *arguments,
                           const char **assigned, ingot_error *error)
{
    for (size_t i = 0; i < arguments->count; i++)
        TRY(assign_named(model, of, arguments->items[i], assigned, error));
    for (size_t i = 0; i < arguments->count; i++)
        TRY(assign_unnamed(model, of, arguments->items[i], assigned, error));
    return INGOT_OK;
}

static bool shape_fits(const extents *shape, const extents *pattern)
{
    bool fits = pattern->rank < 0 || pattern->rank == shape->rank;
    for (int axis = 0; fits && axis < pattern->rank; axis++)
        fits = pattern->sizes[axis] < 0 || pattern->sizes[axis] == shape->sizes[axis];
    return fits;
}

/* Starts an array with all that the model and --shape say of it. */
static ingot_status declare(const ingot_value_info *input, const char *shape_text, array *values,
                            ingot_error *error)
{
    *values = (array){.type = input->type, .shape = extents_of(input->rank, input->shape)};
    if (!shape_text)
        return INGOT_OK;
    extents shape;
    if (!parse_extents(shape_text, &shape))
        return FAIL(error, INGOT_INVALID_ARGUMENT,
                    "--shape takes at most %d dimensions, as in 1x3x224x224, not '%s'",
                    INGOT_MAX_RANK, shape_text);
    if (!shape_fits(&shape, &values->shape))
        return FAIL(error, INGOT_INVALID_INPUT, "--shape %s does not fit input '%s', which is %s",
                    shape_text, input->name, declared_shape(input).text);
    values->shape = shape;
    return INGOT_OK;
}

static ingot_status match_type(const char *path, array *values, ingot_type type, ingot_error *error)
{
    const ingot_type stored = values->type;
    if (stored == type)
        return INGOT_OK;
    /* Many programs save all numbers as float64 or int32. Any other change between integers and
     * floats points to the wrong file, or to pixels that were never scaled. */
    if (is_float_type(stored) != is_float_type(type) && stored != INGOT_FLOAT64 &&
        stored != INGOT_INT32)
        return FAIL(error, INGOT_INVALID_INPUT, "it holds %s, and the model takes %s",
                    ingot_type_name(stored), ingot_type_name(type));
    TRY(array_convert(values, type, error));
    print_notice("converted %s from %s to %s", path, ingot_type_name(stored),
                 ingot_type_name(type));
    return INGOT_OK;
}

static ingot_status decode_array(const file_contents *file, array *values, ingot_error *error)
{
    const char *extension = strrchr(file->path, '.');
    if (is_npy(file))
        TRY(npy_read(file, values, error));
    else if (file_starts_with(file, "version https://git-lfs"))
        return FAIL(error, INGOT_INVALID_INPUT, "it is a Git LFS pointer; run 'git lfs pull'");
    else if (file_starts_with(file, "PK\3\4"))
        return FAIL(error, INGOT_INVALID_INPUT,
                    "it is a zip archive, such as .npz or .pt; save the array with numpy.save");
    else if (file->size && extension && strcasecmp(extension, ".pb") == 0)
        TRY(onnx_tensor_read(file, values, error));
    else
        return FAIL(error, INGOT_INVALID_INPUT, "it is %s",
                    file->size ? "not a .npy, ONNX .pb, PNG or JPEG file" : "empty");
    return INGOT_OK;
}

static ingot_status decode(const file_contents *file, const options *given,
                           const ingot_value_info *input, array *values, ingot_error *error)
{
    const extents expected = values->shape;
    if (is_picture(file))
        return picture_read(file, &given->picture, values, error);
    TRY(decode_array(file, values, error));
    if (!shape_fits(&values->shape, &expected))
        return FAIL(error, INGOT_INVALID_INPUT, "its shape is %s, and should be %s",
                    shape_phrase(values->shape.rank, values->shape.sizes, NULL).text,
                    shape_phrase(expected.rank, expected.sizes, input->shape_names).text);
    return match_type(file->path, values, input->type, error);
}

static ingot_status read_input(const char *path, const options *given,
                               const ingot_value_info *input, array *values, bool *has_picture,
                               ingot_error *error)
{
    TRY(refuse_same_file(path, given->output, error));
    TRY(refuse_same_file(path, given->html, error));
    file_contents file;
    ingot_status status = read_file(path, &file, error);
    if (status == INGOT_OK) {
        *has_picture |= is_picture(&file);
        status = decode(&file, given, input, values, error);
        if (status != INGOT_OK)
            set_error(error, status, "%s, for input '%s': %s", path, input->name, error->message);
    }
    free(file.data);
    return status;
}

/* The size that some input already gives to the dynamic dimension of this name, or -1. */
static int64_t size_by_name(const ingot_model *model, const array *inputs, const char *name)
{
    const ingot_value_info *input = NULL;
    for (size_t i = 0; *name && (input = ingot_model_input(model, i)); i++) {
        for (int axis = 0; axis < input->rank; axis++) {
            if (inputs[i].shape.sizes[axis] >= 0 && strcmp(input->shape_names[axis], name) == 0)
                return inputs[i].shape.sizes[axis];
        }
    }
    return -1;
}

/* A .pte program names a dynamic dimension after its bound, as in "<=8". */
static int64_t usual_size(const char *name)
{
    extents bound;
    return strncmp(name, "<=", 2) == 0 && parse_extents(name + 2, &bound) ? bound.sizes[0] : 1;
}

static ingot_status make_up(const ingot_model *model, array *inputs, size_t index, guesses *guessed,
                            ingot_error *error)
{
    const ingot_value_info *input = ingot_model_input(model, index);
    extents *shape = &inputs[index].shape;
    /* A package has kernels for some shapes, so those are the best guess. */
    const ingot_package_info *package = ingot_model_package(model);
    const ingot_tensor *stored =
        package && package->input_set_count ? &package->input_sets[index] : NULL;
    if (stored && shape->rank < 0)
        *shape = extents_of(stored->rank, stored->shape);
    guessed->lacks_rank = shape->rank < 0;
    if (guessed->lacks_rank)
        return FAIL(error, INGOT_INVALID_INPUT,
                    "the model gives input '%s' no shape; set one with --shape", input->name);
    bool is_guessed = false;
    for (int axis = 0; axis < shape->rank; axis++) {
        if (shape->sizes[axis] >= 0)
            continue;
        const int64_t known = size_by_name(model, inputs, input->shape_names[axis]);
        is_guessed |= known < 0;
        const int64_t guess = stored && stored->rank == shape->rank
                                  ? stored->shape[axis]
                                  : usual_size(input->shape_names[axis]);
        shape->sizes[axis] = known < 0 ? guess : known;
    }
    guessed->values = true;
    guessed->shape |= is_guessed;
    if (is_guessed)
        print_notice("input '%s' is %s; taking %s (--shape sets another)", input->name,
                     declared_shape(input).text,
                     shape_phrase(shape->rank, shape->sizes, NULL).text);
    TRY(array_allocate(&inputs[index], error));
    fill_with_made_up_values(&inputs[index], input->name, index + 1);
    return INGOT_OK;
}

static bool has_steps(const picture_options *steps)
{
    return steps->resize.rank || steps->crop.rank || steps->scale != 0 || steps->mean.count ||
           steps->std.count || steps->imagenet;
}

/* An optional that is not given is empty: its elements and its list of shapes are given a shape of
 * 0, and this in place of a path. */
static const char left_empty[] = "";

static void leave_optionals_empty(const ingot_model *model, const char **paths, const char **shapes)
{
    for (size_t i = 0; ingot_model_input(model, i); i++) {
        const ingot_packing packing = ingot_model_input_packing(model, i);
        if (packing.is_optional && !paths[i] && !paths[packing.shapes_index]) {
            paths[i] = paths[packing.shapes_index] = left_empty;
            shapes[i] = shapes[packing.shapes_index] = "0";
        }
    }
}

static ingot_status fill_inputs(const options *given, const ingot_model *model, const char **paths,
                                const char **shapes, array *inputs, guesses *guessed,
                                ingot_error *error)
{
    const size_t count = ingot_model_input_count(model);
    bool has_picture = false;
    TRY(assign(model, &input_side, &given->inputs, paths, error));
    TRY(assign(model, &input_side, &given->shapes, shapes, error));
    leave_optionals_empty(model, paths, shapes);
    for (size_t i = 0; i < count; i++) {
        const ingot_value_info *input = ingot_model_input(model, i);
        TRY(declare(input, shapes[i], &inputs[i], error));
        if (paths[i] == left_empty)
            TRY(array_allocate(&inputs[i], error));
        else if (paths[i])
            TRY(read_input(paths[i], given, input, &inputs[i], &has_picture, error));
        else if (given->command == RUN)
            return FAIL(error, INGOT_INVALID_INPUT,
                        "input '%s' (%s %s) is missing; give it with -i %s=FILE", input->name,
                        ingot_type_name(input->type), declared_shape(input).text, input->name);
    }
    if (given->inputs.count && !has_picture && has_steps(&given->picture))
        return FAIL(error, INGOT_INVALID_ARGUMENT,
                    "--resize, --crop, --scale, --mean, --std and --imagenet apply to pictures, "
                    "and no input is a PNG or JPEG file");
    for (size_t i = 0; i < count; i++) {
        if (!paths[i])
            TRY(make_up(model, inputs, i, guessed, error));
    }
    return INGOT_OK;
}

ingot_status gather_inputs(const options *given, const ingot_model *model, array *inputs,
                           guesses *guessed, ingot_error *error)
{
    *guessed = (guesses){0};
    const size_t count = ingot_model_input_count(model);
    const char **paths = allocate_zeroed(count, sizeof *paths);
    const char **shapes = allocate_zeroed(count, sizeof *shapes);
    const ingot_status status = fill_inputs(given, model, paths, shapes, inputs, guessed, error);
    free(paths);
    free(shapes);
    return status;
}

static ingot_status read_expected(const char *path, const options *given, array *values,
                                  ingot_error *error)
{
    TRY(refuse_same_file(path, given->output, error));
    file_contents file;
    ingot_status status = read_file(path, &file, error);
    if (status == INGOT_OK) {
        status = is_picture(&file)
                     ? FAIL(error, INGOT_INVALID_INPUT, "it is a picture, not an array")
                     : decode_array(&file, values, error);
        if (status != INGOT_OK)
            set_error(error, status, "%s, for --expect: %s", path, error->message);
    }
    free(file.data);
    return status;
}

ingot_status gather_expected(const options *given, const ingot_model *model, array *expected,
                             ingot_error *error)
{
    const size_t count = ingot_model_output_count(model);
    const char **paths = allocate_zeroed(count, sizeof *paths);
    ingot_status status = assign(model, &output_side, &given->expected, paths, error);
    for (size_t i = 0; status == INGOT_OK && i < count; i++)
        status = paths[i] ? read_expected(paths[i], given, &expected[i], error) : INGOT_OK;
    free(paths);
    return status;
}
