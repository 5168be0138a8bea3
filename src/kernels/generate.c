/* Runs the generator for a group's kind, and keeps only the finished kernel. */
#include "kernels/gen.h"
#include "kernels/sliding.h"
#include "kir/kernel.h"

uint64_t ig_piece_bytes(const ig_limits *limits)
{
    /* A power of two, so that an address splits by a shift, and small enough for 32-bit bytes. */
    uint64_t range =
        limits->max_binding_bytes < IG_BIT(31) ? limits->max_binding_bytes : IG_BIT(31);
    return (uint64_t)ig_ceil_pow2((int64_t)range + 1) / 2;
}

bool ig_can_generate(const ig_group *group)
{
    for (int i = 0; i < group->expr_count; i++) {
        if (group->exprs[i].type == INGOT_FLOAT64)
            return false;
    }
    return group->kind != IG_GROUP_HOST;
}

static bool stores_only_halves(const ig_group *group)
{
    for (int i = 0; i < group->store_count; i++) {
        if (group->tensors[group->stores[i].tensor].type != INGOT_FLOAT16)
            return false;
    }
    return group->store_count > 0;
}

typedef struct generation {
    ig_gen gen;
    ig_arena *result_arena;
    bool no_shared_tiles;
} generation;

static void generate(void *context)
{
    static void (*const generators[])(ig_gen *) = {[IG_GROUP_ROWS] = ig_gen_rows,
                                                   [IG_GROUP_MATMUL] = ig_gen_matmul,
                                                   [IG_GROUP_ATTENTION] = ig_gen_attention,
                                                   [IG_GROUP_SCATTER] = ig_gen_scatter,
                                                   [IG_GROUP_SCAN] = ig_gen_scan,
                                                   [IG_GROUP_SORT] = ig_gen_sort,
                                                   [IG_GROUP_FFT] = ig_gen_fft,
                                                   [IG_GROUP_SUPPRESS] = ig_gen_suppression,
                                                   [IG_GROUP_RECURRENCE] = ig_gen_recurrence};
    generation *job = context;
    ig_gen *gen = &job->gen;
    gen->launch->count = 1;
    ig_gen_find_nominal(gen);
    ig_gen_find_batch_radix(gen);
    gen->stores_halves = stores_only_halves(gen->group);
    bool takes_blocks = gen->group->kind == IG_GROUP_MATMUL &&
                        (job->no_shared_tiles || !gen->limits->core.has_shared_memory ||
                         ig_block_is_set(gen->group->block));
    if (gen->group->kind == IG_GROUP_ROWS && ig_gen_sliding(gen))
        return;
    (takes_blocks ? ig_gen_blocks : generators[gen->group->kind])(gen);
}

static void keep_launch(void *context)
{
    generation *job = context;
    ig_arena *arena = job->result_arena;
    ig_launch *launch = job->gen.launch;
    kir_kernel *kernel = IG_COPY(arena, kir_kernel, launch->kernel, 1);
    kernel->insts = IG_COPY(arena, kir_inst, kernel->insts, kernel->inst_count + 1);
    kernel->locals = IG_COPY(arena, kir_type, kernel->locals, kernel->local_count);
    kernel->arrays = IG_COPY(arena, kir_array, kernel->arrays, kernel->array_count);
    kernel->bindings = IG_COPY(arena, kir_binding, kernel->bindings, kernel->config.binding_count);
    kernel->param_tags = IG_COPY(arena, uint32_t, kernel->param_tags, kernel->param_count);
    launch->kernel = kernel;
    launch->params = IG_COPY(arena, ig_param, launch->params, kernel->param_count);
    launch->tensor_maps =
        IG_COPY(arena, kir_tensor_map, job->gen.tensor_maps.items, job->gen.tensor_maps.count);
    launch->schedule = ig_format(arena, "%s", launch->schedule);
}

/* Generating a kernel takes ten times the memory of the result, so it uses a scratch arena. */
const ig_launch *ig_generate(ig_arena *arena, const ig_group *group, const ig_layout *layout,
                             const ig_target *target)
{
    ig_arena scratch = {0};
    generation job = {.gen = {.arena = &scratch,
                              .group = group,
                              .layout = layout,
                              .limits = target->limits,
                              .is_parametric = target->is_parametric,
                              .schedule_rank = target->schedule_rank,
                              .memo = target->memo,
                              .launch = IG_NEW(arena, ig_launch, 1)},
                      .result_arena = arena,
                      .no_shared_tiles = target->no_shared_tiles};
    ingot_error error;
    ingot_status status = ig_protect(&scratch, generate, &job, &error);
    if (status == INGOT_OK)
        status = ig_protect(arena, keep_launch, &job, &error);
    ig_arena_free(&scratch);
    if (status != INGOT_OK)
        ig_raise_error(arena, &error);
    return job.gen.launch;
}
