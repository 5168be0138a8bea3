/* The blob that ExecuTorch's MPS delegate writes: a header, a graph and its constants. */
#ifndef IG_FORMATS_EXECUTORCH_MPS_H
#define IG_FORMATS_EXECUTORCH_MPS_H

#include "formats/executorch/nodes.h"

typedef struct ig_mps_blob {
    size_t graph_size;
    ig_bytes constants;
    ig_flat_vector nodes, values, inputs, outputs, constant_ids;
} ig_mps_blob;

/* Checks the header and the identifiers. */
ig_mps_blob ig_mps_open(ig_model *model, ig_bytes bytes);
/* Adds the blob's nodes to a graph. There is an id for each of its inputs, and a declaration for
 * each of its outputs, whose ids are returned. */
const ig_id *ig_mps_inline(ig_model *model, ig_subgraph *graph, const ig_mps_blob *blob,
                           const ig_id *inputs, const ig_declared *outputs);
/* Fills in an empty model from a blob alone. */
void ig_mps_read(ig_model *model, ig_bytes bytes);

/* ---- The kinds of node (mps_schema.c) ---- */

enum { IG_MPS_CAST = 75 };

/* `fields` lists the arguments of the matching ATen operator and then the results. Each is a
 * letter, followed by slots in hexadecimal:
 *
 *     t, T  a value's id, a list of them     i, l, f, b  an int32, int64, float or bool
 *     o, O  the same for results             v, s        a list of int32, a string
 *     p     a list made of several int32     m           a bound, from the node's own table */
typedef struct ig_mps_kind {
    char name[26], fields[30];
} ig_mps_kind;

/* Null for an unknown tag. */
const ig_mps_kind *ig_mps_kind_of(uint64_t tag);

#endif
