#include "base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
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

static int open_to_read(const char *path)
{
    wchar_t *wide = ig_wide_text(path);
    int descriptor = wide ? _wopen(wide, O_RDONLY | O_BINARY | O_NOINHERIT) : -1;
    free(wide);
    return descriptor;
}

static char *resolve(const char *path)
{
    enum { MOST_UNITS = 32768, MOST_BYTES = 3 * MOST_UNITS };
    wchar_t *wide = ig_wide_text(path), *final = calloc(MOST_UNITS, sizeof *final);
    char *result = malloc(MOST_BYTES);
    HANDLE file = wide ? CreateFileW(wide, 0, FILE_SHARE_READ | FILE_SHARE_WRITE, NULL,
                                     OPEN_EXISTING, FILE_FLAG_BACKUP_SEMANTICS, NULL)
                       : INVALID_HANDLE_VALUE;
    bool is_open = file != INVALID_HANDLE_VALUE;
    bool is_found = is_open && final && result &&
                    GetFinalPathNameByHandleW(file, final, MOST_UNITS, VOLUME_NAME_NT) &&
                    WideCharToMultiByte(CP_UTF8, 0, final, -1, result, MOST_BYTES, NULL, NULL);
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

static size_t mapping_alignment(void)
{
    SYSTEM_INFO system;
    GetSystemInfo(&system);
    return system.dwAllocationGranularity;
}

static void *map(int descriptor, uint64_t offset, size_t size)
{
    HANDLE file = (HANDLE)_get_osfhandle(descriptor);
    HANDLE mapping = CreateFileMappingW(file, NULL, PAGE_READONLY, 0, 0, NULL);
    void *start = NULL;
    if (mapping) {
        start = MapViewOfFile(mapping, FILE_MAP_READ, (DWORD)(offset >> 32), (DWORD)offset, size);
        CloseHandle(mapping);
    }
    if (!start)
        errno = mapping ? ENOMEM : EACCES;
    return start;
}

static void unmap(const void *start, size_t size)
{
    (void)size;
    UnmapViewOfFile(start);
}

#else
#include <sys/mman.h>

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

static int open_to_read(const char *path)
{
    /* Without O_NONBLOCK, opening a pipe would wait for a writer. */
    return open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
}

static char *resolve(const char *path)
{
    return realpath(path, NULL);
}

static size_t mapping_alignment(void)
{
    return (size_t)sysconf(_SC_PAGESIZE);
}

static void *map(int descriptor, uint64_t offset, size_t size)
{
    void *start = mmap(NULL, size, PROT_READ, MAP_PRIVATE, descriptor, (off_t)offset);
    return start == MAP_FAILED ? NULL : start;
}

static void unmap(const void *start, size_t size)
{
    munmap((void *)start, size);
}
#endif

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
    /* Opening reports these. */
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

ingot_status ig_file_map_part(int descriptor, uint64_t offset, uint64_t size, ig_bytes *contents,
                              ingot_error *error)
{
    struct stat facts;
    if (fstat(descriptor, &facts) != 0)
        return ig_fail(error, INGOT_IO_ERROR, "cannot read the file: %s", strerror(errno));
    if (!S_ISREG(facts.st_mode))
        return ig_fail(error, INGOT_IO_ERROR, "this is %s, not a file",
                       S_ISDIR(facts.st_mode) ? "a folder" : "a pipe or a device");
    uint64_t length = (uint64_t)facts.st_size;
    if (offset > length || size > length - offset)
        return ig_fail(error, INGOT_INVALID_ARGUMENT,
                       "%" PRIu64 " bytes from offset %" PRIu64 " do not fit a file of %" PRIu64,
                       size, offset, length);
    if (size == 0)
        size = length - offset;
    if (size > SIZE_MAX / 2)
        return ig_fail(error, INGOT_LIMIT_EXCEEDED, "the file is too large for this address space");
    *contents = (ig_bytes){0};
    if (size == 0)
        return INGOT_OK;
    size_t before = (size_t)(offset % mapping_alignment());
    const uint8_t *start = map(descriptor, offset - before, before + (size_t)size);
    if (!start)
        return ig_fail(error, INGOT_IO_ERROR, "cannot map the file: %s", strerror(errno));
    *contents = (ig_bytes){start + before, (size_t)size};
    return INGOT_OK;
}

ingot_status ig_file_map(const char *path, ig_bytes *contents, ingot_error *error)
{
    int descriptor = open_to_read(path);
    if (descriptor < 0)
        return ig_fail(error, INGOT_IO_ERROR, "cannot open the file: %s", strerror(errno));
    ingot_status status = ig_file_map_part(descriptor, 0, 0, contents, error);
    close(descriptor);
    return status;
}

void ig_file_unmap(ig_bytes contents)
{
    size_t before = (uintptr_t)contents.data % mapping_alignment();
    if (contents.data)
        unmap(contents.data - before, before + contents.size);
}
