/* TensorProto and SparseTensorProto: every way that ONNX stores a constant. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/type.h"
#include "formats/onnx/syntax.h"

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "weights are used as the file stores them, which is little-endian"
#endif

enum {
    TENSOR_DIMS = 1,
    TENSOR_TYPE = 2,
    TENSOR_SEGMENT = 3,
    TENSOR_FLOATS = 4,
    TENSOR_INT32S = 5,
    TENSOR_INT64S = 7,
    TENSOR_NAME = 8,
    TENSOR_RAW = 9,
    TENSOR_DOUBLES = 10,
    TENSOR_UINT64S = 11,
    TENSOR_EXTERNAL = 13,
    TENSOR_LOCATION = 14
};
enum { TYPE_STRING = 8 };
enum { LOCATION_EXTERNAL = 1 };
enum { ENTRY_KEY = 1, ENTRY_VALUE = 2 };
enum { SPARSE_VALUES = 1, SPARSE_INDICES = 2, SPARSE_DIMS = 3 };

ingot_type ig_onnx_type(ig_arena *arena, int64_t code, const char *kind, const char *name)
{
    static const ingot_type supported[] = {
        [1] = INGOT_FLOAT32,  [2] = INGOT_UINT8,    [3] = INGOT_INT8,    [4] = INGOT_UINT16,
        [5] = INGOT_INT16,    [6] = INGOT_INT32,    [7] = INGOT_INT64,   [9] = INGOT_BOOL,
        [10] = INGOT_FLOAT16, [11] = INGOT_FLOAT64, [12] = INGOT_UINT32, [13] = INGOT_UINT64,
        [16] = INGOT_BFLOAT16};
    static const char *const others[] = {
        [TYPE_STRING] = "string", [14] = "complex64", [15] = "complex128"};
    if ((uint64_t)code < IG_COUNT(supported) && supported[code])
        return supported[code];
    const char *other = (uint64_t)code < IG_COUNT(others) ? others[code] : NULL;
    other = ig_narrow_of(code) ? ig_describe_narrow(ig_narrow_of(code))->name : other;
    if (other)
        ig_raise(arena, INGOT_UNSUPPORTED, "%s '%s' has the type %s, which is not supported%s",
                 kind, name, other, code == TYPE_STRING ? "; " IG_WITHOUT_STRINGS : "");
    ig_raise(arena, INGOT_INVALID_MODEL, "%s '%s' has the unknown type number %" PRId64, kind, name,
             code);
}

void ig_onnx_check_rank(ig_arena *arena, size_t rank, const char *kind, const char *name)
{
    if (rank > INGOT_MAX_RANK)
        ig_raise(arena, INGOT_LIMIT_EXCEEDED, "%s '%s' has rank %zu, past the limit of %d", kind,
                 name, rank, INGOT_MAX_RANK);
}

/* Gives everything but the data. */
static ig_weights *read_shape(ig_proto message, uint64_t field, ingot_type type, const char *name)
{
    ig_arena *arena = message.arena;
    size_t rank;
    const int64_t *shape = ig_proto_ints(message, field, &rank);
    ig_onnx_check_rank(arena, rank, "tensor", name);
    for (size_t axis = 0; axis < rank; axis++) {
        if (shape[axis] < 0)
            ig_raise(arena, INGOT_INVALID_MODEL, "tensor '%s' has a negative extent in %s", name,
                     ig_format_shape(arena, (int)rank, shape));
    }
    int64_t count = ig_capped_count(rank, shape);
    if (count > IG_MAX_ELEMENTS)
        ig_raise(arena, INGOT_LIMIT_EXCEEDED,
                 "tensor '%s' of shape %s is past the limit of %" PRId64 " elements", name,
                 ig_format_shape(arena, (int)rank, shape), IG_MAX_ELEMENTS);
    ig_weights weights = {.type = type, .rank = (int)rank, .shape = shape, .count = count};
    return IG_COPY(arena, ig_weights, &weights, 1);
}

