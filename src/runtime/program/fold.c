/* Evaluates constants, by planning them for the CPU routines. */
#include <string.h>

#include "cpu/cpu.h"
#include "runtime/program/variant.h"

typedef struct folding {
    ig_arena arena; /* for what is large and soon useless */
    const ig_plan *plan;
    ig_pool *pool;
    void *result;
    uint32_t failure;
} folding;

static void *address(const folding *f, char *workspace, size_t index)
{
    const ig_storage *storage = &f->plan->storages[index];
    if (storage->role == IG_STORAGE_WEIGHT)
        return (void *)storage->constant->data;
    if (storage->role == IG_STORAGE_RESULT)
        return f->result;
    return workspace + (storage->offset - f->plan->results_end);
}

static void run_groups(void *context)
{
    folding *f = context;
    char *workspace = ig_alloc(&f->arena, f->plan->scratch_end - f->plan->results_end, 1);
    for (size_t i = 0; i < f->plan->group_count && f->failure == 0; i++) {
        const ig_group *group = &f->plan->groups[i];
        void **tensors = IG_NEW(&f->arena, void *, group->tensor_count);
        for (int t = 0; t < group->tensor_count; t++)
            tensors[t] = address(f, workspace, group->tensors[t].storage);
        const ig_cpu_routine *routine = ig_cpu_prepare(&f->arena, group, ig_pool_size(f->pool));
        void *scratch = ig_alloc(&f->arena, ig_cpu_scratch_bytes(routine), 1);
        f->failure = ig_cpu_run(routine, tensors, scratch, f->pool);
    }
}

uint32_t ig_fold(ig_arena *arena, ig_index_pool *indices, ig_pool *pool, ig_value *value,
                 void *result)
{
    if (value->kind == IG_DATA) {
        memcpy(result, value->data, (size_t)value->count * ingot_type_size(value->type));
        return 0;
    }
    ig_limits limits = ig_cpu_limits(ig_pool_size(pool));
    ig_plan_options options = {&limits, .is_folding = true};
    folding f = {.plan = ig_plan_build(arena, indices, &value, 1, &options), pool, result};
    ingot_error error;
    ingot_status status = ig_protect(&f.arena, run_groups, &f, &error);
    ig_arena_free(&f.arena);
    if (status != INGOT_OK)
        ig_raise_error(arena, &error);
    return f.failure;
}

const void *ig_fold_new(ig_graph *g, ig_pool *pool, ig_value *value)
{
    void *elements = ig_alloc(g->arena, (size_t)value->count, ingot_type_size(value->type));
    if (ig_fold(g->arena, g->indices, pool, value, elements) != 0)
        ig_raise(g->arena, INGOT_INVALID_MODEL, "a constant index is out of range");
    return elements;
}
