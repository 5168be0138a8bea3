/* Seeded values for an input that no file gives. */
#ifndef CLI_MADE_UP_H
#define CLI_MADE_UP_H

#include "array.h"

/* The input's name says what values a typical model accepts. */
void fill_with_made_up_values(array *values, const char *name, uint64_t seed);

#endif
