/* The micro-kernels that keep their accumulators in registers: matmuls and sliding windows. */
#ifndef IG_CPU_ISA_MATMUL_H
#define IG_CPU_ISA_MATMUL_H

#include "cpu/isa/vector.h"

enum { PANEL_COLUMNS = TILE_VECTORS * LANES, PANEL_BYTES = TILE_VECTORS * VECTOR_BYTES };
/* Unrolled further, the loop runs out of registers and loses a tenth of its speed. */
enum { K_UNROLL = 2 };

/* The state of a matmul between its tiles of rows. */
typedef struct row_tile {
    const char *a;
    char *c;
    uintptr_t upcoming, upcoming_step;
} row_tile;

/* The address may lie past the end of a tensor. */
INLINE void prefetch(uintptr_t address)
{
    __builtin_prefetch((const void *)address, 0, 2); /* NOLINT(performance-no-int-to-ptr) */
}

INLINE vfloat factor_at(const char *a)
{
    float factor;
    memcpy(&factor, a, sizeof factor);
    return splat(factor);
}

INLINE void add_outer_product(vfloat accumulators[TILE_ROWS][TILE_VECTORS], int rows, int vectors,
                              const char *a, ptrdiff_t a_pitch, const char *b)
{
    vfloat columns[TILE_VECTORS];
    UNROLL
    for (ptrdiff_t v = 0; v < vectors; v++)
        columns[v] = load(b + v * VECTOR_BYTES);
    UNROLL
    for (int row = 0; row < rows; row++) {
        vfloat factor = factor_at(a + row * a_pitch);
        UNROLL
        for (int v = 0; v < vectors; v++)
            accumulators[row][v] = mad(factor, columns[v], accumulators[row][v]);
    }
}

/* `rows` and `vectors` are constants, so that the accumulators become registers. They start from
 * zero even when adding to `c`: a long sum is then a sum of short ones, which is more accurate. */
INLINE void multiply_tile(const ig_panel_matmul *p, row_tile *tile, int rows, int vectors)
{
    vfloat accumulators[TILE_ROWS][TILE_VECTORS];
    UNROLL
    for (int row = 0; row < rows; row++) {
        UNROLL
        for (int v = 0; v < vectors; v++)
            accumulators[row][v] = splat(0);
    }
    const char *a = tile->a, *b = p->b;
    const ptrdiff_t a_pitch = p->a.pitch, a_step = p->a.step, c_pitch = p->c.pitch;
    uintptr_t upcoming = tile->upcoming, upcoming_step = tile->upcoming_step;
    int64_t left = p->k;
    for (; left >= K_UNROLL; left -= K_UNROLL, upcoming += upcoming_step) {
        prefetch(upcoming);
        UNROLL
        for (int i = 0; i < K_UNROLL; i++, a += a_step, b += PANEL_BYTES)
            add_outer_product(accumulators, rows, vectors, a, a_pitch, b);
    }
    for (; left > 0; left--, a += a_step, b += PANEL_BYTES)
        add_outer_product(accumulators, rows, vectors, a, a_pitch, b);

    char *c = tile->c;
    bool adds = p->adds;
    UNROLL
    for (int row = 0; row < rows; row++, c += c_pitch) {
        UNROLL
        for (ptrdiff_t v = 0; v < vectors; v++) {
            char *to = c + v * VECTOR_BYTES;
            store(to, adds ? accumulators[row][v] + load(to) : accumulators[row][v]);
        }
    }
    *tile = (row_tile){.a = tile->a + rows * a_pitch,
                       .c = c,
                       .upcoming = upcoming,
                       .upcoming_step = upcoming_step};
}

#define DEFINE_TILES(rows)                                                      \
    ROUTINE void multiply_full_##rows(const ig_panel_matmul *p, row_tile *tile) \
    {                                                                           \
        multiply_tile(p, tile, rows, TILE_VECTORS);                             \
    }                                                                           \
    ROUTINE void multiply_half_##rows(const ig_panel_matmul *p, row_tile *tile) \
    {                                                                           \
        multiply_tile(p, tile, rows, TILE_VECTORS / 2);                         \
    }
#define LIST_TILES(rows) {multiply_full_##rows, multiply_half_##rows},

#if TILE_ROWS == 6
#define FOR_EACH_HEIGHT(X) X(1) X(2) X(3) X(4) X(5) X(6)
#else
#define FOR_EACH_HEIGHT(X) X(1) X(2) X(3) X(4) X(5) X(6) X(7) X(8)
#endif

FOR_EACH_HEIGHT(DEFINE_TILES)

