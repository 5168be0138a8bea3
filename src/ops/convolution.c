/* Convolution as an implicit GEMM: a matmul whose left operand is a view of the input's windows
 * (im2col, never stored). A depthwise convolution is a reduction instead. */
#include "ops/indexing.h"
#include "ops/space_to_depth.h"

const ig_tensor *ig_add_channel_bias(ig_graph *g, const ig_tensor *y, const ig_tensor *bias)
{
    if (!bias)
        return y;
    ig_expect_shape(g, bias, "the bias", IG_SHAPE(ig_extent(y, 1)));
    return ig_add(g, y, ig_align(g, bias, 1, y->rank));
}

/* Splits an axis of channels into groups, which become the first axis. */
static const ig_tensor *groups_first(ig_graph *g, const ig_tensor *t, int axis, int64_t groups)
{
    int64_t per_group = ig_split_evenly(g, ig_extent(t, axis), groups, "channels");
    return ig_move_axis(g, ig_replace_axes(g, t, axis, axis + 1, IG_SHAPE(groups, per_group)), axis,
                        0);
}

/* From [groups, batch, spatial..., filters] to [batch, groups * filters, spatial...], with the
 * channels innermost in memory. */
static const ig_tensor *merge_groups(ig_graph *g, const ig_tensor *t)
{
    int last = t->rank - 2;
    int64_t channels = ig_extent(t, 0) * ig_extent(t, last + 1);
    const ig_tensor *moved = ig_move_axis(g, t, 0, last);
    return ig_move_axis(g, ig_replace_axes(g, moved, last, last + 2, IG_SHAPE(channels)), last, 1);
}

/* With one channel to a group, a matmul pays only if many filters read each window, as in
 * the first layer for sound or a grey picture. */
static bool is_depthwise(const ig_convolution *c)
{
    enum { MANY_FILTERS = 8 };
    return ig_is_unit_axis(c->weights, 1) && ig_extent(c->weights, 0) < MANY_FILTERS * c->groups;
}

static const ig_tensor *depthwise(ig_graph *g, const ig_tensor *windows, const ig_convolution *c)
{
    const ig_tensor *weights = c->weights;
    int64_t multiplier = ig_split_evenly(g, ig_extent(weights, 0), c->groups, "filters");
    windows = ig_repeat_each(g, windows, 1, multiplier);
    for (int axis = 1; axis < c->window.rank; axis++)
        weights = ig_insert_axis(g, weights, 1);
    return ig_reduce(g, IG_OP_ADD, ig_mul(g, windows, weights), ig_window_axes(&c->window), false);
}

const ig_tensor *ig_convolve_windows(ig_graph *g, const ig_tensor *windows, const ig_convolution *c)
{
    if (ig_extent(c->weights, 1) * c->groups != ig_extent(windows, 1))
        ig_invalid(g,
                   "the input has %" PRId64 " channels, but weights of shape %s in %" PRId64
                   " group(s) take %" PRId64,
                   ig_extent(windows, 1), ig_shape_text(g, c->weights), c->groups,
                   ig_extent(c->weights, 1) * c->groups);
    if (is_depthwise(c))
        return ig_add_channel_bias(g, depthwise(g, windows, c), c->bias);
    int rank = c->window.rank;
    const ig_tensor *rows = ig_move_axis(g, groups_first(g, windows, 1, c->groups), 2, 2 + rank);
    const ig_tensor *columns = groups_first(g, c->weights, 0, c->groups);
    return ig_add_channel_bias(g, merge_groups(g, ig_general_matmul(g, rows, columns, 1, 1 + rank)),
                               c->bias);
}

const ig_tensor *ig_convolve(ig_graph *g, const ig_tensor *x, const ig_convolution *c)
{
    ig_convolution own = *c;
    if (!is_depthwise(c)) {
        x = ig_deepen_quantized_input(g, x, &own);
        x = ig_with_adjacent_channels(g, x, &own);
    } else {
        x = ig_without_shuffle(g, x);
    }
    return ig_convolve_windows(g, ig_windows(g, x, &own.window, NULL), &own);
}

/* ---- Transposed convolution ----
 *
 * An output at p (counting what is cropped before it) takes input i through tap k where
 * p = i * stride + k * dilation. Without dilation, p = q * stride + r takes input q - j through tap
 * j * stride + r: each phase r is an ordinary convolution, and no multiplication is spent on the
 * gaps between inputs. Any other axis has one phase, and reads zeros in the gaps. */

/* An axis whose phases differ in their number of taps doubles the number of matmuls. */
enum { MAX_UNEVEN_AXES = 3 };

typedef struct phased_axis {
    int64_t phases;
    int64_t first_step;
    ig_size steps;                          /* with that, the range of q */
    ig_size extent;                         /* of the result */
    int64_t first_phase, phase_count, taps; /* of the current matmul */
} phased_axis;

static phased_axis find_phases(ig_graph *g, ig_window_axis w, ig_size input_extent, int rank)
{
    bool has_phases = w.dilation == 1 && (w.size % w.stride == 0 || rank <= MAX_UNEVEN_AXES);
    phased_axis a = {.phases = has_phases ? w.stride : 1};
    ig_size full = ig_size_add(ig_size_mul(input_extent, w.stride), ig_window_span(w) - w.stride);
    a.extent = ig_size_sub(full, w.before + w.after);
    if (ig_size_less(a.extent, 1))
        ig_invalid(g,
                   "padding of %" PRId64 " and %" PRId64 " leaves nothing of %" PRId64 " outputs",
                   w.before, w.after, ig_size_now(full));
    ig_expect_within_limits(g, 1, &a.extent);
    a.first_step = ig_floor_div(w.before, a.phases);
    a.steps =
        ig_size_sub(ig_size_div(ig_size_add(a.extent, w.before - 1), a.phases), a.first_step - 1);
    return a;
}

