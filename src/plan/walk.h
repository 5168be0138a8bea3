/* A walk from some values towards the inputs. Its time depends on what it reaches, not on the size
 * of the graph. */
#ifndef IG_PLAN_WALK_H
#define IG_PLAN_WALK_H

#include "plan/plan.h"

typedef struct ig_walk {
    ig_table seen;       /* from each one's key to the value */
    ig_value_list found; /* operands first */
} ig_walk;

/* Null if the value, or the table, is absent. */
static inline const void *ig_look_up(const ig_table *table, const ig_value *v)
{
    return table ? ig_table_get(table, v->key) : NULL;
}

/* The roots and all that they need. It meets given and kept values, but goes no further. */
ig_walk ig_find_ancestors(ig_arena *arena, const ig_table *given, const ig_table *kept,
                          ig_value *const *roots, size_t root_count);

#endif
