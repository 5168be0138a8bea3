/* The C library's calls that take something from the system, or write to the disk. */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "inject.h"

static bool fails_with(int cause, fault_kind kind, const char *call)
{
    if (!is_turn_to_fail(kind, call))
        return false;
    errno = cause;
    return true;
}

static void *taken(resource kind, void *handle, size_t bytes)
{
    ledger_take(kind, (uintptr_t)handle, bytes);
    return handle;
}

/* ---- Memory and threads ---- */

WRAPPER(void *, malloc, (size_t bytes))
{
    if (fails_with(ENOMEM, HOST_FAULT, "malloc"))
        return NULL;
    return taken(HOST_MEMORY, __real_malloc(bytes), bytes);
}

WRAPPER(void *, calloc, (size_t count, size_t size))
{
    if (fails_with(ENOMEM, HOST_FAULT, "calloc"))
        return NULL;
    return taken(HOST_MEMORY, __real_calloc(count, size), count * size);
}

WRAPPER(void *, realloc, (void *memory, size_t bytes))
{
    if (fails_with(ENOMEM, HOST_FAULT, "realloc"))
        return NULL;
    ledger_give_back(HOST_MEMORY, (uintptr_t)memory);
    return taken(HOST_MEMORY, __real_realloc(memory, bytes), bytes);
}

WRAPPER(void, free, (void *memory))
{
    ledger_give_back(HOST_MEMORY, (uintptr_t)memory);
    __real_free(memory);
}

WRAPPER(void *, mmap64, (void *at, size_t bytes, int access, int flags, int file, off_t offset))
{
    if (fails_with(ENOMEM, HOST_FAULT, "mmap"))
        return MAP_FAILED;
    void *start = __real_mmap64(at, bytes, access, flags, file, offset);
    return start == MAP_FAILED ? start : taken(MAPPING, start, bytes);
}

WRAPPER(int, mprotect, (void *start, size_t bytes, int access))
{
    if (access != PROT_NONE && fails_with(ENOMEM, HOST_FAULT, "mprotect"))
        return -1;
    return __real_mprotect(start, bytes, access);
}

WRAPPER(int, munmap, (void *start, size_t bytes))
{
    ledger_give_back(MAPPING, (uintptr_t)start);
    return __real_munmap(start, bytes);
}

WRAPPER(int, pthread_create,
        (pthread_t * thread, const pthread_attr_t *settings, void *(*work)(void *), void *context))
{
    if (is_turn_to_fail(HOST_FAULT, "pthread_create"))
        return EAGAIN;
    int failure = __real_pthread_create(thread, settings, work, context);
    ledger_take(THREAD, failure ? 0 : *thread, 0);
    return failure;
}

WRAPPER(int, pthread_join, (pthread_t thread, void **result))
{
    ledger_give_back(THREAD, thread);
    return __real_pthread_join(thread, result);
}

/* ---- Opening files ---- */

WRAPPER(char *, realpath, (const char *path, char *resolved))
{
    if (fails_with(ENOMEM, HOST_FAULT, "realpath"))
        return NULL;
    char *result = __real_realpath(path, resolved);
    return resolved ? result : taken(HOST_MEMORY, result, 0);
}

WRAPPER(int, open64, (const char *path, int flags, mode_t mode))
{
    if (fails_with(EMFILE, HOST_FAULT, "open") ||
        ((flags & O_WRONLY) && fails_with(ENOSPC, DISK_FAULT, "open")))
        return -1;
    int descriptor = __real_open64(path, flags, mode);
    ledger_take(OPEN_FILE, (uint64_t)descriptor + 1, 0);
    return descriptor;
}

/* The library passes it no pointer. */
WRAPPER(int, fcntl64, (int descriptor, int command, int argument))
{
    if (command != F_DUPFD_CLOEXEC)
        return __real_fcntl64(descriptor, command, argument);
    if (fails_with(EMFILE, HOST_FAULT, "fcntl"))
        return -1;
    int copy = __real_fcntl64(descriptor, command, argument);
    ledger_take(OPEN_FILE, (uint64_t)copy + 1, 0);
    return copy;
}

WRAPPER(int, close, (int descriptor))
{
    ledger_give_back(OPEN_FILE, (uint64_t)descriptor + 1);
    return __real_close(descriptor);
}

WRAPPER(DIR *, opendir, (const char *path))
{
    if (fails_with(EMFILE, HOST_FAULT, "opendir"))
        return NULL;
    return taken(OPEN_FILE, __real_opendir(path), 0);
}

WRAPPER(int, closedir, (DIR * folder))
{
    ledger_give_back(OPEN_FILE, (uintptr_t)folder);
    return __real_closedir(folder);
}

WRAPPER(FILE *, fopen64, (const char *path, const char *mode))
{
    if (fails_with(EMFILE, HOST_FAULT, "fopen") ||
        (*mode == 'w' && fails_with(ENOSPC, DISK_FAULT, "fopen")))
        return NULL;
    return taken(OPEN_FILE, __real_fopen64(path, mode), 0);
}

WRAPPER(FILE *, fdopen, (int descriptor, const char *mode))
{
    if (fails_with(ENOMEM, HOST_FAULT, "fdopen"))
        return NULL;
    ledger_give_back(OPEN_FILE, (uint64_t)descriptor + 1);
    return taken(OPEN_FILE, __real_fdopen(descriptor, mode), 0);
}

/* ---- Writing them ---- */

static bool is_a_written_file(FILE *stream)
{
    return stream != stdout && stream != stderr &&
           (fcntl(fileno(stream), F_GETFL) & O_ACCMODE) != O_RDONLY;
}

/* The kernel then refuses the stream's writes, so the C library reports them when and as it would.
 */
static void fill_disk_in_turn(FILE *stream, const char *call)
{
    if (!is_a_written_file(stream) || !is_turn_to_fail(DISK_FAULT, call))
        return;
    int full = __real_open64("/dev/full", O_WRONLY, 0);
    dup2(full, fileno(stream));
    __real_close(full);
}

WRAPPER(size_t, fwrite, (const void *data, size_t size, size_t count, FILE *stream))
{
    if (size * count > 0)
        fill_disk_in_turn(stream, "fwrite");
    return __real_fwrite(data, size, count, stream);
}

WRAPPER(int, fsync, (int descriptor))
{
    (void)descriptor; /* thousands of real ones would take minutes */
    return fails_with(ENOSPC, DISK_FAULT, "fsync") ? -1 : 0;
}

/* A network file system may find out this late. */
WRAPPER(int, fclose, (FILE * stream))
{
    bool was_written = is_a_written_file(stream);
    ledger_give_back(OPEN_FILE, (uintptr_t)stream);
    int result = __real_fclose(stream);
    return was_written && fails_with(ENOSPC, DISK_FAULT, "fclose") ? EOF : result;
}

WRAPPER(int, linkat, (int folder, const char *from, int to_folder, const char *to, int flags))
{
    if (fails_with(ENOSPC, DISK_FAULT, "linkat"))
        return -1;
    return __real_linkat(folder, from, to_folder, to, flags);
}

WRAPPER(int, rename, (const char *from, const char *to))
{
    return fails_with(ENOSPC, DISK_FAULT, "rename") ? -1 : __real_rename(from, to);
}

WRAPPER(int, mkdir, (const char *path, mode_t mode))
{
    if (access(path, F_OK) != 0 && fails_with(ENOSPC, DISK_FAULT, "mkdir"))
        return -1;
    return __real_mkdir(path, mode);
}
