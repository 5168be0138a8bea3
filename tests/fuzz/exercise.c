/* Takes a model that has loaded through all that an application would do with it. */
#include <stdlib.h>
#include <string.h>

#include "base/table.h"
#include "cpu/cpu.h"
#include "fuzz.h"
#include "ingot/interface.h"
#include "ingot/package.h"
#include "runtime/program/specialization.h"

enum { MAX_INPUT_BYTES = 1 << 16 };

typedef struct manner {
    const char *profile; /* null for the CPU device */
    int64_t free_extent;
    ingot_precision precision;
    uint32_t flags;
    bool is_wild;  /* inputs hold any bits, and not small whole numbers */
    bool is_saved; /* as a package, which must then load */
} manner;

/* The CPU device is the cheapest way to the lowerings, so it has the most turns. */
static const manner manners[FUZZ_MODEL_WAYS] = {
    {.free_extent = 1},
    {.free_extent = 2},
    {.free_extent = 0},
    {.free_extent = 3, .is_wild = true},
    {.free_extent = 1, .flags = INGOT_COMPILE_NO_FUSION, .is_wild = true},
    {.free_extent = 4, .precision = INGOT_PRECISION_F16},
    {"vulkan-1.1", .free_extent = 2},
    {"nvidia-h100", .free_extent = 1, .precision = INGOT_PRECISION_F16},
    {"nvidia-h100", .free_extent = 1000, .flags = INGOT_COMPILE_NO_SHARED_TILES},
    {"opencl-1.2", .free_extent = 3, .flags = INGOT_COMPILE_PARAMETRIC},
    {"apple7", .free_extent = 2, .precision = INGOT_PRECISION_F16},
    {.free_extent = 1, .precision = INGOT_PRECISION_F16, .is_saved = true},
    {.free_extent = 1, .is_saved = true},
};

/* ---- Inputs ---- */

typedef struct shaped {
    int64_t extents[INGOT_MAX_RANK];
} shaped;

/* It has no data. A decoder's mask covers the tokens of all `runs` so far. */
static ingot_tensor choose_shape(const ingot_value_info *input, const manner *m, int runs,
                                 shaped *room)
{
    ingot_tensor tensor = {input->type, input->rank < 0 ? 2 : input->rank, .shape = room->extents};
    for (int axis = 0; axis < tensor.rank; axis++) {
        bool grows = axis == tensor.rank - 1 && strstr(input->name, "mask");
        bool is_free = input->rank < 0 || input->shape[axis] < 0;
        room->extents[axis] = is_free ? m->free_extent * (grows ? runs : 1) : input->shape[axis];
    }
    return tensor;
}

static void fill(uint8_t *data, const ingot_tensor *tensor, bool is_wild)
{
    static const uint64_t ones[] = {[INGOT_FLOAT32] = 0x3f800000,
                                    [INGOT_FLOAT16] = 0x3c00,
                                    [INGOT_BFLOAT16] = 0x3f80,
                                    [INGOT_FLOAT64] = 0x3ff0000000000000};
    size_t size = ingot_type_size(tensor->type);
    uint64_t one = tensor->type < IG_COUNT(ones) ? ones[tensor->type] : 1;
    for (size_t at = 0; at < tensor->bytes; at += size) {
        uint64_t bits = at / size % 3 == 1 ? 0 : one;
        if (is_wild && tensor->type != INGOT_BOOL) {
            ig_key noise = IG_KEY(at, tensor->bytes);
            bits = (uint64_t)((int64_t)noise.low >> noise.high % 64);
        }
        memcpy(data + at, &bits, size);
    }
}

static bool set_input(ingot_runner *runner, size_t index, ingot_tensor tensor, bool is_wild)
{
    static uint8_t data[MAX_INPUT_BYTES];
    double bytes = (double)ingot_type_size(tensor.type);
    for (int axis = 0; axis < tensor.rank; axis++)
        bytes *= (double)tensor.shape[axis];
    if (!(bytes <= MAX_INPUT_BYTES))
        return false;
    tensor.bytes = (size_t)bytes;
    tensor.data = data;
    fill(data, &tensor, is_wild);
    ingot_error error;
    return fuzz_succeeds(ingot_runner_set_input(runner, index, &tensor, &error), &error);
}

