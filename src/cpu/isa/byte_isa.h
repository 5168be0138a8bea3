/* The vector routines for quantised tensors. Processors differ in their integer dot products more
 * than in their floats, so these have instruction sets of their own. They are written once, in
 * byte_routines.h and byte_maps.h. */
#ifndef IG_CPU_ISA_BYTE_ISA_H
#define IG_CPU_ISA_BYTE_ISA_H

#include "cpu/isa/isa.h"

/* clamp(round(x) + zero, low, high), and 0 for a NaN. */
typedef struct ig_byte_rounding {
    int32_t zero, low, high;
} ig_byte_rounding;

/* What is rounded, from the arguments x, y, z and w. */
typedef enum ig_quantizer_kind {
    IG_QUANTIZE_FLOATS,    /* x * z, and the int32 y adds to the zero point */
    IG_QUANTIZE_QUOTIENTS, /* the same, with x / z */
    IG_QUANTIZE_SUMS,      /* float(x - y) * z, where x and y are int32 */
    IG_QUANTIZE_RESIDUAL   /* the same, and then its sum with the bytes w */
} ig_quantizer_kind;

static inline bool ig_quantizes_floats(ig_quantizer_kind kind)
{
    return kind == IG_QUANTIZE_FLOATS || kind == IG_QUANTIZE_QUOTIENTS;
}

enum { IG_QUANTIZER_ARGS = 4 };

/* float(steps * multipliers[0] + w * multipliers[1] - excess) * scale */
typedef struct ig_residual {
    uint32_t multipliers[2], excess;
    float scale;
    bool is_signed; /* of w */
    ig_byte_rounding rounding;
} ig_residual;

typedef struct ig_quantizer {
    ig_quantizer_kind kind;
    ig_byte_rounding first;
    ig_residual residual;
    const uint8_t *table; /* if set, each resulting byte is replaced by its entry */
} ig_quantizer;

/* The routines that gain nothing from a dot product of bytes, so that several sets share them. */
typedef struct ig_byte_maps {
    int lanes;
    /* The fast case of ig_quantize_tile: a line fills a vector, the lanes of `out`, x and w are
     * adjacent, and y and z are the same on every line. */
    void (*quantize)(const ig_quantizer *q, const ig_tile *out, const ig_tile *args, ig_area area);
    /* Of uint8, with int16 weights and int32 results. A scaled sum has none. */
    ig_stencil_fn stencils[IG_STENCIL_KINDS];
} ig_byte_maps;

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
    const ig_byte_maps *maps;
} ig_byte_isa;

enum { IG_MAX_BYTE_ISAS = 4 };

/* Those that this processor supports, the fastest first. Returns how many, at least one. */
size_t ig_byte_isa_list(const ig_byte_isa *isas[IG_MAX_BYTE_ISAS]);
/* The fastest of them with vectors no wider than those of `isa`. */
const ig_byte_isa *ig_byte_isa_beside(const ig_isa *isa);

/* `out` is bytes. The lanes of an argument are adjacent or repeated. */
void ig_quantize_tile(const ig_byte_maps *widest, const ig_quantizer *q, const ig_tile *out,
                      const ig_tile args[IG_QUANTIZER_ARGS], ig_area area);
/* Replaces each byte by its entry in the table, with vectors no wider than those of `maps`. */
void ig_look_up_bytes(const ig_byte_maps *maps, const uint8_t *table, ig_tile bytes, ig_area area);
/* What a stencil of ig_byte_maps does with lines that are too short for its vectors. */
void ig_slide_over_few_lanes(ig_stencil_kind kind, const ig_tile *out, const ig_tap *taps,
                             int count, ig_area area);

extern const ig_byte_maps ig_byte_maps_baseline, ig_byte_maps_avx2, ig_byte_maps_avx512;
extern const ig_byte_isa ig_bytes_baseline, ig_bytes_avx2, ig_bytes_avx_vnni, ig_bytes_avx512_vnni,
    ig_bytes_neon_dot;

#endif
