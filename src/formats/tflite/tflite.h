/* The reader of TFLite files, the format of LiteRT. It translates each operator to ONNX nodes. */
#ifndef IG_FORMATS_TFLITE_TFLITE_H
#define IG_FORMATS_TFLITE_TFLITE_H

#include "model/model.h"

/* Fills in an empty model, or raises in its arena. `method` names a signature, or is null. */
void ig_tflite_read(ig_model *model, ig_bytes contents, const char *method);

#endif
