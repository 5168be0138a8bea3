/* A subgraph's tensors: their types, shapes, constant data and quantisation. */
#include <string.h>

#include "formats/tflite/reader.h"

ig_bytes ig_tfl_buffer(ig_tfl_reader *r, uint64_t index)
{
    ig_flat_table buffer = ig_flat_child_at(ig_flat_list(r->root, ROOT_BUFFERS, 4), index);
    /* A FlatBuffer holds at most 2 GB, so a larger model's weights follow it. */
    uint64_t offset = ig_flat_uint(buffer, BUFFER_OFFSET, 8);
    if (offset <= 1)
        return ig_flat_unread_bytes(buffer, BUFFER_DATA);
    return ig_bytes_within(r->arena, r->contents, offset, ig_flat_uint(buffer, BUFFER_SIZE, 8),
                           "a buffer");
}

static void read_type(ig_tfl_reader *r, ig_tfl_tensor *t, uint64_t number)
{
    /* clang-format off */
    static const struct {
        uint8_t type, packed_bits, kind;
        char refused[12];
    } types[] = {
        [0].type = INGOT_FLOAT32, [1].type = INGOT_FLOAT16, [10].type = INGOT_FLOAT64,
        [18].type = INGOT_BFLOAT16, [6].type = INGOT_BOOL,
        [9].type = INGOT_INT8, [7].type = INGOT_INT16, [2].type = INGOT_INT32,
        [4].type = INGOT_INT64, [3].type = INGOT_UINT8, [16].type = INGOT_UINT16,
        [15].type = INGOT_UINT32, [12].type = INGOT_UINT64,
        [17] = {INGOT_INT8, .packed_bits = 4}, [19] = {INGOT_INT8, .packed_bits = 2},
        [20] = {INGOT_UINT8, .packed_bits = 4},
        [8] = {INGOT_FLOAT32, .kind = IG_TFL_COMPLEX},
        [11] = {INGOT_FLOAT64, .kind = IG_TFL_COMPLEX},
        [13] = {INGOT_INT32, .kind = IG_TFL_RESOURCE},
        [5].refused = "string", [14].refused = "variant", [21].refused = "float8e4m3",
        [22].refused = "float8e5m2"};
    /* clang-format on */
    if (number >= IG_COUNT(types))
        ig_tfl_unsupported(r, "tensor '%s' has the unknown type number %" PRIu64, t->name, number);
    if (!types[number].type)
        ig_tfl_unsupported(r, "tensor '%s' has the type %s, which is not supported", t->name,
                           types[number].refused);
    t->type = (ingot_type)types[number].type;
    t->packed_bits = types[number].packed_bits;
    t->kind = (ig_tfl_kind)types[number].kind;
}

/* Only the second of a tensor's two shapes marks its dynamic dimensions. */
static void read_shape(ig_tfl_reader *r, ig_tfl_tensor *t, ig_flat_table table, bool is_fixed)
{
    ig_flat_vector extents = ig_flat_list(table, TENSOR_SHAPE_SIGNATURE, 4);
    if (is_fixed || extents.count == 0)
        extents = ig_flat_list(table, TENSOR_SHAPE, 4);
    if (extents.count > INGOT_MAX_RANK)
        ig_raise(r->arena, INGOT_LIMIT_EXCEEDED, "tensor '%s' has rank %zu, past the limit of %d",
                 t->name, extents.count, INGOT_MAX_RANK);
    int64_t *shape = IG_NEW(r->arena, int64_t, extents.count);
    t->shape = shape;
    t->rank = (int)extents.count;
    t->has_rank = t->rank > 0 || ig_flat_uint(table, TENSOR_HAS_RANK, 1);
    for (int axis = 0; axis < t->rank; axis++) {
        shape[axis] = ig_flat_int_at(extents, (uint64_t)axis);
        if (shape[axis] < (is_fixed ? 0 : -1))
            ig_tfl_invalid(r, "tensor '%s' has the extent %" PRId64, t->name, shape[axis]);
    }
}

