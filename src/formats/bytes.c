#include "formats/bytes.h"

#include <string.h>

ig_bytes ig_bytes_within(ig_arena *arena, ig_bytes whole, uint64_t offset, uint64_t size,
                         const char *what)
{
    if (offset > whole.size || size > whole.size - offset)
        ig_raise(arena, INGOT_INVALID_MODEL,
                 "%s (%" PRIu64 " bytes at %" PRIu64 ") lies outside the %zu bytes that should "
                 "hold it; the file is truncated or damaged",
                 what, size, offset, whole.size);
    return (ig_bytes){offset ? whole.data + offset : whole.data, (size_t)size};
}

bool ig_bytes_have_tag(ig_bytes bytes, size_t offset, const char *tag)
{
    return bytes.size >= offset + 4 && !memcmp(bytes.data + offset, tag, 4);
}

static bool is_digit(uint8_t c)
{
    return c >= '0' && c <= '9';
}

bool ig_bytes_have_family(ig_bytes bytes, size_t offset, const char *letters)
{
    if (bytes.size < offset + 4)
        return false;
    const uint8_t *tag = bytes.data + offset;
    return !memcmp(tag, letters, 2) && is_digit(tag[2]) && is_digit(tag[3]);
}
