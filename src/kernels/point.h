/* Evaluating a group's expressions for a few adjacent elements at once.
 *
 * This is how a generator reaches the fused views and neighbours without knowing them. Each load
 * and store is as wide as its own address allows. */
#ifndef IG_KERNELS_POINT_H
#define IG_KERNELS_POINT_H

#include "kernels/gen.h"

typedef struct ig_point {
    ig_gen *gen;
    kir_val vars[IG_VAR_GATHERED]; /* of lane 0 */
    /* Lane i has i more in `vector_var`, which starts at a multiple of `width`. */
    int vector_var, width;
    /* If set, it is this index that starts at such a multiple, and all the lanes exist or none. */
    const ig_index *aligned;
    /* Lanes from here on do not exist: they access no memory, and their values are not wanted. */
    int64_t vector_var_end;
    kir_val active; /* if false, no lane exists */
    int inner_var;  /* the variable of the innermost loop */
    /* Evaluates whatever does not depend on `inner_var`, if set. Its lanes match, or it has one. */
    struct ig_point *outer;
    /* Evaluates whatever does not depend on the row, if set. It differs in nothing else. */
    struct ig_point *row_independent;
    const ig_reg **values; /* by expression */
} ig_point;

/* With every variable 0, and active. */
ig_point *ig_point_create(ig_gen *gen, int vector_var, int width, int inner_var);
/* A point inside `outer`, at one value of its inner variable. */
ig_point *ig_point_within(ig_point *outer, int vector_var, int width, kir_val inner,
                          kir_val active);

/* Sets a variable that is in a tile of this size. Past its extent the last elements are read again,
 * which needs no branch; the result says whether the point is a real one. */
kir_val ig_point_clamp(ig_point *p, int var, kir_val value, int64_t tile);
kir_val ig_point_element_exists(const ig_point *p, int element);

/* The lanes of an expression. They are remembered, so evaluate them outside any block that they
 * would outlive. */
const ig_reg *ig_point_eval(ig_point *p, int expr);
/* Supplies an anchor's lanes. */
void ig_point_set(ig_point *p, int expr, const ig_reg *elements);
/* The same for whichever expression is of this kind, if one is. */
void ig_point_set_floats(ig_point *p, ig_expr_kind kind, const kir_val *elements);
/* Starts the loads beneath `root` that wait for no anchor, so that they overlap the work before it.
 */
void ig_point_preload(ig_point *p, int root);
/* Evaluates what `root` needs that does not depend on the inner variable. */
void ig_point_hoist(ig_point *p, int root);
void ig_point_store(ig_point *p, const ig_store *store, kir_val wanted);

/* Where `is_real`: takes a product's results through the epilogue to every store. */
void ig_point_finish(ig_point *p, const kir_val *results, kir_val is_real);

/* How the tensors behind an expression or a store lie along a variable. */
typedef struct ig_access {
    int64_t adjacent_bytes; /* for each element, in the accesses that move one element at a time */
    int width;              /* the most lanes that any of them covers at once */
    bool has_short_runs;    /* one of them covers less than a whole vector */
    bool is_quantized; /* one of them, of nibbles or bytes, would cover IG_QUANTIZED_VECTOR_WIDTH */
    /* The first whose elements are adjacent, aligned or not, and the lanes of its whole vector. */
    const ig_index *adjacent;
    int adjacent_width;
} ig_access;

void ig_analyze_expr_access(const ig_gen *gen, int root, int var, uint64_t needed_vars,
                            ig_access *access);
void ig_analyze_store_access(const ig_gen *gen, const ig_store *store, int var, ig_access *access);

#endif
