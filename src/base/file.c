#include "base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

static ingot_status map_descriptor(int descriptor, ig_bytes *contents, ingot_error *error)
{
    struct stat facts;
    if (fstat(descriptor, &facts) != 0)
        return ig_fail(error, INGOT_IO_ERROR, "cannot read the file: %s", strerror(errno));
    if (!S_ISREG(facts.st_mode))
        return ig_fail(error, INGOT_IO_ERROR, "this is %s, not a file",
                       S_ISDIR(facts.st_mode) ? "a folder" : "a pipe or a device");
    if ((uint64_t)facts.st_size > SIZE_MAX / 2)
        return ig_fail(error, INGOT_LIMIT_EXCEEDED, "the file is too large for this address space");
    size_t size = (size_t)facts.st_size;
    void *data = size ? mmap(NULL, size, PROT_READ, MAP_PRIVATE, descriptor, 0) : NULL;
    if (data == MAP_FAILED)
        return ig_fail(error, INGOT_IO_ERROR, "cannot map the file: %s", strerror(errno));
    *contents = (ig_bytes){data, size};
    return INGOT_OK;
}

ingot_status ig_file_map(const char *path, ig_bytes *contents, ingot_error *error)
{
    /* Without O_NONBLOCK, opening a pipe would wait for a writer. */
    int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (descriptor < 0)
        return ig_fail(error, INGOT_IO_ERROR, "cannot open the file: %s", strerror(errno));
    ingot_status status = map_descriptor(descriptor, contents, error);
    close(descriptor);
    return status;
}

void ig_file_unmap(ig_bytes contents)
{
    if (contents.data)
        munmap((void *)contents.data, contents.size);
}