/* From [groups, batch, channels, spatial...] to [groups, batch, steps..., channels, taps...]. */
static const ig_tensor *phased_inputs(ig_graph *g, const ig_tensor *x, const ig_window *window,
                                      const phased_axis *axes)
{
    ig_mapping m = {.g = g};
    const ig_index *steps[INGOT_MAX_RANK];
    ig_mapping_keep(&m, x, 0, 2);
    for (int i = 0; i < window->rank; i++)
        steps[i] =
            ig_index_affine(g->indices, ig_mapping_axis(&m, axes[i].steps), 1, axes[i].first_step);
    ig_mapping_keep(&m, x, 2, 3);
    for (int i = 0; i < window->rank; i++) {
        ig_window_axis w = window->axes[i];
        const ig_index *tap = ig_mapping_axis(&m, axes[i].taps);
        const ig_index *spread = ig_index_mad(g->indices, tap, -w.dilation, steps[i]);
        m.from[3 + i].index = ig_mapping_exact_div(&m, spread, w.stride / axes[i].phases);
    }
    return ig_mapping_apply(&m, x);
}

/* From [groups, channels, filters, window...] to [groups, phases..., filters, channels, taps...].
 */
static const ig_tensor *phased_weights(ig_graph *g, const ig_tensor *weights, int rank,
                                       const phased_axis *axes)
{
    ig_mapping m = {.g = g};
    const ig_index *phases[INGOT_MAX_RANK];
    ig_mapping_keep(&m, weights, 0, 1);
    for (int i = 0; i < rank; i++)
        phases[i] = ig_index_affine(g->indices, ig_mapping_axis(&m, axes[i].phase_count), 1,
                                    axes[i].first_phase);
    ig_mapping_keep(&m, weights, 2, 3);
    ig_mapping_keep(&m, weights, 1, 2);
    for (int i = 0; i < rank; i++)
        m.from[3 + i].index =
            ig_index_mad(g->indices, ig_mapping_axis(&m, axes[i].taps), axes[i].phases, phases[i]);
    /* The matmul's N follows this order, and the filters belong innermost. */
    return ig_row_major(g, ig_mapping_apply(&m, weights));
}

/* Gives [groups, batch, steps..., phases..., filters], with all the phases of the axes from `axis`
 * on. Where the stride does not divide the window, the first phases have one tap more. They get a
 * matmul of their own, since padding the others with zeros would turn an infinity into NaN. */
static const ig_tensor *phased_matmul(ig_graph *g, const ig_tensor *x, const ig_tensor *weights,
                                      const ig_window *window, phased_axis *axes, int axis)
{
    int rank = window->rank;
    if (axis >= rank) {
        const ig_tensor *rows = phased_inputs(g, x, window, axes);
        return ig_general_matmul(g, rows, phased_weights(g, weights, rank, axes), 1, 1 + rank);
    }
    phased_axis *a = &axes[axis];
    assert(a->phases > 0);
    int64_t size = window->axes[axis].size, longer = size % a->phases;
    a->first_phase = longer;
    a->phase_count = a->phases - longer;
    a->taps = size / a->phases;
    const ig_tensor *last = phased_matmul(g, x, weights, window, axes, axis + 1);
    if (longer == 0)
        return last;
    a->first_phase = 0;
    a->phase_count = longer;
    a->taps++;
    return ig_join(g, phased_matmul(g, x, weights, window, axes, axis + 1), last, 2 + rank + axis);
}

/* From [groups, batch, steps..., phases..., filters] to [groups, batch, spatial..., filters]. */
static const ig_tensor *interleave_phases(ig_graph *g, const ig_tensor *t, const ig_window *window,
                                          const phased_axis *axes)
{
    ig_mapping m = {.g = g};
    ig_mapping_keep(&m, t, 0, 2);
    for (int i = 0; i < window->rank; i++) {
        int64_t skipped = window->axes[i].before - axes[i].first_step * axes[i].phases;
        const ig_index *p =
            ig_index_affine(g->indices, ig_mapping_axis(&m, axes[i].extent), 1, skipped);
        m.from[2 + i].index = ig_index_div(g->indices, p, axes[i].phases);
        m.from[2 + window->rank + i].index = ig_index_mod(g->indices, p, axes[i].phases);
    }
    ig_mapping_keep(&m, t, t->rank - 1, t->rank);
    return ig_mapping_apply(&m, t);
}

const ig_tensor *ig_convolve_transposed(ig_graph *g, const ig_tensor *x, const ig_convolution *c)
{
    int rank = c->window.rank;
    ig_expect_rank(g, x, "the input", rank + 2, rank + 2);
    if (ig_extent(c->weights, 0) != ig_extent(x, 1))
        ig_invalid(g, "the input has %" PRId64 " channels, but weights of shape %s take %" PRId64,
                   ig_extent(x, 1), ig_shape_text(g, c->weights), ig_extent(c->weights, 0));
    phased_axis axes[INGOT_MAX_RANK] = {0};
    for (int i = 0; i < rank; i++)
        axes[i] = find_phases(g, c->window.axes[i], x->sizes[2 + i], rank);
    x = groups_first(g, x, 1, c->groups);
    const ig_tensor *weights = groups_first(g, c->weights, 0, c->groups);
    const ig_tensor *phased = phased_matmul(g, x, weights, &c->window, axes, 0);
    return ig_add_channel_bias(g, merge_groups(g, interleave_phases(g, phased, &c->window, axes)),
                               c->bias);
}
