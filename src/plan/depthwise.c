/* Folds a small depthwise convolution into the pointwise one after it, to save a launch.
 *
 * The reduction over the taps becomes a chain of additions, which the matmul computes as it reads
 * its left operand, once for each tile of columns. */
#include "base/checked.h"
#include "plan/masks.h"

enum {
    MAX_TAPS = 9,
    /* Within these, that costs less than the launch did, as measured through Vulkan on an H100. */
    MAX_CHANNELS = 512,
    MAX_ELEMENTS_PER_CORE = 8192,
    TILE_COLUMNS = 16
};

/* The one operand of a map that is not constant, or null. */
static const ig_value *sole_variable(const ig_value *v)
{
    const ig_value *found = NULL;
    for (int i = 0; i < v->arg_count; i++) {
        if (v->args[i]->is_constant || v->args[i] == found)
            continue;
        if (found)
            return NULL;
        found = v->args[i];
    }
    return found;
}

static bool is_private(const ig_region *region, const ig_value *v)
{
    return v && !v->is_constant && region->users[v->id] == 1 && !(v->flags & IG_VALUE_STORED);
}

/* Whether `v` is a matmul of weights with a short weighted sum, through a bias and a cheap
 * activation that nothing else uses. */
static bool is_worth_folding(const ig_region *region, const ig_value *v)
{
    ig_extents e = v->extents;
    if (v->kind != IG_MATMUL || !ig_type_is_float(v->type) || !region->users[v->id] || v->padding ||
        ig_block_is_set(v->block) || !v->args[1]->is_constant || e.batch > 1 ||
        e.m < TILE_COLUMNS || e.n < TILE_COLUMNS || e.k > MAX_CHANNELS ||
        e.m * e.k * ig_ceil_div(e.n, TILE_COLUMNS) >
            (int64_t)MAX_ELEMENTS_PER_CORE * region->options->limits->cores)
        return false;
    const ig_value *x = v->args[0];
    while (is_private(region, x) && x->kind == IG_MAP && ig_op_is_cheap(x->op))
        x = sole_variable(x);
    if (!is_private(region, x) || x->kind != IG_REDUCE || x->op != IG_OP_ADD ||
        x->extents.k > MAX_TAPS)
        return false;
    x = x->args[0];
    if (is_private(region, x) && ig_value_is_reindex(x))
        x = x->args[IG_VIEW_SOURCE];
    return is_private(region, x) && ig_is_map(x, IG_OP_MUL) && sole_variable(x) &&
           sole_variable(x)->kind == IG_VIEW;
}

static ig_value *add_taps(ig_graph *g, const ig_value *sum, ig_value *products)
{
    ig_unstored(products->kind == IG_VIEW ? products->args[IG_VIEW_SOURCE] : products);
    const ig_index *row = ig_index_var(g->indices, 0, sum->count);
    ig_value *total = NULL;
    for (int64_t tap = 0; tap < sum->extents.k; tap++) {
        ig_value *term = ig_value_reindex(g, products, sum->count,
                                          ig_index_affine(g->indices, row, sum->extents.k, tap));
        total =
            total ? ig_unstored(ig_value_map(g, IG_OP_ADD, sum->type, total, term, NULL)) : term;
    }
    return total;
}

static ig_value *unroll(ig_rewrite *rewrite, const ig_value *v)
{
    const bool *folds = rewrite->context;
    return folds[v->id] ? add_taps(rewrite->g, v, rewrite->moved[v->args[0]->id]) : NULL;
}

/* On CUDA a launch is cheap, and a plain operand is copied past the registers, so it never pays. */
void ig_fold_depthwise(ig_region *region)
{
    const ig_plan_options *options = region->options;
    if (!options->stores_half || !options->limits->mma_m ||
        options->limits->features & IG_FEATURE_FRAGMENTS || options->no_fusion ||
        options->binds_each_tensor || options->is_parametric)
        return;
    ig_value_list values = region->g->values;
    bool *folds = NULL;
    for (size_t id = 0; id < values.count; id++) {
        if (!is_worth_folding(region, values.items[id]))
            continue;
        folds = folds ? folds : IG_NEW(region->arena, bool, values.count);
        const ig_value *x = values.items[id]->args[0];
        for (; x->kind == IG_MAP; x = sole_variable(x))
            ig_unstored(values.items[x->id]);
        folds[x->id] = true;
    }
    if (folds)
        ig_region_rewrite(region, unroll, folds);
}
