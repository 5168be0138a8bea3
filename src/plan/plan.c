/* Runs the planner's passes in order. */
#include "plan/passes.h"

const ig_plan *ig_plan_build(ig_arena *arena, ig_index_pool *indices, ig_value *const *roots,
                             size_t root_count, const ig_plan_options *options)
{
    ig_region region = ig_region_extract(arena, indices, roots, root_count, options);
    if (!options->is_folding) {
        if (!options->no_fusion && !options->binds_each_tensor)
            ig_match_attention(&region);
        if (!options->no_fusion)
            ig_join_siblings(&region);
        ig_shape_matmuls(&region);
        ig_pack_recurrences(&region);
        ig_cut_into_passes(&region);
        ig_split_reductions(&region);
    }
    ig_fusion fusion = ig_fuse(&region);
    ig_plan *plan = IG_NEW(arena, ig_plan, 1);
    ig_build_groups(&region, &fusion, plan);
    ig_place_tensors(arena, options, plan);
    return plan;
}
