#include "cpu/space.h"

#include <stdlib.h>
#include <string.h>

#include "base/checked.h"

void ig_linear_add(ig_linear *sum, const ig_linear *term, int64_t scale)
{
    sum->offset += term->offset * scale;
    for (int axis = 0; axis < IG_SPACE_AXES; axis++)
        sum->scales[axis] += term->scales[axis] * scale;
}

uint32_t ig_linear_axes(const ig_linear *linear)
{
    uint32_t axes = 0;
    for (int axis = 0; axis < IG_SPACE_AXES; axis++)
        axes |= (uint32_t)(linear->scales[axis] != 0) << axis;
    return axes;
}

ig_linear ig_space_layout(const ig_space *space, const int64_t strides[IG_VAR_GATHERED])
{
    ig_linear layout = {0};
    for (int axis = 1; axis < space->count; axis++)
        layout.scales[axis] = strides[space->axes[axis].var] * space->axes[axis].place;
    return layout;
}

/* Succeeds if the terms that are not multiples of n never carry into the quotient. */
static bool divide(const ig_space *space, const ig_linear *dividend, int64_t n, ig_linear *quotient)
{
    int64_t least = dividend->offset, most = dividend->offset;
    *quotient = (ig_linear){0};
    for (int axis = 1; axis < IG_SPACE_AXES; axis++) {
        int64_t scale = dividend->scales[axis], reach = scale * (space->axes[axis].extent - 1);
        if (scale % n == 0)
            quotient->scales[axis] = scale / n;
        else if (scale < 0)
            least += reach;
        else
            most += reach;
    }
    quotient->offset = ig_floor_div(least, n);
    return quotient->offset == ig_floor_div(most, n);
}

static bool find_size_axis(const ig_space *space, int var, ig_linear *result)
{
    *result = (ig_linear){0};
    for (int axis = space->first_size; axis < IG_SPACE_AXES; axis++) {
        result->scales[axis] = space->axes[axis].var == var;
        if (result->scales[axis])
            return true;
    }
    return false;
}

bool ig_space_atom(const ig_space *space, const ig_atom *atom, ig_linear *result)
{
    if (atom->kind == IG_ATOM_VAR) {
        if (atom->var >= IG_VAR_GATHERED)
            return find_size_axis(space, atom->var, result);
        int64_t strides[IG_VAR_GATHERED] = {0};
        strides[atom->var] = 1;
        *result = ig_space_layout(space, strides);
        return true;
    }
    if (!ig_space_index(space, atom->of, result))
        return false;
    if (atom->kind == IG_ATOM_WITHIN)
        return true;
    ig_linear quotient;
    if (!divide(space, result, atom->n, &quotient))
        return false;
    if (atom->kind == IG_ATOM_DIV)
        *result = quotient;
    else
        ig_linear_add(result, &quotient, -atom->n);
    return true;
}

bool ig_space_index(const ig_space *space, const ig_index *index, ig_linear *result)
{
    *result = (ig_linear){.offset = index->offset};
    for (int i = 0; i < index->count; i++) {
        ig_linear term;
        if (!ig_space_atom(space, index->terms[i].atom, &term))
            return false;
        ig_linear_add(result, &term, index->terms[i].scale);
    }
    return true;
}

ig_linear_bound ig_space_simplify_bound(const ig_space *space, ig_linear_bound bound)
{
    int64_t largest = 1;
    for (int axis = 1; axis < space->count; axis++)
        largest = ig_max(largest, llabs(bound.value.scales[axis]));
    ig_linear_bound simple = {.limit = bound.limit / largest};
    return bound.limit % largest == 0 && divide(space, &bound.value, largest, &simple.value)
               ? simple
               : bound;
}

/* Cuts each axis that passes through a multiple of n, if it does so evenly. */
static void cut_for_division(ig_space *space, const ig_linear *dividend, int64_t n)
{
    for (int i = space->count - 1; i > 0 && space->count < space->first_size; i--) {
        ig_space_axis *axis = &space->axes[i];
        int64_t scale = llabs(dividend->scales[i]);
        if (scale == 0 || scale >= n || n % scale != 0)
            continue;
        int64_t inner = n / scale;
        if (inner >= axis->extent || axis->extent % inner != 0)
            continue;
        memmove(axis + 1, axis, (size_t)(space->count++ - i) * sizeof *axis);
        axis[0].extent /= inner;
        axis[0].place *= inner;
        axis[1].extent = inner;
    }
}

static void cut_for_index(ig_space *space, const ig_index *index)
{
    for (int i = 0; i < index->count; i++) {
        const ig_atom *atom = index->terms[i].atom;
        if (atom->kind == IG_ATOM_VAR)
            continue;
        cut_for_index(space, atom->of);
        ig_linear dividend;
        if (atom->kind != IG_ATOM_WITHIN && ig_space_index(space, atom->of, &dividend))
            cut_for_division(space, &dividend, atom->n);
    }
}

