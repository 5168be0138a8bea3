/* Shorthands and checks that all operators are written with.
 *
 * Values are numbered as they are built, and C leaves the order of arguments open. So that every
 * compiler makes the same graph, only one argument of a call may build anything. */
#ifndef IG_OPS_COMPOSE_H
#define IG_OPS_COMPOSE_H

#include "base/checked.h"
#include "graph/tensor.h"

#define ig_invalid(g, ...) ig_raise((g)->arena, INGOT_INVALID_MODEL, __VA_ARGS__)
#define ig_unsupported(g, ...) ig_raise((g)->arena, INGOT_UNSUPPORTED, __VA_ARGS__)

typedef IG_LIST(const ig_tensor *) ig_tensor_list;

/* `items` is null for a list that was not given, as opposed to an empty one. */
typedef struct ig_ints {
    const int64_t *items;
    size_t count;
} ig_ints;

/* The same for sizes. */
typedef struct ig_size_list {
    const ig_size *items;
    size_t count;
} ig_size_list;

/* ---- Arithmetic ---- */

const ig_tensor *ig_add(ig_graph *g, const ig_tensor *a, const ig_tensor *b);
const ig_tensor *ig_sub(ig_graph *g, const ig_tensor *a, const ig_tensor *b);
const ig_tensor *ig_mul(ig_graph *g, const ig_tensor *a, const ig_tensor *b);
const ig_tensor *ig_div(ig_graph *g, const ig_tensor *a, const ig_tensor *b);
const ig_tensor *ig_plus(ig_graph *g, const ig_tensor *a, double b);
const ig_tensor *ig_times(ig_graph *g, const ig_tensor *a, double b);
/* op(a, ig_size_number(b)) */
const ig_tensor *ig_binary_size(ig_graph *g, ig_op op, const ig_tensor *a, ig_size b);
/* op(ig_number(a), b) */
const ig_tensor *ig_number_binary(ig_graph *g, ig_op op, double a, const ig_tensor *b);
/* min(max(x, low), high) */
const ig_tensor *ig_between(ig_graph *g, const ig_tensor *x, double low, double high);
/* ig_where, with ig_number for one side. */
const ig_tensor *ig_number_where(ig_graph *g, const ig_tensor *condition, double a,
                                 const ig_tensor *b);
const ig_tensor *ig_where_number(ig_graph *g, const ig_tensor *condition, const ig_tensor *a,
                                 double b);
/* Of rank 0: what a reduction by `op` starts from. */
const ig_tensor *ig_identity(ig_graph *g, ig_op op, ingot_type type);
/* Cast to the type that it computes in. */
const ig_tensor *ig_widen(ig_graph *g, const ig_tensor *t);

/* ---- Axes and checks ---- */

/* A negative axis counts from the end. */
int ig_axis(ig_graph *g, int64_t axis, int rank);
/* Resolves each axis into `resolved`, which may be null, and gives a bit for each. */
uint64_t ig_axes(ig_graph *g, ig_ints axes, int rank, int *resolved);
/* A bit for each axis from `first` up to `end`. */
uint64_t ig_axis_range(int first, int end);
/* The product of the sizes of these axes; the second pins them. */
ig_size ig_size_over(const ig_tensor *t, uint64_t axes);
int64_t ig_count_over(const ig_tensor *t, uint64_t axes);

const char *ig_shape_text(ig_graph *g, const ig_tensor *t);
const char *ig_ints_text(ig_graph *g, ig_ints ints);
const char *ig_size_list_text(ig_graph *g, ig_size_list list);
ig_size_list ig_fixed_size_list(ig_graph *g, ig_ints ints);
void ig_expect_rank(ig_graph *g, const ig_tensor *t, const char *what, int least, int most);
/* An expected extent of -1 matches any. */
void ig_expect_shape(ig_graph *g, const ig_tensor *t, const char *what, int rank,
                     const ig_size *sizes);
void ig_expect_count(ig_graph *g, const char *what, size_t count, size_t expected);
void ig_expect_float(ig_graph *g, const ig_tensor *t, const char *what);
void ig_expect_integer(ig_graph *g, const ig_tensor *t, const char *what);
/* The design's limits on a rank and on a number of elements. */
void ig_expect_within_limits(ig_graph *g, size_t rank, const ig_size *sizes);
/* The same, but it also passes the scores of a very long attention. The planner refuses one that it
 * would have to store. */
void ig_expect_scores_within_limits(ig_graph *g, size_t rank, const ig_size *sizes);
/* A tensor of one element, with rank 0. */
const ig_tensor *ig_as_scalar(ig_graph *g, const ig_tensor *t, const char *what);
/* `extent` / `parts`, which must be exact. */
int64_t ig_split_evenly(ig_graph *g, int64_t extent, int64_t parts, const char *what);
ig_size ig_split_size(ig_graph *g, ig_size size, int64_t parts, const char *what);

/* ---- Shapes ---- */

/* A rank and a shape, as two arguments: ig_reshape(g, t, IG_SHAPE(rows, columns)). */
#define IG_SHAPE(...) \
    (int)IG_COUNT(((const int64_t[]){__VA_ARGS__})), ((const int64_t[]){__VA_ARGS__})
/* The same for up to six sizes or integers. */
#define IG_SIZE_LIST(...)                                          \
    (int)IG_COUNT(((const ig_size[]){IG_EACH_SIZE(__VA_ARGS__)})), \
        ((const ig_size[]){IG_EACH_SIZE(__VA_ARGS__)})
#define IG_EACH_SIZE(...)                                                                      \
    IG_SEVENTH(__VA_ARGS__, IG_SIZE_6, IG_SIZE_5, IG_SIZE_4, IG_SIZE_3, IG_SIZE_2, IG_SIZE, 0) \
    (__VA_ARGS__)
