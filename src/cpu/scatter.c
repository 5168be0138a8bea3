/* Scatters. Updates that may hit the same element all belong to one task, which applies them in
 * order. */
#include <math.h>
#include <string.h>

#include "cpu/block.h"

enum { TASK_ELEMENTS = 8 << 10, SHORTEST_SHARED_RUN = 64 };

typedef struct scatter_plan {
    const ig_group *group;
    const ig_isa *isa;
    uint64_t shared;
    /* Where a row's columns are adjacent, `addresses` has only the first of each. */
    ig_block *updates, mask, addresses; /* updates for each store */
    ig_tile_op combine;
    size_t old_cells;
} scatter_plan;

static inline float extreme(ig_op op, float old, float x)
{
    float chosen = op == IG_OP_MAX ? (x > old ? x : old) : (x < old ? x : old);
    return isnan(x) ? x : chosen;
}

/* The commonest updates of a single element, for which a vector routine is mostly overhead. False
 * for any other. */
static inline bool apply_one(ig_op op, ingot_type type, void *target, const void *update)
{
    bool is_long = type == INGOT_INT64 || type == INGOT_UINT64;
    union {
        float real;
        uint32_t word;
        uint64_t integer;
    } x = {0}; /* the update may lie at any alignment */
    if (is_long || type == INGOT_FLOAT64)
        memcpy(&x.integer, update, sizeof x.integer);
    else
        memcpy(&x.word, update, sizeof x.word);
    if (op == IG_OVERWRITE)
        memcpy(target, update, is_long || type == INGOT_FLOAT64 ? 8 : 4);
    else if (type == INGOT_FLOAT32 && (op == IG_OP_MAX || op == IG_OP_MIN))
        *(float *)target = extreme(op, *(float *)target, x.real);
    else if (op != IG_OP_ADD || type == INGOT_FLOAT64)
        return false;
    else if (type == INGOT_FLOAT32)
        *(float *)target += x.real;
    else if (is_long)
        *(uint64_t *)target += x.integer;
    else
        *(uint32_t *)target += x.word;
    return true;
}

static void apply(const scatter_plan *plan, ig_frame *frame, int tensor, int64_t address,
                  ig_tile updates, int64_t count)
{
    ingot_type stored = plan->group->tensors[tensor].type, cell = plan->updates->type;
    ptrdiff_t size = (ptrdiff_t)ingot_type_size(stored);
    ig_tile target = {.data = (char *)frame->tensors[tensor] + address * size, .step = size};
    ig_area area = {1, count};
    if (plan->group->op != IG_OVERWRITE && stored == cell) {
        ig_tile_map(&plan->combine, &target, (ig_tile[3]){target, updates}, area);
        return;
    }
    if (plan->group->op != IG_OVERWRITE) {
        ig_tile old = {.data = frame->locals + plan->old_cells, .step = updates.step};
        ig_tile_copy(plan->isa, &old, cell, &target, stored, area);
        ig_tile_map(&plan->combine, &old, (ig_tile[3]){old, updates}, area);
        updates = old;
    }
    uint32_t overflow = plan->group->tensors[tensor].overflow_code;
    if (overflow && plan->isa->overflows_half(&updates, area))
        ig_frame_report(frame, overflow);
    ig_tile_copy(plan->isa, &target, stored, &updates, cell, area);
}

/* `op` is a constant. */
static inline __attribute__((always_inline)) void
scatter_floats(ig_op op, float *targets, const int32_t *addresses, const char *updates,
               const uint32_t *mask, int64_t count)
{
    for (int64_t i = 0; i < count; i++) {
        if (mask[i])
            apply_one(op, INGOT_FLOAT32, targets + addresses[i], updates + 4 * i);
    }
}

/* For rows of one word. False for an operation that has no loop here. */
static bool scatter_words(ig_op op, ingot_type type, void *targets, const int32_t *addresses,
                          const void *updates, const uint32_t *mask, int64_t count)
{
    if (op == IG_OVERWRITE)
        scatter_floats(IG_OVERWRITE, targets, addresses, updates, mask, count);
    else if (type == INGOT_FLOAT32 && op == IG_OP_ADD)
        scatter_floats(IG_OP_ADD, targets, addresses, updates, mask, count);
    else if (type == INGOT_FLOAT32 && op == IG_OP_MAX)
        scatter_floats(IG_OP_MAX, targets, addresses, updates, mask, count);
    else
        return false;
    return true;
}

