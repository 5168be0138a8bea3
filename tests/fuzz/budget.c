/* Bounds the memory and the arithmetic of one input. The linker sends the library's calls here. */
#include "cpu/cpu.h"
#include "fuzz.h"
#include "plan/plan.h"

enum {
    WORK_BYTES = 12 << 20,
    WORK_OPERATIONS = 1 << 20,
    READING_BYTES = 2 << 20,
    READING_BYTES_PER_BYTE = 256,
    BLOCK_OVERHEAD = 64
};

/* Of the thread that runs the input, and not of libFuzzer's others. */
static _Thread_local struct budget {
    bool is_on;
    uint64_t bytes, operations;
} left;
static _Thread_local uint64_t cost;

void fuzz_limit_work(void)
{
    left = (struct budget){true, WORK_BYTES, WORK_OPERATIONS};
}

void fuzz_limit_reading(size_t file_bytes)
{
    left = (struct budget){true, READING_BYTES + READING_BYTES_PER_BYTE * file_bytes, UINT64_MAX};
}

void fuzz_lift_limits(void)
{
    left.is_on = false;
}

uint64_t fuzz_take_cost(void)
{
    uint64_t taken = cost;
    cost = 0;
    return taken;
}

static bool spend(uint64_t *rest, double amount)
{
    if (!left.is_on)
        return true;
    if (amount > (double)*rest)
        return false;
    *rest -= (uint64_t)amount;
    cost += (uint64_t)amount;
    return true;
}

/* The linker chooses these names. */
void *__real_malloc(size_t), *__wrap_malloc(size_t);
void *__real_calloc(size_t, size_t), *__wrap_calloc(size_t, size_t);
void *__real_realloc(void *, size_t), *__wrap_realloc(void *, size_t);
__typeof__(ig_cpu_prepare) __real_ig_cpu_prepare, __wrap_ig_cpu_prepare;
__typeof__(ig_plan_build) __real_ig_plan_build, __wrap_ig_plan_build;

void *__wrap_malloc(size_t size)
{
    return spend(&left.bytes, (double)size + BLOCK_OVERHEAD) ? __real_malloc(size) : NULL;
}

void *__wrap_calloc(size_t count, size_t size)
{
    double bytes = (double)count * (double)size + BLOCK_OVERHEAD;
    return spend(&left.bytes, bytes) ? __real_calloc(count, size) : NULL;
}

void *__wrap_realloc(void *block, size_t size)
{
    return spend(&left.bytes, (double)size + BLOCK_OVERHEAD) ? __real_realloc(block, size) : NULL;
}

const ig_cpu_routine *__wrap_ig_cpu_prepare(ig_arena *arena, const ig_group *group, size_t threads)
{
    const ig_cpu_routine *routine = __real_ig_cpu_prepare(arena, group, threads);
    double points = 1;
    for (size_t i = 0; i < IG_COUNT(group->extents); i++)
        points *= (double)group->extents[i];
    /* A host step has no extents, and may compare each element with every other. */
    for (int t = 0; group->kind == IG_GROUP_HOST && t < group->tensor_count; t++)
        points += (double)group->tensors[t].count * (double)group->tensors[t].count / 64;
    if (!spend(&left.operations, points))
        ig_raise(arena, INGOT_OUT_OF_MEMORY, "past the fuzzer's budget of operations");
    return routine;
}

/* A loop's groups are prepared once, so its iterations are charged here, as if its loops were all
 * nested. */
const ig_plan *__wrap_ig_plan_build(ig_arena *arena, ig_index_pool *indices, ig_value *const *roots,
                                    size_t root_count, const ig_plan_options *options)
{
    const ig_plan *plan = __real_ig_plan_build(arena, indices, roots, root_count, options);
    double iterations = 1;
    for (size_t i = 0; i < plan->loop_count; i++)
        iterations *= (double)plan->loops[i].bound.iterations;
    if (!spend(&left.operations, (iterations - 1) * 4))
        ig_raise(arena, INGOT_OUT_OF_MEMORY, "past the fuzzer's budget of iterations");
    return plan;
}
