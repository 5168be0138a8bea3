/* Shortens the way from integers, through floats, back to bytes. Wherever it can, it leaves
 * round(integer * scale): one rounding, which no device can do differently. */
#ifndef IG_PLAN_REQUANTIZE_H
#define IG_PLAN_REQUANTIZE_H

#include "graph/graph.h"

/* If `v` quantises to bytes, an equal value that is made from bytes of type `stored`; else null. */
ig_value *ig_requantize(ig_graph *g, const ig_value *v, ig_value *operand, ingot_type stored);

#endif
