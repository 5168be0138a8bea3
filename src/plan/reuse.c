#include "plan/reuse.h"

#include "base/checked.h"
#include "base/scratch.h"
#include "plan/walk.h"

/* ---- Segments ---- */

/* Each search may cross all that no segment has computed yet, such as a loop's growing sum. So
 * together they have an allowance that follows the graph, and past it each looks only nearby. */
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
        if (is_computed && v->kind != IG_VIEW) {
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
    search s = {segmenter, live, .live_count = live_count};
    IG_PUSH(segmenter->g->arena, s.roots, value);
    ig_with_scratch(segmenter->g->arena, find_roots, &s);
    return s.roots;
}

/* ---- Constants ---- */

/* A checkpoint spares so many steps. It may be as large as the data that it comes from, or small:
 * anything else is a broadcast that no plan would store. */
enum { MOST_REPEATED_STEPS = 32, SMALL_CHECKPOINT = 1 << 16 };

/* Those of the walk that an earlier evaluation has computed too. Notes the others. */
static ig_value_list find_repeated(ig_arena *arena, ig_arena *scratch, ig_fold_history *history,
                                   ig_value_list found)
{
    ig_value_list repeated = {0};
    for (size_t i = 0; i < found.count; i++) {
        ig_value *v = found.items[i];
        if (v->arg_count == 0 || ig_look_up(&history->kept, v))
            continue;
        if (ig_look_up(&history->computed, v))
            IG_PUSH(scratch, repeated, v);
        else
            ig_table_put(arena, &history->computed, v->key, history);
    }
    return repeated;
}

static int64_t largest_checkpoint(const ig_fold_history *history, ig_value_list found,
                                  int64_t least)
{
    for (size_t i = 0; i < found.count; i++) {
        if (found.items[i]->kind == IG_DATA || ig_look_up(&history->kept, found.items[i]))
            least = ig_max(least, found.items[i]->count);
    }
    return least;
}

ig_value_list ig_choose_checkpoints(ig_arena *arena, ig_arena *scratch, ig_fold_history *history,
                                    ig_value *value)
{
    ig_value_list found = ig_find_ancestors(scratch, NULL, &history->kept, &value, 1).found;
    ig_value_list checkpoints = {0};
    if (found.count <= MOST_REPEATED_STEPS)
        return checkpoints;
    ig_value_list repeated = find_repeated(arena, scratch, history, found);
    if (repeated.count <= MOST_REPEATED_STEPS)
        return checkpoints;
    int64_t largest = largest_checkpoint(history, found, ig_max(value->count, SMALL_CHECKPOINT));
    /* From each one's key to the steps since the checkpoints. Shared ones count for each use. */
    ig_table steps_to = {0};
    int64_t *steps = IG_NEW(scratch, int64_t, repeated.count);
    for (size_t i = 0; i < repeated.count; i++) {
        ig_value *v = repeated.items[i];
        steps[i] = 1;
        for (int a = 0; a < v->arg_count; a++) {
            const int64_t *before = ig_look_up(&steps_to, v->args[a]);
            steps[i] = ig_min(steps[i] + (before ? *before : 0), MOST_REPEATED_STEPS);
        }
        if (steps[i] == MOST_REPEATED_STEPS && v->count <= largest)
            IG_PUSH(scratch, checkpoints, v);
        else
            ig_table_put(scratch, &steps_to, v->key, &steps[i]);
    }
    return checkpoints;
}
