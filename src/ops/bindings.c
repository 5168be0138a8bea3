/* Tracks which values are live, with constant-time updates. */
#include "ops/bindings.h"

typedef struct ig_bound_value {
    const ig_tensor *tensor;
    size_t live_slot; /* 1 + its index in the list of live values, else 0 */
} ig_bound_value;

ig_bindings ig_bindings_create(ig_graph *g, const ig_model *model)
{
    return (ig_bindings){
        .g = g, .model = model, .values = IG_NEW(g->arena, ig_bound_value, model->values.count)};
}

void ig_bindings_release(ig_bindings *b, ig_id id)
{
    size_t slot = b->values[id].live_slot;
    if (slot == 0)
        return;
    ig_id last = b->live.items[--b->live.count];
    b->live.items[slot - 1] = last;
    b->values[last].live_slot = slot;
    b->values[id].live_slot = 0;
}

void ig_bindings_set(ig_bindings *b, ig_ids ids, const ig_tensor *const *tensors)
{
    for (size_t i = 0; i < ids.count; i++) {
        ig_id id = ids.items[i];
        if (id == IG_NO_VALUE || b->model->values.items[id].last_use == IG_NEVER_USED)
            continue;
        ig_bindings_release(b,
                            id); /* lowering a loop's body may have stopped before its last use */
        b->values[id].tensor = tensors[i];
        if (ig_as_sequence(tensors[i]) || !tensors[i]->value->is_constant) {
            IG_PUSH(b->g->arena, b->live, id);
            b->values[id].live_slot = b->live.count;
        }
    }
}

void ig_bindings_get(ig_bindings *b, ig_ids ids, const ig_tensor **tensors)
{
    for (size_t i = 0; i < ids.count; i++) {
        if (ids.items[i] == IG_NO_VALUE)
            continue;
        ig_bound_value *bound = &b->values[ids.items[i]];
        if (!bound->tensor)
            bound->tensor = ig_weights_tensor(b->g, b->model->values.items[ids.items[i]].weights);
        tensors[i] = bound->tensor;
    }
}

static void list_value(ig_bindings *b, const ig_tensor *t)
{
    if (!t->value->is_constant)
        IG_PUSH(b->g->arena, b->listed, t->value);
}

/* A long part of a sequence is listed only once, since the segment that ended then has kept what it
 * needs. */
static void list_elements(ig_bindings *b, const ig_rope *part)
{
    enum { LONG_PART = 64 };
    if (!part)
        return;
    if (part->count >= LONG_PART) {
        if (ig_table_get(&b->listed_parts, IG_KEY((uintptr_t)part)))
            return;
        ig_table_put(b->g->arena, &b->listed_parts, IG_KEY((uintptr_t)part), part);
    }
    list_elements(b, part->sides[0]);
    list_value(b, part->item);
    list_elements(b, part->sides[1]);
}

static void list_live(ig_bindings *b, const ig_tensor *t)
{
    if (ig_as_sequence(t))
        list_elements(b, ig_as_sequence(t)->elements);
    else
        list_value(b, t);
}

ig_value_list ig_list_live_values(ig_bindings *b, const ig_call *const *calls, int call_count)
{
    b->listed.count = 0;
    for (size_t i = 0; i < b->live.count; i++)
        list_live(b, b->values[b->live.items[i]].tensor);
    for (int call = 0; call < call_count; call++) {
        for (size_t i = 0; i < calls[call]->held.count; i++)
            list_live(b, calls[call]->held.items[i]);
    }
    return b->listed;
}