#define IG_SEVENTH(a, b, c, d, e, f, chosen, ...) chosen
#define IG_SIZE_2(a, ...) IG_SIZE(a), IG_SIZE(__VA_ARGS__)
#define IG_SIZE_3(a, ...) IG_SIZE(a), IG_SIZE_2(__VA_ARGS__)
#define IG_SIZE_4(a, ...) IG_SIZE(a), IG_SIZE_3(__VA_ARGS__)
#define IG_SIZE_5(a, ...) IG_SIZE(a), IG_SIZE_4(__VA_ARGS__)
#define IG_SIZE_6(a, ...) IG_SIZE(a), IG_SIZE_5(__VA_ARGS__)
#define IG_PERMUTE(g, t, ...) ig_transpose(g, t, (const int[]){__VA_ARGS__})

/* Reshapes, replacing the axes from `first` up to `end` by `count` others. */
const ig_tensor *ig_replace_axes(ig_graph *g, const ig_tensor *t, int first, int end, int count,
                                 const ig_size *sizes);
/* Of rank 1. */
const ig_tensor *ig_ravel(ig_graph *g, const ig_tensor *t);
const ig_tensor *ig_insert_axis(ig_graph *g, const ig_tensor *t, int axis);
/* Adds axes of extent 1 around those of `t`, so that its first becomes `axis` of `rank`. */
const ig_tensor *ig_align(ig_graph *g, const ig_tensor *t, int axis, int rank);
const ig_tensor *ig_move_axis(ig_graph *g, const ig_tensor *t, int from, int to);
/* One index along an axis, which is dropped. */
const ig_tensor *ig_select(ig_graph *g, const ig_tensor *t, int axis, ig_size index);
const ig_tensor *ig_flip(ig_graph *g, const ig_tensor *t, int axis);
/* Joins tensors along a new axis. */
const ig_tensor *ig_stack(ig_graph *g, const ig_tensor *const *parts, size_t count, int axis);
const ig_tensor *ig_join(ig_graph *g, const ig_tensor *a, const ig_tensor *b, int axis);
/* ig_pad along one axis. */
const ig_tensor *ig_pad_axis(ig_graph *g, const ig_tensor *t, int axis, ig_size before,
                             ig_size after, const ig_tensor *fill);
/* Pads an axis with `fill`, and cuts it into [parts, length]. */
const ig_tensor *ig_cut_axis(ig_graph *g, const ig_tensor *t, int axis, int64_t length,
                             const ig_tensor *fill);
const ig_tensor *ig_filled(ig_graph *g, ingot_type type, double x, int rank, const ig_size *sizes);
/* The same tensor, with its axes in row-major order in memory. */
const ig_tensor *ig_row_major(ig_graph *g, const ig_tensor *t);
/* Each element's int32 row-major position among these axes of `t`; it broadcasts to `t`. */
const ig_tensor *ig_positions(ig_graph *g, const ig_tensor *t, uint64_t axes);

/* ---- Tables that are worked out on the host ---- */

/* Zeroed entries. Raises if there would be too many. */
double *ig_host_table(ig_graph *g, int rank, const int64_t *shape);
/* The entries, cast to `type`. */
const ig_tensor *ig_table_tensor(ig_graph *g, ingot_type type, int rank, const int64_t *shape,
                                 const double *entries);

/* ---- General views, described one axis at a time ---- */

typedef struct ig_mapping {
    ig_graph *g;
    int rank; /* of the result so far */
    ig_size sizes[IG_MAX_AXES];
    ig_coordinate from[IG_MAX_AXES]; /* for each axis of the source */
    ig_guard guards[IG_MAX_AXES];
    int guard_count;
    const ig_tensor *fill;
    bool wraps;
} ig_mapping;

/* Appends an axis to the result, and gives its coordinate. */
const ig_index *ig_mapping_axis(ig_mapping *m, ig_size size);
/* Appends the axes of `source` from `first` up to `end`, unchanged. */
void ig_mapping_keep(ig_mapping *m, const ig_tensor *source, int first, int end);
/* Gives index / divisor, and the fill wherever that is not exact. */
const ig_index *ig_mapping_exact_div(ig_mapping *m, const ig_index *index, int64_t divisor);
const ig_tensor *ig_mapping_apply(const ig_mapping *m, const ig_tensor *source);
/* The reverse: writes the updates where that would read. See ig_scatter. */
const ig_tensor *ig_mapping_put(const ig_mapping *m, const ig_tensor *target, ig_updates updates);

/* These take integers in place of sizes too, as those of tensor.h do. */
#define ig_expect_shape(g, t, what, ...) \
    ig_expect_shape(g, t, what, IG_RANK_AND_SIZES(g, __VA_ARGS__))
#define ig_expect_within_limits(g, ...) \
    ig_expect_within_limits(g, IG_RANK_AND_SIZES(g, __VA_ARGS__))
#define ig_replace_axes(g, t, first, end, ...) \
    ig_replace_axes(g, t, first, end, IG_RANK_AND_SIZES(g, __VA_ARGS__))
#define ig_select(g, t, axis, index) ig_select(g, t, axis, IG_SIZE(index))
#define ig_pad_axis(g, t, axis, before, after, fill) \
    ig_pad_axis(g, t, axis, IG_SIZE(before), IG_SIZE(after), fill)
#define ig_filled(g, type, x, ...) ig_filled(g, type, x, IG_RANK_AND_SIZES(g, __VA_ARGS__))
#define ig_mapping_axis(m, size) ig_mapping_axis(m, IG_SIZE(size))

#endif
