/* A tile loop evaluates some of a group's expressions over a box of its space, and stores or
 * reduces them. It does so a tile at a time, with one call of a vector routine for each operation,
 * so that intermediate values stay in the first-level cache and the cost of interpreting is
 * amortised.
 *
 * Maps, reductions, the packing of a matmul's operands and epilogues are all tile loops. */
#ifndef IG_CPU_TILE_LOOP_H
#define IG_CPU_TILE_LOOP_H

#include "cpu/stencil.h"

typedef struct ig_tile_loop ig_tile_loop;
typedef struct ig_tile_loop_builder ig_tile_loop_builder;

/* A buffer of the routine's own, for the part of a value that one task works on. Its addresses
 * count from the first point of the box, or of the ranges, that a tile loop runs over. */
typedef struct ig_local {
    size_t offset;   /* from ig_reserve_local */
    ingot_type type; /* a cell type */
    ig_linear address;
    /* If set, it borrows an output that is written later, with that tensor's own addresses. */
    bool is_tensor;
    int tensor;
} ig_local;

/* ---- Building (tile_loop_build.c). Values are numbers that only the builder understands. ---- */

/* If the expression is WHERE(x < 0, x * slope, x) in float32, the slope; else -1. */
int ig_slope_of_leak(const ig_expr *exprs, const ig_expr *expr);

/* Where an expression's value comes from, if it is not to be computed. At most one is set. */
typedef struct ig_tile_loop_source {
    const ig_local *local;
    const ig_stencil *stencil;
} ig_tile_loop_source;

/* `sources` has an entry for each expression. Every IG_EXPR_REDUCE, DOT or RESULT that the tile
 * loop reaches must have one set. Only what a store or a reduction needs is translated. */
ig_tile_loop_builder *ig_tile_loop_begin(ig_cpu_routine *routine, const ig_space *space,
                                         const ig_tile_loop_source *sources);
int ig_tile_loop_value(ig_tile_loop_builder *b, int expr);
int ig_tile_loop_index(ig_tile_loop_builder *b, const ig_index *index); /* as an int32 */
int ig_tile_loop_literal(ig_tile_loop_builder *b, ingot_type type, ig_scalar value);
/* Any operation but a cast. */
int ig_tile_loop_apply(ig_tile_loop_builder *b, ig_op op, const int args[3]);

void ig_tile_loop_store(ig_tile_loop_builder *b, const ig_store *store);
void ig_tile_loop_store_local(ig_tile_loop_builder *b, int value, const ig_local *local);
/* Combines the value into `local`, over the axes that its address lacks. The local may hold float64
 * sums of a float32 value. */
void ig_tile_loop_reduce(ig_tile_loop_builder *b, ig_op op, int value, const ig_local *local);

/* Chooses the shape of the tiles, for boxes of about these sizes along each axis. */
const ig_tile_loop *ig_tile_loop_finish(ig_tile_loop_builder *b,
                                        const int64_t sizes[IG_SPACE_AXES]);

/* A rough count of cycles for each element. */
double ig_tile_loop_cost(const ig_tile_loop *tile_loop);

/* ---- Running (tile_loop_run.c) ---- */

void ig_tile_loop_run(const ig_tile_loop *tile_loop, ig_frame *frame, const ig_box *box);
/* Over a range of each variable. */
void ig_tile_loop_run_ranges(const ig_tile_loop *tile_loop, ig_frame *frame,
                             const ig_range ranges[IG_VAR_GATHERED]);

#endif
