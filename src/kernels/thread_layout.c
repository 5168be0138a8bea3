/* Computes a thread layout's grid, and each thread's coordinates in it. */
#include "kernels/thread_layout.h"

void ig_gen_thread_layout(ig_gen *gen, int threads, ig_thread_layout *s)
{
    ig_gen_start(gen, (kir_config){.threads = (uint32_t)threads});
    kir_builder *b = gen->b;
    int64_t along[3] = {0}, tiles[3] = {0}, left = threads / s->thread_group;
    for (int i = 0; i < s->count; i++) {
        int64_t each = i == 0 ? (int64_t)s->width * s->vectors : 1;
        int64_t needed = ig_ceil_pow2(ig_ceil_div(gen->group->extents[s->vars[i]], each));
        along[i] = i == s->count - 1 ? left : ig_min(left, needed);
        tiles[i] = along[i] * each;
        left /= along[i];
    }
    ig_gen_grid(gen, s->count, s->vars, tiles, s->firsts);
    ig_gen_skip_padding(gen, s->count, s->vars, tiles, s->firsts);
    s->step = along[0] * s->width;
    s->member = kir_opk(b, KIR_UMOD, kir_thread_index(b), (uint32_t)s->thread_group);
    s->is_real = kir_bool(b, true);
    kir_val rest = kir_opk(b, KIR_UDIV, kir_thread_index(b), (uint32_t)s->thread_group);
    for (int i = 0; i < s->count; i++) {
        kir_val *first = &s->firsts[s->vars[i]];
        *first = kir_mad(b, kir_opk(b, KIR_UMOD, rest, (uint32_t)along[i]),
                         i == 0 ? (uint32_t)s->width : 1, *first);
        s->is_real = kir_and(b, s->is_real, ig_gen_in_range(gen, s->vars[i], *first, tiles[i]));
        rest = kir_opk(b, KIR_UDIV, rest, (uint32_t)along[i]);
    }
}

ig_point *ig_thread_layout_point(ig_gen *gen, const ig_thread_layout *thread_layout, int vector_var,
                                 int width)
{
    ig_point *p = ig_point_create(gen, vector_var, width, vector_var);
    for (int i = 0; i < thread_layout->count; i++)
        p->vars[thread_layout->vars[i]] = thread_layout->firsts[thread_layout->vars[i]];
    p->active = thread_layout->is_real;
    return p;
}

static void set_results(ig_point *p, const ig_reg *elements)
{
    const ig_group *group = p->gen->group;
    for (int i = 0; i < group->expr_count; i++) {
        if (group->exprs[i].kind == IG_EXPR_RESULT)
            ig_point_set(p, i, elements);
    }
}

void ig_point_prepare_stores(ig_point *p, const ig_reg *elements)
{
    set_results(p, elements);
    for (int i = 0; i < p->gen->group->store_count; i++)
        ig_point_eval(p, p->gen->group->stores[i].expr);
}

void ig_point_store_results(ig_point *p, const ig_reg *elements)
{
    set_results(p, elements);
    for (int i = 0; i < p->gen->group->store_count; i++)
        ig_point_store(p, &p->gen->group->stores[i], p->active);
}