static void check_stored(ig_arena *arena, const ig_weights *weights, const char *name,
                         uint64_t bytes)
{
    if (bytes != ig_weights_bytes(weights))
        ig_raise(arena, INGOT_INVALID_MODEL,
                 "tensor '%s' is %s%s %s, which takes %" PRIu64 " bytes, but it holds %" PRIu64,
                 name, weights->packed_bits ? "packed " : "", ingot_type_name(weights->type),
                 ig_format_shape(arena, weights->rank, weights->shape), ig_weights_bytes(weights),
                 bytes);
}

/* ---- Typed fields ---- */

static ig_proto_numbers typed_field(ig_proto message, ingot_type type)
{
    switch (type) {
    case INGOT_FLOAT32:
        return ig_proto_repeated(message, TENSOR_FLOATS, IG_WIRE_FIXED32);
    case INGOT_FLOAT64:
        return ig_proto_repeated(message, TENSOR_DOUBLES, IG_WIRE_FIXED64);
    case INGOT_INT64:
        return ig_proto_repeated(message, TENSOR_INT64S, IG_WIRE_VARINT);
    case INGOT_UINT32:
    case INGOT_UINT64:
        return ig_proto_repeated(message, TENSOR_UINT64S, IG_WIRE_VARINT);
    default: /* 16-bit floats too, as their bits, and packed integers a byte at a time */
        return ig_proto_repeated(message, TENSOR_INT32S, IG_WIRE_VARINT);
    }
}

static const void *typed_data(ig_proto message, const ig_weights *weights, const char *name)
{
    ig_proto_numbers numbers = typed_field(message, weights->type);
    /* Floats that are packed in one piece look just as raw data does. */
    ig_proto first = message;
    if (numbers.wire != IG_WIRE_VARINT && ig_proto_find(&first, numbers.field) &&
        first.wire == IG_WIRE_BYTES && first.bits == ig_weights_bytes(weights)) {
        const void *data = ig_proto_bytes(&first).data;
        if (!ig_proto_find(&first, numbers.field))
            return data;
    }
    size_t size = ingot_type_size(weights->type);
    check_stored(message.arena, weights, name, (uint64_t)ig_proto_count(numbers) * size);
    char *data = ig_alloc(message.arena, (size_t)ig_weights_bytes(weights), 1), *next = data;
    for (uint64_t bits; ig_proto_next_number(&numbers, &bits); next += size)
        memcpy(next, &bits, size);
    return data;
}

/* ---- External data ---- */

/* Null if the tensor has no such entry. */
static const char *external_entry(ig_proto message, const char *wanted)
{
    while (ig_proto_find(&message, TENSOR_EXTERNAL)) {
        ig_proto key = ig_proto_message(&message), value = key;
        if (ig_proto_find(&key, ENTRY_KEY) && !strcmp(ig_proto_string(&key), wanted))
            return ig_proto_find(&value, ENTRY_VALUE) ? ig_proto_string(&value) : "";
    }
    return NULL;
}

static uint64_t external_number(ig_proto message, const char *key, uint64_t fallback,
                                const char *name)
{
    const char *text = external_entry(message, key);
    if (!text)
        return fallback;
    char *end;
    errno = 0;
    uint64_t number = strtoull(text, &end, 10);
    if (text[0] < '0' || text[0] > '9' || *end || errno)
        ig_raise(message.arena, INGOT_INVALID_MODEL,
                 "tensor '%s': the %s of its external data, '%s', is not a number of bytes", name,
                 key, text);
    return number;
}

/* Judged by the name alone. Windows's separators and drive letters count on every system. */
static bool stays_in_folder(const char *location)
{
    if (location[0] == '/' || location[0] == '\\' || (location[0] && location[1] == ':'))
        return false;
    for (const char *part = location; *part; part += strspn(part, "/\\")) {
        size_t length = strcspn(part, "/\\");
        if (length == 2 && !memcmp(part, "..", 2))
            return false;
        part += length;
    }
    return true;
}

