/* Runs the planner's passes in order. */
#include "plan/passes.h"

static ig_plan *plan_groups(ig_arena *arena, ig_index_pool *indices, ig_value *const *roots,
                            size_t root_count, const ig_plan_options *options, ig_size_table *sizes)
{
    ig_region region = ig_region_extract(arena, indices, roots, root_count, options);
    region.sizes = sizes;
    if (!options->is_folding) {
        if (!options->no_fusion)
            ig_split_long_norms(&region);
        if (!options->no_fusion && !options->binds_each_tensor)
            ig_match_attention(&region);
        ig_use_integers(&region);
        if (!options->no_fusion)
            ig_join_siblings(&region);
        ig_fold_depthwise(&region);
        ig_shape_matmuls(&region);
        ig_pack_recurrences(&region);
        ig_cut_into_passes(&region);
        ig_split_reductions(&region);
    }
    ig_fusion fusion = ig_fuse(&region);
    ig_plan *plan = IG_NEW(arena, ig_plan, 1);
    plan->sizes = sizes;
    ig_build_groups(&region, &fusion, plan);
    return plan;
}

const ig_plan *ig_plan_body(const ig_region *outer, const ig_value *loop)
{
    ig_arena *arena = outer->arena;
    ig_table given = {0};
    uint64_t *numbers = IG_NEW(arena, uint64_t, loop->arg_count);
    for (int i = 0; i < loop->arg_count; i++) {
        numbers[i] = (uint64_t)i;
        ig_table_put(arena, &given, loop->loop->parameters[i]->key, &numbers[i]);
    }
    ig_plan_options options = *outer->options;
    options.given = &given;
    options.state_buffers = numbers;
    return plan_groups(arena, outer->g->indices, loop->loop->next, (size_t)loop->loop->state_count,
                       &options, outer->sizes);
}

const ig_plan *ig_plan_build(ig_arena *arena, ig_index_pool *indices, ig_value *const *roots,
                             size_t root_count, const ig_plan_options *options)
{
    ig_plan *plan =
        plan_groups(arena, indices, roots, root_count, options, IG_NEW(arena, ig_size_table, 1));
    ig_place_tensors(arena, options, plan);
    return plan;
}
