/* Weighted sums of gathers, as in grid sampling, RoiAlign, resizing and bags of embeddings. Along
 * one axis, the channels, every result has the same taps. So a task first lists each tap's address
 * and weight, then adds them up for all the channels, and last runs the stores over those sums. */
#include <string.h>

#include "cpu/padding.h"
#include "cpu/tile_loop.h"

enum {
    MAX_TAPS = 256, /* a longer sum needs float64 */
    MAX_DEPTH = 24, /* of the operations above a gather */
    MIN_CHANNELS = 4,
    /* With fewer, neighbouring results mostly share one load and a shuffle, which is faster. */
    MIN_STRIDED_TAPS = 4,
    /* For a task. */
    MAX_ADJACENT_CHANNELS = 256,
    MAX_STRIDED_CHANNELS = 32,
    MIN_RESULTS = 8 << 10,
    MAX_RESULTS = 64 << 10,
    MAX_LISTED_TAPS = 16 << 10,
    STRIDED_AT_ONCE = 4
};

typedef struct gathered_sum {
    const ig_group *group;
    const ig_isa *isa;
    const ig_space *space;
    const uint32_t *axes; /* that each expression depends on */
    int channel_axis, tensor;
    int64_t channel_stride, terms;
    int64_t blocks[IG_SPACE_AXES], rows; /* of a task; a row is all the channels of one position */
    ig_local addresses, weights;         /* by term, K and row */
    ig_local sums;
    const ig_tile_loop *list_taps, *stores;
} gathered_sum;

/* ---- Matching ---- */

static uint32_t axes_of_index(const gathered_sum *s, const ig_index *index);

static uint32_t axes_of_atom(const gathered_sum *s, const ig_atom *atom)
{
    ig_linear linear;
    if (ig_space_atom(s->space, atom, &linear))
        return ig_linear_axes(&linear);
    return atom->kind == IG_ATOM_VAR ? s->axes[s->group->checks[atom->var]]
                                     : axes_of_index(s, atom->of);
}

static uint32_t axes_of_index(const gathered_sum *s, const ig_index *index)
{
    uint32_t axes = 0;
    for (int i = 0; index && i < index->count; i++)
        axes |= axes_of_atom(s, index->terms[i].atom);
    return axes;
}

static void find_axes(ig_arena *arena, gathered_sum *s)
{
    uint32_t *axes = IG_NEW(arena, uint32_t, s->group->expr_count);
    s->axes = axes;
    for (int i = 0; i < s->group->expr_count; i++) {
        const ig_expr *e = &s->group->exprs[i];
        axes[i] = axes_of_index(s, e->index);
        for (int k = 0; k < e->guard_count; k++)
            axes[i] |= axes_of_index(s, e->guards[k].index);
        for (int k = 0; k < e->arg_count; k++)
            axes[i] |= axes[e->args[k]];
    }
}

static bool has_channels(const gathered_sum *s, int expr)
{
    return s->axes[expr] >> s->channel_axis & 1;
}

static bool match_gather(gathered_sum *s, const ig_expr *load)
{
    int64_t stride = 0;
    bool is_gathered = false;
    for (int i = 0; i < load->index->count; i++) {
        const ig_term *term = &load->index->terms[i];
        ig_linear linear;
        if (ig_space_atom(s->space, term->atom, &linear))
            stride += linear.scales[s->channel_axis] * term->scale;
        else if (axes_of_atom(s, term->atom) >> s->channel_axis & 1)
            return false;
        else
            is_gathered = true;
    }
    if (s->terms++ == 0) {
        s->tensor = load->tensor;
        s->channel_stride = stride;
    }
    return is_gathered && load->guard_count == 0 && load->tensor == s->tensor &&
           stride == s->channel_stride && s->group->tensors[s->tensor].type == INGOT_FLOAT32;
}

