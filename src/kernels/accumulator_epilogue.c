#include "kernels/accumulator_epilogue.h"

ig_fragments ig_fragments_create(ig_fragments layout, int count)
{
    kir_builder *b = layout.gen->b;
    kir_val lane = kir_opk(b, KIR_UMOD, kir_thread_index(b), 32);
    layout.row = kir_add(b, layout.row, kir_opk(b, KIR_UDIV, lane, 4));
    layout.column =
        kir_mad(b, kir_opk(b, KIR_UMOD, lane, 4), (uint32_t)layout.width, layout.column);
    layout.points = IG_NEW(layout.gen->arena, ig_point *, count);
    layout.are_real = IG_NEW(layout.gen->arena, kir_val, count);
    return layout;
}

/* The two rows of a group of columns share whatever does not depend on the row, such as a bias. */
static ig_point *create_point(const ig_fragments *f, ig_point *other_row)
{
    ig_point *p = ig_point_create(f->gen, IG_VAR_N, f->width, IG_VAR_M);
    p->vars[IG_VAR_BATCH] = f->batch;
    p->row_independent = other_row;
    return p;
}

void ig_fragments_preload(ig_fragments *f, int first, int count, int step, kir_val shift)
{
    kir_builder *b = f->gen->b;
    const ig_group *group = f->gen->group;
    uint32_t group_columns = 4 * (uint32_t)f->width, groups = (uint32_t)f->columns / group_columns;
    for (int i = 0, own = first; i < count; i++, own += step) {
        kir_val number = kir_opk(b, KIR_ADD, shift, (uint32_t)own),
                pair = kir_opk(b, KIR_UDIV, number, 2);
        kir_val row = kir_mad(b, kir_opk(b, KIR_UMOD, number, 2), 8, f->row);
        row = kir_mad(b, kir_opk(b, KIR_UDIV, pair, groups), (uint32_t)f->block_rows, row);
        kir_val column = kir_mad(b, kir_opk(b, KIR_UMOD, pair, groups), group_columns, f->column);
        bool shares = step == 1 && i > 0 && own % 2 == 1 && group->extents[IG_VAR_M] > 1;
        ig_point *p = f->points[own] = create_point(f, shares ? f->points[own - 1] : NULL);
        kir_val has_row = ig_point_clamp(p, IG_VAR_M, row, f->tile_m);
        f->are_real[own] = kir_and(b, has_row, ig_point_clamp(p, IG_VAR_N, column, f->tile_n));
        for (int s = 0; s < group->store_count; s++) {
            if (shares)
                ig_point_hoist(p, group->stores[s].expr);
            ig_point_preload(p, group->stores[s].expr);
        }
    }
}

void ig_fragments_read(const ig_fragments *f, int number, kir_val *sums)
{
    int per_block = f->columns / (2 * f->width), own = number % per_block;
    for (int i = 0; i < f->width; i++)
        sums[i] = f->read_sum(f->context, number / per_block,
                              own / 2 * 2 * f->width + i / 2 * 4 + own % 2 * 2 + i % 2);
}

void ig_fragments_finish(const ig_fragments *f, int number, const kir_val *sums)
{
    ig_point_finish(f->points[number], sums, f->are_real[number]);
}

void ig_fragments_finish_all(ig_fragments *f, int count, int preloaded, int ahead)
{
    for (int number = 0; number < count; number++) {
        for (; preloaded < count && preloaded <= number + ig_max(ahead - 2, 0); preloaded += 2)
            ig_fragments_preload(f, preloaded, 2, 1, kir_word(f->gen->b, 0));
        kir_val sums[IG_MAX_VECTOR_WIDTH];
        ig_fragments_read(f, number, sums);
        ig_fragments_finish(f, number, sums);
    }
}
