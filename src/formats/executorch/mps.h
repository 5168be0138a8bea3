/* The blob that ExecuTorch's MPS delegate writes: a header, a graph and its constants. */
#ifndef IG_FORMATS_EXECUTORCH_MPS_H
#define IG_FORMATS_EXECUTORCH_MPS_H

#include "formats/executorch/nodes.h"

typedef struct ig_mps_blob {
    size_t graph_size;
    ig_bytes constants;
    ig_flat_vector nodes, values, inputs, outputs, constant_ids;
    /* Null, or one entry for each node: the other blob that holds its second operand, if any. See
     * mps_scalars.c. */
    const struct ig_mps_blob **scalar_sources;
    bool has_fresh_ids; /* its compile specs say that the exporter remembered no earlier id */
} ig_mps_blob;

typedef IG_LIST(ig_mps_blob *) ig_mps_blob_list;

/* Checks the header and the identifiers. */
ig_mps_blob ig_mps_open(ig_model *model, ig_bytes bytes);
/* Adds the blob's nodes to a graph, and returns the ids of its outputs. The caller gives an id for
 * each input, and its own declarations of the inputs and of the outputs. */
const ig_id *ig_mps_inline(ig_model *model, ig_subgraph *graph, const ig_mps_blob *blob,
                           const ig_id *inputs, const ig_declared *given,
                           const ig_declared *wanted);
/* Fills in an empty model from a blob alone. */
void ig_mps_read(ig_model *model, ig_bytes bytes);

/* A value's type and shape. `user` is what the message blames for an id that does not exist. */
ig_declared ig_mps_declared(ig_model *model, const ig_mps_blob *blob, int64_t index,
                            const char *user);
/* Empty unless it is a constant. */
ig_bytes ig_mps_bytes(ig_model *model, const ig_mps_blob *blob, int64_t index);

/* ---- Scalars (mps_scalars.c) ---- */

/* Sets the scalar_sources of the blobs that a method uses, or raises if one is ambiguous. `others`
 * are the blobs of the program's other methods. */
void ig_mps_find_scalar_sources(ig_model *model, ig_mps_blob_list used, ig_mps_blob_list others,
                                const ig_logger *logger);
/* Raises if a scalar's type is ambiguous. Any scalar_sources must have been set. */
void ig_mps_check_labels(ig_model *model, const ig_mps_blob *blob);

/* ---- Nodes (mps_schema.c) ---- */

enum {
    IG_MPS_ADD = 7,
    IG_MPS_MINIMUM = 20,
    IG_MPS_INDEX = 61,
    IG_MPS_SCATTER = 63,
    IG_MPS_SLICE = 72,
    IG_MPS_CAST = 75,
    IG_MPS_CONV,
    IG_MPS_DEPTHWISE,
    IG_MPS_EQ,
    IG_MPS_LT = 83
};

/* `fields` lists the arguments of the matching ATen operator and then the results. Each is a
 * letter, followed by slots in hexadecimal:
 *
 *     t, T  a value's id, a list of them     i, l, f, b  an int32, int64, float or bool
 *     o, O  the same for results             v, s        a list of int32, a string
 *     p     a list made of several int32     m           a bound, from the node's own table */
typedef struct ig_mps_kind {
    char name[26], fields[30];
} ig_mps_kind;

typedef struct ig_mps_node {
    uint64_t tag;
    const ig_mps_kind *kind; /* null if the tag is unknown */
    ig_flat_table fields, bounds;
} ig_mps_node;

typedef IG_LIST(int64_t) ig_mps_ids;

ig_mps_node ig_mps_node_at(const ig_mps_blob *blob, size_t position);
/* The field after `field`, or null. */
const char *ig_mps_next_field(const char *field);
int ig_mps_slot(char digit);
/* Appends the ids in the fields with these two letters: for one id, and for a list. */
void ig_mps_list_ids(ig_arena *arena, ig_mps_node node, const char *letters, ig_mps_ids *ids);

#endif
