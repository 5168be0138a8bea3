/* The micro-kernels of matmuls, which keep their accumulators in registers. */
#ifndef IG_CPU_ISA_MATMUL_H
#define IG_CPU_ISA_MATMUL_H

#include "cpu/isa/folds.h"

enum { PANEL_COLUMNS = TILE_VECTORS * LANES, PANEL_BYTES = TILE_VECTORS * VECTOR_BYTES };
/* Unrolled further, the loop runs out of registers and loses a tenth of its speed. */
enum { K_UNROLL = 2 };
enum { ROWS_AHEAD = 2 * TILE_ROWS }; /* that a finish fetches */

/* The state of a matmul between its tiles of rows. A tile writes clamp(bias + sums + addends). */
typedef struct row_tile {
    int64_t row;
    uintptr_t upcoming, upcoming_step;
    const char *bias;
    ig_tile addends[2], out;
    int addend_count;
    const ig_finish *bounds; /* null for no clamp */
} row_tile;

/* The address may lie past the end of a tensor. */
INLINE void prefetch(uintptr_t address)
{
    __builtin_prefetch((const void *)address, 0, 2); /* NOLINT(performance-no-int-to-ptr) */
}

INLINE void prefetch_near(uintptr_t address)
{
    __builtin_prefetch((const void *)address); /* NOLINT(performance-no-int-to-ptr) */
}

INLINE vfloat factor_at(const char *a)
{
    float factor;
    memcpy(&factor, a, sizeof factor);
    return splat(factor);
}

/* Each row's factor is `step` bytes from its start. */
INLINE void add_outer_product(vfloat accumulators[TILE_ROWS][TILE_VECTORS], int rows, int vectors,
                              const char *const *starts, ptrdiff_t step, const char *b)
{
    vfloat columns[TILE_VECTORS];
    UNROLL
    for (ptrdiff_t v = 0; v < vectors; v++)
        columns[v] = load(b + v * VECTOR_BYTES);
    UNROLL
    for (int row = 0; row < rows; row++) {
        vfloat factor = factor_at(starts[row] + step);
        UNROLL
        for (int v = 0; v < vectors; v++)
            accumulators[row][v] = mad(factor, columns[v], accumulators[row][v]);
    }
}

INLINE void end_tile(vfloat accumulators[TILE_ROWS][TILE_VECTORS], const row_tile *tile, int rows,
                     int vectors)
{
    for (const ig_tile *addend = tile->addends; addend < tile->addends + tile->addend_count;
         addend++) {
        const char *from = addend->data;
        UNROLL
        for (int row = 0; row < rows; row++, from += addend->pitch) {
            UNROLL
            for (ptrdiff_t v = 0; v < vectors; v++)
                accumulators[row][v] += load(from + v * VECTOR_BYTES);
        }
    }
    if (tile->bounds) {
        UNROLL
        for (int row = 0; row < rows; row++) {
            UNROLL
            for (int v = 0; v < vectors; v++)
                accumulators[row][v] =
                    between(accumulators[row][v], tile->bounds->low, tile->bounds->high);
        }
    }
    const ptrdiff_t pitch = tile->out.pitch;
    char *to = tile->out.data;
    UNROLL
    for (int row = 0; row < rows; row++, to += pitch) {
        UNROLL
        for (ptrdiff_t v = 0; v < vectors; v++)
            store(to + v * VECTOR_BYTES, accumulators[row][v]);
    }
}

/* The last three arguments are constants, so that the accumulators become registers. Earlier sums
 * are added last: a long sum is then a sum of short ones, which is more accurate. */
INLINE void multiply_tile(const ig_panel_matmul *p, row_tile *tile, int rows, int vectors,
                          bool has_offsets)
{
    vfloat accumulators[TILE_ROWS][TILE_VECTORS];
    const char *starts[TILE_ROWS], *b = p->b;
    UNROLL
    for (int row = 0; row < rows; row++) {
        starts[row] = p->a.data + (has_offsets ? p->row_offsets[ig_min(tile->row + row, p->m - 1)]
                                               : (tile->row + row) * p->a.pitch);
        UNROLL
        for (ptrdiff_t v = 0; v < vectors; v++)
            accumulators[row][v] = load(tile->bias + v * VECTOR_BYTES);
    }
    const ptrdiff_t a_step = p->a.step;
    const int64_t *offset = p->step_offsets;
    const char *end = b + p->k / K_UNROLL * K_UNROLL * PANEL_BYTES;
    uintptr_t upcoming = tile->upcoming, upcoming_step = tile->upcoming_step;
    ptrdiff_t step = 0;
    for (; b != end; upcoming += upcoming_step) {
        prefetch(upcoming);
        UNROLL
        for (int i = 0; i < K_UNROLL; i++, step += a_step, b += PANEL_BYTES)
            add_outer_product(accumulators, rows, vectors, starts, has_offsets ? *offset++ : step,
                              b);
    }
    tile->upcoming = upcoming;
    if (p->k % K_UNROLL != 0)
        add_outer_product(accumulators, rows, vectors, starts, has_offsets ? *offset : step, b);
    end_tile(accumulators, tile, rows, vectors);
}

#define DEFINE_WIDTHS(name, rows, has_offsets)                         \
    ROUTINE void name##_full(const ig_panel_matmul *p, row_tile *tile) \
    {                                                                  \
        multiply_tile(p, tile, rows, TILE_VECTORS, has_offsets);       \
    }                                                                  \
    ROUTINE void name##_half(const ig_panel_matmul *p, row_tile *tile) \
    {                                                                  \
        multiply_tile(p, tile, rows, TILE_VECTORS / 2, has_offsets);   \
    }
