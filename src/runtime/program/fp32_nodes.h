/* The nodes that the caller names to keep float16 away from. */
#ifndef IG_RUNTIME_PROGRAM_FP32_NODES_H
#define IG_RUNTIME_PROGRAM_FP32_NODES_H

#include "runtime/objects.h"

/* Sets `keeps` for each node that has one of the names, or whose operator has. Raises for a name
 * that none has. */
void ig_find_nodes(ig_arena *arena, const ig_model *model, const char *const *names, size_t count,
                   bool *keeps);
/* Sets `keeps_fp32` from the program's options and its model's package. */
IG_MUST_CHECK ingot_status ig_choose_fp32_nodes(ingot_program *program, ingot_error *error);

#endif
