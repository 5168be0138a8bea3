#include "runtime/save/weight_rounding.h"

#include "formats/package/package.h"

/* Lowering folds small constants into others, where no plan shows what became of them. */
enum { MIN_HALVED_COUNT = 256 };

typedef struct use {
    const ig_value *value;
    bool is_rounded; /* nothing but views lies between it and a rounding to float16 */
} use;

static void note_weights(ig_weight_rounding *h, use u)
{
    const ig_value *v = u.value;
    if (!(v->flags & IG_VALUE_MAPPED) || v->type != INGOT_FLOAT32)
        return;
    ig_key key = ig_weights_key(v->data, v->count);
    if (u.is_rounded && v->count >= MIN_HALVED_COUNT)
        IG_PUSH(h->arena, h->rounded, key);
    else
        ig_table_put(h->arena, &h->exact, key, h);
}

void ig_weight_rounding_note(ig_weight_rounding *h, const ig_plan *plan)
{
    IG_LIST(use) waiting = {0};
    ig_table seen = {0};
    for (size_t s = 0; s < plan->storage_count; s++) {
        if (plan->storages[s].role != IG_STORAGE_WEIGHT)
            continue;
        const ig_value *stored = plan->storages[s].constant, *whole = plan->storages[s].unrounded;
        IG_PUSH(h->arena, waiting, (use){whole ? whole : stored, whole != NULL});
    }
    while (waiting.count > 0) {
        use u = waiting.items[--waiting.count];
        ig_key key = IG_KEY((uintptr_t)u.value, u.is_rounded);
        if (ig_table_get(&seen, key))
            continue;
        ig_table_put(h->arena, &seen, key, h);
        note_weights(h, u);
        for (int i = 0; i < u.value->arg_count; i++)
            IG_PUSH(h->arena, waiting,
                    (use){u.value->args[i], u.is_rounded && u.value->kind == IG_VIEW});
    }
}

ig_table ig_weight_rounding_result(const ig_weight_rounding *h)
{
    ig_table halved = {0};
    for (size_t i = 0; i < h->rounded.count; i++) {
        if (!ig_table_get(&h->exact, h->rounded.items[i]))
            ig_table_put(h->arena, &halved, h->rounded.items[i], h);
    }
    return halved;
}
