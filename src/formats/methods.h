/* Choosing among the methods of a file that has several. */
#ifndef IG_FORMATS_METHODS_H
#define IG_FORMATS_METHODS_H

#include "model/model.h"

/* Makes `names` the model's list of methods, and gives the index of `wanted` or raises. */
size_t ig_choose_method(ig_model *model, const char *const *names, size_t count,
                        const char *wanted);

#endif
