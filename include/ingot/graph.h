/* Building a model operator by operator, with no file, and asking how it will fuse.
 *
 *     device -> graph -> inputs, constants, operators, outputs -> program -> runner (ingot.h)
 *
 * An ingot_op_ call describes an operator. Pass the description to any of three calls:
 * ingot_graph_check_support, ingot_graph_check_fusion and ingot_graph_add. Each returns INGOT_OK
 * for yes; a no says why in `error`. No call that fails changes the graph.
 *
 * Only one thread at a time may use a graph. Option structs follow the rules of ingot.h. */
#ifndef INGOT_GRAPH_H
#define INGOT_GRAPH_H

#include "ingot.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct ingot_graph ingot_graph;

/* A tensor of one graph, which has a type and a shape but gets memory only if a plan needs it. It
 * is checked on every use: one from another graph, even a released one, is refused. */
typedef struct ingot_value {
    uint64_t id;
} ingot_value;

/* For an operand that is left out. It is a zeroed ingot_value. */
#ifdef __cplusplus
#define INGOT_NO_VALUE (ingot_value())
#else
#define INGOT_NO_VALUE ((ingot_value){0})
#endif

/* An operator with its operands and settings. It owns nothing, and borrows the pointers that it was
 * made from; nothing is checked until it is passed to a graph. */
typedef struct ingot_op {
    uint64_t opaque[16];
} ingot_op;

/* ---- Graphs ---- */

typedef struct ingot_graph_options {
    size_t size;
    const ingot_compile_options *compile; /* copied; support and fusion are checked under these */
    /* Promises a program of at most one kernel: an operator or an output that would need a second
     * is refused with INGOT_NOT_FUSED. It implies INGOT_COMPILE_NO_SPLIT_SUMS, and the inputs'
     * shapes must be fixed. */
    bool one_kernel;
} ingot_graph_options;

INGOT_API ingot_status ingot_graph_create(ingot_device *device, const ingot_graph_options *options,
                                          ingot_graph **graph, ingot_error *error);
/* Its models and programs stay valid. */
INGOT_API void ingot_graph_release(ingot_graph *graph);

/* Inputs are numbered in the order of these calls. A null name means "input_0" and so on. An extent
 * of -1 is a dynamic dimension with no name. */
INGOT_API ingot_status ingot_graph_input(ingot_graph *graph, const char *name, ingot_type type,
                                         int rank, const int64_t *shape, ingot_value *value,
                                         ingot_error *error);
/* The same, with names for the dynamic dimensions; `shape_names`, and any of them, may be null.
 * Operators are checked with each dynamic dimension at a typical size. If they need a particular
 * one, such as the sum of two others, give the shape of an input that works as `example`. It is
 * otherwise null. Dimensions with the same name have the same example. */
INGOT_API ingot_status ingot_graph_dynamic_input(ingot_graph *graph, const ingot_value_info *input,
                                                 const int64_t *example, ingot_value *value,
                                                 ingot_error *error);
/* Copies the tensor. */
INGOT_API ingot_status ingot_graph_constant(ingot_graph *graph, const ingot_tensor *tensor,
                                            ingot_value *value, ingot_error *error);
/* Outputs are numbered in the order of these calls. A null name means "output_0" and so on. */
INGOT_API ingot_status ingot_graph_output(ingot_graph *graph, const char *name, ingot_value value,
                                          ingot_error *error);
/* A value's type and shape, valid as long as the graph; null if it is not the graph's. A result
 * has the name of its operator, as ingot_kernel_info lists it. A sequence has a rank of -1. An
 * extent is -1 if it changes with the inputs' dynamic dimensions. */
INGOT_API const ingot_value_info *ingot_graph_describe(const ingot_graph *graph, ingot_value value);

/* Can the graph's device run this operator, with these types, shapes and settings? The operator is
 * planned alone, so the time does not grow with the graph. One that a GPU would leave to the host
 * is not supported, nor is one whose result's shape depends on the inputs' values. */
INGOT_API ingot_status ingot_graph_check_support(const ingot_graph *graph, ingot_op op,
                                                 ingot_error *error);
/* Is it supported, and would it fuse into a kernel that produces one of its operands?
 *
 * The graph is planned twice, with the outputs marked so far: once up to the operator's computed
 * operands (those that are neither inputs nor constants), and once up to its results. It fuses if
 * it has a computed operand and the second plan takes no more dispatches than the first. Otherwise
 * the status is INGOT_NOT_FUSED. Operators and outputs that are added later can change a plan. The
 * time grows with the graph. */
INGOT_API ingot_status ingot_graph_check_fusion(const ingot_graph *graph, ingot_op op,
                                                ingot_error *error);
