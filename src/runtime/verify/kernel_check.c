/* Checks each kernel of a plan against the CPU, and looks for float16 overflows, NaNs and results
 * that change from run to run. */
#include "runtime/verify/kernel_check.h"

#include <math.h>
#include <stdlib.h>

#include "base/type.h"
#include "cpu/cpu.h"
#include "runtime/replay/compare.h"
#include "runtime/replay/replay.h"

typedef struct kernel_check {
    ingot_runner *runner;
    const ingot_verify_options *options;
    ig_arena *report_arena;
    ingot_verify_report *report;
    bool *is_rounded;
    ig_replay replay;

    /* The kernel being checked. Its steps raise in this arena, which is emptied after each run. */
    ig_arena arena;
    ingot_error error;
    const ig_segment *segment;
    size_t number;
    const ig_group *group;
    void **before;            /* each of its tensors */
    const ig_elements *first; /* what its first run wrote */
    /* The first tensor that shows each kind of problem in this kernel, to be added to the
     * report. */
    struct suspicion {
        bool is_raised;
        int tensor;
        ingot_difference difference;
    } wrong, overflow, nan, change;
} kernel_check;

static void check(kernel_check *kc, ingot_status status)
{
    if (status != INGOT_OK)
        ig_raise_error(&kc->arena, &kc->error);
}

static ig_location location_of(const kernel_check *kc, int tensor)
{
    const ig_group_tensor *t = &kc->group->tensors[tensor];
    ig_location location = kc->segment->locations[t->storage];
    location.bytes = (uint64_t)t->count * ingot_type_size(t->type);
    return location;
}

static void *read_tensor(kernel_check *kc, int tensor)
{
    ig_location location = location_of(kc, tensor);
    void *data = ig_alloc(&kc->arena, location.bytes, 1);
    check(kc, ig_workspace_read(&kc->replay.workspace, location, data, &kc->error));
    return data;
}

/* Poison shows up an element that the kernel fails to write. */
static void read_operands(kernel_check *kc)
{
    kc->before = IG_NEW(&kc->arena, void *, kc->group->tensor_count);
    for (int t = 0; t < kc->group->tensor_count; t++) {
        ig_location location = location_of(kc, t);
        if (kc->group->tensors[t].is_written && !kc->group->tensors[t].is_updated)
            check(kc, ig_workspace_poison(&kc->replay.workspace, location.offset,
                                          location.offset + location.bytes, &kc->error));
        kc->before[t] = read_tensor(kc, t);
    }
}

/* This and run_on_cpu return the tensors that were written, with null data for the others. */
static const ig_elements *run_on_device(kernel_check *kc)
{
    ig_elements *results = IG_NEW(&kc->arena, ig_elements, kc->group->tensor_count);
    for (int t = 0; t < kc->group->tensor_count; t++) {
        if (kc->group->tensors[t].is_written)
            check(kc, ig_workspace_write(&kc->replay.workspace, location_of(kc, t), kc->before[t],
                                         &kc->error));
    }
    check(kc, ig_replay_run(&kc->replay, kc->replay.planned + kc->number, 1, &kc->error));
    for (int t = 0; t < kc->group->tensor_count; t++) {
        if (kc->group->tensors[t].is_written)
            results[t] = (ig_elements){kc->group->tensors[t].type, read_tensor(kc, t)};
    }
    return results;
}

static const ig_elements *run_on_cpu(kernel_check *kc, ig_group group)
{
    ig_pool *pool = kc->runner->program->device->pool;
    ig_elements *results = IG_NEW(&kc->arena, ig_elements, group.tensor_count);
    void **tensors = IG_COPY(&kc->arena, void *, kc->before, group.tensor_count);
    for (int t = 0; t < group.tensor_count; t++) {
        const ig_group_tensor *own = &group.tensors[t];
        if (!own->is_written)
            continue;
        size_t count = (size_t)own->count, size = ingot_type_size(own->type);
        tensors[t] = own->type == kc->group->tensors[t].type
                         ? ig_copy(&kc->arena, kc->before[t], count, size)
                         : ig_alloc(&kc->arena, count, size);
        results[t] = (ig_elements){own->type, tensors[t]};
    }
    group.b_is_packed = false; /* so the CPU reads B in the device's packed layout */
    const ig_cpu_routine *routine = ig_cpu_prepare(&kc->arena, &group, ig_pool_size(pool));
    /* A bad index has failed the whole run already. */
    ig_cpu_run(routine, tensors, ig_alloc(&kc->arena, ig_cpu_scratch_bytes(routine), 1), pool);
    ig_raise_if_cancelled(&kc->arena);
    return results;
}

