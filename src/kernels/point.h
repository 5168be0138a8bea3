/* A point is a few adjacent elements at which a kernel evaluates its fused expressions.
 *
 * Every generator reads its inputs (the prologue) and writes its outputs (the epilogue) through
 * points, so it need not know which views and element-wise operators were fused in. Each load and
 * store is as wide as its own address allows. */
#ifndef IG_KERNELS_POINT_H
#define IG_KERNELS_POINT_H

#include "kernels/vectorize.h"

typedef struct ig_point {
    ig_gen *gen;
    kir_val vars[IG_VAR_GATHERED]; /* the coordinates of element 0 */
    /* Element i is at vars[vector_var] + i, and vars[vector_var] is a multiple of `width`. */
    int vector_var, width;
    /* For peeled rows. If set, this index is the multiple of `width` instead, and either all the
     * elements exist or none does. */
    const ig_index *aligned;
    /* Elements at or past this coordinate access no memory, and their values are unused. */
    int64_t vector_var_end;
    kir_val active; /* if false, no element exists */
    int inner_var;  /* the variable of the innermost loop */
    /* Evaluates whatever does not depend on `inner_var`, if set. Its width is the same, or 1. */
    struct ig_point *outer;
    /* Evaluates whatever does not depend on the row, if set. It differs in nothing else. */
    struct ig_point *row_independent;
    const ig_reg **values; /* by expression */
} ig_point;

/* An active point with every variable 0. */
ig_point *ig_point_create(ig_gen *gen, int vector_var, int width, int inner_var);
/* A point inside `outer`, at one value of its inner variable. */
ig_point *ig_point_within(ig_point *outer, int vector_var, int width, kir_val inner,
                          kir_val active);

/* Sets a variable, for tiles of this size. A value past the extent is clamped, so that loads need
 * no branch. Returns whether the value was in range. */
kir_val ig_point_clamp(ig_point *p, int var, kir_val value, int64_t tile);
kir_val ig_point_element_exists(const ig_point *p, int element);

/* The values of an expression, one for each element. They are cached, so evaluate them in a block
 * that encloses all their uses. */
const ig_reg *ig_point_eval(ig_point *p, int expr);
/* Supplies values that the generator computes itself, such as a reduction's or a matmul's. */
void ig_point_set(ig_point *p, int expr, const ig_reg *elements);
/* The same for whichever expression is of this kind, if one is. An int32 takes their bits. */
void ig_point_set_floats(ig_point *p, ig_expr_kind kind, const kir_val *elements);
/* Issues early the loads under `root` that need no gathered index and no result of the generator,
 * so that their latency overlaps the work that follows. */
void ig_point_preload(ig_point *p, int root);
/* Evaluates what `root` needs that does not depend on the inner variable. */
void ig_point_hoist(ig_point *p, int root);
/* Starts to copy the point's elements of a load to shared memory. They must be one whole vector. */
void ig_point_copy_async(ig_point *p, int load, kir_shared array, kir_val slot);
void ig_point_store(ig_point *p, const ig_store *store, kir_val wanted);

/* If `is_real`, takes a matmul's results through the epilogue and does every store. */
void ig_point_finish(ig_point *p, const kir_val *results, kir_val is_real);

#endif
