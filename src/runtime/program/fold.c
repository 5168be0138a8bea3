/* Constant folding: evaluates a constant by planning it and running it with the CPU routines. */
#include <string.h>

#include "base/scratch.h"
#include "cpu/cpu.h"
#include "runtime/program/specialization.h"

typedef struct folding {
    ig_arena *arena;
    ig_index_pool *indices;
    ig_pool *pool;
    ig_fold_history *history;
    ig_value *value;
    void *result;
    uint32_t fault_code;
    ig_bad_index *bad_index; /* gets the details of a failure, unless null */
} folding;

/* Data in a file is read into the scratch arena, so that only one constant's operands are in memory
 * at a time. Data that is read many times, such as a table in an unrolled loop, is kept instead. */
static const void *read_data(ig_arena *scratch, const folding *f, const ig_value *v)
{
    enum { MAX_READS = 16 };
    const void *data = v->data;
    if (!v->file)
        return data;
    size_t size = (size_t)v->count * ingot_type_size(v->type);
    int *reads = ig_table_get(&f->history->reads, v->key);
    if (!reads) {
        reads = IG_NEW(f->arena, int, 1);
        ig_table_put(f->arena, &f->history->reads, v->key, reads);
    }
    if (*reads == MAX_READS) {
        ig_source_keep(scratch, v->file, data, size, f->pool);
        return data;
    }
    ++*reads;
    ingot_error error;
    void *buffer = ig_alloc(scratch, ig_source_buffer_size(size), 1);
    if (ig_source_read(v->file, &data, size, buffer, f->pool, &error) != INGOT_OK)
        ig_raise_error(scratch, &error);
    return data;
}

/* The address of each of the plan's storages. */
static void **storage_addresses(ig_arena *scratch, const folding *f, const ig_plan *plan)
{
    char *workspace = ig_alloc(scratch, plan->scratch_end - plan->results_end, 1);
    void **addresses = IG_NEW(scratch, void *, plan->storage_count);
    for (size_t s = 0; s < plan->storage_count; s++) {
        const ig_storage *storage = &plan->storages[s];
        if (storage->role == IG_STORAGE_WEIGHT)
            addresses[s] = (void *)read_data(scratch, f, storage->constant);
        else if (storage->role == IG_STORAGE_RESULT)
            addresses[s] = f->result;
        else
            addresses[s] = workspace + (storage->offset - plan->results_end);
    }
    return addresses;
}

static void evaluate(ig_arena *scratch, void *context)
{
    folding *f = context;
    const ig_value *v = f->value;
    const void *data =
        v->kind == IG_DATA ? read_data(scratch, f, v) : ig_table_get(&f->history->kept, v->key);
    if (data) {
        memcpy(f->result, data, (size_t)v->count * ingot_type_size(v->type));
        return;
    }
    ig_limits limits = ig_cpu_limits(ig_pool_size(f->pool));
    ig_plan_options options = {.limits = &limits, .is_folding = true, .kept = &f->history->kept};
    const ig_plan *plan = ig_plan_build(scratch, f->indices, &f->value, 1, &options);
    void **addresses = storage_addresses(scratch, f, plan);
    for (size_t i = 0; i < plan->group_count && f->fault_code == 0; i++) {
        const ig_group *group = &plan->groups[i];
        void **tensors = IG_NEW(scratch, void *, group->tensor_count);
        for (int t = 0; t < group->tensor_count; t++)
            tensors[t] = addresses[group->tensors[t].storage];
        const ig_cpu_routine *routine = ig_cpu_prepare(scratch, group, ig_pool_size(f->pool));
        void *buffer = ig_alloc(scratch, ig_cpu_scratch_bytes(routine), 1);
        f->fault_code = ig_cpu_run(routine, tensors, buffer, f->pool);
        if (f->fault_code != 0 && f->bad_index)
            ig_cpu_find_bad_index(routine, tensors, buffer, ig_fault_decode(f->fault_code).origin,
                                  f->bad_index);
        ig_raise_if_cancelled(scratch);
    }
}

/* Evaluates and keeps some intermediate constants, so that a long chain is not recomputed from its
 * start. A bad index in one of them is not an error yet: the result may not need that element. */
static void keep_checkpoints(ig_arena *scratch, void *context)
{
    folding f = *(folding *)context;
    ig_value_list checkpoints = ig_choose_checkpoints(f.arena, scratch, f.history, f.value);
    for (size_t i = 0; i < checkpoints.count && f.fault_code == 0; i++) {
        f.value = checkpoints.items[i];
        f.result = ig_alloc(f.arena, (size_t)f.value->count, ingot_type_size(f.value->type));
        ig_with_scratch(f.arena, evaluate, &f);
        if (f.fault_code == 0)
            ig_table_put(f.arena, &f.history->kept, f.value->key, f.result);
    }
}

uint32_t ig_fold(ig_arena *arena, ig_index_pool *indices, ig_pool *pool, ig_fold_history *history,
                 ig_value *value, void *result, ig_bad_index *bad_index)
{
    folding f = {.arena = arena,
                 .indices = indices,
                 .pool = pool,
                 .history = history,
                 .value = value,
                 .result = result,
                 .bad_index = bad_index};
    ig_with_scratch(arena, keep_checkpoints, &f);
    ig_with_scratch(arena, evaluate, &f);
    return f.fault_code;
}

const void *ig_fold_new(ig_graph *g, ig_pool *pool, ig_fold_history *history, ig_value *value)
{
    void *elements = ig_alloc(g->arena, (size_t)value->count, ingot_type_size(value->type));
    ig_bad_index bad = {0};
    if (ig_fold(g->arena, g->indices, pool, history, value, elements, &bad) != 0)
        ig_raise(g->arena, INGOT_INVALID_MODEL, "constant %s", ig_describe_bad_index(bad).text);
    return elements;
}
