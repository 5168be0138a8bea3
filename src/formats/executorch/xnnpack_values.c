/* The values of an XNNPACK graph: their types, their constants, and their quantisation. */
#include <math.h>

#include "base/checked.h"
#include "base/type.h"
#include "formats/executorch/xnnpack.h"

/* Slots of the schema's tables, and the values of its enums that need telling apart. */
enum { PLAIN_VALUE = 1, QUANTIZED_VALUE };
enum { QUANTIZED_TENSOR, QUANTIZED_KIND, QUANTIZED_PARAMETERS };
enum {
    VALUE_TYPE,
    VALUE_DIMS = 2,
    VALUE_CONSTANT,
    VALUE_ARGUMENT,
    VALUE_FLAGS,
    VALUE_NUMBER,
    VALUE_DYNAMIC_TYPE
};
enum { FLAG_INPUT = 1, FLAG_OUTPUT };
enum { TENSOR_SCALE, TENSOR_ZERO_POINT };
enum { CHANNEL_SCALES, CHANNEL_AXIS, CHANNEL_CONSTANT };
enum { BLOCK_SIZE = 2, BLOCK_CONSTANT = 4 }; /* after the first two of a channel's */
enum { DYNAMIC_AXES };
enum { CONSTANT_OFFSET, CONSTANT_SIZE, CONSTANT_KEY };
enum { BUFFER_BYTES };

/* ---- Declarations ---- */

static const struct {
    uint8_t type, quantization;
    bool has_nibbles;
} types[] = {
    [1] = {INGOT_FLOAT32},
    [2] = {INGOT_FLOAT16},
    [3] = {INGOT_INT8, XNN_PER_TENSOR},
    [4] = {INGOT_UINT8, XNN_PER_TENSOR},
    [5] = {INGOT_INT32, XNN_PER_TENSOR},
    [6] = {INGOT_INT8, XNN_PER_CHANNEL},
    [7] = {INGOT_INT32, XNN_PER_CHANNEL},
    [8] = {INGOT_UINT8, XNN_PER_CHANNEL, true},
    [9] = {INGOT_FLOAT32, XNN_DYNAMIC},
    [10] = {INGOT_UINT8, XNN_PER_BLOCK, true},
    [11] = {INGOT_FLOAT32, XNN_DYNAMIC}, /* as 9, in a layout of XNNPACK's choice */
    [12] = {INGOT_INT32},
    [13] = {INGOT_FLOAT32}, /* as 1, likewise */
    [14] = {INGOT_BFLOAT16},
};

static bool is_constant(const xnn_value *v)
{
    return ig_flat_uint(v->tensor, VALUE_CONSTANT, 4) != 0;
}

static void read_type(xnn_blob *b, xnn_value *v, uint64_t quantization)
{
    uint64_t code = ig_flat_uint(v->tensor, VALUE_TYPE, 2);
    if (code == 0 || code >= IG_COUNT(types))
        ig_raise(&b->model->arena, code ? INGOT_UNSUPPORTED : INGOT_INVALID_MODEL,
                 "XNNPACK value %" PRIu32 " has the unknown type %" PRIu64, v->number, code);
    if (quantization != types[code].quantization)
        ig_damaged(b->model,
                   "XNNPACK value %" PRIu32 " has the type %" PRIu64
                   ", which does not go with quantisation of kind %" PRIu64,
                   v->number, code, quantization);
    v->quantization = (xnn_quantization)quantization;
    v->has_nibbles = types[code].has_nibbles;
    v->declared = ig_declare(b->model, (ingot_type)types[code].type,
                             ig_flat_list(v->tensor, VALUE_DIMS, 4), v->number);
    /* The oldest files mark an input instead of converting it. */
    if (!quantization && ig_flat_uint(v->tensor, VALUE_DYNAMIC_TYPE, 2))
        v->quantization = XNN_DYNAMIC;
    bool is_weights = quantization == XNN_PER_CHANNEL || quantization == XNN_PER_BLOCK;
    if (is_weights && (!is_constant(v) || v->declared.rank == 0))
        ig_damaged(b->model,
                   "XNNPACK value %" PRIu32
                   " has a scale for each channel, but is no constant with channels",
                   v->number);
}