/* Adds it if it is supported, whether or not it fuses. Under `one_kernel`, its results and the
 * outputs marked so far must also take one dispatch at most. `results` receives one value, or two
 * for sort and nonzero, or as many as ingot_onnx_options asks for; a failure leaves them alone. */
INGOT_API ingot_status ingot_graph_add(ingot_graph *graph, ingot_op op, ingot_value *results,
                                       ingot_error *error);

/* Compiles what the outputs need, as it stands; the graph can go on growing. */
INGOT_API ingot_status ingot_graph_compile(const ingot_graph *graph, ingot_program **program,
                                           ingot_error *error);
/* Gives the graph as a model, to pass to ingot_compile with any device and options. */
INGOT_API ingot_status ingot_graph_to_model(const ingot_graph *graph, ingot_model **model,
                                            ingot_error *error);

/* ---- Matmul and attention ---- */

typedef struct ingot_matmul_options {
    size_t size;
    bool adj_lhs, adj_rhs; /* the operand's last two axes are swapped first */
    /* On a GPU, one thread computes m0 by n0 results in steps of k0, without shared memory. m0 is
     * from 1 to 16; n0 and k0 are 1, 2, 3, 4, 8 or 16; 0 is automatic. */
    int m0, n0, k0;
} ingot_matmul_options;

/* As numpy.matmul: [..., M, K] by [..., K, N], with the batch axes broadcast. */
INGOT_API ingot_op ingot_op_matmul(ingot_value lhs, ingot_value rhs,
                                   const ingot_matmul_options *options);

typedef struct ingot_attention_options {
    size_t size;
    double scale;   /* of the scores; 0 means 1 / sqrt(head size) */
    double softcap; /* unless 0, a score s becomes softcap * tanh(s / softcap) */
    bool is_causal; /* query i sees keys 0 to i */
} ingot_attention_options;

/* Over [batch, heads, sequence length, head size]; keys and values may have fewer heads, which are
 * shared. The optional mask is bool, true where a key is seen, or is added to the scores. A query
 * that sees no key gives zeros. */
INGOT_API ingot_op ingot_op_attention(ingot_value query, ingot_value key, ingot_value value,
                                      ingot_value mask, const ingot_attention_options *options);

/* ---- Images. Pairs are {height, width}, and padding is {top, left, bottom, right}. ---- */

typedef enum ingot_layout { INGOT_NCHW = 0, INGOT_NHWC = 1 } ingot_layout;

typedef struct ingot_conv_options {
    size_t size;
    ingot_layout layout;
    int strides[2], dilations[2]; /* 0 means 1 */
    int padding[4];
    int groups; /* 0 means 1; for a depthwise convolution it must be 0 */
} ingot_conv_options;

/* The weights are [filters, C / groups, H, W], or [filters, H, W, C / groups] for NHWC. The
 * optional bias has a value for each filter. */
INGOT_API ingot_op ingot_op_conv2d(ingot_value x, ingot_value weights, ingot_value bias,
                                   const ingot_conv_options *options);
/* The weights are [C * M, 1, H, W], or [1, H, W, C * M] for NHWC. Channel c gives the M results
 * from c * M on. */
INGOT_API ingot_op ingot_op_depthwise_conv2d(ingot_value x, ingot_value weights, ingot_value bias,
                                             const ingot_conv_options *options);

typedef enum ingot_pooling { INGOT_POOL_MAX = 1, INGOT_POOL_AVERAGE = 2 } ingot_pooling;

typedef struct ingot_pool_options {
    size_t size;
    ingot_layout layout;
    int window[2];                /* 0 means the whole axis */
    int strides[2], dilations[2]; /* 0 means 1 */
    int padding[4];
    bool ceil_mode;      /* a last window that overhangs the padding is kept */
    bool counts_padding; /* an average counts the padded elements too */
} ingot_pool_options;

INGOT_API ingot_op ingot_op_pool2d(ingot_pooling pooling, ingot_value x,
                                   const ingot_pool_options *options);

typedef enum ingot_interpolation {
    INGOT_RESIZE_NEAREST = 0,
    INGOT_RESIZE_LINEAR = 1,
    INGOT_RESIZE_CUBIC = 2
} ingot_interpolation;

/* Where result i of `out` samples an axis of `in`, and how the nearest element is chosen. */
typedef enum ingot_sampling {
    INGOT_SAMPLE_CENTERS = 0,  /* (i + 0.5) * in / out - 0.5; halves round up */
    INGOT_SAMPLE_TOP_LEFT = 1, /* i * in / out; rounds down */
    INGOT_SAMPLE_CORNERS = 2   /* i * (in - 1) / (out - 1); halves round up */
} ingot_sampling;

