/* Searches back from the live values for the results that a segment computes anyway. */
#include "plan/segments.h"

#include "base/checked.h"
#include "base/scratch.h"
#include "plan/walk.h"

/* A search may cross everything that no segment has computed yet, such as a loop's running sum,
 * which would take quadratic time. So the searches share a budget of steps that grows with the
 * graph. Once it is spent, each takes only OWN_STEPS. */
enum { SHARED_STEPS = 1 << 19, STEPS_PER_VALUE = 8, OWN_STEPS = 64 };

typedef struct search {
    ig_segmenter *segmenter;
    ig_value *const *live;
    size_t live_count;
    ig_value_list roots;
} search;

static void find_roots(ig_arena *scratch, void *context)
{
    search *s = context;
    ig_segmenter *c = s->segmenter;
    ig_walk computed = ig_find_ancestors(scratch, c->given, c->kept, s->roots.items, 1);
    size_t last_step = (size_t)ig_max(SHARED_STEPS + STEPS_PER_VALUE * (int64_t)c->g->values.count,
                                      (int64_t)c->steps + OWN_STEPS);
    ig_table seen = {0};
    ig_value_list operands = {0};
    for (size_t i = 0; i < s->live_count + operands.count; i++) {
        ig_value *v = i < s->live_count ? s->live[i] : operands.items[i - s->live_count];
        bool is_computed = ig_look_up(&computed.seen, v);
        if ((!is_computed && c->steps >= last_step) || v == s->roots.items[0] || v->is_constant ||
            ig_look_up(c->given, v) || ig_look_up(&seen, v))
            continue;
        ig_table_put(scratch, &seen, v->key, v);
        if (is_computed && v->kind != IG_VIEW && v->kind != IG_SIZES) {
            IG_PUSH(c->g->arena, s->roots, v);
            continue;
        }
        c->steps++;
        for (int a = 0; a < v->arg_count; a++)
            IG_PUSH(scratch, operands, v->args[a]);
    }
}

ig_value_list ig_choose_segment_roots(ig_segmenter *segmenter, ig_value *value,
                                      ig_value *const *live, size_t live_count)
{
    search s = {.segmenter = segmenter, .live = live, .live_count = live_count};
    IG_PUSH(segmenter->g->arena, s.roots, value);
    ig_with_scratch(segmenter->g->arena, find_roots, &s);
    return s.roots;
}
