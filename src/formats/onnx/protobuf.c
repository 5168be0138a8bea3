#include "formats/onnx/protobuf.h"

#include <string.h>

static _Noreturn void damaged(const ig_proto *p, const char *fault)
{
    ig_raise(p->arena, INGOT_INVALID_MODEL, "not an ONNX model, or a damaged one: %s near byte %zu",
             fault, (size_t)(p->at - p->file));
}

static const uint8_t *take(ig_proto *p, uint64_t size)
{
    size_t left = (size_t)(p->end - p->at);
    if (size > left && p->end == p->file_end)
        ig_raise(p->arena, INGOT_INVALID_MODEL,
                 "the file is truncated: it ends after %zu bytes, and at least %" PRIu64
                 " more should follow",
                 (size_t)(p->end - p->file), size - left);
    if (size > left)
        damaged(p, "a field runs past the end of its message");
    p->at += size;
    return p->at - size;
}

static const uint8_t *fetch(ig_proto *p, size_t size)
{
    const uint8_t *data = take(p, size);
    ig_source_keep(p->arena, p->source, data, size, NULL);
    return data;
}

static uint64_t read_varint(ig_proto *p)
{
    uint64_t bits = 0;
    for (int shift = 0; shift < 64; shift += 7) {
        uint8_t byte = *fetch(p, 1);
        bits |= (uint64_t)(byte & 0x7f) << shift;
        if (byte < 0x80)
            return bits;
    }
    damaged(p, "a number is too long");
}

static uint64_t read_number(ig_proto *p, ig_wire wire)
{
    if (wire == IG_WIRE_VARINT)
        return read_varint(p);
    if (wire != IG_WIRE_FIXED32 && wire != IG_WIRE_FIXED64)
        damaged(p, "a field has an unknown wire type");
    size_t size = wire == IG_WIRE_FIXED32 ? 4 : 8;
    return ig_little_endian(fetch(p, size), size);
}

ig_proto ig_proto_open(ig_arena *arena, ig_bytes file)
{
    const uint8_t *end = file.data + file.size;
    return (ig_proto){
        .arena = arena, .file = file.data, .file_end = end, .at = file.data, .end = end};
}

bool ig_proto_next(ig_proto *p)
{
    if (p->at == p->end)
        return false;
    uint64_t tag = read_varint(p);
    p->field = tag >> 3;
    p->wire = (ig_wire)(tag & 7);
    if (p->field == 0)
        damaged(p, "a field has the number 0");
    p->bits = read_number(p, p->wire == IG_WIRE_BYTES ? IG_WIRE_VARINT : p->wire);
    if (p->wire == IG_WIRE_BYTES)
        take(p, p->bits);
    return true;
}

bool ig_proto_find(ig_proto *p, uint64_t field)
{
    while (ig_proto_next(p)) {
        if (p->field == field)
            return true;
    }
    return false;
}

static uint64_t bits_of(const ig_proto *p, ig_wire wire)
{
    if (p->wire != wire)
        damaged(p, "a field has the wrong wire type");
    return p->bits;
}

int64_t ig_proto_int(const ig_proto *p)
{
    return (int64_t)bits_of(p, IG_WIRE_VARINT);
}

ig_bytes ig_proto_bytes(const ig_proto *p)
{
    size_t size = (size_t)bits_of(p, IG_WIRE_BYTES);
    return (ig_bytes){p->at - size, size};
}

const char *ig_proto_string(const ig_proto *p)
{
    ig_bytes bytes = ig_proto_bytes(p);
    ig_source_keep(p->arena, p->source, bytes.data, bytes.size, NULL);
    return memcpy(IG_NEW(p->arena, char, bytes.size + 1), bytes.data, bytes.size);
}

ig_proto ig_proto_message(const ig_proto *p)
{
    ig_proto inner = *p;
    inner.at = ig_proto_bytes(p).data;
    inner.end = p->at;
    return inner;
}

ig_proto_numbers ig_proto_repeated(ig_proto message, uint64_t field, ig_wire wire)
{
    return (ig_proto_numbers){.message = message, .field = field, .wire = wire};
}

bool ig_proto_next_number(ig_proto_numbers *numbers, uint64_t *bits)
{
    while (numbers->packed.at == numbers->packed.end) {
        if (!ig_proto_find(&numbers->message, numbers->field))
            return false;
        if (numbers->message.wire != IG_WIRE_BYTES) {
            *bits = bits_of(&numbers->message, numbers->wire);
            return true;
        }
        numbers->packed = ig_proto_message(&numbers->message);
    }
    *bits = read_number(&numbers->packed, numbers->wire);
    return true;
}

size_t ig_proto_count(ig_proto_numbers numbers)
{
    size_t count = 0;
    for (uint64_t bits; ig_proto_next_number(&numbers, &bits);)
        count++;
    return count;
}

int64_t *ig_proto_ints(ig_proto message, uint64_t field, size_t *count)
{
    ig_proto_numbers numbers = ig_proto_repeated(message, field, IG_WIRE_VARINT);
    *count = ig_proto_count(numbers);
    int64_t *ints = IG_NEW(message.arena, int64_t, *count), *next = ints;
    for (uint64_t bits; ig_proto_next_number(&numbers, &bits);)
        *next++ = (int64_t)bits;
    return ints;
}

const char **ig_proto_strings(ig_proto message, uint64_t field, size_t *count)
{
    *count = 0;
    for (ig_proto p = message; ig_proto_find(&p, field);)
        ++*count;
    const char **strings = IG_NEW(message.arena, const char *, *count), **next = strings;
    while (ig_proto_find(&message, field))
        *next++ = ig_proto_string(&message);
    return strings;
}

const char *ig_proto_string_field(ig_proto message, uint64_t field)
{
    return ig_proto_find(&message, field) ? ig_proto_string(&message) : "";
}

int64_t ig_proto_int_field(ig_proto message, uint64_t field)
{
    return ig_proto_find(&message, field) ? ig_proto_int(&message) : 0;
}

ig_proto ig_proto_message_field(ig_proto message, uint64_t field)
{
    return ig_proto_find(&message, field) ? ig_proto_message(&message) : message;
}
