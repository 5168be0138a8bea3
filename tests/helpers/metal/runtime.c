/* libobjc: messages, reference counts and autorelease pools. */
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "metal.h"
#include "watcher.h"

static const class_info *const named_classes[] = {&string_class, &options_class, &descriptor_class};

void misuse(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    fputs("Metal stand-in: ", stderr);
    vfprintf(stderr, format, arguments);
    fputc('\n', stderr);
    va_end(arguments);
    abort();
}

bool has_quirk(const char *word)
{
    const char *quirks = getenv("METAL_STAND_IN_QUIRKS");
    return quirks && strstr(quirks, word);
}

EXPORT metal_watcher metal_stand_in_watcher;

bool is_turn_to_fail(void)
{
    return metal_stand_in_watcher.fails && metal_stand_in_watcher.fails();
}

bool is_gpu_removed(void)
{
    return metal_stand_in_watcher.is_removed && metal_stand_in_watcher.is_removed();
}

/* ---- Lifetimes ---- */

/* A dead object keeps its memory until this many more have died, so that using it is noticed. */
enum { GRAVEYARD = 4096, MAX_CLASSES = 32 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static object *graveyard[GRAVEYARD];
static size_t deaths;
static struct census {
    const class_info *type;
    int living;
} census[MAX_CLASSES];

static void count(const object *o, int change)
{
    const class_info *type = o->type;
    if (metal_stand_in_watcher.count)
        metal_stand_in_watcher.count(type->name, o, change > 0);
    pthread_mutex_lock(&lock);
    struct census *row = census;
    while (row->type && row->type != type)
        row++;
    *row = (struct census){type, row->living + change};
    pthread_mutex_unlock(&lock);
}

void *make(const class_info *type)
{
    object *made = calloc(1, type->size);
    REQUIRE(made, "out of memory");
    *made = (object){type, 1};
    count(made, 1);
    return made;
}

void *make_instance(const class_info *self)
{
    return make(self);
}

static object *alive(void *pointer)
{
    object *o = pointer;
    REQUIRE(!o->type || o->references > 0, "an %s was used after its last release", o->type->name);
    return o;
}

void *expect(void *pointer, const class_info *type)
{
    REQUIRE(pointer && alive(pointer)->type == type, "an argument is not an %s", type->name);
    return pointer;
}

void *objc_retain(void *pointer)
{
    if (pointer)
        alive(pointer)->references++;
    return pointer;
}

void objc_release(void *pointer)
{
    object *o = pointer;
    if (!o || --alive(o)->references > 0)
        return;
    if (o->type->finalize)
        o->type->finalize(o);
    count(o, -1);
    pthread_mutex_lock(&lock);
    free(graveyard[deaths % GRAVEYARD]);
    graveyard[deaths++ % GRAVEYARD] = o;
    pthread_mutex_unlock(&lock);
}

/* An interpreter may exit with its devices open. Once all queues have gone, so must all else. */
__attribute__((destructor)) static void report_leaks(void)
{
    bool has_leaks = false;
    for (const struct census *row = census; row->type; row++) {
        if (row->type == &queue_class && row->living && has_quirk("open-at-exit"))
            return;
    }
    for (const struct census *row = census; row->type; row++) {
        if (row->living)
            fprintf(stderr, "Metal stand-in: leaked %d of %s\n", row->living, row->type->name);
        has_leaks |= row->living;
    }
    if (has_leaks)
        abort();
}

/* ---- Pools. A null entry marks the start of one. ---- */

enum { POOL_ENTRIES = 1 << 16 };
static _Thread_local void **pool_entries;
static _Thread_local size_t pool_size;

EXPORT void *objc_autoreleasePoolPush(void);
void *objc_autoreleasePoolPush(void)
{
    if (pool_size == 0)
        pool_entries = malloc(POOL_ENTRIES * sizeof *pool_entries);
    pool_entries[pool_size] = NULL;
    return &pool_entries[pool_size++];
}

EXPORT void objc_autoreleasePoolPop(void *pool);
void objc_autoreleasePoolPop(void *pool)
{
    REQUIRE(pool_size > 0, "a pool was popped twice, or on another thread");
    while (pool_entries[pool_size - 1])
        objc_release(pool_entries[--pool_size]);
    REQUIRE(&pool_entries[--pool_size] == pool, "pools were popped out of order");
    if (pool_size == 0)
        free(pool_entries);
}

void *autorelease(void *pointer)
{
    REQUIRE(pool_size > 0, "an object was autoreleased with no pool in place");
    REQUIRE(pool_size + 1 < POOL_ENTRIES, "a pool is never drained");
    return pool_entries[pool_size++] = pointer;
}

/* ---- Messages ---- */

EXPORT const void *objc_getClass(const char *name);
const void *objc_getClass(const char *name)
{
    for (size_t i = 0; i < sizeof named_classes / sizeof *named_classes; i++) {
        if (strcmp(named_classes[i]->name, name) == 0)
            return named_classes[i];
    }
    misuse("there is no class %s", name);
}

/* The callers' names are literals, and so last. */
EXPORT selector sel_registerName(const char *name);
selector sel_registerName(const char *name)
{
    return name;
}

static implementation find_in(const method *methods, selector sel)
{
    for (; methods && methods->name; methods++) {
        if (strcmp(methods->name, sel) == 0)
            return methods->code;
    }
    return NULL;
}

static implementation find_method(const object *receiver, selector sel)
{
    static const char added_lately[] = "setMathMode: setMathFloatingPointFunctions: "
                                       "recommendedMaxWorkingSetSize";
    if (strstr(added_lately, sel) && has_quirk("old-system"))
        return NULL;
    if (!receiver->type)
        return find_in(((const class_info *)receiver)->class_methods, sel);
    implementation code = find_in(receiver->type->methods, sel);
    return code ? code : find_in(receiver->type->inherited, sel);
}

static bool responds_to(const object *self, selector sel, selector asked)
{
    return find_method(self, asked) != NULL;
}

static uint64_t nothing(void)
{
    return 0;
}

__attribute__((used)) static implementation resolve(object *receiver, selector sel)
{
    if (!receiver)
        return (implementation)nothing;
    REQUIRE(pool_size > 0, "%s was sent with no autorelease pool in place", sel);
    if (strcmp(sel, "respondsToSelector:") == 0)
        return (implementation)responds_to;
    implementation code = find_method(alive(receiver), sel);
    const class_info *type = receiver->type ? receiver->type : (const class_info *)receiver;
    REQUIRE(code, "unrecognized selector %s sent to %s", sel, type->name);
    return code;
}

/* Like Apple's, it jumps to the method with the arguments as it found them. None is a float. */
__asm__(".text\n"
        ".globl objc_msgSend\n"
        ".type objc_msgSend, %function\n"
        "objc_msgSend:\n"
#if defined(__x86_64__)
        "push %rdi; push %rsi; push %rdx; push %rcx; push %r8; push %r9; push %rax\n"
        "call resolve\n"
        "pop %r9; pop %r9; pop %r8; pop %rcx; pop %rdx; pop %rsi; pop %rdi\n"
        "jmp *%rax\n"
#elif defined(__aarch64__)
        "stp x29, x30, [sp, -80]!\n"
        "stp x0, x1, [sp, 16]; stp x2, x3, [sp, 32]; stp x4, x5, [sp, 48]; stp x6, x7, [sp, 64]\n"
        "bl resolve\n"
        "mov x16, x0\n"
        "ldp x0, x1, [sp, 16]; ldp x2, x3, [sp, 32]; ldp x4, x5, [sp, 48]; ldp x6, x7, [sp, 64]\n"
        "ldp x29, x30, [sp], 80\n"
        "br x16\n"
#else
#error "objc_msgSend is written for x86-64 and aarch64"
#endif
);
