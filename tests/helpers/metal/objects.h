/* A stand-in for the Objective-C runtime, Foundation and Metal, as strict as Apple's with every
 * validation switch on. It ends the process, with a message, on any misuse. This header is its
 * object model. */
#ifndef TESTS_METAL_OBJECTS_H
#define TESTS_METAL_OBJECTS_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define EXPORT __attribute__((visibility("default")))

typedef void (*implementation)(void);
typedef const char *selector;

typedef struct method {
    const char *name;
    implementation code;
} method;
#define METHOD(name, code)           \
    {                                \
        name, (implementation)(code) \
    }

/* Classes are objects too, with no `type` and no count. */
typedef struct object {
    const struct class_info *type;
    atomic_int references;
} object;

typedef struct class_info {
    object as_object;
    const char *name;
    size_t size;
    const method *methods, *inherited, *class_methods; /* each ends with an empty row */
    void (*finalize)(void *self);
} class_info;

/* ---- runtime.c ---- */

_Noreturn void misuse(const char *format, ...) __attribute__((format(printf, 1, 2)));
#define REQUIRE(condition, ...) ((condition) ? (void)0 : misuse(__VA_ARGS__))

/* Zeroed, and owned by the caller. */
void *make(const class_info *type);
/* For the class method `new`. */
void *make_instance(const class_info *self);
/* Checks that it is a live object of the class. */
void *expect(void *pointer, const class_info *type);
void *autorelease(void *pointer);
EXPORT void *objc_retain(void *pointer);
EXPORT void objc_release(void *pointer);
/* Whether METAL_STAND_IN_QUIRKS has the word. */
bool has_quirk(const char *word);
/* These two ask the test that is watching, if there is one (watcher.h). */
bool is_turn_to_fail(void);
bool is_gpu_removed(void);

/* ---- foundation.c ---- */

/* NSString, and dispatch_data_t. The bytes are followed by a zero. */
typedef struct text {
    object base;
    char *bytes;
    size_t size;
} text;

extern const class_info string_class, data_class;

/* These two are autoreleased. */
text *make_string(const char *characters);
void *make_error(int64_t code, const char *description);
/* Takes over the items' references. */
void *make_array(void *const *items, size_t count);

/* Defines a method that returns a field, and one that sets it. */
#define GETTER(name, type, result, field) \
    static result name(const type *self)  \
    {                                     \
        return self->field;               \
    }
#define SETTER(name, type, argument, field)                           \
    static void name(struct type *self, selector sel, argument value) \
    {                                                                 \
        self->field = value;                                          \
    }

#endif
