/* Makes a tensor for each input from -i and --shape, and for each output from --expect. */
#ifndef CLI_INPUTS_H
#define CLI_INPUTS_H

#include "options.h"

/* What had to be made up for the inputs that have no file. */
typedef struct guesses {
    bool values;
    bool shape;      /* a dynamic dimension that nothing gave a size */
    bool lacks_rank; /* gathering failed, because an input's rank is unknown too */
} guesses;

/* `inputs` has a zeroed array for each input. The caller frees their data, after a failure too. */
ingot_status gather_inputs(const options *given, const ingot_model *model, array *inputs,
                           guesses *guessed, ingot_error *error);
/* The same from --expect, for each output. One that has no file keeps a type of 0. */
ingot_status gather_expected(const options *given, const ingot_model *model, array *expected,
                             ingot_error *error);

#endif
