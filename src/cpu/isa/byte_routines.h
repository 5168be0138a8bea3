/* Fills in the ig_byte_isa table named ISA.
 *
 * The file of an instruction set defines TARGET, LANES, TILE_ROWS, TILE_VECTORS, WORD_K and
 * LEFT_TYPE, includes this, and defines the primitives that are declared first here. */
#ifndef IG_CPU_ISA_BYTE_ROUTINES_H
#define IG_CPU_ISA_BYTE_ROUTINES_H

#include <string.h>

#include "base/checked.h"
#include "cpu/isa/byte_isa.h"
#include "cpu/isa/vector_types.h"
#include "graph/quantizing.h"

/* Adds to each lane the dot product of its word of `a` and its word of `b`. Nothing saturates. */
INLINE vuint add_dots(vuint sums, vuint a, vuint b);
/* 2 * LANES bytes, as int16. */
INLINE vuint load_shorts(const char *from, bool is_signed);
/* The dot product of each lane's two int16. */
INLINE vuint multiply_pairs(vuint a, vuint b);
/* Pairs each int16 of `a` with that of `b`, in an order that store_zipped undoes. */
INLINE void zip(vuint a, vuint b, vuint pairs[2]);
INLINE void store_zipped(char *to, const vuint pairs[2]);
INLINE vuint larger_shorts(vuint a, vuint b);
/* For a NaN, any number. */
INLINE vfloat clamp(vfloat x, vfloat low, vfloat high);
INLINE void store_low_bytes(char *to, vuint x);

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

/* ---- Matmuls ---- */

enum { PANEL_BYTES = TILE_VECTORS * VECTOR_BYTES };

/* `rows` and `vectors` are constants, so that the accumulators become registers. */
INLINE void multiply_tile(const ig_panel_matmul *p, int64_t first, int rows, int vectors)
{
    const ptrdiff_t a_pitch = p->a.pitch, c_pitch = p->c.pitch;
    const char *a = p->a.data + first * a_pitch, *b = p->b, *end = b + p->k * PANEL_BYTES;
    char *c = p->c.data + first * c_pitch;
    vuint sums[TILE_ROWS][TILE_VECTORS], columns[TILE_VECTORS];
    UNROLL
    for (int row = 0; row < rows; row++) {
        UNROLL
        for (int v = 0; v < vectors; v++)
            sums[row][v] = (vuint){0};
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
        a += sizeof(uint32_t);
        b += PANEL_BYTES;
    } while (b != end);
    const bool adds = p->adds;
    UNROLL
    for (int row = 0; row < rows; row++, c += c_pitch) {
        UNROLL
        for (ptrdiff_t v = 0; v < vectors; v++) {
            char *to = c + v * VECTOR_BYTES;
            store_words(to, adds ? sums[row][v] + load_words(to) : sums[row][v]);
        }
    }
}

INLINE void multiply_rows(const ig_panel_matmul *p, int vectors)
{
    int64_t row = 0, fetched = 0;
    const int64_t share = p->upcoming_bytes / ig_max(p->m / TILE_ROWS, 2);
    for (int64_t due = share; row + TILE_ROWS <= p->m; row += TILE_ROWS, due += share) {
        for (; fetched < due; fetched += IG_CACHE_LINE)
            __builtin_prefetch(p->upcoming + fetched, 0, 2);
        multiply_tile(p, row, TILE_ROWS, vectors);
    }
    for (; row + 2 <= p->m; row += 2)
        multiply_tile(p, row, 2, vectors);
    if (row < p->m)
        multiply_tile(p, row, 1, vectors);
}

