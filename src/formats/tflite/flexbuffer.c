/* A FlexBuffer is read from its end, and every offset points backwards. A value's type byte also
 * gives the width of what it points to. */
#include "formats/tflite/flexbuffer.h"

#include <string.h>

#include "base/type.h"

enum { NONE, INT, UINT, FLOAT, INDIRECT_INT = 6, INDIRECT_FLOAT = 8, MAP, BOOL = 26 };

typedef struct flex_buffer {
    ig_arena *arena;
    ig_bytes bytes;
} flex_buffer;

static uint64_t number_at(const flex_buffer *b, uint64_t at, uint64_t width)
{
    if (width == 0 || width > 8)
        ig_raise(b->arena, INGOT_INVALID_MODEL, "its options have numbers of %" PRIu64 " bytes",
                 width);
    return ig_little_endian(ig_bytes_within(b->arena, b->bytes, at, width, "an option").data,
                            (size_t)width);
}

static uint64_t follow(const flex_buffer *b, uint64_t at, uint64_t width)
{
    return at - number_at(b, at, width);
}

static double value_at(const flex_buffer *b, uint64_t at, uint64_t width, uint64_t type_byte,
                       const char *key)
{
    uint64_t type = type_byte >> 2;
    if (type >= INDIRECT_INT && type <= INDIRECT_FLOAT) {
        at = follow(b, at, width);
        width = 1U << (type_byte & 3);
        type -= INDIRECT_INT - INT;
    }
    uint64_t bits = number_at(b, at, width), sign = (uint64_t)1 << (8 * width - 1);
    double wide;
    memcpy(&wide, &bits, sizeof wide);
    if (type == FLOAT && width >= 4)
        return width == 8 ? wide : ig_bits_float((uint32_t)bits);
    if (type != INT && type != UINT && type != BOOL)
        ig_raise(b->arena, INGOT_INVALID_MODEL, "its option '%s' is not a number", key);
    return type == INT ? (double)(int64_t)((bits ^ sign) - sign) : (double)bits;
}

double ig_flex_number(ig_arena *arena, ig_bytes buffer, const char *key, double fallback)
{
    const flex_buffer b = {arena, buffer};
    uint64_t end = buffer.size, root_width = number_at(&b, end - 1, 1),
             root = number_at(&b, end - 2, 1);
    if (root >> 2 != MAP)
        ig_raise(arena, INGOT_INVALID_MODEL, "its options are not a map");
    /* Before a map's values come its keys' offset, their width and its size. The types follow. */
    uint64_t values = follow(&b, end - 2 - root_width, root_width), width = 1U << (root & 3);
    uint64_t keys = follow(&b, values - 3 * width, width);
    uint64_t key_width = number_at(&b, values - 2 * width, width);
    uint64_t count = number_at(&b, values - width, width);
    for (uint64_t i = 0; i < count; i++) {
        uint64_t name = follow(&b, keys + i * key_width, key_width);
        if (name > end || end - name <= strlen(key) ||
            memcmp(buffer.data + name, key, strlen(key) + 1) != 0)
            continue;
        uint64_t type = number_at(&b, values + count * width + i, 1);
        return type >> 2 == NONE ? fallback : value_at(&b, values + i * width, width, type, key);
    }
    return fallback;
}
