/* The disk cache, a folder of entries that save time and can safely be lost: compiled pipelines,
 * tuning results.
 *
 * Any number of threads and processes may share one. An entry is checksummed and replaced whole, so
 * a reader gets what some writer put, or nothing. No call fails, and all take a null store as one
 * that keeps nothing. */
#ifndef IG_BASE_STORE_H
#define IG_BASE_STORE_H

#include "base/file.h"
#include "base/table.h"

typedef struct ig_disk_store ig_disk_store;

/* Touches no file: the first entry makes the folder. Null if `folder` is null or empty. */
ig_disk_store *ig_store_open(const char *folder, uint64_t max_bytes);
void ig_store_close(ig_disk_store *store);

/* Null if the entry is absent or damaged. The caller frees it. */
void *ig_store_get(ig_disk_store *store, ig_key key, size_t *size);
void ig_store_put(ig_disk_store *store, ig_key key, const void *data, size_t size);
/* Whether there is a store, and no put has failed. */
bool ig_store_is_working(ig_disk_store *store);
/* Ends a run of puts. It deletes the entries that were used least recently, if the folder has
 * outgrown its bound, and logs the first write that failed. */
void ig_store_tidy(ig_disk_store *store, const ig_logger *logger);

#endif
