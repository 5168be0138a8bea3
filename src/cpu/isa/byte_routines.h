/* Fills in the ig_byte_isa table named ISA.
 *
 * The file of an instruction set defines TARGET, LANES, TILE_ROWS, TILE_VECTORS, WORD_K, LEFT_TYPE
 * and MAPS, includes this, and defines the primitives that are declared first here. */
#ifndef IG_CPU_ISA_BYTE_ROUTINES_H
#define IG_CPU_ISA_BYTE_ROUTINES_H

#include <string.h>

#include "base/checked.h"
#include "cpu/isa/byte_isa.h"
#include "cpu/isa/vector_types.h"

/* Adds to each lane the dot product of its word of `a` and its word of `b`. Nothing saturates. */
INLINE vuint add_dots(vuint sums, vuint a, vuint b);
/* 2 * LANES bytes, as int16. */
INLINE vuint load_shorts(const char *from, bool is_signed);

INLINE vuint load_words(const void *from)
{
    vuint x;
    memcpy(&x, from, sizeof x);
    return x;
}

INLINE vuint repeat_word(const void *from)
{
    uint32_t word;
    memcpy(&word, from, sizeof word);
    return word | (vuint){0};
}

INLINE void store_words(void *to, vuint x)
{
    memcpy(to, &x, sizeof x);
}

enum {
    PANEL_BYTES = TILE_VECTORS * VECTOR_BYTES,
    HAS_HALF_PANELS = TILE_VECTORS * LANES > 16 /* few layers are narrower than that */
};

/* `rows` and `vectors` are constants, so that the accumulators become registers. Each step of K
 * fetches `pace` more of the upcoming bytes, since a burst of fetches would stall it. */
INLINE void multiply_tile(const ig_panel_matmul *p, int64_t first, int rows, int vectors,
                          const char *upcoming, ptrdiff_t pace)
{
    const ptrdiff_t a_pitch = p->a.pitch, c_pitch = p->c.pitch;
    const char *a = p->a.data + first * a_pitch, *b = p->b, *end = b + p->k * PANEL_BYTES;
    char *c = p->c.data + first * c_pitch;
    vuint sums[TILE_ROWS][TILE_VECTORS], columns[TILE_VECTORS];
    /* Sums that are to be added to take the place of zeros. */
    static const vuint zeros[TILE_VECTORS];
    const char *from = p->adds ? c : (const char *)zeros;
    const ptrdiff_t from_pitch = p->adds ? c_pitch : 0;
    UNROLL
    for (int row = 0; row < rows; row++, from += from_pitch) {
        UNROLL
        for (ptrdiff_t v = 0; v < vectors; v++)
            sums[row][v] = load_words(from + v * VECTOR_BYTES);
    }
    do {
        UNROLL
        for (ptrdiff_t v = 0; v < vectors; v++)
            columns[v] = load_words(b + v * VECTOR_BYTES);
        UNROLL
        for (int row = 0; row < rows; row++) {
            vuint word = repeat_word(a + row * a_pitch);
            UNROLL
            for (int v = 0; v < vectors; v++)
                sums[row][v] = add_dots(sums[row][v], word, columns[v]);
        }
        __builtin_prefetch(upcoming, 0, 2);
        upcoming += pace;
        a += sizeof(uint32_t);
        b += PANEL_BYTES;
    } while (b != end);
    UNROLL
    for (int row = 0; row < rows; row++, c += c_pitch) {
        UNROLL
        for (ptrdiff_t v = 0; v < vectors; v++)
            store_words(c + v * VECTOR_BYTES, sums[row][v]);
    }
}

/* Tiles that are a row short take up a remainder, where single rows would wait for each sum. */
INLINE void multiply_rows(const ig_panel_matmul *p, int vectors)
{
    const int64_t tiles = ig_ceil_div(p->m, TILE_ROWS), full = p->m - tiles * (TILE_ROWS - 1);
    const char *upcoming = p->upcoming_bytes ? p->upcoming : p->b;
    const ptrdiff_t pace = p->upcoming_bytes / (tiles * p->k);
    int64_t row = 0;
    for (int64_t tile = 0; row + TILE_ROWS - 1 <= p->m; tile++, upcoming += pace * p->k) {
        bool is_full = full < 0 ? row + TILE_ROWS <= p->m : tile < full;
        if (is_full)
            multiply_tile(p, row, TILE_ROWS, vectors, upcoming, pace);
        else
            multiply_tile(p, row, TILE_ROWS - 1, vectors, upcoming, pace);
        row += TILE_ROWS - !is_full;
    }
    for (ptrdiff_t last_pace = pace; row < p->m; row++, last_pace = 0)
        multiply_tile(p, row, 1, vectors, upcoming, last_pace);
}

ROUTINE void multiply(const ig_panel_matmul *p)
{
    if (HAS_HALF_PANELS && p->n <= TILE_VECTORS / 2 * LANES)
        multiply_rows(p, TILE_VECTORS / 2);
    else
        multiply_rows(p, TILE_VECTORS);
}

#if WORD_K == 2
INLINE void widen_lines(ig_tile to, ig_tile from, ig_area area, bool is_signed)
{
    enum { STEP = 2 * LANES };
    for (int64_t line = 0; line < area.lines;
         line++, to.data += to.pitch, from.data += from.pitch) {
        int64_t lane = 0;
        for (; lane + STEP < area.lanes; lane += STEP)
            store_words(to.data + 2 * lane, load_shorts(from.data + lane, is_signed));
        if (area.lanes >= STEP) { /* the last vector may overlap the one before */
            lane = area.lanes - STEP;
            store_words(to.data + 2 * lane, load_shorts(from.data + lane, is_signed));
            continue;
        }
        for (; lane < area.lanes; lane++) {
            int16_t x = (int16_t)(is_signed ? (int8_t)from.data[lane] : (uint8_t)from.data[lane]);
            memcpy(to.data + 2 * lane, &x, sizeof x);
        }
    }
}

ROUTINE void widen(const ig_tile *to, const ig_tile *from, ig_area area, bool is_signed)
{
    if (is_signed)
        widen_lines(*to, *from, area, true);
    else
        widen_lines(*to, *from, area, false);
}
#endif

const ig_byte_isa ISA = {
    .name = ISA_NAME,
    .tile_rows = TILE_ROWS,
    .panel_n = TILE_VECTORS * LANES,
    .word_k = WORD_K,
    .left_type = LEFT_TYPE,
    .multiply = multiply,
#if WORD_K == 2
    .widen = widen,
#endif
    .maps = &MAPS,
};

#endif
