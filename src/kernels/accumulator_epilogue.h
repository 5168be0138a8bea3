/* An epilogue that takes a matmul's sums from the registers that the tensor cores left them in. */
#ifndef IG_KERNELS_ACCUMULATOR_EPILOGUE_H
#define IG_KERNELS_ACCUMULATOR_EPILOGUE_H

#include "kernels/point.h"

/* One thread's part of an output tile, as fragments: `width` adjacent columns of one row. Fragment
 * f has row f % 2 * 8 of a block of 16, and the rest of f counts the groups of 4 * width columns,
 * and then the blocks, which are `block_rows` apart. */
typedef struct ig_fragments {
    ig_gen *gen;
    kir_val batch, row, column; /* of fragment 0 */
    int tile_m, tile_n, width, block_rows;
    int columns; /* that the subgroup has */
    /* Gives one of the thread's floats for a block, in the order of a kir_accumulator. */
    kir_val (*read_sum)(const void *context, int block, int index);
    const void *context;
    ig_point **points; /* of the fragments whose loads have been issued */
    kir_val *are_real;
} ig_fragments;

/* `row` and `column` are the first of the subgroup's. */
ig_fragments ig_fragments_create(ig_fragments layout, int count);
/* Issues the epilogue's loads for some fragments. Their numbers are `first + i * step + shift`. */
void ig_fragments_preload(ig_fragments *f, int first, int count, int step, kir_val shift);
/* A fragment's `width` sums. B's columns must have been interleaved for that width. */
void ig_fragments_read(const ig_fragments *f, int number, kir_val *sums);
/* Takes the sums of a preloaded fragment through the epilogue. `number` is without its shift. */
void ig_fragments_finish(const ig_fragments *f, int number, const kir_val *sums);
/* Reads and finishes all `count`, with the loads running about `ahead` fragments in front. */
void ig_fragments_finish_all(ig_fragments *f, int count, int preloaded, int ahead);

#endif
