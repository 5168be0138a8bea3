/* Translates each kind of XNNPACK node into ATen or ONNX operators. */
#include <math.h>

#include "formats/executorch/xnnpack.h"

/* Slots of the schema's tables, apart from those of the ids, which the table of kinds has. */
enum { NODE_BOUNDS = 3 };
enum { BOUND_LOW, BOUND_HIGH };
enum { PAD_TOP, PAD_RIGHT, PAD_BOTTOM, PAD_LEFT, WINDOW_SIZE, WINDOW_STRIDE = 6, DILATION = 8 };
enum { CONV_INPUT_CHANNELS = 10, CONV_OUTPUT_CHANNELS, CONV_GROUPS, CONV_ADJUSTMENT };
enum { PAD_BEFORE, PAD_AFTER, PAD_VALUE };
enum { SLICE_OFFSETS = 1, SLICE_SIZES };
enum { CONCAT_AXIS, CONCAT_FIFTH_INPUT = 7 };
enum { RESIZE_SIZE };
enum { LIST = 1 };  /* the permutation, or the new shape */
enum { PARAMETER }; /* of an activation */

/* The lowest three flags change what a node computes, and are refused unless its kind takes them.
 * ExecuTorch writes no others of those, such as the one for TensorFlow's padding. */
enum { TRANSPOSED = 1, MEANINGFUL_FLAGS = 7, ALIGN_CORNERS = 8, KEEP_AXES = 0x40 };

enum { CLAMP = 6, MAX_INPUTS = 5 };

typedef struct xnn_node {
    xnn_blob *b;
    const struct xnn_kind *kind;
    ig_flat_table fields;
    uint64_t flags;
    const xnn_value *inputs[MAX_INPUTS], *result;
    ig_id in[MAX_INPUTS]; /* of the type */
    ingot_type type;
} xnn_node;

/* What sets a kind apart. */
enum {
    TAKES_TRANSPOSED = TRANSPOSED,
    HAS_BIAS = 2,    /* its last input, which may be omitted */
    MOVES = 4,       /* it only rearranges elements, so quantised ones may stay as they are */
    HAS_INDICES = 8, /* a second result */
    ABSORBS_CLAMP = 16
};

typedef struct xnn_kind {
    char name[26];
    uint8_t first_input, input_count, result; /* two slots and a count */
    uint8_t traits;
    ig_id (*translate)(xnn_node *n);
    const char *op; /* for a translation that several kinds share */
} xnn_kind;

static int64_t field(const xnn_node *n, int slot)
{
    return (int64_t)ig_flat_uint(n->fields, slot, 4);
}

/* A list with an entry for each axis. */
static int64_t *axis_list(const xnn_node *n, int slot, int *count)
{
    ig_flat_vector list = ig_flat_list(n->fields, slot, 4);
    if (list.count > INGOT_MAX_RANK || (*count >= 0 && list.count != (size_t)*count))
        ig_damaged(n->b->model, "%s has a list of %zu numbers, which is not one for each axis",
                   n->b->user, list.count);
    *count = (int)list.count;
    return ig_flat_ints(list);
}

#define PERMUTE(n, x, ...) \
    ig_write_aten(&(n)->b->out, "permute_copy.out", (n)->type, "tl", x, IG_INTS(__VA_ARGS__))
#define VIEW(n, x, ...) \
    ig_write_aten(&(n)->b->out, "view_copy.out", (n)->type, "tl", x, IG_INTS(__VA_ARGS__))

/* ---- Element-wise ---- */

static ig_id same(xnn_node *n)
{
    return n->in[0];
}

static ig_id aten(xnn_node *n)
{
    const char *letters = n->kind->input_count == 1 ? "t" : "tt";
    return ig_write_aten(&n->b->out, n->kind->op, n->type, letters, n->in[0], n->in[1]);
}

static ig_id onnx(xnn_node *n)
{
    const char *letters = n->kind->input_count == 1 ? "t" : "tt";
    return ig_write_onnx(&n->b->out, n->kind->op, letters, n->in[0], n->in[1]);
}

