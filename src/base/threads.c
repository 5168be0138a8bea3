#include "base/threads.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#if defined(_WIN32)
#include <windows.h>
#else
#include <sched.h>
#include <unistd.h>
#endif

enum {
    MAX_THREADS = 1024,
    /* Longer than the gap between two kernels of a model, and about what a wake-up costs. */
    SPIN_NS = 100 * 1000
};

/* The gate packs three things into one atomic word: the loop's number, whether workers may still
 * join it, and how many are in it. A worker therefore joins exactly the loop that it saw, or none,
 * and the caller never waits for a worker that was slow to wake. */
#define GATE_MEMBERS ((uint64_t)0xffff)
#define GATE_OPEN ((uint64_t)1 << 16)
#define GATE_LOOP ((uint64_t)1 << 17)

/* Where threads sleep after spinning for SPIN_NS. */
typedef struct wait_queue {
    pthread_mutex_t mutex;
    pthread_cond_t woken;
    atomic_int sleepers;
} wait_queue;

/* Each thread starts on a contiguous share of a loop's tasks, and then helps with the others. One
 * layer's results thus tend to be in the cache of the core that needs them for the next. */
typedef struct share {
    atomic_size_t next;
    size_t end;
    pthread_t thread;  /* unused for the caller, who has the first share */
    char spacing[128]; /* keeps each in cache lines of its own */
} share;

struct ig_pool {
    atomic_bool is_busy, is_closing;
    _Atomic uint64_t gate;
    wait_queue loop_opened, loop_emptied;

    /* Written by the holder of is_busy, while the gate is closed and empty. */
    ig_task_fn function;
    void *context;

    atomic_int callers_core; /* in the last loop */
    atomic_size_t next_worker;
    size_t worker_count;
    share shares[]; /* written like `function` */
};

typedef bool (*condition_fn)(ig_pool *pool, uint64_t last_loop);

