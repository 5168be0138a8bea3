/* Shaped tensors over the graph's flat values: the vocabulary that operators are written in.
 *
 * A tensor also knows the order of its axes in memory, so a transpose is free, and results keep
 * the order of their operands: that is how a chain of convolutions stays channels-last.
 *
 * An axis may have a dynamic size (size.h). The tensor is then laid out for the size's bound, and
 * the elements past the size are padding, which may hold anything. These functions keep padding out
 * of every true element, so code that uses them need not think of it.
 *
 * These functions raise INGOT_INVALID_MODEL on operands whose types or shapes do not fit together.
 * Axis numbers, permutations and array lengths are the caller's to check. */
#ifndef IG_GRAPH_TENSOR_H
#define IG_GRAPH_TENSOR_H

#include "graph/graph.h"

/* More axes than a model may use, since windows and tiles double the axes of a temporary tensor.
 * Such a tensor may also have over IG_MAX_ELEMENTS elements, as long as it is never stored. */
enum { IG_MAX_AXES = 2 * INGOT_MAX_RANK + 4 };

typedef struct ig_tensor {
    ig_value *value;
    ingot_type type;
    int rank;
    const ig_size *sizes;
    const int64_t *bounds; /* of the sizes: the shape that `value` is laid out for */
    const uint8_t *order;  /* the axes, from outermost to innermost in `value` */
    uint64_t dynamic_axes;
    /* Null, or a larger tensor that begins with this one, and whose other elements nothing uses. A
     * KV cache has one, so that appending to it writes only the new rows. */
    const struct ig_tensor *buffer;
    /* Null, or the tensor that this one is a reshaping of, where that took a gather. */
    const struct ig_tensor *unreshaped;
} ig_tensor;

/* ---- Reading a shape (tensor.c) ---- */

/* These three give numbers, and so pin what they read: a dynamic size then takes a plan for each of
 * its values. Passing `sizes` along instead keeps it dynamic. */
int64_t ig_extent(const ig_tensor *t, int axis);
const int64_t *ig_shape(const ig_tensor *t);
int64_t ig_count(const ig_tensor *t);

/* These need no guard, since a dynamic extent is never 0 or 1. A sequence counts as empty. */
static inline bool ig_is_empty(const ig_tensor *t)
{
    return !t->value || t->value->count == 0;
}

static inline bool ig_is_single(const ig_tensor *t)
{
    return t->value && t->value->count == 1;
}

static inline bool ig_is_unit_axis(const ig_tensor *t, int axis)
{
    return t->bounds[axis] == 1;
}

/* The sizes as they are in this run, such as "[2, 3]". */
const char *ig_sizes_text(ig_graph *g, int rank, const ig_size *sizes);

/* ---- Making tensors (tensor.c) ---- */

/* Raises on a negative extent or an overflow. */
int64_t ig_shape_count(ig_graph *g, int rank, const int64_t *shape);
/* Widens sizes[0..*rank) to the shape that it and `t` broadcast to. */
void ig_shape_broadcast(ig_graph *g, int *rank, ig_size *sizes, const ig_tensor *t);

/* `value` is laid out for the sizes' bounds. A null `order` means row-major. */
const ig_tensor *ig_wrap(ig_graph *g, ig_value *value, int rank, const ig_size *sizes,
                         const uint8_t *order);
/* The elements with the axes in this order; null means row-major. It pins the shape, so that there
 * is no padding among them. */
ig_value *ig_flatten(ig_graph *g, const ig_tensor *t, const uint8_t *order);
/* `t` broadcast to these sizes, which are fitted (ig_size_fit), and laid out for their bounds. */
ig_value *ig_lay_out(ig_graph *g, const ig_tensor *t, int rank, const ig_size *sizes,
                     const uint8_t *order);
/* `t` with the scalar `fill` in the padding along these axes. */
const ig_tensor *ig_hide_padding(ig_graph *g, const ig_tensor *t, uint64_t axes, ig_scalar fill);

/* Row-major; `slot` tells it from the other inputs. */
const ig_tensor *ig_input(ig_graph *g, ingot_type type, int rank, const int64_t *shape,
                          size_t slot);
/* Copies row-major data. */
const ig_tensor *ig_constant(ig_graph *g, ingot_type type, int rank, const int64_t *shape,
                             const void *data);
/* Of rank 0. */
const ig_tensor *ig_literal(ig_graph *g, ingot_type type, ig_scalar x);
/* Of rank 0: `x` cast to the type. For float16 and bfloat16 it keeps float32's precision, as the
 * values inside a kernel do, so that a count or an epsilon survives. */
const ig_tensor *ig_number(ig_graph *g, ingot_type type, double x);
/* Of rank 0: the same for a size. */
const ig_tensor *ig_size_number(ig_graph *g, ingot_type type, ig_size size);
/* The integers 0 to count - 1, of rank 1. */
const ig_tensor *ig_iota(ig_graph *g, ingot_type type, ig_size count);

