/* What the planner makes of an attention's masks, whichever way a model spells them. */
#ifndef IG_PLAN_MASKS_H
#define IG_PLAN_MASKS_H

#include "plan/passes.h"

/* Keeps a map out of memory: each user computes it. */
static inline ig_value *ig_unstored(ig_value *v)
{
    v->flags |= v->kind == IG_MAP ? IG_VALUE_EXPANDED : 0;
    return v;
}

/* An equal of `mask` that the attention's kernel computes for itself, as far as it is made from
 * indices and from tensors smaller than a matrix of scores. A constant that is a band about the
 * diagonal becomes index arithmetic too. `known` remembers the answers for one graph (masks.c). */
ig_value *ig_inline_mask(ig_graph *g, ig_table *known, int64_t queries, int64_t keys,
                         ig_value *mask);

/* For each batch entry and query, int32 bounds outside which every key is hidden. They may lie
 * outside the keys, within 2^30 of them. */
typedef struct ig_key_bounds {
    ig_value *first, *end;
} ig_key_bounds;

/* Both are null if no keys can be skipped. `steps` are the IG_SCORE, and each map on the way from
 * it to `score` (key_bounds.c). */
ig_key_bounds ig_find_key_bounds(ig_graph *g, const ig_value *attention, ig_value *score,
                                 ig_value_list steps);

#endif
