/* Convolution and pooling. */
#include "ops/onnx/table.h"
#include "ops/reduction.h"
#include "ops/sampling.h"
#include "ops/scatter.h"

enum { PAD_AS_GIVEN, PAD_NONE, PAD_SAME_UPPER, PAD_SAME_LOWER };

static void check_sizes(ig_graph *g, const char *name, ig_ints list, int count, int64_t least)
{
    ig_expect_count(g, name, list.count, (size_t)count);
    for (size_t i = 0; i < list.count; i++) {
        if (list.items[i] < least || list.items[i] > IG_MAX_ELEMENTS)
            ig_invalid(g, "%s is %s, but its values must be from %" PRId64 " to %" PRId64, name,
                       ig_ints_text(g, list), least, IG_MAX_ELEMENTS);
    }
}

/* `count` values, none below `least`, which is also their default. */
static const int64_t *sizes_attribute(const ig_call *call, const char *name, int count,
                                      int64_t least)
{
    ig_ints list = ig_ints_attribute(call, name);
    if (list.count > 0) {
        check_sizes(call->g, name, list, count, least);
        return list.items;
    }
    int64_t *defaults = IG_NEW(call->g->arena, int64_t, count);
    for (int i = 0; i < count; i++)
        defaults[i] = least;
    return defaults;
}

static int auto_pad(const ig_call *call)
{
    const ig_attribute *given = ig_find_attribute(call, "auto_pad", IG_ATTRIBUTE_STRING);
    if (given && !given->strings[0][0]) /* some converters write the default as "" */
        return PAD_AS_GIVEN;
    return ig_choice_attribute(call, "auto_pad", "NOTSET VALID SAME_UPPER SAME_LOWER",
                               PAD_AS_GIVEN);
}

/* With the padding as the attribute gives it. */
static ig_window read_window(const ig_call *call, int rank, ig_ints sizes)
{
    check_sizes(call->g, "the kernel's shape", sizes, rank, 1);
    const int64_t *strides = sizes_attribute(call, "strides", rank, 1);
    const int64_t *dilations = sizes_attribute(call, "dilations", rank, 1);
    const int64_t *pads = sizes_attribute(call, "pads", 2 * rank, 0);
    ig_window window = {.rank = rank};
    bool is_given = auto_pad(call) == PAD_AS_GIVEN;
    for (int i = 0; i < rank; i++) {
        window.axes[i] = (ig_window_axis){.size = sizes.items[i],
                                          .stride = strides[i],
                                          .dilation = dilations[i],
                                          .before = is_given ? pads[i] : 0,
                                          .after = is_given ? pads[rank + i] : 0};
        ig_expect_within_limits(call->g, IG_SHAPE(ig_window_span(window.axes[i])));
    }
    window.keeps_partial = is_given && ig_flag_attribute(call, "ceil_mode", false);
    return window;
}

static void share_padding(ig_window_axis *axis, int64_t total, bool extra_goes_after)
{
    axis->before = extra_goes_after ? ig_floor_div(total, 2) : ig_ceil_div(total, 2);
    axis->after = total - axis->before;
}

static ig_window window_over(const ig_call *call, const ig_tensor *x, ig_ints sizes)
{
    ig_expect_rank(call->g, x, "the input", 3, INGOT_MAX_RANK);
    ig_window window = read_window(call, x->rank - 2, sizes);
    int mode = auto_pad(call);
    for (int i = 0; mode >= PAD_SAME_UPPER && i < window.rank; i++) {
        ig_window_axis *axis = &window.axes[i];
        /* It depends only on the remainder by the stride, so the size itself stays dynamic. */
        ig_size extent = x->sizes[2 + i];
        ig_size whole = ig_size_mul(ig_size_ceil_div(extent, axis->stride), axis->stride);
        int64_t beyond = ig_size_choose(ig_size_sub(whole, extent));
        share_padding(axis, ig_max(beyond + ig_window_span(*axis) - axis->stride, 0),
                      mode == PAD_SAME_UPPER);
    }
    return window;
}

