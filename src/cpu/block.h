/* Blocks, which let scans, sorts and scatters work on plain arrays. A block holds the values of one
 * expression over a range of each variable, in a task's scratch memory. */
#ifndef IG_CPU_BLOCK_H
#define IG_CPU_BLOCK_H

#include "cpu/tile_loop.h"

typedef struct ig_block {
    size_t offset;   /* from ig_reserve_local */
    ingot_type type; /* a cell type */
    /* The longest range of each variable; 0 for one that the block does not run over. */
    int64_t spans[IG_VAR_GATHERED];
    int64_t strides[IG_VAR_GATHERED];
    const ig_tile_loop *tile_loop;
    /* In place of that, for a block that is part of a tensor. */
    int tensor;
    const ig_index *index;
} ig_block;

/* The 64-bit type in which ig_scalar holds elements of `type`. */
static inline ingot_type ig_scalar_type(ingot_type type)
{
    return ig_type_is_float(type) ? INGOT_FLOAT64 : type == INGOT_UINT64 ? type : INGOT_INT64;
}

/* Pass this in place of an expression to run the group's stores, with the block as its
 * IG_EXPR_RESULT. */
enum { IG_EPILOGUE = -1 };

/* Builds the tile loop that assigns `expr` to the block. An IG_EXPR_DOT in `expr` reads the block's
 * old contents. */
IG_PLANNING const ig_tile_loop *ig_block_tile_loop(ig_cpu_routine *routine, const ig_block *block,
                                                   int expr);
/* A new block with that tile loop, laid out in the order of the variables. */
IG_PLANNING ig_block ig_block_make(ig_cpu_routine *routine, int expr, ingot_type type,
                                   const int64_t spans[IG_VAR_GATHERED]);
/* The same, but if `expr` is a plain load, or the epilogue a plain store, the block is that
 * tensor's own memory. Its outer strides may then be larger. A block of loads may lie at any
 * alignment, and must not be written to. */
IG_PLANNING ig_block ig_block_make_in_place(ig_cpu_routine *routine, int expr, ingot_type type,
                                            const int64_t spans[IG_VAR_GATHERED]);
void *ig_block_elements(const ig_block *block, const ig_frame *frame,
                        const ig_range ranges[IG_VAR_GATHERED]);
/* Runs the block's tile loop, and gives its elements. */
void *ig_block_run(const ig_block *block, ig_frame *frame, const ig_range ranges[IG_VAR_GATHERED]);

/* Whether the expression is a load whose address, within each batch, is a sum of strides. Those are
 * added to `strides`. */
bool ig_find_strides(const ig_expr *load, int64_t strides[IG_VAR_GATHERED]);

/* Chooses spans that cover about `elements` elements in all. The last of the three variables is
 * filled first. */
IG_PLANNING void ig_block_spans(const ig_group *group, const int vars[3], int64_t elements,
                                int64_t spans[IG_VAR_GATHERED]);
/* `shared` has a bit for each variable that is divided among tasks. There is one task for each
 * block of those. */
int64_t ig_count_tasks(const ig_group *group, const int64_t *spans, uint64_t shared);
/* Finds a task's range of each variable. It gets the whole extent of a variable that is not in
 * `shared`. */
void ig_task_ranges(const ig_group *group, const int64_t *spans, uint64_t shared, int64_t task,
                    ig_range ranges[IG_VAR_GATHERED]);

#endif
