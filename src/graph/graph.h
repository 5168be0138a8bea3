/* The graph of primitives: the few operations that every model operator is lowered to.
 *
 * A value is a flat array with a count and no shape: shapes belong to tensor.h, which lowerings
 * use. Maps (element-wise operations) and views (changes of index) fuse into other kernels. The
 * other operations are anchors: each decides the loop structure of the kernel that computes it.
 *
 * Constructors fold small constants and intern their results, and a value's operands always precede
 * it in the graph's list. */
#ifndef IG_GRAPH_GRAPH_H
#define IG_GRAPH_GRAPH_H

#include "base/source.h"
#include "graph/host_step.h"
#include "graph/index.h"
#include "graph/size.h"

typedef enum ig_kind {
    IG_INPUT,   /* memory that is filled before the graph runs */
    IG_DATA,    /* a constant in host memory */
    IG_LITERAL, /* one constant, repeated */
    IG_IOTA,    /* out[i] = index(i) */
    IG_SIZES,   /* a few numbers that the host works out from the symbols, or one repeated */
    IG_MAP,     /* out[i] = op(args[0][i], ...) */
    /* Reindex and gather: out[i] = all guards hold ? args[0][index] : args[1][i]. Variable 0 is i,
     * and variable 1 + j is args[2 + j][i], checked against extents[j]. */
    IG_VIEW,
    IG_REDUCE, /* out[m] = op over k of args[0][m, k] */
    IG_MATMUL, /* out[b, m, n] = sum over k of args[0][b, m, k] * args[1][b, n, k] */
    /* out[b, m, n] = sum over key of softmax(args[3][b, m, :])[key] * args[2][b, n, key]. The
     * operands are Q, K, V and the scores, which are computed by maps from an IG_SCORE. Two more
     * may follow: each row has weights only for the keys from args[4][b, m] up to args[5][b, m]. */
    IG_ATTENTION,
    /* args[0], except that where the mask[r] holds, out[address] = op(out[address], updates[b, r,
     * c]) for each r in turn. Index j is read at r, and checked against extents[j]. */
    IG_SCATTER,
    /* A segmented inclusive scan: out[m, k, n] = op of args[0][m, j, n] over the j <= k whose int32
     * key args[1][m, j] equals args[1][m, k]. Equal keys are adjacent. */
    IG_SCAN,
    /* A stable argsort: out[m, n] = the k that comes n-th when args[0][m, k] is sorted. The op is
     * MIN for ascending order and MAX for descending. */
    IG_SORT,
    /* out[m, n] = part n % 2 of bin n / 2 of the Fourier transform over k of args[0][m, k] + i *
     * args[1][m, k]: see fft.h */
    IG_FFT,
    IG_SUPPRESS,   /* see suppression.h */
    IG_RECURRENCE, /* the steps of a recurrent layer: see recurrence.h */
    IG_LOOP,       /* see loop.h; it has no elements to read */
    IG_LOOP_STATE, /* the last value of state `slot` of the loop args[0] */
    IG_HOST,       /* out = step(args...) */
    /* Q times K inside an IG_ATTENTION, whose args these are: out[b, m, key] = sum over k of
     * args[0][b, m, k] * args[1][b, key, k] */
    IG_SCORE
} ig_kind;

enum { IG_VIEW_SOURCE, IG_VIEW_OTHERWISE, IG_VIEW_INDICES };

typedef struct ig_view {
    const ig_index *index;
    const ig_guard *guards;
    int guard_count;
    const ig_size *extents;
    /* A bit for each gathered index that cannot fail the run. One that is out of range reads
     * element 0, which may happen only in padding. */
    uint64_t trusted;
    bool wraps; /* a negative gathered index counts from the end */
    /* A concatenation is a chain of views, each falling back on the parts before it. On such a
     * view, this maps each element of the source to its position in the result. Otherwise null. */
    const ig_index *embedding;
} ig_view;

/* A scatter's op when it does not combine: the last update of an element wins. */
#define IG_OVERWRITE IG_OP_COUNT

enum { IG_SCATTER_BASE, IG_SCATTER_UPDATES, IG_SCATTER_MASK, IG_SCATTER_INDICES };
/* The first variables of a scatter's address. After them, variable i stands for the index in
 * args[i]. */
enum { IG_PLACING_BATCH, IG_PLACING_ROW, IG_PLACING_COLUMN };

/* Where a scatter writes its updates. */
typedef struct ig_placing {
    int64_t sizes[3]; /* of the updates, along those variables */
    /* The sum of a term in the row and its indices, and a term in the batch and the column. So two
     * updates can collide only if they differ in the row alone. */
    const ig_index *address;
    const ig_size *extents;
    bool wraps;
    bool is_distinct; /* no two unmasked rows write the same element */
} ig_placing;

/* An anchor's loop sizes. A reduction has M rows of K elements, a scan or a sort also has N, a
 * matmul also has a batch, and an attention also has keys. Unused ones are 1. */
typedef struct ig_extents {
    int64_t batch, m, n, k, keys;
} ig_extents;

/* An axis of a value that is laid out for `size.bound` elements, of which the first `size` count.
 */
