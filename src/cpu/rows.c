/* Element-wise maps and reductions, over rows of K elements. A task takes a box of rows. It runs
 * one tile loop for each reduction, which leaves its totals in a local, and then one for each kind
 * of store. */
#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "cpu/padding.h"
#include "cpu/patch.h"

enum {
    /* In elements. A small task is just worth handing to a thread, and stays in the hardware cache
       over several passes. In a large task the set-up cost is negligible. */
    SMALL_TASK = 16 << 10,
    LARGE_TASK = 128 << 10,
    LONGEST_TILE_LOOP = 4 * LARGE_TASK,
    PATCH_ELEMENTS = 8 << 10, /* so that one stays in the first-level cache */
    TASKS_PER_THREAD = 4,
    MAX_TOTALS = 2048,      /* of one reduction in a task, so that they stay in the cache */
    SHORTEST_RUN = 64,      /* of adjacent elements that a task should touch */
    LONGEST_FLOAT_SUM = 256 /* longer ones are added up in float64 */
};

/* A tile loop over the elements, after one over the rows that may be null. */
typedef struct pass {
    const ig_tile_loop *rows, *elements;
} pass;

typedef struct reduction {
    ig_local totals;
    _Alignas(8) char identity[8];
    pass pass;
} reduction;

typedef struct rows_plan {
    const ig_group *group;
    const ig_isa *isa;
    const ig_space *space;
    int64_t blocks[IG_SPACE_AXES]; /* a task's size along each axis, with all of K */
    int64_t rows_per_task;
    ig_linear row_layout;
    bool rows_are_adjacent; /* neighbouring rows are contiguous, not each row's elements */
    IG_LIST(const ig_patch *) patches; /* that stencils read */
    reduction *reductions;
    int reduction_count;
    pass element_stores;
    const ig_tile_loop *row_stores;
} rows_plan;

static bool is_k_axis(const ig_space *space, int axis)
{
    return space->axes[axis].var == IG_VAR_K;
}

static bool is_per_element(const ig_store *store)
{
    return store->index->vars & IG_BIT(IG_VAR_K);
}

static bool is_reduction(const ig_expr *expr)
{
    return expr->kind == IG_EXPR_REDUCE || expr->kind == IG_EXPR_RESULT;
}

/* ---- The size of a task ---- */

static void note_strides(const ig_space *space, const ig_index *index, int64_t *strides)
{
    for (int i = 0; i < index->count; i++) {
        ig_linear term;
        if (!ig_space_atom(space, index->terms[i].atom, &term))
            continue;
        for (int axis = 1; axis < space->count; axis++) {
            if (term.scales[axis] != 0)
                strides[axis] =
                    ig_min(strides[axis], llabs(term.scales[axis] * index->terms[i].scale));
        }
    }
}

/* For each axis, its smallest stride in a tensor that is large enough to matter. */
static void find_strides(const ig_group *group, const ig_space *space, int64_t *strides)
{
    int64_t largest = 0;
    for (int i = 0; i < group->tensor_count; i++)
        largest = ig_max(largest, group->tensors[i].count);
    for (int axis = 0; axis < IG_SPACE_AXES; axis++)
        strides[axis] = INT64_MAX;
    for (int i = 0; i < group->expr_count; i++) {
        const ig_expr *expr = &group->exprs[i];
        if (expr->kind == IG_EXPR_LOAD && group->tensors[expr->tensor].count >= largest / 4)
            note_strides(space, expr->index, strides);
    }
    for (int i = 0; i < group->store_count; i++) {
        if (group->tensors[group->stores[i].tensor].count >= largest / 4)
            note_strides(space, group->stores[i].index, strides);
    }
}

/* The axes along which an operand repeats that is too large to stay in the cache whole. */
static uint32_t find_reusing_axes(const ig_group *group, const ig_space *space)
{
    uint32_t axes = 0;
    for (const ig_expr *e = group->exprs; e < group->exprs + group->expr_count; e++) {
        ig_linear address;
        if (e->kind == IG_EXPR_LOAD && group->tensors[e->tensor].count > SMALL_TASK &&
            ig_space_index(space, e->index, &address))
            axes |= ~ig_linear_axes(&address);
    }
    return group->extents[IG_VAR_K] == 1 ? axes : 0;
}

