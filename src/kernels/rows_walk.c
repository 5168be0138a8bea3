/* Assigns rows and their elements to threads, and emits the loop along a row. */
#include "kernels/rows_walk.h"

static int k_width(const ig_row_walk *w)
{
    return w->s.vector_var == IG_VAR_K ? w->s.width : 1;
}

static uint32_t iteration_length(const ig_row_walk *w)
{
    return (uint32_t)(w->s.vectors * w->s.thread_group * k_width(w));
}

/* Whether the vectors from this offset into the row's body exist. */
static kir_val is_in_body(const ig_row_walk *w, kir_val offset, int vector)
{
    ig_gen *gen = w->gen;
    int64_t reach = (int64_t)(vector + 1) * w->s.thread_group * k_width(w);
    int64_t longest_head = w->edge ? w->s.width - 1 : 0;
    if (!w->s.loops && !gen->is_parametric && longest_head + reach <= gen->group->extents[IG_VAR_K])
        return kir_bool(gen->b, true);
    return w->edge ? kir_op2(gen->b, KIR_ULT, offset, w->body_length)
                   : ig_gen_in_range(gen, IG_VAR_K, offset, iteration_length(w));
}

static void make_points(ig_row_walk *w, kir_val start)
{
    kir_builder *b = w->gen->b;
    for (int i = 0; i < w->s.vectors; i++) {
        kir_val first = kir_opk(b, KIR_ADD, start, (uint32_t)(i * w->s.thread_group * k_width(w)));
        kir_val offset = kir_mad(b, w->member, (uint32_t)k_width(w), first);
        kir_val exists = is_in_body(w, offset, i);
        kir_val k = w->edge ? kir_add(b, w->body_start, offset) : offset;
        for (ig_row *r = w->rows; r < w->rows + w->s.rows; r++) {
            r->vectors[i] = ig_point_within(r->point, w->s.vector_var, w->s.width, k, exists);
            r->vectors[i]->row_independent = r == w->rows ? NULL : w->rows[0].vectors[i];
            r->vectors[i]->aligned = w->aligned;
        }
    }
}

/* Passes alternate in direction, so each starts on the data most likely to be in the hardware
 * cache. */
void ig_walk_begin_iterations(ig_row_walk *w)
{
    kir_builder *b = w->gen->b;
    if (!w->s.loops)
        return;
    kir_val zero = kir_word(b, 0), extent = ig_gen_extent(w->gen, IG_VAR_K);
    kir_val done = kir_for(b, zero, extent, kir_word(b, iteration_length(w)));
    if (w->passes++ % 2) {
        kir_val iterations =
            kir_opk(b, KIR_UDIV, kir_opk(b, KIR_SUB, extent, 1), iteration_length(w));
        done = kir_op2(b, KIR_SUB, kir_opk(b, KIR_MUL, iterations, iteration_length(w)), done);
    }
    make_points(w, done);
}

void ig_walk_end_iterations(ig_row_walk *w)
{
    if (w->s.loops)
        kir_end(w->gen->b);
}

/* The elements before the row's first whole vector and after its last take a thread each. */
static void peel(ig_row_walk *w)
{
    ig_gen *gen = w->gen;
    kir_builder *b = gen->b;
    ig_point *row = w->rows[0].point;
    uint32_t within_vector = (uint32_t)w->s.width - 1;
    w->aligned = ig_find_row_index(gen);
    kir_val start = ig_gen_index(gen, w->aligned, w->aligned, row->vars, IG_VAR_K);
    kir_val extent = ig_gen_extent(gen, IG_VAR_K);
    w->body_start = kir_opk(b, KIR_AND, kir_op2(b, KIR_SUB, kir_word(b, 0), start), within_vector);
    w->body_length =
        kir_opk(b, KIR_AND, kir_op2(b, KIR_SUB, extent, w->body_start), ~within_vector);
    kir_val k = kir_select(b, kir_op2(b, KIR_ULT, w->member, w->body_start), w->member,
                           kir_add(b, w->member, w->body_length));
    w->edge = ig_point_within(row, IG_VAR_K, 1, k, kir_op2(b, KIR_ULT, k, extent));
}

/* All the loads go first, so that their latencies overlap. */
static void preload(ig_point *p, bool with_stores)
{
    const ig_group *group = p->gen->group;
    for (int i = 0; i < group->expr_count; i++) {
        if (group->exprs[i].kind == IG_EXPR_REDUCE)
            ig_point_preload(p, group->exprs[i].args[0]);
    }
    for (int i = 0; i < group->store_count && with_stores; i++)
        ig_point_preload(p, group->stores[i].expr);
}

