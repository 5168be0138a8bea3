/* Shares the rows of a map or a reduction among threads. */
#ifndef IG_KERNELS_ROWS_SCHEDULE_H
#define IG_KERNELS_ROWS_SCHEDULE_H

#include "kernels/point.h"

enum { IG_MAX_KEPT_VECTORS = 32, IG_MAX_THREAD_GROUP_ROWS = 4, IG_LOOP_VECTORS = 4 };

typedef struct ig_rows_schedule {
    int vector_var, width;
    int thread_group, threads;
    int rows;    /* for each thread group, which reads their shared vector once */
    int vectors; /* along K, for each thread in each iteration */
    bool loops;
    bool peels; /* vectors are aligned in memory, and the row's two ends are scalar */
} ig_rows_schedule;

/* Whether a store happens for each element, and not just once a row. */
static inline bool ig_store_is_wide(const ig_store *store)
{
    return store->index->vars & IG_BIT(IG_VAR_K);
}

/* The index that a peeled row's vectors are aligned for. */
const ig_index *ig_find_row_index(const ig_gen *gen);

ig_rows_schedule ig_schedule_rows(ig_gen *gen);

#endif