/* Gathers under sums, weights, and masks that give zero. */
static bool match_terms(gathered_sum *s, int expr, int depth)
{
    const ig_expr *exprs = s->group->exprs, *e = &exprs[expr];
    const int *args = e->args;
    if (!has_channels(s, expr) || depth == MAX_DEPTH || s->terms == MAX_TAPS)
        return false;
    if (e->kind != IG_EXPR_MAP)
        return e->kind == IG_EXPR_LOAD && match_gather(s, e);
    if (e->op == IG_OP_ADD)
        return match_terms(s, args[0], depth + 1) && match_terms(s, args[1], depth + 1);
    const int side = has_channels(s, args[1]);
    if (e->op == IG_OP_MUL)
        return !has_channels(s, args[!side]) && match_terms(s, args[side], depth + 1);
    const ig_expr *other = &exprs[args[1 + side]];
    return e->op == IG_OP_WHERE && !has_channels(s, args[0]) &&
           (args[1] == args[2] || (other->kind == IG_EXPR_LITERAL && other->literal.real == 0)) &&
           match_terms(s, args[2 - side], depth + 1);
}

/* Sets the channels, preferring those that are adjacent in memory. */
static bool match_sum(gathered_sum *s, int terms)
{
    gathered_sum tried = *s;
    s->channel_axis = IG_UNIT_AXIS;
    for (tried.channel_axis = 1; tried.channel_axis < s->space->count; tried.channel_axis++) {
        const ig_space_axis *axis = &s->space->axes[tried.channel_axis];
        tried.terms = 0;
        if (axis->var == IG_VAR_K || axis->extent < MIN_CHANNELS || !match_terms(&tried, terms, 0))
            continue;
        const int64_t taps = tried.terms * s->group->extents[IG_VAR_K];
        if (taps <= MAX_TAPS && taps >= (tried.channel_stride == 1 ? 2 : MIN_STRIDED_TAPS) &&
            (s->channel_axis == IG_UNIT_AXIS || s->channel_stride != 1))
            *s = tried;
    }
    return s->channel_axis != IG_UNIT_AXIS;
}

/* The group's only reduction, or else its last sum of that form. Otherwise -1. */
static int find_sum(gathered_sum *s)
{
    const ig_group *group = s->group;
    int reduction = -1;
    for (int i = 0; i < group->expr_count; i++) {
        if (group->exprs[i].kind == IG_EXPR_REDUCE && reduction >= 0)
            return -1;
        reduction = group->exprs[i].kind == IG_EXPR_REDUCE ? i : reduction;
    }
    for (int i = 0; i < group->store_count; i++) {
        if (group->stores[i].index->vars & IG_BIT(IG_VAR_K))
            return -1;
    }
    if (reduction >= 0) {
        const ig_expr *e = &group->exprs[reduction];
        return e->op == IG_OP_ADD && match_sum(s, e->args[0]) ? reduction : -1;
    }
    int sum = group->expr_count - 1;
    while (sum >= 0 && !match_sum(s, sum))
        sum--;
    return sum;
}

/* ---- Planning ---- */

static void choose_blocks(ig_cpu_routine *routine, gathered_sum *s)
{
    const ig_space *space = s->space;
    const int64_t *extents = s->group->extents, taps = s->terms * extents[IG_VAR_K];
    const bool is_adjacent = s->channel_stride == 1;
    const int64_t channels =
        ig_even_block(space->axes[s->channel_axis].extent,
                      is_adjacent ? MAX_ADJACENT_CHANNELS : MAX_STRIDED_CHANNELS,
                      is_adjacent ? s->isa->lanes : STRIDED_AT_ONCE);
    const int64_t share = extents[IG_VAR_M] / (2 * routine->threads);
    const int64_t most =
        ig_min(ig_clamp(share, MIN_RESULTS, MAX_RESULTS) / channels, MAX_LISTED_TAPS / taps);
    ig_linear row_layout = {0};
    s->blocks[IG_UNIT_AXIS] = s->rows = routine->task_count = 1;
    for (int axis = space->count - 1; axis > 0; axis--) {
        const int64_t extent = space->axes[axis].extent;
        s->blocks[axis] = axis == s->channel_axis ? channels : extent;
        if (axis != s->channel_axis && space->axes[axis].var != IG_VAR_K) {
            s->blocks[axis] = ig_even_block(extent, ig_max(most / s->rows, 1), 1);
            row_layout.scales[axis] = s->rows;
            s->rows *= s->blocks[axis];
        }
        routine->task_count *= ig_ceil_div(extent, s->blocks[axis]);
    }
    ig_linear listed = ig_space_layout(space, (int64_t[IG_VAR_GATHERED]){[IG_VAR_K] = s->rows});
    ig_linear_add(&listed, &row_layout, 1);
    s->addresses = (ig_local){.offset = ig_reserve_local(routine, 4 * taps * s->rows),
                              .type = INGOT_INT32,
                              .address = listed};
    s->weights = (ig_local){.offset = ig_reserve_local(routine, 4 * taps * s->rows),
                            .type = INGOT_FLOAT32,
                            .address = listed};
    s->sums = (ig_local){.offset = ig_reserve_local(routine, 4 * channels * s->rows),
                         .type = INGOT_FLOAT32};
    ig_linear_add(&s->sums.address, &row_layout, is_adjacent ? channels : 1);
    s->sums.address.scales[s->channel_axis] = is_adjacent ? 1 : s->rows;
}

