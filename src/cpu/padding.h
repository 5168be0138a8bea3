/* Keeps a task's work to the true sizes, by leaving out the padding of its group's variables. */
#ifndef IG_CPU_PADDING_H
#define IG_CPU_PADDING_H

#include "cpu/routine.h"

/* Narrows the box along the axes whose ends are padding. False if nothing is left. */
bool ig_trim_box(const ig_group *group, const ig_frame *frame, const ig_space *space, ig_box *box);
/* Takes the next part that is needed off the front of `rest`, a range of one variable. It is empty
 * at the end. Padding between short parts is left in, since a matmul gains little by skipping it.
 */
ig_range ig_next_needed(const ig_group *group, const ig_frame *frame, int var, ig_range *rest);
/* No element of the variable from this one on is needed. */
int64_t ig_needed_end(const ig_group *group, const ig_frame *frame, int var);

#endif