/* The group, with float32 wherever it would round to float16. */
static ig_group widened(kernel_check *kc)
{
    ig_group group = *kc->group;
    ig_group_tensor *tensors =
        IG_COPY(&kc->arena, ig_group_tensor, group.tensors, group.tensor_count);
    ig_expr *exprs = IG_COPY(&kc->arena, ig_expr, group.exprs, group.expr_count);
    for (int i = 0; i < group.store_count; i++) {
        ig_group_tensor *stored = &tensors[group.stores[i].tensor];
        if (stored->type == INGOT_FLOAT16 && !stored->is_updated)
            stored->type = INGOT_FLOAT32;
    }
    for (int i = 0; i < group.expr_count; i++)
        exprs[i].target = exprs[i].target == INGOT_FLOAT16 ? INGOT_FLOAT32 : exprs[i].target;
    group.tensors = tensors;
    group.exprs = exprs;
    return group;
}

/* Tensor cores round their operands to float16, which the CPU does not. */
static bool overflows_tensor_cores(const kernel_check *kc)
{
    const ig_launch *launch = kc->replay.planned[kc->number].launch;
    for (int t = 0; launch && kir_uses_matrices(launch->kernel) && t < kc->group->tensor_count;
         t++) {
        const ig_group_tensor *own = &kc->group->tensors[t];
        for (int64_t i = 0; own->type == INGOT_FLOAT32 && !own->is_written && i < own->count; i++) {
            double size = fabs(ig_element_at((ig_elements){own->type, kc->before[t]}, i));
            if (isfinite(size) && size > IG_FLOAT16_MAX)
                return true;
        }
    }
    return false;
}

static void suspect(struct suspicion *suspicion, int tensor, ingot_difference difference)
{
    if (!suspicion->is_raised && !difference.agrees)
        *suspicion =
            (struct suspicion){.is_raised = true, .tensor = tensor, .difference = difference};
}

/* Examines the NaNs and infinities that the device wrote. Returns true if the tensor cores'
 * rounding of their operands explains them. */
static bool examine_specials(kernel_check *kc, int t, ig_elements expected, ig_elements actual)
{
    const ig_elements *wide = NULL;
    bool are_operands_rounded = false;
    for (int64_t i = 0; ig_type_is_float(actual.type) && i < kc->group->tensors[t].count; i++) {
        ingot_difference found = {.index = (uint64_t)i, .actual = ig_element_at(actual, i)};
        if (isfinite(found.actual))
            continue;
        if (!wide) {
            wide = run_on_cpu(kc, widened(kc));
            are_operands_rounded = overflows_tensor_cores(kc);
        }
        found.expected = ig_element_at(wide[t], i);
        found.relative_error = isfinite(found.expected) ? INFINITY : 0;
        if (isnan(found.actual))
            suspect(&kc->nan, t, found);
        if (isfinite(found.expected) &&
            (are_operands_rounded || !isfinite(ig_element_at(expected, i))))
            suspect(&kc->overflow, t, found);
    }
    return are_operands_rounded;
}

/* Twice the tolerance between two schedules, because the CPU also has its own math functions. */
static double tolerance_for(kernel_check *kc, int tensor)
{
    double usual = 2 * ig_group_tolerance(kc->group, kc->group->tensors[tensor].type);
    const double loosest_for_float32 = 1e-3;
    *kc->is_rounded |= usual > loosest_for_float32;
    return usual > 0 && kc->options->tolerance > 0 ? kc->options->tolerance : usual;
}

static void compare_with_cpu(kernel_check *kc, const ig_elements *actual)
{
    const ig_elements *expected = run_on_cpu(kc, *kc->group);
    for (int t = 0; t < kc->group->tensor_count; t++) {
        if (!actual[t].data)
            continue;
        double tolerance = tolerance_for(kc, t);
        if (!examine_specials(kc, t, expected[t], actual[t]))
            suspect(&kc->wrong, t,
                    ig_compare(expected[t], actual[t], kc->group->tensors[t].count, tolerance));
    }
}

static void run_again(void *context)
{
    kernel_check *kc = context;
    const ig_elements *again = run_on_device(kc);
    for (int t = 0; t < kc->group->tensor_count; t++) {
        if (again[t].data)
            suspect(&kc->change, t,
                    ig_compare(kc->first[t], again[t], kc->group->tensors[t].count, 0));
    }
}

static bool can_check(const ig_group *group)
{
    return !group->is_partial ||
           (group->store_count == 1 && group->exprs[group->stores[0].expr].kind == IG_EXPR_RESULT);
}

/* The CPU has no routine for one part of a split attention. So this normalises the device's partial
 * sums, and compares them with the CPU's whole attention over the same keys. */
