/* Writing files atomically, and the few other operations on files and folders that Ingot needs. */
#ifndef IG_BASE_OUTPUT_H
#define IG_BASE_OUTPUT_H

#include "base/file.h"

/* Writes a file's contents, or fails if it cannot make them. It need not check each write: the
 * stream remembers a failure. */
typedef ingot_status (*ig_fill_fn)(void *context, FILE *stream, ingot_error *error);

/* Writes a temporary file beside `path`, and renames it. A failure leaves the old file and no
 * temporary one. Where the system allows, the temporary file gets its name, "PATH.NUMBERS.part",
 * only once it is complete, so that a killed process leaves none either. The new file has the old
 * one's permissions. With `is_durable`, it is flushed to disk before it replaces the old one. */
IG_MUST_CHECK ingot_status ig_file_replace(const char *path, ig_fill_fn fill, void *context,
                                           bool is_durable, ingot_error *error);

/* The same, for a file that need not be durable. It raises. */
void ig_file_save(ig_arena *arena, const char *path, ig_bytes contents);

typedef struct ig_file_properties {
    bool exists, is_regular;
    uint64_t bytes;
    int64_t modified; /* in seconds */
} ig_file_properties;

/* None of these reports a failure. */
ig_file_properties ig_file_describe(const char *path);
void ig_file_touch(const char *path);
void ig_file_remove(const char *path);
/* Only its owner may use it. */
void ig_folder_make_private(const char *path);
void ig_folder_list(const char *path, void (*visit)(void *context, const char *name),
                    void *context);

#endif
