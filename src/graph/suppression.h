/* Box suppression (IG_SUPPRESS), for the M classes of each of BATCH images, with K candidates each.
 *
 * A candidate is kept unless it overlaps an earlier one that was, or its class is full. Two boxes
 * overlap if they meet, and their intersection over their union is above the limit. */
#ifndef IG_GRAPH_SUPPRESSION_H
#define IG_GRAPH_SUPPRESSION_H

/* Its operands, and the tensors of its group. */
enum {
    IG_SUPPRESS_BOXES,      /* float32 [BATCH, K, 4]: the lower corner and then the upper */
    IG_SUPPRESS_CANDIDATES, /* int32 [BATCH, M, K]: boxes, best first; -1 is none */
    IG_SUPPRESS_MOST_KEPT,  /* one int32 that is not negative */
    IG_SUPPRESS_LIMIT,      /* one float32 */
    IG_SUPPRESS_RESULT      /* int32 [BATCH, M, K]: how many are kept, up to and with each */
};

#endif
