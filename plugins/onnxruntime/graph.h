/* Reads ONNX Runtime's graphs and tensors. What these return is empty once the task has failed. */
#ifndef ORT_GRAPH_H
#define ORT_GRAPH_H

#include "task.h"

/* An omitted input or output is null. */
typedef struct value_list {
    const OrtValueInfo **items;
    size_t count;
} value_list;

typedef struct node_list {
    const OrtNode **items;
    size_t count;
} node_list;

typedef struct attribute_list {
    const OrtOpAttr **items;
    size_t count;
} attribute_list;

typedef struct node {
    const OrtNode *handle;
    const char *name, *domain, *op;
    value_list inputs, outputs;
    value_list uses; /* its inputs that are present, and what its subgraphs capture */
    const OrtGraph **subgraphs;
    const char **subgraph_names;
    size_t subgraph_count;
} node;

typedef enum value_kind {
    VALUE_UNSUPPORTED,
    VALUE_TENSOR,
    /* A sequence, an optional, or a tensor of a type under 8 bits. It may pass between Ingot's
     * nodes, but not to or from ONNX Runtime's. */
    VALUE_INTERNAL
} value_kind;

typedef struct value_type {
    value_kind kind;
    ONNXTensorElementDataType element; /* 0 unless it is a tensor */
    int rank;                          /* -1 if it is not known */
    int64_t shape[INGOT_MAX_RANK];     /* -1 for a dynamic dimension */
    const char *shape_names[INGOT_MAX_RANK];
} value_type;

/* In topological order. */
node_list graph_nodes(task *t, const OrtGraph *graph);
value_list graph_inputs(task *t, const OrtGraph *graph);
value_list graph_outputs(task *t, const OrtGraph *graph);
value_list graph_initializers(task *t, const OrtGraph *graph);
node read_node(task *t, const OrtNode *handle);
attribute_list node_attributes(task *t, const OrtNode *handle);

/* "" for an omitted value. */
const char *value_name(task *t, const OrtValueInfo *value);
value_type type_of(task *t, const OrtValueInfo *value);
bool has_fixed_shape(const value_type *type);
/* Null unless it is an initializer that no run can override. */
const OrtValue *constant_of(task *t, const OrtValueInfo *value);

/* How Ingot's inputs and outputs hold the type; 0 if they cannot. */
ingot_type element_type(ONNXTensorElementDataType element);
/* Borrows the shape and the data, which may be in a GPU's memory. `element` may be null. */
ingot_tensor read_tensor(task *t, const OrtValue *value, ONNXTensorElementDataType *element);

bool is_host(const OrtApi *api, const OrtMemoryDevice *device);

#endif
