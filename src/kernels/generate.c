#include "kernels/gen.h"

uint64_t ig_piece_bytes(const ig_limits *limits)
{
    /* A power of two, so that an address splits by a shift, and small enough for 32-bit bytes. */
    uint64_t range =
        limits->max_binding_bytes < IG_BIT(31) ? limits->max_binding_bytes : IG_BIT(31);
    return (uint64_t)ig_ceil_pow2((int64_t)range + 1) / 2;
}

bool ig_can_generate(const ig_group *group)
{
    for (int i = 0; i < group->expr_count; i++) {
        if (group->exprs[i].type == INGOT_FLOAT64)
            return false;
    }
    return group->kind != IG_GROUP_HOST;
}

const ig_launch *ig_generate(ig_arena *arena, const ig_group *group, const ig_layout *layout,
                             const ig_target *target)
{
    static void (*const generators[])(ig_gen *) = {
        [IG_GROUP_ROWS] = ig_gen_rows,           [IG_GROUP_CONTRACT] = ig_gen_contract,
        [IG_GROUP_ATTENTION] = ig_gen_attention, [IG_GROUP_SCATTER] = ig_gen_scatter,
        [IG_GROUP_SCAN] = ig_gen_scan,           [IG_GROUP_SORT] = ig_gen_sort};
    ig_gen gen = {arena,
                  group,
                  layout,
                  target->limits,
                  target->is_parametric,
                  target->schedule_rank,
                  target->memo,
                  .launch = IG_NEW(arena, ig_launch, 1)};
    ig_gen_find_nominal(&gen);
    ig_gen_find_batch_radix(&gen);
    bool takes_blocks = group->kind == IG_GROUP_CONTRACT &&
                        (target->no_shared_tiles || ig_block_is_set(group->block));
    (takes_blocks ? ig_gen_blocks : generators[group->kind])(&gen);
    return gen.launch;
}
