/* Formulas over symbols, which size.h is built on. Integer sums are kept in a normal form, so that
 * sizes that are computed in different ways mostly end up as the same pointer. Where they do not,
 * a guard checks their equality at run time. */
#ifndef IG_GRAPH_FORMULA_H
#define IG_GRAPH_FORMULA_H

#include "graph/size.h"

typedef enum ig_formula_kind {
    IG_FORMULA_SYMBOL,   /* symbol `number` */
    IG_FORMULA_SUM,      /* `number` plus the terms, which are not sums; it wraps, as int64 does */
    IG_FORMULA_QUOTIENT, /* the only term's formula over `number`, rounded down */
    IG_FORMULA_MAP       /* `op` of the terms */
} ig_formula_kind;

/* In a sum, `formula` times `number`. In a map, an operand: `formula`, or `number` if it is null.
 */
typedef struct ig_formula_term {
    const ig_formula *formula;
    ig_scalar number;
} ig_formula_term;

struct ig_formula {
    ig_formula_pool *pool;
    ig_formula_kind kind;
    int64_t number;
    ig_op op;
    ingot_type type, result; /* of a map, as ig_size_apply takes them */
    int count;
    const ig_formula_term *terms;

    ig_key key;
    size_t id;        /* how many were made before it */
    uint64_t symbols; /* ig_symbol_bit of each that it depends on */
    int64_t cost;     /* of evaluating it, in nodes */
    ig_scalar now;
    int64_t *range; /* the least and the most that the guards so far allow */
};

/* These give a fixed size where nothing dynamic is left. Otherwise its bound is not set. */
ig_size ig_formula_symbol(ig_formula_pool *pool, int64_t now);
/* a * scale + b */
ig_size ig_formula_mad(ig_size a, int64_t scale, ig_size b);
ig_size ig_formula_mul(ig_size a, ig_size b);
ig_size ig_formula_div(ig_size a, int64_t divisor);
ig_size ig_formula_map(ig_op op, ingot_type type, ingot_type result, const ig_size *args);

/* What a map computes. A float keeps a kernel's precision, as ig_number promises. */
ig_scalar ig_formula_apply(ig_op op, ingot_type type, ingot_type result, const ig_scalar *args);

#endif
