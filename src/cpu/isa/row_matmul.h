/* Matmul kernels for a few rows of A, which read B in place, whatever its type. Also dequantises
 * weights into a panel, for matmuls with more rows. */
#ifndef IG_CPU_ISA_ROW_MATMUL_H
#define IG_CPU_ISA_ROW_MATMUL_H

#include "cpu/isa/maps.h"
#include "cpu/isa/matmul.h"

/* A kernel takes one row, or IG_ROWS_AT_ONCE that share each load of B. A single row alternates its
 * K steps between ROW_CHAINS accumulators, to hide the latency of the additions. */
enum { ROW_CHAINS = 2 };
/* How far ahead of a matrix's lines to prefetch. */
enum { LINES_AHEAD = 32 };

typedef vfloat row_sums[IG_ROWS_AT_ONCE][TILE_VECTORS];

/* Where there are too few rows, the last is repeated. */
INLINE void find_rows(const ig_panel_matmul *p, int64_t first, int rows, const char **a)
{
    UNROLL
    for (int row = 0; row < rows; row++)
        a[row] = p->a.data + ig_min(first + row, p->m - 1) * p->a.pitch;
}

INLINE void finish_vector(const ig_panel_matmul *p, int64_t row, int64_t column, vfloat totals)
{
    char *to = p->c.data + row * p->c.pitch + column * (ptrdiff_t)sizeof(float);
    store(to, p->adds ? totals + load(to) : totals);
}

INLINE void finish_rows(const ig_panel_matmul *p, int64_t first, int rows, row_sums totals)
{
    UNROLL
    for (int row = 0; row < rows; row++) {
        UNROLL
        for (int64_t v = 0; v < TILE_VECTORS; v++) {
            if (first + row < p->m)
                finish_vector(p, first + row, v * LANES, totals[row][v]);
        }
    }
}

INLINE void prefetch_bytes(const char *from, ptrdiff_t ahead, int bytes)
{
    UNROLL
    for (int at = 0; at < bytes; at += IG_CACHE_LINE)
        prefetch((uintptr_t)from + (uintptr_t)(ahead + at));
}

INLINE void add_line(vfloat accumulators[TILE_VECTORS], const char *a, const char *b, bool is_half)
{
    UNROLL
    for (int64_t v = 0; v < TILE_VECTORS; v++)
        accumulators[v] =
            mad(factor_at(a), load_floats(is_half, b, v * LANES, LANES), accumulators[v]);
}

INLINE void weigh_lines(const ig_panel_matmul *p, ptrdiff_t pitch, bool is_half, int64_t first,
                        int rows)
{
    const int chains = rows == 1 ? ROW_CHAINS : 1;
    const char *a[IG_ROWS_AT_ONCE], *b = p->b;
    const ptrdiff_t ahead = (intptr_t)p->upcoming - (intptr_t)b, a_step = p->a.step;
    find_rows(p, first, rows, a);
    row_sums sums = {0};
    int64_t step = 0;
    for (; step + chains <= p->k; step += chains) {
        UNROLL
        for (int i = 0; i < chains; i++, b += pitch) {
            prefetch_bytes(b, ahead + LINES_AHEAD * pitch, PANEL_BYTES >> is_half);
            prefetch_bytes(b, LINES_AHEAD * pitch, PANEL_BYTES >> is_half);
            UNROLL
            for (int row = 0; row < rows; row++)
                add_line(sums[row + i], a[row] + (step + i) * a_step, b, is_half);
        }
    }
    if (chains > 1 && step < p->k)
        add_line(sums[0], a[0] + step * a_step, b, is_half);
    UNROLL
    for (int v = 0; v < TILE_VECTORS; v++)
        sums[0][v] = chains > 1 ? sums[0][v] + sums[1][v] : sums[0][v];
    finish_rows(p, first, rows, sums);
}

