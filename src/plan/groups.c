/* Turns clusters into groups, from the last to the first: what the later ones load is what the
 * earlier ones must store. */
#include <stdlib.h>

#include "plan/express.h"

typedef struct grouper {
    const ig_region *region;
    const ig_fusion *fusion;
    const ingot_type *types;
    IG_LIST(ig_storage) storages;
    size_t *storage_of;               /* by id: 1 + its storage, or 0 if nothing has asked for it */
    IG_LIST(ig_group_tensor) tensors; /* of the group being built */
} grouper;

static size_t storage_of(grouper *gr, ig_value *v)
{
    if (gr->storage_of[v->id])
        return gr->storage_of[v->id] - 1;
    if (v->count > IG_MAX_ELEMENTS)
        ig_raise(gr->region->arena, INGOT_LIMIT_EXCEEDED,
                 "a tensor of %" PRId64 " elements is past the limit of 2^31 - 1", v->count);
    ig_storage storage = {gr->region->is_root[v->id] ? IG_STORAGE_RESULT : IG_STORAGE_SCRATCH,
                          .type = gr->types[v->id]};
    storage.bytes = (uint64_t)v->count * ingot_type_size(storage.type);
    if (v->kind == IG_INPUT) {
        storage.role = IG_STORAGE_GIVEN;
        storage.offset = v->slot;
    } else if (gr->fusion->is_weight[v->id]) {
        storage.role = IG_STORAGE_WEIGHT;
        storage.constant = ig_stored_constant(gr->region->g, v, storage.type);
    }
    IG_PUSH(gr->region->arena, gr->storages, storage);
    gr->storage_of[v->id] = gr->storages.count;
    return gr->storages.count - 1;
}

static int tensor_of(void *context, ig_value *v)
{
    grouper *gr = context;
    size_t storage = storage_of(gr, v), at = 0;
    while (at < gr->tensors.count && gr->tensors.items[at].storage != storage)
        at++;
    if (at == gr->tensors.count)
        IG_PUSH(gr->region->arena, gr->tensors,
                (ig_group_tensor){gr->types[v->id], v->count, .storage = storage});
    return (int)at;
}

/* An operand of the anchor, which is laid out as [batch, outer, inner]. */
static int express_operand(ig_expresser *x, const ig_group *group, ig_value *v, int outer,
                           int inner)
{
    const ig_index *position = ig_index_const(x->pool, 0);
    const int vars[] = {IG_VAR_BATCH, outer, inner};
    for (size_t i = 0; i < IG_COUNT(vars); i++) {
        int64_t extent = group->extents[vars[i]];
        position = ig_index_mad(x->pool, position, extent, ig_index_var(x->pool, vars[i], extent));
    }
    return ig_express(x, v, position);
}

static void express_anchor(const grouper *gr, ig_expresser *x, ig_group *group, ig_value *anchor)
{
    bool is_attention = group->kind == IG_GROUP_ATTENTION;
    group->a = express_operand(x, group, anchor->args[0], IG_VAR_ROW, IG_VAR_DEPTH);
    group->b = express_operand(x, group, anchor->args[1], is_attention ? IG_VAR_KEY : IG_VAR_COLUMN,
                               IG_VAR_DEPTH);
    if (is_attention) {
        group->values = express_operand(x, group, anchor->args[2], IG_VAR_COLUMN, IG_VAR_KEY);
        group->score = express_operand(x, group, anchor->args[3], IG_VAR_ROW, IG_VAR_KEY);
    }
    group->b_is_packed =
        (anchor->flags & IG_VALUE_PACKED) && x->exprs.items[group->b].kind == IG_EXPR_LOAD;
    group->block = anchor->block;
    group->zero_nan_rows = anchor->flags & IG_VALUE_ZERO_NAN_ROWS;
    ingot_type type = anchor->args[0]->type;
    group->allows_half =
        type == INGOT_FLOAT16 || (type == INGOT_FLOAT32 && gr->region->options->stores_half);
}

static int compare_origins(const void *a, const void *b)
{
    uint32_t first = *(const uint32_t *)a, second = *(const uint32_t *)b;
    return (first > second) - (first < second);
}

static void list_origins(ig_group *group, uint32_t *origins, size_t count)
{
    if (count > 0)
        qsort(origins, count, sizeof *origins, compare_origins);
    for (size_t i = 0; i < count; i++) {
        if (origins[i] != IG_NO_ORIGIN && (i == 0 || origins[i] != origins[i - 1]))
            origins[group->origin_count++] = origins[i];
    }
    group->origins = origins;
}