/* ---- Element-wise, with NumPy's broadcasting (tensor.c) ---- */

/* Raises unless both have one type, which `op` takes. */
void ig_check_operands(ig_graph *g, ig_op op, const ig_tensor *a, const ig_tensor *b);
const ig_tensor *ig_unary(ig_graph *g, ig_op op, const ig_tensor *a);
const ig_tensor *ig_binary(ig_graph *g, ig_op op, const ig_tensor *a, const ig_tensor *b);
/* op(a, ig_number(b)) */
const ig_tensor *ig_binary_number(ig_graph *g, ig_op op, const ig_tensor *a, double b);
const ig_tensor *ig_where(ig_graph *g, const ig_tensor *condition, const ig_tensor *a,
                          const ig_tensor *b);
const ig_tensor *ig_cast(ig_graph *g, const ig_tensor *a, ingot_type type);
/* Keeps `t` out of float16 storage under the precision option, and returns it. */
const ig_tensor *ig_full_precision(const ig_tensor *t);

/* The 4-bit integers in the uint8 `bytes`, in row-major order with the low half of a byte first, as
 * int8 or uint8 of this shape. Weights that come from here stay packed on the device. */
const ig_tensor *ig_unpack_nibbles(ig_graph *g, const ig_tensor *bytes, int rank,
                                   const int64_t *shape, bool is_signed);
/* The same for `count` elements of words of any unsigned type, as that type. */
ig_value *ig_value_nibbles(ig_graph *g, ig_value *words, int64_t count);

/* ---- Reshaping (tensor_reshape.c) ---- */

/* It costs a copy if it merges or splits axes with padding between their elements. */
const ig_tensor *ig_reshape(ig_graph *g, const ig_tensor *t, int rank, const ig_size *sizes);
/* What is left of the elements of `t` for one more axis beside these, rounded down. None is 0. */
ig_size ig_remaining_size(const ig_tensor *t, int rank, const ig_size *sizes);

/* ---- Views (tensor_view.c) ---- */

/* Axis i of the result is axis permutation[i] of `t`. */
const ig_tensor *ig_transpose(ig_graph *g, const ig_tensor *t, const int *permutation);
const ig_tensor *ig_broadcast(ig_graph *g, const ig_tensor *t, int rank, const ig_size *sizes);
/* `count` elements along one axis: start, start + step, ... All must exist. */
const ig_tensor *ig_slice(ig_graph *g, const ig_tensor *t, int axis, ig_size start, int64_t step,
                          ig_size count);
/* Negative amounts crop. `fill` broadcasts to the result; null means zero. */
const ig_tensor *ig_pad(ig_graph *g, const ig_tensor *t, const ig_size *before,
                        const ig_size *after, const ig_tensor *fill);
const ig_tensor *ig_concat(ig_graph *g, const ig_tensor *const *parts, size_t count, int axis);

/* Where one axis of a view's source takes its coordinate from. Exactly one of the first two is set.
 * Build `index` in g->indices, with ig_index_var(pool, a, sizes[a].bound) for axis a of the result.
 */
typedef struct ig_coordinate {
    const ig_index *index;     /* out of range gives the fill */
    const ig_tensor *gathered; /* integers that broadcast to the result; out of range is an error */
    ig_size offset;            /* is added to `index` */
    bool is_inside;            /* a promise that it is in range, except in the result's padding */
} ig_coordinate;

typedef struct ig_reindexing {
    int rank;                         /* of the result */
    const ig_size *sizes;             /* fitted */
    const ig_coordinate *coordinates; /* one for each axis of the source */
    const ig_guard *guards;           /* further conditions; where one fails, the fill */
    int guard_count;
    const ig_tensor *fill; /* broadcasts to the result; null means zero */
    bool wraps;            /* a negative gathered index counts from the end */
} ig_reindexing;

/* The general view, and the general gather. */
const ig_tensor *ig_reindex(ig_graph *g, const ig_tensor *t, const ig_reindexing *how);

/* ---- Reductions and matmuls (tensor_reduce.c) ---- */

/* `op` is ADD, MUL, MIN or MAX, and `axes` has a bit for each axis to reduce. */
const ig_tensor *ig_reduce(ig_graph *g, ig_op op, const ig_tensor *t, uint64_t axes,
                           bool keep_axes);
/* [batch..., M..., K...] by [batch..., N..., K...] gives [batch..., M..., N...], of any numeric
 * type. The operands' batch and K extents must be equal. N is innermost in the result, so a
 * convolution (an implicit GEMM) passes its windows as `a`. */
const ig_tensor *ig_general_matmul(ig_graph *g, const ig_tensor *a, const ig_tensor *b,
                                   int batch_axes, int k_axes);
