/* Scans, such as cumulative sums. A task walks some rows and columns along all of K, keeping 64-bit
 * totals. */
#include "cpu/block.h"

enum { TASK_ELEMENTS = 4 << 10, WIDEST_TASK = 256 };

static const uint64_t shared_vars = IG_BIT(IG_VAR_M) | IG_BIT(IG_VAR_N);

typedef struct scan_plan {
    const ig_group *group;
    ig_block elements, keys, results; /* the results replace the elements */
    size_t carried; /* the last totals and key of the block before, which had a single row */
} scan_plan;

static void combine(ig_op op, ingot_type type, ig_scalar *own, const ig_scalar *before,
                    int64_t count)
{
    if (op != IG_OP_ADD) {
        for (int64_t i = 0; i < count; i++)
            own[i] = ig_scalar_apply(op, type, (ig_scalar[]){before[i], own[i]});
    } else if (type == INGOT_FLOAT64) {
        for (int64_t i = 0; i < count; i++)
            own[i].real += before[i].real;
    } else {
        for (int64_t i = 0; i < count; i++)
            own[i].integer = (int64_t)((uint64_t)own[i].integer + (uint64_t)before[i].integer);
    }
}

static void scan_block(const scan_plan *plan, ig_frame *frame, const ig_range *ranges)
{
    ig_scalar *elements = ig_block_run(&plan->elements, frame, ranges);
    const int32_t *keys = ig_block_run(&plan->keys, frame, ranges);
    ig_scalar *carried = (ig_scalar *)(frame->locals + plan->carried);
    const int64_t *strides = plan->elements.strides, columns = ranges[IG_VAR_N].count;
    for (int64_t row = 0; row < ranges[IG_VAR_M].count; row++) {
        const ig_scalar *before = ranges[IG_VAR_K].first > 0 ? carried : NULL;
        int64_t key_before = carried[columns].integer;
        for (int64_t k = 0; k < ranges[IG_VAR_K].count; k++) {
            ig_scalar *own = elements + row * strides[IG_VAR_M] + k * strides[IG_VAR_K];
            int32_t key = keys[row * plan->keys.strides[IG_VAR_M] + k];
            if (before && key == key_before)
                combine(plan->group->op, plan->elements.type, own, before, columns);
            before = own;
            key_before = key;
        }
        for (int64_t column = 0; before && column < columns; column++)
            carried[column] = before[column];
        carried[columns].integer = key_before;
    }
    ig_block_run(&plan->results, frame, ranges);
}

static void run_task(const void *context, ig_frame *frame, int64_t task)
{
    const scan_plan *plan = context;
    int64_t k = plan->group->extents[IG_VAR_K], span = plan->elements.spans[IG_VAR_K];
    ig_range ranges[IG_VAR_GATHERED];
    ig_task_ranges(plan->group, plan->elements.spans, shared_vars, task, ranges);
    for (int64_t i = 0; i * span < k; i++) {
        ranges[IG_VAR_K] = ig_block_range(k, span, i);
        scan_block(plan, frame, ranges);
    }
}

void ig_prepare_scan(ig_cpu_routine *routine)
{
    const ig_group *group = routine->group;
    int64_t spans[IG_VAR_GATHERED] = {0};
    int64_t columns = ig_even_block(group->extents[IG_VAR_N], WIDEST_TASK, 1);
    ig_block_spans(group, (int[]){IG_VAR_BATCH, IG_VAR_M, IG_VAR_K}, TASK_ELEMENTS / columns,
                   spans);
    scan_plan *plan = IG_NEW(routine->arena, scan_plan, 1);
    plan->group = group;
    plan->keys = ig_block_make(routine, group->b, INGOT_INT32, spans);
    spans[IG_VAR_N] = columns;
    plan->results = plan->elements =
        ig_block_make(routine, group->a, ig_scalar_type(group->exprs[group->a].type), spans);
    plan->results.tile_loop = ig_block_tile_loop(routine, &plan->results, IG_EPILOGUE);
    plan->carried = ig_reserve_local(routine, (columns + 1) * (int64_t)sizeof(ig_scalar));
    routine->task_count = ig_count_tasks(group, spans, shared_vars);
    routine->run_task = run_task;
    routine->plan = plan;
}
