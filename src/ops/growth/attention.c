/* The rules for attention operators. Their lowerings append to a past and hide its padding
 * themselves; these see that nothing else grows. */
#include "ops/growth/rules.h"

/* `caches` and `masks` have a bit for each operand that may grow along its places. */
static void lower_attention(ig_growth *growth, ig_call *call, uint64_t shaping, uint64_t caches,
                            uint64_t masks)
{
    for (size_t i = 0; i < call->node->inputs.count; i++) {
        const ig_tensor *t = call->inputs[i];
        uint64_t axes = ig_growth_facts(growth, t)->axes;
        bool is_cache = axes && (caches & IG_BIT(i)) && t->rank >= 4 && axes == IG_BIT(t->rank - 2);
        bool is_mask = axes && (masks & IG_BIT(i)) && axes == IG_BIT(t->rank - 1);
        if (axes && !is_cache && !is_mask)
            ig_growth_refuse(growth, "only the places of its cache and its masks may grow");
    }
    ig_growth_lower(growth, call, shaping);
}

/* Operands 1 and 2 are the keys and values. With no past, they may have been joined to one. */
static uint64_t find_caches(ig_growth *growth, ig_call *call, int past)
{
    if (call->inputs[past])
        return IG_BIT(past) | IG_BIT(past + 1);
    if (call->inputs[2])
        call->inputs[2] = ig_growth_zero(growth, call->inputs[2], UINT64_MAX);
    return IG_BIT(1) | IG_BIT(2);
}

void ig_grow_attention(ig_growth *growth, ig_call *call, uint64_t shaping)
{
    enum { KEY = 1, MASK = 3, PAST };
    const ig_tensor *mask = call->inputs[MASK], *past = call->inputs[PAST],
                    *key = call->inputs[KEY];
    if (mask && mask->rank > 0) {
        /* A short mask leaves keys out, and so must its padding. */
        const ig_tensor *hidden = ig_identity(call->g, IG_OP_MAX, mask->type);
        call->inputs[MASK] = ig_growth_fill(growth, mask, UINT64_MAX, hidden);
    }
    lower_attention(growth, call, shaping, find_caches(growth, call, PAST), IG_BIT(MASK));
    if (!mask || mask->rank == 0)
        return;
    /* At lengths where the mask is longer than the keys, the node is in error. */
    ig_affine keys = ig_growth_extent(growth, key, key->rank - 2);
    keys = past ? ig_affine_plus(ig_growth_extent(growth, past, 2), keys.last) : keys;
    ig_growth_decide(growth, ig_affine_sub(keys, ig_growth_extent(growth, mask, mask->rank - 1)));
}

/* A list of lengths, or a mask that is cut to size, is told apart by its shape. */
static void check_key_mask(const ig_growth *growth, const ig_tensor *mask)
{
    if (mask && (mask->rank == 4 || (mask->rank == 1 && ig_growth_facts(growth, mask)->axes)))
        ig_growth_refuse(growth, "a mask of this rank cannot follow the cache");
}

void ig_grow_projected_attention(ig_growth *growth, ig_call *call, uint64_t shaping)
{
    enum { MASK = 3, PAST, SCORE_BIAS };
    check_key_mask(growth, call->inputs[MASK]);
    lower_attention(growth, call, shaping, IG_BIT(PAST), IG_BIT(MASK) | IG_BIT(SCORE_BIAS));
}

void ig_grow_multi_head(ig_growth *growth, ig_call *call, uint64_t shaping)
{
    enum { MASK = 4, SCORE_BIAS, PAST };
    check_key_mask(growth, call->inputs[MASK]);
    lower_attention(growth, call, shaping, find_caches(growth, call, PAST),
                    IG_BIT(MASK) | IG_BIT(SCORE_BIAS));
}

/* The total must be the past and the new places together. If it is data, the run reads back only
 * whether it is. */
void ig_grow_group_query(ig_growth *growth, ig_call *call, uint64_t shaping)
{
    enum { QUERY, PAST = 3, TOTAL = 6, SCORE_BIAS = 10 };
    ig_graph *g = call->g;
    const ig_tensor *past = call->inputs[PAST], *total = call->inputs[TOTAL];
    if (!total || call->inputs[QUERY]->rank != 3 || !ig_growth_facts(growth, past)->slopes[2])
        ig_growth_refuse(growth, "its past does not grow with the cache");
    ig_affine *wanted = IG_NEW(g->arena, ig_affine, 1);
    *wanted = ig_affine_plus(ig_growth_extent(growth, past, 2), ig_extent(call->inputs[QUERY], 1));
    const ig_affine *given = ig_growth_facts(growth, total)->elements;
    call->inputs[TOTAL] = ig_growth_numbers(growth, INGOT_INT32, 0, NULL, wanted);
    total = ig_as_scalar(g, total, "total_sequence_length");
    if (given ? given->last != wanted->last || given->slope != wanted->slope
              : !ig_read_scalar(call, ig_binary(g, IG_OP_EQ, total, call->inputs[TOTAL]), "it")
                     .integer)
        ig_growth_refuse(growth, "total_sequence_length is not the past and the new places");
    lower_attention(growth, call, shaping, IG_BIT(PAST) | IG_BIT(PAST + 1), IG_BIT(SCORE_BIAS));
}
