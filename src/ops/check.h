/* Finds a model's operators in the operator tables, for checking and for lowering. */
#ifndef IG_OPS_CHECK_H
#define IG_OPS_CHECK_H

#include "ops/call.h"

/* The table row for each of the model's operator types; null where there is none. */
const ig_operator **ig_find_operators(ig_arena *arena, const ig_model *model);
/* Adds the node's operator and name to an error's message. `node` may be null. */
void ig_name_node(ingot_error *error, const ig_node *node);

#endif
