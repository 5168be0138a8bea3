/* A reference is the distance from the buffer's end. The finished size is a multiple of the largest
 * alignment, so what is aligned from the end is aligned from the start. */
#include "formats/flatbuffer_writer.h"

#include <assert.h>
#include <string.h>

enum { WORD = 4, LARGEST_ALIGNMENT = 8, MAX_SLOTS = 30, FIRST_CAPACITY = 4096 };

/* Reserves `size` zeroed bytes that start at a multiple of `alignment`. */
static uint8_t *reserve(ig_flat_writer *w, size_t size, size_t alignment)
{
    uint64_t total = ((uint64_t)w->size + size + alignment - 1) / alignment * alignment;
    if (total > INT32_MAX)
        ig_raise(w->arena, INGOT_LIMIT_EXCEEDED, "a FlatBuffer cannot pass 2 GiB");
    if (total > w->capacity) {
        w->capacity = 2 * (size_t)total + FIRST_CAPACITY;
        uint8_t *end = IG_NEW(w->arena, uint8_t, w->capacity) + w->capacity;
        if (w->size > 0)
            memcpy(end - w->size, w->end - w->size, w->size);
        w->end = end;
    }
    w->size = (size_t)total;
    return w->end - w->size;
}

static ig_flat_ref put_word(ig_flat_writer *w, uint32_t word)
{
    memcpy(reserve(w, WORD, WORD), &word, WORD);
    return (ig_flat_ref)w->size;
}

/* An offset is relative to its own position. */
static void put_offset(ig_flat_writer *w, ig_flat_ref target)
{
    uint8_t *at = reserve(w, WORD, WORD);
    uint32_t offset = (uint32_t)w->size - target;
    memcpy(at, &offset, WORD);
}

static void put_field(ig_flat_writer *w, const ig_flat_field *field)
{
    if (field->is_ref)
        put_offset(w, (ig_flat_ref)field->number);
    else if (field->words)
        memcpy(reserve(w, field->width, WORD), field->words, field->width);
    else
        memcpy(reserve(w, field->width, field->width), &field->number, field->width);
}

static ig_flat_ref put_vtable(ig_flat_writer *w, const uint16_t *vtable)
{
    ig_key key = ig_key_of(vtable, vtable[0]);
    const ig_flat_ref *known = ig_table_get(&w->layouts, key);
    if (known)
        return *known;
    memcpy(reserve(w, vtable[0], sizeof *vtable), vtable, vtable[0]);
    ig_flat_ref ref = (ig_flat_ref)w->size;
    ig_table_put(w->arena, &w->layouts, key, IG_COPY(w->arena, ig_flat_ref, &ref, 1));
    return ref;
}

ig_flat_ref ig_flat_put_table(ig_flat_writer *w, const ig_flat_field *fields, size_t count)
{
    assert(count <= MAX_SLOTS);
    size_t end = w->size, positions[MAX_SLOTS];
    for (size_t slot = 0; slot < count; slot++) {
        if (fields[slot].number)
            put_field(w, &fields[slot]);
        positions[slot] = w->size;
    }
    ig_flat_ref table = put_word(w, 0);
    /* Its own size, the table's, and where each field is. */
    uint16_t vtable[2 + MAX_SLOTS] = {(uint16_t)(2 * (2 + count)), (uint16_t)(table - end)};
    for (size_t slot = 0; slot < count; slot++)
        vtable[2 + slot] = fields[slot].number ? (uint16_t)(table - positions[slot]) : 0;
    int32_t distance = (int32_t)put_vtable(w, vtable) - (int32_t)table;
    memcpy(w->end - table, &distance, WORD);
    return table;
}

ig_flat_ref ig_flat_put_numbers(ig_flat_writer *w, const void *items, size_t count, size_t width)
{
    if (count == 0)
        return 0;
    memcpy(reserve(w, count * width, width > WORD ? width : WORD), items, count * width);
    return put_word(w, (uint32_t)count);
}

ig_flat_ref ig_flat_put_refs(ig_flat_writer *w, const ig_flat_ref *refs, size_t count)
{
    if (count == 0)
        return 0;
    for (size_t i = count; i-- > 0;)
        put_offset(w, refs[i]);
    return put_word(w, (uint32_t)count);
}

static ig_flat_ref put_terminated(ig_flat_writer *w, const void *text, size_t length)
{
    memcpy(reserve(w, length + 1, WORD), text, length);
    return put_word(w, (uint32_t)length);
}

ig_flat_ref ig_flat_put_text(ig_flat_writer *w, const void *text, size_t length)
{
    return length ? put_terminated(w, text, length) : 0;
}

ig_flat_ref ig_flat_put_string(ig_flat_writer *w, const char *text)
{
    return ig_flat_put_text(w, text, text ? strlen(text) : 0);
}

ig_flat_ref ig_flat_put_strings(ig_flat_writer *w, const char *const *texts, size_t count)
{
    ig_flat_ref *refs = IG_NEW(w->arena, ig_flat_ref, count);
    for (size_t i = 0; i < count; i++)
        refs[i] = put_terminated(w, texts[i], strlen(texts[i]));
    return ig_flat_put_refs(w, refs, count);
}

uint8_t *ig_flat_finish(ig_flat_writer *w, ig_flat_ref root, const char *identifier, size_t gap,
                        size_t *size)
{
    uint8_t *start = reserve(w, WORD + WORD + gap, LARGEST_ALIGNMENT);
    uint32_t offset = (uint32_t)w->size - root;
    memcpy(start, &offset, WORD);
    memcpy(start + WORD, identifier, WORD);
    *size = w->size;
    return start;
}