ROUTINE void multiply(const ig_panel_matmul *p)
{
    if (p->n <= TILE_VECTORS / 2 * LANES)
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

/* ---- Quantising ---- */

typedef struct quantizing {
    vuint multipliers[2], excess, shift;
    vfloat low, high;
    const char *at[3];
    ptrdiff_t advances[3]; /* 0 for an argument whose lanes are all the same */
} quantizing;

INLINE vuint quantize_vector(const quantizing *q, ig_quantizer_kind kind, const char *const at[3])
{
    vuint x = load_words(at[0]);
    if (kind == IG_QUANTIZE_SUMS)
        x -= load_words(at[1]);
    if (kind == IG_QUANTIZE_TERMS)
        x = x * q->multipliers[0] + load_words(at[1]) * q->multipliers[1] - q->excess;
    vfloat y = kind == IG_QUANTIZE_FLOATS ? (vfloat)x : __builtin_convertvector((vint)x, vfloat);
    y *= (vfloat)load_words(at[2]);
    x = (vuint)(clamp(y, q->low, q->high) + IG_ROUNDING_FLOAT) + q->shift;
    return kind == IG_QUANTIZE_FLOATS ? x & (vuint)(y == y)
                                      : x; /* NOLINT(misc-redundant-expression) */
}

/* For lines that are shorter than a vector. */
SHARED void quantize_short_line(const quantizing *q, ig_quantizer_kind kind, ig_tile to,
                                int64_t lanes)
{
    vuint args[3] = {0};
    for (int i = 0; i < 3; i++)
        memcpy(&args[i], q->at[i], (size_t)lanes * sizeof(uint32_t));
    vuint x = quantize_vector(
        q, kind, (const char *[]){(char *)&args[0], (char *)&args[1], (char *)&args[2]});
    for (int64_t lane = 0; lane < lanes; lane++) {
        uint32_t cell = x[lane];
        if (to.step == 1)
            to.data[lane] = (char)cell;
        else
            memcpy(to.data + lane * to.step, &cell, sizeof cell);
    }
}

/* The last vector may overlap the one before. */
INLINE void quantize_line(quantizing q, ig_quantizer_kind kind, char *to, int64_t lanes,
                          ptrdiff_t size)
{
    for (int64_t left = lanes; left > 0; left -= LANES, to += size * LANES) {
        if (__builtin_expect(left < LANES, false)) {
            to -= size * (LANES - left);
            for (int i = 0; i < 3; i++)
                q.at[i] -= q.advances[i] / LANES * (LANES - left);
        }
        vuint x = quantize_vector(&q, kind, q.at);
        if (size == 1)
            store_low_bytes(to, x);
        else
            store_words(to, x);
        for (int i = 0; i < 3; i++)
            q.at[i] += q.advances[i];
    }
}

INLINE void quantize_lines(const ig_quantizer *how, ig_quantizer_kind kind, ig_tile to,
                           const ig_tile *args, ig_area area)
{
    const vuint none = {0};
    const ig_tile from[] = {args[0], args[1], args[2]};
    vuint repeats[3];
    quantizing q = {
        .multipliers = {none + (uint32_t)how->multipliers[0], none + (uint32_t)how->multipliers[1]},
        .excess = none + (uint32_t)how->excess,
        .shift = none + ((uint32_t)how->zero - ig_float_bits(IG_ROUNDING_FLOAT)),
        .low = (vfloat)none + (float)(how->low - how->zero),
        .high = (vfloat)none + (float)(how->high - how->zero)};
    for (int64_t line = 0; line < area.lines; line++, to.data += to.pitch) {
        UNROLL
        for (int i = 0; i < 3; i++) {
            const char *first = from[i].data + line * from[i].pitch;
            if (from[i].step == 0 && (line == 0 || from[i].pitch != 0))
                repeats[i] = repeat_word(first);
            q.at[i] = from[i].step ? first : (const char *)&repeats[i];
            q.advances[i] = from[i].step ? VECTOR_BYTES : 0;
        }
        if (area.lanes < LANES) {
            quantizing copy = q; /* or all of it would have to stay in memory */
            quantize_short_line(&copy, kind, to, area.lanes);
        } else if (to.step == 1) {
            quantize_line(q, kind, to.data, area.lanes, 1);
        } else {
            quantize_line(q, kind, to.data, area.lanes, sizeof(uint32_t));
        }
    }
}

ROUTINE void quantize(const ig_quantizer *q, const ig_tile *out, const ig_tile *args, ig_area area)
{
    if (q->kind == IG_QUANTIZE_SUMS)
        quantize_lines(q, IG_QUANTIZE_SUMS, *out, args, area);
    else if (q->kind == IG_QUANTIZE_TERMS)
        quantize_lines(q, IG_QUANTIZE_TERMS, *out, args, area);
    else
        quantize_lines(q, IG_QUANTIZE_FLOATS, *out, args, area);
}

/* ---- Sliding windows ---- */

enum { WINDOW_LANES = 2 * LANES, WINDOW_LINES = 3 };

/* Two taps share each multiplication, and the lines share the weights. */
INLINE void weigh_lines(const ig_tile *out, const ig_tap *taps, int count, int64_t line,
                        int64_t lane, int lines)
{
    vuint totals[WINDOW_LINES][2] = {0}, weights[2], pairs[2];
    for (const ig_tap *tap = taps, *end = taps + count; tap < end; tap += 2) {
        const ig_tap *next = tap + 1 < end ? tap + 1 : tap;
        zip(load_words(tap->weights + 2 * lane),
            next != tap ? load_words(next->weights + 2 * lane) : (vuint){0}, weights);
        const char *x = tap->source + line * tap->pitch + lane;
        const char *y = next->source + line * next->pitch + lane;
        UNROLL
        for (int i = 0; i < lines; i++) {
            zip(load_shorts(x + i * tap->pitch, false), load_shorts(y + i * next->pitch, false),
                pairs);
            totals[i][0] += multiply_pairs(pairs[0], weights[0]);
            totals[i][1] += multiply_pairs(pairs[1], weights[1]);
        }
    }
    UNROLL
    for (int i = 0; i < lines; i++)
        store_zipped(out->data + (line + i) * out->pitch + 4 * lane, totals[i]);
}

/* A window has too few taps for a sum of bytes to pass 16 bits. */
INLINE void pool_line(ig_stencil_kind kind, const ig_tile *out, const ig_tap *taps, int count,
                      int64_t line, int64_t lane)
{
    vuint total = {0}, pairs[2];
    for (const ig_tap *tap = taps; tap != taps + count; tap++) {
        vuint x = load_shorts(tap->source + line * tap->pitch + lane, false);
        total = kind == IG_STENCIL_MAX ? larger_shorts(total, x) : total + x;
    }
    zip(total, (vuint){0}, pairs);
    store_zipped(out->data + line * out->pitch + 4 * lane, pairs);
}

SHARED void slide_short_lines(ig_stencil_kind kind, const ig_tile *out, const ig_tap *taps,
                              int count, ig_area area)
{
    for (int64_t line = 0; line < area.lines; line++) {
        for (int64_t lane = 0; lane < area.lanes; lane++) {
            int32_t total = 0;
            for (const ig_tap *tap = taps; tap != taps + count; tap++) {
                int32_t x = (uint8_t)tap->source[line * tap->pitch + lane];
                int16_t weight = 1;
                if (kind == IG_STENCIL_WEIGHTED_SUM)
                    memcpy(&weight, tap->weights + 2 * lane, sizeof weight);
                total = kind == IG_STENCIL_MAX ? (int32_t)ig_max(total, x) : total + x * weight;
            }
            memcpy(out->data + line * out->pitch + 4 * lane, &total, sizeof total);
        }
    }
}

/* The last vectors of a line may overlap those before. */
INLINE void slide(ig_stencil_kind kind, const ig_tile *out, const ig_tap *taps, int count,
                  ig_area area)
{
    if (area.lanes < WINDOW_LANES) {
        slide_short_lines(kind, out, taps, count, area);
        return;
    }
    for (int64_t line = 0, lines; line < area.lines; line += lines) {
        lines =
            kind == IG_STENCIL_WEIGHTED_SUM && line + WINDOW_LINES <= area.lines ? WINDOW_LINES : 1;
        for (int64_t next = 0; next < area.lanes; next += WINDOW_LANES) {
            int64_t lane = ig_min(next, area.lanes - WINDOW_LANES);
            if (kind != IG_STENCIL_WEIGHTED_SUM)
                pool_line(kind, out, taps, count, line, lane);
            else if (lines == 1)
                weigh_lines(out, taps, count, line, lane, 1);
            else
                weigh_lines(out, taps, count, line, lane, WINDOW_LINES);
        }
    }
}

#define DEFINE_WINDOW(name, kind)                                                      \
    ROUTINE void name(const ig_tile *out, const ig_tap *taps, int count, ig_area area) \
    {                                                                                  \
        slide(kind, out, taps, count, area);                                           \
    }

DEFINE_WINDOW(weigh_bytes, IG_STENCIL_WEIGHTED_SUM)
DEFINE_WINDOW(sum_bytes, IG_STENCIL_SUM)
DEFINE_WINDOW(max_bytes, IG_STENCIL_MAX)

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
    .quantize = quantize,
    .stencils = {weigh_bytes, sum_bytes, max_bytes},
};

#endif
