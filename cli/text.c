#include "text.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void set_error(ingot_error *error, ingot_status status, const char *format, ...)
{
    char text[sizeof error->message]; /* the arguments may point into the old message */
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    memcpy(error->message, text, strlen(text) + 1);
    error->status = status;
}

void *or_exit(const void *memory)
{
    if (!memory) {
        fputs("ingot: out of memory\n", stderr);
        _Exit(EXIT_DEVICE);
    }
    return (void *)memory;
}

void *allocate_zeroed(size_t count, size_t size)
{
    return or_exit(count && size ? calloc(count, size) : calloc(1, 1));
}

static char *format_text_v(const char *format, va_list args)
{
    char *text = NULL;
    return or_exit(vasprintf(&text, format, args) < 0 ? NULL : text);
}

char *format_text(const char *format, ...)
{
    va_list args;
    va_start(args, format);
    char *text = format_text_v(format, args);
    va_end(args);
    return text;
}

void add_text(text_buffer *buffer, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    char *text = format_text_v(format, args);
    va_end(args);
    const size_t size = strlen(text) + 1;
    if (buffer->length + size > buffer->capacity) {
        buffer->capacity = 2 * (buffer->length + size);
        buffer->chars = or_exit(realloc(buffer->chars, buffer->capacity));
    }
    memcpy(buffer->chars + buffer->length, text, size);
    buffer->length += size - 1;
    free(text);
}

/* The length of the character that starts the text, or 0 if it is not well-formed UTF-8. */
static int decode_character(const char *text, uint32_t *code)
{
    static const uint32_t least[] = {0, 0, 0x80, 0x800, 0x10000};
    const unsigned char *bytes = (const unsigned char *)text;
    *code = bytes[0];
    if (*code < 0x80)
        return 1;
    if (*code < 0xc0 || *code >= 0xf8)
        return 0;
    const int length = 2 + (*code >= 0xe0) + (*code >= 0xf0);
    *code &= 0x7fU >> length;
    for (int i = 1; i < length; i++) {
        if ((bytes[i] & 0xc0) != 0x80)
            return 0;
        *code = *code << 6 | (bytes[i] & 0x3f);
    }
    const bool is_surrogate = *code >= 0xd800 && *code < 0xe000;
    return *code < least[length] || *code > 0x10ffff || is_surrogate ? 0 : length;
}

bool is_utf8(const char *text)
{
    uint32_t code = 0;
    int length = 1;
    while (*text && length) {
        length = decode_character(text, &code);
        text += length;
    }
    return length > 0;
}

static void replace_bad_characters(char *text, bool keep_controls)
{
    char *out = text;
    while (*text) {
        uint32_t code = 0;
        const int length = decode_character(text, &code);
        const bool is_control = code < ' ' || (code >= 0x7f && code < 0xa0);
        if (length && (keep_controls || !is_control)) {
            memmove(out, text, (size_t)length);
            out += length;
        } else {
            *out++ = '?';
        }
        text += length ? length : 1;
    }
    *out = '\0';
}

void make_printable(char *text)
{
    replace_bad_characters(text, false);
}

static void print_v(FILE *stream, const char *start, const char *end, const char *format,
                    va_list args)
{
    char *text = format_text_v(format, args);
    make_printable(text);
    fprintf(stream, "%s%s%s", start, text, end);
    free(text);
}

void print_text(const char *format, ...)
{
    va_list args;
    va_start(args, format);
    print_v(stdout, "", "", format, args);
    va_end(args);
}

void print_line(const char *format, ...)
{
    va_list args;
    va_start(args, format);
    print_v(stdout, "", "\n", format, args);
    va_end(args);
}

void print_notice(const char *format, ...)
{
    va_list args;
    va_start(args, format);
    print_v(stderr, "ingot: ", "\n", format, args);
    va_end(args);
}

phrase shape_phrase(int rank, const int64_t *shape, const char *const *names)
{
    phrase result = {""};
    if (rank <= 0)
        return rank ? (phrase){"of any shape"} : (phrase){"scalar"};
    for (int axis = 0; axis < rank; axis++) {
        const size_t used = strlen(result.text);
        const size_t room = sizeof result.text - used;
        const char *times = axis ? "x" : "";
        if (shape[axis] >= 0)
            snprintf(result.text + used, room, "%s%" PRId64, times, shape[axis]);
        else if (names && strncmp(names[axis], "<=", 2) == 0) /* a .pte program's bound */
            snprintf(result.text + used, room, "%s<up to %s>", times, names[axis] + 2);
        else
            snprintf(result.text + used, room, "%s<%s>", times,
                     names && *names[axis] ? names[axis] : "any");
    }
    return result;
}

phrase bytes_phrase(uint64_t bytes)
{
    static const char *const units[] = {"bytes", "KiB", "MiB", "GiB", "TiB"};
    double amount = (double)bytes;
    size_t unit = 0;
    for (; amount >= 1024 && unit + 1 < COUNT_OF(units); unit++)
        amount /= 1024;
    phrase result;
    snprintf(result.text, sizeof result.text, "%.*f %s", unit > 0, amount, units[unit]);
    return result;
}

cJSON *json_text(const char *text)
{
    char *valid = format_text("%s", text);
    replace_bad_characters(valid, true);
    cJSON *string = or_exit(cJSON_CreateString(valid));
    free(valid);
    return string;
}

void json_add_text(cJSON *object, const char *key, const char *text)
{
    cJSON_AddItemToObject(object, key, json_text(text));
}

void json_add_texts(cJSON *object, const char *key, const char *const *texts, size_t count)
{
    cJSON *list = cJSON_AddArrayToObject(object, key);
    for (size_t i = 0; i < count; i++)
        cJSON_AddItemToArray(list, json_text(texts[i]));
}

void json_add_count(cJSON *object, const char *key, uint64_t count)
{
    cJSON_AddNumberToObject(object, key, (double)count);
}

cJSON *json_append_object(cJSON *array)
{
    cJSON *object = or_exit(cJSON_CreateObject());
    cJSON_AddItemToArray(array, object);
    return object;
}

void json_add_value(cJSON *object, const ingot_value_info *value)
{
    json_add_text(object, "name", value->name);
    json_add_text(object, "type", ingot_type_name(value->type));
    if (value->rank < 0) {
        cJSON_AddNullToObject(object, "shape");
        return;
    }
    cJSON *shape = cJSON_AddArrayToObject(object, "shape");
    for (int axis = 0; axis < value->rank; axis++)
        cJSON_AddItemToArray(shape, value->shape[axis] < 0
                                        ? json_text(value->shape_names[axis])
                                        : cJSON_CreateNumber((double)value->shape[axis]));
}

static void *allocate_for_json(size_t size)
{
    return allocate_zeroed(size, 1);
}

void json_set_up(void)
{
    cJSON_InitHooks(&(cJSON_Hooks){allocate_for_json, free});
}

void json_print(cJSON *report)
{
    char *text = or_exit(cJSON_Print(report));
    puts(text);
    cJSON_free(text);
    cJSON_Delete(report);
}
