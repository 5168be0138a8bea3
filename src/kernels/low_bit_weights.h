/* Takes apart the expression of a quantised weight, (integer + offset) * scale, for a kernel that
 * multiplies by the integers and applies the other two once for many weights. */
#ifndef IG_KERNELS_LOW_BIT_WEIGHTS_H
#define IG_KERNELS_LOW_BIT_WEIGHTS_H

#include "kernels/point.h"

/* A piece is the IG_VECTOR_BYTES of a row that one copy moves. Its weights share their offset and
 * their scale. */
typedef struct ig_low_bit_weights {
    int expr;     /* the weight */
    int integers; /* unsigned, as they are stored */
    int load;     /* of their words or bytes */
    int bits;     /* 4 or 8 */
} ig_low_bit_weights;

static inline int ig_piece_weights(int bits)
{
    return 8 * IG_VECTOR_BYTES / bits;
}

/* False if `expr` has another form, or its rows are not whole pieces. */
bool ig_match_low_bit_weights(const ig_gen *gen, int expr, ig_low_bit_weights *weights);

typedef struct ig_dequantization {
    kir_val offset, scale;
} ig_dequantization;

/* For the piece that `point` lies in. */
ig_dequantization ig_eval_dequantization(const ig_low_bit_weights *weights, ig_point *point);

/* The float16 pair of a word's weights number `pair` and `pair` + 16 / bits. Each is its integer
 * plus ig_low_bit_bias, which takes no arithmetic on floats. */
kir_val ig_expand_pair(kir_builder *b, kir_val word, int bits, int pair);

static inline float ig_low_bit_bias(int bits)
{
    return bits == 4 ? 64 : 1024;
}

/* Taking that bias out again turns an infinity into NaN. So where `sum`, of `x` times `weights`
 * along K at `row`, is not finite, the thread adds it up again from the expanded weights. */
kir_val ig_redo_unless_finite(const ig_point *row, int x, int weights, kir_val sum);

#endif