static void relax(void)
{
#if defined(__x86_64__) || defined(__i386__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

static bool spin_until(ig_pool *pool, condition_fn holds, uint64_t last_loop)
{
    for (uint64_t start = ig_now_ns(); ig_now_ns() - start < SPIN_NS; relax()) {
        if (holds(pool, last_loop))
            return true;
    }
    return false;
}

static void sleep_until(ig_pool *pool, wait_queue *queue, condition_fn holds, uint64_t last_loop)
{
    pthread_mutex_lock(&queue->mutex);
    queue->sleepers++;
    while (!holds(pool, last_loop))
        pthread_cond_wait(&queue->woken, &queue->mutex);
    queue->sleepers--;
    pthread_mutex_unlock(&queue->mutex);
}

/* Call it after making the condition true. A thread counts itself as a sleeper before its last
 * look at the condition, so one of the two sees the other. */
static void wake_all(wait_queue *queue)
{
    if (queue->sleepers == 0)
        return;
    pthread_mutex_lock(&queue->mutex);
    pthread_cond_broadcast(&queue->woken);
    pthread_mutex_unlock(&queue->mutex);
}

static bool has_new_loop(ig_pool *pool, uint64_t last_loop)
{
    return pool->gate / GATE_LOOP != last_loop || pool->is_closing;
}

static bool is_empty(ig_pool *pool, uint64_t last_loop)
{
    (void)last_loop;
    return (pool->gate & GATE_MEMBERS) == 0;
}

static void take_tasks(ig_pool *pool, size_t worker)
{
    const size_t threads = ig_pool_size(pool);
    for (size_t i = 0; i < threads; i++) {
        share *own = &pool->shares[(worker + i) % threads];
        for (size_t task; own->next < own->end && (task = own->next++) < own->end;)
            pool->function(pool->context, task, worker);
    }
}

/* Linux may wake a thread on the core of the one that wakes it, above all in a virtual machine, and
 * then takes many milliseconds to part them. So a worker sleeps barred from the caller's core. */
static void sleep_until_next_loop(ig_pool *pool, uint64_t last_loop)
{
#if defined(__linux__)
    cpu_set_t allowed = {0}, others, now;
    sched_getaffinity(0, sizeof allowed, &allowed);
    others = allowed;
    CPU_CLR((size_t)pool->callers_core, &others);
    bool is_barred = sched_setaffinity(0, sizeof others, &others) == 0;
#endif
    sleep_until(pool, &pool->loop_opened, has_new_loop, last_loop);
#if defined(__linux__)
    /* A mask that the application has set meanwhile stays. */
    if (is_barred && sched_getaffinity(0, sizeof now, &now) == 0 && CPU_EQUAL(&now, &others))
        sched_setaffinity(0, sizeof allowed, &allowed);
#endif
}

/* -1 where it is unknown. */
static int current_core(void)
{
#if defined(__linux__)
    return sched_getcpu();
#else
    return -1;
#endif
}

static void *work(void *argument)
{
    ig_pool *pool = argument;
    size_t worker = ++pool->next_worker;
    uint64_t last_loop = 0;
    while (!pool->is_closing) {
        uint64_t gate = pool->gate;
        while (gate & GATE_OPEN && !atomic_compare_exchange_weak(&pool->gate, &gate, gate + 1))
            relax();
        if (gate & GATE_OPEN) {
            take_tasks(pool, worker);
            if ((--pool->gate & GATE_MEMBERS) == 0)
                wake_all(&pool->loop_emptied);
        }
        last_loop = gate / GATE_LOOP;
        const int core = current_core();
        if ((core >= 0 && core == pool->callers_core) || !spin_until(pool, has_new_loop, last_loop))
            sleep_until_next_loop(pool, last_loop);
    }
    return NULL;
}

ingot_status ig_pool_create(size_t threads, ig_pool **pool, ingot_error *error)
{
    if (threads > MAX_THREADS)
        return ig_fail(error, INGOT_INVALID_ARGUMENT, "%zu threads were asked for; the limit is %d",
                       threads, MAX_THREADS);
    if (threads == 0)
        threads = ig_core_count();
    ig_pool *made = calloc(1, sizeof *made + threads * sizeof(share));
    if (!made)
        return ig_out_of_memory(error);
    made->loop_opened = (wait_queue){PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER, 0};
    made->loop_emptied = (wait_queue){PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER, 0};
    made->callers_core = current_core();
    for (; made->worker_count < threads - 1; made->worker_count++) {
        int failure =
            pthread_create(&made->shares[made->worker_count + 1].thread, NULL, work, made);
        if (failure) {
            ig_pool_destroy(made);
            return ig_fail(error, INGOT_OUT_OF_MEMORY, "cannot start %zu threads: %s", threads,
                           strerror(failure));
        }
    }
    *pool = made;
    return INGOT_OK;
}

static void destroy_wait_queue(wait_queue *queue)
{
    pthread_cond_destroy(&queue->woken);
    pthread_mutex_destroy(&queue->mutex);
}

void ig_pool_destroy(ig_pool *pool)
{
    if (!pool)
        return;
    pool->is_closing = true;
    wake_all(&pool->loop_opened);
    for (size_t i = 0; i < pool->worker_count; i++)
        pthread_join(pool->shares[i + 1].thread, NULL);
    destroy_wait_queue(&pool->loop_opened);
    destroy_wait_queue(&pool->loop_emptied);
    free(pool);
}

size_t ig_pool_size(const ig_pool *pool)
{
    return pool->worker_count + 1;
}

void ig_pool_run(ig_pool *pool, size_t count, ig_task_fn function, void *context)
{
    /* While the workers serve another loop, this one goes on without them, and tries again after
     * each task. */
    size_t done = 0;
    while (done < count &&
           (done + 1 == count || pool->worker_count == 0 || atomic_exchange(&pool->is_busy, true)))
        function(context, done++, 0);
    if (done == count)
        return;

    pool->function = function;
    pool->context = context;
    const size_t threads = ig_pool_size(pool), left = count - done;
    for (size_t i = 0; i < threads; i++) {
        atomic_store_explicit(&pool->shares[i].next, done, memory_order_relaxed);
        done += left / threads + (i < left % threads);
        pool->shares[i].end = done;
    }
    atomic_store_explicit(&pool->callers_core, current_core(), memory_order_relaxed);
    pool->gate += GATE_LOOP + GATE_OPEN;
    wake_all(&pool->loop_opened);
    take_tasks(pool, 0);
    pool->gate -= GATE_OPEN;
    if (!spin_until(pool, is_empty, 0))
        sleep_until(pool, &pool->loop_emptied, is_empty, 0);
    pool->is_busy = false;
}

enum { COPY_SHARE_BYTES = 128 << 10, MIN_SHARED_COPY_BYTES = 1 << 20 };

typedef struct copy {
    char *to;
    const char *from;
    size_t bytes;
} copy;

static void copy_share(void *context, size_t task, size_t worker)
{
    (void)worker;
    const copy *c = context;
    const size_t first = task * COPY_SHARE_BYTES, left = c->bytes - first;
    memcpy(c->to + first, c->from + first, left < COPY_SHARE_BYTES ? left : COPY_SHARE_BYTES);
}

void ig_pool_copy(ig_pool *pool, void *to, const void *from, size_t bytes)
{
    if (bytes >= MIN_SHARED_COPY_BYTES && pool->worker_count > 0)
        ig_pool_run(pool, (bytes - 1) / COPY_SHARE_BYTES + 1, copy_share, &(copy){to, from, bytes});
    else if (bytes > 0)
        memcpy(to, from, bytes);
}

size_t ig_core_count(void)
{
#if defined(_WIN32)
    long count = (long)GetActiveProcessorCount(ALL_PROCESSOR_GROUPS);
#elif defined(__linux__)
    cpu_set_t allowed;
    bool has_mask = sched_getaffinity(0, sizeof allowed, &allowed) == 0;
    long count = has_mask ? CPU_COUNT(&allowed) : sysconf(_SC_NPROCESSORS_ONLN);
#else
    long count = sysconf(_SC_NPROCESSORS_ONLN);
#endif
    return count < 1 ? 1 : count > MAX_THREADS ? MAX_THREADS : (size_t)count;
}

static uint64_t read_clock(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

uint64_t ig_now_ns(void)
{
    return read_clock(CLOCK_MONOTONIC);
}

uint64_t ig_thread_time_ns(void)
{
    return read_clock(CLOCK_THREAD_CPUTIME_ID);
}

void ig_sleep_ns(uint64_t duration)
{
    nanosleep(&(struct timespec){.tv_nsec = (long)duration}, NULL);
}
