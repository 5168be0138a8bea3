/* Runs threadgroups, with a fiber for each thread. A thread goes as far as it can before the next
 * one starts, and odd threadgroups start from their last thread, so a missing barrier shows. */
#include <string.h>
#include <sys/mman.h>
#include <ucontext.h>

#include "metal.h"

enum { STACK_BYTES = 1 << 20, MAX_ARRAYS = 32, SIDE = 8 };

/* Why a thread has stopped. */
typedef enum pause { READY, AT_BARRIER, AT_SHUFFLE, AT_PRODUCT, FINISHED } pause;

typedef struct fiber {
    void *context[5]; /* swapcontext would make two system calls for each switch */
    bool exists;
    pause state;
    const void *place; /* in the kernel */
    uint32_t word, mask;
    float *operands; /* two elements each of a, b and the sum */
    invocation inputs;
} fiber;

typedef struct array {
    char *start;
    uint64_t bytes;
} array;

/* Guarded by the lock in queue.c. */
static struct {
    fiber fibers[MAX_THREADS], *current;
    void *scheduler[5];
    const gpu_model *model;
    const entry_point *entry;
    array arrays[MAX_ARRAYS];
    size_t array_count;
} gpu;

static __attribute__((noinline)) void jump(void **to)
{
    __builtin_longjmp(to, 1);
}

static __attribute__((noinline)) void stop(pause state, const void *place)
{
    gpu.current->state = state;
    gpu.current->place = place;
    if (!__builtin_setjmp(gpu.current->context))
        jump(gpu.scheduler);
}

static void live(void)
{
    for (;;) {
        gpu.entry->run(&gpu.current->inputs);
        stop(FINISHED, NULL);
    }
}

