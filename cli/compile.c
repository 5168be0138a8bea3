#include "commands.h"
#include "inputs.h"
#include "metallib.h"
#include "package.h"
#include "spelling.h"
#include "text.h"

#include <stdlib.h>
#include <string.h>

typedef struct compilation {
    const options *given;
    ingot_model *model;
    ingot_device *device;
    char *targets;
    const char *meant_target; /* for a name in `targets` that looks misspelt; else null */
    bool has_metal;
    array *inputs; /* set after set */
    ingot_tensor *tensors;
    size_t input_count, set_count;
    file_contents metallib;
} compilation;

static bool is_metal_target(const char *name)
{
    const ingot_profile_info *profile = NULL;
    for (size_t i = 0; (profile = ingot_package_profile(i)); i++) {
        if (strcmp(profile->kind, "metal") == 0 && strcmp(profile->name, name) == 0)
            return true;
    }
    return strcmp(name, "metal") == 0;
}

/* Null if the name is valid, or resembles none that is. */
static const char *correct_target(const char *name)
{
    suggestion nearest = suggestion_for(name);
    consider(&nearest, "cpu");
    const ingot_profile_info *profile = NULL;
    for (size_t i = 0; (profile = ingot_package_profile(i)); i++) {
        consider(&nearest, profile->kind);
        consider(&nearest, profile->name);
    }
    return nearest.best && strcmp(nearest.best, name) != 0 ? nearest.best : NULL;
}

static void add_target(compilation *c, const char *name)
{
    if (!c->meant_target)
        c->meant_target = correct_target(name);
    /* The simulator has no SIMD-group matrices, whatever the Mac that it runs on has. */
    if (strcmp(name, "metal") == 0 && c->given->metal_platform == IOS_SIMULATOR)
        name = "metal-common";
    c->has_metal |= is_metal_target(name);
    char *longer = format_text("%s%s%s", c->targets ? c->targets : "", c->targets ? "," : "", name);
    free(c->targets);
    c->targets = longer;
}

/* CUDA is left out: its first profile is Turing's, and every later GPU prefers its own kernels. */
static void add_default_kinds(compilation *c)
{
    const ingot_profile_info *profile = NULL;
    const char *kind = "";
    for (size_t i = 0; (profile = ingot_package_profile(i)); i++) {
        if (strcmp(profile->kind, kind) != 0 && strcmp(profile->kind, "cuda") != 0)
            add_target(c, profile->kind);
        kind = profile->kind;
    }
}

static void list_targets(compilation *c)
{
    const text_list *lists = &c->given->targets;
    for (size_t i = 0; i < lists->count; i++) {
        for (const char *rest = lists->items[i]; rest;) {
            const size_t length = strcspn(rest, ",");
            char *name = format_text("%.*s", (int)length, rest);
            add_target(c, name);
            free(name);
            rest = rest[length] ? rest + length + 1 : NULL;
        }
    }
    if (!lists->count && !c->given->device)
        add_default_kinds(c);
}

/* ---- Shapes ---- */

static size_t name_length(const char *shape)
{
    const char *sign = strrchr(shape, '=');
    return sign ? (size_t)(sign - shape) + 1 : 0;
}

/* A set of --shape options ends when each input has one, or where a name comes again. */
static size_t set_length(const char *const *shapes, size_t count, size_t input_count)
{
    size_t length = count > 0;
    for (; length < count && length < input_count; length++) {
        const size_t name = name_length(shapes[length]);
        for (size_t i = 0; name && i < length; i++) {
            if (name_length(shapes[i]) == name && strncmp(shapes[i], shapes[length], name) == 0)
                return length;
        }
    }
    return length;
}

static bool has_dynamic_shape(const ingot_model *model)
{
    bool is_dynamic = false;
    const ingot_value_info *input = NULL;
    for (size_t i = 0; (input = ingot_model_input(model, i)); i++) {
        is_dynamic |= input->rank < 0;
        for (int axis = 0; axis < input->rank; axis++)
            is_dynamic |= input->shape[axis] < 0;
    }
    return is_dynamic;
}

