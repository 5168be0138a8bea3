#include "base/source.h"

#include <assert.h>
#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/checked.h"
#include "base/pages.h"
#include "base/table.h"

enum {
    BLOCK = IG_SOURCE_BLOCK,
    /* A file this small is kept whole, and so holds no descriptor. */
    SMALL_FILE_BLOCKS = 16,
    TASK_BLOCKS = 4,
    /* A pool of threads takes as long to start as this many blocks take to read. */
    MAX_SERIAL_BLOCKS = 128,
    CHANGED = -1 /* beside the values of errno */
};

typedef struct block {
    atomic_uint_least64_t checksum; /* 0 until it has been read */
    atomic_bool is_kept;
} block;

struct ig_source {
    int descriptor; /* or -1 */
    char *path;     /* absolute; null for a part of a file */
    struct stat file_info;
    uint64_t offset;
    size_t size;
    uint8_t *start;
    pthread_mutex_t lock; /* held while blocks are being kept */
    size_t block_count;
    block blocks[];
};

typedef struct block_range {
    size_t first, end;
} block_range;

static block_range range_of(const ig_source *s, const void *data, size_t size)
{
    size_t at = (size_t)((const uint8_t *)data - s->start);
    assert(size > 0 && at <= s->size && size <= s->size - at);
    return (block_range){at / BLOCK, (at + size - 1) / BLOCK + 1};
}

/* The first block of the range that is not in this state, or its end. */
static size_t skip(const ig_source *s, block_range range, bool is_kept)
{
    while (range.first < range.end && atomic_load(&s->blocks[range.first].is_kept) == is_kept)
        range.first++;
    return range.first;
}

static ingot_status report(const ig_source *s, int failure, ingot_error *error)
{
    const char *name = s->path ? s->path : "the model's file";
    if (failure == CHANGED)
        return ig_fail(error, INGOT_IO_ERROR,
                       "%s has changed since it was opened; load the model again", name);
    return ig_fail(error, INGOT_IO_ERROR, "cannot read %s: %s", name, strerror(failure));
}

/* ---- Reading blocks ---- */

typedef struct reading {
    ig_source *source;
    block_range range;
    uint8_t *to;
    bool only_checksums; /* `to` has a block for each worker, and blocks with a checksum are skipped
                          */
    int descriptor;
    atomic_int failure;
} reading;

static int read_block(const reading *r, size_t index, uint8_t *to)
{
    ig_source *s = r->source;
    size_t at = index * BLOCK, size = (size_t)ig_min(BLOCK, (int64_t)(s->size - at));
    int64_t got = ig_file_read_at(r->descriptor, s->offset + at, to, size);
    if (got != (int64_t)size)
        return got < 0 ? errno : CHANGED;
    uint_least64_t sum = ig_key_of(to, size).low | 1, known = 0;
    bool is_first = atomic_compare_exchange_strong(&s->blocks[index].checksum, &known, sum);
    return is_first || known == sum ? 0 : CHANGED;
}

static void read_task(void *context, size_t task, size_t worker)
{
    reading *r = context;
    size_t first = r->range.first + task * TASK_BLOCKS;
    for (size_t i = first; i < first + TASK_BLOCKS && i < r->range.end; i++) {
        if (r->only_checksums && atomic_load(&r->source->blocks[i].checksum))
            continue;
        int failure =
            read_block(r, i, r->to + (r->only_checksums ? worker : i - r->range.first) * BLOCK);
        if (failure)
            atomic_store(&r->failure, failure);
    }
}

static ingot_status read_blocks(reading *r, ig_pool *pool, ingot_error *error)
{
    const ig_source *s = r->source;
    r->descriptor = s->descriptor < 0 ? ig_file_open_to_read(s->path) : s->descriptor;
    if (r->descriptor < 0)
        return report(s, errno == ENOENT ? CHANGED : errno, error);
    size_t tasks = (r->range.end - r->range.first + TASK_BLOCKS - 1) / TASK_BLOCKS;
    if (pool && tasks > 1) {
        ig_pool_run(pool, tasks, read_task, r);
    } else {
        for (size_t task = 0; task < tasks; task++)
            read_task(r, task, 0);
    }
    if (s->descriptor < 0)
        close(r->descriptor);
    int failure = atomic_load(&r->failure);
    return failure ? report(s, failure, error) : INGOT_OK;
}