typedef struct ingot_resize_options {
    size_t size;
    ingot_layout layout;
    ingot_interpolation interpolation;
    ingot_sampling sampling;
} ingot_resize_options;

INGOT_API ingot_op ingot_op_resize2d(ingot_value x, int64_t height, int64_t width,
                                     const ingot_resize_options *options);

/* ---- Softmax and norms. A negative axis counts from the end, here and below. ---- */

typedef struct ingot_softmax_options {
    size_t size;
    double beta; /* multiplies x first; 0 means 1 */
    bool is_log;
} ingot_softmax_options;

INGOT_API ingot_op ingot_op_softmax(ingot_value x, int axis, const ingot_softmax_options *options);

typedef struct ingot_norm_options {
    size_t size;
    double epsilon;      /* 0 means 1e-5 */
    ingot_layout layout; /* NHWC puts the channels of a group or batch norm last, at any rank */
} ingot_norm_options;

/* In all four, `scale` and `bias` are optional. These two work over the axes from `axis` on. */
INGOT_API ingot_op ingot_op_layer_norm(ingot_value x, ingot_value scale, ingot_value bias, int axis,
                                       const ingot_norm_options *options);
INGOT_API ingot_op ingot_op_rms_norm(ingot_value x, ingot_value scale, int axis,
                                     const ingot_norm_options *options);
/* These two take a value for each channel. 0 groups means one per channel: an instance norm. */
INGOT_API ingot_op ingot_op_group_norm(ingot_value x, ingot_value scale, ingot_value bias,
                                       int groups, const ingot_norm_options *options);
INGOT_API ingot_op ingot_op_batch_norm(ingot_value x, ingot_value scale, ingot_value bias,
                                       ingot_value mean, ingot_value variance,
                                       const ingot_norm_options *options);

/* ---- Element-wise ---- */

typedef enum ingot_arithmetic {
    INGOT_ADD = 1,
    INGOT_SUB = 2,
    INGOT_MUL = 3,
    INGOT_DIV = 4,
    INGOT_POW = 5,
    INGOT_MIN = 6,
    INGOT_MAX = 7
} ingot_arithmetic;

/* With NumPy's broadcasting. The types must be equal, but for an exponent's. */
INGOT_API ingot_op ingot_op_binary(ingot_arithmetic arithmetic, ingot_value a, ingot_value b);

typedef enum ingot_activation {
    INGOT_RELU = 1,
    INGOT_LEAKY_RELU = 2,
    INGOT_ELU = 3,
    INGOT_SIGMOID = 4,
    INGOT_TANH = 5,
    INGOT_GELU = 6,
    INGOT_GELU_TANH = 7,
    INGOT_SILU = 8,
    INGOT_HARD_SWISH = 9,
    INGOT_SOFTPLUS = 10,
    INGOT_MISH = 11
} ingot_activation;

typedef struct ingot_activation_options {
    size_t size;
    double alpha; /* for LEAKY_RELU, where 0 means 0.01, and ELU, where 0 means 1 */
} ingot_activation_options;

INGOT_API ingot_op ingot_op_activation(ingot_activation activation, ingot_value x,
                                       const ingot_activation_options *options);
/* Either bound may be infinite. */
INGOT_API ingot_op ingot_op_clamp(ingot_value x, double low, double high);
INGOT_API ingot_op ingot_op_cast(ingot_value x, ingot_type type);

/* ---- Moving elements ---- */

enum { INGOT_SAME_EXTENT = -2 };

/* One extent may be -1, for whatever is left. INGOT_SAME_EXTENT keeps the extent that x has on that
 * axis, which may be dynamic. */
INGOT_API ingot_op ingot_op_reshape(ingot_value x, int rank, const int64_t *shape);
/* Axis i of the result is axis permutation[i] of x. */
INGOT_API ingot_op ingot_op_transpose(ingot_value x, int rank, const int *permutation);
/* As numpy.take. A negative index counts from the end; one out of range fails the run. */
INGOT_API ingot_op ingot_op_gather(ingot_value x, ingot_value indices, int axis);

/* ---- Indexing, as PyTorch's operators of these names. Indices are of any integer type. A negative
 * one counts from the end, and one out of range fails the run. ---- */

/* The indices have rank 1. */
INGOT_API ingot_op ingot_op_index_select(ingot_value x, ingot_value indices, int axis);
/* As torch.gather: the result has the shape of the indices. */
INGOT_API ingot_op ingot_op_gather_elements(ingot_value x, ingot_value indices, int axis);

