/* Quantised weights stay integers in device memory. The maps that make floats of them are computed
 * by the kernel that reads them, and are marked IG_VALUE_EXPANDED so that nothing folds them. */
#ifndef IG_PLAN_QUANTIZED_H
#define IG_PLAN_QUANTIZED_H

#include "graph/graph.h"
#include "graph/limits.h"

/* Whether `v` is a float constant that maps compute from as many 4-bit or 8-bit integers. */
bool ig_is_quantized(const ig_value *v);
/* Rewrites such a constant to read a packed copy of its integers, in which each run of `line`
 * elements starts a word (quantized_packing.c). */
ig_value *ig_expand_quantized(ig_graph *g, ig_value *v, int64_t line);
/* The same for a matmul's right operand on the CPU: (integer - zero) * scale in float32, with all
 * three in the device's panels. Null if the maps have another form (quantized_panels.c). */
ig_value *ig_expand_from_panels(ig_graph *g, const ig_limits *limits, ig_value *v, ig_extents e);
/* Several such constants with lines of `k`, expanded, one after another. Null if their maps or
 * their layouts differ (quantized_join.c). */
ig_value *ig_join_quantized(ig_graph *g, ig_value *const *weights, size_t count, int64_t k);
/* Whether it is one of those maps, or a view of one. */
bool ig_is_expanded(const ig_value *v);

#endif
