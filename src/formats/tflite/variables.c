/* Variables. The graph never mutates one: each write is a new value, and the last becomes the
 * state for the next run. */
#include <string.h>

#include "formats/tflite/reader.h"

static ig_tfl_variable *find(ig_tfl_reader *r, ig_key key, const char *name)
{
    ig_tfl_variable *v = ig_table_get(&r->variables_by_key, key);
    if (v)
        return v;
    v = IG_NEW(r->arena, ig_tfl_variable, 1);
    v->state.info.name = name;
    v->old = v->now = ig_model_add_value(r->model, NULL);
    ig_table_put(r->arena, &r->variables_by_key, key, v);
    IG_PUSH(r->arena, r->variables, v);
    ig_tfl_spend(r, 1);
    return v;
}

ig_tfl_variable *ig_tfl_named_variable(ig_tfl_reader *r, ig_flat_table options)
{
    enum { CONTAINER, SHARED_NAME };
    const char *container = ig_flat_string(options, CONTAINER);
    const char *name = ig_flat_string(options, SHARED_NAME);
    ig_key key = ig_key_join(ig_key_of_text(container), ig_key_of_text(name));
    return find(r, key, ig_format(r->arena, "%s%s%s", container, *container ? "/" : "", name));
}

ig_tfl_variable *ig_tfl_tensor_variable(ig_tfl_reader *r, uint64_t subgraph, size_t index)
{
    return find(r, IG_KEY(subgraph, index), NULL);
}

/* A quantised tensor starts at its zero point, which stands for 0. */
static const ig_weights *initial_value(ig_tfl_reader *r, const ig_tfl_tensor *t)
{
    const ig_model_value *values = r->model->values.items;
    if (t->stored[0] != IG_NO_VALUE && !t->packed_bits)
        return values[t->stored[0]].weights;
    if (t->type != INGOT_INT8 || !t->is_quantized || !t->quantization->has_offset ||
        t->quantization->block)
        return NULL;
    ig_weights *w = IG_COPY(r->arena, ig_weights, values[t->quantization->zero_point].weights, 1);
    *w = (ig_weights){.type = w->type, .rank = t->rank, .shape = t->shape, .data = w->data};
    w->count = ig_capped_count((size_t)t->rank, t->shape);
    ig_tfl_spend(r, (uint64_t)w->count);
    w->data = memset(IG_NEW(r->arena, char, w->count), *(const char *)w->data, (size_t)w->count);
    return w;
}

ig_tfl_variable *ig_tfl_access(ig_tfl_reader *r, ig_tfl_variable *v, const ig_tfl_tensor *like)
{
    v->accesses++;
    ingot_value_info *info = &v->state.info;
    if (info->type)
        return v;
    const char *name = info->name && info->name[0] ? info->name : like->name;
    *info = ig_tfl_describe(r, like, name);
    info->rank = like->rank;
    for (int axis = 0; axis < like->rank; axis++) {
        if (like->shape[axis] < 0)
            ig_tfl_unsupported(r, "variable '%s' has a dynamic shape, which is not supported",
                               name);
    }
    if (ig_capped_count((size_t)like->rank, like->shape) > IG_MAX_ELEMENTS)
        ig_raise(r->arena, INGOT_LIMIT_EXCEEDED,
                 "variable '%s' has the shape %s, past the limit of %" PRId64 " elements", name,
                 ig_format_shape(r->arena, like->rank, like->shape), IG_MAX_ELEMENTS);
    if (like->variable == v)
        v->state.initial = initial_value(r, like);
    return v;
}

ig_tfl_variable *ig_tfl_snapshot(ig_tfl_reader *r)
{
    ig_tfl_variable *copies = IG_NEW(r->arena, ig_tfl_variable, r->variables.count);
    for (size_t i = 0; i < r->variables.count; i++)
        copies[i] = *r->variables.items[i];
    return copies;
}

static bool can_start(const ingot_value_info *info, const ig_weights *w)
{
    return w && !w->packed_bits && w->type == info->type && w->rank == info->rank &&
           !memcmp(w->shape, info->shape, (size_t)w->rank * sizeof *w->shape);
}

/* A state that is false until the first run has ended. */
static ig_id has_run(ig_tfl_reader *r)
{
    static const int64_t no_extents[1];
    const ig_tfl_tensor flag = {.type = INGOT_BOOL, .shape = no_extents};
    ig_tfl_variable *v = ig_tfl_access(r, find(r, IG_KEY(0), "tflite.initialized"), &flag);
    v->now = ig_tfl_constant(r, INGOT_BOOL, "\1", -1);
    return v->old;
}

void ig_tfl_initialize_variables(ig_tfl_reader *r, const ig_tfl_variable *before, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        ig_tfl_variable *v = r->variables.items[i];
        if (v->now == before[i].now)
            continue;
        const ig_weights *w = r->model->values.items[v->now].weights;
        if (before[i].accesses > 0 || v->accesses > 1 || !can_start(&v->state.info, w)) {
            v->now = ig_tfl_emit(r, "Where(%u, %u, %u)", has_run(r), before[i].now, v->now);
            continue;
        }
        v->state.initial = w;
        v->now = v->old;
        v->accesses = 0; /* it may belong to another signature */
    }
}

void ig_tfl_declare_states(ig_tfl_reader *r, ig_id_list *inputs, ig_id_list *outputs)
{
    ig_state *states = IG_NEW(r->arena, ig_state, r->variables.count);
    ig_table taken = {0};
    for (size_t i = 0; i < r->variables.count; i++) {
        ig_tfl_variable *v = r->variables.items[i];
        if (v->accesses == 0)
            continue;
        v->state.info.name = ig_tfl_distinct_name(r, &taken, v->state.info.name);
        states[r->model->state_count++] = v->state;
        IG_PUSH(r->arena, *inputs, v->old);
        IG_PUSH(r->arena, *outputs, v->now);
    }
    r->model->states = states;
}