/* Stores the taps under `expr` as those from term `first` on, and returns the next term. `weight`
 * is the product of the factors above it, or -1 for none; `masks` are the WHEREs above it. */
static int64_t list_terms(const gathered_sum *s, ig_tile_loop_builder *b, int expr, int64_t first,
                          int weight, const ig_expr **masks, int mask_count)
{
    const ig_expr *e = &s->group->exprs[expr];
    const int *args = e->args, side = has_channels(s, args[1]);
    if (e->kind == IG_EXPR_LOAD) {
        int address = ig_tile_loop_index(b, e->index);
        const int none = ig_tile_loop_literal(b, INGOT_INT32, (ig_scalar){.integer = -1});
        for (int i = 0; i < mask_count; i++) {
            int choices[3] = {ig_tile_loop_value(b, masks[i]->args[0])};
            for (int k = 1; k < 3; k++)
                choices[k] = has_channels(s, masks[i]->args[k]) ? address : none;
            address = ig_tile_loop_apply(b, IG_OP_WHERE, choices);
        }
        if (weight < 0)
            weight = ig_tile_loop_literal(b, INGOT_FLOAT32, (ig_scalar){.real = 1});
        for (int i = 0; i < 2; i++) {
            ig_local own = i ? s->weights : s->addresses;
            own.offset += (size_t)(4 * first * s->group->extents[IG_VAR_K] * s->rows);
            ig_tile_loop_store_local(b, i ? weight : address, &own);
        }
        return first + 1;
    }
    if (e->op == IG_OP_ADD) {
        first = list_terms(s, b, args[0], first, weight, masks, mask_count);
        return list_terms(s, b, args[1], first, weight, masks, mask_count);
    }
    if (e->op == IG_OP_WHERE) {
        masks[mask_count] = e;
        return list_terms(s, b, args[2 - side], first, weight, masks, mask_count + 1);
    }
    const int factors[3] = {ig_tile_loop_value(b, args[!side]), weight};
    weight = weight < 0 ? factors[0] : ig_tile_loop_apply(b, IG_OP_MUL, factors);
    return list_terms(s, b, args[side], first, weight, masks, mask_count);
}

/* A box's sizes for listing the taps, or else for the stores. */
static void drop_axes(const gathered_sum *s, bool is_listing, const int64_t *from, int64_t *sizes)
{
    for (int axis = 0; axis < s->space->count; axis++) {
        bool is_dropped =
            is_listing ? axis == s->channel_axis : s->space->axes[axis].var == IG_VAR_K;
        sizes[axis] = is_dropped ? 1 : from[axis];
    }
}

/* ---- Running ---- */

/* For channels that lie apart. A few share the load of each tap's address and weight. */
static void sum_strided(const ig_tile *out, const ig_gathered_taps *taps, int64_t stride,
                        ig_area area)
{
    const ig_gathered_taps own = *taps;
    for (int64_t first = 0; first < area.lanes; first += STRIDED_AT_ONCE) {
        const char *planes[STRIDED_AT_ONCE];
        char *to[STRIDED_AT_ONCE];
        for (int i = 0; i < STRIDED_AT_ONCE; i++) {
            planes[i] = own.tensor + 4 * stride * ig_min(first + i, area.lanes - 1);
            to[i] = ig_tile_at(*out, 0, ig_min(first + i, area.lanes - 1)).data;
        }
        for (int64_t row = 0; row < area.lines; row++) {
            float totals[STRIDED_AT_ONCE] = {0}, x;
            for (int64_t tap = row; tap < own.count * own.pitch; tap += own.pitch) {
                if (own.addresses[tap] < 0)
                    continue;
#pragma GCC unroll 4
                for (int i = 0; i < STRIDED_AT_ONCE; i++) {
                    memcpy(&x, planes[i] + 4 * (ptrdiff_t)own.addresses[tap], sizeof x);
                    totals[i] += x * own.weights[tap];
                }
            }
#pragma GCC unroll 4
            for (int i = 0; i < STRIDED_AT_ONCE; i++)
                memcpy(to[i] + row * out->pitch, &totals[i], sizeof x);
        }
    }
}

