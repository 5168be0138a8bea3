#include "npy.h"

#include "text.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MAGIC "\x93NUMPY"
enum { VERSION_AT = 6, LENGTH_AT = 8, HEADER_ALIGNMENT = 64 };

/* NumPy has no bfloat16: ml_dtypes saves it as two opaque bytes. */
static const char *const type_codes[] = {
    [INGOT_FLOAT32] = "f4", [INGOT_FLOAT16] = "f2", [INGOT_BFLOAT16] = "V2", [INGOT_FLOAT64] = "f8",
    [INGOT_BOOL] = "b1",    [INGOT_INT8] = "i1",    [INGOT_UINT8] = "u1",    [INGOT_INT16] = "i2",
    [INGOT_UINT16] = "u2",  [INGOT_INT32] = "i4",   [INGOT_UINT32] = "u4",   [INGOT_INT64] = "i8",
    [INGOT_UINT64] = "u8",
};

typedef struct storage {
    bool is_big_endian;
    bool is_fortran_order;
} storage;

bool is_npy(const file_contents *file)
{
    return file_starts_with(file, MAGIC);
}

/* The header is a Python dictionary. Returns the text from the key's value onwards, or "". */
static const char *find_value(const char *header, const char *key)
{
    const char *found = strstr(header, key);
    const char *colon = found ? strchr(found, ':') : NULL;
    return colon ? colon + 1 + strspn(colon + 1, " ") : "";
}

static bool parse_shape(const char *text, extents *shape)
{
    if (*text++ != '(')
        return false;
    for (shape->rank = 0; *text != ')'; shape->rank++) {
        char *end = NULL;
        errno = 0;
        const long long size = strtoll(text, &end, 10);
        if (end == text || errno || size < 0 || shape->rank == INGOT_MAX_RANK)
            return false;
        shape->sizes[shape->rank] = size;
        text = end + strspn(end, "L, "); /* Python 2 wrote 3L */
    }
    return true;
}

static ingot_status parse_header(const char *header, array *values, storage *stored,
                                 ingot_error *error)
{
    const char *descr = find_value(header, "descr");
    const char *order = find_value(header, "fortran_order");
    if (!*descr || (*order != 'T' && *order != 'F') ||
        !parse_shape(find_value(header, "shape"), &values->shape))
        return FAIL(error, INGOT_INVALID_INPUT,
                    "its .npy header is damaged, or gives a rank above %d", INGOT_MAX_RANK);
    stored->is_fortran_order = *order == 'T';
    stored->is_big_endian = descr[1] == '>';
    const size_t length = strcspn(descr, ",}");
    for (size_t type = 1; type < COUNT_OF(type_codes); type++) {
        if (length == strlen("'<f4'") && memcmp(descr + 2, type_codes[type], 2) == 0) {
            values->type = (ingot_type)type;
            return array_measure(values, error);
        }
    }
    return FAIL(error, INGOT_INVALID_INPUT,
                "it holds NumPy type %.*s; only floats, integers and booleans can be inputs",
                (int)length, descr);
}

/* Where the element at a row-major index lies when the first axis varies fastest. */
static size_t fortran_index(const extents *shape, size_t index)
{
    size_t position = 0;
    for (int axis = shape->rank - 1; axis >= 0; axis--) {
        const size_t size = (size_t)shape->sizes[axis];
        position = position * size + index % size;
        index /= size;
    }
    return position;
}

static void copy_elements(const char *from, storage stored, array *values)
{
    const size_t size = ingot_type_size(values->type);
    char *to = values->data;
    if (!stored.is_fortran_order && !stored.is_big_endian) {
        memcpy(to, from, values->count * size);
        return;
    }
    for (size_t i = 0; i < values->count; i++) {
        const size_t source = stored.is_fortran_order ? fortran_index(&values->shape, i) : i;
        for (size_t byte = 0; byte < size; byte++)
            *to++ = from[source * size + (stored.is_big_endian ? size - 1 - byte : byte)];
    }
}

static ingot_status find_header(const file_contents *file, bytes *header, ingot_error *error)
{
    const unsigned char *data = (const unsigned char *)file->data;
    const int version = file->size > VERSION_AT ? data[VERSION_AT] : 1;
    if (version < 1 || version > 3)
        return FAIL(error, INGOT_UNSUPPORTED, "it is .npy version %d; 1 to 3 are known", version);
    const size_t start = LENGTH_AT + (version == 1 ? 2 : 4);
    size_t length = 0;
    for (size_t at = start - 1; at >= LENGTH_AT && at < file->size; at--)
        length = length << 8 | data[at];
    if (file->size < start || file->size - start < length)
        return FAIL(error, INGOT_INVALID_INPUT, "it is truncated inside its .npy header");
    *header = (bytes){data + start, length};
    return INGOT_OK;
}

ingot_status npy_read(const file_contents *file, array *values, ingot_error *error)
{
    bytes header = {0};
    TRY(find_header(file, &header, error));
    storage stored = {0};
    char *text = format_text("%.*s", (int)(header.size & INT32_MAX), (const char *)header.data);
    const ingot_status status = parse_header(text, values, &stored, error);
    free(text);
    TRY(status);

    const char *elements = (const char *)header.data + header.size;
    const size_t present = file->size - (size_t)(elements - file->data);
    const size_t needed = array_tensor(values).bytes;
    if (present < needed)
        return FAIL(error, INGOT_INVALID_INPUT,
                    "it is truncated: its shape needs %zu bytes of data, and it has %zu", needed,
                    present);
    TRY(array_allocate(values, error));
    copy_elements(elements, stored, values);
    return INGOT_OK;
}

ingot_status npy_write(const char *path, const ingot_tensor *tensor, ingot_error *error)
{
    char header[8 * HEADER_ALIGNMENT]; /* holds the highest rank, with 20 digits an extent */
    unsigned char start[] = MAGIC "\1\0?";
    int length = sprintf(header, "{'descr': '<%s', 'fortran_order': False, 'shape': (",
                         type_codes[tensor->type]);
    for (int axis = 0; axis < tensor->rank; axis++)
        length += sprintf(header + length, "%" PRId64 ", ", tensor->shape[axis]);
    length += sprintf(header + length, ")}");
    while ((sizeof start + (size_t)length + 1) % HEADER_ALIGNMENT)
        header[length++] = ' ';
    header[length++] = '\n';
    start[LENGTH_AT] = length & 0xff;
    start[LENGTH_AT + 1] = (unsigned char)(length >> 8);
    const bytes parts[] = {
        {start, sizeof start}, {header, (size_t)length}, {tensor->data, tensor->bytes}};
    return write_file(path, parts, COUNT_OF(parts), error);
}
