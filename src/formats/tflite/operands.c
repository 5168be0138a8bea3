/* The current operator's inputs, outputs and options.
 *
 * Operators compute in floats. A quantised input passes through DequantizeLinear on its way in, and
 * a quantised output through QuantizeLinear on its way out. */
#include <string.h>

#include "formats/tflite/reader.h"

bool ig_tfl_has_input(const ig_tfl_reader *r, size_t index)
{
    return index < r->op.inputs.count && ig_flat_int_at(r->op.inputs, index) != -1;
}

ig_tfl_tensor *ig_tfl_input(ig_tfl_reader *r, size_t index)
{
    if (!ig_tfl_has_input(r, index))
        ig_tfl_invalid(r, "input %zu is required, but is omitted", index);
    return ig_tfl_tensor_at(r, r->frame, ig_flat_int_at(r->op.inputs, index));
}

ig_tfl_tensor *ig_tfl_output(ig_tfl_reader *r, size_t index)
{
    if (index >= r->op.outputs.count)
        ig_tfl_invalid(r, "output %zu is required, but is omitted", index);
    return ig_tfl_tensor_at(r, r->frame, ig_flat_int_at(r->op.outputs, index));
}

ig_id ig_tfl_stored(ig_tfl_reader *r, size_t index)
{
    return ig_tfl_load(r, ig_tfl_input(r, index));
}

/* ---- Inputs ---- */

static bool moves(const ig_tfl_reader *r)
{
    return r->op.row->flags & IG_TFL_MOVES;
}

/* A float of this type, in the operator's own. */
static ig_id converted(ig_tfl_reader *r, ig_id value, ingot_type type)
{
    bool differs = type != r->op.type && ig_type_is_float(type) && ig_type_is_float(r->op.type);
    return differs ? ig_tfl_cast(r, value, r->op.type) : value;
}

ig_id ig_tfl_dequantize(ig_tfl_reader *r, ig_id stored, const ig_tfl_quantization *q)
{
    ig_id zero = q->has_offset ? q->zero_point : IG_NO_VALUE;
    if (!q->block)
        return converted(r,
                         ig_tfl_emit(r, "DequantizeLinear<axis=%d>(%u, %u, %u)", q->axis, stored,
                                     q->scale, zero),
                         INGOT_FLOAT32);
    if (q->has_offset) /* those of blocks are a tensor with a type of its own */
        zero = ig_tfl_cast(r, zero, q->type);
    ig_id y = ig_tfl_emit(r, "DequantizeLinear<axis=%d, block_size=%d, output_dtype=1>(%u, %u, %u)",
                          q->axis, q->block, stored, q->scale, zero);
    return converted(r, y, INGOT_FLOAT32);
}

ig_id ig_tfl_decode(ig_tfl_reader *r, const ig_tfl_tensor *t, ig_id stored)
{
    return t->is_quantized ? ig_tfl_dequantize(r, stored, t->quantization)
                           : converted(r, stored, t->type);
}

ig_id ig_tfl_value(ig_tfl_reader *r, size_t index)
{
    ig_tfl_tensor *t = ig_tfl_input(r, index);
    ig_id stored = ig_tfl_load(r, t);
    if (moves(r))
        return stored;
    if (t->variable || r->op.type != INGOT_FLOAT32)
        return ig_tfl_decode(r, t, stored);
    if (t->dequantized == IG_NO_VALUE)
        t->dequantized = ig_tfl_decode(r, t, stored);
    return t->dequantized;
}

ig_id_list ig_tfl_values(ig_tfl_reader *r)
{
    ig_id_list values = {.items = IG_NEW(r->arena, ig_id, r->op.inputs.count),
                         .count = r->op.inputs.count};
    for (size_t i = 0; i < values.count; i++)
        values.items[i] = ig_tfl_value(r, i);
    return values;
}

ig_tfl_tensor ig_tfl_as_weights(ig_tfl_reader *r, size_t index)
{
    ig_tfl_tensor t = *ig_tfl_input(r, index);
    t.stored[0] = ig_tfl_stored(r, index);
    t.is_quantized = t.quantization != NULL;
    const ig_weights *w = r->model->values.items[t.stored[0]].weights;
    /* In a layer with float results, the first converters labelled symmetric int8 as uint8. */
    if (w && w->type == INGOT_UINT8 && !w->packed_bits && t.is_quantized &&
        r->op.row->code != TFL_DEQUANTIZE && ig_type_is_float(ig_tfl_output(r, 0)->type)) {
        ig_weights *relabelled = IG_COPY(r->arena, ig_weights, w, 1);
        ig_tfl_quantization *q = IG_COPY(r->arena, ig_tfl_quantization, t.quantization, 1);
        relabelled->type = INGOT_INT8;
        q->has_offset = false;
        t.stored[0] = ig_model_add_value(r->model, relabelled);
        t.quantization = q;
    }
    return t;
}

