/* A model as its author wrote it, whatever the file's format: named nodes over numbered values,
 * with shapes that may be dynamic and weights still in the file. */
#ifndef IG_MODEL_MODEL_H
#define IG_MODEL_MODEL_H

#include "base/source.h"
#include "base/table.h"

enum { IG_MAX_NODES = 1000000, IG_MAX_NESTING = 32 };

/* A value's index in the model's list. An omitted input or output is IG_NO_VALUE. */
typedef uint32_t ig_id;
#define IG_NO_VALUE UINT32_MAX

typedef struct ig_ids {
    const ig_id *items;
    size_t count;
} ig_ids;

typedef IG_LIST(ig_id) ig_id_list;

/* A dense, row-major constant. */
typedef struct ig_weights {
    ingot_type type;
    int rank;
    const int64_t *shape;
    int64_t count;
    const void *data;        /* not always aligned */
    int packed_bits;         /* 4 or 2 if the elements share bytes, from the low bits up; else 0 */
    bool is_rounded_to_half; /* float32 elements are held as float16 */
    ig_source *source; /* the file that `data` must first be read from; null if it is in memory */
} ig_weights;

/* The size of the data, as it is held. */
uint64_t ig_weights_bytes(const ig_weights *weights);
/* Makes `data` readable for as long as the model lives. */
void ig_weights_keep(ig_arena *arena, const ig_weights *weights);
/* Kernels rely on a bool being 0 or 1, so this replaces any other bools with a copy that is. */
void ig_weights_normalise(ig_arena *arena, ig_weights *weights);

typedef enum ig_attribute_kind {
    IG_ATTRIBUTE_OPAQUE, /* of a kind that no supported operator takes */
    IG_ATTRIBUTE_INT,
    IG_ATTRIBUTE_INTS,
    IG_ATTRIBUTE_FLOAT,
    IG_ATTRIBUTE_FLOATS,
    IG_ATTRIBUTE_STRING,
    IG_ATTRIBUTE_STRINGS,
    IG_ATTRIBUTE_TENSOR,
    IG_ATTRIBUTE_GRAPH
} ig_attribute_kind;

/* A single number or string is held as a list of one. */
typedef struct ig_attribute {
    const char *name;
    ig_attribute_kind kind;
    size_t count;
    union {
        const int64_t *ints;
        const double *floats;
        const char *const *strings;
        const ig_weights *tensor;
        const struct ig_subgraph *graph;
    };
} ig_attribute;

/* These borrow the name and the text. */
ig_attribute ig_attribute_of_int(ig_arena *arena, const char *name, int64_t x);
ig_attribute ig_attribute_of_float(ig_arena *arena, const char *name, double x);
ig_attribute ig_attribute_of_string(ig_arena *arena, const char *name, const char *text);

/* An operator as nodes refer to it. A model has one of these for all the nodes that share it. */
typedef struct ig_op_type {
    const char *domain; /* "" for ONNX's own */
    const char *name;
    int64_t version; /* of the domain's operator set */
    size_t number;   /* its index in the model's list */
    size_t uses;
    const struct ig_operator *custom; /* the application's own, if it has given one */
} ig_op_type;

typedef struct ig_node {
    const char *name;
    const ig_op_type *type;
    uint32_t origin; /* its index in the model's list */
    ig_ids inputs, outputs;
    ig_ids uses; /* its inputs that are present, and what its subgraphs capture */
    const ig_attribute *attributes;
    size_t attribute_count;
} ig_node;

typedef IG_LIST(ig_node *) ig_node_list;

/* The main graph, a branch or a loop's body. */
typedef struct ig_subgraph {
    ig_id first_value; /* values before this one belong to the graphs around it */
    ig_ids inputs, outputs;
    ig_ids captures; /* the values of those graphs that it uses */
    ig_node_list nodes;
} ig_subgraph;

#define IG_NEVER_USED UINT32_MAX
#define IG_USED_AS_OUTPUT (UINT32_MAX - 1)

typedef struct ig_model_value {
    const ig_weights *weights; /* null unless it is a constant */
    const ig_node *producer;   /* null for inputs and constants */
    const char *name;          /* null if the file gives none */
    uint32_t last_use; /* the origin of its last user in its own graph, or one of the two above */
} ig_model_value;

/* A tensor that each runner keeps from one run to the next, such as a mutable buffer. The graph
 * never mutates it: it takes the old value as an input, and gives the new one as an output. */
typedef struct ig_state {
    ingot_value_info info;     /* with a fixed shape */
    const ig_weights *initial; /* of that type and shape; null for zeros */
} ig_state;

/* An input that the caller may override. Until then it is a constant. */
typedef struct ig_default {
    ingot_value_info info;
    ig_id id;
} ig_default;

typedef struct ig_model {
    ig_arena arena;
    const char *source;         /* the path, or "the model", for messages */
    const char *const *methods; /* all that its file has, if the format has any */
    size_t method_count;
    const ingot_value_info *inputs, *outputs;
    size_t input_count, output_count;
    IG_LIST(ig_default) defaults;
    const ig_state *states;
    size_t state_count;
    /* Its inputs are the model's and then each state's old value. Its outputs are the model's and
     * then each state's new value. */
    const ig_subgraph *graph;
    ig_node_list nodes; /* of every subgraph */
    IG_LIST(ig_model_value) values;
    IG_LIST(ig_op_type *) op_types;
    ig_table op_types_by_name;
    IG_LIST(const ingot_metadata *) metadata;
    ig_table metadata_by_name;
    IG_LIST(ig_source *) files;
    const struct ig_package *package; /* what else its file holds, if that is a package */
} ig_model;

void ig_model_destroy(ig_model *model);

/* `origin` numbers a node, as ig_graph's field does. These give "" if there is no such node. */
const char *ig_model_node_name(const ig_model *model, uint32_t origin);
const char *ig_model_node_op(const ig_model *model, uint32_t origin);

/* ---- For readers. These raise in the model's arena, and borrow their arguments. ---- */

/* The file's addresses, which last as long as the model: see base/source.h. A failure's message
 * begins with `label`, if any. */
ig_bytes ig_model_open_file(ig_model *model, const char *path, const char *label);
ig_bytes ig_model_open_part(ig_model *model, int descriptor, uint64_t offset, uint64_t size);
/* The model's file that has this address, or null. */
ig_source *ig_model_file_at(const ig_model *model, const void *data);
/* Makes some bytes readable for as long as the model lives. */
void ig_model_keep(ig_model *model, const void *data, size_t size);
/* A zero byte must follow the value. It replaces any earlier one of the same name. */
void ig_model_add_metadata(ig_model *model, const char *name, const char *value, size_t size);
/* `weights` is null for an input or a node's result. */
ig_id ig_model_add_value(ig_model *model, const ig_weights *weights);
const ig_op_type *ig_model_op_type(ig_model *model, const char *domain, const char *name,
                                   int64_t version);
/* Copies a node whose `origin` and `uses` are unset, and names it if it has no name. Its subgraphs
 * must be finished. */
void ig_model_add_node(ig_model *model, ig_subgraph *graph, const ig_node *node);
/* Puts each node after those that it uses, and fills in captures and last uses. */
void ig_subgraph_finish(ig_model *model, ig_subgraph *graph);

void ig_check_node_count(ig_arena *arena, uint64_t count);
void ig_check_nesting(ig_arena *arena, int depth);

#endif
