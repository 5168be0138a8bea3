/* An epilogue for rows that are not aligned, such as a vocabulary's 50,257 logits. They are stored
 * element by element, and straight from the accumulators each store would touch eight rows. So a
 * subgroup passes 8 x 32 sums at a time through shared memory, and stores one row at a time. */
#include "kernels/matmul_warpgroups.h"

enum { ROWS = 8, COLUMNS = 32 };

/* The column is scrambled by the row, so that neither writing nor reading has a bank conflict. */
static kir_val find_slot(kir_builder *b, kir_val row, kir_val column)
{
    kir_val scramble = kir_mad(b, kir_opk(b, KIR_UMOD, row, 4), 8, kir_opk(b, KIR_UDIV, row, 4));
    kir_val slot = kir_mad(b, row, COLUMNS, kir_op2(b, KIR_XOR, column, scramble));
    return kir_mad(b, kir_subgroup_index(b), ROWS * COLUMNS, slot);
}

static void stage(kir_builder *b, kir_shared array, kir_accumulator sums, uint32_t row,
                  uint32_t column)
{
    kir_val lane = kir_opk(b, KIR_UMOD, kir_thread_index(b), COLUMNS);
    for (uint32_t i = 0; i < ROWS; i++) {
        kir_val own = kir_mad(b, kir_opk(b, KIR_UMOD, lane, 4), 2, kir_word(b, i / 2 * 8 + i % 2));
        kir_val sum = kir_accumulator_get(b, sums, column / 2 + i / 2 * 4 + row / ROWS * 2 + i % 2);
        kir_shared_store(b, array, find_slot(b, kir_opk(b, KIR_UDIV, lane, 4), own),
                         kir_op1(b, KIR_FLOAT_TO_BITS, sum));
    }
}

void ig_finish_by_staging(ig_gen *gen, kir_shared array, kir_accumulator sums,
                          const kir_val *firsts, int tile_m)
{
    kir_builder *b = gen->b;
    kir_val lane = kir_opk(b, KIR_UMOD, kir_thread_index(b), COLUMNS);
    for (uint32_t part = 0; part < 2 * sums.n / COLUMNS; part++) {
        uint32_t row = part % 2 * ROWS, column = part / 2 * COLUMNS;
        kir_val results[ROWS];
        stage(b, array, sums, row, column);
        kir_subgroup_barrier(b);
        for (uint32_t i = 0; i < ROWS; i++)
            results[i] = kir_op1(b, KIR_BITS_TO_FLOAT,
                                 kir_shared_load(b, array, find_slot(b, kir_word(b, i), lane)));
        kir_subgroup_barrier(b);
        for (uint32_t i = 0; i < ROWS; i++) {
            ig_point *p = ig_point_create(gen, IG_VAR_N, 1, IG_VAR_M);
            p->vars[IG_VAR_BATCH] = firsts[IG_VAR_BATCH];
            p->vars[IG_VAR_M] = kir_opk(b, KIR_ADD, firsts[IG_VAR_M], row + i);
            p->vars[IG_VAR_N] = kir_add(b, kir_opk(b, KIR_ADD, firsts[IG_VAR_N], column), lane);
            kir_val has_row = ig_gen_in_range(gen, IG_VAR_M, p->vars[IG_VAR_M], tile_m);
            kir_val has_column = ig_gen_in_range(gen, IG_VAR_N, p->vars[IG_VAR_N], sums.n);
            ig_point_finish(p, &results[i], kir_and(b, has_row, has_column));
        }
    }
}
