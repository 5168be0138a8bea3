/* Files mapped into memory, for reading. */
#ifndef IG_BASE_FILE_H
#define IG_BASE_FILE_H

#include "base/status.h"

typedef struct ig_bytes {
    const uint8_t *data;
    size_t size;
} ig_bytes;

/* An empty file gives null data. Messages leave it to the caller to name the file. */
IG_MUST_CHECK ingot_status ig_file_map(const char *path, ig_bytes *contents, ingot_error *error);
void ig_file_unmap(ig_bytes contents);

#endif
