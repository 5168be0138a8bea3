/* Memory that is freed all at once, and errors that unwind to the arena's owner.
 *
 * Readers, lowerings, passes and generators own nothing but arena memory, so a failure can abandon
 * them at any point: ig_raise jumps to the innermost ig_protect of that arena. Allocation raises
 * too, and never returns null. */
#ifndef IG_BASE_ARENA_H
#define IG_BASE_ARENA_H

#include "base/status.h"

/* A zeroed struct is an empty arena. */
typedef struct ig_arena {
    struct ig_arena_block *blocks;
    char *next, *end;
    size_t bytes;
    struct ig_trap *trap;
    /* If set, growing the arena raises INGOT_CANCELLED once the thread is cancelled. Every long
     * loop of the compiler allocates, and must survive a failure there, so none needs a check of
     * its own. */
    bool is_cancellable;
} ig_arena;

void ig_arena_free(ig_arena *arena);

/* Runs `body`, and returns the status that it raised, or INGOT_OK. Calls may nest. */
IG_MUST_CHECK ingot_status ig_protect(ig_arena *arena, void (*body)(void *), void *context,
                                      ingot_error *error);
_Noreturn void ig_raise(ig_arena *arena, ingot_status status, const char *format, ...)
    IG_PRINTF(3, 4);
_Noreturn void ig_raise_error(ig_arena *arena, const ingot_error *error);
void ig_raise_if_cancelled(ig_arena *arena);

/* Zeroed and aligned to 16 bytes. */
void *ig_alloc(ig_arena *arena, size_t count, size_t size) __attribute__((returns_nonnull));
void *ig_copy(ig_arena *arena, const void *items, size_t count, size_t size)
    __attribute__((returns_nonnull));
char *ig_format(ig_arena *arena, const char *format, ...) IG_PRINTF(2, 3);
/* "[1, 3, 224, 224]", for messages. */
char *ig_format_shape(ig_arena *arena, int rank, const int64_t *shape);

#define IG_NEW(arena, type, count) ((type *)ig_alloc(arena, (size_t)(count), sizeof(type)))
#define IG_COPY(arena, type, items, count) \
    ((type *)ig_copy(arena, items, (size_t)(count), sizeof(type)))

/* A growing array; a zeroed one is empty. IG_PUSH's value must not push to the same list. */
#define IG_LIST(type)           \
    struct {                    \
        type *items;            \
        size_t count, capacity; \
    }
#define IG_PUSH(arena, list, ...)                                                            \
    ((list).items =                                                                          \
         ig_grow(arena, (list).items, (list).count, &(list).capacity, sizeof *(list).items), \
     (list).items[(list).count] = (__VA_ARGS__), (void)(list).count++)
void *ig_grow(ig_arena *arena, void *items, size_t count, size_t *capacity, size_t size)
    __attribute__((returns_nonnull));

/* Growing text, terminated once anything has been appended; a zeroed one is empty. */
typedef struct ig_text {
    char *chars;
    size_t length, capacity;
} ig_text;

void ig_append(ig_arena *arena, ig_text *text, const char *format, ...) IG_PRINTF(3, 4);

#endif
