/* Seeded values for an input that no file gives. */
#ifndef CLI_MADE_UP_H
#define CLI_MADE_UP_H

#include "array.h"

/* The name hints at what the model accepts: ones for a mask, small numbers for token ids. */
void fill_with_made_up_values(array *values, const char *name, uint64_t seed);

#endif