/* What ig_value_matmul computes, as a reduction. */
ig_value *ig_matmul_as_reduction(ig_graph *g, ig_value *a, ig_value *b, ig_extents e);
/* As numpy.matmul. */
const ig_tensor *ig_matmul(ig_graph *g, const ig_tensor *a, const ig_tensor *b);
/* The same, with each GPU thread computing one block. No side is above IG_MAX_BLOCK_SIDE. */
const ig_tensor *ig_matmul_in_blocks(ig_graph *g, const ig_tensor *a, const ig_tensor *b,
                                     ig_work_block block);
/* exp(t - max) / sum over `axes`, in the form that the planner recognises inside attention. */
const ig_tensor *ig_softmax(ig_graph *g, const ig_tensor *t, uint64_t axes);
/* Zeroes the rows of a softmax that were fully masked (all -inf). `weights` is the result of
 * ig_softmax, or a cast of it. */
const ig_tensor *ig_zero_hidden_rows(ig_graph *g, const ig_tensor *weights);

/* ---- Scatters (tensor_scatter.c) ---- */

typedef struct ig_updates {
    const ig_tensor *values;
    ig_op combine;         /* IG_OVERWRITE, ADD, MUL, MIN or MAX */
    const ig_tensor *mask; /* the values that take part; null means all */
    bool is_distinct;      /* a promise that no two of those write the same element */
    bool is_in_place;      /* it stays a scatter, even where a view would do */
} ig_updates;

/* `t`, with each of the updates combined into the element that ig_reindex(g, t, how) reads it from.
 * They broadcast to that shape, and "last" goes by its row-major order. `how` has no guards and no
 * fill, and each index coordinate has no offset, stays in range and follows one axis at most. */
const ig_tensor *ig_scatter(ig_graph *g, const ig_tensor *t, const ig_reindexing *how,
                            ig_updates updates);

/* ---- Tensors with room to grow (tensor_buffer.c) ---- */

/* The leading corner of `buffer`, with it as its buffer. */
const ig_tensor *ig_in_buffer(ig_graph *g, const ig_tensor *buffer, const ig_size *sizes);
/* `t`, lengthened to its buffer's capacity along one axis. Null if it has no such buffer. */
const ig_tensor *ig_buffer_along(ig_graph *g, const ig_tensor *t, int axis);
/* The reverse of that. */
const ig_tensor *ig_begin_buffer(ig_graph *g, const ig_tensor *buffer, int axis, ig_size length);
/* `t`, with `rows` written along an axis from the integers `starts` on. Those broadcast to the
 * rows, and the other axes of the two are equal. */
const ig_tensor *ig_write_rows(ig_graph *g, const ig_tensor *t, const ig_tensor *starts,
                               const ig_tensor *rows, int axis);

/* ---- Scans and sorts (tensor_scan.c) ---- */

/* An inclusive scan by ADD, MUL, MIN or MAX. */
const ig_tensor *ig_scan(ig_graph *g, ig_op op, const ig_tensor *t, int axis);
/* The int32 indices along `axis` of the first `count` elements in sorted order. Equal elements keep
 * their order, in both directions. NaN is larger than any number, and -0 equals 0. */
const ig_tensor *ig_argsort(ig_graph *g, const ig_tensor *t, int axis, bool is_descending,
                            ig_size count);

/* ---- Integers in place of sizes ---- */

const ig_size *ig_fixed_sizes(ig_graph *g, int rank, const int64_t *shape);
const ig_size *ig_same_sizes(ig_graph *g, int rank, const ig_size *sizes);

/* An array of sizes, from an array of sizes or of integers. */
#define IG_AS_SIZES(g, rank, ...) \
    _Generic((__VA_ARGS__), ig_size *: ig_same_sizes, const ig_size *: ig_same_sizes, \
        default: ig_fixed_sizes)(g, rank, __VA_ARGS__)
#define IG_RANK_AND_SIZES(g, rank, ...) (rank), IG_AS_SIZES(g, (int)(rank), __VA_ARGS__)
#define IG_RANK_SIZES_AND_ORDER(g, rank, sizes, ...) IG_RANK_AND_SIZES(g, rank, sizes), __VA_ARGS__

/* So these functions take either. Their definitions put the name in parentheses. */
#define ig_wrap(g, value, ...) ig_wrap(g, value, IG_RANK_SIZES_AND_ORDER(g, __VA_ARGS__))
#define ig_iota(g, type, count) ig_iota(g, type, IG_SIZE(count))
#define ig_reshape(g, t, ...) ig_reshape(g, t, IG_RANK_AND_SIZES(g, __VA_ARGS__))
#define ig_broadcast(g, t, ...) ig_broadcast(g, t, IG_RANK_AND_SIZES(g, __VA_ARGS__))
#define ig_slice(g, t, axis, start, step, count) \
    ig_slice(g, t, axis, IG_SIZE(start), step, IG_SIZE(count))
#define ig_argsort(g, t, axis, is_descending, count) \
    ig_argsort(g, t, axis, is_descending, IG_SIZE(count))

#endif
