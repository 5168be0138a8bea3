/* Other programs, found on the PATH and started without a shell. */
#ifndef CLI_TOOL_H
#define CLI_TOOL_H

#include "files.h"

bool tool_exists(const char *name);

/* Runs `words`, which end with null, in which INPUT_FILE and OUTPUT_FILE stand for temporary files
 * with these names. If the program fails, what it said is passed on to standard error. The caller
 * frees the output's data, after a failure too. `output` is null for a program that writes none. */
#define INPUT_FILE "<input>"
#define OUTPUT_FILE "<output>"
ingot_status tool_run(const char *const *words, const char *input_name, bytes input,
                      const char *output_name, file_contents *output, ingot_error *error);

#endif
