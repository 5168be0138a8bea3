/* Index expressions: integer formulas that say which element of a tensor is meant.
 *
 * An expression is a constant plus scaled index atoms (variables, quotients and remainders), with
 * known bounds. Constructors simplify and intern, so that within one pool equal pointers mean equal
 * expressions. */
#ifndef IG_GRAPH_INDEX_H
#define IG_GRAPH_INDEX_H

#include "base/table.h"

enum { IG_MAX_VARS = 64 };

typedef struct ig_index ig_index;

typedef enum ig_atom_kind {
    IG_ATOM_VAR, /* variable `var`, in [0, n) */
    IG_ATOM_DIV, /* of / n; `of` is never negative */
    IG_ATOM_MOD, /* of % n; `of` is never negative */
    /* The value of `of`, with the promise that it is in [0, n). A guard keeps the promise: where
     * the guard fails, the value of any expression around this atom is garbage and goes unused. */
    IG_ATOM_WITHIN
} ig_atom_kind;

typedef struct ig_atom {
    ig_atom_kind kind;
    int var;
    const ig_index *of;
    int64_t n;
    const ig_index *quotient; /* for a MOD, of / n */
    int64_t min, max;
    uint64_t vars;
    ig_key key;
} ig_atom;

typedef struct ig_term {
    int64_t scale;
    const ig_atom *atom;
} ig_term;

struct ig_index {
    int64_t offset;
    int64_t min, max;
    int64_t peak;  /* the largest magnitude of any dividend or WITHIN operand inside */
    int size;      /* the number of index atoms, nested ones included */
    uint64_t vars; /* a bit for each variable that it depends on */
    ig_key key;
    int count;
    ig_term terms[]; /* largest scale first */
};

/* The condition 0 <= index < limit. */
typedef struct ig_guard {
    const ig_index *index;
    int64_t limit;
} ig_guard;

typedef struct ig_index_pool {
    ig_arena *arena;
    ig_table interned, results;
} ig_index_pool;

/* ---- Building (index.c) ---- */

const ig_index *ig_index_const(ig_index_pool *pool, int64_t value);
const ig_index *ig_index_var(ig_index_pool *pool, int var, int64_t extent);
/* a * scale + b */
const ig_index *ig_index_mad(ig_index_pool *pool, const ig_index *a, int64_t scale,
                             const ig_index *b);
/* a * scale + offset */
const ig_index *ig_index_affine(ig_index_pool *pool, const ig_index *a, int64_t scale,
                                int64_t offset);
/* These round down, and n is positive. */
const ig_index *ig_index_div(ig_index_pool *pool, const ig_index *a, int64_t n);
const ig_index *ig_index_mod(ig_index_pool *pool, const ig_index *a, int64_t n);
const ig_index *ig_index_within(ig_index_pool *pool, const ig_index *a, int64_t n);
/* Replaces each variable v below `count` by values[v], unless that is null. */
const ig_index *ig_index_substitute(ig_index_pool *pool, const ig_index *a,
                                    const ig_index *const *values, int count);
/* Replaces variable 0. */
const ig_index *ig_index_at(ig_index_pool *pool, const ig_index *a, const ig_index *position);
/* Drops the outermost WITHIN atoms, once no more simplification needs their bounds. */
const ig_index *ig_index_unwrap(ig_index_pool *pool, const ig_index *a);
/* If `a` permutes the digits of variable 0 over [0, count), its inverse; else null. */
const ig_index *ig_index_inverse(ig_index_pool *pool, const ig_index *a, int64_t count);

/* The simplest guard equal to 0 <= a < limit. */
ig_guard ig_guard_make(ig_index_pool *pool, const ig_index *a, int64_t limit);

static inline bool ig_guard_always(ig_guard guard)
{
    return guard.index->min >= 0 && guard.index->max < guard.limit;
}

static inline bool ig_guard_never(ig_guard guard)
{
    return guard.index->max < 0 || guard.index->min >= guard.limit;
}

/* ---- Reading (index_read.c) ---- */

/* If `a` is just one atom of this kind, that atom; else null. */
const ig_atom *ig_index_sole_atom(const ig_index *a, ig_atom_kind kind);
int64_t ig_index_eval(const ig_index *a, const int64_t *vars);
bool ig_guard_holds(ig_guard guard, const int64_t *vars);

/* How an expression moves across the elements of a vector: `width` consecutive values of one
 * variable, starting at a multiple of `width`, with the other variables fixed. */
typedef struct ig_vector_pattern {
    bool is_linear; /* element i is first + i * stride; if false, the rest means nothing */
    int64_t stride;
    /* first % modulus == residue; a modulus of 0 means first == residue */
    int64_t modulus, residue;
} ig_vector_pattern;

ig_vector_pattern ig_index_vector_pattern(const ig_index *a, int var, int64_t width);
/* Whether all the elements of every such vector agree on the guard. */
bool ig_guard_is_uniform(ig_guard guard, int var, int64_t width);
/* Whether such a vector is contiguous in memory, and starts at a multiple of `alignment`. */
bool ig_index_is_vector(const ig_index *a, int var, int64_t width, int64_t alignment);

void ig_index_print(ig_arena *arena, ig_text *text, const ig_index *a);

#endif
