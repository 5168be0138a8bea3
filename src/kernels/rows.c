/* The generator for M rows of K elements, that is, for maps and reductions: element-wise chains,
 * softmax and the norms, pooling, depthwise convolution, and matrix-vector products.
 *
 * A thread group shares each row, or each vector of adjacent rows. The reductions run one after
 * another. If a thread's part of the row is short, it is loaded once and kept in registers.
 * Otherwise each reduction reads it again, except that a softmax's two share a pass, and so do a
 * norm's. */
#include <assert.h>

#include "kernels/rows_walk.h"

static void store_elements(ig_point *p, kir_val is_real)
{
    const ig_group *group = p->gen->group;
    for (int i = 0; i < group->store_count; i++) {
        if (ig_store_is_wide(&group->stores[i]))
            ig_point_store(p, &group->stores[i], is_real);
    }
}

static void store_results(ig_row_walk *w, const ig_row *r)
{
    const ig_group *group = w->gen->group;
    kir_val leads = kir_opk(w->gen->b, KIR_EQ, w->member, 0);
    bool has_wide = false;
    for (int i = 0; i < group->store_count; i++) {
        ig_point_hoist(r->point, group->stores[i].expr);
        has_wide |= ig_store_is_wide(&group->stores[i]);
        if (!ig_store_is_wide(&group->stores[i]))
            ig_point_store(r->point, &group->stores[i], kir_and(w->gen->b, r->is_real, leads));
    }
    if (!has_wide)
        return;
    ig_walk_begin_iterations(w);
    for (int v = 0; v < w->s.vectors; v++)
        store_elements(r->vectors[v], r->is_real);
    ig_walk_end_iterations(w);
    if (w->edge)
        store_elements(w->edge, r->is_real);
}

void ig_gen_rows(ig_gen *gen)
{
#if IG_WITH_CUDA
    if (ig_gen_low_bit_matmul(gen))
        return;
#endif
    ig_rows_schedule s = ig_schedule_rows(gen);
    uint32_t subgroup = gen->limits->subgroup_size;
    bool shuffles = s.thread_group > 1 && (uint32_t)ig_rows_thread_group(s).stride < subgroup &&
                    subgroup <= (uint32_t)s.threads;
    ig_gen_start(gen, (kir_config){.threads = (uint32_t)s.threads,
                                   .subgroup_size = shuffles ? subgroup : 0});
    gen->launch->schedule =
        ig_format(gen->arena, "%d threads, %d per %s, vector width %d %s", s.threads,
                  s.thread_group, s.rows > 1 ? ig_format(gen->arena, "%d rows", s.rows) : "row",
                  s.width, s.vector_var == IG_VAR_K ? "along the row" : "across rows");
    if (s.peels)
        gen->launch->schedule = ig_format(gen->arena, "%s, ends peeled", gen->launch->schedule);
    if (s.loops)
        gen->launch->schedule =
            ig_format(gen->arena, "%s, unrolled %dx", gen->launch->schedule, s.vectors);
    assert(s.rows > 0 && s.vectors > 0);
    gen->widest_point = s.width;
    ig_row_walk w = ig_walk_start(gen, s);
    ig_walk_reduce(&w);
    for (int r = 0; r < s.rows; r++)
        store_results(&w, &w.rows[r]);
    ig_gen_finish(gen);
}