static ig_id activation(xnn_node *n)
{
    return ig_write_aten(&n->b->out, n->kind->op, n->type, "tr", n->in[0],
                         ig_flat_float(n->fields, PARAMETER, 4));
}

static ig_id square(xnn_node *n)
{
    return ig_write_aten(&n->b->out, "mul.out", n->type, "tt", n->in[0], n->in[0]);
}

static ig_id add_call(xnn_node *n, ig_torch_call call)
{
    call.domain = "aten";
    return ig_add_call(n->b->model, n->b->out.graph, &call, &(ig_declared){.type = n->type}, 1)[0];
}

static ig_id tanh_gelu(xnn_node *n)
{
    ig_torch_call call = {.name = "gelu.out", .text = "tanh"};
    IG_PUSH(&n->b->model->arena, call.arguments, n->in[0]);
    return add_call(n, call);
}

/* ---- Shapes ---- */

static ig_id transpose(xnn_node *n)
{
    int rank = -1;
    const int64_t *axes = axis_list(n, LIST, &rank);
    return ig_write_aten(&n->b->out, "permute_copy.out", n->type, "tl", n->in[0], rank, axes);
}

/* An extent of 0 is inferred. */
static ig_id reshape(xnn_node *n)
{
    int rank = -1;
    int64_t *shape = axis_list(n, LIST, &rank);
    for (int axis = 0; axis < rank; axis++)
        shape[axis] = shape[axis] ? shape[axis] : -1;
    return ig_write_aten(&n->b->out, "view_copy.out", n->type, "tl", n->in[0], rank, shape);
}

/* A size of 0 takes the rest of the axis. */
static ig_id slice(xnn_node *n)
{
    int rank = -1;
    const int64_t *starts = axis_list(n, SLICE_OFFSETS, &rank);
    int64_t *ends = axis_list(n, SLICE_SIZES, &rank);
    for (int axis = 0; axis < rank; axis++)
        ends[axis] = ends[axis] ? starts[axis] + ends[axis] : INT64_MAX;
    return ig_write_onnx(&n->b->out, "Slice", "tll", n->in[0], rank, starts, rank, ends);
}

static ig_id pad(xnn_node *n)
{
    int rank = -1;
    const int64_t *before = axis_list(n, PAD_BEFORE, &rank);
    const int64_t *after = axis_list(n, PAD_AFTER, &rank);
    int64_t pairs[INGOT_MAX_RANK][2];
    for (int axis = 0; axis < rank; axis++) {
        pairs[rank - 1 - axis][0] = before[axis];
        pairs[rank - 1 - axis][1] = after[axis];
    }
    return ig_write_aten(&n->b->out, "constant_pad_nd.out", n->type, "tlr", n->in[0], 2 * rank,
                         pairs, ig_flat_float(n->fields, PAD_VALUE, 4));
}

static ig_id concatenate(xnn_node *n)
{
    ig_model *model = n->b->model;
    ig_torch_call call = {.name = "cat.out"};
    IG_PUSH(&model->arena, call.arguments, IG_NO_VALUE);
    IG_PUSH(&model->arena, call.arguments,
            ig_add_integer(model, ig_flat_int(n->fields, CONCAT_AXIS, 4)));
    call.items = (ig_id_list){n->in, n->kind->input_count, MAX_INPUTS};
    return add_call(n, call);
}

/* ---- Matmuls ---- */

static ig_id transposed(xnn_node *n, ig_id x)
{
    return ig_write_aten(&n->b->out, "transpose_copy.int_out", n->type, "tii", x, -2, -1);
}

static ig_id matmul(xnn_node *n, ig_id left, ig_id right)
{
    return ig_write_aten(&n->b->out, "bmm.out", n->type, "tt", left, right);
}

static ig_id softmax_of(xnn_node *n, ig_id x)
{
    return ig_write_aten(&n->b->out, "_softmax.out", n->type, "ti", x, -1);
}

static ig_id softmax(xnn_node *n)
{
    return softmax_of(n, n->in[0]);
}