/* The rows are shared evenly among the tiles, since a tile of one or two has too few accumulators
 * to keep the arithmetic units busy. */
ROUTINE void multiply(const ig_panel_matmul *p)
{
    static void (*const by_height[TILE_ROWS][2])(const ig_panel_matmul *,
                                                 row_tile *) = {FOR_EACH_HEIGHT(LIST_TILES)};
    int64_t tiles = ig_ceil_div(p->m, TILE_ROWS);
    int64_t height = p->m / tiles, taller = p->m % tiles;
    int64_t step = ig_ceil_div(p->upcoming_bytes * K_UNROLL, tiles * p->k);
    row_tile tile = {.a = p->a.data,
                     .c = p->c.data,
                     .upcoming = (uintptr_t)p->upcoming,
                     .upcoming_step = (uintptr_t)ig_min(step, IG_CACHE_LINE)};
    for (int64_t i = 0; i < tiles; i++)
        by_height[height + (i < taller) - 1][p->n <= PANEL_COLUMNS / 2](p, &tile);
}

/* ---- Sliding windows ---- */

enum { WINDOW_VECTORS = 4 };

typedef struct window_form {
    ig_stencil_kind kind;
    bool is_half;
} window_form;

INLINE vfloat load_floats(bool is_half, const char *from, int64_t first, int64_t count)
{
    if (!is_half)
        return count == LANES ? load(from + 4 * first) : load_part(from + 4 * first, count);
    vushort bits = {0};
    memcpy(&bits, from + 2 * first, 2 * (size_t)count);
    return from_half(bits);
}

/* Computes `vectors` vectors of one line, each of `count` lanes, from `lane` on. */
INLINE void slide(window_form form, char *to, const ig_tap *taps, const ig_tap *end, int64_t line,
                  int64_t lane, int vectors, int64_t count)
{
    vfloat totals[WINDOW_VECTORS];
    UNROLL
    for (int v = 0; v < vectors; v++)
        totals[v] = splat(form.kind == IG_STENCIL_MAX ? -INFINITY : 0);
    for (const ig_tap *tap = taps; tap != end; tap++) {
        const char *source = tap->source + line * tap->pitch;
        UNROLL
        for (int64_t v = 0; v < vectors; v++) {
            vfloat x = load_floats(form.is_half, source, lane + v * LANES, count);
            if (form.kind == IG_STENCIL_WEIGHTED_SUM)
                totals[v] = mad(x, load_floats(form.is_half, tap->weights, lane + v * LANES, count),
                                totals[v]);
            else
                totals[v] = form.kind == IG_STENCIL_MAX ? maximum(x, totals[v]) : totals[v] + x;
        }
    }
    UNROLL
    for (int64_t v = 0; v < vectors; v++) {
        if (count == LANES)
            store(to + 4 * (lane + v * LANES), totals[v]);
        else
            store_part(to + 4 * lane, totals[v], count);
    }
}

INLINE void slide_lines(window_form form, const ig_tile *out, const ig_tap *taps, int count,
                        ig_area area)
{
    const int64_t most = (int64_t)WINDOW_VECTORS * LANES;
    for (int64_t line = 0; line < area.lines; line++) {
        char *to = out->data + line * out->pitch;
        int64_t lane = 0;
        for (; lane + most <= area.lanes; lane += most)
            slide(form, to, taps, taps + count, line, lane, WINDOW_VECTORS, LANES);
        for (; lane + LANES <= area.lanes; lane += LANES)
            slide(form, to, taps, taps + count, line, lane, 1, LANES);
        if (lane < area.lanes)
            slide(form, to, taps, taps + count, line, lane, 1, area.lanes & (LANES - 1));
    }
}

#define DEFINE_WINDOW(name, kind, is_half)                                             \
    ROUTINE void name(const ig_tile *out, const ig_tap *taps, int count, ig_area area) \
    {                                                                                  \
        slide_lines((window_form){kind, is_half}, out, taps, count, area);             \
    }

DEFINE_WINDOW(weigh_floats, IG_STENCIL_WEIGHTED_SUM, false)
DEFINE_WINDOW(sum_floats, IG_STENCIL_SUM, false)
DEFINE_WINDOW(max_floats, IG_STENCIL_MAX, false)
DEFINE_WINDOW(weigh_halves, IG_STENCIL_WEIGHTED_SUM, true)
DEFINE_WINDOW(sum_halves, IG_STENCIL_SUM, true)
DEFINE_WINDOW(max_halves, IG_STENCIL_MAX, true)

#endif
