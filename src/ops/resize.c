/* Resizing as gathers and weighted sums. Positions and weights are worked out on the host in
 * float64, so that ties between two elements fall the same way on every device. */
#include "ops/resize.h"

#include <math.h>

#include "ops/elementwise.h"
#include "ops/indexing.h"

typedef struct axis_resizing {
    const ig_resizing *r;
    ig_resize_axis axis;
    double from, to; /* the extents */
    double scale;
} axis_resizing;

static double unscale(const axis_resizing *a, double x)
{
    if (a->axis.scale == 0)
        return x * a->from / a->to;
    /* A scale such as 1.1 was rounded to float32; rounding again puts 11 / 1.1 back on 10. */
    double exact = x / a->scale;
    return a->r->interpolation == IG_INTERPOLATE_NEAREST && exact < 0x1p22 ? (float)exact : exact;
}

static double source_position(const axis_resizing *a, int64_t output)
{
    double x = (double)output, last = a->from - 1, start = a->axis.start, end = a->axis.end;
    switch (a->r->alignment) {
    case IG_ALIGN_HALF_PIXEL_SYMMETRIC:
        return (a->from - unscale(a, a->to)) / 2 + unscale(a, x + 0.5) - 0.5;
    case IG_ALIGN_PYTORCH_HALF_PIXEL:
        return a->to > 1 ? unscale(a, x + 0.5) - 0.5 : 0;
    case IG_ALIGN_TF_HALF_PIXEL:
        return unscale(a, x + 0.5);
    case IG_ALIGN_CORNERS:
        return a->to > 1 ? x * last / (a->to - 1) : 0;
    case IG_ALIGN_ASYMMETRIC:
        return unscale(a, x);
    case IG_ALIGN_CROP:
        return a->to > 1 ? start * last + x * (end - start) * last / (a->to - 1)
                         : (start + end) * last / 2;
    default:
        return unscale(a, x + 0.5) - 0.5;
    }
}

static double inside(const axis_resizing *a, double position)
{
    return fmin(fmax(position, 0), a->from - 1);
}

static double round_position(const axis_resizing *a, double x)
{
    switch (a->r->rounding) {
    case IG_ROUND_HALF_DOWN:
        return ceil(x - 0.5);
    case IG_ROUND_HALF_UP:
        return floor(x + 0.5);
    case IG_ROUND_DOWN:
        return floor(x);
    case IG_ROUND_UP:
        return ceil(x);
    default:
        return a->scale < 1 ? ceil(x) : floor(x);
    }
}

static const ig_tensor *take_nearest(ig_graph *g, const ig_tensor *x, int axis,
                                     const axis_resizing *a)
{
    double *indices = ig_host_table(g, 1, &a->axis.extent);
    for (int64_t i = 0; i < a->axis.extent; i++)
        indices[i] = inside(a, round_position(a, source_position(a, i)));
    return ig_take_listed(g, x, axis, indices, a->axis.extent);
}

static double filter_weight(const ig_resizing *r, double distance)
{
    double d = fabs(distance), c = r->cubic_coefficient;
    if (r->interpolation == IG_INTERPOLATE_LINEAR)
        return fmax(1 - d, 0);
    if (d <= 1)
        return ((c + 2) * d - (c + 3)) * d * d + 1;
    return d < 2 ? c * (((d - 5) * d + 8) * d - 4) : 0;
}

/* Both tensors are [taps, outputs]. */
typedef struct filter {
    const ig_tensor *indices, *weights;
} filter;

static filter design_filter(ig_graph *g, const axis_resizing *a, ingot_type type)
{
    double squeeze = a->r->antialiases ? fmin(a->scale, 1) : 1;
    double radius = ceil((a->r->interpolation == IG_INTERPOLATE_LINEAR ? 1 : 2) / squeeze);
    int64_t taps = 2 * (int64_t)fmin(radius, 0x1p40), count = a->axis.extent;
    double *indices = ig_host_table(g, IG_SHAPE(taps, count));
    double *weights = ig_host_table(g, IG_SHAPE(taps, count));
    for (int64_t i = 0; i < count; i++) {
        double centre = source_position(a, i), total = 0;
        for (int64_t tap = 0, at = i; tap < taps; tap++, at += count) {
            double position = floor(centre) - radius + 1 + (double)tap;
            indices[at] = inside(a, position);
            if (!a->r->excludes_outside || indices[at] == position)
                total += weights[at] = filter_weight(a->r, (position - centre) * squeeze);
        }
        for (int64_t tap = 0; tap < taps && total != 0; tap++)
            weights[tap * count + i] /= total;
    }
    const ig_tensor *index_table = ig_table_tensor(g, INGOT_INT32, IG_SHAPE(taps, count), indices);
    return (filter){index_table, ig_table_tensor(g, type, IG_SHAPE(taps, count), weights)};
}