static ig_bytes external_file(onnx_file *file, const char *location, const char *name)
{
    ig_arena *arena = file->arena;
    ig_key key = ig_key_of_text(location);
    const ig_bytes *known = ig_table_get(&file->external_files, key);
    if (known)
        return *known;
    const char *label = ig_format(arena, "tensor '%s' is stored in '%s'", name, location);
    if (!file->path)
        ig_raise(arena, INGOT_INVALID_MODEL,
                 "%s, but a model given as bytes reads no external data; load it by its path",
                 label);
    if (!stays_in_folder(location))
        ig_raise(arena, INGOT_INVALID_MODEL, "%s, which is outside the model's folder", label);
    int folder_length = (int)ig_folder_length(file->path);
    const char *path = ig_format(arena, "%.*s%s", folder_length, file->path, location);
    if (ig_file_leaves_folder(arena, path, file->path))
        ig_raise(arena, INGOT_INVALID_MODEL,
                 "%s, which a link leads outside the model's folder; copy it there", label);
    ig_bytes contents = ig_model_open_file(file->model, path, label);
    ig_table_put(arena, &file->external_files, key, IG_COPY(arena, ig_bytes, &contents, 1));
    return contents;
}

static const void *external_data(onnx_file *file, ig_proto message, const ig_weights *weights,
                                 const char *name)
{
    const char *location = external_entry(message, "location");
    if (!location || !location[0])
        ig_raise(file->arena, INGOT_INVALID_MODEL, "tensor '%s' has external data but no location",
                 name);
    ig_bytes contents = external_file(file, location, name);
    uint64_t offset = external_number(message, "offset", 0, name);
    uint64_t length = external_number(message, "length", 0, name);
    if (length == 0) /* ONNX Runtime takes that to mean the whole tensor too */
        length = ig_weights_bytes(weights);
    check_stored(file->arena, weights, name, length);
    if (offset > contents.size || length > contents.size - offset)
        ig_raise(file->arena, INGOT_INVALID_MODEL,
                 "tensor '%s' needs %" PRIu64 " bytes at offset %" PRIu64
                 " of '%s', which has only %zu bytes: it is truncated, or a Git LFS pointer",
                 name, length, offset, location, contents.size);
    return length ? contents.data + offset : (const void *)""; /* an empty file has no data */
}

/* ---- Tensors ---- */

onnx_initializer ig_onnx_read_tensor(onnx_file *file, ig_proto message)
{
    const char *name = "";
    int64_t code = 0, location = 0;
    ig_bytes raw = {0};
    for (ig_proto p = message; ig_proto_next(&p);) {
        if (p.field == TENSOR_TYPE)
            code = ig_proto_int(&p);
        else if (p.field == TENSOR_NAME)
            name = ig_proto_string(&p);
        else if (p.field == TENSOR_RAW)
            raw = ig_proto_bytes(&p);
        else if (p.field == TENSOR_LOCATION)
            location = ig_proto_int(&p);
        else if (p.field == TENSOR_SEGMENT)
            ig_raise(file->arena, INGOT_UNSUPPORTED, "tensors in segments are not supported");
    }
    const ig_narrow_info *narrow =
        ig_narrow_of(code) ? ig_describe_narrow(ig_narrow_of(code)) : NULL;
    bool holds_bits = narrow && narrow->wide == INGOT_FLOAT32;
    ingot_type type = holds_bits ? INGOT_UINT8
                      : narrow   ? narrow->wide
                                 : ig_onnx_type(file->arena, code, "tensor", name);
    ig_weights *weights = read_shape(message, TENSOR_DIMS, type, name);
    weights->packed_bits = narrow ? narrow->bits % 8 : 0;
    if (location == LOCATION_EXTERNAL) {
        weights->data = external_data(file, message, weights, name);
    } else if (raw.size > 0) {
        check_stored(file->arena, weights, name, raw.size);
        weights->data = raw.data;
    } else {
        weights->data = typed_data(message, weights, name);
    }
    weights->source = ig_model_file_at(file->model, weights->data);
    ig_weights_normalise(file->arena, weights);
    return (onnx_initializer){name, weights, holds_bits ? ig_narrow_of(code) : IG_NOT_NARROW};
}