/* Lists the axes of the rows, the one with the smallest stride first, and returns how many. */
static int order_axes(const ig_space *space, const int64_t *strides, int *order)
{
    int count = 0;
    assert(space->count <= IG_SPACE_AXES);
    for (int axis = space->count - 1; axis > 0; axis--) {
        if (is_k_axis(space, axis))
            continue;
        int position = count++;
        for (; position > 0 && strides[order[position - 1]] > strides[axis]; position--)
            order[position] = order[position - 1];
        order[position] = axis;
    }
    return count;
}

static void choose_blocks(ig_cpu_routine *routine, rows_plan *plan, int passes, int64_t wanted_rows)
{
    const ig_space *space = plan->space;
    int64_t strides[IG_SPACE_AXES], *blocks = plan->blocks, rows = 1;
    int order[IG_SPACE_AXES];
    find_strides(routine->group, space, strides);
    int count = order_axes(space, strides, order);
    for (int axis = 0; axis < space->count; axis++)
        blocks[axis] = is_k_axis(space, axis) ? space->axes[axis].extent : 1;
    for (int i = 0; i < count && strides[order[i]] == 1 && rows <= SHORTEST_RUN; i++) {
        blocks[order[i]] = ig_min(space->axes[order[i]].extent, SHORTEST_RUN);
        rows *= blocks[order[i]];
    }
    plan->rows_are_adjacent = rows > 1;
    /* A patch shares more between its windows if it has fewer channels. Otherwise, where nothing is
     * read twice, long runs are best. */
    bool is_narrow =
        plan->patches.count > 0 && plan->patches.items[0]->overlaps[0].position_axis != order[0];
    if (plan->rows_are_adjacent && passes == 1)
        wanted_rows = ig_max(
            wanted_rows, ig_min(space->axes[order[0]].extent / routine->threads, MAX_TOTALS / 4));
    const uint32_t reusing = find_reusing_axes(routine->group, space);
    routine->task_count = plan->rows_per_task = 1;
    for (int i = 0; i < count; i++) {
        int axis = order[i];
        int64_t extent = space->axes[axis].extent, others = rows / blocks[axis];
        int64_t most = ig_max(blocks[axis], wanted_rows / others);
        most = i == 0 && is_narrow ? SHORTEST_RUN : most;
        if (i + 1 < count && !(reusing >> axis & 1) && reusing >> order[i + 1] & 1)
            most = ig_min(most, ig_max(SMALL_TASK / others, blocks[axis]));
        blocks[axis] = ig_even_block(extent, most, most >= SHORTEST_RUN ? 16 : 1);
        rows = others * blocks[axis];
        plan->row_layout.scales[axis] = plan->rows_per_task;
        plan->rows_per_task *= blocks[axis];
        routine->task_count *= ig_ceil_div(extent, blocks[axis]);
    }
}

static int64_t rows_for_a_task(const ig_cpu_routine *routine, int passes, bool has_totals)
{
    const int64_t *extents = routine->group->extents, k = extents[IG_VAR_K];
    int64_t rows = extents[IG_VAR_BATCH] * extents[IG_VAR_M] * extents[IG_VAR_N];
    int64_t share = ig_ceil_div(rows, TASKS_PER_THREAD * routine->threads);
    rows = ig_clamp(share, SMALL_TASK / k, (passes > 1 ? SMALL_TASK : LARGE_TASK) / k);
    return has_totals ? ig_min(rows, MAX_TOTALS) : rows;
}

static int64_t rows_for_a_patch(const ig_cpu_routine *routine, const ig_patch *patch)
{
    const int64_t *extents = routine->group->extents;
    int64_t most = ig_min(SMALL_TASK, PATCH_ELEMENTS / ig_patch_density(patch, extents[IG_VAR_K]));
    return ig_min(most, ig_ceil_div(extents[IG_VAR_M], routine->threads));
}