static ig_id fully_connected(xnn_node *n)
{
    ig_id weights = n->flags & TRANSPOSED ? transposed(n, n->in[1]) : n->in[1];
    return ig_write_aten(&n->b->out, "linear.out", n->type, "ttt", n->in[0], weights, n->in[2]);
}

static ig_id batch_matmul(xnn_node *n)
{
    return matmul(n, n->in[0], n->flags & TRANSPOSED ? transposed(n, n->in[1]) : n->in[1]);
}

/* Keys and values that lack the axis of heads are shared by all heads. */
static ig_id attention(xnn_node *n)
{
    enum { QUERY, KEY, VALUE, SCALES, MASK };
    for (int i = KEY; i <= VALUE; i++) {
        if (n->inputs[i]->declared.rank < n->inputs[QUERY]->declared.rank)
            n->in[i] = ig_write_aten(&n->b->out, "unsqueeze_copy.out", n->type, "ti", n->in[i], -3);
    }
    ig_id query = ig_write_aten(&n->b->out, "mul.out", n->type, "tt", n->in[QUERY], n->in[SCALES]);
    ig_id scores = matmul(n, query, transposed(n, n->in[KEY]));
    scores = ig_write_aten(&n->b->out, "add.out", n->type, "tt", scores, n->in[MASK]);
    return matmul(n, softmax_of(n, scores), n->in[VALUE]);
}

/* ---- Images. A permutation costs nothing, so these stay NHWC in memory. ---- */

static ig_id channels_first(xnn_node *n, ig_id x)
{
    return PERMUTE(n, x, 0, 3, 1, 2);
}

static ig_id channels_last(xnn_node *n, ig_id x)
{
    return PERMUTE(n, x, 0, 2, 3, 1);
}

static ig_id add_fields(const xnn_node *n, const uint8_t *slots, size_t count)
{
    int64_t *items = IG_NEW(&n->b->model->arena, int64_t, count);
    for (size_t i = 0; i < count; i++)
        items[i] = field(n, slots[i]);
    return ig_add_list(n->b->model, INGOT_INT64, items, count);
}

/* A height and a width, as a list. */
static ig_id add_pair(const xnn_node *n, uint8_t slot)
{
    return add_fields(n, (const uint8_t[]){slot, slot + 1}, 2);
}

typedef struct window {
    ig_id x, size, stride, padding, dilation;
} window;

static window read_window(xnn_node *n)
{
    window w = {.x = channels_first(n, n->in[0])};
    w.size = add_pair(n, WINDOW_SIZE);
    w.stride = add_pair(n, WINDOW_STRIDE);
    w.padding = add_fields(n, (const uint8_t[]){PAD_TOP, PAD_LEFT, PAD_BOTTOM, PAD_RIGHT}, 4);
    w.dilation = add_pair(n, DILATION);
    return w;
}

/* `weights` have PyTorch's layout. */
static ig_id convolve(xnn_node *n, ig_id weights, bool is_transposed)
{
    window w = read_window(n);
    ig_id extra = add_pair(n, CONV_ADJUSTMENT);
    return channels_last(n, ig_write_aten(&n->b->out, "convolution.out", n->type, "ttttttiti", w.x,
                                          weights, n->in[2], w.stride, w.padding, w.dilation,
                                          is_transposed, extra,
                                          (int)ig_flat_int(n->fields, CONV_GROUPS, 4)));
}

/* The weights are [out, H, W, in / groups]. */
static ig_id convolution(xnn_node *n)
{
    return convolve(n, channels_first(n, n->in[1]), false);
}

/* The weights are [1, H, W, out]. */
static ig_id depthwise_convolution(xnn_node *n)
{
    return convolve(n, PERMUTE(n, n->in[1], 3, 0, 1, 2), false);
}