static ig_id read_constant(ig_tfl_reader *r, const ig_tfl_tensor *t, ig_flat_table table,
                           ig_bytes bytes)
{
    if (t->kind != IG_TFL_NUMBERS)
        ig_tfl_unsupported(r, "constant '%s' holds no real numbers", t->name);
    ig_weights *w = IG_NEW(r->arena, ig_weights, 1);
    *w = (ig_weights){.type = t->type,
                      .rank = t->rank,
                      .shape = t->shape,
                      .count = ig_capped_count((size_t)t->rank, t->shape),
                      .data = bytes.data,
                      .packed_bits = t->packed_bits,
                      .source = ig_model_file_at(r->model, bytes.data)};
    if (w->count > IG_MAX_ELEMENTS)
        ig_raise(r->arena, INGOT_LIMIT_EXCEEDED,
                 "constant '%s' has the shape %s, past the limit of %" PRId64 " elements", t->name,
                 ig_format_shape(r->arena, t->rank, t->shape), IG_MAX_ELEMENTS);
    if (ig_flat_has(table, TENSOR_SPARSITY))
        ig_tfl_expand(r, t->name, ig_flat_child(table, TENSOR_SPARSITY), bytes, w);
    else if (ig_weights_bytes(w) > bytes.size)
        ig_tfl_invalid(r, "constant '%s', of shape %s, needs %" PRIu64 " bytes but has %zu",
                       t->name, ig_format_shape(r->arena, t->rank, t->shape), ig_weights_bytes(w),
                       bytes.size);
    if (w->type == INGOT_BOOL)
        ig_tfl_spend(r, (uint64_t)w->count);
    ig_weights_normalise(r->arena, w);
    return ig_model_add_value(r->model, w);
}

/* ---- Quantisation ---- */

enum { SCALES = 2, ZERO_POINTS, DETAILS_KIND, DETAILS, QUANTIZED_AXIS };

static const ig_weights *weights_of(const ig_tfl_reader *r, ig_id id)
{
    return id == IG_NO_VALUE ? NULL : r->model->values.items[id].weights;
}

/* A constant that holds a number for each block of `t`, whose blocks run along its last axis. */
static ig_id per_block(ig_tfl_reader *r, ig_tfl_frame *frame, const ig_tfl_tensor *t, int block,
                       int64_t index)
{
    /* Its own quantisation could lead back to `t`. */
    ig_flat_table table = ig_flat_child_at(frame->declarations, (uint64_t)index);
    const ig_weights *given = NULL;
    if (!ig_flat_uint(ig_flat_child(table, TENSOR_QUANTIZATION), DETAILS_KIND, 1))
        given = weights_of(r, ig_tfl_tensor_at(r, frame, index)->stored[0]);
    int64_t *shape = IG_COPY(r->arena, int64_t, t->shape, t->rank);
    shape[t->rank - 1] = ig_ceil_div(shape[t->rank - 1], block);
    if (!given || given->count != ig_capped_count((size_t)t->rank, shape))
        ig_tfl_invalid(r, "the blocks of '%s' need a constant of shape %s, unlike tensor %" PRId64,
                       t->name, ig_format_shape(r->arena, t->rank, shape), index);
    ig_weights *shaped = IG_COPY(r->arena, ig_weights, given, 1);
    shaped->rank = t->rank;
    shaped->shape = shape;
    return ig_model_add_value(r->model, shaped);
}

static ig_tfl_quantization read_blocks(ig_tfl_reader *r, ig_tfl_frame *frame,
                                       const ig_tfl_tensor *t, ig_flat_table details)
{
    enum { SCALE_TENSOR, ZERO_POINT_TENSOR, BLOCK_SIZE, BLOCK_SHAPE };
    ig_tfl_quantization q = {.axis = t->rank - 1,
                             .block = (int)ig_flat_int(details, BLOCK_SIZE, 4),
                             .zero_point = IG_NO_VALUE};
    ig_flat_vector shape = ig_flat_list(details, BLOCK_SHAPE, 4);
    for (size_t axis = 0; axis < shape.count; axis++) {
        int64_t extent = ig_flat_int_at(shape, axis);
        if (shape.count != (size_t)t->rank || ((int)axis != q.axis && extent != 1))
            ig_tfl_unsupported(r, "the blocks of '%s' do not run along its last axis", t->name);
        q.block = (int)extent;
    }
    if (q.block < 1 || t->rank < 1 || !weights_of(r, t->stored[0]))
        ig_tfl_invalid(r,
                       "tensor '%s' has blocks of %d, but only a constant's last axis can have "
                       "blocks, of 1 or more",
                       t->name, q.block);
    q.scale = per_block(r, frame, t, q.block, ig_flat_int(details, SCALE_TENSOR, 4));
    int64_t zero_points = ig_flat_int(details, ZERO_POINT_TENSOR, 4);
    q.has_offset = zero_points >= 0;
    if (q.has_offset)
        q.zero_point = per_block(r, frame, t, q.block, zero_points);
    return q;
}

