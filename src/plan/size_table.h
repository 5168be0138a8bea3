/* The size table: the run-time sizes that a plan's kernels read. It lies in the workspace, and the
 * host fills it in before each run. */
#ifndef IG_PLAN_SIZE_TABLE_H
#define IG_PLAN_SIZE_TABLE_H

#include "graph/size.h"

typedef struct ig_size_entry {
    ig_size size;
    ingot_type type;
    size_t index; /* among the table's elements of that type */
} ig_size_entry;

/* A zeroed one is empty. */
typedef struct ig_size_table {
    IG_LIST(ig_size_entry) entries;
    ig_table indices; /* of each run of sizes */
    size_t used;      /* bytes */
    uint64_t offset;  /* in the workspace */
} ig_size_table;

/* Finds or adds consecutive elements, and returns the index of the first. */
size_t ig_size_table_add(ig_arena *arena, ig_size_table *table, ingot_type type,
                         const ig_size *sizes, size_t count);
/* It is a multiple of the tensors' alignment, so it seldom changes from one group to the next. */
size_t ig_size_table_bytes(const ig_size_table *table);
void ig_size_table_fill(const ig_size_table *table, const int64_t *symbols, void *bytes);

#endif
