/* A serialised TensorProto, as in the test data that comes with many ONNX models. */
#ifndef CLI_ONNX_TENSOR_H
#define CLI_ONNX_TENSOR_H

#include "array.h"
#include "files.h"

ingot_status onnx_tensor_read(const file_contents *file, array *values, ingot_error *error);

#endif
