/* An output that is a concatenation needs no kernel if each of its parts is computed in one: that
 * kernel writes its slice. */
#include "plan/passes.h"

enum { MAX_STEPS = 64 };

typedef struct search {
    const ig_region *region;
    const ig_fusion *fusion;
    ig_value *whole;
    ig_output_list found;
    int steps_left;
} search;

/* `position` says where each element of `v` goes in the whole. Only `wanted` of them do, since
 * later parts of a concatenation cover the rest. */
static bool find_parts(search *s, ig_value *v, const ig_index *position, int64_t wanted)
{
    ig_index_pool *pool = s->region->g->indices;
    if (wanted == 0)
        return true;
    if (v->kind == IG_SCATTER || ig_value_is_opaque(v))
        return false;
    if (s->fusion->cluster_of[v->id] != IG_NO_CLUSTER) {
        const ig_index *index = ig_index_at(pool, position, s->fusion->position_of[v->id]);
        IG_PUSH(s->region->arena, s->found, (ig_output){v, s->whole, index});
        return wanted == v->count;
    }
    if (v->kind != IG_VIEW || v->is_constant || s->steps_left-- == 0)
        return false;
    ig_value *source = v->args[IG_VIEW_SOURCE];
    const ig_index *embedding = v->view.embedding;
    if (ig_value_is_reindex(v) && source->count == v->count && wanted == v->count)
        embedding = ig_index_inverse(pool, v->view.index, v->count);
    return embedding &&
           find_parts(s, source, ig_index_at(pool, position, embedding), source->count) &&
           find_parts(s, v->args[IG_VIEW_OTHERWISE], position, wanted - source->count);
}

ig_output_list ig_find_slices(const ig_region *region, const ig_fusion *fusion, ig_value *v)
{
    search s = {.region = region, .fusion = fusion, .whole = v, .steps_left = MAX_STEPS};

    const ig_index *position = ig_index_var(region->g->indices, 0, v->count);
    return find_parts(&s, v, position, v->count) ? s.found : (ig_output_list){0};
}