static bool set_inputs(ingot_runner *runner, const ingot_model *model, const manner *m, int runs,
                       bool has_cache)
{
    for (size_t i = 0; i < ingot_model_input_count(model); i++) {
        const ingot_value_info *input = ingot_model_input(model, i);
        shaped room;
        bool is_linked = has_cache && strncmp(input->name, "past", strlen("past")) == 0;
        if (!is_linked && !set_input(runner, i, choose_shape(input, m, runs, &room), m->is_wild))
            return false;
    }
    /* Made-up numbers are hardly ever a list of shapes. */
    for (size_t i = 0; !m->is_wild && i < ingot_model_input_count(model); i++) {
        static const int64_t zeros[2], extent = 2;
        const ingot_type type = ingot_model_input(model, i)->type;
        const ingot_tensor pair = {type, 1, &extent, zeros, 2 * ingot_type_size(type)};
        if (ingot_model_input_packing(model, i).shapes_index)
            ingot_runner_set_sequence(runner, i, (ingot_tensor[]){pair, pair}, m->free_extent % 3,
                                      NULL);
    }
    return true;
}

bool fuzz_set_inputs(ingot_runner *runner, const ingot_model *model)
{
    return set_inputs(runner, model, &manners[0], 1, false);
}

/* ---- Running ---- */

static void read_sequence(ingot_runner *runner, size_t index)
{
    ingot_tensor tensors[4];
    int64_t length = 0;
    if (ingot_runner_get_sequence(runner, index, tensors, IG_COUNT(tensors), &length, NULL) !=
        INGOT_OK)
        return;
    for (int64_t i = 0; i < length && i < (int64_t)IG_COUNT(tensors); i++)
        fuzz_touch(tensors[i].data, tensors[i].bytes);
}

static void read_results(ingot_runner *runner, const ingot_model *model)
{
    ingot_tensor tensor;
    ingot_error error;
    for (size_t i = 0; i < ingot_model_output_count(model); i++) {
        if (fuzz_succeeds(ingot_runner_get_output(runner, i, &tensor, &error), &error))
            fuzz_touch(tensor.data, tensor.bytes);
        read_sequence(runner, i);
    }
    for (size_t i = 0; i < ingot_model_state_count(model); i++) {
        if (fuzz_succeeds(ingot_runner_get_state(runner, i, &tensor, &error), &error))
            fuzz_touch(tensor.data, tensor.bytes);
    }
    for (size_t i = 0; ingot_runner_kernel(runner, i);)
        i++;
}

/* False if the inputs could not be set, or the run is past the budget. */
static bool run(ingot_runner *runner, const ingot_model *model, const manner *m)
{
    const ingot_cache_options cache = {sizeof cache, .capacity = 4};
    bool has_cache = ingot_runner_link_cache(runner, &cache, NULL, NULL) == INGOT_OK;
    int runs = has_cache ? 3 : ingot_model_state_count(model) > 0 ? 2 : 1;
    ingot_error error;
    for (int i = 1; i <= runs; i++) {
        if (!set_inputs(runner, model, m, i, has_cache))
            return false;
        if (!fuzz_succeeds(ingot_runner_run(runner, &error), &error))
            return error.status != INGOT_OUT_OF_MEMORY;
        read_results(runner, model);
    }
    return true;
}

