/* Maps threads to the values of up to three variables, for the generators that need no tiles:
 * scans, scatters and sorts. */
#ifndef IG_KERNELS_THREAD_LAYOUT_H
#define IG_KERNELS_THREAD_LAYOUT_H

#include "kernels/point.h"

typedef struct ig_thread_layout {
    int count, vars[3]; /* the first varies fastest */
    /* Along the first, each thread group has `vectors` runs of `width` values, `step` apart. */
    int width, vectors;
    int thread_group; /* adjacent threads that share their values */

    /* Filled in by ig_gen_thread_layout. */
    int64_t step;
    kir_val firsts[IG_VAR_GATHERED], member;
    kir_val is_real; /* whether the thread group's first values are all within their extents */
} ig_thread_layout;

/* Starts a kernel of this many threads and lays out its grid. Counts of threads are powers of two.
 */
void ig_gen_thread_layout(ig_gen *gen, int threads, ig_thread_layout *s);
/* A point at the thread group's first values, which is active if they are real. */
ig_point *ig_thread_layout_point(ig_gen *gen, const ig_thread_layout *thread_layout, int vector_var,
                                 int width);
/* Sets the group's IG_EXPR_RESULT to `elements`, and does every store. */
void ig_point_store_results(ig_point *p, const ig_reg *elements);
/* The same up to the stores, so that the loads of several points can overlap. */
void ig_point_prepare_stores(ig_point *p, const ig_reg *elements);

#endif
