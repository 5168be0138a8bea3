#include "metadata.h"

#include "text.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#define BYTE_ORDER_MARK "\xef\xbb\xbf"
#define SPACE " \t\r\n"

enum { SHOWN_BYTES = 72 };

static bool is_text(const ingot_metadata *entry)
{
    return strlen(entry->value) == entry->size && is_utf8(entry->value);
}

/* ---- Showing ---- */

void print_metadata(const ingot_model *model)
{
    const ingot_metadata *entry = NULL;
    for (size_t i = 0; (entry = ingot_model_metadata(model, i)); i++) {
        if (!is_text(entry)) {
            print_line("metadata %s: %s of binary data", entry->name,
                       bytes_phrase(entry->size).text);
            continue;
        }
        size_t shown = strcspn(entry->value, "\r\n");
        shown = shown < SHOWN_BYTES ? shown : SHOWN_BYTES;
        while ((entry->value[shown] & 0xc0) == 0x80)
            shown--; /* to the start of a character */
        print_text("metadata %s: %.*s", entry->name, (int)shown, entry->value);
        if (shown < entry->size)
            print_text("... (%s)", bytes_phrase(entry->size).text);
        print_line("%s", "");
    }
}

void json_add_metadata(cJSON *report, const ingot_model *model)
{
    cJSON *list = cJSON_AddArrayToObject(report, "metadata");
    const ingot_metadata *entry = NULL;
    for (size_t i = 0; (entry = ingot_model_metadata(model, i)); i++) {
        cJSON *object = json_append_object(list);
        json_add_text(object, "name", entry->name);
        cJSON_AddItemToObject(object, "text",
                              is_text(entry) ? json_text(entry->value) : cJSON_CreateNull());
        json_add_count(object, "bytes", entry->size);
    }
}

/* ---- Labels ---- */

static char *trim(char *text)
{
    for (char *end = text + strlen(text); end > text && isspace((unsigned char)end[-1]);)
        *--end = '\0';
    return text + strspn(text, " \t");
}

static cJSON *split(char *text, const char *separators)
{
    cJSON *labels = cJSON_CreateArray();
    for (text = trim(text); *text;) {
        char *label = text, *end = label + strcspn(label, separators);
        text = end + (strncmp(end, "\r\n", 2) == 0 ? 2 : *end != '\0');
        *end = '\0';
        cJSON_AddItemToArray(labels, cJSON_CreateString(trim(label)));
    }
    return labels;
}

cJSON *labels_of_lines(char *text)
{
    const size_t mark = strlen(BYTE_ORDER_MARK);
    return split(text + (strncmp(text, BYTE_ORDER_MARK, mark) == 0 ? mark : 0), "\r\n");
}

/* Rewrites a list or a dict as Python prints it, such as Ultralytics' {0: 'person'}, by giving
 * double quotes to its strings and its numbers. JSON's strings pass unchanged. */
static cJSON *parse_literal(const char *text)
{
    char *json = allocate_zeroed(strlen(text) + 1, 3), *out = json, quote = 0;
    for (const char *c = text; *c; c++) {
        if (quote && *c == '\\' && c[1]) {
            if (*++c != '\'')
                *out++ = '\\';
            *out++ = *c;
        } else if (quote ? *c == quote : *c == '"' || *c == '\'') {
            quote = (char)(quote ? 0 : *c);
            *out++ = '"';
        } else if (!quote && isdigit((unsigned char)*c)) {
            const size_t digits = strspn(c, "0123456789");
            *out++ = '"';
            out = (char *)memcpy(out, c, digits) + digits;
            *out++ = '"';
            c += digits - 1;
        } else {
            if (*c == '"')
                *out++ = '\\';
            *out++ = *c;
        }
    }
    cJSON *parsed = cJSON_ParseWithOpts(json, NULL, true);
    free(json);
    return parsed;
}

/* From a list of labels, or a map from each class's number to its label. */
static cJSON *in_order(const cJSON *parsed, size_t classes)
{
    const char **found = allocate_zeroed(classes, sizeof *found);
    size_t count = 0;
    const cJSON *item = NULL;
    cJSON_ArrayForEach(item, parsed)
    {
        char *end = NULL;
        const size_t index = item->string ? strtoul(item->string, &end, 10) : count;
        if (index >= classes || found[index] || !cJSON_IsString(item) || (end && *end))
            break;
        found[index] = item->valuestring;
        count++;
    }
    cJSON *labels = !item && count == classes ? cJSON_CreateStringArray(found, (int)count) : NULL;
    free(found);
    return labels;
}

static cJSON *parse_labels(const char *value, size_t classes)
{
    const char first = value[strspn(value, SPACE)];
    cJSON *parsed = first == '[' || first == '{' ? parse_literal(value) : NULL;
    if (!parsed) {
        char *text = format_text("%s", value);
        parsed = strpbrk(trim(text), "\r\n") ? labels_of_lines(text) : split(text, ",");
        free(text);
    }
    cJSON *labels = in_order(parsed, classes);
    cJSON_Delete(parsed);
    return labels;
}

static bool may_hold_labels(const char *name)
{
    static const char *const words[] = {"label", "class",     "categor",
                                        "names", "character", "alphabet"};
    char *lower = format_text("%s", name);
    for (char *c = lower; *c; c++)
        *c = (char)tolower((unsigned char)*c);
    bool has_word = false;
    for (size_t i = 0; i < COUNT_OF(words); i++)
        has_word |= strstr(lower, words[i]) != NULL;
    free(lower);
    return has_word;
}

cJSON *labels_of_metadata(const ingot_model *model, size_t classes)
{
    cJSON *labels = NULL;
    const ingot_metadata *entry = NULL;
    for (size_t i = 0; !labels && (entry = ingot_model_metadata(model, i)); i++) {
        if (may_hold_labels(entry->name) && is_text(entry))
            labels = parse_labels(entry->value, classes);
    }
    return labels;
}
