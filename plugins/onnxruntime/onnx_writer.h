/* Writes some of ONNX Runtime's nodes as an ONNX model in memory, for Ingot to load. */
#ifndef ORT_ONNX_WRITER_H
#define ORT_ONNX_WRITER_H

#include "graph.h"

typedef struct declaration {
    const char *name;
    value_type type;          /* with no element type, nothing is declared but the name */
    const OrtValue *constant; /* if it is set, this is an initializer and `type` is not used */
} declaration;

typedef struct declaration_list {
    declaration *items;
    size_t count;
} declaration_list;

typedef struct model_parts {
    const OrtGraph *graph; /* gives the operator sets */
    node_list nodes;
    declaration_list inputs, outputs;
} model_parts;

typedef struct onnx_file {
    uint8_t *data; /* the caller frees it, also after a failure */
    size_t size, capacity;
} onnx_file;

onnx_file write_model(task *t, const model_parts *parts);

#endif
