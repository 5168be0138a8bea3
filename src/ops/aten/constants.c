/* Operators that make or copy a tensor, and those that get a number from one. */
#include <math.h>

#include "ops/aten/table.h"

/* The conversion to the declared type is all that is left to do. */
static const ig_tensor *lower_same(ig_aten *a)
{
    return a->in[0];
}

static const ig_tensor *lower_full(ig_aten *a)
{
    ig_size_list sizes = ig_aten_sizes(a, 0);
    return ig_broadcast(a->g, a->in[1], (int)sizes.count, sizes.items);
}

static const ig_tensor *lower_filled(ig_aten *a)
{
    a->in[1] = ig_number(a->g, a->type, a->variant);
    return lower_full(a);
}

/* The second argument in the shape of the first, which the reader omits if it holds nothing yet. */
static const ig_tensor *lower_fill(ig_aten *a)
{
    const ig_tensor *like = a->in[0];
    if (like)
        return ig_broadcast(a->g, a->in[1], like->rank, like->sizes);
    return a->shape.items ? ig_broadcast(a->g, a->in[1], (int)a->shape.count, a->shape.items)
                          : a->in[1];
}

static ig_size read_real(const ig_aten *a, int index)
{
    ig_size number = ig_read_size(a->call, a->in[index], "a number");
    return ig_size_apply(IG_OP_CAST, a->in[index]->type, INGOT_FLOAT64, &number);
}

static ig_size count_steps(ig_aten *a)
{
    if (a->shape.count == 1)
        return ig_fixed_size(a->shape.items[0]);
    double step = ig_aten_real(a, 2, 1);
    ig_size start = ig_fixed_size(0), end = ig_aten_distance(a->g, a->in[0], a->in[1]);
    bool has_distance = !ig_size_less(end, 0);
    bool is_whole =
        step == trunc(step) && fabs(step) < 0x1p62 &&
        (has_distance || (!ig_type_is_float(a->in[0]->type) && !ig_type_is_float(a->in[1]->type)));
    if (!has_distance) {
        end = is_whole ? ig_aten_size(a, 1, 0) : read_real(a, 1);
        start = is_whole ? ig_aten_size(a, 0, 0) : read_real(a, 0);
    } else if (!is_whole) {
        end = ig_size_apply(IG_OP_CAST, INGOT_INT64, INGOT_FLOAT64, &end);
    }
    ig_scalar from = {.integer = ig_size_now(start)}, to = {.integer = ig_size_now(end)};
    double length = is_whole ? (double)to.integer - (double)from.integer : to.real - from.real;
    if (!(ceil(length / step) >= 0) || isinf(length / step))
        ig_invalid(a->g, "steps of %g cannot cover a distance of %g", step, length);
    if (is_whole && length == 0)
        (void)ig_size_equal(start, end); /* so that a distance below 0 is still refused */
    return is_whole ? ig_count_steps_between(INGOT_INT64, start, end,
                                             (ig_scalar){.integer = (int64_t)step})
                    : ig_count_steps_between(INGOT_FLOAT64, start, end, (ig_scalar){.real = step});
}

static const ig_tensor *lower_arange(ig_aten *a)
{
    ig_graph *g = a->g;
    if (!a->in[1]) {
        a->in[1] = a->in[0];
        a->in[0] = ig_number(g, INGOT_INT64, 0);
    }
    ig_size count = count_steps(a);
    ingot_type type = ig_compute_type(a->type);
    const ig_tensor *step = a->in[2] ? ig_cast(g, a->in[2], type) : ig_number(g, type, 1);
    return ig_aten_sequence(g, ig_cast(g, a->in[0], type), step, count);
}

/* ---- Numbers ---- */

static const ig_tensor *lower_size(ig_aten *a)
{
    const ig_tensor *x = a->in[0];
    uint64_t axes = a->in[1] ? IG_BIT(ig_axis(a->g, ig_aten_int(a, 1, 0), x->rank)) : UINT64_MAX;
    return ig_size_number(a->g, INGOT_INT64, ig_size_over(x, axes));
}

/* The number stays on the device until something needs it for a shape. */
static const ig_tensor *lower_item(ig_aten *a)
{
    const ig_tensor *x = ig_as_scalar(a->g, a->in[0], "the tensor");
    if (ig_type_is_float(x->type))
        return ig_widen(a->g, x);
    return x->type == INGOT_BOOL ? x : ig_cast(a->g, x, INGOT_INT64);
}

/* The sizes go to the host one by one, since most are constants. */
static const ig_tensor *lower_list(ig_aten *a)
{
    ig_size *sizes = IG_NEW(a->g->arena, ig_size, a->items.count);
    ig_expect_integer(a->g, ig_number(a->g, a->type, 0), "a list");
    for (size_t i = 0; i < a->items.count; i++)
        sizes[i] = ig_read_size(a->call, a->items.items[i], "an item");
    return ig_sizes_tensor(a->g, (ig_size_list){sizes, a->items.count});
}

/* An input of a dynamic shape. The exporter's assumptions hold only up to its bounds. */
static const ig_tensor *lower_bounded(ig_aten *a)
{
    const ig_tensor *x = a->in[0];
    ig_ints bounds = ig_aten_ints(a, 1);
    ig_expect_count(a->g, "the list of bounds", bounds.count, (size_t)x->rank);
    for (int axis = 0; axis < x->rank; axis++) {
        if (ig_size_less(bounds.items[axis], x->sizes[axis]))
            ig_raise(a->g->arena, INGOT_INVALID_INPUT,
                     "an input has shape %s, but the program was exported for at most %s",
                     ig_shape_text(a->g, x), ig_ints_text(a->g, bounds));
    }
    return x;
}

/* clang-format off */
const ig_aten_row ig_aten_constants[] = {
    {"clone.out _to_copy.out alias_copy.out detach_copy.out lift_fresh_copy.out _conj_physical.out "
     "dim_order_ops::_to_dim_order_copy.out dim_order_ops::_clone_dim_order.out "
     "et_copy::_h2d_copy.out et_copy::_d2h_copy.out llama::fallback.out", lower_same, "X__", 0},
    {"scalar_tensor.out", lower_same, "T", 0},
    {"full.out", lower_full, "XT", 0},
    {"zeros.out empty.out dim_order_ops::_empty_dim_order.out", lower_filled, "X_", 0},
    {"ones.out", lower_filled, "X", 1},
    {"copy_ copy.out full_like.out fill.Scalar_out fill.Tensor_out", lower_fill, "xT_", 0},
    {"arange.out arange.start_out", lower_arange, "Xxx", 0},
    {"sym_size.int sym_numel", lower_size, "Xx", 0},
    {"_local_scalar_dense", lower_item, "X", 0},
    {"prim::ListConstruct", lower_list, "L", 0},
    {"prim::Bounded", lower_bounded, "XX", 0},
    {0}
};
/* clang-format on */
