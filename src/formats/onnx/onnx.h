/* The ONNX reader, and the numbers by which ONNX names element types. */
#ifndef IG_FORMATS_ONNX_ONNX_H
#define IG_FORMATS_ONNX_ONNX_H

#include "model/model.h"

/* How to export a model without what Ingot lacks, for the ends of messages. */
#define IG_WITHOUT_STRINGS                                                                   \
    "export the model without strings: tokenise text and number the categories and classes " \
    "before the model, as scikit-learn's OrdinalEncoder and LabelEncoder do"
#define IG_WITHOUT_MAPS                                                                         \
    "export the model without ZipMap: give skl2onnx options={'zipmap': False}, or onnxmltools " \
    "zipmap=False"

/* Fills in an empty model, or raises in its arena. External data is looked for beside `path`, and
 * refused if that is null. */
void ig_onnx_read(ig_model *model, ig_bytes contents, const char *path);

/* Raises unless the type is supported. The message reads "KIND 'NAME' has the type...". */
ingot_type ig_onnx_type(ig_arena *arena, int64_t code, const char *kind, const char *name);

#endif
