#include "array.h"

#include "text.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

extents extents_of(int rank, const int64_t *sizes)
{
    extents shape = {.rank = rank};
    for (int axis = 0; axis < rank; axis++)
        shape.sizes[axis] = sizes[axis];
    return shape;
}

ingot_status array_measure(array *values, ingot_error *error)
{
    const extents *shape = &values->shape;
    double count = 1; /* exact as far as the limit, and cannot wrap round past it */
    for (int axis = 0; axis < shape->rank; axis++)
        count *= (double)shape->sizes[axis];
    if (count > INT32_MAX)
        return FAIL(error, INGOT_LIMIT_EXCEEDED, "shape %s has more than the limit of %d elements",
                    shape_phrase(shape->rank, shape->sizes, NULL).text, INT32_MAX);
    values->count = (size_t)count;
    return INGOT_OK;
}

ingot_status array_allocate(array *values, ingot_error *error)
{
    TRY(array_measure(values, error));
    values->data = allocate_zeroed(values->count, ingot_type_size(values->type));
    return INGOT_OK;
}

ingot_tensor array_tensor(const array *values)
{
    return (ingot_tensor){values->type, values->shape.rank, values->shape.sizes, values->data,
                          values->count * ingot_type_size(values->type)};
}

ingot_tensor *array_tensors(const array *list, size_t count)
{
    ingot_tensor *tensors = allocate_zeroed(count, sizeof *tensors);
    for (size_t i = 0; i < count; i++)
        tensors[i] = array_tensor(&list[i]);
    return tensors;
}

void free_arrays(array *list, size_t count)
{
    for (size_t i = 0; list && i < count; i++)
        free(list[i].data);
    free(list);
}

bool is_float_type(ingot_type type)
{
    return type == INGOT_FLOAT32 || type == INGOT_FLOAT16 || type == INGOT_BFLOAT16 ||
           type == INGOT_FLOAT64;
}

static bool is_signed_type(ingot_type type)
{
    return type == INGOT_INT8 || type == INGOT_INT16 || type == INGOT_INT32 || type == INGOT_INT64;
}

size_t tensor_count(const ingot_tensor *tensor)
{
    return tensor->bytes / ingot_type_size(tensor->type);
}

/* The two 16-bit float types differ only in where the exponent ends. */
typedef struct short_float {
    int fraction_bits;
    int least_exponent;
    unsigned infinity;
} short_float;

static short_float short_float_of(ingot_type type)
{
    return type == INGOT_FLOAT16 ? (short_float){10, -14, 0x7c00} : (short_float){7, -126, 0x7f80};
}

static double decode_short(short_float format, unsigned bits)
{
    const double sign = bits & 0x8000 ? -1 : 1;
    bits &= 0x7fff;
    if (bits >= format.infinity)
        return bits == format.infinity ? sign * INFINITY : NAN;
    const unsigned field = bits >> format.fraction_bits;
    const unsigned binade = field ? field - 1 : 0;
    return sign * ldexp(bits - (binade << format.fraction_bits),
                        (int)binade + format.least_exponent - format.fraction_bits);
}

static unsigned encode_short(short_float format, double value)
{
    const unsigned sign = signbit(value) ? 0x8000 : 0;
    if (!isfinite(value))
        return isnan(value) ? 0x7fff : sign | format.infinity;
    const int exponent = (int)fmax(logb(value), format.least_exponent);
    /* A significand that rounds up carries into the exponent. */
    const double bits = ldexp(exponent - format.least_exponent, format.fraction_bits) +
                        rint(ldexp(fabs(value), format.fraction_bits - exponent));
    return sign | (unsigned)fmin(bits, format.infinity);
}

/* Elements are little-endian, as every supported host is. Signed ones are extended to 64 bits. */
static uint64_t load_bits(const ingot_tensor *tensor, size_t index)
{
    const size_t size = ingot_type_size(tensor->type);
    uint64_t bits = 0;
    memcpy(&bits, (const char *)tensor->data + index * size, size);
    const uint64_t sign = is_signed_type(tensor->type) ? UINT64_C(1) << (8 * size - 1) : 0;
    return (bits ^ sign) - sign;
}

static void store_bits(array *values, size_t index, uint64_t bits)
{
    const size_t size = ingot_type_size(values->type);
    if (values->type == INGOT_BOOL)
        bits = bits != 0;
    memcpy((char *)values->data + index * size, &bits, size);
}

double tensor_get(const ingot_tensor *tensor, size_t index)
{
    if (tensor->type == INGOT_FLOAT32)
        return ((const float *)tensor->data)[index];
    if (tensor->type == INGOT_FLOAT64)
        return ((const double *)tensor->data)[index];
    const uint64_t bits = load_bits(tensor, index);
    if (is_float_type(tensor->type))
        return decode_short(short_float_of(tensor->type), (unsigned)bits);
    return is_signed_type(tensor->type) ? (double)(int64_t)bits : (double)bits;
}

static uint64_t integer_bits(double value)
{
    if (!(value >= -0x1p63 && value < 0x1p64))
        return 0;
    return value < 0 ? (uint64_t)(int64_t)value : (uint64_t)value;
}

void array_set(array *values, size_t index, double value)
{
    if (values->type == INGOT_FLOAT32)
        ((float *)values->data)[index] = (float)value;
    else if (values->type == INGOT_FLOAT64)
        ((double *)values->data)[index] = value;
    else if (is_float_type(values->type))
        store_bits(values, index, encode_short(short_float_of(values->type), value));
    else
        store_bits(values, index, integer_bits(value));
}

/* Returns the index of the first value that the conversion would change, or the count. */
static size_t convert_elements(const ingot_tensor *from, array *to)
{
    const ingot_tensor result = array_tensor(to);
    const int float_types = is_float_type(from->type) + is_float_type(to->type);
    for (size_t i = 0; i < to->count; i++) {
        const double value = tensor_get(from, i);
        if (float_types == 0)
            store_bits(to, i, load_bits(from, i)); /* a double would drop an int64's low bits */
        else
            array_set(to, i, value);
        const double kept = tensor_get(&result, i);
        if (float_types == 2 ? isfinite(value) && !isfinite(kept) : kept != value)
            return i;
    }
    return to->count;
}

ingot_status array_convert(array *values, ingot_type type, ingot_error *error)
{
    const ingot_tensor from = array_tensor(values);
    array to = {.type = type, .shape = values->shape};
    TRY(array_allocate(&to, error));
    const size_t changed = convert_elements(&from, &to);
    if (changed < to.count) {
        free(to.data);
        return FAIL(error, INGOT_INVALID_INPUT, "element %zu is %.15g in %s, which %s cannot hold",
                    changed, tensor_get(&from, changed), ingot_type_name(from.type),
                    ingot_type_name(type));
    }
    free(values->data);
    *values = to;
    return INGOT_OK;
}
