/* The members of the MPS schema's union of nodes, by tag. */
#include <string.h>

#include "formats/executorch/mps.h"

#define UNARY "t0 o1"
#define BINARY "t0 t1 o2"
#define CONVOLUTION "t0 t1 t2 p54 pb9ca p76 i8 o3"

/* clang-format off */
static const ig_mps_kind kinds[] = {
    [1] = {"HardTanh", "t0 f2 f3 o1"},
    [2] = {"ReLU", "t0 o2"},
    [3] = {"GELU", "t0 s2 o1"},
    [4] = {"LeakyReLU", "t0 f2 o1"},
    [5] = {"Softmax", "t0 i2 o1"},
    [6] = {"LogSoftmax", "t0 i2 o1"},
    [IG_MPS_ADD] = {"Add", "t0 t1 f3 o2"},
    [8] = {"Sub", "t0 t1 f3 o2"},
    [9] = {"Mul", BINARY},
    [10] = {"Div", "t0 t1 s3 o2"},
    [11] = {"Fmod", "t0 t1 s3 o2"},
    [12] = {"Remainder", "t0 t1 s3 o2"},
    [13] = {"Min", BINARY},
    [14] = {"Max", BINARY},
    [15] = {"Pow", BINARY},
    [16] = {"Atan2", BINARY},
    [17] = {"BitwiseAnd", BINARY},
    [18] = {"BitwiseOr", BINARY},
    [19] = {"BitwiseXor", BINARY},
    [IG_MPS_MINIMUM] = {"Minimum", BINARY},
    [21] = {"Exp", UNARY},
    [22] = {"Exp2", UNARY},
    [23] = {"Reciprocal", UNARY},
    [24] = {"Sqrt", UNARY},
    [25] = {"Neg", UNARY},
    [26] = {"Log", UNARY},
    [27] = {"Log10", UNARY},
    [28] = {"Log2", UNARY},
    [29] = {"Erf", UNARY},
    [30] = {"Floor", UNARY},
    [31] = {"Ceil", UNARY},
    [32] = {"Rsqrt", UNARY},
    [33] = {"Sigmoid", UNARY},
    [34] = {"Sin", UNARY},
    [35] = {"Sign", UNARY},
    [36] = {"Cos", UNARY},
    [37] = {"Tan", UNARY},
    [38] = {"Abs", UNARY},
    [39] = {"Asin", UNARY},
    [40] = {"Acos", UNARY},
    [41] = {"Atan", UNARY},
    [42] = {"Sinh", UNARY},
    [43] = {"Cosh", UNARY},
    [44] = {"Tanh", UNARY},
    [45] = {"Asinh", UNARY},
    [46] = {"Acosh", UNARY},
    [47] = {"Atanh", UNARY},
    [48] = {"BitwiseNot", UNARY},
    [49] = {"Isnan", UNARY},
    [50] = {"Isinf", UNARY},
    [51] = {"Round", UNARY},
    [52] = {"LogicalNot", UNARY},
    [53] = {"MatMul", BINARY},
    [54] = {"Addmm", "t0 t1 t2 f4 f5 o3"},
    [55] = {"Full", "v2 f3 o1"},
    [56] = {"FullLike", "t0 f3 o1"},
    [57] = {"Clamp", "t0 m0 m1 o1"},
    [58] = {"Where", "t0 t1 t2 o3"},
    [59] = {"IndexSelect", "t0 i2 t3 o1"},
    [60] = {"Embedding", "t0 t1 i3 o2"},
    [IG_MPS_INDEX] = {"IndexTensor", "t0 T1 o2"},
    [62] = {"IndexPut", "t0 T1 t3 o4"},
    [IG_MPS_SCATTER] = {"Scatter", "t0 l2 t3 t4 o1"},
    [64] = {"Mean", "t0 v3 b4 o1"},
    [65] = {"Permute", "t0 v3 o1"},
    [66] = {"View", "t0 v3 o1"},
    [67] = {"Expand", "t0 v3 o1"},
    [68] = {"Cat", "T0 i2 o1"},
    [69] = {"Squeeze", "t0 v2 o1"},
    [70] = {"Unsqueeze", "t0 i2 o1"},
    [71] = {"Select", "t0 i2 i3 o1"},
    [IG_MPS_SLICE] = {"Slice", "t0 l2 l3 l4 l5 o1"},
    [73] = {"PixelShuffle", "t0 i2 o1"},
    [74] = {"SplitWithSizes", "t0 v2 i3 O1"},
    [IG_MPS_CAST] = {"Cast", UNARY},
    [IG_MPS_CONV] = {"Conv2D", CONVOLUTION},
    [IG_MPS_DEPTHWISE] = {"DepthwiseConv2D", CONVOLUTION},
    [IG_MPS_EQ] = {"Eq", BINARY},
    [79] = {"Ne", BINARY},
    [80] = {"Ge", BINARY},
    [81] = {"Gt", BINARY},
    [82] = {"Le", BINARY},
    [IG_MPS_LT] = {"Lt", BINARY},
    [84] = {"BatchNorm", "t0 t3 t4 t1 t2 f5 f6 o8 o7 o9"},
    [85] = {"LayerNorm", "t0 v1 t2 t3 f4 o6 o5 o7"},
    [86] = {"MaxPool2DWithIndices", "t0 p12 p34 p7586 p9a bb oe of"},
    [87] = {"AvgPool2D", "t0 p12 p34 p7586 bb bc id oe"},
    [88] = {"ConstantPadND", "t0 v2 f3 o1"},
    [89] = {"Arange", "f1 f2 f3 o0"},
    [90] = {"DequantizePerChannelGroup", "t0 t2 t3 o1"},
};
/* clang-format on */

ig_mps_node ig_mps_node_at(const ig_mps_blob *blob, size_t position)
{
    enum { NODE_TAG, NODE_FIELDS, NODE_BOUNDS };
    ig_flat_table node = ig_flat_child_at(blob->nodes, position);
    uint64_t tag = ig_flat_uint(node, NODE_TAG, 1);
    return (ig_mps_node){.tag = tag,
                         .kind = tag > 0 && tag < IG_COUNT(kinds) ? &kinds[tag] : NULL,
                         .fields = ig_flat_child(node, NODE_FIELDS),
                         .bounds = ig_flat_child(node, NODE_BOUNDS)};
}

const char *ig_mps_next_field(const char *field)
{
    const char *space = strchr(field, ' ');
    return space ? space + 1 : NULL;
}

int ig_mps_slot(char digit)
{
    return digit <= '9' ? digit - '0' : digit - 'a' + 10;
}

void ig_mps_list_ids(ig_arena *arena, ig_mps_node node, const char *letters, ig_mps_ids *ids)
{
    for (const char *field = node.kind ? node.kind->fields : NULL; field;
         field = ig_mps_next_field(field)) {
        if (field[0] == letters[0])
            IG_PUSH(arena, *ids, ig_flat_int(node.fields, ig_mps_slot(field[1]), 4));
        if (field[0] != letters[1])
            continue;
        ig_flat_vector list = ig_flat_list(node.fields, ig_mps_slot(field[1]), 4);
        const int64_t *items = ig_flat_ints(list);
        for (size_t i = 0; i < list.count; i++)
            IG_PUSH(arena, *ids, items[i]);
    }
}
