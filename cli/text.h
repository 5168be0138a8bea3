/* Everything that the command says: lines for people, JSON for programs, and errors. */
#ifndef CLI_TEXT_H
#define CLI_TEXT_H

#include <cJSON.h>
#include <ingot/ingot.h>

#if defined(__MINGW32__) && !defined(__clang__)
#define PRINTF_LIKE(n) __attribute__((format(gnu_printf, n, (n) + 1))) /* not Microsoft's */
#else
#define PRINTF_LIKE(n) __attribute__((format(printf, n, (n) + 1)))
#endif
#define COUNT_OF(array) (sizeof(array) / sizeof *(array))

#define TRY(call)                            \
    do {                                     \
        const ingot_status status_ = (call); \
        if (status_ != INGOT_OK)             \
            return status_;                  \
    } while (0)

/* Fills in the error, and yields its status. */
#define FAIL(error, status, ...) (set_error(error, status, __VA_ARGS__), status)
PRINTF_LIKE(3) void set_error(ingot_error *error, ingot_status status, const char *format, ...);

enum { EXIT_BAD_INPUT = 1, EXIT_USAGE = 2, EXIT_DEVICE = 3 };

/* Ends the program if this is null, which means that memory has run out. */
void *or_exit(const void *memory);
/* So do these two. The caller frees what they return. */
void *allocate_zeroed(size_t count, size_t size);
PRINTF_LIKE(1) char *format_text(const char *format, ...);

/* A zeroed one is empty. The caller frees `chars`. */
typedef struct text_buffer {
    char *chars;
    size_t length, capacity;
} text_buffer;

PRINTF_LIKE(2) void add_text(text_buffer *buffer, const char *format, ...);

/* These replace control characters and broken UTF-8, so that a name cannot drive the terminal. */
PRINTF_LIKE(1) void print_text(const char *format, ...);
PRINTF_LIKE(1) void print_line(const char *format, ...);
PRINTF_LIKE(1) void print_notice(const char *format, ...);
void make_printable(char *text);
bool is_utf8(const char *text);

/* Short enough to return by value, and so to use as an argument of print_line. */
typedef struct phrase {
    char text[400];
} phrase;

/* "1x3x224x224". A dynamic dimension appears by its name; `names` may be null. */
phrase shape_phrase(int rank, const int64_t *shape, const char *const *names);
phrase bytes_phrase(uint64_t bytes);

/* Makes cJSON exit when memory runs out, instead of leaving a field out of a report. */
void json_set_up(void);
/* A JSON string, valid whatever bytes the text holds. */
cJSON *json_text(const char *text);
void json_add_text(cJSON *object, const char *key, const char *text);
void json_add_texts(cJSON *object, const char *key, const char *const *texts, size_t count);
void json_add_count(cJSON *object, const char *key, uint64_t count);
cJSON *json_append_object(cJSON *array);
/* Adds "name", "type" and "shape". */
void json_add_value(cJSON *object, const ingot_value_info *value);
/* Also frees the report. */
void json_print(cJSON *report);

#endif
