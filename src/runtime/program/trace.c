/* Tracing: lowers a model for a specialization's shapes and plans it. The plan is cut into segments
 * wherever lowering needs a value that is known only at run time. */
#include "base/cancel.h"
#include "ops/lower.h"
#include "runtime/program/answers.h"
#include "runtime/program/fp32_nodes.h"
#include "runtime/program/state_layout.h"

typedef struct tracer {
    ig_host host;
    ig_specialization *specialization;
    ig_trace_client client;
    ig_graph *g;
    ig_formula_pool *formulas;
    ig_table given;
    ig_segmenter segmenter;
    ig_segment *current;    /* the latest segment on the way */
    ig_segment *next;       /* the one after it, if that has been planned */
    ig_answer_match answer; /* what `current` read back */
    size_t first_guard;     /* of the next segment */
    size_t depth;
    bool has_stopped;
    bool has_exact_numbers; /* it has read back numbers that cannot be symbols */
    ig_state_layout_builder layout_builder;
} tracer;

/* When each step of planning a segment ended. */
typedef struct plan_times {
    uint64_t start_ns, planned_ns, uploaded_ns, compiled_ns;
} plan_times;

static void log_segment(const ig_specialization *specialization, const ig_segment *segment,
                        const plan_times *times)
{
    ig_log(&specialization->program->device->logger, INGOT_LOG_TRACE,
           "planned %zu kernels in %.2f ms; weights took %.2f ms, and kernels %.2f ms",
           segment->plan->group_count, (double)(times->planned_ns - times->start_ns) / 1e6,
           (double)(times->uploaded_ns - times->planned_ns) / 1e6,
           (double)(times->compiled_ns - times->uploaded_ns) / 1e6);
}

/* Whether kernels take their shapes as parameters. That is slower, but suits a plan that is one of
 * very many: one for each value of a size, or for each iteration of a loop. */
static bool is_parametric(const tracer *t)
{
    enum { MAX_STATIC_DEPTH = 16 };
    const ig_specialization *specialization = t->specialization;
    return (specialization->program->options.flags & INGOT_COMPILE_PARAMETRIC) ||
           specialization->sizes.has_exact_changes || t->formulas->pinned || t->has_exact_numbers ||
           t->depth > MAX_STATIC_DEPTH;
}

/* Plans the segment and uploads its weights. It plans again if a weight overflows float16, which
 * keeps that weight in float32. */
static void plan_and_upload(tracer *t, ig_segment *segment, ig_plan_options options,
                            plan_times *times)
{
    do {
        const ig_fp32_choices *fp32 = ig_program_fp32(t->specialization->program);
        options.fp32_levels = fp32->levels;
        options.fp32_weights = &fp32->weights;
        times->start_ns = ig_now_ns();
        segment->plan = ig_plan_build(&t->specialization->arena, t->g->indices,
                                      segment->roots.items, segment->roots.count, &options);
        times->planned_ns = ig_now_ns();
        segment->locations = ig_place_storages(t->specialization, t->g->indices, segment->plan);
        times->uploaded_ns = ig_now_ns();
    } while (!segment->locations);
}

static bool try_plan(tracer *t, ig_segment *segment, bool binds_each_tensor, bool stores_half)
{
    ig_specialization *specialization = t->specialization;
    const ingot_compile_options *chosen = &specialization->program->options;
    ig_plan_options options = {.limits = ig_program_limits(specialization->program),
                               .stores_half = stores_half,
                               .no_fusion = chosen->flags & INGOT_COMPILE_NO_FUSION,
                               .no_split_sums = chosen->flags & INGOT_COMPILE_NO_SPLIT_SUMS,
                               .is_parametric = is_parametric(t),
                               .binds_each_tensor = binds_each_tensor,
                               .given = &t->given,
                               .kept = &specialization->folds.kept,
                               .state_buffers = segment->state_buffers,
                               .first_free = segment->first_free};
    plan_times times;
    plan_and_upload(t, segment, options, &times);
    bool fits = ig_prepare_dispatches(specialization, segment, options.is_parametric);
    times.compiled_ns = ig_now_ns();
    ig_progress_begin(INGOT_STAGE_PLANNING, 0);
    log_segment(specialization, segment, &times);
    return fits;
}