static __attribute__((noinline)) void start(fiber *f)
{
    ucontext_t first;
    getcontext(&first);
    first.uc_stack.ss_size = STACK_BYTES;
    first.uc_stack.ss_sp = mmap(NULL, STACK_BYTES, PROT_READ | PROT_WRITE,
                                MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    REQUIRE(first.uc_stack.ss_sp != MAP_FAILED, "out of memory");
    mprotect(first.uc_stack.ss_sp, 1, PROT_NONE);
    /* Stacks that all began at one offset in their pages would compete for the cache. */
    first.uc_stack.ss_size -= (size_t)(f - gpu.fibers) * 320 % 65536;
    makecontext(&first, live, 0);
    f->exists = true;
    setcontext(&first);
}

static __attribute__((noinline)) void resume(fiber *f)
{
    gpu.current = f;
    if (__builtin_setjmp(gpu.scheduler))
        return;
    if (f->exists)
        jump(f->context);
    start(f);
}

/* ---- What kernels call ---- */

EXPORT void stand_in_barrier(void);
void stand_in_barrier(void)
{
    stop(AT_BARRIER, __builtin_return_address(0));
}

EXPORT uint32_t stand_in_shuffle_xor(uint32_t word, uint32_t mask);
uint32_t stand_in_shuffle_xor(uint32_t word, uint32_t mask)
{
    REQUIRE(mask < SIMD_WIDTH, "%s shuffles outside its SIMD-group", gpu.entry->name);
    gpu.current->word = word;
    gpu.current->mask = mask;
    stop(AT_SHUFFLE, __builtin_return_address(0));
    return gpu.current->word;
}

EXPORT void stand_in_multiply(float *operands);
void stand_in_multiply(float *operands)
{
    gpu.current->operands = operands;
    stop(AT_PRODUCT, __builtin_return_address(0));
}

EXPORT uint32_t stand_in_lane(void);
uint32_t stand_in_lane(void)
{
    return gpu.current->inputs.lane;
}

/* Threadgroup memory starts as NaNs. */
EXPORT void stand_in_declare(char *start, uint64_t bytes);
void stand_in_declare(char *start, uint64_t bytes)
{
    uint64_t total = bytes;
    for (size_t i = 0; i < gpu.array_count; i++) {
        if (gpu.arrays[i].start == start)
            return;
        total += gpu.arrays[i].bytes;
    }
    REQUIRE(total <= gpu.model->threadgroup_bytes && gpu.array_count < MAX_ARRAYS,
            "%s has too much threadgroup memory", gpu.entry->name);
    gpu.arrays[gpu.array_count++] = (array){memset(start, 0xff, bytes), bytes};
}

EXPORT void stand_in_check_shared(const char *address, uint64_t bytes);
void stand_in_check_shared(const char *address, uint64_t bytes)
{
    for (const array *a = gpu.arrays; a < gpu.arrays + gpu.array_count; a++) {
        if (address >= a->start && address + bytes <= a->start + a->bytes)
            return;
    }
    misuse("%s has a matrix outside its threadgroup memory", gpu.entry->name);
}

/* ---- Scheduling ---- */

static void shuffle(fiber *lanes)
{
    uint32_t words[SIMD_WIDTH];
    for (int i = 0; i < SIMD_WIDTH; i++)
        words[i] = lanes[i].word;
    for (uint32_t i = 0; i < SIMD_WIDTH; i++)
        lanes[i].word = words[i ^ lanes[i].mask];
}

static void multiply(const fiber *lanes)
{
    float a[SIDE * SIDE], b[SIDE * SIDE];
    for (int n = 0; n < SIDE * SIDE; n++) {
        a[n] = lanes[n / 2].operands[n % 2];
        b[n] = lanes[n / 2].operands[2 + n % 2];
    }
    for (int n = 0; n < SIDE * SIDE; n++) {
        float *sum = &lanes[n / 2].operands[4 + n % 2];
        for (int k = 0; k < SIDE; k++)
            *sum += a[n / SIDE * SIDE + k] * b[k * SIDE + n % SIDE];
    }
}

static void require_together(const fiber *fibers, uint32_t count)
{
    for (uint32_t i = 1; i < count; i++)
        REQUIRE(fibers[i].state == fibers->state && fibers[i].place == fibers->place,
                "the threads of %s diverge at a barrier or a SIMD-group function", gpu.entry->name);
}

/* Until it reaches a barrier, or its end. */
static void run_simdgroup(fiber *lanes, uint32_t count, bool is_backwards)
{
    for (;;) {
        for (uint32_t i = 0; i < count; i++)
            resume(&lanes[is_backwards ? count - 1 - i : i]);
        require_together(lanes, count);
        if (lanes->state == AT_BARRIER || lanes->state == FINISHED)
            return;
        REQUIRE(count == SIMD_WIDTH, "%s uses a partial SIMD-group", gpu.entry->name);
        if (lanes->state == AT_SHUFFLE)
            shuffle(lanes);
        else
            multiply(lanes);
    }
}

static void run_threadgroup(invocation inputs, uint32_t threads, bool is_backwards)
{
    uint32_t simdgroups = (threads + SIMD_WIDTH - 1) / SIMD_WIDTH;
    gpu.array_count = 0;
    for (uint32_t i = 0; i < threads; i++) {
        inputs.thread = i;
        inputs.lane = i % SIMD_WIDTH;
        inputs.simdgroup = i / SIMD_WIDTH;
        inputs.grid_position = inputs.group[0] * threads + i;
        gpu.fibers[i].inputs = inputs;
    }
    do {
        for (uint32_t i = 0; i < simdgroups; i++) {
            uint32_t first = (is_backwards ? simdgroups - 1 - i : i) * SIMD_WIDTH;
            run_simdgroup(&gpu.fibers[first],
                          threads - first < SIMD_WIDTH ? threads - first : SIMD_WIDTH,
                          is_backwards);
        }
        require_together(gpu.fibers, threads);
    } while (gpu.fibers->state != FINISHED);
}

void run_grid(const gpu_model *model, const entry_point *entry, invocation inputs, triple groups,
              uint32_t threads)
{
    gpu.model = model;
    gpu.entry = entry;
    inputs.grid_threads = (uint32_t)groups.x * threads;
    for (uint64_t n = groups.x * groups.y * groups.z; n-- > 0;) {
        inputs.group[0] = (uint32_t)(n % groups.x);
        inputs.group[1] = (uint32_t)(n / groups.x % groups.y);
        inputs.group[2] = (uint32_t)(n / groups.x / groups.y);
        run_threadgroup(inputs, threads, n % 2);
    }
}
