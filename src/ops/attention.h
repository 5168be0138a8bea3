/* Attention and rotary position embeddings. */
#ifndef IG_OPS_ATTENTION_H
#define IG_OPS_ATTENTION_H

#include "ops/call.h"

typedef struct ig_attention {
    /* [batch, heads, places, width]. Several query heads may share one of keys and values. */
    const ig_tensor *query, *key, *value;
    /* Each is null or broadcasts to the scores. A bool mask says which keys take part, and any
     * other is added. A query whose keys are all masked out gives zeros. */
    const ig_tensor *masks[2];
    double scale;
    double softcap; /* 0 for none */
    bool is_causal; /* query i sees the keys up to i + past_length */
    int64_t past_length;
    /* From ig_unused_keys. That many keys at the end are padding, as are those of any past. */
    const ig_tensor *unused_keys;
} ig_attention;

/* The stages are [batch, heads, queries, keys]. */
typedef struct ig_attended {
    const ig_tensor *y;
    const ig_tensor *scores, *capped, *masked, *probabilities;
} ig_attended;

ig_attended ig_attend(ig_graph *g, const ig_attention *a);
/* 1 / sqrt(width), for a query of rank 4. */
double ig_usual_scale(const ig_tensor *query);
/* For the operators in which a `scale` of 0 asks for that too. */
double ig_scale_attribute(const ig_call *call, const ig_tensor *query);

/* A cache and what is added to it, both [batch, heads, places, width]. `past` may be null. */
const ig_tensor *ig_after_past(const ig_call *call, const ig_tensor *past,
                               const ig_tensor *current);
/* Null, unless the keys are a cache that is lowered with room to grow. */
const ig_tensor *ig_unused_keys(const ig_call *call, const ig_tensor *key);

/* Between [batch, places, heads * width] and [batch, heads, places, width]. */
const ig_tensor *ig_split_heads(ig_graph *g, const ig_tensor *x, int64_t heads);
const ig_tensor *ig_merge_heads(ig_graph *g, const ig_tensor *x);

/* Rotates pairs among the first elements of each head of [batch, heads, places, width]: neighbours
 * if interleaved, else one from each half. `cosines` and `sines` are [batch, places, pairs]. */
const ig_tensor *ig_rotate_pairs(ig_graph *g, const ig_tensor *x, const ig_tensor *cosines,
                                 const ig_tensor *sines, bool is_interleaved);

#endif
