/* Direct convolution: a matmul whose left operand is overlapping windows. A task copies its part of
 * the input to a patch, where the micro-kernel finds each element by a row's offset and a step's.
 */
#include <stdlib.h>

#include "cpu/matmul.h"
#include "cpu/padding.h"
#include "cpu/winograd.h"

enum {
    MAX_PATCH = 1 << 20, /* elements */
    /* Groups with up to this many channels share a task, whose patch has about so many elements. */
    MAX_NARROW_CHANNELS = 16,
    SHARED_PATCH = 48 << 10,
    MIN_SHARED_ROWS = 24
};

typedef struct convolution {
    const ig_group *group;
    const ig_patch *patch;
    int64_t sizes[IG_SPACE_AXES]; /* of a task's box, which is a range of M */
    ig_block_matmul matmul;
    const ig_winograd *winograd;
} convolution;

static void run_task(const void *context, ig_frame *frame, int64_t task)
{
    const convolution *plan = context;
    const ig_group *group = plan->group;
    const ig_space *space = plan->patch->space;
    const int64_t n = group->extents[IG_VAR_N], blocks_n = ig_ceil_div(n, plan->matmul.c.columns);
    ig_range ranges[IG_VAR_GATHERED] = {{0, 1}, {0, 1}, {0, 1}, {0, 1}, {0, 1}};
    ig_box box = ig_space_block(space, plan->sizes, task / blocks_n);
    for (int axis = 1; axis < space->count; axis++) {
        ranges[space->axes[axis].var].first += box.first[axis] * space->axes[axis].place;
        ranges[space->axes[axis].var].count *= box.size[axis];
    }
    ranges[IG_VAR_N] = ig_block_range(n, plan->matmul.c.columns, task % blocks_n);
    if (plan->winograd && ig_winograd_run(plan->winograd, frame, &box, ranges))
        return;
    const int64_t first_row = ranges[IG_VAR_M].first;
    ig_range rest = ranges[IG_VAR_M];
    ig_block_matmul part = plan->matmul;
    const ig_range groups = ranges[IG_VAR_BATCH];
    const int64_t group_bytes = groups.count > 1 ? 4 * plan->patch->local.address.scales[1] : 0;
    for (bool is_filled = plan->winograd;
         (ranges[IG_VAR_M] = ig_next_needed(group, frame, IG_VAR_M, &rest)).count > 0;
         is_filled = true) {
        if (!is_filled)
            ig_patch_fill(plan->patch, frame, &box);
        part.row_offsets = plan->matmul.row_offsets + (ranges[IG_VAR_M].first - first_row);
        for (int64_t i = 0; i < groups.count; i++) {
            ranges[IG_VAR_BATCH] = (ig_range){groups.first + i, 1};
            part.a.offset = plan->matmul.a.offset + (size_t)(i * group_bytes);
            ig_block_matmul_store(&part, frame, ranges);
        }
    }
}

/* Sets the box along M to about this many rows. */
static void fit_rows(const ig_cpu_routine *routine, const ig_space *space, int64_t rows,
                     int64_t *sizes)
{
    for (int i = 1; i < space->count; i++) {
        const ig_space_axis *axis = &space->axes[i];
        int64_t most = ig_max((rows + axis->place / 3) / axis->place, 1);
        if (axis->var == IG_VAR_M)
            sizes[i] =
                ig_even_block(axis->extent, most, axis->place == 1 ? routine->isa->tile_rows : 1);
    }
    /* Inside an axis with several positions, the others must be whole. */
    for (int i = 2; i < space->count; i++) {
        if (space->axes[i].var == IG_VAR_M && space->axes[i - 1].var == IG_VAR_M &&
            sizes[i - 1] > 1)
            sizes[i] = space->axes[i].extent;
    }
}

/* A narrow group is only a cache line of each pixel, which is slow to copy by itself. So a task
 * takes many groups, for fewer rows. False if they are not narrow. */
static bool share_groups(const ig_cpu_routine *routine, const ig_patch *patch, int64_t rows,
                         int64_t *sizes)
{
    const int64_t *extents = routine->group->extents, groups = extents[IG_VAR_BATCH];
    const ig_space *space = patch->space;
    const ig_space_axis *channels = &space->axes[space->count - 1];
    if (groups == 1 || space->axes[1].extent != groups || channels->extent > MAX_NARROW_CHANNELS)
        return false;
    const int64_t density = ig_patch_density(patch, extents[IG_VAR_K]);
    const int64_t share = ig_ceil_div(extents[IG_VAR_M], routine->threads);
    rows = ig_min(rows, ig_max(ig_min(SHARED_PATCH / density / groups, share), MIN_SHARED_ROWS));
    const int64_t pieces = ig_ceil_div(routine->threads, ig_ceil_div(extents[IG_VAR_M], rows));
    sizes[1] = ig_even_block(
        groups, ig_clamp(SHARED_PATCH / density / rows, 1, ig_ceil_div(groups, pieces)), 1);
    fit_rows(routine, space, rows, sizes);
    return true;
}

