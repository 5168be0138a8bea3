#include "base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#if defined(_WIN32)
#include <io.h>
#include <windows.h>

#define SEPARATORS "/\\"

wchar_t *ig_wide_text(const char *text)
{
    int length = MultiByteToWideChar(CP_UTF8, MB_ERR_INVALID_CHARS, text, -1, NULL, 0);
    wchar_t *wide = length ? calloc((size_t)length, sizeof *wide) : NULL;
    if (wide)
        MultiByteToWideChar(CP_UTF8, 0, text, -1, wide, length);
    else
        errno = length ? ENOMEM : EILSEQ;
    return wide;
}

FILE *ig_file_open(const char *path, const char *mode)
{
    wchar_t *wide_path = ig_wide_text(path), *wide_mode = ig_wide_text(mode);
    FILE *file = wide_path && wide_mode ? _wfopen(wide_path, wide_mode) : NULL;
    free(wide_path);
    free(wide_mode);
    return file;
}

bool ig_read_variable(const char *name, char *value, size_t size)
{
    wchar_t *wide_name = ig_wide_text(name);
    const wchar_t *found = wide_name ? _wgetenv(wide_name) : NULL;
    free(wide_name);
    if (!found || !WideCharToMultiByte(CP_UTF8, 0, found, -1, value, (int)size, NULL, NULL))
        *value = '\0';
    return found;
}

int ig_file_open_to_read(const char *path)
{
    wchar_t *wide = ig_wide_text(path);
    int descriptor = wide ? _wopen(wide, O_RDONLY | O_BINARY | O_NOINHERIT) : -1;
    free(wide);
    return descriptor;
}

static char *resolve(const char *path)
{
    enum { MAX_UNITS = 32768, MAX_BYTES = 3 * MAX_UNITS };
    wchar_t *wide = ig_wide_text(path), *final = calloc(MAX_UNITS, sizeof *final);
    char *result = malloc(MAX_BYTES);
    HANDLE file = wide ? CreateFileW(wide, 0, FILE_SHARE_READ | FILE_SHARE_WRITE, NULL,
                                     OPEN_EXISTING, FILE_FLAG_BACKUP_SEMANTICS, NULL)
                       : INVALID_HANDLE_VALUE;
    bool is_open = file != INVALID_HANDLE_VALUE;
    bool is_found = is_open && final && result &&
                    GetFinalPathNameByHandleW(file, final, MAX_UNITS, VOLUME_NAME_NT) &&
                    WideCharToMultiByte(CP_UTF8, 0, final, -1, result, MAX_BYTES, NULL, NULL);
    if (is_open)
        CloseHandle(file);
    free(wide);
    free(final);
    if (is_found)
        return result;
    free(result);
    errno = is_open ? EIO : ENOENT;
    return NULL;
}

static char *make_absolute(const char *path)
{
    wchar_t *wide = ig_wide_text(path), *full = wide ? _wfullpath(NULL, wide, 0) : NULL;
    int size = full ? WideCharToMultiByte(CP_UTF8, 0, full, -1, NULL, 0, NULL, NULL) : 0;
    char *result = size ? malloc((size_t)size) : NULL;
    if (result)
        WideCharToMultiByte(CP_UTF8, 0, full, -1, result, size, NULL, NULL);
    free(wide);
    free(full);
    return result;
}

int ig_file_duplicate(int descriptor)
{
    HANDLE self = GetCurrentProcess(), copy;
    if (descriptor < 0 || !DuplicateHandle(self, (HANDLE)_get_osfhandle(descriptor), self, &copy, 0,
                                           FALSE, DUPLICATE_SAME_ACCESS)) {
        errno = EBADF;
        return -1;
    }
    int result = _open_osfhandle((intptr_t)copy, O_RDONLY | O_NOINHERIT);
    if (result < 0)
        CloseHandle(copy);
    return result;
}

static int64_t read_some(int descriptor, uint64_t offset, void *to, size_t size)
{
    OVERLAPPED position = {.Offset = (DWORD)offset, .OffsetHigh = (DWORD)(offset >> 32)};
    DWORD got = 0, wanted = size < INT32_MAX ? (DWORD)size : INT32_MAX;
    if (ReadFile((HANDLE)_get_osfhandle(descriptor), to, wanted, &got, &position) ||
        GetLastError() == ERROR_HANDLE_EOF)
        return got;
    errno = EIO;
    return -1;
}

#else
#define SEPARATORS "/"

FILE *ig_file_open(const char *path, const char *mode)
{
    return fopen(path, mode);
}

bool ig_read_variable(const char *name, char *value, size_t size)
{
    const char *found = getenv(name);
    if (!found || (size_t)snprintf(value, size, "%s", found) >= size)
        *value = '\0';
    return found;
}

int ig_file_open_to_read(const char *path)
{
    /* Without O_NONBLOCK, opening a pipe would wait for a writer. */
    return open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
}

static char *resolve(const char *path)
{
    return realpath(path, NULL);
}

static char *make_absolute(const char *path)
{
    return resolve(path);
}

int ig_file_duplicate(int descriptor)
{
    return fcntl(descriptor, F_DUPFD_CLOEXEC, 0);
}

static int64_t read_some(int descriptor, uint64_t offset, void *to, size_t size)
{
    return pread(descriptor, to, size, (off_t)offset);
}
#endif

int64_t ig_file_read_at(int descriptor, uint64_t offset, void *to, size_t size)
{
    size_t done = 0;
    while (done < size) {
        int64_t got = read_some(descriptor, offset + done, (char *)to + done, size - done);
        if (got == 0)
            break;
        if (got > 0)
            done += (size_t)got;
        else if (errno != EINTR)
            return -1;
    }
    return (int64_t)done;
}

char *ig_file_absolute_path(const char *path)
{
    char *result = make_absolute(path);
    if (result || errno == ENOMEM)
        return result;
    size_t size = strlen(path) + 1;
    result = malloc(size);
    return result ? memcpy(result, path, size) : NULL;
}

size_t ig_folder_length(const char *path)
{
    size_t length = strlen(path);
    while (length > 0 && !strchr(SEPARATORS, path[length - 1]))
        length--;
    return length;
}

static bool is_within(const char *path, const char *folder)
{
    size_t length = strlen(folder);
    return strncmp(path, folder, length) == 0 &&
           (ig_folder_length(folder) == length || strchr(SEPARATORS, path[length]));
}

static char *resolve_noting(const char *path, bool *lacks_memory)
{
    char *resolved = resolve(path);
    *lacks_memory |= !resolved && errno == ENOMEM;
    return resolved;
}

bool ig_file_leaves_folder(ig_arena *arena, const char *path, const char *model_path)
{
    const char *spelled = ig_format(arena, "%.*s.", (int)ig_folder_length(model_path), model_path);
    bool lacks_memory = false;
    char *file = resolve_noting(path, &lacks_memory);
    /* These errors are left for opening the file to report. */
    bool stays = !file && (errno == ENOENT || errno == ENOTDIR || errno == EACCES);
    char *folder = resolve_noting(spelled, &lacks_memory);
    char *model = resolve_noting(model_path, &lacks_memory);
    if (file) {
        size_t length = ig_folder_length(file);
        stays = (folder && is_within(file, folder)) ||
                (model && ig_folder_length(model) == length && memcmp(file, model, length) == 0);
    }
    free(file);
    free(folder);
    free(model);
    if (lacks_memory)
        ig_raise(arena, INGOT_OUT_OF_MEMORY, "out of host memory");
    return !stays;
}
