/* Follows each weight of a plan back to the model's data, to see whether it is only ever
 * rounded. */
#include "runtime/save/weight_rounding.h"

#include "formats/package/package.h"

/* Smaller constants stay exact: lowering may fold them into others, so no plan shows their uses. */
enum { MIN_ROUNDED_ELEMENTS = 256 };

typedef struct use {
    const ig_value *value;
    bool is_rounded; /* nothing but views lies between it and a rounding to float16 */
} use;

static void note_weights(ig_weight_rounding *rounding, use u)
{
    const ig_value *v = u.value;
    if (!(v->flags & IG_VALUE_MAPPED) || v->type != INGOT_FLOAT32)
        return;
    ig_key key = ig_weights_key(v->data, v->count);
    if (u.is_rounded && v->count >= MIN_ROUNDED_ELEMENTS)
        IG_PUSH(rounding->arena, rounding->rounded, key);
    else
        ig_table_put(rounding->arena, &rounding->exact, key, rounding);
}

void ig_weight_rounding_note(ig_weight_rounding *rounding, const ig_plan *plan)
{
    IG_LIST(use) waiting = {0};
    ig_table seen = {0};
    for (size_t s = 0; s < plan->storage_count; s++) {
        if (plan->storages[s].role != IG_STORAGE_WEIGHT)
            continue;
        const ig_value *stored = plan->storages[s].constant, *whole = plan->storages[s].unrounded;
        IG_PUSH(rounding->arena, waiting, (use){whole ? whole : stored, whole != NULL});
    }
    while (waiting.count > 0) {
        use u = waiting.items[--waiting.count];
        ig_key key = IG_KEY((uintptr_t)u.value, u.is_rounded);
        if (ig_table_get(&seen, key))
            continue;
        ig_table_put(rounding->arena, &seen, key, rounding);
        note_weights(rounding, u);
        for (int i = 0; i < u.value->arg_count; i++)
            IG_PUSH(rounding->arena, waiting,
                    (use){u.value->args[i], u.is_rounded && u.value->kind == IG_VIEW});
    }
}

ig_table ig_weight_rounding_result(const ig_weight_rounding *rounding)
{
    ig_table rounded = {0};
    for (size_t i = 0; i < rounding->rounded.count; i++) {
        if (!ig_table_get(&rounding->exact, rounding->rounded.items[i]))
            ig_table_put(rounding->arena, &rounded, rounding->rounded.items[i], rounding);
    }
    return rounded;
}
