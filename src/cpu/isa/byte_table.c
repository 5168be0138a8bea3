/* Replaces each byte of a tile by its entry in a table of 256. */
#include "cpu/isa/byte_isa.h"

#if defined(__x86_64__)
#include <immintrin.h>

/* A shuffle of two vectors looks up half of the table. */
__attribute__((target("avx512bw,avx512vbmi"))) static void
look_up_vectors(const uint8_t *table, ig_tile bytes, ig_area area)
{
    enum { WIDTH = sizeof(__m512i) };
    const __m512i a = _mm512_loadu_si512(table), b = _mm512_loadu_si512(table + 64);
    const __m512i c = _mm512_loadu_si512(table + 128), d = _mm512_loadu_si512(table + 192);
    for (; area.lines > 0; area.lines--, bytes.data += bytes.pitch) {
        for (int64_t lane = 0; lane < area.lanes; lane += WIDTH) {
            const int64_t left = area.lanes - lane;
            const __mmask64 wanted = left < WIDTH ? ((__mmask64)1 << left) - 1 : ~(__mmask64)0;
            const __m512i x = _mm512_maskz_loadu_epi8(wanted, bytes.data + lane);
            const __m512i y =
                _mm512_mask_blend_epi8(_mm512_movepi8_mask(x), _mm512_permutex2var_epi8(a, x, b),
                                       _mm512_permutex2var_epi8(c, x, d));
            _mm512_mask_storeu_epi8(bytes.data + lane, wanted, y);
        }
    }
}
#endif

void ig_look_up_bytes(const ig_byte_maps *maps, const uint8_t *table, ig_tile bytes, ig_area area)
{
    if (bytes.pitch == area.lanes * bytes.step)
        area = (ig_area){1, area.lines * area.lanes};
    (void)maps;
#if defined(__x86_64__)
    if (maps == &ig_byte_maps_avx512 && bytes.step == 1 && __builtin_cpu_supports("avx512vbmi")) {
        look_up_vectors(table, bytes, area);
        return;
    }
#endif
    for (; area.lines > 0; area.lines--, bytes.data += bytes.pitch) {
        uint8_t *at = (uint8_t *)bytes.data;
        int64_t left = area.lanes;
        for (; bytes.step == 1 && left >= 8; left -= 8, at += 8) {
#pragma GCC unroll 8
            for (int i = 0; i < 8; i++)
                at[i] = table[at[i]];
        }
        for (; left > 0; left--, at += bytes.step)
            *at = table[*at];
    }
}
