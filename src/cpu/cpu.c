#include "cpu/cpu.h"

#include <assert.h>
#include <stdatomic.h>

#include "cpu/isa/byte_isa.h"
#include "cpu/quantized_weights.h"

static const ig_isa *fastest_isa(void)
{
    const ig_isa *isas[IG_MAX_ISAS];
    ig_isa_list(isas);
    return isas[0];
}

const char *ig_cpu_instruction_set(void)
{
    return fastest_isa()->name;
}

ig_limits ig_cpu_limits(size_t threads)
{
    const ig_byte_isa *bytes = ig_byte_isa_beside(fastest_isa());
    return (ig_limits){
        .is_cpu = true,
        .cores = (uint32_t)threads,
        .panel_n = (uint32_t)fastest_isa()->panel_n,
        .panel_k = 1,
        .byte_panel_n = (uint32_t)bytes->panel_n,
        .byte_panel_k = (uint32_t)bytes->word_k,
        .multiplies_signed_bytes = bytes->left_type == INGOT_INT8,
        .max_buffer_bytes = SIZE_MAX / 4,
        .max_binding_bytes = SIZE_MAX / 4,
        .max_bindings = 1024,
        .has_byte_stores = true,
        .has_short_stores = true,
    };
}

/* The micro-kernel has to pack its operands and compute whole panels of columns. A matmul that
 * reuses its operands too little to repay that is faster as a plain reduction. */
static bool suits_micro_kernel(const ig_isa *isa, const ig_group *group)
{
    enum { TINY_MATMUL = 256 }; /* in multiply-adds */
    int64_t m = group->extents[IG_VAR_M], n = group->extents[IG_VAR_N];
    if (ig_is_byte(group->left_type) || group->left_type == INGOT_INT32)
        return group->left_type != INGOT_INT32;
    if (group->extents[IG_VAR_BATCH] > 1 && m * n <= TINY_MATMUL / group->extents[IG_VAR_K])
        return false;
    ig_quantized_weights quantized;
    return n > 1 &&
           (group->b_is_packed || m > 2 || ig_quantized_weights_match(isa, group, &quantized));
}

const ig_cpu_routine *ig_cpu_prepare_for(ig_arena *arena, const ig_group *group, size_t threads,
                                         const ig_isa *isa)
{
    ig_cpu_routine *routine = IG_NEW(arena, ig_cpu_routine, 1);
    *routine = (ig_cpu_routine){
        .arena = arena, .group = group, .isa = isa, .threads = (int64_t)threads, .round_count = 1};
    static void (*const preparers[])(ig_cpu_routine *) = {
        [IG_GROUP_ROWS] = ig_prepare_rows,
        [IG_GROUP_MATMUL] = ig_prepare_matmul,
        [IG_GROUP_ATTENTION] = ig_prepare_attention,
        [IG_GROUP_SCATTER] = ig_prepare_scatter,
        [IG_GROUP_SCAN] = ig_prepare_scan,
        [IG_GROUP_SORT] = ig_prepare_sort,
        [IG_GROUP_FFT] = ig_prepare_fft,
        [IG_GROUP_SUPPRESS] = ig_prepare_suppression,
        [IG_GROUP_HOST] = ig_prepare_host_step,
        [IG_GROUP_RECURRENCE] = ig_prepare_recurrence};
    bool runs_as_reduction = group->kind == IG_GROUP_MATMUL && !suits_micro_kernel(isa, group);
    preparers[runs_as_reduction ? IG_GROUP_ROWS : group->kind](routine);
    return routine;
}

const ig_cpu_routine *ig_cpu_prepare(ig_arena *arena, const ig_group *group, size_t threads)
{
    return ig_cpu_prepare_for(arena, group, threads, fastest_isa());
}

static size_t worker_bytes(const ig_cpu_routine *routine)
{
    return routine->local_bytes + routine->workspace_bytes;
}

size_t ig_cpu_scratch_bytes(const ig_cpu_routine *routine)
{
    return (size_t)ig_min(routine->threads, routine->task_count) * worker_bytes(routine) +
           IG_CACHE_LINE;
}

typedef struct run {
    const ig_cpu_routine *routine;
    void *const *tensors;
    char *scratch;
    ig_cancel_scope *cancel;
    int64_t round;
    _Atomic uint32_t fault_code;
} run;

static void run_task(void *context, size_t task, size_t worker)
{
    run *r = context;
    if (ig_is_cancelled(r->cancel))
        return;
    const ig_cpu_routine *routine = r->routine;
    /* A few large tasks, such as one long sort, need no memory for the idle workers. */
    size_t slot = routine->task_count < routine->threads ? task : worker;
    char *locals = r->scratch + slot * worker_bytes(routine);
    ig_frame frame = {.tensors = r->tensors,
                      .locals = locals,
                      .workspace = locals + routine->local_bytes,
                      .round = r->round,
                      .cancel = r->cancel};
    routine->run_task(routine->plan, &frame, (int64_t)task);

    uint32_t known = 0;
    while (known < frame.fault_code &&
           !atomic_compare_exchange_weak(&r->fault_code, &known, frame.fault_code))
        continue;
}

uint32_t ig_cpu_run(const ig_cpu_routine *routine, void *const *tensors, void *scratch,
                    ig_pool *pool)
{
    assert((int64_t)ig_pool_size(pool) <= routine->threads);
    size_t padding = (0 - (uintptr_t)scratch) % IG_CACHE_LINE;
    run r = {.routine = routine,
             .tensors = tensors,
             .scratch = (char *)scratch + padding,
             .cancel = ig_cancel_current(),
             .fault_code = 0};
    do
        ig_pool_run(pool, (size_t)routine->task_count, run_task, &r);
    while (++r.round < routine->round_count && !ig_is_cancelled(r.cancel));
    return r.fault_code;
}
