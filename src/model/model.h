/* A model as its author wrote it, whatever the file's format: named nodes over numbered values,
 * with shapes still free and weights still in the mapped file. */
#ifndef IG_MODEL_MODEL_H
#define IG_MODEL_MODEL_H

#include "base/arena.h"

typedef struct ig_model {
    ig_arena arena;
    const char *source; /* the path, or "the model", for messages */
    const ingot_value_info *inputs, *outputs;
    size_t input_count, output_count;
} ig_model;

void ig_model_destroy(ig_model *model);

/* `origin` numbers a node, as ig_graph's field does. An unnamed node is given a name. */
const char *ig_model_node_name(const ig_model *model, uint32_t origin);
const char *ig_model_node_op(const ig_model *model, uint32_t origin);

#endif
