/* ONNX's operators. Each file of this folder reads the attributes of one family, and holds its
 * table. */
#ifndef IG_OPS_ONNX_TABLE_H
#define IG_OPS_ONNX_TABLE_H

#include "ops/call.h"
#include "ops/elementwise.h"
#include "ops/window.h"

enum { IG_NEWEST_OPSET = 27 };

/* Null if the operator is not supported in that version. */
const ig_operator *ig_onnx_operator(const ig_op_type *type);

extern const ig_operator ig_onnx_elementwise[], ig_onnx_constants[], ig_onnx_shapes[],
    ig_onnx_indexing[], ig_onnx_products[], ig_onnx_windows[], ig_onnx_reductions[],
    ig_onnx_norms[], ig_onnx_resizing[], ig_onnx_attention[], ig_onnx_control[],
    ig_onnx_sequences[], ig_onnx_recurrent[], ig_onnx_quantized[], ig_onnx_sampling[],
    ig_onnx_spectra[];

/* ---- Shared between the families ---- */

/* An attribute that numbers an element type. Absent or 0 gives `fallback`, if there is one. */
ingot_type ig_onnx_type_attribute(const ig_call *call, const char *name, ingot_type fallback);

/* A required subgraph, which must have this many inputs and outputs. */
const ig_subgraph *ig_onnx_subgraph(const ig_call *call, const char *name, size_t inputs,
                                    size_t outputs);
/* Resolves `axes`, or lists every axis if it was not given. Returns their number. */
size_t ig_onnx_axes_or_all(ig_graph *g, ig_ints axes, int rank, int *resolved);
ig_activation ig_onnx_default_activation(ig_function function);

#define IG_CONV_ATTRIBUTES "auto_pad dilations group kernel_shape pads strides"
ig_convolution ig_onnx_convolution(const ig_call *call, const ig_tensor *x,
                                   const ig_tensor *weights, const ig_tensor *bias);

#endif
