#include "ops/random.h"

#include <math.h>

/* Two uint32 for each element. */
static void random_words(ig_graph *g, ig_draw draw, const ig_tensor *words[2])
{
    enum { ROUNDS = 20, KEY_PARITY = 0x1BD11BDA };
    static const int rotations[] = {13, 15, 26, 6, 17, 29, 16, 24};
    uint32_t keys[3] = {(uint32_t)draw.seed, (uint32_t)(draw.seed >> 32)};
    keys[2] = keys[0] ^ keys[1] ^ KEY_PARITY;
    ig_expect_within_limits(g, (size_t)draw.rank, draw.shape);
    const ig_tensor *a = ig_iota(g, INGOT_UINT32, ig_shape_count(g, draw.rank, draw.shape));
    a = ig_plus(g, ig_reshape(g, a, draw.rank, draw.shape), keys[0]);
    const ig_tensor *b = ig_filled(g, INGOT_UINT32, draw.stream + keys[1], draw.rank, draw.shape);
    for (uint32_t round = 0; round < ROUNDS; round++) {
        int rotation = rotations[round % IG_COUNT(rotations)];
        a = ig_add(g, a, b);
        const ig_tensor *wrapped = ig_binary_number(g, IG_OP_SHR, b, 32 - rotation);
        b = ig_binary(g, IG_OP_OR, ig_binary_number(g, IG_OP_SHL, b, rotation), wrapped);
        b = ig_binary(g, IG_OP_XOR, b, a);
        if (round % 4 == 3) {
            uint32_t injection = round / 4 + 1;
            a = ig_plus(g, a, keys[injection % 3]);
            b = ig_plus(g, b, keys[(injection + 1) % 3] + injection);
        }
    }
    words[0] = a;
    words[1] = b;
}

/* The middle of one of 2^23 equal steps, or of 2^32 for float64. */
static const ig_tensor *fraction(ig_graph *g, const ig_tensor *word, ingot_type type)
{
    int bits = type == INGOT_FLOAT64 ? 32 : 23;
    const ig_tensor *step = ig_cast(g, ig_binary_number(g, IG_OP_SHR, word, 32 - bits), type);
    step = ig_full_precision(ig_plus(g, ig_full_precision(step), 0.5));
    return ig_full_precision(ig_times(g, step, ldexp(1, -bits)));
}

const ig_tensor *ig_random_uniform(ig_graph *g, ig_draw draw)
{
    const ig_tensor *words[2];
    random_words(g, draw, words);
    return fraction(g, words[0], draw.type);
}

/* By Box and Muller's transform. */
const ig_tensor *ig_random_normal(ig_graph *g, ig_draw draw)
{
    const ig_tensor *words[2];
    random_words(g, draw, words);
    const ig_tensor *square =
        ig_times(g, ig_unary(g, IG_OP_LOG, fraction(g, words[0], draw.type)), -2);
    const ig_tensor *radius = ig_unary(g, IG_OP_SQRT, square);
    const ig_tensor *angle = ig_times(g, fraction(g, words[1], draw.type), 2 * M_PI);
    return ig_mul(g, radius, ig_unary(g, IG_OP_COS, angle));
}
