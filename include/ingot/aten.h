/* Making a model from a graph of PyTorch's ATen operators, with no file. It is for bindings to
 * PyTorch, such as Python's ingot.torch.
 *
 * The graph is functional: no call changes its arguments. Operators have the names and signatures
 * that ExecuTorch gives them, such as "aten::add.out" and "aten::permute_copy.out". */
#ifndef INGOT_ATEN_H
#define INGOT_ATEN_H

#include "ingot.h"

#ifdef __cplusplus
extern "C" {
#endif

/* An index into the graph's values, or INGOT_ATEN_NONE. */
typedef int32_t ingot_aten_id;
enum { INGOT_ATEN_NONE = -1 };

/* A number is a value of rank 0, and a list of numbers has rank 1. */
typedef struct ingot_aten_value {
    /* Only inputs and states need a name. A result has the type that PyTorch gives it, or 0 if it
     * is a computed number, such as a size. Its shape is checked unless an extent is -1. */
    ingot_value_info info;
    /* A constant's elements, or a state's first value, in row-major order; else null. They are not
     * copied, and must outlive the model and its programs. */
    const void *data;
} ingot_aten_value;

/* torch.cond is three calls. "prim::If" takes the condition, and the first branch's calls follow.
 * "prim::Else" takes that branch's results, and the second branch's calls follow. "prim::EndIf"
 * takes the second branch's results, and gives those of the whole. */
typedef struct ingot_aten_call {
    const char *op;
    const char *name; /* of the node, for messages and reports; may be null */
    /* The signature's arguments in order, without the `out` ones. A string, or a list of tensors,
     * is INGOT_ATEN_NONE here. That list's `item_count` items follow the last argument. */
    const ingot_aten_id *operands;
    size_t operand_count, item_count;
    const char *text; /* the argument that is a string, if any */
    const ingot_aten_id *results;
    size_t result_count;
} ingot_aten_call;

typedef struct ingot_aten_graph {
    size_t size;
    const ingot_aten_value *values; /* the inputs, then the states, then the rest in any order */
    size_t value_count, input_count, state_count;
    const ingot_aten_call *calls; /* each after those whose results it takes */
    size_t call_count;
    const ingot_aten_id *outputs; /* `output_count` of them, and then each state's new value */
    const char *const *output_names;
    size_t output_count;
} ingot_aten_graph;

INGOT_API bool ingot_aten_has_operator(const char *op);
/* Copies all but the values' data. */
INGOT_API ingot_status ingot_aten_create_model(const ingot_aten_graph *graph, ingot_model **model,
                                               ingot_error *error);

#ifdef __cplusplus
}
#endif
#endif