static ig_ints kernel_of(const ig_call *call, const ig_tensor *x, const ig_tensor *weights)
{
    ig_expect_rank(call->g, x, "the input", 3, INGOT_MAX_RANK);
    ig_expect_rank(call->g, weights, "the weight tensor", x->rank, x->rank);
    ig_ints kernel = {ig_shape(weights) + 2, (size_t)x->rank - 2};
    ig_ints declared = ig_ints_attribute(call, "kernel_shape");
    for (size_t i = 0; i < declared.count; i++) {
        if (declared.count != kernel.count || declared.items[i] != kernel.items[i])
            ig_invalid(call->g, "kernel_shape is %s, but the weights have shape %s",
                       ig_ints_text(call->g, declared), ig_shape_text(call->g, weights));
    }
    return kernel;
}

ig_convolution ig_onnx_convolution(const ig_call *call, const ig_tensor *x,
                                   const ig_tensor *weights, const ig_tensor *bias)
{
    ig_window window = window_over(call, x, kernel_of(call, x, weights));
    return (ig_convolution){.weights = weights,
                            .bias = bias,
                            .groups = ig_size_attribute(call, "group", 1),
                            .window = window};
}

static const ig_tensor *lower_conv(ig_call *call)
{
    ig_convolution c = ig_onnx_convolution(call, call->inputs[0], call->inputs[1], call->inputs[2]);
    return ig_convolve(call->g, call->inputs[0], &c);
}

static const ig_tensor *lower_deform_conv(ig_call *call)
{
    const ig_tensor *const *in = call->inputs;
    ig_convolution c = ig_onnx_convolution(call, in[0], in[1], in[3]);
    return ig_convolve_deformed(call->g, in[0], &c, in[2], in[4],
                                ig_size_attribute(call, "offset_group", 1));
}

/* Depthwise over the last inputs, which the state carries from one run to the next. */
static const ig_tensor *lower_causal_conv(ig_call *call)
{
    ig_graph *g = call->g;
    const ig_tensor *x = call->inputs[0], *weights = call->inputs[1], *past = call->inputs[3];
    ig_expect_rank(g, x, "the input", 3, 3);
    ig_expect_shape(g, weights, "the weight tensor", IG_SHAPE(ig_extent(x, 1), 1, -1));
    ig_convolution c = ig_onnx_convolution(call, x, weights, call->inputs[2]);
    c.groups = ig_extent(x, 1);
    int64_t kept = ig_extent(weights, 2) - 1;
    if (past)
        ig_expect_shape(g, past, "the state", IG_SIZE_LIST(x->sizes[0], x->sizes[1], kept));
    const ig_tensor *history = past ? ig_join(g, past, x, 2) : ig_pad_axis(g, x, 2, kept, 0, NULL);
    call->outputs[1] = ig_slice(g, history, 2, x->sizes[2], 1, kept);
    const ig_tensor *y = ig_convolve(g, history, &c);
    if (ig_choice_attribute(call, "activation", "none silu swish", 0) == 0)
        return y;
    return ig_activate(g, y, ig_onnx_default_activation(IG_FN_SWISH));
}

