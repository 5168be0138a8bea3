/* Tracing: lowers a model for a specialization's shapes and plans it. The plan is cut into segments
 * wherever lowering needs a value that is known only at run time. */
#include "base/cancel.h"
#include "ops/lower.h"
#include "runtime/program/fp32_nodes.h"
#include "runtime/program/state_layout.h"

typedef struct tracer {
    ig_host host;
    ig_specialization *specialization;
    ig_segment_runner run;
    void *context;
    ig_graph *g;
    ig_table given;
    ig_segmenter segmenter;
    ig_segment *current; /* the latest segment on the way */
    ig_key answer;       /* what it read back */
    size_t depth;
    bool has_stopped;
    bool has_read_numbers; /* it has read back more than branch conditions */
    ig_state_layout_builder layout_builder;
} tracer;

static ig_key answer_key(const ig_segment *segment, const void *answer)
{
    return segment ? ig_key_of(answer, ig_segment_result(segment, 0).bytes) : (ig_key){0};
}

static ig_segment *find_child(const ig_specialization *specialization, const ig_segment *parent,
                              ig_key answer)
{
    ig_segment *child = parent ? parent->first_child : specialization->first;
    while (child && !ig_key_equal(child->answer, answer))
        child = child->next_sibling;
    return child;
}

const ig_segment *ig_specialization_next(ig_specialization *specialization,
                                         const ig_segment *parent, const void *answer)
{
    return find_child(specialization, parent, answer_key(parent, answer));
}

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

/* Whether kernels take their shapes as parameters. After a value has been read back, shapes may
 * differ on every run. But a decoding plan serves many tokens, one at a time, so it is worth static
 * kernels. */
static bool uses_dynamic_shapes(const tracer *t)
{
    const ig_specialization *specialization = t->specialization;
    if (specialization->program->options.flags & INGOT_COMPILE_PARAMETRIC)
        return true;
    if (specialization->state_layout && specialization->state_layout->step == 1)
        return t->has_read_numbers;
    return !specialization->is_declared || t->depth > 0;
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
                               .has_dynamic_shapes = uses_dynamic_shapes(t),
                               .binds_each_tensor = binds_each_tensor,
                               .given = &t->given,
                               .kept = &specialization->folds.kept,
                               .state_buffers = segment->state_buffers,
                               .first_free = segment->first_free};
    plan_times times;
    plan_and_upload(t, segment, options, &times);
    bool fits = ig_prepare_dispatches(specialization, segment, options.has_dynamic_shapes);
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
    segment->next_sibling = *siblings;
    segment->first_free = t->current ? t->current->plan->results_end : specialization->inputs_end;
    plan(t, segment);
    if (segment->outputs) {
        segment->commit = ig_state_layout_commit(&t->layout_builder, segment, &t->given);
        if (segment->commit)
            plan(t, segment->commit);
        pthread_mutex_lock(&specialization->program->mutex);
        specialization->program->plan_count++;
        pthread_mutex_unlock(&specialization->program->mutex);
    }
    *siblings = segment;
    return segment;
}

static const void *fold(ig_host *host, ig_value *value)
{
    tracer *t = (tracer *)host;
    return ig_fold_new(t->g, t->specialization->program->device->pool, &t->specialization->folds,
                       value);
}

static const void *fetch(ig_host *host, ig_value *value, ig_value *const *live, size_t live_count)
{
    tracer *t = (tracer *)host;
    ig_arena *arena = t->g->arena;
    ig_segment *segment = find_child(t->specialization, t->current, t->answer);
    if (!segment)
        segment = add_segment(t, &(ig_segment){.roots = ig_choose_segment_roots(
                                                   &t->segmenter, value, live, live_count)});
    t->has_stopped = !t->run;
    if (t->has_stopped)
        ig_raise(arena, INGOT_INVALID_INPUT, "the rest of the plan depends on the inputs' values");
    const void *answer;
    ingot_error error;
    if (t->run(t->context, t->depth++, segment, &answer, &error) != INGOT_OK)
        ig_raise_error(arena, &error);
    for (size_t i = 0; i < segment->roots.count; i++)
        ig_table_put(arena, &t->given, segment->roots.items[i]->key,
                     &segment->locations[segment->plan->results[i]].offset);
    t->has_read_numbers |= value->type != INGOT_BOOL;
    t->current = segment;
    t->answer = answer_key(segment, answer);
    return ig_copy(arena, answer, (size_t)value->count, ingot_type_size(value->type));
}

static const ig_tensor **make_inputs(tracer *t)
{
    ig_specialization *specialization = t->specialization;
    size_t count = ig_slot_count(specialization),
           input_count = specialization->program->model->model->input_count;
    const ig_tensor **inputs = IG_NEW(&specialization->arena, const ig_tensor *, count);
    for (size_t i = 0; i < count; i++) {
        int64_t extents[4];
        ingot_tensor input = ig_slot_tensor(specialization, i, extents);
        ig_expect_within_limits(t->g, (size_t)input.rank, input.shape);
        inputs[i] = ig_input(t->g, input.type, input.rank, input.shape, i);
        ig_table_put(&specialization->arena, &t->given, inputs[i]->value->key,
                     &specialization->input_locations[i].offset);
        const ig_texel_map *map =
            i < input_count ? ig_specialization_texel_map(specialization, i) : NULL;
        if (map)
            inputs[i] = ig_from_texels(t->g, inputs[i], map, &specialization->inputs[i]);
    }
    ig_state_layout_begin(&t->layout_builder, t->g, inputs);
    return inputs;
}

static void trace(void *context)
{
    tracer *t = context;
    ig_specialization *specialization = t->specialization;
    ig_arena *arena = &specialization->arena;
    const ig_model *model = specialization->program->model->model;
    ig_graph *g = t->g = ig_graph_create(arena, NULL);
    t->segmenter = (ig_segmenter){.g = g, .given = &t->given, .kept = &specialization->folds.kept};
    const ig_tensor **inputs = make_inputs(t);
    const ig_tensor **outputs =
        IG_NEW(arena, const ig_tensor *, model->output_count + model->state_count);
    t->host.growth = specialization->state_layout ? &t->layout_builder.growth : NULL;
    t->host.random.key = specialization->may_draw ? inputs[ig_random_slot(specialization)] : NULL;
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
        if (map && ig_growth_facts(t->host.growth, outputs[i])->axes)
            ig_unsupported(g, "output '%s' is an image", model->outputs[i].name);
        if (map)
            outputs[i] = ig_to_texels(g, outputs[i], map, model->outputs[i].name);
    }
    ig_segment draft = {.node_results = t->host.node_results};
    ig_segment *last = find_child(specialization, t->current, t->answer);
    ig_state_layout_end(&t->layout_builder, outputs, &draft);
    t->current = last ? last : add_segment(t, &draft);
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

ingot_status ig_specialization_trace(ig_specialization *specialization, ig_segment_runner run,
                                     void *context, ig_revision *revision, const ig_segment **last,
                                     ingot_error *error)
{
    tracer t = {.host = {.fold = fold,
                         .fetch = fetch,
                         .max_iterations = specialization->program->options.max_iterations},
                .specialization = specialization,
                .run = run,
                .context = context,
                .layout_builder = {.specialization = specialization, .revision = revision}};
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
    if (revision)
        revision->cut = t.layout_builder.growth.cut;
    if (status == INGOT_OK || t.has_stopped)
        return INGOT_OK;
    return ig_fail(error, status, "%s", raised.message);
}
