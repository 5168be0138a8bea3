/* Scans, such as cumulative sums. A task walks some rows and columns along all of K, keeping 64-bit
 * totals. */
#include "cpu/block.h"

enum { WIDE_ELEMENTS = 4 << 10, FLOAT_ELEMENTS = 16 << 10 }; /* in a block */
enum { WIDEST_TASK = 2048, SHORTEST_LINE = 16 };

static const uint64_t shared_vars = IG_BIT(IG_VAR_M) | IG_BIT(IG_VAR_N);

typedef struct scan_plan {
    const ig_group *group;
    const ig_isa *isa;
    /* Sums of float32 in many columns keep their totals in `carried`. Any other scan widens its
     * elements, which the results then replace. */
    bool sums_floats;
    ig_block elements, keys, results;
    ig_map_fn combine; /* or null */
    size_t carried;    /* the last totals and key of the block before, which had a single row */
} scan_plan;

/* Down one column, with the total in a register. */
static void scan_column(ig_op op, ingot_type type, ig_scalar total, ig_scalar *own, int64_t stride,
                        int64_t count)
{
    if (op != IG_OP_ADD) {
        for (int64_t i = 0; i < count; i++, own += stride)
            *own = total = ig_scalar_apply(op, type, (ig_scalar[]){total, *own});
    } else if (type == INGOT_FLOAT64) {
        double sum = total.real;
        for (int64_t i = 0; i < count; i++, own += stride)
            own->real = sum += own->real;
    } else {
        uint64_t sum = (uint64_t)total.integer;
        for (int64_t i = 0; i < count; i++, own += stride)
            own->integer = (int64_t)(sum += (uint64_t)own->integer);
    }
}

/* Combines each line from `own` on with the one before, which for the first is `before`. */
static void scan_lines(const scan_plan *plan, ig_scalar *own, ig_scalar *before, ig_area area)
{
    const int64_t stride = plan->elements.strides[IG_VAR_K];
    if (!plan->combine || area.lanes < SHORTEST_LINE) {
        for (int64_t i = 0; i < area.lanes; i++)
            scan_column(plan->group->op, plan->elements.type, before[i], own + i, stride,
                        area.lines);
        return;
    }
    for (int64_t line = 0; line < area.lines; line++, before = own, own += stride) {
        const ig_tile args[] = {{(char *)own, 0, sizeof *own}, {(char *)before, 0, sizeof *own}};
        plan->combine(args, args, (ig_area){1, area.lanes});
    }
}

static void sum_floats(const scan_plan *plan, ig_frame *frame, const ig_range *part, int64_t row,
                       ig_range lines, bool goes_on)
{
    double *totals = (double *)(frame->locals + plan->carried);
    for (int64_t i = 0; !goes_on && i < part[IG_VAR_N].count; i++)
        totals[i] = -0.0;
    ig_tile tiles[2];
    for (int i = 0; i < 2; i++) {
        const ig_block *block = i ? &plan->elements : &plan->results;
        const int64_t *strides = block->strides;
        char *first = ig_block_elements(block, frame, part);
        tiles[i] =
            (ig_tile){first + 4 * (row * strides[IG_VAR_M] + lines.first * strides[IG_VAR_K]),
                      4 * strides[IG_VAR_K], 4};
    }
    plan->isa->scan_down(&tiles[0], &tiles[1], totals,
                         (ig_area){lines.count, part[IG_VAR_N].count});
}

static void scan_block(const scan_plan *plan, ig_frame *frame, const ig_range *ranges)
{
    void *elements = ig_block_run(&plan->elements, frame, ranges);
    const int32_t *keys = ig_block_run(&plan->keys, frame, ranges);
    ig_scalar *carried = (ig_scalar *)(frame->locals + plan->carried);
    const int64_t *strides = plan->elements.strides, stride = strides[IG_VAR_K];
    const int64_t columns = ranges[IG_VAR_N].count, length = ranges[IG_VAR_K].count;
    const bool has_keys = plan->group->exprs[plan->group->b].vars & IG_BIT(IG_VAR_K);
    for (int64_t row = 0; row < ranges[IG_VAR_M].count; row++) {
        ig_scalar *own = plan->sums_floats ? NULL : (ig_scalar *)elements + row * strides[IG_VAR_M];
        for (int64_t first = 0, end; first < length; first = end) {
            for (end = has_keys ? first + 1 : length; end < length && keys[end] == keys[first];)
                end++;
            bool goes_on =
                first == 0 && ranges[IG_VAR_K].first > 0 && keys[0] == carried[columns].integer;
            if (!own)
                sum_floats(plan, frame, ranges, row, (ig_range){first, end - first}, goes_on);
            else if (goes_on)
                scan_lines(plan, own, carried, (ig_area){end, columns});
            else
                scan_lines(plan, own + (first + 1) * stride, own + first * stride,
                           (ig_area){end - first - 1, columns});
        }
        if (own)
            memcpy(carried, own + (length - 1) * stride, (size_t)columns * sizeof *own);
        carried[columns].integer = keys[length - 1];
        keys += plan->keys.strides[IG_VAR_M];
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
    int64_t columns =
        ig_even_block(group->extents[IG_VAR_N],
                      group->extents[IG_VAR_M] >= routine->threads
                          ? WIDEST_TASK
                          : ig_clamp(ig_ceil_div(group->extents[IG_VAR_N], routine->threads),
                                     WIDEST_TASK / 8, WIDEST_TASK),
                      SHORTEST_LINE);
    const ingot_type type = group->exprs[group->a].type;
    scan_plan *plan = IG_NEW(routine->arena, scan_plan, 1);
    plan->group = group;
    plan->isa = routine->isa;
    plan->sums_floats = type == INGOT_FLOAT32 && group->op == IG_OP_ADD && columns >= SHORTEST_LINE;
    ig_block_spans(group, (int[]){IG_VAR_BATCH, IG_VAR_M, IG_VAR_K},
                   (plan->sums_floats ? FLOAT_ELEMENTS : WIDE_ELEMENTS) / columns, spans);
    plan->keys = ig_block_make(routine, group->b, INGOT_INT32, spans);
    spans[IG_VAR_N] = columns;
    if (plan->sums_floats) {
        plan->elements = ig_block_make_in_place(routine, group->a, type, spans);
        plan->results = ig_block_make_in_place(routine, IG_EPILOGUE, type, spans);
    } else {
        plan->results = plan->elements =
            ig_block_make(routine, group->a, ig_scalar_type(type), spans);
        plan->results.tile_loop = ig_block_tile_loop(routine, &plan->results, IG_EPILOGUE);
    }
    plan->combine =
        ig_tile_op_make(routine->isa, group->op, plan->elements.type, plan->elements.type).routine;
    plan->carried = ig_reserve_local(routine, (columns + 1) * (int64_t)sizeof(ig_scalar));
    routine->task_count = ig_count_tasks(group, spans, shared_vars);
    routine->run_task = run_task;
    routine->plan = plan;
}
