/* Cutting a region out of a graph, and copying it with changes. */
#include <assert.h>
#include <stdlib.h>

#include "plan/passes.h"

static const uint64_t *find_given(const ig_table *given, const ig_value *v)
{
    return given ? ig_table_get(given, v->key) : NULL;
}

/* A walk towards the inputs that meets each value once, in time that follows what it reaches. */
typedef struct walk {
    ig_arena *arena;
    ig_table seen;
    ig_value_list found;
} walk;

static void reach(walk *w, ig_value *const *values, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (ig_table_get(&w->seen, values[i]->key))
            continue;
        ig_table_put(w->arena, &w->seen, values[i]->key, values[i]);
        IG_PUSH(w->arena, w->found, values[i]);
    }
}

static walk find_ancestors(ig_arena *arena, const ig_table *given, ig_value *const *roots,
                           size_t root_count)
{
    walk w = {.arena = arena};
    reach(&w, roots, root_count);
    for (size_t i = 0; i < w.found.count; i++) {
        const ig_value *v = w.found.items[i];
        if (!find_given(given, v))
            reach(&w, v->args, (size_t)v->arg_count);
    }
    return w;
}

ig_value_list ig_plan_segment_roots(ig_arena *arena, const ig_table *given, ig_value *value,
                                    ig_value *const *live, size_t live_count)
{
    walk computed = find_ancestors(arena, given, &value, 1), later = {.arena = arena};
    ig_value_list roots = {0};
    IG_PUSH(arena, roots, value);
    reach(&later, live, live_count);
    for (size_t i = 0; i < later.found.count; i++) {
        ig_value *v = later.found.items[i];
        if (v == value || v->is_constant || find_given(given, v))
            continue;
        if (v->kind != IG_VIEW && ig_table_get(&computed.seen, v->key))
            IG_PUSH(arena, roots, v);
        else
            reach(&later, v->args, (size_t)v->arg_count);
    }
    return roots;
}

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

static int compare_ids(const void *a, const void *b)
{
    size_t first = (*(ig_value *const *)a)->id, second = (*(ig_value *const *)b)->id;
    return (first > second) - (first < second);
}

ig_value *ig_stored_copy(ig_graph *g, ig_value *v)
{
    ig_value copy = {IG_MAP, v->type, v->count, .op = IG_OP_CAST, IG_VALUE_STORED, .arg_count = 1};
    return ig_value_like(g, &copy, &v);
}

ig_region ig_region_extract(ig_arena *arena, ig_index_pool *indices, ig_value *const *roots,
                            size_t root_count, const ig_plan_options *options)
{
    ig_region region = {arena, options, ig_graph_create(arena, indices),
                        IG_NEW(arena, ig_value *, root_count), .root_count = root_count};
    walk w = find_ancestors(arena, options->given, roots, root_count);
    if (w.found.count > 0)
        qsort(w.found.items, w.found.count, sizeof(ig_value *), compare_ids);
    for (size_t i = 0; i < w.found.count; i++) {
        const ig_value *v = w.found.items[i];
        const uint64_t *offset = find_given(options->given, v);
        assert(offset || v->kind != IG_INPUT);
        ig_value *args[IG_VIEW_INDICES + IG_MAX_VARS];
        for (int a = 0; a < v->arg_count && !offset; a++)
            args[a] = ig_table_get(&w.seen, v->args[a]->key);
        region.g->origin = v->origin;
        ig_table_put(arena, &w.seen, v->key,
                     offset ? ig_value_input(region.g, v->type, v->count, *offset)
                            : ig_value_like(region.g, v, args));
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
    if (!moved) {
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
    ig_rewrite rewrite = {region, ig_graph_create(region->arena, region->g->indices),
                          IG_NEW(region->arena, ig_value *, values.count), context};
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
