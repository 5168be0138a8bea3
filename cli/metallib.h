/* Compiles MSL to a metallib with Apple's xcrun. */
#ifndef CLI_METALLIB_H
#define CLI_METALLIB_H

#include "files.h"
#include "options.h"

/* Whether the options and this machine call for a metallib. Prints a notice if MSL source has to be
 * embedded instead. */
ingot_status wants_metallib(const options *given, bool *is_wanted, ingot_error *error);

/* Ingot's kernels need exact arithmetic, and load on the oldest system that has their language.
 * IREE's get the compiler's defaults. */
typedef enum msl_author { BY_INGOT, BY_SPIRV_CROSS } msl_author;

/* The caller frees the metallib's data, after a failure too. */
ingot_status compile_metallib(metal_platform platform, msl_author author, const char *source,
                              file_contents *metallib, ingot_error *error);

#endif
