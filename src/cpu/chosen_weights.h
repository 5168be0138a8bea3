/* A batched matmul may gather its B operand from a table, one matrix for each batch, as a mixture
 * of experts does. A task then looks up its matrix once, and reads it in place. */
#ifndef IG_CPU_CHOSEN_WEIGHTS_H
#define IG_CPU_CHOSEN_WEIGHTS_H

#include "cpu/routine.h"

/* The IG_EXPR_CHECK of that index, whose variable stands for the batch in B's addresses. Null if
 * the group has another form. */
const ig_expr *ig_weights_choice(const ig_group *group);
/* The matrix that a batch has chosen. One out of range is a fault, and gives 0. */
int64_t ig_chosen_weights(const ig_group *group, const ig_expr *choice, ig_frame *frame,
                          int64_t batch);

#endif