/* From [out, H, W, in / groups] to PyTorch's [in, out / groups, H, W]. */
static ig_id transposed_convolution(xnn_node *n)
{
    int64_t height = field(n, WINDOW_SIZE), width = field(n, WINDOW_SIZE + 1);
    int64_t filters = field(n, CONV_OUTPUT_CHANNELS);
    ig_id weights = VIEW(n, n->in[1], field(n, CONV_GROUPS), filters, height, width,
                         field(n, CONV_INPUT_CHANNELS));
    weights = PERMUTE(n, weights, 0, 4, 1, 2, 3);
    return convolve(n, VIEW(n, weights, -1, filters, height, width), true);
}

static ig_id max_pool(xnn_node *n)
{
    window w = read_window(n);
    return channels_last(n, ig_write_aten(&n->b->out, "max_pool2d_with_indices.out", n->type,
                                          "ttttt", w.x, w.size, w.stride, w.padding, w.dilation));
}

/* Padding never counts. */
static ig_id average_pool(xnn_node *n)
{
    window w = read_window(n);
    return channels_last(n, ig_write_aten(&n->b->out, "avg_pool2d.out", n->type, "tttt_i", w.x,
                                          w.size, w.stride, w.padding, false));
}

/* The oldest files keep the axes without saying so. */
static ig_id global_average_pool(xnn_node *n)
{
    bool keeps_axes =
        n->flags & KEEP_AXES || n->result->declared.rank == n->inputs[0]->declared.rank;
    return ig_write_aten(&n->b->out, "mean.out", n->type, "tli", n->in[0], IG_INTS(-3, -2),
                         keeps_axes);
}

/* The windows do not overlap, and padding repeats the edge. An index is a position in its window,
 * counted column by column. */
static ig_id argmax_pool(xnn_node *n)
{
    xnn_blob *b = n->b;
    ig_id x = ig_write_aten(&b->out, "replication_pad3d.out", n->type, "tl", n->in[0],
                            IG_INTS(0, 0, field(n, PAD_LEFT), field(n, PAD_RIGHT),
                                    field(n, PAD_TOP), field(n, PAD_BOTTOM)));
    for (int axis = 2; axis >= 1; axis--) {
        int size = (int)ig_flat_int(n->fields, WINDOW_SIZE + axis - 1, 4);
        x = ig_write_aten(&b->out, "unfold_copy.out", n->type, "tiii", x, axis, size, size);
    }
    x = ig_write_onnx(&b->out, "Reshape", "tl", x, IG_INTS(0, 0, 0, 0, -1));
    xnn_value *indices = ig_xnn_value(b, (uint64_t)field(n, n->kind->result + 1));
    /* The exporter calls them float32, which it does for every type that XNNPACK lacks. */
    indices->declared.type = indices->quantization ? indices->declared.type : INGOT_INT32;
    ig_xnn_write(b, indices,
                 ig_write_aten(&b->out, "argmax.out", ig_xnn_real_type(indices), "ti", x, -1));
    return ig_write_aten(&b->out, "amax.out", n->type, "tl", x, IG_INTS(-1));
}

static ig_id resize(xnn_node *n)
{
    ig_id x = channels_first(n, n->in[0]), size = add_pair(n, RESIZE_SIZE);
    return channels_last(n, ig_write_aten(&n->b->out, "upsample_bilinear2d.vec_out", n->type, "tti",
                                          x, size, (n->flags & ALIGN_CORNERS) != 0));
}

/* ---- The kinds, by their tags ---- */

/* clang-format off */
#define UNARY(name, op) {name, 0, 1, 1, 0, aten, op ".out"}
#define BINARY(name, op) {name, 0, 2, 2, 0, aten, op ".out"}
#define CONVOLUTION(name, translate) {name, 15, 3, 18, HAS_BIAS | ABSORBS_CLAMP, translate}
#define CONCATENATE(count) {"Concatenate" #count, 1, count, 5, MOVES, concatenate}