ingot_status ig_source_read(ig_source *source, const void **data, size_t size, void *buffer,
                            ig_pool *pool, ingot_error *error)
{
    if (!source || size == 0)
        return INGOT_OK;
    block_range range = range_of(source, *data, size);
    if (skip(source, range, true) == range.end)
        return INGOT_OK;
    IG_TRY(read_blocks(&(reading){.source = source, .range = range, .to = buffer}, pool, error));
    *data = (uint8_t *)buffer + ((const uint8_t *)*data - source->start) % BLOCK;
    return INGOT_OK;
}

/* ---- Keeping them ---- */

/* Other threads may be reading the blocks that are kept already, so those are never written. */
static ingot_status keep_missing(ig_source *s, block_range range, ig_pool *pool, ingot_error *error)
{
    while ((range.first = skip(s, range, true)) < range.end) {
        block_range run = {range.first, skip(s, range, false)};
        uint8_t *to = s->start + run.first * BLOCK;
        if (!ig_pages_commit(to, (run.end - run.first) * BLOCK))
            return ig_out_of_memory(error);
        IG_TRY(read_blocks(&(reading){.source = s, .range = run, .to = to}, pool, error));
        for (size_t i = run.first; i < run.end; i++)
            atomic_store(&s->blocks[i].is_kept, true);
    }
    return INGOT_OK;
}

void ig_source_keep(ig_arena *arena, ig_source *source, const void *data, size_t size,
                    ig_pool *pool)
{
    if (!source || size == 0)
        return;
    block_range range = range_of(source, data, size);
    if (skip(source, range, true) == range.end)
        return;
    ingot_error error;
    pthread_mutex_lock(&source->lock);
    ingot_status status = keep_missing(source, range, pool, &error);
    pthread_mutex_unlock(&source->lock);
    if (status != INGOT_OK)
        ig_raise_error(arena, &error);
}

void ig_source_forget(ig_source *source)
{
    if (!source || source->block_count <= SMALL_FILE_BLOCKS)
        return;
    ig_pages_decommit(source->start + BLOCK, (source->block_count - 1) * BLOCK);
    for (size_t i = 1; i < source->block_count; i++)
        atomic_store(&source->blocks[i].is_kept, false);
}

/* ---- Opening and closing ---- */

static ingot_status create(int descriptor, uint64_t offset, uint64_t size, ig_source **source,
                           ingot_error *error)
{
    struct stat file_info;
    if (fstat(descriptor, &file_info) != 0)
        return ig_fail(error, INGOT_IO_ERROR, "cannot read the file: %s", strerror(errno));
    if (!S_ISREG(file_info.st_mode))
        return ig_fail(error, INGOT_IO_ERROR, "this is %s, not a file",
                       S_ISDIR(file_info.st_mode) ? "a folder" : "a pipe or a device");
    uint64_t length = (uint64_t)file_info.st_size;
    if (offset > length || size > length - offset)
        return ig_fail(error, INGOT_INVALID_ARGUMENT,
                       "%" PRIu64 " bytes from offset %" PRIu64 " do not fit a file of %" PRIu64,
                       size, offset, length);
    if (size == 0)
        size = length - offset;
    if (size > SIZE_MAX / 2)
        return ig_fail(error, INGOT_LIMIT_EXCEEDED, "the file is too large for this address space");
    size_t count = (size_t)(size + BLOCK - 1) / BLOCK;
    ig_source *s = *source = calloc(1, sizeof *s + count * sizeof(block));
    if (!s)
        return ig_out_of_memory(error);
    s->descriptor = -1;
    s->file_info = file_info;
    s->offset = offset;
    s->size = (size_t)size;
    s->block_count = count;
    pthread_mutex_init(&s->lock, NULL);
    s->start = count ? ig_pages_reserve(count * BLOCK) : NULL;
    return s->start || count == 0 ? INGOT_OK : ig_out_of_memory(error);
}

