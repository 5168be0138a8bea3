/* A file that a model is read from, which anyone may overwrite or truncate at any time.
 *
 * A mapping would show such a change, or end the process with SIGBUS. So a source only reserves an
 * address for each byte of the file, and a byte may be accessed there only after ig_source_keep has
 * read it in ("kept" it). Bytes that are needed once, as most weights are, go to the caller's
 * memory instead. Each block gets a checksum when it is first read, and a later read that does not
 * match it fails.
 *
 * A null source stands for bytes that are in memory already. Any threads may share a source. */
#ifndef IG_BASE_SOURCE_H
#define IG_BASE_SOURCE_H

#include "base/file.h"
#include "base/threads.h"

typedef struct ig_source ig_source;

enum { IG_SOURCE_BLOCK = 64 << 10 };

/* The first block is kept. These messages leave it to the caller to name the file.
 * A source that stays open goes on reading its file after another has taken the path. */
IG_MUST_CHECK ingot_status ig_source_open(const char *path, bool stays_open, ig_source **source,
                                          ingot_error *error);
/* A size of 0 means the rest of the file. The caller may close the descriptor. */
IG_MUST_CHECK ingot_status ig_source_open_part(int descriptor, uint64_t offset, uint64_t size,
                                               ig_source **source, ingot_error *error);
void ig_source_close(ig_source *source);

/* The file's reserved addresses. An empty file gives null data. */
ig_bytes ig_source_bytes(const ig_source *source);
/* Ends loading: takes the checksums that are still missing, and fails if the file has been written
 * since it was opened. */
IG_MUST_CHECK ingot_status ig_source_seal(ig_source *source, ingot_error *error);

/* Puts the bytes at their addresses, for as long as the source lives. Raises. `pool` may be null,
 * here and below. */
void ig_source_keep(ig_arena *arena, ig_source *source, const void *data, size_t size,
                    ig_pool *pool);
/* Frees the kept blocks, for a reader that has copied all that it needs. No other thread may be
 * using the source. */
void ig_source_forget(ig_source *source);

/* The size of the buffer that ig_source_read needs for this many bytes. */
static inline size_t ig_source_buffer_size(size_t size)
{
    return size + 2 * (size_t)IG_SOURCE_BLOCK;
}

/* Reads the bytes without keeping them. `*data` is their reserved address. On return it points to
 * readable bytes: in `buffer`, unless they were in memory already. */
IG_MUST_CHECK ingot_status ig_source_read(ig_source *source, const void **data, size_t size,
                                          void *buffer, ig_pool *pool, ingot_error *error);

#endif
