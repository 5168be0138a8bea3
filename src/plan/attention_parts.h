/* Splits attention along a long KV cache (split-KV, or flash decoding), when too few queries would
 * leave most cores idle. Each part of the keys becomes a batch entry, and a reduction merges their
 * softmaxes. */
#ifndef IG_PLAN_ATTENTION_PARTS_H
#define IG_PLAN_ATTENTION_PARTS_H

#include "plan/passes.h"

/* `attention` over these operands, in parts; null if that would not pay. `steps` are the
 * IG_SCORE and each map on the way from it to args[3], with operands before their users. */
ig_value *ig_split_attention(ig_graph *g, const ig_plan_options *options, const ig_value *attention,
                             ig_value *const *args, ig_value_list steps);

#endif