static void add_size_axes(ig_space *space, const ig_group *group, const bool *needed)
{
    space->first_size = IG_SPACE_AXES;
    for (int i = 0; i < group->expr_count; i++) {
        const ig_expr *check = &group->exprs[i];
        const ig_expr *load = needed[i] && check->kind == IG_EXPR_CHECK
                                  ? ig_group_size_of_var(group, check->var)
                                  : NULL;
        if (!load || space->first_size == IG_SPACE_AXES - IG_MAX_SIZE_AXES)
            continue;
        space->size_loads[--space->first_size] = load;
        space->axes[space->first_size] =
            (ig_space_axis){.var = check->var, .extent = check->extent, .place = 1};
    }
}

void ig_space_cut(ig_space *space, int var, int64_t place)
{
    int64_t strides[IG_VAR_GATHERED] = {0};
    strides[var] = 1;
    ig_linear layout = ig_space_layout(space, strides);
    cut_for_division(space, &layout, place);
}

ig_space *ig_space_create(ig_arena *arena, const ig_group *group, const bool *needed,
                          bool has_stores)
{
    ig_space *space = IG_NEW(arena, ig_space, 1);
    space->axes[space->count++] = (ig_space_axis){.var = -1, .extent = 1, .place = 1};
    for (int var = 0; var < IG_VAR_GATHERED; var++) {
        if (group->extents[var] > 1)
            space->axes[space->count++] =
                (ig_space_axis){.var = var, .extent = group->extents[var], .place = 1};
    }
    add_size_axes(space, group, needed);
    /* So that the padding of a variable is the end of one axis. */
    for (int i = 0; group->kind == IG_GROUP_ROWS && i < group->padded_var_count; i++)
        ig_space_cut(space, group->padded_vars[i].var, group->padded_vars[i].period);
    for (int i = 0; i < group->expr_count; i++) {
        const ig_expr *expr = &group->exprs[i];
        if (!needed[i])
            continue;
        if (expr->kind == IG_EXPR_LOAD || expr->kind == IG_EXPR_INDEX)
            cut_for_index(space, expr->index);
        for (int k = 0; k < expr->guard_count; k++)
            cut_for_index(space, expr->guards[k].index);
    }
    for (int i = 0; has_stores && i < group->store_count; i++)
        cut_for_index(space, group->stores[i].index);
    return space;
}

int64_t ig_space_cover(const ig_space *space, int var, ig_range range, ig_box *box)
{
    int64_t length = 0, rest = range.first;
    for (int i = 1; i < space->count; i++) {
        const ig_space_axis *axis = &space->axes[i];
        if (axis->var != var)
            continue;
        box->first[i] = rest / axis->place;
        rest %= axis->place;
        box->size[i] = length > 0 ? axis->extent : 1;
        if (length == 0 && rest == 0 && axis->place <= range.count) {
            box->size[i] = ig_min(range.count / axis->place, axis->extent - box->first[i]);
            length = box->size[i] * axis->place;
        }
    }
    return ig_max(length, 1);
}

ig_box ig_space_block(const ig_space *space, const int64_t *sizes, int64_t number)
{
    ig_box box = {0};
    for (int axis = space->count - 1; axis >= 0; axis--) {
        int64_t extent = space->axes[axis].extent, count = ig_ceil_div(extent, sizes[axis]);
        box.first[axis] = number % count * sizes[axis];
        box.size[axis] = ig_min(sizes[axis], extent - box.first[axis]);
        number /= count;
    }
    return box;
}

int64_t *ig_space_offsets(ig_arena *arena, const ig_space *space, const ig_linear *linear, int var,
                          int64_t count)
{
    int64_t *offsets = IG_NEW(arena, int64_t, count);
    for (int i = 1; i < space->count; i++) {
        const ig_space_axis *axis = &space->axes[i];
        for (int64_t value = 0; axis->var == var && value < count; value++)
            offsets[value] += value / axis->place % axis->extent * linear->scales[i];
    }
    return offsets;
}

ig_range ig_range_overlap(ig_range a, ig_range b)
{
    int64_t first = ig_max(a.first, b.first), end = ig_min(a.first + a.count, b.first + b.count);
    return first < end ? (ig_range){first, end - first} : (ig_range){0, 0};
}

ig_range ig_range_inside(int64_t first, int64_t stride, int64_t limit, int64_t count)
{
    if (stride < 0)
        return ig_range_inside(limit - 1 - first, -stride, limit, count);
    int64_t last = first + (count - 1) * stride;
    if (last < 0 || first >= limit)
        return (ig_range){0, 0};
    if (stride == 1) /* the usual one, without a division */
        return (ig_range){ig_max(-first, 0), ig_min(count, limit - first) - ig_max(-first, 0)};
    int64_t start = first >= 0 ? 0 : ig_ceil_div(-first, stride);
    int64_t end = last < limit ? count : ig_ceil_div(limit - first, stride);
    return (ig_range){start, end - start};
}
