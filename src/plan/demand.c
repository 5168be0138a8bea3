/* Propagates demand from each value's users to its operands, in one backward pass. */
#include "plan/demand.h"

#include <math.h>

static void pass_demand(const ig_region *region, ig_demand *demands, const ig_value *user, int arg)
{
    const ig_demand *own = &demands[user->id];
    const ig_value *v = user->args[arg];
    ig_demand *demand = &demands[v->id];
    bool is_view = user->kind == IG_VIEW, is_stored = user->flags & IG_VALUE_STORED;
    bool is_cast = ig_is_map(user, IG_OP_CAST);
    /* A decoder's step has one query for each head, whose elements are read once. */
    int first_reread = user->kind == IG_ATTENTION && user->extents.m == 1;
    bool is_matmul_operand =
        user->kind == IG_MATMUL || (user->kind == IG_ATTENTION && arg >= first_reread && arg < 3);

    /* A recomputed map's cost already includes its operands', so here it counts once. */
    double broadcast_factor = (double)user->count / (double)v->count;
    demand->repeats += is_view ? fmax(own->repeats, 1) * fmax(broadcast_factor, 1) : 1;
    demand->feeds_matmul |=
        is_matmul_operand || (own->feeds_matmul && (is_view || is_cast) && !is_stored);
    bool keeps_count =
        user->kind == IG_MAP || (ig_value_is_reindex(user) && user->count == v->count);
    demand->feeds_reduction = region->users[v->id] == 1 &&
                              (user->kind == IG_REDUCE || (own->feeds_reduction && keeps_count));
}

const ig_demand *ig_find_demands(const ig_region *region)
{
    ig_value_list values = region->g->values;
    ig_demand *demands = IG_NEW(region->arena, ig_demand, values.count);
    for (size_t id = values.count; id-- > 0;) {
        const ig_value *v = values.items[id];
        for (int i = 0; i < v->arg_count && region->users[id]; i++) {
            if (!ig_is_repeated_arg(v, i) || v->kind != IG_MAP)
                pass_demand(region, demands, v, i);
        }
    }
    return demands;
}
