/* The Threefry generator, and the distributions that are drawn from it, as maps. */
#include "ops/random.h"

#include <math.h>

ingot_tensor ig_random_key_form(void)
{
    static const int64_t words = sizeof(ig_random_key) / sizeof(uint32_t);
    return (ingot_tensor){.type = INGOT_UINT32, .rank = 1, .shape = &words};
}

/* Encrypts the two uint32 `words` of each element, which broadcast together, with two scalars. */
static void threefry(ig_graph *g, const ig_tensor *const key[2], const ig_tensor *words[2])
{
    enum { ROUNDS = 20, KEY_PARITY = 0x1BD11BDA };
    static const int rotations[] = {13, 15, 26, 6, 17, 29, 16, 24};
    const ig_tensor *keys[] = {
        key[0], key[1],
        ig_binary_number(g, IG_OP_XOR, ig_binary(g, IG_OP_XOR, key[0], key[1]), KEY_PARITY)};
    const ig_tensor *a = ig_add(g, words[0], keys[0]);
    const ig_tensor *b = ig_broadcast(g, ig_add(g, keys[1], words[1]), a->rank, a->sizes);
    for (uint32_t round = 0; round < ROUNDS; round++) {
        int rotation = rotations[round % IG_COUNT(rotations)];
        a = ig_add(g, a, b);
        const ig_tensor *wrapped = ig_binary_number(g, IG_OP_SHR, b, 32 - rotation);
        b = ig_binary(g, IG_OP_OR, ig_binary_number(g, IG_OP_SHL, b, rotation), wrapped);
        b = ig_binary(g, IG_OP_XOR, b, a);
        if (round % 4 == 3) {
            uint32_t injection = round / 4 + 1;
            a = ig_add(g, a, keys[injection % 3]);
            b = ig_plus(g, ig_add(g, b, keys[(injection + 1) % 3]), injection);
        }
    }
    words[0] = a;
    words[1] = b;
}

/* A node with no seed uses its index in the model. */
static void make_key(ig_draw draw, const ig_tensor *key[2])
{
    ig_graph *g = draw.call->g;
    ig_random_source *source = draw.call->context->random;
    source->has_drawn_in_loop |= g->loop_depth > 0;
    source->is_used = true;
    uint64_t seed = draw.seed ? *draw.seed : IG_BIT(63) | draw.call->node->origin;
    size_t offset = draw.seed ? offsetof(ig_random_key, for_seeded_nodes)
                              : offsetof(ig_random_key, for_other_nodes);
    for (size_t i = 0; i < 2; i++) {
        const ig_tensor *word =
            ig_select(g, source->key, 0, (int64_t)(offset / sizeof(uint32_t) + i));
        key[i] = ig_binary_number(g, IG_OP_XOR, word, (uint32_t)(seed >> (32 * i)));
    }
}

/* Two uint32 for each element. */
static void random_words(ig_draw draw, const ig_tensor *words[2])
{
    ig_graph *g = draw.call->g;
    if (!ig_type_is_float(draw.type))
        ig_invalid(g, "it draws floats, not %s", ingot_type_name(draw.type));
    ig_expect_within_limits(g, (size_t)draw.rank, draw.shape);
    const ig_tensor *key[2];
    make_key(draw, key);
    words[0] = ig_iota(g, INGOT_UINT32, ig_size_product(draw.rank, draw.shape));
    words[0] = ig_reshape(g, words[0], draw.rank, draw.shape);
    words[1] = ig_number(g, INGOT_UINT32, draw.call->visit);
    threefry(g, key, words);
}

/* The middle of one of 2^23 equal steps, or of 2^32 for float64. */
static const ig_tensor *fraction(ig_graph *g, const ig_tensor *word, ingot_type type)
{
    type = ig_compute_type(type);
    int bits = type == INGOT_FLOAT64 ? 32 : 23;
    const ig_tensor *step = ig_cast(g, ig_binary_number(g, IG_OP_SHR, word, 32 - bits), type);
    step = ig_full_precision(ig_plus(g, ig_full_precision(step), 0.5));
    return ig_full_precision(ig_times(g, step, ldexp(1, -bits)));
}

const ig_tensor *ig_random_uniform(ig_draw draw)
{
    const ig_tensor *words[2];
    random_words(draw, words);
    return fraction(draw.call->g, words[0], draw.type);
}

const ig_tensor *ig_uniform_at(ig_graph *g, const ig_tensor *seed, const ig_tensor *numbers,
                               const ig_tensor *streams)
{
    const ig_tensor *key[2], *words[] = {numbers, streams};
    for (int i = 0; i < 2; i++)
        key[i] = ig_select(g, seed, 0, i);
    threefry(g, key, words);
    return fraction(g, words[0], INGOT_FLOAT32);
}

/* By Box and Muller's transform. */
const ig_tensor *ig_random_normal(ig_draw draw)
{
    ig_graph *g = draw.call->g;
    const ig_tensor *words[2];
    random_words(draw, words);
    const ig_tensor *square =
        ig_times(g, ig_unary(g, IG_OP_LOG, fraction(g, words[0], draw.type)), -2);
    const ig_tensor *radius = ig_unary(g, IG_OP_SQRT, square);
    const ig_tensor *angle = ig_times(g, fraction(g, words[1], draw.type), 2 * M_PI);
    return ig_mul(g, radius, ig_unary(g, IG_OP_COS, angle));
}

const ig_tensor *ig_dropout(const ig_call *call, const uint64_t *seed, const ig_tensor *x,
                            double ratio, const ig_tensor **is_kept)
{
    ig_graph *g = call->g;
    *is_kept = ig_filled(g, INGOT_BOOL, 1, x->rank, x->sizes);
    if (ratio == 0)
        return x;
    const ig_tensor *u = ig_random_uniform(
        (ig_draw){.call = call, .seed = seed, .type = x->type, .rank = x->rank, .shape = x->sizes});
    *is_kept = ig_number_binary(g, IG_OP_LE, ratio, u);
    x = ig_mul(g, x, ig_cast(g, *is_kept, x->type));
    return ratio < 1 ? ig_times(g, x, 1 / (1 - ratio)) : x;
}