/* ---- The tile loops ---- */

typedef struct planning {
    ig_cpu_routine *routine;
    rows_plan *plan;
    ig_tile_loop_source *sources; /* what the tile loops so far have left for later ones */
    bool *stores_need;            /* for each expression */
    ig_local *output;             /* the one store's elements, while nothing has borrowed them */
} planning;

/* Sets `output`, if there is one store, whose rows lie as the task's own would. */
static void find_output(planning *p)
{
    const ig_group *group = p->routine->group;
    const ig_space *space = p->plan->space;
    const ig_group_tensor *tensor = &group->tensors[group->stores->tensor];
    ig_local output = {.type = tensor->type, .is_tensor = true, .tensor = group->stores->tensor};
    if (group->store_count == 1 && is_per_element(group->stores) && !tensor->is_updated &&
        !p->plan->rows_are_adjacent &&
        ig_space_index(space, group->stores->index, &output.address) &&
        output.address.scales[space->count - 1] == 1)
        p->output = IG_COPY(p->routine->arena, ig_local, &output, 1);
}

static bool can_borrow(const planning *p, const ig_expr *expr)
{
    return p->output && p->output->type == expr->type && expr->type == INGOT_FLOAT32;
}

/* Whether it reads several tensors along the row, or gathers one. */
static bool reads_much(const planning *p, int term)
{
    const ig_group *group = p->routine->group;
    bool *needed = IG_NEW(p->routine->arena, bool, group->expr_count);
    ig_group_mark(group, term, needed);
    int reads = 0;
    for (int i = 0; i <= term; i++) {
        const ig_expr *e = &group->exprs[i];
        ig_linear address;
        if (needed[i] && e->kind == IG_EXPR_LOAD && e->vars & IG_BIT(IG_VAR_K) &&
            e->vars & IG_BIT(IG_VAR_M))
            reads += ig_space_index(p->plan->space, e->index, &address) ? 1 : 2;
    }
    return reads > 1;
}

/* Whether the stores would otherwise compute a costly term again, such as a softmax's exponentials,
 * or the sum before a norm.
 */
static bool is_worth_keeping(const planning *p, int term)
{
    const ig_group *group = p->routine->group;
    const ig_expr *expr = &group->exprs[term];
    bool is_costly = (expr->kind == IG_EXPR_MAP && !ig_op_is_cheap(expr->op)) ||
                     (p->plan->reduction_count == 1 && reads_much(p, term));
    bool fits =
        can_borrow(p, expr) || p->plan->rows_per_task * group->extents[IG_VAR_K] <= LARGE_TASK;
    return is_costly && (expr->vars & IG_BIT(IG_VAR_K)) && fits && p->stores_need[term] &&
           !p->sources[term].local;
}

/* For a value at each element of a task, in the order in which they lie in memory. */
static ig_local reserve_elements(ig_cpu_routine *routine, const rows_plan *plan, ingot_type type)
{
    const int64_t k = routine->group->extents[IG_VAR_K];
    int64_t strides[IG_VAR_GATHERED] = {[IG_VAR_K] =
                                            plan->rows_are_adjacent ? plan->rows_per_task : 1};
    ig_local local = {
        ig_reserve_local(routine, plan->rows_per_task * k * (int64_t)ingot_type_size(type)), type,
        .address = ig_space_layout(plan->space, strides)};
    ig_linear_add(&local.address, &plan->row_layout, plan->rows_are_adjacent ? 1 : k);
    return local;
}

static void size_rows(const rows_plan *plan, int64_t *sizes)
{
    for (int axis = 0; axis < plan->space->count; axis++)
        sizes[axis] = is_k_axis(plan->space, axis) ? 1 : sizes[axis];
}

