/* The parts of GroupQueryAttention that its kinds of KV cache share. */
#ifndef IG_OPS_MICROSOFT_DECODER_H
#define IG_OPS_MICROSOFT_DECODER_H

#include "ops/attention.h"
#include "ops/onnx/table.h"

/* Its inputs. */
enum {
    QUERY,
    KEY,
    VALUE,
    PAST_KEY,
    PAST_VALUE,
    LAST_POSITIONS,
    TOTAL,
    COSINES,
    SINES,
    POSITIONS,
    SCORE_BIAS,
    SINKS,
    KEY_SCALE,
    VALUE_SCALE,
    QUERY_NORM,
    KEY_NORM,
    QUERY_LENGTHS,
    INPUT_COUNT
};

/* ---- decoder.c ---- */

/* Normalises and rotates the QUERY or the KEY, as far as the node asks. `positions` is [batch,
 * sequence], and serves unless the node has its own. */
const ig_tensor *ig_gqa_with_position(const ig_call *call, int which, const ig_tensor *x,
                                      bool is_first, const ig_tensor *positions);
/* Gives the node's first output. `a` has the query, the masks, and the keys and values as the KV
 * cache holds them. */
const ig_tensor *ig_gqa_attend(ig_call *call, ig_attention *a);

/* ---- quantized_cache.c: these change nothing unless the KEY's or the VALUE's cache is quantised
 * ---- */

/* New tokens, as the KV cache holds them. */
const ig_tensor *ig_gqa_quantize(const ig_call *call, int which, const ig_tensor *x);
/* The KV cache's numbers as floats, without their scale. */
const ig_tensor *ig_gqa_cached_steps(const ig_call *call, int which, const ig_tensor *cache);
/* Applies the keys' scale to the query, or the values' to the result, so that attention reads the
 * KV cache in place. */
const ig_tensor *ig_gqa_scale(const ig_call *call, int which, const ig_tensor *x);

/* ---- windowed_cache.c ---- */

/* For a KV cache that evicts old tokens, a step that is padded, or a layer that has no keys of its
 * own. `parts` has the query, the key and the value, by heads. */
const ig_tensor *ig_gqa_by_positions(ig_call *call, const ig_tensor *const parts[3]);

#endif