/* Each attempt needs fewer bindings than the one before. The last gives up float16, and with it the
 * binding for overflow checks. */
static void plan(tracer *t, ig_segment *segment)
{
    ingot_program *program = t->specialization->program;
    bool is_f16 = program->options.precision == INGOT_PRECISION_F16 &&
                  !ig_program_fp32(program)->is_whole_model;
    if (try_plan(t, segment, false, is_f16) || try_plan(t, segment, true, is_f16) ||
        (is_f16 && try_plan(t, segment, true, false)))
        return;
    const ig_limits *limits = ig_program_limits(t->specialization->program);
    ig_raise(&t->specialization->arena, INGOT_LIMIT_EXCEEDED,
             "one operator's tensors do not fit this device's %" PRIu32 " bindings of %" PRIu64
             " MiB",
             limits->max_bindings, limits->max_binding_bytes >> 20);
}

/* `draft` has the roots, and for a last segment what ig_state_layout_end fills in. */
static ig_segment *add_segment(tracer *t, const ig_segment *draft)
{
    ig_specialization *specialization = t->specialization;
    ig_segment *segment = IG_COPY(&specialization->arena, ig_segment, draft, 1);
    _Atomic(ig_segment *) *siblings =
        t->current ? &t->current->first_child : &specialization->first;
    segment->answer = t->answer;
    segment->may_draw = t->host.random.is_used;
    segment->first_free = t->current ? t->current->plan->results_end : specialization->inputs_end;
    plan(t, segment);
    if (segment->outputs) {
        segment->commit = ig_state_layout_commit(&t->layout_builder, segment);
        if (segment->commit)
            plan(t, segment->commit);
        pthread_mutex_lock(&specialization->program->mutex);
        specialization->program->plan_count++;
        pthread_mutex_unlock(&specialization->program->mutex);
    }
    segment->guard_count = t->formulas->guards.count - t->first_guard;
    if (segment->guard_count > 0)
        segment->guards = IG_COPY(&specialization->arena, ig_size_guard,
                                  t->formulas->guards.items + t->first_guard, segment->guard_count);
    while (*siblings)
        siblings = &(*siblings)->next_sibling;
    *siblings = segment;
    return segment;
}

static const void *fold(ig_host *host, ig_value *value)
{
    tracer *t = (tracer *)host;
    return ig_fold_new(t->g, t->specialization->program->device->pool, &t->specialization->folds,
                       value);
}

/* The answer as a value, with a new symbol for each element that varies. */
static ig_value *take_answer(tracer *t, const ig_value *value, const void *answer)
{
    /* It is raised where a size turns out larger. */
    enum { FIRST_BOUND = 64 };
    if (!t->answer.varying)
        return ig_value_data(t->g, value->type, value->count, answer);
    ig_size *sizes = IG_NEW(t->g->arena, ig_size, value->count);
    for (int64_t i = 0; i < value->count; i++) {
        int64_t now = ig_scalar_load(value->type, answer, i).integer;
        sizes[i] = t->answer.varying & IG_BIT(i) ? ig_new_symbol(t->formulas, now, FIRST_BOUND)
                                                 : ig_fixed_size(now);
    }
    return ig_value_sizes(t->g, value->type, value->count, sizes, value->count);
}

