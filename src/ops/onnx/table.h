/* ONNX's operators. Each file of this folder reads the attributes of one family, and holds its
 * table. */
#ifndef IG_OPS_ONNX_TABLE_H
#define IG_OPS_ONNX_TABLE_H

#include "model/packing.h"
#include "ops/call.h"
#include "ops/elementwise.h"
#include "ops/window.h"

enum { IG_NEWEST_OPSET = 27 };

/* Of the default domain, ai.onnx.ml or com.microsoft, or one that packs. Null if it is not
 * supported in that version.
 */
const ig_operator *ig_onnx_operator(const ig_op_type *type);

extern const ig_operator ig_onnx_elementwise[], ig_onnx_constants[], ig_onnx_shapes[],
    ig_onnx_indexing[], ig_onnx_matmuls[], ig_onnx_windows[], ig_onnx_reductions[], ig_onnx_norms[],
    ig_onnx_resizing[], ig_onnx_attention[], ig_onnx_control[], ig_onnx_sequences[],
    ig_onnx_recurrent[], ig_onnx_quantized[], ig_onnx_sampling[], ig_onnx_spectra[],
    ig_onnx_legacy[], ig_onnx_random[], ig_onnx_selection[], ig_onnx_ngrams[], ig_onnx_packing[];
/* ONNX Runtime's own, in ops/microsoft. */
extern const ig_operator ig_microsoft_attention[], ig_microsoft_blocked[], ig_microsoft_decoder[],
    ig_microsoft_norms[], ig_microsoft_fused[], ig_microsoft_quantized[], ig_microsoft_experts[],
    ig_microsoft_shared_cache[];
/* Those of ai.onnx.ml, in ops/ml. */
extern const ig_operator ig_ml_features[], ig_ml_linear[], ig_ml_trees[];

/* ---- Shared between the families ---- */

/* A count and a list, as two arguments: ig_onnx_as(call, "Add", 7, IG_INPUTS(a, b)). */
#define IG_INPUTS(...) \
    IG_COUNT(((const ig_tensor *[]){__VA_ARGS__})), ((const ig_tensor *[]){__VA_ARGS__})

/* Lowers the node as an operator of the default domain, or else of its own, with its own attributes
 * but these inputs, which must be as many as that operator takes. Gives all the outputs. */
const ig_tensor *const *ig_onnx_as(const ig_call *call, const char *name, int opset, size_t count,
                                   const ig_tensor *const *inputs);
/* For an input that is required, though one before it is not. */
const ig_tensor *ig_onnx_need_input(const ig_call *call, size_t index);
/* Raises INGOT_UNSUPPORTED if one of these attributes, which spaces separate, is not 0. */
void ig_onnx_refuse_flags(const ig_call *call, const char *names);
/* The input's type, if the model gives it a narrow one, which lowering widens. */
ig_narrow ig_onnx_narrow_input(const ig_call *call, size_t index);
/* A type of 0 makes an empty optional. */
const ig_tensor *ig_sequence_of(ig_graph *g, ingot_type type, const ig_tensor *const *tensors,
                                size_t count);

/* An attribute that numbers an element type. Absent or 0 gives `fallback`, if there is one. */
ingot_type ig_onnx_type_attribute(const ig_call *call, const char *name, ingot_type fallback);

/* A required subgraph, which must have this many inputs and outputs. */
const ig_subgraph *ig_onnx_subgraph(const ig_call *call, const char *name, size_t inputs,
                                    size_t outputs);
/* Resolves `axes`, or lists every axis if it was not given. Returns their number. */
size_t ig_onnx_axes_or_all(ig_graph *g, ig_ints axes, int rank, int *resolved);
/* A matrix, transposed if the attribute `flag` says so. */
const ig_tensor *ig_onnx_gemm_operand(const ig_call *call, size_t index, const char *name,
                                      const char *flag);
ig_activation ig_onnx_default_activation(ig_function function);

#define IG_RECURRENT_ATTRIBUTES \
    "activation_alpha activation_beta activations clip direction hidden_size"
#define IG_POOL_ATTRIBUTES "auto_pad ceil_mode dilations kernel_shape pads strides"
#define IG_CONV_ATTRIBUTES "auto_pad dilations group kernel_shape pads strides"
ig_convolution ig_onnx_convolution(const ig_call *call, const ig_tensor *x,
                                   const ig_tensor *weights, const ig_tensor *bias);

#endif