static const ig_tile_loop *finish_rows(const rows_plan *plan, ig_tile_loop_builder *b)
{
    int64_t sizes[IG_SPACE_AXES];
    memcpy(sizes, plan->blocks, sizeof sizes);
    size_rows(plan, sizes);
    return b ? ig_tile_loop_finish(b, sizes) : NULL;
}

/* Such as a zero point, which the quantising routine takes as an integer. */
static bool is_widened_byte(const ig_group *group, const ig_expr *x)
{
    return x->op == IG_OP_CAST && ig_is_byte(group->exprs[x->args[0]].target);
}

/* Keeps what the `needed` elements take from their rows, such as a norm's scale, which each tile
 * would otherwise compute again. */
static const ig_tile_loop *keep_row_values(const planning *p, const bool *needed)
{
    const ig_group *group = p->routine->group;
    const uint64_t k = IG_BIT(IG_VAR_K);
    ig_tile_loop_builder *b = NULL;
    for (int i = 0; p->plan->reduction_count > 0 && i < group->expr_count; i++) {
        const ig_expr *user = &group->exprs[i];
        for (int n = 0;
             needed[i] && user->kind == IG_EXPR_MAP && user->vars & k && n < user->arg_count; n++) {
            const int arg = user->args[n];
            const ig_expr *x = &group->exprs[arg];
            if (x->kind != IG_EXPR_MAP || x->type != INGOT_FLOAT32 || x->vars & k ||
                p->sources[arg].local || is_widened_byte(group, x))
                continue;
            b = b ? b : ig_tile_loop_begin(p->routine, p->plan->space, p->sources);
            ig_local kept = {ig_reserve_local(p->routine, 4 * p->plan->rows_per_task), x->type,
                             .address = p->plan->row_layout};
            ig_tile_loop_store_local(b, ig_tile_loop_value(b, arg), &kept);
            p->sources[arg].local = IG_COPY(p->routine->arena, ig_local, &kept, 1);
        }
    }
    return finish_rows(p->plan, b);
}

static void add_reduction(planning *p, int position)
{
    ig_cpu_routine *routine = p->routine;
    rows_plan *plan = p->plan;
    const ig_group *group = routine->group;
    const ig_expr *expr = &group->exprs[position];
    ig_op op = expr->kind == IG_EXPR_RESULT ? IG_OP_ADD : expr->op;
    bool is_long_sum = op == IG_OP_ADD && expr->type == INGOT_FLOAT32 &&
                       group->extents[IG_VAR_K] > LONGEST_FLOAT_SUM;
    ingot_type type = is_long_sum ? INGOT_FLOAT64 : ig_cell_type(expr->type);
    size_t offset = ig_reserve_local(routine, plan->rows_per_task * (int64_t)ingot_type_size(type));
    reduction *r = &plan->reductions[plan->reduction_count];
    bool *needed = IG_NEW(routine->arena, bool, group->expr_count);
    if (expr->kind == IG_EXPR_REDUCE)
        ig_group_mark(group, expr->args[0], needed);
    r->pass.rows = keep_row_values(p, needed);
    plan->reduction_count++;
    r->totals = (ig_local){offset, type, .address = plan->row_layout};
    ig_scalar_store(type, r->identity, 0, ig_scalar_identity(op, expr->type));

    ig_tile_loop_builder *b = ig_tile_loop_begin(routine, plan->space, p->sources);
    int term = ig_tile_loop_value(b, expr->kind == IG_EXPR_RESULT ? group->a : expr->args[0]);
    if (expr->kind == IG_EXPR_RESULT) {
        term =
            ig_tile_loop_apply(b, IG_OP_MUL, (const int[3]){term, ig_tile_loop_value(b, group->b)});
    } else if (is_worth_keeping(p, expr->args[0])) {
        ig_local kept = can_borrow(p, expr)
                            ? *p->output
                            : reserve_elements(routine, plan, ig_cell_type(expr->type));
        p->output = NULL;
        ig_tile_loop_store_local(b, term, &kept);
        p->sources[expr->args[0]].local = IG_COPY(routine->arena, ig_local, &kept, 1);
    }
    ig_tile_loop_reduce(b, op, term, &r->totals);
    r->pass.elements = ig_tile_loop_finish(b, plan->blocks);
    p->sources[position].local = &r->totals;
}

