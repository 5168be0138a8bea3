/* Which float32 weights a package can store as float16 without changing an answer.
 *
 * They are those that a plan for the f16 precision only rearranges and then rounds. One that it
 * computes with first, or that it keeps exact because an index depends on it, must stay whole. */
#ifndef IG_RUNTIME_SAVE_WEIGHT_ROUNDING_H
#define IG_RUNTIME_SAVE_WEIGHT_ROUNDING_H

#include "runtime/program/specialization.h"

/* Start with all but the arena zeroed. */
typedef struct ig_weight_rounding {
    ig_arena *arena;
    IG_LIST(ig_key) rounded; /* as ig_weights_key gives them */
    ig_table exact;
} ig_weight_rounding;

/* Notes how a segment's plan uses the model's weights. These two raise. */
void ig_weight_rounding_note(ig_weight_rounding *rounding, const ig_plan *plan);
/* The set for ig_package_write. */
ig_table ig_weight_rounding_result(const ig_weight_rounding *rounding);

#endif
