/* The inputs and outputs of ONNX models that are not plain tensors: inputs with defaults, types of
 * 8 bits or fewer, sequences and optionals. */
#ifndef INGOT_INTERFACE_H
#define INGOT_INTERFACE_H

#include "ingot.h"

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Inputs with defaults ---- */

/* An input that has a default is compiled as that constant, and is not among the model's inputs.
 * This lists them; null past the last one. */
INGOT_API const ingot_value_info *ingot_model_default(const ingot_model *model, size_t index);
/* A model in which these are ordinary inputs, after the others. It shares the original's weights,
 * and keeps it alive. */
INGOT_API ingot_status ingot_model_override(ingot_model *model, const char *const *names,
                                            size_t count, ingot_model **overridden,
                                            ingot_error *error);

/* ---- Values that are packed into tensors ---- */

/* How an input or an output stands for a value that is not a tensor of an ingot_type. All is zero
 * for one that is. */
typedef struct ingot_packing {
    /* The elements' type as ml_dtypes names it, such as "float8_e4m3fn" or "int4"; or null. The
     * tensor is uint8, with one element in the low bits of each byte. */
    const char *narrow_type;
    /* With either of these, the tensor has rank 1, and holds the elements of all the value's
     * tensors in turn. */
    bool is_sequence, is_optional;
    /* Another input or output, after all of the model's own, then has their shapes as a list of
     * int64: the number of tensors, and then each one's rank and extents. For an empty optional,
     * the list is empty. */
    size_t shapes_index;
} ingot_packing;

INGOT_API ingot_packing ingot_model_input_packing(const ingot_model *model, size_t index);
INGOT_API ingot_packing ingot_model_output_packing(const ingot_model *model, size_t index);

/* In place of a sequence's length: an optional with no value. An optional tensor that has one is a
 * sequence of length 1. */
enum { INGOT_EMPTY_OPTIONAL = -1 };

/* Packs copies of the tensors into a sequence or an optional input. A new runner's optional inputs
 * are empty. */
INGOT_API ingot_status ingot_runner_set_sequence(ingot_runner *runner, size_t index,
                                                 const ingot_tensor *tensors, int64_t length,
                                                 ingot_error *error);
/* Gives the length of a sequence or an optional output, and as many of its tensors as `capacity`
 * allows. They last as those of ingot_runner_get_output do. */
INGOT_API ingot_status ingot_runner_get_sequence(ingot_runner *runner, size_t index,
                                                 ingot_tensor *tensors, size_t capacity,
                                                 int64_t *length, ingot_error *error);

#ifdef __cplusplus
}
#endif
#endif
