/* A writer of the FlatBuffers wire format. It raises in its arena.
 *
 * A buffer grows from its end, so whatever a table refers to is put before the table. Put each such
 * part in a statement of its own: C does not order the calls in an initialiser, and the bytes would
 * depend on the compiler. */
#ifndef IG_FORMATS_FLATBUFFER_WRITER_H
#define IG_FORMATS_FLATBUFFER_WRITER_H

#include "base/file.h"
#include "base/table.h"

/* Start with all but the arena zeroed. */
typedef struct ig_flat_writer {
    ig_arena *arena;
    uint8_t *end;
    size_t size, capacity;
    ig_table layouts; /* vtables, shared by tables with the same fields */
} ig_flat_writer;

/* Something that has been put; 0 for nothing. */
typedef uint32_t ig_flat_ref;

/* A number that is 0 and a reference to nothing are left out. */
typedef struct ig_flat_field {
    size_t width;
    uint64_t number;
    bool is_ref;
    const uint32_t *words; /* of a struct, instead of the number */
} ig_flat_field;

#define IG_FLAT_NUMBER(type, value) \
    ((ig_flat_field){               \
        .width = sizeof(type), .number = (uint64_t)(value), .is_ref = false, .words = NULL})
#define IG_FLAT_REF(ref) \
    ((ig_flat_field){.width = sizeof(ig_flat_ref), .number = (ref), .is_ref = true, .words = NULL})
#define IG_FLAT_WORDS(array) \
    ((ig_flat_field){.width = sizeof(array), .number = 1, .is_ref = false, .words = (array)})

/* `fields` is indexed by slot: IG_FLAT_TABLE(w, [NAME] = IG_FLAT_REF(name), ...). */
ig_flat_ref ig_flat_put_table(ig_flat_writer *w, const ig_flat_field *fields, size_t count);
#define IG_FLAT_TABLE(w, ...)                                  \
    ig_flat_put_table(w, (const ig_flat_field[]){__VA_ARGS__}, \
                      sizeof((const ig_flat_field[]){__VA_ARGS__}) / sizeof(ig_flat_field))

/* All of these give nothing for what is empty or null. */
ig_flat_ref ig_flat_put_numbers(ig_flat_writer *w, const void *items, size_t count, size_t width);
ig_flat_ref ig_flat_put_refs(ig_flat_writer *w, const ig_flat_ref *refs, size_t count);
/* A string, which may hold any bytes. */
ig_flat_ref ig_flat_put_text(ig_flat_writer *w, const void *text, size_t length);
ig_flat_ref ig_flat_put_string(ig_flat_writer *w, const char *text);
ig_flat_ref ig_flat_put_strings(ig_flat_writer *w, const char *const *texts, size_t count);

/* The whole buffer, a multiple of 8 bytes. After its identifier come `gap` zero bytes, a multiple
 * of 8 too, which the caller may fill. */
uint8_t *ig_flat_finish(ig_flat_writer *w, ig_flat_ref root, const char *identifier, size_t gap,
                        size_t *size);

#endif
