/* What the two files of the generator in low_bit_matmul.h share.
 *
 * Lane 4g + c of a subgroup has word c of each piece, in rows g and g + 8 of a fragment. It ends
 * with columns 2c and 2c + 1 of those rows. With several vectors, each column is one of them. With
 * one, column j is that vector's product with the step's piece j, so that each lane reads a
 * different part of the vector and applies different scales.
 *
 * The tensor cores multiply by integer + bias. So each sum then gains (offset - bias) times the sum
 * of the vector over the piece, which they also compute. */
#ifndef IG_KERNELS_LOW_BIT_MATMUL_KERNEL_H
#define IG_KERNELS_LOW_BIT_MATMUL_KERNEL_H

#include "kernels/low_bit_matmul.h"

enum {
    IG_LOW_BIT_MAX_BLOCKS = IG_MAX_LOW_BIT_VECTORS / IG_LOW_BIT_COLUMNS,
    IG_LOW_BIT_MAX_PAIRS = 4,
    IG_LOW_BIT_SUMS = 4
};

/* For a lane's four sums, in the order of kir_fragment_mma's. */
typedef struct ig_quad {
    kir_val at[IG_LOW_BIT_SUMS];
} ig_quad;

/* The elements of a vector that meet one word of weights. */
typedef struct ig_low_bit_part {
    ig_point *point;
    kir_val is_inside;
} ig_low_bit_part;

typedef struct ig_low_bit_step {
    /* By block of columns, and piece. With one vector, a lane has only the first. */
    ig_low_bit_part parts[IG_LOW_BIT_MAX_BLOCKS][IG_STEP_PIECES];
} ig_low_bit_step;

enum { IG_LOW_BIT_SCALES, IG_LOW_BIT_OFFSETS, IG_LOW_BIT_FACTOR_KINDS };

/* Of a tile's fragments, for rows g and g + 8 and pieces 2c and 2c + 1. */
typedef struct ig_low_bit_factors {
    ig_quad of[IG_LOW_BIT_FACTOR_KINDS][IG_MAX_LOW_BIT_FRAGMENTS];
} ig_low_bit_factors;

/* For one band, by fragment and block of columns. */
typedef struct ig_low_bit_band {
    ig_quad of[IG_MAX_LOW_BIT_FRAGMENTS][IG_LOW_BIT_MAX_BLOCKS];
} ig_low_bit_band;

typedef struct ig_low_bit_kernel {
    ig_gen *gen;
    ig_low_bit_schedule s;
    bool checks_vector; /* for values that overflow float16 */
    kir_shared array;
    kir_val firsts[IG_VAR_GATHERED];
    kir_val lane, g, c, subgroup, ring;
    ig_point *vectors[IG_LOW_BIT_MAX_BLOCKS]; /* the lane's own, in each block of columns */
    ig_low_bit_step steps[IG_MAX_LOW_BIT_STEPS];
    ig_low_bit_factors queue[IG_MAX_LOW_BIT_STAGES]; /* for the next tiles */
    ig_low_bit_band totals[IG_MAX_LOW_BIT_BANDS];    /* from the next band on */
} ig_low_bit_kernel;

static inline int ig_low_bit_blocks(const ig_low_bit_kernel *m)
{
    return (int)ig_ceil_div(m->s.vectors, IG_LOW_BIT_COLUMNS);
}

static inline int ig_low_bit_parts(const ig_low_bit_kernel *m)
{
    return m->s.vectors > 1 ? IG_STEP_PIECES : 1;
}

/* Of float16, in a word of weights. */
static inline int ig_low_bit_pairs(const ig_low_bit_kernel *m)
{
    return 16 / m->s.bits;
}

/* Where a piece of one of the subgroup's steps starts along K. */
static inline kir_val ig_low_bit_start(const ig_low_bit_kernel *m, kir_val number, kir_val piece)
{
    kir_builder *b = m->gen->b;
    kir_val own = kir_mad(b, number, (uint32_t)m->s.subgroups, m->subgroup);
    return kir_opk(b, KIR_MUL, kir_mad(b, own, IG_STEP_PIECES, piece),
                   (uint32_t)ig_piece_weights(m->s.bits));
}

/* A tile along K for the steps up to this one. Only the last can overhang. */
static inline int64_t ig_low_bit_reach(const ig_low_bit_kernel *m, kir_val number)
{
    uint32_t known;
    bool is_early = kir_is_constant(m->gen->b, number, &known) && known + 1 < (uint32_t)m->s.steps;
    return is_early ? 1 : (int64_t)m->s.subgroups * IG_STEP_PIECES * ig_piece_weights(m->s.bits);
}

/* Starts to copy the first tiles, and reads their factors. It touches nothing but weights. */
void ig_low_bit_start_fetching(ig_low_bit_kernel *m);
/* Adds a step's products to the totals. `x` has its parts in float16, by block of columns. */
void ig_low_bit_multiply_step(ig_low_bit_kernel *m, int number, ig_quad x[][IG_STEP_PIECES]);

#endif
