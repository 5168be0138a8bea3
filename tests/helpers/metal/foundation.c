/* NSString, NSError, NSArray and dispatch_data_t. */
#include <stdlib.h>
#include <string.h>

#include "objects.h"

static text *make_text(const class_info *type, const void *bytes, size_t size)
{
    text *made = make(type);
    made->bytes = memcpy(calloc(1, size + 1), bytes, size);
    made->size = size;
    return made;
}

static void free_text(void *self)
{
    free(((text *)self)->bytes);
}

text *make_string(const char *characters)
{
    return autorelease(make_text(&string_class, characters, strlen(characters)));
}

static text *string_with(const class_info *self, selector sel, const char *characters)
{
    REQUIRE(characters, "%s was given null", sel);
    /* UTF-8 never has this byte. */
    return strchr(characters, 0xff) ? NULL : make_string(characters);
}

GETTER(characters, text, const char *, bytes)

const class_info string_class = {
    .name = "NSString",
    .size = sizeof(text),
    .methods = (const method[]){METHOD("UTF8String", characters), {0}},
    .class_methods = (const method[]){METHOD("stringWithUTF8String:", string_with), {0}},
    .finalize = free_text};

const class_info data_class = {
    .name = "OS_dispatch_data", .size = sizeof(text), .finalize = free_text};

EXPORT text *dispatch_data_create(const void *bytes, size_t size, void *queue, void *destructor);
text *dispatch_data_create(const void *bytes, size_t size, void *queue, void *destructor)
{
    REQUIRE(!queue && !destructor, "only data that is copied is supported");
    return make_text(&data_class, bytes, size);
}

/* ---- NSError ---- */

typedef struct error {
    object base;
    int64_t code;
    text *description;
} error;

GETTER(error_code, error, int64_t, code)
GETTER(error_description, error, text *, description)

static void free_error(void *self)
{
    objc_release(((error *)self)->description);
}

static const class_info error_class = {
    .name = "NSError",
    .size = sizeof(error),
    .methods = (const method[]){METHOD("code", error_code),
                                METHOD("localizedDescription", error_description),
                                {0}},
    .finalize = free_error};

void *make_error(int64_t code, const char *description)
{
    error *made = make(&error_class);
    made->code = code;
    made->description = objc_retain(make_string(description));
    return autorelease(made);
}

/* ---- NSArray ---- */

typedef struct array {
    object base;
    uint64_t count;
    void **items;
} array;

GETTER(array_count, array, uint64_t, count)

static void *object_at(const array *self, selector sel, uint64_t index)
{
    REQUIRE(index < self->count, "%s is out of range", sel);
    return self->items[index];
}

static void free_array(void *self)
{
    array *a = self;
    for (size_t i = 0; i < a->count; i++)
        objc_release(a->items[i]);
    free(a->items);
}

static const class_info array_class = {
    .name = "NSArray",
    .size = sizeof(array),
    .methods =
        (const method[]){METHOD("count", array_count), METHOD("objectAtIndex:", object_at), {0}},
    .finalize = free_array};

void *make_array(void *const *items, size_t count)
{
    array *made = make(&array_class);
    made->count = count;
    made->items = memcpy(calloc(count + 1, sizeof *items), items, count * sizeof *items);
    return made;
}
