/* Finds the work that folding a constant would repeat, and places checkpoints along it. */
#include "plan/checkpoints.h"

#include "base/checked.h"
#include "plan/walk.h"

/* A checkpoint is kept after this many repeated steps. It may be as large as the data that it comes
 * from, or have SMALL_CHECKPOINT elements: anything larger is a broadcast that no plan would
 * store. */
enum { MAX_REPEATED_STEPS = 32, SMALL_CHECKPOINT = 1 << 16 };

/* The values in `found` that an earlier evaluation has computed too. Adds the others to the
 * history. */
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
    if (found.count <= MAX_REPEATED_STEPS)
        return checkpoints;
    ig_value_list repeated = find_repeated(arena, scratch, history, found);
    if (repeated.count <= MAX_REPEATED_STEPS)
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
            steps[i] = ig_min(steps[i] + (before ? *before : 0), MAX_REPEATED_STEPS);
        }
        if (steps[i] == MAX_REPEATED_STEPS && v->count <= largest)
            IG_PUSH(scratch, checkpoints, v);
        else
            ig_table_put(scratch, &steps_to, v->key, &steps[i]);
    }
    return checkpoints;
}