static const ig_tensor *lower_conv_transpose(ig_call *call)
{
    const ig_tensor *x = call->inputs[0];
    ig_ints kernel = kernel_of(call, x, call->inputs[1]);
    int rank = x->rank - 2, mode = auto_pad(call);
    ig_convolution c = {.weights = call->inputs[1],
                        .bias = call->inputs[2],
                        .groups = ig_size_attribute(call, "group", 1),
                        .window = read_window(call, rank, kernel)};
    const int64_t *extra = sizes_attribute(call, "output_padding", rank, 0);
    ig_ints wanted = ig_ints_attribute(call, "output_shape");
    if (wanted.count == (size_t)x->rank)
        wanted = (ig_ints){wanted.items + 2, (size_t)rank};
    if (wanted.count > 0)
        check_sizes(call->g, "output_shape", wanted, rank, 1);
    for (int i = 0; i < rank; i++) {
        ig_window_axis *axis = &c.window.axes[i];
        if (wanted.count > 0 || mode >= PAD_SAME_UPPER) {
            int64_t total = ig_window_span(*axis) - axis->stride + extra[i];
            total += wanted.count ? ig_extent(x, 2 + i) * axis->stride - wanted.items[i] : 0;
            share_padding(axis, ig_max(total, 0), mode == PAD_SAME_UPPER);
            axis->after += ig_min(total, 0); /* an output that is longer grows at its end */
        }
        axis->after -= extra[i];
    }
    return ig_convolve_transposed(call->g, x, &c);
}

static ig_window pool_window(const ig_call *call)
{
    ig_need_attribute(call, "kernel_shape", IG_ATTRIBUTE_INTS);
    return window_over(call, call->inputs[0], ig_ints_attribute(call, "kernel_shape"));
}

/* From row-major positions in `x` to those with its spatial axes in column-major order. */
static const ig_tensor *column_major(ig_graph *g, const ig_tensor *x, const ig_tensor *positions)
{
    const ig_tensor *rest = positions, *result = NULL;
    for (int axis = x->rank - 1; axis >= 2; axis--) {
        double extent = (double)ig_extent(x, axis);
        const ig_tensor *digit = ig_binary_number(g, IG_OP_REM, rest, extent);
        result = result ? ig_add(g, ig_times(g, result, extent), digit) : digit;
        rest = ig_binary_number(g, IG_OP_DIV, rest, extent);
    }
    return ig_add(g, result,
                  ig_times(g, rest, (double)ig_count_over(x, ig_axis_range(2, x->rank))));
}

static const ig_tensor *lower_max_pool(ig_call *call)
{
    ig_graph *g = call->g;
    const ig_tensor *x = call->inputs[0];
    ig_window window = pool_window(call);
    if (ig_wants_output(call, 1)) {
        const ig_tensor *positions = ig_max_pool_positions(g, x, &window);
        if (ig_flag_attribute(call, "storage_order", false))
            positions = column_major(g, x, positions);
        call->outputs[1] = ig_cast(g, positions, INGOT_INT64);
    }
    return ig_max_pool(g, x, &window);
}

static const ig_tensor *lower_average_pool(ig_call *call)
{
    ig_window window = pool_window(call);
    return ig_average_pool(call->g, call->inputs[0], &window,
                           ig_flag_attribute(call, "count_include_pad", false));
}

/* The indices count in the shape that the window implies. A larger output is padded at its end. */
static const ig_tensor *lower_max_unpool(ig_call *call)
{
    ig_graph *g = call->g;
    const ig_tensor *x = call->inputs[0];
    ig_window window = pool_window(call);
    ig_expect_shape(g, call->inputs[1], "the index tensor", x->rank, x->sizes);
    int64_t *shape = IG_COPY(g->arena, int64_t, ig_shape(x), x->rank);
    ig_ints wanted = ig_input_ints(call, 2, "output_shape");
    for (int i = 0; i < window.rank; i++) {
        ig_window_axis w = window.axes[i];
        shape[2 + i] =
            (shape[2 + i] - 1) * w.stride + w.size - (wanted.items ? 0 : w.before + w.after);
    }
    ig_expect_within_limits(g, (size_t)x->rank, shape);
    const ig_tensor *y = ig_filled(g, x->type, 0, IG_SHAPE(ig_shape_count(g, x->rank, shape)));
    y = ig_reshape(g, ig_put(g, y, call->inputs[1], x, 0, IG_OVERWRITE), x->rank, shape);
    if (wanted.items)
        check_sizes(g, "output_shape", wanted, x->rank, 0);
    for (int axis = 0; wanted.items && axis < x->rank; axis++)
        y = ig_pad_axis(g, y, axis, 0, wanted.items[axis] - shape[axis], NULL);
    return y;
}

