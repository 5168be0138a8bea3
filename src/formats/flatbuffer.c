#include "formats/flatbuffer.h"

#include <assert.h>
#include <string.h>

#include "base/type.h"

/* Any number of fields may refer to one vector, so a small buffer could stand for a huge model.
 * Copies are held to this many elements for each byte of the buffer. */
enum { COPIES_PER_BYTE = 8 };

typedef struct ig_flat_buffer {
    ig_arena *arena;
    ig_source *file;
    ig_bytes bytes;
    const char *what;
    uint64_t copied;
} flat_buffer;

static _Noreturn void damaged(const flat_buffer *b, const char *part, uint64_t at)
{
    ig_raise(b->arena, INGOT_INVALID_MODEL,
             "%s is truncated or damaged: %s at byte %" PRId64 " does not fit its %zu bytes",
             b->what, part, (int64_t)at, b->bytes.size);
}

static const uint8_t *checked_address(const flat_buffer *b, uint64_t at, uint64_t size,
                                      const char *part)
{
    if (at > b->bytes.size || size > b->bytes.size - at)
        damaged(b, part, at);
    return b->bytes.data + at;
}

static const uint8_t *fetch(const flat_buffer *b, uint64_t at, uint64_t size, const char *part)
{
    const uint8_t *data = checked_address(b, at, size, part);
    ig_source_keep(b->arena, b->file, data, (size_t)size, NULL);
    return data;
}

static uint64_t number_at(const flat_buffer *b, uint64_t at, size_t width, const char *part)
{
    return ig_little_endian(fetch(b, at, width, part), width);
}

static int64_t as_signed(uint64_t bits, size_t width)
{
    assert(width > 0 && width <= sizeof bits);
    uint64_t sign = (uint64_t)1 << (8 * width - 1);
    return (int64_t)((bits ^ sign) - sign);
}

/* Where the offset that is stored at `at` leads. */
static uint64_t follow(const flat_buffer *b, uint64_t at)
{
    uint64_t offset = number_at(b, at, 4, "an offset");
    if (offset < 4)
        damaged(b, "an offset", at);
    return at + offset;
}

static ig_flat_table table_at(flat_buffer *b, uint64_t at)
{
    uint64_t vtable = at - (uint64_t)as_signed(number_at(b, at, 4, "a table"), 4);
    uint64_t size = number_at(b, vtable, 2, "a table's layout");
    if (size < 4)
        damaged(b, "a table's layout", vtable);
    checked_address(b, vtable, size, "a table's layout");
    return (ig_flat_table){.buffer = b,
                           .at = (size_t)at,
                           .slots_at = (size_t)vtable + 4,
                           .slot_count = (size_t)(size - 4) / 2};
}

static ig_flat_vector vector_at(flat_buffer *b, uint64_t at, size_t width)
{
    uint64_t count = number_at(b, at, 4, "a list");
    checked_address(b, at + 4, count * width, "a list");
    return (ig_flat_vector){
        .buffer = b, .at = (size_t)at + 4, .count = (size_t)count, .width = width};
}

static const char *string_at(flat_buffer *b, uint64_t at)
{
    ig_flat_vector text = vector_at(b, at, 1);
    if (number_at(b, text.at + text.count, 1, "a string") != 0)
        damaged(b, "a string", at);
    return (const char *)ig_flat_elements(text).data;
}

ig_flat_table ig_flat_root(ig_arena *arena, ig_bytes bytes, const char *what)
{
    return ig_flat_root_in(arena, NULL, bytes, what);
}

ig_flat_table ig_flat_root_in(ig_arena *arena, ig_source *file, ig_bytes bytes, const char *what)
{
    flat_buffer *b = IG_NEW(arena, flat_buffer, 1);
    *b = (flat_buffer){arena, file, bytes, what, 0};
    return table_at(b, follow(b, 0));
}

/* 0 if the field is absent. */
static uint64_t field_at(ig_flat_table table, int slot)
{
    if ((size_t)slot >= table.slot_count)
        return 0;
    uint64_t offset = number_at(table.buffer, table.slots_at + 2 * (size_t)slot, 2, "a slot");
    return offset ? table.at + offset : 0;
}

bool ig_flat_has(ig_flat_table table, int slot)
{
    return field_at(table, slot) != 0;
}