static void run_task(const void *context, ig_frame *frame, int64_t task)
{
    const gathered_sum *s = context;
    ig_box box = ig_space_block(s->space, s->blocks, task), part;
    if (!ig_trim_box(s->group, frame, s->space, &box))
        return;
    const ig_gathered_taps taps = {.tensor = frame->tensors[s->tensor],
                                   .addresses = (int32_t *)(frame->locals + s->addresses.offset),
                                   .weights = (float *)(frame->locals + s->weights.offset),
                                   .count = s->terms * s->group->extents[IG_VAR_K],
                                   .pitch = s->rows};
    ig_area area = {1, box.size[s->channel_axis]};
    bool is_whole = true;
    for (int axis = 1; axis < s->space->count; axis++) {
        is_whole &= box.size[axis] == s->blocks[axis];
        if (s->space->axes[axis].var != IG_VAR_K)
            area.lines += (box.size[axis] - 1) * s->addresses.address.scales[axis];
    }
    if (!is_whole) /* the taps that it lacks are masked */
        memset(frame->locals + s->addresses.offset, 0xff, (size_t)(4 * taps.count * s->rows));
    part = box;
    drop_axes(s, true, box.size, part.size);
    ig_tile_loop_run(s->list_taps, frame, &part);

    const bool is_adjacent = s->channel_stride == 1;
    const ig_tile sums = {frame->locals + s->sums.offset,
                          is_adjacent ? 4 * s->blocks[s->channel_axis] : 4,
                          4 * s->sums.address.scales[s->channel_axis]};
    if (is_adjacent && area.lanes >= MIN_CHANNELS)
        ig_isa_for_lanes(s->isa, area.lanes)->sum_gathered(&sums, &taps, area);
    else
        sum_strided(&sums, &taps, s->channel_stride, area);
    drop_axes(s, false, box.size, part.size);
    ig_tile_loop_run(s->stores, frame, &part);
}

bool ig_prepare_gathered_sum(ig_cpu_routine *routine, const ig_space *space)
{
    const ig_group *group = routine->group;
    bool gathers = false;
    for (int i = 0; i < group->expr_count; i++)
        gathers |= group->exprs[i].kind == IG_EXPR_CHECK;
    if (!gathers || group->kind != IG_GROUP_ROWS)
        return false;
    gathered_sum *s = IG_NEW(routine->arena, gathered_sum, 1);
    *s = (gathered_sum){.group = group, .isa = routine->isa, .space = space};
    find_axes(routine->arena, s);
    const int sum = find_sum(s);
    if (sum < 0)
        return false;
    choose_blocks(routine, s);

    int64_t sizes[IG_SPACE_AXES] = {0};
    const ig_expr *masks[MAX_DEPTH], *e = &group->exprs[sum];
    ig_tile_loop_source *sources = IG_NEW(routine->arena, ig_tile_loop_source, group->expr_count);
    ig_tile_loop_builder *b = ig_tile_loop_begin(routine, space, sources);
    list_terms(s, b, e->kind == IG_EXPR_REDUCE ? e->args[0] : sum, 0, -1, masks, 0);
    drop_axes(s, true, s->blocks, sizes);
    s->list_taps = ig_tile_loop_finish(b, sizes);

    sources[sum].local = &s->sums;
    b = ig_tile_loop_begin(routine, space, sources);
    for (int i = 0; i < group->store_count; i++)
        ig_tile_loop_store(b, &group->stores[i]);
    drop_axes(s, false, s->blocks, sizes);
    s->stores = ig_tile_loop_finish(b, sizes);
    routine->run_task = run_task;
    routine->plan = s;
    return true;
}