static void follow_answer(tracer *t, const ig_value *value, const void *answer)
{
    ig_specialization *specialization = t->specialization;
    size_t first = t->formulas->symbol_count;
    bool has_symbols = !specialization->is_exact && ig_may_be_symbols(value) &&
                       first + (size_t)value->count <= IG_MAX_SYMBOLS;
    uint32_t varying = 0;
    t->next = ig_specialization_next(specialization, t->current, answer, t->client.symbols);
    if (t->next)
        varying = t->next->answer.varying;
    else if (has_symbols)
        varying = ig_observe_answer(specialization->program, t->g->arena, t->depth, value, answer);
    t->answer = ig_match_answer(t->current, answer, varying, first, t->client.symbols);
    t->has_exact_numbers |= !has_symbols && value->type != INGOT_BOOL;
    t->first_guard = t->formulas->guards.count;
}

static ig_value *fetch(ig_host *host, ig_value *value, ig_value *const *live, size_t live_count)
{
    tracer *t = (tracer *)host;
    ig_arena *arena = t->g->arena;
    ig_segment *segment = t->next;
    if (!segment)
        segment = add_segment(t, &(ig_segment){.roots = ig_choose_segment_roots(
                                                   &t->segmenter, value, live, live_count)});
    t->has_stopped = !t->client.run;
    if (t->has_stopped)
        ig_raise(arena, INGOT_INVALID_INPUT, "the rest of the plan depends on the inputs' values");
    const void *answer;
    ingot_error error;
    if (t->client.run(t->client.context, t->depth++, segment, &answer, &error) != INGOT_OK)
        ig_raise_error(arena, &error);
    for (size_t i = 0; i < segment->roots.count; i++)
        ig_table_put(arena, &t->given, segment->roots.items[i]->key,
                     &segment->locations[segment->plan->results[i]].offset);
    t->current = segment;
    follow_answer(t, value, answer);
    return take_answer(t, value, answer);
}

static const ig_tensor **make_inputs(tracer *t)
{
    const ig_dynamic_axes *sizes = &t->specialization->sizes;
    ig_size symbols[IG_MAX_INPUT_SYMBOLS];
    t->formulas = IG_COPY(t->g->arena, ig_formula_pool,
                          (&(ig_formula_pool){.arena = t->g->arena, .origin = &t->g->origin}), 1);
    for (size_t i = 0; i < sizes->count; i++)
        symbols[i] =
            ig_size_fit(ig_new_symbol(t->formulas, t->client.symbols[i], sizes->symbols[i].bound));
    t->layout_builder = (ig_state_layout_builder){.specialization = t->specialization,
                                                  .g = t->g,
                                                  .given = &t->given,
                                                  .revision = t->client.revision};
    ig_state_layout_begin(&t->layout_builder, symbols);
    return t->layout_builder.inputs;
}

/* An axis that an operator needs as a number gains nothing from its padding. */
static void learn_pinned_axes(const tracer *t)
{
    const ig_specialization *specialization = t->specialization;
    ingot_program *program = specialization->program;
    const ig_model *model = program->model->model;
    pthread_mutex_lock(&program->mutex);
    const ig_input_symbol *first =
        ig_pin_dynamic_axes(program, &specialization->sizes, t->formulas->pinned);
    pthread_mutex_unlock(&program->mutex);
    if (first)
        ig_log(&program->device->logger, specialization->links ? INGOT_LOG_NOTICE : INGOT_LOG_TRACE,
               "each size of axis %" PRId64
               " of input '%s' needs a plan of its own, because of %s '%s'",
               first->axis, model->inputs[first->input].name,
               ig_model_node_op(model, t->formulas->pinned_by),
               ig_model_node_name(model, t->formulas->pinned_by));
}