static void compare_part(kernel_check *kc)
{
    ig_group whole = *kc->group;
    whole.is_partial = false;
    whole.zero_nan_rows = true;
    int t = whole.stores[0].tensor;
    int64_t count = whole.tensors[t].count, width = whole.extents[IG_VAR_N];
    int64_t columns = width - IG_PARTIAL_COLUMNS;
    double *means = IG_NEW(&kc->arena, double, count);
    for (int64_t row = 0; row < count; row += width) {
        double total = ig_element_at(kc->first[t], row + columns + 1);
        for (int64_t i = row; total > 0 && i < row + columns; i++)
            means[i] = ig_element_at(kc->first[t], i) / total;
    }
    suspect(&kc->wrong, t,
            ig_compare(run_on_cpu(kc, whole)[t], (ig_elements){INGOT_FLOAT64, means}, count,
                       tolerance_for(kc, t)));
}

static void run_first(void *context)
{
    kernel_check *kc = context;
    read_operands(kc);
    kc->first = run_on_device(kc);
    if (!kc->group->is_partial)
        compare_with_cpu(kc, kc->first);
    else if (can_check(kc->group))
        compare_part(kc);
}

static ingot_status examine_kernel(kernel_check *kc, ingot_error *error)
{
    ingot_status status = ig_protect(&kc->arena, run_first, kc, error);
    ig_arena lasting = kc->arena;
    for (uint32_t run = 1; status == INGOT_OK && run < kc->options->runs; run++) {
        kc->arena = (ig_arena){0};
        status = ig_protect(&kc->arena, run_again, kc, error);
        ig_arena_free(&kc->arena);
    }
    ig_arena_free(&lasting);
    kc->arena = (ig_arena){0};
    return status;
}

static void describe(kernel_check *kc, const struct suspicion *suspicion,
                     const ingot_finding **result)
{
    if (*result || !suspicion->is_raised)
        return;
    ig_arena *arena = kc->report_arena;
    const ig_model *model = ig_runner_model(kc->runner);
    const ig_group *group = kc->group;
    const ig_launch *launch = kc->replay.planned[kc->number].launch;
    const char **names = IG_NEW(arena, const char *, group->origin_count);
    /* A tensor that is updated in place has the origin of its last writer. */
    uint32_t stored = kc->segment->plan->storages[group->tensors[suspicion->tensor].storage].origin;
    uint32_t origin = IG_NO_ORIGIN;
    for (size_t i = 0; i < group->origin_count; i++) {
        names[i] = ig_model_node_name(model, group->origins[i]);
        origin = i > 0 && origin == stored ? origin : group->origins[i];
    }
    ingot_finding finding = {.dispatch = kc->number,
                             .kernel = ig_group_name(arena, group),
                             .schedule =
                                 ig_format(arena, "%s", launch ? launch->schedule : "native"),
                             .node = ig_model_node_name(model, origin),
                             .op = ig_model_node_op(model, origin),
                             .node_count = group->origin_count,
                             .node_names = names,
                             .difference = suspicion->difference};
    *result = IG_COPY(arena, ingot_finding, &finding, 1);
}

static void report_kernel(void *context)
{
    kernel_check *kc = context;
    ingot_verify_report *report = kc->report;
    report->kernel_count++;
    report->unchecked_count += !can_check(kc->group);
    report->wrong_count += kc->wrong.is_raised;
    describe(kc, &kc->wrong, &report->wrong);
    describe(kc, &kc->overflow, &report->overflow);
    describe(kc, &kc->nan, &report->nan);
    describe(kc, &kc->change, &report->change);
}

static ingot_status walk(kernel_check *kc, ingot_error *error)
{
    for (size_t depth = 0; depth < kc->runner->depth; depth++) {
        kc->segment = ig_runner_segment(kc->runner, depth);
        for (size_t i = 0; i < kc->segment->plan->group_count; i++, kc->number++) {
            kc->group = &kc->segment->plan->groups[i];
            kc->wrong = kc->overflow = kc->nan = kc->change = (struct suspicion){0};
            IG_TRY(examine_kernel(kc, error));
            IG_TRY(ig_protect(kc->report_arena, report_kernel, kc, error));
        }
    }
    return INGOT_OK;
}

ingot_status ig_check_kernels(ingot_runner *runner, const ingot_verify_options *options,
                              ig_arena *arena, ingot_verify_report *report, bool *is_rounded,
                              ingot_error *error)
{
    IG_TRY(ig_runner_prepare(runner, error));
    kernel_check kc = {.runner = runner,
                       .options = options,
                       .report_arena = arena,
                       .report = report,
                       .is_rounded = is_rounded};
    ig_dispatch *planned = calloc(runner->dispatch_count + 1, sizeof *planned);
    ingot_status status =
        planned ? ig_replay_open(&kc.replay, runner, planned, error) : ig_out_of_memory(error);
    if (status == INGOT_OK)
        status = walk(&kc, error);
    ig_replay_close(&kc.replay);
    free(planned);
    return status;
}