ig_id ig_tfl_weights(ig_tfl_reader *r, size_t index)
{
    const ig_tfl_tensor t = ig_tfl_as_weights(r, index);
    return ig_tfl_decode(r, &t, t.stored[0]);
}

ig_id ig_tfl_transposed(ig_tfl_reader *r, size_t index, ig_id order, bool is_weights)
{
    ig_tfl_tensor t = is_weights ? ig_tfl_as_weights(r, index) : *ig_tfl_input(r, index);
    ig_id stored = is_weights ? t.stored[0] : ig_tfl_stored(r, index);
    if (!t.is_quantized || t.quantization->block)
        return ig_tfl_emit(r, "Transpose<perm=%u>(%u)", order, ig_tfl_decode(r, &t, stored));
    const ig_weights *axes = r->model->values.items[order].weights;
    ig_tfl_quantization q = *t.quantization;
    for (int axis = 0; axis < axes->count; axis++) {
        if (((const int64_t *)axes->data)[axis] == t.quantization->axis)
            q.axis = axis;
    }
    return ig_tfl_dequantize(r, ig_tfl_emit(r, "Transpose<perm=%u>(%u)", order, stored), &q);
}

ig_id ig_tfl_bias(ig_tfl_reader *r, size_t index, size_t input, size_t weights)
{
    if (!ig_tfl_has_input(r, index))
        return IG_NO_VALUE;
    const ig_tfl_tensor *bias = ig_tfl_input(r, index);
    const ig_tfl_quantization *x = ig_tfl_input(r, input)->quantization;
    const ig_tfl_quantization *w = ig_tfl_input(r, weights)->quantization;
    if (!ig_type_is_integer(bias->type) || !x || !w || x->block || w->block)
        return ig_tfl_weights(r, index);
    /* LiteRT adds it to the integer sums, whatever scale it declares. */
    const ig_weights *of_x = r->model->values.items[x->scale].weights;
    const ig_weights *of_w = r->model->values.items[w->scale].weights;
    float *scales = IG_COPY(r->arena, float, of_w->data, of_w->count);
    for (int64_t i = 0; i < of_w->count; i++)
        scales[i] *= *(const float *)of_x->data;
    const ig_tfl_quantization q = {
        .scale = ig_tfl_constant(r, INGOT_FLOAT32, scales, of_w->rank ? of_w->count : -1)};
    ig_id stored = ig_tfl_stored(r, index);
    if (bias->type == INGOT_INT64) /* which DequantizeLinear does not take */
        return ig_tfl_emit(r, "Mul(%u, %u)", ig_tfl_cast(r, stored, INGOT_FLOAT32), q.scale);
    return ig_tfl_dequantize(r, stored, &q);
}

/* ---- Outputs ---- */

ig_id ig_tfl_encode(ig_tfl_reader *r, const ig_tfl_tensor *t, ig_id value)
{
    if (!t->is_quantized)
        return value;
    const ig_tfl_quantization *q = t->quantization;
    if (q->block)
        ig_tfl_invalid(r, "it writes to the constant '%s'", t->name);
    ig_id y = ig_tfl_emit(r, "QuantizeLinear<axis=%d>(%u, %u, %u)", q->axis, value, q->scale,
                          q->zero_point);
    if (!t->packed_bits)
        return y;
    int values = 1 << t->packed_bits, lowest = t->type == INGOT_INT8 ? -values / 2 : 0;
    return ig_tfl_emit(r, "Clip(%u, CastLike(%d, %u), CastLike(%d, %u))", y, lowest, y,
                       lowest + values - 1, y);
}

ig_id ig_tfl_activate(ig_tfl_reader *r, ig_id value, int64_t function)
{
    static const char formulas[][24] = {"%u", "Relu(%u)", "Clip(%u, -1.0, 1.0)",
                                        "Clip(%u, 0.0, 6.0)", "Tanh(%u)"};
    if ((uint64_t)function >= IG_COUNT(formulas))
        ig_tfl_unsupported(r, "the fused activation %" PRId64 " is not supported", function);
    return ig_tfl_emit(r, formulas[function], value);
}

