/* Grid sampling and deformable convolution, as weighted sums of gathers. */
#include "ops/sampling.h"

#include <math.h>

/* Every combination of taps is a gather of its own. */
enum { MAX_SAMPLED_AXES = 4, MAX_TAPS = 4, MIN_ADJACENT_CHANNELS = 4 };

/* The elements along one axis that a position draws on. */
typedef struct axis_taps {
    int count;
    const ig_tensor *indices[MAX_TAPS];
    const ig_tensor *weights[MAX_TAPS];   /* null means 1 */
    const ig_tensor *is_inside[MAX_TAPS]; /* null means always */
} axis_taps;

static const ig_tensor *mirrored(ig_graph *g, const ig_tensor *position, double low, double span)
{
    const ig_tensor *distance = ig_unary(g, IG_OP_ABS, ig_plus(g, position, -low));
    const ig_tensor *phase = ig_binary_number(g, IG_OP_REM, distance, 2 * span);
    const ig_tensor *from_end = ig_unary(g, IG_OP_ABS, ig_plus(g, phase, -span));
    return ig_number_binary(g, IG_OP_SUB, low + span, from_end);
}

static const ig_tensor *clamped(ig_graph *g, const ig_tensor *x, double low, ig_size high)
{
    return ig_binary_size(g, IG_OP_MIN, ig_binary_number(g, IG_OP_MAX, x, low), high);
}

static void add_tap(ig_graph *g, axis_taps *taps, const ig_tensor *position,
                    const ig_tensor *weight, ig_size extent, ig_sampler s)
{
    if (s.outside == IG_OUTSIDE_MIRROR && extent.bound > 1)
        position = mirrored(g, position, s.aligns_corners ? 0 : -0.5,
                            (double)(ig_size_pin(extent) - s.aligns_corners));
    const ig_tensor *nearest = clamped(g, position, 0, ig_size_sub(extent, 1));
    if (s.outside == IG_OUTSIDE_ZEROS)
        taps->is_inside[taps->count] = ig_binary(g, IG_OP_EQ, position, nearest);
    taps->weights[taps->count] = weight;
    taps->indices[taps->count++] = ig_cast(g, nearest, INGOT_INT32);
}

/* Keys's kernel with a coefficient of -3/4, at a distance within 1 or from 1 to 2. */
static const ig_tensor *cubic_weight(ig_graph *g, const ig_tensor *distance, bool is_far)
{
    static const double polynomials[2][4] = {{1.25, -2.25, 0, 1}, {-0.75, 3.75, -6, 3}};
    const ig_tensor *sum = ig_number(g, distance->type, polynomials[is_far][0]);
    for (int i = 1; i < 4; i++)
        sum = ig_plus(g, ig_mul(g, sum, distance), polynomials[is_far][i]);
    return sum;
}

/* `position` counts pixels. */
static axis_taps find_taps(ig_graph *g, const ig_tensor *position, ig_size extent, ig_sampler s)
{
    axis_taps taps = {0};
    ig_full_precision(position);
    if (s.interpolation == IG_INTERPOLATE_NEAREST) {
        add_tap(g, &taps, ig_unary(g, IG_OP_ROUND, position), NULL, extent, s);
        return taps;
    }
    const ig_tensor *base = ig_unary(g, IG_OP_FLOOR, position), *rest = ig_sub(g, position, base);
    int radius = s.interpolation == IG_INTERPOLATE_LINEAR ? 1 : 2;
    for (int offset = 1 - radius; offset <= radius; offset++) {
        const ig_tensor *distance = ig_unary(g, IG_OP_ABS, ig_plus(g, rest, -offset));
        const ig_tensor *weight = radius == 1 ? ig_number_binary(g, IG_OP_SUB, 1, distance)
                                              : cubic_weight(g, distance, offset < 0 || offset > 1);
        add_tap(g, &taps, ig_plus(g, base, offset), weight, extent, s);
    }
    return taps;
}

