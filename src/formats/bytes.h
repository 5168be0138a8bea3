/* Bounds-checked access to a file's bytes. */
#ifndef IG_FORMATS_BYTES_H
#define IG_FORMATS_BYTES_H

#include "base/arena.h"
#include "base/file.h"

/* The `size` bytes at `offset`, or an error that reads "WHAT (N bytes at M) lies outside...". */
ig_bytes ig_bytes_within(ig_arena *arena, ig_bytes whole, uint64_t offset, uint64_t size,
                         const char *what);
/* Whether these four characters are at `offset`. A FlatBuffer's identifier is at 4. */
bool ig_bytes_have_tag(ig_bytes bytes, size_t offset, const char *tag);
/* Whether these two letters are there, and then a version of two digits. */
bool ig_bytes_have_family(ig_bytes bytes, size_t offset, const char *letters);

/* The little-endian unsigned number in `width` bytes, which the caller has checked. */
static inline uint64_t ig_little_endian(const uint8_t *bytes, size_t width)
{
    uint64_t number = 0;
    while (width > 0)
        number = number << 8 | bytes[--width];
    return number;
}

#endif