typedef struct ig_padded_axis {
    int64_t stride;
    ig_size size;
} ig_padded_axis;

/* Which elements of a value are padding: those past the size along any of the axes. They may hold
 * anything, so kernels need not compute them. */
typedef struct ig_padding {
    int64_t count; /* of the value */
    int axis_count;
    const ig_padded_axis *axes;
} ig_padding;

enum { IG_MAX_BLOCK_SIDE = 16, IG_PARTIAL_COLUMNS = 8 };

/* The register tile that one GPU thread is asked to compute in a matmul, and its step along K. A
 * side of 0 is left to the generator; with all three 0, so is the whole schedule. */
typedef struct ig_work_block {
    int m, n, k;
} ig_work_block;

static inline bool ig_block_is_set(ig_work_block block)
{
    return block.m || block.n || block.k;
}

enum {
    IG_VALUE_FULL_PRECISION = 1 << 0, /* never stored as float16 by the precision option */
    IG_VALUE_SPLIT_SUM = 1 << 1,      /* the reduction that ends a split-K matmul */
    IG_VALUE_PACKED = 1 << 2,         /* a matmul whose args[1] is packed in panels */
    IG_VALUE_MAPPED = 1 << 3,         /* data that lives as long as the model */
    IG_VALUE_STORED = 1 << 4,   /* given memory of its own, even where it could be recomputed */
    IG_VALUE_MERGES = 1 << 5,   /* a sort that only merges two sorted halves */
    IG_VALUE_NIBBLES = 1 << 6,  /* every element fits 4 bits, with a sign if its type has one */
    IG_VALUE_EXPANDED = 1 << 7, /* a map that is computed where it is used, even if constant */
    IG_VALUE_ZERO_NAN_ROWS = 1 << 8,    /* an attention that gives 0 for a NaN softmax row */
    IG_VALUE_ZERO_HIDDEN_ROWS = 1 << 9, /* the same, only for fully masked rows */
    /* One part of a split attention, whose result is not yet divided by the softmax's sum. Its last
     * IG_PARTIAL_COLUMNS columns are extra: the first two hold the row's maximum and that sum. */
    IG_VALUE_PARTIAL = 1 << 10,
    /* A stored copy of a view, made only to give a matmul a layout that it reads faster. */
    IG_VALUE_RELAYOUT = 1 << 11,
    IG_VALUE_HIDES_PADDING = 1 << 12, /* a view from ig_value_hide_padding */
    IG_VALUE_HALF = 1 << 13, /* float32 that is stored as float16, even as an input or a result */
    IG_VALUE_EACH_RUN = 1 << 14 /* not a constant, even if its operands are */
};

#define IG_NO_ORIGIN UINT32_MAX

typedef struct ig_value ig_value;
struct ig_value {
    ig_kind kind;
    ingot_type type;
    int64_t count;
    ig_op op; /* of a map, a reduction, a scatter, a scan or a sort */
    uint32_t flags;
    int arg_count;
    ig_value **args;
    union {
        size_t slot;           /* input; for a score, a number that tells it from others */
        const void *data;      /* not always aligned */
        ig_scalar literal;     /* literal */
        const ig_index *index; /* iota */
        struct {
            const ig_size *items;
            int64_t count; /* the value's, or 1 */
        } sizes;
        ig_view view;             /* view */
        ig_placing placing;       /* scatter */
        const ig_host_step *step; /* host */
        const struct ig_recurrence *recurrence;
        const struct ig_loop *loop;
        ig_extents extents; /* the other anchors */
    };
    ig_source *file;           /* the file that `data` must first be read from, or null */
    ig_work_block block;       /* of a matmul */
    const ig_padding *padding; /* may be null, and then all its elements are computed */
    /* Of an attention: if it has a formula, the keys from this one on are padding. */
    ig_size key_count;
    /* The nodes that it stands for besides its origin, if a pass made it from several. */
    int more_origin_count;
    const uint32_t *more_origins;
    /* The constructors fill in the rest. */
    size_t id;          /* its index in the graph's list */
    size_t last_anchor; /* 1 + the id of the latest anchor that it depends on, else 0 */
    uint32_t origin;    /* the model node that made it */
    /* How many loops enclose it: 0 unless it depends on a parameter, which sets its own. */
    uint8_t loop_depth;
    bool is_constant; /* it depends on no input and no loop */
    ig_key key;       /* of its whole computation: equal across graphs of one model */
};

typedef IG_LIST(ig_value *) ig_value_list;

typedef struct ig_graph {
    ig_arena *arena;
    ig_index_pool *indices;
    ig_value_list values;
    ig_table interned;
    uint32_t origin;           /* given to the values made from now on */
    const ig_padding *padding; /* the same, for values of its count; usually null */
    int loop_depth;            /* how many loops are having their bodies built */
} ig_graph;

/* Graphs that exchange values must share a pool; null makes a new one. */
ig_graph *ig_graph_create(ig_arena *arena, ig_index_pool *indices);

