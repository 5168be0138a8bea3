/* Arranges a tile loop's instructions: which two axes make its tiles, and where each value is kept.
 */
#include <math.h>

#include "cpu/tile_loop_code.h"

/* Rough costs of one instruction, in CPU cycles. */
#define CYCLES_PER_TILE 40.0
#define CYCLES_PER_LINE 5.0
#define CYCLES_PER_COPIED_LINE 2.0
#define CYCLES_PER_VECTOR_LANE 0.125
#define CYCLES_PER_SCALAR_LANE 3.0
#define CYCLES_PER_OTHER_LANE 0.6 /* when every other element is taken */
#define CYCLES_PER_STRIDED_LANE 1.0
#define CYCLES_PER_FOLD 15.0

/* A transposing tile is this wide, so that it uses whole cache lines in both directions. */
enum { TRANSPOSING_LANES = 64 };

static bool is_effect(const ig_instruction *in)
{
    return in->code >= IG_CODE_STORE;
}

/* Keeps the effects that `skips` does not mark, and what they need. An instruction with a
 * destination is an effect too. */
static void drop_unused(ig_arena *arena, ig_tile_loop *tile_loop, const bool *skips)
{
    bool *is_used = IG_NEW(arena, bool, tile_loop->count);
    for (int i = tile_loop->count - 1; i >= 0; i--) {
        const ig_instruction *in = &tile_loop->code[i];
        is_used[i] = is_used[i] || in->destination || (is_effect(in) && !(skips && skips[i]));
        for (int k = 0; is_used[i] && k < in->arg_count; k++)
            is_used[in->args[k]] = true;
    }
    int *new_positions = IG_NEW(arena, int, tile_loop->count), kept = 0;
    for (int i = 0; i < tile_loop->count; i++) {
        if (!is_used[i])
            continue;
        ig_instruction in = tile_loop->code[i];
        for (int k = 0; k < in.arg_count; k++)
            in.args[k] = new_positions[in.args[k]];
        new_positions[i] = kept;
        tile_loop->code[kept++] = in;
    }
    tile_loop->count = kept;
}

/* ---- The shape of a tile ---- */

static int64_t stride_along(const ig_instruction *in, int axis)
{
    return in->access && in->code != IG_CODE_LINEAR ? in->access->address.scales[axis] : 0;
}

static bool is_strided(const ig_instruction *in, int axis)
{
    return stride_along(in, axis) != 0 && stride_along(in, axis) != 1;
}

static bool varies(const ig_instruction *in, int axis)
{
    return in->axes >> axis & 1;
}

static bool takes_scalar_code(const ig_tile_loop *tile_loop, const ig_instruction *in, int axis,
                              int64_t lanes)
{
    switch (in->code) {
    case IG_CODE_GATHER:
        return varies(&tile_loop->code[in->args[0]], axis) ||
               varies(&tile_loop->code[in->args[1]], axis);
    case IG_CODE_SCATTER:
        return varies(&tile_loop->code[in->args[1]], axis);
    case IG_CODE_MAP:
        return !in->operation.routine;
    case IG_CODE_REDUCE:
        return is_strided(in, axis) ||
               (stride_along(in, axis) == 0 && ig_folds_are_scalar(&in->operation, lanes));
    default:
        return in->code == IG_CODE_LINEAR || in->code == IG_CODE_CHECK;
    }
}

static double cost_of_lane(const ig_tile_loop *tile_loop, const ig_instruction *in, int axis,
                           int64_t lanes)
{
    if (!varies(in, axis))
        return 0;
    if (takes_scalar_code(tile_loop, in, axis, lanes))
        return CYCLES_PER_SCALAR_LANE;
    if (in->code == IG_CODE_LOAD && stride_along(in, axis) == 2)
        return CYCLES_PER_OTHER_LANE;
    return is_strided(in, axis) ? CYCLES_PER_STRIDED_LANE : CYCLES_PER_VECTOR_LANE;
}

/* For each element, with `lanes` of them along `axis`. */
static double cost_of_lanes(const ig_tile_loop *tile_loop, int axis, int64_t lanes)
{
    double per_line = 0, per_lane = 0;
    for (int i = 0; i < tile_loop->count; i++) {
        const ig_instruction *in = &tile_loop->code[i];
        if (in->stencil && in->stencil->lane_axis != axis)
            return INFINITY;
        if (in->axes)
            per_line += in->code == IG_CODE_LOAD || in->code == IG_CODE_STORE
                            ? CYCLES_PER_COPIED_LINE
                            : CYCLES_PER_LINE;
        if (in->code == IG_CODE_REDUCE && stride_along(in, axis) == 0)
            per_line += CYCLES_PER_FOLD;
        per_lane += cost_of_lane(tile_loop, in, axis, lanes);
    }
    return per_lane + per_line / (double)lanes;
}

/* Accesses that jump from lane to lane, but whose lines along `axis` would be neighbours. */
static int count_transposes(const ig_tile_loop *tile_loop, int axis)
{
    int count = 0;
    for (int i = 0; i < tile_loop->count; i++)
        count += is_strided(&tile_loop->code[i], tile_loop->lane_axis) &&
                 stride_along(&tile_loop->code[i], axis) == 1;
    return count;
}

static double cost_of_lines(const ig_tile_loop *tile_loop, int axis, int64_t elements)
{
    return CYCLES_PER_TILE * tile_loop->count / (double)elements -
           CYCLES_PER_STRIDED_LANE / 2 * count_transposes(tile_loop, axis);
}

