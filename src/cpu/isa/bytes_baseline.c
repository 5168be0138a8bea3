/* The routines for quantised tensors with what every processor of the architecture has. */
#define ISA ig_bytes_baseline
#define ISA_NAME "baseline"
#define TARGET
#define TILE_ROWS 4
#define TILE_VECTORS 2
#define WORD_K 2
#define LEFT_TYPE INGOT_UINT8

#include "cpu/isa/bytes_128.h"
/* That defines what this needs. */
#include "cpu/isa/byte_maps.h"

INLINE vuint multiply_pairs(vuint a, vuint b)
{
#if defined(__aarch64__)
    int16x8_t x = (int16x8_t)a, y = (int16x8_t)b;
    return (vuint)vpaddq_s32(vmull_s16(vget_low_s16(x), vget_low_s16(y)), vmull_high_s16(x, y));
#elif defined(__SSE2__)
    return (vuint)_mm_madd_epi16((__m128i)a, (__m128i)b);
#else
    return (vuint)((vint)(a << 16) >> 16) * (vuint)((vint)(b << 16) >> 16) +
           (vuint)((vint)a >> 16) * (vuint)((vint)b >> 16);
#endif
}

INLINE vuint add_pairs(vuint sums, vuint a, vuint b)
{
    return sums + multiply_pairs(a, b);
}

INLINE vuint add_dots(vuint sums, vuint a, vuint b)
{
    return add_pairs(sums, a, b);
}

INLINE void zip(vuint a, vuint b, vuint pairs[2])
{
    vshorts x = (vshorts)a, y = (vshorts)b;
    pairs[0] = (vuint)(vshorts){x[0], y[0], x[1], y[1], x[2], y[2], x[3], y[3]};
    pairs[1] = (vuint)(vshorts){x[4], y[4], x[5], y[5], x[6], y[6], x[7], y[7]};
}

INLINE void store_zipped(char *to, const vuint pairs[2])
{
    store_words(to, pairs[0]);
    store_words(to + VECTOR_BYTES, pairs[1]);
}

INLINE vuint choose(vuint mask, vuint yes, vuint no)
{
    return (mask & yes) | (~mask & no);
}

INLINE vuint larger_shorts(vuint a, vuint b)
{
    return choose((vuint)((vshorts)a > (vshorts)b), a, b);
}

INLINE vfloat clamp(vfloat x, vfloat low, vfloat high)
{
#if defined(__aarch64__)
    return (vfloat)vminq_f32(vmaxq_f32((float32x4_t)x, (float32x4_t)low), (float32x4_t)high);
#else
    x = (vfloat)choose((vuint)(x > low), (vuint)x, (vuint)low);
    return (vfloat)choose((vuint)(x < high), (vuint)x, (vuint)high);
#endif
}

INLINE vuint load_bytes(const char *from)
{
    vubyte bytes;
    memcpy(&bytes, from, sizeof bytes);
    return __builtin_convertvector(__builtin_convertvector(bytes, vushort), vuint);
}

INLINE void store_low_bytes(char *to, vuint x)
{
    vubyte bytes = __builtin_convertvector(__builtin_convertvector(x, vushort), vubyte);
    memcpy(to, &bytes, sizeof bytes);
}