static const xnn_kind kinds[] = {
    [1] = BINARY("Add", "add"),
    [2] = {"FullyConnected", 0, 3, 3, HAS_BIAS | ABSORBS_CLAMP | TAKES_TRANSPOSED, fully_connected},
    [3] = {"Softmax", 0, 1, 1, 0, softmax},
    [4] = UNARY("Sigmoid", "sigmoid"),
    [5] = {"StaticTranspose", 2, 1, 3, MOVES, transpose},
    [CLAMP] = {"Clamp", 0, 1, 1, ABSORBS_CLAMP, same},
    [7] = CONVOLUTION("Conv2d", convolution),
    [8] = BINARY("Div", "div"),
    [9] = {"StaticResizeBilinear2D", 2, 1, 3, 0, resize},
    [10] = {"StaticConstantPad", 3, 1, 4, 0, pad},
    [11] = {"AvgPooling2d", 10, 1, 11, ABSORBS_CLAMP, average_pool},
    [12] = BINARY("Minimum", "minimum"),
    [13] = CONVOLUTION("DepthwiseConv2d", depthwise_convolution),
    [14] = {"MaxPooling2d", 10, 1, 11, ABSORBS_CLAMP, max_pool},
    [15] = BINARY("Multiply", "mul"),
    [16] = BINARY("Subtract", "sub"),
    [17] = UNARY("Floor", "floor"),
    [18] = {"Convert", 0, 1, 1, MOVES, same},
    [19] = {"GlobalAvgPooling2d", 0, 1, 1, 0, global_average_pool},
    [20] = {"StaticReshape", 2, 1, 3, MOVES, reshape},
    [21] = {"ArgMaxPooling2d", 6, 1, 7, HAS_INDICES, argmax_pool},
    [22] = UNARY("SquareRoot", "sqrt"),
    [23] = UNARY("Ceiling", "ceil"),
    [24] = {"Hardswish", 0, 1, 1, 0, onnx, "HardSwish"},
    [25] = {"LeakyReLU", 1, 1, 2, 0, activation, "leaky_relu.out"},
    [26] = BINARY("Maximum", "maximum"),
    [27] = UNARY("Negate", "neg"),
    [28] = {"Square", 0, 1, 1, 0, square},
    [29] = {"ELU", 1, 1, 2, 0, activation, "elu.out"},
    [30] = UNARY("Abs", "abs"),
    [31] = {"PReLU", 0, 2, 2, 0, onnx, "PRelu"},
    [32] = CONCATENATE(2),
    [33] = CONCATENATE(3),
    [34] = CONCATENATE(4),
    [35] = {"StaticSlice", 3, 1, 4, MOVES, slice},
    [36] = {"ScaledDotProductAttention", 0, 5, 5, 0, attention},
    [37] = {"BatchMatrixMultiply", 0, 2, 2, TAKES_TRANSPOSED, batch_matmul},
    [38] = CONCATENATE(5),
    [39] = CONVOLUTION("ConvTranspose2d", transposed_convolution),
    [40] = UNARY("ReciprocalSquareRoot", "rsqrt"),
    [41] = UNARY("Log", "log"),
    [42] = UNARY("Gelu", "gelu"),
    [43] = UNARY("Tanh", "tanh"),
    [44] = UNARY("Exp", "exp"),
    [45] = UNARY("Sin", "sin"),
    [46] = {"Copy", 0, 1, 1, MOVES, same},
    [47] = UNARY("Cos", "cos"),
    [48] = {"ApproxGelu", 0, 1, 1, 0, tanh_gelu},
};
/* clang-format on */

bool ig_xnn_is_known(ig_flat_table node)
{
    return ig_flat_uint(node, UNION_TAG, 1) < IG_COUNT(kinds);
}

/* Null for a bias that is omitted. */
static xnn_value *find_input(const xnn_node *n, int index)
{
    const xnn_kind *kind = n->kind;
    bool is_fifth = index == 4 && kind->translate == concatenate;
    int64_t number = field(n, is_fifth ? CONCAT_FIFTH_INPUT : kind->first_input + index);
    if (number == UINT32_MAX && kind->traits & HAS_BIAS && index == kind->input_count - 1)
        return NULL;
    return ig_xnn_value(n->b, (uint64_t)number);
}

