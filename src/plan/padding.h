/* What a group makes of the padding in its results: it tells kernels which iterations they may
 * skip, and keeps whatever the padding holds from being reported as a float16 overflow. */
#ifndef IG_PLAN_PADDING_H
#define IG_PLAN_PADDING_H

#include "plan/express.h"

/* A store, and the value whose elements it writes. */
typedef struct ig_padded_store {
    const ig_padding *padding;
    const ig_index *position; /* in that value, by the group's variables */
    int *expr;
    bool may_overflow;
} ig_padded_store;

/* Sets the group's padding to what all the stores have in common, and masks those that may
 * overflow. `key_count` is that of an attention. */
void ig_express_padding(ig_expr_builder *x, ig_group *group, const ig_padded_store *stores,
                        size_t count, ig_size key_count);
/* `operand`, with zeros in the group's padding along the variables that it depends on. */
int ig_express_without_padding(ig_expr_builder *x, const ig_group *group, int operand);

/* The padding of a matrix with other columns, if `padding` lies along its rows alone; else null. */
const ig_padding *ig_padding_of_rows(ig_graph *g, const ig_padding *padding, int64_t columns,
                                     int64_t new_columns, int64_t new_count);
/* A copy of a value that a pass has made, with this padding. */
ig_value *ig_with_padding(ig_graph *g, ig_value *v, const ig_padding *padding);

#endif
