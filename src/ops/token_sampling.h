/* Choosing a token from each row of logits. None of these sorts a whole vocabulary, and each cuts
 * it into blocks so that all of a GPU's cores share the work. */
#ifndef IG_OPS_TOKEN_SAMPLING_H
#define IG_OPS_TOKEN_SAMPLING_H

#include "ops/compose.h"

/* The settings are float32 scalars, so that one plan serves all their values. */
typedef struct ig_token_sampling {
    const ig_tensor *temperature, *min_p;
    const ig_tensor *top_k, *top_p; /* null to keep all */
    int64_t top_k_bound;
    const ig_tensor *uniform; /* [batch, 2] random numbers, strictly between 0 and 1 */
} ig_token_sampling;

/* `logits` is float32 [batch, vocabulary]. Both give int32 [batch, 1], which is within the
 * vocabulary even if the logits have NaNs. */
const ig_tensor *ig_likeliest_tokens(ig_graph *g, const ig_tensor *logits);
const ig_tensor *ig_sample_tokens(ig_graph *g, const ig_tensor *logits, const ig_token_sampling *s);

/* The logits, with the repetition penalty wherever `is_seen`. */
const ig_tensor *ig_penalize_repeats(ig_graph *g, const ig_tensor *logits, const ig_tensor *is_seen,
                                     const ig_tensor *penalty);

#endif
