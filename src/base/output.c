#include "base/output.h"

#include <dirent.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <utime.h>

#include "base/threads.h"

#if defined(_WIN32)
#include <direct.h>
#include <io.h>
#include <windows.h>

/* Microsoft's older C library has no "x". */
#define CREATE_MODE "wb"
#define fsync _commit

ig_file_facts ig_file_describe(const char *path)
{
    struct _stat64 facts;
    wchar_t *wide = ig_wide_text(path);
    bool exists = wide && _wstat64(wide, &facts) == 0;
    free(wide);
    if (!exists)
        return (ig_file_facts){0};
    return (ig_file_facts){true, S_ISREG(facts.st_mode), (uint64_t)facts.st_size, facts.st_mtime};
}

static void apply(int (*function)(const wchar_t *), const char *path)
{
    wchar_t *wide = ig_wide_text(path);
    if (wide)
        function(wide);
    free(wide);
}

static int touch(const wchar_t *path)
{
    return _wutime(path, NULL);
}

void ig_file_touch(const char *path)
{
    apply(touch, path);
}

void ig_file_remove(const char *path)
{
    apply(_wremove, path);
}

/* It takes its parent's permissions, which in a user's profile are private. */
void ig_folder_make_private(const char *path)
{
    apply(_wmkdir, path);
}

void ig_folder_list(const char *path, void (*visit)(void *, const char *), void *context)
{
    wchar_t *wide = ig_wide_text(path);
    _WDIR *folder = wide ? _wopendir(wide) : NULL;
    free(wide);
    if (!folder)
        return;
    char name[3 * MAX_PATH];
    for (const struct _wdirent *found; (found = _wreaddir(folder));) {
        if (WideCharToMultiByte(CP_UTF8, 0, found->d_name, -1, name, sizeof name, NULL, NULL))
            visit(context, name);
    }
    _wclosedir(folder);
}

static bool move_over(const char *from, const char *to)
{
    wchar_t *wide_from = ig_wide_text(from), *wide_to = ig_wide_text(to);
    bool is_moved =
        wide_from && wide_to && MoveFileExW(wide_from, wide_to, MOVEFILE_REPLACE_EXISTING);
    free(wide_from);
    free(wide_to);
    if (!is_moved)
        errno = EACCES;
    return is_moved;
}

#else
#define CREATE_MODE "wbx"

ig_file_facts ig_file_describe(const char *path)
{
    struct stat facts;
    if (stat(path, &facts) != 0)
        return (ig_file_facts){0};
    return (ig_file_facts){true, S_ISREG(facts.st_mode), (uint64_t)facts.st_size, facts.st_mtime};
}

void ig_file_touch(const char *path)
{
    utime(path, NULL);
}

void ig_file_remove(const char *path)
{
    remove(path);
}

void ig_folder_make_private(const char *path)
{
    mkdir(path, 0700);
}

void ig_folder_list(const char *path, void (*visit)(void *, const char *), void *context)
{
    DIR *folder = opendir(path);
    if (!folder)
        return;
    for (const struct dirent *found; (found = readdir(folder));)
        visit(context, found->d_name);
    closedir(folder);
}

static bool move_over(const char *from, const char *to)
{
    return rename(from, to) == 0;
}
#endif

static bool fill_and_close(FILE *stream, ig_fill_fn fill, void *context, bool is_durable)
{
    fill(context, stream);
    bool is_written =
        !ferror(stream) && fflush(stream) == 0 && (!is_durable || fsync(fileno(stream)) == 0);
    int cause = errno;
    if (fclose(stream) != 0)
        return false;
    errno = cause;
    return is_written;
}

ingot_status ig_file_replace(const char *path, ig_fill_fn fill, void *context, bool is_durable,
                             ingot_error *error)
{
    /* A rename would put the file in the place of a device such as /dev/null. */
    ig_file_facts old = ig_file_describe(path);
    if (old.exists && !old.is_regular)
        return ig_fail(error, INGOT_IO_ERROR, "cannot write %s: it is a folder, a pipe or a device",
                       path);
    size_t size = strlen(path) + 64;
    char *draft = malloc(size);
    if (!draft)
        return ig_out_of_memory(error);
    /* The address tells threads apart, and the clock processes that share a number. */
    snprintf(draft, size, "%s.%ld-%" PRIx64 ".part", path, (long)getpid(),
             ig_now_ns() ^ (uint64_t)(uintptr_t)draft << 16);
    ingot_status status = INGOT_OK;
    FILE *stream = ig_file_open(draft, CREATE_MODE);
    if (!stream || !fill_and_close(stream, fill, context, is_durable) || !move_over(draft, path))
        status = ig_fail(error, INGOT_IO_ERROR, "cannot write %s: %s", path, strerror(errno));
    if (stream && status != INGOT_OK)
        ig_file_remove(draft);
    free(draft);
    return status;
}

static void fill_bytes(void *context, FILE *stream)
{
    const ig_bytes *bytes = context;
    fwrite(bytes->data, 1, bytes->size, stream);
}

void ig_file_save(ig_arena *arena, const char *path, ig_bytes contents)
{
    ingot_error error;
    if (ig_file_replace(path, fill_bytes, &contents, false, &error) != INGOT_OK)
        ig_raise_error(arena, &error);
}
