/* Copies between types of different sizes. */
#ifndef IG_CPU_ISA_CONVERSIONS_H
#define IG_CPU_ISA_CONVERSIONS_H

#include "cpu/isa/maps.h"

typedef void (*conversion_fn)(char *to, const char *from, int64_t vectors);

SHARED void convert_lines(const ig_tile *out, const ig_tile *source, ig_area area,
                          conversion_fn convert, int to_size, int from_size)
{
    int64_t rest = area.lanes & (LANES - 1), whole = area.lanes - rest;
    vdoubles given = {0}, converted;
    for (int64_t line = 0; line < area.lines; line++) {
        const char *from = source->data + line * source->pitch;
        char *to = out->data + line * out->pitch;
        convert(to, from, whole / LANES);
        if (rest == 0)
            continue;
        memcpy(&given, from + whole * from_size, (size_t)(rest * from_size));
        convert((char *)&converted, (char *)&given, 1);
        memcpy(to + whole * to_size, &converted, (size_t)(rest * to_size));
    }
}

/* Defines a routine that turns each vector x of one type into `formula`, of another. */
#define DEFINE_CONVERSION(name, from_type, to_type, formula)                               \
    ROUTINE void name##_vectors(char *to, const char *from, int64_t vectors)               \
    {                                                                                      \
        for (; vectors > 0; vectors--, from += sizeof(from_type), to += sizeof(to_type)) { \
            from_type x;                                                                   \
            memcpy(&x, from, sizeof x);                                                    \
            to_type y = formula;                                                           \
            memcpy(to, &y, sizeof y);                                                      \
        }                                                                                  \
    }                                                                                      \
    ROUTINE void name(const ig_tile *out, const ig_tile *args, ig_area area)               \
    {                                                                                      \
        convert_lines(out, args, area, name##_vectors, sizeof(to_type) / LANES,            \
                      sizeof(from_type) / LANES);                                          \
    }

DEFINE_CONVERSION(widen_half, vushort, vfloat, from_half(x))
DEFINE_CONVERSION(widen_bfloat, vushort, vuint, __builtin_convertvector(x, vuint) << 16)
DEFINE_CONVERSION(widen_int8, vubyte, vint, wrap_to_int8(from_bytes(x)))
DEFINE_CONVERSION(widen_uint8, vubyte, vint, from_bytes(x))
DEFINE_CONVERSION(widen_bool, vubyte, vint, (from_bytes(x) != 0) & 1)
DEFINE_CONVERSION(narrow_half, vfloat, vushort, to_half(x))
DEFINE_CONVERSION(narrow_bfloat, vfloat, vushort, __builtin_convertvector(to_bfloat(x), vushort))
DEFINE_CONVERSION(narrow_byte, vuint, vubyte, to_bytes(x))

/* Defines the routines from 32 bits to 64 and back. They go by halves, since GCC passes a vector of
 * two registers through memory. */
#define DEFINE_WIDE_CONVERSIONS(widen, narrow, wide_type, load_wide, store_narrow)             \
    ROUTINE void widen##_vectors(char *to, const char *from, int64_t vectors)                  \
    {                                                                                          \
        for (int64_t i = 0; i < 2 * vectors; i++)                                              \
            store(to + i * VECTOR_BYTES, (vfloat)load_wide(from + i * VECTOR_BYTES / 2));      \
    }                                                                                          \
    ROUTINE void narrow##_vectors(char *to, const char *from, int64_t vectors)                 \
    {                                                                                          \
        for (int64_t i = 0; i < 2 * vectors; i++)                                              \
            store_narrow(to + i * VECTOR_BYTES / 2, (wide_type)load(from + i * VECTOR_BYTES)); \
    }                                                                                          \
    ROUTINE void widen(const ig_tile *out, const ig_tile *args, ig_area area)                  \
    {                                                                                          \
        convert_lines(out, args, area, widen##_vectors, 8, 4);                                 \
    }                                                                                          \
    ROUTINE void narrow(const ig_tile *out, const ig_tile *args, ig_area area)                 \
    {                                                                                          \
        convert_lines(out, args, area, narrow##_vectors, 4, 8);                                \
    }

DEFINE_WIDE_CONVERSIONS(widen_float, narrow_double, vdouble, load_as_doubles, store_as_floats)
DEFINE_WIDE_CONVERSIONS(widen_int, narrow_long, vlong, load_as_longs, store_low_words)

#endif
