/* The public call that saves a package. */
#include <string.h>

#include "runtime/checks.h"
#include "runtime/program/fp32_nodes.h"
#include "runtime/program/profiles.h"
#include "runtime/save/precompile.h"
#include "runtime/save/weight_rounding.h"

enum { MAX_DEBUG_LEVEL = 3 };

/* The state of one save. Its steps raise, so what they open is kept here to be released after a
 * failure. */
typedef struct saving {
    ig_arena arena;
    ingot_model *model;
    const char *path;
    ingot_package_options options;
    ingot_compile_options compile;
    ig_logger logger;
    ig_package package;
    bool can_plan;
    ig_weight_rounding rounding;

    ingot_device *device;
    ingot_program *program;
    ingot_runner *runner;
    ingot_error error;
} saving;

static void check(saving *s, ingot_status status)
{
    if (status != INGOT_OK)
        ig_raise_error(&s->arena, &s->error);
}

/* For a step that the package can do without. A lack of memory must not change what is saved. */
static bool succeeds(saving *s, ingot_status status)
{
    if (status == INGOT_OUT_OF_MEMORY || status == INGOT_CANCELLED)
        check(s, status);
    return status == INGOT_OK;
}

static void release_program(saving *s)
{
    ingot_runner_release(s->runner);
    ingot_program_release(s->program);
    s->runner = NULL;
    s->program = NULL;
}

static void use_device(saving *s, ingot_device *device)
{
    release_program(s);
    ingot_device_release(s->device);
    s->device = device;
}

static void use_profile(saving *s, const char *name)
{
    use_device(s, NULL);
    check(s, ig_profile_open(name, &s->logger, &s->device, &s->error));
}

/* ---- Shapes ---- */

static const ingot_tensor *input_set(const saving *s, size_t set)
{
    const ingot_tensor *all = s->package.info.input_sets;
    return set ? all + set * s->model->model->input_count : all;
}

static ingot_status plan_dry_run(saving *s)
{
    IG_TRY(ig_dry_run(s->model, s->device, &s->compile, true, &s->program, &s->error));
    for (size_t set = 0; set < s->package.info.input_set_count; set++)
        IG_TRY(ingot_program_declare_shapes(s->program, input_set(s, set),
                                            s->model->model->input_count, &s->error));
    return INGOT_OK;
}

static void use_cpu(saving *s)
{
    use_device(s, NULL);
    check(s, ingot_device_open("cpu", NULL, &s->device, &s->error));
}

/* Uses the model's declared shapes, with 1 for each dynamic dimension. Returns false if the model
 * cannot be planned with those. */
static bool guess_shapes(saving *s)
{
    const ig_model *model = s->model->model;
    ingot_tensor *inputs = IG_NEW(&s->arena, ingot_tensor, model->input_count);
    bool is_guess = false;
    for (size_t i = 0; i < model->input_count; i++) {
        const ingot_value_info *input = &model->inputs[i];
        if (input->rank < 0) {
            ig_set_error(&s->error, INGOT_INVALID_INPUT, "input '%s' has none", input->name);
            return false;
        }
        int64_t *shape = IG_NEW(&s->arena, int64_t, input->rank);
        for (int axis = 0; axis < input->rank; axis++) {
            is_guess |= input->shape[axis] < 0;
            shape[axis] = input->shape[axis] < 0 ? 1 : input->shape[axis];
        }
        inputs[i] = (ingot_tensor){.type = input->type, .rank = input->rank, .shape = shape};
    }
    s->package.info.input_sets = inputs;
    s->package.info.input_set_count = 1;
    if (!is_guess)
        return true;
    ig_log(&s->logger, INGOT_LOG_NOTICE,
           "no shapes are given; taking 1 for each dynamic dimension");
    use_cpu(s);
    return succeeds(s, plan_dry_run(s));
}

/* Whether there are shapes to plan for. */
static bool choose_shapes(saving *s, const ingot_package_info *source)
{
    const ig_model *model = s->model->model;
    ingot_package_info *info = &s->package.info;
    bool inherits = source && s->options.input_set_count == 0;
    info->input_sets = inherits ? source->input_sets : s->options.input_sets;
    info->input_set_count = inherits ? source->input_set_count : s->options.input_set_count;
    for (size_t i = 0, bytes; i < info->input_set_count * model->input_count; i++)
        check(s, ig_check_input(model, i % model->input_count, &info->input_sets[i], &bytes,
                                &s->error));
    bool needs_plans = s->options.targets || s->options.device || info->precision;
    if (info->input_set_count > 0 || !needs_plans || guess_shapes(s))
        return needs_plans;
    info->input_set_count = 0;
    ig_log(&s->logger, INGOT_LOG_WARNING,
           "without input shapes, no kernels are stored and no weights are rounded to float16: %s",
           s->error.message);
    return false;
}

/* ---- Weights ---- */

/* Notes how the plans use the weights, and returns whether they reach the outputs. After one run,
 * each segment has at most one child. */
static bool note_plans(saving *s)
{
    bool is_complete = true;
    for (const ig_specialization *specialization = s->program->specializations; specialization;
         specialization = specialization->next) {
        for (const ig_segment *segment = specialization->first; segment;
             segment = segment->first_child) {
            ig_weight_rounding_note(&s->rounding, segment->plan);
            is_complete &= segment->outputs || segment->first_child;
        }
    }
    return is_complete;
}

