/* The vector routines, which are written once (see routines.h) and compiled for each instruction
 * set. They know nothing of groups: only tiles of memory, at any alignment. */
#ifndef IG_CPU_ISA_ISA_H
#define IG_CPU_ISA_ISA_H

#include "graph/scalar.h"

enum { IG_CACHE_LINE = 64 };

/* A 2D view of memory, as lines of elements. The elements of a line are called lanes, because they
 * map to SIMD lanes. A pitch of 0 repeats one line, and a step of 0 repeats one lane. */
typedef struct ig_tile {
    char *data;
    ptrdiff_t pitch; /* bytes from a line to the next */
    ptrdiff_t step;  /* bytes from a lane to the next */
} ig_tile;

typedef struct ig_area {
    int64_t lines, lanes;
} ig_area;

/* The lanes of `out` are adjacent, and those of an argument are adjacent or repeated. `out` may be
 * one of the arguments. A bool takes 32 bits. */
typedef void (*ig_map_fn)(const ig_tile *out, const ig_tile *args, ig_area area);

/* What becomes of a matmul's sums: out = clamp(leak(sum + bias + addend)). Each part starts at the
 * first sum, and all but `out` may be null. */
typedef struct ig_finish {
    ig_tile out, addend;
    const char *bias, *slopes; /* one for each column */
    float low, high;
} ig_finish;

/* The arguments of the matmul micro-kernel: c = a * b or c += a * b in float32, for one panel of
 * columns. It reads the panel's whole width in `b`, and may write the whole width in `c`. */
typedef struct ig_panel_matmul {
    ig_tile a;     /* a line for each row, and a lane for each step of K */
    const char *b; /* [K][panel_n] */
    ig_tile c;
    int64_t m, n, k;
    bool adds;
    const char *upcoming; /* memory to bring into the cache meanwhile */
    int64_t upcoming_bytes;
    /* If set, an element of `a` is at the sum of its row's and its step's bytes from `a.data`, and
     * `c` must have room for whole tiles of rows. */
    const int64_t *row_offsets, *step_offsets;
    const ig_finish *finish; /* if set, `c` does not keep the sums */
} ig_panel_matmul;

/* Such a matmul for a few rows, where the lines of `b` are `pitch` bytes apart. */
typedef void (*ig_row_matmul_fn)(const ig_panel_matmul *matmul, ptrdiff_t pitch);

/* A panel of weights that are (integer - zero) * scale. */
typedef struct ig_integer_panel {
    /* [K * bits / 32][panel_n] uint32. Each packs consecutive K steps, from its low bits up. */
    const char *words;
    int bits;                    /* 4 or 8 */
    ig_tile zeros, scales;       /* a line of float32 for each block */
    int64_t block;               /* steps of K, in whole words */
    const char *upcoming_scales; /* to bring into the cache meanwhile */
} ig_integer_panel;

/* One position in a sliding window. The lanes of both operands are adjacent. */
typedef struct ig_tap {
    const char *source, *weights;
    ptrdiff_t pitch; /* of the source; every line has the same weights */
} ig_tap;

typedef enum ig_stencil_kind {
    IG_STENCIL_WEIGHTED_SUM,
    IG_STENCIL_SUM,
    IG_STENCIL_MAX,
    IG_STENCIL_SCALED_SUM, /* a tap has one weight for all the lanes */
    IG_STENCIL_KINDS
} ig_stencil_kind;

typedef struct ig_window_job {
    ig_tile out;
    ig_area area;
    const ig_tap *taps;
    int tap_count;
    /* If above 1, the taps of float32 come in runs of this many, each a line after the one before.
     */
    int run;
    /* Only for a weighted sum of float32, and both or neither: a float to add for each lane, and
     * the lower and the upper bound of the results. */
    const char *bias, *bounds;
} ig_window_job;

typedef void (*ig_stencil_fn)(const ig_window_job *job);

/* A gather of one vector of 32-bit elements for each line, from tensor[starts[line] +
 * offsets[lane]]. */
typedef struct ig_shuffle {
    ig_tile to;
    const char *tensor, *offsets; /* the second are int64 */
    const int64_t *starts;
    int64_t lines;
} ig_shuffle;