ig_id ig_tfl_finish(ig_tfl_reader *r, size_t index, ig_id value)
{
    const ig_tfl_tensor *t = ig_tfl_output(r, index);
    int flags = r->op.row->flags;
    if (flags >= IG_TFL_ACTIVATION)
        value = ig_tfl_activate(r, value, ig_tfl_byte_option(r, flags / IG_TFL_ACTIVATION - 1));
    if (flags & IG_TFL_CASTS)
        return ig_tfl_cast(r, value, t->type);
    return moves(r) ? value : ig_tfl_encode(r, t, value);
}

void ig_tfl_set_output(ig_tfl_reader *r, size_t index, ig_id value)
{
    ig_id stored = ig_tfl_finish(r, index, value);
    ig_tfl_store(r, ig_tfl_output(r, index), stored);
}

/* ---- Constant inputs ---- */

const int64_t *ig_tfl_known_ints(ig_tfl_reader *r, size_t index, size_t *count)
{
    ig_id id = ig_tfl_stored(r, index);
    const ig_weights *w = r->model->values.items[id].weights;
    if (!w || (w->type != INGOT_INT32 && w->type != INGOT_INT64))
        return NULL;
    *count = (size_t)w->count;
    ig_tfl_spend(r, *count * sizeof(int64_t));
    ig_weights_keep(r->arena, w);
    int64_t *items = IG_NEW(r->arena, int64_t, *count);
    size_t size = ingot_type_size(w->type);
    for (size_t i = 0; i < *count; i++) {
        uint64_t bits = ig_little_endian((const uint8_t *)w->data + i * size, size);
        items[i] = w->type == INGOT_INT32 ? (int32_t)bits : (int64_t)bits;
    }
    return items;
}

int ig_tfl_known_int(ig_tfl_reader *r, size_t index, const char *what)
{
    size_t count;
    const int64_t *items = ig_tfl_known_ints(r, index, &count);
    if (!items || count != 1)
        ig_tfl_unsupported(r, "%s is supported only as one constant integer", what);
    return (int)ig_clamp(items[0], INT32_MIN, INT32_MAX);
}

ig_id ig_tfl_element(ig_tfl_reader *r, size_t index, int position)
{
    size_t count;
    const int64_t *items = ig_tfl_known_ints(r, index, &count);
    if (items && (size_t)position < count)
        return ig_tfl_list(r, items + position, 1);
    return ig_tfl_emit(r, "Gather(Reshape(#%d, [-1]), [%d])", (int)index, position);
}

/* ---- Options ---- */

int ig_tfl_int_option(const ig_tfl_reader *r, int slot)
{
    return (int)ig_flat_int(r->op.options, slot, 4);
}

int ig_tfl_byte_option(const ig_tfl_reader *r, int slot)
{
    return (int)ig_flat_uint(r->op.options, slot, 1);
}

double ig_tfl_float_option(const ig_tfl_reader *r, int slot)
{
    return ig_flat_float(r->op.options, slot, 4);
}

ig_id ig_tfl_list_option(ig_tfl_reader *r, int slot, size_t width)
{
    ig_flat_vector list = ig_flat_list(r->op.options, slot, width);
    if (list.count > INGOT_MAX_RANK)
        ig_raise(r->arena, INGOT_LIMIT_EXCEEDED, "its options list %zu axes, past the limit of %d",
                 list.count, INGOT_MAX_RANK);
    return ig_tfl_list(r, ig_flat_ints(list), list.count);
}

ig_bytes ig_tfl_custom_options(ig_tfl_reader *r)
{
    uint64_t offset = ig_flat_uint(r->op.table, OPERATOR_CUSTOM_OPTIONS_OFFSET, 8);
    if (offset <= 1)
        return ig_flat_bytes(r->op.table, OPERATOR_CUSTOM_OPTIONS);
    uint64_t size = ig_flat_uint(r->op.table, OPERATOR_CUSTOM_OPTIONS_SIZE, 8);
    ig_bytes bytes = ig_bytes_within(r->arena, r->contents, offset, size, "its options");
    ig_model_keep(r->model, bytes.data, bytes.size);
    return bytes;
}