/* Whether the input is channels-first, with the taps next to each other in memory. */
static bool has_adjacent_taps(const ig_group *group, const ig_patch *patch, const bool *needed)
{
    bool found = false;
    for (int i = 0; i < group->expr_count; i++) {
        ig_linear address;
        found |= needed[i] && group->exprs[i].kind == IG_EXPR_LOAD &&
                 ig_space_index(patch->space, group->exprs[i].index, &address) &&
                 llabs(address.scales[patch->overlaps[0].tap_axis]) == patch->overlaps[0].dilation;
    }
    return found;
}

/* The patch's bytes from the start of a box to each of the first values of a variable. */
static const int64_t *list_offsets(ig_arena *arena, const ig_patch *patch, int var, int64_t count)
{
    int64_t *offsets = ig_space_offsets(arena, patch->space, &patch->local.address, var, count);
    for (int64_t i = 0; i < count; i++)
        offsets[i] *= (int64_t)sizeof(float);
    return offsets;
}

/* The space of the left operand alone. Without padding, a line of a window is one run of memory,
 * which Winograd's algorithm needs cut into its three taps. */
static const ig_space *create_space(const ig_cpu_routine *routine, const bool *needed)
{
    ig_group operand = *routine->group;
    operand.extents[IG_VAR_N] = 1;
    ig_space *space = ig_space_create(routine->arena, &operand, needed, false);
    int64_t line = space->axes[space->count - 1].extent;
    if (line * 3 == operand.extents[IG_VAR_K] && line % 3 == 0)
        ig_space_cut(space, IG_VAR_K, line / 3);
    return space;
}

bool ig_prepare_convolution(ig_cpu_routine *routine, int64_t rows, int64_t columns)
{
    const ig_group *group = routine->group;
    const int64_t *extents = group->extents;
    ig_quantized_weights quantized;
    if (ig_quantized_weights_match(routine->isa, group, &quantized))
        return false;
    bool *needed = IG_NEW(routine->arena, bool, group->expr_count);
    ig_group_mark(group, group->a, needed);
    const ig_space *space = create_space(routine, needed);
    ig_patch *patch = ig_patch_match(routine, space, group->a);
    if (!patch)
        return false;

    convolution *plan = IG_NEW(routine->arena, convolution, 1);
    int64_t *sizes = plan->sizes;
    for (int axis = 0; axis < space->count; axis++)
        sizes[axis] = space->axes[axis].var == IG_VAR_K ? space->axes[axis].extent : 1;
    const bool has_k_inside = !has_adjacent_taps(group, patch, needed);
    const bool shares = has_k_inside && share_groups(routine, patch, rows, sizes);
    ig_winograd *winograd = shares ? NULL : ig_winograd_match(routine, patch, sizes, &columns);
    if (!winograd) {
        if (!shares)
            fit_rows(routine, space, rows, sizes);
        ig_patch_lay_out(patch, sizes, has_k_inside);
        if (patch->count > MAX_PATCH)
            return false;
    }
    rows = 1;
    routine->task_count = ig_ceil_div(extents[IG_VAR_N], columns);
    for (int axis = 1; axis < space->count; axis++) {
        rows *= space->axes[axis].var == IG_VAR_M ? sizes[axis] : 1;
        routine->task_count *= ig_ceil_div(space->axes[axis].extent, sizes[axis]);
    }
    ig_matrix result = ig_matrix_reserve(
        routine, IG_VAR_M, ig_round_up(rows, routine->isa->tile_rows), IG_VAR_N, columns);
    plan->matmul = ig_block_matmul_of_exprs(routine, &result, IG_AT_OFFSETS, group->b, IG_VAR_K);
    ig_block_matmul_add_epilogue(routine, &plan->matmul);
    if (winograd)
        ig_winograd_reserve(routine, winograd, patch, sizes, &plan->matmul);
    ig_patch_reserve(routine, patch, sizes);
    plan->matmul.a.offset = patch->local.offset;
    plan->matmul.row_offsets = list_offsets(routine->arena, patch, IG_VAR_M, rows);
    plan->matmul.step_offsets = list_offsets(routine->arena, patch, IG_VAR_K, extents[IG_VAR_K]);
    plan->group = group;
    plan->patch = patch;
    plan->winograd = winograd;
    routine->run_task = run_task;
    routine->plan = plan;
    return true;
}
