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

    /* The kernel at hand. Its steps raise in this arena, which is emptied after each run. */
    ig_arena arena;
    ingot_error error;
    const ig_segment *segment;
    size_t number;
    const ig_group *group;
    void **before;            /* each of its tensors */
    const ig_elements *first; /* what its first run wrote */
    /* The tensors of the findings that it has earned, which are yet to be described. */
    struct suspicion {
        bool is_raised;
        int tensor;
        ingot_difference difference;
    } wrong, overflow, nan, change;
} kernel_check;

static void check(kernel_check *a, ingot_status status)
{
    if (status != INGOT_OK)
        ig_raise_error(&a->arena, &a->error);
}

static ig_location location_of(const kernel_check *a, int tensor)
{
    const ig_group_tensor *t = &a->group->tensors[tensor];
    ig_location location = a->segment->locations[t->storage];
    location.bytes = (uint64_t)t->count * ingot_type_size(t->type);
    return location;
}

static void *read_tensor(kernel_check *a, int tensor)
{
    ig_location location = location_of(a, tensor);
    void *data = ig_alloc(&a->arena, location.bytes, 1);
    check(a, ig_workspace_read(&a->replay.workspace, location, data, &a->error));
    return data;
}

/* Poison shows up an element that the kernel fails to write. */
static void read_operands(kernel_check *a)
{
    a->before = IG_NEW(&a->arena, void *, a->group->tensor_count);
    for (int t = 0; t < a->group->tensor_count; t++) {
        ig_location location = location_of(a, t);
        if (a->group->tensors[t].is_written && !a->group->tensors[t].is_updated)
            check(a, ig_workspace_poison(&a->replay.workspace, location.offset,
                                         location.offset + location.bytes, &a->error));
        a->before[t] = read_tensor(a, t);
    }
}

/* Both of these give the tensors that were written, and no data for the others. */
static const ig_elements *run_on_device(kernel_check *a)
{
    ig_elements *results = IG_NEW(&a->arena, ig_elements, a->group->tensor_count);
    for (int t = 0; t < a->group->tensor_count; t++) {
        if (a->group->tensors[t].is_written)
            check(a, ig_workspace_write(&a->replay.workspace, location_of(a, t), a->before[t],
                                        &a->error));
    }
    check(a, ig_replay_run(&a->replay, a->replay.planned + a->number, 1, &a->error));
    for (int t = 0; t < a->group->tensor_count; t++) {
        if (a->group->tensors[t].is_written)
            results[t] = (ig_elements){a->group->tensors[t].type, read_tensor(a, t)};
    }
    return results;
}

static const ig_elements *run_on_cpu(kernel_check *a, ig_group group)
{
    ig_pool *pool = a->runner->program->device->pool;
    ig_elements *results = IG_NEW(&a->arena, ig_elements, group.tensor_count);
    void **tensors = IG_COPY(&a->arena, void *, a->before, group.tensor_count);
    for (int t = 0; t < group.tensor_count; t++) {
        const ig_group_tensor *own = &group.tensors[t];
        if (!own->is_written)
            continue;
        size_t count = (size_t)own->count, size = ingot_type_size(own->type);
        tensors[t] = own->type == a->group->tensors[t].type
                         ? ig_copy(&a->arena, a->before[t], count, size)
                         : ig_alloc(&a->arena, count, size);
        results[t] = (ig_elements){own->type, tensors[t]};
    }
    group.b_is_packed = false; /* its addresses then find the device's panels */
    const ig_cpu_routine *routine = ig_cpu_prepare(&a->arena, &group, ig_pool_size(pool));
    /* A bad index has failed the whole run already. */
    ig_cpu_run(routine, tensors, ig_alloc(&a->arena, ig_cpu_scratch_bytes(routine), 1), pool);
    ig_raise_if_cancelled(&a->arena);
    return results;
}