static ingot_status gather_sets(compilation *c, ingot_error *error)
{
    options set = *c->given;
    size_t left = set.shapes.count;
    if (!left && !set.inputs.count && has_dynamic_shape(c->model))
        return INGOT_OK; /* the library guesses shapes, and still saves if the guess fails */
    c->input_count = ingot_model_input_count(c->model);
    c->inputs = allocate_zeroed((left + 1) * c->input_count, sizeof *c->inputs);
    do {
        set.shapes.count = set_length(set.shapes.items, left, c->input_count);
        TRY(gather_inputs(&set, c->model, c->inputs + c->set_count++ * c->input_count,
                          &(guesses){0}, error));
        set.shapes.items += set.shapes.count;
        set.inputs.count = 0;
        left -= set.shapes.count;
    } while (left > 0);
    c->tensors = array_tensors(c->inputs, c->set_count * c->input_count);
    return INGOT_OK;
}

/* ---- Saving ---- */

static ingot_status compile_metal(void *context, const char *source, const void **metallib,
                                  size_t *size, ingot_error *error)
{
    compilation *c = context;
    free(c->metallib.data);
    TRY(compile_metallib(c->given->metal_platform, BY_INGOT, source, &c->metallib, error));
    *metallib = c->metallib.data;
    *size = c->metallib.size;
    return INGOT_OK;
}

static ingot_status save(compilation *c, ingot_error *error)
{
    const options *given = c->given;
    TRY(load_model(given, &c->model, error));
    if (!ingot_model_package(c->model))
        TRY(refuse_same_file(given->model, given->output, error));
    TRY(gather_sets(c, error));
    list_targets(c);
    if (given->device) {
        TRY(open_device(given, &c->device, error));
        c->has_metal |=
            strncmp(ingot_device_describe(c->device)->id, "metal", strlen("metal")) == 0;
    }
    bool makes_metallib = false;
    if (c->has_metal)
        TRY(wants_metallib(given, &makes_metallib, error));
    if (given->dump_folder)
        TRY(make_folder(given->dump_folder, error));
    const ingot_compile_options settings = compile_options(given);
    const ingot_package_options saving = {.size = sizeof saving,
                                          .log = choose_log(given),
                                          .compile = &settings,
                                          .targets = c->targets,
                                          .device = c->device,
                                          .input_sets = c->tensors,
                                          .input_set_count = c->set_count,
                                          .debug_level = (uint32_t)given->debug_level,
                                          .dump_folder = given->dump_folder,
                                          .compile_metal = makes_metallib ? compile_metal : NULL,
                                          .metal_context = c,
                                          .metal_platform =
                                              metal_platform_name(given->metal_platform)};
    const ingot_status status = ingot_model_save_package(c->model, given->output, &saving, error);
    return status == INGOT_INVALID_ARGUMENT
               ? suggest(&(suggestion){.best = c->meant_target}, "", error)
               : status;
}

/* It is read back, so that the report is of what the file holds. */
static ingot_status report(const options *given, ingot_error *error)
{
    ingot_model *package = NULL;
    TRY(ingot_model_load_file(given->output, NULL, &package, error));
    if (given->json) {
        cJSON *object = cJSON_CreateObject();
        json_add_text(object, "model", given->model);
        json_add_text(object, "output", given->output);
        json_add_package(object, package);
        json_print(object);
    } else {
        print_line("wrote    %s", given->output);
        print_package(package);
    }
    ingot_model_release(package);
    return INGOT_OK;
}

ingot_status command_compile(const options *given, ingot_error *error)
{
    compilation c = {.given = given};
    const ingot_status status = save(&c, error);
    free_arrays(c.inputs, c.set_count * c.input_count);
    free(c.tensors);
    free(c.targets);
    free(c.metallib.data);
    ingot_device_release(c.device);
    ingot_model_release(c.model);
    return status == INGOT_OK ? report(given, error) : status;
}