#define DEFINE_TILES(rows) DEFINE_WIDTHS(multiply_##rows, rows, false)
#define LIST_TILES(rows) {multiply_##rows##_full, multiply_##rows##_half},

#if TILE_ROWS == 6
#define FOR_EACH_HEIGHT(X) X(1) X(2) X(3) X(4) X(5) X(6)
#else
#define FOR_EACH_HEIGHT(X) X(1) X(2) X(3) X(4) X(5) X(6) X(7) X(8)
#endif

FOR_EACH_HEIGHT(DEFINE_TILES)
DEFINE_WIDTHS(convolve_tall, TILE_ROWS, true)
DEFINE_WIDTHS(convolve_short, TILE_ROWS / 2, true)

/* Finishes `count` columns of a tile's sums, which are `at` bytes into its rows. */
INLINE void finish_column(const ig_finish *finish, const row_tile *tile, int64_t rows, ptrdiff_t at,
                          int64_t count)
{
    const ig_finish f = *finish;
    const vfloat bias = f.bias ? load_some(f.bias + at, count) : splat(-0.0F);
    const vfloat slopes = f.slopes ? load_some(f.slopes + at, count) : bias;
    const ptrdiff_t pitch = tile->out.pitch;
    const char *from = tile->out.data + at;
    for (int64_t row = tile->row, end = row + rows; row < end; row++, from += pitch) {
        vfloat x = load(from) + bias;
        if (f.addend.data)
            x += load_some(f.addend.data + row * f.addend.pitch + at, count);
        if (f.slopes)
            x = leak(x, slopes);
        store_some(f.out.data + row * f.out.pitch + at, between(x, f.low, f.high), count);
    }
}

/* By fields, since the processor stalls on a copy of a struct that was just written. */
INLINE void point_at_row(ig_tile *to, const ig_tile *from, int64_t row)
{
    to->data = from->data + row * from->pitch;
    to->pitch = from->pitch;
}

INLINE void prefetch_rows(const ig_tile *tile, int64_t first)
{
    uintptr_t at = (uintptr_t)tile->data + (uintptr_t)(first * tile->pitch);
    UNROLL
    for (int row = 0; row < TILE_ROWS; row++, at += (uintptr_t)tile->pitch) {
        UNROLL
        for (uintptr_t line = 0; line < PANEL_BYTES; line += IG_CACHE_LINE)
            prefetch_near(at + line);
    }
}

/* Evenly spaced rows are shared evenly among the tiles, since a tile of one or two has too few
 * accumulators to keep the arithmetic units busy. A whole tile is finished in its registers, and
 * any other from `c`. */
ROUTINE void multiply(const ig_panel_matmul *p)
{
    typedef void (*tile_fn)(const ig_panel_matmul *, row_tile *);
    static const tile_fn by_height[TILE_ROWS][2] = {FOR_EACH_HEIGHT(LIST_TILES)};
    static const tile_fn with_offsets[2][2] = {{convolve_short_full, convolve_short_half},
                                               {convolve_tall_full, convolve_tall_half}};
    static const vfloat zeros[TILE_VECTORS];
    const ig_finish *f = p->finish;
    const bool is_half = p->n <= PANEL_COLUMNS / 2;
    const bool has_whole_vectors = f && !f->slopes && p->n == PANEL_COLUMNS >> is_half;
    const int64_t tiles = ig_ceil_div(p->m, TILE_ROWS), height = p->m / tiles,
                  taller = p->m % tiles;
    const int64_t step = ig_ceil_div(p->upcoming_bytes * K_UNROLL, tiles * p->k);
    row_tile tile;
    tile.row = 0;
    tile.upcoming = (uintptr_t)p->upcoming;
    tile.upcoming_step = (uintptr_t)ig_min(step, IG_CACHE_LINE);
    for (int64_t i = 0, rows; i < tiles; i++, tile.row += rows) {
        rows = p->row_offsets ? ig_min(TILE_ROWS, p->m - tile.row) : height + (i < taller);
        const bool finishes = has_whole_vectors && (!p->row_offsets || rows % (TILE_ROWS / 2) == 0);
        /* Sums that are finished at once all pass through the same few lines of the cache. */
        point_at_row(&tile.out, &p->c, !f || p->adds ? tile.row : 0);
        point_at_row(tile.addends, &p->c, tile.row);
        tile.addend_count = p->adds;
        tile.bias = finishes && f->bias ? f->bias : (const char *)zeros;
        tile.bounds = finishes ? f : NULL;
        if (f)
            prefetch_rows(&f->out, tile.row + ROWS_AHEAD);
        if (f && f->addend.data)
            prefetch_rows(&f->addend, tile.row + ROWS_AHEAD);
        if (finishes)
            point_at_row(&tile.out, &f->out, tile.row);
        if (finishes && f->addend.data)
            point_at_row(&tile.addends[tile.addend_count++], &f->addend, tile.row);
        (p->row_offsets ? with_offsets[rows > TILE_ROWS / 2] : by_height[rows - 1])[is_half](p,
                                                                                             &tile);
        if (!f || finishes)
            continue;
        int64_t column = 0;
        for (; column + LANES <= p->n; column += LANES)
            finish_column(f, &tile, rows, 4 * column, LANES);
        if (column < p->n)
            finish_column(f, &tile, rows, 4 * column, p->n % LANES);
    }
}

INLINE vfloat load_floats(bool is_half, const char *from, int64_t first, int64_t count)
{
    if (!is_half)
        return load_some(from + 4 * first, count);
    vushort bits = {0};
    memcpy(&bits, from + 2 * first, 2 * (size_t)count);
    return from_half(bits);
}

#endif
