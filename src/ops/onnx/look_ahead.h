/* Refusing a loop that is too long, without unrolling all of it. */
#ifndef IG_OPS_ONNX_LOOK_AHEAD_H
#define IG_OPS_ONNX_LOOK_AHEAD_H

#include "ops/call.h"

/* For a Loop that is about to begin its second iteration. If only its trip count can end it, this
 * raises if the whole would pass the limit on nodes. */
void ig_check_trip_count(const ig_call *call, const ig_subgraph *body, int64_t iterations);
/* For a Loop that has ended, so that those around it can foresee their own length. */
void ig_note_iterations(const ig_call *call, const ig_subgraph *body, uint64_t iterations);

/* For a Loop that holds its states and is about to begin an iteration. If a counter or the like
 * decides its condition, this lowers just that, and raises if the whole would pass the limit on
 * nodes before it ends. */
void ig_look_ahead(const ig_call *call, const ig_subgraph *body, int64_t iteration,
                   int64_t iterations);

#endif