xnn_value *ig_xnn_define(xnn_blob *b, ig_flat_table table)
{
    uint64_t tag = ig_flat_uint(table, UNION_TAG, 1), quantization = XNN_NOT_QUANTIZED;
    if (tag != PLAIN_VALUE && tag != QUANTIZED_VALUE)
        ig_damaged(b->model, "an XNNPACK value is of the unknown kind %" PRIu64, tag);
    xnn_value *v = IG_NEW(&b->model->arena, xnn_value, 1);
    v->tensor = ig_flat_child(table, UNION_TABLE);
    if (tag == QUANTIZED_VALUE) {
        quantization = ig_flat_uint(v->tensor, QUANTIZED_KIND, 1);
        v->parameters = ig_flat_child(v->tensor, QUANTIZED_PARAMETERS);
        v->tensor = ig_flat_child(v->tensor, QUANTIZED_TENSOR);
    }
    uint64_t flags = ig_flat_uint(v->tensor, VALUE_FLAGS, 4);
    v->number = (uint32_t)ig_flat_uint(v->tensor, VALUE_NUMBER, 4);
    v->argument = (uint32_t)ig_flat_uint(v->tensor, VALUE_ARGUMENT, 4);
    v->is_input = flags & FLAG_INPUT;
    v->is_output = flags & FLAG_OUTPUT;
    v->stored = v->dequantized = IG_NO_VALUE;
    read_type(b, v, quantization);
    if (ig_table_get(&b->values, IG_KEY(v->number)))
        ig_damaged(b->model, "an XNNPACK graph has two values with the id %" PRIu32, v->number);
    ig_table_put(&b->model->arena, &b->values, IG_KEY(v->number), v);
    return v;
}

xnn_value *ig_xnn_value(xnn_blob *b, uint64_t number)
{
    xnn_value *v = ig_table_get(&b->values, IG_KEY(number));
    if (!v)
        ig_damaged(b->model, "%s refers to value %" PRIu64 ", which the graph lacks", b->user,
                   number);
    return v;
}

ingot_type ig_xnn_real_type(const xnn_value *v)
{
    return v->quantization ? INGOT_FLOAT32 : v->declared.type;
}

static double scale_of(const xnn_value *v)
{
    return ig_flat_float(v->parameters, TENSOR_SCALE, 4);
}

static int64_t zero_point_of(const xnn_value *v)
{
    return ig_flat_int(v->parameters, TENSOR_ZERO_POINT, 4);
}

bool ig_xnn_are_stored_alike(const xnn_value *a, const xnn_value *b)
{
    return a->quantization == XNN_PER_TENSOR && b->quantization == XNN_PER_TENSOR &&
           a->declared.type == b->declared.type && scale_of(a) == scale_of(b) &&
           zero_point_of(a) == zero_point_of(b);
}

/* ---- Constants ---- */

/* Releases have kept these in the graph, then after it, and now under a name outside the blob. */
static ig_bytes constant_bytes(xnn_blob *b, uint64_t index)
{
    if (!b->has_header)
        return ig_flat_unread_bytes(
            ig_flat_child_at(ig_flat_list(b->root, XNN_INLINE_BUFFERS, 4), index), BUFFER_BYTES);
    ig_flat_table entry = ig_flat_child_at(ig_flat_list(b->root, XNN_CONSTANTS, 4), index);
    const char *key = ig_flat_string(entry, CONSTANT_KEY);
    if (key[0])
        return ig_pte_named_data(b->pte, key);
    return ig_bytes_within(&b->model->arena, b->constants, ig_flat_uint(entry, CONSTANT_OFFSET, 8),
                           ig_flat_uint(entry, CONSTANT_SIZE, 8), "an XNNPACK constant");
}