typedef struct ingot_embedding_options {
    size_t size;
    /* ATen gives the stored row at padding_idx, as at any other. With `zeroes_padding` it gives
     * zeros, as the MPS delegate does, unless padding_idx is -1. */
    bool zeroes_padding;
    int64_t padding_idx;
} ingot_embedding_options;

/* The table is [rows, width]. */
INGOT_API ingot_op ingot_op_embedding(ingot_value table, ingot_value indices,
                                      const ingot_embedding_options *options);
/* x[indices[0], indices[1], ...], where INGOT_NO_VALUE takes an axis whole. A bool index is a mask
 * over as many axes as it has, and must be a constant since it decides a shape. */
INGOT_API ingot_op ingot_op_index(ingot_value x, const ingot_value *indices, size_t count);

/* How an update is combined with the element that it targets. Updates of the same element apply in
 * row-major order. */
typedef enum ingot_combining {
    INGOT_COMBINE_OVERWRITE = 0,
    INGOT_COMBINE_ADD = 1, /* PyTorch's `accumulate` */
    INGOT_COMBINE_MUL = 2,
    INGOT_COMBINE_MIN = 3,
    INGOT_COMBINE_MAX = 4
} ingot_combining;

typedef struct ingot_put_options {
    size_t size;
    ingot_combining combining;
} ingot_put_options;

/* The result is x with x[indices[0], indices[1], ...] = values, which broadcast. A mask need not be
 * a constant if it is the only index and the values are the same for every element that it
 * selects. */
INGOT_API ingot_op ingot_op_index_put(ingot_value x, const ingot_value *indices, size_t count,
                                      ingot_value values, const ingot_put_options *options);
/* The reverse of gather_elements. The updates have rank 0, or are at least as large as the indices.
 */
INGOT_API ingot_op ingot_op_scatter(ingot_value x, ingot_value indices, ingot_value updates,
                                    int axis, const ingot_put_options *options);
INGOT_API ingot_op ingot_op_scatter_add(ingot_value x, ingot_value indices, ingot_value updates,
                                        int axis);
/* x[start:end:step] = updates along one axis. Both ends may lie outside it. */
INGOT_API ingot_op ingot_op_slice_scatter(ingot_value x, ingot_value updates, int axis,
                                          int64_t start, int64_t end, int64_t step);
/* The updates lack the axis. */
INGOT_API ingot_op ingot_op_select_scatter(ingot_value x, ingot_value updates, int axis,
                                           int64_t index);

/* ---- Scans and sorts ---- */

/* The result keeps the type of x. */
INGOT_API ingot_op ingot_op_cumsum(ingot_value x, int axis);

typedef struct ingot_sort_options {
    size_t size;
    bool is_descending;
    int64_t count; /* keeps only the first, as top-k does; 0 means all */
} ingot_sort_options;

/* Two results: the sorted values, and their int64 indices along the axis. Equal elements keep their
 * order, and NaN is larger than any number. */
INGOT_API ingot_op ingot_op_sort(ingot_value x, int axis, const ingot_sort_options *options);
/* Two int64 results: the coordinates of the first elements that are not zero, as [capacity, rank]
 * with -1 in the rows that are left over; and how many such elements there are in all. */
INGOT_API ingot_op ingot_op_nonzero(ingot_value x, int64_t capacity);

/* ---- Any ONNX operator ---- */

typedef enum ingot_attribute_kind {
    INGOT_ATTRIBUTE_INTS = 1,    /* `count` of int64_t */
    INGOT_ATTRIBUTE_FLOATS = 2,  /* `count` of double */
    INGOT_ATTRIBUTE_STRINGS = 3, /* `count` of const char * */
    INGOT_ATTRIBUTE_INT = 4,     /* one int64_t */
    INGOT_ATTRIBUTE_FLOAT = 5,   /* one double */
    INGOT_ATTRIBUTE_STRING = 6,  /* the characters themselves, terminated */
    INGOT_ATTRIBUTE_TENSOR = 7   /* one ingot_tensor */
} ingot_attribute_kind;

typedef struct ingot_attribute {
    const char *name;
    ingot_attribute_kind kind;
    const void *data;
    size_t count; /* read for lists only */
} ingot_attribute;

typedef struct ingot_onnx_options {
    size_t size;
    const ingot_attribute *attributes;
    size_t attribute_count;
    size_t result_count; /* 0 means 1 */
    int opset;           /* 0 means 27, in every release */
} ingot_onnx_options;

/* By its name in ONNX's own domain, such as "Erf". INGOT_NO_VALUE leaves an operand out. */
INGOT_API ingot_op ingot_op_onnx(const char *name, const ingot_value *operands, size_t count,
                                 const ingot_onnx_options *options);

#ifdef __cplusplus
}
#endif
#endif