/* A stencil that joins two axes gets a pass of its own, since later operands may keep them apart.
 */
static void add_stencil_pass(planning *p, int position)
{
    rows_plan *plan = p->plan;
    reduction *r = &plan->reductions[plan->reduction_count++];
    r->totals = (ig_local){ig_reserve_local(p->routine, 4 * plan->rows_per_task), INGOT_FLOAT32,
                           .address = plan->row_layout};
    ig_tile_loop_builder *b = ig_tile_loop_begin(p->routine, plan->space, p->sources);
    ig_tile_loop_store_local(b, ig_tile_loop_value(b, position), &r->totals);
    r->pass.rows = finish_rows(plan, b);
    p->sources[position] = (ig_tile_loop_source){.local = &r->totals};
}

/* Null if there are no stores of that kind. */
static const ig_tile_loop *build_store_loop(const planning *p, bool per_element)
{
    const ig_group *group = p->routine->group;
    const rows_plan *plan = p->plan;
    ig_tile_loop_builder *b = NULL;
    for (int i = 0; i < group->store_count; i++) {
        if (is_per_element(&group->stores[i]) != per_element)
            continue;
        b = b ? b : ig_tile_loop_begin(p->routine, plan->space, p->sources);
        ig_tile_loop_store(b, &group->stores[i]);
    }
    return b && per_element ? ig_tile_loop_finish(b, plan->blocks) : finish_rows(plan, b);
}

/* Runs long rows in parts, in order, so that a task can be cancelled. Rows whose elements are kept
 * in a local are short, so they stay whole. False if it was cancelled. */
static bool run_in_parts(const rows_plan *plan, const ig_tile_loop *tile_loop, ig_frame *frame,
                         const ig_box *box)
{
    int64_t elements = 1;
    int outermost = 0;
    for (int axis = plan->space->count - 1; axis > 0; axis--) {
        elements *= box->size[axis];
        if (is_k_axis(plan->space, axis) && box->size[axis] > 1)
            outermost = axis;
    }
    if (elements <= LONGEST_TILE_LOOP || outermost == 0) {
        ig_tile_loop_run(tile_loop, frame, box);
        return true;
    }
    ig_box first = *box, second = *box;
    first.size[outermost] = ig_even_block(box->size[outermost], box->size[outermost] - 1,
                                          box->size[outermost] > SMALL_TASK ? SHORTEST_RUN : 1);
    second.first[outermost] += first.size[outermost];
    second.size[outermost] -= first.size[outermost];
    return run_in_parts(plan, tile_loop, frame, &first) && !ig_is_cancelled(frame->cancel) &&
           run_in_parts(plan, tile_loop, frame, &second);
}

static void run_rows(const rows_plan *plan, const ig_tile_loop *tile_loop, ig_frame *frame,
                     const ig_box *box)
{
    if (!tile_loop)
        return;
    ig_box rows = *box;
    size_rows(plan, rows.size);
    ig_tile_loop_run(tile_loop, frame, &rows);
}

static bool run_pass(const rows_plan *plan, pass own, ig_frame *frame, const ig_box *box)
{
    run_rows(plan, own.rows, frame, box);
    return !own.elements || run_in_parts(plan, own.elements, frame, box);
}

static void run_task(const void *context, ig_frame *frame, int64_t task)
{
    const rows_plan *plan = context;
    const ig_space *space = plan->space;
    ig_box box = ig_space_block(space, plan->blocks, task);
    if (!ig_trim_box(plan->group, frame, space, &box))
        return;
    for (size_t i = 0; i < plan->patches.count; i++)
        ig_patch_fill(plan->patches.items[i], frame, &box);
    for (int i = 0; i < plan->reduction_count; i++) {
        const reduction *r = &plan->reductions[i];
        ingot_type type = r->totals.type;
        ig_tile totals = {.data = frame->locals + r->totals.offset,
                          .step = (ptrdiff_t)ingot_type_size(type)};
        ig_tile_copy(plan->isa, &totals, type, &(ig_tile){.data = (char *)r->identity}, type,
                     (ig_area){1, plan->rows_per_task});
        if (!run_pass(plan, r->pass, frame, &box))
            return;
    }
    if (run_pass(plan, plan->element_stores, frame, &box))
        run_rows(plan, plan->row_stores, frame, &box);
}

