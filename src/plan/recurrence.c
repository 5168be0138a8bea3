/* Lays out a recurrence's weights as the device reads them. */
#include "graph/recurrence.h"
#include "ops/compose.h"
#include "plan/passes.h"

static ig_value *pack_weights(ig_rewrite *rewrite, const ig_value *v)
{
    if (v->kind != IG_RECURRENCE)
        return NULL;
    ig_graph *g = rewrite->g;
    const ig_limits *limits = rewrite->old->options->limits;
    ig_recurrence r = *v->recurrence;
    ig_value *operands[IG_RECURRENCE_RESULT];
    for (int i = 0; i < IG_RECURRENCE_RESULT; i++)
        operands[i] = rewrite->moved[v->args[i]->id];
    /* A GPU's threads share out each row, so there the rows stay whole. */
    r.panel = limits->is_cpu ? limits->panel_n : 1;
    const ig_tensor *rows = ig_wrap(g, operands[IG_RECURRENCE_WEIGHTS],
                                    IG_SHAPE(r.directions * r.gate_count, r.units, r.units), NULL);
    ig_value *packed =
        ig_flatten(g, ig_cut_axis(g, rows, 1, r.panel, NULL), (const uint8_t[]){0, 1, 3, 2});
    if (packed->is_constant && !ig_value_is_known(packed))
        packed->flags |= IG_VALUE_STORED;
    operands[IG_RECURRENCE_WEIGHTS] = packed;
    return ig_value_recurrence(g, &r, operands);
}

void ig_pack_recurrences(ig_region *region)
{
    bool has_any = false;
    for (size_t id = 0; id < region->g->values.count; id++)
        has_any |= region->g->values.items[id]->kind == IG_RECURRENCE;
    if (has_any)
        ig_region_rewrite(region, pack_weights, NULL);
}