/* What each line adds up: for each of `count` taps, the float32 from an address on, times a weight.
 * A negative address adds nothing. */
typedef struct ig_gathered_taps {
    const char *tensor;
    const int32_t *addresses; /* by tap and line, as the weights are */
    const float *weights;
    int64_t count, pitch;
} ig_gathered_taps;

/* A square of float32 tiles, whose lanes are adjacent. The strides are in bytes. */
typedef struct ig_grid {
    char *data;
    ptrdiff_t down, across, pitch;
} ig_grid;

/* Enough that a single row has the accumulators to keep the arithmetic units busy. */
enum { IG_PANELS_AT_ONCE = 4 };
/* The rows that share each load in a matmul that reads B in place. */
enum { IG_ROWS_AT_ONCE = 4 };

enum { IG_TYPE_COUNT = INGOT_UINT64 + 1 };

enum { IG_MAX_MAP_ARGS = 5 };

/* Operations on float32 that share a pass, of the arguments x, y, z, u and v. Each rounds as it
 * would alone. A clamp takes one more argument, which points to its lower and its upper bound. */
typedef enum ig_chain {
    IG_CHAIN_MUL_ADD, /* x * y + z, and likewise for those with no comment */
    IG_CHAIN_ADD_MUL,
    IG_CHAIN_SUB_MUL,
    IG_CHAIN_MUL_MUL,
    IG_CHAIN_SUB_SQUARE,
    IG_CHAIN_SUB_EXP,
    IG_CHAIN_MUL_ERF,
    IG_CHAIN_SIGMOID_MUL,
    IG_CHAIN_ADD_CLAMP,
    IG_CHAIN_MUL_ADD_CLAMP,
    IG_CHAIN_ADD_MUL_MUL,
    IG_CHAIN_GELU,                /* (erf(x * y) + z) * u * v */
    IG_CHAIN_NORMALISE,           /* (x - y) * z * u + v */
    IG_CHAIN_SUB_FLOAT,           /* float(x - y), of int32 */
    IG_CHAIN_DEQUANTIZE,          /* that times z, plus u */
    IG_CHAIN_TWO_PRODUCTS,        /* x * y + z * u */
    IG_CHAIN_TWO_PRODUCTS_SCALED, /* x * y + z * u * v */
    IG_CHAIN_EXP_BELOW,           /* exp(x - y), where y is no smaller */
    IG_CHAIN_LEAK,                /* x, times y where it is negative */
    IG_CHAIN_COUNT
} ig_chain;

