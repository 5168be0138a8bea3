#include "ops/space_to_depth.h"

enum {
    MAX_CHANNELS = 4,
    MIN_DEPTH = 4,         /* a pixel of the copy is whole words */
    MIN_ELEMENTS = 1 << 14 /* with fewer, the launch costs more than the copy saves */
};

/* Such numbers are finite, so zeros in the weights add nothing to a sum. */
static bool is_made_of_bytes(const ig_value *v)
{
    for (; !ig_is_byte(v->type); v = v->args[0]) {
        bool scales = v->kind == IG_MAP && (v->op == IG_OP_SUB || v->op == IG_OP_MUL) &&
                      (v->args[1]->is_constant || v->type == INGOT_INT32);
        if (!scales && !ig_value_is_reindex(v) && !(v->kind == IG_MAP && v->op == IG_OP_CAST))
            return false;
    }
    return true;
}

static bool gains(const ig_tensor *x, const ig_convolution *c)
{
    if (c->groups != 1 || c->window.rank != 2 || x->rank != 4 || x->dynamic_axes >> 1 ||
        x->value->is_constant || x->value->count < MIN_ELEMENTS || x->bounds[1] > MAX_CHANNELS ||
        x->bounds[1] != ig_extent(c->weights, 1))
        return false;
    int64_t depth = ig_ceil_pow2(x->bounds[1]);
    bool overlaps = false;
    for (int i = 0; i < 2; i++) {
        ig_window_axis w = c->window.axes[i];
        if (w.dilation > 1 || w.size < w.stride || w.size > x->bounds[2 + i] ||
            (uint64_t)w.before > (uint64_t)w.size || (uint64_t)w.after > (uint64_t)w.size)
            return false;
        overlaps |= w.size > w.stride;
        depth *= w.stride;
    }
    return overlaps && depth % MIN_DEPTH == 0 && is_made_of_bytes(x->value) &&
           is_made_of_bytes(c->weights->value);
}

/* From [outer, channels, height, width] to [outer, blocks, blocks, depth]. Along each axis, the
 * blocks start `before` ahead of `t`. */
static const ig_tensor *gather_blocks(ig_graph *g, const ig_tensor *t, const ig_window_axis *axes,
                                      const int64_t *blocks)
{
    const int64_t channels = ig_ceil_pow2(ig_extent(t, 1));
    int64_t before[4] = {0}, after[4] = {0, channels - ig_extent(t, 1)};
    for (int i = 0; i < 2; i++) {
        before[2 + i] = axes[i].before;
        after[2 + i] = blocks[i] * axes[i].stride - axes[i].before - ig_extent(t, 2 + i);
    }
    t = ig_pad(g, t, ig_fixed_sizes(g, 4, before), ig_fixed_sizes(g, 4, after), NULL);
    t = ig_replace_axes(g, t, 2, 4, IG_SHAPE(blocks[0], axes[0].stride, blocks[1], axes[1].stride));
    t = ig_row_major(g, IG_PERMUTE(g, t, 0, 2, 4, 3, 5, 1));
    return ig_replace_axes(g, t, 3, 6, IG_SHAPE(axes[0].stride * axes[1].stride * channels));
}

const ig_tensor *ig_deepen_quantized_input(ig_graph *g, const ig_tensor *x, ig_convolution *c)
{
    if (!gains(x, c))
        return x;
    ig_window_axis *axes = c->window.axes;
    int64_t taps[2], blocks[2];
    for (int i = 0; i < 2; i++) {
        ig_window_axis w = axes[i];
        taps[i] = ig_ceil_div(w.size, w.stride);
        blocks[i] = (x->bounds[2 + i] + w.before + w.after - w.size) / w.stride + taps[i];
    }
    ig_tensor *copy = IG_COPY(g->arena, ig_tensor, gather_blocks(g, x, axes, blocks), 1);
    copy->value = ig_stored_copy(g, copy->value);
    copy->value->flags |= IG_VALUE_RELAYOUT;
    axes[0].before = axes[1].before = 0;
    c->weights = ig_channels_first(g, gather_blocks(g, c->weights, axes, taps));
    for (int i = 0; i < 2; i++)
        axes[i] = (ig_window_axis){.size = taps[i], .stride = 1, .dilation = 1};
    return ig_channels_first(g, copy);
}