/* It was a float in opset 1. */
static double norm_order(const ig_call *call)
{
    if (call->node->type->version > 1)
        return (double)ig_size_attribute(call, "p", 2);
    double p = ig_float_attribute(call, "p", 2);
    if (!(p > 0))
        ig_invalid(call->g, "attribute 'p' is %g, but must be positive", p);
    return p;
}

static const ig_tensor *lower_lp_pool(ig_call *call)
{
    ig_window window = pool_window(call);
    double p = norm_order(call);
    const ig_tensor *windows = ig_windows(call->g, call->inputs[0], &window, NULL);
    return ig_lp_norm(call->g, windows, p, ig_window_axes(&window), false);
}

static uint64_t spatial_axes(const ig_call *call)
{
    ig_expect_rank(call->g, call->inputs[0], "the input", 2, INGOT_MAX_RANK);
    return ig_axis_range(2, call->inputs[0]->rank);
}

static const ig_tensor *lower_global_pool(ig_call *call)
{
    return ig_summarise(call->g, (ig_summary)call->op->variant, call->inputs[0], spatial_axes(call),
                        true);
}

static const ig_tensor *lower_global_lp_pool(ig_call *call)
{
    double p = norm_order(call);
    return ig_lp_norm(call->g, call->inputs[0], p, spatial_axes(call), true);
}

static const ig_tensor *lower_col2im(ig_call *call)
{
    ig_ints image = ig_input_ints(call, 1, "image_shape");
    if (image.count < 1 || image.count > INGOT_MAX_RANK - 2)
        ig_invalid(call->g, "an image cannot have %zu spatial axes", image.count);
    check_sizes(call->g, "image_shape", image, (int)image.count, 0);
    ig_window window = read_window(call, (int)image.count, ig_input_ints(call, 2, "block_shape"));
    return ig_overlap_add(call->g, call->inputs[0], &window, image.items);
}

/* clang-format off */
const ig_operator ig_onnx_windows[] = {
    {"AveragePool", 1, lower_average_pool, {1, 1},
     .attributes = IG_POOL_ATTRIBUTES " count_include_pad", .takes = IG_TAKES_FLOATS},
    {"CausalConvWithState", 27, lower_causal_conv, {2, 4}, 2, "activation",
     .takes = IG_TAKES_FLOATS},
    {"Col2Im", 18, lower_col2im, {3, 3}, .attributes = "dilations pads strides"},
    {"Conv", 1, lower_conv, {2, 3}, .attributes = IG_CONV_ATTRIBUTES},
    {"ConvTranspose", 1, lower_conv_transpose, {2, 3},
     .attributes = IG_CONV_ATTRIBUTES " output_padding output_shape"},
    {"DeformConv", 19, lower_deform_conv, {3, 5},
     .attributes = "dilations group kernel_shape offset_group pads strides",
     .takes = IG_TAKES_FLOATS},
    {"GlobalAveragePool", 1, lower_global_pool, {1, 1}, .variant = IG_SUMMARY_MEAN},
    {"GlobalLpPool", 1, lower_global_lp_pool, {1, 1}, .attributes = "p", .takes = IG_TAKES_FLOATS},
    {"GlobalMaxPool", 1, lower_global_pool, {1, 1}, .variant = IG_SUMMARY_MAX},
    {"LpPool", 1, lower_lp_pool, {1, 1}, .attributes = IG_POOL_ATTRIBUTES " p",
     .takes = IG_TAKES_FLOATS},
    {"MaxPool", 1, lower_max_pool, {1, 1}, 2,
     .attributes = IG_POOL_ATTRIBUTES " storage_order"},
    {"MaxUnpool", 9, lower_max_unpool, {2, 3}, .attributes = "kernel_shape pads strides"},
    {0}
};
/* clang-format on */
