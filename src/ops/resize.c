/* Resizing as gathers and weighted sums. Positions and weights are worked out on the host in
 * float64, so that ties between two elements fall the same way on every device. Where they
 * depend on dynamic sizes, the device works them out instead, as exact fractions. */
#include "ops/resize.h"

#include <math.h>

#include "ops/elementwise.h"
#include "ops/indexing.h"

typedef struct axis_resizing {
    const ig_resizing *r;
    ig_resize_axis axis;
    ig_size source;
    double from, to; /* the extents; `from` is infinite if only the device knows it */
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

/* ---- Positions that depend on dynamic sizes ---- */

static bool is_dynamic(const axis_resizing *a)
{
    return a->source.formula || a->axis.extent.formula;
}

/* Otherwise the host's table for the bound serves every size, but for the clamp at the far edge. */
static bool needs_fractions(const axis_resizing *a)
{
    return is_dynamic(a) && (a->axis.scale == 0 || a->r->alignment == IG_ALIGN_CORNERS);
}

static const ig_tensor *clamp_to_source(ig_graph *g, const axis_resizing *a, const ig_tensor *t)
{
    return ig_binary_size(g, IG_OP_MIN, ig_binary_number(g, IG_OP_MAX, t, 0),
                          ig_size_sub(a->source, 1));
}

/* Each output's position in the source is whole + rest / denominator, in int64. */
typedef struct fractions {
    const ig_tensor *whole, *rest;
    ig_size denominator;
} fractions;

static fractions find_fractions(ig_graph *g, const axis_resizing *a)
{
    ig_size from = a->source, to = a->axis.extent, offset = ig_fixed_size(0);
    ig_alignment alignment = a->r->alignment;
    if (alignment == IG_ALIGN_CORNERS) {
        from = ig_size_sub(from, 1);
        to = to.bound > 1 ? ig_size_sub(to, 1) : to;
    } else if (alignment != IG_ALIGN_ASYMMETRIC) {
        offset = alignment == IG_ALIGN_TF_HALF_PIXEL ? from : ig_size_sub(from, to);
        offset = alignment == IG_ALIGN_PYTORCH_HALF_PIXEL && to.bound == 1 ? IG_SIZE(0) : offset;
    }
    /* One whole step is added and taken off again, so that the division rounds down. */
    fractions f = {.denominator = ig_size_mul(to, 2)};
    const ig_tensor *steps = ig_iota(g, INGOT_INT64, a->axis.extent);
    steps = ig_binary_size(g, IG_OP_MUL, steps, ig_size_mul(from, 2));
    steps = ig_binary_size(g, IG_OP_ADD, steps, ig_size_add(offset, f.denominator));
    f.whole = ig_plus(g, ig_binary_size(g, IG_OP_DIV, steps, f.denominator), -1);
    f.rest = ig_binary_size(g, IG_OP_REM, steps, f.denominator);
    return f;
}

static const ig_tensor *nearest_by_fractions(ig_graph *g, const axis_resizing *a)
{
    fractions f = find_fractions(g, a);
    ig_rounding rounding = a->r->rounding;
    if (rounding == IG_ROUND_DOWN_UNLESS_SHRINKING)
        rounding = ig_size_less(a->axis.extent, a->source) ? IG_ROUND_UP : IG_ROUND_DOWN;
    ig_size half = ig_size_div(f.denominator, 2);
    ig_size least = rounding == IG_ROUND_HALF_DOWN ? ig_size_add(half, 1)
                    : rounding == IG_ROUND_HALF_UP ? half
                    : rounding == IG_ROUND_UP      ? ig_fixed_size(1)
                                                   : f.denominator;
    const ig_tensor *stays = ig_binary_size(g, IG_OP_LT, f.rest, least);
    return ig_where(g, stays, f.whole, ig_plus(g, f.whole, 1));
}

/* ---- Nearest neighbours and filters ---- */

/* A host table with a column for each output up to the bound, as a tensor of the true size. */
static const ig_tensor *per_output(ig_graph *g, const axis_resizing *a, ingot_type type,
                                   int64_t rows, const double *entries)
{
    const ig_tensor *t = ig_table_tensor(g, type, IG_SHAPE(rows, a->axis.extent.bound), entries);
    return ig_slice(g, t, 1, 0, 1, a->axis.extent);
}

static const ig_tensor *take_nearest(ig_graph *g, const ig_tensor *x, int axis,
                                     const axis_resizing *a)
{
    if (needs_fractions(a))
        return ig_take(g, x, clamp_to_source(g, a, nearest_by_fractions(g, a)), axis);
    int64_t count = a->axis.extent.bound, repeats = count / a->source.bound;
    bool only_repeats = ig_size_is_same(a->axis.extent, ig_size_mul(a->source, repeats));
    double *indices = ig_host_table(g, 1, &count);
    for (int64_t i = 0; i < count; i++) {
        indices[i] = inside(a, round_position(a, source_position(a, i)));
        only_repeats = only_repeats && (int64_t)indices[i] == i / repeats;
    }
    if (only_repeats)
        return ig_repeat_each(g, x, axis, repeats);
    const ig_tensor *table = ig_select(g, per_output(g, a, INGOT_INT32, 1, indices), 0, 0);
    return ig_take(g, x, is_dynamic(a) ? clamp_to_source(g, a, table) : table, axis);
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
    int64_t taps = 2 * (int64_t)fmin(radius, 0x1p40), count = a->axis.extent.bound;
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
    const ig_tensor *index_table = per_output(g, a, INGOT_INT32, taps, indices);
    index_table = is_dynamic(a) ? clamp_to_source(g, a, index_table) : index_table;
    return (filter){index_table, per_output(g, a, type, taps, weights)};
}

/* filter_weight of distances below 1, or with `is_far` of those from 1 to 2. */
static const ig_tensor *cubic_weights(ig_graph *g, const ig_tensor *d, double c, bool is_far)
{
    const ig_tensor *y = ig_plus(g, ig_times(g, d, is_far ? c : c + 2), is_far ? -5 * c : -c - 3);
    y = ig_plus(g, ig_mul(g, y, d), is_far ? 8 * c : 0);
    return ig_plus(g, ig_mul(g, y, d), is_far ? -4 * c : 1);
}

static filter filter_by_fractions(ig_graph *g, const axis_resizing *a, ingot_type type)
{
    bool is_linear = a->r->interpolation == IG_INTERPOLATE_LINEAR;
    fractions f = find_fractions(g, a);
    const ig_tensor *taps = ig_iota(g, INGOT_INT64, is_linear ? 2 : 4);
    taps = ig_insert_axis(g, ig_plus(g, taps, is_linear ? 0 : -1), 1);
    const ig_tensor *indices = clamp_to_source(g, a, ig_add(g, f.whole, taps));
    const ig_tensor *gaps = ig_sub(g, ig_binary_size(g, IG_OP_MUL, taps, f.denominator), f.rest);
    const ig_tensor *d = ig_cast(g, ig_unary(g, IG_OP_ABS, gaps), ig_compute_type(type));
    d = ig_full_precision(ig_binary_size(g, IG_OP_DIV, ig_full_precision(d), f.denominator));
    const ig_tensor *weights = ig_number_binary(g, IG_OP_SUB, 1, d);
    if (!is_linear) {
        const ig_tensor *near = cubic_weights(g, d, a->r->cubic_coefficient, false);
        const ig_tensor *far = cubic_weights(g, d, a->r->cubic_coefficient, true);
        weights = ig_where(g, ig_binary_number(g, IG_OP_LE, d, 1), near, far);
    }
    return (filter){indices, ig_cast(g, weights, type)};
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
    filter all = (needs_fractions(a) ? filter_by_fractions : design_filter)(g, a, x->type);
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
    bool *is_inside = IG_NEW(g->arena, bool, a->axis.extent.bound);
    for (int64_t i = 0; i < a->axis.extent.bound; i++) {
        double position = source_position(a, i);
        is_inside[i] = position >= 0 && position <= a->from - 1;
    }
    const ig_tensor *mask = ig_constant(g, INGOT_BOOL, 1, &a->axis.extent.bound, is_inside);
    return ig_where_number(g, ig_align(g, mask, axis, y->rank), y, a->r->outside_crop);
}

static bool is_unchanged(const ig_resizing *r, const ig_tensor *x, int axis)
{
    ig_resize_axis own = r->axes[axis];
    bool keeps_all = r->alignment != IG_ALIGN_CROP || (own.start == 0 && own.end == 1);
    if (!keeps_all || (own.scale != 0 && own.scale != 1))
        return false;
    /* Sizes that are equal by chance are no reason for a plan of their own. */
    bool may_differ = axis >= 2 && (own.extent.formula || x->sizes[axis].formula);
    return may_differ ? ig_size_is_same(own.extent, x->sizes[axis])
                      : ig_size_equal(own.extent, x->sizes[axis]);
}

/* The rarer kinds of resizing are worked out for fixed sizes alone. */
static axis_resizing describe_axis(const ig_resizing *r, const ig_tensor *x, int axis)
{
    axis_resizing a = {.r = r, .axis = r->axes[axis], .source = x->sizes[axis]};
    if (r->antialiases || r->excludes_outside || r->alignment == IG_ALIGN_CROP ||
        r->alignment == IG_ALIGN_HALF_PIXEL_SYMMETRIC) {
        a.source = ig_fixed_size(ig_size_pin(a.source));
        a.axis.extent = ig_fixed_size(ig_size_pin(a.axis.extent));
    }
    a.axis.extent = ig_size_fit(a.axis.extent);
    int64_t ratio = a.axis.extent.bound / a.source.bound;
    if (is_dynamic(&a) && a.axis.scale == 0 &&
        ig_size_is_same(a.axis.extent, ig_size_mul(a.source, ratio)))
        a.axis.scale = (double)ratio;
    a.from = a.source.formula ? INFINITY : (double)a.source.bound;
    a.to = (double)a.axis.extent.bound;
    a.scale = a.axis.scale != 0 ? a.axis.scale : a.to / a.from;
    return a;
}

ig_size ig_scale_size(ig_size size, double scale, bool in_float32)
{
    in_float32 &= (double)ig_size_now(size) * scale < 0x1p22;
    if (size.formula && scale == floor(scale) && scale < 0x1p22)
        return ig_size_mul(size, (int64_t)scale);
    if (size.formula)
        ig_size_less(size, (int64_t)ceil(fmin(0x1p22 / scale, 0x1p62))); /* guards that choice */
    ig_size factors[] = {ig_size_apply(IG_OP_CAST, INGOT_INT64, INGOT_FLOAT64, &size),
                         {.scalar.real = scale}};
    size = ig_size_apply(IG_OP_MUL, INGOT_FLOAT64, INGOT_FLOAT64, factors);
    if (in_float32)
        size = ig_size_apply(IG_OP_CAST, INGOT_FLOAT64, INGOT_FLOAT32, &size);
    return ig_size_apply(IG_OP_CAST, INGOT_FLOAT64, INGOT_INT64, &size);
}

const ig_tensor *ig_resize(ig_graph *g, const ig_tensor *x, const ig_resizing *r)
{
    ig_size sizes[INGOT_MAX_RANK] = {0};
    bool is_empty = false;
    for (int axis = 0; axis < x->rank; axis++) {
        sizes[axis] = ig_size_fit(r->axes[axis].extent);
        is_empty |= sizes[axis].bound <= 0;
    }
    ig_expect_within_limits(g, (size_t)x->rank, sizes);
    if (is_empty)
        return ig_filled(g, x->type, 0, x->rank, sizes);
    if (ig_is_empty(x))
        ig_invalid(g, "the empty shape %s cannot be resized to %s", ig_shape_text(g, x),
                   ig_sizes_text(g, x->rank, sizes));
    bool is_nearest = r->interpolation == IG_INTERPOLATE_NEAREST;
    bool rounds = !is_nearest && !ig_type_is_float(x->type);
    const ig_tensor *y = rounds ? ig_cast(g, x, INGOT_FLOAT32) : x;
    for (int axis = 0; axis < x->rank; axis++) {
        if (is_unchanged(r, x, axis))
            continue;
        axis_resizing a = describe_axis(r, x, axis);
        y = is_nearest ? take_nearest(g, y, axis, &a) : interpolate(g, y, axis, &a);
    }
    /* Only now, since an infinite fill would become NaN under a weight of 0. */
    for (int axis = 0; axis < x->rank && r->alignment == IG_ALIGN_CROP; axis++) {
        if (is_unchanged(r, x, axis))
            continue;
        axis_resizing a = describe_axis(r, x, axis);
        y = fill_outside_crop(g, y, axis, &a);
    }
    return rounds ? ig_saturate(g, ig_unary(g, IG_OP_ROUND, y), x->type) : y;
}
