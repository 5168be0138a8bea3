/* Evaluates constants, by planning them for the CPU routines. */
#include <string.h>

#include "base/scratch.h"
#include "cpu/cpu.h"
#include "runtime/program/variant.h"

typedef struct folding {
    ig_arena *arena;
    ig_index_pool *indices;
    ig_pool *pool;
    ig_fold_history *history;
    ig_value *value;
    void *result;
    uint32_t failure;
} folding;

static void *address(const folding *f, const ig_plan *plan, char *workspace, size_t index)
{
    const ig_storage *storage = &plan->storages[index];
    if (storage->role == IG_STORAGE_WEIGHT)
        return (void *)storage->constant->data;
    if (storage->role == IG_STORAGE_RESULT)
        return f->result;
    return workspace + (storage->offset - plan->results_end);
}

static void evaluate(ig_arena *scratch, void *context)
{
    folding *f = context;
    const ig_value *v = f->value;
    const void *data = v->kind == IG_DATA ? v->data : ig_table_get(&f->history->kept, v->key);
    if (data) {
        memcpy(f->result, data, (size_t)v->count * ingot_type_size(v->type));
        return;
    }
    ig_limits limits = ig_cpu_limits(ig_pool_size(f->pool));
    ig_plan_options options = {&limits, .is_folding = true, .kept = &f->history->kept};
    const ig_plan *plan = ig_plan_build(scratch, f->indices, &f->value, 1, &options);
    char *workspace = ig_alloc(scratch, plan->scratch_end - plan->results_end, 1);
    for (size_t i = 0; i < plan->group_count && f->failure == 0; i++) {
        const ig_group *group = &plan->groups[i];
        void **tensors = IG_NEW(scratch, void *, group->tensor_count);
        for (int t = 0; t < group->tensor_count; t++)
            tensors[t] = address(f, plan, workspace, group->tensors[t].storage);
        const ig_cpu_routine *routine = ig_cpu_prepare(scratch, group, ig_pool_size(f->pool));
        void *room = ig_alloc(scratch, ig_cpu_scratch_bytes(routine), 1);
        f->failure = ig_cpu_run(routine, tensors, room, f->pool);
        ig_raise_if_cancelled(scratch);
    }
}

/* A bad index in one is no error yet: the value may not need that element. */
static void keep_checkpoints(ig_arena *scratch, void *context)
{
    folding f = *(folding *)context;
    ig_value_list checkpoints = ig_choose_checkpoints(f.arena, scratch, f.history, f.value);
    for (size_t i = 0; i < checkpoints.count && f.failure == 0; i++) {
        f.value = checkpoints.items[i];
        f.result = ig_alloc(f.arena, (size_t)f.value->count, ingot_type_size(f.value->type));
        ig_with_scratch(f.arena, evaluate, &f);
        if (f.failure == 0)
            ig_table_put(f.arena, &f.history->kept, f.value->key, f.result);
    }
}

uint32_t ig_fold(ig_arena *arena, ig_index_pool *indices, ig_pool *pool, ig_fold_history *history,
                 ig_value *value, void *result)
{
    folding f = {arena, indices, pool, history, value, .result = result};
    ig_with_scratch(arena, keep_checkpoints, &f);
    ig_with_scratch(arena, evaluate, &f);
    return f.failure;
}

const void *ig_fold_new(ig_graph *g, ig_pool *pool, ig_fold_history *history, ig_value *value)
{
    void *elements = ig_alloc(g->arena, (size_t)value->count, ingot_type_size(value->type));
    if (ig_fold(g->arena, g->indices, pool, history, value, elements) != 0)
        ig_raise(g->arena, INGOT_INVALID_MODEL, "a constant index is out of range");
    return elements;
}
