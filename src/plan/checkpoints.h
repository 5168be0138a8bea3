/* Each constant is folded by a small plan of its own, so a long chain of constants would be
 * recomputed for every link. This chooses checkpoints: intermediate constants to keep on the host.
 */
#ifndef IG_PLAN_CHECKPOINTS_H
#define IG_PLAN_CHECKPOINTS_H

#include "plan/plan.h"

/* The constants of one model that have been evaluated. A zeroed one is empty. */
typedef struct ig_fold_history {
    ig_table computed; /* the keys of all that was computed on the way */
    ig_table kept;     /* from a constant's key to its elements */
    ig_table reads;    /* from the key of data in a file to the number of times that it was read */
} ig_fold_history;

/* The constants to evaluate and keep, in order, before `value` is evaluated: none, unless it would
 * repeat much work. The history grows in `arena`, and the list is in `scratch`. */
ig_value_list ig_choose_checkpoints(ig_arena *arena, ig_arena *scratch, ig_fold_history *history,
                                    ig_value *value);

#endif
