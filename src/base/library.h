/* Shared libraries opened at run time, as drivers are. */
#ifndef IG_BASE_LIBRARY_H
#define IG_BASE_LIBRARY_H

#include "base/status.h"

/* To be cast to the function's own type. */
typedef void (*ig_symbol)(void);

/* Fails with INGOT_DEVICE_UNAVAILABLE, saying that `description` is not installed. */
IG_MUST_CHECK ingot_status ig_library_open(const char *name, const char *description,
                                           void **library, ingot_error *error);
/* Null if it has no such function. */
ig_symbol ig_library_find(void *library, const char *name);
void ig_library_close(void *library);

#endif
