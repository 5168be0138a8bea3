/* Finds the masks in an attention's score that compare positions. Such a mask leaves a query one
 * unbroken run of keys, so a block whose first and last keys are visible needs no masking. Under a
 * causal mask that is every block but those on the diagonal. */
#ifndef IG_GRAPH_SCORE_MASKS_H
#define IG_GRAPH_SCORE_MASKS_H

#include "graph/group.h"

enum { IG_MAX_SCORE_MASKS = 4 };

typedef struct ig_score_masks {
    int count;
    /* A key is visible where each bool expression has its wanted value. */
    int conditions[IG_MAX_SCORE_MASKS];
    bool wanted[IG_MAX_SCORE_MASKS];
    int unmasked; /* the expression that the score then equals */
    bool are_separable;
} ig_score_masks;

ig_score_masks ig_find_score_masks(const ig_group *group);
/* The masks that may hide any keys, but whose conditions each depend on the query alone, or on the
 * key alone, or compare an integer of the one with an integer of the other. */
ig_score_masks ig_find_separable_masks(const ig_group *group);

#endif