static ig_tfl_quantization read_scales(ig_tfl_reader *r, const ig_tfl_tensor *t,
                                       ig_flat_table table)
{
    ig_flat_vector scales = ig_flat_list(table, SCALES, 4);
    ig_flat_vector zero_points = ig_flat_list(table, ZERO_POINTS, 8);
    /* Old converters give a bias the axis of its weights. */
    ig_tfl_quantization q = {.axis = t->rank > 1 ? (int)ig_flat_int(table, QUANTIZED_AXIS, 4) : 0};
    if (zero_points.count > 1 && zero_points.count != scales.count)
        ig_tfl_invalid(r, "tensor '%s' has %zu scales, but %zu zero points", t->name, scales.count,
                       zero_points.count);
    if (scales.count > 1 && (q.axis < 0 || ig_tfl_extent(t, q.axis) != (int64_t)scales.count))
        ig_tfl_invalid(r, "tensor '%s', of shape %s, has %zu scales along axis %d", t->name,
                       ig_format_shape(r->arena, t->rank, t->shape), scales.count, q.axis);
    size_t size = ingot_type_size(t->type);
    int64_t values = (int64_t)IG_BIT(ig_min(8 * (int64_t)size, 32));
    int64_t lowest = ig_type_is_signed(t->type) ? -values / 2 : 0;
    char *narrow = ig_alloc(r->arena, scales.count, size);
    for (size_t i = 0; zero_points.count > 0 && i < scales.count; i++) {
        int64_t zero = ig_flat_int_at(zero_points, i % zero_points.count);
        if (zero < lowest || zero >= lowest + values)
            ig_tfl_invalid(r, "the zero point %" PRId64 " of tensor '%s' does not fit %s", zero,
                           t->name, ingot_type_name(t->type));
        memcpy(narrow + i * size, &zero, size);
        q.has_offset |= zero != 0;
    }
    int64_t count = scales.count > 1 ? (int64_t)scales.count : -1;
    q.scale = ig_tfl_constant(r, INGOT_FLOAT32, ig_flat_elements(scales).data, count);
    q.zero_point = ig_tfl_constant(r, t->type, narrow, count);
    return q;
}

static void read_quantization(ig_tfl_reader *r, ig_tfl_frame *frame, ig_tfl_tensor *t,
                              ig_flat_table table)
{
    enum { PLAIN, CUSTOM, BLOCKWISE };
    uint64_t kind = ig_flat_uint(table, DETAILS_KIND, 1);
    ig_flat_vector scales = ig_flat_list(table, SCALES, 4);
    if (!ig_type_is_integer(t->type) || (kind == PLAIN && scales.count == 0))
        return;
    if (kind != PLAIN && kind != BLOCKWISE)
        ig_tfl_unsupported(r, "tensor '%s' has %s quantisation, which is not supported", t->name,
                           kind == CUSTOM ? "a custom" : "multi-axis or a newer");
    ig_tfl_quantization q = kind == PLAIN ? read_scales(r, t, table)
                                          : read_blocks(r, frame, t, ig_flat_child(table, DETAILS));
    q.type = t->type;
    t->quantization = IG_COPY(r->arena, ig_tfl_quantization, &q, 1);
    /* Plain integers may carry a scale of 0, and LiteRT scales wide ones only as biases. */
    t->is_quantized = ingot_type_size(t->type) <= 2 &&
                      (kind != PLAIN || scales.count > 1 || ig_flat_uint_at(scales, 0) != 0);
}

/* ---- Tensors ---- */

