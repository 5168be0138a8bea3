/* The blob that ExecuTorch's XNNPACK delegate writes, read as ATen and ONNX nodes: its header and
 * arguments (xnnpack.c), its values (xnnpack_values.c) and its nodes (xnnpack_nodes.c).
 *
 * A value's shape is in memory order, so images are NHWC. Shapes are only upper bounds when the
 * program's are dynamic, so those of constants alone are used, and the lowerings infer the rest.
 *
 * XNNPACK has no quantised kinds of node: the types of a node's values decide. Each becomes the
 * float operator, between DequantizeLinear and QuantizeLinear. */
#ifndef IG_FORMATS_EXECUTORCH_XNNPACK_H
#define IG_FORMATS_EXECUTORCH_XNNPACK_H

#include "formats/executorch/program.h"
#include "formats/executorch/writer.h"

/* The schema's own tags. */
typedef enum xnn_quantization {
    XNN_NOT_QUANTIZED,
    XNN_PER_CHANNEL,
    XNN_PER_TENSOR,
    XNN_DYNAMIC, /* int8, with a scale and a zero point that the run chooses for each row */
    XNN_PER_BLOCK
} xnn_quantization;

typedef struct xnn_value {
    uint32_t number;   /* by which nodes refer to it */
    uint32_t argument; /* its position in the call, if it is an input or an output */
    bool is_input, is_output;
    bool has_nibbles;
    uint32_t readers, clamps; /* the nodes that read it, and those of them that are Clamp */
    ig_declared declared;     /* the type is that of its integers, if it is quantised */
    xnn_quantization quantization;
    ig_flat_table tensor, parameters;
    /* IG_NO_VALUE until they are made. A dynamically quantised value stores the floats that it is
     * made from. */
    ig_id stored, dequantized;
} xnn_value;

typedef IG_LIST(xnn_value *) xnn_value_list;

typedef struct xnn_blob {
    ig_pte *pte;
    ig_model *model;
    ig_node_writer out;
    ig_flat_table root;
    bool has_header;
    ig_bytes constants;
    ig_table values;                /* by their numbers */
    xnn_value_list inputs, outputs; /* one for each of the step's reads and writes */
    const char *user;               /* what is being read, for messages */
} xnn_blob;

/* Slots of the XNNGraph table. */
enum { XNN_NODES = 1, XNN_VALUES, XNN_INLINE_BUFFERS = 6, XNN_CONSTANTS = 8 };

/* ---- Values (xnnpack_values.c) ---- */

/* Decodes an XValue table, and enters it in the blob's values. */
xnn_value *ig_xnn_define(xnn_blob *b, ig_flat_table table);
xnn_value *ig_xnn_value(xnn_blob *b, uint64_t number);
/* The type of the numbers that a value stands for. */
ingot_type ig_xnn_real_type(const xnn_value *v);
/* Whether the same stored elements mean the same numbers in both. */
bool ig_xnn_are_stored_alike(const xnn_value *a, const xnn_value *b);

/* These two give a value's elements as they are stored, and the numbers that they stand for. */
ig_id ig_xnn_stored(xnn_blob *b, xnn_value *v);
ig_id ig_xnn_read(xnn_blob *b, xnn_value *v, ingot_type type);
/* And these produce it, from the one or from the other, which has its real type. */
void ig_xnn_set_stored(xnn_blob *b, xnn_value *v, ig_id stored);
void ig_xnn_write(xnn_blob *b, xnn_value *v, ig_id numbers);

/* ---- Nodes (xnnpack_nodes.c) ---- */

/* Whether an XNode table's kind is one that this knows. */
bool ig_xnn_is_known(ig_flat_table node);
/* For a graph whose kinds are all known, and whose inputs are bound. */
void ig_xnn_add_nodes(xnn_blob *b);

#endif
