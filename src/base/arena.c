#include "base/arena.h"

#include <assert.h>
#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/cancel.h"
#include "base/checked.h"

#if !defined(__has_feature)
#define __has_feature(name) 0
#endif

#if defined(__SANITIZE_ADDRESS__) || __has_feature(address_sanitizer)
/* A block for each allocation, so that the sanitizer sees overruns. */
enum { FIRST_BLOCK = 0, LARGEST_BLOCK = 0 };
#else
enum { FIRST_BLOCK = 4 << 10, LARGEST_BLOCK = 64 << 10 };
#endif

struct ig_arena_block {
    struct ig_arena_block *previous;
    _Alignas(16) char bytes[];
};

struct ig_trap {
    jmp_buf target;
    ingot_error *error;
};

void ig_arena_free(ig_arena *arena)
{
    for (struct ig_arena_block *block = arena->blocks, *previous; block; block = previous) {
        previous = block->previous;
        free(block);
    }
    *arena = (ig_arena){.trap = arena->trap};
}

ingot_status ig_protect(ig_arena *arena, void (*body)(void *), void *context, ingot_error *error)
{
    struct ig_trap *outer = arena->trap;
    ingot_error ignored;
    struct ig_trap trap = {.error = error ? error : &ignored};
    arena->trap = &trap;
    if (setjmp(trap.target) != 0) {
        arena->trap = outer;
        return trap.error->status;
    }
    body(context);
    arena->trap = outer;
    return INGOT_OK;
}

void ig_raise(ig_arena *arena, ingot_status status, const char *format, ...)
{
    assert(arena->trap && status != INGOT_OK);
    va_list args;
    va_start(args, format);
    ig_set_error_v(arena->trap->error, status, format, args);
    va_end(args);
    longjmp(arena->trap->target, 1);
}

void ig_raise_error(ig_arena *arena, const ingot_error *error)
{
    ig_raise(arena, error->status, "%s", error->message);
}

void ig_raise_if_cancelled(ig_arena *arena)
{
    ingot_error error;
    if (ig_check_cancel(&error) != INGOT_OK)
        ig_raise_error(arena, &error);
}

static char *add_block(ig_arena *arena, size_t bytes)
{
    if (arena->is_cancellable)
        ig_raise_if_cancelled(arena);
    struct ig_arena_block *block = calloc(1, sizeof *block + bytes);
    if (!block)
        ig_raise(arena, INGOT_OUT_OF_MEMORY, "out of host memory: %zu bytes were needed", bytes);
    block->previous = arena->blocks;
    arena->blocks = block;
    arena->bytes += bytes;
    return block->bytes;
}

void *ig_alloc(ig_arena *arena, size_t count, size_t size)
{
    size_t bytes;
    if (__builtin_mul_overflow(count, size, &bytes) || bytes > SIZE_MAX / 4)
        ig_raise(arena, INGOT_OUT_OF_MEMORY, "out of host memory: %zu items were needed", count);
    if ((int64_t)bytes >= LARGEST_BLOCK / 4)
        return add_block(arena, bytes);
    bytes = (bytes + 15) & ~(size_t)15;
    if (!arena->next || bytes > (size_t)(arena->end - arena->next)) {
        size_t block =
            (size_t)ig_clamp((int64_t)(arena->bytes + bytes), FIRST_BLOCK, LARGEST_BLOCK);
        arena->next = add_block(arena, block);
        arena->end = arena->next + block;
    }
    char *result = arena->next;
    arena->next += bytes;
    return result;
}

void *ig_copy(ig_arena *arena, const void *items, size_t count, size_t size)
{
    void *copy = ig_alloc(arena, count, size);
    if (count > 0)
        memcpy(copy, items, count * size);
    return copy;
}

void *ig_grow(ig_arena *arena, void *items, size_t count, size_t *capacity, size_t size)
{
    if (items && count < *capacity)
        return items;
    size_t wanted = count < 4 ? 8 : count * 2;
    void *larger = ig_alloc(arena, wanted, size);
    if (items)
        memcpy(larger, items, count * size);
    *capacity = wanted;
    return larger;
}

static void append_v(ig_arena *arena, ig_text *text, const char *format, va_list args)
{
    va_list again;
    va_copy(again, args);
    size_t available = text->capacity - text->length;
    char *end = text->chars ? text->chars + text->length : NULL;
    size_t length = (size_t)ig_max(vsnprintf(end, available, format, again), 0);
    va_end(again);
    if (length >= available) {
        size_t capacity = text->length * 2 + length + 1;
        char *larger = ig_alloc(arena, capacity, 1);
        if (text->chars)
            memcpy(larger, text->chars, text->length);
        vsnprintf(larger + text->length, length + 1, format, args);
        text->chars = larger;
        text->capacity = capacity;
    }
    text->length += length;
}

void ig_append(ig_arena *arena, ig_text *text, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    append_v(arena, text, format, args);
    va_end(args);
}

char *ig_format(ig_arena *arena, const char *format, ...)
{
    ig_text text = {0};
    va_list args;
    va_start(args, format);
    append_v(arena, &text, format, args);
    va_end(args);
    return text.chars;
}

char *ig_format_shape(ig_arena *arena, int rank, const int64_t *shape)
{
    ig_text text = {0};
    ig_append(arena, &text, "[");
    for (int axis = 0; axis < rank; axis++)
        ig_append(arena, &text, "%s%" PRId64, axis ? ", " : "", shape[axis]);
    ig_append(arena, &text, "]");
    return text.chars;
}
