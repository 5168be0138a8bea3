/* Attention and rotary position embeddings. */
#ifndef IG_OPS_ATTENTION_H
#define IG_OPS_ATTENTION_H

#include "ops/call.h"

typedef struct ig_attention {
    /* [batch, heads, sequence, head size]. Several query heads may share one key and value head
     * (grouped-query attention). */
    const ig_tensor *query, *key, *value;
    /* Each is null or broadcasts to the scores. A bool mask says which keys take part, and any
     * other is added. A query whose keys are all masked out gives zeros. */
    const ig_tensor *masks[2];
    double scale;
    double softcap; /* 0 for none */
    bool is_causal; /* query i sees the keys up to i + past_length */
    ig_size past_length;
} ig_attention;

/* The result, and the intermediate scores as [batch, heads, queries, keys]. */
typedef struct ig_attended {
    const ig_tensor *y;
    const ig_tensor *scores, *capped, *masked, *probabilities;
} ig_attended;

ig_attended ig_attend(ig_graph *g, const ig_attention *a);
/* 1 / sqrt(head size), for a query of rank 4. */
double ig_usual_scale(const ig_tensor *query);
/* The node's `scale`, or the usual scale if that is absent or 0. */
double ig_scale_attribute(const ig_call *call, const ig_tensor *query);

/* An empty KV cache takes the new rows' head size, since a runner that starts one cannot know it.
 */
const ig_tensor *ig_adapt_empty_past(ig_graph *g, const ig_tensor *past, const ig_tensor *current);
/* Appends to a KV cache. Both are [batch, heads, sequence, head size], and `past` may be null. */
const ig_tensor *ig_after_past(const ig_call *call, const ig_tensor *past,
                               const ig_tensor *current);

/* Between [batch, sequence, heads * head size] and [batch, heads, sequence, head size]. */
const ig_tensor *ig_split_heads(ig_graph *g, const ig_tensor *x, int64_t heads);
const ig_tensor *ig_merge_heads(ig_graph *g, const ig_tensor *x);

/* Rotates pairs among the first elements of each head of [batch, heads, sequence, head size]:
 * neighbours if interleaved, else one from each half. `cosines` and `sines` are [batch, sequence,
 * pairs]. */
const ig_tensor *ig_rotate_pairs(ig_graph *g, const ig_tensor *x, const ig_tensor *cosines,
                                 const ig_tensor *sines, bool is_interleaved);

#endif
