/* Cuts a very long reduction into two passes: one over each part of a row, and one over their
 * results. */
#include "ops/compose.h"
#include "plan/passes.h"

enum {
    /* From MIN_SHARED_K on, a reduction is split if its rows leave cores idle; past MAX_SERIAL_K it
     * always is. */
    MIN_SHARED_K = 1 << 17,
    MAX_SERIAL_K = 1 << 20,
    MIN_PART_K = 1 << 13,
    FEW_ROWS_CORES = 16, /* with this many for each row, a GPU splits rows of half the length */
    PARTS_PER_CORE = 4,
    PART_ALIGNMENT = 64
};

static int64_t count_parts(const ig_plan_options *options, const ig_value *v)
{
    if (v->kind != IG_REDUCE)
        return 1;
    int64_t cores = ig_cores_to_fill(options), rows = v->extents.m;
    bool is_gpu = !options->limits->is_cpu;
    if (v->extents.k < MIN_SHARED_K / (is_gpu && rows * FEW_ROWS_CORES <= cores ? 2 : 1))
        return 1;
    /* Half of a GPU's cores keep its memory busy, and a whole row keeps a softmax in one kernel. */
    int64_t for_idle_cores = is_gpu && 2 * rows >= cores ? 1 : PARTS_PER_CORE * cores / rows;
    return ig_max(ig_min(for_idle_cores, v->extents.k / MIN_PART_K),
                  ig_ceil_div(v->extents.k, MAX_SERIAL_K));
}

static ig_value *split_reduction(ig_rewrite *rewrite, const ig_value *v)
{
    int64_t parts = count_parts(rewrite->old->options, v);
    if (parts == 1)
        return NULL;
    ig_graph *g = rewrite->g;
    ig_extents e = v->extents;
    const ig_tensor *t = ig_wrap(g, rewrite->moved[v->args[0]->id], IG_SHAPE(e.m, e.k), NULL);
    int64_t length = ig_round_up(ig_ceil_div(e.k, parts), PART_ALIGNMENT);
    t = ig_cut_axis(g, t, 1, length, ig_identity(g, v->op, v->type));
    t = ig_full_precision(ig_reduce(g, v->op, t, IG_BIT(2), false));
    return ig_reduce(g, v->op, t, IG_BIT(1), false)->value;
}

void ig_split_reductions(ig_region *region)
{
    for (size_t id = 0; id < region->g->values.count; id++) {
        if (count_parts(region->options, region->g->values.items[id]) > 1) {
            ig_region_rewrite(region, split_reduction, NULL);
            return;
        }
    }
}
