/* The elements of its rows that one thread visits, and the reductions over them. */
#ifndef IG_KERNELS_ROWS_WALK_H
#define IG_KERNELS_ROWS_WALK_H

#include "kernels/rows_schedule.h"

typedef struct ig_row {
    ig_point *point;
    kir_val is_real;
    ig_point *vectors[IG_MAX_KEPT_VECTORS]; /* of the current iteration, or of the only one */
} ig_row;

typedef struct ig_row_walk {
    ig_gen *gen;
    ig_rows_schedule s;
    kir_val member; /* this thread's index in its thread group */
    ig_row rows[IG_MAX_THREAD_GROUP_ROWS];
    /* Of a peeled row: where its whole vectors lie, and this thread's element outside them. */
    const ig_index *aligned;
    kir_val body_start, body_length;
    ig_point *edge;
    int passes; /* so far */
} ig_row_walk;

/* A thread has a total for each of its rows, or for each element of its one vector of rows. */
static inline int ig_walk_row_width(const ig_row_walk *w)
{
    return w->s.vector_var == IG_VAR_M ? w->s.width : 1;
}

static inline ig_thread_group ig_rows_thread_group(ig_rows_schedule s)
{
    return (ig_thread_group){s.vector_var == IG_VAR_K ? 1 : s.threads / s.thread_group,
                             s.thread_group};
}

/* ---- rows_walk.c ---- */

/* Finds this thread's rows. If they need no loop, their loads start here. */
ig_row_walk ig_walk_start(ig_gen *gen, ig_rows_schedule s);
/* Code emitted between these two runs in every iteration along the row. */
void ig_walk_begin_iterations(ig_row_walk *w);
void ig_walk_end_iterations(ig_row_walk *w);

/* ---- rows_reduce.c ---- */

/* Gives each row's point the results of all the group's reductions. */
void ig_walk_reduce(ig_row_walk *w);

#endif
