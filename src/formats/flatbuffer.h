/* A reader of the FlatBuffers wire format. It never reads outside the buffer, needs no alignment,
 * and raises INGOT_INVALID_MODEL on anything malformed.
 *
 * A field is named by its slot: its index in the schema's table, where a union takes two. An absent
 * number is 0, an absent string or vector is empty, and an absent table has no fields. */
#ifndef IG_FORMATS_FLATBUFFER_H
#define IG_FORMATS_FLATBUFFER_H

#include "base/source.h"
#include "formats/bytes.h"

typedef struct ig_flat_table {
    struct ig_flat_buffer *buffer;
    size_t at; /* 0 if it is absent */
    size_t slots_at, slot_count;
} ig_flat_table;

typedef struct ig_flat_vector {
    struct ig_flat_buffer *buffer;
    size_t at, count, width;
} ig_flat_vector;

/* `what` names the buffer in messages, as in "the program". */
ig_flat_table ig_flat_root(ig_arena *arena, ig_bytes bytes, const char *what);
/* The same for a buffer in a file. Bytes that these calls read or point to are loaded with
 * ig_source_keep. */
ig_flat_table ig_flat_root_in(ig_arena *arena, ig_source *file, ig_bytes bytes, const char *what);

bool ig_flat_has(ig_flat_table table, int slot);
/* `width` is the field's size in bytes. */
uint64_t ig_flat_uint(ig_flat_table table, int slot, size_t width);
int64_t ig_flat_int(ig_flat_table table, int slot, size_t width);
double ig_flat_float(ig_flat_table table, int slot, size_t width);
ig_flat_table ig_flat_child(ig_flat_table table, int slot);
/* These two point into the buffer. */
const char *ig_flat_string(ig_flat_table table, int slot);
ig_bytes ig_flat_bytes(ig_flat_table table, int slot);
/* Gives only the address, for weights and the like: the bytes are not read from the file. */
ig_bytes ig_flat_unread_bytes(ig_flat_table table, int slot);
/* A struct's bytes in the buffer, at any alignment; null if it is absent. */
const void *ig_flat_struct(ig_flat_table table, int slot, size_t size);

/* `width` is an element's size: 4 for tables and strings. */
ig_flat_vector ig_flat_list(ig_flat_table table, int slot, size_t width);
/* In all of these, an index past the end is an error. */
uint64_t ig_flat_uint_at(ig_flat_vector vector, uint64_t index);
int64_t ig_flat_int_at(ig_flat_vector vector, uint64_t index);
ig_flat_table ig_flat_child_at(ig_flat_vector vector, uint64_t index);
const char *ig_flat_string_at(ig_flat_vector vector, uint64_t index);
/* All the elements as they lie in the buffer, at any alignment. */
ig_bytes ig_flat_elements(ig_flat_vector vector);
/* Copies of a whole list of signed integers, and of the addresses of a list of strings. */
int64_t *ig_flat_ints(ig_flat_vector vector);
const char **ig_flat_strings(ig_flat_vector vector);

#endif