static void scatter_block(const scatter_plan *plan, ig_frame *frame, int store,
                          const ig_range *ranges)
{
    char *updates = ig_block_run(&plan->updates[store], frame, ranges);
    const uint32_t *mask = ig_block_run(&plan->mask, frame, ranges);
    const int32_t *addresses = ig_block_run(&plan->addresses, frame, ranges);
    const int64_t *from = plan->updates[store].strides, *at = plan->addresses.strides;
    int64_t columns = ranges[IG_VAR_N].count, run = at[IG_VAR_N] ? 1 : columns;
    ptrdiff_t size = (ptrdiff_t)ingot_type_size(plan->updates->type);
    const ig_op op = plan->group->op;
    const ingot_type cell = plan->updates->type;
    const int tensor = plan->group->stores[store].tensor;
    char *targets = frame->tensors[tensor];
    const bool is_plain = plan->group->tensors[tensor].type == cell;
    const int64_t rows = ranges[IG_VAR_M].count, row_size = from[IG_VAR_M] * size;
    for (int64_t batch = 0; batch < ranges[IG_VAR_BATCH].count; batch++) {
        const int32_t *own = addresses + batch * at[IG_VAR_BATCH];
        char *line = updates + batch * from[IG_VAR_BATCH] * size;
        if (is_plain && row_size == 4 && scatter_words(op, cell, targets, own, line, mask, rows))
            continue;
        if (is_plain && run > 1 && op == IG_OP_ADD && cell == INGOT_FLOAT32) {
            plan->isa->add_to_lines((float *)targets, own, mask, &(ig_tile){line, row_size, size},
                                    (ig_area){rows, run});
            continue;
        }
        for (int64_t row = 0; row < rows; row++, own += at[IG_VAR_M], line += row_size) {
            for (int64_t column = 0; mask[row] && column < columns; column += run) {
                char *update = line + column * size;
                if (run > 1 || !is_plain ||
                    !apply_one(op, cell, targets + own[column] * size, update))
                    apply(plan, frame, tensor, own[column], (ig_tile){.data = update, .step = size},
                          run);
            }
        }
    }
}

static void run_task(const void *context, ig_frame *frame, int64_t task)
{
    const scatter_plan *plan = context;
    ig_range ranges[IG_VAR_GATHERED];
    ig_task_ranges(plan->group, plan->updates->spans, plan->shared, task, ranges);
    ig_range rows = ranges[IG_VAR_M];
    for (int64_t done = 0, span = plan->updates->spans[IG_VAR_M]; done < rows.count; done += span) {
        ranges[IG_VAR_M] = (ig_range){rows.first + done, ig_min(span, rows.count - done)};
        for (int store = 0; store < plan->group->store_count; store++)
            scatter_block(plan, frame, store, ranges);
    }
}

static bool has_adjacent_columns(const ig_index *address)
{
    bool has_columns = false;
    for (int i = 0; i < address->count; i++) {
        ig_term term = address->terms[i];
        if (!(term.atom->vars & IG_BIT(IG_VAR_N)))
            continue;
        if (term.atom->kind != IG_ATOM_VAR || term.scale != 1)
            return false;
        has_columns = true;
    }
    return has_columns;
}

void ig_prepare_scatter(ig_cpu_routine *routine)
{
    const ig_group *group = routine->group;
    ingot_type type = group->exprs[group->a].type;
    scatter_plan *plan = IG_NEW(routine->arena, scatter_plan, 1);
    *plan = (scatter_plan){
        .group = group, .isa = routine->isa, .shared = IG_BIT(IG_VAR_BATCH) | IG_BIT(IG_VAR_N)};
    int64_t spans[IG_VAR_GATHERED] = {0};
    ig_block_spans(group, (int[]){IG_VAR_BATCH, IG_VAR_M, IG_VAR_N}, TASK_ELEMENTS, spans);
    if (group->is_distinct)
        plan->shared |= IG_BIT(IG_VAR_M);
    else if (spans[IG_VAR_M] < group->extents[IG_VAR_M])
        spans[IG_VAR_N] = ig_even_block(
            spans[IG_VAR_N], ig_ceil_div(spans[IG_VAR_N], routine->threads), SHORTEST_SHARED_RUN);
    plan->updates = IG_NEW(routine->arena, ig_block, group->store_count);
    for (int i = 0; i < group->store_count; i++)
        plan->updates[i] =
            ig_block_make_in_place(routine, group->stores[i].expr, ig_cell_type(type), spans);
    plan->mask = ig_block_make(routine, group->b, ig_cell_type(INGOT_BOOL),
                               (int64_t[IG_VAR_GATHERED]){[IG_VAR_M] = spans[IG_VAR_M]});
    if (group->op != IG_OVERWRITE) {
        plan->combine = ig_tile_op_make(routine->isa, group->op, type, type);
        plan->old_cells = ig_reserve_local(routine, spans[IG_VAR_N] * plan->combine.result_bytes);
    }
    routine->task_count = ig_count_tasks(group, spans, plan->shared);
    if (has_adjacent_columns(group->stores[0].index))
        spans[IG_VAR_N] = 0;
    plan->addresses = ig_block_make(routine, group->address, INGOT_INT32, spans);
    routine->run_task = run_task;
    routine->plan = plan;
}
