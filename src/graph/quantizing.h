/* Recognises the expressions that quantise a float, which devices do in far fewer steps than they
 * take one by one. */
#ifndef IG_GRAPH_QUANTIZING_H
#define IG_GRAPH_QUANTIZING_H

#include "graph/group.h"

/* A float32 of this size has whole numbers in its last place. So adding it to a small number rounds
 * that to even, and leaves the result in the low bits. */
#define IG_ROUNDING_FLOAT 0x1.8p23F

/* clamp(round(scaled) + zero, low, high), cast to a type of bytes that holds those three. */
typedef struct ig_quantizing {
    int scaled;
    int32_t zero, low, high;
    int varying_zero; /* the byte that is added in place of `zero`, or -1 */
    bool may_be_nan;  /* which gives 0 */
} ig_quantizing;

bool ig_match_quantizing(const ig_group *group, const ig_expr *cast, ig_quantizing *found);

#endif
