/* Keeps a kernel's work to the true sizes. Its grid covers the bounds, so that recorded commands
 * serve every size, and a workgroup whose tile is all padding returns at once. */
#include "kernels/point.h"

kir_val ig_gen_true_size(ig_gen *gen, const ig_padded_var *padded)
{
    return ig_point_eval(ig_point_create(gen, padded->var, 1, padded->var), padded->end)->low;
}

kir_val ig_gen_period(ig_gen *gen, const ig_padded_var *padded)
{
    return ig_gen_number(gen, padded, 0, padded->period);
}

void ig_gen_skip_padding(ig_gen *gen, int count, const int *vars, const int64_t *tiles,
                         const kir_val *firsts)
{
    kir_builder *b = gen->b;
    kir_val is_needed = kir_bool(b, true);
    for (int p = 0; p < gen->group->padded_var_count; p++) {
        const ig_padded_var *padded = &gen->group->padded_vars[p];
        for (int i = 0; i < count; i++) {
            if (vars[i] != padded->var || tiles[i] >= padded->period)
                continue;
            kir_val period = ig_gen_period(gen, padded);
            kir_val start = kir_op2(b, KIR_UMOD, firsts[vars[i]], period);
            kir_val has_part = kir_op2(b, KIR_ULT, start, ig_gen_true_size(gen, padded));
            kir_val wraps =
                kir_op2(b, KIR_ULT, period, kir_opk(b, KIR_ADD, start, (uint32_t)tiles[i]));
            is_needed = kir_and(b, is_needed, kir_op2(b, KIR_OR, has_part, wraps));
        }
    }
    if (kir_is_constant(b, is_needed, NULL))
        return;
    kir_if(b, is_needed);
    gen->skips_padding = true;
}

const ig_padded_var *ig_gen_padding_in_tiles(const ig_gen *gen, int var, int64_t tile)
{
    const ig_padded_var *best = NULL;
    for (int i = 0; i < gen->group->padded_var_count; i++) {
        const ig_padded_var *p = &gen->group->padded_vars[i];
        bool is_whole = p->period == gen->group->extents[var];
        if (p->var == var && p->period > tile && (p->period % tile == 0 || is_whole) &&
            (!best || p->period < best->period))
            best = p;
    }
    return best;
}

const ig_padded_var *ig_gen_padding_at_end(const ig_gen *gen, int var)
{
    for (int i = 0; i < gen->group->padded_var_count; i++) {
        const ig_padded_var *p = &gen->group->padded_vars[i];
        if (p->var == var && p->period == gen->group->extents[var])
            return p;
    }
    return NULL;
}

/* A size lies anywhere in the upper half of its bucket, and half a tile is lost to rounding. */
double ig_gen_needed_share(const ig_gen *gen, int var, int64_t tile)
{
    const double usual_fill = 0.75;
    const ig_padded_var *inner = ig_gen_padding_in_tiles(gen, var, tile);
    const ig_padded_var *outer = ig_gen_padding_at_end(gen, var);
    double share = inner ? usual_fill + 0.5 * (double)tile / (double)inner->period : 1;
    return (share < 1 ? share : 1) * (outer && inner && outer != inner ? usual_fill : 1);
}