/* Of an image [batch, channels, spatial...]. The mapping has the result's shape, and says where its
 * first two axes come from. */
typedef struct sampling {
    const ig_tensor *image;
    ig_mapping mapping;
    axis_taps taps[MAX_SAMPLED_AXES];
} sampling;

static sampling start_sampling(ig_graph *g, const ig_tensor *image, int rank, const ig_size *shape)
{
    if (image->rank > 2 + MAX_SAMPLED_AXES)
        ig_unsupported(g, "sampling along more than %d axes is not supported", MAX_SAMPLED_AXES);
    sampling s = {.mapping = {.g = g}};
    s.image = ig_cast(g, image, image->type == INGOT_FLOAT64 ? INGOT_FLOAT64 : INGOT_FLOAT32);
    for (int axis = 0; axis < rank; axis++) {
        const ig_index *own = ig_mapping_axis(&s.mapping, shape[axis]);
        s.mapping.from[axis].index = axis < 2 ? own : NULL;
    }
    return s;
}

/* Combines the taps of the spatial axes from `axis` on; those of earlier axes are chosen. */
static const ig_tensor *sample(sampling *s, int axis)
{
    ig_graph *g = s->mapping.g;
    if (2 + axis == s->image->rank)
        return ig_mapping_apply(&s->mapping, s->image);
    const axis_taps *taps = &s->taps[axis];
    const ig_tensor *result = NULL;
    for (int i = 0; i < taps->count; i++) {
        s->mapping.from[2 + axis].gathered = taps->indices[i];
        const ig_tensor *term = sample(s, axis + 1);
        if (taps->weights[i])
            term = ig_mul(g, term, ig_cast(g, taps->weights[i], term->type));
        if (taps->is_inside[i])
            term = ig_where_number(g, taps->is_inside[i], term, 0);
        result = result ? ig_add(g, result, term) : term;
    }
    return result;
}

const ig_tensor *ig_grid_sample(ig_graph *g, const ig_tensor *x, const ig_tensor *grid,
                                ig_sampler sampler)
{
    ig_expect_rank(g, x, "the input", 3, INGOT_MAX_RANK);
    ig_expect_float(g, grid, "the grid");
    int rank = x->rank - 2;
    ig_size shape[INGOT_MAX_RANK] = {x->sizes[0]};
    for (int axis = 1; axis < x->rank; axis++)
        shape[axis] = ig_fixed_size(axis <= rank ? -1 : rank);
    ig_expect_shape(g, grid, "the grid", x->rank, shape);
    for (int axis = 1; axis < x->rank; axis++)
        shape[axis] = axis == 1 ? x->sizes[1] : grid->sizes[axis - 1];
    sampling s = start_sampling(g, x, x->rank, shape);
    for (int axis = 0; axis < rank; axis++) {
        ig_size extent = x->sizes[2 + axis];
        const ig_tensor *unit = ig_select(g, ig_widen(g, grid), rank + 1, rank - 1 - axis);
        const ig_tensor *twice = ig_plus(g, ig_insert_axis(g, unit, 1), 1);
        twice = sampler.aligns_corners
                    ? ig_binary_size(g, IG_OP_MUL, twice, ig_size_sub(extent, 1))
                    : ig_plus(g, ig_binary_size(g, IG_OP_MUL, twice, extent), -1);
        s.taps[axis] = find_taps(g, ig_times(g, twice, 0.5), extent, sampler);
    }
    return ig_cast(g, sample(&s, 0), x->type);
}