static ig_key group_key(const ig_group *group, ig_key exprs)
{
    ig_key key = IG_KEY(exprs.low, exprs.high, group->kind, (uint64_t)group->a, (uint64_t)group->b,
                        (uint64_t)group->values, (uint64_t)group->score, group->b_is_packed,
                        group->allows_half, group->zero_nan_rows, (uint64_t)group->block.rows,
                        (uint64_t)group->block.columns, (uint64_t)group->block.depth);
    key = ig_key_join(key, ig_key_of(group->extents, sizeof group->extents));
    for (int i = 0; i < group->store_count; i++) {
        const ig_store *store = &group->stores[i];
        key = IG_KEY(key.low, key.high, (uint64_t)store->expr, (uint64_t)store->tensor,
                     store->index->key.low, store->index->key.high);
    }
    for (int i = 0; i < group->tensor_count; i++)
        key = IG_KEY(key.low, key.high, group->tensors[i].type, (uint64_t)group->tensors[i].count);
    return key;
}

/* False if nothing needs the cluster: its users have computed it again for themselves. */
static bool build_group(grouper *gr, int id, ig_group *group)
{
    ig_arena *arena = gr->region->arena;
    const ig_cluster *cluster = &gr->fusion->clusters[id];
    ig_output_list stored = cluster->slices;
    *group = (ig_group){.kind = cluster->kind, .reason = cluster->reason};
    for (size_t i = 0; i < cluster->members.count; i++) {
        ig_value *v = cluster->members.items[i];
        group->is_split_sum |= (v->flags & IG_VALUE_SPLIT_SUM) != 0;
        if (gr->storage_of[v->id])
            IG_PUSH(arena, stored, (ig_output){v, v, gr->fusion->position_of[v->id]});
    }
    if (stored.count == 0)
        return false;
    for (int var = 0; var < IG_VAR_GATHERED; var++)
        group->extents[var] = cluster->extents[var];

    ig_expresser x = {arena, gr->region->g->indices, gr->fusion, id, tensor_of, .context = gr};
    gr->tensors.items = NULL;
    gr->tensors.count = 0;
    if (group->kind != IG_GROUP_ROWS)
        express_anchor(gr, &x, group, cluster->members.items[0]);
    ig_store *stores = IG_NEW(arena, ig_store, stored.count);
    for (size_t i = 0; i < stored.count; i++) {
        ig_output output = stored.items[i];
        stores[i].expr = ig_express(&x, output.member, gr->fusion->position_of[output.member->id]);
        stores[i].index = ig_express_index(&x, output.index);
        stores[i].tensor = tensor_of(gr, output.target);
        IG_PUSH(arena, x.origins, output.target->origin);
        gr->tensors.items[stores[i].tensor].is_written = true;
    }
    group->exprs = x.exprs.items;
    group->expr_count = (int)x.exprs.count;
    group->stores = stores;
    group->store_count = (int)stored.count;
    group->tensors = gr->tensors.items;
    group->tensor_count = (int)gr->tensors.count;
    for (int var = 0; var < IG_MAX_VARS; var++)
        group->checks[var] = x.checks[var];
    list_origins(group, x.origins.items, x.origins.count);
    group->key = group_key(group, x.key);
    return true;
}

void ig_build_groups(const ig_region *region, const ig_fusion *fusion, ig_plan *plan)
{
    ig_arena *arena = region->arena;
    grouper gr = {region, fusion, ig_choose_types(region),
                  .storage_of = IG_NEW(arena, size_t, region->g->values.count)};
    size_t *results = IG_NEW(arena, size_t, region->root_count);
    for (size_t i = 0; i < region->root_count; i++)
        results[i] = storage_of(&gr, region->roots[i]);

    ig_group *end = IG_NEW(arena, ig_group, fusion->cluster_count) + fusion->cluster_count;
    ig_group *first = end;
    for (size_t id = fusion->cluster_count; id-- > 0;)
        first -= build_group(&gr, (int)id, first - 1);
    *plan = (ig_plan){.groups = first,
                      .group_count = (size_t)(end - first),
                      .storages = gr.storages.items,
                      .storage_count = gr.storages.count,
                      .results = results};
}
