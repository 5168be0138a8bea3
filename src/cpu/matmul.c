/* Matmuls. A task accumulates one block of the result over all
 * of K, and runs the epilogue on it while it is still in the hardware cache. */
#include <assert.h>
#include <math.h>

#include "cpu/block_matmul.h"
#include "cpu/byte_matmul.h"
#include "cpu/matmul.h"
#include "cpu/padding.h"

enum {
    /* With these, a block of the result and one of the left operand fit a second-level cache. */
    MAX_ROWS = 256,
    MAX_RESULTS = 32 << 10,
    /* Costs in multiply-adds: to fetch an operand's element, to pack one, and to start a task. */
    FETCH_COST = 8,
    PACKING_COST = 16,
    TASK_COST = 40000
};

typedef struct block {
    int64_t m, n;
} block;

typedef struct matmul_plan {
    const ig_group *group;
    block size;
    ig_block_matmul matmul;
    const ig_byte_matmul *bytes; /* in its place */
} matmul_plan;

static int64_t count_tasks(const int64_t *extents, block b)
{
    return extents[IG_VAR_BATCH] * ig_ceil_div(extents[IG_VAR_M], b.m) *
           ig_ceil_div(extents[IG_VAR_N], b.n);
}

/* Large blocks fetch their operands less often, and small ones share the work more evenly. */
static double estimate_time(const ig_cpu_routine *routine, block b)
{
    const ig_group *group = routine->group;
    int64_t per_k =
        b.m * b.n + b.m * PACKING_COST + b.n * (group->b_is_packed ? FETCH_COST : PACKING_COST);
    double task = (double)per_k * (double)group->extents[IG_VAR_K] + TASK_COST;
    return task * ig_rounds_of_tasks(routine, count_tasks(group->extents, b));
}

/* The next smaller size, by about a fifth, that cuts `extent` evenly; 0 after the smallest. */
static int64_t shrink(int64_t extent, int64_t size, int64_t unit)
{
    int64_t most = (size - 1 - size / 6) / unit * unit;
    return most > 0 ? ig_even_block(extent, most, unit) : 0;
}

static block choose_block(const ig_cpu_routine *routine, int64_t height, int64_t width)
{
    const int64_t m = routine->group->extents[IG_VAR_M];
    const int64_t n = routine->group->extents[IG_VAR_N];
    block best = {0}, b;
    double least = INFINITY;
    for (b.m = ig_even_block(m, MAX_ROWS, height); b.m > 0; b.m = shrink(m, b.m, height)) {
        for (b.n = ig_even_block(n, MAX_RESULTS / b.m, width); b.n > 0;
             b.n = shrink(n, b.n, width)) {
            double time = estimate_time(routine, b);
            if (time < least) {
                least = time;
                best = b;
            }
        }
    }
    assert(best.m > 0 && best.n > 0);
    return best;
}

static void run_task(const void *context, ig_frame *frame, int64_t task)
{
    const matmul_plan *plan = context;
    const ig_group *group = plan->group;
    const int64_t *extents = group->extents;
    int64_t blocks_n = ig_ceil_div(extents[IG_VAR_N], plan->size.n);
    int64_t blocks_m = ig_ceil_div(extents[IG_VAR_M], plan->size.m);
    ig_range ranges[IG_VAR_GATHERED] = {
        [IG_VAR_BATCH] = {task / blocks_n / blocks_m, 1},
        [IG_VAR_M] = ig_block_range(extents[IG_VAR_M], plan->size.m, task / blocks_n % blocks_m),
        [IG_VAR_N] = ig_block_range(extents[IG_VAR_N], plan->size.n, task % blocks_n),
        [IG_VAR_K] = {0, extents[IG_VAR_K]},
    };
    ig_range batch = ranges[IG_VAR_BATCH], rows = ranges[IG_VAR_M], *columns = &ranges[IG_VAR_N];
    columns->count = ig_min(columns->count, ig_needed_end(group, frame, IG_VAR_N) - columns->first);
    if (columns->count <= 0 || ig_next_needed(group, frame, IG_VAR_BATCH, &batch).count == 0)
        return;
    while ((ranges[IG_VAR_M] = ig_next_needed(group, frame, IG_VAR_M, &rows)).count > 0) {
        if (plan->bytes)
            ig_byte_matmul_run(plan->bytes, frame, ranges);
        else
            ig_block_matmul_store(&plan->matmul, frame, ranges);
    }
}

void ig_prepare_matmul(ig_cpu_routine *routine)
{
    const ig_group *group = routine->group;
    matmul_plan *plan = IG_NEW(routine->arena, matmul_plan, 1);
    plan->group = group;
    if (ig_is_byte(group->left_type)) {
        const ig_byte_isa *bytes = ig_byte_matmul_isa(routine);
        plan->size = choose_block(routine, bytes->tile_rows, bytes->panel_n);
        plan->bytes = ig_byte_matmul_create(routine, plan->size.m, plan->size.n);
    } else {
        plan->size = choose_block(routine, 1, routine->isa->panel_n);
        if (ig_prepare_small_matmuls(routine) ||
            ig_prepare_convolution(routine, plan->size.m, plan->size.n))
            return;
        ig_matrix result =
            ig_matrix_reserve(routine, IG_VAR_M, plan->size.m, IG_VAR_N, plan->size.n);
        plan->matmul = ig_block_matmul_of_exprs(routine, &result, group->a, group->b, IG_VAR_K);
        ig_block_matmul_add_epilogue(routine, &plan->matmul);
    }
    routine->task_count = count_tasks(group->extents, plan->size);
    routine->run_task = run_task;
    routine->plan = plan;
}
