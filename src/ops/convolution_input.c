/* Gives a convolution its input with the channels adjacent in memory.
 *
 * A matmul reads each element once for every tap and every tile of filters. If the input is
 * channels-first, upsampled or concatenated, one copy costs less than gathering it that often, and
 * lets a GPU's copy engine fetch the windows. */
#include "ops/window.h"

enum {
    VECTOR = 8,
    MIN_CHANNELS = 16,
    MIN_ELEMENTS = 1 << 14 /* with fewer, the launch costs more than the copy saves */
};

/* Whether whole vectors of a view come straight from memory, or are zeros. */
static bool is_direct(const ig_value *v)
{
    for (; v->kind == IG_VIEW && !(v->flags & IG_VALUE_STORED); v = v->args[IG_VIEW_SOURCE]) {
        const ig_value *fill = v->args[IG_VIEW_OTHERWISE];
        bool repeats = v->view.guard_count == 0 && v->count > v->args[IG_VIEW_SOURCE]->count;
        if (v->arg_count > IG_VIEW_INDICES || fill->kind != IG_LITERAL || fill->literal.real != 0 ||
            repeats || !ig_index_is_vector(v->view.index, 0, VECTOR, VECTOR))
            return false;
    }
    return true;
}

const ig_tensor *ig_stored_channels_last(ig_graph *g, const ig_tensor *x)
{
    int innermost = x->rank - 1;
    while (innermost > 0 && x->bounds[x->order[innermost]] == 1)
        innermost--;
    if (x->order[innermost] == 1 && is_direct(x->value))
        return x;
    ig_tensor *copy =
        IG_COPY(g->arena, ig_tensor, ig_row_major(g, ig_move_axis(g, x, 1, x->rank - 1)), 1);
    copy->value = ig_stored_copy(g, copy->value);
    copy->value->flags |= IG_VALUE_RELAYOUT;
    return ig_move_axis(g, copy, x->rank - 1, 1);
}

const ig_tensor *ig_without_shuffle(ig_graph *g, const ig_tensor *x)
{
    const ig_value *v = x->value;
    if (x->rank < 3 || x->order[x->rank - 1] != 1 || x->bounds[1] < MIN_CHANNELS ||
        v->is_constant || v->count < MIN_ELEMENTS || !ig_value_is_reindex(v) ||
        v->count != v->args[IG_VIEW_SOURCE]->count)
        return x;
    int64_t second = ig_index_eval(v->view.index, (int64_t[]){1});
    return second > 1 && second < x->bounds[1] ? ig_stored_channels_last(g, x) : x;
}

const ig_tensor *ig_with_adjacent_channels(ig_graph *g, const ig_tensor *x, const ig_convolution *c)
{
    int64_t channels = ig_extent(c->weights, 1);
    bool overlaps = false;
    for (int i = 0; i < c->window.rank; i++)
        overlaps |= c->window.axes[i].size > c->window.axes[i].stride;
    if (!overlaps || channels * c->groups < MIN_CHANNELS || channels % VECTOR != 0 ||
        x->rank != c->window.rank + 2 || x->value->is_constant || x->value->count < MIN_ELEMENTS ||
        (ig_compute_type(x->type) != INGOT_FLOAT32 && x->type != INGOT_INT32))
        return x;
    return ig_stored_channels_last(g, x);
}