static const ig_tensor *weighted_taps(ig_graph *g, const ig_tensor *x, int axis, filter f)
{
    const ig_tensor *taken = ig_take(g, x, f.indices, axis);
    return ig_mul(g, taken, ig_align(g, f.weights, axis, taken->rank));
}

/* A few taps are added one by one, so that all the axes can share a kernel. */
static const ig_tensor *interpolate(ig_graph *g, const ig_tensor *x, int axis,
                                    const axis_resizing *a)
{
    filter all = design_filter(g, a, x->type);
    int64_t taps = ig_extent(all.indices, 0);
    if (taps > 4)
        return ig_reduce(g, IG_OP_ADD, weighted_taps(g, x, axis, all), IG_BIT(axis), false);
    const ig_tensor *sum = NULL;
    for (int64_t tap = 0; tap < taps; tap++) {
        filter one = {.indices = ig_select(g, all.indices, 0, tap)};
        one.weights = ig_select(g, all.weights, 0, tap);
        const ig_tensor *term = weighted_taps(g, x, axis, one);
        sum = sum ? ig_add(g, sum, term) : term;
    }
    return sum;
}

static const ig_tensor *fill_outside_crop(ig_graph *g, const ig_tensor *y, int axis,
                                          const axis_resizing *a)
{
    bool *is_inside = IG_NEW(g->arena, bool, a->axis.extent);
    for (int64_t i = 0; i < a->axis.extent; i++) {
        double position = source_position(a, i);
        is_inside[i] = position >= 0 && position <= a->from - 1;
    }
    const ig_tensor *mask = ig_constant(g, INGOT_BOOL, 1, &a->axis.extent, is_inside);
    return ig_where_number(g, ig_align(g, mask, axis, y->rank), y, a->r->outside_crop);
}

static axis_resizing describe_axis(const ig_resizing *r, const ig_tensor *x, int axis)
{
    ig_resize_axis own = r->axes[axis];
    double from = (double)ig_extent(x, axis), to = (double)own.extent;
    return (axis_resizing){.r = r,
                           .axis = own,
                           .from = from,
                           .to = to,
                           .scale = own.scale != 0 ? own.scale : to / from};
}

static bool is_unchanged(const axis_resizing *a)
{
    return a->from == a->to && a->scale == 1 &&
           (a->r->alignment != IG_ALIGN_CROP || (a->axis.start == 0 && a->axis.end == 1));
}

const ig_tensor *ig_resize(ig_graph *g, const ig_tensor *x, const ig_resizing *r)
{
    int64_t shape[INGOT_MAX_RANK];
    for (int axis = 0; axis < x->rank; axis++)
        shape[axis] = r->axes[axis].extent;
    ig_expect_within_limits(g, (size_t)x->rank, shape);
    if (ig_shape_count(g, x->rank, shape) == 0)
        return ig_filled(g, x->type, 0, x->rank, shape);
    if (ig_count(x) == 0)
        ig_invalid(g, "the empty shape %s cannot be resized to %s", ig_shape_text(g, x),
                   ig_format_shape(g->arena, x->rank, shape));
    bool is_nearest = r->interpolation == IG_INTERPOLATE_NEAREST;
    bool rounds = !is_nearest && !ig_type_is_float(x->type);
    const ig_tensor *y = rounds ? ig_cast(g, x, INGOT_FLOAT32) : x;
    for (int axis = 0; axis < x->rank; axis++) {
        axis_resizing a = describe_axis(r, x, axis);
        if (!is_unchanged(&a))
            y = is_nearest ? take_nearest(g, y, axis, &a) : interpolate(g, y, axis, &a);
    }
    /* Only now, since an infinite fill would become NaN under a weight of 0. */
    for (int axis = 0; axis < x->rank && r->alignment == IG_ALIGN_CROP; axis++) {
        axis_resizing a = describe_axis(r, x, axis);
        if (!is_unchanged(&a))
            y = fill_outside_crop(g, y, axis, &a);
    }
    return rounds ? ig_saturate(g, ig_unary(g, IG_OP_ROUND, y), x->type) : y;
}
