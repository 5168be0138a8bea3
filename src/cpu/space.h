/* The iteration space of a fused group, as a nest of axes. A group's variables are flat, so
 * addresses divide them, as in M / 56 % 56. Cutting each variable where the addresses do turns it
 * into several axes, and nearly every address into a plain sum of strides. */
#ifndef IG_CPU_SPACE_H
#define IG_CPU_SPACE_H

#include "graph/group.h"

/* Axis 0 has an extent of 1 and no variable: it stands in where a loop has nothing to run over. */
enum { IG_SPACE_AXES = 16, IG_UNIT_AXIS = 0, IG_MAX_SIZE_AXES = 6 };

typedef struct ig_space_axis {
    int var;
    int64_t extent, place; /* its value is var / place % extent */
} ig_space_axis;

/* In the order of the variables, and within each from the largest place down. */
typedef struct ig_space {
    int count;
    ig_space_axis axes[IG_SPACE_AXES];
    /* The axes from this one to the last are not looped over. Each is a gathered variable that
     * holds a run-time size, which keeps the addresses and guards that use it linear. */
    int first_size;
    const ig_expr *size_loads[IG_SPACE_AXES];
} ig_space;

/* A constant plus a multiple of each axis. */
typedef struct ig_linear {
    int64_t offset;
    int64_t scales[IG_SPACE_AXES];
} ig_linear;

/* The condition 0 <= value < limit. */
typedef struct ig_linear_bound {
    ig_linear value;
    int64_t limit;
} ig_linear_bound;

typedef struct ig_box {
    int64_t first[IG_SPACE_AXES], size[IG_SPACE_AXES];
} ig_box;

typedef struct ig_range {
    int64_t first, count;
} ig_range;

/* Cut to suit the expressions that are marked in `needed`, and the stores if `has_stores`. */
ig_space *ig_space_create(ig_arena *arena, const ig_group *group, const bool *needed,
                          bool has_stores);
/* Starts an axis of the variable at this place, if that cuts one evenly. */
void ig_space_cut(ig_space *space, int var, int64_t place);

/* These two fail where a division remains, or a gathered variable that is no size. */
bool ig_space_atom(const ig_space *space, const ig_atom *atom, ig_linear *result);
bool ig_space_index(const ig_space *space, const ig_index *index, ig_linear *result);
/* Drops the axes whose steps are too small to change whether it holds, where it can. */
ig_linear_bound ig_space_simplify_bound(const ig_space *space, ig_linear_bound bound);
/* The sum of each variable times its stride. */
ig_linear ig_space_layout(const ig_space *space, const int64_t strides[IG_VAR_GATHERED]);

/* Sets the axes of `var` in `box` to the longest prefix of `range` that is a box, and returns its
 * length. */
int64_t ig_space_cover(const ig_space *space, int var, ig_range range, ig_box *box);

/* One of the boxes of these sizes that tile the space, counted in row-major order. */
ig_box ig_space_block(const ig_space *space, const int64_t *sizes, int64_t number);
/* What each of the first `count` values of a variable adds to `linear`. */
int64_t *ig_space_offsets(ig_arena *arena, const ig_space *space, const ig_linear *linear, int var,
                          int64_t count);

/* sum += term * scale */
void ig_linear_add(ig_linear *sum, const ig_linear *term, int64_t scale);
/* A bit for each axis that it depends on. */
uint32_t ig_linear_axes(const ig_linear *linear);

static inline int64_t ig_linear_at(const ig_linear *a, const ig_space *space, const int64_t *point)
{
    int64_t value = a->offset;
    for (int axis = 1; axis < space->count; axis++)
        value += a->scales[axis] * point[axis];
    for (int axis = space->first_size; axis < IG_SPACE_AXES; axis++)
        value += a->scales[axis] * point[axis];
    return value;
}

/* The i below `count` for which 0 <= first + i * stride < limit. */
ig_range ig_range_inside(int64_t first, int64_t stride, int64_t limit, int64_t count);
ig_range ig_range_overlap(ig_range a, ig_range b);

#endif
