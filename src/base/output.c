#include "base/output.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <utime.h>

#include "base/threads.h"

typedef struct temp_file {
    char *name;
    bool is_named; /* the folder lists it */
    FILE *stream;
} temp_file;

#if defined(_WIN32)
#include <direct.h>
#include <io.h>
#include <windows.h>

#define fsync _commit

ig_file_properties ig_file_describe(const char *path)
{
    struct _stat64 info;
    wchar_t *wide = ig_wide_text(path);
    bool exists = wide && _wstat64(wide, &info) == 0;
    free(wide);
    if (!exists)
        return (ig_file_properties){0};
    return (ig_file_properties){.exists = true,
                                .is_regular = S_ISREG(info.st_mode),
                                .bytes = (uint64_t)info.st_size,
                                .modified = info.st_mtime};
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

/* It takes its folder's permissions. */
static bool open_temp_file(temp_file *d, const char *path)
{
    (void)path;
    d->stream = ig_file_open(d->name, "wb");
    return d->is_named = d->stream != NULL;
}

static bool name_temp_file(const temp_file *d)
{
    return d->is_named;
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
ig_file_properties ig_file_describe(const char *path)
{
    struct stat info;
    if (stat(path, &info) != 0)
        return (ig_file_properties){0};
    return (ig_file_properties){.exists = true,
                                .is_regular = S_ISREG(info.st_mode),
                                .bytes = (uint64_t)info.st_size,
                                .modified = info.st_mtime};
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

/* A file that vanishes with its descriptor unless it is linked, which takes /proc; or -1. */
static int create_nameless(temp_file *d, mode_t mode)
{
#if defined(O_TMPFILE)
    if (access("/proc/self/fd", X_OK) != 0)
        return -1;
    size_t length = ig_folder_length(d->name);
    char first = d->name[length];
    d->name[length] = '\0';
    int descriptor = open(length ? d->name : ".", O_TMPFILE | O_WRONLY | O_CLOEXEC, mode);
    d->name[length] = first;
    return descriptor;
#else
    (void)d, (void)mode;
    return -1;
#endif
}

/* Best effort: only root may change a file's owner, and some file systems have no modes. */
static void copy_permissions(int descriptor, const struct stat *old)
{
    mode_t mode = old->st_mode & 0777;
    /* If the group cannot be kept, the new group gets no more access than everyone had. */
    if (fchown(descriptor, old->st_uid, old->st_gid) != 0 &&
        fchown(descriptor, (uid_t)-1, old->st_gid) != 0)
        mode &= (mode_t)~S_IRWXG | (mode & S_IRWXO) << 3;
    fchmod(descriptor, mode);
}

static bool open_temp_file(temp_file *d, const char *path)
{
    struct stat old;
    bool replaces = stat(path, &old) == 0;
    mode_t mode = replaces ? 0600 : 0666;
    int descriptor = create_nameless(d, mode);
    if (descriptor < 0) {
        descriptor = open(d->name, O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, mode);
        d->is_named = descriptor >= 0;
    }
    if (descriptor < 0)
        return false;
    if (replaces)
        copy_permissions(descriptor, &old);
    d->stream = fdopen(descriptor, "wb");
    if (!d->stream)
        close(descriptor);
    return d->stream != NULL;
}

static bool name_temp_file(temp_file *d)
{
    if (d->is_named)
        return true;
    char link[40];
    snprintf(link, sizeof link, "/proc/self/fd/%d", fileno(d->stream));
    return d->is_named = linkat(AT_FDCWD, link, AT_FDCWD, d->name, AT_SYMLINK_FOLLOW) == 0;
}

static bool move_over(const char *from, const char *to)
{
    return rename(from, to) == 0;
}
#endif

static ingot_status cannot_write(const char *path, ingot_error *error)
{
    return ig_fail(error, INGOT_IO_ERROR, "cannot write %s: %s", path, strerror(errno));
}

static bool finish_temp_file(temp_file *d, bool is_durable)
{
    return !ferror(d->stream) && fflush(d->stream) == 0 &&
           (!is_durable || fsync(fileno(d->stream)) == 0) && name_temp_file(d);
}

ingot_status ig_file_replace(const char *path, ig_fill_fn fill, void *context, bool is_durable,
                             ingot_error *error)
{
    /* A rename would put the file in the place of a device such as /dev/null. */
    ig_file_properties old = ig_file_describe(path);
    if (old.exists && !old.is_regular)
        return ig_fail(error, INGOT_IO_ERROR, "cannot write %s: it is a folder, a pipe or a device",
                       path);
    size_t size = strlen(path) + 64;
    temp_file d = {.name = malloc(size)};
    if (!d.name)
        return ig_out_of_memory(error);
    /* The address tells threads apart, and the clock tells apart processes with the same id. */
    snprintf(d.name, size, "%s.%ld-%" PRIx64 ".part", path, (long)getpid(),
             ig_now_ns() ^ (uint64_t)(uintptr_t)d.name << 16);
    ingot_status status =
        open_temp_file(&d, path) ? fill(context, d.stream, error) : cannot_write(path, error);
    if (status == INGOT_OK && !finish_temp_file(&d, is_durable))
        status = cannot_write(path, error);
    bool is_closed = d.stream && fclose(d.stream) == 0;
    if (status == INGOT_OK && !(is_closed && move_over(d.name, path)))
        status = cannot_write(path, error);
    if (status != INGOT_OK && d.is_named)
        ig_file_remove(d.name);
    free(d.name);
    return status;
}

static ingot_status fill_bytes(void *context, FILE *stream, ingot_error *error)
{
    (void)error;
    const ig_bytes *bytes = context;
    fwrite(bytes->data, 1, bytes->size, stream);
    return INGOT_OK;
}

void ig_file_save(ig_arena *arena, const char *path, ig_bytes contents)
{
    ingot_error error;
    if (ig_file_replace(path, fill_bytes, &contents, false, &error) != INGOT_OK)
        ig_raise_error(arena, &error);
}