/* `count` is a constant, so that the accumulators become registers. */
INLINE void weigh_some_panels(char *c, const char *a, const char *b, int64_t k, int count)
{
    vfloat accumulators[IG_PANELS_AT_ONCE][TILE_VECTORS] = {0};
    for (int64_t step = 0; step < k; step++, a += sizeof(float), b += PANEL_BYTES) {
        UNROLL
        for (int i = 0; i < count; i++)
            add_line(accumulators[i], a, b + i * k * PANEL_BYTES, false);
    }
    UNROLL
    for (ptrdiff_t v = 0; v < (ptrdiff_t)count * TILE_VECTORS; v++)
        store(c + v * VECTOR_BYTES, accumulators[v / TILE_VECTORS][v % TILE_VECTORS]);
}

ROUTINE void weigh_panels(char *c, const char *a, const char *b, int64_t k, int64_t count)
{
    if (count == 1)
        weigh_some_panels(c, a, b, k, 1);
    else if (count == 2)
        weigh_some_panels(c, a, b, k, 2);
    else if (count == 3)
        weigh_some_panels(c, a, b, k, 3);
    else
        weigh_some_panels(c, a, b, k, IG_PANELS_AT_ONCE);
}

/* Lane i of the result is the sum of the lanes of parts[i]. */
SHARED vfloat sum_each(const vfloat parts[LANES])
{
    vfloat sums[LANES / 2];
    UNROLL
    for (ptrdiff_t i = 0; i < LANES / 2; i++)
        sums[i] = add_pairs(parts[2 * i], parts[2 * i + 1]);
    UNROLL
    for (ptrdiff_t i = 0; i < LANES / 2 - 1; i++) /* as a queue: take two, and add one */
        sums[i] = add_pairs(sums[2 * i % (LANES / 2)], sums[(2 * i + 1) % (LANES / 2)]);
    return sums[LANES / 2 - 2];
}

INLINE void dot_lines(const ig_panel_matmul *p, ptrdiff_t pitch, bool is_half, int64_t first,
                      int rows)
{
    const char *a[IG_ROWS_AT_ONCE], *b = p->b;
    find_rows(p, first, rows, a);
    vfloat parts[IG_ROWS_AT_ONCE][LANES];
    for (int64_t column = 0; column < p->n; column += LANES) {
        for (int lane = 0; lane < LANES; lane++, b += pitch) {
            vfloat sums[IG_ROWS_AT_ONCE] = {0};
            const int64_t k = column + lane < p->n ? p->k : 0;
            for (int64_t step = 0; step < k; step += PANEL_COLUMNS) {
                prefetch_bytes(b + (4 * step >> is_half), LINES_AHEAD * pitch,
                               PANEL_BYTES >> is_half);
                UNROLL
                for (int64_t at = 0; at < PANEL_COLUMNS; at += LANES) {
                    const vfloat line = load_floats(is_half, b, step + at, LANES);
                    UNROLL
                    for (int row = 0; row < rows; row++)
                        sums[row] = mad(load(a[row] + 4 * (step + at)), line, sums[row]);
                }
            }
            UNROLL
            for (int row = 0; row < rows; row++)
                parts[row][lane] = sums[row];
        }
        for (int row = 0; row < rows && first + row < p->m; row++)
            finish_vector(p, first + row, column, sum_each(parts[row]));
    }
}

#define FOR_ROWS(p, method, ...)                                        \
    for (int64_t first = 0; first < (p)->m; first += IG_ROWS_AT_ONCE) { \
        if (first + 1 == (p)->m)                                        \
            method(p, __VA_ARGS__, first, 1);                           \
        else                                                            \
            method(p, __VA_ARGS__, first, IG_ROWS_AT_ONCE);             \
    }

#define DEFINE_ROW_MATMUL(name, method, is_half)                 \
    ROUTINE void name(const ig_panel_matmul *p, ptrdiff_t pitch) \
    {                                                            \
        FOR_ROWS(p, method, pitch, is_half)                      \
    }

DEFINE_ROW_MATMUL(weigh_float_lines, weigh_lines, false)
DEFINE_ROW_MATMUL(weigh_half_lines, weigh_lines, true)
DEFINE_ROW_MATMUL(dot_float_lines, dot_lines, false)
DEFINE_ROW_MATMUL(dot_half_lines, dot_lines, true)