/* Returns whether the node works on quantised elements as they are stored. */
static bool read_inputs(xnn_node *n, bool may_move)
{
    xnn_value *inputs[MAX_INPUTS] = {0};
    for (int i = 0; i < n->kind->input_count; i++) {
        n->inputs[i] = inputs[i] = find_input(n, i);
        may_move = may_move && inputs[i] && ig_xnn_are_stored_alike(inputs[i], n->result);
    }
    n->type = may_move ? n->result->declared.type : ig_xnn_real_type(n->result);
    for (int i = 0; i < n->kind->input_count; i++)
        n->in[i] = !inputs[i] ? IG_NO_VALUE
                   : may_move ? ig_xnn_stored(n->b, inputs[i])
                              : ig_xnn_read(n->b, inputs[i], n->type);
    return may_move;
}

/* A fused ReLU is a pair of bounds, which is also where Clamp has its own. */
static ig_id clamp(const xnn_node *n, ig_id y, ig_flat_table bounds)
{
    ig_id ends[2];
    for (int side = BOUND_LOW; side <= BOUND_HIGH; side++) {
        double bound = ig_flat_float(bounds, side, 4);
        bool is_open = bound == (side == BOUND_LOW ? -INFINITY : INFINITY);
        ends[side] = is_open ? IG_NO_VALUE : ig_add_real(n->b->model, bound);
    }
    return ig_write_aten(&n->b->out, "clamp.out", n->type, "ttt", y, ends[0], ends[1]);
}

static xnn_node open_node(xnn_blob *b, ig_flat_table node, size_t position)
{
    const xnn_kind *kind = &kinds[ig_flat_uint(node, UNION_TAG, 1)];
    xnn_node n = {.b = b, .kind = kind, .fields = ig_flat_child(node, UNION_TABLE)};
    if (!kind->translate || !n.fields.at)
        ig_damaged(b->model, "XNNPACK node %zu is empty", position);
    b->user = ig_format(&b->model->arena, "XNNPACK node %zu (%s)", position, kind->name);
    n.flags = (uint64_t)field(&n, kind->result + (kind->traits & HAS_INDICES ? 2 : 1));
    if (n.flags & MEANINGFUL_FLAGS & ~(uint64_t)(kind->traits & TAKES_TRANSPOSED))
        ig_raise(&b->model->arena, INGOT_UNSUPPORTED,
                 "%s has the flags 0x%" PRIx64 ", which are not supported", b->user, n.flags);
    return n;
}

static void add_node(xnn_node n, ig_flat_table bounds)
{
    xnn_value *result = ig_xnn_value(n.b, (uint64_t)field(&n, n.kind->result));
    n.result = result;
    /* XNNPACK merges such a node with a Clamp that alone reads its result, as ReLU6 does after a
     * convolution. So it never rounds what lies between them. */
    if (n.kind->traits & ABSORBS_CLAMP && result->quantization == XNN_PER_TENSOR &&
        result->readers == 1 && result->clamps == 1 && !result->is_output) {
        result->quantization = XNN_NOT_QUANTIZED;
        result->declared.type = INGOT_FLOAT32;
    }
    bool has_moved = read_inputs(&n, n.kind->traits & MOVES && !bounds.at);
    ig_id y = n.kind->translate(&n);
    if (has_moved)
        ig_xnn_set_stored(n.b, result, y);
    else
        ig_xnn_write(n.b, result, bounds.at ? clamp(&n, y, bounds) : y);
}

static void count_reads(xnn_node n)
{
    for (int i = 0; i < n.kind->input_count; i++) {
        xnn_value *v = find_input(&n, i);
        if (v) {
            v->readers++;
            v->clamps += n.kind == &kinds[CLAMP];
        }
    }
}

void ig_xnn_add_nodes(xnn_blob *b)
{
    ig_flat_vector nodes = ig_flat_list(b->root, XNN_NODES, 4);
    for (size_t i = 0; i < nodes.count; i++)
        count_reads(open_node(b, ig_flat_child_at(nodes, i), i));
    for (size_t i = 0; i < nodes.count; i++) {
        ig_flat_table node = ig_flat_child_at(nodes, i);
        add_node(open_node(b, node, i), ig_flat_child(node, NODE_BOUNDS));
    }
}
