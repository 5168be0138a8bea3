/* Writing PyTorch's calls as nodes, in the form that ops/aten/table.h describes. Everything here
 * raises in the model's arena. */
#ifndef IG_FORMATS_EXECUTORCH_NODES_H
#define IG_FORMATS_EXECUTORCH_NODES_H

#include "formats/flatbuffer.h"
#include "model/model.h"

#define ig_damaged(model, ...) ig_raise(&(model)->arena, INGOT_INVALID_MODEL, __VA_ARGS__)

/* What a file says of a tensor. A number has no type, and is not static. */
typedef struct ig_declared {
    ingot_type type;
    int rank;
    const int64_t *shape; /* upper bounds, unless it is static */
    int64_t count;        /* stops just past IG_MAX_ELEMENTS */
    bool is_static;
} ig_declared;

/* A static tensor of these sizes. `index` numbers it in messages. */
ig_declared ig_declare(ig_model *model, ingot_type type, ig_flat_vector sizes, size_t index);
/* Named PREFIX_INDEX. A dynamic dimension is named for its upper bound, as in "<=8". */
ingot_value_info ig_declared_info(ig_model *model, ig_declared declared, const char *prefix,
                                  size_t index);
/* Raises if a constant or a state has too many elements. Other tensors are exempt, since their
 * declared shape may be only an upper bound. */
void ig_check_storable(ig_model *model, ig_declared declared, const char *kind, size_t index);

/* Borrows the bytes, and raises unless they hold the whole tensor. */
const ig_weights *ig_declared_weights(ig_model *model, ig_declared declared, int packed_bits,
                                      ig_bytes bytes, size_t index);
/* Constants for a call's arguments. A list's items are borrowed. */
ig_id ig_add_number(ig_model *model, ingot_type type, const void *number);
ig_id ig_add_integer(ig_model *model, int64_t number);
ig_id ig_add_real(ig_model *model, double number);
ig_id ig_add_flag(ig_model *model, bool flag);
ig_id ig_add_list(ig_model *model, ingot_type type, const void *items, size_t count);

typedef struct ig_torch_call {
    const char *domain, *name;
    ig_id_list arguments;
    ig_id_list items;     /* of the argument that is a list of tensors */
    const char *text;     /* the argument that is a string */
    const int64_t *order; /* the first argument's axes in memory, unless it is row-major */
    int order_count;
    bool is_half; /* of an MPS graph in fp16 mode */
} ig_torch_call;

/* Returns the ids of its `count` results. */
const ig_id *ig_add_call(ig_model *model, ig_subgraph *graph, const ig_torch_call *call,
                         const ig_declared *results, size_t count);
/* A call with one result, whose arguments are `x` and, unless it is null, a list of integers. */
ig_id ig_add_simple_call(ig_model *model, ig_subgraph *graph, const char *domain, const char *name,
                         ig_id x, const int64_t *list, ig_declared result);

/* Makes this the model's graph, and omits the further results that nothing uses. */
void ig_finish_main_graph(ig_model *model, ig_subgraph *graph);

#endif
