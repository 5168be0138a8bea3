/* torchao's operators for weights of 1 to 8 bits. The exporter packs those for Arm's kernels, with
 * their scales among them, so the reader unpacks them and writes ordinary nodes. */
#ifndef IG_FORMATS_EXECUTORCH_TORCHAO_H
#define IG_FORMATS_EXECUTORCH_TORCHAO_H

#include "formats/executorch/program.h"

/* Returns the id of the step's one result, or null if it calls none of those operators. */
const ig_id *ig_torchao_add_nodes(ig_pte *pte, ig_subgraph *graph, const pte_step *step,
                                  ig_id_list arguments);

/* ---- Unpacking (torchao_layouts.c) ---- */

/* What a call says of its weights. */
typedef struct torchao_shape {
    int64_t bits, rows, columns;
    int64_t group; /* the columns that share a scale; 0 for a table whose scales are apart */
} torchao_shape;

/* Integers are int8, two to a byte if 4 bits hold them. What the layout lacks is null. */
typedef struct torchao_weights {
    torchao_shape shape;
    ig_weights *steps;                /* [rows, columns] */
    ig_weights *scales, *zero_points; /* [rows, groups] */
    ig_weights *bias;                 /* [rows] */
} torchao_weights;

/* Unpacks each tensor once, since an embedding may share its weights with a linear layer. */
const torchao_weights *ig_torchao_unpack(ig_pte *pte, const ig_weights *packed,
                                         torchao_shape shape);

#endif
