/* What every call does: locking, checking handles, and failing when a test wants it to. */
#include <pthread.h>
#include <search.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "driver.h"
#include "watcher.h"

__attribute__((visibility("default"))) cuda_watcher cuda_stand_in_watcher;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static const char *running_call;

cu_result begin_call(const char *name, unsigned traits)
{
    const cuda_watcher *watcher = &cuda_stand_in_watcher;
    pthread_mutex_lock(&lock);
    running_call = name;
    if (!(traits & NEEDS_CONTEXT))
        return CUDA_SUCCESS;
    cu_context context = current_context();
    if (!context)
        misuse("no context is current");
    if ((traits & CAN_LOSE) == CAN_LOSE &&
        (has_quirk("loses-context") || (watcher->is_lost && watcher->is_lost(name))))
        context->sticky_error = CUDA_ERROR_ECC_UNCORRECTABLE;
    if ((traits & CAN_FAIL) == CAN_FAIL && context->sticky_error)
        return context->sticky_error;
    if ((traits & ALLOCATES) == ALLOCATES && watcher->fails && watcher->fails(name))
        return CUDA_ERROR_OUT_OF_MEMORY;
    return CUDA_SUCCESS;
}

void end_call(const cu_result *unused)
{
    pthread_mutex_unlock(&lock);
}

void misuse(const char *format, ...)
{
    va_list args;
    va_start(args, format);
    fprintf(stderr, "CUDA stand-in: %s: ", running_call);
    vfprintf(stderr, format, args);
    fputc('\n', stderr);
    va_end(args);
    abort();
}

cu_result cuGetErrorString(cu_result result, const char **text)
{
    static const struct {
        cu_result result;
        const char *text;
    } texts[] = {{INVALID_VALUE, "invalid argument"},
                 {CUDA_ERROR_OUT_OF_MEMORY, "out of memory"},
                 {CUDA_ERROR_ECC_UNCORRECTABLE, "uncorrectable ECC error encountered"},
                 {INVALID_PTX, "a PTX JIT compilation failed"},
                 {CUDA_ERROR_LAUNCH_FAILED, "unspecified launch failure"}};
    *text = NULL;
    for (size_t i = 0; i < IG_COUNT(texts); i++)
        *text = texts[i].result == result ? texts[i].text : *text;
    return *text ? CUDA_SUCCESS : INVALID_VALUE;
}

/* ---- Settings ---- */

long setting(const char *variable, long usual)
{
    const char *text = getenv(variable);
    return text ? strtol(text, NULL, 10) : usual;
}

bool has_quirk(const char *quirk)
{
    const char *quirks = getenv("CUDA_STAND_IN_QUIRKS");
    return quirks && strstr(quirks, quirk);
}

/* ---- Objects ---- */

typedef struct record {
    const void *object;
    const char *type;
} record;

static void *records;

static int compare_records(const void *a, const void *b)
{
    uintptr_t x = (uintptr_t)((const record *)a)->object,
              y = (uintptr_t)((const record *)b)->object;
    return (x > y) - (x < y);
}

void *must_have(void *allocated)
{
    if (!allocated)
        misuse("the host is out of memory");
    return allocated;
}

void *make_object(const char *type, size_t size)
{
    void *object = must_have(calloc(1, size));
    record *r = must_have(malloc(sizeof *r));
    *r = (record){object, type};
    must_have(tsearch(r, &records, compare_records));
    if (cuda_stand_in_watcher.count)
        cuda_stand_in_watcher.count(type, object, true);
    return object;
}

static record *find_record(const char *type, const void *object)
{
    record **found = tfind(&(record){object}, &records, compare_records);
    if (!found || strcmp((*found)->type, type) != 0)
        misuse("%p is not a live %s", object, type);
    return *found;
}

void *checked(const char *type, const void *object)
{
    return (void *)find_record(type, object)->object;
}

void free_object(const char *type, void *object)
{
    record *r = find_record(type, object);
    tdelete(r, &records, compare_records);
    if (cuda_stand_in_watcher.count)
        cuda_stand_in_watcher.count(type, object, false);
    free(r);
    free(object);
}
