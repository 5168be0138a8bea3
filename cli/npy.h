/* Reading and writing NumPy's .npy files. */
#ifndef CLI_NPY_H
#define CLI_NPY_H

#include "array.h"
#include "files.h"

bool is_npy(const file_contents *file);
/* Versions 1 to 3, in either element order and either byte order. */
ingot_status npy_read(const file_contents *file, array *values, ingot_error *error);
ingot_status npy_write(const char *path, const ingot_tensor *tensor, ingot_error *error);

#endif
