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
} ig_score_masks;

ig_score_masks ig_find_score_masks(const ig_group *group);

#endif
