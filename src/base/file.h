/* Files, by their UTF-8 paths on every system. */
#ifndef IG_BASE_FILE_H
#define IG_BASE_FILE_H

#include <stdio.h>

#include "base/arena.h"

typedef struct ig_bytes {
    const uint8_t *data;
    size_t size;
} ig_bytes;

/* An empty file gives null data. Messages leave it to the caller to name the file. */
IG_MUST_CHECK ingot_status ig_file_map(const char *path, ig_bytes *contents, ingot_error *error);
/* A size of 0 means the rest of the file. The mapping outlives the descriptor. */
IG_MUST_CHECK ingot_status ig_file_map_part(int descriptor, uint64_t offset, uint64_t size,
                                            ig_bytes *contents, ingot_error *error);
void ig_file_unmap(ig_bytes contents);

/* Of the path up to and with its last separator. */
size_t ig_folder_length(const char *path);
/* Whether symbolic links lead a file out of the folder of the model that names it. One that ends up
 * right beside the model's own contents has not left: download caches link both into one store. */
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
