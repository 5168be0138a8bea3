/* Writes the values of one cluster as a group's expressions, composing views into addresses. */
#ifndef IG_PLAN_EXPRESS_H
#define IG_PLAN_EXPRESS_H

#include "plan/passes.h"

typedef struct ig_expr_builder {
    ig_arena *arena;
    ig_index_pool *pool;
    const ig_fusion *fusion;
    int cluster;
    /* The group's number for the tensor that holds `v`. */
    int (*tensor_of)(void *context, ig_value *v);
    /* The same for the size table, as elements of this type. */
    int (*sizes_tensor)(void *context, ingot_type type);
    void *context;
    ig_size_table *sizes;

    IG_LIST(ig_expr) exprs;
    IG_LIST(uint32_t) origins; /* of the values expressed, with repeats */
    int checks[IG_MAX_VARS];
    int check_count;
    ig_table known;
    ig_key key; /* of the expressions so far */
} ig_expr_builder;

/* The expression for the element of `v` at `position`. */
int ig_express(ig_expr_builder *x, ig_value *v, const ig_index *position);
/* The IG_EXPR_INDEX at which the cluster's scatter puts each update. Index checks that the address
 * does not depend on are attached to `*mask`, so that they still run. */
int ig_express_address(ig_expr_builder *x, const ig_value *scatter, int *mask);
/* The expression that loads a size from the size table. */
int ig_express_size(ig_expr_builder *x, ingot_type type, ig_size size);
/* The guard index < size, for an index from 0 up to `limit`, which the size does not pass. */
ig_guard ig_express_before(ig_expr_builder *x, const ig_index *index, ig_size size, int64_t limit);
/* `expr` where all the guards hold, and otherwise zero. */
int ig_express_where_inside(ig_expr_builder *x, const ig_guard *guards, int count, int expr);
/* An index as kernels evaluate it. Raises if 32 bits are too few for it. */
const ig_index *ig_express_index(ig_expr_builder *x, const ig_index *index);

#endif