/* Of equally good axes the innermost is taken, which keeps to the order of memory. */
static void choose_tile(ig_tile_loop *tile_loop, const int64_t *sizes)
{
    int64_t capacity = IG_SLOT_BYTES / 4;
    for (int i = 0; i < tile_loop->count; i++) {
        if (tile_loop->code[i].code != IG_CODE_LITERAL)
            capacity = ig_min(capacity, IG_SLOT_BYTES / tile_loop->code[i].size);
    }
    double least = INFINITY;
    for (int axis = 1; axis < tile_loop->space->count; axis++) {
        double cost = cost_of_lanes(tile_loop, axis, ig_min(sizes[axis], capacity));
        if (cost <= least) {
            least = cost;
            tile_loop->lane_axis = axis;
        }
    }
    tile_loop->cost = least;
    int64_t lanes = sizes[tile_loop->lane_axis];
    least = INFINITY;
    for (int axis = 1; axis < tile_loop->space->count; axis++) {
        double cost = cost_of_lines(tile_loop, axis, ig_min(lanes * sizes[axis], capacity / 2));
        if (axis != tile_loop->lane_axis && sizes[axis] > 1 && cost <= least) {
            least = cost;
            tile_loop->line_axis = axis;
        }
    }
    int64_t widest = capacity;
    if (count_transposes(tile_loop, tile_loop->line_axis) > 0)
        widest = ig_max(TRANSPOSING_LANES, capacity / sizes[tile_loop->line_axis] & ~15);
    tile_loop->tile.lanes = ig_even_block(lanes, widest, 16);
    tile_loop->tile.lines =
        ig_even_block(sizes[tile_loop->line_axis], capacity / tile_loop->tile.lanes, 1);
}

/* ---- Where values are kept ---- */

static bool can_compute_into(const ig_tile_loop *tile_loop, const ig_instruction *in,
                             const ig_tile_loop_access *to, int uses)
{
    bool is_load = in->code == IG_CODE_LOAD && in->access;
    if (in->destination || !(is_load || in->code == IG_CODE_MAP || in->code == IG_CODE_GATHER ||
                             in->code == IG_CODE_STENCIL))
        return false;
    if (to->type == ig_cell_type(in->type) && to->address.scales[tile_loop->lane_axis] == 1)
        return true;
    return is_load && uses == 1 && in->access->type == to->type; /* a copy of any layout */
}

/* A value that is stored as it is computed saves a pass. */
static void merge_stores(ig_arena *arena, ig_tile_loop *tile_loop)
{
    int *uses = IG_NEW(arena, int, tile_loop->count);
    bool *is_merged = IG_NEW(arena, bool, tile_loop->count);
    for (int i = 0; i < tile_loop->count; i++) {
        for (int k = 0; k < tile_loop->code[i].arg_count; k++)
            uses[tile_loop->code[i].args[k]]++;
    }
    for (int i = 0; i < tile_loop->count; i++) {
        const ig_instruction *store = &tile_loop->code[i];
        if (store->code != IG_CODE_STORE)
            continue;
        ig_instruction *value = &tile_loop->code[store->args[0]];
        is_merged[i] = can_compute_into(tile_loop, value, store->access, uses[store->args[0]]);
        if (is_merged[i])
            value->destination = store->access;
    }
    drop_unused(arena, tile_loop, is_merged);
}

/* A result never shares a slot with its own arguments, whose layout may differ. */
static void assign_slots(ig_arena *arena, ig_tile_loop *tile_loop)
{
    int *last_users = IG_NEW(arena, int, tile_loop->count);
    int *free_slots = IG_NEW(arena, int, tile_loop->count), free_count = 0;
    for (int i = 0; i < tile_loop->count; i++) {
        for (int k = 0; k < tile_loop->code[i].arg_count; k++)
            last_users[tile_loop->code[i].args[k]] = i;
    }
    for (int i = 0; i < tile_loop->count; i++) {
        ig_instruction *in = &tile_loop->code[i];
        if (in->code == IG_CODE_LITERAL || in->code == IG_CODE_STORE || in->destination)
            in->slot = IG_NONE;
        else
            in->slot = free_count > 0 ? free_slots[--free_count] : tile_loop->slot_count++;
        for (int k = 0; k < in->arg_count; k++) {
            int arg = in->args[k];
            if (last_users[arg] != i)
                continue;
            if (tile_loop->code[arg].slot != IG_NONE)
                free_slots[free_count++] = tile_loop->code[arg].slot;
            last_users[arg] = IG_NONE; /* it may be an argument twice */
        }
        if (is_effect(in) && in->slot != IG_NONE)
            free_slots[free_count++] = in->slot;
    }
}

size_t ig_tile_loop_schedule(ig_arena *arena, ig_tile_loop *tile_loop,
                             const int64_t sizes[IG_SPACE_AXES])
{
    drop_unused(arena, tile_loop, NULL);
    choose_tile(tile_loop, sizes);
    merge_stores(arena, tile_loop);
    assign_slots(arena, tile_loop);
    return (size_t)tile_loop->slot_count * IG_SLOT_BYTES +
           (size_t)ig_round_up(tile_loop->count * (int64_t)sizeof(ig_tile), IG_CACHE_LINE);
}

double ig_tile_loop_cost(const ig_tile_loop *tile_loop)
{
    return tile_loop->cost;
}
