/* Computes one block of a matmul whose operands are fused expressions, and runs tile loops over
 * such a block. Matmuls and attention are both built on this. B is read one panel at a time: a
 * strip of panel_n columns, which is the width of the micro-kernel. */
#ifndef IG_CPU_BLOCK_MATMUL_H
#define IG_CPU_BLOCK_MATMUL_H

#include "cpu/epilogue.h"
#include "cpu/quantized_weights.h"
#include "cpu/tile_loop.h"

/* A float32 matrix among the locals, over the part of two variables that one task works on. */
typedef struct ig_matrix {
    size_t offset;
    int row_var, column_var;
    int64_t rows, columns; /* at most */
    int64_t stride;        /* in elements */
} ig_matrix;

/* A tile loop that runs over one matrix. */
typedef struct ig_matrix_tile_loop {
    const ig_tile_loop *tile_loop;
    int row_var, column_var;
} ig_matrix_tile_loop;

typedef struct ig_block_matmul {
    const ig_isa *isa;
    const ig_group *group;
    ig_matrix a, b, c; /* `a` may be transposed, and `b` is one panel */
    /* An operand with a load is read in place. Otherwise its tile loop packs it. With neither, it
     * has already been computed. */
    const ig_expr *a_load, *b_load;
    ig_matrix_tile_loop pack_a, pack_b;
    int64_t a_stride;
    ig_row_matmul_fn by_rows; /* if set, it reads `b_load` in place of the micro-kernel */
    ptrdiff_t b_pitch;
    const ig_quantized_weights *b_quantized; /* in place of both, for quantised weights */
    const ig_expr *b_choice; /* of the matrix that either reads in place: see chosen_weights.h */
    /* For IG_AT_OFFSETS, the bytes from `a` to each row and to each step of K. */
    const int64_t *row_offsets, *step_offsets;
    bool has_offsets;
    const ig_simple_epilogue *simple_epilogue;
    ig_matrix_tile_loop epilogue; /* for any other */
} ig_block_matmul;

/* Pass this in place of the expression `a`, and then set the offsets and `a.offset`. */
enum { IG_AT_OFFSETS = -1 };

/* Reserves a matrix, with its rows padded to whole panels. */
IG_PLANNING ig_matrix ig_matrix_reserve(ig_cpu_routine *routine, int row_var, int64_t rows,
                                        int column_var, int64_t columns);
ig_tile ig_matrix_tile(const ig_matrix *matrix, const ig_frame *frame);

/* c = a * b, summed over `k_var`, for the expressions `a` and `b`. */
IG_PLANNING ig_block_matmul ig_block_matmul_of_exprs(ig_cpu_routine *routine, const ig_matrix *c,
                                                     int a, int b, int k_var);
/* The same for a left operand that has already been computed. It must cover the K range of every
 * run. */
IG_PLANNING ig_block_matmul ig_block_matmul_of_matrix(ig_cpu_routine *routine, const ig_matrix *c,
                                                      const ig_matrix *a, int b);
/* Sets `c`, or adds to it. The ranges of the variables that it does not use are ignored. */
void ig_block_matmul_run(const ig_block_matmul *p, ig_frame *frame,
                         const ig_range ranges[IG_VAR_GATHERED], bool adds);

/* Prepares ig_block_matmul_store, which computes a block and does the group's stores with it. */
IG_PLANNING void ig_block_matmul_add_epilogue(ig_cpu_routine *routine, ig_block_matmul *p);
void ig_block_matmul_store(const ig_block_matmul *p, ig_frame *frame,
                           const ig_range ranges[IG_VAR_GATHERED]);
/* The block's first panel, or null if a tile loop packs B. */
const char *ig_block_matmul_weights(const ig_block_matmul *p, const ig_frame *frame,
                                    const ig_range *ranges);

/* Sets the matrix to `expr`, in which an IG_EXPR_DOT is what the matrix held before. */
IG_PLANNING ig_matrix_tile_loop ig_matrix_assign(ig_cpu_routine *routine, const ig_matrix *matrix,
                                                 int expr);
/* Does the group's stores, with the matrix as its IG_EXPR_RESULT. */
IG_PLANNING ig_matrix_tile_loop ig_matrix_epilogue(ig_cpu_routine *routine,
                                                   const ig_matrix *matrix);
void ig_matrix_tile_loop_run(const ig_matrix_tile_loop *tile_loop, ig_frame *frame,
                             const ig_range ranges[IG_VAR_GATHERED]);

#endif
