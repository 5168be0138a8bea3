/* Finds the values that some roots depend on, breadth first. */
#include "plan/walk.h"

#include <stdlib.h>

static void reach(ig_arena *arena, ig_walk *w, ig_value *const *values, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (ig_table_get(&w->seen, values[i]->key))
            continue;
        ig_table_put(arena, &w->seen, values[i]->key, values[i]);
        IG_PUSH(arena, w->found, values[i]);
    }
}

static int compare_ids(const void *a, const void *b)
{
    size_t first = (*(ig_value *const *)a)->id, second = (*(ig_value *const *)b)->id;
    return (first > second) - (first < second);
}

ig_walk ig_find_ancestors(ig_arena *arena, const ig_table *given, const ig_table *kept,
                          ig_value *const *roots, size_t root_count)
{
    ig_walk w = {0};
    reach(arena, &w, roots, root_count);
    for (size_t i = 0; i < w.found.count; i++) {
        const ig_value *v = w.found.items[i];
        if (!ig_look_up(v->is_constant ? kept : given, v))
            reach(arena, &w, v->args, (size_t)v->arg_count);
    }
    if (w.found.count > 0)
        qsort(w.found.items, w.found.count, sizeof(ig_value *), compare_ids);
    return w;
}