/* A stencil for each reduction, in order, if all are windows with the same lanes. Otherwise null.
 */
static ig_stencil **match_stencils(const planning *p, int reductions)
{
    const ig_group *group = p->routine->group;
    ig_stencil **stencils = IG_NEW(p->routine->arena, ig_stencil *, reductions);
    for (int i = 0, count = 0; count < reductions; i++) {
        if (!is_reduction(&group->exprs[i]))
            continue;
        if (group->exprs[i].kind == IG_EXPR_REDUCE)
            stencils[count] = ig_stencil_match(p->routine, p->plan->space, &group->exprs[i]);
        if (!stencils[count] || stencils[count]->lane_axis != stencils[0]->lane_axis)
            return NULL;
        count++;
    }
    for (int i = 0, count = 0; count < reductions; i++) {
        if (!is_reduction(&group->exprs[i]))
            continue;
        p->sources[i].stencil = stencils[count];
        if (stencils[count++]->patch)
            IG_PUSH(p->routine->arena, p->plan->patches, p->sources[i].stencil->patch);
    }
    return stencils;
}

void ig_prepare_rows(ig_cpu_routine *routine)
{
    const ig_group *group = routine->group;
    rows_plan *plan = IG_NEW(routine->arena, rows_plan, 1);
    bool *everything = IG_NEW(routine->arena, bool, group->expr_count);
    memset(everything, true, (size_t)group->expr_count);
    plan->group = group;
    plan->isa = routine->isa;
    plan->space = ig_space_create(routine->arena, group, everything, true);
    if (ig_prepare_gathered_sum(routine, plan->space))
        return;
    planning p = {.routine = routine,
                  .plan = plan,
                  .sources = IG_NEW(routine->arena, ig_tile_loop_source, group->expr_count),
                  .stores_need = IG_NEW(routine->arena, bool, group->expr_count)};

    int reductions = 0;
    for (int i = 0; i < group->expr_count; i++)
        reductions += is_reduction(&group->exprs[i]);
    bool stores_elements = false;
    for (int i = 0; i < group->store_count; i++) {
        stores_elements |= is_per_element(&group->stores[i]);
        ig_group_mark(group, group->stores[i].expr, p.stores_need);
    }
    ig_stencil **stencils =
        reductions > 0 && !stores_elements ? match_stencils(&p, reductions) : NULL;
    bool has_totals = reductions > 0 && !stencils;
    int passes = stencils ? 1 : reductions + stores_elements;
    choose_blocks(routine, plan, passes,
                  plan->patches.count > 0 ? rows_for_a_patch(routine, plan->patches.items[0])
                                          : rows_for_a_task(routine, passes, has_totals));
    for (int i = 0; stencils && i < reductions; i++)
        ig_stencil_reserve(routine, stencils[i], plan->blocks);

    find_output(&p);
    plan->reductions = IG_NEW(routine->arena, reduction, reductions);
    for (int i = 0; i < group->expr_count; i++) {
        if (has_totals && is_reduction(&group->exprs[i]))
            add_reduction(&p, i);
        else if (p.sources[i].stencil && p.sources[i].stencil->joins_lanes)
            add_stencil_pass(&p, i);
    }
    plan->element_stores.rows = keep_row_values(&p, p.stores_need);
    plan->element_stores.elements = build_store_loop(&p, true);
    plan->row_stores = build_store_loop(&p, false);
    routine->run_task = run_task;
    routine->plan = plan;
}