/* The tables have nulls for what is left to scalar code. */
typedef struct ig_isa {
    const char *name;
    int lanes;
    const struct ig_isa *narrower; /* for lines shorter than a vector; null at 4 lanes */
    int tile_rows, panel_n;        /* the micro-kernel's register tile, M by N */

    ig_map_fn floats[IG_OP_COUNT];
    ig_map_fn integers[IG_OP_COUNT]; /* on int32 */
    ig_map_fn unsigned_shift_right;
    ig_map_fn doubles[IG_OP_COUNT], longs[IG_OP_COUNT];
    ig_map_fn chains[IG_CHAIN_COUNT];
    ig_map_fn copy; /* of any 32 bits */
    /* Copies from elements that are adjacent down the lines, or two apart along them. The area has
     * a vector's lanes at least, and for a transpose as many lines. */
    ig_map_fn transpose, copy_every_other;
    ig_map_fn copy_to_every_other; /* the reverse, which takes masked stores */
    /* Widens uint8 elements that are 2 to 4 bytes apart, as a picture's channel is. The area has
     * more than two vectors' lanes. Null without a shuffle by run-time numbers. */
    ig_map_fn widen_channel;
    bool (*shuffle)(const ig_shuffle *job); /* fails unless the offsets lie within a vector */
    /* Writes the int32 first, first + step and so on. */
    void (*count_lanes)(char *to, int32_t first, int32_t step, int64_t count);
    /* By target type, from float32 and from int32. */
    ig_map_fn float_casts[IG_TYPE_COUNT], integer_casts[IG_TYPE_COUNT], unsigned_to_float;
    /* By narrow type: from it to 32 bits and back, with no repeated lanes. */
    ig_map_fn widen[IG_TYPE_COUNT], narrow[IG_TYPE_COUNT];
    ig_map_fn widen_float, narrow_double, widen_int, narrow_long;
    ig_map_fn add_to_doubles; /* out += args[1], which is float32 */
    /* Adds each line of the terms whose mask is set at its address, in order. */
    void (*add_to_lines)(float *tensor, const int32_t *addresses, const uint32_t *mask,
                         const ig_tile *terms, ig_area area);
    /* Each line of args[0] becomes one lane of `out`. */
    ig_map_fn fold_sum, fold_max, fold_min;
    ig_map_fn fold_squares; /* of the differences from args[1], which has one lane */
    /* Of exp(args[0] * args[3] - args[1]), which it also writes to args[2]. args[1] has one lane
     * and is no smaller than the product, and args[3] is one number. */
    ig_map_fn fold_exponentials;
    /* Adds each line of float32 to the totals in turn, and writes them out rounded. */
    void (*scan_down)(const ig_tile *out, const ig_tile *terms, double *totals, ig_area area);
    /* How many float32 it can tell have x * sign <= bound, from the first on. */
    int64_t (*find_above)(const char *x, int64_t count, float sign, float bound);
    /* Whether all lie in [0, limit). */
    bool (*are_below)(const int64_t *x, int64_t count, int64_t limit);
    /* As suppression.h defines it. `boxes` has a line for each coordinate, with zeros to the end of
     * its last vector. */
    bool (*overlaps_any)(const ig_tile *boxes, int64_t count, const float box[4], float limit);
    /* Whether any finite float32 of the tile would round to a float16 infinity. */
    bool (*overflows_half)(const ig_tile *tile, ig_area area);

    void (*multiply)(const ig_panel_matmul *matmul);
    /* Matmuls for a few rows, indexed by whether `b` is float16. weigh_lines takes `b` as [K][N].
     * dot_lines takes it as [N][K], and needs a K that is a multiple of panel_n and contiguous in
     * `a`. */
    ig_row_matmul_fn weigh_lines[2], dot_lines[2];
    /* One contiguous row times up to IG_PANELS_AT_ONCE consecutive float32 panels, into a
     * contiguous row. */
    void (*weigh_panels)(char *c, const char *a, const char *b, int64_t k, int64_t count);
    /* The same with quantised weights. `matmul->b` is unused, and K must fill whole words and be
     * contiguous in `a`. */
    void (*multiply_integers)(const ig_panel_matmul *matmul, const ig_integer_panel *b);
    /* Dequantises into a float32 panel, up to the end of the last word. */
    void (*expand_integers)(char *panel, const ig_integer_panel *b, int64_t k);
    ig_stencil_fn float_stencils[IG_STENCIL_KINDS], half_stencils[IG_STENCIL_KINDS];
    /* The area has a vector's lanes at least. */
    void (*sum_gathered)(const ig_tile *out, const ig_gathered_taps *taps, ig_area area);
    /* Winograd's transforms, in whole vectors: from 6x6 inputs or 3x3 weights to 6x6 points, and
     * from those to the corner `kept` of 4x4 results. The last says whether all are finite. */
    void (*winograd_inputs)(const ig_grid *to, const ig_grid *from, ig_area area);
    void (*winograd_filters)(const ig_grid *to, const ig_grid *from, ig_area area);
    bool (*winograd_results)(const ig_grid *to, const ig_grid *from, int64_t lanes, ig_area kept);
} ig_isa;

/* This set or a narrower one: the widest whose vectors such a line fills, if any. */
static inline const ig_isa *ig_isa_for_lanes(const ig_isa *isa, int64_t lanes)
{
    while (isa->lanes > lanes && isa->narrower)
        isa = isa->narrower;
    return isa;
}

enum { IG_MAX_ISAS = 3 };

/* Those that this processor supports, the fastest first. Returns how many, at least one. */
size_t ig_isa_list(const ig_isa *isas[IG_MAX_ISAS]);

extern const ig_isa ig_isa_baseline, ig_isa_avx2, ig_isa_avx512;

#endif
