#include "files.h"

#include "system.h"
#include "text.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static ingot_status fail_to(const char *action, const char *path, ingot_error *error)
{
    return FAIL(error, INGOT_IO_ERROR, "cannot %s %s: %s", action, path, strerror(errno));
}

static bool read_stream(FILE *stream, file_contents *file)
{
    for (size_t capacity = 1 << 16;; capacity *= 2) {
        char *grown = realloc(file->data, capacity + 1);
        if (!grown)
            return false;
        file->data = grown;
        file->size += fread(grown + file->size, 1, capacity - file->size, stream);
        grown[file->size] = '\0';
        if (file->size < capacity)
            return !ferror(stream);
    }
}

ingot_status read_file(const char *path, file_contents *file, ingot_error *error)
{
    *file = (file_contents){.path = path};
    FILE *stream = fopen(path, "rb");
    if (!stream)
        return fail_to("open", path, error);
    const ingot_status status = read_stream(stream, file) ? INGOT_OK : fail_to("read", path, error);
    fclose(stream);
    return status;
}

bool file_starts_with(const file_contents *file, const char *prefix)
{
    return strncmp(file->data, prefix, strlen(prefix)) == 0;
}

static bool write_and_close(FILE *stream, const bytes *parts, size_t count)
{
    bool written = true;
    for (size_t i = 0; i < count && written; i++)
        written = !parts[i].size || fwrite(parts[i].data, parts[i].size, 1, stream) == 1;
    return fclose(stream) == 0 && written;
}

ingot_status write_file(const char *path, const bytes *parts, size_t count, ingot_error *error)
{
    struct stat old;
    /* A rename would put the file in the place of a pipe, or of a device such as /dev/null. */
    if (stat(path, &old) == 0 && !S_ISREG(old.st_mode)) {
        FILE *stream = fopen(path, "wb");
        return stream && write_and_close(stream, parts, count) ? INGOT_OK
                                                               : fail_to("write", path, error);
    }
    ingot_status status = INGOT_OK;
    char *temporary = format_text("%s.%ld.part", path, (long)getpid());
    FILE *stream = fopen(temporary, "wb");
    if (!stream || !write_and_close(stream, parts, count) || !replace_file(temporary, path)) {
        status = fail_to("write", path, error);
        remove(temporary);
    }
    free(temporary);
    return status;
}

ingot_status refuse_same_file(const char *input, const char *output, ingot_error *error)
{
    if (!output)
        return INGOT_OK;
    if (are_same_file(input, output) || strcmp(input, output) == 0)
        return FAIL(error, INGOT_INVALID_ARGUMENT, "writing %s would replace its own input",
                    output);
    return INGOT_OK;
}

static bool is_folder(const char *path)
{
    struct stat found;
    const bool exists = stat(path, &found) == 0;
    if (exists && !S_ISDIR(found.st_mode))
        errno = ENOTDIR;
    return exists && S_ISDIR(found.st_mode);
}

/* Parents come second, since a drive or a share on Windows is no folder that can be made. */
static bool make_with_parents(const char *path)
{
    if (create_folder(path))
        return true;
    if (errno != ENOENT) {
        const int refusal = errno;
        const bool is_there = is_folder(path);
        errno = errno == ENOENT ? refusal : errno;
        return is_there;
    }
    char *parent = parent_of(path);
    const bool has_parent = *parent && make_with_parents(parent);
    free(parent);
    return has_parent && (create_folder(path) || is_folder(path));
}

ingot_status make_folder(const char *path, ingot_error *error)
{
    return make_with_parents(path) ? INGOT_OK : fail_to("make the folder", path, error);
}

char *parent_of(const char *path)
{
    size_t length = strlen(path);
    while (length > 0 && !strchr(PATH_SEPARATORS, path[length - 1]))
        length--;
    return format_text("%.*s", length ? (int)length - 1 : 0, path);
}
