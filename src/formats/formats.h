/* Recognises a model's format, and reads it. Messages begin with the model's source. */
#ifndef IG_FORMATS_FORMATS_H
#define IG_FORMATS_FORMATS_H

#include "model/model.h"

IG_MUST_CHECK ingot_status ig_model_read_file(const char *path, const ingot_load_options *options,
                                              ig_model **model, ingot_error *error);
/* Opens no file but the data files that the options name. A size of 0 means the rest. */
IG_MUST_CHECK ingot_status ig_model_read_part(int descriptor, uint64_t offset, uint64_t size,
                                              const ingot_load_options *options, ig_model **model,
                                              ingot_error *error);
/* Borrows the bytes, and opens no file but the data files that the options name. */
IG_MUST_CHECK ingot_status ig_model_read_bytes(const void *bytes, size_t size,
                                               const ingot_load_options *options, ig_model **model,
                                               ingot_error *error);

#endif
