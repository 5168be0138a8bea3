/* Address space that takes memory only where it is committed. Touching the rest is a fault. */
#ifndef IG_BASE_PAGES_H
#define IG_BASE_PAGES_H

#include "base/status.h"

/* Null if the address space is exhausted. */
void *ig_pages_reserve(size_t size);
void ig_pages_free(void *start, size_t size);
/* These take whole pages. */
IG_MUST_CHECK bool ig_pages_commit(void *start, size_t size);
void ig_pages_decommit(void *start, size_t size);

#endif