ig_tfl_tensor *ig_tfl_tensor_at(ig_tfl_reader *r, ig_tfl_frame *frame, int64_t index)
{
    ig_flat_table table = ig_flat_child_at(frame->declarations, (uint64_t)index);
    if (frame->tensors[index])
        return frame->tensors[index];
    ig_tfl_tensor *t = frame->tensors[index] = IG_NEW(r->arena, ig_tfl_tensor, 1);
    *t = (ig_tfl_tensor){.name = ig_flat_string(table, TENSOR_NAME),
                         .stored = {IG_NO_VALUE, IG_NO_VALUE},
                         .dequantized = IG_NO_VALUE};
    if (!t->name[0])
        t->name = ig_format(r->arena, "tensor_%" PRId64, index);
    ig_tfl_spend(r, strlen(t->name));
    read_type(r, t, ig_flat_uint(table, TENSOR_TYPE, 1));
    if (ig_flat_uint(table, TENSOR_EXTERNAL_BUFFER, 4))
        ig_tfl_unsupported(r, "constant '%s' is in another file, which is not supported", t->name);
    uint64_t buffer = ig_flat_uint(table, TENSOR_BUFFER, 4);
    ig_bytes bytes = buffer ? ig_tfl_buffer(r, buffer) : (ig_bytes){r->contents.data, 0};
    bool is_constant = bytes.size > 0 || ig_flat_has(table, TENSOR_SPARSITY);
    bool is_variable = ig_flat_uint(table, TENSOR_IS_VARIABLE, 1);
    read_shape(r, t, table, is_constant || is_variable);
    /* A constant with no elements, such as a scalar's shape, has no bytes either. */
    int64_t least_extent = 1;
    for (int axis = 0; axis < t->rank && t->kind == IG_TFL_NUMBERS; axis++)
        least_extent = ig_min(least_extent, t->shape[axis]);
    is_constant |= least_extent == 0 && !ig_flat_has(table, TENSOR_SHAPE_SIGNATURE);
    if (is_constant)
        t->stored[0] = read_constant(r, t, table, bytes);
    read_quantization(r, frame, t, ig_flat_child(table, TENSOR_QUANTIZATION));
    if (is_variable)
        t->variable = ig_tfl_tensor_variable(r, frame->number, (size_t)index);
    return t;
}

ig_id ig_tfl_load(ig_tfl_reader *r, ig_tfl_tensor *t)
{
    if (t->kind == IG_TFL_RESOURCE)
        ig_tfl_invalid(r, "tensor '%s' is a variable's handle, and holds no numbers", t->name);
    ig_id id = t->variable ? ig_tfl_access(r, t->variable, t)->now
                           : t->stored[t->kind == IG_TFL_COMPLEX && r->op.part];
    if (id == IG_NO_VALUE)
        ig_tfl_invalid(r, "tensor '%s' is read before anything has written it", t->name);
    return id;
}

void ig_tfl_store(ig_tfl_reader *r, ig_tfl_tensor *t, ig_id value)
{
    if (t->variable)
        ig_tfl_access(r, t->variable, t)->now = value;
    t->stored[t->kind == IG_TFL_COMPLEX && r->op.part] = value;
    t->dequantized = IG_NO_VALUE;
    ig_model_value *named = &r->model->values.items[value];
    if (!named->name && named->producer && r->depth == 0)
        named->name = t->name;
}

int64_t ig_tfl_extent(const ig_tfl_tensor *t, int axis)
{
    return axis < t->rank ? t->shape[axis] : -1;
}

const char *ig_tfl_distinct_name(ig_tfl_reader *r, ig_table *taken, const char *name)
{
    ig_tfl_spend(r, strlen(name));
    while (ig_table_get(taken, ig_key_of_text(name))) {
        name = ig_format(r->arena, "%s_%zu", name, taken->count);
        ig_tfl_spend(r, 1);
    }
    ig_table_put(r->arena, taken, ig_key_of_text(name), name);
    return name;
}

ingot_value_info ig_tfl_describe(ig_tfl_reader *r, const ig_tfl_tensor *t, const char *name)
{
    if (t->kind != IG_TFL_NUMBERS || t->packed_bits)
        ig_tfl_unsupported(r, "'%s' holds %s, which cannot be an input, an output or a state", name,
                           t->packed_bits              ? "integers of less than 8 bits"
                           : t->kind == IG_TFL_COMPLEX ? "complex numbers"
                                                       : "a variable's handle");
    const char **names = IG_NEW(r->arena, const char *, t->rank);
    for (int axis = 0; axis < t->rank; axis++)
        names[axis] = "";
    return (ingot_value_info){name, t->type, t->has_rank ? t->rank : -1, t->shape, names};
}
