#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "inject.h"

void *__real_malloc(size_t bytes);
void __real_free(void *memory);

enum { BUCKET_BITS = 14 };

typedef struct entry {
    struct entry *next;
    resource kind;
    uint64_t hidden; /* the handle's complement, so that the leak checker still sees a leak */
    uint64_t bytes;
    int references;
} entry;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static entry *buckets[1 << BUCKET_BITS];
static balance held;

static entry **find(resource kind, uint64_t handle)
{
    entry **link = &buckets[handle * UINT64_C(0x9e3779b97f4a7c15) >> (64 - BUCKET_BITS)];
    while (*link && ((*link)->kind != kind || (*link)->hidden != ~handle))
        link = &(*link)->next;
    return link;
}

void ledger_take(resource kind, uint64_t handle, uint64_t bytes)
{
    if (!handle)
        return;
    pthread_mutex_lock(&lock);
    entry **link = find(kind, handle);
    if (!*link) {
        *link = __real_malloc(sizeof **link);
        if (!*link)
            abort();
        **link = (entry){.kind = kind, .hidden = ~handle, .bytes = bytes};
        held.count[kind]++;
        held.bytes[kind] += (int64_t)bytes;
        held.taken[kind]++;
    }
    (*link)->references++;
    pthread_mutex_unlock(&lock);
}

void ledger_give_back(resource kind, uint64_t handle)
{
    pthread_mutex_lock(&lock);
    entry **link = find(kind, handle), *found = *link;
    if (found && --found->references == 0) {
        held.count[kind]--;
        held.bytes[kind] -= (int64_t)found->bytes;
        *link = found->next;
        __real_free(found);
    }
    pthread_mutex_unlock(&lock);
}

balance ledger_balance(void)
{
    pthread_mutex_lock(&lock);
    balance now = held;
    pthread_mutex_unlock(&lock);
    return now;
}

bool ledger_is_at(const balance *expected, bool prints)
{
    static const char *const names[RESOURCE_COUNT] = {
        "blocks of host memory",   "mappings",       "threads",    "open files",
        "blocks of device memory", "driver objects", "submissions"};
    balance now = ledger_balance();
    bool is_same = true;
    for (int kind = 0; kind < RESOURCE_COUNT; kind++) {
        int64_t count = now.count[kind] - expected->count[kind];
        int64_t bytes = now.bytes[kind] - expected->bytes[kind];
        is_same &= count == 0 && bytes == 0;
        if (prints && (count || bytes))
            fprintf(stderr, "%+" PRId64 " %s, %+" PRId64 " bytes\n", count, names[kind], bytes);
    }
    return is_same;
}
