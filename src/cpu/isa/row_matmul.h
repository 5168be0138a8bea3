/* Matrix-vector kernels, which take one row of A at a time and read B in place, whatever its type.
 * Also dequantises weights into a panel, for matmuls with more rows. */
#ifndef IG_CPU_ISA_ROW_MATMUL_H
#define IG_CPU_ISA_ROW_MATMUL_H

#include "cpu/isa/maps.h"
#include "cpu/isa/matmul.h"

/* A single row alternates its K steps between this many accumulators for each vector of columns, to
 * hide the latency of the additions. */
enum { ROW_CHAINS = 2 };

INLINE void finish_row(const ig_panel_matmul *p, int64_t row, const vfloat totals[TILE_VECTORS])
{
    UNROLL
    for (ptrdiff_t v = 0; v < TILE_VECTORS; v++) {
        char *to = p->c.data + row * p->c.pitch + v * VECTOR_BYTES;
        store(to, p->adds ? totals[v] + load(to) : totals[v]);
    }
}

INLINE void add_line(vfloat accumulators[TILE_VECTORS], const char *a, const char *b, bool is_half)
{
    UNROLL
    for (int64_t v = 0; v < TILE_VECTORS; v++)
        accumulators[v] =
            mad(factor_at(a), load_floats(is_half, b, v * LANES, LANES), accumulators[v]);
}

INLINE void weigh_lines(const ig_panel_matmul *p, ptrdiff_t pitch, bool is_half)
{
    for (int64_t row = 0; row < p->m; row++) {
        const char *a = p->a.data + row * p->a.pitch;
        vfloat accumulators[ROW_CHAINS][TILE_VECTORS] = {0};
        int64_t step = 0;
        for (; step + ROW_CHAINS <= p->k; step += ROW_CHAINS) {
            prefetch((uintptr_t)p->upcoming + (uintptr_t)(step * pitch));
            UNROLL
            for (int i = 0; i < ROW_CHAINS; i++)
                add_line(accumulators[i], a + (step + i) * p->a.step, p->b + (step + i) * pitch,
                         is_half);
        }
        if (step < p->k)
            add_line(accumulators[0], a + step * p->a.step, p->b + step * pitch, is_half);
        UNROLL
        for (int v = 0; v < TILE_VECTORS; v++)
            accumulators[0][v] += accumulators[1][v];
        finish_row(p, row, accumulators[0]);
    }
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

INLINE void dot_lines(const ig_panel_matmul *p, ptrdiff_t pitch, bool is_half)
{
    for (int64_t row = 0; row < p->m; row++) {
        const char *a = p->a.data + row * p->a.pitch;
        float *c = (float *)(p->c.data + row * p->c.pitch);
        for (int64_t column = 0; column < p->n; column++) {
            const char *b = p->b + column * pitch;
            vfloat accumulators = splat(0);
            for (int64_t step = 0; step < p->k; step += LANES)
                accumulators =
                    mad(load(a + 4 * step), load_floats(is_half, b, step, LANES), accumulators);
            c[column] = fold_lanes(false, accumulators) + (p->adds ? c[column] : 0);
        }
    }
}

#define DEFINE_ROW_MATMUL(name, method, is_half)                 \
    ROUTINE void name(const ig_panel_matmul *p, ptrdiff_t pitch) \
    {                                                            \
        method(p, pitch, is_half);                               \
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
INLINE void multiply_fields(const ig_panel_matmul *p, const ig_integer_panel *b, int64_t row,
                            int bits)
{
    const int each = 32 / bits;
    const char *a = p->a.data + row * p->a.pitch;
    vfloat totals[TILE_VECTORS] = {0};
    ptrdiff_t at = 0;
    for (int64_t step = 0, block = 0; step < p->k; block++) {
        vfloat accumulators[ROW_CHAINS][TILE_VECTORS] = {0};
        for (int64_t end = ig_min(step + b->block, p->k); step < end; step += each) {
            prefetch((uintptr_t)p->upcoming + (uintptr_t)at);
            UNROLL
            for (int i = 0; i < each; i++, a += p->a.step) {
                vfloat *chain = accumulators[i % ROW_CHAINS];
                UNROLL
                for (ptrdiff_t v = 0; v < TILE_VECTORS; v++) {
                    vuint words = (vuint)load(b->words + at + v * VECTOR_BYTES);
                    vfloat steps =
                        field_minus_zero(words, bits, i, block_vector(b->zeros, block, v));
                    chain[v] = mad(factor_at(a), steps, chain[v]);
                }
            }
            at += PANEL_BYTES;
        }
        UNROLL
        for (int v = 0; v < TILE_VECTORS; v++)
            totals[v] = mad(accumulators[0][v] + accumulators[1][v],
                            block_vector(b->scales, block, v), totals[v]);
    }
    finish_row(p, row, totals);
}

ROUTINE void multiply_integers(const ig_panel_matmul *p, const ig_integer_panel *b)
{
    for (int64_t row = 0; row < p->m; row++) {
        if (b->bits == 4)
            multiply_fields(p, b, row, 4);
        else
            multiply_fields(p, b, row, 8);
    }
}

#endif