/* A declaration like that of `v`, with another extent along one axis. */
static ig_declared with_extent(xnn_blob *b, const xnn_value *v, int axis, int64_t extent)
{
    ig_declared declared = v->declared;
    int64_t *shape = IG_COPY(&b->model->arena, int64_t, declared.shape, declared.rank);
    shape[axis] = extent;
    declared.shape = shape;
    declared.count = ig_capped_count((size_t)declared.rank, shape);
    return declared;
}

static ig_id add_weights(xnn_blob *b, const xnn_value *v, ig_declared declared, int packed_bits,
                         ig_bytes bytes)
{
    return ig_model_add_value(
        b->model, ig_declared_weights(b->model, declared, packed_bits, bytes, v->number));
}

/* Nibbles stay packed. Each row of them begins in a new byte. */
static ig_id add_constant(xnn_blob *b, const xnn_value *v)
{
    ig_bytes bytes = constant_bytes(b, ig_flat_uint(v->tensor, VALUE_CONSTANT, 4));
    if (!v->has_nibbles)
        return add_weights(b, v, v->declared, 0, bytes);
    int last = v->declared.rank - 1;
    int64_t width = v->declared.shape[last];
    ig_id id = add_weights(b, v, with_extent(b, v, last, ig_round_up(width, 2)), 4, bytes);
    if (width % 2 == 0)
        return id;
    return ig_write_aten(&b->out, "slice_copy.Tensor_out", INGOT_UINT8, "tiii", id, last, 0,
                         (int)width);
}

ig_id ig_xnn_stored(xnn_blob *b, xnn_value *v)
{
    if (v->stored == IG_NO_VALUE && is_constant(v))
        v->stored = add_constant(b, v);
    if (v->stored == IG_NO_VALUE)
        ig_damaged(b->model,
                   "%s needs value %" PRIu32 ", which is no input, constant or earlier result",
                   b->user, v->number);
    return v->stored;
}

void ig_xnn_set_stored(xnn_blob *b, xnn_value *v, ig_id stored)
{
    if (v->stored != IG_NO_VALUE || is_constant(v))
        ig_damaged(b->model, "%s gives value %" PRIu32 ", which has its contents already", b->user,
                   v->number);
    v->stored = stored;
}

/* ---- One scale for a tensor ---- */

/* `name` is QuantizeLinear or DequantizeLinear. */
static ig_id convert_per_tensor(xnn_blob *b, const xnn_value *v, const char *name, ig_id x)
{
    ingot_type type = v->declared.type;
    float scale = (float)scale_of(v);
    int32_t zero = (int32_t)zero_point_of(v), least = type == INGOT_INT8 ? INT8_MIN : 0;
    if (!(scale > 0) || isinf(scale) || zero < least || zero > least + UINT8_MAX)
        ig_damaged(b->model,
                   "XNNPACK value %" PRIu32 ", of %s, has the scale %g and the zero point %" PRId32,
                   v->number, ingot_type_name(type), scale, zero);
    uint8_t byte = (uint8_t)zero;
    ig_id scale_id = ig_add_number(b->model, INGOT_FLOAT32, &scale);
    ig_id zero_id = ig_add_number(b->model, type, type == INGOT_INT32 ? (void *)&zero : &byte);
    return ig_write_onnx(&b->out, name, "ttt", x, scale_id, zero_id);
}

/* ---- Weights ---- */

/* Scales are a constant, or else a list of float32 in the table. A block's are bfloat16, and the
 * runtime rounds such a list to that. */
static ig_id read_scales(xnn_blob *b, const xnn_value *v, ig_declared declared, int constant_slot)
{
    uint64_t index = ig_flat_uint(v->parameters, constant_slot, 4);
    if (index)
        return add_weights(b, v, declared, 0, constant_bytes(b, index));
    ingot_type type = declared.type;
    declared.type = INGOT_FLOAT32;
    ig_bytes listed = ig_flat_elements(ig_flat_list(v->parameters, CHANNEL_SCALES, 4));
    return ig_write_cast(&b->out, add_weights(b, v, declared, 0, listed), INGOT_FLOAT32, type);
}