/* Where the i-th value of a sparse tensor goes, or -1 if that is outside it. The indices are either
 * flat positions or rows of coordinates. */
static int64_t sparse_position(const ig_weights *dense, const ig_weights *indices, int64_t i)
{
    int width = indices->rank == 1 ? 1 : dense->rank;
    const int64_t *extents = indices->rank == 1 ? &dense->count : dense->shape;
    int64_t position = 0;
    size_t size = ingot_type_size(indices->type);
    for (int axis = 0; axis < width; axis++) {
        const uint8_t *bytes = (const uint8_t *)indices->data + (size_t)(i * width + axis) * size;
        int64_t index = bytes[size - 1] & 0x80 ? -1 : (int64_t)ig_little_endian(bytes, size);
        if (index < 0 || index >= extents[axis] || dense->count == 0)
            return -1;
        position = position * extents[axis] + index;
    }
    return position;
}

typedef struct expansion {
    ig_arena *arena;
    const ig_weights *dense;
    void *data;
} expansion;

static void allocate_expansion(void *context)
{
    expansion *e = context;
    e->data = ig_alloc(e->arena, (size_t)e->dense->count, ingot_type_size(e->dense->type));
}

/* A few bytes of the file may ask for gigabytes here, so a failure says which. */
static void *allocate_dense(ig_arena *arena, const ig_weights *dense, const char *name)
{
    expansion e = {arena, dense, NULL};
    ingot_error error;
    if (ig_protect(arena, allocate_expansion, &e, &error) != INGOT_OK) {
        ig_error_context(&error, "expanding sparse tensor '%s'", name);
        ig_raise_error(arena, &error);
    }
    return e.data;
}

onnx_initializer ig_onnx_read_sparse_tensor(onnx_file *file, ig_proto message)
{
    ig_arena *arena = file->arena;
    ig_proto values_field = message, indices_field = message;
    if (!ig_proto_find(&values_field, SPARSE_VALUES))
        ig_raise(arena, INGOT_INVALID_MODEL, "a sparse tensor has no values");
    onnx_initializer values = ig_onnx_read_tensor(file, ig_proto_message(&values_field));
    if (values.weights->packed_bits)
        ig_raise(arena, INGOT_UNSUPPORTED,
                 "sparse tensor '%s' has %d-bit values, which are supported only in dense tensors",
                 values.name, values.weights->packed_bits);
    ig_weights *dense = read_shape(message, SPARSE_DIMS, values.weights->type, values.name);
    int64_t count = values.weights->count;
    const ig_weights *indices = NULL;
    if (ig_proto_find(&indices_field, SPARSE_INDICES))
        indices = ig_onnx_read_tensor(file, ig_proto_message(&indices_field)).weights;
    /* ONNX Runtime saves the narrowest type that holds them. */
    bool has_indices = indices && ig_type_is_integer(indices->type) &&
                       ig_type_is_signed(indices->type) && !indices->packed_bits;
    if (count > 0 &&
        !(has_indices && indices->count == count * (indices->rank == 1 ? 1 : dense->rank)))
        ig_raise(arena, INGOT_INVALID_MODEL,
                 "sparse tensor '%s' needs a signed integer index for each of its %" PRId64
                 " values",
                 values.name, count);
    size_t size = ingot_type_size(dense->type);
    ig_weights_keep(arena, values.weights);
    if (indices)
        ig_weights_keep(arena, indices);
    char *data = allocate_dense(arena, dense, values.name);
    for (int64_t i = 0; i < count; i++) {
        int64_t position = sparse_position(dense, indices, i);
        if (position < 0)
            ig_raise(arena, INGOT_INVALID_MODEL,
                     "sparse tensor '%s': value %" PRId64 " lies outside the shape %s", values.name,
                     i, ig_format_shape(arena, dense->rank, dense->shape));
        memcpy(data + (size_t)position * size,
               (const char *)values.weights->data + (size_t)i * size, size);
    }
    dense->data = data;
    return (onnx_initializer){values.name, dense, values.narrow};
}
