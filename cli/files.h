/* Reading and writing whole files, and making folders. */
#ifndef CLI_FILES_H
#define CLI_FILES_H

#include <ingot/ingot.h>

typedef struct bytes {
    const void *data;
    size_t size;
} bytes;

typedef struct file_contents {
    const char *path;
    char *data; /* followed by a zero byte; the caller frees it, after a failure too */
    size_t size;
} file_contents;

/* Reads to the end, so a pipe will do. */
ingot_status read_file(const char *path, file_contents *file, ingot_error *error);
bool file_starts_with(const file_contents *file, const char *prefix);
/* The file appears whole or not at all. */
ingot_status write_file(const char *path, const bytes *parts, size_t count, ingot_error *error);
/* Fails if writing `output` would replace `input`, by whatever name. `output` may be null. */
ingot_status refuse_same_file(const char *input, const char *output, ingot_error *error);
/* With its parents. It may exist already. */
ingot_status make_folder(const char *path, ingot_error *error);
/* All before the last separator; "" if there is none. The caller frees it. */
char *parent_of(const char *path);

#endif