static void trace(void *context)
{
    tracer *t = context;
    ig_specialization *specialization = t->specialization;
    ig_arena *arena = &specialization->arena;
    const ig_model *model = specialization->program->model->model;
    ig_graph *g = t->g = ig_graph_create(arena, NULL);
    t->segmenter = (ig_segmenter){.g = g, .given = &t->given, .kept = &specialization->folds.kept};
    t->next = ig_specialization_next(specialization, NULL, NULL, t->client.symbols);
    const ig_tensor **inputs = make_inputs(t);
    const ig_tensor **outputs =
        IG_NEW(arena, const ig_tensor *, model->output_count + model->state_count);
    t->host.random.key = specialization->may_draw ? inputs[ig_random_slot(model)] : NULL;
    t->host.node_results = IG_NEW(arena, const ig_tensor *, model->nodes.count);
    uint64_t start = ig_now_ns();
    ig_lower(g, model, inputs, outputs, &t->host);
    ig_log(&specialization->program->device->logger, INGOT_LOG_TRACE,
           "lowered to %zu values in %.2f ms", g->values.count,
           (double)(ig_now_ns() - start) / 1e6);
    for (size_t i = 0; i < model->output_count; i++) {
        g->origin = outputs[i]->value->origin;
        const ig_texel_map *map =
            ig_specialization_texel_map(specialization, model->input_count + i);
        if (map)
            outputs[i] = ig_to_texels(g, outputs[i], map, model->outputs[i].name);
    }
    ig_segment draft = {.node_results = t->host.node_results};
    ig_state_layout_end(&t->layout_builder, outputs, &draft);
    t->current = t->next ? t->next : add_segment(t, &draft);
    learn_pinned_axes(t);
}

typedef struct planner_loan {
    ingot_program *program;
    ig_planner *planner;
} planner_loan;

/* A trace inside another could wait for a thread that waits for the outer one. */
static void borrow_planner(void *context)
{
    planner_loan *loan = context;
    ingot_program *program = loan->program;
    for (ig_planner *planner = program->planners; planner; planner = planner->next) {
        if (!planner->is_busy)
            loan->planner = planner;
        else if (pthread_equal(planner->thread, pthread_self()))
            ig_raise(&program->arena, INGOT_INVALID_ARGUMENT,
                     "a callback or signal handler cannot use the program whose call it "
                     "interrupted");
    }
    if (!loan->planner) {
        loan->planner = IG_NEW(&program->arena, ig_planner, 1);
        loan->planner->next = program->planners;
        program->planners = loan->planner;
    }
    loan->planner->is_busy = true;
    loan->planner->thread = pthread_self();
}

static ingot_status trace_under_lock(tracer *t, ig_planner *planner, ingot_error *error)
{
    ig_specialization *specialization = t->specialization;
    IG_TRY(ig_lock_take(&specialization->lock, error));
    specialization->planner = planner;
    specialization->arena.is_cancellable = true;
    specialization->trace_count++;
    ingot_status status = ig_protect(&specialization->arena, trace, t, error);
    specialization->arena.is_cancellable = false;
    ig_specialization_measure(specialization);
    ig_lock_release(&specialization->lock);
    return status;
}

ingot_status ig_specialization_trace(ig_specialization *specialization,
                                     const ig_trace_client *client, const ig_segment **last,
                                     ingot_error *error)
{
    tracer t = {.host = {.fold = fold,
                         .fetch = fetch,
                         .max_iterations = specialization->program->options.max_iterations},
                .specialization = specialization,
                .client = *client};
    ingot_error raised;
    IG_TRY(ig_check_cancel(error));
    ingot_program *program = specialization->program;
    planner_loan loan = {.program = program};
    IG_TRY(ig_program_protect(program, borrow_planner, &loan, error));
    ig_progress_begin(INGOT_STAGE_PLANNING, 0);
    ingot_status status = trace_under_lock(&t, loan.planner, &raised);
    ig_progress_begin(INGOT_STAGE_DONE, 0);
    pthread_mutex_lock(&program->mutex);
    loan.planner->is_busy = false;
    pthread_mutex_unlock(&program->mutex);
    *last = t.current;
    if (status == INGOT_OK || t.has_stopped)
        return INGOT_OK;
    return ig_fail(error, status, "%s", raised.message);
}
