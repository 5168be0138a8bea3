/* The KV cache of Whisper's exports: one buffer of a fixed capacity serves as past and present, and
 * an input says how much of it is in use. That length stays on the device, so one plan serves every
 * step. */
#ifndef IG_OPS_MICROSOFT_SHARED_CACHE_H
#define IG_OPS_MICROSOFT_SHARED_CACHE_H

#include "ops/attention.h"

/* For a MultiHeadAttention with past_sequence_length. `a` has the new keys and values, and gets
 * those of the whole buffer; the node's outputs get the buffer. The mask and the bias, either of
 * which may be null, are replaced by ones that span it and hide the rest. */
void ig_use_shared_cache(ig_call *call, ig_attention *a, const ig_tensor **mask,
                         const ig_tensor **bias);

#endif