static ingot_status prepare_with_data(saving *s)
{
    IG_TRY(ingot_compile(s->model, s->device, &s->compile, &s->program, &s->error));
    IG_TRY(ingot_runner_create(s->program, &s->runner, &s->error));
    for (size_t i = 0; i < s->model->model->input_count; i++)
        IG_TRY(ingot_runner_set_input(s->runner, i, &input_set(s, 0)[i], &s->error));
    return ingot_runner_prepare(s->runner, &s->error);
}

/* GPU and CPU plans differ a little in which weights they keep exact, so both are checked. */
static void find_weights_to_round(saving *s)
{
    use_profile(s, "nvidia-h100");
    check(s, plan_dry_run(s));
    note_plans(s);
    use_cpu(s);
    check(s, plan_dry_run(s));
    if (note_plans(s))
        return;
    release_program(s);
    if (!succeeds(s, prepare_with_data(s)))
        ig_log(
            &s->logger, INGOT_LOG_NOTICE,
            "weights that follow a shape or a branch that depends on the inputs stay float32: %s",
            s->error.message);
    if (s->program)
        note_plans(s);
}

/* ---- Kernels ---- */

static void add_target(saving *s)
{
    const ig_device_properties *properties = &s->device->device->properties;
    bool is_needless = properties->limits.is_cpu || !s->can_plan;
    for (size_t i = 0; i < s->package.targets.count; i++) {
        const ig_package_target *known = &s->package.targets.items[i];
        is_needless |= known->language == properties->code.language &&
                       !strcmp(known->info.profile, properties->name);
    }
    if (is_needless)
        return;
    ingot_status status = plan_dry_run(s);
    /* A larger device of the kind can still run the model, with kernels of its own. */
    if (status == INGOT_LIMIT_EXCEEDED && s->device != s->options.device) {
        ig_log(&s->logger, INGOT_LOG_WARNING, "no kernels are stored for %s: %s", properties->name,
               s->error.message);
        return;
    }
    check(s, status);
    IG_PUSH(&s->arena, s->package.targets, ig_precompile(&s->arena, s->program, &s->options));
}

static void add_targets(saving *s)
{
    for (const char *rest = s->options.targets; rest;) {
        size_t length = strcspn(rest, ",");
        const char *name = ig_format(&s->arena, "%.*s", (int)length, rest);
        rest = rest[length] ? rest + length + 1 : NULL;
        if (strcmp(name, "cpu") == 0)
            continue; /* it needs no kernels */
        use_profile(s, name);
        add_target(s);
    }
    if (s->options.device) {
        ig_retain(&s->options.device->references);
        use_device(s, s->options.device);
        add_target(s);
    }
}

static void list_fp32_nodes(saving *s, const ig_package *source)
{
    IG_LIST(const char *) names = {0};
    for (size_t i = 0; source && i < source->info.fp32_node_count; i++)
        IG_PUSH(&s->arena, names, source->info.fp32_nodes[i]);
    for (size_t i = 0; i < s->compile.fp32_node_count; i++)
        IG_PUSH(&s->arena, names, s->compile.fp32_nodes[i]);
    /* An unknown name would make a package that can never be compiled. */
    ig_find_nodes(&s->arena, s->model->model, names.items, names.count,
                  IG_NEW(&s->arena, bool, s->model->model->nodes.count));
    s->package.info.fp32_nodes = names.items;
    s->package.info.fp32_node_count = names.count;
}

static void save(void *context)
{
    saving *s = context;
    const ig_package *source = s->model->model->package;
    s->package.info.precision = s->compile.precision;
    s->package.info.flags = s->compile.flags;
    if (source) {
        s->package.info.precision |= source->info.precision;
        s->package.info.flags |= source->info.flags;
    }
    list_fp32_nodes(s, source);
    s->can_plan = choose_shapes(s, source ? &source->info : NULL);
    add_targets(s);
    s->rounding.arena = &s->arena;
    if (s->can_plan && s->package.info.precision == INGOT_PRECISION_F16)
        find_weights_to_round(s);
    ig_table rounded = ig_weight_rounding_result(&s->rounding);
    ig_package_write(&s->arena, s->path, s->model->model, &s->package, &rounded);
}

ingot_status ingot_model_save_package(ingot_model *model, const char *path,
                                      const ingot_package_options *options, ingot_error *error)
{
    IG_REQUIRE(model, error);
    IG_REQUIRE(path, error);
    saving s = {.model = model, .path = path};
    IG_TRY(ig_read_options(&s.options, sizeof s.options, options, error));
    IG_TRY(ig_read_compile_options(&s.compile, s.options.compile, error));
    if (s.options.input_set_count > 0 && model->model->input_count > 0)
        IG_REQUIRE(options->input_sets, error);
    if (s.options.debug_level > MAX_DEBUG_LEVEL || s.options.input_set_count > INGOT_MAX_INPUT_SETS)
        return ig_fail(error, INGOT_INVALID_ARGUMENT,
                       "the debug level is %" PRIu32 " and there are %zu sets of inputs; the most "
                       "are %d and %d",
                       s.options.debug_level, s.options.input_set_count, MAX_DEBUG_LEVEL,
                       INGOT_MAX_INPUT_SETS);
    s.logger = (ig_logger){s.options.log, s.options.log_context};
    ingot_status status = ig_protect(&s.arena, save, &s, error);
    use_device(&s, NULL);
    ig_arena_free(&s.arena);
    return status;
}
