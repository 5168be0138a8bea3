/* Shaped tensors over the graph's flat values: the vocabulary that operators are written in.
 *
 * A tensor also knows the order of its axes in memory, so a transpose is free, and results keep
 * the order of their operands: that is how a chain of convolutions stays channels-last.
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
    const int64_t *bounds; /* the extents that `value` is laid out for */
    const uint8_t *order;  /* the axes, from outermost to innermost in `value` */
} ig_tensor;

static inline int64_t ig_extent(const ig_tensor *t, int axis)
{
    return t->bounds[axis];
}

static inline const int64_t *ig_shape(const ig_tensor *t)
{
    return t->bounds;
}

/* Of its elements. A sequence has none. */
static inline int64_t ig_count(const ig_tensor *t)
{
    return t->value ? t->value->count : 0;
}

/* ---- Making tensors (tensor.c) ---- */

/* Raises on a negative extent or an overflow. */
int64_t ig_shape_count(ig_graph *g, int rank, const int64_t *shape);
/* Widens shape[0..*rank) to the shape that it and `t` broadcast to. */
void ig_shape_broadcast(ig_graph *g, int *rank, int64_t *shape, const ig_tensor *t);

/* A null `order` means row-major. */
const ig_tensor *ig_wrap(ig_graph *g, ig_value *value, int rank, const int64_t *shape,
                         const uint8_t *order);
/* The elements with the axes in this order; null means row-major. */
ig_value *ig_flatten(ig_graph *g, const ig_tensor *t, const uint8_t *order);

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
/* The integers 0 to count - 1, of rank 1. */
const ig_tensor *ig_iota(ig_graph *g, ingot_type type, int64_t count);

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

/* ---- Views (tensor_view.c) ---- */

const ig_tensor *ig_reshape(ig_graph *g, const ig_tensor *t, int rank, const int64_t *shape);
/* Axis i of the result is axis permutation[i] of `t`. */
const ig_tensor *ig_transpose(ig_graph *g, const ig_tensor *t, const int *permutation);
const ig_tensor *ig_broadcast(ig_graph *g, const ig_tensor *t, int rank, const int64_t *shape);
/* `count` elements along one axis: start, start + step, ... All must exist. */
const ig_tensor *ig_slice(ig_graph *g, const ig_tensor *t, int axis, int64_t start, int64_t step,
                          int64_t count);
/* Negative amounts crop. `fill` broadcasts to the result; null means zero. */
const ig_tensor *ig_pad(ig_graph *g, const ig_tensor *t, const int64_t *before,
                        const int64_t *after, const ig_tensor *fill);
const ig_tensor *ig_concat(ig_graph *g, const ig_tensor *const *parts, size_t count, int axis);

/* Where one axis of a view's source takes its coordinate from. Exactly one of the first two is set.
 * Build `index` in g->indices, with ig_index_var(pool, a, shape[a]) for axis a of the result. */
typedef struct ig_coordinate {
    const ig_index *index;     /* out of range gives the fill */
    const ig_tensor *gathered; /* integers that broadcast to the result; out of range is an error */
} ig_coordinate;

typedef struct ig_reindexing {
    int rank; /* of the result */
    const int64_t *shape;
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
} ig_updates;

/* `t`, with each of the updates combined into the element that ig_reindex(g, t, how) reads it from.
 * They broadcast to that shape, and "last" goes by its row-major order. `how` has no guards and no
 * fill, and each index coordinate stays in range and follows one axis at most. */
const ig_tensor *ig_scatter(ig_graph *g, const ig_tensor *t, const ig_reindexing *how,
                            ig_updates updates);

/* ---- Scans and sorts (tensor_scan.c) ---- */

/* An inclusive scan by ADD, MUL, MIN or MAX. */
const ig_tensor *ig_scan(ig_graph *g, ig_op op, const ig_tensor *t, int axis);
/* The int32 indices along `axis` of the first `count` elements in sorted order. Equal elements keep
 * their order, in both directions. NaN is larger than any number, and -0 equals 0. */
const ig_tensor *ig_argsort(ig_graph *g, const ig_tensor *t, int axis, bool is_descending,
                            int64_t count);

#endif
