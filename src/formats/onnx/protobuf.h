/* A reader of the Protocol Buffers wire format. It never reads outside the message, and raises
 * INGOT_INVALID_MODEL on anything malformed. */
#ifndef IG_FORMATS_ONNX_PROTOBUF_H
#define IG_FORMATS_ONNX_PROTOBUF_H

#include "base/source.h"
#include "formats/bytes.h"

typedef enum ig_wire {
    IG_WIRE_VARINT = 0,
    IG_WIRE_FIXED64 = 1,
    IG_WIRE_BYTES = 2,
    IG_WIRE_FIXED32 = 5
} ig_wire;

/* A cursor in a message. A copy reads on independently. */
typedef struct ig_proto {
    ig_arena *arena;
    ig_source *source;              /* set by the caller, if the bytes must be read from a file */
    const uint8_t *file, *file_end; /* to say where a fault is */
    const uint8_t *at, *end;
    /* The field that was read last. */
    uint64_t field;
    ig_wire wire;
    uint64_t bits; /* its number, or the size of its bytes, which end at `at` */
} ig_proto;

ig_proto ig_proto_open(ig_arena *arena, ig_bytes file);
/* Reads the next field; false at the end of the message. */
bool ig_proto_next(ig_proto *p);
/* Reads on to the next field with this number. */
bool ig_proto_find(ig_proto *p, uint64_t field);

/* The field that was read last, which must have the matching wire type. */
int64_t ig_proto_int(const ig_proto *p);
ig_bytes ig_proto_bytes(const ig_proto *p); /* not read from the source */
const char *ig_proto_string(const ig_proto *p);
ig_proto ig_proto_message(const ig_proto *p);

/* The first field with this number, or protobuf's default if there is none. */
const char *ig_proto_string_field(ig_proto message, uint64_t field);
int64_t ig_proto_int_field(ig_proto message, uint64_t field);
ig_proto ig_proto_message_field(ig_proto message, uint64_t field);

/* The elements of a repeated number field, which may be packed, unpacked or both. */
typedef struct ig_proto_numbers {
    ig_proto message, packed;
    uint64_t field;
    ig_wire wire;
} ig_proto_numbers;

ig_proto_numbers ig_proto_repeated(ig_proto message, uint64_t field, ig_wire wire);
bool ig_proto_next_number(ig_proto_numbers *numbers, uint64_t *bits);
size_t ig_proto_count(ig_proto_numbers numbers);

/* Whole repeated fields. */
int64_t *ig_proto_ints(ig_proto message, uint64_t field, size_t *count);
const char **ig_proto_strings(ig_proto message, uint64_t field, size_t *count);

#endif
