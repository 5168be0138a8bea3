/* Lowering a model once for a whole range of lengths of its cache.
 *
 * Every tensor has the shape that it would have at the greatest length. The `padding`, a run-time
 * input, is how far the true length falls short of that. Along a growing axis the true elements
 * come first, and the rest is padding that may hold anything.
 *
 * An operator may see padding only if it has a rule (rules.c) that keeps the true elements right at
 * every length. Any other raises INGOT_UNSUPPORTED. */
#ifndef IG_OPS_GROWTH_GROWTH_H
#define IG_OPS_GROWTH_GROWTH_H

#include "ops/call.h"

typedef struct ig_growth {
    ig_graph *g;
    const ig_tensor *padding; /* an int32 scalar */
    int64_t most_padding;     /* with 0 there is one length, and nothing is padded */
    ig_table facts;           /* from a tensor's address */
    /* Set before raising, where a comparison or a bound turns inside the range: the least slack at
     * which it does. Each side of that needs a lowering of its own. */
    int64_t cut;
} ig_growth;

/* The integer last - slope * slack. */
typedef struct ig_affine {
    int64_t last, slope;
} ig_affine;

typedef enum ig_padding {
    IG_PADDING_ANY,
    IG_PADDING_ZEROS,
    /* Of a softmax along the last axis: zeros, but in a row that is NaN throughout. */
    IG_PADDING_WEIGHTS
} ig_padding;

/* How a tensor depends on the length. All zero for one whose shape does not. */
typedef struct ig_facts {
    uint64_t axes; /* that grow */
    int64_t slopes[INGOT_MAX_RANK];
    ig_padding padding;
    const ig_affine *elements; /* of a small integer tensor, such as a shape; else null */
    const ig_tensor
        *state_buffer; /* if set, a tensor that begins with this one and is zero beyond it */
} ig_facts;

/* Never null. `growth` may be null, when no cache is linked. */
const ig_facts *ig_growth_facts(const ig_growth *growth, const ig_tensor *t);
/* A copy of `t` with these facts, whose `axes` follow from their slopes. */
const ig_tensor *ig_growth_mark(ig_growth *growth, const ig_tensor *t, ig_facts facts);
/* `t` with zeros in the padding of those of `axes` that grow. */
const ig_tensor *ig_growth_zero(ig_growth *growth, const ig_tensor *t, uint64_t axes);

/* Takes the place of ig_call_run. */
void ig_growth_run(ig_growth *growth, ig_call *call);
/* Raises if reading `value` on the host would give another answer, and plan, for each length. */
void ig_growth_check_fetch(const ig_growth *growth, const ig_value *value);
/* Raises if a subgraph gives padding to a node that would take it for data. */
void ig_growth_check_results(const ig_growth *growth, const ig_call *call,
                             const ig_tensor *const *results, size_t count);

/* ---- For operators that keep a cache themselves. They work without a growth too. ---- */

/* As ig_join. Rows that fit the home of `past` are written there, and padding is zeros. */
const ig_tensor *ig_growth_append(const ig_call *call, const ig_tensor *past, const ig_tensor *rows,
                                  int axis);
/* `past`, lengthened to `extent`, with the rows written from `starts` on as ig_put_from does. Null
 * unless that can be done in its home. */
const ig_tensor *ig_growth_write(const ig_call *call, const ig_tensor *past,
                                 const ig_tensor *starts, const ig_tensor *rows, int axis,
                                 int64_t extent);
/* How many places of the axis are padding, as an int32 scalar; null if it does not grow. */
const ig_tensor *ig_growth_unused(const ig_call *call, const ig_tensor *t, int axis);

#endif
