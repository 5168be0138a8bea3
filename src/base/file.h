/* Opening and reading files, by UTF-8 paths on every system. */
#ifndef IG_BASE_FILE_H
#define IG_BASE_FILE_H

#include <stdio.h>

#include "base/arena.h"

typedef struct ig_bytes {
    const uint8_t *data;
    size_t size;
} ig_bytes;

/* These two give a descriptor that no child process inherits; or -1, with errno set. */
int ig_file_open_to_read(const char *path);
int ig_file_duplicate(int descriptor);
/* The number of bytes read, which is short only at the end of the file; or -1, with errno set.
 * Any threads may share the descriptor. */
int64_t ig_file_read_at(int descriptor, uint64_t offset, void *to, size_t size);

/* A path to the same file from any working folder, or failing that a copy. For the caller to free;
 * null if memory runs out. */
char *ig_file_absolute_path(const char *path);
/* The length of the path up to and including its last separator. */
size_t ig_folder_length(const char *path);
/* Whether symbolic links take a file outside the folder of the model that names it. A file that
 * resolves to the same folder as the model does is accepted, since download caches link both into
 * one store. */
bool ig_file_leaves_folder(ig_arena *arena, const char *path, const char *model_path);

/* As fopen. */
FILE *ig_file_open(const char *path, const char *mode);

/* Copies an environment variable's value. False if it is not set; "" if it does not fit. */
bool ig_read_variable(const char *name, char *value, size_t size);

#if defined(_WIN32)
/* The text as Windows' wide calls take it, for the caller to free; or null, with errno set. */
wchar_t *ig_wide_text(const char *text);
#endif

#endif
