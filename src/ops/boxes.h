/* Non-maximum suppression. */
#ifndef IG_OPS_BOXES_H
#define IG_OPS_BOXES_H

#include "ops/call.h"

/* The caller checks the shapes. The three bounds have rank 0. */
typedef struct ig_suppression {
    const ig_tensor *boxes;        /* [batch, boxes, 4]: two opposite corners */
    const ig_tensor *scores;       /* [batch, classes, boxes] */
    const ig_tensor *most_kept;    /* in each class */
    const ig_tensor *most_overlap; /* with any better box that is kept: intersection over union */
    const ig_tensor *low_score;    /* what a score must exceed, or null */
    bool is_centred;               /* a box is its centre and its size instead */
} ig_suppression;

/* The int64 batch entry, class and number of each box that is kept, best first within a class. */
const ig_tensor *ig_suppress_boxes(ig_call *call, const ig_suppression *s);

#endif
