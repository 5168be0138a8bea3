/* Splits attention along a long cache, when too few queries would leave most cores idle. Each part
 * of the keys becomes a batch of its own, and a reduction merges their softmaxes. */
#ifndef IG_PLAN_ATTENTION_PARTS_H
#define IG_PLAN_ATTENTION_PARTS_H

#include "plan/passes.h"

/* The attention `model` of these operands, whole or in parts. */
ig_value *ig_build_attention(ig_graph *g, const ig_plan_options *options, const ig_value *model,
                             ig_value *const *args);

#endif
