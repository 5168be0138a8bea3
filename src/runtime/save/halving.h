/* Which float32 weights a package can store as float16 without changing an answer.
 *
 * They are those that a plan for the f16 precision only rearranges and then rounds. One that it
 * computes with first, or that it keeps exact because an index depends on it, must stay whole. */
#ifndef IG_RUNTIME_SAVE_HALVING_H
#define IG_RUNTIME_SAVE_HALVING_H

#include "runtime/program/variant.h"

/* Start with all but the arena zeroed. */
typedef struct ig_halving {
    ig_arena *arena;
    IG_LIST(ig_key) rounded; /* as ig_weights_key gives them */
    ig_table exact;
} ig_halving;

/* Notes how a segment's plan uses the model's weights. These two raise. */
void ig_halving_note(ig_halving *halving, const ig_plan *plan);
/* The set for ig_package_write. */
ig_table ig_halving_result(const ig_halving *halving);

#endif