/* The step in rows that moves the first transposed load to its next element; 0 if there is none. */
static int64_t find_transposed_step(const ig_group *group)
{
    for (int i = 0; i < group->expr_count; i++) {
        const ig_expr *e = &group->exprs[i];
        if (e->kind != IG_EXPR_LOAD || e->index->count < 2)
            continue;
        ig_term last = e->index->terms[e->index->count - 1];
        const ig_atom *digit =
            last.atom->kind == IG_ATOM_MOD ? last.atom->of->terms[0].atom : last.atom;
        if (last.scale == 1 && digit->kind == IG_ATOM_DIV &&
            group->extents[IG_VAR_M] % digit->n == 0)
            return digit->n;
    }
    return 0;
}

/* 0 unless the kernel works in patches. Their tiles could not skip padding. */
static int64_t find_patch_step(const ig_gen *gen, int width)
{
    const ig_group *group = gen->group;
    bool is_fixed_map =
        group->extents[IG_VAR_K] == 1 && !gen->is_parametric && group->padded_var_count == 0;
    int64_t step = is_fixed_map ? find_transposed_step(group) : 0;
    return step % width == 0 ? step : 0;
}

/* A map that transposes gives its threads patches of the result instead of runs, so that its reads
 * are adjacent as well as its writes. */
static kir_val in_patches(ig_gen *gen, kir_val position, int width)
{
    enum { PATCH_VECTORS = 4, PATCH_LINES = 32 };
    kir_builder *b = gen->b;
    int64_t step = find_patch_step(gen, width);
    if (step == 0)
        return position;
    uint32_t run = (uint32_t)ig_gcd(step, (int64_t)width * PATCH_VECTORS);
    uint32_t lines = (uint32_t)ig_gcd(gen->group->extents[IG_VAR_M] / step, PATCH_LINES);
    kir_val patch = kir_opk(b, KIR_UDIV, position, run * lines),
            across = kir_word(b, (uint32_t)(step / run));
    kir_val line = kir_mad(b, kir_op2(b, KIR_UDIV, patch, across), lines,
                           kir_opk(b, KIR_UMOD, kir_opk(b, KIR_UDIV, position, run), lines));
    kir_val runs =
        kir_add(b, kir_op2(b, KIR_MUL, line, across), kir_op2(b, KIR_UMOD, patch, across));
    return kir_mad(b, runs, run, kir_opk(b, KIR_UMOD, position, run));
}

static void find_rows(ig_row_walk *w)
{
    ig_gen *gen = w->gen;
    kir_builder *b = gen->b;
    ig_thread_group thread_group = ig_rows_thread_group(w->s);
    uint32_t each = (uint32_t)(w->s.rows * ig_walk_row_width(w));
    int64_t tile = (int64_t)w->s.threads / thread_group.count * each;
    kir_val firsts[IG_VAR_GATHERED], thread = kir_thread_index(b);
    ig_gen_grid(gen, 1, (int[]){IG_VAR_M}, &tile, firsts);
    ig_gen_skip_padding(gen, 1, (int[]){IG_VAR_M}, &tile, firsts);
    w->member = kir_opk(b, KIR_UMOD, kir_opk(b, KIR_UDIV, thread, (uint32_t)thread_group.stride),
                        (uint32_t)thread_group.count);
    kir_val own = w->s.vector_var == IG_VAR_M
                      ? kir_opk(b, KIR_UMOD, thread, (uint32_t)thread_group.stride)
                      : kir_opk(b, KIR_UDIV, thread, (uint32_t)thread_group.count);
    /* A thread's vectors of rows lie apart, so that adjacent threads have adjacent ones. */
    uint32_t width = (uint32_t)ig_walk_row_width(w), is_across = w->s.vector_var == IG_VAR_M;
    kir_val first = kir_mad(b, own, is_across ? width : each, firsts[IG_VAR_M]);
    for (int i = 0; i < w->s.rows; i++) {
        ig_row *r = &w->rows[i];
        uint32_t offset = (uint32_t)i * (is_across ? (uint32_t)thread_group.stride * width : 1);
        kir_val row = in_patches(gen, kir_opk(b, KIR_ADD, first, offset), (int)width);
        r->point = ig_point_create(gen, IG_VAR_M, (int)width, IG_VAR_K);
        r->is_real = ig_point_clamp(r->point, IG_VAR_M, row, tile);
    }
}

ig_row_walk ig_walk_start(ig_gen *gen, ig_rows_schedule s)
{
    ig_row_walk w = {.gen = gen, .s = s};
    find_rows(&w);
    if (s.peels) {
        peel(&w);
        preload(w.edge, true);
    }
    if (s.loops)
        return w;
    make_points(&w, kir_word(gen->b, 0));
    for (int r = 0; r < s.rows; r++) {
        for (int v = 0; v < s.vectors; v++)
            preload(w.rows[r].vectors[v], s.vectors <= IG_LOOP_VECTORS || v == 0);
    }
    return w;
}