const ig_tensor *ig_affine_grid(ig_graph *g, const ig_tensor *matrices, int rank,
                                const int64_t *extents, bool aligns_corners)
{
    ig_expect_shape(g, matrices, "the batch of matrices", IG_SHAPE(-1, rank, rank + 1));
    const ig_tensor *columns = ig_widen(g, matrices);
    for (int axis = 0; axis < rank; axis++)
        columns = ig_insert_axis(g, columns, 1);
    const ig_tensor *grid = ig_select(g, columns, rank + 2, rank);
    for (int axis = 0; axis < rank; axis++) {
        double extent = (double)extents[axis];
        const ig_tensor *unit = ig_times(g, ig_iota(g, columns->type, extents[axis]), 2);
        unit = ig_plus(g, unit, aligns_corners && extent == 1 ? -1 : 1 - extent);
        unit = ig_binary_number(g, IG_OP_DIV, unit, aligns_corners ? fmax(extent - 1, 1) : extent);
        const ig_tensor *column = ig_select(g, columns, rank + 2, rank - 1 - axis);
        grid = ig_add(g, grid, ig_mul(g, ig_align(g, unit, 1 + axis, rank + 2), column));
    }
    return ig_cast(g, grid, matrices->type);
}

/* From [batch, groups * window * width, spatial...] to [batch * groups, width, spatial...,
 * window...], where `windows` is [batch, channels, spatial..., window...]. */
static const ig_tensor *per_tap(ig_graph *g, const ig_tensor *t, const char *what,
                                const ig_tensor *windows, int64_t groups, int width)
{
    int rank = windows->rank / 2 - 1;
    int64_t taps = ig_count_over(windows, ig_axis_range(2 + rank, windows->rank));
    int64_t *shape = IG_COPY(g->arena, int64_t, ig_shape(windows), windows->rank);
    shape[1] = ig_checked_mul(g->arena, groups * width, taps);
    ig_expect_shape(g, t, what, 2 + rank, shape);
    t = ig_replace_axes(g, ig_widen(g, t), 0, 2, IG_SHAPE(shape[0] * groups, taps, width));
    return ig_replace_axes(g, ig_move_axis(g, t, 1, 2 + rank), 2 + rank, 3 + rank, rank,
                           shape + 2 + rank);
}

const ig_tensor *ig_convolve_deformed(ig_graph *g, const ig_tensor *x, const ig_convolution *c,
                                      const ig_tensor *offsets, const ig_tensor *mask,
                                      int64_t groups)
{
    const ig_tensor *plain = ig_windows(g, x, &c->window, NULL);
    int rank = c->window.rank;
    int64_t *shape = IG_COPY(g->arena, int64_t, ig_shape(plain), plain->rank);
    shape[0] *= groups;
    shape[1] = ig_split_evenly(g, ig_extent(x, 1), groups, "channels");
    /* The channels of a group share their taps, so each tap reads a vector of them. */
    const ig_tensor *images = ig_replace_axes(g, x, 0, 2, 2, shape);
    images = shape[1] >= MIN_ADJACENT_CHANNELS ? ig_stored_channels_last(g, images) : images;
    sampling s = start_sampling(g, images, plain->rank, ig_fixed_sizes(g, plain->rank, shape));
    offsets = per_tap(g, offsets, "the tensor of offsets", plain, groups, rank);
    for (int axis = 0; axis < rank; axis++) {
        ig_window_axis w = c->window.axes[axis];
        const ig_tensor *start =
            ig_times(g, ig_positions(g, plain, IG_BIT(2 + axis)), (double)w.stride);
        const ig_tensor *tap = ig_positions(g, plain, IG_BIT(2 + rank + axis));
        tap = ig_plus(g, ig_times(g, tap, (double)w.dilation), (double)-w.before);
        const ig_tensor *regular = ig_cast(g, ig_add(g, start, tap), offsets->type);
        s.taps[axis] =
            find_taps(g, ig_add(g, ig_slice(g, offsets, 1, axis, 1, 1), regular),
                      x->sizes[2 + axis], (ig_sampler){.interpolation = IG_INTERPOLATE_LINEAR});
    }
    const ig_tensor *windows = sample(&s, 0);
    if (mask)
        windows = ig_mul(g, windows, per_tap(g, mask, "the mask", plain, groups, 1));
    windows = ig_reshape(g, ig_cast(g, windows, x->type), plain->rank, plain->sizes);
    return ig_convolve_windows(g, windows, c);
}
