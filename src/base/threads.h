/* A pool of threads for parallel loops, and the clock. */
#ifndef IG_BASE_THREADS_H
#define IG_BASE_THREADS_H

#include "base/status.h"

typedef struct ig_pool ig_pool;

/* `worker` is below ig_pool_size, and no two tasks of one loop hold the same one at once. */
typedef void (*ig_task_fn)(void *context, size_t task, size_t worker);

/* `threads` counts the caller; 0 means every core that this process may use. */
IG_MUST_CHECK ingot_status ig_pool_create(size_t threads, ig_pool **pool, ingot_error *error);
void ig_pool_destroy(ig_pool *pool);
size_t ig_pool_size(const ig_pool *pool);
/* Runs tasks 0 to count - 1 and returns when all have finished. It allocates nothing, and any
 * number of threads may call it at once. */
void ig_pool_run(ig_pool *pool, size_t count, ig_task_fn function, void *context);
/* As memcpy, but the threads share a long copy. */
void ig_pool_copy(ig_pool *pool, void *to, const void *from, size_t bytes);

size_t ig_core_count(void);
/* Monotonic. */
uint64_t ig_now_ns(void);
/* The CPU time that the calling thread has had. */
uint64_t ig_thread_time_ns(void);
/* For less than a second. A signal may end it early. */
void ig_sleep_ns(uint64_t duration);

#endif
