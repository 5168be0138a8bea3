#include "cpu/patch.h"

#include <stdlib.h>

typedef IG_LIST(ig_linear) linear_list;

/* Lists sums of strides of which the index is a function. */
static void list_linear_parts(ig_arena *arena, const ig_space *space, const ig_index *index,
                              linear_list *parts)
{
    ig_linear sum = {0}, term;
    for (int i = 0; i < index->count; i++) {
        const ig_atom *atom = index->terms[i].atom;
        if (ig_space_atom(space, atom, &term))
            ig_linear_add(&sum, &term, index->terms[i].scale);
        else if (atom->kind != IG_ATOM_VAR)
            list_linear_parts(arena, space, atom->of, parts);
    }
    IG_PUSH(arena, *parts, sum);
}

/* Sets the stride and the dilation, if every part moves along both axes in one proportion. */
static bool find_proportion(const ig_space *space, linear_list parts, ig_overlap *o)
{
    for (size_t i = 0; i < parts.count; i++) {
        int64_t along = parts.items[i].scales[o->position_axis];
        int64_t within = parts.items[i].scales[o->tap_axis];
        if (along == 0 && within == 0)
            continue;
        if (along == 0 || within == 0 || (along < 0) != (within < 0))
            return false;
        int64_t unit = ig_min(llabs(along), llabs(within));
        int64_t stride = llabs(along) / unit, dilation = llabs(within) / unit;
        if (along % unit || within % unit ||
            (o->stride && (o->stride != stride || o->dilation != dilation)))
            return false;
        o->stride = stride;
        o->dilation = dilation;
    }
    return o->stride > 0 && o->stride < space->axes[o->tap_axis].extent &&
           o->dilation < space->axes[o->position_axis].extent;
}

ig_patch *ig_patch_match(const ig_cpu_routine *routine, const ig_space *space, int expr)
{
    const ig_group *group = routine->group;
    ig_arena *arena = routine->arena;
    if (group->exprs[expr].type != INGOT_FLOAT32)
        return NULL;
    bool *needed = IG_NEW(arena, bool, group->expr_count);
    ig_group_mark(group, expr, needed);
    linear_list parts = {0};
    for (int i = 0; i <= expr; i++) {
        const ig_expr *own = &group->exprs[i];
        if (needed[i] && own->kind == IG_EXPR_REDUCE)
            return NULL;
        if (needed[i] && (own->kind == IG_EXPR_LOAD || own->kind == IG_EXPR_INDEX))
            list_linear_parts(arena, space, own->index, &parts);
        for (int k = 0; needed[i] && k < own->guard_count; k++)
            list_linear_parts(arena, space, own->guards[k].index, &parts);
    }
    ig_patch patch = {.space = space, .expr = expr};
    uint64_t taken = 0;
    for (int position = space->count - 1; position > 0; position--) {
        for (int tap = space->count - 1; space->axes[position].var == IG_VAR_M && tap > 0; tap--) {
            ig_overlap o = {.position_axis = position, .tap_axis = tap};
            if (space->axes[tap].var != IG_VAR_K || taken & (IG_BIT(tap) | IG_BIT(position)) ||
                !find_proportion(space, parts, &o))
                continue;
            patch.overlaps[patch.overlap_count++] = o;
            taken |= IG_BIT(tap) | IG_BIT(position);
        }
    }
    return patch.overlap_count > 0 ? IG_COPY(arena, ig_patch, &patch, 1) : NULL;
}

int64_t ig_patch_density(const ig_patch *patch, int64_t k)
{
    for (int i = 0; i < patch->overlap_count; i++)
        k = k / patch->space->axes[patch->overlaps[i].tap_axis].extent * patch->overlaps[i].stride;
    return k;
}

static int64_t span_of(ig_overlap o, const int64_t *sizes)
{
    return (sizes[o.position_axis] - 1) * o.stride + (sizes[o.tap_axis] - 1) * o.dilation + 1;
}

/* Makes the box visit each element once. It then runs past the extent of an axis, to points that
 * have the same addresses and guards as points within the space. */
static void unfold(const ig_patch *patch, int64_t *sizes)
{
    for (int i = 0; i < patch->overlap_count; i++) {
        ig_overlap o = patch->overlaps[i];
        int64_t span = span_of(o, sizes);
        sizes[o.position_axis] = o.dilation > 1 ? span : 1;
        sizes[o.tap_axis] = o.dilation > 1 ? 1 : span;
    }
}

static void place_axis(ig_patch *patch, const int64_t *sizes, int axis)
{
    int64_t *scales = patch->local.address.scales, span = sizes[axis];
    if (scales[axis] != 0)
        return;
    for (int i = 0; i < patch->overlap_count; i++) {
        ig_overlap o = patch->overlaps[i];
        if (axis == o.tap_axis)
            return;
        if (axis != o.position_axis)
            continue;
        scales[axis] = patch->count * o.stride;
        scales[o.tap_axis] = patch->count * o.dilation;
        patch->count *= span_of(o, sizes);
        return;
    }
    scales[axis] = patch->count;
    patch->count *= span;
}

void ig_patch_lay_out(ig_patch *patch, const int64_t sizes[IG_SPACE_AXES], bool has_k_inside)
{
    /* Windows that are dilated by more than the box's size share nothing within it. */
    int kept = 0;
    for (int i = 0; i < patch->overlap_count; i++) {
        if (patch->overlaps[i].dilation <= sizes[patch->overlaps[i].position_axis])
            patch->overlaps[kept++] = patch->overlaps[i];
    }
    patch->overlap_count = kept;
    patch->local = (ig_local){.type = INGOT_FLOAT32};
    patch->count = 1;
    for (int pass = 0; pass < 2; pass++) {
        for (int axis = patch->space->count - 1; axis > 0; axis--) {
            const int var = patch->space->axes[axis].var;
            if (pass == 1 ||
                (has_k_inside ? var == IG_VAR_K || var == IG_VAR_BATCH : var != IG_VAR_K))
                place_axis(patch, sizes, axis);
        }
    }
}

void ig_patch_reserve(ig_cpu_routine *routine, ig_patch *patch, const int64_t sizes[IG_SPACE_AXES])
{
    /* With room for a vector that starts at the last element. */
    patch->local.offset =
        ig_reserve_local(routine, patch->count * (int64_t)sizeof(float) + IG_CACHE_LINE);
    int64_t unfolded[IG_SPACE_AXES];
    memcpy(unfolded, sizes, sizeof unfolded);
    unfold(patch, unfolded);
    ig_tile_loop_builder *b =
        ig_tile_loop_begin(routine, patch->space,
                           IG_NEW(routine->arena, ig_tile_loop_source, routine->group->expr_count));
    ig_tile_loop_store_local(b, ig_tile_loop_value(b, patch->expr), &patch->local);
    patch->tile_loop = ig_tile_loop_finish(b, unfolded);
}

void ig_patch_fill(const ig_patch *patch, ig_frame *frame, const ig_box *box)
{
    ig_box unfolded = *box;
    unfold(patch, unfolded.size);
    ig_tile_loop_run(patch->tile_loop, frame, &unfolded);
}
