/* Pooling and local response normalisation, as reductions over windows. */
#include "ops/reduction.h"
#include "ops/window.h"

static const ig_tensor *windows_for_max(ig_graph *g, const ig_tensor *x, const ig_window *window)
{
    return ig_windows(g, x, window, ig_identity(g, IG_OP_MAX, x->type));
}

/* Whether pooling along one axis at a time saves more reads than storing the steps costs. */
static bool is_worth_separating(const ig_window *window)
{
    enum { STEP_COST = 8 }; /* in reads of an element */
    double whole = 1, separate = -STEP_COST, results = 1;
    for (int axis = window->rank; axis-- > 0;) {
        ig_window_axis w = window->axes[axis];
        whole *= (double)w.size;
        separate += w.size > 1 ? results * (double)(w.size + STEP_COST) : 0;
        results *= (double)w.stride;
    }
    return separate > 0 && separate < whole;
}

/* `op` is ADD or MAX. */
static const ig_tensor *pool(ig_graph *g, ig_op op, const ig_tensor *x, const ig_window *window)
{
    int steps = is_worth_separating(window) ? window->rank : 1;
    for (int step = 0; step < steps; step++) {
        ig_window own = *window;
        for (int axis = 0; axis < window->rank && steps > 1; axis++)
            own.axes[axis] = axis == step ? own.axes[axis]
                                          : (ig_window_axis){.size = 1, .stride = 1, .dilation = 1};
        x = op == IG_OP_MAX
                ? ig_reduce(g, op, windows_for_max(g, x, &own), ig_window_axes(&own), false)
                : ig_inner_sum(g, ig_windows(g, x, &own, NULL), ig_window_axes(&own), false);
    }
    return x;
}

const ig_tensor *ig_max_pool(ig_graph *g, const ig_tensor *x, const ig_window *window)
{
    return pool(g, IG_OP_MAX, x, window);
}

const ig_tensor *ig_max_pool_positions(ig_graph *g, const ig_tensor *x, const ig_window *window)
{
    const ig_tensor *none = ig_number(g, INGOT_INT32, INT32_MAX);
    const ig_tensor *positions = ig_windows(g, ig_positions(g, x, UINT64_MAX), window, none);
    const ig_tensor *values = windows_for_max(g, ig_full_precision(x), window);
    uint64_t axes = ig_window_axes(window);
    return ig_reduce(g, IG_OP_MIN,
                     ig_where(g, ig_is_extreme(g, IG_OP_MAX, values, axes), positions, none), axes,
                     false);
}

const ig_tensor *ig_sum_pool(ig_graph *g, const ig_tensor *x, const ig_window *window)
{
    return pool(g, IG_OP_ADD, x, window);
}

/* How many elements each of the windows of `sums` averages, in the compute type. */
static const ig_tensor *window_counts(ig_graph *g, const ig_tensor *x, const ig_tensor *sums,
                                      ig_window window, bool counts_padding)
{
    ingot_type type = ig_compute_type(x->type);
    ig_size counted[IG_MAX_AXES] = {IG_SIZE(1), IG_SIZE(1)};
    double size = 1;
    bool overhangs = false;
    for (int axis = 2; axis < x->rank; axis++) {
        ig_window_axis *w = &window.axes[axis - 2];
        counted[axis] = ig_size_add(x->sizes[axis], counts_padding ? w->before + w->after : 0);
        w->before = counts_padding ? 0 : w->before;
        ig_size reach = ig_size_add(ig_size_mul(sums->sizes[axis], w->stride),
                                    ig_window_span(*w) - w->stride - w->before);
        ig_size beyond = ig_size_sub(reach, counted[axis]);
        overhangs |= w->before > 0 ||
                     (beyond.formula ? window.keeps_partial || (w->after > 0 && !counts_padding)
                                     : beyond.bound > 0);
        w->after = beyond.formula ? ig_window_span(*w) + w->after : beyond.bound;
        size *= (double)w->size;
    }
    if (!overhangs || ig_is_empty(sums))
        return ig_number(g, type, size);
    window.keeps_partial = false;
    const ig_tensor *counts = ig_sum_pool(g, ig_filled(g, type, 1, x->rank, counted), &window);
    for (int axis = 2; axis < x->rank; axis++)
        counts = ig_slice(g, counts, axis, 0, 1, sums->sizes[axis]);
    return counts;
}

const ig_tensor *ig_average_pool(ig_graph *g, const ig_tensor *x, const ig_window *window,
                                 bool counts_padding)
{
    ig_expect_float(g, x, "the input");
    const ig_tensor *sums = ig_sum_pool(g, x, window);
    return ig_mean_of_sums(g, sums, window_counts(g, x, sums, *window, counts_padding));
}

const ig_tensor *ig_local_response_norm(ig_graph *g, const ig_tensor *x, ig_local_response p)
{
    ig_expect_rank(g, x, "the input", 2, INGOT_MAX_RANK);
    ig_window window = {.rank = x->rank - 1};
    window.axes[0] = (ig_window_axis){.size = p.size,
                                      .stride = 1,
                                      .dilation = 1,
                                      .before = (p.size - 1) / 2,
                                      .after = p.size / 2};
    for (int axis = 1; axis < window.rank; axis++)
        window.axes[axis] = (ig_window_axis){.size = 1, .stride = 1, .dilation = 1};
    const ig_tensor *sums = ig_sum_pool(g, ig_insert_axis(g, ig_inner_squares(g, x), 0), &window);
    const ig_tensor *level = ig_times(g, ig_select(g, sums, 0, 0), p.alpha / (double)p.size);
    return ig_mul(g, x, ig_binary_number(g, IG_OP_POW, ig_plus(g, level, p.bias), -p.beta));
}
