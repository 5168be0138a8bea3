/* An ONNX file as it is written: values have names, and functions are not yet inlined.
 * parse.c, tensor.c and interface.c produce this, and link.c turns it into a model. */
#ifndef IG_FORMATS_ONNX_SYNTAX_H
#define IG_FORMATS_ONNX_SYNTAX_H

#include "formats/onnx/onnx.h"
#include "formats/onnx/protobuf.h"
#include "model/packing.h"

enum { VALUE_NAME = 1 }; /* of a ValueInfoProto */

typedef struct onnx_graph onnx_graph;

typedef struct onnx_names {
    const char **items;
    size_t count;
} onnx_names;

typedef struct onnx_attribute {
    ig_attribute value;
    const onnx_graph *graph; /* if it is one */
    const char *reference;   /* the attribute of the enclosing function that it stands for */
    ig_narrow narrow;        /* as an initializer's */
} onnx_attribute;

typedef IG_LIST(onnx_attribute) onnx_attributes;

typedef struct onnx_node {
    const char *name, *domain, *op;
    ig_key callee; /* its domain, operator and overload */
    onnx_names inputs, outputs;
    onnx_attributes attributes;
} onnx_node;

typedef struct onnx_initializer {
    const char *name;
    const ig_weights *weights;
    ig_narrow narrow; /* if the weights are the bits of such floats */
} onnx_initializer;

struct onnx_graph {
    IG_LIST(onnx_node) nodes;
    IG_LIST(onnx_initializer) initializers;
    onnx_names inputs, outputs;
};

typedef struct onnx_function {
    onnx_graph body;
    onnx_attributes defaults;
    ig_table opsets;       /* from a domain to its version */
    uint64_t inlined_size; /* 1 + its nodes once inlined; 0 until they have been counted */
} onnx_function;

/* The model's inputs or its outputs. */
typedef struct onnx_ports {
    const ingot_value_info *infos; /* the graph's own, and then their lists of shapes */
    const ig_packed_type *types;   /* of the graph's own */
    size_t count;
} onnx_ports;

typedef struct onnx_file {
    ig_model *model;
    ig_arena *arena;
    const char *path;
    ig_table external_files; /* from a location to its contents */
    ig_table opsets;
    ig_table functions; /* by callee */
    uint64_t linked_nodes;
    const onnx_graph *graph;
    onnx_ports inputs, outputs;
    ig_table constants; /* from a name to the id of an initializer that an input could replace */
} onnx_file;

/* Raises if a tensor of this rank is past the limit. `kind` and `name` are for the message. */
void ig_onnx_check_rank(ig_arena *arena, size_t rank, const char *kind, const char *name);

onnx_initializer ig_onnx_read_tensor(onnx_file *file, ig_proto message);
onnx_initializer ig_onnx_read_sparse_tensor(onnx_file *file, ig_proto message);

/* `names` are some of the values in that list of the graph, in its order. */
onnx_ports ig_onnx_read_ports(ig_proto graph, uint64_t list, onnx_names names, const char *kind);
/* Adds the nodes that unpack inputs or pack outputs, and gives the ids of all the ports. */
ig_ids ig_onnx_pack_ports(ig_model *model, ig_subgraph *graph, const onnx_ports *ports,
                          ig_ids values, bool are_inputs);
/* Call after linking. */
void ig_onnx_read_defaults(onnx_file *file, ig_proto graph, uint64_t list);

/* Gives the model its graph, nodes and values. */
void ig_onnx_link(onnx_file *file);

#endif
