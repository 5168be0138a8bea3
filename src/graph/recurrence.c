#include "graph/recurrence.h"

#include "base/checked.h"

ig_key ig_recurrence_key(const ig_recurrence *r)
{
    ig_key key =
        IG_KEY((uint64_t)r->steps, (uint64_t)r->directions, (uint64_t)r->batch, (uint64_t)r->units,
               (uint64_t)r->panel, r->is_reversed[0], r->is_reversed[1], (uint64_t)r->state_count);
    for (const ig_phase *p = r->phases; p < r->phases + r->phase_count; p++) {
        key = IG_KEY(key.low, key.high, (uint64_t)p->source, (uint64_t)p->gate_count);
        for (int s = 0; s < r->state_count; s++)
            key = ig_key_join(key, p->next[s] ? p->next[s]->key : (ig_key){0});
    }
    return key;
}

ig_value *ig_value_recurrence(ig_graph *g, const ig_recurrence *r,
                              ig_value *const operands[IG_RECURRENCE_RESULT])
{
    ig_value prototype = {.kind = IG_RECURRENCE,
                          .type = INGOT_FLOAT32,
                          .count = ig_checked_mul(g->arena, r->steps + r->state_count,
                                                  r->directions * r->batch * r->units),
                          .arg_count = IG_RECURRENCE_RESULT,
                          .recurrence = IG_COPY(g->arena, ig_recurrence, r, 1)};
    return ig_value_like(g, &prototype, operands);
}