static bool is_same_version(const struct stat *a, const struct stat *b)
{
#if defined(__APPLE__)
    bool has_same_nanoseconds = a->st_mtimespec.tv_nsec == b->st_mtimespec.tv_nsec;
#elif defined(_WIN32)
    bool has_same_nanoseconds = true;
#else
    bool has_same_nanoseconds = a->st_mtim.tv_nsec == b->st_mtim.tv_nsec;
#endif
    return a->st_size == b->st_size && a->st_mtime == b->st_mtime && has_same_nanoseconds;
}

/* A checksum shows only that one block has not changed. This shows that all the blocks came from
 * one version of the file. */
static ingot_status check_version(const ig_source *s, ingot_error *error)
{
    struct stat now;
    if (fstat(s->descriptor, &now) != 0)
        return report(s, errno, error);
    return is_same_version(&s->file_info, &now) ? INGOT_OK : report(s, CHANGED, error);
}

static ingot_status take_checksums(ig_source *s, ingot_error *error)
{
    size_t missing = 0;
    for (size_t i = 0; i < s->block_count; i++)
        missing += atomic_load(&s->blocks[i].checksum) == 0;
    if (missing == 0)
        return INGOT_OK;
    ig_pool *pool;
    IG_TRY(ig_pool_create(missing > MAX_SERIAL_BLOCKS ? 0 : 1, &pool, error));
    reading r = {.source = s,
                 .range = {0, s->block_count},
                 .to = malloc(ig_pool_size(pool) * BLOCK),
                 .only_checksums = true};
    ingot_status status = r.to ? read_blocks(&r, pool, error) : ig_out_of_memory(error);
    free(r.to);
    ig_pool_destroy(pool);
    return status;
}

ingot_status ig_source_seal(ig_source *source, ingot_error *error)
{
    if (source->descriptor < 0) /* it was sealed before its descriptor was closed */
        return INGOT_OK;
    IG_TRY(take_checksums(source, error));
    return check_version(source, error);
}

static ingot_status begin(ig_source *s, bool stays_open, ingot_error *error)
{
    bool is_small = s->block_count <= SMALL_FILE_BLOCKS;
    IG_TRY(keep_missing(s, (block_range){0, is_small ? s->block_count : 1}, NULL, error));
    if (stays_open && !is_small)
        return INGOT_OK;
    IG_TRY(ig_source_seal(s, error));
    close(s->descriptor);
    s->descriptor = -1;
    return INGOT_OK;
}

/* Takes over the descriptor. */
static ingot_status adopt(int descriptor, const char *path, uint64_t offset, uint64_t size,
                          bool stays_open, ig_source **source, ingot_error *error)
{
    *source = NULL;
    if (descriptor < 0)
        return ig_fail(error, INGOT_IO_ERROR, "cannot open the file: %s", strerror(errno));
    ig_source *s = NULL;
    ingot_status status = create(descriptor, offset, size, &s, error);
    if (!s) {
        close(descriptor);
        return status;
    }
    s->descriptor = descriptor;
    if (status == INGOT_OK && path && !(s->path = ig_file_absolute_path(path)))
        status = ig_out_of_memory(error);
    if (status == INGOT_OK)
        status = begin(s, stays_open, error);
    if (status == INGOT_OK)
        *source = s;
    else
        ig_source_close(s);
    return status;
}

ingot_status ig_source_open(const char *path, bool stays_open, ig_source **source,
                            ingot_error *error)
{
    return adopt(ig_file_open_to_read(path), path, 0, 0, stays_open, source, error);
}

ingot_status ig_source_open_part(int descriptor, uint64_t offset, uint64_t size, ig_source **source,
                                 ingot_error *error)
{
    return adopt(ig_file_duplicate(descriptor), NULL, offset, size, true, source, error);
}

void ig_source_close(ig_source *source)
{
    if (!source)
        return;
    if (source->descriptor >= 0)
        close(source->descriptor);
    if (source->start)
        ig_pages_free(source->start, source->block_count * BLOCK);
    pthread_mutex_destroy(&source->lock);
    free(source->path);
    free(source);
}

ig_bytes ig_source_bytes(const ig_source *source)
{
    return (ig_bytes){source->start, source->size};
}