/* Nibbles are stored with 8 added, and other weights have no zero point. */
static ig_id dequantize_weights(xnn_blob *b, const xnn_value *v, ig_id steps)
{
    bool has_blocks = v->quantization == XNN_PER_BLOCK;
    int64_t axis = ig_flat_int(v->parameters, CHANNEL_AXIS, 4);
    int64_t block = has_blocks ? ig_flat_int(v->parameters, BLOCK_SIZE, 4) : 0;
    const int64_t *shape = v->declared.shape;
    if (axis < 0 || axis >= v->declared.rank ||
        (has_blocks && (axis != 0 || v->declared.rank != 2 || block < 1 || shape[1] % block != 0)))
        ig_damaged(b->model,
                   "XNNPACK value %" PRIu32 ", of shape %s, cannot have its channels along axis "
                   "%" PRId64 "%s",
                   v->number, ig_format_shape(&b->model->arena, v->declared.rank, shape), axis,
                   has_blocks ? ig_format(&b->model->arena, " and blocks of %" PRId64, block) : "");
    ig_declared declared = {INGOT_FLOAT32, 1, shape + axis, shape[axis], true};
    if (has_blocks) {
        declared = with_extent(b, v, 1, shape[1] / block);
        declared.type = INGOT_BFLOAT16;
    }
    ig_id scales = read_scales(b, v, declared, has_blocks ? BLOCK_CONSTANT : CHANNEL_CONSTANT);
    ig_id zero = v->has_nibbles ? ig_add_number(b->model, INGOT_UINT8, &(uint8_t){8}) : IG_NO_VALUE;
    return ig_write_dequantized(&b->out, steps, scales, zero, has_blocks ? 1 : (int)axis,
                                (int)block);
}

/* ---- Activations that are quantised during the run ---- */

/* A row is the last axis for a linear layer, and a whole image for a convolution. */
static ig_id round_dynamically(xnn_blob *b, const xnn_value *v, ig_id x)
{
    int64_t axes = v->parameters.at ? ig_flat_int(v->parameters, DYNAMIC_AXES, 4) : 1;
    if (axes < 1 || axes > v->declared.rank)
        ig_damaged(b->model,
                   "XNNPACK value %" PRIu32 " has %d axes, but is quantised over %" PRId64,
                   v->number, v->declared.rank, axes);
    if (axes == 1)
        return ig_write_rounded_rows(&b->out, x);
    ig_id rows = ig_write_rounded_rows(
        &b->out, ig_write_onnx(&b->out, "Flatten", "ta", x, "axis", -(int)axes));
    return ig_write_onnx(&b->out, "Reshape", "tt", rows, ig_write_onnx(&b->out, "Shape", "t", x));
}

/* ---- Reading and writing numbers ---- */

ig_id ig_xnn_read(xnn_blob *b, xnn_value *v, ingot_type type)
{
    ig_id stored = ig_xnn_stored(b, v);
    if (!v->quantization)
        return ig_write_cast(&b->out, stored, v->declared.type, type);
    if (v->dequantized == IG_NO_VALUE)
        v->dequantized = v->quantization == XNN_DYNAMIC ? round_dynamically(b, v, stored)
                         : v->quantization == XNN_PER_TENSOR
                             ? convert_per_tensor(b, v, "DequantizeLinear", stored)
                             : dequantize_weights(b, v, stored);
    return ig_write_cast(&b->out, v->dequantized, INGOT_FLOAT32, type);
}

void ig_xnn_write(xnn_blob *b, xnn_value *v, ig_id numbers)
{
    bool is_static = v->quantization == XNN_PER_TENSOR;
    ig_xnn_set_stored(b, v,
                      is_static ? convert_per_tensor(b, v, "QuantizeLinear", numbers) : numbers);
}
