/* Arranges a tile loop's instructions: which two axes make its tiles, and where each value is kept.
 */
#include <math.h>
#include <string.h>

#include "cpu/tile_loop_code.h"

/* Rough costs of one instruction, in CPU cycles. */
#define CYCLES_PER_TILE 40.0
#define CYCLES_PER_LINE 5.0
#define CYCLES_PER_MAPPED_LINE 2.0
#define CYCLES_PER_COPIED_LINE 2.0
#define CYCLES_PER_VECTOR_LANE 0.125
#define CYCLES_PER_SCALAR_LANE 3.0
#define CYCLES_PER_OTHER_LANE 0.25 /* when every other element is taken */
#define CYCLES_PER_STRIDED_LANE 1.0
#define CYCLES_PER_DISTANT_LANE 3.0 /* when each has a cache line to itself */
#define CYCLES_PER_TRANSPOSED_VECTOR 2.5
#define CYCLES_PER_GATHERED_LANE 1.0
#define CYCLES_PER_GATHERED_LINE 6.0
#define CYCLES_PER_UNSHARED_TAP 6.0 /* of a window whose lines are taken one at a time */
#define CYCLES_PER_FOLD 15.0
#define CYCLES_PER_JUMP 20.0 /* when a tile's next line lies elsewhere in memory */

/* A narrow tile is at least this wide, so that a transpose uses whole cache lines both ways. */
enum { NARROW_LANES = 64 };
enum { LONGEST_FOLD = 8192 }; /* that is added up in float32 */
enum { SHARING_LINES = 4 };   /* of a window, that load their weights once */

