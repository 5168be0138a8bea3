/* From -i and --shape to a tensor for each of the model's inputs, and from --expect to its outputs.
 */
#ifndef CLI_INPUTS_H
#define CLI_INPUTS_H

#include "options.h"

/* `inputs` has a zeroed array for each input. The caller frees their data, after a failure too. */
ingot_status gather_inputs(const options *given, const ingot_model *model, array *inputs,
                           ingot_error *error);
/* The same from --expect, for each output. One that has no file keeps a type of 0. */
ingot_status gather_expected(const options *given, const ingot_model *model, array *expected,
                             ingot_error *error);

#endif
