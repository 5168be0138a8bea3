/* The analysis of vector widths: how many adjacent elements along a variable one load or store can
 * move. Schedules use it to choose a direction and a width, and points to emit each access. */
#ifndef IG_KERNELS_VECTORIZE_H
#define IG_KERNELS_VECTORIZE_H

#include "kernels/gen.h"

/* ---- One access ---- */

/* The elements that one access serves: adjacent ones, or one element that is broadcast. */
typedef struct ig_element_run {
    int count;
    bool repeats;
} ig_element_run;

/* The elements of the load's type that fit in IG_VECTOR_BYTES. */
int ig_widest_run(const ig_gen *gen, const ig_expr *load);
/* The longest run along `var`, of at most `limit` elements. `limit` is a power of two. */
ig_element_run ig_longest_run(const ig_gen *gen, const ig_expr *load, int var, int limit);
/* Whether the load reads 4-bit weights, packed IG_MAX_VECTOR_WIDTH to a word, so that one vector
 * of words serves `width` elements. */
bool ig_reads_nibbles(const ig_gen *gen, const ig_expr *load, int var, int width);
/* A load from the store's address, so that the same analysis serves both. */
ig_expr ig_store_as_load(const ig_store *store);
/* Whether an IG_EXPR_CHECK or IG_EXPR_INSIDE has one value for a whole vector along `var`. */
bool ig_is_uniform_in_vector(const ig_gen *gen, int expr, int var, int width);

/* ---- All the accesses of an expression ---- */

/* Whether `root` and all that it needs have one value for a whole vector along `var`. */
bool ig_is_same_in_vector(const ig_gen *gen, int root, int var, int width);
/* For each of the group's expressions, whether `root` depends on it. */
const bool *ig_needed_exprs(const ig_gen *gen, int root);

/* A summary of how some accesses lie in memory along one variable. */
typedef struct ig_access {
    int64_t adjacent_bytes; /* the element sizes of the accesses with stride 1, summed */
    int width;              /* the widest vector of any access */
    bool has_short_runs;    /* some access covers less than a whole vector */
    bool is_quantized; /* some access to nibbles or bytes could cover IG_QUANTIZED_VECTOR_WIDTH */
    /* The index of the first access with stride 1, aligned or not, and its full vector width. */
    const ig_index *adjacent;
    int adjacent_width;
} ig_access;

/* Adds to `access` the loads under `root` that depend on all of the variables in `needed_vars`. */
void ig_analyze_expr_access(const ig_gen *gen, int root, int var, uint64_t needed_vars,
                            ig_access *access);
/* Adds one store to `access`. */
void ig_analyze_store_access(const ig_gen *gen, const ig_store *store, int var, ig_access *access);

#endif