ig_value *ig_value_input(ig_graph *g, ingot_type type, int64_t count, size_t slot);
/* Copies the data. */
ig_value *ig_value_data(ig_graph *g, ingot_type type, int64_t count, const void *data);
/* Borrows data that lives, unchanged, as long as the model. `file` may be null. */
ig_value *ig_value_weights(ig_graph *g, ingot_type type, int64_t count, const void *data,
                           ig_source *file);
ig_value *ig_value_literal(ig_graph *g, ingot_type type, int64_t count, ig_scalar literal);
ig_value *ig_value_iota(ig_graph *g, ingot_type type, int64_t count, const ig_index *index);
/* `size_count` is `count`, or 1 to repeat that one. Gives a constant if all are fixed. */
ig_value *ig_value_sizes(ig_graph *g, ingot_type type, int64_t count, const ig_size *sizes,
                         int64_t size_count);
/* `type` is the result's. Unused operands are null. */
ig_value *ig_value_map(ig_graph *g, ig_op op, ingot_type type, ig_value *a, ig_value *b,
                       ig_value *c);
/* A view with no guards and no gathered indices. */
ig_value *ig_value_reindex(ig_graph *g, ig_value *source, int64_t count, const ig_index *index);
/* `otherwise` may be null, for zeros. */
ig_value *ig_value_view(ig_graph *g, ig_value *source, ig_value *otherwise, int64_t count,
                        ig_view view, ig_value *const *indices, int index_count);
/* `v`, with the scalar `fill` in its padding. Null padding gives `v`. */
ig_value *ig_value_hide_padding(ig_graph *g, ig_value *v, const ig_padding *padding,
                                ig_scalar fill);
/* `op` is ADD, MUL, MIN or MAX. */
ig_value *ig_value_reduce(ig_graph *g, ig_op op, ig_value *source, int64_t m, int64_t k);
/* The operands are floats whose compute type is float32. Or `a` is bytes of either type and `b` is
 * int8, and the sums are int32, which wraps. The planner turns int32 operands into such bytes, or
 * else into a reduction. */
ig_value *ig_value_matmul(ig_graph *g, ig_value *a, ig_value *b, ig_extents extents,
                          ig_work_block block);
ig_value *ig_value_scatter(ig_graph *g, ig_op op, ig_value *const *args, int arg_count,
                           ig_placing placing);
/* Null `keys` are all equal. */
ig_value *ig_value_scan(ig_graph *g, ig_op op, ig_value *source, ig_value *keys, ig_extents e);
ig_value *ig_value_sort(ig_graph *g, ig_op op, ig_value *source, ig_extents e);
/* Copies the step. No operand is empty. */
ig_value *ig_value_host(ig_graph *g, const ig_host_step *step, ingot_type type, int64_t count,
                        ig_value *const *args, int arg_count);
/* A copy of `v` that has memory of its own. */
ig_value *ig_stored_copy(ig_graph *g, ig_value *v);
/* A copy of `prototype` with other operands. The prototype need not belong to any graph. */
ig_value *ig_value_like(ig_graph *g, const ig_value *prototype, ig_value *const *args);

static inline bool ig_is_byte(ingot_type type)
{
    return type == INGOT_INT8 || type == INGOT_UINT8;
}

/* An anchor that fuses with nothing: it reads stored operands, and stores its result. */
static inline bool ig_value_is_opaque(const ig_value *v)
{
    return v->kind == IG_HOST || v->kind == IG_RECURRENCE || v->kind == IG_LOOP ||
           v->kind == IG_LOOP_STATE || v->kind == IG_SUPPRESS;
}

static inline bool ig_value_is_anchor(const ig_value *v)
{
    return v->kind == IG_REDUCE || v->kind == IG_MATMUL || v->kind == IG_ATTENTION ||
           v->kind == IG_SCATTER || v->kind == IG_SCAN || v->kind == IG_SORT || v->kind == IG_FFT ||
           ig_value_is_opaque(v);
}

static inline bool ig_is_map(const ig_value *v, ig_op op)
{
    return v->kind == IG_MAP && v->op == op;
}

/* A view with no guards and no gathered indices. */
static inline bool ig_value_is_reindex(const ig_value *v)
{
    return v->kind == IG_VIEW && v->view.guard_count == 0 && v->arg_count == IG_VIEW_INDICES;
}

/* Whether all its elements are one number, which the host works out before each run. */
static inline bool ig_value_is_one_size(const ig_value *v)
{
    return v->kind == IG_SIZES && v->sizes.count == 1;
}

/* The position along a padded axis of the element at `position`. */
const ig_index *ig_padded_coordinate(ig_index_pool *pool, ig_padded_axis axis,
                                     const ig_index *position);

/* Whether ig_value_element can read it: data, a literal or an iota. */
bool ig_value_is_known(const ig_value *v);
/* Raises if it lies in a file that has changed. */
ig_scalar ig_value_element(ig_graph *g, const ig_value *v, int64_t i);
/* The same for a value that is known, or is of kind IG_SIZES. */
ig_size ig_value_size(ig_graph *g, const ig_value *v, int64_t i);
/* The position along an axis that an index of this type selects. Raises if it is out of range. */
int64_t ig_resolve_index(ig_graph *g, ingot_type type, int64_t index, int64_t extent, bool wraps);

#endif