/* Shapes too large to run are still planned, and get their kernels. */
static void declare_shapes(ingot_program *program, const ingot_model *model, const manner *m)
{
    size_t count = ingot_model_input_count(model);
    ingot_tensor *tensors = calloc(count + 1, sizeof *tensors);
    shaped *rooms = calloc(count + 1, sizeof *rooms);
    ingot_error error;
    if (tensors && rooms) {
        for (size_t i = 0; i < count; i++)
            tensors[i] = choose_shape(ingot_model_input(model, i), m, 1, &rooms[i]);
        fuzz_succeeds(ingot_program_declare_shapes(program, tensors, count, &error), &error);
    }
    free(tensors);
    free(rooms);
}

typedef struct preparation {
    ig_arena arena;
    const ig_group *group;
} preparation;

static void prepare_group(void *context)
{
    preparation *p = context;
    ig_cpu_prepare(&p->arena, p->group, 4);
}

/* The CPU device makes its routines only for a run, which a large plan never gets here. */
static void prepare_routines(const ingot_program *program)
{
    const ig_segment *segment = program->specializations ? program->specializations->first : NULL;
    for (size_t i = 0; segment && i < segment->plan->group_count; i++) {
        preparation p = {.group = &segment->plan->groups[i]};
        ingot_error error;
        fuzz_succeeds(ig_protect(&p.arena, prepare_group, &p, &error), &error);
        ig_arena_free(&p.arena);
    }
}

static ingot_device *open_cpu(void)
{
    const ingot_device_options options = {sizeof options, .threads = 1};
    ingot_device *device;
    ingot_error error;
    if (ingot_device_open("cpu", &options, &device, &error) != INGOT_OK)
        fuzz_fail("%s", error.message);
    return device;
}

static void compile_and_run(ingot_model *model, const ingot_compile_options *options,
                            const manner *m)
{
    ingot_device *device = m->profile ? fuzz_open_gpu(m->profile) : open_cpu();
    ingot_program *program = NULL;
    ingot_runner *runner = NULL;
    ingot_error error;
    fuzz_limit_work();
    if (fuzz_succeeds(ingot_compile(model, device, options, &program, &error), &error) &&
        fuzz_succeeds(ingot_runner_create(program, &runner, &error), &error) &&
        !run(runner, model, m)) {
        declare_shapes(program, model, m);
        if (!m->profile)
            prepare_routines(program);
    }
    fuzz_lift_limits();
    ingot_runner_release(runner);
    ingot_program_release(program);
    ingot_device_release(device);
}

static void save_and_load(ingot_model *model, const ingot_compile_options *compile)
{
    const ingot_package_options options = {sizeof options, .compile = compile, .targets = "metal",
                                           .debug_level = 3};
    fuzz_path path = fuzz_scratch("saved.ingot");
    ingot_error error;
    fuzz_limit_work();
    bool is_saved =
        fuzz_succeeds(ingot_model_save_package(model, path.text, &options, &error), &error);
    fuzz_lift_limits();
    ingot_model *copy = NULL;
    if (is_saved && ingot_model_load_file(path.text, NULL, &copy, &error) != INGOT_OK)
        fuzz_fail("a package that was just saved does not load: %s", error.message);
    ingot_model_release(copy);
}

/* Takes over the model, and gives one in which its first default, if any, is an input. */
static ingot_model *with_override(ingot_model *model)
{
    const ingot_value_info *first = ingot_model_default(model, 0);
    ingot_model *overridden;
    ingot_error error;
    if (!first ||
        !fuzz_succeeds(ingot_model_override(model, &first->name, 1, &overridden, &error), &error))
        return model;
    ingot_model_release(model);
    return overridden;
}

void fuzz_exercise(ingot_model *model, unsigned way)
{
    const ingot_metadata *entry;
    for (size_t i = 0; (entry = ingot_model_metadata(model, i)); i++)
        fuzz_touch(entry->value, entry->size + 1);
    model = way % 2 ? with_override(model) : model;
    const manner *m = &manners[way];
    const ingot_compile_options options = {sizeof options, m->precision, .flags = m->flags};
    if (m->is_saved)
        save_and_load(model, &options);
    else
        compile_and_run(model, &options, m);
    ingot_model_release(model);
}