/* ---- Integers ---- */

/* Field `i` of each word, less the zero point. The multiply-add that subtracts also stands in for
 * a shift, and is exact. */
INLINE vfloat field_minus_zero(vuint words, int bits, int i, vfloat zero)
{
    int shift = bits * i % 16;
    vuint field = words >> (bits * i - shift) & ((1U << bits) - 1) << shift;
    return mad(__builtin_convertvector((vint)field, vfloat), splat(1.0F / (float)(1 << shift)),
               -zero);
}

INLINE vfloat block_vector(ig_tile lines, int64_t block, ptrdiff_t v)
{
    return load(lines.data + block * lines.pitch + v * VECTOR_BYTES);
}

INLINE void expand_fields(char *to, const ig_integer_panel b, int64_t k, int bits)
{
    const int each = 32 / bits;
    const char *from = b.words;
    for (int64_t step = 0, block = 0; step < k; block++) {
        for (int64_t end = ig_min(step + b.block, k); step < end; step += each) {
            for (ptrdiff_t v = 0; v < TILE_VECTORS; v++, from += VECTOR_BYTES) {
                vuint words = (vuint)load(from);
                vfloat zero = block_vector(b.zeros, block, v);
                vfloat scale = block_vector(b.scales, block, v);
                UNROLL
                for (int i = 0; i < each; i++)
                    store(to + (step + i) * PANEL_BYTES + v * VECTOR_BYTES,
                          field_minus_zero(words, bits, i, zero) * scale);
            }
        }
    }
}

ROUTINE void expand_integers(char *panel, const ig_integer_panel *b, int64_t k)
{
    if (b->bits == 4)
        expand_fields(panel, *b, k, 4);
    else
        expand_fields(panel, *b, k, 8);
}

/* A block's sum is scaled once. */
INLINE void multiply_fields(const ig_panel_matmul *p, const ig_integer_panel *b, int bits,
                            int64_t first, int rows)
{
    const int each = 32 / bits, chains = rows == 1 ? ROW_CHAINS : 1;
    const char *a[IG_ROWS_AT_ONCE], *words = b->words;
    const ptrdiff_t ahead = p->upcoming - words;
    find_rows(p, first, rows, a);
    row_sums totals = {0};
    for (int64_t step = 0, block = 0; step < p->k; block++) {
        row_sums sums = {0};
        prefetch_bytes(b->upcoming_scales, block * b->scales.pitch, PANEL_BYTES);
        for (int64_t end = ig_min(step + b->block, p->k); step < end; step += each) {
            prefetch_bytes(words, ahead, PANEL_BYTES);
            UNROLL
            for (int i = 0; i < each; i++) {
                UNROLL
                for (ptrdiff_t v = 0; v < TILE_VECTORS; v++) {
                    const vfloat weights =
                        field_minus_zero((vuint)load(words + v * VECTOR_BYTES), bits, i,
                                         block_vector(b->zeros, block, v));
                    UNROLL
                    for (int row = 0; row < rows; row++) {
                        vfloat *sum = &sums[row + i % chains][v];
                        *sum = mad(factor_at(a[row] + 4 * (step + i)), weights, *sum);
                    }
                }
            }
            words += PANEL_BYTES;
        }
        UNROLL
        for (int row = 0; row < rows; row++) {
            UNROLL
            for (int v = 0; v < TILE_VECTORS; v++)
                totals[row][v] = mad(chains > 1 ? sums[0][v] + sums[1][v] : sums[row][v],
                                     block_vector(b->scales, block, v), totals[row][v]);
        }
    }
    finish_rows(p, first, rows, totals);
}

ROUTINE void multiply_integers(const ig_panel_matmul *p, const ig_integer_panel *b)
{
    if (b->bits == 4) {
        FOR_ROWS(p, multiply_fields, b, 4)
    } else {
        FOR_ROWS(p, multiply_fields, b, 8)
    }
}

#endif