void ig_tile_loop_drop_unused(ig_arena *arena, ig_tile_loop *tile_loop, const bool *skips)
{
    bool *is_used = IG_NEW(arena, bool, tile_loop->count);
    for (int i = tile_loop->count - 1; i >= 0; i--) {
        const ig_instruction *in = &tile_loop->code[i];
        is_used[i] = is_used[i] || (ig_has_effect(in) && !(skips && skips[i]));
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

int *ig_tile_loop_count_uses(ig_arena *arena, const ig_tile_loop *tile_loop)
{
    int *uses = IG_NEW(arena, int, tile_loop->count);
    for (int i = 0; i < tile_loop->count; i++) {
        for (int k = 0; k < tile_loop->code[i].arg_count; k++)
            uses[tile_loop->code[i].args[k]]++;
    }
    return uses;
}

/* ---- The shape of a tile ---- */

static bool follows_on(const ig_linear *linear, ig_axis_join join)
{
    return linear->scales[join.outer] == join.size * linear->scales[join.inner];
}

static bool stencil_follows_on(const ig_stencil *stencil, ig_axis_join join)
{
    return stencil->joins_lanes && join.inner == stencil->lane_axis &&
           follows_on(&stencil->weights.address, join);
}

static bool can_join(const ig_tile_loop *tile_loop, ig_axis_join join)
{
    bool can = true;
    for (const ig_instruction *in = tile_loop->code; can && in < tile_loop->code + tile_loop->count;
         in++) {
        can = (!in->stencil || stencil_follows_on(in->stencil, join)) &&
              (!in->access || follows_on(&in->access->address, join));
        for (int i = 0; i < in->bound_count; i++)
            can &= follows_on(&in->bounds[i].value, join);
    }
    return can;
}

static void find_joins(ig_arena *arena, ig_tile_loop *tile_loop, int64_t *sizes)
{
    for (int inner = tile_loop->space->count - 1; inner > 1; inner--) {
        for (int outer = inner - 1; outer > 0 && sizes[inner] > 1; outer--) {
            const ig_axis_join join = {outer, inner, sizes[inner]};
            if (sizes[outer] == 1 || !can_join(tile_loop, join))
                continue;
            IG_PUSH(arena, tile_loop->joins, join);
            ig_join_axes(join, sizes);
        }
    }
}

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

/* Whether each lane has an address of its own. */
static bool gathers_lanes(const ig_tile_loop *tile_loop, const ig_instruction *in, int axis)
{
    bool gathers = false;
    for (int k = 0; in->code == IG_CODE_GATHER && k < in->arg_count; k++)
        gathers |= varies(&tile_loop->code[in->args[k]], axis);
    return gathers;
}

static bool takes_scalar_code(const ig_tile_loop *tile_loop, const ig_instruction *in, int axis,
                              int64_t lanes)
{
    switch (in->code) {
    case IG_CODE_SCATTER:
        return varies(&tile_loop->code[in->args[1]], axis);
    case IG_CODE_MAP:
        return !in->operation.routine;
    case IG_CODE_REDUCE:
        return is_strided(in, axis) ||
               (stride_along(in, axis) == 0 && ig_folds_are_scalar(&in->operation, lanes));
    case IG_CODE_LINEAR:
        return in->type != INGOT_INT32;
    default:
        return false;
    }
}

typedef struct tile_shape {
    int lane_axis, line_axis;
    ig_area area;
} tile_shape;

static double cost_of_lane(const ig_tile_loop *tile_loop, const ig_instruction *in, tile_shape t,
                           const int64_t *sizes)
{
    const int axis = t.lane_axis;
    if (!varies(in, axis))
        return 0;
    if (takes_scalar_code(tile_loop, in, axis, t.area.lanes))
        return CYCLES_PER_SCALAR_LANE;
    if (gathers_lanes(tile_loop, in, axis)) {
        bool has_several_terms = varies(&tile_loop->code[in->args[1]], axis) ||
                                 (varies(&tile_loop->code[in->args[0]], axis) &&
                                  varies(&tile_loop->code[in->args[2]], axis));
        /* If the lines are adjacent in memory, no two lanes are close together. */
        return has_several_terms
                   ? 2 * CYCLES_PER_SCALAR_LANE
                   : CYCLES_PER_GATHERED_LANE * (stride_along(in, t.line_axis) == 1 ? 2 : 1);
    }
    if (!is_strided(in, axis))
        return CYCLES_PER_VECTOR_LANE;
    const bool has_words = in->access->size == 4; /* only those are rearranged in vectors */
    if (stride_along(in, axis) == 2 && has_words &&
        (in->code == IG_CODE_LOAD ||
         (in->code == IG_CODE_STORE && tile_loop->isa->copy_to_every_other)))
        return CYCLES_PER_OTHER_LANE;
    const int64_t side = ig_min(ig_min(t.area.lines, t.area.lanes), tile_loop->isa->lanes);
    if (in->code == IG_CODE_GATHER || stride_along(in, t.line_axis) != 1 || side < 4)
        return stride_along(in, axis) * in->size < IG_CACHE_LINE ? CYCLES_PER_STRIDED_LANE
                                                                 : CYCLES_PER_DISTANT_LANE;
    bool jumps = t.area.lines < sizes[t.line_axis];
    return (has_words ? CYCLES_PER_VECTOR_LANE : CYCLES_PER_STRIDED_LANE) +
           CYCLES_PER_TRANSPOSED_VECTOR / (double)side +
           (jumps ? CYCLES_PER_JUMP / (double)t.area.lines : 0);
}

static double cost_of_line(const ig_tile_loop *tile_loop, const ig_instruction *in, tile_shape t,
                           const int64_t *sizes)
{
    const int64_t along = stride_along(in, t.lane_axis), down = stride_along(in, t.line_axis);
    const bool copies = in->code == IG_CODE_LOAD || in->code == IG_CODE_STORE;
    double lane = cost_of_lane(tile_loop, in, t, sizes);
    double line = in->code == IG_CODE_GATHER ? CYCLES_PER_GATHERED_LINE
                  : copies                   ? CYCLES_PER_COPIED_LINE
                                             : CYCLES_PER_LINE;
    if (in->code == IG_CODE_MAP && t.area.lanes >= 4)
        line = CYCLES_PER_MAPPED_LINE;
    if (copies && along == 1 && down == t.area.lanes) /* the lines join into one */
        line = 1;
    if (in->stencil &&
        (t.area.lines < SHARING_LINES ||
         (in->stencil->has_weights && in->stencil->weights.address.scales[t.line_axis])))
        line += CYCLES_PER_UNSHARED_TAP * in->stencil->tap_count;
    if (in->code == IG_CODE_REDUCE && along == 0)
        line += CYCLES_PER_FOLD;
    if (along == 1 && down != 0 && t.area.lanes < sizes[t.lane_axis])
        line += CYCLES_PER_JUMP;
    return line + lane * (double)t.area.lanes;
}

/* For each element. A value that is the same on every line is computed once for the tile. */
static double cost_of_shape(const ig_tile_loop *tile_loop, tile_shape t, const int64_t *sizes)
{
    double cycles = 0;
    for (int i = 0; i < tile_loop->count; i++) {
        const ig_instruction *in = &tile_loop->code[i];
        if (in->stencil && in->stencil->lane_axis != t.lane_axis)
            return INFINITY;
        bool is_repeated = !varies(in, t.line_axis) && !ig_has_effect(in);
        if (in->axes)
            cycles += CYCLES_PER_TILE + cost_of_line(tile_loop, in, t, sizes) *
                                            (double)(is_repeated ? 1 : t.area.lines);
    }
    return cycles / (double)(t.area.lines * t.area.lanes);
}

/* The largest tile with about `lanes` lanes whose values all fit their slots. */
static ig_area fit_tile(const ig_tile_loop *tile_loop, tile_shape t, const int64_t *sizes,
                        int64_t lanes)
{
    ptrdiff_t widest = 4, widest_in_tile = 4;
    for (int i = 0; i < tile_loop->count; i++) {
        const ig_instruction *in = &tile_loop->code[i];
        widest = in->axes || ig_has_effect(in) ? ig_max(widest, in->size) : widest;
        if (ig_has_effect(in) || (varies(in, t.lane_axis) && varies(in, t.line_axis)))
            widest_in_tile = ig_max(widest_in_tile, in->size);
    }
    lanes = ig_even_block(sizes[t.lane_axis], ig_min(lanes, IG_SLOT_BYTES / widest), 16);
    int64_t lines = IG_SLOT_BYTES / ig_max(widest_in_tile * lanes, widest);
    return (ig_area){ig_even_block(sizes[t.line_axis], lines, 1), lanes};
}

/* The one axis that the bound runs along, or 0. */
static int sole_axis(const ig_space *space, const ig_linear_bound *bound)
{
    int found = 0;
    for (int axis = 1; axis < space->count; axis++) {
        if (bound->value.scales[axis] != 0 && found)
            return 0;
        found = bound->value.scales[axis] != 0 ? axis : found;
    }
    return found;
}

/* Lists the bounds of the choices that run along one of these axes alone. */
static void find_cuts(ig_arena *arena, ig_tile_loop *tile_loop, uint32_t axes)
{
    tile_loop->cuts.count = 0;
    for (int i = 0; i < tile_loop->count; i++) {
        if (!ig_is_choice(tile_loop, &tile_loop->code[i]))
            continue;
        tile_loop->has_choices = true;
        const ig_instruction *condition = &tile_loop->code[tile_loop->code[i].args[0]];
        for (int k = 0; k < condition->bound_count; k++) {
            if (axes >> sole_axis(tile_loop->space, &condition->bounds[k]) & 1)
                IG_PUSH(arena, tile_loop->cuts, &condition->bounds[k]);
        }
    }
}

/* Of equally good axes the innermost is taken, which keeps to the order of memory. */
static void choose_tile(ig_arena *arena, ig_tile_loop *tile_loop, const int64_t *sizes)
{
    const int axes = tile_loop->space->count;
    tile_shape best = {.area = {1, 1}}, t;
    tile_loop->cost = INFINITY;
    for (t.lane_axis = 1; t.lane_axis < axes; t.lane_axis++) {
        find_cuts(arena, tile_loop, (uint32_t)IG_BIT(t.lane_axis));
        int64_t part = ig_ceil_div(sizes[t.lane_axis], ig_max((int64_t)tile_loop->cuts.count, 1));
        for (t.line_axis = 0; t.line_axis < axes; t.line_axis++) {
            if (t.line_axis == t.lane_axis || (t.line_axis > 0 && sizes[t.line_axis] == 1))
                continue;
            for (int64_t lanes = NARROW_LANES;; lanes *= 2) {
                t.area = fit_tile(tile_loop, t, sizes, ig_min(lanes, ig_round_up(part, 16)));
                double cost = cost_of_shape(tile_loop, t, sizes);
                if (cost <= tile_loop->cost) {
                    tile_loop->cost = cost;
                    best = t;
                }
                if (lanes >= ig_min(part, IG_SLOT_BYTES / 4))
                    break;
            }
        }
    }
    tile_loop->lane_axis = best.lane_axis;
    tile_loop->line_axis = best.line_axis;
    tile_loop->tile = best.area;
    find_cuts(arena, tile_loop, (uint32_t)(IG_BIT(best.lane_axis) | IG_BIT(best.line_axis)) & ~1U);
}

/* ---- Where values are kept ---- */

/* Whether a load's value is its tensor's own memory, in any tile. */
static bool is_read_in_place(const ig_tile_loop *tile_loop, const ig_instruction *in)
{
    return in->code == IG_CODE_LOAD && in->access && !in->destination && in->bound_count == 0 &&
           in->access->type == ig_cell_type(in->type) && !is_strided(in, tile_loop->lane_axis);
}

static bool can_compute_into(const ig_tile_loop *tile_loop, const ig_instruction *in,
                             const ig_tile_loop_access *to, int uses)
{
    bool is_load = in->code == IG_CODE_LOAD && in->access;
    if (in->code == IG_CODE_QUANTIZE)
        return uses == 1 && ig_is_byte(to->type);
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
    const int *uses = ig_tile_loop_count_uses(arena, tile_loop);
    bool *is_merged = IG_NEW(arena, bool, tile_loop->count);
    for (int i = 0; i < tile_loop->count; i++) {
        const ig_instruction *store = &tile_loop->code[i];
        if (store->code != IG_CODE_STORE)
            continue;
        ig_instruction *value = &tile_loop->code[store->args[0]];
        is_merged[i] = can_compute_into(tile_loop, value, store->access, uses[store->args[0]]);
        if (is_merged[i])
            value->destination = store->access;
    }
    ig_tile_loop_drop_unused(arena, tile_loop, is_merged);
}

/* The routine that computes this term and adds it up along the lanes, or null. */
static ig_map_fn find_fold(const ig_tile_loop *tile_loop, const ig_instruction *term)
{
    const ig_isa *isa = tile_loop->isa;
    const ig_map_fn routine = term->operation.routine;
    const ig_instruction *x = &tile_loop->code[term->args[0]], *y = &tile_loop->code[term->args[1]];
    if (!is_read_in_place(tile_loop, x) || !varies(x, tile_loop->lane_axis) ||
        (x != y && varies(y, tile_loop->lane_axis)))
        return NULL;
    if (routine == (x == y ? isa->floats[IG_OP_MUL] : isa->chains[IG_CHAIN_SUB_SQUARE]))
        return term->destination ? NULL : isa->fold_squares;
    return x != y && routine == isa->chains[IG_CHAIN_EXP_BELOW] && term->destination
               ? isa->fold_exponentials
               : NULL;
}

/* A norm's sum of squares, or a softmax's of exponentials, takes a single pass. */
static void merge_folds(ig_arena *arena, ig_tile_loop *tile_loop)
{
    for (ig_instruction *in = tile_loop->code; in < tile_loop->code + tile_loop->count; in++) {
        ig_instruction *term = &tile_loop->code[in->args[0]];
        if (in->code != IG_CODE_REDUCE || in->operation.op != IG_OP_ADD ||
            stride_along(in, tile_loop->lane_axis))
            continue;
        in->fold = find_fold(tile_loop, term);
        if (!in->fold)
            continue;
        in->terms = term->destination;
        term->destination = NULL;
        in->arg_count = 1 + (term->args[0] != term->args[1]);
        memcpy(in->args, term->args, sizeof in->args);
    }
    ig_tile_loop_drop_unused(arena, tile_loop, NULL);
}

typedef struct slot_list {
    int *items, count;
} slot_list;

static void end_use(const ig_tile_loop *tile_loop, int *uses, int value, slot_list *free_slots)
{
    const ig_instruction *in = &tile_loop->code[value];
    if (--uses[value] > 0)
        return;
    if (in->slot != IG_NONE)
        free_slots->items[free_slots->count++] = in->slot;
    for (int k = 0; k < in->arg_count && in->keeps_slots; k++)
        end_use(tile_loop, uses, in->args[k], free_slots);
}

/* A result never shares a slot with its own arguments, whose layout may differ. */
static void assign_slots(ig_arena *arena, ig_tile_loop *tile_loop)
{
    int *uses = ig_tile_loop_count_uses(arena, tile_loop);
    slot_list free_slots = {IG_NEW(arena, int, tile_loop->count), 0};
    for (int i = 0; i < tile_loop->count; i++) {
        ig_instruction *in = &tile_loop->code[i];
        if (in->code == IG_CODE_LITERAL || in->code == IG_CODE_STORE || in->destination)
            in->slot = IG_NONE;
        else if (free_slots.count > 0)
            in->slot = free_slots.items[--free_slots.count];
        else
            in->slot = tile_loop->slot_count++;
        /* As for padding, which most tiles have none of. */
        in->keeps_slots = ig_is_choice(tile_loop, in) && !in->destination &&
                          tile_loop->code[in->args[2]].code == IG_CODE_LITERAL &&
                          !tile_loop->code[in->args[1]].keeps_slots;
        for (int k = 0; k < in->arg_count && !in->keeps_slots; k++)
            end_use(tile_loop, uses, in->args[k], &free_slots);
        if (ig_has_effect(in) && in->slot != IG_NONE)
            free_slots.items[free_slots.count++] = in->slot;
    }
}

/* Only slots limit a tile's size. A single pass from memory to memory needs them at most for what
 * each line or each lane has to itself, such as an index. */
static void enlarge_single_pass(ig_tile_loop *tile_loop, const int64_t *sizes)
{
    const int lines = tile_loop->line_axis, lanes = tile_loop->lane_axis;
    const ig_instruction *last = &tile_loop->code[tile_loop->count - 1];
    ig_area area = {sizes[lines], sizes[lanes]};
    for (const ig_instruction *in = tile_loop->code; in != last; in++) {
        if (is_read_in_place(tile_loop, in))
            continue;
        if (ig_has_effect(in) || (varies(in, lines) && varies(in, lanes)))
            return;
        if (varies(in, lines))
            area.lines = ig_min(area.lines, IG_SLOT_BYTES / 8);
        if (varies(in, lanes))
            area.lanes = tile_loop->tile.lanes;
    }
    const ig_instruction *term = &tile_loop->code[last->args[0]];
    if (last->code == IG_CODE_REDUCE && stride_along(last, lanes) == 0 &&
        is_read_in_place(tile_loop, term) && varies(term, lanes) &&
        (last->fold || ig_has_own_fold(&last->operation)))
        tile_loop->tile = (ig_area){ig_min(area.lines, IG_SLOT_BYTES / 8),
                                    ig_even_block(area.lanes, LONGEST_FOLD, 16)};
    if (last->destination && last->destination->address.scales[lanes] == 1 &&
        !is_strided(last, lanes) && !gathers_lanes(tile_loop, last, lanes))
        tile_loop->tile = area;
}

size_t ig_tile_loop_schedule(ig_arena *arena, ig_tile_loop *tile_loop,
                             const int64_t box_sizes[IG_SPACE_AXES])
{
    int64_t sizes[IG_SPACE_AXES];
    memcpy(sizes, box_sizes, sizeof sizes);
    ig_tile_loop_merge(arena, tile_loop);
    find_joins(arena, tile_loop, sizes);
    choose_tile(arena, tile_loop, sizes);
    merge_stores(arena, tile_loop);
    merge_folds(arena, tile_loop);
    assign_slots(arena, tile_loop);
    if (tile_loop->count > 0)
        enlarge_single_pass(tile_loop, sizes);
    return (size_t)tile_loop->slot_count * IG_SLOT_BYTES +
           (size_t)ig_round_up(tile_loop->count * (int64_t)(sizeof(ig_tile) + 1), IG_CACHE_LINE);
}

double ig_tile_loop_cost(const ig_tile_loop *tile_loop)
{
    return tile_loop->cost;
}
