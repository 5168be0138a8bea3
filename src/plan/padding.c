#include "plan/padding.h"

#include "base/checked.h"

/* ---- From a value's axes to a group's variables ---- */

/* A digit of a variable: var % period / stride. */
typedef struct digit {
    int var;
    int64_t stride, period;
} digit;

static bool find_digit(const ig_atom *atom, digit *found)
{
    if (atom->kind == IG_ATOM_VAR) {
        *found = (digit){.var = atom->var, .stride = 1, .period = atom->n};
        return true;
    }
    const ig_index *of = atom->of;
    if (of->count != 1 || of->offset != 0 || of->terms[0].scale != 1 ||
        !find_digit(of->terms[0].atom, found))
        return false;
    if (atom->kind == IG_ATOM_DIV)
        found->stride *= atom->n;
    if (atom->kind != IG_ATOM_MOD)
        return true;
    bool divides = found->period % (found->stride * atom->n) == 0;
    found->period = found->stride * atom->n;
    return divides;
}

/* Where the axis is made of several digits, only the first is bounded. */
static bool find_padded_var(ig_index_pool *pool, ig_padded_axis axis, const ig_index *position,
                            ig_padded_var *found)
{
    const ig_index *coordinate = ig_padded_coordinate(pool, axis, position);
    digit d;
    bool is_sum = coordinate->count > 0 && coordinate->offset >= 0;
    for (int i = 0; i < coordinate->count; i++)
        is_sum &= coordinate->terms[i].scale > 0 && coordinate->terms[i].atom->min >= 0;
    if (!is_sum || !find_digit(coordinate->terms[0].atom, &d) || d.var == IG_VAR_K)
        return false;
    ig_size end = ig_size_mul(ig_size_ceil_div(axis.size, coordinate->terms[0].scale), d.stride);
    *found = (ig_padded_var){.var = d.var, .period = d.period, .size = ig_size_min(end, d.period)};
    return true;
}

static bool has_padded_var(ig_index_pool *pool, const ig_padded_store *store, ig_padded_var wanted)
{
    for (int i = 0; store->padding && i < store->padding->axis_count; i++) {
        ig_padded_var own;
        if (find_padded_var(pool, store->padding->axes[i], store->position, &own) &&
            own.var == wanted.var && own.period == wanted.period &&
            ig_size_is_same(own.size, wanted.size))
            return true;
    }
    return false;
}

/* ---- Masks ---- */

static int mask_store(ig_expr_builder *x, const ig_padded_store *store)
{
    int count = store->padding->axis_count;
    ig_guard *guards = IG_NEW(x->arena, ig_guard, count);
    for (int i = 0; i < count; i++) {
        ig_padded_axis axis = store->padding->axes[i];
        guards[i] = ig_express_before(x, ig_padded_coordinate(x->pool, axis, store->position),
                                      axis.size, axis.size.bound);
    }
    return ig_express_where_inside(x, guards, count, *store->expr);
}

int ig_express_without_padding(ig_expr_builder *x, const ig_group *group, int operand)
{
    ig_guard *guards = IG_NEW(x->arena, ig_guard, group->padded_var_count);
    int count = 0;
    for (int i = 0; i < group->padded_var_count; i++) {
        ig_padded_var p = group->padded_vars[i];
        const ig_index *var = ig_index_var(x->pool, p.var, group->extents[p.var]);
        if (x->exprs.items[operand].vars & IG_BIT(p.var))
            guards[count++] =
                ig_express_before(x, ig_index_mod(x->pool, var, p.period), p.size, p.period);
    }
    return ig_express_where_inside(x, guards, count, operand);
}

void ig_express_padding(ig_expr_builder *x, ig_group *group, const ig_padded_store *stores,
                        size_t count, ig_size key_count)
{
    IG_LIST(ig_padded_var) common = {0};
    for (int i = 0; stores->padding && i < stores->padding->axis_count; i++) {
        ig_padded_var found;
        bool is_common =
            find_padded_var(x->pool, stores->padding->axes[i], stores->position, &found);
        for (size_t other = 1; other < count && is_common; other++)
            is_common = has_padded_var(x->pool, &stores[other], found);
        if (is_common)
            IG_PUSH(x->arena, common, found);
    }
    if (key_count.formula)
        IG_PUSH(x->arena, common,
                (ig_padded_var){
                    .var = IG_VAR_KEY, .period = group->extents[IG_VAR_KEY], .size = key_count});
    for (ig_padded_var *p = common.items; p && p < common.items + common.count; p++)
        p->end = ig_express_size(x, INGOT_INT32, p->size);
    group->padded_vars = common.items;
    group->padded_var_count = (int)common.count;
    for (const ig_padded_store *store = stores; store < stores + count; store++) {
        if (store->padding && store->may_overflow)
            *store->expr = mask_store(x, store);
    }
}

/* ---- For the passes that make new values ---- */

const ig_padding *ig_padding_of_rows(ig_graph *g, const ig_padding *padding, int64_t columns,
                                     int64_t new_columns, int64_t new_count)
{
    if (!padding)
        return NULL;
    ig_padded_axis *axes = IG_COPY(g->arena, ig_padded_axis, padding->axes, padding->axis_count);
    for (int i = 0; i < padding->axis_count; i++) {
        if (axes[i].stride % columns != 0)
            return NULL;
        axes[i].stride = axes[i].stride / columns * new_columns;
    }
    ig_padding made = {.count = new_count, .axis_count = padding->axis_count, .axes = axes};
    return IG_COPY(g->arena, ig_padding, &made, 1);
}

ig_value *ig_with_padding(ig_graph *g, ig_value *v, const ig_padding *padding)
{
    if (!padding || v->padding || v->is_constant || v->arg_count == 0 ||
        v->id + 1 < g->values.count)
        return v;
    ig_value padded = *v;
    padded.padding = padding;
    return ig_value_like(g, &padded, v->args);
}