uint64_t ig_flat_uint(ig_flat_table table, int slot, size_t width)
{
    uint64_t at = field_at(table, slot);
    return at ? number_at(table.buffer, at, width, "a field") : 0;
}

int64_t ig_flat_int(ig_flat_table table, int slot, size_t width)
{
    return as_signed(ig_flat_uint(table, slot, width), width);
}

double ig_flat_float(ig_flat_table table, int slot, size_t width)
{
    uint64_t bits = ig_flat_uint(table, slot, width);
    double wide;
    memcpy(&wide, &bits, sizeof wide);
    return width == sizeof wide ? wide : ig_bits_float((uint32_t)bits);
}

ig_flat_table ig_flat_child(ig_flat_table table, int slot)
{
    uint64_t at = field_at(table, slot);
    return at ? table_at(table.buffer, follow(table.buffer, at))
              : (ig_flat_table){.buffer = table.buffer};
}

const char *ig_flat_string(ig_flat_table table, int slot)
{
    uint64_t at = field_at(table, slot);
    return at ? string_at(table.buffer, follow(table.buffer, at)) : "";
}

ig_bytes ig_flat_bytes(ig_flat_table table, int slot)
{
    return ig_flat_elements(ig_flat_list(table, slot, 1));
}

ig_bytes ig_flat_unread_bytes(ig_flat_table table, int slot)
{
    ig_flat_vector list = ig_flat_list(table, slot, 1);
    return (ig_bytes){list.buffer->bytes.data + list.at, list.count};
}

const void *ig_flat_struct(ig_flat_table table, int slot, size_t size)
{
    uint64_t at = field_at(table, slot);
    return at ? fetch(table.buffer, at, size, "a struct") : NULL;
}

ig_flat_vector ig_flat_list(ig_flat_table table, int slot, size_t width)
{
    uint64_t at = field_at(table, slot);
    return at ? vector_at(table.buffer, follow(table.buffer, at), width)
              : (ig_flat_vector){.buffer = table.buffer, .width = width};
}

static uint64_t element_at(ig_flat_vector vector, uint64_t index)
{
    if (index >= vector.count)
        ig_raise(vector.buffer->arena, INGOT_INVALID_MODEL,
                 "%s is damaged: it refers to entry %" PRId64 " of a list of %zu",
                 vector.buffer->what, (int64_t)index, vector.count);
    return vector.at + index * vector.width;
}

uint64_t ig_flat_uint_at(ig_flat_vector vector, uint64_t index)
{
    return number_at(vector.buffer, element_at(vector, index), vector.width, "a list");
}

int64_t ig_flat_int_at(ig_flat_vector vector, uint64_t index)
{
    return as_signed(ig_flat_uint_at(vector, index), vector.width);
}

ig_flat_table ig_flat_child_at(ig_flat_vector vector, uint64_t index)
{
    return table_at(vector.buffer, follow(vector.buffer, element_at(vector, index)));
}

const char *ig_flat_string_at(ig_flat_vector vector, uint64_t index)
{
    return string_at(vector.buffer, follow(vector.buffer, element_at(vector, index)));
}

ig_bytes ig_flat_elements(ig_flat_vector vector)
{
    size_t size = vector.count * vector.width;
    return (ig_bytes){fetch(vector.buffer, vector.at, size, "a list"), size};
}

/* Allocates a copy of the vector, with elements of this size. */
static void *allocate_copy(ig_flat_vector vector, size_t size)
{
    flat_buffer *b = vector.buffer;
    b->copied += vector.count;
    if (b->copied > COPIES_PER_BYTE * (uint64_t)b->bytes.size)
        ig_raise(b->arena, INGOT_LIMIT_EXCEEDED,
                 "%s reuses its lists until they hold over %d numbers for each of its %zu bytes",
                 b->what, COPIES_PER_BYTE, b->bytes.size);
    return ig_alloc(b->arena, vector.count, size);
}

int64_t *ig_flat_ints(ig_flat_vector vector)
{
    int64_t *items = allocate_copy(vector, sizeof *items);
    for (size_t i = 0; i < vector.count; i++)
        items[i] = ig_flat_int_at(vector, i);
    return items;
}

const char **ig_flat_strings(ig_flat_vector vector)
{
    const char **items = allocate_copy(vector, sizeof *items);
    for (size_t i = 0; i < vector.count; i++)
        items[i] = ig_flat_string_at(vector, i);
    return items;
}
