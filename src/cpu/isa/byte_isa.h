/* The vector routines for quantised tensors. Processors differ in their integer dot products more
 * than in their floats, so these have instruction sets of their own. They are written once, in
 * byte_routines.h. */
#ifndef IG_CPU_ISA_BYTE_ISA_H
#define IG_CPU_ISA_BYTE_ISA_H

#include "cpu/isa/isa.h"

/* What is rounded, from the arguments x, y and z. */
typedef enum ig_quantizer_kind {
    IG_QUANTIZE_FLOATS, /* x * z */
    IG_QUANTIZE_SUMS,   /* float(x - y) * z, where x and y are int32 */
    IG_QUANTIZE_TERMS   /* float(x * multipliers[0] + y * multipliers[1] - excess) * z */
} ig_quantizer_kind;

/* Gives clamp(round(that) + zero, low, high), and 0 for a NaN. */
typedef struct ig_quantizer {
    ig_quantizer_kind kind;
    int32_t multipliers[2], excess;
    int32_t zero, low, high;
} ig_quantizer;

typedef struct ig_byte_isa {
    const char *name;
    int tile_rows, panel_n; /* the micro-kernel's register tile, M by N */
    /* The steps of K in a 32-bit word of each operand: 4 bytes, or 2 that are widened to int16. */
    int word_k;
    ingot_type left_type; /* that it multiplies by int8. With a word_k of 2, either type serves. */

    /* Sums are int32. The lanes of `a` are words, `b` is [K][panel_n] words, and `k` counts words.
     */
    void (*multiply)(const ig_panel_matmul *matmul);
    /* Bytes to int16, with adjacent lanes. */
    void (*widen)(const ig_tile *to, const ig_tile *from, ig_area area, bool is_signed);
    /* As an ig_map_fn, but the lanes of `out` may be bytes, as its step then says. */
    void (*quantize)(const ig_quantizer *q, const ig_tile *out, const ig_tile *args, ig_area area);
    /* Of uint8, with int16 weights and int32 results. */
    ig_stencil_fn stencils[IG_STENCIL_KINDS];
} ig_byte_isa;

/* The fastest that this processor has, with vectors no wider than those of `isa`. */
const ig_byte_isa *ig_byte_isa_beside(const ig_isa *isa);

extern const ig_byte_isa ig_bytes_baseline, ig_bytes_avx2, ig_bytes_avx_vnni, ig_bytes_avx512_vnni,
    ig_bytes_neon_dot;

#endif