/* The group, with float32 wherever it would round to float16. */
static ig_group widened(kernel_check *a)
{
    ig_group group = *a->group;
    ig_group_tensor *tensors =
        IG_COPY(&a->arena, ig_group_tensor, group.tensors, group.tensor_count);
    ig_expr *exprs = IG_COPY(&a->arena, ig_expr, group.exprs, group.expr_count);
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

/* Matrix units round their operands, which the CPU does not. */
static bool overflows_matrix_units(const kernel_check *a)
{
    const ig_launch *launch = a->replay.planned[a->number].launch;
    for (int t = 0; launch && kir_uses_matrices(launch->kernel) && t < a->group->tensor_count;
         t++) {
        const ig_group_tensor *own = &a->group->tensors[t];
        for (int64_t i = 0; own->type == INGOT_FLOAT32 && !own->is_written && i < own->count; i++) {
            double size = fabs(ig_element_at((ig_elements){own->type, a->before[t]}, i));
            if (isfinite(size) && size > IG_FLOAT16_MAX)
                return true;
        }
    }
    return false;
}

static void suspect(struct suspicion *suspicion, int tensor, ingot_difference difference)
{
    if (!suspicion->is_raised && !difference.agrees)
        *suspicion = (struct suspicion){true, tensor, difference};
}

/* Looks at the NaNs and infinities that the device wrote. True if matrix units explain them. */
static bool examine_specials(kernel_check *a, int t, ig_elements expected, ig_elements actual)
{
    const ig_elements *wide = NULL;
    bool are_operands_rounded = false;
    for (int64_t i = 0; ig_type_is_float(actual.type) && i < a->group->tensors[t].count; i++) {
        ingot_difference found = {.index = (uint64_t)i, .actual = ig_element_at(actual, i)};
        if (isfinite(found.actual))
            continue;
        if (!wide) {
            wide = run_on_cpu(a, widened(a));
            are_operands_rounded = overflows_matrix_units(a);
        }
        found.expected = ig_element_at(wide[t], i);
        found.relative_error = isfinite(found.expected) ? INFINITY : 0;
        if (isnan(found.actual))
            suspect(&a->nan, t, found);
        if (isfinite(found.expected) &&
            (are_operands_rounded || !isfinite(ig_element_at(expected, i))))
            suspect(&a->overflow, t, found);
    }
    return are_operands_rounded;
}

/* The CPU also has its own ways to compute functions, which two schedules would share. */
static double tolerance_for(kernel_check *a, int tensor)
{
    double usual = 2 * ig_group_tolerance(a->group, a->group->tensors[tensor].type);
    *a->is_rounded |= usual > 1e-3;
    return usual > 0 && a->options->tolerance > 0 ? a->options->tolerance : usual;
}

static void compare_with_cpu(kernel_check *a, const ig_elements *actual)
{
    const ig_elements *expected = run_on_cpu(a, *a->group);
    for (int t = 0; t < a->group->tensor_count; t++) {
        if (!actual[t].data)
            continue;
        double tolerance = tolerance_for(a, t);
        if (!examine_specials(a, t, expected[t], actual[t]))
            suspect(&a->wrong, t,
                    ig_compare(expected[t], actual[t], a->group->tensors[t].count, tolerance));
    }
}

static void run_again(void *context)
{
    kernel_check *a = context;
    const ig_elements *again = run_on_device(a);
    for (int t = 0; t < a->group->tensor_count; t++) {
        if (again[t].data)
            suspect(&a->change, t,
                    ig_compare(a->first[t], again[t], a->group->tensors[t].count, 0));
    }
}

static bool can_check(const ig_group *group)
{
    return !group->is_partial ||
           (group->store_count == 1 && group->exprs[group->stores[0].expr].kind == IG_EXPR_RESULT);
}

/* The CPU has no routine for a part of an attention, so the device's sums are divided for it. */
static void compare_part(kernel_check *a)
{
    ig_group whole = *a->group;
    whole.is_partial = false;
    whole.zero_nan_rows = true;
    int t = whole.stores[0].tensor;
    int64_t count = whole.tensors[t].count, width = whole.extents[IG_VAR_N];
    int64_t columns = width - IG_PARTIAL_COLUMNS;
    double *means = IG_NEW(&a->arena, double, count);
    for (int64_t row = 0; row < count; row += width) {
        double total = ig_element_at(a->first[t], row + columns + 1);
        for (int64_t i = row; total > 0 && i < row + columns; i++)
            means[i] = ig_element_at(a->first[t], i) / total;
    }
    suspect(&a->wrong, t,
            ig_compare(run_on_cpu(a, whole)[t], (ig_elements){INGOT_FLOAT64, means}, count,
                       tolerance_for(a, t)));
}

static void run_first(void *context)
{
    kernel_check *a = context;
    read_operands(a);
    a->first = run_on_device(a);
    if (!a->group->is_partial)
        compare_with_cpu(a, a->first);
    else if (can_check(a->group))
        compare_part(a);
}

static ingot_status examine_kernel(kernel_check *a, ingot_error *error)
{
    ingot_status status = ig_protect(&a->arena, run_first, a, error);
    ig_arena lasting = a->arena;
    for (uint32_t run = 1; status == INGOT_OK && run < a->options->runs; run++) {
        a->arena = (ig_arena){0};
        status = ig_protect(&a->arena, run_again, a, error);
        ig_arena_free(&a->arena);
    }
    ig_arena_free(&lasting);
    a->arena = (ig_arena){0};
    return status;
}

static void describe(kernel_check *a, const struct suspicion *suspicion,
                     const ingot_finding **result)
{
    if (*result || !suspicion->is_raised)
        return;
    ig_arena *arena = a->report_arena;
    const ig_model *model = ig_runner_model(a->runner);
    const ig_group *group = a->group;
    const ig_launch *launch = a->replay.planned[a->number].launch;
    const char **names = IG_NEW(arena, const char *, group->origin_count);
    /* A tensor that is updated in place has the origin of its last writer. */
    uint32_t stored = a->segment->plan->storages[group->tensors[suspicion->tensor].storage].origin;
    uint32_t origin = IG_NO_ORIGIN;
    for (size_t i = 0; i < group->origin_count; i++) {
        names[i] = ig_model_node_name(model, group->origins[i]);
        origin = i > 0 && origin == stored ? origin : group->origins[i];
    }
    ingot_finding finding = {a->number,
                             ig_group_name(arena, group),
                             ig_format(arena, "%s", launch ? launch->schedule : "native"),
                             ig_model_node_name(model, origin),
                             ig_model_node_op(model, origin),
                             group->origin_count,
                             names,
                             suspicion->difference};
    *result = IG_COPY(arena, ingot_finding, &finding, 1);
}

static void report_kernel(void *context)
{
    kernel_check *a = context;
    ingot_verify_report *report = a->report;
    report->kernel_count++;
    report->unchecked_count += !can_check(a->group);
    report->wrong_count += a->wrong.is_raised;
    describe(a, &a->wrong, &report->wrong);
    describe(a, &a->overflow, &report->overflow);
    describe(a, &a->nan, &report->nan);
    describe(a, &a->change, &report->change);
}

static ingot_status walk(kernel_check *a, ingot_error *error)
{
    for (size_t depth = 0; depth < a->runner->depth; depth++) {
        a->segment = ig_runner_segment(a->runner, depth);
        for (size_t i = 0; i < a->segment->plan->group_count; i++, a->number++) {
            a->group = &a->segment->plan->groups[i];
            a->wrong = a->overflow = a->nan = a->change = (struct suspicion){0};
            IG_TRY(examine_kernel(a, error));
            IG_TRY(ig_protect(a->report_arena, report_kernel, a, error));
        }
    }
    return INGOT_OK;
}

ingot_status ig_check_kernels(ingot_runner *runner, const ingot_verify_options *options,
                              ig_arena *arena, ingot_verify_report *report, bool *is_rounded,
                              ingot_error *error)
{
    IG_TRY(ig_runner_prepare(runner, error));
    kernel_check a = {runner, options, arena, report, .is_rounded = is_rounded};
    ig_dispatch *planned = calloc(runner->dispatch_count + 1, sizeof *planned);
    ingot_status status =
        planned ? ig_replay_open(&a.replay, runner, planned, error) : ig_out_of_memory(error);
    if (status == INGOT_OK)
        status = walk(&a, error);
    ig_replay_close(&a.replay);
    free(planned);
    return status;
}
