#include "base/type.h"

#include "base/checked.h"

int64_t ig_capped_count(size_t rank, const int64_t *shape)
{
    int64_t count = 1;
    for (size_t axis = 0; axis < rank; axis++) {
        if (shape[axis] > IG_MAX_ELEMENTS)
            return IG_MAX_ELEMENTS + 1;
        count = ig_min(count * ig_max(shape[axis], 0), IG_MAX_ELEMENTS + 1);
    }
    return count;
}

typedef struct type_properties {
    const char *name;
    uint8_t size;
    bool is_float, is_signed;
    ingot_type compute;
} type_properties;

static const type_properties *properties_of(ingot_type type)
{
    static const type_properties table[] = {
        [0] = {.name = "unknown"},
        /* name, size, is_float, is_signed, compute */
        [INGOT_FLOAT32] = {"float32", 4, true, true, INGOT_FLOAT32},
        [INGOT_FLOAT16] = {"float16", 2, true, true, INGOT_FLOAT32},
        [INGOT_BFLOAT16] = {"bfloat16", 2, true, true, INGOT_FLOAT32},
        [INGOT_FLOAT64] = {"float64", 8, true, true, INGOT_FLOAT64},
        [INGOT_BOOL] = {"bool", 1, false, false, INGOT_BOOL},
        [INGOT_INT8] = {"int8", 1, false, true, INGOT_INT32},
        [INGOT_UINT8] = {"uint8", 1, false, false, INGOT_UINT32},
        [INGOT_INT16] = {"int16", 2, false, true, INGOT_INT32},
        [INGOT_UINT16] = {"uint16", 2, false, false, INGOT_UINT32},
        [INGOT_INT32] = {"int32", 4, false, true, INGOT_INT32},
        [INGOT_UINT32] = {"uint32", 4, false, false, INGOT_UINT32},
        [INGOT_INT64] = {"int64", 8, false, true, INGOT_INT64},
        [INGOT_UINT64] = {"uint64", 8, false, false, INGOT_UINT64},
    };
    return &table[(size_t)type < IG_COUNT(table) ? type : 0];
}

const char *ingot_type_name(ingot_type type)
{
    return properties_of(type)->name;
}

size_t ingot_type_size(ingot_type type)
{
    return properties_of(type)->size;
}

bool ig_type_is_float(ingot_type type)
{
    return properties_of(type)->is_float;
}

bool ig_type_is_signed(ingot_type type)
{
    return properties_of(type)->is_signed;
}

bool ig_type_is_integer(ingot_type type)
{
    return !properties_of(type)->is_float && type != INGOT_BOOL;
}

ingot_type ig_compute_type(ingot_type type)
{
    return properties_of(type)->compute;
}

uint16_t ig_float_to_half(float x)
{
    uint32_t sign = ig_float_bits(x) >> 16 & 0x8000, magnitude = ig_float_bits(x) & 0x7fffffff;
    if (magnitude > 0x7f800000)
        return (uint16_t)(sign | 0x7e00);
    if (magnitude >= 0x477ff000) /* 65520, halfway to the next power of two */
        return (uint16_t)(sign | 0x7c00);
    /* Below 2^-14 halves are spaced 2^-24 apart, as floats are just above 0.5. */
    if (magnitude < 0x38800000)
        return (uint16_t)(sign | (ig_float_bits(ig_bits_float(magnitude) + 0.5F) & 0x7ff));
    uint32_t rounded = magnitude + 0xfff + (magnitude >> 13 & 1);
    return (uint16_t)(sign | (rounded - ((127U - 15) << 23)) >> 13);
}

float ig_half_to_float(uint16_t bits)
{
    uint32_t sign = (uint32_t)(bits & 0x8000) << 16, magnitude = bits & 0x7fffU;
    if (magnitude < 0x400)
        return ig_bits_float(sign | ig_float_bits((float)magnitude * 0x1p-24F));
    uint32_t bias = magnitude >= 0x7c00 ? 255 - 31 : 127 - 15;
    return ig_bits_float(sign | ((magnitude << 13) + (bias << 23)));
}

uint16_t ig_float_to_bfloat(float x)
{
    uint32_t bits = ig_float_bits(x);
    if ((bits & 0x7fffffff) > 0x7f800000)
        return (uint16_t)(bits >> 16 | 0x40);
    return (uint16_t)((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

float ig_bfloat_to_float(uint16_t bits)
{
    return ig_bits_float((uint32_t)bits << 16);
}
