/* Cutting a region out of a graph, and copying it with changes. */
#include <assert.h>

#include "plan/padding.h"
#include "plan/walk.h"

static void count_users(ig_region *region)
{
    ig_value_list values = region->g->values;
    region->users = IG_NEW(region->arena, uint32_t, values.count);
    region->is_root = IG_NEW(region->arena, bool, values.count);
    for (size_t i = 0; i < region->root_count; i++) {
        region->users[region->roots[i]->id] = 1;
        region->is_root[region->roots[i]->id] = true;
    }
    for (size_t id = values.count; id-- > 0;) {
        const ig_value *v = values.items[id];
        for (int i = 0; i < v->arg_count && region->users[id]; i++)
            region->users[v->args[i]->id] += !ig_is_repeated_arg(v, i);
    }
}

/* Copies `v` into the region; `copies` already has its operands. A constant that has been evaluated
 * becomes data under the same key, so what is computed from it keeps its key too. */
static ig_value *copy_value(const ig_region *region, const ig_table *copies, const ig_value *v)
{
    const ig_plan_options *options = region->options;
    const void *found = ig_look_up(v->is_constant ? options->kept : options->given, v);
    if (found && !v->is_constant)
        return ig_value_like(region->g,
                             &(ig_value){.kind = IG_INPUT,
                                         .type = v->type,
                                         .count = v->count,
                                         .flags = v->flags & IG_VALUE_HALF,
                                         .slot = *(const uint64_t *)found},
                             NULL);
    if (found) {
        ig_value data = {.kind = IG_DATA,
                         .type = v->type,
                         .count = v->count,
                         .flags = v->flags & IG_VALUE_FULL_PRECISION,
                         .data = found,
                         .key = v->key};
        return ig_value_like(region->g, &data, NULL);
    }
    assert(v->kind != IG_INPUT);
    ig_value *args[IG_VIEW_INDICES + IG_MAX_VARS];
    for (int a = 0; a < v->arg_count; a++)
        args[a] = ig_table_get(copies, v->args[a]->key);
    return ig_value_like(region->g, v, args);
}

ig_region ig_region_extract(ig_arena *arena, ig_index_pool *indices, ig_value *const *roots,
                            size_t root_count, const ig_plan_options *options)
{
    ig_region region = {.arena = arena,
                        .options = options,
                        .g = ig_graph_create(arena, indices),
                        .roots = IG_NEW(arena, ig_value *, root_count),
                        .root_count = root_count};
    ig_walk w = ig_find_ancestors(arena, options->given, options->kept, roots, root_count);
    for (size_t i = 0; i < w.found.count; i++) {
        const ig_value *v = w.found.items[i];
        region.g->origin = v->origin;
        ig_table_put(arena, &w.seen, v->key, copy_value(&region, &w.seen, v));
    }
    region.g->origin = IG_NO_ORIGIN;
    for (size_t i = 0; i < root_count; i++)
        region.roots[i] = ig_table_get(&w.seen, roots[i]->key);
    count_users(&region);
    return region;
}

static void move_value(ig_rewrite *rewrite, const ig_value *v,
                       ig_value *(*rule)(ig_rewrite *, const ig_value *))
{
    rewrite->g->origin = v->origin;
    ig_value *moved = v->is_constant ? NULL : rule(rewrite, v);
    if (moved) {
        moved = ig_with_padding(rewrite->g, moved, v->padding);
    } else {
        ig_value *args[IG_VIEW_INDICES + IG_MAX_VARS];
        for (int i = 0; i < v->arg_count; i++)
            args[i] = rewrite->moved[v->args[i]->id];
        moved = ig_value_like(rewrite->g, v, args);
    }
    moved->flags |= v->flags & IG_VALUE_FULL_PRECISION;
    if (v->more_origins) {
        moved->more_origins = v->more_origins;
        moved->more_origin_count = v->more_origin_count;
    }
    rewrite->moved[v->id] = moved;
}

void ig_region_rewrite(ig_region *region, ig_value *(*rule)(ig_rewrite *, const ig_value *),
                       void *context)
{
    ig_value_list values = region->g->values;
    ig_rewrite rewrite = {.old = region,
                          .g = ig_graph_create(region->arena, region->g->indices),
                          .moved = IG_NEW(region->arena, ig_value *, values.count),
                          .context = context};
    rewrite.g->interned = ig_table_recycle(&region->g->interned);
    for (int constants = 1; constants >= 0; constants--) {
        for (size_t id = 0; id < values.count; id++) {
            if (region->users[id] && values.items[id]->is_constant == constants)
                move_value(&rewrite, values.items[id], rule);
        }
    }
    for (size_t i = 0; i < region->root_count; i++)
        region->roots[i] = rewrite.moved[region->roots[i]->id];
    region->g = rewrite.g;
    count_users(region);
}
